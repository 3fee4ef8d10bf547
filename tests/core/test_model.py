import itertools

import dimod
import pytest
from hypothesis import given, strategies as st

import qbmlab as ql
from tests.oracles import THREE, models


@given(models(), st.randoms())
def test_clamping_keeps_every_energy_and_leaves_the_model_alone(bqm, random):
    before, values = bqm.copy(), sorted(bqm.vartype.value)
    fixed = {v: random.choice(values) for v in bqm.variables if random.random() < 0.5}
    rest = ql.clamp(bqm, fixed)
    assert bqm == before and list(rest.variables) == [v for v in bqm.variables if v not in fixed]
    for state in itertools.product(values, repeat=len(rest.variables)):
        free = dict(zip(rest.variables, state, strict=True))
        assert (rest.energy(free) if free else rest.offset) == pytest.approx(bqm.energy(free | fixed))


def test_clamping_refuses_unknown_variables_and_states():
    with pytest.raises(ValueError, match="'z'.*'a', 'b', 'c'"):
        ql.clamp(THREE, {"z": 1})
    with pytest.raises(ValueError, match="no state 0.*-1, 1"):
        ql.clamp(THREE, {"a": 0})


def test_a_clamp_keeps_the_qubit_order_of_labels_entered_out_of_order():
    bqm = dimod.BQM({3: 0.1, 1: 0.2, 0: 0.3, 2: 0.4}, {(3, 0): 1, (1, 2): -2}, 0, "SPIN")
    rest = ql.clamp(bqm, {0: 1})
    assert ql.gibbs_state(rest).variables == (1, 2, 3)
    assert rest.linear == {1: 0.2, 2: 0.4, 3: 1.1} and rest.quadratic[1, 2] == -2
