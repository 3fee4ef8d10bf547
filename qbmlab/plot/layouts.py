"""Where to draw a graph's nodes, so that each has room of its own for a name.

Places are rows (x, y) in the graph's order of nodes, with y downwards. Their unit is that room: any two
places are at least 1 apart in x or in y.
"""

import math
from collections.abc import Hashable
from numbers import Real
from typing import Any

import networkx as nx
import numpy as np
from scipy.optimize import isotonic_regression, linear_sum_assignment
from scipy.sparse.csgraph import shortest_path
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

MOST_NAMED = 64  # more nodes are packed closely, to be drawn without their names
_MOST_TO_SNAP = 2500
_PIVOTS = 200
_LEAST_GRID_SIDE = 8
_ORDERING_SWEEPS = 12


def scattered(graph: nx.Graph) -> np.ndarray:
    """Neighbours near each other, in a rough square. Above 2,500 nodes they are not kept apart."""
    if _is_lattice(graph):
        return _on_lattice(graph)
    if len(graph) <= 2:
        return np.array([[0.0, 0.0], [1.0, 0.0]])[: len(graph)]
    if len(graph) > MOST_NAMED:
        return _packed(graph)
    is_long_chain = len(graph) > _LEAST_GRID_SIDE and max(degree for _, degree in graph.degree) <= 2
    places = _on_circle(graph) if is_long_chain else _by_forces(graph)  # forces would straighten a chain
    places -= places.min(axis=0)
    side = max(_LEAST_GRID_SIDE, math.ceil(1.3 * math.sqrt(len(graph))))
    closest = KDTree(places).query(places, k=2, p=math.inf)[0][:, 1].min()
    return places / closest if places.max() <= closest * (side - 1) else _snapped(places, side, side)


def in_rows(graph: nx.Graph, columns: int) -> np.ndarray:
    """Rows of at most `columns` nodes, at whole y and half-whole x. Arrows point down. A lattice keeps its shape."""
    if _is_lattice(graph):
        return _on_lattice(graph)
    graph = nx.convert_node_labels_to_integers(graph)
    layers = [np.array(layer) for layer in _layers(graph)]
    x = _near_neighbours(graph.to_undirected(), layers, columns)
    places = np.zeros((len(graph), 2))
    y = 0
    for layer in layers:
        left_to_right = layer[np.argsort(x[layer])]
        num_rows = math.ceil(len(layer) / columns)
        for first in range(num_rows):
            row = left_to_right[first::num_rows]
            places[row, 0] = np.floor(2 * _spread(x[row], columns) + 0.5001) / 2
            places[row, 1] = y
            y += 1
    return places - places.min(axis=0, initial=math.inf)


def _is_lattice(graph: nx.Graph) -> bool:
    def is_site(node: Hashable) -> bool:
        return isinstance(node, tuple) and len(node) == 2 and all(isinstance(part, Real) for part in node)

    return all(map(is_site, graph))


def _on_lattice(graph: nx.Graph) -> np.ndarray:
    """Nodes are labelled (row, column)."""
    rows, columns = np.reshape(list(graph), (-1, 2)).T
    return np.column_stack([np.unique(axis, return_inverse=True)[1] for axis in (columns, rows)]).astype(float)


def _on_circle(graph: nx.Graph) -> np.ndarray:
    in_order = [node for end in _far_ends(graph) for node in nx.dfs_preorder_nodes(graph, end)]
    found = nx.circular_layout(in_order)
    return np.array([found[node] for node in graph], float)


def _far_ends(graph: nx.Graph) -> list[Any]:
    """A node of least degree in each component; the first such, so that a drawing repeats."""
    rank = {node: (degree, k) for k, (node, degree) in enumerate(graph.degree)}
    return [min(component, key=rank.__getitem__) for component in nx.connected_components(graph)]


def _by_forces(graph: nx.Graph) -> np.ndarray:
    steps = dict(nx.shortest_path_length(graph))
    apart = 1 + max(max(row.values()) for row in steps.values())  # between separate components
    distances = {node: dict.fromkeys(graph, apart) | row for node, row in steps.items()}
    found = nx.kamada_kawai_layout(graph, dist=distances)
    return np.array([found[node] for node in graph], float)


def _packed(graph: nx.Graph) -> np.ndarray:
    """Classical scaling of the distances to a few pivots (Brandes and Pich), which unfolds a lattice of any labels."""
    rng = np.random.default_rng(0)
    pivots = rng.choice(len(graph), min(len(graph), _PIVOTS), replace=False)
    steps = shortest_path(nx.to_scipy_sparse_array(graph, weight=None), unweighted=True, indices=pivots).T
    squares = np.nan_to_num(steps, posinf=1 + steps[np.isfinite(steps)].max()) ** 2
    squares -= squares.mean(axis=0)
    axes, lengths, _ = np.linalg.svd(squares - squares.mean(axis=1, keepdims=True), full_matrices=False)
    points = axes[:, :2] * np.sqrt(lengths[:2]) @ [1, 1j]
    points += 1e-3 * np.abs(points).max() * rng.normal(size=(len(points), 2)) @ [1, 1j]  # twins would coincide

    turned = points * np.exp(1j * np.linspace(-np.pi / 4, np.pi / 4, 91))[:, None]
    upright = turned[(np.ptp(turned.real, axis=1) * np.ptp(turned.imag, axis=1)).argmin()]
    places = np.column_stack([upright.real - upright.real.min(), upright.imag - upright.imag.min()])
    if len(graph) > _MOST_TO_SNAP:
        return places * math.sqrt(len(graph)) / places.max()
    aspect = np.clip(places[:, 0].max() / places[:, 1].max(), 1 / 3, 3)
    shapes = [(columns, math.ceil(len(graph) / columns)) for columns in range(2, len(graph) // 2)]
    fitting = [shape for shape in shapes if abs(math.log(shape[0] / shape[1] / aspect)) < 0.35]
    return _snapped(places, *min(fitting, key=math.prod))


def _snapped(places: np.ndarray, columns: int, rows: int) -> np.ndarray:
    """Each to a cell of its own in a grid, moving them as little as possible."""
    stretched = places * [columns - 1, rows - 1] / np.maximum(places.max(axis=0), 1e-9)
    cells = np.indices((columns, rows), float).reshape(2, -1).T
    chosen = cells[linear_sum_assignment(cdist(stretched, cells, "sqeuclidean"))[1]]
    return chosen - chosen.min(axis=0)


def _layers(graph: nx.Graph) -> list[list[int]]:
    if not graph.is_directed():
        return list(nx.bfs_layers(graph, _far_ends(graph)))
    depth = {node: k for k, nodes in enumerate(nx.topological_generations(graph)) for node in nodes}
    layers: list[list[int]] = [[] for _ in range(1 + max(depth.values()))]
    for node in reversed(depth):
        # A parent sinks to just above its first child, unless that would stretch more arrows than it shortens.
        if graph.out_degree(node) > graph.in_degree(node):
            depth[node] = min(depth[child] for child in graph.successors(node)) - 1
        layers[depth[node]].append(node)
    return layers


def _near_neighbours(graph: nx.Graph, layers: list[np.ndarray], columns: int) -> np.ndarray:
    """An x for each node: Sugiyama's barycentre method, which keeps edges short and seldom crossed."""
    adjacency = nx.to_scipy_sparse_array(graph, weight=None)
    degrees = adjacency.sum(axis=1)
    x = np.empty(len(graph))
    x[list(nx.dfs_preorder_nodes(graph))] = np.linspace(0, columns - 1, len(graph))
    shared_layers = [layer for layer in layers if len(layer) > 1]
    for _ in range(_ORDERING_SWEEPS):
        x = (x + adjacency @ x) / (1 + degrees)
        for layer in shared_layers:
            left_to_right = layer[np.argsort(x[layer], kind="stable")]
            x[left_to_right] = _spread(x[left_to_right], columns)
    return x


def _spread(wanted: np.ndarray, columns: int) -> np.ndarray:
    """The nearest places to the ascending `wanted` that are a column apart, or else as far as `columns` allows."""
    gaps = np.linspace(0, min(len(wanted), columns) - 1, len(wanted))
    return gaps + np.clip(isotonic_regression(wanted - gaps).x, 0, columns - 1 - gaps[-1])
