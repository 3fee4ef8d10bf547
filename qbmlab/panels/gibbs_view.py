"""The Gibbs distribution beside samples of it, under temperature, transverse field and clamping."""

from collections.abc import Hashable

import dimod
import ipywidgets
import numpy as np
import plotly.graph_objects as go

from qbmlab.core import checks
from qbmlab.core.distribution import Distribution
from qbmlab.core.model import Model, clamp, read_model
from qbmlab.core.runtime import generator
from qbmlab.exact.basis import MOST_QUBITS, require_enumerable
from qbmlab.exact.gibbs import gibbs_distribution
from qbmlab.panels.controls import Panel, clamp_menus, decade, log_slider, slider
from qbmlab.plot import theme
from qbmlab.plot.distributions import state_bars


def gibbs(
    bqm: dimod.BinaryQuadraticModel, *, beta: float | None = None, gamma: float = 0.0, seed: int | None = None
) -> Panel:
    """Sliders `temperature`, `gamma` and `samples`, and a clamp for each spin. Γ needs 13 spins or fewer."""
    bqm, model, rng = bqm.copy() if hasattr(bqm, "copy") else bqm, read_model(bqm), generator(seed)
    size = len(model.variables)
    require_enumerable(size)
    scale = _scale(model)
    controls = {
        "temperature": temperature_slider(model, beta),
        "gamma": slider("transverse field Γ", checks.number("gamma", gamma), 0, 3 * scale),
        "samples": log_slider("samples", 1000, 10, 100_000),
    }
    controls["gamma"].disabled = size > MOST_QUBITS
    if size <= 11:
        gibbs_distribution(bqm, 1 / scale, scale)  # load the compiled code before the first move

    def draw(panel: Panel) -> str:
        exact = gibbs_distribution(clamp(bqm, panel.clamped), 1 / panel["temperature"], panel["gamma"])
        sampled = exact.sample(round(panel["samples"]), seed=int(rng.integers(2**63)))
        show_bars(panel, {"exact": exact, "sampled": sampled})
        return (
            f"Entropy of the measured spins {exact.entropy:.3f} nats. "
            f"KL(sampled ‖ exact) {sampled.kl(exact):.2g} from {sampled.num_samples:,.0f} samples."
        )

    return Panel(pair_of_bars(), draw, controls, clamp_menus(model.states))


def temperature_slider(model: Model, beta: float | None) -> ipywidgets.FloatLogSlider:
    scale = _scale(model)
    temperature = scale if beta is None else 1 / checks.number("beta", beta, minimum=0, strict=True)
    return log_slider("temperature T", temperature, 0.1 * scale, 1000 * scale)


def pair_of_bars() -> go.Figure:
    return theme.figure([go.Bar(), go.Bar()], y_title="probability", xaxis_type="category", margin_t=40, height=340)


def show_bars(panel: Panel, shown: dict[Hashable, Distribution]) -> None:
    traces, x_title = state_bars(shown, 16)
    for bars, data in zip(panel.figure.data, traces, strict=True):
        bars.update(data)
    panel.figure.layout.xaxis.title.text = theme.text(x_title)


def _scale(model: Model) -> float:
    return decade(np.abs(np.append(model.ising.linear, model.ising.quadratic)).max(initial=0))
