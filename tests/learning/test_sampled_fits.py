"""Fits beyond exact sizes, against the laws that made their rows."""

import warnings

import dimod
import networkx as nx
import numpy as np
import pandas as pd
import pytest
from sklearn.exceptions import ConvergenceWarning

import qbmlab as ql
from qbmlab.learning.observations import Observations
from tests.learning.references import clusters, divergence, modes, nearest_shares

RESTRICTED = {"graph": "restricted", "gamma": 0, "random_state": 0}


@pytest.mark.parametrize(
    ("shares", "columns", "settings"),
    [
        ([0.7, 0.2, 0.1], 100, {"n_hidden": 12, "graph": "restricted", "gamma": 0}),
        ([0.7, 0.2, 0.1], 100, {"gamma": 0}),
        ([0.4, 0.25, 0.15, 0.1, 0.06, 0.04], 60, {"n_hidden": 12, "graph": "full", "gamma": 0}),
        ([0.5, 0.3, 0.2], 20, {"n_hidden": 12, "graph": "restricted"}),
        ([0.8, 0.2], 40, {"n_hidden": 12, "graph": "semi-restricted", "gamma": 1.0, "train_gamma": "none"}),
    ],
)
def test_clusters_keep_their_shares(shares, columns, settings):
    rows, centres = clusters(shares, columns, 2000)
    model = ql.QBM(random_state=0, **settings).fit(rows)
    assert nearest_shares(model.sample(8000), centres) == pytest.approx(nearest_shares(rows, centres), abs=0.03)


@pytest.mark.parametrize(("gamma", "train_gamma"), [(0.5, "shared"), (2.0, "shared"), (2.0, "each")])
def test_gamma_is_found_from_shots_of_a_ring(gamma, train_gamma):
    ring = dimod.BQM({}, dict.fromkeys(nx.cycle_graph(32).edges, -1), 0, "SPIN")
    shots = ql.BoltzmannSampler().sample(ring, gamma=1.5, num_reads=10_000, seed=5)
    rows = pd.DataFrame(shots.record.sample, columns=list(shots.variables))
    model = ql.QBM(graph=nx.cycle_graph(32), gamma=gamma, train_gamma=train_gamma, random_state=0).fit(rows)
    assert model.converged_
    assert np.mean(list(model.gamma_.values())) == pytest.approx(1.5, abs=0.12)  # the shots leave about ±0.04


def test_a_gamma_that_does_not_help_leaves_the_classical_fit():
    rows = np.random.default_rng(0).random((600, 14)) < np.linspace(0.1, 0.6, 14)
    quantum, classical = (ql.QBM(gamma=gamma, engine="worldlines", random_state=0).fit(rows) for gamma in (2, 0))
    assert quantum.history_["gamma"].max() > 0 and not any(quantum.gamma_.values())
    assert quantum.bqm_ == classical.bqm_


@pytest.mark.parametrize("seed", range(3))
def test_an_exact_quantum_fit_is_no_worse_than_the_classical_one(seed):
    states, weights = modes(np.random.default_rng(0).choice([-1, 1], (6, 6)))
    quantum, classical = (
        divergence(
            ql.QBM(2, gamma=gamma, max_iter=60, random_state=seed).fit(states, sample_weight=weights), states, weights
        )
        for gamma in (2, 0)
    )
    assert quantum <= classical + 1e-9


def test_the_chosen_penalty_predicts_better_than_a_far_weaker_or_stronger_one():
    train, test = np.split(clusters([0.5, 0.3, 0.2], 40, 2300)[0], [300])
    chosen = ql.QBM(gamma=0, random_state=0).fit(train)
    for ratio in (1 / 20, 20):
        assert chosen.score(test) > ql.QBM(gamma=0, l2=ratio * chosen.l2_, random_state=0).fit(train).score(test) + 0.1


def test_held_out_rows_are_fitted_in_the_end():
    """Independent columns take their rows' means, which a seventh of these few rows would move by about 0.04."""
    rows = np.random.default_rng(0).random((100, 40)) < 0.5
    model = ql.QBM(graph=nx.path_graph(40), l2=100, engine="worldlines", gamma=0, random_state=0).fit(rows)
    assert model.history_["held_out"].iloc[:-1].notna().all()
    means = -np.tanh([model.bqm_.linear[column] for column in range(40)])
    assert np.std(means - (2 * rows.mean(axis=0) - 1)) < 0.012


def test_a_whole_distribution_is_fitted_as_it_is():
    states, weights = modes(np.random.default_rng(0).choice([-1, 1], (3, 6)))
    model = ql.QBM(gamma=0, engine="worldlines", random_state=0).fit(states, sample_weight=weights)
    exact = ql.QBM(gamma=0).fit(states, sample_weight=weights)
    assert model.l2_ == 0 and model.history_["held_out"].isna().all()
    assert divergence(model, states, weights) < divergence(exact, states, weights) + 0.001


@pytest.mark.parametrize("weights", [np.full(200, 2), np.arange(200) % 5 + 1.0, np.linspace(0.5, 2, 200) ** np.pi])
def test_the_scale_of_the_weights_changes_nothing(weights):
    rows = clusters([0.5, 0.5], 40, 200)[0]
    whole, normalised = (
        ql.QBM(gamma=0, max_iter=40, random_state=0).fit(rows, sample_weight=w)
        for w in (weights, np.float32(weights / weights.sum()))
    )
    assert whole.l2_ == pytest.approx(normalised.l2_, rel=1e-5) and whole.l2_ > 0


@pytest.mark.parametrize("weights", [np.full(300, 5.0), np.resize([0.7, 1.3], 300)])
def test_rows_whose_weights_are_no_counts_are_held_out_whole(weights):
    spins = np.random.default_rng(0).choice(np.int8([-1, 1]), (300, 40))
    split = Observations(spins, weights).split(1000, np.random.default_rng(0))
    assert len(split.kept.rows) + len(split.held_out.rows) == 300


def test_counts_are_held_out_one_observation_at_a_time():
    split = Observations(np.int8([[1, 1], [1, -1]]), np.array([9000.0, 1000.0])).split(1000, np.random.default_rng(0))
    assert split.held_out.weights == pytest.approx(split.kept.weights, abs=0.04) and 0.08 < split.share < 0.12


@pytest.mark.parametrize("engine", ["exact", "worldlines"])
def test_a_fit_that_is_cut_short_says_so(engine):
    rows = clusters([0.5, 0.3, 0.2], 12, 500)[0]
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        assert not ql.QBM(3, engine=engine, max_iter=20, **RESTRICTED).fit(rows).converged_
    with warnings.catch_warnings(action="error"):
        assert ql.QBM(3, engine=engine, **RESTRICTED).fit(rows).converged_


def test_no_learning_rate_makes_a_fit_run_away():
    rows = clusters([0.7, 0.2, 0.1], 60, 1000)[0]
    usual, wild = (
        ql.QBM(8, learning_rate=rate, max_iter=400, **RESTRICTED).fit(rows).score(rows) for rate in (None, 100)
    )
    assert wild > usual - 2


@pytest.mark.parametrize("max_iter", [100, 400])
def test_a_short_quantum_fit_does_not_overshoot(max_iter):
    """The curvature of strongly coupled qubits is above its estimate."""
    rows = clusters([0.6, 0.3, 0.1], 9, 1000)[0]
    model = ql.QBM(train_gamma="none", engine="worldlines", max_iter=max_iter, random_state=0).fit(rows)
    assert model.score(rows) > ql.QBM(train_gamma="none").fit(rows).score(rows) - 0.1
    assert model.history_["loss"].idxmax() == 0


def test_a_warm_start_moves_to_new_rows():
    (old, _), (new, _) = (clusters([0.6, 0.4], 30, 500, seed) for seed in (0, 1))
    model = ql.QBM(6, warm_start=True, **RESTRICTED).fit(old)
    assert model.fit(new).score(new) > ql.QBM(6, **RESTRICTED).fit(new).score(new) - 0.5


def test_a_warm_start_chooses_its_penalty_anew():
    train, test = np.split(clusters([0.5, 0.3, 0.2], 40, 2300)[0], [300])
    noise = np.random.default_rng(0).random(train.shape) < 0.5
    model = ql.QBM(gamma=0, warm_start=True, random_state=0).fit(noise)
    assert model.fit(train).score(test) > ql.QBM(gamma=0, random_state=0).fit(train).score(test) - 0.15


def test_a_warm_start_with_gamma_meets_its_classical_rival():
    rows = np.random.default_rng(0).random((600, 14)) < np.linspace(0.1, 0.6, 14)
    model = ql.QBM(train_gamma="none", engine="worldlines", max_iter=50, warm_start=True, random_state=0).fit(rows)
    model.set_params(train_gamma="shared", max_iter=4000).fit(rows)
    assert model.history_["gamma"].iloc[0] == 2 and (model.history_["gamma"] == 0).any()
    assert (
        model.score(rows[:100])
        > ql.QBM(gamma=0, engine="worldlines", random_state=0).fit(rows).score(rows[:100]) - 0.15
    )


@pytest.mark.parametrize("engine", ["exact", "worldlines"])
def test_a_gamma_that_comes_to_be_shared_is_shared(engine):
    rows = clusters([0.5, 0.5], 6, 200)[0]
    model = ql.QBM(train_gamma="each", engine=engine, max_iter=20, warm_start=True, random_state=0).fit(rows)
    assert np.ptp(list(model.gamma_.values())) > 0.001
    assert np.ptp(list(model.set_params(train_gamma="shared").fit(rows).gamma_.values())) < 1e-9


@pytest.mark.parametrize("max_iter", [2, 60])
def test_a_short_warm_start_keeps_a_classical_fit_and_its_budget(max_iter):
    rows = clusters([0.5, 0.5], 6, 200)[0]
    model = ql.QBM(gamma=0, l2=0.001, warm_start=True).fit(rows)
    score, steps = model.score(rows), model.n_iter_
    model.set_params(gamma=2, max_iter=max_iter).fit(rows)
    assert model.score(rows) > score - 0.01 and model.n_iter_ <= steps + max_iter


@pytest.mark.parametrize("rows", [np.ones((100, 30)), np.eye(30)[:1]])
def test_a_fit_of_rows_that_never_vary_converges(rows):
    assert ql.QBM(4, engine="worldlines", **RESTRICTED).fit(rows).converged_


def test_a_fit_is_the_same_on_one_thread():
    rows = clusters([0.5, 0.5], 60, 500)[0]
    model = ql.QBM(16, max_iter=150, **RESTRICTED)
    usual = model.fit(rows).bqm_
    with ql.threads(1):
        assert model.fit(rows).bqm_ == usual


@pytest.mark.parametrize(("columns", "settings"), [(30, RESTRICTED), (6, {"random_state": 0})])
@pytest.mark.parametrize("size", [1, 10, 200])
def test_partial_fits_do_not_undo_a_fit(columns, settings, size, tmp_path):
    rows, more, test = np.split(clusters([0.6, 0.3, 0.1], columns, 4000)[0], [2000, 3000])
    ql.QBM(3, **settings).fit(rows).save(tmp_path / "model")
    model = ql.QBM.load(tmp_path / "model")
    before = model.score(test)
    for part in np.split(more, len(more) // size)[:30]:
        assert model.partial_fit(part).score(test) > before - 0.15


def test_a_partial_fit_goes_on_from_the_fitted_penalty():
    rows = np.random.default_rng(0).integers(2, size=(110, 30))
    model = ql.QBM(4, **RESTRICTED).fit(rows[:100])
    fitted = model.l2_
    assert fitted > 0.05 and model.partial_fit(rows[100:]).l2_ == pytest.approx(16 / (16 / fitted + 10))


def test_a_partial_fit_leaves_out_rows_without_weight():
    rows = clusters([0.5, 0.5], 30, 5000)[0]
    weights = np.arange(5000) < 3
    weighted, plain = ql.QBM(4, **RESTRICTED), ql.QBM(4, **RESTRICTED)
    assert weighted.partial_fit(rows, sample_weight=weights).bqm_ == plain.partial_fit(rows[:3]).bqm_


@pytest.mark.parametrize("size", [10, 500])
def test_partial_fits_come_near_a_whole_fit(size):
    rows, test = np.split(clusters([0.6, 0.3, 0.1], 30, 3000)[0], [2000])
    model = ql.QBM(6, **RESTRICTED)
    for part in np.split(rows, len(rows) // size) * 10:
        model.partial_fit(part)
    assert model.score(test) > ql.QBM(6, **RESTRICTED).fit(rows).score(test) - 0.6


@pytest.mark.parametrize(
    ("name", "hidden", "least"), [("plants", 128, -12.70), ("jester", 128, -51.75), ("bbc", 64, -237.5)]
)
def test_the_public_sets(reference, name, hidden, least):
    train, test = (pd.read_csv(reference / f"data/{name}.{part}.data.gz", header=None) for part in ("train", "test"))
    assert ql.QBM(hidden, **RESTRICTED).fit(train).score(test) > least


def test_hidden_units_add_to_a_full_graph(reference):
    train, test = (pd.read_csv(reference / f"data/plants.{part}.data.gz", header=None) for part in ("train", "test"))
    none, some = (ql.QBM(hidden, gamma=0, random_state=0).fit(train).score(test[:200]) for hidden in (0, 32))
    assert some > none + 0.4
