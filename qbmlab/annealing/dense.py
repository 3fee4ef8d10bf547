"""The spectrum by a full diagonalisation at each time: for all of many levels, or under a gain on the fields."""

import math

import numpy as np

from qbmlab.annealing.spectrum import AnnealPath, Frame, Point, Spectrum, frame_of, spins_in
from qbmlab.core import checks
from qbmlab.exact.basis import transverse_matrix
from qbmlab.exact.spectrum import eigh

MOST_DENSE = 10  # qubits
_KEPT_ENTRIES = 2**22  # of the frames' vectors; few frames are met again later
_LEAST_KEPT = 4  # a step, its middle and the last one's start
_DIGITS = 12  # of θ and the gain, so that a reverse anneal meets the same frames on its way back


class DenseSpectrum(Spectrum):
    def __init__(self, path: AnnealPath, count: int) -> None:
        if path.qubits > MOST_DENSE:
            raise checks.TooLargeError(
                f"the levels under h_gain_schedule, which a bath, a long anneal and min_gap need, are limited to "
                f"{MOST_DENSE} qubits; got {path.qubits}. Use PathIntegralSampler or SpinVectorSampler"
            )
        super().__init__(path, count)
        self._num_kept = max(_KEPT_ENTRIES // (len(path.energies) * count), _LEAST_KEPT)
        self._frames: dict[tuple[float, float], Frame] = {}

    def point(self, u: float, count: int | None = None) -> Point:
        place = self._place(u)
        if (frame := self._frames.get(place)) is None:
            if len(self._frames) > self._num_kept:
                self._frames.clear()
                self._transfers.clear()
            frame = self._frames[place] = self._solve(*place)
        return Point(u, frame, self.path.polar(u)[0] * frame.levels[:count])

    def vectors(self, u: float) -> np.ndarray:
        return self.point(u).frame.vectors

    def gap(self, u: float) -> float:
        levels = np.linalg.eigvalsh(self._matrix(*self._place(u)))
        return float(self.path.polar(u)[0] * np.diff(levels[:2]).sum())

    def projection(self, before: Frame, after: Frame) -> np.ndarray:
        return after.vectors.T @ before.vectors

    def _place(self, u: float) -> tuple[float, float]:
        theta = float(self.path.polar(u)[1])
        gain = float(self.path.timeline.gain_at(u))
        return round(theta, _DIGITS), round(gain, _DIGITS)

    def _matrix(self, theta: float, gain: float) -> np.ndarray:
        diagonal = math.sin(theta) * self.path.energies_at(gain)
        return transverse_matrix(diagonal, np.full(self.path.qubits, math.cos(theta)))

    def _solve(self, theta: float, gain: float) -> Frame:
        levels, vectors = eigh(self._matrix(theta, gain))
        vectors = np.ascontiguousarray(vectors[:, : self.count])
        frame = frame_of(theta, levels[: self.count], vectors, spins_in(vectors.astype(np.float32)))
        return frame._replace(classical=self.path.energies_at(gain) @ frame.vectors**2, gain=gain)
