"""The Pauli equation dp/dt = W p, which the master equation becomes when the bath keeps destroying coherences.

A step costs one linear solve, so it can hold every level of ten qubits.
"""

import functools
import math
from collections.abc import Callable

import numpy as np
from scipy.linalg import lapack

from qbmlab.annealing.bath import OhmicBath, thermal
from qbmlab.annealing.evolution import Evolution
from qbmlab.annealing.passage import Passage
from qbmlab.annealing.schedule import in_ghz
from qbmlab.annealing.spectrum import Spectrum, contrasts, has_field
from qbmlab.core.checks import ConvergenceError
from qbmlab.core.progress import Progress

_SUBSTEPS = 2  # in half a step
_STAGE = 1 - math.sqrt(0.5)  # of Alexander's L-stable rule of second order
_LONGEST_RELAXATION = 1e9  # in lifetimes; longer ones change nothing and lose digits
_MOST_FALSELY_FORGOTTEN = 0.04


class Rates:
    """Some levels of a spectrum along a `grid` of u, for any bath and time."""

    def __init__(self, spectrum: Spectrum, grid: np.ndarray, passages: list[Passage]) -> None:
        self.spectrum = spectrum
        self.grid = grid
        self.passages = passages
        self.count = len(passages[0].parents)
        self._scales, thetas = spectrum.path.polar(grid)
        self._has_field = has_field(thetas[:-1], thetas[1:])

    def evolve(self, time_ns: float, bath: OhmicBath, initial: int | None, *, is_shaken: bool = False) -> Evolution:
        """From the basis state numbered `initial`, or else from the Gibbs state.

        With `is_shaken`, levels also mix by about as much as the neglected coherences could mix them, as a check.
        """
        levels = self._scales[:, None] * [np.sort(self.passages[0].before), *(each.after for each in self.passages)]
        # Where A = 0 the basis states hold still, whatever a gain does to the levels.
        first, last = self._span_of_field
        now = thermal(levels[0], bath) if initial is None else self._weights(initial, 0)
        populations = [now]
        with Progress("Evolving the levels", len(self.passages)) as progress:
            for step, passage in enumerate(self.passages):
                if step == first and initial is not None:
                    now = self._weights(initial, step)
                now = now[passage.parents]
                if self._has_field[step]:
                    before, after = self._ends(step) / in_ghz(bath.temperature_mk)
                    now = _relaxed(self._jumps(step, time_ns, bath, is_shaken), now, (after - before) / 2)
                populations.append(now)
                progress.advance()
        distribution = self._chances[last] @ populations[last]
        parents = np.array([each.parents for each in self.passages])
        return Evolution(self.grid, levels, np.array(populations), parents, distribution)

    def require_secular(self, time_ns: float, bath: OhmicBath, initial: int) -> None:
        """Refuse a start that would be forgotten only because the equation mixes levels that the bath cannot resolve.

        Between levels closer than their dephasing rate γ, the true rate is less than the secular by ω² / (ω² + γ²).
        """
        weights = self._weights(initial, 0)
        secular, true = np.zeros((2, self.count, self.count))
        for step, passage in enumerate(self.passages):
            pairs = np.ix_(passage.parents, passage.parents)
            weights, secular, true = weights[passage.parents], secular[pairs], true[pairs]
            if self._has_field[step]:
                gaps = np.abs(self._drops(step))
                couplings = passage.couplings
                jumps = couplings * bath.rate(-gaps) * self._duration(step, time_ns)
                dephasing = bath.noise * (contrasts(passage.magnetizations) / 2 + 2 * couplings)
                secular += jumps
                true += jumps / (1 + (dephasing / np.maximum(2 * math.pi * gaps, 1e-100)) ** 2)
        if weights @ (np.exp(-2 * true) - np.exp(-2 * secular)).max(axis=1) > _MOST_FALSELY_FORGOTTEN:
            raise ConvergenceError(
                "initial_state has a twin of nearly the same energy, as in a model without fields, and at this depth "
                "the secular master equation would mix the two far too fast. Go to a smaller s, or set bath=None"
            )

    @property
    def _span_of_field(self) -> tuple[int, int]:
        """The first and last points of the grid next to a step with A > 0."""
        steps = np.flatnonzero(self._has_field)
        return (int(steps[0]), int(steps[-1]) + 1) if len(steps) else (0, 0)

    @functools.cached_property
    def _chances(self) -> dict[int, np.ndarray]:
        """Of each basis state in each level, at the start and at those two points."""
        return {k: self.spectrum.vectors(self.grid[k])[:, : self.count] ** 2 for k in {0, *self._span_of_field}}

    def _weights(self, initial: int, point: int) -> np.ndarray:
        weights = self._chances[point][initial]
        return weights / weights.sum()

    def _duration(self, step: int, time_ns: float) -> float:
        return float(self.grid[step + 1] - self.grid[step]) * time_ns

    def _ends(self, step: int) -> np.ndarray:
        """The levels in GHz, before and after."""
        passage = self.passages[step]
        return self._scales[step : step + 2, None] * [passage.before, passage.after]

    def _drops(self, step: int) -> np.ndarray:
        levels = self._ends(step).mean(axis=0)
        return levels - levels[:, None]

    def _jumps(self, step: int, time_ns: float, bath: OhmicBath, is_shaken: bool) -> np.ndarray:
        """The rates times the step's duration, from the column's level to the row's."""
        passage = self.passages[step]
        duration = self._duration(step, time_ns)
        jumps = bath.rate(self._drops(step))
        jumps *= passage.couplings
        jumps *= duration
        if is_shaken:
            first, second, _ = passage.turns
            mixing = _coherent_mixing(passage, duration * self._ends(step), jumps.sum(axis=0), duration * bath.noise)
            jumps[first, second] += mixing
            jumps[second, first] += mixing
        return jumps


def _coherent_mixing(passage: Passage, cycles: np.ndarray, leaving: np.ndarray, noise: float) -> np.ndarray:
    """For each pair that turns, about the chance that the turn itself moves population during the step."""
    first, second, angles = passage.turns
    before, after = 2 * math.pi * (cycles[:, first] - cycles[:, second])
    contrast = ((passage.magnetizations[:, first] - passage.magnetizations[:, second]) ** 2).sum(axis=0)
    decay = (leaving[first] + leaving[second] + noise * contrast) / 2
    following = angles**2 * (1 + 2 * decay) / (decay**2 + np.abs(before * after) + angles**2)
    landau_zener = 2 * math.pi * (angles * before * after) ** 2 / np.maximum(np.abs(after - before) ** 3, 1e-100)
    return np.minimum(np.where(before * after < 0, landau_zener, following), 1)


def _relaxed(jumps: np.ndarray, populations: np.ndarray, rise: np.ndarray) -> np.ndarray:
    """The populations after a step, given the `jumps` at its middle and the levels' `rise` from there on, in kT."""
    half_step = _propagator(jumps)
    populations = half_step(half_step(populations))
    # Quick modes have settled at the middle's equilibrium, so they alone are moved on to the end's.
    tilted = populations * np.exp(np.clip(populations @ rise - rise, -1, 1))
    lag = tilted / tilted.sum() - populations
    for _ in range(2):
        lag -= half_step(lag)
    populations = np.maximum(populations + lag, 0)
    return populations / populations.sum()


def _propagator(jumps: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """p ↦ e^(W/2) p, where W has `jumps` off its diagonal and columns that sum to zero. It overwrites them."""
    leaving = jumps.sum(axis=0)
    share = _STAGE / (2 * _SUBSTEPS) / max(leaving.max() / _LONGEST_RELAXATION, 1)
    jumps *= -share
    np.fill_diagonal(jumps, 1 + share * leaving)
    factors, pivots, _ = lapack.dgetrf(jumps.T, overwrite_a=True)

    def solve(vector: np.ndarray) -> np.ndarray:
        return lapack.dgetrs(factors, pivots, vector, trans=1)[0]

    def propagate(vector: np.ndarray) -> np.ndarray:
        for _ in range(_SUBSTEPS):
            vector = solve(vector + (1 / _STAGE - 1) * (solve(vector) - vector))
        return vector

    return propagate
