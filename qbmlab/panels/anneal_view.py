"""An open anneal under its time and its bath's temperature."""

import dimod

from qbmlab.annealing.bath import OhmicBath
from qbmlab.annealing.run import anneal as run_anneal
from qbmlab.annealing.schedule import Schedule
from qbmlab.panels.controls import Panel, log_slider, slider
from qbmlab.plot.anneals import population_lines, populations


def anneal(bqm: dimod.BinaryQuadraticModel, *, schedule: Schedule | None = None) -> Panel:
    """Sliders `time_ns` and `temperature_mk`. The spectrum is found once."""
    first = run_anneal(bqm, schedule=schedule, bath=OhmicBath(temperature_mk=30))

    def draw(panel: Panel) -> str:
        run = first.at(time_ns=panel["time_ns"], bath=OhmicBath(temperature_mk=panel["temperature_mk"]))
        for line, data in zip(panel.figure.data, population_lines(run, 4), strict=True):
            line.update(x=data["x"], y=data["y"])
        frozen = "No freeze-out point fits" if run.freeze_out is None else f"Freeze-out at s = {run.freeze_out:.3f}"
        return f"{frozen}. The ground state ends with {run.populations[-1, 0]:.3f}."

    controls = {
        "time_ns": log_slider("anneal time (ns)", 1e4, 100, 1e6),
        "temperature_mk": slider("bath (mK)", 30, 10, 50),
    }
    return Panel(populations(first).update_layout(margin_t=40, height=340), draw, controls)
