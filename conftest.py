"""Settings for the tests and for the examples in docstrings."""

import gc
import os
from importlib.util import find_spec

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

os.environ.setdefault("MPLBACKEND", "agg")
gc.set_threshold(50_000)  # At the default, a tenth of the time spent compiling goes to collection.

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=60,
    suppress_health_check=list(HealthCheck),
)  # fmt: skip
settings.load_profile("seeded")

collect_ignore = [] if find_spec("torch") else ["skxmlc/neural"]


@pytest.fixture(autouse=True)
def seed_numpy():
    """Make a test repeat even where it leaves an estimator's `random_state` at None."""
    np.random.seed(0)  # noqa: NPY002
