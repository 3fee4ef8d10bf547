"""Schedules from D-Wave's published workbooks, or from text copies of a sheet."""

import contextlib
import csv
import math
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import IO, Any

import numpy as np
import openpyxl

from qbmlab.annealing.schedule import Schedule
from qbmlab.core import checks
from qbmlab.core.store import PathLike, parse_text

_NAME = re.compile(r"([sab])\s*(?:\(s\))?(?:[\s_/]*[(\[]?\s*([a-z]+)\s*[)\]]?)?")
_IN_GHZ = {None: 1.0, "ghz": 1.0, "mhz": 1e-3, "hz": 1e-9}


def read_schedule(path: PathLike, *, sheet: str | None = None) -> Schedule:
    """Read the columns `s`, `A(s) (GHz)` and `B(s) (GHz)` of an .xlsx or CSV file.

    In a workbook, `sheet` is part of a sheet's name, such as "fast"; by default the standard schedule is read.
    """
    if Path(path).suffix.lower() not in (".xlsx", ".xlsm"):
        return parse_text(path, _from_text, "a schedule")
    with Path(path).open("rb") as file:
        try:
            return _from_workbook(file, sheet)
        except ValueError as error:
            raise ValueError(f"{Path(path).name}, read as a schedule: {error}") from None
        except Exception as error:  # damage shows as errors of many kinds, and as late as the last row
            raise ValueError(f"{Path(path).name} is not a readable workbook: {error}") from error


def _from_workbook(file: IO[bytes], sheet: str | None) -> Schedule:
    book = openpyxl.load_workbook(file, read_only=True, data_only=True)
    names = [name for name in book.sheetnames if (sheet or "").lower() in name.lower()]
    for name in sorted(names, key=lambda name: "standard" not in name.lower()):
        if found := _from_rows(book[name].iter_rows(values_only=True)):
            return found
    raise ValueError(
        f"no sheet{f' like {sheet!r}' if sheet else ''} has the columns s, A and B; "
        f"the sheets are {checks.listing(book.sheetnames)}"
    )


def _from_text(text: str) -> Schedule:
    lines = text.splitlines()
    spaced = (re.split(r"\s+(?![(\[])", line.strip()) for line in lines)
    try:
        splittings: list[Iterable[Sequence[str]]] = [
            *(csv.reader(lines, delimiter=mark, skipinitialspace=True) for mark in ",;\t|"),
            spaced,
        ]
        for rows in splittings:
            if found := _from_rows(rows):
                return found
    except csv.Error as error:
        raise ValueError(str(error)) from None
    raise ValueError("no row names the columns s, A(s) and B(s)")


def _from_rows(rows: Iterable[Sequence[Any]]) -> Schedule | None:
    """None if no row names the columns."""
    columns: dict[str, tuple[int, float]] = {}
    table = []
    for line, row in enumerate(rows, start=1):
        cells = ["" if cell is None else str(cell).strip() for cell in row]
        if len(columns) < 3:
            names = [(k, _NAME.fullmatch(cell.lower().strip("# "))) for k, cell in enumerate(cells)]
            found = [(name[1], (k, _IN_GHZ[name[2]])) for k, name in names if name and name[2] in _IN_GHZ]
            columns = dict(found)
            if len(found) > len(columns) == 3:
                raise ValueError(f"line {line} names one of the columns s, A and B twice")
        elif any(cells) and not re.match(r"#(?![A-Z])", cells[0]):  # a comment, but not a spreadsheet's #DIV/0!
            cells += [""] * (1 + max(columns.values())[0])
            table.append([_number(cells[columns[name][0]], name, line) * columns[name][1] for name in "sab"])
    if len(columns) < 3:
        return None
    points = np.array(sorted(table)).reshape(-1, 3)
    return Schedule(*points.T)


def _number(cell: str, name: str, line: int) -> float:
    with contextlib.suppress(ValueError):
        if math.isfinite(value := float(cell.replace(",", "."))):
            return value
    raise ValueError(f"line {line} has {cell[:40]!r} in the column {name}, where a number should be")
