"""The Gibbs distribution beside samples of it, under temperature, transverse field and clamping."""

from collections.abc import Hashable, Mapping
from typing import Any

import dimod
import numpy as np

from qbmlab.core import checks
from qbmlab.core.model import read_gamma
from qbmlab.core.runtime import generator
from qbmlab.exact.basis import MOST_QUBITS
from qbmlab.panels.controls import Slider
from qbmlab.panels.panel import Answer, Panel
from qbmlab.panels.spin_models import SpinModel
from qbmlab.plot.distributions import state_grid


def gibbs(
    bqm: Any, *, beta: float | None = None, gamma: float | Mapping[Hashable, float] = 0.0, seed: int | None = None
) -> Panel:
    """The model's graph, in which a click clamps a spin, beside the likeliest states of the free spins.

    The controls are `temperature`, `gamma` and `samples`, and `panel.result` is the free spins' Distribution.

    Args:
        bqm: A dimod model or a Hermitian `SparsePauliOp`, of up to 26 spins. Γ needs 13 free spins or fewer.
        beta: Where the temperature starts; by default at the size of the largest bias.
        gamma: Where the transverse field starts. Given a mapping, the slider multiplies all its fields, from 1.
        seed: For the samples.
    """
    model = SpinModel(bqm)
    rng = generator(seed)
    variables = list(model.states)
    if hasattr(gamma, "items"):
        profile = read_gamma(gamma, variables)
        gamma_slider = Slider("Γ, times the given", 1, 0, 3)
    else:
        profile = np.ones(len(variables))
        gamma_slider = Slider("transverse field Γ", checks.number("gamma", gamma), 0, 3 * model.scale)
    _load_kernels()

    def draw(panel: Panel) -> Answer:
        fields = dict(zip(variables, panel["gamma"] * profile, strict=True))
        excess = len(variables) - len(panel.clamped) - MOST_QUBITS
        too_many = f"Γ needs {MOST_QUBITS} free spins or fewer: clamp {excess} more"
        if excess > 0 and any(field for variable, field in fields.items() if variable not in panel.clamped):
            raise checks.TooLargeError(f"{too_many}, or set Γ to 0")
        exact = model.gibbs_distribution(1 / panel["temperature"], fields, panel.clamped)
        sampled = exact.sample(round(panel["samples"]), seed=int(rng.integers(2**63)))
        disabled = {"gamma": f"{too_many}."} if excess > 0 and not panel["gamma"] else {}
        return Answer(
            f"Entropy of the measured spins {exact.entropy:.3f} nats. "
            f"KL(sampled ‖ exact) {sampled.kl(exact):.2g} from {sampled.num_samples:,.0f} samples.",
            state_grid({"exact": exact, "sampled": sampled}),
            result=exact,
            marginals=model.marginals(exact, panel.clamped),
            disabled=disabled,
        )

    controls = {
        "temperature": model.temperature_slider(beta),
        "gamma": gamma_slider,
        "samples": Slider("samples", 1000, 10, 100_000, log=True),
    }
    return Panel(draw, controls, model.diagram)


def _load_kernels() -> None:
    """Or the first move of Γ would wait for the compiled code."""
    SpinModel(dimod.BQM(4, "SPIN")).gibbs_distribution(1.0, dict.fromkeys(range(4), 1.0), {})
