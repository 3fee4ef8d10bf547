"""The levels and their populations along an anneal, and where they froze."""

from typing import NamedTuple

import numpy as np

from qbmlab.annealing.bath import OhmicBath, thermal

_POINTS_A_STEP = 50  # at which the Gibbs populations are tried
_LOOSEST_FIT = 0.1  # total variation
_STILL = 0.01  # total variation
_ALL_BUT_ROUNDING = 1 - 1e-7


class FreezeOut(NamedTuple):
    u: float | None
    distance: float | None


class Evolution(NamedTuple):
    u: np.ndarray
    levels: np.ndarray  # (u, level), in GHz
    populations: np.ndarray  # (u, level)
    parents: np.ndarray  # (step, level): each level's number before the step, since levels cross
    distribution: np.ndarray  # over the basis states, at the end

    def distance(self, other: "Evolution") -> float:
        return total_variation(self.distribution, other.distribution)

    def freeze_out(self, bath: OhmicBath) -> FreezeOut:
        """Where the Gibbs populations best match the final ones, after the ground state's is least."""
        final = self.populations[-1]
        points = np.arange(len(self.u))
        places = np.interp(np.linspace(0, points[-1], _POINTS_A_STEP * points[-1] + 1), points, self.u)
        gibbs = thermal(np.transpose([np.interp(places, self.u, level) for level in self._ancestries()]), bath)
        distances = np.abs(gibbs - final).sum(axis=1) / 2
        first = int(gibbs.max(axis=1).argmin())
        best = first + np.flatnonzero(distances[first:] <= distances[first:].min() + 1e-9)[-1]  # a pause's end
        fits = distances[best] < _LOOSEST_FIT and final.max() < _ALL_BUT_ROUNDING
        return FreezeOut(float(places[best]) if fits else None, float(distances[best]))

    def last_movement(self) -> float:
        """The last u at which the populations differ visibly from the final ones."""
        ranked = np.sort(self.populations, axis=1)  # so that levels may cross
        is_moving = np.abs(ranked - ranked[-1]).sum(axis=1) / 2 > _STILL
        return float(self.u[is_moving].max(initial=0))

    def _ancestries(self) -> np.ndarray:
        """A row for each final level: its energy at each u."""
        numbers = np.arange(self.levels.shape[1])
        tracked = [self.levels[-1]]
        for levels, parents in zip(self.levels[-2::-1], self.parents[::-1], strict=True):
            numbers = parents[numbers]
            tracked.append(levels[numbers])
        return np.transpose(tracked[::-1])


def total_variation(first: np.ndarray, second: np.ndarray) -> float:
    return float(np.abs(first - second).sum()) / 2
