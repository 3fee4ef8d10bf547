"""What the rate equation needs of one step. None of it depends on the bath or on the anneal's time."""

import functools
import itertools
import math
from typing import NamedTuple

import numpy as np
import scipy.optimize
from scipy.spatial.distance import squareform

from qbmlab.annealing.spectrum import DEGENERATE, Frame, Spectrum, contrasts
from qbmlab.core.progress import Progress
from qbmlab.core.runtime import DONE, STOP, num_threads, run_blocks, serial_libraries

# Of the angle between two levels' vectors, in radians. A smaller one is left out of the check for coherences.
_LEAST_TURN = 1e-2
_LEAST_TURN_BY_STEP = 0.1  # of the step's own angle, so that short steps leave out no more than long ones
_LEAST_CROSSING_TURN = 1e-4
_FRAMES_AT_HAND = 4


class Turns(NamedTuple):
    """The pairs of levels whose vectors turn into each other, and by what angle."""

    first: np.ndarray
    second: np.ndarray
    angles: np.ndarray


class Passage(NamedTuple):
    """Levels are followed by overlap, and numbered as at the step's end."""

    parents: np.ndarray  # each level's number at the start
    before: np.ndarray  # the levels, without the scale
    after: np.ndarray
    packed_couplings: np.ndarray  # the upper triangle, since a thousand levels fill megabytes
    magnetizations: np.ndarray
    turns: Turns

    @property
    def couplings(self) -> np.ndarray:
        """Σᵢ |⟨m|Zᵢ|n⟩|² averaged over the step, with zeros on the diagonal."""
        return squareform(self.packed_couplings, checks=False)

    @classmethod
    def between(cls, spectrum: Spectrum, start: Frame, end: Frame, count: int) -> "Passage":
        overlap = np.eye(count) if start.place == end.place else spectrum.projection(start, end)[:count, :count]
        parents = scipy.optimize.linear_sum_assignment(overlap**2, maximize=True)[1]
        before = start.levels[parents]
        after = end.levels[:count]
        earlier = start.couplings.take(parents, axis=0).take(parents, axis=1)
        later = end.couplings[:count, :count]
        # Couplings fall as powers of the field, so their mean over a step is near the geometric one.
        couplings = np.sqrt(earlier * later)

        overlap = overlap.take(parents, axis=1)
        overlap *= np.copysign(1, overlap.diagonal())
        sines = np.abs(overlap - overlap.T) / 2
        least = np.clip(_LEAST_TURN_BY_STEP * math.dist(start.place, end.place), 1e-9, _LEAST_TURN)
        has_crossed = (before < before[:, None]) & (after > after[:, None])
        first, second = np.nonzero(np.triu(has_crossed | has_crossed.T | (sines > least)))
        angles = np.arcsin(np.minimum(sines[first, second], math.sqrt(0.5)))
        gaps = np.array([levels[first] - levels[second] for levels in (before, after)])
        contrast = contrasts(np.r_[start.magnetizations[:, parents], end.magnetizations[:, :count]])[first, second] / 2
        peak = (earlier[first, second] + later[first, second]) / 2 + contrast / 4
        couplings[first, second] += peak * _missed_mixing(angles, gaps)

        is_kept = (angles > min(least, _LEAST_CROSSING_TURN)) & (np.abs(gaps).max(axis=0) > DEGENERATE)
        turns = Turns(first[is_kept], second[is_kept], angles[is_kept])
        packed = squareform(couplings, checks=False).astype(np.float32)
        return cls(parents, before, after, packed, end.magnetizations[:, :count], turns)


def passages(spectrum: Spectrum, count: int, grids: list[np.ndarray]) -> list[list[Passage]]:
    """The steps of each grid. They are worked out together, from the start on, so that the grids share their frames."""
    steps = sorted({step for grid in grids for step in itertools.pairwise(grid)}, key=lambda step: step[::-1])
    found = {}
    num_parts = num_threads()

    def task(first: int, last: int, signal: np.ndarray) -> None:
        frame = functools.lru_cache(_FRAMES_AT_HAND)(lambda u: spectrum.point(u).frame)
        for start, end in steps[len(steps) * first // num_parts : len(steps) * last // num_parts]:
            if signal[STOP]:
                return
            found[start, end] = Passage.between(spectrum, frame(start), frame(end), count)
            signal[DONE] += 1

    with serial_libraries, Progress("Finding the rates", len(steps)) as progress:
        run_blocks(task, num_parts, len(steps) * count**3, progress)
    return [[found[step] for step in itertools.pairwise(grid)] for grid in grids]


def _missed_mixing(angles: np.ndarray, gaps: np.ndarray) -> np.ndarray:
    """What the geometric mean misses of an anticrossing inside the step, as a share of the coupling at its peak.

    Two levels with a gap ω = √(Δ² + ε²) have a coupling in proportion to sin²φ = Δ²/ω². If ε is linear in time and φ
    advances by δ, the mean of sin²φ is sin φ₁ sin φ₂ · δ / sin δ, and the two gaps and δ fix Δ.
    """
    product = gaps.prod(axis=0)
    advance = np.where(product < 0, math.pi - 2 * angles, 2 * angles)
    sweep_squared = (gaps**2).sum(axis=0) - 2 * np.abs(product) * np.cos(advance)
    return (advance - np.sin(advance)) * np.sin(advance) * np.abs(product) / (sweep_squared + DEGENERATE**2)
