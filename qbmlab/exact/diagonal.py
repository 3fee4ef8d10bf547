"""The Z-basis probabilities of a Gibbs state at one temperature, without diagonalising.

P(v) ∝ ‖e^(−βH/2) v‖², and a Chebyshev series gives e^(−βH/2) v from about √(β ‖H‖) products with H.
That is 4ⁿ work for each term where diagonalising is 8ⁿ.
"""

import math

import numpy as np
from scipy.sparse.linalg import eigsh
from scipy.special import ive

from qbmlab.core.lanes import LANES, aligned, convert, kernel, load, store
from qbmlab.core.logs import boltzmann, log_of, log_sum
from qbmlab.core.model import Terms
from qbmlab.core.runtime import DONE, STOP, Progress, run_blocks
from qbmlab.exact.basis import all_energies, apply_transverse, require_matrix, transverse_matrix
from qbmlab.exact.spectrum import diagonalise


def log_probabilities(ising: Terms, beta: float, gamma: np.ndarray) -> np.ndarray:
    """ln P of every basis state, by whichever exact method is quickest."""
    if beta == 0 or not gamma.any():
        return boltzmann(all_energies(ising), beta)[0]
    require_matrix(len(gamma))
    energies, gamma = all_energies(ising._replace(offset=0.0)), np.abs(gamma)
    hamiltonian = transverse_matrix(energies, gamma)
    top = energies.max() + gamma.sum()
    if len(gamma) < 8 or _terms(beta * (top - energies.min() + gamma.sum()) / 4) > len(energies) / 3:
        spectrum = diagonalise(hamiltonian)
        return spectrum.basis_logs(boltzmann(spectrum.energies, beta)[0])
    # The ground state is positive, so any positive start overlaps it. Shifting keeps `tol` meaningful.
    start = np.linspace(1, 2, len(energies))
    hamiltonian.setdiag(energies - top)
    least = top + eigsh(hamiltonian, 1, which="SA", v0=start, tol=1e-7, return_eigenvectors=False)[0]
    bottom = least - 1e-5 * (top - least)
    centre, radius = (top + bottom) / 2, (top - bottom) / 2
    return _by_series((energies - centre) / radius, gamma / radius, beta * radius / 2)


def _terms(exponent: float) -> int:
    return int(12 + 8.6 * math.sqrt(min(exponent, 1e12)))


def _by_series(energies: np.ndarray, gamma: np.ndarray, exponent: float) -> np.ndarray:
    """For H with its spectrum in [−1, 1]: normalised ln ‖e^(−exponent · H) v‖² for every v."""
    orders = np.arange(_terms(exponent))
    series = np.where(orders, 2.0, 1.0) * (-1.0) ** orders * ive(orders, exponent)
    series = series[np.abs(series) > 1e-17]
    size = len(energies)
    norms = np.empty((size // LANES, LANES))

    def task(first: int, last: int, signal: np.ndarray) -> None:
        _norms(energies, gamma, series, first, last, aligned((2, size), np.float64), norms, signal)

    with Progress("Gibbs distribution", len(norms)) as progress:
        run_blocks(task, len(norms), 10 * len(norms) * len(series) * size, progress)
    logs = log_of(norms.ravel())
    return logs - log_sum(logs)


@kernel
def _norms(
    energies: np.ndarray,
    gamma: np.ndarray,
    series: np.ndarray,
    first: int,
    last: int,
    work: np.ndarray,
    norms: np.ndarray,
    signal: np.ndarray,
) -> None:
    for block in range(first, last):
        # Clenshaw's recurrence: b(k) = series[k] v + 2 H b(k + 1) − b(k + 2), with a single H at the end.
        newer, older = work[0], work[1]
        for state in range(len(energies)):
            store(newer, state, 0.0)
            store(older, state, 0.0)
        for order in range(len(series) - 1, -1, -1):
            if signal[STOP]:
                return
            factor = 2.0 if order else 1.0
            for state in range(len(energies)):
                store(
                    older,
                    state,
                    factor * apply_transverse(energies, gamma, newer, state) - load(older, state),
                )
            for lane in range(LANES):
                older[block * LANES + lane, lane] += series[order]
            newer, older = older, newer
        total = convert(0.0, norms)
        for state in range(len(energies)):
            total += load(newer, state) * load(newer, state)
        store(norms, block, total)
        signal[DONE] += 1
