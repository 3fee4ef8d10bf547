"""The secular master equation in the moving basis of the lowest levels.

A step relaxes under the bath for half its time, evolves coherently, and relaxes again. The coherent part is exact
for a basis that turns at a steady rate, so a step may span any number of oscillations. Steps are halved until
that changes nothing, and until no anticrossing that could move population is hidden inside one.
"""

import math

import numpy as np
import scipy.linalg

from qbmlab.annealing.bath import OhmicBath, thermal
from qbmlab.annealing.evolution import Evolution
from qbmlab.annealing.spectrum import DEGENERATE, Point, Spectrum, contrasts
from qbmlab.core.checks import ConvergenceError
from qbmlab.core.progress import Progress
from qbmlab.exact.spectrum import eigh

_DEEPEST, _MOST_STEPS = 34, 30_000
_PARTED_BY_THE_TRACE = 100  # times its square


class Master:
    def __init__(
        self, spectrum: Spectrum, count: int, time_ns: float, bath: OhmicBath | None, local_error: float
    ) -> None:
        self.spectrum, self.count, self.time_ns, self.bath = spectrum, count, time_ns, bath
        self.local_error, self.steps = local_error, 0
        self._mixing = 0.0 if bath is None else spectrum.path.qubits * bath.noise

    def evolve(self, grid: np.ndarray, initial: int | None) -> Evolution:
        """From the basis state numbered `initial`, if any. `grid` must hold every u at which θ passes a node."""
        start = self.spectrum.point(grid[0], self.count)
        rho = self._start(start.levels, initial)
        levels, populations, parents = [start.levels], [rho.diagonal().real], []
        with Progress("Evolving the levels", len(grid) - 1) as progress:
            for u in grid[1:]:
                end = self.spectrum.point(u, self.count)
                parents.append(np.argsort(self.spectrum.transfer(start, end)[2]))
                rho = self._advance(start, end, rho, self._step(start, end, rho), 0)
                levels.append(end.levels)
                populations.append(rho.diagonal().real)
                start = end
                progress.advance()
        vectors = self.spectrum.vectors(1.0)[:, : self.count]
        distribution = np.maximum(np.vecdot(vectors @ rho.real, vectors), 0)
        return Evolution(grid, np.array(levels), np.maximum(populations, 0), np.array(parents), distribution)

    def _start(self, levels: np.ndarray, initial: int | None) -> np.ndarray:
        if initial is not None:
            amplitudes = self.spectrum.vectors(0.0)[initial, : self.count]
            return np.outer(amplitudes, amplitudes).astype(complex) / (amplitudes @ amplitudes)
        weights = levels < levels[0] + 1e-9 if self.bath is None else thermal(levels, self.bath)
        return np.diag(weights / weights.sum()).astype(complex)

    def _advance(self, start: Point, end: Point, rho: np.ndarray, whole: np.ndarray, depth: int) -> np.ndarray:
        if not self.spectrum.path.has_field(start.frame.theta, end.frame.theta):
            return whole  # shorter steps would resolve the anticrossings that the trace of a field opens
        middle = self.spectrum.point((start.u + end.u) / 2, self.count)
        half = self._step(start, middle, rho)
        both = self._step(middle, end, half)
        change = np.abs(np.abs(both) - np.abs(whole))
        # A coherence matters less than a population, since it must first be turned into one.
        error = (
            change.trace() / 2 + 0.1 * change.max() + self._hidden(start, middle, rho) + self._hidden(middle, end, half)
        )
        if error <= self.local_error or depth >= _DEEPEST or not start.u < middle.u < end.u:
            return both
        if self.steps > _MOST_STEPS:
            raise ConvergenceError("the anneal needs too many steps to meet its tolerance; raise tolerance")
        rho = self._advance(start, middle, rho, half, depth + 1)
        return self._advance(middle, end, rho, self._step(middle, end, rho), depth + 1)

    def _step(self, start: Point, end: Point, rho: np.ndarray) -> np.ndarray:
        self.steps += 1
        duration = (end.u - start.u) * self.time_ns
        if not self.spectrum.path.has_field(start.frame.theta, end.frame.theta):
            return self._without_field(start, end, rho, duration)
        follow, turning, _ = self.spectrum.transfer(start, end)
        mean = (start.levels + end.levels @ follow**2) / 2
        phases, axes = eigh(np.diag(2 * math.pi * duration * (mean - mean[0])) + 1j * turning)
        unitary = follow @ (axes * np.exp(-1j * phases)) @ axes.conj().T
        if self.bath is None:
            return unitary @ rho @ unitary.conj().T
        return self._relax(end, unitary @ self._relax(start, rho, duration / 2) @ unitary.conj().T, duration / 2)

    def _without_field(self, start: Point, end: Point, rho: np.ndarray, duration: float) -> np.ndarray:
        """Where A = 0 only phases turn. The trace of a field that orders the levels must not move the state."""
        scale = float(self.spectrum.path.polar((start.u + end.u) / 2)[0])
        overlap = self.spectrum.overlap(start, end)
        before, after = (
            np.exp(
                -1j * math.pi * duration * scale * _merged(each.frame.classical[: self.count], self.spectrum.path.trace)
            )
            for each in (start, end)
        )
        unitary = after[:, None] * overlap * before
        return unitary @ rho @ unitary.conj().T

    def _relax(self, point: Point, rho: np.ndarray, duration: float) -> np.ndarray:
        assert self.bath is not None
        kept = slice(self.count)
        density = self.bath.rate(point.levels - point.levels[:, None])
        rates = point.frame.couplings[kept, kept] * density  # from the column's level to the row's
        np.fill_diagonal(rates, 0)
        leaving = rates.sum(axis=0)
        populations = scipy.linalg.expm((rates - np.diag(leaving)) * duration) @ rho.diagonal().real
        rho = rho * np.exp(
            -duration
            / 2
            * (leaving + leaving[:, None] + density[0, 0] * contrasts(point.frame.magnetizations[:, kept]))
        )
        np.fill_diagonal(rho, populations / populations.sum())
        return rho

    def _hidden(self, start: Point, end: Point, rho: np.ndarray) -> float:
        """How much population might pass between levels that this step takes to cross without touching."""
        _, turning, target = self.spectrum.transfer(start, end)
        before, after = start.levels - start.levels[:, None], end.levels[target] - end.levels[target, None]
        crossed = before * after < -(DEGENERATE**2)
        if not crossed.any():
            return 0.0
        duration, populations = (end.u - start.u) * self.time_ns, rho.diagonal().real
        mixing, sweep = np.abs(turning[crossed]), np.abs(after - before)[crossed]
        chance = duration * mixing * (self._mixing + 10 * sweep * mixing)  # by the bath, and by Landau and Zener
        return float(np.minimum(chance, 1) @ np.abs(populations - populations[:, None])[crossed]) / 2


def _merged(energies: np.ndarray, trace: float) -> np.ndarray:
    """With those that only the trace of a field parts made equal."""
    order = energies.argsort()
    group = np.append(0, np.cumsum(np.diff(energies[order]) > _PARTED_BY_THE_TRACE * trace**2))
    merged = np.empty(len(energies))
    merged[order] = (np.bincount(group, energies[order]) / np.bincount(group))[group]
    return merged
