"""An anneal, by whichever method meets the tolerance, and what can be asked of it."""

import contextlib
import math
import reprlib
from functools import cached_property
from typing import Any

import dimod
import numpy as np

from qbmlab.annealing.bath import OhmicBath
from qbmlab.annealing.closed import Closed
from qbmlab.annealing.eigen import Follower
from qbmlab.annealing.master import Evolution, Master, thermal
from qbmlab.annealing.schedule import Schedule, given_or_default
from qbmlab.annealing.spectrum import Path, Spectrum
from qbmlab.core import checks
from qbmlab.core.distribution import Distribution
from qbmlab.core.logs import log_of
from qbmlab.core.model import Model, read_model
from qbmlab.core.progress import Progress
from qbmlab.core.runtime import serial_libraries
from qbmlab.exact.basis import ground_states, to_distribution

MOST_CLOSED, MOST_OPEN = 20, 16
_FIRST_LEVELS, _SHOWN_LEVELS, _QUICK_VECTOR, _SLOW_VECTOR = 32, 8, 1e9, 1e11
_SAME: Any = object()


def anneal(
    bqm: dimod.BinaryQuadraticModel,
    *,
    schedule: Schedule | None = None,
    time_ns: float = 1e4,
    bath: OhmicBath | None = None,
    tolerance: float | None = None,
) -> "Anneal":
    """Evolve under H(s)/h = −(A(s)/2) ΣX + (B(s)/2) E(Z), with s = t / `time_ns`, and measure Z.

    A closed system starts in the ground state of H(0), and may have 20 qubits. With a `bath` it starts in the
    Gibbs state and may have 16. `tolerance` bounds the final distribution's estimated error in total variation:
    by default 1e-4 when the state vector is evolved, and 0.01 when the lowest levels are.

    Raises:
        ConvergenceError: No method that fits could meet the tolerance.
    """
    model = read_model(bqm)
    _require_room(model, bath)
    return Anneal(_Shared(model, given_or_default(schedule)), time_ns, bath, tolerance)


def _require_room(model: Model, bath: Any) -> None:
    if bath is not None and not isinstance(bath, OhmicBath):
        raise ValueError(f"bath must be an OhmicBath or None, got {reprlib.repr(bath)}")
    size, most = len(model.variables), MOST_CLOSED if bath is None else MOST_OPEN
    if size > most:
        raise checks.TooLargeError(
            f"the levels of {size} qubits would need {checks.size_in_words(2**size * 2**14)}, and the limit is {most} "
            f"qubits for {'a closed' if bath is None else 'an open'} system; "
            "use PathIntegralSampler or SpinVectorSampler"
        )


class _Shared:
    """What anneals of one model on one schedule have in common."""

    def __init__(self, model: Model, schedule: Schedule) -> None:
        self.model, self.path = model, Path(model.ising, schedule)
        self.ground_states = ground_states(model.ising)
        self._spectra: dict[int, Spectrum] = {}

    def spectrum(self, count: int) -> Spectrum:
        count = min(count, len(self.path.energies))
        if count not in self._spectra:
            self._spectra[count] = Spectrum(self.path, count)
        return self._spectra[count]

    def any_spectrum(self) -> Spectrum:
        return self.spectrum(max(self._spectra, default=_SHOWN_LEVELS))

    def grid(self, spectrum: Spectrum) -> np.ndarray:
        schedule = self.path.schedule
        slopes = np.abs(np.diff([schedule.a, schedule.b])).sum(axis=0) / np.diff(schedule.s)
        corners = schedule.s[1:-1][np.abs(np.diff(slopes)) > 0.3 * np.maximum(slopes[1:], slopes[:-1])]
        return np.unique(np.concatenate([np.arange(41) / 40, corners[:200], *map(self.path.places, spectrum.nodes)]))


class Anneal:
    """What `anneal` found. Arrays have a row for each of `s`, and a column for each level, lowest first.

    Attributes:
        distribution: The final measurement.
        error: Its estimated error, in total variation.
        success: The probability that it gives a ground state of the model, whichever one.
        method: "levels", or "state_vector" for a closed anneal or one too fast for the bath to matter.
    """

    def __init__(self, shared: _Shared, time_ns: float, bath: OhmicBath | None, tolerance: float | None) -> None:
        _require_room(shared.model, bath)
        self._shared, self.bath, self.variables = shared, bath, tuple(shared.model.variables)
        self.schedule, self.time_ns = shared.path.schedule, checks.number("time_ns", time_ns, minimum=0)
        self.tolerance = None if tolerance is None else checks.number("tolerance", tolerance, minimum=0, strict=True)
        self._closed = Closed(shared.path, self.time_ns)
        self._evolution: Evolution | None = None
        # Small matrices gain nothing from a library's threads, and crawl when several callers share them.
        with serial_libraries if len(self.variables) <= 10 else contextlib.nullcontext():
            chances = self._solve()
        self.distribution: Distribution = to_distribution(log_of(chances / chances.sum()), shared.model.states)
        self.success = min(float(chances[shared.ground_states].sum() / chances.sum()), 1.0)

    @property
    def num_ground_states(self) -> int:
        return len(self._shared.ground_states)

    def at(self, *, time_ns: float | None = None, bath: OhmicBath | None = _SAME) -> "Anneal":
        """The same model and schedule with another time or bath, reusing the spectrum."""
        time_ns = self.time_ns if time_ns is None else time_ns
        return Anneal(self._shared, time_ns, self.bath if bath is _SAME else bath, self.tolerance)

    def _solve(self) -> np.ndarray:
        size, cost, bath = len(self.variables), self._closed.nanoseconds, self.bath
        jumps = 0.0 if bath is None else size * bath.largest_rate * self.time_ns  # at the most
        if jumps < 1e-4 and cost < (_QUICK_VECTOR if size <= 12 else _SLOW_VECTOR):
            return self._by_vector()
        tolerance, count = self.tolerance or 0.01, _FIRST_LEVELS
        most = 256 if size <= 13 else 128 if size <= MOST_OPEN else _FIRST_LEVELS
        while count <= most:
            self._spectrum = self._shared.spectrum(count)
            if (chances := self._by_checked_levels(tolerance)) is not None:
                return chances
            if cost < _SLOW_VECTOR and bath is None:
                return self._by_vector()
            if jumps < 30 and cost < _SLOW_VECTOR and (effect := self._effect_of_bath(tolerance)) <= tolerance:
                chances = self._by_vector()
                self.error = effect
                return chances
            if count >= 2**size or (self.error > 0.25 and 2**size > most):
                break
            count *= 2
        raise checks.ConvergenceError(
            f"the anneal's error is still {self.error:.2g} with {self._spectrum.count} levels, "
            f"above tolerance={tolerance:g}: it is too fast or too warm for so few levels. "
            "Raise tolerance or time_ns, cool the bath, or set bath=None"
        )

    def _by_checked_levels(self, tolerance: float) -> np.ndarray | None:
        """None if the error is above `tolerance`. The check has fewer levels and longer steps, so it measures both."""
        count = self._spectrum.count
        complete = count == 2 ** len(self.variables)
        for strictness in (300, 5000) if complete else (300,):
            self._evolution = self._by_levels(count, self.bath, tolerance / strictness)
            rough = self._by_levels(count if complete else count * 3 // 4, self.bath, 4 * tolerance / strictness)
            self.method, self.error = "levels", _distance(self._evolution.distribution, rough.distribution)
            if self.error <= tolerance:
                return self._evolution.distribution
        return None

    def _by_vector(self) -> np.ndarray:
        chances, self.error, self._refinement = self._closed.final(self.tolerance or 1e-4)
        self.method, self._evolution = "state_vector", None
        return chances

    def _by_levels(self, count: int, bath: OhmicBath | None, local_error: float) -> Evolution:
        grid = self._shared.grid(self._spectrum)
        with serial_libraries, Progress("Evolving the levels", len(grid) - 1) as progress:
            return Master(self._spectrum, count, self.time_ns, bath, local_error).evolve(grid, progress)

    def _effect_of_bath(self, tolerance: float) -> float:
        """Too few levels get a fast anneal's answer wrong, but still show about how much the bath changes it."""
        assert self._evolution is not None
        closed = self._by_levels(self._spectrum.count, None, tolerance / 300)
        return _distance(self._evolution.distribution, closed.distribution)

    @cached_property
    def s(self) -> np.ndarray:
        return np.arange(41) / 40 if self._evolution is None else self._shared.grid(self._spectrum)

    @cached_property
    def _along(self) -> tuple[np.ndarray, np.ndarray]:
        path = self._shared.path
        if self._evolution is not None:
            return np.array([self._spectrum.point(s).levels for s in self.s]), self._evolution.populations
        follower, found = Follower(path.energies, _SHOWN_LEVELS), []
        with Progress("Finding the levels", len(self.s)) as progress:
            for s, state in zip(
                self.s, self._closed.states(self.s, self._refinement, Progress("", silent=True)), strict=True
            ):
                scale, theta = path.polar(s)
                levels, vectors = follower.solve(float(theta))
                found.append((scale * levels, (state.real @ vectors) ** 2 + (state.imag @ vectors) ** 2))
                progress.advance()
        return np.array([levels for levels, _ in found]), np.array([populations for _, populations in found])

    @property
    def levels(self) -> np.ndarray:
        """Eigenvalues of H(s)/h, in GHz."""
        return self._along[0] + self.schedule.at(self.s)[1][:, None] / 2 * self._shared.model.ising.offset

    @property
    def populations(self) -> np.ndarray:
        return self._along[1]

    @property
    def equilibrium(self) -> np.ndarray | None:
        """The Gibbs populations among the levels kept; None without a bath."""
        return None if self.bath is None else thermal(self._along[0], self.bath)

    @cached_property
    def _least_gap(self) -> tuple[float, float]:
        spectrum = self._shared.any_spectrum()
        return spectrum.least_gap(self._shared.grid(spectrum)) if self.variables else (math.nan, math.inf)

    @property
    def min_gap(self) -> float:
        """Between the two lowest levels, in GHz."""
        return self._least_gap[1]

    @property
    def min_gap_at(self) -> float:
        return self._least_gap[0]

    @property
    def freeze_out(self) -> float | None:
        """The s whose Gibbs populations best match the final ones; None if none does, or all end in one level."""
        return self._frozen[0]

    @property
    def freeze_out_distance(self) -> float | None:
        """The total variation between those two."""
        return self._frozen[1]

    @cached_property
    def _frozen(self) -> tuple[float | None, float | None]:
        if self.bath is None or self._evolution is None:
            return None, None
        spectrum, final = self._spectrum, self.populations[-1]
        points, heirs, tracked = [spectrum.point(s) for s in self.s], np.arange(len(final)), []
        for k in reversed(range(len(points))):  # levels cross, so follow each final one back by overlap
            tracked.append(points[k].levels[heirs])
            heirs = np.argsort(spectrum.transfer(points[k - 1], points[k])[2])[heirs] if k else heirs
        places = np.interp(np.arange(0, len(points) - 0.99, 0.02), np.arange(len(points)), self.s)
        gibbs = thermal(
            np.array([np.interp(places, self.s, level) for level in np.transpose(tracked[::-1])]).T, self.bath
        )
        distances = np.abs(gibbs - final).sum(axis=1) / 2
        best = (first := int(gibbs.max(axis=1).argmin())) + int(distances[first:].argmin())
        fits = distances[best] < 0.1 and final.max() < 1 - 1e-7
        return float(places[best]) if fits else None, float(distances[best])

    def __repr__(self) -> str:
        frozen = "" if self.freeze_out is None else f", freeze_out={self.freeze_out:.3f}"
        how = f"method={self.method!r}, error={self.error:.1g}"
        return f"Anneal({len(self.variables)} qubits, time_ns={self.time_ns:g}, {how}{frozen})"


def _distance(first: np.ndarray, second: np.ndarray) -> float:
    return float(np.abs(first - second).sum()) / 2
