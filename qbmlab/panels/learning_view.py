"""Training, live: a curve that follows any fit, and a small experiment to steer."""

import time
from typing import Any

import numpy as np
import plotly.graph_objects as go

from qbmlab.core import checks
from qbmlab.exact.basis import spins_of
from qbmlab.learning.qbm import QBM
from qbmlab.panels.controls import Panel, menu, slider
from qbmlab.plot import theme


class TrainingCurve(Panel):
    """Show it, and pass it to `fit` as the callback."""

    def __init__(self) -> None:
        self._model: Any = None
        self._drawn = 0.0
        figure = theme.figure(
            [go.Scatter(mode="lines+markers", marker_size=4)], "", "iteration", "loss (nats)", margin_t=20, height=300
        )
        super().__init__(figure, lambda _: self._show(), {})

    def __call__(self, model: Any) -> None:
        self._model = model
        if time.monotonic() - self._drawn > 0.1 or model.n_iter_ == 0:
            self._redraw()
            self._drawn = time.monotonic()

    def finish(self, model: Any) -> None:
        """`fit` calls this last, so that the end of a quick fit is not skipped."""
        self._model = model
        self._redraw()

    def _show(self) -> str:
        if self._model is None:
            return "Waiting for a fit."
        history = self._model.history_
        self.figure.data[0].update(x=history["iteration"].tolist(), y=history["loss"].tolist())
        last = history.iloc[-1]
        return f"Iteration {last['iteration']:.0f}: loss {last['loss']:.4f}, mean Γ {last['gamma']:.3g}."


def training_curve() -> TrainingCurve:
    """A live plot of the loss: display it, then `model.fit(X, callback=curve)`."""
    return TrainingCurve()


def qbm(*, num_qubits: int = 6, seed: int = 0) -> Panel:
    """Three machines trained on a mixture of noisy modes, with controls `gamma`, `modes` and `agreement`."""
    size = checks.integer("num_qubits", num_qubits, minimum=2)
    if size > 10:
        raise checks.TooLargeError(f"num_qubits must be at most 10 for a live panel, got {size}")
    states = spins_of(np.arange(2**size), size)
    centres = np.random.default_rng(checks.integer("seed", seed, minimum=0)).choice([-1, 1], (12, size))

    def draw(panel: Panel) -> str:
        wrong, chance, gamma = (
            (states[:, None] != centres[: panel["modes"]]).sum(axis=2),
            panel["agreement"],
            panel["gamma"],
        )
        weights = (chance ** (size - wrong) * (1 - chance) ** wrong).mean(axis=1)
        machines = (
            QBM(gamma=0, max_iter=40),
            QBM(gamma=gamma, objective="bound", max_iter=40),
            QBM(gamma=gamma, max_iter=40),
        )
        finals = []
        for curve, machine in zip(panel.figure.data, machines, strict=True):
            history = machine.fit(states, sample_weight=weights).history_
            divergences = np.maximum(history["nll"] + weights @ np.log(weights), 1e-6).tolist()
            curve.update(x=history["iteration"].tolist(), y=divergences)
            finals.append(f"{curve.name} {divergences[-1]:.3f}")
        return f"Final KL: {', '.join(finals)}. The exact machine ends at Γ = {machines[2].gamma_[0]:.2f}."

    curves = [go.Scatter(name=name, mode="lines") for name in ("classical", "bound", "exact")]
    figure = theme.figure(
        curves,
        "",
        "iteration",
        "KL(data ‖ model)",
        yaxis={"type": "log", **theme.FINE_LOG_TICKS},
        margin_t=40,
        height=340,
    )
    controls = {
        "gamma": slider("starting Γ", 2, 0, 4),
        "modes": menu("modes", range(1, 13), 6),
        "agreement": slider("agreement p", 0.9, 0.6, 0.98),
    }
    return Panel(figure, draw, controls)
