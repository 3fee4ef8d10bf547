"""Rows of state numbers: the distinct ones, and the same as a frame of the states themselves."""

from collections.abc import Hashable
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    import pandas as pd

States = dict[Hashable, tuple[Hashable, ...]]


def to_table(states: States, codes: np.ndarray) -> "pd.DataFrame":
    import pandas as pd

    alike: dict[str, list[int]] = {}
    lists = list(states.values())
    for k, values in enumerate(lists):
        alike.setdefault(repr(values), []).append(k)
    parts = [pd.DataFrame(index=range(len(codes)))]
    for columns in alike.values():
        values = pd.Series(lists[columns[0]])
        parts.append(pd.DataFrame(values.to_numpy()[codes[:, columns]], columns=columns, dtype=values.dtype))
    frame = pd.concat(parts, axis=1).sort_index(axis=1).copy()
    frame.columns = pd.Index(list(states), dtype=object, tupleize_cols=False)
    return frame


def unique_rows(codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct rows of small non-negative integers, sorted, and which of them each row is."""
    largest = int(codes.max(initial=1))
    if largest == 1:
        packed = np.packbits(codes, axis=1)
    else:
        packed = np.ascontiguousarray(codes, np.min_scalar_type(largest).newbyteorder(">")).view(np.uint8)
    keys = np.zeros((len(codes), max(packed.shape[1], 8)), np.uint8)
    keys[:, : packed.shape[1]] = packed
    flat = keys.view(">u8").astype(np.uint64) if keys.shape[1] == 8 else keys.view(f"V{keys.shape[1]}")
    distinct, outcome = np.unique(flat.ravel(), return_inverse=True)
    example = np.empty(len(distinct), np.intp)
    example[outcome] = np.arange(len(codes))
    return codes[example], outcome
