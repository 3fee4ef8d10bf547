import dimod
import pytest

import qbmlab as ql
from tests.benchmark.test_sticker import synthetic
from tests.oracles import THREE, glass, probabilities


def ends(control):
    if hasattr(control, "options"):
        return [option[1] if isinstance(option, tuple) else option for option in control.options]
    return [10**control.min, 10**control.max] if hasattr(control, "base") else [control.min, control.max]


PANELS = {
    "budget": lambda: ql.panels.budget(ql.window_sticker(synthetic({1: 0.4, 2: 0.5}, instances=3), seed=0)),
    "anneal": lambda: ql.panels.anneal(0.3 * THREE),
    "circuits": lambda: ql.panels.thermalization(THREE),
    "qbm": lambda: ql.panels.qbm(num_qubits=4),
    "network": lambda: ql.panels.network(ql.MarkovNetwork.from_bqm(THREE)),
    "gibbs": lambda: ql.panels.gibbs(THREE.binary, seed=0),
    "gibbs, 10 spins": lambda: ql.panels.gibbs(glass(10), seed=0),
}


@pytest.mark.parametrize("make", PANELS.values(), ids=list(PANELS))
def test_every_control_moves_the_figure_at_both_ends(make):
    panel = make()
    for name, control in (panel.controls | panel.clamps).items():
        start, seen = control.value, set()
        for value in ends(control):
            control.value = value
            assert panel.error is None, (name, value)
            seen.add(panel.figure.to_json())
        assert len(seen) > 1, name
        control.value = start


def test_the_gibbs_panel_shows_the_state_that_its_controls_describe():
    panel = ql.panels.gibbs(THREE, seed=0)
    panel.controls["temperature"].value, panel.controls["gamma"].value = 2.0, 1.0
    panel.controls["samples"].value, panel.clamps["a"].value = 100_000, -1
    rest = THREE.copy()
    rest.fix_variable("a", -1)
    law = [p for _, p in sorted(probabilities(rest, 0.5, 1.0).items())]
    exact, sampled = panel.figure.data
    assert exact.y == pytest.approx(law) and sampled.y == pytest.approx(law, abs=0.01)
    panel.clamps["b"].value = panel.clamps["c"].value = 1
    assert panel.error is None and exact.y == (1,)


def test_an_error_in_a_callback_is_shown_as_text(monkeypatch):
    panel = ql.panels.gibbs(dimod.BQM({"<b>x</b>": 1}, {}, 0, "SPIN"))

    def fail(*_):
        raise ValueError("<script>")

    monkeypatch.setattr("qbmlab.panels.gibbs_view.gibbs_distribution", fail)
    panel.controls["gamma"].value = 1
    assert "ValueError: &lt;script&gt;" in panel.status.value
    assert not panel.clamps["<b>x</b>"].description_allow_html


def test_the_network_panel_colours_nodes_and_reports_impossible_clamps():
    states = {"<b>": ["x", "y"], "c": ["x", "y", "z"]}
    panel = ql.panels.network(ql.MarkovNetwork(states, [(["<b>", "c"], [[1, 0, 4], [0, 9, 16]])]))
    panel.controls["temperature"].value = 2
    nodes = panel.figure.data[1]
    assert nodes.marker.color == pytest.approx([0.7, 0.6]) and "&lt;b&gt;" in nodes.text[0]
    panel.clamps["<b>"].value = "x"
    assert nodes.marker.color == pytest.approx([0, 2 / 3]) and nodes.marker.symbol == ("square", "circle")
    panel.clamps["c"].value = "y"
    assert "impossible" in panel.status.value


def test_the_network_panel_samples_a_wide_network():
    panel = ql.panels.network(ql.MarkovNetwork.from_bqm(glass(45), 0.05), seed=0)
    assert "Gibbs samples" in panel.status.value


def test_the_training_curve_follows_a_fit_to_its_end():
    curve = ql.panels.training_curve()
    model = ql.QBM().fit([[0, 0], [1, 1], [1, 0], [1, 1]], callback=curve)
    assert curve.error is None and curve.figure.data[0].y == tuple(model.history_["loss"])
