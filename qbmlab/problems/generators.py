"""Families of random problems. The same seed gives the same problem whatever the labels are."""

import itertools
import reprlib
from collections.abc import Hashable
from typing import Any

import dimod
import networkx as nx
import numpy as np

from qbmlab.core import checks
from qbmlab.core.model import index_of
from qbmlab.core.runtime import generator
from qbmlab.problems.instance import Instance

_MOST_FAILED_WALKS = 20_000


def wishart(num_variables: int, *, alpha: float = 0.5, seed: int | None = None) -> Instance:
    """A fully connected problem with a planted ground state t (Hamze et al.'s Wishart ensemble).

    J = WWᵀ/N off the diagonal, where W has round(αN) Gaussian columns orthogonal to t. Small α is hard.

    Args:
        num_variables: N.
        alpha: α.
        seed: For the random numbers.

    Returns:
        An Instance, with its `planted` state and `optimum`.

    Example:
        >>> import qbmlab as ql
        >>> problem = ql.wishart(12, seed=0)
        >>> bool(abs(problem.bqm.energy(problem.planted) - problem.optimum) < 1e-9)
        True

    References:
        Hamze, Raymond, Pattison, Biswas and Katzgraber, Phys. Rev. E 101, 052102 (2020).
    """
    size = checks.integer("num_variables", num_variables, minimum=2)
    columns = round(checks.number("alpha", alpha, minimum=0, strict=True) * size)
    if columns < 1:
        raise ValueError(f"alpha must give at least one column, round(alpha * {size}), got {alpha!r}")
    checks.fits_in_memory(f"wishart({size}, alpha={alpha})", size * (48 * size + 16 * columns), "use fewer variables")
    rng = generator(seed)
    planted = rng.choice([-1, 1], size)
    w = rng.standard_normal((size, columns))
    w = (w - np.outer(planted, planted @ w) / size) * np.sqrt(size / (size - 1))
    bqm = dimod.BinaryQuadraticModel(np.zeros(size), np.triu(w @ w.T / size, 1), 0.0, dimod.SPIN)
    return Instance(bqm, float(-(w**2).sum() / (2 * size)), dict(enumerate(planted.tolist())))


def bimodal(graph: nx.Graph, *, seed: int | None = None) -> Instance:
    """J = ±1 at random on each edge of a networkx graph, and no fields.

    Args:
        graph: Its nodes become the variables.
        seed: For the random numbers.

    Returns:
        An Instance.

    Example:
        >>> import networkx, qbmlab as ql
        >>> sorted(set(ql.bimodal(networkx.complete_graph(8), seed=0).bqm.quadratic.values())) == [-1, 1]
        True

    References:
        Rønnow et al., Science 345, 420 (2014).
    """
    nodes, edges = _numbered(graph)
    return Instance(_ising(nodes, edges, generator(seed).choice([-1.0, 1.0], len(edges))))


def frustrated_loops(graph: nx.Graph, *, alpha: float = 0.25, min_length: int = 8, seed: int | None = None) -> Instance:
    """A sum of round(αN) random loops of a networkx graph, each with one frustrated edge (Hen et al.).

    One random state minimises every loop at once, so it is a ground state. Loops shorter than
    `min_length` are discarded, since they make the problem easy.

    Args:
        graph: Its nodes become the variables.
        alpha: α, the loops for each of the N variables.
        min_length: In edges.
        seed: For the random numbers.

    Returns:
        An Instance, with its `planted` state and `optimum`.

    Example:
        >>> import networkx, qbmlab as ql
        >>> problem = ql.frustrated_loops(networkx.grid_2d_graph(8, 8), seed=0)
        >>> bool(abs(problem.bqm.energy(problem.planted) - problem.optimum) < 1e-9)
        True

    References:
        Hen, Job, Albash, Rønnow, Troyer and Lidar, Phys. Rev. A 92, 042325 (2015).
    """
    nodes, edges = _numbered(graph)
    num_loops = max(round(checks.number("alpha", alpha, minimum=0, strict=True) * len(nodes)), 1)
    min_length, rng = checks.integer("min_length", min_length, minimum=3), generator(seed)
    links = _Links(len(nodes), edges)
    couplings, optimum = np.zeros(len(edges)), 0
    for _ in range(num_loops):
        walks = (links.random_loop(rng) for _ in range(_MOST_FAILED_WALKS if len(nodes) >= min_length else 0))
        loop = next((loop for loop in walks if len(loop) >= min_length), None)
        if loop is None:
            raise ValueError(
                f"found no loop of min_length={min_length} edges in graph; lower it, or use a graph with cycles"
            )
        couplings[loop] -= 1
        couplings[loop[rng.integers(len(loop))]] += 2
        optimum += 2 - len(loop)
    planted = rng.choice([-1, 1], len(nodes))
    bqm = _ising(nodes, edges, couplings * planted[edges].prod(axis=1))
    return Instance(bqm, float(optimum), dict(zip(nodes, planted.tolist(), strict=True)))


class _Links:
    """Each edge seen from both of its ends, in flat arrays sorted by node."""

    def __init__(self, size: int, edges: np.ndarray) -> None:
        order = np.argsort(edges.ravel(), kind="stable")
        self.starts = edges.ravel()[order].searchsorted(np.arange(size + 1)).data
        self.edge, self.far_end = (order // 2).data, edges.ravel()[order ^ 1].data
        self.reverse = np.argsort(order)[order ^ 1].data

    def random_loop(self, rng: np.random.Generator) -> list[int]:
        """The edges of the loop that a walk, never turning back, closes first; none if it meets a dead end."""
        node, back = int(rng.random() * (len(self.starts) - 1)), len(self.edge)
        path: list[int] = []
        reached: dict[int, int] = {}
        while node not in reached:
            reached[node], first = len(path), self.starts[node]
            choices = self.starts[node + 1] - first - bool(path)
            if not choices:
                return []
            link = first + int(rng.random() * choices)
            link += link >= back
            node, back = self.far_end[link], self.reverse[link]
            path.append(self.edge[link])
        return path[reached[node] :]


def _numbered(graph: nx.Graph) -> tuple[list[Hashable], np.ndarray]:
    if not hasattr(graph, "adjacency"):
        raise ValueError(f"graph must be a networkx graph, got {reprlib.repr(graph)}")
    adjacent = dict(graph.adjacency())
    index, degrees = index_of(list(adjacent)), np.fromiter(map(len, adjacent.values()), np.int64)
    here = np.repeat(np.arange(len(index)), degrees)
    there = np.fromiter(map(index.__getitem__, itertools.chain.from_iterable(adjacent.values())), np.int64)
    keys = np.sort((np.minimum(here, there) * len(index) + np.maximum(here, there))[here != there])
    return list(index), np.stack(np.divmod(keys[np.diff(keys, prepend=-1) > 0], max(len(index), 1)), axis=1)


def _ising(nodes: list[Hashable], edges: np.ndarray, couplings: np.ndarray) -> Any:
    kept = couplings != 0
    return dimod.BinaryQuadraticModel.from_numpy_vectors(
        np.zeros(len(nodes)), (*edges[kept].T, couplings[kept]), 0.0, dimod.SPIN, variable_order=nodes
    )
