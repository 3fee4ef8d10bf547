"""Window stickers: what to expect of some solvers on an unseen instance at each budget, and which to use, and how."""

import itertools
from collections.abc import Hashable, Sequence
from functools import partial
from typing import Any, NamedTuple

import dimod
import numpy as np
import pandas as pd

from qbmlab.benchmark.intervals import FEW_INSTANCES, Extremes, mean_interval, quantile_interval
from qbmlab.benchmark.pools import SLACK, Pools, Race
from qbmlab.benchmark.strategies import META_COLUMNS, Scores, Strategies, least_budget, split_instances
from qbmlab.benchmark.worth import Metric
from qbmlab.core import checks
from qbmlab.core.runtime import generator

STRATEGIES = ("virtual_best", "fixed", "random_search", "tpe")
_NUM_BUDGETS = 20
_BUDGETS_SHOWN = 5
_DIFFERENCES = ["solver", "other", "strategy", "budget", "difference", "low", "high", "extrapolated"]


def window_sticker(
    results: pd.DataFrame,
    parameters: Sequence[str] | None = None,
    *,
    budgets: Sequence[float] | None = None,
    resource: str = "resource",
    metric: Metric = None,
    target_gap: float | None = None,
    maximize: bool = False,
    aggregate: str = "mean",
    fixed: str = "score",
    strategies: Sequence[str] = STRATEGIES,
    sampler: dimod.Sampler | None = None,
    instances: Any = None,
    seed: int | None = None,
) -> "Sticker":
    """Performance profiles from a table of reads, such as `run_campaign` returns, or several joined by `pandas.concat`.

    Whatever is chosen is chosen on training instances and scored on others, over ten 80/20 splits. The method is that
    of Bernal Neira et al., "Benchmarking the operation of quantum heuristics and Ising machines" (2024).

    Args:
        results: Needs the columns `instance`, `energy`, the resource of one read, and the `parameters`.
            It may have `solver`, `num_occurrences`, `optimum`, `random_energy`, `status` and `overhead`.
        parameters: The columns that make a setting; by default all the others that look like one.
        budgets: By default, 20 from the cheapest read to as far as the recorded reads go.
        resource: The column that budgets count. "seconds" and "cpu_seconds" also charge the overhead of each call.
        metric: "score" (the default, given `random_energy`), "success", "energy", or a function of the arrays
            (energy, optimum, random_energy) that gives each read's worth, higher being better.
        target_gap: Success is an energy within this share of |optimum| from the optimum. It sets the metric.
        maximize: Whether larger values are better, as for cuts.
        aggregate: "mean" or "median", over instances.
        fixed: "score" picks the best aggregate's setting. "parameters" averages each instance's best, and smooths.
        sampler, instances: With these, one solver's fixed strategy is smoothed and really run at its smoothed
            settings. Otherwise the nearest recorded setting stands in.
        strategies: Which of them to score.
        seed: For the splits, the searches and the intervals.

    >>> reads = pd.DataFrame({"instance": [0, 0, 1, 1], "solver": list("abab"), "energy": [-3, -2, -5, -5]})
    >>> choice = window_sticker(reads.assign(resource=1), metric="success").choose(1)
    >>> choice.solver, choice.num_reads, choice.score
    ('a', 1, 1.0)
    """
    checks.choice("aggregate", aggregate, ("mean", "median"))
    checks.choice("fixed", fixed, ("score", "parameters"))
    chosen = [checks.choice("each of strategies", name, STRATEGIES) for name in strategies]
    if not chosen:
        raise ValueError(f"strategies must have at least one of {checks.listing(STRATEGIES)}")
    if (sampler is None) != (instances is None):
        raise ValueError("rerunning needs both sampler and instances")
    as_race = partial(Race.of, metric=metric, target_gap=target_gap, maximize=maximize)
    race = as_race(results, parameters, resource, may_use_seconds=budgets is None)
    if sampler is not None and (len(race.pools) > 1 or maximize):
        raise ValueError("rerunning with a sampler needs the results of that one solver, which minimises")

    rng = generator(seed)
    rounds = split_instances(len(race.instances), rng)
    splits = list(itertools.chain(*rounds))
    all_budgets = _budgets(race, budgets)
    solvers, shown = {}, []
    for name, pools in race.pools.items():
        least = least_budget(pools)
        own = all_budgets[all_budgets * SLACK >= least]
        if len(own):
            shown.append(name)
        else:
            race.notes.append(f"None of these budgets buys an answer from {name}.")
        if least < np.inf:  # `choose` may be asked for more
            solvers[name] = Strategies(pools, own if len(own) else np.array([least]), splits, aggregate, fixed)
        if not pools.was_run.all():
            race.notes.append(f"{name} was not run on {(~pools.was_run).sum()} instances, which count as no answer.")

    scores, metas = {}, []
    for name, strategy in itertools.product(shown, chosen):
        solver = solvers[name]
        if strategy == "virtual_best":
            scores[name, strategy] = solver.virtual_best()
        elif strategy == "fixed" and sampler is None:
            scores[name, strategy] = solver.fixed()
        elif strategy == "fixed":
            from qbmlab.benchmark.rerun import rerun_fixed

            read = partial(as_race, resource=race.resource, may_use_seconds=False)
            scores[name, strategy] = rerun_fixed(race, solver, rounds[0], sampler, instances, read, rng)
        else:
            scores[name, strategy], meta = solver.searched(strategy, rng)
            metas.append(meta.assign(solver=name))
    return Sticker(race, all_budgets, solvers, scores, metas, aggregate, is_rerun=sampler is not None)


def _budgets(race: Race, given: Sequence[float] | None) -> np.ndarray:
    least = min(map(least_budget, race.pools.values()))
    if given is None:
        return np.unique(np.geomspace(least, max(least, *map(_recorded_budget, race.pools.values())), _NUM_BUDGETS))
    budgets = np.unique(checks.table("budgets", given, (np.size(given),)))
    if not (budgets * SLACK >= least).any():
        raise ValueError(f"no budget buys a read on the usual instances; that takes {least:.3g}")
    return budgets[budgets * SLACK >= least]


def _recorded_budget(pools: Pools) -> float:
    """What a usual run cost."""
    if not pools.has_answers.any():
        return 0.0
    overheads, totals, costs = (
        part[pools.has_answers] for part in (pools.reads.overheads, pools.reads.totals, pools.reads.costs)
    )
    return max(float(np.median(overheads + totals * costs)), least_budget(pools))


class Choice(NamedTuple):
    """What to run for a budget, and the `score` to expect on unseen instances, with its 95% interval."""

    solver: Hashable
    setting: dict[str, Any]
    num_reads: int
    score: float
    low: float
    high: float
    extrapolated: bool  # whether the budget buys more reads than were recorded; the score is then too poor


class Sticker:
    """What `window_sticker` found.

    Attributes:
        profiles: For each `solver`, `strategy` and `budget`, the `score` with a 95% interval from `low` to `high`.
            `extrapolated` marks where some run had fewer reads than the budget buys; the score is then too poor.
            "virtual_best" picks each instance's setting in hindsight, so it is a bound on any one setting.
        differences: The same for the score of a `solver` less that of an `other`, paired by instance.
        parameters: By `solver`, `budget` and `parameter`: the `virtual_best` average, the `fixed` choice, and its
            `smooth` fit.
        meta_parameters: By `solver`, `strategy` and `budget`: the best `explore_frac` and `tau`, and their smooth fits.
        notes: What stood in for anything missing, and what was left out.
    """

    def __init__(
        self,
        race: Race,
        budgets: np.ndarray,
        solvers: dict[Hashable, Strategies],
        scores: dict[tuple[Hashable, str], Scores],
        metas: list[pd.DataFrame],
        aggregate: str,
        *,
        is_rerun: bool,
    ) -> None:
        self._race = race
        self._solvers = solvers
        self._is_rerun = is_rerun
        self._runners_up = {
            name: race.worth.nothing if race.worth.metric == "success" else solver.pools.runners_up(race.worth.most)
            for name, solver in solvers.items()
        }
        self.budgets = budgets
        self.solvers = list(dict.fromkeys(name for name, _ in scores))
        self.resource = race.resource
        self.metric = race.worth.metric
        self.aggregate = aggregate
        self.notes = race.notes
        if len(race.instances) == 1:
            self.notes.append("With one instance nothing is held out, and there is no interval.")
        elif len(race.instances) < FEW_INSTANCES:
            self.notes.append(
                f"{len(race.instances)} instances are too few for a reliable interval; use {FEW_INSTANCES} or more."
            )

        profiles = [
            self._profile(name, solvers[name].budgets, found).assign(strategy=strategy)
            for (name, strategy), found in scores.items()
        ]
        self.profiles = _joined(profiles, ["solver", "strategy", "budget", "score", "low", "high", "extrapolated"])
        pairs = [(one, other) for one, other in itertools.permutations(scores, 2) if one[1] == other[1]]
        differences = [
            self._difference(one[0], other[0], scores[one], scores[other]).assign(strategy=one[1])
            for one, other in pairs
        ]
        self.differences = _joined(differences, _DIFFERENCES)
        self.meta_parameters = _joined(metas, ["solver", *META_COLUMNS])
        parameters = [solvers[name].parameter_table().assign(solver=name) for name in self.solvers]
        self.parameters = _joined(parameters, ["solver", "budget", "parameter", "virtual_best", "fixed", "smooth"])

    @property
    def main_strategy(self) -> str:
        """By which several solvers are shown."""
        strategies = self.profiles["strategy"]
        return "fixed" if (strategies == "fixed").any() else strategies.iloc[0]

    def choices(self, budget: float) -> list[Choice]:
        """Each solver's fixed strategy at exactly this budget, best first, with a setting chosen on all instances."""
        budget = checks.number("budget", budget, minimum=0, strict=True)
        leasts = {name: least_budget(solver.pools) for name, solver in self._solvers.items()}
        found = [self._choice(name, budget) for name, least in leasts.items() if budget * SLACK >= least]
        if not found:
            raise ValueError(f"no setting fits a budget of {budget:g}; the cheapest needs {min(leasts.values()):.3g}")
        return sorted(found, key=lambda choice: -self._race.worth.sign * choice.score)

    def choose(self, budget: float) -> Choice:
        """The solver, its setting and the number of reads that do best for this budget."""
        return self.choices(budget)[0]

    def recommend(self, budget: float) -> dict[str, Any]:
        """The keywords of `choose(budget)`."""
        return self.choose(budget).setting

    def __repr__(self) -> str:
        rows, columns = self.profiles, "strategy"
        count = len(self._race.instances)
        head = f"Window sticker: {self.aggregate} {self.metric} over {count} instances, by {self.resource}"
        if len(self.solvers) > 1:
            rows, columns = rows[rows["strategy"] == self.main_strategy], "solver"
            head += f"; {self.main_strategy} strategy"
        table = rows.pivot(index="budget", columns=columns, values="score")
        shown = table.iloc[np.unique(np.linspace(0, len(table) - 1, _BUDGETS_SHOWN).round().astype(int))]
        shown = shown.rename(index="{:.4g}".format)
        beyond = rows.loc[rows["extrapolated"], "budget"]
        limit = [f"From a budget of {beyond.min():.3g}, some runs have too few reads."] if len(beyond) else []
        return "\n".join([head, shown.to_string(float_format="{:.4g}".format, na_rep=""), *self.notes, *limit])

    def _choice(self, name: Hashable, budget: float) -> Choice:
        solver = self._solvers[name].including(budget)
        place = int(solver.budgets.searchsorted(budget))
        recorded = solver.recorded_choice(solver.everyone)[place]
        point = solver.smooth_path(solver.everyone)[place] if self._is_rerun else solver.space.points[recorded]
        reads = solver.pools.affordable(budget)[:, recorded]
        row = self._profile(name, solver.budgets, solver.fixed()).iloc[place]
        score, low, high = (float(row[column]) for column in ("score", "low", "high"))
        num_reads = int(np.quantile(reads[reads > 0], 0.5, method="lower"))
        return Choice(name, solver.space.keywords(point), num_reads, score, low, high, bool(row["extrapolated"]))

    def _profile(self, name: Hashable, budgets: np.ndarray, scores: Scores) -> pd.DataFrame:
        values = scores.values
        least = np.minimum(self._race.worth.least, values.min(axis=1))
        most = self._race.worth.most
        good = most if self.metric == "success" else -np.inf
        summary = self._summary(values, Extremes(self._runners_up[name].min(), good, least, most))
        marked = scores.lacks_reads.any(axis=1)
        return summary.assign(solver=name, budget=budgets, extrapolated=marked).dropna(subset="score")

    def _difference(self, name: Hashable, other: Hashable, ours: Scores, theirs: Scores) -> pd.DataFrame:
        count = min(len(ours.values), len(theirs.values))  # each has the budgets from its own least one up
        first, second = ours.values[-count:], theirs.values[-count:]
        worth = self._race.worth
        span = worth.most - np.minimum(worth.least, np.minimum(first, second).min(axis=1))
        bad = (self._runners_up[name] - second).min(axis=1)
        good = (first - self._runners_up[other]).max(axis=1)
        summary = self._summary(first - second, Extremes(bad, good, -span, span)).rename(
            columns={"score": "difference"}
        )
        marked = (ours.lacks_reads[-count:] | theirs.lacks_reads[-count:]).any(axis=1)
        labels = {"solver": name, "other": other, "budget": self.budgets[-count:], "extrapolated": marked}
        return summary.assign(**labels).dropna(subset="difference")

    def _summary(self, values: np.ndarray, extremes: Extremes) -> pd.DataFrame:
        """Each instance counts once, however many splits held it out."""
        if self.aggregate == "mean":
            centre = values.mean(axis=1)
            low, high = mean_interval(values, extremes)
        else:
            centre = np.median(values, axis=1)
            low, high = quantile_interval(values, 0.5, -np.inf, np.inf)
            widest = extremes.ends(values)
            low, high = np.maximum(low, widest[0]), np.minimum(high, widest[1])
        if values.shape[1] == 1:
            low = high = np.full(len(values), np.nan)
        if self._race.worth.sign < 0:
            centre, low, high = -centre, -high, -low
        return pd.DataFrame({"score": centre, "low": low, "high": high})


def _joined(tables: list[pd.DataFrame], columns: list[str]) -> pd.DataFrame:
    filled = [table for table in tables if len(table)]
    return pd.concat(filled, ignore_index=True)[columns] if filled else pd.DataFrame(columns=columns)
