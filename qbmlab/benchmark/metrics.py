"""Measures of a solver's reads, in closed form."""

import math
import reprlib
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from qbmlab.core import checks
from qbmlab.core.estimate import Estimate, sampling_errors


def time_to_solution(p: ArrayLike, seconds: ArrayLike, *, confidence: float = 0.99) -> Any:
    """t · max(1, ln(1 − confidence) / ln(1 − p)), for a read that takes `seconds` and succeeds with chance `p`.

    It is infinite at p = 0. Arrays are taken element by element.

    Args:
        p: The chance that one read succeeds.
        seconds: t, or any other cost of one read. The answer has its unit.
        confidence: The wanted chance of at least one success.

    Example:
        >>> import qbmlab as ql
        >>> round(ql.time_to_solution(0.9, seconds=1.0), 6)
        2.0

    References:
        Rønnow et al., Science 345, 420 (2014).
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


def _distinct(energies: ArrayLike, num_occurrences: ArrayLike | None) -> tuple[np.ndarray, np.ndarray]:
    """Sorted energies and their counts."""
    values = np.asarray(energies)
    if values.ndim != 1 or values.dtype.kind not in "iuf" or not np.isfinite(values).all():
        raise ValueError(f"energies must be a list of finite numbers, got {reprlib.repr(energies)}")
    counts = None if num_occurrences is None else checks.table("num_occurrences", num_occurrences, values.shape)
    levels, which = np.unique(values.astype(float), return_inverse=True)
    totals = np.bincount(which, counts)
    if not totals.any():
        raise ValueError("energies must hold at least one read")
    return levels, totals


def expected_best(energies: ArrayLike, n: ArrayLike, *, num_occurrences: ArrayLike | None = None) -> Any:
    """The mean lowest of `n` reads drawn with replacement: Σ Eₖ [(1 − Fₖ₋₁)ⁿ − (1 − Fₖ)ⁿ].

    One `n` gives an Estimate, whose error holds while `n` is well below the number of reads. A list gives an array.

    Args:
        energies: Of the reads. Fₖ is their share at or below the level Eₖ.
        n: The reads to take the best of, or a list of such numbers.
        num_occurrences: How many reads each energy stands for; by default one.

    Example:
        >>> import qbmlab as ql
        >>> float(ql.expected_best([0, -1], 2))
        -0.75
    """
    (levels, counts), draws = _distinct(energies, num_occurrences), checks.table("n", n, np.shape(n))
    if (draws < 1).any():
        raise ValueError(f"n must be at least 1, got {draws.min():g}")
    # Summed by parts: the best is above level k with probability (1 − Fₖ)ⁿ.
    above, steps = (counts.sum() - np.cumsum(counts)[:-1]) / counts.sum(), np.diff(levels)
    logs = np.log(np.maximum(above, 1e-300))
    rows = np.array_split(draws.ravel(), 1 + draws.size * len(logs) // 2**16)
    means = levels[0] + np.concatenate([np.exp(np.maximum(np.outer(part, logs), -700)) @ steps for part in rows])
    if draws.ndim:
        return means.reshape(draws.shape)
    influence = np.append(0, np.cumsum(draws * np.exp(np.maximum((draws - 1) * logs, -700)) * steps))
    spread = np.average((influence - np.average(influence, weights=counts)) ** 2, weights=counts)
    return Estimate(means[0], math.sqrt(spread / max(counts.sum() - 1, 1)))


def performance_score(energy: Any, optimum: Any, random_energy: Any) -> Any:
    """(energy − random) / (optimum − random): 0 for a guess and 1 for the optimum. An Estimate keeps its error.

    Args:
        energy: What a solver reached. Arrays are taken element by element.
        optimum: The least energy.
        random_energy: The mean energy of random states.

    Example:
        >>> import qbmlab as ql
        >>> float(ql.performance_score(-9, optimum=-10, random_energy=0))
        0.9

    References:
        Bernal Neira et al., Benchmarking the operation of quantum heuristics and Ising machines, arXiv:2402.10255.
    """
    span = np.subtract(optimum, random_energy, dtype=float)
    score = np.where(span == 0, 1.0, np.subtract(energy, random_energy) / np.where(span == 0, 1, span))
    return score if score.ndim else Estimate(float(score), getattr(energy, "error", 0.0) / (abs(float(span)) or 1))


def reaches(energy: Any, target: Any) -> np.ndarray:
    """Whether an energy is at or below the target, but for rounding."""
    return np.asarray(energy <= target + 1e-11 * np.abs(target) + 1e-13)


def success_probability(energies: ArrayLike, target: float, *, num_occurrences: ArrayLike | None = None) -> Estimate:
    """The share of reads at or below `target`.

    Args:
        energies: Of the reads.
        target: The highest energy that counts, but for rounding.
        num_occurrences: How many reads each energy stands for; by default one.

    Returns:
        An Estimate, whose error takes the reads as independent.

    Example:
        >>> import qbmlab as ql
        >>> float(ql.success_probability([-3, -2], target=-3, num_occurrences=[1, 3]))
        0.25
    """
    levels, counts = _distinct(energies, num_occurrences)
    share = counts[reaches(levels, checks.number("target", target))].sum() / counts.sum()
    return Estimate(share, float(sampling_errors(share, counts.sum())))


def time_to_target(
    energies: ArrayLike,
    target: float,
    seconds: float,
    *,
    num_occurrences: ArrayLike | None = None,
    confidence: float = 0.99,
) -> float:
    """`time_to_solution` for reaching `target`, when a read takes `seconds`.

    Args:
        energies: Of the reads.
        target: The highest energy that counts.
        seconds: The cost of one read.
        num_occurrences: How many reads each energy stands for; by default one.
        confidence: The wanted chance of at least one success.

    Example:
        >>> import qbmlab as ql
        >>> round(ql.time_to_target([-3, -2], target=-3, seconds=1.0), 1)
        6.6

    References:
        King, Yarkoni, Nevisi, Hilton and McGeoch, arXiv:1508.05087.
    """
    chance = success_probability(energies, target, num_occurrences=num_occurrences)
    return float(time_to_solution(chance, seconds, confidence=confidence))
