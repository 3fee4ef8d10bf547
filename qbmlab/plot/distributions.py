"""Distributions as bars: by state, and by energy."""

import itertools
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


def state_bars(shown: dict[Hashable, Distribution], top: int) -> tuple[list[dict[str, Any]], str]:
    """The data of one bar trace for each distribution, over the first one's states, and the axis title."""
    first = next(iter(shown.values()))
    cut = first.num_states > top
    chosen = outcomes_of(first).listed(top if cut else None)
    labels, traces = _labels(first, np.asarray(chosen.codes)), []
    for name, each in shown.items():
        heights = np.exp(outcomes_of(each).logs_at(chosen))
        errors = theme.error_bars(outcomes_of(each).errors(heights).tolist())
        traces.append({"x": labels, "y": heights.tolist(), "name": theme.text(name), "error_y": errors})
    names = ", ".join(map(str, first.variables)) if len(first.variables) <= 10 else f"{len(first.variables)} variables"
    return traces, f"{'likeliest states' if cut else 'state'} of {names or 'no free variable'}"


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
    """
    each = named(shown)
    if len(each) > 1 and all(d.variables == (name,) for name, d in each.items()):
        return _marginals(each, checks.integer("top", top), title)
    traces, x_title = state_bars(each, checks.integer("top", top))
    bars = [go.Bar(**trace) for trace in traces]
    return theme.figure(bars, title, x_title, "probability", xaxis_type="category", showlegend=len(bars) > 1)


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
        errors = theme.error_bars(outcomes.errors(heights))
        bars.append(go.Bar(x=places, y=heights, name=theme.text(name), error_y=errors))
    axis = (
        {"xaxis_type": "category", "xaxis_tickangle": 0, "xaxis_tickfont_size": 11}
        if len(levels) <= _MOST_LEVELS
        else {}
    )
    return theme.figure(bars, title, "energy", "probability", showlegend=len(bars) > 1, **axis)
