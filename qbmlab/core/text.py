"""Reading text files, and saying where one is wrong."""

import gzip
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from qbmlab.core import checks
from qbmlab.core.store import PathLike

_MOST_CHARACTERS = 2**30  # a small .gz can hold far more than memory does

T = TypeVar("T")


def at_line(line: int, cause: str, kind: type[ValueError] = ValueError) -> ValueError:
    """The error of every reader. Lines count from 1."""
    return kind(f"line {line}: {cause}")


def parse_text(path: PathLike, parse: Callable[[str], T], read_as: str) -> T:
    """`parse` of the text of a file, which may be a .gz, with the file named in any complaint."""
    path = Path(path)
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with opener(path, "rt", encoding="utf-8-sig", errors="replace") as file:
            text = file.read(_MOST_CHARACTERS + 1)
        if len(text) > _MOST_CHARACTERS:
            raise checks.TooLargeError(f"it has more than the limit of {_MOST_CHARACTERS:,} characters")
        return parse(text)
    except (ValueError, gzip.BadGzipFile, EOFError, zlib.error) as error:
        kind = checks.TooLargeError if isinstance(error, checks.TooLargeError) else ValueError
        raise kind(f"{path.name}, read as {read_as}: {error}") from None
