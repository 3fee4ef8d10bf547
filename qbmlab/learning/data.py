"""Tables as people have them, turned into spins and back."""

import os
import reprlib
from collections.abc import Hashable, Iterable, Mapping, Sequence
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from qbmlab.core import checks
from qbmlab.core.columns import as_whole, find_columns, is_unnamed, reading_advice
from qbmlab.core.model import index_of
from qbmlab.core.rows import States, to_table

_MISSING_MARKS = {"?", "na", "n/a", "nan", "null"}
_FEW_VALUES = 4
_ANSWERS = {"y", "n", "yes", "no", "true", "false"}
_USUAL_PAIRS = [(0, 1), (-1, 1), ("n", "y"), ("N", "Y"), ("no", "yes"), ("No", "Yes"), ("0", "1")]


class Coding(NamedTuple):
    """Each column's two values, the one for spin −1 first. The `unanswered` columns had none, and borrow theirs."""

    states: States
    is_frame: bool
    unanswered: tuple[Hashable, ...] = ()

    @classmethod
    def of(cls, table: Any) -> "Coding":
        frame = as_frame(table)
        if blank := _blank(frame):
            frame = as_frame(frame.drop(columns=blank))
        names = frame.columns.tolist()
        found = _numeric_values(frame) or [_values(name, column) for name, column in frame.items()]
        pairs = list(dict.fromkeys(values for values in found if len(values) == 2))
        states = {name: _completed(values, pairs) for name, values in zip(names, found, strict=True)}
        unanswered = tuple(name for name, values in zip(names, found, strict=True) if not values)
        return cls(states, isinstance(table, pd.DataFrame), unanswered)

    def encode(self, table: Any, *, among_others: bool = False) -> np.ndarray:
        """±1, and 0 where missing. A DataFrame's columns are matched by name, and an array's by position."""
        frame, places = as_frame(table), self._places(table, among_others)
        numbers = _numbers(frame)
        if numbers is not None and all(isinstance(state, Real) for pair in self.states.values() for state in pair):
            pairs = np.array(list(self.states.values()))
            numbers = numbers if places == list(range(numbers.shape[1])) else numbers[:, places]
            spins = (numbers == pairs[:, 1]).view(np.int8) - (numbers == pairs[:, 0]).view(np.int8)
            if spins.all() or np.isnan(numbers[spins == 0]).all():
                return np.ascontiguousarray(spins)
        spins = np.empty((len(self.states), len(frame)), np.int8)
        for k, ((name, states), place) in enumerate(zip(self.states.items(), places, strict=True)):
            codes, values = pd.factorize(frame.iloc[:, place])
            signs = {_spelling(state): 2 * number - 1 for number, state in enumerate(states)} | {"": 0}
            signs |= {state: 2 * number - 1 for number, state in enumerate(states)}
            found = [signs.get(value, signs.get(_spelling(value))) for value in values.tolist()]
            if None in found:
                raise _unknown_value(name, states, values.tolist()[found.index(None)])
            spins[k] = np.array([*found, 0], np.int8)[codes]
        return np.ascontiguousarray(spins.T)

    def _places(self, table: Any, among_others: bool) -> list[int]:
        """Where the table has each of our columns."""
        frame = as_frame(table)
        if not (self.is_frame and isinstance(table, pd.DataFrame)):
            if frame.shape[1] != len(self.states):
                raise ValueError(f"X must have {len(self.states)} columns, got {frame.shape[1]}")
            return list(range(len(self.states)))
        names = list(frame.columns)
        found = find_columns(self.states, names)
        strays = [name for name in self.states if name not in found]
        if not among_others:
            used = {*_blank(frame), *(names[place] for place in found.values())}
            strays += [name for name in names if name not in used]
        if strays:
            raise ValueError(f"X must have the model's columns; they differ in {checks.listing(strays)}")
        return [found[name] for name in self.states]

    def positions(self, names: Any) -> list[int]:
        """Where our columns of these names are, however they are typed. A lone name counts as a list of one."""
        index = index_of(list(self.states))
        is_lone = (
            isinstance(names, str) or not isinstance(names, Iterable) or (isinstance(names, tuple) and names in index)
        )
        asked, ours = [names] if is_lone else list(names), list(index)
        found = find_columns(dict.fromkeys(name for name in asked if isinstance(name, str)), ours)
        return checks.positions(
            [ours[found[name]] if isinstance(name, str) and name in found else name for name in asked], index
        )

    def row(self, given: Mapping[Hashable, Any]) -> np.ndarray:
        """The spins of some columns' values, with 0 for the others."""
        row, columns = np.zeros(len(self.states), np.int8), list(self.states.items())
        for place, value in zip(self.positions(list(given.keys())), [value for _, value in given.items()], strict=True):
            name, states = columns[place]
            row[place] = 2 * checks.state_position(name, _among(value, states), states) - 1
        return row

    def having_seen(self, spins: np.ndarray) -> "Coding":
        if not self.unanswered:
            return self
        is_empty = dict(zip(self.states, np.count_nonzero(spins, axis=0) == 0, strict=True))
        return self._replace(unanswered=tuple(name for name in self.unanswered if is_empty[name]))

    def decode(self, spins: np.ndarray) -> Any:
        """Complete rows in the user's values, as the kind of table that was fitted."""
        frame = self._frame(spins)
        return frame if self.is_frame else frame.to_numpy()

    def filled(self, table: Any, given: np.ndarray, guesses: np.ndarray) -> Any:
        """A copy of `table`, which encodes as `given`, with `guesses` in its gaps. Every other cell stays as it was."""
        frame = as_frame(table).copy()
        ours = self._frame(np.where(given != 0, given, guesses)).set_axis(frame.index)
        for k, (name, place) in enumerate(zip(self.states, self._places(table, True), strict=True)):
            theirs, column, is_gap = frame.iloc[:, place], ours.iloc[:, k], given[:, k] == 0
            if name in self.unanswered or not is_gap.any():
                continue
            if not np.array_equal(theirs[~is_gap].to_numpy(), column[~is_gap].to_numpy()):
                column = column.where(is_gap, theirs.astype(object))
            if _can_hold(theirs, column):
                column = column.astype(theirs.dtype)
            frame.isetitem(place, column)
        if isinstance(table, pd.DataFrame):
            return frame
        return ours.to_numpy() if (ours == frame).all(axis=None) else frame.to_numpy()

    def _frame(self, spins: np.ndarray) -> pd.DataFrame:
        frame = to_table(self.states, (spins > 0).view(np.uint8))
        for name in self.unanswered:
            frame.isetitem(list(self.states).index(name), np.nan)
        return frame


def _can_hold(theirs: pd.Series, filled: pd.Series) -> bool:
    """Whether the user's column keeps its type, which is not one that its gaps forced on it."""
    if isinstance(theirs.dtype, pd.CategoricalDtype):
        return bool(filled.isin(theirs.cat.categories).all())
    return isinstance(theirs.dtype, pd.api.extensions.ExtensionDtype) and bool(theirs.notna().any())


def _blank(frame: pd.DataFrame) -> list[Hashable]:
    """The columns that a separator at the end of each line leaves."""
    return [name for name in frame.columns if is_unnamed(name) and frame[name].isna().all()]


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


def _among(typed: Any, known: Sequence[Hashable]) -> Any:
    """The one of `known` that was meant; or else what was typed."""
    alike = [each for each in known if _spelling(each) == _spelling(typed)] if isinstance(typed, str) else []
    return alike[0] if len(alike) == 1 else typed


def _numbers(frame: pd.DataFrame) -> np.ndarray | None:
    """A table of one plain numeric type, which can be read whole."""
    first, *others = set(frame.dtypes.tolist())
    return frame.to_numpy() if not others and isinstance(first, np.dtype) and first.kind in "biuf" else None


def _numeric_values(frame: pd.DataFrame) -> list[tuple[Hashable, ...]] | None:
    """`_values` of every column at once; None if that needs a closer look."""
    numbers = _numbers(frame)
    if numbers is None:
        return None
    low, high = np.fmin.reduce(numbers), np.fmax.reduce(numbers)
    if ((numbers > low) & (numbers < high)).any() or not np.isfinite([low, high]).all():
        return None
    return [tuple(map(as_whole, dict.fromkeys(pair))) for pair in zip(low.tolist(), high.tolist(), strict=True)]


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
    found = [as_whole(value) for value in found]
    if len(found) > 2 or any(map(_is_missing_mark, found)):
        raise _too_many_values(name, found)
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


def _is_missing_mark(value: Any) -> bool:
    return isinstance(value, str) and _spelling(value) in _MISSING_MARKS


def _marking(value: Any) -> str:
    shown = "value" if value is None else repr(value)
    return f"mark it as NaN: X.replace({shown}, numpy.nan), or na_values={shown} in read_csv"


def _too_many_values(name: Hashable, values: Sequence[Hashable]) -> ValueError:
    """Only a usual mark is said to mean missing. Any other value, however rare, may be a real answer."""
    marks = list(filter(_is_missing_mark, values))
    if advice := reading_advice([name]):
        cure = advice
    elif marks:
        cure = f"If {marks[0]!r} means missing, {_marking(marks[0])}"
    elif len(values) > _FEW_VALUES:
        cure = "Drop the column, choose a threshold, or split it with pandas.get_dummies"
    else:
        cure = f"If all are real answers, split it with pandas.get_dummies. If one means missing, {_marking(None)}"
    return ValueError(f"the column {name!r} may hold only two values, but has {checks.listing(values, 6)}. {cure}")


def _unknown_value(name: Hashable, states: Sequence[Hashable], value: Any) -> ValueError:
    known = checks.listing([state for state in states if state is not None])
    cure = f"If that means missing, {_marking(value)}"
    if not _is_missing_mark(value):
        cure = (
            "If it is another spelling, replace it by the model's. If it is an answer that the fitted rows lacked, "
            "fit again with the column as a pandas.Categorical of both. Only what is missing should be NaN"
        )
    return ValueError(f"the column {name!r} was fitted with {known}, but has {as_whole(value)!r}. {cure}")
