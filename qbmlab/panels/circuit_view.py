"""What a thermalization circuit gives, beside the Gibbs distribution."""

import dimod

from qbmlab.circuits.thermal import thermalize
from qbmlab.core.checks import TooLargeError
from qbmlab.core.model import clamp, read_model
from qbmlab.exact.gibbs import gibbs_distribution
from qbmlab.panels.controls import Panel, clamp_menus, menu
from qbmlab.panels.gibbs_view import pair_of_bars, show_bars, temperature_slider


def thermalization(bqm: dimod.BinaryQuadraticModel, *, beta: float | None = None, seed: int | None = 0) -> Panel:
    """Controls `temperature`, `method` and `layers`, and a clamp for each of up to 8 spins."""
    model, bqm = read_model(bqm), bqm.copy()
    if len(model.variables) > 8:
        raise TooLargeError(f"a live circuit panel takes at most 8 spins, got {len(model.variables)}; use thermalize")

    def draw(panel: Panel) -> str:
        rest, beta, trained = clamp(bqm, panel.clamped), 1 / panel["temperature"], panel["method"] != "elimination"
        panel.controls["layers"].disabled = not trained
        found = thermalize(
            rest, beta, method=panel["method"], num_layers=panel["layers"] if trained else None, seed=seed
        )
        show_bars(panel, {"exact": gibbs_distribution(rest, beta), "circuit": found.distribution})
        ceiling = "" if found.ceiling is None else f" (ceiling {found.ceiling:.4f})"
        return f"Fidelity {found.fidelity:.4f}{ceiling}, KL {found.kl:.2g}, {sum(found.gate_counts.values())} gates."

    controls = {
        "temperature": temperature_slider(model, beta),
        "method": menu("method", ["qaoa", "free_energy", "elimination"], "qaoa"),
        "layers": menu("layers", range(1, 7), 1),
    }
    return Panel(pair_of_bars(), draw, controls, clamp_menus(model.states))
