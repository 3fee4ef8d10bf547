"""Closed forms for a machine of any size whose visibles are classical and whose hidden qubits are all uncoupled.

Given a complete row, each hidden qubit is then alone in a field f, with levels ±√(f² + Γ²).
"""

import numpy as np

from qbmlab.montecarlo.couplings import energies
from qbmlab.thermal.machine import Machine


def has_only_leaves(machine: Machine) -> bool:
    ising, visible = machine.ising, machine.visible
    return not (machine.gamma[:visible].any() or (np.minimum(ising.rows, ising.cols) >= visible).any())


def leaf_traces(machine: Machine, rows: np.ndarray) -> np.ndarray:
    """ln Tr[Λ e^(−H)] for each complete row."""
    traces = []
    for part in np.array_split(rows, 1 + len(rows) * machine.size // 2**20):
        gaps = _fields(machine, part)[1]
        traces.append(np.logaddexp(gaps, -gaps).sum(axis=1) - energies(machine.ising, machine.padded(part)))
    return np.concatenate(traces)


def leaf_means(machine: Machine, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """⟨Z⟩ and Γ⟨X⟩ of every qubit, for each complete row."""
    fields, gaps = _fields(machine, rows)
    response, tunnelling = np.tanh(gaps) / gaps, np.zeros((len(rows), machine.size))
    tunnelling[:, machine.visible :] = machine.gamma[machine.visible :] ** 2 * response
    return np.concatenate([rows, -fields * response], axis=1), tunnelling


def _fields(machine: Machine, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    visible = machine.visible
    pulls = machine.ising.coupling_matrix()[visible:, :visible] @ rows.T.astype(float)
    fields = pulls.T + machine.ising.linear[visible:]
    return fields, np.maximum(np.sqrt(fields**2 + machine.gamma[visible:] ** 2), 1e-150)
