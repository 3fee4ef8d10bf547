"""What each strategy gives at one budget."""

from typing import Any

import numpy as np
import plotly.graph_objects as go

from qbmlab.panels.controls import Panel, log_slider
from qbmlab.plot import theme
from qbmlab.plot.stickers import NAMES, profiles


def budget(sticker: Any) -> Panel:
    """A slider `budget`, which marks the nearest of the sticker's budgets and recommends a setting for it."""
    budgets = sticker.budgets
    figure = profiles(sticker).update_layout(margin_t=40, height=360)
    span = [sticker.profiles[["score", "low"]].min(axis=None), sticker.profiles[["score", "high"]].max(axis=None)]
    figure.add_trace(go.Scatter(y=span, mode="lines", line={"color": theme.INK, "dash": "dot"}, showlegend=False))

    def draw(panel: Panel) -> str:
        nearest = budgets[np.abs(np.log(budgets / panel["budget"])).argmin()]
        panel.figure.data[-1].x = [nearest, nearest]
        rows = sticker.profiles[sticker.profiles["budget"] == nearest]
        scores = ", ".join(
            f"{NAMES[row.strategy]} {row.score:.3f}" + " (too few reads)" * row.extrapolated
            for row in rows.itertuples()
        )
        setting = ", ".join(
            f"{name}={value:.4g}" if isinstance(value, float) else f"{name}={value}"
            for name, value in sticker.recommend(nearest).items()
        )
        return f"At {nearest:.3g}: {scores}. Use {setting or 'the defaults'}."

    return Panel(
        figure,
        draw,
        {"budget": log_slider("budget", budgets[len(budgets) // 2], budgets[0], max(budgets[-1], 2 * budgets[0]))},
    )
