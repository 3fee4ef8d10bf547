"""A table of reads as one pool for each instance and setting, from which any budget's best follows in closed form."""

import math
import reprlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from qbmlab.benchmark.metrics import performance_score, reaches
from qbmlab.benchmark.runs import COLUMNS
from qbmlab.core import checks
from qbmlab.core.lanes import inlined, kernel


class Pools:
    """Pool (i, k) has the distinct values `values[starts[i, k]:stops[i, k]]`, best first, with their `counts`.

    Higher values are better. `costs` is for one read and `overheads` for one call; a missing pool costs ∞.
    """

    def __init__(
        self, results: Any, parameters: Sequence[str] | None, resource: str, metric: str | Callable[..., Any] | None
    ) -> None:
        table = _tidy(results, resource, [] if parameters is None else parameters)
        self.parameters = (
            [name for name in table if name not in {*COLUMNS, resource}] if parameters is None else list(parameters)
        )
        if "solver" in table and "solver" not in self.parameters and table["solver"].nunique() > 1:
            raise ValueError(
                "results has several solvers; make a sticker for each, or list 'solver' among the parameters"
            )
        self.notes: list[str] = []
        if (
            "status" in table
            and (failed := table["status"].str.startswith("failed", na=False) & table["energy"].isna()).any()
        ):
            self.notes.append(f"{failed.sum()} failed runs count as no answer.")
            table = table[~failed]
        for name in ("energy", resource, "num_occurrences"):
            if (bad := ~np.isfinite(table[name]) | ((table[name] < 0) & (name != "energy"))).any():
                raise ValueError(
                    f"the column {name!r} needs finite{'' if name == 'energy' else ', non-negative'} numbers, "
                    f"but row {bad.idxmax()} has {table[name][bad].iloc[0]}"
                )
        table = table[table["num_occurrences"] > 0]
        if table.empty:
            raise ValueError("results has no reads")
        instance, self.instances = pd.factorize(table["instance"], use_na_sentinel=False)
        setting = (
            table.groupby(self.parameters, sort=False, dropna=False).ngroup().to_numpy()
            if self.parameters
            else np.zeros(len(table), int)
        )
        firsts = table[self.parameters].iloc[np.unique(setting, return_index=True)[1]]
        self.settings = firsts.reset_index(drop=True)
        self.metric, values = self._values(table, instance, metric)
        self.sign = -1 if self.metric == "energy" else 1

        shape = len(self.instances), len(self.settings)
        checks.fits_in_memory(
            f"{shape[0]} instances × {shape[1]} settings", 2000 * math.prod(shape), "list only the real parameters"
        )
        pool, counts = instance * shape[1] + setting, table["num_occurrences"].to_numpy(np.int64)
        order = np.lexsort((-values, pool))
        self.values, self.counts = values[order], counts[order]
        edges = pool[order].searchsorted(np.arange(math.prod(shape) + 1))
        self.starts, self.stops = edges[:-1].reshape(shape), edges[1:].reshape(shape)
        self.reads = np.bincount(pool, counts, math.prod(shape)).reshape(shape).astype(np.int64)

        def mean_of(column: Any) -> np.ndarray:
            return np.bincount(pool, counts * np.asarray(column, float), self.reads.size).reshape(shape) / np.maximum(
                self.reads, 1
            )

        self.costs = np.where(self.reads > 0, mean_of(table[resource]), np.inf)
        if (self.costs == 0).any():
            raise ValueError(f"the column {resource!r} must be above 0, or a read would be free")
        self.overheads = (
            mean_of(table["overhead"].fillna(0)) if resource == "seconds" and "overhead" in table else np.zeros(shape)
        )
        # What a solver that gives no answer is worth: a random guess, or else the worst read.
        self.nothing = (
            np.zeros(shape[0])
            if self.metric in ("score", "success")
            else pd.Series(values).groupby(instance).min().to_numpy()
        )

    def _values(self, table: pd.DataFrame, instance: np.ndarray, metric: Any) -> tuple[str, np.ndarray]:
        energy, found = table["energy"].to_numpy(), table["energy"].groupby(instance).transform("min").to_numpy()
        optimum, random = (
            table[name].groupby(instance).transform("first").to_numpy()
            if name in table
            else np.full(len(table), np.nan)
            for name in ("optimum", "random_energy")
        )
        if metric is None:
            metric = "energy" if np.isnan(random).all() else "score"
        if metric != "energy":
            if (unknown := np.isnan(optimum)).any():
                self.notes.append(
                    f"The optimum of {len(set(instance[unknown]))} instances is unknown: using the best energy found."
                )
            if (beaten := ~unknown & ~reaches(optimum, found)).any():
                self.notes.append(
                    f"{len(set(instance[beaten]))} stated optima were beaten: using the best energy found."
                )
            optimum = np.fmin(optimum, found)
        if callable(metric):
            values = np.asarray(metric(energy, optimum, random), float)
            if values.shape != energy.shape or not np.isfinite(values).all():
                raise ValueError("metric must return one finite number for each energy")
            return getattr(metric, "__name__", "metric").strip("<>"), values
        if checks.choice("metric", metric, ("score", "success", "energy")) == "score" and np.isnan(random).any():
            raise ValueError(
                "the score needs a column random_energy, the mean energy of uniform states; or use metric='energy'"
            )
        if metric == "score":
            return metric, performance_score(energy, optimum, random)
        return metric, -energy if metric == "energy" else 1.0 * reaches(energy, optimum)

    def affordable(self, budget: float | np.ndarray) -> np.ndarray:
        """How many reads each pool could have for `budget`."""
        return np.clip((budget * (1 + 1e-9) - self.overheads) / self.costs, 0, 1e18).astype(np.int64)

    def best(self, budgets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """(budgets, instances, settings): the expected best value, and how many reads it is the best of."""
        wanted = self.affordable(np.asarray(budgets)[:, None, None])
        out = np.empty(wanted.shape)
        _best(self.values, self.counts, self.starts, self.stops, self.reads, wanted, self.nothing, out)
        return out, wanted


def _tidy(results: Any, resource: str, parameters: Sequence[str]) -> pd.DataFrame:
    if not isinstance(results, pd.DataFrame) or isinstance(parameters, str):
        raise ValueError(
            f"results must be a DataFrame and parameters a list, got {reprlib.repr(results)} and {parameters!r}"
        )
    known = {name.lower(): name for name in (*COLUMNS, resource, *parameters)}
    table = results.loc[:, ~results.columns.astype(str).str.startswith("Unnamed: ")]  # the index of a saved CSV
    table = table.dropna(how="all").rename(columns=lambda name: known.get(str(name).strip().lower(), name))
    for name in ("instance", "energy", resource, *parameters):
        if list(table.columns).count(name) != 1:
            raise ValueError(
                f"results needs one column {name!r}; its columns are {checks.listing(list(results.columns))}"
            )
    table = table.assign(num_occurrences=table.get("num_occurrences", 1))
    for name in table.columns.intersection(
        ["energy", resource, "num_occurrences", "overhead", "optimum", "random_energy"]
    ):
        numbers = pd.to_numeric(table[name], errors="coerce").astype(float)
        if (bad := numbers.isna() & table[name].notna()).any():
            raise ValueError(
                f"the column {name!r} needs numbers, but row {bad.idxmax()} has {table[name][bad].iloc[0]!r}"
            )
        table[name] = numbers
    return table.astype({"status": "str"}) if "status" in table else table


@inlined
def best_of(values: np.ndarray, counts: np.ndarray, total: int, wanted: int, at_least: float) -> float:
    """The mean best of `at_least` and `wanted` reads drawn without replacement, which is unbiased for fresh reads."""
    wanted, missed, result = min(wanted, total), 1.0, 0.0
    for k in range(len(values)):
        if values[k] <= at_least or missed < 1e-12 or wanted == 0:
            break
        left, still = total - counts[k], 0.0
        if left >= wanted and counts[k] < 8:
            still = missed
            for taken in range(counts[k]):
                still *= 1 - wanted / (total - taken)
        elif left >= wanted:
            still = missed * math.exp(
                math.lgamma(left + 1)
                - math.lgamma(left - wanted + 1)
                - math.lgamma(total + 1)
                + math.lgamma(total - wanted + 1)
            )
        result += (missed - still) * values[k]
        missed, total = still, left
    return result + missed * at_least


@kernel
def _best(
    values: np.ndarray,
    counts: np.ndarray,
    starts: np.ndarray,
    stops: np.ndarray,
    reads: np.ndarray,
    wanted: np.ndarray,
    nothing: np.ndarray,
    out: np.ndarray,
) -> None:
    for b in range(out.shape[0]):
        for i in range(out.shape[1]):
            for k in range(out.shape[2]):
                start, stop = starts[i, k], stops[i, k]
                floor = values[stop - 1] if wanted[b, i, k] else nothing[i]
                out[b, i, k] = best_of(values[start:stop], counts[start:stop], reads[i, k], wanted[b, i, k], floor)
