"""Fitted estimators on disk. docs/formats.md describes the layout."""

import math
from collections.abc import Hashable, Mapping
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from qbmlab.core import checks, store
from qbmlab.core.lanes import LANES
from qbmlab.core.model import Terms
from qbmlab.learning.data import Coding
from qbmlab.learning.objective import Fitted
from qbmlab.montecarlo.mixture import Mixture
from qbmlab.thermal.machine import Machine

FORMAT_VERSION = 2
HISTORY = ["iteration", "loss", "nll", "classical_energy", "quantum_energy", "gamma", "held_out"]


class TrainedModel(NamedTuple):
    """All that a fit leaves."""

    coding: Coding
    hidden: list[Hashable]
    classes: np.ndarray  # empty, unless it is a classifier's
    fitted: Fitted
    history: list[tuple[float, ...]]
    engine: str
    converged: bool


def save(path: store.PathLike, kind: str, settings: dict[str, Any], model: TrainedModel) -> None:
    settings = settings | {"sampler": None, "sampler_options": None}
    if not isinstance(settings["random_state"], Integral):
        settings["random_state"] = None
    if hasattr(settings["gamma"], "items"):
        settings["gamma"] = tuple(settings["gamma"].items())
    if hasattr(settings["graph"], "edges"):
        settings["graph"] = tuple(settings["graph"].nodes), tuple(settings["graph"].edges())
    machine, l2, mixture = model.fitted
    header = {
        "settings": {name: store.encode(value) for name, value in settings.items()},
        "columns": store.encode(tuple(model.coding.states.items())),
        "unanswered": store.encode(model.coding.unanswered),
        "hidden": store.encode(tuple(model.hidden)),
        "is_frame": model.coding.is_frame,
        "engine": model.engine,
        "classes": store.encode((model.classes.dtype.str, tuple(model.classes.tolist()))),
        "l2": l2,
        "converged": model.converged,
    }
    arrays = {"parameters": machine.vector, "edges": [machine.ising.rows, machine.ising.cols], "history": model.history}
    if mixture is not None:
        arrays |= {"mixture_means": mixture.means, "mixture_weights": mixture.weights}
    store.save(path, kind, FORMAT_VERSION, header, arrays)


def load(path: store.PathLike, kind: str) -> tuple[dict[str, Any], TrainedModel]:
    """The settings and the model."""
    return store.load(path, kind, FORMAT_VERSION, _build)


def _build(header: dict[str, Any], arrays: dict[str, np.ndarray]) -> tuple[dict[str, Any], TrainedModel]:
    if header["version"] == 1:
        header = header | {"unanswered": store.encode(()), "l2": math.nan, "converged": False}
        arrays = arrays | {"history": np.pad(arrays["history"], ((0, 0), (0, 1)), constant_values=math.nan)}
    states = checks.named_states(dict(store.decode(header["columns"])))
    coding = Coding(states, header["is_frame"], store.decode(header["unanswered"]))
    hidden = list(store.decode(header["hidden"]))
    machine = _machine(arrays, len(states), len(hidden))
    fitted = Fitted(machine, float(header["l2"]), _mixture(arrays, machine.size))
    dtype, classes = store.decode(header["classes"])
    if arrays["history"].shape[1:] != (len(HISTORY),) or not len(arrays["history"]):
        raise ValueError("its history is damaged")
    history = list(map(tuple, arrays["history"].tolist()))
    model = TrainedModel(
        coding, hidden, np.array(classes, dtype), fitted, history, header["engine"], header["converged"]
    )
    return _settings(header["settings"]), model


def _settings(encoded: Mapping[str, Any]) -> dict[str, Any]:
    settings = {name: store.decode(value) for name, value in encoded.items()}
    if isinstance(settings["gamma"], tuple):
        settings["gamma"] = dict(settings["gamma"])
    if isinstance(settings["graph"], tuple):
        import networkx as nx

        nodes, edges = settings["graph"]
        graph = nx.empty_graph(nodes)
        graph.add_edges_from(edges)
        settings["graph"] = graph
    return settings


def _machine(arrays: Mapping[str, np.ndarray], visible: int, hidden: int) -> Machine:
    size = visible + hidden
    rows, cols = arrays["edges"].astype(np.int32)
    vector = arrays["parameters"].astype(float)
    has_edges = ((cols >= 0) & (cols < rows) & (rows < size)).all()
    if vector.shape != (2 * size + len(rows),) or not has_edges or not np.isfinite(vector).all():
        raise ValueError("its parameters do not match its qubits")
    blank = Machine(Terms(np.zeros(size), rows, cols, np.zeros(len(rows)), 0.0), np.zeros(size), visible)
    return blank.with_vector(vector)


def _mixture(arrays: Mapping[str, np.ndarray], size: int) -> Mixture | None:
    if "mixture_means" not in arrays:
        return None
    means, weights = arrays["mixture_means"].astype(float), arrays["mixture_weights"].astype(float)
    has_shape = means.shape == (len(weights), size) and len(weights) > LANES and len(weights) % LANES == 0
    if not (has_shape and (np.abs(means) < 1).all() and (weights > 0).all()):
        raise ValueError("its mixture does not match its qubits")
    return Mixture(means, weights)
