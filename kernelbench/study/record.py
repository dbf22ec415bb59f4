"""What someone needs to repeat a study."""

import platform
from importlib.metadata import version
from typing import Any

from kernelbench.version import __version__

FORMAT_VERSION = 1
_PACKAGES = ("cvxopt", "gpytorch", "numba", "numpy", "pandas", "scikit-learn", "scipy", "torch")


def record(data_hash: str, n_rows: int, **settings: Any) -> dict[str, Any]:
    versions = {"kernelbench": __version__, "python": platform.python_version()}
    return {
        "format_version": FORMAT_VERSION,
        "data": {"sha256": data_hash, "rows": n_rows},
        "versions": versions | {name: version(name) for name in _PACKAGES},
        **settings,
    }
