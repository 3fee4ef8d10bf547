"""One run of a campaign: a sampler on an instance with a setting, timed fairly."""

import inspect
import math
import os
import pickle
import sys
import time
from collections.abc import Mapping
from numbers import Real
from typing import Any, NamedTuple

import dimod
import numpy as np

from qbmlab.core import checks
from qbmlab.core.model import Model, index_of, read_model
from qbmlab.core.progress import reported_to
from qbmlab.core.runtime import serial_libraries, threads
from qbmlab.montecarlo.couplings import energies
from qbmlab.samplers import hardware

COSTS = "seconds", "resource", "overhead", "cpu_seconds", "cpu_overhead"
TIMES = {"seconds": "overhead", "cpu_seconds": "cpu_overhead"}  # of a read, and of its call
# Those of a table of results, beside its parameters.
COLUMNS = (
    "solver",
    "instance",
    "num_variables",
    "status",
    "energy",
    "num_occurrences",
    *COSTS,
    "optimum",
    "random_energy",
)
_NEALS_SWEEPS = 1000  # its default, which its signature does not show
_LEAST_SHARE = 0.25  # of a call's time that is put down to its reads
_LONGEST_STATUS = 500
_MICROSECOND = 1e-6


class Job(NamedTuple):
    sampler: dimod.Sampler
    model: bytes  # pickled here, since the cloudpickle that carries jobs to workers cannot take a dimod model
    setting: dict[str, Any]
    num_reads: int
    budget: float | None
    seed: int


class Outcome(NamedTuple):
    """Distinct energies with their counts. Overheads are for one call, the other costs for one read; NaN if unknown."""

    status: str
    energy: np.ndarray
    num_occurrences: np.ndarray
    seconds: float = math.nan
    resource: float = math.nan
    overhead: float = math.nan
    cpu_seconds: float = math.nan
    cpu_overhead: float = math.nan

    @classmethod
    def failed(cls, error: BaseException) -> "Outcome":
        status = f"failed: {type(error).__name__}: {error}"[:_LONGEST_STATUS]
        if said := getattr(error, "stderr", None):  # by a program that the solver ran
            text = said.decode(errors="replace") if isinstance(said, bytes) else str(said)
            status += f" It said: {text.strip()[-_LONGEST_STATUS:]}"
        return cls(status, np.array([np.nan]), np.zeros(1, int))


def perform(job: Job) -> Outcome:
    with serial_libraries:
        return attempt(job)


def attempt(job: Job) -> Outcome:
    """`perform` without its limit on the whole process's threads, which a run that hangs would never lift."""
    try:
        with threads(1), reported_to(lambda _: None):  # the campaign has the one bar
            return _perform(job)
    except Exception as error:
        return Outcome.failed(error)


class _Batch(NamedTuple):
    energies: np.ndarray
    counts: np.ndarray
    times: np.ndarray


class _Costs(NamedTuple):
    """On the clock and on the CPU."""

    a_read: np.ndarray
    a_call: np.ndarray


def _perform(job: Job) -> Outcome:
    bqm = pickle.loads(job.model)
    model = read_model(bqm)
    run = _remotely if hardware.is_remote(job.sampler) else _locally
    batches, resource, (a_read, a_call) = run(job, bqm, model)
    levels, which = np.unique(np.concatenate([batch.energies for batch in batches]), return_inverse=True)
    if np.isnan(levels).all():
        raise ValueError("the sampler returned no samples")
    totals = np.bincount(which, np.concatenate([batch.counts for batch in batches])).astype(int)
    return Outcome(
        "ok", levels, totals, float(a_read[0]), resource, float(a_call[0]), float(a_read[1]), float(a_call[1])
    )


def _locally(job: Job, bqm: dimod.BinaryQuadraticModel, model: Model) -> tuple[list[_Batch], float, _Costs]:
    # The first call pays for imports and compilation, and shows what a read costs. Its reads are not kept.
    probe, single = _call(job, bqm, 1, 0)
    resource = _resource(job.sampler, job.setting, probe.info)
    wanted = _reads_wanted(job, resource)
    batches = _batches(job, bqm, model, wanted, wanted)
    reads, mean = _reads_and_mean_times(batches)
    if len(batches) > 1 or reads == 1:
        return batches, resource, _Costs(mean, np.zeros(2))
    # A line through one read and many. A vectorised solver's first read pays for a whole batch.
    single = np.minimum(single, _call(job, bqm, 1, 0)[1])
    a_read = np.maximum((reads * mean - single) / (reads - 1), _LEAST_SHARE * mean)
    return batches, resource, _Costs(a_read, np.maximum(single - a_read, 0))


def _remotely(job: Job, bqm: dimod.BinaryQuadraticModel, model: Model) -> tuple[list[_Batch], float, _Costs]:
    """Without probes, which would be paid for. A QPU's own timing replaces the clock, which counts the queue too."""
    qpu = hardware.Qpu.behind(job.sampler)
    if qpu is None:
        wanted = _reads_wanted(job, math.nan)
        batches = _batches(job, bqm, model, wanted, wanted)
        return batches, math.nan, _Costs(_reads_and_mean_times(batches)[1], np.zeros(2))
    paid: list[dimod.SampleSet] = []
    job = job._replace(sampler=hardware.metered(hardware.embedding_once(job.sampler), paid))
    resource = qpu.anneal_time(job.setting)
    at_once = qpu.most_reads(job.setting) * hardware.jobs_a_call(job.sampler, job.setting)
    batches = _batches(job, bqm, model, _reads_wanted(job, resource), at_once)
    reads, mean = _reads_and_mean_times(batches)
    access, sampling = (
        _MICROSECOND * sum(each.info.get("timing", {}).get(name, math.nan) for each in paid)
        for name in ("qpu_access_time", "qpu_sampling_time")
    )
    a_call = (access - sampling) / len(batches)  # that of the later calls is spread over the reads
    return batches, resource, _Costs(np.array([(access - a_call) / reads, mean[1]]), np.array([a_call, 0]))


def _reads_and_mean_times(batches: list[_Batch]) -> tuple[int, np.ndarray]:
    reads = sum(int(batch.counts.sum()) for batch in batches)
    return reads, np.sum([batch.times for batch in batches], axis=0) / reads


def _batches(job: Job, bqm: dimod.BinaryQuadraticModel, model: Model, wanted: int, at_once: int) -> list[_Batch]:
    """A solver that returns only its best reads is asked for fewer at a time, so that all are paid for."""
    rng = np.random.default_rng(job.seed)
    at_once = at_once if "num_reads" in job.sampler.parameters else 1
    transforms = hardware.jobs_a_call(job.sampler, job.setting)
    batches = []
    while wanted > 0:
        asked = min(at_once, wanted)
        samples, times = _call(job, bqm, math.ceil(asked / transforms), int(rng.integers(2**31)))
        returned = int(samples.record.num_occurrences.sum())
        if returned >= asked:
            batches.append(_Batch(_checked_energies(samples, model), samples.record.num_occurrences, times))
            wanted -= returned
        elif hardware.is_remote(job.sampler):  # these were paid for, so those that a composite dropped count as failed
            levels = np.append(_checked_energies(samples, model), np.nan)
            batches.append(_Batch(levels, np.append(samples.record.num_occurrences, asked - returned), times))
            wanted -= asked
        elif asked > 1:
            at_once = max(returned, 1)
        else:
            batches.append(_Batch(np.array([np.nan]), np.ones(1, int), times))  # a read without an answer
            wanted -= 1
    return batches


def _call(job: Job, bqm: dimod.BinaryQuadraticModel, num_reads: int, seed: int) -> tuple[dimod.SampleSet, np.ndarray]:
    """The samples, and the time on the clock and on the CPU."""
    offered = {"num_reads": num_reads, "seed": seed}
    options = {name: value for name, value in offered.items() if name in job.sampler.parameters}
    own = bqm.copy()
    start = _clocks()
    found = job.sampler.sample(own, **options, **job.setting)
    found.resolve()
    return found, _clocks() - start


def _clocks() -> np.ndarray:
    """CPU time includes that of programs which the solver has run."""
    if sys.platform == "win32":
        children = sum(os.times()[2:4])
    else:
        import resource

        children = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    return np.array([time.perf_counter(), time.process_time() + children])


def _resource(sampler: dimod.Sampler, setting: Mapping[str, Any], info: Mapping[str, Any]) -> float:
    """Of one read: what the sampler says, or else its sweeps."""
    if "resource" in info:
        return checks.number("the sampler's resource", info["resource"], minimum=0)
    if setting.get("num_sweeps") is not None:
        return checks.number("num_sweeps", setting["num_sweeps"], minimum=0)
    if setting.get("beta_schedule") is not None:
        return float(len(setting["beta_schedule"]) * setting.get("num_sweeps_per_beta", 1))
    return _default_sweeps(sampler)


def _default_sweeps(sampler: dimod.Sampler) -> float:
    keyword = inspect.signature(sampler.sample).parameters.get("num_sweeps")
    if keyword is None:
        children = getattr(sampler, "children", [])
        return _default_sweeps(children[0]) if len(children) == 1 and "num_sweeps" in sampler.parameters else math.nan
    if isinstance(keyword.default, Real):
        return float(keyword.default)
    is_neal = any(kind.__module__.startswith("dwave.samplers.sa") for kind in type(sampler).__mro__)
    return _NEALS_SWEEPS if is_neal else math.nan


def _reads_wanted(job: Job, resource: float) -> int:
    if job.budget is None:
        return job.num_reads
    if math.isnan(resource):
        raise ValueError("budget needs the cost of a read, but the sampler has no info['resource'] and no num_sweeps")
    return int(np.clip(job.budget // max(resource, 1e-300), 1, job.num_reads))


def _checked_energies(found: dimod.SampleSet, model: Model) -> np.ndarray:
    """A solver's own account of its energies is not trusted, nor are values that are no states."""
    values = found.record.sample
    low, high = sorted(model.vartype.value)
    if ((values != low) & (values != high)).any():
        raise ValueError(f"the sampler returned values outside {set(model.vartype.value)}")
    columns = checks.positions(list(model.variables), index_of(found.variables))
    return energies(model.given, values.take(columns, axis=1).astype(np.int8, copy=False))
