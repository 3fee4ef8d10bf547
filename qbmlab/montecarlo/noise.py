"""Random numbers for kernels: an independent xoshiro128++ stream in every lane."""

import math
from typing import NamedTuple

import numpy as np

from qbmlab.core.lanes import LANES, Lanes, aligned, convert, inlined, kernel, load, reinterpret, scratch, store

LARGEST_ALLOWANCE = 32 * math.log(2)
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_SQRT_HALF_BITS = int(np.float32(math.sqrt(0.5)).view(np.uint32))
_ONE_BITS = int(np.float32(1).view(np.uint32))


@inlined
def hashed(key: np.uint64, counter: int) -> np.uint64:
    """Output number `counter` of the SplitMix64 sequence that starts at `key`."""
    z = key + _GOLDEN * np.uint64(counter + 1)
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return z ^ (z >> np.uint64(31))


class Noise(NamedTuple):
    """A stream of allowances: random X such that accepting a move when β ΔE ≤ X is the chosen rule.

    They are made ahead in batches, so that a sweep never waits for a logarithm.
    """

    state: np.ndarray
    ready: np.ndarray
    left: np.ndarray  # how many rows of `ready` are unused
    heat_bath: bool  # otherwise Metropolis


def new_noise(heat_bath: bool) -> Noise:
    return Noise(aligned((4,), np.uint32), aligned((32,), np.float32), scratch((1,), np.int64), heat_bath)


@inlined
def restart(noise: Noise, key: np.uint64) -> None:
    noise.left[0] = 0
    for row in range(len(noise.state)):
        for lane in range(LANES):
            noise.state[row, lane] = hashed(key, row * LANES + lane) >> np.uint64(32)


@inlined
def fill_uniform(state: np.ndarray, out: np.ndarray) -> None:
    """Float32 in (0, 1], spaced 2⁻³¹ apart near zero, where rare moves are decided."""
    a, b, c, d = load(state, 0), load(state, 1), load(state, 2), load(state, 3)
    for row in range(len(out)):
        total = a + d
        bits = ((total << 7) | (total >> 25)) + a
        store(out, row, convert(bits >> 1, np.float32) * 2.0**-31 + 2.0**-32)
        c, d = c ^ a, d ^ b
        a, b, c, d = a ^ d, b ^ c, c ^ (b << 9), (d << 11) | (d >> 21)
    store(state, 0, a)
    store(state, 1, b)
    store(state, 2, c)
    store(state, 3, d)


@inlined
def log(x: Lanes) -> Lanes:
    """ln x to float32 precision: x = 2ᵏ m with m near 1, and ln m = 2 artanh((m − 1) / (m + 1))."""
    shifted = reinterpret(x, np.uint32) + (_ONE_BITS - _SQRT_HALF_BITS)
    k = convert((shifted >> 23) - 127, np.float32)
    m = reinterpret((shifted & 0x7FFFFF) + _SQRT_HALF_BITS, np.float32)
    z = (m - 1.0) / (m + 1.0)
    zz = z * z
    return k * math.log(2) + z * (2.0 + zz * (2 / 3 + zz * (2 / 5 + zz * (2 / 7))))


@kernel
def _refill(noise: Noise) -> None:
    fill_uniform(noise.state, noise.ready)
    for row in range(len(noise.ready)):
        u = load(noise.ready, row)
        store(noise.ready, row, 0.0 - log(u / ((1.0 - u) + 2.0**-32) if noise.heat_bath else u))


@inlined
def next_row(noise: Noise, left: int) -> int:
    """The row of `noise.ready` to use next, which is also how many are left after it."""
    if left == 0:
        _refill(noise)
        return len(noise.ready) - 1
    return left - 1
