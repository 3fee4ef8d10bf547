"""What each strategy gives at one budget."""

from typing import Any

import numpy as np
import plotly.graph_objects as go

from qbmlab.panels.controls import Slider
from qbmlab.panels.panel import Answer, Panel
from qbmlab.plot import theme
from qbmlab.plot.stickers import NAMES, profiles


def budget(sticker: Any) -> Panel:
    """A slider `budget`, which marks the nearest of the sticker's budgets. `panel.result` is the setting to use."""
    budgets = sticker.budgets
    curves = profiles(sticker).update_layout(margin_t=40, height=360)

    def draw(panel: Panel) -> Answer:
        nearest = budgets[np.abs(np.log(budgets / panel["budget"])).argmin()]
        rows = sticker.profiles[sticker.profiles["budget"] == nearest]
        scores = ", ".join(
            f"{NAMES[row.strategy]} {row.score:.3f}" + " (too few reads)" * row.extrapolated
            for row in rows.itertuples()
        )
        setting = sticker.recommend(nearest)
        advice = ", ".join(
            f"{name}={value:.4g}" if isinstance(value, float) else f"{name}={value}" for name, value in setting.items()
        )
        figure = go.Figure(curves)
        figure.add_shape(
            type="line", x0=nearest, x1=nearest, y0=0, y1=1, yref="paper", line={"color": theme.INK, "dash": "dot"}
        )
        return Answer(
            f"At the nearest budget, {nearest:.3g}: {scores}. Use {advice or 'the defaults'}.", figure, result=setting
        )

    middle = float(f"{budgets[len(budgets) // 2]:.3g}")
    slider = Slider(f"budget ({sticker.resource})", middle, budgets[0], max(budgets[-1], 2 * budgets[0]), log=True)
    return Panel(draw, {"budget": slider})
