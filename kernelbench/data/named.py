"""Public data sets by name, each with its own target, inputs and order."""

import os
from collections.abc import Callable
from pathlib import Path

import pandas as pd
import pooch

from kernelbench.data.tables import read_table

UCI = "https://archive.ics.uci.edu/ml/machine-learning-databases"
AIRFOIL_SHA256 = "74c75fd71783f1e6b71f8a622b993dc592897a97cd689c5090a07147a1b097b3"
_AIRFOIL_COLUMNS = [
    *("frequency (Hz)", "angle of attack (deg)", "chord (m)", "velocity (m/s)"),
    *("displacement thickness (m)", "sound pressure (dB)"),
]
_ISTANBUL_COLUMNS = ["date", "ISE", "ISE_USD", "SP", "DAX", "FTSE", "NIKKEI", "BOVESPA", "EU", "EM"]


def load_airfoil() -> pd.DataFrame:
    """NASA's airfoil self-noise measurements: 1,503 rows, with the target last.

    Brooks, Pope and Marcolini; UCI Machine Learning Repository, CC BY 4.0.

    Returns
    -------
    DataFrame of shape (1503, 6)
    """
    return _load("00291/airfoil_self_noise.dat", AIRFOIL_SHA256, 1503, _AIRFOIL_COLUMNS)


def load_istanbul() -> pd.DataFrame:
    """Daily returns of the Istanbul stock exchange and seven other indexes: 536 rows.

    ``ISE`` is the target, in lira. ``ISE_USD`` is the same in dollars, so leave it out of the
    inputs. Akbilgic; UCI Machine Learning Repository.

    Returns
    -------
    DataFrame of shape (536, 10)
    """
    return _load("00247/data_akbilgic.xlsx", None, 536, _ISTANBUL_COLUMNS)


def load_diabetes() -> pd.DataFrame:
    """scikit-learn's bundled diabetes data: 442 rows, unscaled, with the target last.

    Efron, Hastie, Johnstone and Tibshirani.

    Returns
    -------
    DataFrame of shape (442, 11)
    """
    import sklearn.datasets  # Slow to import.

    table = sklearn.datasets.load_diabetes(as_frame=True, scaled=False).frame
    return table.rename(columns={"target": "progression"})


#: Name to loader, and the usual target followed by any columns that are the same quantity.
NAMED: dict[str, tuple[Callable[[], pd.DataFrame], list[str]]] = {
    "airfoil": (load_airfoil, _AIRFOIL_COLUMNS[-1:]),
    "diabetes": (load_diabetes, ["progression"]),
    "istanbul": (load_istanbul, ["ISE", "ISE_USD"]),
}


def _load(address: str, sha256: str | None, n_rows: int, columns: list[str]) -> pd.DataFrame:
    name, cache = Path(address).name, Path(pooch.os_cache("kernelbench"))
    folders = [Path(own).expanduser()] if (own := os.environ.get("KERNELBENCH_DATA")) else []
    found = [folder / name for folder in [*folders, cache] if (folder / name).is_file()]
    path = found[0] if found else _download(f"{UCI}/{address}", sha256, cache, name)
    try:
        table = read_table(path)
        if table.shape != (n_rows, len(columns)) or table.isna().any(axis=None):
            raise ValueError(
                f"{path} is not the published {name}, which is a full table of {n_rows} rows and "
                f"{len(columns)} columns; it has {table.shape[0]} and {table.shape[1]}"
            )
    except ValueError:
        if not found:
            path.unlink()  # A bad download must not stay in the cache.
        raise
    table.attrs = {}
    return table.set_axis(columns, axis=1)


def _download(url: str, sha256: str | None, cache: Path, name: str) -> Path:
    try:
        return Path(pooch.retrieve(url, sha256, fname=name, path=cache))
    except (OSError, ValueError) as error:
        cause = "its checksum is wrong" if "hash" in str(error) else type(error).__name__
        raise FileNotFoundError(
            f"Could not download {name} ({cause}). Get it from {url} and put it in {cache}, "
            "or in a folder named by the environment variable KERNELBENCH_DATA."
        ) from error
