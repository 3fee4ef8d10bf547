"""Choosing among the state vector, the rate equation and the master equation, and measuring the error of each."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from qbmlab.annealing.bath import OhmicBath, thermal
from qbmlab.annealing.closed import Closed
from qbmlab.annealing.dense import MOST_DENSE
from qbmlab.annealing.evolution import Evolution
from qbmlab.annealing.landscape import Landscape
from qbmlab.annealing.master import Master
from qbmlab.annealing.spectrum import Spectrum
from qbmlab.core import checks
from qbmlab.core.runtime import serial_libraries

MOST_CLOSED, MOST_OPEN = 20, 16  # qubits
_VECTOR_TOLERANCE, _LEVELS_TOLERANCE = 1e-4, 0.01
_FIRST_LEVELS = 32
_QUICK_VECTOR, _SLOW_VECTOR = 1e9, 1e11  # in `Closed.nanoseconds`
_NEAR = 1e-2  # of a typical field: energies so close may share their levels at the start
_NO_JUMPS, _FEW_JUMPS = 1e-4, 30
# While the field is on, for the rate equation to be worth a try. A reverse anneal starts with coherences to lose.
_LEAST_DEPHASINGS, _LEAST_IN_REVERSE = 3, 20
_MOST_RATE_WORK = 5e6  # levels² × 2^halvings
_MOST_HALVINGS = 5
_MOST_IN_MASTER = 256  # levels
_STRICTNESS = 300, 5000  # the tolerance over the error of one step
_SHARE_FOR_LEVELS = 0.85  # of the tolerance, since shorter steps cost less than more levels
_HOPELESS = 0.25  # an error that more levels will not cure


class Solution(NamedTuple):
    distribution: np.ndarray
    error: float
    evolution: Evolution | None = None  # if the levels were evolved
    refinement: int = 0  # of the state vector's steps, if that was


class Solver:
    def __init__(
        self, landscape: Landscape, time_ns: float, initial: int | None, bath: OhmicBath | None, tolerance: float | None
    ) -> None:
        """`initial` numbers the basis state from which a reverse anneal starts."""
        self.closed = Closed(landscape.path, time_ns, initial)
        self._landscape = landscape
        self._qubits = landscape.path.qubits
        self._time_ns = time_ns
        self._initial = initial
        self._bath = bath
        self._tolerance = tolerance or _LEVELS_TOLERANCE
        self._vector_tolerance = tolerance or _VECTOR_TOLERANCE
        self._most_jumps = 0.0 if bath is None else self._qubits * bath.largest_rate * time_ns
        self._least_error = math.inf

    def solve(self) -> Solution:
        """Raises: ConvergenceError, if no method that fits meets the tolerance."""
        counts = self._counts_of_levels()
        has_levels = not self._landscape.timeline.has_gain or self._qubits <= MOST_DENSE
        has_quick_levels = self._qubits <= 12 and has_levels and min(counts, default=math.inf) <= _MOST_IN_MASTER
        if self._most_jumps < _NO_JUMPS and self.closed.nanoseconds < (
            _QUICK_VECTOR if has_quick_levels else _SLOW_VECTOR
        ):
            return self._by_vector()
        if not counts:
            raise checks.TooLargeError(
                f"initial_state lies too high for the {self._most_levels} levels that an anneal of {self._qubits} "
                "qubits can keep; start from a lower state, or use PathIntegralSampler"
            )
        for solution in self._attempts(counts):
            if solution.error <= self._tolerance:
                return solution
            self._least_error = min(self._least_error, solution.error)
        measured = f"is still {self._least_error:.2g}," if self._least_error < math.inf else "would be"
        raise checks.ConvergenceError(
            f"the anneal's error {measured} above tolerance={self._tolerance:g}: it is too fast or too warm for the "
            f"{counts[-1]} levels that {self._qubits} qubits can keep. "
            "Raise tolerance or time_ns, cool the bath, or set bath=None"
        )

    def _attempts(self, counts: list[int]) -> Iterator[Solution]:
        """From the cheapest on."""
        least = _LEAST_DEPHASINGS if self._initial is None else _LEAST_IN_REVERSE
        if self._bath is not None and self._bath.noise * self._time_with_field > least:
            counts = [count for count in counts if self._weight_above(count, self._bath) < self._tolerance]
            while (
                counts
                and (loss := self._loss_to_truncation(counts[0], self._bath)) > _SHARE_FOR_LEVELS * self._tolerance
            ):
                self._least_error = min(self._least_error, loss)
                if self._qubits <= MOST_DENSE:
                    counts = counts[1:] if loss < 1.5 * self._tolerance else counts[-1:]
                else:
                    counts = counts[1:] if loss < _HOPELESS else []
            if counts:
                yield from self._by_rates(counts[0], self._bath, loss)
        has_vector = self.closed.nanoseconds < _SLOW_VECTOR
        for count in self._coherent_counts(counts):
            for solution in self._by_master(count):
                yield solution
            if has_vector and self._bath is None:
                yield self._by_vector()
            elif has_vector and self._most_jumps < _FEW_JUMPS:
                # Too few levels get a fast anneal's answer wrong, but still show about how much the bath changes it.
                assert solution.evolution is not None
                closed = self._evolve(self._landscape.spectrum(count), count, None, self._tolerance / _STRICTNESS[0])
                if (effect := closed.distance(solution.evolution)) <= self._tolerance:
                    yield self._by_vector()._replace(error=effect)
            if solution.error > _HOPELESS and 2**self._qubits > _MOST_IN_MASTER:
                return

    @property
    def _most_levels(self) -> int:
        if self._qubits <= MOST_DENSE:
            return 2**self._qubits
        return 256 if self._qubits <= 13 else 128 if self._qubits <= MOST_OPEN else _FIRST_LEVELS

    def _counts_of_levels(self) -> list[int]:
        """Those worth a try. Each holds the start, with room above it."""
        least = _FIRST_LEVELS
        if self._initial is not None:
            energies = self._landscape.path.energies_at(self._landscape.timeline.gain[0])
            least = max(least, 2 * int(np.count_nonzero(energies <= energies[self._initial] + _NEAR)))
        if self._qubits <= MOST_DENSE:  # where all levels cost little more than many
            return [count for count in (32, 64) if least <= count < self._most_levels] + [self._most_levels]
        return [count for count in (32, 64, 128, 256) if least <= count <= self._most_levels]

    @staticmethod
    def _coherent_counts(counts: list[int]) -> list[int]:
        if counts and counts[-1] > _MOST_IN_MASTER:
            return counts[:-1] + [128, _MOST_IN_MASTER] * (len(counts) > 1)
        return counts

    @property
    def _time_with_field(self) -> float:
        timeline = self._landscape.timeline
        return self._time_ns * float(np.diff(timeline.u)[timeline.a[1:] + timeline.a[:-1] > 0].sum())

    def _weight_above(self, count: int, bath: OhmicBath) -> float:
        """Of the levels beyond `count`, were a forward anneal in equilibrium until the field is gone."""
        timeline, path = self._landscape.timeline, self._landscape.path
        if self._initial is not None or timeline.a[-1] > 0:
            return 0.0
        last = np.flatnonzero(timeline.a)[-1] + 1
        levels = np.sort(path.energies_at(timeline.gain[last])) * path.unit * timeline.b[last] / 2
        return float(thermal(levels, bath)[count:].sum())

    def _loss_to_truncation(self, count: int, bath: OhmicBath) -> float:
        """How far the rate equation's answer moves without the top quarter of these levels."""
        if count == 2**self._qubits:
            return 0.0
        spectrum = self._landscape.spectrum(count)
        whole, cut = (
            self._landscape.rates(spectrum, kept, 0)[0].evolve(self._time_ns, bath, self._initial)
            for kept in (count, _fewer(count))
        )
        return whole.distance(cut)

    def _by_rates(self, count: int, bath: OhmicBath, loss: float) -> Iterator[Solution]:
        """With ever shorter steps. The check has steps twice as long, and the mixing that coherences might add."""
        spectrum = self._landscape.spectrum(count)
        errors = []
        for halvings in range(1, _MOST_HALVINGS + 1):
            if count**2 * 2**halvings > _MOST_RATE_WORK:
                return
            coarse, fine = self._landscape.rates(spectrum, count, halvings - 1, halvings)
            if halvings == 1 and self._initial is not None:
                coarse.require_secular(self._time_ns, bath, self._initial)
            evolution = fine.evolve(self._time_ns, bath, self._initial)
            check = coarse.evolve(self._time_ns, bath, self._initial, is_shaken=True)
            errors.append(loss + evolution.distance(check))
            yield Solution(evolution.distribution, errors[-1], evolution)
            if len(errors) > 2 and errors[-1] > errors[-3] / 2:
                return  # so it is the coherences that matter

    def _by_master(self, count: int) -> Iterator[Solution]:
        """The check has fewer levels and longer steps, so it measures both."""
        spectrum = self._landscape.spectrum(count)
        is_complete = count == 2**self._qubits
        if self._bath is not None and self._initial is not None:
            self._landscape.rates(spectrum, count, 0)[0].require_secular(self._time_ns, self._bath, self._initial)
        for strictness in _STRICTNESS[: 1 + is_complete]:
            local_error = self._tolerance / strictness
            evolution = self._evolve(spectrum, count, self._bath, local_error)
            check = self._evolve(spectrum, count if is_complete else _fewer(count), self._bath, 4 * local_error)
            yield Solution(evolution.distribution, evolution.distance(check), evolution)

    def _evolve(self, spectrum: Spectrum, count: int, bath: OhmicBath | None, local_error: float) -> Evolution:
        with serial_libraries:
            master = Master(spectrum, count, self._time_ns, bath, local_error)
            return master.evolve(self._landscape.grid(spectrum), self._initial)

    def _by_vector(self) -> Solution:
        distribution, error, refinement = self.closed.final(self._vector_tolerance)
        return Solution(distribution, error, refinement=refinement)


def _fewer(count: int) -> int:
    return count * 3 // 4
