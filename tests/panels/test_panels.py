"""The kernel's side of the panels. What reaches the screen is tested in a browser."""

import json

import dimod
import ipywidgets
import numpy as np
import pytest
from hypothesis import given, strategies as st
from qiskit.quantum_info import SparsePauliOp, Statevector

import qbmlab as ql
from tests.benchmark.test_sticker import synthetic
from tests.oracles import THREE, glass, models, probabilities, thermal

PANELS = {
    "budget": lambda: ql.panels.budget(ql.window_sticker(synthetic({1: 0.4, 2: 0.5}, instances=3), seed=0)),
    "anneal": lambda: ql.panels.anneal(0.3 * THREE),
    "protocol": lambda: ql.panels.protocol(0.3 * THREE, initial_state=dict.fromkeys(THREE.variables, 1)),
    "circuits": lambda: ql.panels.thermalization(THREE),
    "qbm": lambda: ql.panels.qbm(num_qubits=4),
    "network": lambda: ql.panels.network(ql.MarkovNetwork.from_bqm(THREE)),
    "gibbs": lambda: ql.panels.gibbs(THREE.binary, seed=0),
    "gibbs, 10 spins": lambda: ql.panels.gibbs(glass(10), seed=0),
}


@pytest.mark.parametrize("make", PANELS.values(), ids=list(PANELS))
def test_every_control_changes_the_answer_at_both_ends(make):
    panel = make()
    for name, control in (panel.controls | panel.clamps).items():
        start, seen = control.value, set()
        for value in control.options if isinstance(control, ql.panels.Menu) else (control.min, control.max):
            control.value = value
            assert panel.error is None and panel.live.answer["setting"] == panel.live.setting, (name, value)
            seen.add(json.dumps(panel.live.answer | {"setting": None}, allow_nan=False))
        assert len(seen) > 1, name
        control.value = start


@given(models(), st.data())
def test_the_gibbs_panel_answers_for_its_controls_with_a_field_for_each_spin(bqm, data):
    gamma = {variable: data.draw(st.sampled_from([0, -0.4, 1])) for variable in bqm.variables}
    clamped = data.draw(st.dictionaries(st.sampled_from(list(gamma)), st.sampled_from(sorted(bqm.vartype.value))))
    panel = ql.panels.gibbs(bqm, gamma=gamma)
    panel.controls["temperature"].value, panel.controls["gamma"].value = 2, 1.5
    for variable, value in clamped.items():
        panel.clamps[variable].value = value

    rest = bqm.copy()
    rest.fix_variables(clamped)
    law = probabilities(rest, 0.5, {None: 0} | {variable: 1.5 * field for variable, field in gamma.items()})
    assert panel.result.variables == tuple(variable for variable in bqm.variables if variable not in clamped)
    for state, chance in law.items():
        assert panel.result.probability(dict(zip(rest.variables, state, strict=True))) == pytest.approx(chance)
    for variable, (_, up) in zip(bqm.variables, panel.live.answer["marginals"], strict=True):
        expected = clamped[variable] == 1 if variable in clamped else panel.result.probability({variable: 1})
        assert up == pytest.approx(float(expected))


@given(st.lists(st.text("IXYZ", min_size=5, max_size=5), min_size=1, max_size=8), st.integers(0, 4), st.booleans())
def test_clamping_an_operator_projects_it(labels, qubit, up):
    operator = SparsePauliOp(labels, np.linspace(-1, 2, len(labels)))
    panel = ql.panels.gibbs(operator, beta=0.7, gamma=0.4)
    panel.clamps[qubit].value = 1 if up else -1

    whole = (operator + SparsePauliOp.from_sparse_list([("X", [k], -0.4) for k in range(5)], 5)).to_matrix()
    kept = [state for state in range(32) if (state >> qubit & 1) != up]
    law = np.diag(thermal(whole[np.ix_(kept, kept)], 0.7)[0]).real
    assert panel.result.to_array().T.ravel()[::-1] == pytest.approx(law)
    for clamp in panel.clamps.values():
        clamp.value = 1
    assert panel.error is None and panel.result.variables == ()


@pytest.mark.parametrize("beta", [0.1, 10])
def test_twelve_qubits_are_good_to_four_digits(beta):
    shown = ql.panels.gibbs(glass(12), beta=beta, gamma=1).result.to_array()
    assert np.abs(shown - ql.gibbs_distribution(glass(12), beta, 1).to_array()).sum() < 1e-4


def test_gamma_says_why_it_is_disabled_until_enough_spins_are_clamped():
    panel = ql.panels.gibbs(SparsePauliOp("I" * 11 + "ZZZ"))
    assert "clamp 1 more" in panel.live.answer["disabled"]["gamma"]
    panel.clamps[3].value = 1
    assert not panel.live.answer["disabled"]


@pytest.mark.parametrize(("size", "gamma"), [(14, 1.0), (60, 0.0), (60, 0.5)])
def test_a_model_beyond_exact_sizes_is_sampled_under_its_clamps(size, gamma):
    fields = np.linspace(-1, 1, size)
    bqm = dimod.BQM(dict(enumerate(fields)) | {"hub": 0}, {(k, "hub"): 0.3 for k in range(size)}, 0, "SPIN")
    panel = ql.panels.gibbs(bqm.binary, beta=1, gamma=gamma, seed=0)
    panel.controls["samples"].value, panel.clamps["hub"].value = 10_000, 0
    if size > 26:
        assert {up for _, up in panel.live.answer["marginals"]} == {0, 1}
        panel.controls["shade"].value = "means"
    shown = dict(zip(panel.clamps, (up - down for down, up in panel.live.answer["marginals"]), strict=True))
    gaps = np.hypot(fields - 0.3, gamma)
    assert [shown[k] for k in range(size)] == pytest.approx(-(fields - 0.3) / gaps * np.tanh(gaps), abs=0.04)
    assert panel.result.num_samples == 10_000 and sum(panel.figure.data[0].y) == pytest.approx(1)


def test_a_failure_leaves_no_result_and_the_next_move_recovers():
    panel = ql.panels.qbm(num_qubits=2)
    panel.controls["agreement"].value = 1.5
    assert panel.result is panel.figure is None and "between 0 and 1, got 1.5" in panel.live.failure["text"]
    panel.controls["agreement"].value = 0.7
    assert panel.error is None and not panel.live.failure and set(panel.result) == {"classical", "bound", "exact"}


def test_stop_ends_the_cell_that_moved_a_control():
    def draw(panel):
        if panel["x"]:
            raise KeyboardInterrupt
        return ql.panels.Answer("fine", result=0)

    panel = ql.panels.Panel(draw, {"x": ql.panels.Slider("x", 0, 0, 1)})
    with pytest.raises(KeyboardInterrupt):
        panel.controls["x"].value = 1
    assert panel.result is None and panel.live.failure["stopped"] and not panel.live.activity


def test_an_observer_of_a_move_in_the_browser_finds_the_new_answer():
    panel, seen = ql.panels.gibbs(THREE), []
    panel.controls["temperature"].observe(lambda _: seen.append(panel.result[1, -1, -1]), "value")
    move = {"part": "controls", "key": "temperature", "position": 0.5, "serial": 1, "stops": 0}
    panel.live.set_state({"moves": [move]})
    assert seen == pytest.approx([0.947608], abs=1e-6)


def test_controls_refuse_bad_values_and_link_to_widgets():
    panel = ql.panels.gibbs(THREE)
    for control, value in [(panel.controls["temperature"], 0), (panel.controls["gamma"], "1"), (panel.clamps["a"], 0)]:
        with pytest.raises(ValueError, match=control.label):
            control.value = value
    box = ipywidgets.FloatText(1)
    ipywidgets.link((box, "value"), (panel.controls["temperature"], "value"))
    box.value = 0.5
    assert panel.result[1, -1, -1] == pytest.approx(0.947608, abs=1e-6)


def test_the_circuit_panel_keeps_a_circuit_that_gives_its_bars():
    panel = ql.panels.thermalization(THREE, beta=2)
    panel.controls["method"].value = "free_energy"
    measured = Statevector(panel.result.circuit).probabilities([2, 1, 0])[::-1]
    assert (
        panel.figure.data[1].y == pytest.approx(measured, abs=1e-9) and "system_2 is c" in panel.live.answer["listing"]
    )
    for clamp in panel.clamps.values():
        clamp.value = 1
    assert panel.error is None


def test_the_network_panel_heats_its_factors_and_marks_a_conflict():
    states = {"a": ["x", "y"], "other": 2, "c": ["x", "y", "z"]}
    panel = ql.panels.network(ql.MarkovNetwork(states, [(["a", "c"], [[1, 0, 4], [0, 9, 16]])]))
    panel.controls["temperature"].value = 2
    assert panel.live.answer["marginals"][2] == pytest.approx([0.1, 0.3, 0.6])
    panel.clamps["a"].value, panel.clamps["other"].value, panel.clamps["c"].value = "x", 0, "y"
    assert panel.error.conflict == {"a": "x", "c": "y"} and panel.live.failure["conflict"] == [0, 2]


def test_the_network_panel_samples_a_wide_network_and_shows_its_errors():
    panel = ql.panels.network(ql.MarkovNetwork.from_bqm(glass(45), 0.05), seed=0)
    assert "Gibbs samples" in panel.text and np.allclose(panel.live.answer["errors"], 0.5 / np.sqrt(500), rtol=0.1)


def test_the_training_curve_follows_a_fit_to_its_end():
    curve = ql.panels.training_curve()
    model = ql.QBM().fit([[0, 0], [1, 1], [1, 0], [1, 1]], callback=curve)
    assert curve.error is None and curve.figure.data[0].y == tuple(model.history_["loss"])


def test_empty_models_have_panels():
    assert ql.panels.gibbs(dimod.BQM("SPIN")).result.variables == ()
    assert not ql.panels.network(ql.MarkovNetwork({})).result
