"""Measures of a solver's reads, in closed form."""

import math
from typing import Any

import numpy as np

from qbmlab.core import checks


def time_to_solution(p: Any, seconds: Any, *, confidence: float = 0.99) -> Any:
    """t · max(1, ln(1 − confidence) / ln(1 − p)), for a read that takes `seconds` and succeeds with chance `p`.

    It is infinite at p = 0. Arrays are taken element by element.
    """
    chances, costs = (checks.table(name, value, np.shape(value)) for name, value in (("p", p), ("seconds", seconds)))
    if (chances > 1 + 1e-12).any() or not 0 < checks.number("confidence", confidence) < 1:
        raise ValueError(
            f"p and confidence must be probabilities, got p={chances.max():g} and confidence={confidence!r}"
        )
    with np.errstate(divide="ignore", invalid="ignore"):
        reads = np.maximum(1, math.log1p(-confidence) / np.log1p(-np.minimum(chances, 1)))
        result = np.where(chances > 0, costs * reads, np.inf)
    return float(result) if result.ndim == 0 else result
