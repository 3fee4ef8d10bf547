"""The Pauli equation dp/dt = W p, which the master equation becomes when the bath keeps destroying coherences.

A step costs one linear solve, so it can hold every level of ten qubits.
"""

import enum
import math
from collections.abc import Callable

import numpy as np
from scipy.linalg import lapack

from qbmlab.annealing.bath import OhmicBath, thermal
from qbmlab.annealing.evolution import Evolution, total_variation
from qbmlab.annealing.passage import Passage
from qbmlab.annealing.schedule import in_ghz
from qbmlab.annealing.spectrum import DEGENERATE, Spectrum, contrasts
from qbmlab.core.checks import ConvergenceError
from qbmlab.core.progress import Progress

_SUBSTEPS = 2  # in half a step
_STAGE = 1 - math.sqrt(0.5)  # of Alexander's L-stable rule of second order
_LONGEST_RELAXATION = 1e9  # in lifetimes; longer ones change nothing and lose digits
_MOST_FALSELY_FORGOTTEN = 0.04
_INSIDE_ANTICROSSING = 0.5  # radians of turn in one step


class Variant(enum.Enum):
    """The equation itself, and two changes to it that show how far it can be trusted."""

    PLAIN = enum.auto()
    SHAKEN = enum.auto()  # levels also mix by about as much as the neglected coherences could mix them
    RESOLVED = enum.auto()  # levels mix only as far as the bath can tell their energies apart


class Rates:
    """Some levels of a spectrum along a `grid` of u, for any bath and time."""

    def __init__(self, spectrum: Spectrum, grid: np.ndarray, passages: list[Passage]) -> None:
        self.spectrum = spectrum
        self.grid = grid
        self.passages = passages
        self.count = len(passages[0].parents)
        self._squares: dict[int, np.ndarray] = {}
        self._scales, thetas = spectrum.path.polar(grid)
        self._has_field = spectrum.path.has_field(thetas[:-1], thetas[1:])

    def evolve(
        self, time_ns: float, bath: OhmicBath, initial: int | None, variant: Variant = Variant.PLAIN
    ) -> Evolution:
        """From the basis state numbered `initial`, or else from the Gibbs state."""
        levels = self._scales[:, None] * [np.sort(self.passages[0].before), *(each.after for each in self.passages)]
        # Where A = 0 the basis states hold still, whatever a gain does to the levels. These are their chances.
        held = None if initial is None else np.eye(1, len(self.spectrum.path.energies), initial)[0]
        populations = [thermal(levels[0], bath) if held is None else self._projected(held, 0)]
        with Progress("Evolving the levels", len(self.passages)) as progress:
            for step, passage in enumerate(self.passages):
                now = populations[-1]
                if self._has_field[step]:
                    held = None
                    before, after = self._ends(step) / in_ghz(bath.temperature_mk)
                    jumps = self._jumps(step, time_ns, bath, variant)
                    populations.append(_relaxed(jumps, now[passage.parents], (after - before) / 2))
                else:
                    held = self._chances(step) @ now if held is None else held
                    has_gain = self.spectrum.path.timeline.has_gain
                    populations.append(self._projected(held, step + 1) if has_gain else now[passage.parents])
                progress.advance()
        distribution = self._chances(len(self.passages)) @ populations[-1] if held is None else held
        parents = np.array([each.parents for each in self.passages])
        return Evolution(self.grid, levels, np.array(populations), parents, distribution)

    def require_no_twin(self, time_ns: float, bath: OhmicBath, initial: int) -> None:
        """Refuse a start that is lost only because the equation mixes levels that the bath cannot resolve."""
        if self._falsely_forgotten(time_ns, bath, initial) > _MOST_FALSELY_FORGOTTEN:
            raise ConvergenceError(
                "initial_state has a twin of nearly the same energy, and at this depth the secular master equation "
                "would mix the two far too fast. Part them by small fields, go to a smaller s, or set bath=None"
            )

    def require_gain_makes_no_twin(self, time_ns: float, bath: OhmicBath, initial: int | None) -> None:
        """The same for a frozen state that a gain brings level with another."""
        last = np.flatnonzero(self._has_field).max(initial=0)
        plain, resolved = (
            self.evolve(time_ns, bath, initial, variant).populations[last]
            for variant in (Variant.PLAIN, Variant.RESOLVED)
        )
        if total_variation(plain, resolved) > _MOST_FALSELY_FORGOTTEN:
            raise ConvergenceError(
                "h_gain_schedule brings two states to nearly the same energy while A is small but not 0, where the "
                "secular master equation would mix them far too fast. Change the gain earlier, or once A = 0"
            )

    def _falsely_forgotten(self, time_ns: float, bath: OhmicBath, initial: int) -> float:
        """The share of the start that jumps to a twin in the equation, but would not in truth."""
        weights = self._chances(0)[initial]
        secular, true = np.zeros((2, self.count, self.count))
        for step, passage in enumerate(self.passages):
            pairs = np.ix_(passage.parents, passage.parents)
            weights, secular, true = weights[passage.parents], secular[pairs], true[pairs]
            if self._has_field[step]:
                jumps = passage.couplings * bath.rate(-np.abs(self._drops(step))) * self._duration(step, time_ns)
                secular += jumps
                true += jumps * self._resolved_share(step, bath, self._drops(step) ** 2)
        return float(weights @ (np.exp(-2 * true) - np.exp(-2 * secular)).max(axis=1))

    def _resolved_share(self, step: int, bath: OhmicBath, squared_gaps: np.ndarray) -> np.ndarray:
        """Between levels closer than their dephasing rate γ, the true rate is the secular times ω² / (ω² + γ²)."""
        passage = self.passages[step]
        squares = (2 * math.pi) ** 2 * squared_gaps
        dephasing = bath.noise * (contrasts(passage.magnetizations) / 2 + 2 * passage.couplings)
        is_one_level = (
            np.maximum(*(np.abs(each - each[:, None]) for each in (passage.before, passage.after))) < DEGENERATE
        )
        return np.where(is_one_level, 1, squares / np.maximum(squares + dephasing**2, 1e-300))

    def _chances(self, point: int) -> np.ndarray:
        """Of each basis state in each level."""
        if point not in self._squares:
            vectors = self.spectrum.vectors(self.grid[point])[:, : self.count]
            self._squares[point] = (vectors**2).astype(np.float32)
        return self._squares[point]

    def _projected(self, held: np.ndarray, point: int) -> np.ndarray:
        weights = held @ self._chances(point) + 1e-300  # they may all lie above the levels that are kept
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

    def _jumps(self, step: int, time_ns: float, bath: OhmicBath, variant: Variant) -> np.ndarray:
        """The rates times the step's duration, from the column's level to the row's."""
        passage = self.passages[step]
        duration = self._duration(step, time_ns)
        jumps = bath.rate(self._drops(step))
        jumps *= passage.couplings
        jumps *= duration
        if variant is Variant.RESOLVED:
            before, after = (levels - levels[:, None] for levels in self._ends(step))
            jumps *= self._resolved_share(step, bath, np.maximum(before * after, 0))  # 0 for levels that cross
        if variant is Variant.SHAKEN:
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
    # A step that ends inside an anticrossing takes it as adiabatic, which a narrow one is not.
    least, most = np.sort(np.abs([before, after]), axis=0)
    following += (angles > _INSIDE_ANTICROSSING) * np.exp(-math.pi / 2 * least**2 / (most - least + 1e-100))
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
