"""What all anneals of one model on one timeline have in common: the spectra, and the grids that resolve them."""

import functools
import math

import numpy as np

from qbmlab.annealing.dense import MOST_DENSE, DenseSpectrum
from qbmlab.annealing.passage import passages
from qbmlab.annealing.protocol import Timeline
from qbmlab.annealing.rates import Rates
from qbmlab.annealing.spectrum import AnnealPath, SpannedSpectrum, Spectrum
from qbmlab.core.model import Model
from qbmlab.exact.basis import ground_states

SHOWN_LEVELS = 8
EVEN_GRID = np.arange(41) / 40
MOST_IN_SPANS = 64  # levels; spans of more are no quicker than a full diagonalisation, where that fits
_MOST_WITH_QUICK_GAP = 8  # qubits, under a gain
_MOST_BENDS = 200
_SHARP_BEND = 0.3  # of the slope
_ANGLE_STEP = 0.5  # in arsinh(tan θ): even in θ at first, and then in ln(A / B), of which the late rates are powers
_GAIN_STEP = 0.2


class Landscape:
    def __init__(self, model: Model, timeline: Timeline) -> None:
        self.model = model
        self.timeline = timeline
        self.path = AnnealPath(model.ising, timeline)
        self.ground_states = ground_states(model.ising)
        stretched = np.arange(_ANGLE_STEP, math.asinh(1 / self.path.trace) - _ANGLE_STEP / 2, _ANGLE_STEP)
        self._angles = np.append(np.arctan(np.sinh(stretched)), self.path.last_angle)
        self._spectra: dict[int, Spectrum] = {}
        self._rates: dict[tuple[int, int, int], Rates] = {}

    @property
    def has_quick_gap(self) -> bool:
        return self.path.qubits > 0 and (not self.timeline.has_gain or self.path.qubits <= _MOST_WITH_QUICK_GAP)

    def spectrum(self, count: int) -> Spectrum:
        count = min(count, len(self.path.energies))
        if count not in self._spectra:
            is_dense = self.timeline.has_gain or (count > MOST_IN_SPANS and self.path.qubits <= MOST_DENSE)
            self._spectra[count] = (DenseSpectrum if is_dense else SpannedSpectrum)(self.path, count)
        return self._spectra[count]

    @functools.cached_property
    def least_gap(self) -> tuple[float, float]:
        """The u at which the two lowest levels are closest, and their gap."""
        if not self.path.qubits:
            return math.nan, math.inf
        found = [count for count in list(self._spectra) if count <= MOST_IN_SPANS or self.path.qubits > MOST_DENSE]
        spectrum = self.spectrum(max(found, default=SHOWN_LEVELS))
        return spectrum.least_gap(self._through(spectrum.nodes, EVEN_GRID))

    def grid(self, spectrum: Spectrum) -> np.ndarray:
        """For a solver that refines its own steps."""
        angles = spectrum.nodes if len(spectrum.nodes) else self._angles
        return self.with_least_gap(self._through(np.append(angles, self.path.last_angle), EVEN_GRID))

    def rates(self, spectrum: Spectrum, count: int, *halvings: int) -> list[Rates]:
        """The lowest `count` levels, on the rate equation's grid with its steps halved so many times."""
        missing = [each for each in halvings if (spectrum.count, count, each) not in self._rates]
        if missing:
            coarse = self._coarse_grid(spectrum)
            grids = [_halved(coarse, each) for each in missing]
            for each, grid, found in zip(missing, grids, passages(spectrum, count, grids), strict=True):
                self._rates[spectrum.count, count, each] = Rates(spectrum, grid, found)
        return [self._rates[spectrum.count, count, each] for each in halvings]

    def _coarse_grid(self, spectrum: Spectrum) -> np.ndarray:
        gain = self.timeline.gain
        gains = np.arange(gain.min(), gain.max(), _GAIN_STEP * max(np.abs(gain).max(), 1))
        more = np.concatenate([EVEN_GRID[::4], *(self.timeline.crossings(gain - each) for each in gains[1:])])
        return self.with_least_gap(self._through(np.append(spectrum.nodes, self._angles), more))

    def _through(self, angles: np.ndarray, more: np.ndarray) -> np.ndarray:
        """Each u at which θ passes one of `angles` or the timeline bends, and `more`."""
        timeline = self.timeline
        slopes = np.abs(np.diff([timeline.a, timeline.b])).sum(axis=0) / np.diff(timeline.u)
        bends = timeline.u[1:-1][np.abs(np.diff(slopes)) > _SHARP_BEND * np.maximum(slopes[1:], slopes[:-1])]
        return np.unique(np.concatenate([more, timeline.corners, bends[:_MOST_BENDS], *map(self.path.places, angles)]))

    def with_least_gap(self, grid: np.ndarray) -> np.ndarray:
        return np.union1d(grid, self.least_gap[:1]) if self.has_quick_gap else grid


def _halved(grid: np.ndarray, times: int) -> np.ndarray:
    points = np.arange(len(grid))
    return np.unique(np.interp(np.arange(points[-1] * 2**times + 1) / 2**times, points, grid))
