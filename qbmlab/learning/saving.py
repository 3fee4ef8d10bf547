"""Fitted estimators on disk. docs/formats.md describes the layout."""

from collections.abc import Mapping
from numbers import Integral
from typing import Any

import numpy as np

from qbmlab.core import checks, store
from qbmlab.core.model import Terms
from qbmlab.learning.data import Coding
from qbmlab.thermal.machine import Machine

FORMAT_VERSION = 1


def save(model: Any, path: store.PathLike) -> None:
    settings = model.get_params(deep=False) | {"sampler": None, "sampler_options": None}
    if not isinstance(settings["random_state"], Integral):
        settings["random_state"] = None
    if hasattr(settings["gamma"], "items"):
        settings["gamma"] = tuple(settings["gamma"].items())
    if hasattr(settings["graph"], "edges"):
        settings["graph"] = tuple(settings["graph"].nodes), tuple(settings["graph"].edges())
    machine, classes = model._machine, getattr(model, "classes_", np.empty(0))
    header = {
        "settings": {name: store.encode(value) for name, value in settings.items()},
        "columns": store.encode(tuple(model._coding.states.items())),
        "hidden": store.encode(tuple(model.hidden_)),
        "is_frame": model._coding.is_frame,
        "engine": model.engine_,
        "classes": store.encode((classes.dtype.str, tuple(classes.tolist()))),
    }
    arrays = {
        "parameters": machine.vector,
        "edges": [machine.ising.rows, machine.ising.cols],
        "history": model._history,
    }
    store.save(path, _kind(type(model)), FORMAT_VERSION, header, arrays)


def load(estimator: Any, path: store.PathLike) -> Any:
    def build(header: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> Any:
        settings = {name: store.decode(value) for name, value in header["settings"].items()}
        if isinstance(settings["gamma"], tuple):
            settings["gamma"] = dict(settings["gamma"])
        if isinstance(settings["graph"], tuple):
            import networkx as nx

            graph = nx.empty_graph(settings["graph"][0])
            graph.add_edges_from(settings["graph"][1])
            settings["graph"] = graph
        states, hidden = (
            checks.named_states(dict(store.decode(header["columns"]))),
            list(store.decode(header["hidden"])),
        )
        (rows, cols), vector, size = (
            arrays["edges"].astype(np.int32),
            arrays["parameters"].astype(float),
            len(states) + len(hidden),
        )
        if (
            vector.shape != (2 * size + len(rows),)
            or not ((cols >= 0) & (cols < rows) & (rows < size)).all()
            or not np.isfinite(vector).all()
        ):
            raise ValueError("its parameters do not match its qubits")
        blank = Machine(Terms(np.zeros(size), rows, cols, np.zeros(len(rows)), 0.0), np.zeros(size), len(states))
        model = estimator(**settings)
        history = list(map(tuple, arrays["history"].tolist()))
        model._adopt(Coding(states, header["is_frame"]), hidden, blank.with_vector(vector), history, header["engine"])
        dtype, classes = store.decode(header["classes"])
        if classes:
            model.classes_ = np.array(classes, dtype)
        return model

    return store.load(path, _kind(estimator), FORMAT_VERSION, build)


def _kind(estimator: Any) -> str:
    return "QBMClassifier" if hasattr(estimator, "predict") else "QBM"
