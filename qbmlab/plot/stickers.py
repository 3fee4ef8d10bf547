"""Window stickers as figures, and as one self-contained page."""

import html
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from qbmlab.benchmark.scaling import Scaling
from qbmlab.benchmark.sticker import Choice, Sticker
from qbmlab.core import checks, store
from qbmlab.plot import theme
from qbmlab.plot.charts import beside, curves

NAMES = {"virtual_best": "virtual best", "fixed": "fixed", "random_search": "random search", "tpe": "TPE"}
_OPEN_END = 10  # how far beyond the rest an error bar without an end is drawn


def profiles(
    stickers: Sticker | Mapping[Hashable, Sticker], *, strategies: Sequence[str] | None = None, title: str = ""
) -> go.Figure:
    """Score against budget with 95% bands, for one sticker or several by name. Open markers lack enough reads.

    A sticker of several solvers shows their fixed strategies, unless others are asked for.

    Args:
        stickers: What `window_sticker` returned, or a mapping from names to those.
        strategies: Which to draw.
        title: Above the figure.

    Example:
        >>> import pandas, qbmlab as ql
        >>> reads = {"instance": [0, 0, 1, 1] * 2, "sweeps": [1, 2] * 4, "energy": [-3, -4, -5, -6, -4, -3, -6, -5]}
        >>> table = pandas.DataFrame(reads).assign(resource=reads["sweeps"], solver=list("aaaabbbb"))
        >>> sticker = ql.window_sticker(table, metric="success", seed=0)
        >>> figure = ql.plot.profiles(sticker)
    """
    named = stickers if isinstance(stickers, Mapping) else {"": stickers}
    if len({(sticker.resource, sticker.metric) for sticker in named.values()}) != 1:
        raise ValueError("stickers must share one resource and one metric; make them with resource='seconds'")
    lines = {}
    for label, sticker in named.items():
        is_race = len(sticker.solvers) > 1
        shown = strategies or ([sticker.main_strategy] if is_race else list(NAMES))
        for (solver, strategy), rows in sticker.profiles.groupby(["solver", "strategy"], sort=False):
            if strategy in shown:
                parts = [str(label), str(solver) if is_race else ""]
                parts.append(NAMES[strategy] if len(shown) > 1 or not any(parts) else "")
                lines[", ".join(filter(None, parts))] = rows
    return _by_budget(dict(enumerate(lines.items())), "score", sticker, title, f"{sticker.aggregate} {sticker.metric}")


def differences(sticker: Sticker, solver: Hashable | None = None, *, title: str = "") -> go.Figure:
    """One solver's score less each other's, paired by instance. Where a band leaves out 0, the race is decided.

    The `solver` is by default the first.

    Args:
        sticker: What `window_sticker` returned.
        solver: One of its solvers.
        title: Above the figure.

    Example:
        >>> import pandas, qbmlab as ql
        >>> reads = {"instance": [0, 0, 1, 1] * 2, "sweeps": [1, 2] * 4, "energy": [-3, -4, -5, -6, -4, -3, -6, -5]}
        >>> table = pandas.DataFrame(reads).assign(resource=reads["sweeps"], solver=list("aaaabbbb"))
        >>> sticker = ql.window_sticker(table, metric="success", seed=0)
        >>> figure = ql.plot.differences(sticker, "a")
    """
    if len(sticker.solvers) < 2:
        raise ValueError("differences needs a sticker of several solvers")
    solver = _solver(sticker, sticker.solvers[0] if solver is None else solver)
    rows = _rows_of(sticker.differences, sticker, solver)
    rows = rows[rows["strategy"] == sticker.main_strategy]
    lines = {
        sticker.solvers.index(other): (f"{solver} − {other}", own) for other, own in rows.groupby("other", sort=False)
    }
    figure = _by_budget(lines, "difference", sticker, title, f"difference in {sticker.metric}")
    return figure.add_hline(0, line={"color": theme.INK, "width": 1})


def _by_budget(
    lines: dict[int, tuple[str, pd.DataFrame]], column: str, sticker: Sticker, title: str, y_title: str
) -> go.Figure:
    """Each line has a name and its rows, under the number of its colour."""
    traces = []
    for number, (name, rows) in lines.items():
        budgets, colour = rows["budget"].to_numpy(), theme.colour(number)
        shared = {"name": theme.text(name), "legendgroup": theme.text(name)}
        band = {"x": np.r_[budgets, budgets[::-1]], "y": np.r_[rows["low"], rows["high"][::-1]], "fillcolor": colour}
        traces.append(
            go.Scatter(**band, **shared, fill="toself", mode="none", opacity=0.15, showlegend=False, hoverinfo="skip")
        )
        line = {"color": colour, "dash": "dash" if rows["strategy"].iloc[0] == "virtual_best" else "solid"}
        marker = {"symbol": _symbols(number, rows["extrapolated"]), "size": 7}
        traces.append(go.Scatter(x=budgets, y=rows[column], **shared, mode="lines+markers", line=line, marker=marker))
    x_title = f"budget ({sticker.resource})"
    if any(rows["extrapolated"].any() for _, rows in lines.values()):
        x_title += "; open markers go past the recorded reads"
    return theme.figure(traces, title, x_title, y_title, xaxis={"type": "log", "dtick": 1}, showlegend=True)


def _symbols(number: int, is_open: pd.Series) -> list[str]:
    symbol = theme.SYMBOLS[number % len(theme.SYMBOLS)]
    return [f"{symbol}-open" if marked else symbol for marked in is_open]


def _solver(sticker: Sticker, solver: Hashable | None) -> Hashable:
    """By default, the one that does best at the largest budget."""
    if solver is None:
        return sticker.solvers[0] if len(sticker.solvers) == 1 else sticker.choose(sticker.budgets[-1]).solver
    if solver not in sticker.solvers:
        raise ValueError(f"solver must be one of {checks.listing(sticker.solvers)}, got {solver!r}")
    return solver


def _rows_of(table: pd.DataFrame, sticker: Sticker, solver: Hashable | None) -> pd.DataFrame:
    return table[table["solver"] == _solver(sticker, solver)]


def parameters(sticker: Sticker, solver: Hashable | None = None, *, title: str = "") -> go.Figure:
    """Each parameter against budget: the average best in hindsight, the fixed choice, and its smooth fit.

    Of several solvers, the default is the one that does best at the largest budget.

    Args:
        sticker: What `window_sticker` returned.
        solver: One of its solvers.
        title: Above the figure.

    Example:
        >>> import pandas, qbmlab as ql
        >>> reads = {"instance": [0, 0, 1, 1] * 2, "sweeps": [1, 2] * 4, "energy": [-3, -4, -5, -6, -4, -3, -6, -5]}
        >>> table = pandas.DataFrame(reads).assign(resource=reads["sweeps"], solver=list("aaaabbbb"))
        >>> sticker = ql.window_sticker(table, metric="success", seed=0)
        >>> figure = ql.plot.parameters(sticker, "a")
    """
    figures = []
    for name, rows in _rows_of(sticker.parameters, sticker, solver).groupby("parameter", sort=False):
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


def meta_parameters(sticker: Sticker, solver: Hashable | None = None, *, title: str = "") -> go.Figure:
    """The share of the budget spent exploring, and the cost τ of a trial: the best found, and the smooth fit.

    Args:
        sticker: What `window_sticker` returned.
        solver: One of its solvers.
        title: Above the figure.

    Example:
        >>> import pandas, qbmlab as ql
        >>> reads = {"instance": [0, 0, 1, 1] * 2, "sweeps": [1, 2] * 4, "energy": [-3, -4, -5, -6, -4, -3, -6, -5]}
        >>> table = pandas.DataFrame(reads).assign(resource=reads["sweeps"], solver=list("aaaabbbb"))
        >>> sticker = ql.window_sticker(table, metric="success", seed=0)
        >>> figure = ql.plot.meta_parameters(sticker, "a")
    """
    figures = []
    for column, name in {"explore_frac": "ExploreFrac", "tau": "τ"}.items():
        series: dict[Hashable, Any] = {}
        for strategy, rows in (
            _rows_of(sticker.meta_parameters, sticker, solver).set_index("budget").groupby("strategy", sort=False)
        ):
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
    growth: Scaling | Mapping[Hashable, Mapping[int, Sticker]] | None = None,
    budget: float | None = None,
    *,
    strategy: str = "fixed",
    title: str = "",
    stickers: Mapping[Hashable, Mapping[int, Sticker]] | None = None,
) -> go.Figure:
    """Time to solution against problem size, from `ql.scaling`, with 95% bars and the fitted lines.

    Given `stickers` instead, as {solver: {size: sticker}}, it is the score at a `budget` that each of them has.

    Args:
        growth: What `ql.scaling` returned.
        stickers, budget: As above.
        strategy: Whose score is drawn from the stickers.
        title: Above the figure.

    Example:
        >>> import pandas, qbmlab as ql
        >>> reads = {"instance": [0, 1], "num_variables": [10, 20], "resource": [5, 500], "energy": 0, "optimum": 0}
        >>> figure = ql.plot.scaling(ql.scaling(pandas.DataFrame(reads)))
    """
    if isinstance(growth, Scaling):
        return _times_to_solution(growth, title)
    stickers = stickers or growth
    if not isinstance(stickers, Mapping) or budget is None:
        raise ValueError("scaling needs a result of ql.scaling, or {solver: {size: sticker}} and a budget")
    return _scores_by_size(stickers, budget, strategy, title)


def _times_to_solution(growth: Scaling, title: str) -> go.Figure:
    traces = []
    solved = growth.table[np.isfinite(growth.table["tts"])]
    top = _OPEN_END * solved[["tts", "high"]].replace(np.inf, np.nan).max(axis=None)
    for number, (solver, rows) in enumerate(solved.groupby("solver", sort=False)):
        sizes, times, colour = rows["num_variables"], rows["tts"], theme.colour(number)
        exponent = growth.exponents["exponent"][solver]
        name = theme.text(solver or "solver")
        bars = theme.error_bars((rows["high"].clip(upper=top) - times).tolist())
        bars |= {"arrayminus": (times - rows["low"].clip(lower=times / _OPEN_END**2)).tolist(), "color": colour}
        marker = {"symbol": _symbols(number, rows["at_edge"]), "size": 9, "color": colour}
        label = name if np.isnan(exponent) else f"{name}, 10<sup>{exponent:.2g} N</sup>"
        traces.append(
            go.Scatter(
                x=sizes, y=times, showlegend=False, legendgroup=name, mode="markers", marker=marker, error_y=bars
            )
        )
        fitted = 10 ** (np.log10(times).mean() + exponent * (sizes - sizes.mean()))
        line = {"color": colour, "width": 1.5}
        traces.append(
            go.Scatter(x=sizes, y=fitted, legendgroup=name, mode="lines", line=line, name=label, hoverinfo="skip")
        )
    x_title = "variables, N"
    if solved["at_edge"].any():
        x_title += "; at open markers the best run was the shortest or longest tried"
    y_title = f"time to solution ({growth.resource}), {growth.quantile:g} quantile"
    return theme.figure(traces, title, x_title, y_title, yaxis={"type": "log", "dtick": 1}, showlegend=True)


def _scores_by_size(
    stickers: Mapping[Hashable, Mapping[int, Sticker]], budget: float, strategy: str, title: str
) -> go.Figure:
    traces = []
    for number, (name, by_size) in enumerate(stickers.items()):
        found = {
            size: sticker.profiles[
                (sticker.profiles["strategy"] == strategy) & np.isclose(sticker.profiles["budget"], budget, atol=0)
            ]
            for size, sticker in by_size.items()
        }
        if any(len(rows) != 1 for rows in found.values()):
            raise ValueError(
                f"each sticker of {name!r} must have one solver, and {strategy!r} at the budget {budget:g}; "
                "pass it in budgets="
            )
        rows = pd.concat(found.values())
        label = theme.text(name) + " (past the recorded reads)" * bool(rows["extrapolated"].any())
        bars = theme.error_bars((rows["high"] - rows["score"]).tolist())
        bars["arrayminus"] = (rows["score"] - rows["low"]).tolist()
        line = {"color": theme.colour(number)}
        traces.append(go.Scatter(x=list(found), y=rows["score"].tolist(), name=label, line=line, error_y=bars))
    return theme.figure(traces, title, "variables", f"{NAMES[strategy]} strategy's score").update_layout(
        showlegend=True
    )


def advice(choice: Choice) -> str:
    """Such as "12 reads of tabu with timeout=3"."""
    setting = ", ".join(
        f"{name}={value:.4g}" if isinstance(value, float) else f"{name}={value}"
        for name, value in choice.setting.items()
    )
    reads = "1 read" if choice.num_reads == 1 else f"{choice.num_reads:,} reads"
    solver = "" if choice.solver == "" else f" of {choice.solver}"
    return f"{reads}{solver} with {setting or 'the defaults'}"


def sticker_html(sticker: Sticker, path: store.PathLike, *, title: str = "Window sticker") -> None:
    """Write the sticker's figures and recommendations as one page that needs no network.

    Args:
        sticker: What `window_sticker` returned.
        path: The file to write.
        title: The page's heading.

    Example:
        >>> import pandas, pathlib, tempfile, qbmlab as ql
        >>> reads = {"instance": [0, 0, 1, 1] * 2, "sweeps": [1, 2] * 4, "energy": [-3, -4, -5, -6, -4, -3, -6, -5]}
        >>> table = pandas.DataFrame(reads).assign(resource=reads["sweeps"], solver=list("aaaabbbb"))
        >>> sticker = ql.window_sticker(table, metric="success", seed=0)
        >>> ql.plot.sticker_html(sticker, pathlib.Path(tempfile.mkdtemp(), "sticker.html"))
    """
    is_race = len(sticker.solvers) > 1
    figures = [profiles(sticker, title="Performance")]
    if is_race:
        figures.append(differences(sticker, title="Paired differences"))
    for solver in sticker.solvers:
        whose = f" of {solver}" if is_race else ""
        figures.append(parameters(sticker, solver, title=f"Parameters{whose}"))
        if (sticker.meta_parameters["solver"] == solver).any():
            figures.append(meta_parameters(sticker, solver, title=f"Exploration{whose}"))
    choices = map(sticker.choose, sticker.budgets)
    rows = [
        (
            f"{budget:.4g}",
            advice(best),
            f"{best.score:.4g}" + " (too few reads)" * best.extrapolated,
            f"{best.low:.4g} to {best.high:.4g}",
        )
        for budget, best in zip(sticker.budgets, choices, strict=True)
    ]
    table = pd.DataFrame(
        rows, columns=[f"Budget ({sticker.resource})", "Run", f"Expected {sticker.metric}", "95% interval"]
    )
    parts = [
        f'<!DOCTYPE html><html lang="en"><meta charset="utf-8"><title>{html.escape(title)}</title>',
        "<style>body{font-family:sans-serif;max-width:1000px;margin:auto}td,th{padding:2px 12px}</style>",
        f"<h1>{html.escape(title)}</h1>",
        f"<h2>What to run</h2>{table.to_html(border=0, index=False, justify='left')}",
        *(f"<p>{html.escape(note)}</p>" for note in sticker.notes),
        *(figure.to_html(full_html=False, include_plotlyjs=k == 0) for k, figure in enumerate(figures)),
        f"<pre>{html.escape(repr(sticker))}</pre></html>",
    ]
    with store.atomic(path) as file:
        file.write("\n".join(parts).encode())
