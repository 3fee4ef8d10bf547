"""Parallel tempering: chains of replicas on a ladder of β, whose neighbours trade places.

Every replica of every chain is one lane, so a single chain fills the vectors as well as many do.
Even and odd pairs take turns to swap, which carries a replica along the ladder without a random walk
(Syed, Bouchard-Côté, Deligiannidis and Doucet's non-reversible scheme).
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
from qbmlab.montecarlo.noise import Noise, new_noise, next_row, restart
from qbmlab.montecarlo.spins import REFRESH_EVERY, Walkers, in_model_units, new_walkers, sweep


class Record(NamedTuple):
    """What a run leaves, for each chain."""

    draws: np.ndarray  # (chains, draws, sites)
    rejections: np.ndarray  # (chains, rungs − 1): refused swaps
    descents: np.ndarray  # (chains,): replicas that came all the way from the hottest rung to the coldest


class _Block(NamedTuple):
    """Working space for the few chains that share vectors."""

    walkers: Walkers
    holders: np.ndarray  # (chains, rungs): which walker stands on each rung
    from_top: np.ndarray  # for each walker: has it touched the hottest rung since the coldest?
    lowest: np.ndarray  # for each chain: the least energy seen
    order: np.ndarray
    backlog: Backlog
    flips: Noise
    swaps: Noise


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
    record = Record(
        np.empty((num_chains, num_draws, size), np.int8),
        np.zeros((num_chains, rungs - 1), np.int64),
        np.zeros(num_chains, np.int64),
    )
    ladder = in_model_units(model, ladder)

    def task(first: int, last: int, signal: np.ndarray) -> None:
        block = _Block(
            new_walkers(model, groups),
            scratch((width, rungs), np.uint32),
            scratch((width * rungs,), np.bool_),
            scratch((width,), np.float64),
            np.arange(size, dtype=np.uint32),
            new_backlog(model),
            new_noise(heat_bath=not search),
            new_noise(heat_bath=False),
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
    walkers, (width, rungs) = block.walkers, block.holders.shape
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
                _swap(block, ladder, done & 1, record, first, chains)
                if search:
                    for chain in range(chains):
                        _keep_best(block, chain, record.draws[first + chain, draw])
                signal[DONE] += chains
                done += 1
            if not search or spacing == 0:
                for chain in range(chains):
                    _copy_out(walkers, block.holders[chain, -1], record.draws[first + chain, draw])
        for chain in range(chains):
            for back in range(1, states.shape[1] + 1):
                _copy_out(walkers, block.holders[chain, -back], states[first + chain, -back])


@inlined
def _start(block: _Block, states: np.ndarray, ladder: np.ndarray, key: np.uint64) -> None:
    spins, rungs, size = block.walkers.spins, len(ladder), len(block.order)
    restart(block.flips, hashed(key, 0))
    restart(block.swaps, hashed(key, 1))
    for row in range(len(spins) * size):
        store(spins, row, np.nan)
    for walker in range(len(states) * rungs):
        chain, rung, group, lane = walker // rungs, walker % rungs, walker // LANES, walker % LANES
        block.holders[chain, rung], block.lowest[chain], block.from_top[walker] = walker, np.inf, False
        block.walkers.betas[walker], block.walkers.moved[group] = ladder[rung], 0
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
def _swap(block: _Block, ladder: np.ndarray, parity: int, record: Record, first: int, chains: int) -> None:
    holders, betas, energies, noise = block.holders, block.walkers.betas, block.walkers.energies, block.swaps
    row, used = noise.left[0], LANES  # a row of allowances serves sixteen pairs
    for chain in range(chains):
        for rung in range(parity, len(ladder) - 1, 2):
            if used == LANES:
                row, used = next_row(noise, row), 0
            hot, cold = holders[chain, rung], holders[chain, rung + 1]
            rise = energies[hot] - energies[cold]
            refused = (ladder[rung + 1] - ladder[rung]) * rise > noise.ready[row, used]
            used += 1
            traded = (hot ^ cold) * (1 - refused)  # no branch: its outcome could not be predicted
            hot, cold = np.uint32(hot ^ traded), np.uint32(cold ^ traded)
            holders[chain, rung], holders[chain, rung + 1] = hot, cold
            betas[hot], betas[cold] = (
                ladder[rung],
                ladder[rung + 1],
            )
            record.rejections[first + chain, rung] += refused
        block.from_top[holders[chain, 0]] = True
        record.descents[first + chain] += block.from_top[holders[chain, -1]]
        block.from_top[holders[chain, -1]] = False
    noise.left[0] = row


@inlined
def _keep_best(block: _Block, chain: int, best: np.ndarray) -> None:
    rungs = block.holders.shape[1]
    for walker in range(chain * rungs, (chain + 1) * rungs):
        energy = block.walkers.energies[walker]
        if energy < block.lowest[chain]:
            block.lowest[chain] = energy
            _copy_out(block.walkers, walker, best)


@inlined
def _copy_out(walkers: Walkers, walker: int, out: np.ndarray) -> None:
    for site in range(len(out)):
        out[site] = walkers.spins[walker // LANES, site, walker % LANES]
