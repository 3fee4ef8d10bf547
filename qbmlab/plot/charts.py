"""General charts: curves, matrices, and figures side by side."""

from collections.abc import Collection, Hashable, Mapping
from typing import Any

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from qbmlab.plot import theme

_SCALE_WIDTH = 0.05  # the share of a row that a colour scale takes


def curves(
    x: Any,
    series: Mapping[Hashable, Any],
    *,
    title: str = "",
    x_title: str = "",
    y_title: str = "",
    log_x: bool = False,
    log_y: bool = False,
    dashed: Collection[Hashable] = (),
    dots: Collection[Hashable] = (),
) -> go.Figure:
    """One named curve for each of `series`: values at `x`, one constant, or a pandas Series indexed by its own x.

    Estimates get error bars. Names in `dashed` are drawn as references, and those in `dots` without a line.

    Args:
        x: Numbers, or names.
        series, dashed, dots: As above.
        log_x, log_y: Whether that axis is logarithmic.
        x_title, y_title: Along the axes.
        title: Above the figure.

    Example:
        >>> import qbmlab as ql
        >>> figure = ql.plot.curves([1, 2, 3], {"measured": [1.2, 0.9, 1.0], "theory": 1}, dashed=["theory"])
    """
    traces = []
    for number, (name, values) in enumerate(series.items()):
        own = isinstance(values, pd.Series) and not (len(values) == len(x) and isinstance(values.index, pd.RangeIndex))
        places = list(values.index if own else x)
        values = list(values) if np.ndim(values) else [values] * len(places)
        if len(values) != len(places):
            raise ValueError(f"series[{name!r}] must have {len(places)} values, like x, got {len(values)}")
        marked = name not in dashed and len(values) <= 30
        traces.append(
            go.Scatter(
                x=[theme.text(place) if isinstance(place, str) else place for place in places],
                y=[theme.text(value) if isinstance(value, str) else float(value) for value in values],
                name=theme.text(name),
                mode="markers" if name in dots else "lines+markers" if marked else "lines",
                line={
                    "color": theme.colour(number),
                    "dash": "dash" if name in dashed else "solid",
                    "width": 2,
                },
                marker={"symbol": theme.SYMBOLS[number % len(theme.SYMBOLS)], "size": 7 if marked else 5},
                error_y=theme.error_bars([getattr(value, "error", 0.0) for value in values]),
            )
        )
    figure = theme.figure(traces, title, x_title, y_title, showlegend=len(traces) > 1)
    for axis, logarithmic, values in (("xaxis", log_x, "x"), ("yaxis", log_y, "y")):
        if logarithmic:
            points = np.concatenate([np.asarray(trace[values], float) for trace in traces])
            points = points[np.isfinite(points) & (points > 0)]
            decades = np.ptp(np.log10(points)) if len(points) else 0
            ticks = theme.FINE_LOG_TICKS if decades < 2 else {"dtick": int(1 + decades // 8)}
            figure.layout[axis].update(type="log", **ticks)
    return figure


def matrix(values: Any, *, title: str = "", x_title: str = "", y_title: str = "") -> go.Figure:
    """A matrix as a heat map with zero in white: its real part, or its modulus if it is complex.

    Args:
        values: Any two-dimensional array.
        x_title, y_title: Along the axes.
        title: Above the figure.

    Example:
        >>> import qbmlab as ql
        >>> figure = ql.plot.matrix([[1, -0.5], [-0.5, 1]])
    """
    values = np.real_if_close(np.asarray(values))
    values = np.abs(values) if np.iscomplexobj(values) else values
    reach = float(np.abs(values).max(initial=0)) or 1.0
    heat = go.Heatmap(z=values, zmin=-reach, zmax=reach, colorscale=theme.DIVERGING, colorbar={"thickness": 12})
    figure = theme.figure([heat], title, x_title, y_title)
    return figure.update_yaxes(autorange="reversed", showgrid=False).update_xaxes(showgrid=False)


def images(rows: Mapping[Hashable, Any], *, title: str = "") -> go.Figure:
    """Pictures in named rows, each an array (pictures, height, width) from 0, white, to 1, black; NaN is blue.

    Args:
        rows: From the name of each row to its pictures.
        title: Above the figure.

    Example:
        >>> import qbmlab as ql
        >>> figure = ql.plot.images({"checks": [[[0, 1], [1, 0]]]})
    """
    strips = [np.asarray(pictures, float) for pictures in rows.values()]
    count, height, width = np.max([strip.shape for strip in strips], axis=0)
    sheet = np.full((len(strips) * (height + 1) + 1, count * (width + 1) + 1), np.nan, np.float32)
    missing = np.zeros(sheet.shape, bool)
    for row, strip in enumerate(strips):
        for column, picture in enumerate(strip):
            top, left = 1 + row * (height + 1), 1 + column * (width + 1)
            place = np.s_[top : top + picture.shape[0], left : left + picture.shape[1]]
            sheet[place] = picture
            missing[place] = np.isnan(picture)
    scale = {"thickness": 12, "tickvals": [0, 0.5, 1]}
    greys = [[0, "#F0F0F0"], [1, "black"]]
    layers = [go.Heatmap(z=sheet, zmin=0, zmax=1, colorscale=greys, colorbar=scale, hoverinfo="skip")]
    if missing.any():
        blue = [[0, theme.COLOURS[4]], [1, theme.COLOURS[4]]]
        gaps = np.where(missing, np.float32(1), np.nan)
        layers.append(go.Heatmap(z=gaps, colorscale=blue, showscale=False, hoverinfo="skip"))
    figure_height = int(np.clip(70 + 750 * len(sheet) / sheet.shape[1], 150, 520))
    figure = theme.figure(layers, title, height=figure_height, margin={"t": 45, "b": 10})
    names = {"tickvals": (np.arange(len(strips)) + 0.5) * (height + 1), "ticktext": [theme.text(name) for name in rows]}
    figure.update_yaxes(autorange="reversed", scaleanchor="x", constrain="domain", showgrid=False, ticks="", **names)
    return figure.update_xaxes(visible=False, constrain="domain")


def beside(*figures: go.Figure, title: str = "") -> go.Figure:
    """Figures in a row. Series of the same name share a colour and one entry in the legend.

    Args:
        figures: From left to right.
        title: Above the figure.

    Example:
        >>> import qbmlab as ql
        >>> line = ql.plot.curves([0, 1], {"rising": [0, 1]})
        >>> figure = ql.plot.beside(line, line)
    """
    gap = 0.1 if len(figures) < 4 else 0.07
    width = (1 - gap * (len(figures) - 1)) / len(figures)
    top = 70 + 30 * bool(title)
    row = theme.figure(title=title, height=320 + top, margin_t=top, legend_y=1.1)
    numbers: dict[str, int] = {}
    for k, figure in enumerate(figures):
        suffix, left = str(k + 1) if k else "", k * (width + gap)
        row.layout[f"xaxis{suffix}"] = figure.layout.xaxis
        row.layout[f"yaxis{suffix}"] = figure.layout.yaxis
        has_scale = any(trace.type == "heatmap" for trace in figure.data)
        right = min(left + width, 1) - _SCALE_WIDTH * has_scale
        row.layout[f"xaxis{suffix}"].update(domain=[left, right], anchor=f"y{suffix}")
        row.layout[f"yaxis{suffix}"].update(anchor=f"x{suffix}")
        place = {
            "x": (left + right) / 2,
            "y": 1,
            "xref": "paper",
            "yref": "paper",
            "xanchor": "center",
            "yanchor": "bottom",
        }
        row.add_annotation(text=figure.layout.title.text or " ", showarrow=False, **place)
        for trace in figure.data:
            trace = row.add_trace(trace).data[-1].update(xaxis=f"x{suffix}", yaxis=f"y{suffix}")
            if trace.type == "heatmap":
                trace.colorbar.update(x=right, xanchor="left", xpad=4)
            elif trace.name and trace.showlegend is not False:
                trace.update(showlegend=trace.name not in numbers, legendgroup=trace.name)
                number = numbers.setdefault(trace.name, len(numbers))
                trace.marker.color = theme.colour(number)
                if trace.type == "scatter":
                    trace.update(
                        line_color=theme.colour(number),
                        marker_symbol=theme.SYMBOLS[number % len(theme.SYMBOLS)],
                    )
    return row.update_layout(showlegend=len(numbers) > 1)
