"""A network's marginals under evidence and temperature."""

from collections.abc import Hashable

import numpy as np

from qbmlab.core.checks import TooLargeError
from qbmlab.core.distribution import outcomes_of
from qbmlab.inference.network import MarkovNetwork
from qbmlab.panels import diagrams
from qbmlab.panels.controls import Slider
from qbmlab.panels.panel import Answer, Panel
from qbmlab.plot.graphs import structure

_NUM_READS = 500
_MOST_OPERATIONS = 1e9  # a few seconds


def network(net: MarkovNetwork, *, seed: int | None = None) -> Panel:
    """A box for each variable and a bar for each state. A click on a state sets it as evidence, or takes that back.

    At the control `temperature`, every factor is raised to the power 1/T. `panel.result` holds the marginals.
    A network too wide for elimination is sampled, from `seed`.

    Args:
        net: The network.
        seed: For its samples, if it needs any.

    Example:
        >>> import qbmlab as ql
        >>> net = ql.MarkovNetwork({"a": 2, "b": 2}, [(["a", "b"], [[3, 1], [1, 3]])])
        >>> panel = ql.panels.network(net)
        >>> panel.clamps["a"].value = 1
        >>> round(panel.result["b"].probability({"b": 1}), 2)
        0.75
    """
    if not isinstance(net, MarkovNetwork):
        raise ValueError(f"net must be a MarkovNetwork, got {type(net).__name__}; see MarkovNetwork.from_bqm")
    too_wide: set[frozenset[Hashable]] = set()  # finding that out takes a search, so it is remembered

    def draw(panel: Panel) -> Answer:
        heated = net.at(1 / panel["temperature"])
        evidence = panel.clamped
        if frozenset(evidence) not in too_wide:
            try:
                exact = heated.marginals(evidence, method="exact", max_operations=_MOST_OPERATIONS)
                return Answer(
                    "Exact marginals.", result=exact, marginals=[d.to_array().tolist() for d in exact.values()]
                )
            except TooLargeError:
                too_wide.add(frozenset(evidence))
        sampled = heated.marginals(evidence, method="gibbs", num_reads=_NUM_READS, seed=seed)
        outcomes = [outcomes_of(marginal) for marginal in sampled.values()]
        return Answer(
            f"Too wide for elimination: marginals from {_NUM_READS} Gibbs samples, with their standard errors.",
            result=sampled,
            marginals=[np.exp(each.logs).tolist() for each in outcomes],
            errors=[each.errors(np.exp(each.logs)).tolist() for each in outcomes],
        )

    controls = {"temperature": Slider("temperature T", 1, 0.1, 1000, log=True)}
    return Panel(draw, controls, diagrams.boxes(net.states, structure(net)))
