"""One run of a campaign: a sampler on an instance with a setting, timed fairly."""

import pickle
import time
from typing import Any, NamedTuple

import numpy as np

from qbmlab.core import checks
from qbmlab.core.model import index_of, read_model
from qbmlab.core.progress import reported_to
from qbmlab.core.runtime import serial_libraries, threads
from qbmlab.montecarlo.couplings import energies

# Those of a table of results; any other column is a parameter.
COLUMNS = {"solver", "instance", "num_variables", "status", "energy", "num_occurrences"}
COLUMNS |= {"seconds", "resource", "overhead", "optimum", "random_energy"}


class Job(NamedTuple):
    sampler: Any
    model: bytes  # pickled here, since the cloudpickle that carries jobs to workers cannot take a dimod model
    setting: dict[str, Any]
    num_reads: int
    budget: float | None
    seed: int


class Outcome(NamedTuple):
    """Distinct energies with their counts; `seconds` and `resource` for one read, and `overhead` for one call."""

    status: str
    energy: np.ndarray
    num_occurrences: np.ndarray
    seconds: float
    resource: float
    overhead: float

    @classmethod
    def failed(cls, error: BaseException) -> "Outcome":
        return cls(
            f"failed: {type(error).__name__}: {error}"[:500],
            np.array([np.nan]),
            np.zeros(1, int),
            np.nan,
            np.nan,
            np.nan,
        )


def perform(job: Job) -> Outcome:
    try:
        with threads(1), serial_libraries, reported_to(lambda _: None):  # the campaign has the one bar
            return _perform(job)
    except Exception as error:
        return Outcome.failed(error)


def _perform(job: Job) -> Outcome:
    rng, parameters, bqm = np.random.default_rng(job.seed), job.sampler.parameters, pickle.loads(job.model)

    def call(count: int, seed: int) -> tuple[Any, float]:
        options = {name: value for name, value in {"num_reads": count, "seed": seed}.items() if name in parameters}
        own, start = bqm.copy(), time.perf_counter()
        found = job.sampler.sample(own, **options, **job.setting)
        found.resolve()
        return found, time.perf_counter() - start

    # The first call pays for imports and compilation, and shows what a read costs. Its reads are not kept.
    probe, single = call(1, 0)
    resource = checks.number(
        "the sampler's resource", probe.info.get("resource", job.setting.get("num_sweeps", 1)), minimum=0
    )
    wanted = (
        job.num_reads if job.budget is None else int(np.clip(job.budget // max(resource, 1e-300), 1, job.num_reads))
    )
    model, found_energies, counts, seconds, calls, reads = read_model(bqm), [], [], 0.0, 0, 0
    while reads < wanted:
        found, elapsed = call(wanted - reads, int(rng.integers(2**31)))
        if not found.record.num_occurrences.sum():
            raise ValueError("the sampler returned no samples")
        # A solver's own account of its energies is not trusted, nor are values that are no states.
        values, (low, high) = found.record.sample, sorted(bqm.vartype.value)
        if ((values != low) & (values != high)).any():
            raise ValueError(f"the sampler returned values outside {set(bqm.vartype.value)}")
        columns = checks.positions(list(model.variables), index_of(found.variables))
        found_energies.append(energies(model.given, values.take(columns, axis=1).astype(np.int8, copy=False)))
        counts.append(found.record.num_occurrences)
        seconds, calls, reads = seconds + elapsed, calls + 1, reads + int(counts[-1].sum())
    levels, which = np.unique(np.concatenate(found_energies), return_inverse=True)
    totals = np.bincount(which, np.concatenate(counts)).astype(int)
    each, overhead = seconds / reads, 0.0
    if calls == 1 and reads > 1:
        # A line through one read and many. A vectorised solver's first read pays for a whole batch.
        single = min(single, call(1, 0)[1])
        each = max((seconds - single) / (reads - 1), each / 4)
        overhead = max(single - each, 0.0)
    return Outcome("ok", levels, totals, each, resource, overhead)
