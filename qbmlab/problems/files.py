"""Max-cut, QUBO and Ising problems from text files of `i j value` rows."""

import math
import re
from collections.abc import Iterator

import dimod
import numpy as np

from qbmlab.core import checks
from qbmlab.core.store import PathLike, parse_text
from qbmlab.problems.instance import Instance

MOST_VARIABLES = 10_000_000
_COMMENT = re.compile(r"[#%].*|//.*")
_NUMBER = re.compile(r"[+-]?(\d++[.,]?\d*+|[.,]\d++)([eE][+-]?\d+)?")
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
_LIKE_AN_ENTRY = re.compile(r'[\s"]*\d+[\s,;|"]+\d+[\s,;|"]')


def read_instance(path: PathLike, *, format: str) -> Instance:
    """Read a problem whose variables become 0 … n−1. docs/formats.md has the details.

    "maxcut": a line `n m`, then `i j w` from 1. The energy is −cut.
    "qubo": a line `n m`, then one triangle `i j q` of a symmetric Q, from 1. The energy is xᵀQx.
    "ising": `i j J` from 0, with no header; `i i h` is a field.
    """
    checks.choice("format", format, ("maxcut", "qubo", "ising"))
    size, i, j, values = parse_text(path, lambda text: _entries(text.splitlines(), format != "ising"), format)
    pair = i != j
    diagonal, i, j, values = (
        np.bincount(i[~pair], values[~pair], size).astype(float),
        i[pair],
        j[pair],
        values[pair],
    )
    build = dimod.BinaryQuadraticModel.from_numpy_vectors
    if format == "maxcut":
        return Instance(build(np.zeros(size), (i, j, values / 2), -values.sum() / 2, dimod.SPIN))
    if format == "qubo":
        return Instance(build(diagonal, (i, j, 2 * values), 0.0, dimod.BINARY))
    return Instance(build(diagonal, (i, j, values), 0.0, dimod.SPIN))


def _entries(lines: list[str], has_header: bool) -> tuple[int, np.ndarray, np.ndarray, np.ndarray]:
    rows = _numeric_rows(lines)
    place, first = next(rows, (0, []))
    if not first:
        raise ValueError("it has no rows of numbers")
    if has_header and (len(first) != 2 or any(count % 1 or count < 0 for count in first)):
        raise ValueError(f"line {place} must be the header `n m`, got {_quoted(lines, place)}")
    if not has_header and len(first) == 2:
        raise ValueError(f"line {place} looks like a header `n m`, which only the maxcut and qubo formats have")
    if has_header and first[0] > MOST_VARIABLES:
        raise ValueError(f"line {place} promises {first[0]:.0f} variables; the limit is {MOST_VARIABLES:,}")
    start = place - (not has_header)
    table = _table(lines, start)
    if has_header and len(table) != first[1]:
        raise ValueError(f"line {place} promises {first[1]:.0f} entries, but {len(table)} follow")
    base, limit = (1, int(first[0])) if has_header else (0, MOST_VARIABLES - 1)
    ends = table[:, :2]
    for row in np.flatnonzero(((ends < base) | (ends > limit) | (ends % 1 != 0)).any(axis=1))[:1]:
        place = [place for place, _ in _numeric_rows(lines, start)][row]
        raise ValueError(
            f"line {place} must start with two whole numbers from {base} to {limit}, got {_quoted(lines, place)}"
        )
    i, j = (ends - base).astype(np.int64).T
    _refuse_both_triangles(i, j)
    return limit if has_header else int(ends.max()) + 1, i, j, table[:, 2]


def _table(lines: list[str], start: int) -> np.ndarray:
    if any(lines[start : start + 1]):
        try:  # the usual file needs none of the care below, and NumPy reads it ten times faster
            table = np.loadtxt([*lines[start:], "0 0 0"], ndmin=2)[:-1]
            if np.isfinite(table).all():
                return table
        except ValueError:
            pass
    entries = []
    for place, numbers in _numeric_rows(lines, start):
        if len(numbers) != 3:
            raise ValueError(f"line {place} must be three numbers `i j value`, got {_quoted(lines, place)}")
        entries.append(numbers)
    return np.array(entries).reshape(-1, 3)


def _numeric_rows(lines: list[str], start: int = 0) -> Iterator[tuple[int, list[float]]]:
    """Each row of numbers with its line number. Titles and column names may stand above the entries."""
    in_entries = False
    decimal_commas = any(
        "," in cell for line in lines if "," in line and line.strip()[:1].isdigit() for cell in _cells(line)
    )
    for place in range(start + 1, len(lines) + 1):
        cells = _cells(lines[place - 1])
        numeric = [bool(_NUMBER.fullmatch(cell)) for cell in cells]
        if cells and all(numeric):
            in_entries = in_entries or len(cells) > 2
            yield place, [_value(cell, place, decimal_commas) for cell in cells]
        elif cells and (in_entries or _LIKE_AN_ENTRY.match(lines[place - 1])):
            raise ValueError(f"line {place} has {cells[numeric.index(False)][:40]!r} where a number should be")


def _cells(line: str) -> list[str]:
    line = _COMMENT.sub("", line).replace("\N{MINUS SIGN}", "-").replace('"', " ")
    cells = [cell.strip(",") for cell in re.split(r"[\s;|]+", line)]
    cells = [cell for cell in cells if cell]
    # A comma inside one of several cells is a decimal mark; otherwise commas separate.
    return [cell for cell in cells[0].split(",") if cell] if len(cells) == 1 else cells


def _value(cell: str, place: int, decimal_commas: bool) -> float:
    if _GROUPED.fullmatch(cell) and (decimal_commas or "," in cell):
        raise ValueError(f"line {place} has {cell!r}, which may mark decimals or thousands; use decimal points alone")
    value = float(cell.replace(",", "."))
    if not math.isfinite(value):
        raise ValueError(f"line {place} has {cell[:40]!r}, which is too large")
    return value


def _refuse_both_triangles(i: np.ndarray, j: np.ndarray) -> None:
    upper, lower = (i * MOST_VARIABLES + j)[i < j], (j * MOST_VARIABLES + i)[i > j]
    if len(upper) == len(lower) > 1 and np.array_equal(np.sort(upper), np.sort(lower)):
        raise ValueError("every pair appears as both `i j` and `j i`, which would count it twice; keep one triangle")


def _quoted(lines: list[str], place: int) -> str:
    return repr(lines[place - 1].strip()[:60])
