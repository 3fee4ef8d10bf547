"""What every panel is made of: a frame that shows errors, and the common controls."""

import html
import math
import time
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import ipywidgets as widgets
import plotly.graph_objects as go

_WIDE = {"style": {"description_width": "120px"}, "layout": {"width": "380px"}}


class Panel(widgets.VBox):
    """Controls above a figure. Set `panel.controls[name].value` or `panel.clamps[variable].value` from code.

    `draw(panel)` updates `panel.figure` and returns a line of plain text to show with it. If it raises,
    the message is shown there instead, since JupyterLab hides errors in callbacks, and kept in `panel.error`.
    """

    def __init__(
        self,
        figure: go.Figure,
        draw: Callable[["Panel"], str],
        controls: Mapping[str, widgets.Widget],
        clamps: Mapping[Hashable, widgets.Widget] | None = None,
    ) -> None:
        self.figure, self.controls, self.clamps = go.FigureWidget(figure), dict(controls), dict(clamps or {})
        self.status, self._draw = widgets.HTML(), draw
        self.error: Exception | None = None
        wrapped = {"flex_flow": "row wrap", "max_height": "170px"}
        rows = [widgets.Box(list(group.values()), layout=wrapped) for group in (self.controls, self.clamps) if group]
        super().__init__([*rows, self.status, self.figure])
        self._redraw()
        if self.error is not None:
            raise self.error
        for control in (*self.controls.values(), *self.clamps.values()):
            control.observe(self._redraw, "value")

    def __getitem__(self, name: str) -> Any:
        return self.controls[name].value

    @property
    def clamped(self) -> dict[Hashable, Hashable]:
        return {variable: control.value for variable, control in self.clamps.items() if control.index}

    def _redraw(self, _: object = None) -> None:
        began = time.perf_counter()
        try:
            with self.figure.batch_update():
                message, style, self.error = self._draw(self), "", None
        except Exception as error:
            message, self.error = f"{type(error).__name__}: {error}. The figure is out of date.", error
            style = "color: var(--jp-error-color1, #D55E00); font-weight: bold"
        # A slider follows the pointer while the work keeps up, and otherwise acts when it is let go.
        for control in self.controls.values():
            if hasattr(control, "continuous_update"):
                control.continuous_update = time.perf_counter() - began < 0.2
        self.status.value = f'<span class="tex2jax_ignore mathjax_ignore" style="{style}">{html.escape(message)}</span>'


def slider(label: str, value: float, low: float, high: float) -> widgets.FloatSlider:
    track = _track(value, low, high, (high - low) / 60)
    return widgets.FloatSlider(value, description=label, readout_format=".3g", **track)


def log_slider(label: str, value: float, low: float, high: float) -> widgets.FloatLogSlider:
    track = _track(math.log10(value), math.log10(low), math.log10(high), 0.05)
    digits = ".3r" if 1e-4 < low < high < 1e8 else ".3g"
    return widgets.FloatLogSlider(value, description=label, readout_format=digits, **track)


def _track(value: float, low: float, high: float, step: float) -> dict[str, Any]:
    # The browser rounds the starting value to a whole number of steps, so make it one.
    if value > low:
        step = (value - low) / max(round((value - low) / step), 1)
    return {"min": min(low, value), "max": max(high, value), "step": step, **_WIDE}


def menu(label: str, options: Sequence[Any], value: Any) -> widgets.Dropdown:
    return widgets.Dropdown(options=options, value=value, description=label, **_WIDE)


def clamp_menus(states: Mapping[Hashable, Sequence[Hashable]]) -> dict[Hashable, widgets.Dropdown]:
    """For each variable, a menu of "free" and its states."""
    menus = {}
    for variable, values in states.items():
        names = ["−1", "+1"] if tuple(values) == (-1, 1) else [str(value) for value in values]
        menus[variable] = widgets.Dropdown(
            options=[("free", None), *zip(names, values, strict=True)],
            # Unescaped, MathJax would pair dollar signs into a formula.
            description=f"clamp {variable}".replace("$", "\\$"),
            style={"description_width": "initial"},
            layout={"width": "auto", "margin": "2px 14px 2px 2px"},
        )
    return menus


def decade(size: float) -> float:
    """The power of ten nearest to `size`, to scale a slider to a model."""
    return 10.0 ** round(math.log10(size)) if size > 0 else 1.0
