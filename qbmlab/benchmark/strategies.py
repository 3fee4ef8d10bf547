"""Ways to choose one solver's setting, each scored on instances that it was not chosen on."""

import copy
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from qbmlab.benchmark.exploration import FRACTIONS, explore
from qbmlab.benchmark.pools import Pools
from qbmlab.benchmark.settings import Space, smooth_curve

META_COLUMNS = ["strategy", "budget", "explore_frac", "tau", "explore_frac_smooth", "tau_smooth"]
_FOLDS, _ROUNDS = 5, 2
_TAUS = {"random_search": 6, "tpe": 4}
_LEAST_TRIALS = 8  # that the largest budget buys at the largest τ
_OUTLYING = 3.0  # times the median price
_MOSTLY = 0.9  # of the instances


class InstanceSplit(NamedTuple):
    training: np.ndarray
    test: np.ndarray


class Scores(NamedTuple):
    """(budgets, instances). A budget that the strategy cannot use has NaN."""

    values: np.ndarray
    lacks_reads: np.ndarray


def split_instances(count: int, rng: np.random.Generator) -> list[list[InstanceSplit]]:
    """Rounds of folds. A lone instance has to be its own test."""
    if count == 1:
        return [[InstanceSplit(np.arange(1), np.arange(1))]]
    rounds = [np.array_split(rng.permutation(count), min(_FOLDS, count)) for _ in range(_ROUNDS)]
    return [[InstanceSplit(np.setdiff1d(np.arange(count), test), test) for test in folds] for folds in rounds]


def least_budget(pools: Pools) -> float:
    """What buys a read on every instance that was answered, but for any that is far dearer than the rest."""
    cheapest = np.where(pools.has_answers, pools.prices, np.inf).min(axis=1)
    cheapest = cheapest[np.isfinite(cheapest)]
    return float(cheapest[cheapest <= _OUTLYING * np.median(cheapest)].max()) if len(cheapest) else np.inf


class Strategies:
    """Those of one solver, at some budgets.

    Args:
        fixed: "score" picks the setting of the best aggregate, and "parameters" averages each instance's best.
    """

    def __init__(
        self, pools: Pools, budgets: np.ndarray, splits: list[InstanceSplit], aggregate: str, fixed: str
    ) -> None:
        self.pools = pools
        self.budgets = budgets
        self.space = Space(pools.settings)
        self.everyone = np.arange(len(pools.reads.nothing))
        self._is_answered = np.asarray(pools.has_answers.any(axis=1))
        self._splits = splits
        self._aggregate = aggregate
        self._fixed = fixed
        self._values, self._wanted = pools.best(budgets)

    def including(self, budget: float) -> "Strategies":
        """The same with one more budget."""
        if budget in self.budgets:
            return self
        more, place = copy.copy(self), self.budgets.searchsorted(budget)
        values, wanted = self.pools.best(np.array([budget]))
        more.budgets = np.insert(self.budgets, place, budget)
        more._values = np.insert(self._values, place, values, axis=0)
        more._wanted = np.insert(self._wanted, place, wanted, axis=0)
        return more

    def virtual_best(self) -> Scores:
        best = self._hindsight()[:, :, None]
        tables = self._values, self.pools.lacks(self._wanted)
        return Scores(*(np.take_along_axis(table, best, 2)[:, :, 0] for table in tables))

    def fixed(self) -> Scores:
        return self._held_out(self._values, self.pools.lacks(self._wanted), self.recorded_choice)

    def searched(self, strategy: str, rng: np.random.Generator) -> tuple[Scores, pd.DataFrame]:
        """By "random_search" or "tpe", with the best share of the budget to explore with, and the best τ."""
        least = least_budget(self.pools)
        taus = np.unique(np.geomspace(least, max(self.budgets[-1] / _LEAST_TRIALS, least), _TAUS[strategy]))
        values, ran_out = explore(self.pools, self.space, self.budgets, taus, rng, by_tpe=strategy == "tpe")
        fits = ~np.isnan(values)
        values = np.where(fits, values, self.pools.reads.nothing[:, None])
        choose = partial(self._best_option, values, fits)
        scores = self._held_out(values, ran_out & self._is_answered[:, None], choose)
        usable = fits.any(axis=(1, 2))
        scores.values[~usable] = np.nan
        tau, fraction = np.divmod(choose(self.everyone)[usable], len(FRACTIONS))
        return scores, _meta_table(strategy, self.budgets[usable], FRACTIONS[fraction], taus[tau])

    def recorded_choice(self, training: np.ndarray) -> np.ndarray:
        """The number of the fixed strategy's setting at each budget."""
        if self._fixed == "score":
            return self._best_option(self._values, self._wanted, training)
        return np.array([*map(self.space.nearest, self.smooth_path(training), _eligible(self._wanted[:, training]))])

    def smooth_path(self, training: np.ndarray) -> np.ndarray:
        """The fixed strategy's point in the space of settings at each budget, which need not be a recorded one."""
        return self.space.smooth(self.budgets, self._path(training, self._fixed), self.budgets)

    def parameter_table(self) -> pd.DataFrame:
        everyone = self.everyone
        paths = self._path(everyone, "parameters"), self._path(everyone, self._fixed), self.smooth_path(everyone)
        settings = [[self.space.keywords(point) for point in points] for points in paths]
        rows = [
            (budget, name, *(each[b].get(name) for each in settings))
            for name in self.space.names
            for b, budget in enumerate(self.budgets)
        ]
        return pd.DataFrame(rows, columns=["budget", "parameter", "virtual_best", "fixed", "smooth"])

    def _path(self, training: np.ndarray, kind: str) -> np.ndarray:
        points = self.space.points
        if kind == "score":
            return points[self._best_option(self._values, self._wanted, training)]
        is_telling = self._is_answered[training]
        telling = training[is_telling] if is_telling.any() else training
        return np.array([self.space.average(points[best]) for best in self._hindsight()[:, telling]])

    def _hindsight(self) -> np.ndarray:
        return np.where(self._wanted > 0, _untied(self._values), -np.inf).argmax(axis=2)

    def _best_option(self, values: np.ndarray, affordable: np.ndarray, training: np.ndarray) -> np.ndarray:
        """For each budget, the option with the best aggregate on the training instances."""
        known = _untied(values[:, training])
        merit: Any = known.mean(axis=1)
        if self._aggregate == "median":
            merit = np.median(known, axis=1) + 1e-6 * merit  # a median often ties, and the mean then decides
        return np.where(_eligible(affordable[:, training]), merit, -np.inf).argmax(axis=1)

    def _held_out(
        self, values: np.ndarray, lacks_reads: np.ndarray, choose: Callable[[np.ndarray], np.ndarray]
    ) -> Scores:
        """Each instance's value under choices made without it, averaged over the splits that hold it out."""
        totals, marked = np.zeros(values.shape[:2]), np.zeros(values.shape[:2], bool)
        times = np.zeros(values.shape[1])
        for training, test in self._splits:
            chosen = np.arange(len(values))[:, None], test, choose(training)[:, None]
            totals[:, test] += values[chosen]
            marked[:, test] |= lacks_reads[chosen]
            times[test] += 1
        return Scores(totals / times, marked)


def _untied(values: np.ndarray) -> np.ndarray:
    """Where options tie, as when all reach the optimum, the one that was better at the smaller budgets leads."""
    return values + 1e-9 * (np.cumsum(values, axis=0) - values)


def _eligible(affordable: np.ndarray) -> np.ndarray:
    """For each budget, the options that are affordable on the most instances, or all but one."""
    counts = (affordable > 0).sum(axis=1)
    most = counts.max(axis=1, keepdims=True)
    return counts >= np.maximum(np.minimum(_MOSTLY * most, most - (most >= _FOLDS)), 1)


def _meta_table(strategy: str, budgets: np.ndarray, fraction: np.ndarray, tau: np.ndarray) -> pd.DataFrame:
    if not len(budgets):
        return pd.DataFrame(columns=META_COLUMNS)
    smooth = smooth_curve(budgets, fraction, budgets), np.exp(smooth_curve(budgets, np.log(tau), budgets))
    return pd.DataFrame(dict(zip(META_COLUMNS, (strategy, budgets, fraction, tau, *smooth), strict=True)))
