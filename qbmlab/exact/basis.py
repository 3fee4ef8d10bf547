"""The computational basis. Bit k of a basis state's number is qubit k, and a 0 bit is spin +1."""

from functools import cache

import numpy as np

from qbmlab.core.checks import TooLargeError, size_in_words
from qbmlab.core.distribution import Distribution, from_outcomes
from qbmlab.core.lanes import Lanes, inlined, kernel, load
from qbmlab.core.model import Terms
from qbmlab.core.outcomes import Outcomes
from qbmlab.core.rows import States

MOST_SPINS, MOST_QUBITS = 26, 13
_ENERGY_RESOLUTION = 1e-13  # of the sum of the biases' sizes: a few hundred roundings


def require_enumerable(size: int) -> None:
    if size > MOST_SPINS:
        raise TooLargeError(
            f"enumerating {size} spins would need {size_in_words(32 * 2**size)}, and the limit is {MOST_SPINS} "
            "spins; draw samples with BoltzmannSampler instead"
        )


def require_matrix(size: int, instead: str = "draw samples with BoltzmannSampler instead") -> None:
    if size > MOST_QUBITS:
        raise TooLargeError(
            f"matrices on {size} qubits would need {size_in_words(32 * 4**size)}, and the limit is "
            f"{MOST_QUBITS} qubits; {instead}"
        )


def all_energies(ising: Terms) -> np.ndarray:
    """The energy of every basis state. Each new spin doubles the table, so the cost is a few passes."""
    size = len(ising.linear)
    require_enumerable(size)
    couplings = np.zeros((size, size))
    couplings[np.maximum(ising.rows, ising.cols), np.minimum(ising.rows, ising.cols)] = ising.quadratic
    energies = np.empty(2**size)
    _enumerate(ising.linear, couplings, ising.offset, energies)
    return energies


def ground_states(ising: Terms) -> np.ndarray:
    """The basis states of least energy, by number. Energies that only rounding tells apart count as equal."""
    energies = all_energies(ising._replace(offset=0.0))
    rounding = _ENERGY_RESOLUTION * (np.abs(ising.linear).sum() + np.abs(ising.quadratic).sum())
    return np.flatnonzero(energies <= energies.min() + rounding)


@kernel
def _enumerate(linear: np.ndarray, couplings: np.ndarray, offset: float, energies: np.ndarray) -> None:
    energies[0] = offset
    for k in range(len(linear)):
        known, field = energies[: 2**k], energies[2**k :]  # spin k's local field is built where its energies will go
        field[0] = linear[k]
        for j in range(k):
            up, down = field[: 2**j], field[2**j :]
            for state in range(len(up)):
                up[state], down[state] = up[state] + couplings[k, j], up[state] - couplings[k, j]
        for state in range(len(known)):
            known[state], field[state] = known[state] + field[state], known[state] - field[state]


def linear_sums(fields: np.ndarray, constants: np.ndarray) -> np.ndarray:
    """constants[l] + Σₖ fields[l, k] sₖ for every basis state, as (l, states)."""
    table = np.empty((len(fields), 2 ** fields.shape[1]))
    table[:, 0] = constants
    for k in range(fields.shape[1]):
        np.subtract(table[:, : 2**k], fields[:, k, None], out=table[:, 2**k : 2 ** (k + 1)])
        table[:, : 2**k] += fields[:, k, None]
    return table


def spin_sums(weights: np.ndarray) -> np.ndarray:
    """Σ weights × sₖ over the basis states, which are the last axis, for each k."""
    sums = np.empty((*weights.shape[:-1], weights.shape[-1].bit_length() - 1))
    for k in reversed(range(sums.shape[-1])):
        up, down = weights[..., : 2**k], weights[..., 2**k :]
        sums[..., k], weights = (up - down).sum(axis=-1), up + down
    return sums


def pair_sums(weights: np.ndarray) -> np.ndarray:
    """Σ weights × sⱼ sₖ for each pair, with Σ weights × sₖ on the diagonal."""
    sums = np.diag(spin_sums(weights))
    for k in reversed(range(len(sums))):
        up, down = weights[: 2**k], weights[2**k :]
        sums[k, :k] = sums[:k, k] = spin_sums(up - down)
        weights = up + down
    return sums


def walsh(values: np.ndarray) -> np.ndarray:
    """Σᵥ values[v] (−1)^(bits shared by v and z) for every z: coefficients of Z products to energies, and back."""
    result = values.copy()
    for k in range(len(values).bit_length() - 1):
        pairs = result.reshape(-1, 2, 2**k)
        pairs[:, 0], pairs[:, 1] = pairs[:, 0] + pairs[:, 1], pairs[:, 0] - pairs[:, 1]
    return result


def spins_of(states: np.ndarray, size: int) -> np.ndarray:
    """Basis states, by number, as ±1 rows."""
    octets = states.astype("<u4").view(np.uint8).reshape(-1, 4)
    return 1 - 2 * np.unpackbits(octets, axis=1, count=size, bitorder="little").view(np.int8)


def numbers_of(spins: np.ndarray) -> np.ndarray:
    return (spins < 0) @ (1 << np.arange(spins.shape[1]))


def signs(mask: int, size: int) -> np.ndarray:
    """The product of the spins in `mask`, for every basis state."""
    return 1 - 2 * (np.bitwise_count(np.arange(2**size, dtype=np.uint32) & np.uint32(mask)) & 1).view(np.int8)


def to_distribution(logs: np.ndarray, states: States, floor: float = -np.inf) -> Distribution:
    """Label the log-probabilities of the basis states. Each qubit's `states` have the one for spin −1 first."""
    size = len(states)
    # A Distribution wants the first variable slowest and spin −1 first: reverse the bits, then the whole.
    low, high = _reversal(size // 2), _reversal(size - size // 2)
    table = logs.reshape(len(high), len(low)).take(high, axis=0).take(low, axis=1).T.ravel()
    return from_outcomes(Outcomes(states, table, floor=floor))


@cache
def _reversal(bits: int) -> np.ndarray:
    return np.arange(2**bits).reshape((2,) * bits).T.ravel()[::-1].copy()


def transverse_matrix(energies: np.ndarray, gamma: np.ndarray) -> np.ndarray:
    """H = diag(energies) − Σ Γᵢ Xᵢ."""
    matrix, states = np.diag(energies), np.arange(len(energies))[:, None]
    matrix[states, states ^ (1 << np.arange(len(gamma)))] = -gamma
    return matrix


@inlined
def apply_transverse(energies: np.ndarray, gamma: np.ndarray, vectors: np.ndarray, state: int) -> Lanes:
    """Row `state` of H · vectors, for sixteen vectors at once and without the matrix."""
    total = energies[state] * load(vectors, state)
    for qubit in range(len(gamma)):
        total -= gamma[qubit] * load(vectors, state ^ (1 << qubit))
    return total
