"""Parallel tempering: chains of replicas on a ladder of β, whose neighbours trade places.

Every replica of every chain is one lane, so a single chain fills the vectors as well as many do.
"""

from typing import NamedTuple

import numpy as np

from qbmlab.core import checks
from qbmlab.core.lanes import LANES, inlined, kernel, scratch
from qbmlab.core.model import Terms
from qbmlab.core.progress import Progress
from qbmlab.core.runtime import DONE, STOP, hashed, run_blocks
from qbmlab.montecarlo.anneal import geometric
from qbmlab.montecarlo.clusters import Clusters, flip_clusters
from qbmlab.montecarlo.couplings import Couplings
from qbmlab.montecarlo.spins import (
    REFRESH_EVERY,
    Walkers,
    copy_in,
    copy_out,
    in_model_units,
    measure,
    new_walkers,
    restart,
    sweep,
)
from qbmlab.montecarlo.swaps import Ladders, Record, line_up, new_ladders, new_record, swap


class _Block(NamedTuple):
    """Working space for the few chains that share vectors."""

    walkers: Walkers
    ladders: Ladders
    lowest: np.ndarray  # for each chain: the least energy seen


def search_ladder(ising: Terms, num_replicas: int) -> np.ndarray:
    """A ladder for finding ground states: from where a spin glass melts to where its softer spins freeze."""
    reach = ising.largest_fields().max(initial=0)
    if reach == 0:
        return np.ones(num_replicas)
    typical = reach * np.sqrt((ising.linear / reach) ** 2 + ising.per_spin((ising.quadratic / reach) ** 2))
    typical = np.sort(typical[typical > 0])
    soft, stiff = typical[len(typical) // 20], typical[len(typical) * 3 // 4]
    return geometric(1 / (0.75 * stiff), 1 / (0.11 * soft), num_replicas)


def temper(
    model: Couplings,
    clusters: Clusters,
    states: np.ndarray,
    ladder: np.ndarray,
    num_draws: int,
    spacing: int,
    key: np.uint64,
    progress: Progress,
    *,
    search: bool,
) -> Record:
    """Run each chain for `num_draws` × `spacing` sweeps. Progress counts one sweep of one chain.

    `ladder` ascends. `states` is (chains, k, sites) and is updated in place: it holds the k coldest
    replicas, and any others start at random. A draw is the coldest replica, moved by heat bath; with
    `search` it is the best state seen so far, and moves are Metropolis.
    """
    num_chains, _, size = states.shape
    rungs = len(ladder)
    width = next(count for count in range(1, LANES + 1) if -count * rungs % LANES <= count * rungs / 10)
    groups, num_blocks = -(-width * rungs // LANES), -(-num_chains // width)
    checks.fits_in_memory(
        f"{rungs} replicas of {size} spins",
        2 * groups * LANES * size * model.linear.itemsize + 8 * num_chains * rungs,
        "use fewer replicas",
    )
    record = new_record(num_chains, num_draws, size, rungs)
    ladder = in_model_units(model, ladder)

    def task(first: int, last: int, signal: np.ndarray) -> None:
        walkers = new_walkers(model, groups, heat_bath=not search)
        block = _Block(walkers, new_ladders(width, rungs), scratch((width,), np.float64))
        _temper(model, clusters, states, ladder, spacing, search, key, first, last, block, record, signal)

    sweeps = num_blocks * groups * (num_draws * spacing + 4)
    run_blocks(task, num_blocks, sweeps * (model.sweep_nanoseconds + clusters.nanoseconds), progress)
    return record


@kernel
def _temper(
    model: Couplings,
    clusters: Clusters,
    states: np.ndarray,
    ladder: np.ndarray,
    spacing: int,
    search: bool,
    key: np.uint64,
    first_block: int,
    last_block: int,
    block: _Block,
    record: Record,
    signal: np.ndarray,
) -> None:
    walkers, (width, rungs) = block.walkers, block.ladders.holders.shape
    for number in range(first_block, last_block):
        first = number * width
        chains = min(width, len(states) - first)
        _start(block, states[first : first + chains], ladder, hashed(key, number))
        done = 0
        for draw in range(record.draws.shape[1]):
            for _ in range(spacing):
                for group in range(-(-chains * rungs // LANES)):
                    if signal[STOP]:
                        return
                    if done % REFRESH_EVERY == 0:
                        measure(model, walkers, group)
                    sweep(model, walkers, group, min(chains * rungs - group * LANES, LANES))
                    if len(clusters.members):
                        flip_clusters(model, clusters, walkers, group)
                swap(block.ladders, ladder, walkers.betas, walkers.energies, done & 1, record, first, chains)
                if search:
                    for chain in range(chains):
                        _keep_best(block, chain, record.draws[first + chain, draw])
                signal[DONE] += chains
                done += 1
            if not search or spacing == 0:
                for chain in range(chains):
                    copy_out(walkers, block.ladders.holders[chain, -1], record.draws[first + chain, draw])
        for chain in range(chains):
            for back in range(1, states.shape[1] + 1):
                copy_out(walkers, block.ladders.holders[chain, -back], states[first + chain, -back])


@inlined
def _start(block: _Block, states: np.ndarray, ladder: np.ndarray, key: np.uint64) -> None:
    walkers, rungs, size = block.walkers, len(ladder), states.shape[2]
    restart(walkers, hashed(key, 0))
    line_up(block.ladders, ladder, walkers.betas, hashed(key, 1))
    for walker in range(len(states) * rungs):
        chain, rung = divmod(walker, rungs)
        block.lowest[chain] = np.inf
        if rungs - rung <= states.shape[1]:
            copy_in(walkers, walker, states[chain, rung - rungs])
            continue
        for site in range(size):
            bit = np.int64(hashed(key, 2 + walker * size + site) >> np.uint64(63))
            walkers.spins[walker // LANES, site, walker % LANES] = 1 - 2 * bit


@inlined
def _keep_best(block: _Block, chain: int, best: np.ndarray) -> None:
    rungs = block.ladders.holders.shape[1]
    for walker in range(chain * rungs, (chain + 1) * rungs):
        energy = block.walkers.energies[walker]
        if energy < block.lowest[chain]:
            block.lowest[chain] = energy
            copy_out(block.walkers, walker, best)
