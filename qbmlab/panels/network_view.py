"""A network's marginals under temperature and clamping."""

from qbmlab.core.checks import TooLargeError
from qbmlab.core.distribution import Distribution
from qbmlab.inference.network import MarkovNetwork
from qbmlab.panels.controls import Panel, clamp_menus, log_slider
from qbmlab.plot import graphs


def network(net: MarkovNetwork, *, seed: int | None = None) -> Panel:
    """A slider `temperature`, at which every factor is raised to 1/T, and a clamp for each variable.

    A network too wide for elimination is sampled.
    """
    if not isinstance(net, MarkovNetwork):
        raise ValueError(f"net must be a MarkovNetwork, got {type(net).__name__}; see MarkovNetwork.from_bqm")
    flat = {variable: Distribution({variable: states}, [1] * len(states)) for variable, states in net.states.items()}
    figure, too_wide = graphs.network(net, flat), set()

    def draw(panel: Panel) -> str:
        heated, evidence = net.at(1 / panel["temperature"]), panel.clamped
        try:
            marginals = None if frozenset(evidence) in too_wide else heated.marginals(evidence)
        except TooLargeError:
            marginals = None
            too_wide.add(frozenset(evidence))
        how = "Too wide for elimination: marginals from 500 Gibbs samples." if marginals is None else "Exact marginals."
        if marginals is None:
            marginals = heated.marginals(evidence, method="gibbs", num_reads=500, seed=seed)
        panel.figure.data[1].update(graphs.node_data(marginals, evidence, net.variables))
        return f"{how} Clamped: {', '.join(f'{v} = {s}' for v, s in evidence.items()) or 'nothing'}."

    return Panel(figure, draw, {"temperature": log_slider("temperature T", 1, 0.1, 1000)}, clamp_menus(net.states))
