"""A network's graph, with its nodes coloured by their marginals."""

from collections.abc import Collection, Hashable, Mapping
from numbers import Real
from typing import Any

import networkx as nx
import numpy as np
import plotly.graph_objects as go

from qbmlab.core.checks import TooLargeError
from qbmlab.core.distribution import Distribution
from qbmlab.inference.network import MarkovNetwork
from qbmlab.plot import theme

MOST_NODES, _MOST_NAMED = 5000, 40


def network(
    net: MarkovNetwork,
    marginals: Mapping[Hashable, Distribution] | None = None,
    *,
    observed: Collection[Hashable] = (),
    title: str = "",
) -> go.Figure:
    """Colour is the probability of a node's last state, and hovering gives them all. `observed` nodes are squares."""
    if len(net.variables) > MOST_NODES:
        raise TooLargeError(
            f"a drawing of {len(net.variables)} variables would be unreadable; the limit is {MOST_NODES}"
        )
    graph = net.to_networkx()
    places = _places(graph)
    ends = np.array([(places[u], places[v], (np.nan, np.nan)) for u, v in graph.edges], np.float32).reshape(-1, 2)
    lines = go.Scatter(
        x=ends[:, 0], y=ends[:, 1], mode="lines", line={"color": "#BBBBBB", "width": 1}, hoverinfo="skip"
    )
    x, y = np.reshape([places[variable] for variable in net.variables], (-1, 2)).T
    marker = {
        "size": float(np.clip(130 / np.sqrt(len(x) + 1), 4, 30)),
        "colorscale": theme.DIVERGING,
        "cmin": 0,
        "cmax": 1,
        "line": {"color": theme.INK, "width": 1 if len(x) < 500 else 0},
        "colorbar": {"title": {"text": "P(last state)", "side": "right"}, "thickness": 12},
    }
    mode = "markers+text" if len(x) <= _MOST_NAMED else "markers"
    nodes = go.Scatter(
        x=x, y=y, mode=mode, marker=marker, textposition="top center", hoverinfo="text", cliponaxis=False
    )
    nodes.update(node_data(net.marginals() if marginals is None else marginals, observed, net.variables))
    figure = theme.figure(
        [lines, nodes], title, showlegend=False, height=420, margin={"t": 60 if title else 30, "b": 15, "l": 30}
    )
    margin = 0.12 * (np.ptp(x) if len(x) > 1 else 1) + 0.05
    return figure.update_xaxes(
        visible=False, range=[x.min(initial=0) - margin, x.max(initial=0) + margin]
    ).update_yaxes(visible=False)


def node_data(
    marginals: Mapping[Hashable, Distribution], observed: Collection[Hashable], variables: Collection[Hashable]
) -> dict[str, Any]:
    colours, labels, details = [], [], []
    for variable in variables:
        d, name = marginals[variable], theme.text(variable)
        states, chances = d.states[variable], d.to_array()
        lines = [f"{theme.text(state)}: {chance:.3f}" for state, chance in zip(states[:20], chances, strict=False)]
        colours.append(float(chances[-1]))
        labels.append(f"<b>{name}</b><br>{theme.text(states[-1])}: {chances[-1]:.2f}" if len(variables) <= 12 else name)
        details.append("<br>".join([f"<b>{name}</b>", *lines]))
    symbols = ["square" if variable in observed else "circle" for variable in variables]
    return {"marker": {"color": colours, "symbol": symbols}, "text": labels, "hovertext": details}


def _places(graph: nx.Graph) -> dict[Hashable, Any]:
    if all(
        isinstance(node, tuple) and len(node) == 2 and all(isinstance(part, Real) for part in node) for node in graph
    ):
        return {node: (node[1], -node[0]) for node in graph}
    if 2 < len(graph) <= 300 and nx.is_connected(graph):
        return dict(nx.kamada_kawai_layout(graph))
    return dict(nx.spring_layout(graph, seed=0, iterations=50 if len(graph) < 500 else 15))
