"""Sums of Pauli operators, read from Qiskit or from a mapping, as bit masks."""

import reprlib
import sys
from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

import numpy as np

from qbmlab.core import checks
from qbmlab.exact.basis import require_enumerable, require_matrix, signs, walsh
from qbmlab.exact.hamiltonian import Hamiltonian


class PauliSum(NamedTuple):
    """Σ coefficient · X^x Z^z over distinct (x, z) masks; a Y is in both, with its i in the coefficient."""

    size: int
    terms: dict[tuple[int, int], complex]

    def bands(self) -> dict[int, np.ndarray]:
        """For each mask x of flipped qubits, ⟨v ⊕ x| sum |v⟩ for every basis state v."""
        grouped: dict[int, dict[int, complex]] = {}
        for (x, z), coefficient in self.terms.items():
            grouped.setdefault(x, {})[z] = coefficient
        return {x: self._band(group) for x, group in grouped.items()}

    def _band(self, group: dict[int, complex]) -> np.ndarray:
        coefficients = np.array(list(group.values()))
        coefficients = coefficients if coefficients.imag.any() else coefficients.real
        if len(group) == 1:
            return coefficients[0] * signs(next(iter(group)), self.size)
        table = np.zeros(2**self.size, coefficients.dtype)
        table[list(group)] = coefficients
        return walsh(table)

    def clamped(self, spins: Mapping[int, int]) -> "PauliSum":
        """⟨v| sum |v⟩ over the qubits in `spins`, as a sum on the others: their Z is a number, and their X and Y 0."""
        fixed = sum(1 << qubit for qubit in spins)
        down = sum(1 << qubit for qubit, spin in spins.items() if spin < 0)
        free = [qubit for qubit in range(self.size) if qubit not in spins]

        def on_free(mask: int) -> int:
            return sum((mask >> qubit & 1) << place for place, qubit in enumerate(free))

        terms: dict[tuple[int, int], complex] = {}
        for (x, z), coefficient in self.terms.items():
            if not x & fixed:
                masks = on_free(x), on_free(z)
                terms[masks] = terms.get(masks, 0) + coefficient * (-1) ** (z & down).bit_count()
        return PauliSum(len(free), terms)

    def hamiltonian(self, gamma: np.ndarray) -> Hamiltonian:
        """The sum, less Σ gamma X."""
        terms = dict(self.terms)
        gamma = gamma - [terms.pop((1 << qubit, 0), 0.0).real for qubit in range(self.size)]
        if gamma.any() or any(x for x, _ in terms):
            require_matrix(self.size, "only operators made of I and Z may be larger")
        bands = PauliSum(self.size, terms).bands()
        energies = bands.pop(0) if 0 in bands else np.zeros(2**self.size)
        return Hamiltonian(energies, gamma, bands=bands)


def is_qiskit_operator(value: Any) -> bool:
    # Qiskit is slow to import, and whoever holds one of its objects has imported it.
    module = sys.modules.get("qiskit.quantum_info")
    return module is not None and isinstance(value, module.SparsePauliOp | module.Pauli)


def from_qiskit(name: str, operator: Any) -> PauliSum:
    from qiskit.quantum_info import SparsePauliOp

    operator = SparsePauliOp(operator)
    require_enumerable(operator.num_qubits)
    if operator.coeffs.dtype == object or not np.isfinite(operator.coeffs).all():
        raise ValueError(f"{name} must have finite numbers for coefficients, got {reprlib.repr(operator.coeffs)}")
    bits = 1 << np.arange(operator.num_qubits)
    totals: dict[tuple[int, int], complex] = {}
    masks = zip((operator.paulis.x @ bits).tolist(), (operator.paulis.z @ bits).tolist(), strict=True)
    for key, coefficient in zip(masks, operator.coeffs * (-1j) ** operator.paulis.phase, strict=True):
        totals[key] = totals.get(key, 0) + coefficient
    largest = max(map(abs, totals.values()), default=0)
    for coefficient in totals.values():
        if abs(coefficient.imag) > 1e-12 * largest:
            raise ValueError(f"{name} must be Hermitian, but a Pauli term has the coefficient {coefficient}")
    terms = {(x, z): total.real * 1j ** (x & z).bit_count() for (x, z), total in totals.items() if total.real}
    return PauliSum(operator.num_qubits, terms)


def from_letters(letters: Mapping[Hashable, str], index: Mapping[Hashable, int]) -> PauliSum:
    x = z = 0
    for variable, letter in letters.items():
        bit = 1 << checks.position(variable, index)
        checks.choice(f"the operator on {variable!r}", letter, ("I", "X", "Y", "Z"))
        x, z = x | bit * (letter in "XY"), z | bit * (letter in "YZ")
    return PauliSum(len(index), {(x, z): 1j ** (x & z).bit_count()})
