"""A Hamiltonian that is diagonalised only if something needs its levels."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from qbmlab.core.logs import boltzmann
from qbmlab.core.model import Terms
from qbmlab.exact.basis import all_energies, require_matrix, transverse_matrix
from qbmlab.exact.series import Series
from qbmlab.exact.spectrum import Spectrum, diagonalise


class Hamiltonian:
    """H = offset + diag(energies) − Σ gamma X; or, given `matrix`, whatever that returns."""

    def __init__(
        self,
        energies: np.ndarray,
        gamma: np.ndarray,
        offset: float = 0.0,
        matrix: Callable[[], np.ndarray] | None = None,
    ) -> None:
        self.energies, self.gamma, self.offset, self._matrix = energies, gamma, offset, matrix
        self.is_diagonal = matrix is None and not gamma.any()

    @classmethod
    def of(cls, ising: Terms, gamma: np.ndarray) -> "Hamiltonian":
        if gamma.any():
            require_matrix(len(gamma))
        return cls(all_energies(ising._replace(offset=0.0)), gamma, ising.offset)

    @cached_property
    def spectrum(self) -> Spectrum:
        """Without the offset, as is all below."""
        if self.is_diagonal:
            return Spectrum(self.energies)
        return diagonalise(transverse_matrix(self.energies, self.gamma) if self._matrix is None else self._matrix())

    def series(self, beta: float) -> Series | None:
        return None if self.is_diagonal or self._matrix else Series.if_quicker(self.energies, self.gamma, beta)

    def basis_logs(self, beta: float) -> np.ndarray:
        """ln P of each basis state, by whichever way is quickest."""
        if series := self.series(beta):
            return series.measure().logs
        return self.spectrum.basis_logs(boltzmann(self.spectrum.energies, beta)[0])
