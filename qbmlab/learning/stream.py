"""Training on rows that come a few at a time."""

import numpy as np

from qbmlab.core.runtime import serial_libraries
from qbmlab.learning.assessment import Assessor
from qbmlab.learning.descent import STEPS_A_REVIEW, Descent
from qbmlab.learning.objective import Fitted, Objective, Start, Step
from qbmlab.learning.observations import count_of, weighted
from qbmlab.learning.optimiser import Penalty
from qbmlab.learning.sampled_fit import Settings, prior_penalty

RECENT_ROWS = 2048
_LEAST_FOR_VALLEYS = 128  # rows
_EFFORT = 64
_STEPS_A_FIT_IS_WORTH = 512  # in the average, so that a few rows do not undo it


class Stream:
    """Keeps the chains, the optimiser and the latest rows from one part to the next. No rows are held out."""

    def __init__(self, start: Start, objective: Objective, settings: Settings, rng: np.random.Generator) -> None:
        self._objective = objective
        self._settings = settings
        resumed = start.resumed
        self._strongest = resumed.l2 if resumed and resumed.l2 >= 0 else np.inf  # an old file does not say
        self._rng = rng
        self._descent = Descent(start.nearest, objective, settings.batch, settings.reads, rng)
        self._rows = objective.data.rows[:0]
        self._weights = np.empty(0)
        self._seen = 0.0
        self._next_review = 0

    def recall(self, rows: np.ndarray) -> None:
        """Go on from a fitted machine. These `rows`, drawn from it, stand for those that it was fitted to."""
        machine = self._descent.optimiser.machine
        self._rows = rows
        self._weights = np.ones(len(rows))
        # So many rows would have had the fitted penalty. An old file does not give it.
        self._seen = prior_penalty(1).strength / self._strongest if 0 < self._strongest < np.inf else len(rows)
        self._descent.restart(machine.with_vector(machine.vector), machine.padded(rows), worth=_STEPS_A_FIT_IS_WORTH)

    def feed(self, spins: np.ndarray, weights: np.ndarray) -> tuple[Fitted, Step | None]:
        """The average machine so far, and now and then its loss on the latest rows."""
        descent, l2 = self._descent, self._settings.l2
        latest = self._rng.permutation(len(spins))[:RECENT_ROWS]
        self._rows = np.concatenate([spins[latest], self._rows])[:RECENT_ROWS]
        self._weights = np.append(weights[latest] / weights.mean(), self._weights)[:RECENT_ROWS]
        self._seen += count_of(weights)
        chosen = Penalty.chosen(min(prior_penalty(self._seen).strength, self._strongest))
        penalty = chosen if l2 is None else Penalty(l2)
        with serial_libraries:
            recent = weighted(self._rows, self._weights) if descent.steps >= self._next_review else None
            if recent is not None:
                descent.review_by(recent, penalty, finds_valleys=len(self._rows) >= _LEAST_FOR_VALLEYS)
            descent.feed(weighted(spins, weights), len(spins), self._settings.rate)
            fitted = Fitted(descent.optimiser.average, penalty.strength, descent.mixture)
            if recent is None:
                return fitted, None
            self._next_review = descent.steps + min(descent.steps, STEPS_A_REVIEW)
            assessor = Assessor.of(self._objective._replace(data=recent), self._rng)
            step = assessor.assess(fitted.machine, fitted.mixture, _EFFORT).step
            return fitted, step._replace(iteration=descent.steps)
