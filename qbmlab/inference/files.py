"""Networks and evidence from files."""

from pathlib import Path

from qbmlab.core import checks
from qbmlab.core.store import PathLike, parse_text
from qbmlab.inference import bif, uai
from qbmlab.inference.network import MarkovNetwork


def read_network(path: PathLike, *, format: str | None = None) -> MarkovNetwork:
    """Read a UAI file, whose variables and states are integers from 0, or a BIF file, which names them.

    `format` is "uai" or "bif", and by default the file's extension. docs/formats.md has the details.
    """
    if format is None:
        endings = [suffix[1:] for suffix in Path(Path(path).name.lower()).suffixes]
        format = next((ending for ending in reversed(endings) if ending != "txt"), "")
    if checks.choice("format, or else the file's extension,", format, ("uai", "bif")) == "bif":
        return parse_text(path, lambda text: MarkovNetwork.from_conditionals(*bif.parse(text)), "BIF")
    factors = parse_text(path, uai.parse_model, "UAI")
    states = {size: tuple(range(size)) for size in set(factors.sizes.tolist())}
    return MarkovNetwork._of({k: states[size] for k, size in enumerate(factors.sizes.tolist())}, factors)


def read_evidence(path: PathLike) -> dict[int, int]:
    """Read a UAI evidence file as a mapping from variable to state."""
    return parse_text(path, uai.parse_evidence, "UAI evidence")
