"""Max-cut, QUBO and Ising problems from text files of `i j value` rows."""

import math
import re
from collections.abc import Iterator

import dimod
import numpy as np

from qbmlab.core import checks
from qbmlab.core.store import PathLike
from qbmlab.core.text import at_line, line_of, parse_text
from qbmlab.problems.instance import Instance

MOST_VARIABLES = 10_000_000
_FORMATS = ("maxcut", "qubo", "ising", "coo", "qbsolv")
_PROGRAM_LINE = re.compile(r'(?im)^[ \t"]*p[ \t,;"]+qubo\b(.*)')
_VARTYPE = re.compile(r'(?im)^[ \t"]*#.*?vartype[ \t]*[:=][ \t]*(?:Vartype\.)?(\w+)')
_C_COMMENT = re.compile(r'(?im)^[ \t"]*c.*')
_COMMENT = re.compile(r"[#%].*|//.*")
_NUMBER = re.compile(r"[+-]?(\d++[.,]?\d*+|[.,]\d++)([eE][+-]?\d+)?")
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
_LIKE_AN_ENTRY = re.compile(r'[\s"]*\d+[\s,;|"]+\d+[\s,;|"]')


def read_instance(path: PathLike, *, format: str, vartype: dimod.Vartype | str | None = None) -> Instance:
    """Read a problem from a text file, which may be a .gz. docs/formats.md has the details.

    Args:
        path: The file.
        format: One of these. In the first three the variables become 0 … n−1; in the others they keep their numbers.
            "maxcut": a line `n m`, then `i j w` from 1. The energy is −cut.
            "qubo": a line `n m`, then one triangle `i j q` of a symmetric Q, from 1. The energy is xᵀQx.
            "ising": `i j J` from 0, with no header; `i i h` is a field.
            "coo": dimod's rows `i j bias`, under a line `# vartype=...`.
            "qbsolv": a line `p qubo ...`, then `i j q`, each of which counts once.
        vartype: For a "coo" file that does not give its own.

    Returns:
        An Instance, whose optimum is unknown.

    Example:
        >>> import pathlib, tempfile, qbmlab as ql
        >>> path = pathlib.Path(tempfile.mkdtemp(), "edge.txt")
        >>> _ = path.write_text("2 1\\n1 2 5\\n")
        >>> float(ql.read_instance(path, format="maxcut").bqm.energy({0: 1, 1: -1}))
        -5.0
    """
    checks.choice("format", format, _FORMATS)
    if vartype is not None and format != "coo":
        raise ValueError(f"vartype is for format='coo'; format={format!r} has its own")
    name = getattr(vartype, "name", vartype)
    stated = None if name is None else dimod.Vartype[checks.choice("vartype", name, ("SPIN", "BINARY"))]
    return Instance(parse_text(path, lambda text: _model(text, format, stated), format))


def _model(text: str, format: str, vartype: dimod.Vartype | None) -> dimod.BinaryQuadraticModel:
    _refuse_another_format(text, format)
    if format == "qbsolv":
        return _named_only(*_qbsolv_entries(text), dimod.BINARY)
    if format == "coo":
        vartype = _coo_vartype(text, vartype)
        return _named_only(*_entries(text.splitlines(), has_header=False)[1:], vartype)
    size, i, j, values = _entries(text.splitlines(), has_header=format != "ising")
    if format == "maxcut":
        cut = np.where(i != j, values / 2, 0)
        return _from_entries(size, i, j, cut, dimod.SPIN) - float(cut.sum())
    if format == "qubo":
        return _from_entries(size, i, j, np.where(i != j, 2 * values, values), dimod.BINARY)
    return _from_entries(size, i, j, values, dimod.SPIN)


def _from_entries(
    size: int, i: np.ndarray, j: np.ndarray, biases: np.ndarray, vartype: dimod.Vartype
) -> dimod.BinaryQuadraticModel:
    pair = i != j
    linear = np.bincount(i[~pair], biases[~pair], size).astype(float)
    return dimod.BinaryQuadraticModel.from_numpy_vectors(linear, (i[pair], j[pair], biases[pair]), 0.0, vartype)


def _named_only(i: np.ndarray, j: np.ndarray, biases: np.ndarray, vartype: dimod.Vartype) -> dimod.BinaryQuadraticModel:
    """Such files number the qubits of a device, of which many may be unused."""
    labels, (i, j) = np.unique([i, j], return_inverse=True)
    return _from_entries(len(labels), i, j, biases, vartype).relabel_variables(dict(enumerate(labels.tolist())))


def _refuse_another_format(text: str, format: str) -> None:
    if format != "qbsolv" and (program := _PROGRAM_LINE.search(text)):
        raise at_line(line_of(text, program.start()), "`p qubo` marks a qbsolv file; pass format='qbsolv'")
    header = None if format == "coo" else _VARTYPE.search(text)
    if header and (format, header[1].upper()) not in (("ising", "SPIN"), ("qbsolv", "BINARY")):
        raise at_line(line_of(text, header.start()), "`vartype` marks one of dimod's COO files; pass format='coo'")


def _coo_vartype(text: str, stated: dimod.Vartype | None) -> dimod.Vartype:
    for header in _VARTYPE.finditer(text):
        name = header[1].upper()
        allowed = ("SPIN", "BINARY") if stated is None else (stated.name,)
        if name not in allowed:
            raise at_line(
                line_of(text, header.start()), f"the vartype must be {' or '.join(allowed)}, got {header[1][:40]!r}"
            )
        stated = dimod.Vartype[name]
    if stated is None:
        raise ValueError("it has no line `# vartype=...`; pass vartype='SPIN' or 'BINARY'")
    return stated


def _qbsolv_entries(text: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    program = _PROGRAM_LINE.search(text)
    if program is None:
        raise ValueError("it has no line `p qubo topology most_nodes nodes couplers`")
    line, counts = line_of(text, program.start()), re.findall(r"[^\s,;\"]+", _COMMENT.sub("", program[1]))[-2:]
    if len(counts) < 2 or not all(count.isdecimal() and len(count) < 19 for count in counts):
        raise at_line(line, "it must end with the numbers of nodes and of couplers")
    rows = _C_COMMENT.sub("", text[program.end() :]).splitlines()
    _, i, j, values = _entries([""] * (line - 1) + rows, has_header=False)
    promised = sum(map(int, counts))
    if len(values) != promised:
        raise at_line(line, f"it promises {promised} nodes and couplers, but {len(values)} follow")
    return i, j, values


def _entries(lines: list[str], has_header: bool) -> tuple[int, np.ndarray, np.ndarray, np.ndarray]:
    rows = _numeric_rows(lines)
    place, first = next(rows, (0, []))
    if not first:
        raise ValueError("it has no rows of numbers")
    if has_header and (len(first) != 2 or any(count % 1 or count < 0 for count in first)):
        raise at_line(place, f"it must be the header `n m`, got {_quoted(lines, place)}")
    if not has_header and len(first) == 2:
        raise at_line(place, "it looks like a header `n m`, which only the maxcut and qubo formats have")
    if has_header and first[0] > MOST_VARIABLES:
        raise at_line(place, f"it promises {first[0]:.0f} variables; the limit is {MOST_VARIABLES:,}")
    start = place - (not has_header)
    table = _table(lines, start)
    if has_header and len(table) != first[1]:
        raise at_line(place, f"it promises {first[1]:.0f} entries, but {len(table)} follow")
    base, limit = (1, int(first[0])) if has_header else (0, MOST_VARIABLES - 1)
    ends = table[:, :2]
    wrong_rows = np.flatnonzero(((ends < base) | (ends > limit) | (ends % 1 != 0)).any(axis=1))
    if len(wrong_rows):
        row = wrong_rows[0]
        place = [place for place, _ in _numeric_rows(lines, start)][row]
        raise at_line(
            place, f"it must start with two whole numbers from {base} to {limit}, got {_quoted(lines, place)}"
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
            raise at_line(place, f"it must be three numbers `i j value`, got {_quoted(lines, place)}")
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
            raise at_line(place, f"it has {cells[numeric.index(False)][:40]!r} where a number should be")


def _cells(line: str) -> list[str]:
    line = _COMMENT.sub("", line).replace("\N{MINUS SIGN}", "-").replace('"', " ")
    cells = [cell.strip(",") for cell in re.split(r"[\s;|]+", line)]
    cells = [cell for cell in cells if cell]
    # A comma inside one of several cells is a decimal mark; otherwise commas separate.
    return [cell for cell in cells[0].split(",") if cell] if len(cells) == 1 else cells


def _value(cell: str, place: int, decimal_commas: bool) -> float:
    if _GROUPED.fullmatch(cell) and (decimal_commas or "," in cell):
        raise at_line(place, f"it has {cell!r}, which may mark decimals or thousands; use decimal points alone")
    value = float(cell.replace(",", "."))
    if not math.isfinite(value):
        raise at_line(place, f"it has {cell[:40]!r}, which is too large")
    return value


def _refuse_both_triangles(i: np.ndarray, j: np.ndarray) -> None:
    upper, lower = (i * MOST_VARIABLES + j)[i < j], (j * MOST_VARIABLES + i)[i > j]
    if len(upper) == len(lower) > 1 and np.array_equal(np.sort(upper), np.sort(lower)):
        raise ValueError("every pair appears as both `i j` and `j i`, which would count it twice; keep one triangle")


def _quoted(lines: list[str], place: int) -> str:
    return repr(lines[place - 1].strip()[:60])
