import os

import nbformat
import pytest
from playwright.sync_api import expect

from tests.panels.jupyterlab import BROWSER, open_notebook

pytestmark = pytest.mark.skipif(
    not BROWSER and not os.environ.get("QBMLAB_REQUIRE_BROWSER"), reason="needs Chromium or Chrome on PATH"
)
# The heights of the exact bars as they are drawn, as shares of their total.
SHARES = """(() => {
    const bars = document.querySelector('.widget-vbox .barlayer .trace')?.querySelectorAll('.point path') ?? [];
    const heights = [...bars].map(bar => bar.getBBox().height);
    return heights.map(height => height / heights.reduce((a, b) => a + b));
})()"""


def test_the_temperature_slider_and_a_clamp_change_the_bars(tmp_path):
    with open_notebook("01_gibbs_states.ipynb", tmp_path) as page:

        def expect_bars(count, tallest):
            page.wait_for_function(f"{SHARES}.length == {count} && Math.abs(Math.max(...{SHARES}) - {tallest}) < 0.005")

        slider = page.locator(".widget-slider", has_text="temperature")
        slider.scroll_into_view_if_needed()
        expect_bars(8, 0.3249)

        track = slider.bounding_box()
        slider.locator(".noUi-handle").hover()
        page.mouse.down()
        page.mouse.move(track["x"], track["y"] + track["height"] / 2, steps=5)
        page.mouse.up()
        expect_bars(8, 1.0)

        page.locator(".widget-dropdown", has_text="clamp a").locator("select").select_option(label="−1")
        expect_bars(4, 1 / 3)
        assert page.locator("[data-mime-type='application/vnd.jupyter.stderr']").count() == 0


SETUP = """
import dimod, numpy as np, pandas as pd, qbmlab as ql
bqm = dimod.BQM({"<b>a</b>": 0.3, "b": 0.2, "c": 0.1}, {("<b>a</b>", "b"): 0.6, ("b", "c"): -0.3}, 0, "SPIN")
reads = pd.DataFrame({"instance": np.arange(600) % 3, "energy": -np.random.default_rng(0).random(600), "resource": 1})
"""
PANELS = [
    "network(ql.MarkovNetwork.from_bqm(bqm))",
    "thermalization(bqm)",
    "anneal(bqm)",
    "qbm()",
    "budget(ql.window_sticker(reads))",
]


def test_every_other_panel_redraws_when_its_first_slider_moves(tmp_path):
    cells = [nbformat.v4.new_code_cell(code) for code in (SETUP, *(f"ql.panels.{call}" for call in PANELS))]
    (tmp_path / "notebooks").mkdir()
    kernel = {"kernelspec": {"name": "python3", "display_name": "Python 3"}}
    nbformat.write(nbformat.v4.new_notebook(cells=cells, metadata=kernel), tmp_path / "notebooks/panels.ipynb")
    with open_notebook("panels.ipynb", tmp_path, theme="JupyterLab Dark") as page:
        for number in range(len(PANELS)):
            panel = page.locator(".jp-OutputArea-output.widget-vbox, .jp-OutputArea-output > .widget-vbox").nth(number)
            panel.scroll_into_view_if_needed()
            drawing = panel.locator(".cartesianlayer")
            expect(drawing.locator(".trace").first).to_be_attached(timeout=30_000)
            before, track = drawing.inner_html(), panel.locator(".noUi-base").first
            track.click(position={"x": 0.85 * track.bounding_box()["width"], "y": 2})
            page.wait_for_function(
                "([drawing, before]) => drawing.innerHTML != before", arg=[drawing.element_handle(), before]
            )
            assert "Error" not in panel.inner_text()
            panel.screenshot(path=tmp_path / f"panel_{number}.png")
        expect(page.locator(".widget-label", has_text="clamp <b>a</b>")).to_have_count(2)
