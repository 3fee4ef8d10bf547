"""Samples as people have them, as rows of spins and how often each was drawn."""

import reprlib
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import dimod
import numpy as np

from qbmlab.core import checks
from qbmlab.core.model import index_of, qubit_order, states_of

# What `SampleSet.to_pandas_dataframe` and a saved CSV add to the variables.
_COUNTS, _NOT_VARIABLES = "num_occurrences", {"energy", "num_occurrences", "chain_break_fraction", "unnamed: 0"}


class Samples(NamedTuple):
    spins: np.ndarray  # ±1, a column for each of `variables`
    counts: np.ndarray
    variables: Sequence[Hashable]
    vartype: dimod.Vartype


def read_samples(sampleset: Any, variables: Sequence[Hashable] | None = None) -> Samples:
    """From a SampleSet; a DataFrame or list of mappings, by name; or an array whose columns are the `variables`."""
    if isinstance(sampleset, dimod.SampleSet):
        record, vartype = sampleset.record, sampleset.vartype
        values, counts, labels = np.asarray(record.sample), np.asarray(record.num_occurrences), sampleset.variables
    else:
        values, counts, labels = _from_table(sampleset, variables)
        vartype = dimod.SPIN if (values == -1).any() else dimod.BINARY
    if vartype not in (dimod.SPIN, dimod.BINARY):
        raise ValueError(f"sampleset must be SPIN or BINARY, got {vartype!r}")
    if not ((counts >= 0).all() and counts.sum() > 0):
        raise ValueError("sampleset must hold at least one sample, and no negative num_occurrences")
    index, (low, high) = index_of(labels), states_of(vartype)
    variables = qubit_order(labels) if variables is None else variables
    if missing := [variable for variable in variables if variable not in index]:
        raise ValueError(f"sampleset lacks the variables {checks.listing(missing)}; it has {checks.listing(index)}")
    for row, column in np.argwhere((values != low) & (values != high))[:1]:
        raise ValueError(
            f"sampleset must hold only {low} and {high}, but row {row} has {values[row, column]} for {labels[column]!r}"
        )
    drawn = slice(None) if counts.all() else counts > 0
    up = (values[drawn] == high).take([index[variable] for variable in variables], axis=1)
    return Samples(2 * up.view(np.int8) - 1, counts[drawn], variables, vartype)


def _from_table(table: Any, variables: Sequence[Hashable] | None) -> tuple[np.ndarray, np.ndarray, Sequence[Hashable]]:
    import pandas as pd

    if isinstance(table, Sequence) and len(table) and all(isinstance(row, Mapping) for row in table):
        table = pd.DataFrame([dict(row) for row in table])
    elif isinstance(table, list | np.ndarray) and np.ndim(table) == 2:
        width = np.shape(table)[1]
        if variables is not None and width != len(variables):
            raise ValueError(f"sampleset must have a column for each of the {len(variables)} variables, got {width}")
        table = pd.DataFrame(table, columns=None if variables is None else pd.Index(variables, tupleize_cols=False))
    elif not isinstance(table, pd.DataFrame):
        raise ValueError(f"sampleset must be a dimod.SampleSet, a DataFrame or an array, got {reprlib.repr(table)}")
    table, names = table.dropna(how="all"), [str(name).strip() for name in table.columns]
    if variables is None:
        places = {table.columns[k]: k for k, name in enumerate(names) if name.lower() not in _NOT_VARIABLES}
    else:
        # A CSV turns every label into text.
        exact, as_text = index_of(list(table.columns)), index_of(names)
        places = {v: exact.get(v, as_text.get(str(v), -1)) for v in variables}
        if missing := [variable for variable, k in places.items() if k < 0]:
            raise ValueError(f"sampleset lacks the variables {checks.listing(missing)}; it has {checks.listing(names)}")
    if not table.columns.is_unique:
        raise ValueError(f"sampleset must have distinct column names, got {checks.listing(names)}")
    counted = [k for k, name in enumerate(names) if name.lower() == _COUNTS and k not in places.values()]
    try:
        values = table.iloc[:, list(places.values())].to_numpy(np.float32, na_value=np.nan)
        counts = table.iloc[:, counted[0]].to_numpy(float) if counted else np.ones(len(table), int)
    except (TypeError, ValueError) as error:
        raise ValueError(f"sampleset must hold numbers: {error}") from None
    return values, counts, list(places)
