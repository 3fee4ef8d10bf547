"""Simulated annealing: independent walkers taken through a schedule of β."""

import math
from typing import NamedTuple

import numpy as np

from qbmlab.core.lanes import LANES, kernel, store
from qbmlab.core.model import Terms
from qbmlab.core.progress import Progress
from qbmlab.core.runtime import DONE, STOP, hashed, run_blocks
from qbmlab.montecarlo.couplings import Couplings
from qbmlab.montecarlo.moves.spins import (
    REFRESH_EVERY,
    Walkers,
    copy_in,
    copy_out,
    measure,
    new_walkers,
    restart,
    sweep,
)
from qbmlab.montecarlo.noise import HEAT_BATH, METROPOLIS
from qbmlab.montecarlo.populations.base import in_model_units

MOST_KNOTS = 2**16


class SweepSchedule(NamedTuple):
    """`num_steps` values of β, spread evenly along the line through `knots`, each held for `hold` sweeps.

    A smooth schedule needs few knots, so a long run needs no long array.
    """

    knots: np.ndarray
    num_steps: int
    hold: int = 1
    heat_bath: bool = False
    random_order: bool = False

    @property
    def reads_per_block(self) -> int:
        # Lanes share their order of sites, so reads in a random order are independent only when alone.
        return 1 if self.random_order else LANES


def geometric(start: float, stop: float, count: int) -> np.ndarray:
    """`numpy.geomspace`, which would take longer than a small anneal, ending at `stop`."""
    return stop * np.exp(np.arange(1 - count, 1) * ((math.log(stop) - math.log(start)) / max(count - 1, 1)))


def flip_range(ising: Terms, hot_chance: float, cold_chance: float) -> tuple[float, float]:
    """The β at which the dearest flip has `hot_chance`, and that at which the cheapest have `cold_chance`.

    A spin's cheapest flip is taken as twice its least non-zero bias.
    """
    reach = ising.largest_fields().max(initial=0)
    if reach == 0:
        return 0.1, 1.0
    fields, couplings = np.abs(ising.linear), np.abs(ising.quadratic)
    least = min(sizes.min(initial=np.inf, where=sizes > 0) for sizes in (fields, couplings))
    softest, weakest = fields == least, couplings == least
    softest[ising.rows[weakest]] = softest[ising.cols[weakest]] = True
    cold = math.log(np.count_nonzero(softest) / cold_chance) / (2 * float(least))
    return -math.log(hot_chance) / (2 * float(reach)), min(cold, 1e300)


def anneal(
    model: Couplings, samples: np.ndarray, plan: SweepSchedule, key: np.uint64, progress: Progress, first_read: int = 0
) -> None:
    """Anneal each ±1 row of `samples` in place. Progress counts one sweep of one read."""
    plan = plan._replace(knots=in_model_units(plan.knots, model.unit))
    width = plan.reads_per_block

    def task(first: int, last: int, signal: np.ndarray) -> None:
        rows, walkers = (
            samples[first * width : last * width],
            new_walkers(model, 1, HEAT_BATH if plan.heat_bath else METROPOLIS),
        )
        _anneal(model, rows, width, first + first_read // width, plan, key, walkers, signal)

    num_blocks = -(-len(samples) // width)
    run_blocks(task, num_blocks, num_blocks * (plan.num_steps * plan.hold + 4) * model.sweep_nanoseconds, progress)


@kernel
def _anneal(
    model: Couplings,
    samples: np.ndarray,
    width: int,
    first_block: int,
    plan: SweepSchedule,
    key: np.uint64,
    walkers: Walkers,
    signal: np.ndarray,
) -> None:
    size, only = len(walkers.order), np.int64(0)
    stride = (len(plan.knots) - 1) / max(plan.num_steps - 1, 1)
    for start in range(0, len(samples), width):
        reads = min(width, len(samples) - start)
        block_key = hashed(key, first_block + start // width)
        restart(walkers, block_key)
        for lane in range(reads):
            copy_in(walkers, lane, samples[start + lane])
        for done in range(plan.num_steps * plan.hold):
            if signal[STOP]:
                return
            if done % REFRESH_EVERY == 0:
                measure(model, walkers, only)
            place = done // plan.hold * stride
            knot = int(place)
            rise = plan.knots[min(knot + 1, len(plan.knots) - 1)] - plan.knots[knot]
            store(walkers.betas, 0, plan.knots[knot] + (place - knot) * rise)
            if plan.random_order:
                for k in range(size):
                    bits = hashed(~block_key, done * size + k) >> np.uint64(32)
                    walkers.order[k] = (bits * np.uint64(size)) >> np.uint64(32)
            sweep(model, walkers, only, reads)
            signal[DONE] += reads
        for lane in range(reads):
            copy_out(walkers, lane, samples[start + lane])
