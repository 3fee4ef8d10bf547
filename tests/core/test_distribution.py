import itertools
import math

import dimod
import numpy as np
import pytest
from hypothesis import given, strategies as st

import qbmlab as ql
from qbmlab.core.distribution import from_counts


@st.composite
def tables(draw):
    """A table of counts with zeros, as a dense and as a sampled distribution."""
    shape = draw(st.lists(st.integers(1, 3), min_size=1, max_size=4))
    counts = np.random.default_rng(draw(st.integers(0, 999))).integers(0, 4, shape)
    counts.flat[0] += 1
    states = {f"v{k}": tuple("xyz"[:size]) for k, size in enumerate(shape)}
    drawn = np.argwhere(counts).astype(np.uint8)
    return (
        counts / counts.sum(),
        ql.Distribution(states, counts),
        from_counts(states, drawn, counts[counts > 0]),
    )


@given(tables(), st.randoms())
def test_dense_and_sampled_forms_agree_with_the_table(case, random):
    table, *forms = case
    kept = random.sample(range(table.ndim), random.randint(0, table.ndim))
    marginal = np.einsum(table, range(table.ndim), kept)
    for d in forms:
        assert np.allclose(d.marginal([f"v{k}" for k in kept]).to_array(), marginal)
        assert d.probability({f"v{k}": "x" for k in kept}) == pytest.approx(marginal.flat[0])
        assert np.allclose(d.condition({"v0": "x"}).to_array(), table[0] / table[0].sum())
        assert d.probability(d.map()) == pytest.approx(table.max())
        assert d.entropy == pytest.approx(-sum(p * math.log(p) for p in table.flat if p))
        frame = d.to_frame()
        assert np.allclose(frame["probability"], table.ravel())
        assert list(frame[list(d.variables)].itertuples(index=False)) == list(itertools.product(*d.states.values()))


@given(tables())
def test_kl_matches_by_label_whatever_the_order(case):
    table, dense, sampled = case
    other = np.arange(1.0, table.size + 1).reshape(table.shape)
    other /= other.sum()
    turned = ql.Distribution({v: s[::-1] for v, s in reversed(dense.states.items())}, np.flip(other).T)
    expected = sum(p * math.log(p / q) for p, q in zip(table.flat, other.flat, strict=True) if p)
    assert dense.kl(turned) == pytest.approx(expected, abs=1e-12)
    assert sampled.kl(turned) == pytest.approx(expected, abs=1e-12)
    assert sampled.kl(sampled.marginal(sampled.variables[::-1])) == pytest.approx(0, abs=1e-12)
    assert math.isinf(turned.kl(sampled)) == math.isinf(turned.kl(dense)) == (not table.all())


def test_samples_of_many_variables_stay_sparse():
    rows = np.random.default_rng(0).choice([0, 1], (50, 300))
    raw = dimod.SampleSet.from_samples(np.vstack([rows, rows[:10]]), "BINARY", 0)
    d = ql.Distribution.from_samples(raw)
    assert len(d.to_frame()) == 50 and d.num_samples == 60
    assert d.kl(ql.Distribution.from_samples(raw.aggregate())) == 0
    assert d.probability({299: 1}) == pytest.approx(raw.record.sample[:, 299].mean())
    assert "300 variables" in repr(d)
    with pytest.raises(ql.TooLargeError, match="marginal"):
        d.to_array()


def test_a_state_never_drawn_is_listed_with_an_error():
    d = ql.Distribution.from_samples(dimod.SampleSet.from_samples([{"a": 1}] * 100, "SPIN", 0))
    assert d.probability({"a": -1}) == 0 and 0.005 < d.probability({"a": -1}).error < 0.02
    assert list(d.to_frame()["a"]) == [-1, 1]
    with pytest.raises(ValueError, match="never drawn"):
        d.condition({"a": -1})


def test_resampling_follows_the_distribution():
    d = ql.Distribution({"a": ["x", "y"], "b": 3}, [1, 2, 3, 4, 0, 10])
    assert d.sample(100_000, seed=0).kl(d) < 1e-4


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda d: d.probability({"z": 0}), "unknown variable 'z'.*'a', 'b'"),
        (lambda d: d.condition({"a": 5}), "no state 5.*0, 1"),
        (lambda d: d.marginal(["a", "a"]), "repeat"),
        (lambda d: d.condition({"a": 0, "b": 0}), "probability zero"),
        (lambda d: d.kl(d.marginal("a")), "differ in 'b'"),
        (lambda d: d.kl(ql.Distribution({"a": [-1, 1], "b": 2}, [1] * 4)), "'a' has the states"),
        (lambda d: ql.Distribution({"a": 2}, [1, -1]), "non-negative, got -1"),
        (lambda d: ql.Distribution({"a": 2}, [1, 1, 1]), r"shape \(2,\)"),
    ],
)
def test_errors_say_what_is_valid(call, message):
    with pytest.raises(ValueError, match=message):
        call(ql.Distribution({"a": 2, "b": 2}, [0, 1, 1, 1]))


def test_labels_stay_text_and_never_clash_with_columns():
    d = ql.Distribution({"<b>x</b>": ["<script>", "y"], "probability": 2, (0, 1): [(2, 3)]}, [1, 2, 3, 4])
    assert "<script>" not in d._repr_html_() and "&lt;b&gt;x" in d._repr_html_()
    assert list(d.to_frame().columns) == ["<b>x</b>", "probability", (0, 1), "probability_"]
    assert d.marginal((0, 1)).map() == {(0, 1): (2, 3)}


def test_indexing_gives_the_probability_of_a_joint_state():
    d = ql.Distribution({"a": [(0, 1), "x"], "b": [0, 1]}, [[1, 2], [3, 4]])
    assert (d["x", 0], d.marginal(["a"])[0, 1]) == pytest.approx((0.3, 0.3))
    with pytest.raises(ValueError, match="each of 'a', 'b'"):
        d["x"]
