"""Choosing among the state vector, the rate equation and the master equation, and measuring the error of each."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from qbmlab.annealing.bath import OhmicBath, thermal
from qbmlab.annealing.closed import Closed
from qbmlab.annealing.dense import MOST_DENSE
from qbmlab.annealing.evolution import Evolution
from qbmlab.annealing.landscape import MOST_IN_SPANS, Landscape
from qbmlab.annealing.master import Master
from qbmlab.annealing.protocol import with_gain
from qbmlab.annealing.rates import Rates, Variant
from qbmlab.annealing.schedule import in_ghz
from qbmlab.annealing.spectrum import Spectrum
from qbmlab.core import checks
from qbmlab.core.runtime import serial_libraries

MOST_CLOSED, MOST_OPEN = 20, 16  # qubits
_VECTOR_TOLERANCE, _LEVELS_TOLERANCE = 1e-4, 0.01
_COUNTS = 32, 64, 128, 256  # of levels
_FIRST_LEVELS = _COUNTS[0]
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
_MOST_WITH_QUICK_LEVELS, _MOST_WITH_MANY_LEVELS = 12, 13  # qubits
_WIDEST_RANGE = 1e5  # of a typical field over a weak one, beyond which θ cannot resolve the latter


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

    def solve(self) -> Solution:
        """Raises: ConvergenceError, if no method that fits meets the tolerance."""
        counts = self._counts_of_levels()
        has_levels = not self._landscape.timeline.has_gain or self._qubits <= MOST_DENSE
        has_quick_levels = self._qubits <= _MOST_WITH_QUICK_LEVELS and has_levels and bool(self._coherent(counts))
        is_closed = self._most_jumps < _NO_JUMPS and self._excited_at_first < self._tolerance / 2
        if is_closed and self.closed.nanoseconds < (_QUICK_VECTOR if has_quick_levels else _SLOW_VECTOR):
            solution = self._by_vector()
            return solution._replace(error=solution.error + self._excited_at_first)
        if not counts:
            raise checks.TooLargeError(
                f"initial_state lies too high for the {self._most_levels} levels that an anneal of {self._qubits} "
                "qubits can keep; start from a lower state, or use PathIntegralSampler"
            )
        fields = self._landscape.path.ising.largest_fields()
        if (self._landscape.path.unit > _WIDEST_RANGE * np.maximum(fields[fields > 0], 1)).any():
            raise checks.TooLargeError(
                f"an open or long anneal needs the spins' fields within {_WIDEST_RANGE:g} times of each other; "
                "fix the strongly held spins with clamp"
            )
        for solution in self._attempts(counts):
            if solution.error <= self._tolerance:
                return solution
        if self._qubits <= MOST_DENSE:
            cause = f"part of it is so fast that coherences matter, and those are kept for {_MOST_IN_MASTER} levels"
        else:
            cause = f"it is too fast or too warm for the {counts[-1]} levels that {self._qubits} qubits can keep"
        raise checks.ConvergenceError(
            f"the anneal's error stays above tolerance={self._tolerance:g}: {cause}. "
            "Raise tolerance, slow the anneal or its quench, cool the bath, or set bath=None"
        )

    def _attempts(self, counts: list[int]) -> Iterator[Solution]:
        """From the cheapest on."""
        bath = self._bath
        least = _LEAST_DEPHASINGS if self._initial is None else _LEAST_IN_REVERSE
        if bath is None or bath.noise * self._time_with_field < least:
            yield from self._coherent_attempts(counts)
        elif enough := self._enough_levels(counts, bath):
            count, loss = enough
            if count <= _MOST_IN_MASTER or not self._is_plainly_coherent(counts[0], bath):
                yield from self._by_rates(count, bath, loss)
            # Under a gain all levels are taken unchecked, and fewer may do.
            fewest = 0 if self._landscape.timeline.has_gain else count
            yield from self._coherent_attempts([each for each in counts if each >= fewest])

    def _enough_levels(self, counts: list[int], bath: OhmicBath) -> tuple[int, float] | None:
        """The fewest of `counts` that the rate equation needs, and the error that they leave."""
        has_all = self._qubits <= MOST_DENSE
        if not self._landscape.timeline.has_gain:  # which needs a full diagonalisation anyway
            for count in counts:
                is_dear = has_all and count > MOST_IN_SPANS  # as dear as all
                if is_dear or self._weight_above(count, bath) > self._tolerance:
                    continue
                loss = self._loss_to_truncation(count, bath)
                if loss <= _SHARE_FOR_LEVELS * self._tolerance:
                    return count, loss
                if loss > (2 * self._tolerance if has_all else _HOPELESS):
                    break
        else:
            self._landscape.spectrum(counts[0])  # refuses too many qubits
        return (2**self._qubits, 0.0) if has_all else None

    def _is_plainly_coherent(self, count: int, bath: OhmicBath) -> bool:
        """A few levels already show it, long before the rate equation on all would have failed."""
        if count > _MOST_IN_MASTER or self._landscape.timeline.has_gain:
            return False
        [rates] = self._landscape.rates(self._landscape.spectrum(count), count, 1)
        plain, shaken = (
            rates.evolve(self._time_ns, bath, self._initial, each) for each in (Variant.PLAIN, Variant.SHAKEN)
        )
        return plain.distance(shaken) > 2 * self._tolerance

    def _coherent_attempts(self, counts: list[int]) -> Iterator[Solution]:
        has_vector = self.closed.nanoseconds < _SLOW_VECTOR
        for count in self._coherent(counts):
            solution = self._by_master(count)
            yield solution
            if has_vector and self._bath is None:
                yield self._by_vector()
            elif has_vector and self._most_jumps < _FEW_JUMPS and solution.evolution is not None:
                # Too few levels get a fast anneal's answer wrong, but still show about how much the bath changes it.
                closed = self._evolve(self._landscape.spectrum(count), count, None, self._tolerance / _STRICTNESS[0])
                if (effect := closed.distance(solution.evolution)) <= self._tolerance:
                    yield self._by_vector()._replace(error=effect)
            if solution.error > _HOPELESS and 2**self._qubits > _MOST_IN_MASTER:
                return

    @property
    def _most_levels(self) -> int:
        if self._qubits <= MOST_DENSE:
            return 2**self._qubits
        if self._qubits <= _MOST_WITH_MANY_LEVELS:
            return _MOST_IN_MASTER
        return _MOST_IN_MASTER // 2 if self._qubits <= MOST_OPEN else _FIRST_LEVELS

    def _counts_of_levels(self) -> list[int]:
        """Those worth a try. Each holds the start, with room above it."""
        least = _FIRST_LEVELS
        if self._initial is not None:
            energies = self._landscape.path.energies_at(self._landscape.timeline.gain[0])
            least = max(least, 2 * int(np.count_nonzero(energies <= energies[self._initial] + _NEAR)))
        counts = [count for count in _COUNTS if least <= count <= self._most_levels and count < 2**self._qubits]
        return counts + [2**self._qubits] * (self._qubits <= MOST_DENSE)

    @staticmethod
    def _coherent(counts: list[int]) -> list[int]:
        return [count for count in counts if count <= _MOST_IN_MASTER]

    @property
    def _time_with_field(self) -> float:
        timeline = self._landscape.timeline
        return self._time_ns * float(np.diff(timeline.u)[timeline.a[1:] + timeline.a[:-1] > 0].sum())

    @property
    def _excited_at_first(self) -> float:
        """About the most that the Gibbs state at the start has above its ground state."""
        if self._bath is None or self._initial is not None:
            return 0.0
        timeline = self._landscape.timeline
        fields = with_gain(self._landscape.path.ising, timeline.gain[0]).largest_fields()
        gaps = np.maximum(timeline.a[0] - timeline.b[0] * fields, 0)
        return float(np.exp(-gaps / in_ghz(self._bath.temperature_mk)).sum())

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
            if halvings == 1:
                self._require_secular(fine, bath)
            evolution = fine.evolve(self._time_ns, bath, self._initial)
            check = coarse.evolve(self._time_ns, bath, self._initial, Variant.SHAKEN)
            errors.append(loss + evolution.distance(check))
            yield Solution(evolution.distribution, errors[-1], evolution)
            if len(errors) > 2 and errors[-1] > errors[-3] / 2:
                return  # so it is the coherences that matter

    def _by_master(self, count: int) -> Solution:
        """The check has fewer levels and longer steps, so it measures both."""
        spectrum = self._landscape.spectrum(count)
        is_complete = count == 2**self._qubits
        if self._bath is not None and self._initial is not None:
            self._require_secular(self._landscape.rates(spectrum, count, 0)[0], self._bath)
        for strictness in _STRICTNESS[: 1 + is_complete]:
            local_error = self._tolerance / strictness
            evolution = self._evolve(spectrum, count, self._bath, local_error)
            check = self._evolve(spectrum, count if is_complete else _fewer(count), self._bath, 4 * local_error)
            if evolution.distance(check) <= self._tolerance:
                break
        return Solution(evolution.distribution, evolution.distance(check), evolution)

    def _require_secular(self, rates: Rates, bath: OhmicBath) -> None:
        if self._initial is not None:
            rates.require_no_twin(self._time_ns, bath, self._initial)
        if self._landscape.timeline.has_gain and bath.noise * self._time_with_field > _LEAST_IN_REVERSE:
            rates.require_gain_makes_no_twin(self._time_ns, bath, self._initial)

    def _evolve(self, spectrum: Spectrum, count: int, bath: OhmicBath | None, local_error: float) -> Evolution:
        with serial_libraries:
            master = Master(spectrum, count, self._time_ns, bath, local_error)
            return master.evolve(self._landscape.grid(spectrum), self._initial)

    def _by_vector(self) -> Solution:
        distribution, error, refinement = self.closed.final(self._vector_tolerance)
        return Solution(distribution, error, refinement=refinement)


def _fewer(count: int) -> int:
    return count * 3 // 4
