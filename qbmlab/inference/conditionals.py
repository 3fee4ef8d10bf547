"""A Bayesian network's conditional tables as factors."""

import graphlib
import reprlib
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from qbmlab.core import checks
from qbmlab.core.model import index_of
from qbmlab.core.rows import States

ROW_TOLERANCE = 0.0101  # admits 0.33, 0.33, 0.33


def as_factors(states: States, tables: Any) -> list[tuple[list[Hashable], np.ndarray]]:
    labels = list(states)
    index, factors, parents_of = index_of(labels), [], {}
    for given in tables.items() if isinstance(tables, Mapping) else tables:
        pair = given[1] if isinstance(tables, Mapping) else given
        if not isinstance(pair, Sequence) or len(pair) != 2:
            raise ValueError(f"each of tables must be a pair (parents, table), got {reprlib.repr(given)}")
        scope = [labels[k] for k in checks.positions(pair[0], index)]
        if isinstance(tables, Mapping):
            scope.append(labels[checks.position(given[0], index)])
        if not scope or scope[-1] in parents_of:
            raise ValueError(f"each variable must have exactly one table, and {scope[-1:]} breaks that")
        *parents, child = scope
        parents_of[child], shape = parents, tuple(len(states[variable]) for variable in scope)
        table = checks.table(f"the table of {child!r}", pair[1], shape).reshape(shape)
        sums = table.sum(axis=-1, keepdims=True)
        for row in np.argwhere(np.abs(sums - 1) > ROW_TOLERANCE)[:1]:
            where = {parent: states[parent][k] for parent, k in zip(parents, row, strict=False)}
            raise ValueError(f"the probabilities of {child!r} given {where} sum to {sums[tuple(row)]:.6g}, not 1")
        factors.append((scope, table / sums))
    if lacking := [variable for variable in states if variable not in parents_of]:
        raise ValueError(f"there is no table of probabilities for {checks.listing(lacking)}")
    try:
        graphlib.TopologicalSorter(parents_of).prepare()
    except graphlib.CycleError as error:
        raise ValueError(f"the parents form a cycle: {checks.listing(error.args[1])}") from None
    return factors
