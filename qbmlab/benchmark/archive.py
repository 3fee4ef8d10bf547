"""A campaign's store: a manifest, and one Parquet file for each finished run. docs/formats.md has the layout."""

import hashlib
import json
from collections.abc import Hashable, Mapping
from pathlib import Path
from typing import Any

import joblib
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from qbmlab.benchmark.runs import Outcome
from qbmlab.core import store
from qbmlab.core.model import read_model
from qbmlab.problems.instance import Instance

FORMAT_VERSION, _KIND, _MANIFEST = 1, "campaign", "campaign.json"


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:24]


def plain(value: Any) -> Any:
    """A setting or a name as a value that can be saved, compared and grouped by."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, list | tuple):
        return tuple(map(plain, value))
    return (
        value
        if value is None or isinstance(value, str | int | float)
        else f"{type(value).__name__} {joblib.hash(value)[:12]}"
    )


def describe_sampler(sampler: Any) -> Any:
    """Its class, its simple public attributes and its children: what makes it this solver and not another."""
    simple = str | int | float | tuple
    fields = {
        k: store.encode(plain(v))
        for k, v in getattr(sampler, "__dict__", {}).items()
        if isinstance(v, simple) and k[0] != "_"
    }
    return [
        type(sampler).__qualname__,
        type(sampler).__module__.partition(".")[0],
        fields,
        [describe_sampler(child) for child in getattr(sampler, "children", [])],
    ]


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
            self.manifest = store.parse_text(self.folder / _MANIFEST, _manifest, "a campaign's manifest")

    def claim(self, terms: Mapping[str, Any], instances: Mapping[Hashable, dict[str, Any]]) -> None:
        """Record what this store is for, or refuse if it is for something else. New instances may join."""
        if not self.manifest and any(self.folder.glob("runs/*.parquet")):
            raise ValueError(
                f"the store {self.folder} has runs but no {_MANIFEST}, so their origin is unknown; use another folder"
            )
        known = dict(self.manifest.get("instances", {}))
        clashes = [
            f"{name} {self.manifest[name]!r}, not {value!r}"
            for name, value in terms.items()
            if self.manifest.get(name, value) != value
        ]
        for name, facts in instances.items():
            key = json.dumps(store.encode(name))
            if known.get(key, facts)["model"] != facts["model"]:
                clashes.append(f"a different instance named {name!r}")
            known[key] = facts
        if clashes:
            raise ValueError(
                f"the store {self.folder} holds a campaign with {'; '.join(clashes[:3])}. Use another folder"
            )
        self.manifest = {"kind": _KIND, "version": FORMAT_VERSION, **terms, "instances": known}
        (self.folder / "runs").mkdir(parents=True, exist_ok=True)
        with store.atomic(self.folder / _MANIFEST) as file:
            file.write(json.dumps(self.manifest, indent=1).encode())

    def write(self, key: str, name: Hashable, setting: Mapping[str, Any], outcome: Outcome) -> None:
        facts = {field: getattr(outcome, field) for field in ("status", "seconds", "resource", "overhead")}
        facts |= {"instance": store.encode(name), "setting": store.encode(tuple(setting.items()))}
        table = pa.table(
            {"energy": outcome.energy, "num_occurrences": outcome.num_occurrences}, metadata={"run": json.dumps(facts)}
        )
        with store.atomic(self.folder / "runs" / f"{key}.parquet") as file:
            pq.write_table(table, file)

    def read(self, key: str) -> tuple[Hashable, dict[str, Any], Outcome] | None:
        path = self.folder / "runs" / f"{key}.parquet"
        if not path.exists():
            return None
        try:
            with pq.ParquetFile(path) as file:
                table = file.read(use_threads=False)
            facts = json.loads(table.schema.metadata[b"run"])
            outcome = Outcome(
                energy=table["energy"].to_numpy(),
                num_occurrences=table["num_occurrences"].to_numpy(),
                **{k: facts[k] for k in ("status", "seconds", "resource", "overhead")},
            )
        except (ValueError, OSError, LookupError, TypeError) as error:
            raise ValueError(f"{path} is damaged; delete it to run it again ({error})") from error
        return store.decode(facts["instance"]), dict(store.decode(facts["setting"])), outcome


def _manifest(text: str) -> dict[str, Any]:
    found = json.loads(text)
    if not isinstance(found, dict) or found.get("kind") != _KIND:
        raise ValueError("it is not one")
    if found["version"] > FORMAT_VERSION:
        raise ValueError(
            f"it has format version {found['version']}; upgrade qbmlab, which reads up to {FORMAT_VERSION}"
        )
    return found


def to_table(
    solver: str, instances: Mapping[Hashable, Mapping[str, Any]], runs: list[tuple[Hashable, dict[str, Any], Outcome]]
) -> pd.DataFrame:
    """A row for each distinct energy of each run."""
    names = list(dict.fromkeys(key for _, setting, _ in runs for key in setting))
    heads = [
        [
            solver,
            name,
            instances[name]["num_variables"],
            *map(setting.get, names),
            outcome.status,
            *outcome[3:],
            instances[name]["optimum"],
            instances[name]["random_energy"],
        ]
        for name, setting, outcome in runs
    ]
    columns = [
        "solver",
        "instance",
        "num_variables",
        *names,
        "status",
        "seconds",
        "resource",
        "overhead",
        "optimum",
        "random_energy",
    ]
    table = pd.DataFrame(heads, columns=columns).astype({"optimum": float})
    table = table.take(np.repeat(np.arange(len(runs)), [len(outcome.energy) for *_, outcome in runs])).reset_index(
        drop=True
    )
    for place, field in enumerate(("energy", "num_occurrences"), start=columns.index("seconds")):
        table.insert(
            place, field, np.concatenate([np.empty(0, int), *(getattr(outcome, field) for *_, outcome in runs)])
        )
    return table


def read_campaign(folder: store.PathLike) -> pd.DataFrame:
    """Every run in a store, as `run_campaign` returns them, even while the campaign is still going."""
    archive = Archive(folder)
    if not archive.manifest:
        raise ValueError(f"{folder} is not a campaign store: it has no {_MANIFEST}")
    instances = {store.decode(json.loads(key)): facts for key, facts in archive.manifest["instances"].items()}
    runs = [run for path in sorted(archive.folder.glob("runs/*.parquet")) if (run := archive.read(path.stem))]
    order = {name: k for k, name in enumerate(instances)}
    return to_table(archive.manifest["solver"], instances, sorted(runs, key=lambda run: order[run[0]]))
