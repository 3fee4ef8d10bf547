"""Parallel tempering: chains of replicas on a ladder of β, whose neighbours trade places.

Every replica of every chain is one lane, so a single chain fills the vectors as well as many do.
"""

from typing import NamedTuple

import numpy as np

from qbmlab.core import checks
from qbmlab.core.lanes import LANES, convert, inlined, kernel, load, scratch, store
from qbmlab.core.model import Terms
from qbmlab.core.runtime import DONE, STOP, Progress, hashed, run_blocks
from qbmlab.montecarlo.anneal import geometric
from qbmlab.montecarlo.clusters import Clusters, flip_clusters
from qbmlab.montecarlo.couplings import Backlog, Couplings, new_backlog, refresh
from qbmlab.montecarlo.noise import Noise, new_noise, restart
from qbmlab.montecarlo.spins import REFRESH_EVERY, Walkers, in_model_units, new_walkers, sweep
from qbmlab.montecarlo.swaps import Ladders, Record, line_up, new_ladders, new_record, swap


class _Block(NamedTuple):
    """Working space for the few chains that share vectors."""

    walkers: Walkers
    ladders: Ladders
    lowest: np.ndarray  # for each chain: the least energy seen
    order: np.ndarray
    backlog: Backlog
    flips: Noise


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
        block = _Block(
            new_walkers(model, groups),
            new_ladders(width, rungs),
            scratch((width,), np.float64),
            np.arange(size, dtype=np.uint32),
            new_backlog(model),
            new_noise(heat_bath=not search),
        )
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
                        _measure(model, walkers, group, block.backlog)
                    sweep(model, walkers, group, block.order, block.backlog, block.flips)
                    if len(clusters.members):
                        flip_clusters(model, clusters, walkers, group, block.backlog, block.flips)
                swap(block.ladders, ladder, walkers.betas, walkers.energies, done & 1, record, first, chains)
                if search:
                    for chain in range(chains):
                        _keep_best(block, chain, record.draws[first + chain, draw])
                signal[DONE] += chains
                done += 1
            if not search or spacing == 0:
                for chain in range(chains):
                    _copy_out(walkers, block.ladders.holders[chain, -1], record.draws[first + chain, draw])
        for chain in range(chains):
            for back in range(1, states.shape[1] + 1):
                _copy_out(walkers, block.ladders.holders[chain, -back], states[first + chain, -back])


@inlined
def _start(block: _Block, states: np.ndarray, ladder: np.ndarray, key: np.uint64) -> None:
    spins, rungs, size = block.walkers.spins, len(ladder), len(block.order)
    restart(block.flips, hashed(key, 0))
    line_up(block.ladders, ladder, block.walkers.betas, hashed(key, 1))
    for row in range(len(spins) * size):
        store(spins, row, np.nan)
    for walker in range(len(states) * rungs):
        chain, rung, group, lane = walker // rungs, walker % rungs, walker // LANES, walker % LANES
        block.lowest[chain], block.walkers.moved[group] = np.inf, 0
        for site in range(size):
            if rungs - rung <= states.shape[1]:
                spins[group, site, lane] = states[chain, rung - rungs, site]
            else:
                spins[group, site, lane] = 1 - 2 * np.int64(hashed(key, 2 + walker * size + site) >> np.uint64(63))


@inlined
def _measure(model: Couplings, walkers: Walkers, group: int, backlog: Backlog) -> None:
    spins, fields = walkers.spins[group], walkers.fields[group]
    refresh(model, spins, fields, backlog)
    twice = convert(0.0, np.float64)
    for site in range(len(spins)):
        twice += convert(load(spins, site) * (load(fields, site) + model.linear[site]), np.float64)
    store(walkers.energies, group, 0.5 * twice)


@inlined
def _keep_best(block: _Block, chain: int, best: np.ndarray) -> None:
    rungs = block.ladders.holders.shape[1]
    for walker in range(chain * rungs, (chain + 1) * rungs):
        energy = block.walkers.energies[walker]
        if energy < block.lowest[chain]:
            block.lowest[chain] = energy
            _copy_out(block.walkers, walker, best)


@inlined
def _copy_out(walkers: Walkers, walker: int, out: np.ndarray) -> None:
    for site in range(len(out)):
        out[site] = walkers.spins[walker // LANES, site, walker % LANES]
