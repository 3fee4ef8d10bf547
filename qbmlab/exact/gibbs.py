"""Gibbs states that are computed on all the basis states."""

import math
import reprlib
from collections.abc import Hashable, Iterable
from functools import cached_property
from typing import Any

import numpy as np

from qbmlab.core import checks
from qbmlab.core.distribution import Distribution
from qbmlab.core.estimate import Estimate
from qbmlab.core.logs import boltzmann, draw, expected
from qbmlab.core.rows import States
from qbmlab.exact import paulis
from qbmlab.exact.basis import require_matrix, spins_of, to_distribution
from qbmlab.exact.hamiltonian import Hamiltonian
from qbmlab.exact.series import Measured, Series
from qbmlab.exact.spectrum import Eigensystem, eigh
from qbmlab.exact.state import GibbsState

_RESOLVED = 1e-6  # a series' entropy and heat capacity are differences, so a nearly pure state needs its levels


class DenseState(GibbsState):
    """With a `series`, little but `levels`, `relative_entropy` and `at` diagonalises."""

    method = "exact"

    def __init__(self, hamiltonian: Hamiltonian, states: States, beta: float, series: Series | None = None) -> None:
        super().__init__(states, beta)
        self._hamiltonian = hamiltonian
        self._series = series

    @classmethod
    def quickest(cls, hamiltonian: Hamiltonian, states: States, beta: float) -> "DenseState":
        """For one temperature."""
        return cls(hamiltonian, states, beta, hamiltonian.series(beta))

    @property
    def log_z(self) -> Estimate:
        log_z = self._measured.log_z if self._series else self._thermal[1]
        return Estimate(log_z - self.beta * self._hamiltonian.offset)

    @property
    def energy(self) -> Estimate:
        return Estimate((self._measured.energy if self._series else self._mean_level) + self._hamiltonian.offset)

    @cached_property
    def entropy(self) -> Estimate:
        if self._series and (entropy := self._measured.log_z + self.beta * self._measured.energy) > _RESOLVED:
            return Estimate(entropy)
        return Estimate(0.0 - expected(self._level_logs, self._level_logs))

    @cached_property
    def heat_capacity(self) -> Estimate:
        if self._series and (capacity := self.beta**2 * self._measured.variance) > _RESOLVED:
            return Estimate(capacity)
        # ln p is −βE and a constant. Levels too rare to count are cut off, so that their squares cannot overflow.
        deviations = np.maximum(self._level_logs, -1e4)
        deviations -= expected(self._level_logs, deviations)
        return Estimate(expected(self._level_logs, np.square(deviations, out=deviations)))

    @cached_property
    def _mean_level(self) -> float:
        return expected(self._level_logs, self._spectrum.energies)

    @property
    def levels(self) -> np.ndarray:
        return np.sort(self._spectrum.energies) + self._hamiltonian.offset

    @cached_property
    def distribution(self) -> Distribution:
        return to_distribution(self._basis_logs, self._states, self._hamiltonian.log_resolution())

    def _at(self, beta: float) -> "DenseState":
        return DenseState(self._hamiltonian, self._states, beta)

    def _expect(self, operator: paulis.PauliSum) -> Estimate:
        if self._hamiltonian.is_diagonal:
            operator = operator._replace(
                terms={masks: value for masks, value in operator.terms.items() if not masks[0]}
            )
        return Estimate(sum((band @ self._coherences(x)).real for x, band in operator.bands().items()))

    def _draw(self, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        drawn = draw(self._basis_logs, count, rng)
        return spins_of(drawn, len(self.variables)), self._hamiltonian.energies[drawn] + self._hamiltonian.offset

    def density_matrix(self) -> np.ndarray:
        return self._power(1.0)

    def reduced(self, variables: Iterable[Hashable]) -> np.ndarray:
        kept, size = checks.positions(variables, self._index), len(self.variables)
        require_matrix(len(kept), "keep fewer variables, or use distribution.marginal")
        source = self._diagonal if self._hamiltonian.is_diagonal else self._factor
        axes = [size - 1 - qubit for qubit in reversed(kept)]
        rows = np.moveaxis(source.reshape((2,) * size + (-1,)), axes, range(len(kept))).reshape(2 ** len(kept), -1)
        return np.diag(rows.sum(axis=1)) if self._hamiltonian.is_diagonal else rows @ rows.conj().T

    def purification(self) -> np.ndarray:
        return self._power(0.5).T.ravel()

    def fidelity(self, rho: Any) -> float:
        weights, vectors = self._decompose(rho)
        theirs = vectors * np.sqrt(weights)
        diagonal = self._hamiltonian.is_diagonal
        overlaps = np.sqrt(self._diagonal)[:, None] * theirs if diagonal else self._factor.conj().T @ theirs
        return min(float(np.linalg.svd(overlaps, compute_uv=False).sum() ** 2), 1.0)

    def relative_entropy(self, rho: Any) -> float:
        weights, vectors = self._decompose(rho)
        ours = self._spectrum.vectors
        populations = np.abs(vectors if ours is None else ours.conj().T @ vectors) ** 2 @ weights
        return max(float(weights @ np.log(weights) - populations @ self._level_logs), 0.0)

    @property
    def _spectrum(self) -> Eigensystem:
        return self._hamiltonian.spectrum

    @cached_property
    def _thermal(self) -> tuple[np.ndarray, float]:
        return boltzmann(self._spectrum.energies, self.beta)

    @property
    def _level_logs(self) -> np.ndarray:
        return self._thermal[0]

    @cached_property
    def _measured(self) -> Measured:
        assert self._series is not None
        return self._series.measure()

    @property
    def _basis_logs(self) -> np.ndarray:
        return self._measured.logs if self._series else self._spectrum.basis_logs(self._level_logs)

    @cached_property
    def _diagonal(self) -> np.ndarray:
        return np.exp(self._basis_logs)

    @cached_property
    def _factor(self) -> np.ndarray:
        """A with A A† = ρ."""
        return self._series.power(0.5) if self._series else self._weighted_vectors(1.0)

    def _weighted_vectors(self, power: float) -> np.ndarray:
        """A with A A† = ρ^power, without the levels that are too empty to matter."""
        assert self._spectrum.vectors is not None
        occupied = np.flatnonzero(power * self._level_logs > -70)
        return self._spectrum.vectors.take(occupied, axis=1) * np.exp(power / 2 * self._level_logs[occupied])

    def _power(self, power: float) -> np.ndarray:
        require_matrix(len(self.variables), "use reduced() or distribution")
        if self._series:
            return self._series.power(power)
        if self._hamiltonian.is_diagonal:
            return np.diag(np.exp(power * self._level_logs))
        factor = self._weighted_vectors(power)
        return factor @ factor.conj().T

    def _coherences(self, flips: int) -> np.ndarray:
        """⟨v|ρ|v ⊕ flips⟩ for every basis state v."""
        if not flips:
            return self._diagonal
        return np.vecdot(self._factor[np.arange(len(self._factor)) ^ flips], self._factor)

    def _decompose(self, rho: Any) -> tuple[np.ndarray, np.ndarray]:
        return decompose("rho", rho, len(self.variables))


def decompose(name: str, state: Any, num_qubits: int) -> tuple[np.ndarray, np.ndarray]:
    """The non-zero eigenvalues of a user's density matrix, state vector or GibbsState, and their vectors."""
    size = 2**num_qubits
    if isinstance(state, GibbsState):
        state = state.density_matrix()
    try:
        matrix = np.asarray(state)
    except ValueError:
        raise ValueError(f"{name} must be a matrix or a vector, got {reprlib.repr(state)}") from None
    if matrix.shape not in ((size,), (size, size)) or matrix.dtype.kind not in "iufc":
        raise ValueError(f"{name} must be numbers of shape ({size}, {size}) or ({size},), got shape {matrix.shape}")
    if not np.isfinite(matrix).all():
        raise ValueError(f"{name} must be Hermitian and finite, got the entry {matrix[~np.isfinite(matrix)][0]}")
    # Qiskit keeps every state complex, and real arithmetic is several times quicker.
    matrix = matrix.astype(complex, copy=False) if matrix.imag.any() else matrix.real.astype(float, copy=False)
    if matrix.ndim == 1:
        weights, vectors = np.array([np.vdot(matrix, matrix).real]), matrix[:, None]
    elif (asymmetry := np.abs(matrix - matrix.conj().T).max()) <= 1e-7:
        weights, vectors = eigh(matrix)
    else:
        raise ValueError(f"{name} must be Hermitian and finite, but differs from its adjoint by {asymmetry:g}")
    if not abs(weights.sum() - 1) < 1e-6 or weights.min() < -1e-6:
        raise ValueError(
            f"{name} must be positive with trace 1, got trace {weights.sum():g} and least eigenvalue {weights.min():g}"
        )
    # Rounding leaves eigenvalues near 1e-16, whose square roots would show.
    occupied = weights > 4e-16 * math.sqrt(size) * weights.max()
    return weights[occupied], vectors[:, occupied]
