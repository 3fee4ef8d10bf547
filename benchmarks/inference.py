"""All marginals of the UAI competition's networks, beside pyAgrum and D-Wave's tree decomposition."""

import copy
import statistics
from functools import partial

import networkx as nx
import numpy as np
import pyagrum
from dwave.samplers import TreeDecompositionSampler

import qbmlab as ql
from benchmarks.models import glass
from benchmarks.timing import REFERENCE, duration, peak_megabytes, timed, versus


def afresh(net):
    fresh = copy.copy(net)
    fresh._plans = {}  # or it would reuse its order
    return fresh


def by_qbmlab(net, evidence):
    return [d.to_array() for d in afresh(net).marginals(evidence).values()]


def with_pyagrum(net, evidence):
    """Built through its interface, since its reader transposes UAI tables; it allows one factor for each scope."""
    field, merged = pyagrum.MarkovRandomField(), {}
    for variable, states in net.states.items():
        field.add(pyagrum.RangeVariable(str(variable), "", 0, len(states) - 1))
    for scope, table in net.factors:
        key = tuple(sorted(scope))
        merged[key] = merged.get(key, 1) * table.transpose(np.argsort(scope)) / table.max()
    for scope, table in merged.items():
        factor = field.addFactor([str(v) for v in scope])
        factor.fillWith(table.transpose([scope.index(int(name)) for name in reversed(factor.names)]).ravel().tolist())

    def run():
        engine = pyagrum.ShaferShenoyMRFInference(field)
        engine.setEvidence({str(variable): state for variable, state in evidence.items()})
        engine.makeInference()
        return [engine.posterior(str(variable)).toarray() for variable in net.variables]

    return run


def with_dwave(net, evidence):
    bqm = ql.clamp(net.to_bqm(), {variable: 2 * state - 1 for variable, state in evidence.items()})

    def run():
        up = TreeDecompositionSampler().sample(bqm, beta=1, marginals=True).info["variable_marginals"]
        return [np.array([1 - p, p]) for p in (up.get(v, evidence.get(v)) for v in net.variables)]

    return run


def marginals():
    ratios = []
    for path in sorted(REFERENCE.glob("uai/*.uai")) if REFERENCE else ():
        net, evidence = ql.read_network(path), ql.read_evidence(f"{path}.evid")
        mine, answer = timed(partial(by_qbmlab, net, evidence), 0.5)
        peers = {}
        for name, prepare in {"pyAgrum": with_pyagrum, "D-Wave": with_dwave}.items():
            try:
                seconds, theirs = timed(prepare(net, evidence), 0.5)
            except ValueError:  # not an Ising model, or too wide for it
                continue
            if np.allclose(np.concatenate(theirs), np.concatenate(answer), atol=1e-6):
                peers[name] = seconds
        best = min(peers, key=peers.get)
        ratios.append(peers[best] / mine)
        memory = peak_megabytes(partial(by_qbmlab, net, evidence))
        yield {"Network": path.stem, "Faster peer": best, **versus(mine, peers[best]), "Peak memory": memory}
    if ratios:
        yield dict(enumerate(["Geometric mean", "", "", "", f"{statistics.geometric_mean(ratios):.1f}×", ""]))


def refusal(net):
    try:
        net.marginals()
    except ql.TooLargeError:
        return
    raise AssertionError("the grid was not refused")


def networks():
    for size in (1000, 10_000, 100_000):
        bqm = glass(nx.path_graph(size), field=1)
        seconds = timed(lambda bqm=bqm: ql.MarkovNetwork.from_bqm(bqm).marginals(), 0.5)[0]
        yield {"Work": f"Build a chain of {size:,} and find all marginals", "Time": duration(seconds)}
    graph, rng = nx.grid_2d_graph(60, 60), np.random.default_rng(0)
    for states in (2, 3):
        tables = [(edge, np.exp(rng.uniform(-1, 1, (states, states)))) for edge in graph.edges]
        net = ql.MarkovNetwork(dict.fromkeys(graph, states), tables)
        yield {
            "Work": f"Refuse a 60 × 60 grid of {states} states",
            "Time": duration(timed(partial(refusal, net), 0)[0]),
        }
        seconds = timed(partial(net.marginals, method="gibbs", seed=0), 0)[0]
        yield {"Work": 'Answer it with `method="gibbs"`', "Time": duration(seconds)}
