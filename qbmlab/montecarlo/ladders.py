"""Ladders from β = 0 through the temperatures asked for, and their spacing."""

import math

import numpy as np
from scipy.special import erf, erfinv

from qbmlab.montecarlo.populations.base import ENERGY, KINKS, Path

MOST_RUNGS = 512
# For Gaussian energies a swap fails with probability erf(distance), and the distances between rungs add.
SWAPPING_DISTANCE, BRIDGING_DISTANCE = 0.4, 0.6
_SLACK = 1.65  # how much wider than intended a gap may be


def path_through(betas: np.ndarray, least_target: float) -> Path:
    """Below the least target only the classical energy is scaled, so the hot end is free qubits in their fields."""
    return Path(betas, np.maximum(betas, least_target))


def first_ladder(targets: np.ndarray, unit: float, count: int) -> np.ndarray:
    """About `count` rungs from 0 through the ascending `targets`: even where hot, and geometric where cold."""
    knots = np.append(0.0, targets)
    lengths = np.diff(_stretched(knots, unit))
    return _divided(knots, np.arange(len(knots)), lengths * min(count, MOST_RUNGS) / lengths.sum(), targets, unit)[0]


def log_ratios(path: Path, observables: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """ln(weight on the colder of two rungs / on the hotter), of the hotter one's walker and of the colder's."""
    energies, kinks = observables[..., ENERGY], observables[..., KINKS]
    cooling, driving = np.diff(path.betas), np.diff(np.log(path.drives))
    if not driving.any():
        return -cooling * energies[..., :-1], -cooling * energies[..., 1:]
    of_hotter, of_colder = (
        driving * kinks[..., part] - cooling * energies[..., part] for part in (np.s_[:-1], np.s_[1:])
    )
    return of_hotter, of_colder


def respaced(
    path: Path, observables: np.ndarray, targets: np.ndarray, unit: float, distance: float
) -> tuple[np.ndarray, np.ndarray] | None:
    """A ladder whose rungs are `distance` apart, and for each the nearest old rung; None if the old one will do."""
    of_hotter, of_colder = log_ratios(path, observables)
    refused = 1 - np.exp(np.minimum(of_hotter - of_colder, 0)).mean(axis=(0, 1))
    distances = erfinv(np.clip(refused, 1e-6, 0.98))
    distances /= max(distance, distances.sum() / MOST_RUNGS)
    betas, places = _divided(path.betas, path.betas.searchsorted(np.append(0.0, targets)), distances, targets, unit)
    is_close = refused.max() < erf(_SLACK * distance) or len(path.betas) >= MOST_RUNGS
    return None if is_close and len(path.betas) < 1.5 * len(betas) + 2 else (betas, np.rint(places).astype(int))


def _divided(
    betas: np.ndarray, kept: np.ndarray, lengths: np.ndarray, targets: np.ndarray, unit: float
) -> tuple[np.ndarray, np.ndarray]:
    """Rungs at most 1 apart, by the `lengths` between `betas`, through the rungs `kept`; and their places there."""
    reached = np.append(0.0, np.cumsum(np.maximum(lengths, 1e-9)))
    marks = [0.0]
    for start, end in zip(reached[kept[:-1]], reached[kept[1:]], strict=True):
        marks.extend(np.linspace(start, end, math.ceil(end - start) + 1)[1:])
    places = np.interp(marks, reached, np.arange(len(betas)))
    ladder = np.sinh(np.interp(places, np.arange(len(betas)), _stretched(betas, unit))) / unit
    ladder[np.searchsorted(marks, reached[kept[1:]])] = targets  # to the last bit
    return ladder, places


def _stretched(betas: np.ndarray, unit: float) -> np.ndarray:
    return np.arcsinh(np.minimum(betas, 1e300 / max(unit, 1)) * unit)
