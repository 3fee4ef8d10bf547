"""Slow, plain references that share no code with the package, and the models that tests use."""

import functools
import itertools
from collections import Counter

import dimod
import networkx as nx
import numpy as np
import scipy.linalg
import scipy.stats
from hypothesis import strategies as st

THREE = dimod.BQM({"a": 1, "b": 1, "c": 1}, {"ab": 2, "bc": -1}, 0, "SPIN")
FOUR = dimod.BQM({"a": 0.5, "b": -0.3, "c": 0.2, "d": 0.4}, {"ab": -1, "bc": 0.8, "cd": -0.6, "da": -0.7}, 0, "SPIN")
PAULI = {
    "I": np.eye(2),
    "X": np.array([[0, 1], [1, 0]]),
    "Y": np.array([[0, -1j], [1j, 0]]),
    "Z": np.diag([1, -1]),
}


def glass(graph, seed=0, field=0.5, coupling=1.0):
    """Gaussian fields and couplings on a graph, or on the complete graph of that size, labelled 0 … n−1."""
    graph = nx.convert_node_labels_to_integers(nx.complete_graph(graph) if isinstance(graph, int) else graph)
    rng = np.random.default_rng(seed)
    bqm = dimod.BQM({v: field * rng.normal() for v in graph}, {}, 0, "SPIN")
    bqm.add_quadratic_from({edge: coupling * rng.normal() for edge in graph.edges})
    return bqm


@st.composite
def models(draw, least=1, most=5):
    """Small models of either vartype, with labels of mixed kinds."""
    labels = draw(st.permutations(["a", "b", 7, (0, 1), "e", "f"]))[: draw(st.integers(least, most))]
    bias = st.integers(-20, 20).map(lambda k: k / 10)
    bqm = dimod.BQM(draw(st.sampled_from(["SPIN", "BINARY"])))
    bqm.offset = draw(bias)
    bqm.add_linear_from((v, draw(bias)) for v in labels)
    bqm.add_quadratic_from((u, v, draw(bias)) for u, v in itertools.combinations(labels, 2) if draw(st.booleans()))
    return bqm


def operator(letters, variables):
    """A Pauli product as a matrix, the first variable being the lowest bit."""
    return functools.reduce(np.kron, [PAULI[letters.get(v, "I")] for v in reversed(variables)], np.eye(1))


def hamiltonian(bqm, gamma=0.0):
    spin, variables = bqm.change_vartype("SPIN", inplace=False), list(bqm.variables)
    total = spin.offset * np.eye(2 ** len(variables))
    for v in variables:
        field = gamma.get(v, 0) if isinstance(gamma, dict) else gamma
        total = total + spin.linear[v] * operator({v: "Z"}, variables) - field * operator({v: "X"}, variables)
    for (u, v), bias in spin.quadratic.items():
        total = total + bias * operator({u: "Z", v: "Z"}, variables)
    return total


def thermal(matrix, beta):
    """ρ and ln Z."""
    least = np.linalg.eigvalsh(matrix)[0]
    weights = scipy.linalg.expm(-beta * (matrix - least * np.eye(len(matrix))))
    return weights / np.trace(weights), np.log(np.trace(weights).real) - beta * least


def probabilities(bqm, beta, gamma=0.0):
    """P of each tuple of values, in the model's order."""
    low = min(bqm.vartype.value)
    states = [state[::-1] for state in itertools.product((1, low), repeat=len(bqm.variables))]
    if gamma:
        weights = np.diag(thermal(hamiltonian(bqm, gamma), beta)[0]).real
    else:
        energies = bqm.energies((states, list(bqm.variables)))
        weights = np.exp(-beta * (energies - energies.min()))
    return dict(zip(states, weights / weights.sum(), strict=True))


def chi_square(sampleset, bqm, beta, gamma=0.0):
    """The p-value of the samples under the Gibbs distribution, with rare states pooled."""
    columns = [sampleset.variables.index(v) for v in bqm.variables]
    rows = np.repeat(sampleset.record.sample[:, columns], sampleset.record.num_occurrences, axis=0)
    counts, law = Counter(map(tuple, rows.tolist())), probabilities(bqm, beta, gamma)
    cells = np.array(sorted((len(rows) * p, counts[state]) for state, p in law.items()))
    rare = max(int((cells[:, 0] < 10).sum()), 1 + int(np.searchsorted(np.cumsum(cells[:, 0]), 10)))
    expected, observed = np.vstack([cells[:rare].sum(axis=0), cells[rare:]]).T
    return scipy.stats.chisquare(observed, expected).pvalue


def grid_log_z(bqm, side, beta):
    """ln Z of a side × side grid, numbered row by row, by transfer matrix."""
    rows = np.array(list(itertools.product((-1, 1), repeat=side)))
    weights, log_z = np.ones(len(rows)), -beta * bqm.offset
    for start in range(0, side * side, side):
        sites = range(start, start + side)
        if start:
            down = [bqm.get_quadratic(v - side, v) for v in sites]
            weights = weights @ np.exp(-beta * (rows * down) @ rows.T)
        along = [bqm.get_quadratic(v, v + 1) for v in sites[:-1]]
        weights *= np.exp(-beta * (rows @ [bqm.linear[v] for v in sites] + (rows[:, 1:] * rows[:, :-1]) @ along))
        log_z += np.log(weights.sum())
        weights /= weights.sum()
    return log_z
