"""Parallel tempering as a search for ground states."""

from typing import NamedTuple

import numpy as np

from qbmlab.core import checks
from qbmlab.core.model import Terms
from qbmlab.core.progress import Progress
from qbmlab.core.runtime import stream_key
from qbmlab.montecarlo.moves.spins import random_spins
from qbmlab.montecarlo.noise import METROPOLIS
from qbmlab.montecarlo.populations.base import Path
from qbmlab.montecarlo.populations.spins import SpinPopulation
from qbmlab.montecarlo.solvers.anneal import geometric
from qbmlab.montecarlo.tempering import Recording, temper

_SPINS_AT_ONCE, _LEAST_CHAINS_AT_ONCE = 2**23, 16


class Found(NamedTuple):
    states: np.ndarray  # the best that each chain saw
    rejections: np.ndarray  # refused swaps between each pair of neighbouring rungs


def search_ladder(ising: Terms, num_replicas: int) -> np.ndarray:
    """A ladder for finding ground states: from where a spin glass melts to where its softer spins freeze."""
    reach = ising.largest_fields().max(initial=0)
    if reach == 0:
        return np.ones(num_replicas)
    typical = reach * np.sqrt((ising.linear / reach) ** 2 + ising.per_spin((ising.quadratic / reach) ** 2))
    typical = np.sort(typical[typical > 0])
    soft, stiff = typical[len(typical) // 20], typical[len(typical) * 3 // 4]
    return geometric(1 / (0.75 * stiff), 1 / (0.11 * soft), num_replicas)


def search(
    ising: Terms, starts: np.ndarray, betas: np.ndarray, num_sweeps: int, rng: np.random.Generator, progress: Progress
) -> Found:
    """A chain for each row of `starts`, where its coldest walker begins. The others begin at random."""
    rungs, size = len(betas), starts.shape[1]
    at_once = min(max(_SPINS_AT_ONCE // max(rungs * size, 1), _LEAST_CHAINS_AT_ONCE), len(starts))
    checks.fits_in_memory(f"{rungs} replicas of {size} spins", rungs * size * (2 * at_once + 16), "use fewer replicas")
    recording = Recording(1, num_sweeps, observables=False, best=True)
    found = Found(np.empty_like(starts), np.zeros(rungs - 1, np.int64))
    for first in range(0, len(starts), at_once):
        batch = slice(first, first + at_once)
        chains = np.arange(len(starts[batch]) * rungs).reshape(-1, rungs)
        population = SpinPopulation(ising, random_spins(rng, chains.size, size), 0.0, rule=METROPOLIS)
        population.restart(chains[:, -1], starts[batch])
        record = temper(population, chains, Path(betas, betas), recording, stream_key(rng), progress)
        found.states[batch] = record.states[:, 0]
        found.rejections[:] += record.rejections.sum(axis=0)
    return found
