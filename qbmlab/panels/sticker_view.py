"""What to run for one budget."""

import math

import plotly.graph_objects as go

from qbmlab.benchmark.sticker import Choice, Sticker
from qbmlab.panels.controls import Slider
from qbmlab.panels.panel import Answer, Panel
from qbmlab.plot import theme
from qbmlab.plot.stickers import advice, profiles

_SHOWN = 1e-5  # how closely the slider gives its own lowest value


def budget(sticker: Sticker) -> Panel:
    """A slider `budget`, and the solver, setting and reads to use for it. `panel.result` is the setting.

    Args:
        sticker: What `window_sticker` returned.

    Example:
        >>> import pandas, qbmlab as ql
        >>> reads = {"instance": [0, 0, 1, 1] * 2, "sweeps": [1, 2] * 4, "energy": [-3, -4, -5, -6, -4, -3, -6, -5]}
        >>> table = pandas.DataFrame(reads).assign(resource=reads["sweeps"], solver=list("aaaabbbb"))
        >>> sticker = ql.window_sticker(table, metric="success", seed=0)
        >>> list(ql.panels.budget(sticker).result)
        ['sweeps']
    """
    budgets = sticker.budgets
    curves = profiles(sticker).update_layout(margin_t=40, height=360)

    def draw(panel: Panel) -> Answer:
        spent = panel["budget"]
        best, *others = sticker.choices(
            max(spent, budgets[0]) if math.isclose(spent, budgets[0], rel_tol=_SHOWN) else spent
        )
        rounded = float(f"{spent:.4g}")
        text = f"For a budget of {rounded:.10g}, run {advice(best)}. Expect {sticker.metric} {_score(best)}."
        if others:
            text += " Others: " + "; ".join(f"{other.solver} {_score(other)}" for other in others) + "."
        figure = go.Figure(curves)
        figure.add_shape(
            type="line", x0=spent, x1=spent, y0=0, y1=1, yref="paper", line={"color": theme.INK, "dash": "dot"}
        )
        return Answer(text, figure, result=best.setting)

    middle = max(float(f"{budgets[len(budgets) // 2]:.3g}"), budgets[0])
    slider = Slider(f"budget ({sticker.resource})", middle, budgets[0], max(budgets[-1], 2 * budgets[0]), log=True)
    return Panel(draw, {"budget": slider})


def _score(choice: Choice) -> str:
    limit = ", from too few reads" if choice.extrapolated else ""
    return f"{choice.score:.4g} ({choice.low:.4g} to {choice.high:.4g}{limit})"
