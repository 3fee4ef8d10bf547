"""World lines of a transverse-field Ising model, in continuous imaginary time, so with no Trotter error.

Each qubit's line is a spin on the circle 0 ≤ t < 1 that flips at its kinks. A set of lines has weight
Π (drive · Γᵢ)^kinks × exp(−beta ∫E dt); with drive = beta = β these sum to Tr e^(−βH). A line is redrawn by
cutting it at its kinks and at random times, and giving each piece a spin by heat bath. A pinned line keeps
its spin at t = 0 alone, which inserts a projector in the trace.
"""

import math
from typing import NamedTuple

import numpy as np

from qbmlab.core import checks
from qbmlab.core.lanes import LANES, Lanes, convert, inlined, kernel, load, scratch, store, where
from qbmlab.core.model import Terms
from qbmlab.core.progress import Progress
from qbmlab.core.runtime import DONE, STOP, hashed, run_blocks
from qbmlab.montecarlo.couplings import Couplings, energies
from qbmlab.montecarlo.noise import Noise, new_noise, next_value, reseed

MOST_KINKS = 1e5
_MANY_PIECES = 3 * LANES


class Lines(NamedTuple):
    """For each of several independent copies of the model."""

    starts: np.ndarray  # (copies, qubits): the spin at t = 0
    counts: np.ndarray  # kinks, an even number
    times: np.ndarray  # (copies, qubits, room), ascending; the first two are 0 if there are none
    means: np.ndarray  # the spin averaged over t
    energies: np.ndarray  # (copies,): ∫E dt in units of the model, without the offset

    def take(self, copies: np.ndarray) -> "Lines":
        return Lines(*(part[copies] for part in self))

    def with_room_for(self, rate: float) -> "Lines":
        lacking = _room(rate) - self.times.shape[2]
        return self._replace(times=np.pad(self.times, ((0, 0), (0, 0), (0, lacking + 8)))) if lacking > 0 else self


class Cutter(NamedTuple):
    """One thread's working space."""

    cuts: np.ndarray
    integrals: np.ndarray
    spins: np.ndarray
    waits: Noise
    flips: Noise


class Course(NamedTuple):
    """The beta and drive of each sweep. The last `measured` sweeps are each looked at `slices` times."""

    betas: np.ndarray
    drives: np.ndarray
    measured: int = 0
    slices: int = 4


class Readings(NamedTuple):
    """For each copy that was run."""

    spins: np.ndarray  # (copies, measured × slices, qubits), at evenly spaced times with a random start
    kinks: np.ndarray  # (copies, qubits), averaged over the measured sweeps: βΓ⟨X⟩
    zero_time: np.ndarray  # the same for the spin at t = 0
    log_weights: np.ndarray  # of annealed importance sampling, if only beta changed


def _room(rate: float) -> int:
    """Kinks and cuts each number about `rate`; this many or more has a chance below 1e-12."""
    if rate > MOST_KINKS:
        raise checks.TooLargeError(f"world lines need beta × gamma of at most {MOST_KINKS:g}, got {rate:.3g}")
    return 2 * math.ceil(rate + 5.5 * math.sqrt(rate) + 8) if rate else 2


def straight_lines(ising: Terms, model: Couplings, spins: np.ndarray, rate: float) -> Lines:
    """Lines without kinks at each ±1 row of `spins`, with room for drive × Γ up to `rate`."""
    checks.fits_in_memory(
        f"{len(spins)} sets of world lines", spins.size * (4 * _room(rate) + 16), "lower beta or gamma"
    )
    levels = energies(ising._replace(offset=0.0), spins) / model.unit
    times = np.zeros((*spins.shape, _room(rate)), np.float32)
    return Lines(
        np.array(spins, np.int8, order="C"),
        np.zeros(spins.shape, np.int32),
        times,
        spins.astype(float, order="C"),
        levels,
    )


def new_cutter(lines: Lines) -> Cutter:
    shape = (lines.times.shape[2] + 2 + LANES,)
    cuts, integrals, spins = (scratch(shape, np.float64) for _ in range(3))
    return Cutter(cuts, integrals, spins, new_noise(False), new_noise(True))


def line_nanoseconds(model: Couplings, rates: np.ndarray) -> float:
    """A rough cost of one sweep of one copy."""
    rate = float(np.mean(rates)) if len(rates) else 0.0
    return (20 + 30 * rate) * len(rates) + len(model.weights) * (0.5 + rate * (1 + min(rate, _MANY_PIECES / 2) / 8))


def evolve(
    model: Couplings,
    gamma: np.ndarray,
    lines: Lines,
    course: Course,
    key: np.uint64,
    progress: Progress,
    *,
    copies: np.ndarray | None = None,
    pinned: np.ndarray | None = None,
) -> Readings:
    """Take the distinct `copies` (by default all) through `course`, in place. Progress counts a sweep of a copy.

    `pinned` has a row of flags for each of those copies.
    """
    copies = np.arange(len(lines.starts)) if copies is None else copies
    shape = (len(copies), len(gamma))
    pinned = np.zeros(shape, bool) if pinned is None else np.ascontiguousarray(pinned)
    spins = np.empty((len(copies), course.measured * course.slices, len(gamma)), np.int8)
    readings = Readings(spins, np.zeros(shape), np.zeros(shape), np.zeros(len(copies)))
    course = course._replace(betas=course.betas * model.unit)

    def task(first: int, last: int, signal: np.ndarray) -> None:
        _evolve(model, gamma, lines, copies, pinned, course, key, first, last, new_cutter(lines), readings, signal)

    each = len(course.betas) * line_nanoseconds(model, gamma * course.drives.max(initial=0))
    run_blocks(task, len(copies), len(copies) * each, progress)
    return readings


@kernel
def _evolve(
    model: Couplings,
    gamma: np.ndarray,
    lines: Lines,
    copies: np.ndarray,
    pinned: np.ndarray,
    course: Course,
    key: np.uint64,
    first: int,
    last: int,
    cutter: Cutter,
    readings: Readings,
    signal: np.ndarray,
) -> None:
    for number in range(first, last):
        copy, own = copies[number], hashed(key, number)
        restart(cutter, own)
        for sweep in range(len(course.betas)):
            if signal[STOP]:
                return
            cooling = course.betas[sweep] - course.betas[max(sweep - 1, 0)]
            readings.log_weights[number] -= cooling * lines.energies[copy]
            sweep_lines(model, gamma, lines, copy, course.betas[sweep], course.drives[sweep], pinned[number], cutter)
            signal[DONE] += 1
            seen = sweep - len(course.betas) + course.measured
            if seen < 0:
                continue
            phase = (hashed(own, 2 + sweep) >> np.uint64(11)) * 2.0**-53
            for site in range(len(gamma)):
                spin, kink = lines.starts[copy, site], 0
                readings.kinks[number, site] += lines.counts[copy, site] / course.measured
                readings.zero_time[number, site] += spin / course.measured
                for look in range(course.slices):
                    while (
                        kink < lines.counts[copy, site]
                        and lines.times[copy, site, kink] < (look + phase) / course.slices
                    ):
                        spin, kink = -spin, kink + 1
                    readings.spins[number, seen * course.slices + look, site] = spin


@inlined
def restart(cutter: Cutter, key: np.uint64) -> None:
    reseed(cutter.waits, hashed(key, 0))
    reseed(cutter.flips, hashed(key, 1))


@kernel
def sweep_lines(
    model: Couplings,
    gamma: np.ndarray,
    lines: Lines,
    copy: int,
    beta: float,
    drive: float,
    pinned: np.ndarray,
    cutter: Cutter,
) -> None:
    """Redraw every line of one copy in turn."""
    starts, counts, times, means = lines.starts[copy], lines.counts[copy], lines.times[copy], lines.means[copy]
    cuts, integrals = cutter.cuts, cutter.integrals
    gained = 0.0
    for site in range(len(gamma)):
        pieces = _cut(starts[site], counts[site], times[site], drive * gamma[site], cutter)
        if pieces == 1:
            if not pinned[site]:
                field = model.linear[site]
                for k in range(model.starts[site], model.starts[site + 1]):
                    field += model.weights[k] * means[model.neighbours[k]]
                spin = 1 if 2 * beta * field <= next_value(cutter.flips) else -1
                gained += (spin - starts[site]) * field
                starts[site], means[site] = spin, spin
            continue
        if pieces > _MANY_PIECES:
            _long_integrals(model, starts, counts, times, site, pieces, cutter)
        else:
            for row in range(pieces // LANES + 1):
                store(integrals, row, _field_integral(model, starts, counts, times, site, load(cuts, row)))
        # The first and last pieces are one, joined across t = 0.
        joined = integrals[1] - integrals[0] + integrals[pieces] - integrals[pieces - 1]
        first = starts[site] if pinned[site] else 1 if 2 * beta * joined <= next_value(cutter.flips) else -1
        gained += (first - starts[site]) * joined
        previous, count, mean = first, 0, first * cuts[1]
        for piece in range(1, pieces):
            field, spin = integrals[piece + 1] - integrals[piece], first
            if piece < pieces - 1:
                spin = 2 * (2 * beta * field <= next_value(cutter.flips)) - 1
                gained += (spin - cutter.spins[piece]) * field
            times[site, count] = cuts[piece]
            count += spin != previous
            mean += spin * (cuts[piece + 1] - cuts[piece])
            previous = spin
        if count == 0:
            times[site, 0] = times[site, 1] = 0
        starts[site], counts[site], means[site] = first, count, mean
    lines.energies[copy] += gained


@inlined
def _cut(spin: int, count: int, times: np.ndarray, rate: float, cutter: Cutter) -> int:
    """Merge the kinks with new Poisson cuts. Piece k runs from cuts[k] to cuts[k + 1]."""
    pieces, kink, spare = 0, 0, len(times) - count
    fresh = np.float32(next_value(cutter.waits) / rate) if rate > 0 else np.float32(2)
    while True:
        old = times[kink] if kink < count else np.float32(1)
        cutter.spins[pieces] = spin
        pieces += 1
        if fresh < old and spare > 0:
            cutter.cuts[pieces], spare = fresh, spare - 1
            fresh = np.float32(fresh + next_value(cutter.waits) / rate)
        else:
            cutter.cuts[pieces] = old
            if kink == count:
                return pieces
            spin, kink = -spin, kink + 1


@inlined
def _field_integral(
    model: Couplings, starts: np.ndarray, counts: np.ndarray, times: np.ndarray, site: int, ends: Lanes
) -> Lanes:
    """∫ (h + Σ J s(t)) dt up to each of `ends`, plus a constant."""
    at_zero, reversed_part = model.linear[site], convert(0.0, ends)
    for k in range(model.starts[site], model.starts[site + 1]):
        other = model.neighbours[k]
        pull, kink = model.weights[k] * starts[other], 0
        at_zero += pull
        while True:  # the first pair is always taken, so that the usual line costs no branch
            reversed_part += pull * _clipped(ends, times[other, kink], times[other, kink + 1])
            kink += 2
            if kink >= counts[other]:
                break
    return at_zero * ends - 2.0 * reversed_part


@kernel
def _long_integrals(
    model: Couplings, starts: np.ndarray, counts: np.ndarray, times: np.ndarray, site: int, pieces: int, cutter: Cutter
) -> None:
    """The same at every cut of a line with many. Each row of cuts looks only at the kinks that fall among it."""
    cuts, integrals, rows = cutter.cuts, cutter.integrals, pieces // LANES + 1
    for row in range(rows):
        store(integrals, row, model.linear[site] * load(cuts, row))
    for k in range(model.starts[site], model.starts[site + 1]):
        other = model.neighbours[k]
        pull, kink, passed = model.weights[k] * starts[other], 0, 0.0
        for row in range(rows):
            ends, last = load(cuts, row), cuts[min(row * LANES + LANES - 1, pieces)]
            reversed_part = convert(passed, ends)
            while kink < counts[other]:
                low, high = np.float64(times[other, kink]), np.float64(times[other, kink + 1])
                reversed_part += _clipped(ends, low, high) - low
                if high > last:
                    break
                kink, passed = kink + 2, passed + (high - low)
            store(integrals, row, load(integrals, row) + pull * (ends - 2.0 * reversed_part))


@inlined
def _clipped(values: Lanes, low: float, high: float) -> Lanes:
    below = where(values < high, values, high)
    return where(low < below, below, low)
