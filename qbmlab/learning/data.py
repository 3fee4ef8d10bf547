"""Tables as people have them, turned into spins and back."""

import reprlib
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from qbmlab.core import checks
from qbmlab.core.rows import States, to_table, unique_rows
from qbmlab.learning.machine import Data

_MISSING_MARKS = {"?", "", "na", "n/a", "nan", "null"}
_USUAL_PAIRS = [(0, 1), (-1, 1), ("n", "y"), ("N", "Y"), ("no", "yes"), ("No", "Yes"), ("0", "1")]


class Coding(NamedTuple):
    """Each column's two values, the one for spin −1 first."""

    states: States
    is_frame: bool

    @classmethod
    def of(cls, table: Any) -> "Coding":
        frame = as_frame(table)
        found = [_values(name, column) for name, column in frame.items()]
        pairs = [values for values in found if len(values) == 2]
        states = {name: _completed(values, pairs) for name, values in zip(frame.columns.tolist(), found, strict=True)}
        return cls(states, isinstance(table, pd.DataFrame))

    def encode(self, table: Any) -> np.ndarray:
        """±1, and 0 where missing. A DataFrame's columns are matched by name, and an array's by position."""
        frame, names = as_frame(table), list(self.states)
        by_name = self.is_frame and isinstance(table, pd.DataFrame)
        if by_name and (strays := set(frame.columns) ^ set(names)):
            raise ValueError(f"X must have the model's columns; they differ in {checks.listing(strays)}")
        if frame.shape[1] != len(names):
            raise ValueError(f"X must have {len(names)} columns, got {frame.shape[1]}")
        columns = (
            dict(frame.items()) if by_name else dict(zip(names, (column for _, column in frame.items()), strict=True))
        )
        spins = np.empty((len(names), len(frame)), np.int8)
        for k, (name, states) in enumerate(self.states.items()):
            codes, values = pd.factorize(columns[name])
            for value in values.tolist():
                if value not in states:
                    raise _third_value(name, states, value)
            spins[k] = np.array([*(2 * states.index(value) - 1 for value in values.tolist()), 0], np.int8)[codes]
        return np.ascontiguousarray(spins.T)

    def decode(self, spins: np.ndarray, like: Any = None) -> Any:
        """Complete rows in the user's values, as the kind of table that `like` is, or that was fitted."""
        frame = to_table(self.states, (spins > 0).view(np.uint8))
        if not isinstance(like, pd.DataFrame):
            return frame if like is None and self.is_frame else frame.to_numpy()
        if self.is_frame:
            frame = frame.iloc[:, [list(self.states).index(name) for name in like.columns]]
        return frame.set_axis(like.index).set_axis(like.columns, axis=1)


def as_frame(table: Any) -> pd.DataFrame:
    if not isinstance(table, pd.DataFrame):
        table = table.toarray() if hasattr(table, "toarray") else table
        if np.ndim(table) != 2:
            raise ValueError(f"X must be a table of rows and columns, got {reprlib.repr(table)}")
        table = pd.DataFrame(table, copy=False)
    if table.empty or not table.columns.is_unique:
        raise ValueError(f"X must have rows, and columns with distinct names; got shape {table.shape}")
    return table


def _values(name: Hashable, column: pd.Series) -> tuple[Hashable, ...]:
    found = column.dropna().unique().tolist()
    found = [value.item() if isinstance(value, np.generic) else value for value in found]
    if isinstance(column.dtype, pd.CategoricalDtype) and len(column.cat.categories) == 2:
        found = column.cat.categories.tolist()
    marks = [value for value in found if isinstance(value, str) and value.strip().lower() in _MISSING_MARKS]
    if marks or len(found) > 2:
        found = [value for value in column.value_counts().index.tolist() if value not in marks]
        raise _third_value(name, found[:2], (marks or found[2:])[0])
    # A gap turns a column of whole numbers into floats; its values are still the whole numbers.
    found = [int(value) if isinstance(value, float) and value.is_integer() else value for value in found]
    return tuple(
        sorted(found, key=lambda value: (isinstance(value, str), value.lower() if isinstance(value, str) else value))
    )


def _completed(values: tuple[Hashable, ...], pairs: Sequence[tuple[Hashable, ...]]) -> tuple[Hashable, ...]:
    """A column that shows fewer than two values borrows the pair that its neighbours use."""
    if len(values) == 2:
        return values
    usual = [(False, True)] if values and isinstance(values[0], bool) else [*pairs, *_USUAL_PAIRS]
    fitting = (pair for pair in usual if not values or (values[0] in pair and type(pair[0]) is type(values[0])))
    return next(fitting, (None, *values))


def _third_value(name: Hashable, states: Sequence[Hashable], value: Any) -> ValueError:
    return ValueError(
        f"the column {name!r} may hold only two values, such as {checks.listing(states)}, but has {value!r}. "
        f"If that means missing, mark it as NaN: X.replace({value!r}, numpy.nan), or na_values={value!r} in read_csv"
    )


def read_weights(sample_weight: Any, count: int) -> np.ndarray:
    weights = np.ones(count) if sample_weight is None else checks.table("sample_weight", sample_weight, (count,))
    if not weights.any():
        raise ValueError("sample_weight must not all be zero")
    return weights


def distinct(spins: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct rows, and which of them each row is."""
    complete = spins.all()
    rows, outcome = unique_rows((spins > 0 if complete else spins + 1).view(np.uint8))
    return 2 * rows.view(np.int8) - 1 if complete else rows.view(np.int8) - 1, outcome


def weighted(spins: np.ndarray, weights: np.ndarray) -> Data:
    rows, outcome = distinct(spins)
    totals = np.bincount(outcome, weights)
    return Data(rows[totals > 0], totals[totals > 0] / totals.sum())
