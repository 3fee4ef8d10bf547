"""One sweep of single-spin moves, for sixteen walkers side by side."""

from typing import NamedTuple

import numpy as np

from qbmlab.core.lanes import LANES, aligned, any_lane, convert, inlined, load, scratch, store, where
from qbmlab.montecarlo.couplings import Backlog, Couplings, field_at, new_backlog, refresh, settle, spread_change
from qbmlab.montecarlo.noise import LARGEST_ALLOWANCE, Noise, new_noise, next_lanes, reseed

REFRESH_EVERY = 64  # sweeps; rounding in the running fields then stays near 1e-6 of their size


class Walkers(NamedTuple):
    """Groups of sixteen walkers. A lane whose spins are NaN is empty, and never moves."""

    spins: np.ndarray  # (groups, sites, LANES)
    fields: np.ndarray  # the same
    betas: np.ndarray  # (groups × LANES,), in units of the model
    energies: np.ndarray  # the same, without the offset
    moved: np.ndarray  # (groups,): sites at which some walker flipped in the last sweep
    order: np.ndarray  # of the sites in a sweep
    backlog: Backlog
    noise: Noise


def new_walkers(model: Couplings, groups: int, rule: int) -> Walkers:
    shape, dtype = (groups, len(model.linear)), model.linear.dtype
    return Walkers(
        aligned(shape, dtype),
        aligned(shape, dtype),
        scratch((groups * LANES,), np.float64),
        scratch((groups * LANES,), np.float64),
        scratch((groups,), np.int64),
        np.arange(len(model.linear), dtype=np.uint32),
        new_backlog(model),
        new_noise(rule),
    )


def random_spins(rng: np.random.Generator, count: int, size: int) -> np.ndarray:
    words = rng.bit_generator.random_raw(-(-count * size // 64))
    return (2 * np.unpackbits(words.view(np.uint8), count=count * size).view(np.int8) - 1).reshape(count, size)


@inlined
def restart(walkers: Walkers, key: np.uint64) -> None:
    """Empty every lane, and start the random stream of `key`."""
    reseed(walkers.noise, key)
    for row in range(walkers.spins.size // LANES):
        store(walkers.spins, row, np.nan)
    for group in range(len(walkers.moved)):
        walkers.moved[group] = 0


@inlined
def copy_in(walkers: Walkers, walker: int, row: np.ndarray) -> None:
    spins, lane = walkers.spins[walker // LANES], np.uint64(walker % LANES)
    for site in range(len(row)):
        spins[site, lane] = row[site]


@inlined
def copy_out(walkers: Walkers, walker: int, row: np.ndarray) -> None:
    spins, lane = walkers.spins[walker // LANES], np.uint64(walker % LANES)
    for site in range(len(row)):
        row[site] = spins[site, lane]


@inlined
def measure(model: Couplings, walkers: Walkers, group: int) -> None:
    """Compute a group's fields and energies afresh."""
    spins, fields = walkers.spins[group], walkers.fields[group]
    refresh(model, spins, fields, walkers.backlog)
    twice = convert(0.0, np.float64)
    for site in range(len(spins)):
        twice += convert(load(spins, site) * (load(fields, site) + model.linear[site]), np.float64)
    store(walkers.energies, group, 0.5 * twice)


@inlined
def sweep(model: Couplings, walkers: Walkers, group: int, width: int) -> None:
    """Offer a flip to each site in turn, each walker at its own β. Lanes from `width` on are empty."""
    spins, fields = walkers.spins[group], walkers.fields[group]
    order, backlog, noise = walkers.order, walkers.backlog, walkers.noise
    beta = convert(load(walkers.betas, group), spins)
    gained = change = convert(0.0, spins)
    waiting, left, moved = 0, noise.left[0], 0
    # Skipping the sites where nothing moves pays only when there are many: each skip is a mispredicted branch.
    busy = 5 * walkers.moved[group] > 3 * len(order)
    for site in order:
        spin = load(spins, site)
        flip = -2.0 * spin
        field = field_at(model, fields, backlog, waiting, change, site)
        cost = beta * flip * field
        if not (busy | any_lane(cost <= LARGEST_ALLOWANCE)):
            continue
        allowance, left = next_lanes(noise, left, width)
        accepted = cost <= convert(allowance, spins)
        moved += any_lane(accepted)
        if busy | any_lane(accepted):
            change = where(accepted, flip, 0.0)
            store(spins, site, spin + change)
            gained += where(accepted, flip * field, 0.0)
            waiting = spread_change(model, fields, backlog, waiting, site, change)
    noise.left[0], walkers.moved[group] = left, moved
    if waiting:
        settle(model, fields, backlog, waiting)
    store(walkers.energies, group, load(walkers.energies, group) + convert(gained, np.float64))
