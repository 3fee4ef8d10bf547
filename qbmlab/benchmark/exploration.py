"""Exploration and exploitation, replayed on recorded reads.

A search spends τ on each setting that it tries, and sees only the best of the reads that it paid for. Those
reads leave their pool, so the winner is exploited on others. The answer is the best read of either phase.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from qbmlab.benchmark.pools import Pools, best_of
from qbmlab.benchmark.settings import Space
from qbmlab.core.lanes import kernel
from qbmlab.core.progress import Progress

FRACTIONS = np.array([0.05, 0.1, 0.2, 0.3, 0.5, 0.6, 0.75])
_RANDOM_REPEATS, _MOST_RANDOM_TRIALS, _MOST_TPE_TRIALS, _RANDOM_FIRST = 6, 200, 20, 6


def explore(
    pools: Pools, space: Space, budgets: np.ndarray, taus: np.ndarray, by_tpe: bool, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """(budgets, instances, taus × fractions): the mean final value, NaN if no trial fits; and whether reads ran out."""
    repeats = 1 if by_tpe else _RANDOM_REPEATS
    values = np.zeros((len(pools.instances), len(taus), len(budgets), len(FRACTIONS)))
    short = np.zeros(values.shape, bool)
    with Progress("Replaying TPE" if by_tpe else "Replaying random search", values.shape[0] * len(taus)) as progress:
        for t, tau in enumerate(taus):
            paid = pools.affordable(tau)
            for i in range(len(values)):
                for _ in range(repeats):
                    trials = _search(pools, space, i, paid[i], tau, budgets[-1] * FRACTIONS[-1], by_tpe, rng)
                    _finish(
                        pools.values,
                        pools.starts[i],
                        pools.stops[i],
                        pools.reads[i],
                        paid[i],
                        pools.costs[i],
                        pools.overheads[i],
                        *trials,
                        budgets,
                        FRACTIONS,
                        1 / repeats,
                        values[i, t],
                        short[i, t],
                    )
                progress.advance()
    flat = (len(budgets), len(values), -1)
    return values.transpose(2, 0, 1, 3).reshape(flat), short.transpose(2, 0, 1, 3).reshape(flat)


def _search(
    pools: Pools,
    space: Space,
    i: int,
    paid: np.ndarray,
    tau: float,
    most: float,
    by_tpe: bool,
    rng: np.random.Generator,
) -> tuple[np.ndarray, ...]:
    """The settings tried in order, the best value seen at each, and the counts of this instance that are left."""
    untried, first = paid > 0, pools.starts[i, 0]
    left, tried, seen = pools.counts[first : pools.stops[i, -1]].copy(), [], []
    count = int(min(untried.sum(), 2 * most / tau + 1, _MOST_TPE_TRIALS if by_tpe else _MOST_RANDOM_TRIALS))
    shuffled = rng.permutation(np.flatnonzero(untried))
    study = _Study(space, rng) if by_tpe and count > _RANDOM_FIRST else None
    for trial in range(count):
        k = shuffled[trial] if study is None or trial < _RANDOM_FIRST else space.nearest(study.suggest(), untried)
        pool = left[pools.starts[i, k] - first : pools.stops[i, k] - first]
        drawn = rng.multivariate_hypergeometric(pool, min(paid[k], pools.reads[i, k]))
        pool -= drawn
        untried[k] = False
        tried.append(k)
        seen.append(pools.values[pools.starts[i, k] + (drawn > 0).argmax()])
        if study is not None:
            study.record(space.points[k], seen[-1])
    return np.array(tried, np.int64), np.array(seen, float), left


class _Study:
    """Optuna's tree-structured Parzen estimator, told what the recorded setting nearest to each suggestion gave."""

    def __init__(self, space: Space, rng: np.random.Generator) -> None:
        import optuna

        self.optuna, kinds = optuna, optuna.distributions
        self.laws: dict[str, Any] = {
            str(k): kinds.FloatDistribution(0, 1)
            if is_number
            else kinds.CategoricalDistribution(sorted(set(column.tolist())))
            for k, (is_number, column) in enumerate(zip(space.is_number, space.points.T, strict=True))
        }
        sampler = optuna.samplers.TPESampler(
            n_startup_trials=_RANDOM_FIRST, multivariate=True, seed=int(rng.integers(2**31))
        )
        with self._quietly():
            self.study = optuna.create_study(direction="maximize", sampler=sampler)
        self.asked: Any = None

    def suggest(self) -> np.ndarray:
        self.asked = self.study.ask(self.laws)
        return np.array([self.asked.params[name] for name in self.laws])

    def record(self, point: np.ndarray, value: float) -> None:
        if self.asked is None:
            params = dict(zip(self.laws, point.tolist(), strict=True))
            self.study.add_trial(self.optuna.trial.create_trial(params=params, distributions=self.laws, value=value))
        else:
            with self._quietly():
                self.study.tell(self.asked, value)

    @contextmanager
    def _quietly(self) -> Iterator[None]:
        level = self.optuna.logging.get_verbosity()
        self.optuna.logging.set_verbosity(self.optuna.logging.WARNING)
        try:
            yield
        finally:
            self.optuna.logging.set_verbosity(level)


@kernel
def _finish(
    values: np.ndarray,
    starts: np.ndarray,
    stops: np.ndarray,
    reads: np.ndarray,
    paid: np.ndarray,
    costs: np.ndarray,
    overheads: np.ndarray,
    tried: np.ndarray,
    seen: np.ndarray,
    left: np.ndarray,
    budgets: np.ndarray,
    fractions: np.ndarray,
    weight: float,
    out: np.ndarray,
    short: np.ndarray,
) -> None:
    """One search serves every budget and fraction: each stops it where its own share runs out."""
    for b in range(len(budgets)):
        for f in range(len(fractions)):
            spent, winner = 0.0, -1
            for trial in range(len(tried)):
                k = tried[trial]
                price = overheads[k] + paid[k] * costs[k]
                if spent + price > fractions[f] * budgets[b] * (1 + 1e-9):
                    break
                spent += price
                short[b, f] |= paid[k] > reads[k]
                winner = trial if winner < 0 or seen[trial] > seen[winner] else winner
            if winner < 0:
                out[b, f] = np.nan
                continue
            k = tried[winner]
            wanted = int(min(max((budgets[b] * (1 + 1e-9) - spent - overheads[k]) / costs[k], 0), 1e18))
            remaining = max(reads[k] - paid[k], 0)
            short[b, f] |= wanted > remaining
            out[b, f] += weight * best_of(
                values[starts[k] : stops[k]],
                left[starts[k] - starts[0] : stops[k] - starts[0]],
                remaining,
                wanted,
                seen[winner],
            )
