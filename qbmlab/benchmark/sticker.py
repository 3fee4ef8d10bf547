"""Window stickers: what to expect of a solver on an unseen instance at each budget, and how to set it."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from qbmlab.benchmark.exploration import FRACTIONS, explore
from qbmlab.benchmark.pools import Pools
from qbmlab.benchmark.settings import Space, smooth_curve
from qbmlab.core import checks
from qbmlab.core.runtime import generator

STRATEGIES = ("virtual_best", "fixed", "random_search", "tpe")
_FOLDS, _ROUNDS, _CONFIDENCE = 5, 2, 0.95


def window_sticker(
    results: pd.DataFrame,
    parameters: Sequence[str] | None = None,
    *,
    budgets: Sequence[float] | None = None,
    resource: str = "resource",
    metric: str | Callable[..., Any] | None = None,
    aggregate: str = "mean",
    fixed: str = "score",
    strategies: Sequence[str] = STRATEGIES,
    sampler: Any = None,
    instances: Any = None,
    seed: int | None = None,
) -> "Sticker":
    """Performance profiles from a table of reads, such as `run_campaign` returns.

    Args:
        results: Needs the columns `instance`, `energy`, the resource of one read, and the `parameters`.
            It may have `num_occurrences`, `optimum`, `random_energy` and `overhead`.
        parameters: The columns that make a setting; by default all the others.
        budgets: By default, 20 from the cheapest read to as far as the recorded reads go.
        resource: The column that budgets count; "seconds" compares solvers, and charges `overhead` for each call.
        metric: "score" (the default, given `random_energy`), "success", "energy", or a function of the arrays
            (energy, optimum, random_energy) that gives each read's worth, higher being better.
        aggregate: "mean" or "median", over instances.
        fixed: "score" picks the best aggregate's setting. "parameters" averages each instance's best, and smooths.
        sampler, instances: With these, the fixed strategy is smoothed and really run at its smoothed settings.
            Otherwise the nearest recorded setting stands in.

    Whatever is chosen is chosen on training instances and scored on others, over ten 80/20 splits.
    """
    checks.choice("aggregate", aggregate, ("mean", "median"))
    checks.choice("fixed", fixed, ("score", "parameters"))
    chosen = [checks.choice("each of strategies", name, STRATEGIES) for name in strategies]
    if (sampler is None) != (instances is None):
        raise ValueError("rerunning needs both sampler and instances")
    sticker = Sticker(
        Pools(results, parameters, resource, metric), budgets, resource, aggregate, fixed, sampler is not None
    )
    sticker._evaluate(chosen, generator(seed), None if sampler is None else (sampler, instances, results, metric))
    return sticker


class Sticker:
    """What `window_sticker` found.

    Attributes:
        profiles: For each `strategy` and `budget`, the `score` with a 95% interval from `low` to `high`.
            `extrapolated` marks where some run had fewer reads than the budget buys; the score is then too low.
            "virtual_best" picks each instance's setting in hindsight, so it is a bound and no strategy.
        parameters: By `budget` and `parameter`: the `virtual_best` average, the `fixed` choice, and its `smooth` fit.
        meta_parameters: By `strategy` and `budget`: the best `explore_frac` and `tau`, and their smooth fits.
        notes: What stood in for anything missing.
    """

    def __init__(self, pools: Pools, budgets: Any, resource: str, aggregate: str, fixed: str, is_rerun: bool) -> None:
        self._pools, self._space, self._fixed, self._is_rerun = pools, Space(pools.settings), fixed, is_rerun
        self.resource, self.metric, self.aggregate, self.notes = resource, pools.metric, aggregate, pools.notes
        self._over: Callable[..., Any] = np.mean if aggregate == "mean" else np.median
        prices = pools.overheads + pools.costs
        # The first budget buys a read on every instance, with one setting if any has them all.
        self._least = float(min(prices.max(axis=0).min(), np.where(np.isinf(prices), 0, prices).max()))
        if budgets is None:
            spans = (pools.overheads + pools.reads * np.where(pools.reads > 0, pools.costs, 0))[pools.reads > 0]
            budgets = np.geomspace(self._least, max(np.median(spans), self._least), 20)
        budgets = np.unique(checks.table("budgets", budgets, (np.size(budgets),)))
        self.budgets = budgets[budgets * (1 + 1e-9) >= prices.min(axis=1).max()]
        if not len(self.budgets):
            raise ValueError(f"no budget buys a read on every instance; that takes {prices.min(axis=1).max():.3g}")
        self._values, self._wanted = pools.best(self.budgets)

    def recommend(self, budget: float) -> dict[str, Any]:
        """The keywords of the fixed strategy for this budget, chosen on all the instances."""
        budget = checks.number("budget", budget, minimum=0, strict=True)
        everyone = np.arange(len(self._pools.instances))
        values, wanted = self._pools.best(np.append(self.budgets[self.budgets < budget], budget))
        if not wanted[-1].any():
            raise ValueError(f"no setting fits a budget of {budget:g}; the cheapest needs {self._least:.3g}")
        if self._fixed == "score" and not self._is_rerun:
            return self._space.keywords(self._space.points[self._choose(values, wanted, everyone)[-1]])
        point = self._space.smooth(self.budgets, self._path(everyone), np.array([budget]))[0]
        return self._space.keywords(
            point if self._is_rerun else self._space.points[self._space.nearest(point, _eligible(wanted)[-1])]
        )

    def __repr__(self) -> str:
        table = self.profiles.pivot(index="budget", columns="strategy", values="score")
        shown = table.iloc[np.unique(np.linspace(0, len(table) - 1, 5).round().astype(int))].to_string(
            float_format="{:.4g}".format
        )
        count = len(self._pools.instances)
        head = f"Window sticker: {self.aggregate} {self.metric} over {count} instances, by {self.resource}"
        beyond = self.profiles.loc[self.profiles["extrapolated"], "budget"]
        limit = [f"From a budget of {beyond.min():.3g}, some runs have too few reads."] if len(beyond) else []
        return "\n".join([head, shown, *self.notes, *limit])

    def _evaluate(self, strategies: list[str], rng: np.random.Generator, rerun: Any) -> None:
        pools, count = self._pools, len(self._pools.instances)
        splits = [(np.arange(1), np.arange(1))]
        if count > 1:
            parts = [
                part for _ in range(_ROUNDS) for part in np.array_split(rng.permutation(count), min(_FOLDS, count))
            ]
            splits = [(np.setdiff1d(np.arange(count), part), part) for part in parts]
        else:
            self.notes.append("With one instance nothing is held out, and there is no interval.")
        short, rows, metas = self._wanted > pools.reads, [], []
        for strategy in strategies:
            if strategy == "virtual_best":
                best = self._hindsight()[:, :, None]
                scores, marked = (np.take_along_axis(table, best, 2)[:, :, 0] for table in (self._values, short))
            elif strategy == "fixed" and rerun:
                scores, marked = self._rerun(splits[: max(len(splits) // _ROUNDS, 1)], rng, *rerun)
            elif strategy == "fixed":
                scores, marked = _held_out(self._values, short, splits, self._recorded_choice)
            else:
                taus = np.unique(
                    np.geomspace(self._least, max(self.budgets[-1] / 8, self._least), 4 if strategy == "tpe" else 6)
                )
                values, ran_out = explore(pools, self._space, self.budgets, taus, strategy == "tpe", rng)
                filled = np.where(np.isnan(values), pools.nothing[:, None], values)
                choose = partial(self._choose, filled, ~np.isnan(values))
                scores, marked = _held_out(filled, ran_out, splits, choose)
                usable = _eligible(~np.isnan(values)).any(axis=1) & ~np.isnan(values).all(axis=(1, 2))
                scores[~usable] = np.nan
                metas.append(self._meta_table(strategy, usable, taus, choose(np.arange(count))))
            low, high = (pools.sign * edge for edge in _interval(scores, self.aggregate)[:: pools.sign])
            columns = {
                "score": pools.sign * self._over(scores, axis=1),
                "low": low,
                "high": high,
                "extrapolated": marked.any(axis=1),
            }
            rows.append(pd.DataFrame({"strategy": strategy, "budget": self.budgets, **columns}).dropna(subset="score"))
        self.profiles = pd.concat(rows, ignore_index=True)
        self.meta_parameters = (
            pd.concat(metas, ignore_index=True)
            if metas
            else self._meta_table("", np.zeros(len(self.budgets), bool), np.ones(1), np.zeros(len(self.budgets), int))
        )
        self.parameters = self._parameter_table()

    def _hindsight(self) -> np.ndarray:
        return np.where(self._wanted > 0, _untied(self._values), -np.inf).argmax(axis=2)

    def _choose(self, values: np.ndarray, affordable: np.ndarray, training: np.ndarray) -> np.ndarray:
        """For each budget, the option with the best aggregate on the training instances."""
        # A median often ties, and the mean then decides.
        known = _untied(values[:, training])
        merit = self._over(known, axis=1) + 1e-6 * known.mean(axis=1)
        return np.where(_eligible(affordable[:, training]), merit, -np.inf).argmax(axis=1)

    def _path(self, training: np.ndarray, kind: str | None = None) -> np.ndarray:
        """The fixed strategy's point in the space of settings at each budget, before smoothing."""
        if (kind or self._fixed) == "score":
            return self._space.points[self._choose(self._values, self._wanted, training)]
        return np.array([self._space.average(self._space.points[best]) for best in self._hindsight()[:, training]])

    def _recorded_choice(self, training: np.ndarray) -> np.ndarray:
        if self._fixed == "score":
            return self._choose(self._values, self._wanted, training)
        points = self._space.smooth(self.budgets, self._path(training), self.budgets)
        return np.array([*map(self._space.nearest, points, _eligible(self._wanted[:, training]))])

    def _rerun(
        self,
        splits: list[Any],
        rng: np.random.Generator,
        sampler: Any,
        instances: Any,
        results: pd.DataFrame,
        metric: Any,
    ) -> tuple[np.ndarray, np.ndarray]:
        from qbmlab.benchmark.campaign import as_instances, run_campaign

        problems, names, reads = (
            as_instances(instances),
            self._pools.instances,
            int(np.median(self._pools.reads[self._pools.reads > 0])),
        )
        if lacking := [name for name in names if name not in problems]:
            raise ValueError(f"instances lacks {checks.listing(lacking)}, which results has")
        plans, tables = [], []
        for training, test in splits:
            plans.append(
                [
                    self._space.keywords(point)
                    for point in self._space.smooth(self.budgets, self._path(training), self.budgets)
                ]
            )
            tables.append(
                run_campaign(
                    sampler,
                    {name: problems[name] for name in names[test]},
                    plans[-1],
                    num_reads=reads,
                    seed=int(rng.integers(2**63)),
                )
            )
        # Scored against the same optimum as the rest, even where that was only the best found.
        fresh, old = pd.concat(tables, ignore_index=True), results.rename(columns=str.lower)
        fresh["optimum"] = fresh["optimum"].fillna(fresh["instance"].map(old.groupby("instance")["energy"].min()))
        pools = Pools(
            fresh, [name for name in self._space.names if name in fresh], self.resource, metric or self.metric
        )
        (values, wanted), space = pools.best(self.budgets), Space(pools.settings)
        known = [space.keywords(point) for point in space.points]
        scores, marked = (
            np.tile(self._pools.nothing, (len(self.budgets), 1)),
            np.zeros((len(self.budgets), len(names)), bool),
        )
        for (_, test), plan in zip(splits, plans, strict=True):
            rows = pools.instances.get_indexer(names[test])
            test, rows = test[rows >= 0], rows[rows >= 0]
            for b, k in ((b, known.index(setting)) for b, setting in enumerate(plan) if setting in known):
                scores[b, test], marked[b, test] = values[b, rows, k], wanted[b, rows, k] > pools.reads[rows, k]
        return scores, marked

    def _parameter_table(self) -> pd.DataFrame:
        everyone = np.arange(len(self._pools.instances))
        path = self._path(everyone)
        paths = self._path(everyone, "parameters"), path, self._space.smooth(self.budgets, path, self.budgets)
        settings = [[self._space.keywords(point) for point in points] for points in paths]
        rows = [
            (budget, name, *(each[b].get(name) for each in settings))
            for name in self._space.names
            for b, budget in enumerate(self.budgets)
        ]
        return pd.DataFrame(rows, columns=["budget", "parameter", "virtual_best", "fixed", "smooth"])

    def _meta_table(self, strategy: str, usable: np.ndarray, taus: np.ndarray, best: np.ndarray) -> pd.DataFrame:
        budgets, tau, fraction = (
            self.budgets[usable],
            taus[best[usable] // len(FRACTIONS)],
            FRACTIONS[best[usable] % len(FRACTIONS)],
        )
        table = pd.DataFrame({"strategy": strategy, "budget": budgets, "explore_frac": fraction, "tau": tau})
        if not len(budgets):
            return table.assign(explore_frac_smooth=fraction, tau_smooth=tau)
        return table.assign(
            explore_frac_smooth=smooth_curve(budgets, fraction, budgets),
            tau_smooth=np.exp(smooth_curve(budgets, np.log(tau), budgets)),
        )


def _untied(values: np.ndarray) -> np.ndarray:
    """Where options tie, as when all reach the optimum, the one that was better at the smaller budgets leads."""
    return values + 1e-9 * (np.cumsum(values, axis=0) - values)


def _eligible(affordable: np.ndarray) -> np.ndarray:
    """For each budget, the options that are affordable on the most instances."""
    counts = (affordable > 0).sum(axis=1)
    return counts >= np.maximum(0.9 * counts.max(axis=1, keepdims=True), 1)


def _held_out(
    values: np.ndarray, short: np.ndarray, splits: list[Any], choose: Callable[[np.ndarray], np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """Each instance's value under choices made without it, averaged over the splits that hold it out."""
    totals, marked, times = np.zeros(values.shape[:2]), np.zeros(values.shape[:2], bool), np.zeros(values.shape[1])
    for training, test in splits:
        where = np.arange(len(values))[:, None], test, choose(training)[:, None]
        totals[:, test] += values[where]
        marked[:, test] |= short[where]
        times[test] += 1
    return totals / times, marked


def _interval(scores: np.ndarray, aggregate: str) -> tuple[np.ndarray, np.ndarray]:
    """From the spread between instances, each counted once however many splits held it out."""
    count, tail = scores.shape[1], (1 - _CONFIDENCE) / 2
    if count < 2:
        return np.full(len(scores), np.nan), np.full(len(scores), np.nan)
    if aggregate == "median":
        ordered, outer = np.sort(scores, axis=1), max(int(stats.binom.ppf(tail, count, 0.5)) - 1, 0)
        return ordered[:, outer], ordered[:, -1 - outer]
    reach = stats.t.isf(tail, count - 1) * scores.std(axis=1, ddof=1) / np.sqrt(count)
    return scores.mean(axis=1) - reach, scores.mean(axis=1) + reach
