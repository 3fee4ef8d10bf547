import networkx as nx
import numpy as np
import pytest

import qbmlab as ql
from qbmlab.core.model import read_model
from qbmlab.thermal.leaves import has_only_leaves, leaf_means, leaf_traces
from qbmlab.thermal.machine import Data, Machine
from qbmlab.thermal.table import Table
from qbmlab.thermal.traces import mean_derivatives
from tests.oracles import glass


def test_closed_forms_agree_with_the_clamped_gibbs_state():
    bqm, gamma = glass(nx.complete_multipartite_graph(1, 1, 1, 2)), {3: 0.8, 4: 0.0}
    machine = Machine(read_model(bqm).ising._replace(offset=0.0), np.array([0, 0, 0, 0.8, 0]), 3)
    assert has_only_leaves(machine) and not has_only_leaves(machine._replace(visible=2))
    rows = np.int8([[1, -1, 1], [-1, -1, 1]])
    for row, trace, means, tunnelling in zip(rows, leaf_traces(machine, rows), *leaf_means(machine, rows), strict=True):
        state = ql.gibbs_state(ql.clamp(bqm, dict(enumerate(row))), 1, gamma)
        assert trace == pytest.approx(state.log_z + bqm.offset)
        assert means == pytest.approx([*row, *state.expect([{3: "Z"}, {4: "Z"}])])
        assert tunnelling == pytest.approx([0, 0, 0, 0.8 * state.expect({3: "X"}), 0])
    weights, (means, tunnelling) = np.array([0.3, 0.7]), leaf_means(machine, rows)
    by_enumeration = Table(machine).evaluate(Data(rows, weights), 0.0)[1]
    assert mean_derivatives(machine, means[:, None], tunnelling, weights) == pytest.approx(by_enumeration, abs=1e-6)
