"""Gibbs sampling of any product of tables, in blocks.

Each step frees as many variables as elimination can handle with tiny tables, and redraws them all exactly,
given the rest. Moving whole trees at once crosses the zeros and strong couplings that trap single-site Gibbs.
Convergence is judged as in `equilibrium`.
"""

import math

import numpy as np

from qbmlab.core.checks import ConvergenceError
from qbmlab.core.estimate import r_hat, slowest_time
from qbmlab.core.lanes import kernel
from qbmlab.core.progress import Progress
from qbmlab.core.runtime import DONE, STOP, hashed, run_blocks, stream_key
from qbmlab.exact.buckets import Buckets, Work, decode, upward
from qbmlab.exact.elimination import Plan, code_type, fill_uniforms
from qbmlab.exact.factors import FREE, Factors
from qbmlab.exact.ordering import OBSERVED, SUMMED, eliminate
from qbmlab.montecarlo.equilibrium import CHAINS, DEFAULT_NANOSECONDS, ROUND, SETTLED

_WIDEST = 16


class _Chains:
    def __init__(self, factors: Factors, observed: np.ndarray, rng: np.random.Generator) -> None:
        self.factors, self.observed, self.rng = factors, observed, rng
        self.plans = _cover(factors, observed, rng)
        self.nanoseconds = CHAINS * sum(3 * plan.nanoseconds for plan in self.plans)
        starts = np.where(observed == FREE, rng.integers(factors.sizes, size=(CHAINS, len(observed))), observed)
        self.states = starts.astype(code_type(factors.sizes))

    def sweep(self, logs: np.ndarray, progress: Progress) -> None:
        key = stream_key(self.rng)

        def task(first: int, last: int, signal: np.ndarray) -> None:
            for number, plan in enumerate(self.plans):
                work, uniforms = plan.new_work(logs, self.observed), np.empty(len(plan.buckets.variables))
                _redraw(plan.buckets, work, self.states, first, last, key, number, uniforms, signal)

        run_blocks(task, CHAINS, self.nanoseconds, progress)

    def record(self, count: int, spacing: int, progress: Progress) -> np.ndarray:
        draws = np.empty((count, *self.states.shape), self.states.dtype)
        for draw in draws:
            for _ in range(spacing):
                self.sweep(self.factors.logs, progress)
            draw[:] = self.states
        return draws

    def time_of(self, draws: np.ndarray) -> float:
        """The longest autocorrelation time, in draws, of any state's indicator or of the log-weight."""
        sizes, length = self.factors.sizes, len(draws) // 2
        halves = draws[: 2 * length].transpose(1, 0, 2).reshape(2 * CHAINS, length, -1)
        firsts = np.cumsum(sizes) - sizes
        means = np.array([np.bincount((half + firsts).ravel(), minlength=sizes.sum()) for half in halves]) / length
        return slowest_time(means, self.factors.log_weights(halves.reshape(-1, len(sizes))).reshape(2 * CHAINS, -1))


def _cover(factors: Factors, observed: np.ndarray, rng: np.random.Generator) -> list[Plan]:
    """Plans that between them free every variable; a few more where zeros make some move only together."""
    roles = np.where((observed == FREE) & (factors.sizes > 1), SUMMED, OBSERVED)
    freed, plans = np.where(roles == SUMMED, 0, np.iinfo(int).max // 2), list[Plan]()
    widest, wanted = float(max(_WIDEST, factors.sizes.max())), 3 if np.isinf(factors.logs).any() else 1
    while not plans or freed.min() < wanted:
        cuts = np.lexsort((rng.random(len(roles)), -freed))
        order = eliminate(factors, roles, 1 + rng.random(len(roles)), False, widest, cuts=cuts)[0]
        plans.append(Plan(factors, order))
        freed[order.variables] += wanted if len(order.variables) == np.count_nonzero(roles == SUMMED) else 1
    return plans


def sample_factors(
    factors: Factors, observed: np.ndarray, count: int, rng: np.random.Generator, max_sweeps: int | None
) -> np.ndarray:
    """Nearly independent rows of state numbers, or a ConvergenceError after `max_sweeps`."""
    chains = _Chains(factors, observed, rng)
    max_sweeps = max_sweeps or max(int(DEFAULT_NANOSECONDS / (chains.nanoseconds + 1e5)), 8 * ROUND)
    with Progress("Gibbs sampling") as progress:
        _find_support(chains, progress)
        spacing, sweeps, time = 1, 0, math.inf
        while (sweeps := sweeps + ROUND * spacing) <= max_sweeps:
            time = chains.time_of(chains.record(ROUND, spacing, progress))
            if time <= SETTLED:
                spacing = math.ceil(max(3 * (time - 1), 1) * spacing)
                draws = chains.record(-(-count // CHAINS), spacing, progress)
                if len(draws) < ROUND or chains.time_of(draws) <= SETTLED:
                    return draws.reshape(-1, len(observed))[:count]
            spacing *= 2
    raise ConvergenceError(
        f"Gibbs sampling did not reach equilibrium within max_sweeps={max_sweeps}: the chains still disagree "
        f"(R-hat {r_hat(time, ROUND // 2):.3g}). Raise max_sweeps in sampler_options, or give more evidence"
    )


def _find_support(chains: _Chains, progress: Progress) -> None:
    """Bring every chain to a state of positive weight, by making the zeros gradually dearer."""
    logs = chains.factors.logs
    finite, lengths = np.isfinite(logs), np.diff(chains.factors.scopes.offsets)
    owner, least = np.repeat(np.arange(len(lengths)), lengths), np.zeros(len(lengths))
    np.minimum.at(least, owner[finite], logs[finite])
    for penalty in np.append(np.linspace(0, 10, 8 if finite.all() else 40), np.geomspace(10, 1e4, 400)):
        chains.sweep(np.where(finite, logs, least[owner] - penalty), progress)
        if penalty >= 10 and np.isfinite(chains.factors.log_weights(chains.states)).all():
            return
    raise ConvergenceError(
        "Gibbs sampling could not find states of positive probability; the evidence may be impossible"
    )


@kernel
def _redraw(
    buckets: Buckets,
    work: Work,
    states: np.ndarray,
    first: int,
    last: int,
    key: np.uint64,
    number: int,
    uniforms: np.ndarray,
    signal: np.ndarray,
) -> None:
    for chain in range(first, last):
        for variable in range(states.shape[1]):
            work.state[variable] = states[chain, variable]
        for variable in buckets.variables:
            work.state[variable] = 0
        upward(buckets, work, len(buckets.variables) - 1, signal)
        if signal[STOP]:
            return
        fill_uniforms(hashed(key, number * CHAINS + chain), uniforms)
        decode(buckets, work, np.int64(0), uniforms)
        for variable in range(states.shape[1]):
            states[chain, variable] = work.state[variable]
        signal[DONE] += 1
