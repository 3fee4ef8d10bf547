"""The fixed strategy at smoothed settings, which no run has had and so must be run."""

from collections.abc import Callable
from typing import Any

import dimod
import numpy as np
import pandas as pd

from qbmlab.benchmark.campaign import as_instances, run_campaign
from qbmlab.benchmark.pools import Race
from qbmlab.benchmark.settings import Space
from qbmlab.benchmark.strategies import InstanceSplit, Scores, Strategies
from qbmlab.core import checks


def rerun_fixed(
    race: Race,
    solver: Strategies,
    folds: list[InstanceSplit],
    sampler: dimod.Sampler,
    instances: Any,
    as_race: Callable[[pd.DataFrame, list[str]], Race],
    rng: np.random.Generator,
) -> Scores:
    """Each fold's test instances get the settings that its training instances give. `as_race` reads the new table."""
    problems, names = as_instances(instances), race.instances
    if lacking := [name for name in names if name not in problems]:
        raise ValueError(f"instances lacks {checks.listing(lacking)}, which results has")
    num_reads = int(np.median(solver.pools.reads.totals[solver.pools.has_answers]))
    plans = [[solver.space.keywords(point) for point in solver.smooth_path(fold.training)] for fold in folds]
    tables = []
    for fold, plan in zip(folds, plans, strict=True):
        tested = {name: problems[name] for name in names[fold.test]}
        tables.append(run_campaign(sampler, tested, plan, num_reads=num_reads, seed=int(rng.integers(2**63))))
    table = pd.concat(tables, ignore_index=True)
    # Scored against the same optimum as the rest, even where that was only the best found.
    table["optimum"] = race.worth.best[names.get_indexer(table["instance"])]
    fresh = as_race(table, [name for name in solver.space.names if name in table])
    (pools,) = fresh.pools.values()
    values, wanted = pools.best(solver.budgets)
    lacks_reads = pools.lacks(wanted)
    space = Space(pools.settings)
    settings = [space.keywords(point) for point in space.points]
    shape = len(solver.budgets), len(names)
    scores = Scores(np.empty(shape), np.empty(shape, bool))
    for fold, plan in zip(folds, plans, strict=True):
        rows = fresh.instances.get_indexer(names[fold.test])
        for budget, setting in enumerate(map(settings.index, plan)):
            scores.values[budget, fold.test] = values[budget, rows, setting]
            scores.lacks_reads[budget, fold.test] = lacks_reads[budget, rows, setting]
    return scores
