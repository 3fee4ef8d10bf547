"""An open anneal under its time and its bath's temperature."""

import dimod

from qbmlab.annealing.bath import OhmicBath
from qbmlab.annealing.run import Anneal
from qbmlab.annealing.run import anneal as run_anneal
from qbmlab.annealing.schedule import Schedule
from qbmlab.panels.controls import Slider
from qbmlab.panels.panel import Answer, Panel
from qbmlab.plot.anneals import populations


def anneal(bqm: dimod.BinaryQuadraticModel, *, schedule: Schedule | None = None) -> Panel:
    """The levels' populations along an open anneal. The spectrum is found once.

    The controls are `time_ns` and `temperature_mk`. `panel.result` is what `ql.anneal` would return.
    """
    run: Anneal | None = None

    def draw(panel: Panel) -> Answer:
        nonlocal run
        options = {"time_ns": panel["time_ns"], "bath": OhmicBath(temperature_mk=panel["temperature_mk"])}
        run = run_anneal(bqm, schedule=schedule, **options) if run is None else run.at(**options)
        frozen = "No freeze-out point fits" if run.freeze_out is None else f"Freeze-out at s = {run.freeze_out:.3f}"
        count = run.num_ground_states
        ground = "The ground state ends" if count == 1 else f"The {count} ground states together end"
        figure = populations(run).update_layout(margin_t=40, height=340)
        return Answer(f"{frozen}. {ground} with {run.success:.3f}.", figure, result=run)

    controls = {
        "time_ns": Slider("anneal time (ns)", 1e4, 100, 1e6, log=True),
        "temperature_mk": Slider("bath (mK)", 30, 10, 50),
    }
    return Panel(draw, controls)
