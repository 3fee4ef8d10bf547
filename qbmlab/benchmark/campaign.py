"""Running a sampler over instances and settings, on this machine's cores or on a cluster."""

import itertools
import pickle
import reprlib
import warnings
from collections.abc import Hashable, Iterator, Mapping
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Executor, ThreadPoolExecutor, wait
from typing import Any

import cloudpickle
import loky
import pandas as pd

from qbmlab.benchmark.archive import Archive, describe_instance, describe_sampler, digest, plain, to_table
from qbmlab.benchmark.runs import COLUMNS, Job, Outcome, perform
from qbmlab.core import checks
from qbmlab.core.progress import Progress
from qbmlab.core.runtime import generator, num_threads
from qbmlab.core.store import PathLike, encode
from qbmlab.problems.instance import Instance

_RESERVED = {"num_reads", "seed", *COLUMNS}
_SENT_AHEAD = 2000


def run_campaign(
    sampler: Any,
    instances: Any,
    settings: Any = ({},),
    *,
    num_reads: int = 1000,
    budget: float | None = None,
    store: PathLike | None = None,
    executor: Any = None,
    solver: str | None = None,
    seed: int | None = None,
) -> pd.DataFrame:
    """Run any dimod sampler on every instance with every setting, one thread a run.

    Args:
        instances: A list, or a mapping from names, of Instances or models.
        settings: A list of keyword dicts, or a dict of lists for their whole grid. See `draw_settings`.
        budget: Take only as many reads as this much resource buys: at least one, and at most `num_reads`.
        store: A folder that gets each run as it ends. Running again does only what is missing or failed.
        executor: A Dask `Client` or any `concurrent.futures` executor; by default, a process for each core.
        solver: The name in the table; by default the sampler's class.

    Returns a row for each distinct energy of each run. `seconds` and `resource` are for one read, and `overhead`
    for one call. The resource is the sampler's `info["resource"]`, or else the setting's `num_sweeps`, or else 1.
    A run that fails has the reason in `status`, and a warning counts them.
    """
    checks.sampler(sampler)
    problems, grid = as_instances(instances), _as_settings(settings, sampler)
    num_reads, solver = checks.integer("num_reads", num_reads), str(solver or type(sampler).__name__)
    budget = None if budget is None else checks.number("budget", budget, minimum=0, strict=True)
    facts = {name: describe_instance(problem) for name, problem in problems.items()}
    archive = None if store is None else Archive(store)
    if seed is None:
        seed = archive.manifest["seed"] if archive and archive.manifest else int(generator(None).integers(2**63))
    seed = checks.integer("seed", seed, minimum=0)
    if archive:
        archive.claim(
            {
                "sampler": describe_sampler(sampler),
                "solver": solver,
                "seed": seed,
                "num_reads": num_reads,
                "budget": budget,
            },
            facts,
        )

    packed = {name: pickle.dumps(problem.bqm.copy()) for name, problem in problems.items()}
    labels, jobs, outcomes = {}, {}, {}
    for name, setting in itertools.product(problems, grid):
        shown = {keyword: plain(value) for keyword, value in setting.items()}
        key = digest([encode(name), {keyword: encode(value) for keyword, value in shown.items()}])
        labels[key], saved = (name, shown), archive.read(key) if archive else None
        if saved and saved[2].status == "ok":
            outcomes[key] = saved[2]
        else:
            jobs[key] = Job(sampler, packed[name], setting, num_reads, budget, int(digest([seed, key]), 16))
    with Progress("Campaign", len(jobs)) as progress:
        for key, outcome in (
            _on_cores(jobs, progress) if executor is None else _on(_as_executor(executor), jobs, _SENT_AHEAD, progress)
        ):
            outcomes[key] = outcome
            if archive:
                archive.write(key, *labels[key], outcome)
            progress.advance()
    if failures := [outcome.status for outcome in outcomes.values() if outcome.status != "ok"]:
        warnings.warn(
            f"{len(failures)} of {len(labels)} runs failed; see the column status. One {failures[0]}", stacklevel=2
        )
    return to_table(solver, facts, [(*labels[key], outcomes[key]) for key in labels])


def as_instances(instances: Any) -> dict[Hashable, Instance]:
    if isinstance(instances, Instance) or hasattr(instances, "vartype"):
        instances = [instances]
    named = instances.items() if isinstance(instances, Mapping) else enumerate(instances)
    found = {plain(name): each if isinstance(each, Instance) else Instance(each) for name, each in named}
    if not found:
        raise ValueError("instances must not be empty")
    return found


def _as_settings(settings: Any, sampler: Any) -> list[dict[str, Any]]:
    if isinstance(settings, Mapping):
        lists = (
            values if hasattr(values, "__len__") and not isinstance(values, str) else [values]
            for values in settings.values()
        )
        settings = [dict(zip(settings, values, strict=True)) for values in itertools.product(*lists)]
    grid = list(settings)
    if not grid or not all(isinstance(setting, Mapping) for setting in grid):
        raise ValueError(f"settings must be a list of keyword dicts, or a dict of lists; got {reprlib.repr(settings)}")
    for keyword in {keyword for setting in grid for keyword in setting}:
        if keyword in _RESERVED:
            raise ValueError(f"settings must not set {keyword!r}, which is the campaign's own")
        if keyword not in sampler.parameters:
            raise TypeError(
                f"settings has {keyword!r}, but {type(sampler).__name__} takes {checks.listing(sampler.parameters)}"
            )
    return [dict(setting) for setting in grid]


def _as_executor(executor: Any) -> Executor:
    if hasattr(executor, "get_executor"):
        return executor.get_executor(pure=False)
    if not hasattr(executor, "submit"):
        raise ValueError(
            f"executor must be a Dask Client or a concurrent.futures executor, got {reprlib.repr(executor)}"
        )
    return executor


def _on(executor: Executor, jobs: dict[str, Job], ahead: int, progress: Progress) -> Iterator[tuple[str, Outcome]]:
    waiting, running = iter(jobs.items()), dict[Any, str]()
    try:
        while True:
            running |= {
                executor.submit(perform, job): key for key, job in itertools.islice(waiting, ahead - len(running))
            }
            if not running:
                return
            finished = wait(running, 0.5, FIRST_COMPLETED).done
            progress.advance(0)
            for future in sorted(finished, key=lambda future: future.exception() is not None):
                key, error = running.pop(future), future.exception()
                if isinstance(error, BrokenExecutor):
                    raise error
                yield key, future.result() if error is None else Outcome.failed(error)
    finally:
        for future in running:
            future.cancel()


def _on_cores(jobs: dict[str, Job], progress: Progress) -> Iterator[tuple[str, Outcome]]:
    try:
        cloudpickle.dumps(next(iter(jobs.values()), None))
    except (pickle.PicklingError, TypeError):  # such as a sampler that holds a connection
        with ThreadPoolExecutor(1) as here:
            yield from _on(here, jobs, 1, progress)
        return
    left, workers, suspects = dict(jobs), num_threads(), 0
    while left:
        # After a worker dies, the runs that were under way go one at a time, to find which of them kills it.
        batch, pool = (
            dict(itertools.islice(left.items(), 1 if suspects else None)),
            loky.get_reusable_executor(workers, timeout=20),
        )
        try:
            for key, outcome in _on(pool, batch, 2 * workers, progress):
                del left[key]
                yield key, outcome
        except BrokenExecutor as error:
            if not suspects:
                suspects = 2 * workers + 1
            else:
                key = next(iter(batch))
                del left[key]
                yield key, Outcome.failed(error)
        except BaseException:
            pool.shutdown(wait=False, kill_workers=True)
            raise
        suspects = max(suspects - 1, 0)
