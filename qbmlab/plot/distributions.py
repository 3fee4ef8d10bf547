"""Distributions as bars: by state, and by energy."""

import itertools
import math
from collections.abc import Hashable, Mapping
from typing import Any, TypeAlias

import dimod
import numpy as np
import plotly.graph_objects as go

from qbmlab.core import checks
from qbmlab.core.distribution import Distribution, outcomes_of
from qbmlab.core.model import read_model
from qbmlab.exact.basis import all_energies, to_distribution
from qbmlab.plot import theme

Shown: TypeAlias = Distribution | dimod.SampleSet | Mapping[Hashable, Distribution | dimod.SampleSet]
_MOST_LEVELS = 40

_BARS_HEIGHT, _CELL_HEIGHT, _NAME_LENGTH = 200, 19, 21
_BAR_COLOURS = ["#555555", *theme.COLOURS[2:4], theme.COLOURS[1]]  # not blue or red, which are the cells'
_BARE = {"ticks": "", "showgrid": False, "showline": False, "fixedrange": True}
_CELLS = {
    "zmin": 0,
    "zmax": 1,
    "colorscale": theme.DIVERGING,
    "showscale": False,  # each cell names its state
    "xgap": 3,
    "ygap": 2,
    "textfont": {"size": 12},
    "hoverinfo": "skip",
}


def named(shown: Shown) -> dict[Hashable, Distribution]:
    """One distribution, or several by name. A sample set stands for its frequencies."""
    result = {}
    for name, each in (shown if isinstance(shown, Mapping) else {"probability": shown}).items():
        result[name] = Distribution.from_samples(each) if isinstance(each, dimod.SampleSet) else each
        if not isinstance(result[name], Distribution):
            raise ValueError(f"expected a Distribution or a SampleSet for {name!r}, got {type(each).__name__}")
    if not result:
        raise ValueError("there is no distribution to draw")
    return result


def _state_bars(shown: dict[Hashable, Distribution], top: int) -> tuple[np.ndarray, list[go.Bar]]:
    """The first distribution's states, or its `top` likeliest, as rows of state numbers; and each one's bars there."""
    first = next(iter(shown.values()))
    chosen = outcomes_of(first).listed(top if first.num_states > top else None)
    bars = []
    for name, each in shown.items():
        heights = np.exp(outcomes_of(each).logs_at(chosen))
        errors = theme.probability_error_bars(heights, outcomes_of(each).errors(heights))
        bars.append(go.Bar(y=heights.tolist(), name=theme.text(name), error_y=errors))
    return np.asarray(chosen.codes), bars


def _labels(source: Distribution, codes: np.ndarray) -> list[str]:
    kinds = set(source.states.values())
    if kinds <= {(-1, 1), (0, 1)}:
        marks = ["−+" if states == (-1, 1) else "01" for states in source.states.values()]
        gap = "\N{THIN SPACE}" if (-1, 1) in kinds and len(marks) <= 16 else ""  # or minus signs run together
        if (-1, 1) in kinds and 4 <= len(marks) <= 8 and len(codes) > 8:  # or the labels would be tilted
            return ["<br>".join(mark[code] for mark, code in zip(marks, row, strict=True)) for row in codes]
        labels = [gap.join(mark[code] for mark, code in zip(marks, row, strict=True)) or "all fixed" for row in codes]
    else:
        names = list(source.states.values())
        labels = [", ".join(str(states[code]) for states, code in zip(names, row, strict=True)) for row in codes]
    # Plotly would merge bars whose shortened labels agree, so each of those carries its rank.
    return [theme.text(label if len(label) <= 32 else f"{k + 1}: {label[:24]}…") for k, label in enumerate(labels)]


def distribution(shown: Shown, *, top: int = 32, title: str = "") -> go.Figure:
    """Bars for each joint state, or for the `top` likeliest. Pass a mapping of names to compare several.

    A network's marginals get one stacked bar for each of the first `top` variables.

    Args:
        shown: A Distribution or a SampleSet, or a mapping from names to those.
        top: The most bars.
        title: Above the figure.

    Example:
        >>> import dimod, qbmlab as ql
        >>> pair = dimod.BQM({"a": 0.5}, {"ab": -1}, 0, "SPIN")
        >>> exact = ql.gibbs_distribution(pair)
        >>> figure = ql.plot.distribution(exact)
    """
    each = named(shown)
    if len(each) > 1 and all(d.variables == (name,) for name, d in each.items()):
        return _marginals(each, checks.integer("top", top), title)
    first = next(iter(each.values()))
    codes, bars = _state_bars(each, checks.integer("top", top))
    names = ", ".join(map(str, first.variables)) if len(first.variables) <= 10 else f"{len(first.variables)} variables"
    x_title = f"{'likeliest states' if len(codes) < first.num_states else 'state'} of {names or 'no free variable'}"
    figure = theme.figure(bars, title, x_title, "probability", xaxis_type="category", showlegend=len(bars) > 1)
    return figure.update_traces(x=_labels(first, codes))


def state_grid(shown: Shown, *, top: int = 16, title: str = "") -> go.Figure:
    """Bars for the `top` likeliest states, each above a column of cells that has a named row for every variable.

    Up to `top` states are all shown, in their own order. Pass a mapping of names to compare several distributions.

    Args:
        shown: A Distribution or a SampleSet, or a mapping from names to those.
        top: The most states.
        title: Above the figure.

    Example:
        >>> import dimod, qbmlab as ql
        >>> pair = dimod.BQM({"a": 0.5}, {"ab": -1}, 0, "SPIN")
        >>> exact = ql.gibbs_distribution(pair)
        >>> figure = ql.plot.state_grid(exact)
    """
    each = named(shown)
    first = next(iter(each.values()))
    codes, bars = _state_bars(each, checks.integer("top", top))
    for number, bar in enumerate(bars):
        bar.update(marker_color=_BAR_COLOURS[number % len(_BAR_COLOURS)], hovertemplate="%{y:.4g}")

    states = list(first.states.values())
    marks = [[_mark(values, code) for code in row] for values, row in zip(states, codes.T, strict=True)]
    shades = codes.T / np.reshape([max(len(values) - 1, 1) for values in states], (-1, 1))
    cells = go.Heatmap(z=shades.tolist(), text=marks, texttemplate="%{text}", yaxis="y2", **_CELLS)

    grid_height = _CELL_HEIGHT * len(states)
    grid_share = grid_height / (grid_height + _BARS_HEIGHT)
    top_margin = 70 if title else 35
    x_title = "state" if len(codes) == first.num_states else f"the {len(codes)} likeliest of {_count(first)} states"
    return theme.figure(
        [*bars, cells] if states else bars,
        title,
        x_title,
        "probability",
        height=top_margin + _BARS_HEIGHT + grid_height + 35,
        margin={"t": top_margin, "b": 35, "r": 10},
        showlegend=len(bars) > 1,
        xaxis={"anchor": "free", "position": 0, "range": [-0.5, len(codes) - 0.5], "showticklabels": False, **_BARE},
        yaxis={"domain": [grid_share + 0.03, 1], "rangemode": "tozero", "fixedrange": True},
        yaxis2={
            "domain": [0, max(grid_share, 0.01)],
            "range": [len(states) - 0.5, -0.5],
            "tickvals": list(range(len(states))),
            "ticktext": [theme.text(variable, _NAME_LENGTH) for variable in first.variables],
            **_BARE,
        },
    )


def _mark(states: tuple[Hashable, ...], code: int) -> str:
    return "−+"[code] if states == (-1, 1) else theme.text(states[code])


def _count(source: Distribution) -> str:
    return f"{source.num_states:,}" if source.num_states < 10**9 else f"about 1e{math.log10(source.num_states):.0f}"


def _marginals(marginals: dict[Hashable, Distribution], top: int, title: str) -> go.Figure:
    shown = [(theme.text(name), d.states[name], d.to_array()) for name, d in itertools.islice(marginals.items(), top)]
    bars = []
    for k in range(max(len(states) for _, states, _ in shown)):
        names, labels, chances = zip(*((n, theme.text(s[k]), p[k]) for n, s, p in shown if k < len(s)), strict=True)
        bars.append(go.Bar(x=chances, y=names, text=labels, orientation="h", textposition="inside", textangle=0))
    cut = f", for the first {top} of {len(marginals)} variables" * (len(marginals) > top)
    layout: dict[str, Any] = {
        "barmode": "stack",
        "showlegend": False,
        "uniformtext": {"minsize": 10, "mode": "hide"},
        "margin_t": 45,
    }
    figure = theme.figure(bars, title, f"probability{cut}", height=110 + 22 * len(shown), **layout)
    return figure.update_yaxes(type="category", autorange="reversed", dtick=1).update_xaxes(range=[0, 1])


def energy_levels(bqm: dimod.BinaryQuadraticModel, shown: Shown, *, title: str = "") -> go.Figure:
    """The total probability at each energy, whose degeneracy g is given below it.

    A model with more than 40 levels is binned.

    Args:
        bqm: The model that gives the energies.
        shown: A Distribution or a SampleSet, or a mapping from names to those.
        title: Above the figure.

    Example:
        >>> import dimod, qbmlab as ql
        >>> pair = dimod.BQM({"a": 0.5}, {"ab": -1}, 0, "SPIN")
        >>> exact = ql.gibbs_distribution(pair)
        >>> figure = ql.plot.energy_levels(pair, exact)
    """
    model = read_model(bqm)
    energies = all_energies(model.ising)
    unit = max(float(np.ptp(energies)), 1e-300)
    levels, degeneracy = np.unique(np.round((energies - energies.min()) / unit, 9), return_counts=True)
    if len(levels) <= _MOST_LEVELS:
        centres = energies.min() + unit * levels
        edges = (centres[1:] + centres[:-1]) / 2
        places: Any = [f"{round(level, 7) + 0:.4g}<br>g={g}" for level, g in zip(centres, degeneracy, strict=True)]
        places = places if len(set(places)) == len(places) else [f"{level:.10g}" for level in centres]
    else:
        bounds = np.linspace(energies.min(), energies.max(), _MOST_LEVELS + 1)
        edges, places = bounds[1:-1], (bounds[1:] + bounds[:-1]) / 2
    # The energies stand where logarithms would, to get into a Distribution's order.
    every_state = outcomes_of(to_distribution(energies, model.states))
    level, bars = edges.searchsorted(every_state.logs), []
    for name, each in named(shown).items():
        outcomes = outcomes_of(each.marginal(model.variables))
        heights = np.bincount(level, np.exp(outcomes.logs_at(every_state)), len(places))
        errors = theme.probability_error_bars(heights, outcomes.errors(heights))
        bars.append(go.Bar(x=places, y=heights, name=theme.text(name), error_y=errors))
    axis = (
        {"xaxis_type": "category", "xaxis_tickangle": 0, "xaxis_tickfont_size": 11}
        if len(levels) <= _MOST_LEVELS
        else {}
    )
    return theme.figure(bars, title, "energy", "probability", showlegend=len(bars) > 1, **axis)
