"""Networks as other programs write them, against those programs' own answers."""

import gzip
import warnings

import numpy as np
import pytest

import qbmlab as ql
from tests.inference.test_files import BIF, UAI

with warnings.catch_warnings(action="ignore"):
    import pyagrum
    from pgmpy.factors.discrete import TabularCPD
    from pgmpy.inference import VariableElimination
    from pgmpy.models import DiscreteBayesianNetwork
    from pgmpy.readwrite import UAIWriter


def flat(marginals):
    return marginals.to_frame()["probability"].to_numpy()


def some_families(rng, size=6):
    """Each variable's number of states, which ascend as pgmpy numbers them, and its parents in a random order."""
    sizes, order = np.sort(rng.integers(2, 5, size)).tolist(), rng.permutation(size).tolist()
    return sizes, {child: rng.permutation(order[:k])[:3].astype(int).tolist() for k, child in enumerate(order)}


@pytest.mark.parametrize("seed", range(4))
def test_a_bayesian_network_from_pgmpy(tmp_path, seed):
    rng, path = np.random.default_rng(seed), tmp_path / "net.uai"
    sizes, parents = some_families(rng)
    model = DiscreteBayesianNetwork([(f"v{p}", f"v{child}") for child in parents for p in parents[child]])
    for child, own in parents.items():
        cards = [sizes[p] for p in own]
        table = rng.dirichlet(np.ones(sizes[child]), int(np.prod(cards))).T
        model.add_cpds(TabularCPD(f"v{child}", sizes[child], table, [f"v{p}" for p in own], cards))
    path.write_text(str(UAIWriter(model)))
    theirs = np.concatenate([VariableElimination(model).query([f"v{k}"]).values for k in range(len(sizes))])
    for table_order in (None, "pgmpy"):
        assert flat(ql.read_network(path, table_order=table_order).marginals()) == pytest.approx(theirs)
    assert flat(ql.read_network(path, table_order="specification").marginals()) != pytest.approx(theirs, abs=0.01)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("is_bayes", [True, False])
def test_a_network_from_pyagrum(tmp_path, seed, is_bayes):
    sizes, parents = some_families(np.random.default_rng(seed))
    pyagrum.initRandom(seed + 1)
    model = pyagrum.BayesNet() if is_bayes else pyagrum.MarkovRandomField()
    for k, size in enumerate(sizes):
        model.add(pyagrum.RangeVariable(f"v{k}", "", 0, size - 1))
    for child, own in parents.items():
        if is_bayes:
            model.addArcs([(parent, child) for parent in own])
            model.generateCPT(child)
        else:
            model.addFactor([f"v{k}" for k in (*own, child)]).random()
    path = tmp_path / "net.uai"
    (pyagrum.saveBN if is_bayes else pyagrum.saveMRF)(model, str(path))
    engine = (pyagrum.LazyPropagation if is_bayes else pyagrum.ShaferShenoyMRFInference)(model)
    theirs = np.concatenate([engine.posterior(k).toarray() for k in range(len(sizes))])
    for table_order in (None, "pyagrum"):
        assert flat(ql.read_network(path, table_order=table_order).marginals()) == pytest.approx(theirs, abs=1e-5)
    assert flat(ql.read_network(path, table_order="specification").marginals()) != pytest.approx(theirs, abs=1e-3)


def test_a_name_after_every_scope_in_another_hand_is_refused_only_if_the_order_matters(tmp_path):
    path = tmp_path / "net.uai"
    text = "BAYES\n3\n2 2 2\n3\n1 0 # a\n1 1 # b\n3 0 1 2 # c\n2 .9 .1\n2 .2 .8\n8 .5 .5 {} .7 .3\n"
    path.write_text(text.format("0 1 0 1"))
    assert ql.read_network(path).marginals()[2].to_array()[0] == pytest.approx(0.146)
    path.write_text(text.format("0 1 1 0"))
    described = tmp_path / "described.uai"
    described.write_text(path.read_text().replace(" # ", "   # P(").replace("P(c", "P(c | a, b"))
    assert ql.read_network(described).marginals()[2].to_array()[0] == pytest.approx(0.166)
    with pytest.raises(ValueError, match="line 5: .*table_order='pyagrum' or 'specification'"):
        ql.read_network(path)
    assert ql.read_network(path, table_order="specification").marginals()[2].to_array()[0] == pytest.approx(0.166)


@pytest.mark.parametrize(
    ("name", "event", "chance"),
    [
        ("written_by_pgmpy.uai", {1: 0}, 0.41),
        ("written_by_pyagrum.uai", {1: 0}, 0.237),
        ("interval_states.bif", {"cured": "yes"}, 0.625),
        ("interval_states.bif", {"dose": "(1.5_3]"}, 0.75),
        ("interval_states_with_commas.bif", {"cured": "yes"}, 0.625),
        ("interval_states_with_commas.bif", {"dose": "(0.999, 20.0]"}, 0.25),
    ],
)
def test_the_awkward_files(reference, name, event, chance):
    net = ql.read_network(reference / "awkward" / name)
    assert net.query(list(event)).probability(event) == pytest.approx(chance)


def test_intervals_are_states_beside_numbers_that_are_states(tmp_path):
    path = tmp_path / "net.bif"
    path.write_text(
        "variable a { type discrete [2] { [-inf, 1e+03), [1e+03, inf) }; } variable b { type discrete [1] { 1 }; }\n"
        "variable c { type discrete [2] { 1, 2 }; } probability (a) { table 0.5, 0.5; } probability (b) { table 1; }\n"
        "probability (c | a, b) { ([1e+03, inf), 1) 0.1, 0.9; ([-inf, 1e+03), 1) 0.6, 0.4; }"
    )
    assert ql.read_network(path).query("c", {"a": "[1e+03, inf)"}).probability({"c": 2}) == pytest.approx(0.9)


@pytest.mark.parametrize(("text", "name"), [(UAI, "net.uai.gz"), (BIF, "NET.BIF.GZ")])
def test_a_compressed_file_is_read_and_a_cut_one_is_named(tmp_path, text, name):
    plain, packed = tmp_path / name[:-3], tmp_path / name
    plain.write_text(text)
    packed.write_bytes(gzip.compress(text.encode()))
    assert (flat(ql.read_network(packed).marginals()) == flat(ql.read_network(plain).marginals())).all()
    packed.write_bytes(packed.read_bytes()[:-12])
    with pytest.raises(ValueError, match=name):
        ql.read_network(packed)


def test_c_lines_are_comments(tmp_path):
    path = tmp_path / "net.uai"
    path.write_text("c a MARKOV 2 network\n" + UAI.replace("\n\n", "\nc 4 entries\nc\n"))
    assert ql.read_network(path).marginals()[0].to_array() == pytest.approx([0.3, 0.7])


def test_pgmpys_order_is_found_where_the_specifications_nearly_fits(tmp_path):
    path = tmp_path / "net.uai"
    path.write_text("BAYES 2  2 2  2  1 0  2 0 1  2 0.99 0.01  4 0.999 0.008 0.001 0.992")
    assert ql.read_network(path).marginals({1: 1})[0].to_array()[0] == pytest.approx(0.00099 / 0.01091)


def test_a_network_written_as_gz_reads_back(tmp_path):
    ql.MarkovNetwork({0: 2}, [([0], [1, 3])]).write_uai(tmp_path / "net.uai.gz")
    assert flat(ql.read_network(tmp_path / "net.uai.gz").marginals()) == pytest.approx([0.25, 0.75])
