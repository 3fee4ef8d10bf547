import networkx as nx
import numpy as np
import pytest
from hypothesis import given, strategies as st
from scipy.spatial.distance import pdist

from qbmlab.plot import layouts

GRAPHS = st.builds(nx.gnm_random_graph, st.integers(1, 40), st.integers(0, 80), seed=st.integers(0, 1000))


def closest(places):
    return pdist(places, "chebyshev").min(initial=1)


@given(GRAPHS)
def test_scattered_nodes_have_room_of_their_own(graph):
    places = layouts.scattered(graph)
    assert closest(places) > 1 - 1e-9 and places.min() == 0 and places.max() < 9


@given(GRAPHS, st.integers(2, 8), st.booleans())
def test_rows_have_room_fit_their_width_and_point_arrows_down(graph, columns, directed):
    if directed:
        arrows = nx.empty_graph(graph, nx.DiGraph)
        arrows.add_edges_from(sorted(edge) for edge in graph.edges)
        graph = arrows
    places = layouts.in_rows(graph, columns)
    assert closest(places) >= 1 and places[:, 0].max() <= columns - 1 and not (2 * places % 1).any()
    assert not directed or all(places[parent, 1] < places[child, 1] for parent, child in graph.edges)


@pytest.mark.parametrize("layout", [layouts.scattered, lambda graph: layouts.in_rows(graph, 2)])
def test_a_lattice_keeps_its_shape(layout):
    lattice = nx.grid_2d_graph(3, 5)
    assert np.array_equal(layout(lattice), [(column, row) for row, column in lattice])


@pytest.mark.parametrize("shape", [(20, 20), (10, 16)])
def test_a_large_lattice_is_unfolded_whatever_its_labels(shape):
    lattice = nx.convert_node_labels_to_integers(nx.grid_2d_graph(*shape))
    places = layouts.scattered(lattice)
    assert np.mean([np.abs(places[u] - places[v]).sum() for u, v in lattice.edges]) < 1.15


@pytest.mark.parametrize("graph", [nx.empty_graph(70), nx.star_graph(100), nx.path_graph(65), nx.complete_graph(67)])
def test_large_graphs_of_any_shape_get_a_cell_for_each_node(graph):
    assert closest(layouts.scattered(graph)) == 1
