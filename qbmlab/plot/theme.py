"""One visual language for every figure."""

import html
from typing import Any

import numpy as np
import plotly.graph_objects as go

# Okabe and Ito's colours, which stay distinct under the common kinds of colour blindness.
COLOURS = ["#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#000000", "#999999"]
SYMBOLS = ["circle", "square", "diamond", "triangle-up", "x", "star", "triangle-down", "cross"]
DIVERGING = [[0, COLOURS[0]], [0.5, "#F7F7F7"], [1, COLOURS[5]]]
FINE_LOG_TICKS: dict[str, Any] = {"dtick": "D2", "tickformat": "~g"}
INK = "#222222"

_AXIS = {
    "gridcolor": "#E8E8E8",
    "linecolor": "#888888",
    "ticks": "outside",
    "zeroline": False,
    "automargin": True,
    "exponentformat": "power",
    "title": {"standoff": 8},
}
# The paper is opaque, so that a figure reads the same on a light or a dark page.
_TEMPLATE = go.layout.Template(
    layout={
        "autotypenumbers": "strict",  # a label such as "0110" is no number
        "colorway": COLOURS,
        "paper_bgcolor": "white",
        "plot_bgcolor": "white",
        "font": {"color": INK, "size": 13},
        "title": {"x": 0.01, "y": 1, "yanchor": "top", "pad": {"t": 12}, "font": {"size": 15}},
        "legend": {"orientation": "h", "x": 0, "y": 1.0, "yanchor": "bottom"},
        "margin": {"l": 60, "r": 25, "t": 80, "b": 50},
        "xaxis": _AXIS,
        "yaxis": _AXIS,
    }
)


def text(label: Any, length: int | None = None) -> str:
    """A user's label, cut to `length`, as plotly must be given it to show it as it is, not as HTML or TeX."""
    shown = str(label)
    if length is not None and len(shown) > length:
        half = (length - 1) // 2  # numbered names differ at their ends
        shown = f"{shown[:half]}…{shown[-half:]}"
    return html.escape(shown, quote=False).replace("$", "&#36;")


def colour(number: int) -> str:
    return COLOURS[number % len(COLOURS)]


def figure(traces: Any = None, title: str = "", x_title: str = "", y_title: str = "", **layout: Any) -> go.Figure:
    titles = {"title_text": text(title), "xaxis_title_text": text(x_title), "yaxis_title_text": text(y_title)}
    return go.Figure(traces, go.Layout(**{"template": _TEMPLATE, "height": 380, **titles, **layout}))


def error_bars(errors: Any) -> dict[str, Any]:
    return {"array": errors, "visible": bool(any(errors)), "thickness": 1, "width": 2, "color": "#555555"}


def probability_error_bars(probabilities: np.ndarray, errors: np.ndarray) -> dict[str, Any]:
    """Cut off at 0 and 1."""
    above = np.clip(1 - probabilities, 0, errors)
    below = np.minimum(errors, probabilities)
    return error_bars(above.tolist()) | {"arrayminus": below.tolist(), "visible": bool(errors.any())}
