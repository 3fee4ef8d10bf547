"""From an estimator's settings to the machine that training starts from."""

import itertools
import reprlib
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from qbmlab.core import checks
from qbmlab.core.model import Terms, index_of, read_gamma
from qbmlab.thermal.machine import Data, Machine

_GRAPHS = ("full", "semi-restricted", "restricted")


def wiring(graph: Any, visible: Sequence[Hashable], n_hidden: Any) -> tuple[list[Hashable], np.ndarray]:
    """The hidden qubits' labels, and the edges by number. A graph's nodes that are not columns are hidden."""
    n_hidden, taken = checks.integer("n_hidden", n_hidden, minimum=0), set(visible)
    if hasattr(graph, "edges"):
        hidden = [node for node in graph.nodes if node not in taken]
        if n_hidden not in (0, len(hidden)) or (len(hidden) == len(graph.nodes) > 0):
            raise ValueError(
                f"graph must have columns of X among its nodes, and n_hidden={n_hidden} others (any number if 0); "
                f"the columns are {reprlib.repr(list(visible))} and the others {reprlib.repr(hidden)}"
            )
        index = index_of([*visible, *hidden])
        pairs = {(max(index[u], index[v]), min(index[u], index[v])) for u, v in graph.edges() if u != v}
        return hidden, np.array(sorted(pairs), np.int32).reshape(-1, 2).T
    checks.choice("graph, unless it is a networkx graph,", graph, _GRAPHS)
    size = len(visible) + n_hidden
    checks.fits_in_memory(f"a {graph} graph of {size} qubits", 128 * size**2, "pass a sparse networkx graph")
    names = (name for name in map("h{}".format, itertools.count()) if name not in taken)
    edges = np.array(np.tril_indices(size, -1), np.int32)
    ends_hidden = (edges >= len(visible)).sum(axis=0)
    kept = {"full": ends_hidden <= 2, "semi-restricted": ends_hidden <= 1, "restricted": ends_hidden == 1}[graph]
    return list(itertools.islice(names, n_hidden)), edges[:, kept]


def gamma_ties(train_gamma: str, gamma: Any, labels: Sequence[Hashable], visible: int) -> tuple[np.ndarray, np.ndarray]:
    """Each qubit's starting Γ, and the number of the trained parameter that it follows, or −1."""
    fields = np.abs(read_gamma(gamma, labels))
    if train_gamma == "hidden":
        if visible == len(labels):
            raise ValueError("train_gamma='hidden' needs hidden qubits, but n_hidden is 0")
        fields[:visible] = 0
    trained = (fields > 0) & (train_gamma != "none")  # Γ = 0 is a stationary point
    if train_gamma == "shared" and len(set(fields[trained])) > 1:
        raise ValueError("a shared gamma must start from one value; use train_gamma='each' or 'none'")
    return fields, np.where(trained, 0 if train_gamma == "shared" else np.cumsum(trained) - 1, -1)


def first_machine(data: Data, edges: np.ndarray, gamma: np.ndarray, rng: np.random.Generator) -> Machine:
    """Independent visibles with the data's means, and weak random couplings that tell the hidden qubits apart."""
    visible, (rows, cols) = data.rows.shape[1], map(np.ascontiguousarray, edges)
    means = np.clip(data.weights @ data.rows / np.maximum(data.weights @ np.abs(data.rows), 1e-300), -0.98, 0.98)
    # A cold qubit has ⟨Z⟩ = −h / √(h² + Γ²).
    linear = -np.hypot(np.arctanh(means), gamma[:visible] * means / np.sqrt(1 - means**2)) * np.sign(means)
    couplings = (rows >= visible) * rng.normal(size=len(rows)) * (0.3 + 0.3 * gamma[rows]) / np.sqrt(visible)
    ising = Terms(np.append(linear, np.zeros(len(gamma) - visible)), rows, cols, couplings, 0.0)
    return Machine(ising, gamma, visible)
