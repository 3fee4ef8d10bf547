"""An anneal's levels and populations along s."""

from typing import Any

import numpy as np
import plotly.graph_objects as go

from qbmlab.core import checks
from qbmlab.plot import theme
from qbmlab.plot.charts import curves


def levels(run: Any, *, count: int = 6, title: str = "") -> go.Figure:
    """The lowest excited levels of an anneal, above its ground state."""
    gaps = (run.levels - run.levels[:, :1])[:, 1 : checks.integer("count", count) + 1]
    figure = curves(
        run.s,
        {f"level {k + 1}": gap for k, gap in enumerate(gaps.T)},
        title=title,
        x_title="s",
        y_title="energy above the ground state (GHz)",
    )
    return figure.update_yaxes(rangemode="tozero")


def populations(run: Any, *, count: int = 4, title: str = "") -> go.Figure:
    """The lowest levels' populations, with their equilibrium values dashed and the freeze-out point marked.

    If the model has several ground states, a further curve adds up that many of the lowest levels.
    """
    num_levels = run.populations.shape[1]
    groups = {f"level {k}": slice(k, k + 1) for k in range(min(checks.integer("count", count), num_levels))}
    if 1 < run.num_ground_states <= num_levels:
        groups[f"lowest {run.num_ground_states}"] = slice(run.num_ground_states)

    def curve(table: np.ndarray, group: slice, **style: Any) -> go.Scatter:
        return go.Scatter(x=run.s.tolist(), y=table[:, group].sum(axis=1).round(5).tolist(), mode="lines", **style)

    traces = []
    for number, (name, group) in enumerate(groups.items()):
        colour = theme.colour(number)
        traces.append(curve(run.populations, group, name=name, line={"color": colour, "width": 2}))
        if run.equilibrium is not None:
            dashed = {"color": colour, "dash": "dash", "width": 1}
            traces.append(curve(run.equilibrium, group, name="equilibrium", line=dashed, showlegend=number == 0))
    if run.freeze_out is not None:
        dotted = {"color": theme.INK, "dash": "dot"}
        traces.append(go.Scatter(x=[run.freeze_out] * 2, y=[0, 1], name="freeze-out", line=dotted, mode="lines"))
    return theme.figure(traces, title, "s", "population", yaxis_range=[-0.02, 1.02])
