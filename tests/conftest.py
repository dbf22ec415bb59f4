import os
from pathlib import Path

import matplotlib
import numpy as np
import pandas as pd
import pytest
from hypothesis import settings

matplotlib.use("agg")
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")

DATA = Path(os.environ.get("KERNELBENCH_DATA", Path(__file__).parents[2] / "shared" / "data"))


@pytest.fixture(scope="session")
def data():
    """The folder of public data sets."""
    if not DATA.is_dir():
        reason = f"the public data sets are not in {DATA}; set KERNELBENCH_DATA"
        (pytest.fail if os.environ.get("KERNELBENCH_REQUIRE_DATA") else pytest.skip)(reason)
    return DATA


@pytest.fixture
def reference():
    def read(name):
        table = pd.read_csv(Path(__file__).parent / "reference" / f"{name}.csv")
        return table.iloc[:, :-1], table.iloc[:, -1]

    return read


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def wave(rng):
    X = rng.normal(size=(80, 2))
    return X, np.sin(2 * X[:, 0]) + 0.3 * X[:, 1] + rng.normal(0, 0.1, 80)
