"""Random numbers for kernels: an independent xoshiro128++ stream in every lane."""

import math
from typing import NamedTuple

import numpy as np

from qbmlab.core.lane_math import log32
from qbmlab.core.lanes import LANES, Lanes, aligned, convert, inlined, kernel, load, scratch, store
from qbmlab.core.runtime import hashed

LARGEST_ALLOWANCE = 32 * math.log(2)
_BATCH = 32 * LANES

# Rules for accepting a move that costs x = β ΔE, each in detailed balance. Metropolis, min(1, e⁻ˣ), is quickest when
# cold, but when hot it just flips every spin. Heat bath, 1 / (1 + eˣ), forgets at once when hot. In between,
# (1 + e³ˣ)^(−1/3) decorrelates the energy well at any temperature.
METROPOLIS, HEAT_BATH, IN_BETWEEN = range(3)


class Noise(NamedTuple):
    """A stream of allowances: random X such that accepting a move when β ΔE ≤ X is the chosen rule.

    They are made ahead in batches, so that a sweep never waits for a logarithm.
    """

    state: np.ndarray
    ready: np.ndarray
    left: np.ndarray  # how many values of `ready` are unused
    rule: int


def new_noise(rule: int) -> Noise:
    return Noise(aligned((4,), np.uint32), scratch((_BATCH + LANES,), np.float32), scratch((1,), np.int64), rule)


@inlined
def seed_lanes(state: np.ndarray, key: np.uint64) -> None:
    for row in range(len(state)):
        for lane in range(LANES):
            state[row, lane] = hashed(key, row * LANES + lane) >> np.uint64(32)


@inlined
def reseed(noise: Noise, key: np.uint64) -> None:
    noise.left[0] = 0
    seed_lanes(noise.state, key)


@inlined
def fill_uniform(state: np.ndarray, out: np.ndarray) -> None:
    """Float32 in (0, 1], spaced 2⁻³¹ apart near zero, where rare moves are decided."""
    a, b, c, d = load(state, 0), load(state, 1), load(state, 2), load(state, 3)
    for row in range(out.size // LANES):
        total = a + d
        bits = ((total << 7) | (total >> 25)) + a
        store(out, row, convert(bits >> 1, np.float32) * 2.0**-31 + 2.0**-32)
        c, d = c ^ a, d ^ b
        a, b, c, d = a ^ d, b ^ c, c ^ (b << 9), (d << 11) | (d >> 21)
    store(state, 0, a)
    store(state, 1, b)
    store(state, 2, c)
    store(state, 3, d)


@kernel
def _refill(noise: Noise) -> None:
    fill_uniform(noise.state, noise.ready[:_BATCH])
    for row in range(_BATCH // LANES):
        u = load(noise.ready, row)
        if noise.rule == IN_BETWEEN:
            u = u * u * u
        allowance = 0.0 - log32(u if noise.rule == METROPOLIS else u / ((1.0 - u) + 2.0**-32))
        store(noise.ready, row, allowance * (1 / 3) if noise.rule == IN_BETWEEN else allowance)


@inlined
def next_place(noise: Noise, left: int, count: int) -> int:
    """Where `noise.ready` has `count` fresh allowances, which is also how many are `left` after them."""
    if left < count:
        _refill(noise)
        left = _BATCH
    return left - count


@inlined
def next_lanes(noise: Noise, left: int, width: int) -> tuple[Lanes, int]:
    """Allowances that are fresh in the first `width` lanes, so that empty lanes waste none; and the new `left`."""
    left = next_place(noise, left, width)
    return load(noise.ready[np.uint64(left) :], 0), left


@inlined
def next_value(noise: Noise) -> float:
    noise.left[0] = next_place(noise, noise.left[0], 1)
    return noise.ready[np.uint64(noise.left[0])]
