"""A campaign's store: a manifest, and one Parquet file for each finished run. docs/formats.md has the layout."""

import hashlib
import json
import warnings
from collections.abc import Hashable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import dimod
import joblib
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from qbmlab.benchmark.identity import fingerprint, have_same_files
from qbmlab.benchmark.runs import COSTS, Outcome
from qbmlab.core import store
from qbmlab.core.model import read_model
from qbmlab.core.text import parse_text
from qbmlab.problems.instance import Instance

FORMAT_VERSION = 2
_KIND, _MANIFEST = "campaign", "campaign.json"


class Run(NamedTuple):
    instance: Hashable
    setting: dict[str, Any]
    outcome: Outcome


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:24]


def plain(value: Any) -> Any:
    """A setting or a name as a value that can be saved, compared and grouped by."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, list | tuple):
        return tuple(map(plain, value))
    if value is None or isinstance(value, str | int | float):
        return value
    return f"{type(value).__name__} {(fingerprint(value) if callable(value) else joblib.hash(value))[:12]}"


def describe_instance(instance: Instance) -> dict[str, Any]:
    model = read_model(instance.bqm)
    linear, rows, cols, quadratic, offset = model.given
    pairs = np.maximum(rows, cols).astype("<i8") * len(linear) + np.minimum(rows, cols)
    content = hashlib.sha256(b"".join(part.tobytes() for part in (linear, np.sort(pairs), quadratic[pairs.argsort()])))
    return {
        "model": digest([content.hexdigest(), offset, model.vartype.name]),
        "num_variables": len(linear),
        "optimum": None if instance.optimum is None else float(instance.optimum),
        "random_energy": model.ising.offset,
    }


class Archive:
    def __init__(self, folder: store.PathLike) -> None:
        self.folder, self.manifest = Path(folder), dict[str, Any]()
        if (self.folder / _MANIFEST).exists():
            self.manifest = parse_text(self.folder / _MANIFEST, _manifest, "a campaign's manifest")

    def claim(
        self,
        sampler: dimod.Sampler,
        terms: Mapping[str, Any],
        instances: Mapping[Hashable, dict[str, Any]],
        *,
        same_solver: bool,
    ) -> None:
        """Record what this store is for, or refuse if it is for something else. New instances may join."""
        if not self.manifest and any(self.folder.glob("runs/*.parquet")):
            raise ValueError(
                f"the store {self.folder} has runs but no {_MANIFEST}, so their origin is unknown; use another folder"
            )
        known = dict(self.manifest.get("instances", {}))
        kind = [type(sampler).__qualname__, type(sampler).__module__.partition(".")[0]]
        old_kind = self.manifest.get("sampler", kind)[:2]
        clashes = [
            f"{name} {self.manifest[name]!r}, not {value!r}"
            for name, value in terms.items()
            if self.manifest.get(name, value) != value
        ]
        has_moved = old_kind[0] == kind[0] and "__main__" in (old_kind[1], kind[1])  # from a notebook to a module
        if old_kind != kind and not (same_solver and has_moved):
            clashes.append(f"the sampler {old_kind[0]} of {old_kind[1]}, not {kind[0]} of {kind[1]}")
        for name, facts in instances.items():
            key = json.dumps(store.encode(name))
            if known.get(key, facts)["model"] != facts["model"]:
                clashes.append(f"a different instance named {name!r}")
            known[key] = facts
        if clashes:
            raise ValueError(
                f"the store {self.folder} holds a campaign with {'; '.join(clashes[:3])}. Use another folder"
            )
        self._claimed = fingerprint(sampler)
        fingerprints = self._fingerprints_with(self._claimed, same_solver=same_solver)
        header = {"kind": _KIND, "version": FORMAT_VERSION, "sampler": kind, "fingerprints": fingerprints}
        self.manifest = {**header, **terms, "instances": known}
        (self.folder / "runs").mkdir(parents=True, exist_ok=True)
        self._save_manifest()

    def recognise(self, sampler: dimod.Sampler) -> None:
        """As the same solver, though running in this process may have changed a counter or a cache of its own."""
        now = fingerprint(sampler)
        if not have_same_files(now, self._claimed):
            warnings.warn(
                f"the solver's files changed while it ran, so {self.folder} may mix two solvers", stacklevel=5
            )
            self.manifest["fingerprints"] = []
        elif now not in self.manifest["fingerprints"]:
            self.manifest["fingerprints"].append(now)
        self._save_manifest()

    def _fingerprints_with(self, new: str, *, same_solver: bool) -> list[str]:
        known = self.manifest.get("fingerprints", [])
        if new in known:
            return known
        if same_solver:
            return [*known, new]
        if any(run.outcome.status == "ok" for run in self.runs()):
            cause = (
                "a sampler whose code, options or version have changed" if known else "a sampler that it cannot verify"
            )
            raise ValueError(
                f"the store {self.folder} holds runs of {cause}. Use another folder, "
                "or pass same_solver=True if you know that this one gives the same results"
            )
        return [new]

    def _save_manifest(self) -> None:
        with store.atomic(self.folder / _MANIFEST) as file:
            file.write(json.dumps(self.manifest, indent=1).encode())

    def write(self, key: str, run: Run) -> None:
        outcome = run.outcome
        facts = {field: getattr(outcome, field) for field in ("status", *COSTS)}
        facts |= {"instance": store.encode(run.instance), "setting": store.encode(tuple(run.setting.items()))}
        reads = {"energy": outcome.energy, "num_occurrences": outcome.num_occurrences}
        with store.atomic(self.folder / "runs" / f"{key}.parquet") as file:
            pq.write_table(pa.table(reads, metadata={"run": json.dumps(facts)}), file)

    def read(self, key: str) -> Run | None:
        path = self.folder / "runs" / f"{key}.parquet"
        if not path.exists():
            return None
        try:
            with pq.ParquetFile(path) as file:
                table = file.read(use_threads=False)
            facts = json.loads(table.schema.metadata[b"run"])
            costs = {name: facts[name] for name in COSTS if name in facts}  # version 1 has no CPU times
            outcome = Outcome(facts["status"], table["energy"].to_numpy(), table["num_occurrences"].to_numpy(), **costs)
            return Run(store.decode(facts["instance"]), dict(store.decode(facts["setting"])), outcome)
        except (ValueError, OSError, LookupError, TypeError) as error:
            raise ValueError(f"{path} is damaged; delete it to run it again ({error})") from error

    def runs(self) -> Iterator[Run]:
        return filter(None, (self.read(path.stem) for path in sorted(self.folder.glob("runs/*.parquet"))))


def _manifest(text: str) -> dict[str, Any]:
    found = json.loads(text)
    if not isinstance(found, dict) or found.get("kind") != _KIND:
        raise ValueError("it is not one")
    if found["version"] > FORMAT_VERSION:
        raise ValueError(
            f"it has format version {found['version']}; upgrade qbmlab, which reads up to {FORMAT_VERSION}"
        )
    return found


def to_table(solver: str, instances: Mapping[Hashable, Mapping[str, Any]], runs: list[Run]) -> pd.DataFrame:
    """A row for each distinct energy of each run."""
    parameters = list(dict.fromkeys(name for run in runs for name in run.setting))
    columns = ["solver", "instance", "num_variables", *parameters, "status", *COSTS, "optimum", "random_energy"]
    heads = [
        {"solver": solver, "instance": run.instance, **instances[run.instance], **run.outcome._asdict()}
        | {name: run.setting.get(name) for name in parameters}
        for run in runs
    ]
    invented = list(filter(_has_invented_cost, heads))
    if len(invented) < sum(head["status"] == "ok" for head in heads):  # it is no match for a real one
        for head in invented:
            head["resource"] = np.nan
    for head in heads:
        head["optimum"] = np.nan if head["optimum"] is None else float(head["optimum"])
    table = pd.DataFrame([[head[name] for name in columns] for head in heads], columns=columns)
    table = table.take(np.repeat(np.arange(len(runs)), [len(run.outcome.energy) for run in runs]))
    for place, field in enumerate(("energy", "num_occurrences"), start=columns.index("seconds")):
        table.insert(place, field, np.concatenate([np.empty(0, int), *(getattr(run.outcome, field) for run in runs)]))
    return table.reset_index(drop=True)


def _has_invented_cost(run: Mapping[str, Any]) -> bool:
    """Version 1, which has no CPU times, wrote 1 for a cost that it did not know."""
    return run["resource"] == 1 and np.isnan(run["cpu_seconds"]) and run.get("num_sweeps") is None


def read_campaign(folder: store.PathLike) -> pd.DataFrame:
    """Every run in a store, as `run_campaign` returns them, even while the campaign is still going.

    Args:
        folder: The campaign's `store`.

    Example:
        >>> import concurrent.futures, tempfile, qbmlab as ql
        >>> problems = [ql.wishart(8, seed=0)]
        >>> folder = tempfile.mkdtemp()
        >>> with concurrent.futures.ThreadPoolExecutor(1) as here:
        ...     _ = ql.run_campaign(ql.Neal(), problems, num_reads=10, store=folder, executor=here)
        >>> int(ql.read_campaign(folder)["num_occurrences"].sum())
        10
    """
    archive = Archive(folder)
    if not archive.manifest:
        raise ValueError(f"{folder} is not a campaign store: it has no {_MANIFEST}")
    instances = {store.decode(json.loads(key)): facts for key, facts in archive.manifest["instances"].items()}
    order = {name: k for k, name in enumerate(instances)}
    return to_table(archive.manifest["solver"], instances, sorted(archive.runs(), key=lambda run: order[run.instance]))
