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
    """The lowest levels' populations, with their equilibrium values dashed and the freeze-out point marked."""
    return theme.figure(
        [go.Scatter(**trace) for trace in population_lines(run, checks.integer("count", count))],
        title,
        "s",
        "population",
        yaxis_range=[-0.02, 1.02],
    )


def population_lines(run: Any, count: int) -> list[dict[str, Any]]:
    traces = []
    for k in range(min(count, run.populations.shape[1])):
        for table, dash in ((run.populations, "solid"), (run.equilibrium, "dash")):
            if table is not None:
                name, line = (
                    f"level {k}" if dash == "solid" else "equilibrium",
                    {"color": theme.colour(k), "dash": dash, "width": 2 if dash == "solid" else 1},
                )
                traces.append(
                    {
                        "x": run.s.tolist(),
                        "y": np.round(table[:, k], 5).tolist(),
                        "name": name,
                        "line": line,
                        "mode": "lines",
                        "showlegend": dash == "solid" or k == 0,
                    }
                )
    mark = [] if run.freeze_out is None else [run.freeze_out] * 2
    return [
        *traces,
        {"x": mark, "y": [0, 1], "name": "freeze-out", "line": {"color": theme.INK, "dash": "dot"}, "mode": "lines"},
    ]
