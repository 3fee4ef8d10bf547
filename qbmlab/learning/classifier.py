"""Classification by a machine of the features and the label together."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np
import pandas as pd
import scipy.special
from sklearn.base import ClassifierMixin

from qbmlab.learning.data import Coding
from qbmlab.learning.qbm import BoltzmannEstimator


class QBMClassifier(ClassifierMixin, BoltzmannEstimator):
    """A QBM whose further visible qubits hold the label: one for two classes, and otherwise one for each.

    It takes QBM's settings. Those qubits are named ("class", k). Predictions condition on the features.
    """

    classes_: np.ndarray

    def fit(self, X: Any, y: Any, sample_weight: Any = None, callback: Callable[[Any], Any] | None = None) -> Self:
        features = self._features if self._resumes else Coding.of(X)
        spins, labels = features.encode(X), np.asarray(y)
        if labels.shape != (len(spins),) or pd.isna(labels).any():
            raise ValueError(
                f"y must have one label for each of the {len(spins)} rows, none missing; got shape {labels.shape}"
            )
        classes = self.classes_ if self._resumes else np.unique(labels)
        if not 2 <= len(classes) <= 1000 or not np.isin(labels, classes).all():
            raise ValueError(
                f"y must have from 2 to 1000 classes, the same at each warm start; got {len(np.unique(labels))}"
            )
        codes = _codes(len(classes))
        states = features.states | {("class", k): (False, True) for k in range(codes.shape[1])}

        if not self._resumes:
            self.__dict__.pop("_machine", None)  # a fit that fails must not pair the old machine with new classes
        self.classes_ = classes
        self._fit(
            Coding(states, features.is_frame),
            np.c_[spins, codes[classes.searchsorted(labels)]],
            sample_weight,
            callback,
        )
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        """P(class | features), a column for each of `classes_`."""
        queries, spins, codes = self._queries, self._features.encode(X), _codes(len(self.classes_))
        rows = np.c_[np.repeat(spins, len(codes), axis=0), np.tile(codes, (len(spins), 1))]
        traces, _, outcome = queries.log_traces(rows, self._rng())
        return scipy.special.softmax(traces[outcome].reshape(len(spins), -1), axis=1)

    def predict(self, X: Any) -> np.ndarray:
        best = self.predict_proba(X).argmax(axis=1)
        return self.classes_[best]

    @property
    def _features(self) -> Coding:
        count = _codes(len(self.classes_)).shape[1]
        return self._coding._replace(states=dict(list(self._coding.states.items())[:-count]))


def _codes(count: int) -> np.ndarray:
    return np.array([[-1], [1]], np.int8) if count == 2 else 2 * np.eye(count, dtype=np.int8) - 1
