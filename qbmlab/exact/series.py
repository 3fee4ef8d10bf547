"""e^(−βH) for a real H at one temperature, without diagonalising.

A Chebyshev series gives each column from about √(β ‖H‖) products with H. That is 4ⁿ work for each term,
where diagonalising is 8ⁿ.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike
from scipy.linalg.lapack import dsterf
from scipy.special import ive

from qbmlab.core.lanes import LANES, Lanes, aligned, convert, inlined, kernel, load, store
from qbmlab.core.logs import log_of
from qbmlab.core.progress import Progress
from qbmlab.core.runtime import DONE, STOP, run_blocks

_NO_MATRIX = np.empty((0, 0))


class Operator(NamedTuple):
    """diag(energies) − Σ gamma X, and any other terms as ⟨v| H |v ⊕ flips[k]⟩ = bands[v, k]."""

    energies: np.ndarray
    gamma: np.ndarray
    flips: np.ndarray
    bands: np.ndarray

    def rescaled(self, centre: float, radius: float, dtype: DTypeLike) -> "Operator":
        """(H − centre) / radius."""
        parts = self.energies - centre, self.gamma, self.bands
        energies, gamma, bands = ((part / radius).astype(dtype, copy=False) for part in parts)
        return Operator(energies, gamma, self.flips, bands)


class Measured(NamedTuple):
    logs: np.ndarray  # ln P of each basis state
    log_z: float
    energy: float
    variance: float  # of the energy


class Series(NamedTuple):
    """The spectrum of `operator` lies within `radius` of `centre`."""

    operator: Operator
    centre: float
    radius: float
    beta: float

    @classmethod
    def if_quicker(cls, operator: Operator, beta: float) -> "Series | None":
        """None where diagonalising would cost less."""
        energies, gamma, flips, bands = operator
        if len(energies) < LANES or bands.dtype.kind == "c":
            return None
        lowest, bottom, top = _gershgorin(operator)
        steps = _terms(beta * (top - bottom) / 4)
        work = steps * (1 + len(flips) / len(gamma))
        if work > 100 + len(energies) / 3 or not 1e-100 < top - bottom < 1e100:
            return None
        # Each nat by which `bottom` is too low costs one of precision. Lanczos's estimate, from as many steps
        # as the series has, is too high by less than 1/β.
        if beta * (lowest - bottom) > 2:
            bottom = max(bottom, _lowest_level(operator, steps) - 2 / beta)
        return cls(operator, (top + bottom) / 2, (top - bottom) / 2, beta)

    def measure(self, dtype: DTypeLike = np.float64) -> Measured:
        """P(v) ∝ ‖e^(−βH/2) v‖², and the mean energy likewise. float32 gives four digits in under half the time."""
        sums = self._columns(0.5, _NO_MATRIX, dtype).astype(float, copy=False)
        logs = log_of(sums[0])
        norm, first, second = sums.sum(axis=1).tolist()
        total, mean, square = math.log(norm), first / norm, second / norm
        log_z = total - self.beta * (self.centre - self.radius)
        return Measured(logs - total, log_z, self.centre + self.radius * mean, self.radius**2 * (square - mean**2))

    def power(self, power: float) -> np.ndarray:
        """ρ or √ρ."""
        matrix = np.empty((len(self.operator.energies),) * 2)
        norms = self._columns(power, matrix, np.float64)[0]
        matrix /= matrix.trace() if power == 1 else math.sqrt(norms.sum())
        return matrix

    def _columns(self, power: float, matrix: np.ndarray, dtype: DTypeLike) -> np.ndarray:
        """‖c‖², ⟨c|H|c⟩ and ‖Hc‖² for each column c of e^(−power β (H − bottom)), kept in `matrix` if that has room."""
        operator = self.operator.rescaled(self.centre, self.radius, dtype)
        size = len(operator.energies)
        terms = _coefficients(power * self.beta * self.radius, dtype)
        sums = np.empty((3, size // LANES, LANES), dtype)

        def task(first: int, last: int, signal: np.ndarray) -> None:
            _sum(operator, terms, first, last, aligned((2, size), dtype), sums, matrix, signal)

        with Progress("Gibbs state", size // LANES) as progress:
            run_blocks(task, size // LANES, 0.6 * len(terms) * size**2, progress)
        return sums.reshape(3, size)


def _terms(exponent: float) -> int:
    return int(12 + 8.6 * math.sqrt(min(exponent, 1e12)))


def _coefficients(exponent: float, dtype: DTypeLike) -> np.ndarray:
    """Of e^(−exponent (1 + x)) in Chebyshev polynomials, down to what `dtype` can resolve."""
    terms = 2 * ive(np.arange(_terms(exponent)), exponent)
    terms = terms[terms > (1e-17 if np.dtype(dtype) == np.float64 else 1e-7)]
    terms[0] /= 2
    terms[1::2] *= -1
    return terms


def _lowest_level(operator: Operator, steps: int) -> float:
    """From above, by Lanczos's method."""
    work = np.zeros((2, len(operator.energies)))
    if len(operator.flips):
        work[0] = np.random.default_rng(0).normal(size=work.shape[1])
        work[0] /= np.linalg.norm(work[0])
    else:
        # The signs of Γ change no level. With all positive so is the ground state, and a uniform start overlaps it.
        operator = operator._replace(gamma=np.abs(operator.gamma))
        work[0] = work.shape[1] ** -0.5
    diagonal, beside = np.empty((2, steps))
    done = _lanczos(operator, work, diagonal, beside)
    return float(dsterf(diagonal[:done], beside[: max(done - 1, 1)])[0][0])


@kernel
def _gershgorin(operator: Operator) -> tuple[float, float, float]:
    """The least diagonal entry, and bounds on the spectrum from below and above."""
    transverse = 0.0
    for field in operator.gamma:
        transverse += abs(field)
    lowest, bottom, top = np.inf, np.inf, -np.inf
    for state, energy in enumerate(operator.energies):
        reach = transverse
        for band in range(len(operator.flips)):
            reach += abs(operator.bands[state, band])
        lowest, bottom, top = min(lowest, energy), min(bottom, energy - reach), max(top, energy + reach)
    return lowest, bottom, top


@kernel
def _lanczos(operator: Operator, work: np.ndarray, diagonal: np.ndarray, beside: np.ndarray) -> int:
    energies, gamma, flips, bands = operator
    newer, older, link = work[0], work[1], 0.0
    for step in range(len(diagonal)):
        level = norm = 0.0
        for state in range(len(energies)):
            total = energies[state] * newer[state] - link * older[state]
            for qubit in range(len(gamma)):
                total -= gamma[qubit] * newer[state ^ (1 << qubit)]
            for band in range(len(flips)):
                total += bands[state, band] * newer[state ^ flips[band]]
            older[state] = total
            level += total * newer[state]
        for state in range(len(energies)):
            older[state] -= level * newer[state]
            norm += older[state] ** 2
        link = math.sqrt(norm)
        diagonal[step] = level
        beside[step] = link
        if link <= 1e-12 * abs(level):  # a symmetric model's span is soon complete
            return step + 1
        for state in range(len(energies)):
            older[state] /= link
        newer, older = older, newer
    return len(diagonal)


@inlined
def _apply(operator: Operator, vectors: np.ndarray, row: int) -> tuple[Lanes, Lanes, Lanes, Lanes]:
    """Four rows of H · vectors, from a multiple of four. Separate sums keep the processor's adders full."""
    energies, gamma, flips, bands = operator
    v0, v1, v2, v3 = load(vectors, row), load(vectors, row + 1), load(vectors, row + 2), load(vectors, row + 3)
    h0 = energies[row] * v0 - gamma[0] * v1 - gamma[1] * v2
    h1 = energies[row + 1] * v1 - gamma[0] * v0 - gamma[1] * v3
    h2 = energies[row + 2] * v2 - gamma[0] * v3 - gamma[1] * v0
    h3 = energies[row + 3] * v3 - gamma[0] * v2 - gamma[1] * v1
    for qubit in range(2, len(gamma)):
        partner = row ^ (1 << qubit)
        h0 -= gamma[qubit] * load(vectors, partner)
        h1 -= gamma[qubit] * load(vectors, partner + 1)
        h2 -= gamma[qubit] * load(vectors, partner + 2)
        h3 -= gamma[qubit] * load(vectors, partner + 3)
    for band in range(len(flips)):
        partner = row ^ flips[band]
        h0 += bands[row, band] * load(vectors, partner)
        h1 += bands[row + 1, band] * load(vectors, partner ^ 1)
        h2 += bands[row + 2, band] * load(vectors, partner ^ 2)
        h3 += bands[row + 3, band] * load(vectors, partner ^ 3)
    return h0, h1, h2, h3


@kernel
def _sum(
    operator: Operator,
    terms: np.ndarray,
    first: int,
    last: int,
    work: np.ndarray,
    sums: np.ndarray,
    matrix: np.ndarray,
    signal: np.ndarray,
) -> None:
    size = len(operator.energies)
    for block in range(first, last):
        # Clenshaw's recurrence: b(k) = terms[k] v + 2 H b(k + 1) − b(k + 2), with a single H at the end.
        newer, older = work[0], work[1]
        for state in range(size):
            store(newer, state, 0.0)
            store(older, state, 0.0)
        for order in range(len(terms) - 1, -1, -1):
            if signal[STOP]:
                return
            factor = 2.0 if order else 1.0
            for row in range(0, size, 4):
                products = _apply(operator, newer, row)
                for k in range(4):
                    store(older, row + k, factor * products[k] - load(older, row + k))
            for lane in range(LANES):
                older[block * LANES + lane, lane] += terms[order]
            newer, older = older, newer
        norm = level = square = convert(0.0, sums)
        for row in range(0, size, 4):
            products = _apply(operator, newer, row)
            for k in range(4):
                norm += load(newer, row + k) * load(newer, row + k)
                level += load(newer, row + k) * products[k]
                square += products[k] * products[k]
        store(sums[0], block, norm)
        store(sums[1], block, level)
        store(sums[2], block, square)
        for state in range(len(matrix)):
            store(matrix[state], block, convert(load(newer, state), matrix))
        signal[DONE] += 1
