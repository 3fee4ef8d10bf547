"""Schedules from D-Wave's published workbooks, or from text copies of a sheet."""

import contextlib
import csv
import itertools
import math
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import IO, Any

import numpy as np
import openpyxl

from qbmlab.annealing.schedule import Schedule
from qbmlab.core import checks
from qbmlab.core.store import PathLike
from qbmlab.core.text import at_line, parse_text

_NAME = re.compile(r"([sab])\s*(?:\(s\))?(?:[\s_/]*[(\[]?\s*([a-z]+)\s*[)\]]?)?")
_GROUPED = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")
_OTHER_MARK = {".": ",", ",": "."}
_IN_GHZ = {None: 1.0, "ghz": 1.0, "mhz": 1e-3, "hz": 1e-9}


def read_schedule(path: PathLike, *, sheet: str | None = None) -> Schedule:
    """The Schedule in the columns `s`, `A(s) (GHz)` and `B(s) (GHz)` of an .xlsx or CSV file.

    Args:
        path: The file. A text file may be a .gz.
        sheet: In a workbook, part of a sheet's name, such as "fast". By default the standard schedule is read.

    Example:
        >>> import pathlib, tempfile, qbmlab as ql
        >>> path = pathlib.Path(tempfile.mkdtemp(), "device.csv")
        >>> _ = path.write_text("s,A(s) (GHz),B(s) (GHz)\\n0,6,0\\n1,0,12\\n")
        >>> ql.read_schedule(path).b.tolist()
        [0.0, 12.0]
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
    table: dict[int, list[str]] = {}
    width = 0
    for line, row in enumerate(rows, start=1):
        cells = ["" if cell is None else str(cell).strip() for cell in row]
        if len(columns) < 3:
            names = [(k, _NAME.fullmatch(cell.lower().strip("# "))) for k, cell in enumerate(cells)]
            found = [(name[1], (k, _IN_GHZ[name[2]])) for k, name in names if name and name[2] in _IN_GHZ]
            columns, width = dict(found), len(cells)
            if len(found) > len(columns) == 3:
                raise at_line(line, "it names one of the columns s, A and B twice")
        elif any(cells) and not re.match(r"#(?![A-Z])", cells[0]):  # a comment, but not a spreadsheet's #DIV/0!
            if any(re.fullmatch(r"\d+", cell) for cell in cells[width:]):
                raise at_line(line, "it has more numbers than the header has names; is a comma part of a number?")
            cells += [""] * (1 + max(columns.values())[0])
            table[line] = [cells[columns[name][0]] for name in "sab"]
    if len(columns) < 3:
        return None
    decimal = _decimal_mark(table)
    points = {
        line: [_number(cell, decimal, name, line) * columns[name][1] for name, cell in zip("sab", cells, strict=True)]
        for line, cells in table.items()
    }
    lines = sorted(points, key=lambda line: points[line][0])
    for earlier, later in itertools.pairwise(lines):
        if points[earlier][0] == points[later][0]:
            raise at_line(later, f"it repeats the s of line {earlier}, {points[later][0]:g}")
    return Schedule(*np.array([points[line] for line in lines]).reshape(-1, 3).T)


def _decimal_mark(table: dict[int, list[str]]) -> str:
    """In "6,000" a comma may part thousands or decimals, so the other cells must tell. No s has thousands."""
    if not any("," in cell for cells in table.values() for cell in cells):
        return "either"
    marks, unclear = set(), {}
    for line, cells in table.items():
        for name, cell in zip("sab", cells, strict=True):
            found = re.findall("[.,]", cell)
            if name != "s" and _GROUPED.fullmatch(cell):
                unclear[line] = cell
            elif found:
                marks.add(found[-1] if found.count(found[-1]) == 1 else _OTHER_MARK[found[-1]])
    if len(marks) == 1:
        return marks.pop()
    for line, cell in unclear.items():
        if "," in cell:
            raise at_line(line, f"it has {cell!r}, where the comma may part thousands or decimals; write it without")
    return "either"


def _number(cell: str, decimal: str, name: str, line: int) -> float:
    digits = cell
    if decimal in _OTHER_MARK and re.match(rf"\d{{1,3}}([{_OTHER_MARK[decimal]}]\d{{3}})+(?!\d)", cell):
        digits = cell.replace(_OTHER_MARK[decimal], "")
    with contextlib.suppress(ValueError):
        if math.isfinite(value := float(digits.replace(",", "."))):
            return value
    raise at_line(line, f"it has {cell[:40]!r} in the column {name}, where a number should be")
