"""Samples and ln Z of any product of tables by Monte Carlo. Evidence must have been `pruned` into it."""

import numpy as np

from qbmlab.core.checks import ConvergenceError
from qbmlab.core.estimate import Estimate
from qbmlab.core.model import Terms, read_model, to_bqm
from qbmlab.core.progress import Progress
from qbmlab.core.runtime import stream_key
from qbmlab.exact.elimination import code_type
from qbmlab.exact.factors import Factors, NotIsingError, to_ising
from qbmlab.montecarlo.equilibrium import CHAINS, Chains
from qbmlab.montecarlo.importance import follow
from qbmlab.montecarlo.populations.base import Path
from qbmlab.montecarlo.populations.factors import FactorPopulation
from qbmlab.thermal.measurement import Effort, Measurement
from qbmlab.thermal.sampled import sampled_state
from qbmlab.thermal.sampling import collect, draw_spins
from qbmlab.thermal.tallies import Bridges

_ADVICE = "Raise max_sweeps in sampler_options, or give more evidence"
_QUENCH = np.geomspace(1, 8, 48)  # β
_PENALTIES = np.append(np.linspace(0, 10, 40), np.geomspace(12, 1e4, 30))  # of a zero
_SWEEPS_A_PENALTY = 8
_ATTEMPTS_BY_SITES, _ATTEMPTS_BY_BLOCKS = 12, 6


def draw_states(factors: Factors, count: int, rng: np.random.Generator, max_sweeps: int | None) -> np.ndarray:
    """Rows of state numbers."""
    is_free = factors.sizes > 1
    rows = np.zeros((count, len(is_free)), code_type(factors.sizes))
    if (ising := _as_ising(factors)) is not None:
        rows[:, is_free] = (
            draw_spins(ising, 1.0, np.zeros(is_free.sum()), count, rng, "monte_carlo", max_sweeps).states > 0
        )
        return rows
    chains = Chains(_started(factors, rng), np.ones(1), rng, max_sweeps, _ADVICE)
    return chains.converged(lambda chains: collect(chains, count)).states


def log_z(factors: Factors, effort: Effort, rng: np.random.Generator) -> Estimate:
    """By bridges along a ladder from β = 0, where every state is as likely as any other."""
    size = int(np.count_nonzero(factors.sizes > 1))
    if not size:
        return Estimate(factors.logs.sum())
    if (ising := _as_ising(factors)) is not None:
        return sampled_state(ising, np.zeros(size), dict.fromkeys(range(size), (-1, 1)), 1.0, effort, rng).log_z

    def shortfall(bridges: Bridges) -> float:
        return (bridges.whole().error / effort.log_z_error(size)) ** 2

    population = _started(factors, rng)
    chains = Chains(population, np.ones(1), rng, effort.max_sweeps, _ADVICE)
    measure = Measurement(lambda chains: Bridges(chains.path), effort, shortfall, "log_z")
    ratio = chains.converged(measure, from_zero=True).whole()
    return Estimate(np.log(factors.sizes).sum() + population.offset + ratio, ratio.error)


def _as_ising(factors: Factors) -> Terms | None:
    """An Ising model has faster moves, and a search for its valleys."""
    try:
        return read_model(to_bqm(to_ising(factors, factors.fixed))).ising  # dimod adds up a pair that appears twice
    except NotIsingError:
        return None


def _started(factors: Factors, rng: np.random.Generator) -> FactorPopulation:
    """Possible states, half of them disordered and half frozen, so that no phase is missed by all."""
    population = FactorPopulation(factors, CHAINS, rng)
    with Progress("Looking for likely states") as progress:
        if factors.has_zero.any():
            _find_support(population, rng, progress)
        follow(population, Path(_QUENCH, _QUENCH), stream_key(rng), progress, walkers=np.arange(CHAINS // 2))
    return population


def _find_support(population: FactorPopulation, rng: np.random.Generator, progress: Progress) -> None:
    """Bring every walker to a state of positive weight by making the zeros gradually dearer, again if it is trapped."""
    trapped = np.arange(CHAINS)
    sweeps = np.ones(_SWEEPS_A_PENALTY)
    for attempt in range(_ATTEMPTS_BY_SITES + _ATTEMPTS_BY_BLOCKS):
        if attempt == _ATTEMPTS_BY_SITES:
            population.strengthen()
            sweeps = np.ones(1)
        for penalty in (*_PENALTIES, population.full_penalty):
            population.set_penalty(penalty)
            follow(population, Path(sweeps, sweeps), stream_key(rng), progress, walkers=trapped)
        trapped = np.flatnonzero(np.isinf(population.factors.log_weights(population.states)))
        if not len(trapped):
            return
    raise ConvergenceError(
        "Gibbs sampling could not find states of positive probability; the evidence may be impossible"
    )
