"""Training, live: a curve that follows any fit, and a small experiment to steer."""

import math
import time
import warnings
from typing import Any

import numpy as np
import plotly.graph_objects as go
from sklearn.exceptions import ConvergenceWarning

from qbmlab.core import checks
from qbmlab.exact.basis import spins_of
from qbmlab.learning.qbm import QBM
from qbmlab.panels.controls import Menu, Slider
from qbmlab.panels.panel import Answer, Panel
from qbmlab.plot import theme

_SECONDS_BETWEEN_FRAMES = 0.2
_MOST_QUBITS, _MOST_MODES, _NUM_STEPS = 10, 12, 40
_LEAST_KL = 1e-6  # the axis is logarithmic


class TrainingCurve(Panel):
    """Show it, and pass it to `fit` as the callback. `result` is the history so far."""

    def __init__(self) -> None:
        self._model: Any = None
        self._drawn_at = -math.inf
        super().__init__(lambda _: self._curve(), {})

    def __call__(self, model: Any) -> None:
        self._model = model
        if time.monotonic() - self._drawn_at > _SECONDS_BETWEEN_FRAMES or model.n_iter_ == 0:
            self.redraw()
            self._drawn_at = time.monotonic()

    def finish(self, model: Any) -> None:
        """`fit` calls this last, so that the end of a quick fit is not skipped."""
        self._model = model
        self.redraw()

    def _curve(self) -> Answer:
        figure = theme.figure([], "", "iteration", "loss (nats)", margin_t=20, height=300)
        if self._model is None:
            return Answer("Waiting for a fit.", figure)
        history = self._model.history_
        figure.add_scatter(
            x=history["iteration"].tolist(), y=history["loss"].tolist(), mode="lines+markers", marker_size=4
        )
        last = history.iloc[-1]
        text = f"Iteration {last['iteration']:.0f}: loss {last['loss']:.4f}, mean Γ {last['gamma']:.3g}."
        return Answer(text, figure, result=history)


def training_curve() -> TrainingCurve:
    """A live plot of the loss: display it, then `model.fit(X, callback=curve)`.

    Example:
        >>> import qbmlab as ql
        >>> curve = ql.panels.training_curve()
        >>> model = ql.QBM(gamma=0).fit([[0, 0], [1, 1], [1, 0], [0, 1], [1, 1]], callback=curve)
    """
    return TrainingCurve()


def qbm(*, num_qubits: int = 6, seed: int = 0) -> Panel:
    """Three machines trained on a mixture of noisy modes.

    The controls are `gamma`, `modes` and `agreement`. `panel.result` holds the fitted machines by name.

    Args:
        num_qubits: Up to 10.
        seed: For the modes.

    Example:
        >>> import qbmlab as ql
        >>> len(ql.panels.qbm(num_qubits=3).result)
        3
    """
    size = checks.integer("num_qubits", num_qubits, minimum=2)
    if size > _MOST_QUBITS:
        raise checks.TooLargeError(f"num_qubits must be at most {_MOST_QUBITS} for a live panel, got {size}")
    states = spins_of(np.arange(2**size), size)
    centres = np.random.default_rng(checks.integer("seed", seed, minimum=0)).choice([-1, 1], (_MOST_MODES, size))

    def draw(panel: Panel) -> Answer:
        agreement = panel["agreement"]
        if not 0 < agreement < 1:
            raise ValueError(f"agreement must be between 0 and 1, got {agreement:g}")
        wrong = (states[:, None] != centres[: panel["modes"]]).sum(axis=2)
        weights = (agreement ** (size - wrong) * (1 - agreement) ** wrong).mean(axis=1)
        entropy = -weights @ np.log(weights)
        machines = {
            "classical": QBM(gamma=0, max_iter=_NUM_STEPS),
            "bound": QBM(gamma=panel["gamma"], objective="bound", max_iter=_NUM_STEPS),
            "exact": QBM(gamma=panel["gamma"], max_iter=_NUM_STEPS),
        }
        curves = []
        for name, machine in machines.items():
            with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # the curves show how far
                history = machine.fit(states, sample_weight=weights).history_
            divergences = np.maximum(history["nll"] - entropy, _LEAST_KL)
            curves.append(go.Scatter(x=history["iteration"].tolist(), y=divergences.tolist(), name=name, mode="lines"))

        finals = ", ".join(f"{curve.name} {curve.y[-1]:.3f}" for curve in curves)
        log_axis = {"type": "log", **theme.FINE_LOG_TICKS}
        return Answer(
            f"Final KL: {finals}. The exact machine ends at Γ = {machines['exact'].gamma_[0]:.2f}.",
            theme.figure(curves, "", "iteration", "KL(data ‖ model)", yaxis=log_axis, margin_t=40, height=340),
            result=machines,
        )

    controls = {
        "gamma": Slider("starting Γ", 2, 0, 4),
        "modes": Menu("modes", 6, range(1, _MOST_MODES + 1)),
        "agreement": Slider("agreement p", 0.9, 0.6, 0.98),
    }
    return Panel(draw, controls)
