"""Replica exchange: who stands on which rung of a ladder of β, and how neighbours trade places.

Even and odd pairs take turns to swap, which carries a replica along the ladder without a random walk
(Syed, Bouchard-Côté, Deligiannidis and Doucet's non-reversible scheme).
"""

from typing import NamedTuple

import numpy as np

from qbmlab.core.lanes import inlined, scratch
from qbmlab.montecarlo.noise import Noise, new_noise, next_place, reseed


class Record(NamedTuple):
    """What a run leaves, for each chain."""

    draws: np.ndarray  # (chains, draws, sites)
    rejections: np.ndarray  # (chains, rungs − 1): refused swaps
    descents: np.ndarray  # (chains,): replicas that came all the way from the hottest rung to the coldest


class Ladders(NamedTuple):
    holders: np.ndarray  # (chains, rungs): which walker stands on each rung
    from_top: np.ndarray  # for each walker: has it touched the hottest rung since the coldest?
    noise: Noise


def new_record(chains: int, draws: int, size: int, rungs: int) -> Record:
    return Record(
        np.empty((chains, draws, size), np.int8), np.zeros((chains, rungs - 1), np.int64), np.zeros(chains, np.int64)
    )


def new_ladders(chains: int, rungs: int) -> Ladders:
    return Ladders(scratch((chains, rungs), np.uint32), scratch((chains * rungs,), np.bool_), new_noise(False))


@inlined
def line_up(ladders: Ladders, ladder: np.ndarray, betas: np.ndarray, key: np.uint64) -> None:
    reseed(ladders.noise, key)
    for walker in range(len(ladders.from_top)):
        ladders.holders[walker // len(ladder), walker % len(ladder)] = walker
        ladders.from_top[walker], betas[walker] = False, ladder[walker % len(ladder)]


@inlined
def swap(
    ladders: Ladders,
    ladder: np.ndarray,
    betas: np.ndarray,
    energies: np.ndarray,
    parity: int,
    record: Record,
    first: int,
    chains: int,
) -> None:
    holders, from_top, noise = ladders
    left = noise.left[0]
    for chain in range(chains):
        for rung in range(parity, len(ladder) - 1, 2):
            hot, cold = holders[chain, rung], holders[chain, rung + 1]
            rise, left = energies[hot] - energies[cold], next_place(noise, left, 1)
            refused = (ladder[rung + 1] - ladder[rung]) * rise > noise.ready[np.uint64(left)]
            traded = (hot ^ cold) * (1 - refused)  # no branch: its outcome could not be predicted
            hot, cold = np.uint32(hot ^ traded), np.uint32(cold ^ traded)
            holders[chain, rung], holders[chain, rung + 1] = hot, cold
            betas[hot], betas[cold] = ladder[rung], ladder[rung + 1]
            record.rejections[first + chain, rung] += refused
        from_top[holders[chain, 0]] = True
        record.descents[first + chain] += from_top[holders[chain, -1]]
        from_top[holders[chain, -1]] = False
    noise.left[0] = left
