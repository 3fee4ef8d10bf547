"""e^(−βH) for H = diag(energies) − Σ Γᵢ Xᵢ at one temperature, without diagonalising.

A Chebyshev series gives each column from about √(β ‖H‖) products with H. That is 4ⁿ work for each term,
where diagonalising is 8ⁿ.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dsterf
from scipy.special import ive

from qbmlab.core.lanes import LANES, aligned, convert, kernel, load, store
from qbmlab.core.logs import log_of, log_sum
from qbmlab.core.progress import Progress
from qbmlab.core.runtime import DONE, STOP, run_blocks
from qbmlab.exact.basis import apply_transverse

_NO_MATRIX = np.empty((0, 0))


class Measured(NamedTuple):
    logs: np.ndarray  # ln P of each basis state
    log_z: float
    energy: float


class Series(NamedTuple):
    """H = centre + radius × (diag(energies) − Σ gamma X), the part in brackets having its spectrum in [−1, 1]."""

    energies: np.ndarray
    gamma: np.ndarray
    centre: float
    radius: float
    beta: float

    @classmethod
    def if_quicker(cls, energies: np.ndarray, gamma: np.ndarray, beta: float) -> "Series | None":
        """None where diagonalising would cost less."""
        reach = float(np.abs(gamma).sum())
        bottom, top = float(energies.min()) - reach, float(energies.max()) + reach
        steps = _terms(beta * (top - bottom) / 4)
        if len(energies) < LANES or steps > 100 + len(energies) / 3 or not 1e-100 < top - bottom < 1e100:
            return None
        # Each nat by which `bottom` is too low costs one of precision. Lanczos's estimate, from as many steps
        # as the series has, is too high by less than 1/β.
        if beta * reach > 2:
            bottom = max(bottom, _lowest_level(energies, np.abs(gamma), steps) - 2 / beta)
        centre, radius = (top + bottom) / 2, (top - bottom) / 2
        return cls((energies - centre) / radius, gamma / radius, centre, radius, beta)

    def measure(self) -> Measured:
        """P(v) ∝ ‖e^(−βH/2) v‖², and the mean energy likewise."""
        norms, levels = self._columns(0.5, _NO_MATRIX)
        logs = log_of(norms)
        total = float(log_sum(logs))
        energy = self.centre + self.radius * float(levels.sum() / norms.sum())
        return Measured(logs - total, total - self.beta * (self.centre - self.radius), energy)

    def power(self, power: float) -> np.ndarray:
        """ρ or √ρ."""
        matrix = np.empty((len(self.energies),) * 2)
        norms = self._columns(power, matrix)[0]
        matrix /= matrix.trace() if power == 1 else math.sqrt(norms.sum())
        return matrix

    def _columns(self, power: float, matrix: np.ndarray) -> np.ndarray:
        """‖c‖² and ⟨c|H|c⟩ for each column c of e^(−power β (H − bottom)), kept in `matrix` unless that is empty."""
        size, exponent = len(self.energies), power * self.beta * self.radius
        terms = 2 * ive(np.arange(_terms(exponent)), exponent)
        terms = terms[terms > 1e-17]
        terms[0] /= 2
        terms[1::2] *= -1
        sums = np.empty((2, size // LANES, LANES))

        def task(first: int, last: int, signal: np.ndarray) -> None:
            _sum(self.energies, self.gamma, terms, first, last, aligned((2, size), np.float64), sums, matrix, signal)

        with Progress("Gibbs state", size // LANES) as progress:
            run_blocks(task, size // LANES, 0.6 * len(terms) * size**2, progress)
        return sums.reshape(2, size)


def _terms(exponent: float) -> int:
    return int(12 + 8.6 * math.sqrt(min(exponent, 1e12)))


def _lowest_level(energies: np.ndarray, gamma: np.ndarray, steps: int) -> float:
    """From above, by Lanczos's method. The ground state is positive, so the uniform start overlaps it."""
    diagonal, beside = np.empty((2, steps))
    done = _lanczos(energies, gamma, np.zeros((2, len(energies))), diagonal, beside)
    return float(dsterf(diagonal[:done], beside[: max(done - 1, 1)])[0][0])


@kernel
def _lanczos(
    energies: np.ndarray, gamma: np.ndarray, work: np.ndarray, diagonal: np.ndarray, beside: np.ndarray
) -> int:
    newer, older, link = work[0], work[1], 0.0
    for state in range(len(energies)):
        newer[state] = len(energies) ** -0.5
    for step in range(len(diagonal)):
        level = norm = 0.0
        for state in range(len(energies)):
            total = energies[state] * newer[state] - link * older[state]
            for qubit in range(len(gamma)):
                total -= gamma[qubit] * newer[state ^ (1 << qubit)]
            older[state], level = total, level + total * newer[state]
        for state in range(len(energies)):
            older[state] -= level * newer[state]
            norm += older[state] ** 2
        diagonal[step], beside[step] = level, math.sqrt(norm)
        link = beside[step]
        if link <= 1e-12 * abs(level):  # a symmetric model's span is soon complete
            return step + 1
        for state in range(len(energies)):
            older[state] /= link
        newer, older = older, newer
    return len(diagonal)


@kernel
def _sum(
    energies: np.ndarray,
    gamma: np.ndarray,
    terms: np.ndarray,
    first: int,
    last: int,
    work: np.ndarray,
    sums: np.ndarray,
    matrix: np.ndarray,
    signal: np.ndarray,
) -> None:
    for block in range(first, last):
        # Clenshaw's recurrence: b(k) = terms[k] v + 2 H b(k + 1) − b(k + 2), with a single H at the end.
        newer, older = work[0], work[1]
        for state in range(len(energies)):
            store(newer, state, 0.0)
            store(older, state, 0.0)
        for order in range(len(terms) - 1, -1, -1):
            if signal[STOP]:
                return
            factor = 2.0 if order else 1.0
            for state in range(len(energies)):
                store(older, state, factor * apply_transverse(energies, gamma, newer, state) - load(older, state))
            for lane in range(LANES):
                older[block * LANES + lane, lane] += terms[order]
            newer, older = older, newer
        norm = level = convert(0.0, sums)
        for state in range(len(energies)):
            norm += load(newer, state) * load(newer, state)
            level += load(newer, state) * apply_transverse(energies, gamma, newer, state)
        store(sums[0], block, norm)
        store(sums[1], block, level)
        for state in range(len(matrix)):
            store(matrix[state], block, load(newer, state))
        signal[DONE] += 1
