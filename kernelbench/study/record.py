"""What someone needs to repeat a study."""

import hashlib
import platform
from importlib.metadata import version
from typing import Any

import pandas as pd

from kernelbench.models.tables.dataset import Dataset
from kernelbench.version import __version__

FORMAT_VERSION = 1
_PACKAGES = ("cvxopt", "gpytorch", "numba", "numpy", "pandas", "scikit-learn", "scipy", "torch")


def table_hash(data: Dataset) -> str:
    """SHA-256 of the names and values that the models see."""
    table = data.table.join(pd.Series(data.y, data.X.index, name="\0target"))
    cells = pd.util.hash_pandas_object(table, index=False).to_numpy().tobytes()
    return hashlib.sha256(repr(list(table)).encode() + cells).hexdigest()


def record(data_hash: str, n_rows: int, **settings: Any) -> dict[str, Any]:
    versions = {"kernelbench": __version__, "python": platform.python_version()}
    return {
        "format_version": FORMAT_VERSION,
        "data": {"sha256": data_hash, "rows": n_rows},
        "versions": versions | {name: version(name) for name in _PACKAGES},
        **settings,
    }
