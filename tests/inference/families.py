"""Networks that are hard to sample, and small enough to eliminate. Each seed draws a network and its evidence."""

import networkx as nx
import numpy as np

import qbmlab as ql


def _pairwise(graph, states, table, lean, rng):
    factors = [(edge, table()) for edge in graph.edges] + [([v], np.exp(lean * rng.normal(size=states))) for v in graph]
    return ql.MarkovNetwork(dict.fromkeys(graph, states), factors)


def potts_glass(rng):
    return _pairwise(nx.grid_2d_graph(9, 9), 3, lambda: np.exp(1.5 * rng.normal(size=(3, 3))), 0, rng), {}


def first_order(rng):
    """The ordered and the disordered phase have about equal weight."""
    return _pairwise(nx.complete_graph(9), 6, lambda: 1 + 0.7 * np.eye(6), 0.1, rng), {}


def colouring(rng):
    return _pairwise(nx.triangular_lattice_graph(6, 10), 4, lambda: 1 - np.eye(4), 0.5, rng), {}


def parted_by_zeros(rng):
    """All the variables are low or all are high, and no small block can change which."""

    def table():
        return np.kron(np.eye(2), np.ones((2, 2))) * np.exp(0.2 * rng.normal(size=(4, 4)))

    return _pairwise(nx.grid_2d_graph(5, 5), 4, table, 0.1, rng), {}


def logic_gates(rng):
    """Each gate is a random function of three earlier wires. Some outputs of one run are seen."""
    tables = {wire: ([], rng.dirichlet([3, 3])) for wire in range(14)}
    for wire in range(14, 44):
        tables[wire] = rng.choice(wire, 3, replace=False).tolist(), np.eye(2)[rng.integers(2, size=(2, 2, 2))]
    net = ql.MarkovNetwork.from_conditionals(dict.fromkeys(tables, 2), tables)
    return net, net.sample(1, seed=int(rng.integers(2**31))).iloc[0, -6:].to_dict()


FAMILIES = {
    "Network: 9 × 9 glass of 3 states": potts_glass,
    "Network: first-order Potts model": first_order,
    "Network: 4-colourings, 42 vertices": colouring,
    "Network: two valleys parted by zeros": parted_by_zeros,
    "Network: 30 deterministic gates": logic_gates,
}


def misses(family, seed):
    """Of ln Z and of three marginals that are not certain, in their own errors."""
    rng = np.random.default_rng(seed)
    net, evidence = family(rng)
    log_z = net.log_z(evidence, method="gibbs", seed=seed)
    exact = net.marginals(evidence).to_frame()["probability"]
    found = net.marginals(evidence, method="gibbs", num_reads=1000, seed=seed).to_frame()
    picked = rng.choice(np.flatnonzero(exact.between(1e-9, 1 - 1e-9)), 3, replace=False)
    return [(log_z - net.log_z(evidence)) / log_z.error, *((found["probability"] - exact) / found["error"])[picked]]
