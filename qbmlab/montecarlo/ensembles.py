"""Independent copies of a model, some of whose spins are pinned, that keep their state while the model changes.

With a transverse field they are world lines. Without, they are plain spins, which go sixteen at a time.
"""

import numpy as np

from qbmlab.core.lanes import LANES, aligned, convert, kernel, load, store
from qbmlab.core.model import Terms
from qbmlab.core.progress import Progress
from qbmlab.core.runtime import DONE, STOP, hashed, run_blocks
from qbmlab.montecarlo.couplings import Couplings, lay_out
from qbmlab.montecarlo.spins import REFRESH_EVERY, Walkers, copy_in, copy_out, measure, new_walkers, restart, sweep
from qbmlab.montecarlo.worldlines import Course, Readings, evolve, straight_lines


class Ensemble:
    """A copy for each row of `pins`: ±1 where it is pinned, and 0 where it is free and starts as in `spins`."""

    def __init__(self, ising: Terms, gamma: np.ndarray, pins: np.ndarray, spins: np.ndarray) -> None:
        self.pinned, self.spins, self._lines = pins != 0, np.where(pins != 0, pins, spins), None
        if gamma.any():
            self._lines = straight_lines(ising, lay_out(ising, for_lines=True), self.spins, np.abs(gamma).max())
            self.spins = self._lines.starts  # the same array, so it follows the lines

    def restart(self, spins: np.ndarray) -> None:
        """Put the copies at `spins`, without kinks. Their log-weights mean nothing after this."""
        self.spins[:] = spins
        if self._lines is not None:
            self._lines.counts[:], self._lines.times[:, :, :2], self._lines.means[:] = 0, 0, spins

    def run(
        self, ising: Terms, gamma: np.ndarray, course: Course, copies: np.ndarray, key: np.uint64, progress: Progress
    ) -> Readings:
        """Take the distinct `copies` through `course`. Progress counts a sweep of a copy."""
        pinned = self.pinned[copies]
        if self._lines is not None:
            self._lines = self._lines.with_room_for(np.abs(gamma).max())
            model = lay_out(ising, for_lines=True)
            return evolve(model, np.abs(gamma), self._lines, course, key, progress, copies=copies, pinned=pinned)
        model, rows = lay_out(ising, exact_to_beta=course.betas.max()), self.spins[copies]
        betas, blocks = course.betas * model.unit, -(-len(rows) // LANES)
        seen, log_weights = np.empty((len(rows), course.measured, rows.shape[1]), np.int8), np.empty((blocks, LANES))

        def task(first: int, last: int, signal: np.ndarray) -> None:
            walkers, locks = new_walkers(model, 1, heat_bath=True), aligned(rows.shape[1:], model.linear.dtype)
            _run(model, rows, pinned, betas, key, first, last, walkers, locks, seen, log_weights, signal)

        run_blocks(task, blocks, blocks * (len(betas) + 4) * model.sweep_nanoseconds, progress)
        self.spins[copies] = rows
        means = seen.sum(axis=1, dtype=np.int32) / max(course.measured, 1)
        return Readings(seen, np.zeros(rows.shape), means, log_weights.ravel()[: len(rows)])


@kernel
def _run(
    model: Couplings,
    rows: np.ndarray,
    pinned: np.ndarray,
    betas: np.ndarray,
    key: np.uint64,
    first: int,
    last: int,
    walkers: Walkers,
    locks: np.ndarray,
    seen: np.ndarray,
    log_weights: np.ndarray,
    signal: np.ndarray,
) -> None:
    fields, only = walkers.fields[0], np.int64(0)
    for block in range(first, last):
        start = block * LANES
        width = min(LANES, len(rows) - start)
        restart(walkers, hashed(key, block))
        for lane in range(width):
            copy_in(walkers, lane, rows[start + lane])
            for site in range(len(locks)):
                locks[site, lane] = np.nan if pinned[start + lane, site] else 0.0  # a spin in a NaN field never moves
        log_weight = convert(0.0, log_weights)
        for done in range(len(betas)):
            if signal[STOP]:
                return
            if done % REFRESH_EVERY == 0:
                measure(model, walkers, only)
                for site in range(len(locks)):
                    store(fields, site, load(fields, site) + load(locks, site))
            log_weight -= (betas[done] - betas[max(done - 1, 0)]) * load(walkers.energies, 0)
            store(walkers.betas, 0, betas[done])
            sweep(model, walkers, only, width)
            look = done - len(betas) + seen.shape[1]
            for lane in range(width if look >= 0 else 0):
                copy_out(walkers, lane, seen[start + lane, look])
            signal[DONE] += width
        store(log_weights, block, log_weight)
        for lane in range(width):
            copy_out(walkers, lane, rows[start + lane])
