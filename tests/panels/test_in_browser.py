import os

import pytest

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
