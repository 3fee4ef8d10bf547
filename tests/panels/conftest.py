import os

import pytest

from tests.panels.jupyterlab import BROWSER, jupyterlab


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    if not BROWSER and not os.environ.get("QBMLAB_REQUIRE_BROWSER"):
        pytest.skip("needs Chromium or Chrome on PATH")
    with jupyterlab(tmp_path_factory.mktemp("lab")) as running:
        yield running
