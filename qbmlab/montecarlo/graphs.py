"""Questions about the graph of an Ising model's couplings."""

import numpy as np

from qbmlab.core.lanes import inlined, kernel
from qbmlab.core.model import Terms


def components(ising: Terms, among: np.ndarray) -> np.ndarray:
    """For each spin, the first of its connected component, through the couplings `among` the flagged spins."""
    inside = among[ising.rows] & among[ising.cols] & (ising.quadratic != 0)
    return _first_of_components(len(among), ising.rows[inside], ising.cols[inside])


def anchors(ising: Terms) -> np.ndarray:
    """For each spin, the most strongly held one in its component. Their product survives a flip of the component."""
    component = components(ising, np.ones(len(ising.linear), bool))
    weakest_first = np.argsort(ising.largest_fields(), kind="stable")
    strongest = np.empty(len(component), np.uint32)
    strongest[component[weakest_first]] = weakest_first
    return strongest[component]


def satisfying_state(ising: Terms, *, with_fields: bool = True) -> np.ndarray | None:
    """A state in which every term has its lower value; None if the model is frustrated."""
    size = len(ising.linear)
    # A field is a coupling to one more spin, which is up.
    rows = np.append(ising.rows, np.arange(size))
    cols = np.append(ising.cols, np.full(size, size))
    biases = np.append(ising.quadratic, ising.linear * with_fields)
    rows, cols, opposed = rows[biases != 0], cols[biases != 0], biases[biases != 0] > 0
    # Node 2i is "spin i is up" and 2i + 1 "it is down". Join those that a satisfied term makes equivalent.
    ups = 2 * rows, 2 * cols + opposed
    first = _first_of_components(2 * size + 2, np.append(ups[0], ups[0] ^ 1), np.append(ups[1], ups[1] ^ 1))
    up, down = first[0::2], first[1::2]
    if (up == down).any():
        return None
    return np.where((up < down) == (up[-1] < down[-1]), 1, -1).astype(np.int8)[:size]


def _first_of_components(size: int, rows: np.ndarray, cols: np.ndarray) -> np.ndarray:
    parents = np.arange(size, dtype=np.uint32)
    join(parents, np.column_stack([rows, cols]).astype(np.uint32))
    _flatten(parents)
    return parents


@kernel
def join(parents: np.ndarray, pairs: np.ndarray) -> None:
    """Merge the trees of each pair of nodes. A node's parent never comes after it, so a tree's root is its first."""
    for pair in range(len(pairs)):
        one, other = pairs[pair, 0], pairs[pair, 1]
        our_root, their_root = _root(parents, one), _root(parents, other)
        parents[max(our_root, their_root)] = parents[one] = parents[other] = min(our_root, their_root)


@inlined
def _root(parents: np.ndarray, node: int) -> int:
    found = parents[parents[parents[node]]]  # most paths are this short, so the loop is predictable
    while parents[found] != found:
        parents[found] = parents[parents[found]]
        found = parents[found]
    return found


@kernel
def _flatten(parents: np.ndarray) -> None:
    for node in range(len(parents)):
        parents[node] = parents[parents[node]]
