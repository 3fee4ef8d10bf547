"""Classification by a machine of the features and the label together."""

from typing import Any, Self

import numpy as np
import pandas as pd
import scipy.special
from sklearn.base import ClassifierMixin
from sklearn.utils.validation import column_or_1d

from qbmlab.core import checks
from qbmlab.learning.data import Coding
from qbmlab.learning.estimator import BoltzmannEstimator, Callback

_MOST_CLASSES = 1000


class QBMClassifier(ClassifierMixin, BoltzmannEstimator):
    """A QBM whose further visible qubits hold the label: one for two classes, and otherwise one for each.

    It takes QBM's settings. Those qubits are named ("class", k). Predictions condition on the features.

    Example:
        >>> import qbmlab as ql
        >>> rows, labels = [[0, 0], [0, 1], [1, 0], [1, 1]], ["off", "off", "on", "on"]
        >>> ql.QBMClassifier(gamma=0, l2=0.1).fit(rows, labels).predict([[1, 0]]).tolist()
        ['on']

    References:
        Amin, Andriyash, Rolfe, Kulchytskyy and Melko, Phys. Rev. X 8, 021050 (2018).
    """

    _kind = "QBMClassifier"

    @property
    def classes_(self) -> np.ndarray:
        return self._fitted.classes

    def fit(self, X: Any, y: Any, sample_weight: Any = None, callback: Callback | None = None) -> Self:
        coding, spins, classes = self._joined(X, y, None, self._resumes)
        self._fit(coding, spins, sample_weight, callback, classes)
        return self

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """As QBM's. The first call needs all the `classes`, unless its `y` has them."""
        coding, spins, classes = self._joined(X, y, classes, self.__sklearn_is_fitted__())
        self._partial_fit(coding, spins, sample_weight, classes)
        return self

    def predict_log_proba(self, X: Any) -> np.ndarray:
        """ln P(class | features), a column for each of `classes_`."""
        spins, codes = self._features.encode(X), _codes(len(self.classes_))
        rows = np.c_[np.repeat(spins, len(codes), axis=0), np.tile(codes, (len(spins), 1))]
        traces, _, outcome = self._queries.log_traces(rows)
        return scipy.special.log_softmax(traces[outcome].reshape(len(spins), -1), axis=1)

    def predict_proba(self, X: Any) -> np.ndarray:
        return np.exp(self.predict_log_proba(X))

    def predict(self, X: Any) -> np.ndarray:
        best = self.predict_log_proba(X).argmax(axis=1)
        return self.classes_[best]

    def _joined(self, X: Any, y: Any, classes: Any, resumes: bool) -> tuple[Coding, np.ndarray, np.ndarray]:
        """The coding and the spins of the features and the label together, and the classes."""
        features = self._features if resumes else Coding.of(X)
        spins = features.encode(X)
        labels = _read_labels(y, len(spins))
        classes = self.classes_ if resumes else np.unique(labels if classes is None else classes)
        if not 2 <= len(classes) <= _MOST_CLASSES:
            raise ValueError(f"y must have from 2 to {_MOST_CLASSES} classes, got {len(classes)} class(es)")
        unknown = np.unique(labels[~np.isin(labels, classes)]).tolist()
        if unknown:
            raise ValueError(
                f"y must keep to the classes {checks.listing(classes.tolist())}, got {checks.listing(unknown)}"
            )
        codes = _codes(len(classes))
        states = features.states | {("class", k): (False, True) for k in range(codes.shape[1])}
        return features._replace(states=states), np.c_[spins, codes[classes.searchsorted(labels)]], classes

    @property
    def _features(self) -> Coding:
        coding, count = self._fitted.coding, _codes(len(self.classes_)).shape[1]
        return coding._replace(states=dict(list(coding.states.items())[:-count]))


def _read_labels(y: Any, count: int) -> np.ndarray:
    labels = column_or_1d(np.asarray(y), warn=True)
    if len(labels) != count or pd.isna(labels).any():
        raise ValueError(f"y must have one label for each of the {count} rows, none missing; got shape {labels.shape}")
    values = np.unique(labels).tolist()
    fractions = [value for value in values if isinstance(value, float) and not value.is_integer()]
    if fractions and (len(values) > 2 or np.isinf(fractions).any()):
        raise ValueError(f"y must hold classes, but is continuous: it has {fractions[0]!r}. Bin it, as with pandas.cut")
    return labels


def _codes(count: int) -> np.ndarray:
    return np.array([[-1], [1]], np.int8) if count == 2 else 2 * np.eye(count, dtype=np.int8) - 1
