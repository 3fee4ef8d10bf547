"""How a survey job is declared, and the inputs that jobs share."""

import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import dimod
import dwave.graphs
import networkx as nx
import numpy as np
import pandas as pd

JOBS = []
_FOLDER = tempfile.TemporaryDirectory()


class Job(NamedTuple):
    """`make(size)` returns our call, and then any peers' calls for the same answer. The fastest of those counts."""

    name: str
    sizes: tuple[int, ...]
    unit: str
    peer: str
    make: Callable


def job(name, sizes, unit, peer=""):
    return lambda make: JOBS.append(Job(name, sizes, unit, peer, make))


def scratch_file(name):
    return Path(_FOLDER.name) / name


def qubo(graph, scale=1.0):
    """A BINARY model with string labels, whose Ising form has uniform biases."""
    graph, rng = nx.convert_node_labels_to_integers(graph), np.random.default_rng(1)
    linear, quadratic = (scale * rng.uniform(-1, 1, count) for count in (len(graph), len(graph.edges)))
    bqm = dimod.BQM.from_numpy_vectors(
        linear, (*np.array(graph.edges).T, quadratic), 0, "SPIN", variable_order=[f"x{k}" for k in graph]
    )
    return bqm.change_vartype("BINARY")


def star(size):
    return nx.star_graph(size - 1)


def bipartite(size):
    return nx.complete_bipartite_graph(size // 2, size - size // 2)


def pegasus(size):
    """The `size` qubits nearest to one corner."""
    graph = dwave.graphs.pegasus_graph(max(int((size / 24) ** 0.5) + 2, 3))
    return graph.subgraph(list(nx.bfs_tree(graph, next(iter(graph))))[:size])


def answers(rows, columns, gaps=0.0):
    """A survey's worth of "y" and "n" from four kinds of respondent, with a share missing."""
    rng = np.random.default_rng(2)
    chances = rng.uniform(0.1, 0.9, (4, columns))[rng.integers(4, size=rows)]
    frame = pd.DataFrame(np.where(rng.random(chances.shape) < chances, "y", "n")).add_prefix("q")
    return frame.mask(rng.random(chances.shape) < gaps) if gaps else frame
