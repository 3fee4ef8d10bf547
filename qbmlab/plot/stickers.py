"""Window stickers as figures, and as one self-contained page."""

import html
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from qbmlab.core import store
from qbmlab.core.estimate import Estimate
from qbmlab.plot import theme
from qbmlab.plot.charts import beside, curves

NAMES = {"virtual_best": "virtual best", "fixed": "fixed", "random_search": "random search", "tpe": "TPE"}


def profiles(stickers: Any, *, strategies: Sequence[str] | None = None, title: str = "") -> go.Figure:
    """Score against budget with 95% bands, for one sticker or several by name. Open markers lack enough reads."""
    named = stickers if isinstance(stickers, Mapping) else {"": stickers}
    if len({(sticker.resource, sticker.metric) for sticker in named.values()}) != 1:
        raise ValueError("stickers must share one resource and one metric; make them with resource='seconds'")
    traces: list[go.Scatter] = []
    for label, sticker in named.items():
        for strategy, rows in sticker.profiles.groupby("strategy", sort=False):
            if strategies is not None and strategy not in strategies:
                continue
            number, x = len(traces) // 2, rows["budget"].to_numpy()
            name = ", ".join(
                filter(None, [theme.text(label), NAMES[strategy] * (not label or len(strategies or NAMES) > 1)])
            )
            shared = {"name": name, "legendgroup": name}
            band = {
                "x": np.r_[x, x[::-1]],
                "y": np.r_[rows["low"], rows["high"][::-1]],
                "fill": "toself",
                "fillcolor": theme.colour(number),
            }
            traces.append(go.Scatter(**band, **shared, mode="none", opacity=0.15, showlegend=False, hoverinfo="skip"))
            symbols = [theme.SYMBOLS[number % len(theme.SYMBOLS)] + "-open" * marked for marked in rows["extrapolated"]]
            line = {"color": theme.colour(number), "dash": "dash" if strategy == "virtual_best" else "solid"}
            traces.append(
                go.Scatter(
                    x=x,
                    y=rows["score"],
                    **shared,
                    mode="lines+markers",
                    line=line,
                    marker={"symbol": symbols, "size": 7},
                )
            )
    beyond = any(sticker.profiles["extrapolated"].any() for sticker in named.values())
    x_title = f"budget ({sticker.resource})" + "; open markers go past the recorded reads" * beyond
    return theme.figure(
        traces,
        title,
        x_title,
        f"{sticker.aggregate} {sticker.metric}",
        xaxis={"type": "log", "dtick": 1},
        showlegend=True,
    )


def parameters(sticker: Any, *, title: str = "") -> go.Figure:
    """Each parameter against budget: the average best in hindsight, the fixed choice, and its smooth fit."""
    figures = []
    for name, rows in sticker.parameters.groupby("parameter", sort=False):
        columns = rows.set_index("budget")[["virtual_best", "fixed", "smooth"]].rename(columns=NAMES)
        numbers = columns.map(
            lambda value: value if isinstance(value, int | float) and not isinstance(value, bool) else np.nan
        )
        is_number = numbers.notna().all(axis=None)
        wide = is_number and numbers.min(axis=None) > 0 and numbers.max(axis=None) > 30 * numbers.min(axis=None)
        shown = numbers if is_number else columns.map(str)
        figures.append(
            curves(
                [],
                dict(shown.items()),
                title=str(name),
                x_title="budget",
                log_x=True,
                log_y=wide,
                dashed=["virtual best"],
                dots=["fixed"],
            )
        )
    return beside(*figures, title=title) if figures else theme.figure(title="The solver has no parameters", height=120)


def meta_parameters(sticker: Any, *, title: str = "") -> go.Figure:
    """The share of the budget spent exploring, and the cost τ of a trial: the best found, and the smooth fit."""
    figures = []
    for column, name in {"explore_frac": "ExploreFrac", "tau": "τ"}.items():
        series: dict[Hashable, Any] = {}
        for strategy, rows in sticker.meta_parameters.set_index("budget").groupby("strategy", sort=False):
            series |= {f"{NAMES[strategy]}, best": rows[column], f"{NAMES[strategy]}, smooth": rows[f"{column}_smooth"]}
        figure = curves(
            [],
            series,
            title=name,
            x_title="budget",
            log_x=bool(series),
            log_y=bool(series) and column == "tau",
            dots=list(series)[::2],
        )
        figures.append(figure.update_traces(mode="lines", selector={"mode": "lines+markers"}))
    row = beside(*figures, title=title)
    for trace in row.data:  # a strategy looks as it does in `profiles`
        number = list(NAMES.values()).index(trace.name.partition(",")[0])
        trace.update(
            line_color=theme.colour(number), marker={"color": theme.colour(number), "symbol": theme.SYMBOLS[number]}
        )
    return row


def scaling(
    stickers: Mapping[Hashable, Mapping[int, Any]], budget: float, *, strategy: str = "fixed", title: str = ""
) -> go.Figure:
    """The score at one budget against problem size, from {solver: {size: sticker}}. The budget must be in each."""
    series: dict[Hashable, Any] = {}
    for name, by_size in stickers.items():
        found = {
            size: sticker.profiles[
                (sticker.profiles["strategy"] == strategy) & np.isclose(sticker.profiles["budget"], budget, atol=0)
            ]
            for size, sticker in by_size.items()
        }
        if any(rows.empty for rows in found.values()):
            raise ValueError(
                f"each sticker of {name!r} must have {strategy!r} at the budget {budget:g}; pass it in budgets="
            )
        marked = " (past the recorded reads)" * any(rows["extrapolated"].any() for rows in found.values())
        series[f"{name}{marked}"] = pd.Series(
            {
                size: Estimate(rows["score"].item(), (rows["high"] - rows["low"]).item() / 2)
                for size, rows in found.items()
            },
            dtype=object,
        )
    return curves(
        [], series, title=title, x_title="variables", y_title=f"{NAMES[strategy]} strategy's score"
    ).update_layout(showlegend=True)


def sticker_html(sticker: Any, path: store.PathLike, *, title: str = "Window sticker") -> None:
    """Write the sticker's figures and recommendations as one page that needs no network."""
    figures = [profiles(sticker, title="Performance"), parameters(sticker, title="Parameters")]
    figures += [meta_parameters(sticker, title="Exploration")] if len(sticker.meta_parameters) else []
    advice = pd.DataFrame(
        [sticker.recommend(budget) for budget in sticker.budgets],
        pd.Index([f"{b:.3g}" for b in sticker.budgets], name="budget"),
    )
    parts = [
        f'<!DOCTYPE html><html lang="en"><meta charset="utf-8"><title>{html.escape(title)}</title>',
        "<style>body{font-family:sans-serif;max-width:1000px;margin:auto}td,th{padding:2px 12px}</style>",
        f"<h1>{html.escape(title)}</h1><pre>{html.escape(repr(sticker))}</pre>",
        *(figure.to_html(full_html=False, include_plotlyjs=k == 0) for k, figure in enumerate(figures)),
        f"<h2>Recommended settings</h2>{advice.to_html(border=0)}</html>",
    ]
    with store.atomic(path) as file:
        file.write("\n".join(parts).encode())
