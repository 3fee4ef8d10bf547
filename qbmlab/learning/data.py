"""Tables as people have them, turned into spins and back."""

import os
import re
import reprlib
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from qbmlab.core import checks
from qbmlab.core.model import index_of
from qbmlab.core.rows import States, to_table
from qbmlab.thermal.machine import Data, distinct

_MISSING_MARKS = {"?", "na", "n/a", "nan", "null"}
_ANSWERS = {"y", "n", "yes", "no", "true", "false"}
_USUAL_PAIRS = [(0, 1), (-1, 1), ("n", "y"), ("N", "Y"), ("no", "yes"), ("No", "Yes"), ("0", "1")]


class Coding(NamedTuple):
    """Each column's two values, the one for spin −1 first."""

    states: States
    is_frame: bool

    @classmethod
    def of(cls, table: Any) -> "Coding":
        frame = as_frame(table)
        frame = as_frame(frame.drop(columns=_blank(frame)))
        found = [_values(name, column) for name, column in frame.items()]
        pairs = [values for values in found if len(values) == 2]
        states = {name: _completed(values, pairs) for name, values in zip(frame.columns.tolist(), found, strict=True)}
        return cls(states, isinstance(table, pd.DataFrame))

    def encode(self, table: Any, *, among_others: bool = False) -> np.ndarray:
        """±1, and 0 where missing. A DataFrame's columns are matched by name, and an array's by position."""
        frame, places = as_frame(table), self._places(table, among_others)
        spins = np.empty((len(self.states), len(frame)), np.int8)
        for k, ((name, states), place) in enumerate(zip(self.states.items(), places, strict=True)):
            codes, values = pd.factorize(frame.iloc[:, place])
            signs = {_spelling(state): 2 * number - 1 for number, state in enumerate(states)} | {"": 0}
            signs |= {state: 2 * number - 1 for number, state in enumerate(states)}
            found = [signs.get(value, signs.get(_spelling(value))) for value in values.tolist()]
            if None in found:
                raise _third_value(name, states, values.tolist()[found.index(None)])
            spins[k] = np.array([*found, 0], np.int8)[codes]
        return np.ascontiguousarray(spins.T)

    def _places(self, table: Any, among_others: bool) -> list[int]:
        """Where the table has each of our columns."""
        frame = as_frame(table)
        if not (self.is_frame and isinstance(table, pd.DataFrame)):
            if frame.shape[1] != len(self.states):
                raise ValueError(f"X must have {len(self.states)} columns, got {frame.shape[1]}")
            return list(range(len(self.states)))
        exact, loose = index_of(list(frame.columns)), index_of([_spelling(str(name)) for name in frame.columns])
        places = [exact.get(name, loose.get(_spelling(str(name)), -1)) for name in self.states]
        strays = [name for name, place in zip(self.states, places, strict=True) if place < 0]
        used = {*places, *(exact[name] for name in _blank(frame))}
        strays += [name for name, place in exact.items() if place not in used and not among_others]
        if strays or len(set(places)) < len(places):
            raise ValueError(f"X must have the model's columns; they differ in {checks.listing(strays or self.states)}")
        return places

    def column(self, name: Any) -> Any:
        """Our column of this name, however it is typed; or else the name as it is."""
        alike = [ours for ours in self.states if _spelling(ours) == _spelling(name)]
        return alike[0] if len(alike) == 1 else name

    def decode(self, spins: np.ndarray, like: Any = None) -> Any:
        """Complete rows in the user's values, as the kind of table that `like` is, or that was fitted."""
        frame = to_table(self.states, (spins > 0).view(np.uint8))
        if not isinstance(like, pd.DataFrame):
            return frame if like is None and self.is_frame else frame.to_numpy()
        filled = like.copy()
        filled.isetitem(self._places(like, True), frame.set_axis(like.index))
        return filled


def _blank(frame: pd.DataFrame) -> list[Hashable]:
    """The columns that a separator at the end of each line leaves."""
    return [name for name in frame.columns if str(name).startswith("Unnamed: ") and frame[name].isna().all()]


def as_frame(table: Any) -> pd.DataFrame:
    if isinstance(table, str | os.PathLike):
        raise ValueError(f"X must be a table and not a path; read it first, as with pandas.read_csv({str(table)!r})")
    if not isinstance(table, pd.DataFrame):
        table = table.toarray() if hasattr(table, "toarray") else table
        if np.ndim(table) != 2:
            raise ValueError(f"X must be a table of rows and columns, got {reprlib.repr(table)}")
        table = pd.DataFrame(table, copy=False)
    if table.empty or not table.columns.is_unique:
        raise ValueError(f"X must have rows, and columns with distinct names; got shape {table.shape}")
    return table


def _spelling(value: Any) -> Any:
    """What stays the same however a value is typed."""
    return value.strip().casefold() if isinstance(value, str) else value


def _values(name: Hashable, column: pd.Series) -> tuple[Hashable, ...]:
    if isinstance(column.dtype, pd.CategoricalDtype) and len(column.cat.categories) == 2:
        found = column.cat.categories.tolist()
    else:
        counts = column.value_counts()
        found = [
            value.item() if isinstance(value, np.generic) else value for value in counts.index[counts > 0].tolist()
        ]
    found = [value for value in found if _spelling(value) != ""]
    # Each value keeps its commonest spelling. A lone pair that differs only in case, such as alleles, stays two.
    is_pair = len(found) == len({str(value).strip() for value in found}) == 2
    if not is_pair or _spelling(found[0]) in _ANSWERS:
        found = list({_spelling(value): value for value in reversed(found)}.values())[::-1]
    marks = [value for value in found if isinstance(value, str) and _spelling(value) in _MISSING_MARKS]
    if marks or len(found) > 2:
        found = [value for value in found if value not in marks]
        raise _third_value(name, found[:2], (marks or found[2:])[0], len(found))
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


def _third_value(name: Hashable, states: Sequence[Hashable], value: Any, count: int = 3) -> ValueError:
    cure = f"If that means missing, mark it as NaN: X.replace({value!r}, numpy.nan), or na_values={value!r} in read_csv"
    if separator := re.search(r"[;\t|]", str(name)):
        cure = f"Its name looks like several; read the file with sep={separator[0]!r}"
    elif str(name).startswith("Unnamed: "):
        cure = "It has no name: read a saved index with index_col=0, or skip a title with skiprows="
    elif count > 4:
        cure = f"It has {count} in all: drop the column, or split it with pandas.get_dummies"
    return ValueError(
        f"the column {name!r} may hold only two values, such as {checks.listing(states)}, but has {value!r}. {cure}"
    )


def read_weights(sample_weight: Any, count: int) -> np.ndarray:
    weights = np.ones(count) if sample_weight is None else checks.table("sample_weight", sample_weight, (count,))
    if not weights.any():
        raise ValueError("sample_weight must not all be zero")
    return weights


def weighted(spins: np.ndarray, weights: np.ndarray) -> Data:
    rows, outcome = distinct(spins)
    totals = np.bincount(outcome, weights)
    return Data(rows[totals > 0], totals[totals > 0] / totals.sum())
