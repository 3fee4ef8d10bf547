"""Exact Gibbs states, ρ = e^(−βH) / Z."""

import html
import math
import reprlib
from collections.abc import Hashable, Iterable, Mapping
from functools import cached_property
from typing import Any

import dimod
import numpy as np

from qbmlab.core import checks
from qbmlab.core.distribution import Distribution
from qbmlab.core.logs import boltzmann, expected
from qbmlab.core.model import index_of, read_gamma, read_model
from qbmlab.core.rows import States
from qbmlab.exact import paulis
from qbmlab.exact.basis import require_matrix, to_distribution
from qbmlab.exact.hamiltonian import Hamiltonian
from qbmlab.exact.series import Measured, Series
from qbmlab.exact.spectrum import Spectrum, eigh

Gamma = float | Mapping[Hashable, float]


def gibbs_state(bqm: Any, beta: float = 1.0, gamma: Gamma = 0.0) -> "GibbsState":
    """ρ = e^(−βH) / Z, with H = E(Z) − Σ Γᵢ Xᵢ.

    `bqm` is a dimod model, or a Hermitian `SparsePauliOp` that takes the place of E(Z) and whose qubits
    are the variables 0 … n−1. `gamma` is a number, or a mapping in which a variable left out has none.
    The limit is 26 spins if H is diagonal, and 13 qubits otherwise.
    """
    beta = checks.number("beta", beta, minimum=0)
    if paulis.is_qiskit_operator(bqm):
        operator = paulis.from_qiskit("the Hamiltonian", bqm)
        states: States = dict.fromkeys(range(operator.size), (-1, 1))
        hamiltonian = operator.hamiltonian(read_gamma(gamma, list(states)))
    else:
        model = read_model(bqm)
        hamiltonian, states = Hamiltonian.of(model.ising, read_gamma(gamma, model.variables)), model.states
    return GibbsState(hamiltonian, states, beta, hamiltonian.series(beta))


def gibbs_distribution(bqm: dimod.BinaryQuadraticModel, beta: float = 1.0, gamma: Gamma = 0.0) -> Distribution:
    """Short for `gibbs_state(bqm, beta, gamma).distribution`."""
    return gibbs_state(bqm, beta, gamma).distribution


class GibbsState:
    """A thermal state, made by `gibbs_state`. Matrices and vectors are NumPy arrays in Qiskit's order."""

    def __init__(self, hamiltonian: Hamiltonian, states: States, beta: float, series: Series | None = None) -> None:
        """With a `series`, little but `levels`, `relative_entropy` and `at` diagonalises."""
        self._hamiltonian, self._states, self._series = hamiltonian, states, series
        self.variables, self.beta = tuple(states), beta

    def at(self, beta: float) -> "GibbsState":
        """The same Hamiltonian at another temperature. One diagonalisation serves them all."""
        return GibbsState(self._hamiltonian, self._states, checks.number("beta", beta, minimum=0))

    @property
    def log_z(self) -> float:
        return (self._measured.log_z if self._series else self._thermal[1]) - self.beta * self._hamiltonian.offset

    @cached_property
    def energy(self) -> float:
        """⟨H⟩, the transverse part included."""
        mean = self._measured.energy if self._series else expected(self._level_logs, self._spectrum.energies)
        return mean + self._hamiltonian.offset

    @cached_property
    def entropy(self) -> float:
        """−Tr ρ ln ρ."""
        # The difference is good to about 1e-13, so a nearly pure state needs its levels.
        if self._series and (entropy := self._measured.log_z + self.beta * self._measured.energy) > 1e-6:
            return entropy
        return 0.0 - expected(self._level_logs, self._level_logs)

    @property
    def levels(self) -> np.ndarray:
        """The eigenvalues of H, ascending."""
        return np.sort(self._spectrum.energies) + self._hamiltonian.offset

    @cached_property
    def distribution(self) -> Distribution:
        """What measuring every qubit in the Z basis gives."""
        return to_distribution(self._basis_logs, self._states, self._hamiltonian.log_resolution())

    def expect(self, operator: Any) -> Any:
        """Tr ρO for a product such as {"a": "Z", "b": "X"} or a `SparsePauliOp`; an array for a list of them."""
        if isinstance(operator, list | tuple):
            return np.array([self.expect(each) for each in operator])
        if isinstance(operator, Mapping):
            total = paulis.from_letters(operator, index_of(self.variables))
        elif paulis.is_qiskit_operator(operator) and operator.num_qubits == len(self.variables):
            total = paulis.from_qiskit("operator", operator)
        else:
            raise ValueError(
                f"operator must be a mapping such as {{'a': 'Z'}} or a SparsePauliOp on {len(self.variables)} "
                f"qubits, got {reprlib.repr(operator)}"
            )
        if self._hamiltonian.is_diagonal:
            total = total._replace(terms={masks: value for masks, value in total.terms.items() if not masks[0]})
        return float(sum((band @ self._coherences(x)).real for x, band in total.bands().items()))

    def density_matrix(self) -> np.ndarray:
        return self._power(1.0)

    def reduced(self, variables: Iterable[Hashable]) -> np.ndarray:
        """The density matrix of `variables` alone, the k-th of them being its qubit k."""
        kept, size = checks.positions(variables, index_of(self.variables)), len(self.variables)
        require_matrix(len(kept), "keep fewer variables, or use distribution.marginal")
        source = self._diagonal if self._hamiltonian.is_diagonal else self._factor
        axes = [size - 1 - qubit for qubit in reversed(kept)]
        rows = np.moveaxis(source.reshape((2,) * size + (-1,)), axes, range(len(kept))).reshape(2 ** len(kept), -1)
        return np.diag(rows.sum(axis=1)) if self._hamiltonian.is_diagonal else rows @ rows.conj().T

    def purification(self) -> np.ndarray:
        """Σₖ √pₖ |k⟩|k*⟩ on 2n qubits, system first: tracing out qubits n … 2n−1 leaves ρ."""
        return self._power(0.5).T.ravel()

    def fidelity(self, rho: Any) -> float:
        """(Tr √(√σ ρ √σ))² between this state, σ, and a density matrix or state vector."""
        weights, vectors = self._decompose(rho)
        theirs = vectors * np.sqrt(weights)
        diagonal = self._hamiltonian.is_diagonal
        overlaps = np.sqrt(self._diagonal)[:, None] * theirs if diagonal else self._factor.conj().T @ theirs
        return min(float(np.linalg.svd(overlaps, compute_uv=False).sum() ** 2), 1.0)

    def relative_entropy(self, rho: Any) -> float:
        """S(ρ ‖ σ) = Tr ρ (ln ρ − ln σ), with σ this state: β times the excess free energy of `rho`."""
        weights, vectors = self._decompose(rho)
        ours = self._spectrum.vectors
        populations = np.abs(vectors if ours is None else ours.conj().T @ vectors) ** 2 @ weights
        return max(float(weights @ np.log(weights) - populations @ self._level_logs), 0.0)

    def __repr__(self) -> str:
        return f"GibbsState({', '.join(f'{name}={value}' for name, value in self._summary().items())})"

    def _repr_html_(self) -> str:
        rows = "".join(
            f"<tr><th>{name}</th><td>{html.escape(value)}</td></tr>" for name, value in self._summary().items()
        )
        kind = "Classical" if self._hamiltonian.is_diagonal else "Quantum"
        return f'<p>{kind} Gibbs state</p><table class="tex2jax_ignore mathjax_ignore">{rows}</table>'

    def _summary(self) -> dict[str, str]:
        numbers = {name: f"{getattr(self, name):.6g}" for name in ("beta", "log_z", "energy", "entropy")}
        return {"variables": f"[{checks.listing(self.variables, 13)}]", **numbers}

    @property
    def _spectrum(self) -> Spectrum:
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
        """The non-zero eigenvalues of a user's state, and their vectors."""
        size = 2 ** len(self.variables)
        matrix = rho.density_matrix() if isinstance(rho, GibbsState) else np.asarray(rho)
        if matrix.shape not in ((size,), (size, size)) or matrix.dtype.kind not in "iufc":
            raise ValueError(f"rho must be numbers of shape ({size}, {size}) or ({size},), got shape {matrix.shape}")
        if matrix.ndim == 1:
            weights, vectors = np.array([np.vdot(matrix, matrix).real]), matrix[:, None]
        elif np.allclose(matrix, matrix.conj().T, rtol=0, atol=1e-7):
            weights, vectors = eigh(matrix)
        else:
            raise ValueError("rho must be Hermitian and finite")
        if not abs(weights.sum() - 1) < 1e-6 or weights.min() < -1e-6:
            raise ValueError(
                f"rho must be positive with trace 1, got trace {weights.sum():g} and least eigenvalue {weights.min():g}"
            )
        # Rounding leaves eigenvalues near 1e-16, whose square roots would show.
        occupied = weights > 4e-16 * math.sqrt(size) * weights.max()
        return weights[occupied], vectors[:, occupied]
