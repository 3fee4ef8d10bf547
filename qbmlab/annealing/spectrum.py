"""The low spectrum along an anneal, kept as small matrices.

H(t) is a scale times H(θ) = −cos θ ΣX + sin θ E / unit, so one spectrum in θ serves any timing. It is solved in
full at a few nodes. Between two nodes the span of both their vectors holds the levels well, so any θ there, even
inside the narrowest anticrossing, costs one small diagonalisation.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy.linalg
import scipy.optimize

from qbmlab.annealing.eigen import SubspaceIteration
from qbmlab.annealing.protocol import Timeline, with_gain
from qbmlab.core.model import Terms
from qbmlab.core.progress import Progress
from qbmlab.exact.basis import all_energies
from qbmlab.exact.spectrum import eigh

_TRACE = 1e-4  # of A / B: so much of the field is kept, to order degenerate classical levels
_LEAST_TRACE = 1e-9  # that θ can resolve
DEGENERATE = 1e-8
_NODE_SPACING = math.pi / 40
_POINTER = 1e-5  # the weight of a random field, which decides among levels that nothing else tells apart


class AnnealPath:
    """A model on a timeline. `energies` are in `unit`s, without the offset."""

    def __init__(self, ising: Terms, timeline: Timeline) -> None:
        self.ising = ising
        self.timeline = timeline
        self.qubits = len(ising.linear)
        self.unit = ising.typical_field()
        # cot θ at the last. One strong bias must not enlarge the field that the weak ones are left with.
        self.trace = max(_TRACE / max(self.unit, 1), _LEAST_TRACE)
        self.last_angle = math.pi / 2 - self.trace
        self.energies = all_energies(ising._replace(offset=0.0)) / self.unit

    def energies_at(self, gain: float) -> np.ndarray:
        return (
            self.energies if gain == 1 else all_energies(with_gain(self.ising, gain)._replace(offset=0.0)) / self.unit
        )

    def polar(self, u: float | np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The scale in GHz, and θ."""
        a, b = self.timeline.at(u)
        return np.hypot(a, b * self.unit) / 2, np.minimum(np.arctan2(b * self.unit, a), self.last_angle)

    def has_field(self, start: float | np.ndarray, end: float | np.ndarray) -> np.ndarray:
        """Whether a step between these θ has more than the trace of a field."""
        return np.minimum(start, end) < self.last_angle - self.trace / 20

    def places(self, theta: float) -> np.ndarray:
        """Every u that has this θ."""
        timeline = self.timeline
        return timeline.crossings(timeline.b * self.unit * math.cos(theta) - timeline.a * math.sin(theta))


class Frame(NamedTuple):
    """The levels at one θ."""

    theta: float
    levels: np.ndarray
    couplings: np.ndarray  # Σᵢ |⟨m|Zᵢ|n⟩|²
    magnetizations: np.ndarray  # ⟨n|Zᵢ|n⟩, a row for each qubit
    vectors: np.ndarray  # in its span's basis; at a node, in that of the node's own vectors
    is_node: bool = False
    classical: np.ndarray = np.empty(0)  # each level's mean E
    gain: float = 1.0

    @property
    def place(self) -> tuple[float, float]:
        return self.theta, self.gain


class Point(NamedTuple):
    u: float
    frame: Frame
    levels: np.ndarray  # in GHz


class Span(NamedTuple):
    """ΣX, E and each Z in a basis of the vectors at two nodes, and those vectors."""

    transverse: np.ndarray
    classical: np.ndarray
    spins: np.ndarray
    ends: tuple[np.ndarray, np.ndarray]

    def matrix(self, theta: float) -> np.ndarray:
        return math.sin(theta) * self.classical - math.cos(theta) * self.transverse

    def gap(self, theta: float) -> float:
        return float(np.diff(np.linalg.eigvalsh(self.matrix(theta))[:2]).sum())

    def frame(self, theta: float, levels: np.ndarray, vectors: np.ndarray) -> Frame:
        frame = frame_of(theta, levels, vectors, vectors.T @ (self.spins @ vectors))
        return frame._replace(classical=(frame.vectors * (self.classical @ frame.vectors)).sum(axis=0))


class Spectrum(ABC):
    """The lowest `count` levels along a path. A step must not pass any of the angles `nodes`."""

    def __init__(self, path: AnnealPath, count: int) -> None:
        self.path = path
        self.count = count
        self.nodes = np.empty(0)
        self._transfers: dict[tuple[object, ...], tuple[np.ndarray, ...]] = {}

    @abstractmethod
    def point(self, u: float, count: int | None = None) -> Point:
        """The lowest `count` levels at u; by default all that were found."""

    @abstractmethod
    def vectors(self, u: float) -> np.ndarray:
        """In the computational basis, at an end of the anneal or where A = 0."""

    @abstractmethod
    def projection(self, before: Frame, after: Frame) -> np.ndarray:
        """⟨after|before⟩."""

    @abstractmethod
    def gap(self, u: float) -> float:
        """Between the two lowest levels, in GHz."""

    def transfer(self, start: Point, end: Point) -> tuple[np.ndarray, ...]:
        """The overlap as follow · exp(turning), a relabelling and a small rotation; and each level's heir."""
        before, after, count = start.frame, end.frame, len(start.levels)
        key = before.place, after.place, count
        if before.place == after.place:
            return np.eye(count), np.zeros((count, count)), np.arange(count)
        if (found := self._transfers.get(key)) is None:
            overlap = self.overlap(start, end)
            target = scipy.optimize.linear_sum_assignment(overlap.T**2, maximize=True)[1]
            alike = [
                np.abs(frame.levels[:count] - frame.levels[:count, None]) < DEGENERATE for frame in (before, after)
            ]
            matched = np.eye(count)[:, target]
            follow = _orthogonal((overlap + 1e-9 * matched) * (alike[1] @ matched @ alike[0] > 0))
            rest, same = follow.T @ overlap, np.eye(count)
            cayley = np.linalg.solve(rest + (1 + 1e-12) * same, rest - same)
            cayley = np.round((cayley - cayley.T) / 2, 15)  # its eigenvalues are ±i tan(half the angles)
            squares, axes = eigh(cayley.T @ cayley)
            tangents = np.sqrt(np.maximum(squares, 1e-30))
            turning = np.round(cayley @ (axes * 2 * np.arctan(tangents) / tangents) @ axes.T, 15)
            found = self._transfers[key] = follow, turning, target
        return found

    def overlap(self, start: Point, end: Point) -> np.ndarray:
        """⟨end|start⟩ among the levels kept, made orthogonal."""
        count = len(start.levels)
        if start.frame.place == end.frame.place:
            return np.eye(count)
        return _orthogonal(self.projection(start.frame, end.frame)[:count, :count])

    def least_gap(self, grid: np.ndarray) -> tuple[float, float]:
        """The u at which that is least, and the gap."""
        gaps = np.array([self.gap(u) for u in grid])
        padded = np.concatenate([[np.inf], gaps, [np.inf]])
        dips = np.flatnonzero((gaps < padded[:-2]) & (gaps <= padded[2:]))
        found = [least(self.gap, grid[max(k - 1, 0)], grid[min(k + 1, len(grid) - 1)]) for k in dips.tolist()]
        return min([*found, (float(grid[gaps.argmin()]), float(gaps.min()))], key=lambda pair: pair[1])


class SpannedSpectrum(Spectrum):
    def __init__(self, path: AnnealPath, count: int) -> None:
        follower = SubspaceIteration(path.energies, count)
        super().__init__(path, follower.count)
        angles = path.polar(path.timeline.u)[1]
        low, high = float(angles.min()), float(angles.max())
        low, high = (low, high) if high - low > 1e-9 else (low - 1e-3, high)
        wanted = np.linspace(low, high, 1 + math.ceil((high - low) / _NODE_SPACING))
        ends = np.append(angles[[0, -1]], high)
        wanted = np.unique(np.append(wanted[(np.abs(wanted[:, None] - ends) > 1e-9).all(axis=1)], ends))
        vectors = {}
        self.spans: list[Span] = []
        self._frames: dict[float, Frame] = {}
        nodes, previous = [], None
        with Progress("Finding the levels", len(wanted)) as progress:
            for theta in wanted.tolist():
                node = theta, *follower.solve(theta)
                if theta in ends:
                    vectors[theta] = node[2]
                nodes += self._join(follower, previous, node, 2) if previous else [theta]
                previous = node
                progress.advance()
        self.nodes = np.array(nodes)
        self._end_vectors = {end: vectors[end] @ self._frames[end].vectors for end in ends.tolist()}

    def vectors(self, u: float) -> np.ndarray:
        theta = self.path.polar(u)[1]
        return self._end_vectors[min(self._end_vectors, key=lambda end: abs(end - theta))]

    def _join(self, follower: SubspaceIteration, left: tuple, right: tuple, splits: int) -> list[float]:
        """Add the span between two solved nodes, split where it hides a narrow least gap."""
        span = self._span(follower, left[2], right[2])
        dips = span.gap(left[0] + 1e-5) < span.gap(left[0]) and span.gap(right[0] - 1e-5) < span.gap(right[0])
        if splits and dips and self.count < len(self.path.energies):
            theta, gap = least(span.gap, left[0], right[0])
            if gap < 0.5 * min(span.gap(left[0]), span.gap(right[0])):
                middle = theta, *follower.solve(theta)
                return self._join(follower, left, middle, splits - 1) + self._join(follower, middle, right, splits - 1)
        self.spans.append(span)
        for (theta, levels, _), vectors in zip((left, right), span.ends, strict=True):
            if theta not in self._frames:
                frame = span.frame(theta, levels, vectors)
                self._frames[theta] = frame._replace(vectors=vectors.T @ frame.vectors, is_node=True)
        return [right[0]]

    def _span(self, follower: SubspaceIteration, left: np.ndarray, right: np.ndarray) -> Span:
        new = right
        for floor in (1e-13, 0.25):  # the second pass cleans the first
            new = new - left @ (left.T @ new)
            sizes, axes = eigh(new.T @ new)
            new = new @ (axes[:, sizes > floor] / np.sqrt(sizes[sizes > floor]))
        basis, energies = np.c_[left, new], self.path.energies
        width = basis.shape[1]
        spins = spins_in(basis)
        transverse = basis.T @ follower.times(np.zeros(len(basis)), -1.0, basis)
        return Span(
            transverse, basis.T @ (energies[:, None] * basis), spins, (np.eye(width, self.count), basis.T @ right)
        )

    def span_of(self, theta: float) -> int:
        return int(np.clip(self.nodes.searchsorted(theta) - 1, 0, len(self.spans) - 1))

    def frame(self, theta: float, blur: float = 0.0) -> Frame:
        """A θ within `blur` of a node is that node."""
        nearest = float(self.nodes[np.abs(self.nodes - theta).argmin()])
        theta = nearest if abs(nearest - theta) < 1e-11 + blur else float(theta)
        if theta not in self._frames:
            span = self.spans[self.span_of(theta)]
            levels, vectors = eigh(span.matrix(theta))
            self._frames[theta] = span.frame(theta, levels[: self.count], vectors[:, : self.count])
        return self._frames[theta]

    def point(self, u: float, count: int | None = None) -> Point:
        # In a fast quench, the rounding of u alone moves θ visibly.
        scales, thetas = self.path.polar(np.array([u, u - 1e-15, u + 1e-15]))
        frame = self.frame(float(thetas[0]), abs(float(thetas[2] - thetas[1])))
        return Point(u, frame, scales[0] * frame.levels[:count])

    def projection(self, before: Frame, after: Frame) -> np.ndarray:
        number = self.span_of((before.theta + after.theta) / 2)
        first, second = (
            self.spans[number].ends[int(frame.theta > self.nodes[number])] @ frame.vectors
            if frame.is_node
            else frame.vectors
            for frame in (before, after)
        )
        return second.T @ first

    def gap(self, u: float) -> float:
        scale, theta = self.path.polar(u)
        return float(scale) * self.spans[self.span_of(float(theta))].gap(float(theta))


def least(function: Callable[[float], float], low: float, high: float) -> tuple[float, float]:
    found = scipy.optimize.minimize_scalar(function, bounds=(low, high), options={"xatol": 1e-9})
    return float(found.x), float(found.fun)


def spins_in(basis: np.ndarray) -> np.ndarray:
    """Each qubit's Z in the basis of these columns."""
    size, width = basis.shape
    spins = np.empty((size.bit_length() - 1, width, width), basis.dtype)
    for qubit, spin in enumerate(spins):
        up = math.sqrt(2) * basis.reshape(-1, 2, 2**qubit, width)[:, 0].reshape(-1, width)
        np.matmul(up.T, up, out=spin)
        spin.flat[:: width + 1] -= 1
    return spins


def frame_of(theta: float, levels: np.ndarray, vectors: np.ndarray, spins: np.ndarray) -> Frame:
    """`spins` holds each Z in the basis of `vectors`, and is overwritten."""
    # Rates between populations hold only in a basis that keeps apart the symmetry classes within a level.
    # Σᵢ Zᵢ f(H) Zᵢ has every symmetry of H, so its eigenvectors do that. Twins in two valleys get a valley each.
    starts = np.flatnonzero(np.diff(levels, prepend=-np.inf) >= DEGENERATE)
    if len(starts) < len(levels):
        vectors = vectors.copy()
        weights = np.cos(3 * levels + 1)
        pointer = _POINTER * np.sqrt(np.arange(2, 2 + len(spins)))[:, None, None]
        for first, last in zip(starts, [*starts[1:], len(levels)], strict=True):
            if last - first > 1:
                rows = spins[:, first:last]
                turn = np.linalg.eigh(((rows * weights) @ rows.mT + pointer * rows[..., first:last]).sum(axis=0))[1]
                spins[:, first:last] = turn.T @ rows
                spins[:, :, first:last] = spins[:, :, first:last] @ turn
                vectors[:, first:last] = vectors[:, first:last] @ turn
    couplings = np.einsum("imn,imn->mn", spins, spins)
    return Frame(theta, levels, couplings, spins.diagonal(axis1=1, axis2=2).astype(float), vectors)


def contrasts(magnetizations: np.ndarray) -> np.ndarray:
    """Σᵢ (⟨m|Zᵢ|m⟩ − ⟨n|Zᵢ|n⟩)², by which the bath tells two levels apart."""
    squares = (magnetizations**2).sum(axis=0)
    return np.maximum(squares + squares[:, None] - 2 * magnetizations.T @ magnetizations, 0)


def _orthogonal(matrix: np.ndarray) -> np.ndarray:
    left, _, right = scipy.linalg.svd(matrix, lapack_driver="gesvd", check_finite=False)
    return left @ right
