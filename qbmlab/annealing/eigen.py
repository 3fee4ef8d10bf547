"""The lowest levels of H(θ) = −cos θ ΣX + sin θ E, followed from one θ to the next."""

import math

import numpy as np

from qbmlab.core.lanes import LANES, aligned, kernel, load, store
from qbmlab.core.progress import Progress
from qbmlab.core.runtime import STOP, run_blocks
from qbmlab.exact.basis import apply_transverse, transverse_matrix
from qbmlab.exact.spectrum import eigh

_DENSE = 512


class SubspaceIteration:
    """Chebyshev-filtered subspace iteration, which starts each θ from the vectors of the last."""

    def __init__(self, energies: np.ndarray, count: int) -> None:
        self.energies, self.count, self.qubits = energies, min(count, len(energies)), len(energies).bit_length() - 1
        self.width = LANES * math.ceil((self.count + max(8, self.count // 4)) / LANES)
        self.dense = len(energies) <= max(_DENSE // 2, 4 * self.width)
        self._rng, self._idle = np.random.default_rng(0), Progress("", silent=True)
        self._vectors: np.ndarray | None = None

    def solve(self, theta: float) -> tuple[np.ndarray, np.ndarray]:
        """Ascending levels, and their vectors as columns."""
        diagonal, field = math.sin(theta) * self.energies, math.cos(theta)
        if self.dense:
            levels, vectors = eigh(transverse_matrix(diagonal, np.full(self.qubits, field)))
            return levels[: self.count], vectors[:, : self.count]
        # Fresh vectors among the low classical states catch any level that arrives from above.
        fresh = self.width if self._vectors is None else (self.width - self.count) // 2
        envelope = np.exp(-(diagonal - diagonal.min()) / (field + 0.2))
        guards = self._rng.standard_normal((len(diagonal), fresh), np.float32) * (envelope + 1e-4)[:, None]
        vectors = guards if self._vectors is None else np.c_[self._vectors[:, : self.width - fresh], guards]
        top, rounds = diagonal.max() + field * self.qubits, 30 if self._vectors is None else 6
        levels, vectors, _ = self._rotate(diagonal, field, vectors)
        for _ in range(rounds):
            # Damp all above the block, by no more than leaves its upper vectors distinct from the lowest.
            edge = min(
                max(
                    levels[min(self.width - fresh, self.width - 1) if self._vectors is not None else -1],
                    levels[self.count - 1],
                )
                + 0.02,
                top - 0.1,
            )
            degree = int(np.clip(12 / math.acosh(1 + 2 * (edge - levels[0] + 0.3) / (top - edge)), 4, 40))
            filtered = self._polynomial(diagonal, field, vectors, (top + edge) / 2, (top - edge) / 2, degree)
            levels, vectors, residuals = self._rotate(diagonal, field, filtered)
            # A level's error matters only as far as it is populated, so the upper ones may be rough.
            if (
                residuals[: self.count] < 2e-6 * 1e4 ** np.minimum(np.arange(self.count) / (0.75 * self.count), 1)
            ).all():
                break
        self._vectors = vectors
        return levels[: self.count], np.ascontiguousarray(vectors[:, : self.count])

    def times(self, diagonal: np.ndarray, field: float, vectors: np.ndarray) -> np.ndarray:
        """(diag(`diagonal`) − `field` ΣX) · vectors."""
        return self._polynomial(diagonal, field, vectors, 0.0, 1.0, 1)

    def _rotate(
        self, diagonal: np.ndarray, field: float, vectors: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        for _ in range(2):  # one pass leaves errors of the condition number squared
            gram = vectors.T @ vectors
            norms = np.sqrt(gram.diagonal())
            sizes, axes = eigh(gram / np.outer(norms, norms))
            vectors = vectors @ (axes / norms[:, None] / np.sqrt(np.maximum(sizes, 1e-15)))
            if sizes[0] > 1e-4:
                break
        product = self.times(diagonal, field, vectors)
        levels, turn = eigh(vectors.T @ product)
        squares = np.einsum("ij,ij->j", turn, product.T @ product @ turn) - levels**2
        return levels, vectors @ turn, np.sqrt(np.maximum(squares, 0))

    def _polynomial(
        self, diagonal: np.ndarray, field: float, vectors: np.ndarray, centre: float, radius: float, degree: int
    ) -> np.ndarray:
        out, gamma, shifted = (
            np.empty(vectors.shape),
            np.full(self.qubits, field / radius),
            (diagonal - centre) / radius,
        )

        def task(first: int, last: int, signal: np.ndarray) -> None:
            work = aligned((2, len(vectors)), np.float64)
            for block in range(first, last):
                part = slice(block * LANES, min((block + 1) * LANES, vectors.shape[1]))
                work[0, :, : part.stop - part.start] = vectors[:, part]
                _chebyshev(shifted, gamma, work, degree, signal)
                out[:, part] = work[degree % 2, :, : part.stop - part.start]

        blocks = -(-vectors.shape[1] // LANES)
        run_blocks(task, blocks, 30.0 * blocks * degree * len(vectors), self._idle)
        return out


@kernel
def _chebyshev(diagonal: np.ndarray, gamma: np.ndarray, work: np.ndarray, degree: int, signal: np.ndarray) -> None:
    for order in range(degree):
        if signal[STOP]:
            return
        newer, older = work[order % 2], work[1 - order % 2]
        for state in range(len(diagonal)):
            product = apply_transverse(diagonal, gamma, newer, state)
            store(older, state, 2.0 * product - load(older, state) if order else product)
