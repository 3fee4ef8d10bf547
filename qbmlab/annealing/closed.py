"""Schrödinger evolution of the whole state vector, by Blanes and Moan's fourth-order splitting."""

import itertools
import math
from collections.abc import Iterator

import numpy as np

from qbmlab.annealing.eigen import SubspaceIteration
from qbmlab.annealing.protocol import with_gain
from qbmlab.annealing.spectrum import AnnealPath
from qbmlab.core.checks import ConvergenceError
from qbmlab.core.lane_math import cos_sin
from qbmlab.core.lanes import LANES, aligned, kernel, load, permuted, store
from qbmlab.core.progress import Progress
from qbmlab.core.runtime import DONE, STOP, run_blocks, side_by_side

_DRIFTS = np.array([0.0792036964311957, 0.353172906049774, -0.0420650803577195])
_KICKS = np.array([0.209515106613362, -0.143851773179818])
_KICK_TIMES = np.cumsum([*_DRIFTS, 1 - 2 * _DRIFTS.sum(), *_DRIFTS[:0:-1]])
_KICK_SIZES = np.array([*_KICKS, 0.5 - _KICKS.sum(), 0.5 - _KICKS.sum(), *_KICKS[::-1]])
_STEPS_AT_ONCE, _MOST_NANOSECONDS = 20_000, 2e12


class Closed:
    """From the basis state numbered `initial`, or else from the ground state."""

    def __init__(self, path: AnnealPath, time_ns: float, initial: int | None) -> None:
        self.path = path
        self.time_ns = time_ns
        self._initial = initial
        timeline = path.timeline
        # The whole of E, and the part that a gain above 1 adds.
        self.energies, self._fields = aligned((2, max(len(path.energies) // LANES, 1)), np.float64)
        self.energies.ravel()[: len(path.energies)] = path.energies * path.unit
        if timeline.has_gain:
            self._fields.ravel()[: len(path.energies)] = (path.energies - path.energies_at(0.0)) * path.unit
        widths = np.diff(timeline.u)
        self._areas = np.zeros((2, len(timeline.u)))
        self._areas[:, 1:] = self._areas_from(slice(-1), widths, timeline.b[1:], timeline.gain[1:]).cumsum(axis=1)
        # Steps follow the fastest single-spin phase, and the timeline's own changes. Where A = 0 nothing mixes.
        a, b = (np.maximum(values[1:], values[:-1]) for values in (timeline.a, timeline.b))
        reach = float(with_gain(path.ising, np.abs(timeline.gain).max()).largest_fields().max(initial=0))
        phases = 2 * math.pi * time_ns * widths * np.hypot(a, b * reach) * (a > 0)
        changes = sum(
            np.abs(np.diff(each)) / (np.abs(each).max() or 1) for each in (timeline.a, timeline.b, timeline.gain)
        )
        self._clock = np.append(0, np.cumsum(phases / 4 + 8 * changes + widths))

    def _areas_from(
        self, points: slice | np.ndarray, widths: np.ndarray, b: np.ndarray, gain: np.ndarray
    ) -> np.ndarray:
        """∫B du and ∫B (g − 1) du, from some points of the timeline to where B and g are as given, by the next."""
        timeline = self.path.timeline
        first = timeline.b[points]
        areas = np.zeros((2, len(widths)))
        areas[0] = widths * (first + b) / 2
        if timeline.has_gain:
            early, late = timeline.gain[points] - 1, gain - 1
            areas[1] = widths * (first * (2 * early + late) + b * (early + 2 * late)) / 6
        return areas

    @property
    def nanoseconds(self) -> float:
        """A rough cost of one pass at the coarsest steps."""
        return 6 * self._clock[-1] * (150 + len(self.energies) * (8 + 1.5 * self.path.qubits))

    def final(self, tolerance: float) -> tuple[np.ndarray, float, int]:
        """The distribution, its error in total variation, and the refinement that gave it."""
        with Progress("Evolving the state vector") as progress:

            def chances_at(refinement: int) -> np.ndarray:
                *_, state = self.states(np.array([0.0, 1.0]), refinement, progress)
                return np.abs(state) ** 2

            found: list[np.ndarray] = []
            refinement = 2
            while refinement * self.nanoseconds < _MOST_NANOSECONDS:
                if found:
                    found = [found[-1], chances_at(refinement)]
                else:
                    found = list(side_by_side(lambda: chances_at(1), lambda: chances_at(2), self.nanoseconds))
                # Halving the steps cuts the error sixteenfold; count on a quarter of that.
                if (error := np.abs(found[1] - found[0]).sum() / 8) <= tolerance:
                    return found[1], float(error), refinement
                refinement *= 2
        raise ConvergenceError(f"the state vector cannot reach tolerance={tolerance:g} in reasonable time")

    def states(self, grid: np.ndarray, refinement: int, progress: Progress) -> Iterator[np.ndarray]:
        """The state at each u of `grid`."""
        size, timeline = len(self.path.energies), self.path.timeline
        parts = aligned((2, len(self.energies)), np.float64)
        flat = parts.reshape(2, -1)[:, :size]
        if self._initial is not None:
            flat[0, self._initial] = 1
        elif timeline.b[0] == 0:
            flat[0] = size**-0.5
        else:
            follower = SubspaceIteration(self.path.energies_at(timeline.gain[0]), 1)
            flat[0] = follower.solve(float(self.path.polar(0.0)[1]))[1][:, 0]
        yield flat[0] + 1j * flat[1]
        for start, end in itertools.pairwise(np.interp(grid, timeline.u, self._clock)):
            count = math.ceil((end - start) * refinement)
            for first in range(0, count, _STEPS_AT_ONCE):
                ticks = start + (end - start) / count * np.arange(first, min(first + _STEPS_AT_ONCE, count) + 1)
                self._advance(parts, np.interp(ticks, self._clock, timeline.u), progress)
            yield flat[0] + 1j * flat[1]

    def _advance(self, parts: np.ndarray, edges: np.ndarray, progress: Progress) -> None:
        timeline, widths = self.path.timeline, np.diff(edges)[:, None]
        times = np.concatenate([edges[:1], (edges[:-1, None] + widths * _KICK_TIMES).ravel(), edges[-1:]])
        a, b = timeline.at(times)
        k = np.minimum(timeline.u.searchsorted(times, "right"), len(timeline.u)) - 1
        areas = self._areas[:, k] + self._areas_from(k, times - timeline.u[k], b, timeline.gain_at(times))
        drifts = math.pi * self.time_ns * np.diff(areas)
        kicks = math.pi * self.time_ns * np.append(a[1:-1] * (widths * _KICK_SIZES).ravel(), 0)
        cost = len(kicks) * len(self.energies) * 30.0

        def task(first: int, last: int, signal: np.ndarray) -> None:
            _split(self.energies, self._fields, self.path.qubits, drifts, kicks, parts[0], parts[1], signal)

        run_blocks(task, 1, cost, progress)


@kernel
def _split(
    energies: np.ndarray,
    fields: np.ndarray,
    qubits: int,
    drifts: np.ndarray,
    kicks: np.ndarray,
    real: np.ndarray,
    imag: np.ndarray,
    signal: np.ndarray,
) -> None:
    """Apply e^(−i drift E) and then e^(i kick ΣX), in turn. The latter is Π (1 + i tan X) times a number."""
    for stage in range(len(kicks)):
        if signal[STOP]:
            return
        tangent, scale = math.tan(kicks[stage]), math.cos(kicks[stage]) ** qubits
        for row in range(len(real)):
            phase = drifts[0, stage] * load(energies, row)
            if drifts[1, stage]:
                phase += drifts[1, stage] * load(fields, row)
            cosine, sine = cos_sin(phase)
            x, y = scale * load(real, row), scale * load(imag, row)
            x, y = cosine * x + sine * y, cosine * y - sine * x
            for qubit in range(4):
                if qubit < qubits:
                    x, y = x - tangent * permuted(y, 1 << qubit), y + tangent * permuted(x, 1 << qubit)
            store(real, row, x)
            store(imag, row, y)
        for qubit in range(qubits - 4):
            for count in range(len(real) // 2):
                row = count + (count & -(1 << qubit))
                other = row + (1 << qubit)
                x, y, u, v = load(real, row), load(imag, row), load(real, other), load(imag, other)
                store(real, row, x - tangent * v)
                store(imag, row, y + tangent * u)
                store(real, other, u - tangent * y)
                store(imag, other, v + tangent * x)
        signal[DONE] += 1
