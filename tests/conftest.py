import os
import signal
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "qbmlab",
    derandomize=True,
    deadline=None,
    max_examples=40,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("qbmlab")
# A shell starts background jobs with SIGINT ignored, and the tests of interrupts would then never end.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def reference():
    """The folder of public files with known answers."""
    if not os.environ.get("QBMLAB_REFERENCE"):
        pytest.skip("QBMLAB_REFERENCE is not set")
    return Path(os.environ["QBMLAB_REFERENCE"])
