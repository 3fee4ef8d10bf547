"""One sweep of single-spin moves, for sixteen walkers side by side."""

from typing import NamedTuple

import numpy as np

from qbmlab.core.lanes import aligned, any_lane, convert, kernel, load, scratch, store, where
from qbmlab.montecarlo.couplings import Backlog, Couplings, field_at, settle, spread_change
from qbmlab.montecarlo.noise import LARGEST_ALLOWANCE, Noise, next_row

REFRESH_EVERY = 64  # sweeps; rounding in the running fields then stays near 1e-6 of their size
COLDEST = 1e30  # β in units of the model, kept within float32


class Walkers(NamedTuple):
    """Groups of sixteen walkers. A lane whose spins are NaN is empty, and never moves."""

    spins: np.ndarray  # (groups, sites, LANES)
    fields: np.ndarray  # the same
    betas: np.ndarray  # (groups × LANES,), in units of the model
    energies: np.ndarray  # the same, without the offset
    moved: np.ndarray  # (groups,): sites at which some walker flipped in the last sweep


def new_walkers(model: Couplings, groups: int) -> Walkers:
    shape, dtype = (groups, len(model.linear)), model.linear.dtype
    return Walkers(
        aligned(shape, dtype),
        aligned(shape, dtype),
        aligned((groups,), np.float64).ravel(),
        aligned((groups,), np.float64).ravel(),
        scratch((groups,), np.int64),
    )


def random_spins(rng: np.random.Generator, count: int, size: int) -> np.ndarray:
    words = rng.bit_generator.random_raw(-(-count * size // 64))
    return (2 * np.unpackbits(words.view(np.uint8), count=count * size).view(np.int8) - 1).reshape(count, size)


def in_model_units(model: Couplings, betas: np.ndarray) -> np.ndarray:
    return np.minimum(betas, COLDEST / model.unit) * model.unit


@kernel
def sweep(model: Couplings, walkers: Walkers, group: int, order: np.ndarray, backlog: Backlog, noise: Noise) -> None:
    """Offer a flip to each site of `order` in turn, each walker at its own β."""
    spins, fields = walkers.spins[group], walkers.fields[group]
    beta = convert(load(walkers.betas, group), spins)
    gained = change = convert(0.0, spins)
    waiting, row, moved = 0, noise.left[0], 0
    # Skipping the sites where nothing moves pays only when there are many: each skip is a mispredicted branch.
    busy = 5 * walkers.moved[group] > 3 * len(order)
    for site in order:
        spin = load(spins, site)
        flip = -2.0 * spin
        field = field_at(model, fields, backlog, waiting, change, site)
        cost = beta * flip * field
        if not (busy | any_lane(cost <= LARGEST_ALLOWANCE)):
            continue
        row = next_row(noise, row)
        accepted = cost <= convert(load(noise.ready, row), spins)
        moved += any_lane(accepted)
        if busy | any_lane(accepted):
            change = where(accepted, flip, 0.0)
            store(spins, site, spin + change)
            gained += change * field
            waiting = spread_change(model, fields, backlog, waiting, site, change)
    noise.left[0], walkers.moved[group] = row, moved
    if waiting:
        settle(model, fields, backlog, waiting)
    store(walkers.energies, group, load(walkers.energies, group) + convert(gained, np.float64))
