"""Running a sampler over instances and settings, on this machine's cores or on a cluster."""

import contextlib
import itertools
import pickle
import reprlib
import warnings
from collections.abc import Hashable, Mapping
from typing import Any

import dimod
import pandas as pd

from qbmlab.benchmark.archive import Archive, Run, describe_instance, digest, plain, to_table
from qbmlab.benchmark.runs import COLUMNS, Job
from qbmlab.benchmark.workers import run_jobs
from qbmlab.core import checks
from qbmlab.core.progress import Progress
from qbmlab.core.runtime import generator
from qbmlab.core.store import PathLike, encode
from qbmlab.problems.instance import Instance
from qbmlab.samplers import hardware

_USUAL_READS = 1000
_RESERVED = {"num_reads", "seed", *COLUMNS}


def run_campaign(
    sampler: dimod.Sampler,
    instances: Any,
    settings: Any = ({},),
    *,
    num_reads: int | None = None,
    budget: float | None = None,
    timeout: float | None = None,
    store: PathLike | None = None,
    same_solver: bool = False,
    executor: Any = None,
    solver: str | None = None,
    seed: int | None = None,
) -> pd.DataFrame:
    """Run any dimod sampler on every instance with every setting, one thread a run.

    Args:
        sampler: The solver.
        instances: A list, or a mapping from names, of Instances or models.
        settings: A list of keyword dicts, or a dict of lists for their whole grid. See `draw_settings`.
        num_reads: Of each run: 1,000, or one for a hybrid solver, whose every read is a job.
        budget: Take only as many reads as this much resource buys: at least one, and at most `num_reads`.
        timeout: Seconds for one run, with all its reads and any compiling. A run that takes longer has failed.
        store: A folder that gets each run as it ends. Running again does only what is missing or failed.
        same_solver: Your word that the store's runs are this solver's, if its code or options have changed in a way
            that does not matter, or the store is too old to tell.
        executor: A Dask `Client` or any `concurrent.futures` executor; by default, a process for each core.
        solver: The name in the table; by default the sampler's class.
        seed: From which each run's own is derived.

    Returns a row for each distinct energy of each run. `seconds`, `cpu_seconds` and `resource` are for one read, and
    the overheads for one call. The resource is the sampler's `info["resource"]`, or else its sweeps, or else NaN.
    A run that fails has the reason in `status`, and a warning counts them.

    Example:
        >>> import concurrent.futures, qbmlab as ql
        >>> problems = [ql.wishart(8, seed=0)]
        >>> with concurrent.futures.ThreadPoolExecutor(1) as here:
        ...     results = ql.run_campaign(ql.Neal(), problems, {"num_sweeps": [10, 100]}, num_reads=20, executor=here)
        >>> results["resource"].unique().tolist()
        [10.0, 100.0]

    References:
        Bernal Neira et al., Benchmarking the operation of quantum heuristics and Ising machines, arXiv:2402.10255.
    """
    checks.sampler(sampler)
    problems, grid = as_instances(instances), _as_settings(settings, sampler)
    if num_reads is None:
        num_reads = 1 if hardware.is_remote(sampler) and "num_reads" not in sampler.parameters else _USUAL_READS
    num_reads = checks.integer("num_reads", num_reads)
    solver = str(solver or type(sampler).__name__)
    budget = None if budget is None else checks.number("budget", budget, minimum=0, strict=True)
    timeout = None if timeout is None else checks.number("timeout", timeout, minimum=0, strict=True)
    facts = {name: describe_instance(problem) for name, problem in problems.items()}
    archive = None if store is None else Archive(store)
    if seed is None:
        seed = archive.manifest["seed"] if archive and archive.manifest else int(generator(None).integers(2**63))
    seed = checks.integer("seed", seed, minimum=0)
    if archive:
        terms = {"solver": solver, "seed": seed, "num_reads": num_reads, "budget": budget}
        archive.claim(sampler, terms, facts, same_solver=same_solver)

    packed = {name: pickle.dumps(problem.bqm.copy()) for name, problem in problems.items()}
    shown = [{keyword: plain(value) for keyword, value in setting.items()} for setting in grid]
    labels, jobs, runs = {}, {}, {}
    for name, (setting, label) in itertools.product(problems, zip(grid, shown, strict=True)):
        key = digest([encode(name), {keyword: encode(value) for keyword, value in label.items()}])
        labels[key] = name, label
        saved = archive.read(key) if archive else None
        if saved and saved.outcome.status == "ok":
            runs[key] = Run(name, label, saved.outcome)
        else:
            jobs[key] = Job(sampler, packed[name], setting, num_reads, budget, int(digest([seed, key]), 16))
    with Progress("Campaign", len(jobs)) as progress, contextlib.ExitStack() as at_the_end:
        if archive and jobs:
            at_the_end.callback(archive.recognise, sampler)
        for key, outcome in at_the_end.enter_context(contextlib.closing(run_jobs(jobs, executor, timeout, progress))):
            runs[key] = Run(*labels[key], outcome)
            if archive:
                archive.write(key, runs[key])
            progress.advance()
    if failures := [run.outcome.status for run in runs.values() if run.outcome.status != "ok"]:
        warnings.warn(
            f"{len(failures)} of {len(runs)} runs failed; see the column status. One {failures[0]}", stacklevel=2
        )
    return to_table(solver, facts, [runs[key] for key in labels])


def as_instances(instances: Any) -> dict[Hashable, Instance]:
    if isinstance(instances, Instance) or hasattr(instances, "vartype"):
        instances = [instances]
    named = instances.items() if isinstance(instances, Mapping) else enumerate(instances)
    found = {plain(name): each if isinstance(each, Instance) else Instance(each) for name, each in named}
    if not found:
        raise ValueError("instances must not be empty")
    return found


def _as_settings(settings: Any, sampler: dimod.Sampler) -> list[dict[str, Any]]:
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
        if keyword not in hardware.keywords(sampler):
            raise TypeError(
                f"settings has {keyword!r}, but {type(sampler).__name__} takes {checks.listing(sampler.parameters)}"
            )
    return [dict(setting) for setting in grid]
