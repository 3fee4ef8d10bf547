"""The quantum Boltzmann machine as a scikit-learn estimator."""

import math
from collections.abc import Hashable, Iterable, Mapping
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import DensityMixin, TransformerMixin

from qbmlab.core import checks
from qbmlab.core.distribution import Distribution
from qbmlab.core.estimate import Estimate
from qbmlab.learning.data import Coding
from qbmlab.learning.estimator import BoltzmannEstimator, Callback
from qbmlab.learning.observations import read_weights

_NO_CLASSES = np.empty(0)
_COMMON_ERROR = 0.5  # importance sampling errs low by up to this share of a row's error, which no averaging removes


class QBM(TransformerMixin, DensityMixin, BoltzmannEstimator):
    """P(v) = Tr[Λᵥ e^(−H)] / Z, with H = E(Z) − Σ Γᵢ Xᵢ, fitted to a table of two-valued columns.

    Args:
        n_hidden: Hidden qubits.
        graph: "full", "semi-restricted" (no hidden–hidden edges), "restricted" (visible–hidden alone), or a
            networkx graph on the column labels, whose other nodes are hidden.
        gamma: The starting Γ, a number or a mapping; 0 is the classical machine. A trained Γ ends at 0 if the
            classical machine is the better.
        train_gamma: "shared", "each", "hidden" (the visibles are then classical), "none", or "auto": shared
            under the likelihood and none under the bound.
        objective: "likelihood", or the Golden–Thompson "bound".
        engine: "exact", "worldlines", or "auto" for exact up to 10 coupled qubits with Γ, or 23 classical ones.
        sampler: A dimod sampler to supply the model's averages: any at gamma=0, and for the bound one that
            samples the quantum state. `sampler_options` go to it.
        l2: Adds l2/2 × ΣJ². With "auto" a sampled fit chooses it on rows that it holds out, and an exact fit has
            none, unless there are over 500 couplings and under 10 rows for each.
        max_iter: The most steps. A fit that has not converged by then warns.
        tol: The largest exact gradient that counts as zero.
        learning_rate, num_reads: The first rate, as a share of Newton's step, and the chains or reads for each
            step, when gradients are sampled.
        warm_start: Go on from the current model, such as one whose fit was interrupted.
        random_state: The seed of the first weights and of any sampling.

    X is an array or a DataFrame of 0/1, ±1, booleans or two strings a column. NaN is marginalised.
    The machine is that of Amin, Andriyash, Rolfe, Kulchytskyy and Melko, Phys. Rev. X 8, 021050 (2018).

    >>> rows = [[0, 0], [0, 0], [1, 1], [1, 0]]
    >>> QBM(gamma=0).fit(rows).impute([[None, 1]]).tolist()
    [[1, 1]]
    """

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None, callback: Callback | None = None) -> Self:
        """`y` is ignored. `callback(model)` runs at each new line of `history_`, and may return True to stop."""
        coding = self._features if self._resumes else Coding.of(X)
        self._fit(coding, coding.encode(X), sample_weight, callback, _NO_CLASSES)
        return self

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Two passes of sampled steps over some more rows. The first call fixes the columns and their values."""
        coding = self._features if self.__sklearn_is_fitted__() else Coding.of(X)
        self._partial_fit(coding, coding.encode(X), sample_weight, _NO_CLASSES)
        return self

    def score_samples(self, X: Any) -> np.ndarray:
        """ln P of each row: exact for a small machine, and otherwise by annealed importance sampling."""
        traces, _, outcome = self._queries.log_traces(self._features.encode(X))
        return traces[outcome] - self._queries.log_z

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> Estimate:
        """The mean ln P of the rows. Its `.error` is that of the sampling, and 0 if it is exact."""
        traces, errors, outcome = self._queries.log_traces(self._features.encode(X))
        shares = np.bincount(outcome, read_weights(sample_weight, len(outcome)))
        shares = shares / shares.sum()
        log_z = self._queries.log_z
        error = math.hypot(np.linalg.norm(shares * errors), _COMMON_ERROR * shares @ errors, log_z.error)
        return Estimate(shares @ traces - log_z, error)

    def transform(self, X: Any) -> np.ndarray:
        """Each hidden qubit's mean spin, from −1 to 1, given each row."""
        if not self._fitted.hidden:
            raise ValueError("transform needs hidden qubits, but n_hidden is 0")
        return self._queries.means(self._features.encode(X))[:, self._machine.visible :]

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """The hidden qubits' labels, as strings."""
        return np.array([str(label) for label in self._fitted.hidden], object)

    def sample(self, n_samples: int = 1, *, random_state: int | None = None) -> Any:
        """Rows drawn from the model, in the labels, values and kind of table that it was fitted to."""
        count = checks.integer("n_samples", n_samples)
        checks.fits_in_memory(f"n_samples={count}", 24 * count * self._machine.size, "draw them in batches")
        return self._features.decode(self._queries.sample(count, self._rng(random_state)))

    def impute(self, X: Any) -> Any:
        """A copy of X in which each missing value is its likelier one, given the rest of its row.

        Columns that the model lacks, such as an identifier, or that were empty when it was fitted, stay as they are.
        """
        if isinstance(X, pd.Series):
            return self.impute(X.to_frame().T).iloc[0]
        spins = self._features.encode(X, among_others=True)
        guesses, has_gaps = spins.copy(), ~spins.all(axis=1)
        if has_gaps.any():
            guesses[has_gaps] = np.where(self._queries.means(spins[has_gaps])[:, : spins.shape[1]] > 0, 1, -1)
        return self._features.filled(X, spins, guesses)

    def conditional(
        self,
        variables: Iterable[Hashable],
        given: Mapping[Hashable, Any] | None = None,
        *,
        clamp: bool = False,
        num_reads: int = 2000,
    ) -> Distribution:
        """P(variables | given), over columns. `clamp` turns off Γ on the given qubits, as an annealer does."""
        coding = self._features
        row = coding.row(checks.mapping("given", {} if given is None else given))
        asked, columns = coding.positions(variables), list(coding.states.items())
        queries = self._queries.clamped(row) if clamp else self._queries
        reads = checks.integer("num_reads", num_reads, minimum=2)
        return queries.conditional(asked, dict(columns[k] for k in asked), row, reads)
