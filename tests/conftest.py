import os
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


@pytest.fixture(scope="session")
def reference():
    """The folder of public files with known answers."""
    if not os.environ.get("QBMLAB_REFERENCE"):
        pytest.skip("QBMLAB_REFERENCE is not set")
    return Path(os.environ["QBMLAB_REFERENCE"])
