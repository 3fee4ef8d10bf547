"""Diagonalisation, in the smallest blocks that the Hamiltonian's symmetries allow."""

from typing import NamedTuple

import numpy as np
import scipy.linalg
import scipy.sparse
from scipy.sparse.csgraph import connected_components

from qbmlab.core.logs import log_of, log_sum
from qbmlab.core.progress import Progress


class Eigensystem(NamedTuple):
    """Energies in no particular order, and eigenvectors as columns; None if they are the basis states."""

    energies: np.ndarray
    vectors: np.ndarray | None = None

    def basis_logs(self, level_logs: np.ndarray) -> np.ndarray:
        """ln P of each basis state, given ln P of each level."""
        if self.vectors is None:
            return level_logs
        weights = np.exp(level_logs)
        parts = [self.vectors.real, self.vectors.imag] if np.iscomplexobj(self.vectors) else [self.vectors]
        logs = log_of(sum(np.einsum("vk,vk,k->v", part, part, weights) for part in parts))
        return logs - log_sum(logs)

    def mean_x(self) -> np.ndarray | None:
        """In each level, ⟨X⟩ averaged over the qubits; None if the levels are basis states."""
        if self.vectors is None:
            return None
        size = len(self.vectors).bit_length() - 1
        halves = (self.vectors.reshape(-1, 2, 2**qubit, len(self.vectors)) for qubit in range(size))
        return 2 * np.mean([np.einsum("abk,abk->k", half[:, 0].conj(), half[:, 1]).real for half in halves], axis=0)


def diagonalise(matrix: np.ndarray) -> Eigensystem:
    """All levels of a Hermitian matrix. States that it does not connect are treated apart."""
    size = len(matrix)
    if size <= 32:
        return Eigensystem(*eigh(matrix))
    count, block_of = connected_components(scipy.sparse.csr_array(matrix != 0), directed=False)
    with Progress("Diagonalising", size) as progress:
        if count == 1:
            progress.expect(2e-10 * size**3)
            return Eigensystem(*_by_parity(matrix))
        energies, vectors = np.empty(size), np.zeros((size, size), matrix.dtype)
        for block in np.split(np.argsort(block_of, kind="stable"), np.cumsum(np.bincount(block_of))[:-1]):
            energies[block], vectors[np.ix_(block, block)] = _by_parity(matrix[np.ix_(block, block)])
            progress.advance(len(block))
    return Eigensystem(energies, vectors)


def eigh(matrices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`numpy.linalg.eigh`. Its divide-and-conquer method can fail on many equal levels, where QR does not."""
    try:
        return np.linalg.eigh(matrices)
    except np.linalg.LinAlgError:
        found = [scipy.linalg.eigh(each, driver="ev") for each in matrices.reshape(-1, *matrices.shape[-2:])]
        levels, vectors = (np.array(part) for part in zip(*found, strict=True))
        return levels.reshape(matrices.shape[:-1]), vectors.reshape(matrices.shape)


def _by_parity(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    half = len(matrix) // 2
    if len(matrix) % 2 or half < 16 or not np.array_equal(matrix, matrix[::-1, ::-1]):
        return eigh(matrix)
    # Unchanged by flipping every spin: the even and odd states are two problems of half the size.
    same, flipped = matrix[:half, :half], matrix[:half, : half - 1 : -1]
    (even_levels, even), (odd_levels, odd) = _by_parity(same + flipped), _by_parity(same - flipped)
    vectors = np.block([[even, odd], [even[::-1], -odd[::-1]]])
    vectors *= np.sqrt(0.5)
    return np.concatenate([even_levels, odd_levels]), vectors
