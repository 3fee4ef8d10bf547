import itertools
import pickle

import numpy as np
import pytest
from hypothesis import assume, given, strategies as st

import qbmlab as ql


def conflict_in(net, evidence, **options):
    with pytest.raises(ql.ImpossibleEvidenceError, match="impossible") as caught:
        net.marginals(evidence, **options)
    return caught.value.conflict


@given(st.integers(0, 2**32))
def test_the_conflict_is_as_small_as_brute_force_finds(seed):
    rng = np.random.default_rng(seed)
    sizes = rng.integers(2, 4, 6)
    scopes = [rng.choice(6, rng.integers(2, 4), replace=False).tolist() for _ in range(5)]
    factors = [(scope, rng.random(sizes[scope]) * (rng.random(sizes[scope]) > 0.35)) for scope in scopes]
    possible = [
        state
        for state in itertools.product(*map(range, sizes))
        if all(table[tuple(state[k] for k in scope)] for scope, table in factors)
    ]
    evidence = {k: int(rng.integers(sizes[k])) for k in range(5)}

    def is_conflict(variables):
        return not any(all(state[k] == evidence[k] for k in variables) for state in possible)

    assume(is_conflict(evidence))
    least = min(n for n in range(6) for part in itertools.combinations(evidence, n) if is_conflict(part))
    conflict = conflict_in(ql.MarkovNetwork(dict(enumerate(sizes)), factors), evidence)
    assert is_conflict(conflict) and len(conflict) == least and conflict.items() <= evidence.items()


def test_alarm_names_two_of_six_observations(reference):
    net = ql.read_network(reference / "bif/alarm.bif")
    evidence = {"BP": "LOW", "CVP": "HIGH", "HRBP": "HIGH", "FIO2": "LOW", "VENTALV": "ZERO", "PVSAT": "HIGH"}
    with pytest.raises(ValueError) as caught:
        net.marginals(evidence)
    assert caught.value.conflict == {"VENTALV": "ZERO", "PVSAT": "HIGH"}
    assert [name for name in evidence if repr(name) in str(caught.value)] == ["VENTALV", "PVSAT"]
    assert pickle.loads(pickle.dumps(caught.value)).conflict == caught.value.conflict


def test_among_hundreds_of_conflicts_one_is_named_with_nothing_to_spare():
    not_all_ones = np.append(np.ones(15), 0)
    net = ql.MarkovNetwork(dict.fromkeys(range(800), 2), [(range(k, k + 4), not_all_ones) for k in range(0, 800, 4)])
    for options in ({}, {"method": "gibbs"}):
        conflict = conflict_in(net, dict.fromkeys(range(800), 1), **options)
        assert len(conflict) == 4 and len({k // 4 for k in conflict}) == 1


def test_where_the_zeros_are_too_entangled_to_search_a_factor_at_zero_is_named():
    at_most_one = [(pair, [1, 1, 1, 0]) for pair in itertools.combinations(range(40), 2)]
    evidence = {k: int(k in (3, 7)) for k in range(40)}
    assert conflict_in(ql.MarkovNetwork(dict.fromkeys(range(40), 2), at_most_one), evidence) == {3: 1, 7: 1}
