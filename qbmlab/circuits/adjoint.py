"""Fast simulation of an ansatz, with adjoint gradients, on the smallest register that gives the same answer.

The ancillas' circuit runs on one vector of n qubits. The system's runs on each basis state, sixteen at a time
in cache, and never on 2n qubits. Amplitudes are real: where a circuit is complex, one more bit of the index
holds the real and imaginary parts. Every gate then mixes entry i with entry i ⊕ flips, with a sign.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from qbmlab.circuits.ansatz import COST, Ansatz, Rotation, X
from qbmlab.core.lanes import LANES, Lanes, aligned, convert, inlined, kernel, load, permuted, store
from qbmlab.core.logs import log_of
from qbmlab.core.progress import Progress
from qbmlab.core.runtime import STOP, run_blocks
from qbmlab.exact.basis import all_energies, apply_transverse, signs

_LANE_BITS = 4
_LANE_SIGNS = np.array([signs(mask, _LANE_BITS) for mask in range(LANES)], float)


class Gates(NamedTuple):
    flips: np.ndarray
    signs: np.ndarray  # the bits whose parity gives the sign; 0 marks the diagonal cost
    angles: np.ndarray  # by number
    lane_signs: np.ndarray


def _gates(rotations: list[Rotation], shift: int) -> Gates:
    """Qubit k is bit k + `shift` of the index. In a complex circuit the bit below those is the part."""
    rows = []
    for kind, number, target, controls in rotations:
        bit, part = 1 << target + shift, 1 << shift >> 1
        masks = (
            (part, 0)
            if kind == COST
            else (bit | part, part)
            if kind == X
            else (bit, bit + sum(1 << c + shift for c in controls))
        )
        rows.append((*masks, number))
    flips, parities, numbers = np.array(rows, np.int64).reshape(-1, 3).T.copy()
    return Gates(flips, parities, numbers, _LANE_SIGNS)


class Simulator:
    """What an ansatz prepares at given angles, and its energy under H = E(Z) − Σ ΓX without the offset."""

    def __init__(self, ansatz: Ansatz, gamma: np.ndarray) -> None:
        self.ansatz, self.size, self.parts = ansatz, 2**ansatz.size, 1 + (ansatz.mixer_beta is not None)
        self.energies, self.gamma = all_energies(ansatz.ising._replace(offset=0.0)), gamma if gamma.any() else gamma[:0]
        self.ancillas, self.system = _gates(ansatz.ancillas, 0), _gates(ansatz.system, _LANE_BITS + self.parts - 1)
        self.costs = [rotation.angle for rotation in ansatz.system if rotation.kind == COST]
        self.row_energies, self.unit = np.repeat(self.energies, self.parts), ansatz.unit
        self.floor = 0.0 if ansatz.system else float(self.energies.min())  # what the objective counts from
        self._idle = Progress("", silent=True)

    def spectrum(self, angles: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The eigenvalues of ρ by the ancillas' basis state, and the amplitudes that square to them."""
        vector = aligned((max(self.size // LANES, 1),), np.float64)
        if self.ansatz.mixer_beta is None:
            vector[0, 0] = 1
            self._watched(
                lambda signal: _forward(self.ancillas, angles, np.empty((0, 0, 2)), vector, signal),
                vector,
                self.ancillas,
            )
        else:
            ratio, count = math.exp(-self.ansatz.mixer_beta), np.bitwise_count(np.arange(self.size))
            vector.ravel()[: self.size] = ratio ** count.astype(float) / (1 + ratio**2) ** (self.ansatz.size / 2)
        return vector.ravel()[: self.size] ** 2, vector

    def factor(self, angles: np.ndarray) -> np.ndarray:
        """A such that ρ = A A†."""
        weights = self.spectrum(angles)[0]
        kept = np.empty((-(-self.size // LANES), self.size, self.parts, LANES))
        self._columns(angles, weights, False, kept.reshape(len(kept), -1, LANES))
        columns = kept.transpose(2, 1, 0, 3).reshape(self.parts, self.size, -1)[:, :, : self.size]
        # The kernels turn the other way round in the complex plane, which gives the conjugate.
        return (columns[0] if self.parts == 1 else columns[0] - 1j * columns[1]) * np.sqrt(weights)

    def energy(self, angles: np.ndarray) -> float:
        weights = self.spectrum(angles)[0]
        return float(weights @ self._columns(angles, weights, False)[0])

    def objective(self, angles: np.ndarray, beta: float, with_entropy: bool = True) -> tuple[float, np.ndarray]:
        """β⟨H⟩ − S and its gradient, where S is the Shannon entropy of the ancillas' outcomes."""
        weights, vector = self.spectrum(angles)
        levels, gradient = self._columns(angles, weights, True)
        if not self.ansatz.system and beta:
            # Beyond e⁻⁵⁰ a state is equally absent whatever its energy, and larger numbers only stall the optimiser.
            levels = np.minimum(levels - self.floor, 50 / beta)
        slopes, gradient = beta * levels + (log_of(np.maximum(weights, 1e-300)) if with_entropy else 0), beta * gradient
        if self.ansatz.ancillas:
            adjoint = aligned(vector.shape[:1], np.float64)
            adjoint.ravel()[: self.size] = slopes * vector.ravel()[: self.size]
            nothing, line = np.empty((0, 0, 2)), np.empty(LANES)
            self._watched(
                lambda signal: _backward(
                    self.ancillas, angles, nothing, self.energies, vector, adjoint, gradient, line, signal
                ),
                vector,
                self.ancillas,
            )
        return float(weights @ slopes), gradient

    def _watched(self, task: Callable[[np.ndarray], None], vector: np.ndarray, gates: Gates) -> None:
        run_blocks(lambda _, __, signal: task(signal), 1, 4.0 * len(vector) * len(gates.flips), self._idle)

    def _columns(
        self, angles: np.ndarray, weights: np.ndarray, differentiate: bool, kept: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """⟨k|U†HU|k⟩ for each k, and the gradient of their weighted sum."""
        if not self.ansatz.system and kept is None:
            return self.energies, np.zeros(len(angles))
        blocks, rows = -(-self.size // LANES), self.size * self.parts
        phases = np.zeros((len(angles) if self.costs else 0, self.size, 2))
        for number in self.costs:
            phases[number] = np.exp(0.5j * angles[number] / self.unit * self.energies)[:, None].view(float)
        padded, levels, gradients = np.zeros(blocks * LANES), np.empty(blocks * LANES), np.zeros((blocks, len(angles)))
        padded[: self.size] = weights
        out = np.empty((0, rows, LANES)) if kept is None else kept

        def task(first: int, last: int, signal: np.ndarray) -> None:
            work, line = aligned((2, rows), np.float64), np.empty(LANES)
            _blocks(
                self.system,
                angles,
                phases,
                self.row_energies,
                self.energies / self.unit,
                self.gamma,
                padded,
                differentiate,
                first,
                last,
                work,
                line,
                levels,
                gradients,
                out,
                signal,
            )

        run_blocks(task, blocks, (2.0 + 4 * differentiate) * blocks * rows * len(self.system.flips), self._idle)
        return levels[: self.size], gradients.sum(axis=0)


@inlined
def _pair(gates: Gates, gate: int, count: int) -> tuple[int, int, float]:
    """The rows of pair number `count` that a gate mixes, and the sign of the first."""
    across = gates.flips[gate] >> _LANE_BITS
    lowest = across & -across
    row = count + (count & -lowest)  # a zero bit is inserted where the lowest flipped one goes
    parity = row & (gates.signs[gate] >> _LANE_BITS)
    for shift in (16, 8, 4, 2, 1):
        parity ^= parity >> shift
    return row, row ^ across, 2.0 * (parity & 1) - 1.0


@inlined
def _turn(vector: np.ndarray, row: int, other: int, within: int, cosine: float, sines: Lanes) -> Lanes:
    """Rotate two rows into each other, and return the old second one as the first sees it."""
    first, second = load(vector, row), permuted(load(vector, other), within)
    store(vector, other, permuted(cosine * second - sines * first, within))
    store(vector, row, cosine * first + sines * second)
    return second


@kernel
def _forward(gates: Gates, angles: np.ndarray, phases: np.ndarray, vector: np.ndarray, signal: np.ndarray) -> None:
    for gate in range(len(gates.flips)):
        if signal[STOP]:
            return
        number, within = gates.angles[gate], gates.flips[gate] & (LANES - 1)
        cosine, sine = math.cos(angles[number] / 2), math.sin(angles[number] / 2)
        by_lane = load(gates.lane_signs, gates.signs[gate] & (LANES - 1))
        for count in range(len(vector) // (1 if within else 2)):
            row, other, sign = _pair(gates, gate, count)
            if not gates.signs[gate]:
                cosine, sine = phases[number, count, 0], phases[number, count, 1]
            _turn(vector, row, other, within, cosine, sign * sine * by_lane)


@kernel
def _backward(
    gates: Gates,
    angles: np.ndarray,
    phases: np.ndarray,
    costs: np.ndarray,
    vector: np.ndarray,
    adjoint: np.ndarray,
    gradient: np.ndarray,
    line: np.ndarray,
    signal: np.ndarray,
) -> None:
    """Undo the gates on the state and on H times it; each gate's derivative is an overlap of the two."""
    for gate in range(len(gates.flips) - 1, -1, -1):
        if signal[STOP]:
            return
        number, within = gates.angles[gate], gates.flips[gate] & (LANES - 1)
        cosine, sine, size = math.cos(angles[number] / 2), math.sin(angles[number] / 2), 0.5 if within else 1.0
        by_lane, total = load(gates.lane_signs, gates.signs[gate] & (LANES - 1)), convert(0.0, np.float64)
        for count in range(len(vector) // (1 if within else 2)):
            row, other, sign = _pair(gates, gate, count)
            if not gates.signs[gate]:
                cosine, sine, size = phases[number, count, 0], phases[number, count, 1], costs[count]
            state, pulled, sines = load(vector, row), load(adjoint, row), -sign * sine * by_lane
            state_across = _turn(vector, row, other, within, cosine, sines)
            pulled_across = _turn(adjoint, row, other, within, cosine, sines)
            total += sign * size * (pulled * state_across - pulled_across * state)
        store(line, 0, total * by_lane)
        for lane in range(LANES):
            gradient[number] += line[lane]


@kernel
def _blocks(
    gates: Gates,
    angles: np.ndarray,
    phases: np.ndarray,
    energies: np.ndarray,
    costs: np.ndarray,
    gamma: np.ndarray,
    weights: np.ndarray,
    differentiate: bool,
    first: int,
    last: int,
    work: np.ndarray,
    line: np.ndarray,
    levels: np.ndarray,
    gradients: np.ndarray,
    kept: np.ndarray,
    signal: np.ndarray,
) -> None:
    vector, adjoint, size = work[0], work[1], len(costs)
    for block in range(first, last):
        for row in range(len(vector)):
            store(vector, row, 0.0)
        if len(vector) == size:
            for lane in range(min(LANES, size)):
                vector[block * LANES + lane, lane] = 1.0
        else:  # Hadamards on those basis states
            for state in range(size):
                parity = (state >> _LANE_BITS) & block
                for shift in (8, 4, 2, 1):
                    parity ^= parity >> shift
                store(
                    vector,
                    2 * state,
                    (1 - 2 * (parity & 1)) / math.sqrt(size) * load(gates.lane_signs, state & (LANES - 1)),
                )
        _forward(gates, angles, phases, vector, signal)
        total = convert(0.0, np.float64)
        for row in range(len(vector)):
            pulled = apply_transverse(energies, gamma, vector, row)
            total += pulled * load(vector, row)
            store(adjoint, row, pulled * load(weights, block))
            if len(kept):
                store(kept[block], row, load(vector, row))
        store(levels, block, total)
        if differentiate:
            _backward(gates, angles, phases, costs, vector, adjoint, gradients[block], line, signal)
