import dimod
import numpy as np
import pytest

import qbmlab as ql
from tests.oracles import THREE, glass, probabilities


def test_bars_are_matched_by_state():
    exact = ql.gibbs_state(THREE).distribution
    samples = dimod.SampleSet.from_samples(([[-1, 1, -1]], ["c", "a", "b"]), "SPIN", 0, sort_labels=False)
    first, second = ql.plot.distribution({"exact": exact, "one": samples}).data
    place = second.y.index(1)
    assert first.x[place].replace("\N{THIN SPACE}", "") == "+−−"
    assert first.y[place] == pytest.approx(probabilities(THREE, 1)[1, -1, -1])


def test_a_large_distribution_shows_its_likeliest_states():
    bars = ql.plot.distribution(ql.gibbs_state(glass(10)).distribution, top=5).data[0]
    assert bars.y == pytest.approx(sorted(probabilities(glass(10), 1).values(), reverse=True)[:5])


def test_energy_levels_count_degeneracy():
    bars = ql.plot.energy_levels(THREE, ql.gibbs_state(THREE, 0).distribution).data[0]
    assert bars.x[1] == "-2<br>g=3" and 8 * bars.y == pytest.approx([1, 3, 1, 1, 2])
    binned = ql.plot.energy_levels(glass(10), ql.gibbs_state(glass(10)).distribution).data[0]
    assert len(binned.x) == 40 and binned.x @ binned.y == pytest.approx(ql.gibbs_state(glass(10)).energy, abs=0.6)


def test_labels_are_shown_as_text():
    d = ql.Distribution({"<b>x</b>": ["<script>", "$y$"]}, [1, 2])
    figures = [
        ql.plot.distribution({"<i>": d}, title="<a>"),
        ql.plot.curves([0], {"<i>": [1]}, x_title="<b>"),
    ]
    shown = str(ql.plot.beside(*figures).to_dict())
    assert "&lt;script&gt;" in shown and not any(raw in shown for raw in ("<b>", "<i>", "<a>", "<script>", "$y$"))


def test_curves_carry_errors_and_share_colours_side_by_side():
    left = ql.plot.curves([1, 2], {"a": [ql.Estimate(1, 0.1), 2], "b": 3})
    row = ql.plot.beside(left, ql.plot.curves([1, 2], {"b": np.ones(2)}), ql.plot.matrix(np.eye(2)))
    assert row.data[0].error_y.array == (0.1, 0) and row.data[1].y == (3, 3)
    assert row.data[1].line.color == row.data[2].line.color != row.data[0].line.color


def test_marginals_are_stacked_by_variable():
    net = ql.MarkovNetwork({"<b>": ["no", "yes"], "size": 3}, [(["<b>"], [1, 3])])
    first, _, third = ql.plot.distribution(net.marginals({"size": None})).data
    assert first.y == ("&lt;b&gt;", "size") and first.x == pytest.approx([1 / 4, 1 / 3]) and third.y == ("size",)


def test_the_state_grid_names_each_variable_under_the_likeliest_states():
    bqm = glass(6).relabel_variables({0: "<b>"}, inplace=False)
    figure = ql.plot.state_grid(ql.gibbs_distribution(bqm), top=5)
    bars, cells = figure.data
    likeliest = sorted(probabilities(bqm, 1).items(), key=lambda pair: -pair[1])[:5]
    assert bars.y == pytest.approx([chance for _, chance in likeliest])
    assert np.transpose(cells.text).tolist() == [["−+"[spin > 0] for spin in state] for state, _ in likeliest]
    assert figure.layout.yaxis2.ticktext == ("&lt;b&gt;", *"12345")


def test_error_bars_stay_between_0_and_1():
    drawn = ql.gibbs_distribution(THREE, 20).sample(10, seed=0)
    for figure in (ql.plot.distribution(drawn), ql.plot.state_grid(drawn), ql.plot.energy_levels(THREE, drawn)):
        heights, errors = np.array(figure.data[0].y), figure.data[0].error_y
        assert errors.visible and (heights - errors.arrayminus).min() == 0 and (heights + errors.array).max() == 1


def test_heat_maps_have_a_colour_scale_beside_them():
    row = ql.plot.beside(ql.plot.matrix(np.eye(2)), ql.plot.images({"a": [[[0, 0.5]]]}))
    for heat, axis in zip(row.data, (row.layout.xaxis, row.layout.xaxis2), strict=True):
        assert heat.showscale is not False and heat.colorbar.x == axis.domain[1] < 1
