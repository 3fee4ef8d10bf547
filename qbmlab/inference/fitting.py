"""Maximum-likelihood factors from a table of observations.

The log-likelihood is concave in the logarithms of the tables, and its gradient is each factor's frequency in
the data less its marginal in the model. One elimination gives all of those.
"""

import reprlib
from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd
import scipy.optimize

from qbmlab.core import checks
from qbmlab.core.model import index_of
from qbmlab.core.rows import States, unique_rows
from qbmlab.core.runtime import Progress
from qbmlab.exact import elimination
from qbmlab.exact.factors import FREE, Factors, lay_out_scopes

_INSTEAD = "use a sparser graph"
_MATCHED = 1e-5  # how closely every marginal must match its frequency


def fit_factors(frame: Any, graph: Any, pseudocount: float) -> tuple[States, Factors]:
    states, scopes, codes = _read(frame, graph)
    sizes = np.array([len(values) for values in states.values()], np.int64)
    entries = sum(np.prod(sizes[scope], dtype=float) for scope in scopes)
    checks.fits_in_memory(
        "fitting the tables", int(512 * entries), "use smaller cliques, or bin columns with many values"
    )
    layout = lay_out_scopes(sizes, [len(scope) for scope in scopes], np.concatenate(scopes))
    factors, nothing = Factors(sizes, layout, np.zeros(layout.offsets[-1])), np.full(len(sizes), FREE)
    whole = elimination.plan(factors, nothing, instead=_INSTEAD)

    rows, outcome = unique_rows(codes + 1)
    rows, shares = rows - 1, np.bincount(outcome) / (len(codes) + pseudocount)
    complete, lengths = (rows != FREE).all(axis=1), np.diff(layout.offsets)
    seen = [
        np.bincount(np.ravel_multi_index(tuple(rows[:, scope][complete].T), sizes[scope]), shares[complete], length)
        for scope, length in zip(scopes, lengths, strict=True)
    ]
    known = np.concatenate(seen) + np.repeat(pseudocount / (len(codes) + pseudocount) / lengths, lengths)
    patterns, pattern_of = unique_rows((rows[~complete] == FREE).view(np.uint8))
    plans = [elimination.plan(factors, np.where(gaps, FREE, 0), instead=_INSTEAD) for gaps in patterns]

    def from_data(logs: np.ndarray) -> tuple[np.ndarray, float]:
        """Each factor's frequency, with the model filling the gaps, and the rows' mean log-weight."""
        frequencies, log_weight = known.copy(), float(known[known > 0] @ logs[known > 0])
        for row, share, pattern in zip(rows[~complete], shares[~complete], pattern_of, strict=True):
            marginals, log_z = plans[pattern].marginals(logs, row, of_factors=True)
            frequencies, log_weight = frequencies + share * marginals, log_weight + share * log_z
        return frequencies, log_weight

    start = from_data(factors.logs)[0]
    possible, logs = start > 0, np.full(len(start), -np.inf)
    # The curvature along an entry is about its frequency, so this scaling evens out the problem.
    scale = 1 / np.sqrt(start[possible])
    with Progress("Fitting") as progress:

        def loss(scaled: np.ndarray) -> tuple[float, np.ndarray]:
            logs[possible] = scaled * scale
            (marginals, log_z), (frequencies, log_weight) = (
                whole.marginals(logs, nothing, of_factors=True),
                from_data(logs),
            )
            progress.advance()
            return log_z - log_weight, (marginals - frequencies)[possible] * scale

        settings = {"gtol": 1e-7, "ftol": 1e-15, "maxcor": 20, "maxiter": 5000}
        best = scipy.optimize.minimize(loss, np.zeros(len(scale)), jac=True, method="L-BFGS-B", options=settings).x
        miss = np.abs(loss(best)[1] / scale).max()
    if miss > _MATCHED:
        raise checks.ConvergenceError(f"the fit left a marginal {miss:.2g} from its frequency; try pseudocount=1")
    logs -= np.repeat(np.maximum.reduceat(logs, layout.offsets[:-1]), lengths)
    return states, factors._replace(logs=logs)


def _read(frame: Any, graph: Any) -> tuple[States, list[list[int]], np.ndarray]:
    if not isinstance(frame, pd.DataFrame) or frame.empty or not frame.columns.is_unique:
        raise ValueError(f"frame must be a DataFrame with rows and distinct column names, got {reprlib.repr(frame)}")
    if hasattr(graph, "edges"):
        graph = [*({u, v} for u, v in graph.edges()), *([node] for node, degree in graph.degree if not degree)]
    columns = index_of(list(frame.columns))
    cliques = sorted({tuple(sorted(checks.positions(clique, columns))) for clique in graph} - {()})
    if not cliques:
        raise ValueError("graph must have at least one node")
    used = sorted({k for clique in cliques for k in clique})
    states: dict[Hashable, tuple[Hashable, ...]] = {}
    codes = np.empty((len(frame), len(used)), np.int64)
    for k, position in enumerate(used):
        column = pd.Categorical(frame.iloc[:, position])
        if not len(column.categories):
            raise ValueError(f"the column {frame.columns[position]!r} has no values")
        states[frame.columns[position]], codes[:, k] = tuple(column.categories.tolist()), column.codes
    place = {position: k for k, position in enumerate(used)}
    return states, [[place[position] for position in clique] for clique in cliques], codes
