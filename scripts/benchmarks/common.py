"""Data sets and timing shared by the benchmarks."""

import os
import platform
import resource
import subprocess
import sys
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.stats import gmean
from sklearn.datasets import load_svmlight_file
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import StandardScaler

DATA = Path(os.environ.get("KERNELBENCH_DATA", Path(__file__).parents[3] / "shared" / "data"))
CLASSIFICATION = {"heart_scale", "svmguide1", "spambase", "magic04", "letter", "a9a"}
_SPACED = {"sep": r"\s+", "header": None}
_TABLES: dict[str, tuple[str, dict[str, Any], int]] = {
    "airfoil": ("airfoil_self_noise.dat", _SPACED, -1),
    "casp": ("CASP.csv", {}, 0),
    "concrete": ("Concrete_Data.xls", {}, -1),
    "energy": ("ENB2012_data.xlsx", {"usecols": range(9)}, -1),
    "kin40k": ("kin40k.csv.gz", {"header": None}, -1),
    "kin8nm": ("kin8nm.txt", _SPACED, -1),
    "letter": ("letter-recognition.data", {"header": None}, 0),
    "magic04": ("magic04.data", {"header": None}, -1),
    "pol": ("pol.csv.gz", {"header": None}, -1),
    "power_plant": ("power_plant.txt", _SPACED, -1),
    "red_wine": ("winequality-red.csv", {"sep": ";"}, -1),
    "spambase": ("spambase.data", {"header": None}, -1),
    "yacht": ("yacht_hydrodynamics.data", _SPACED, -1),
}


def load(name: str) -> tuple[NDArray, NDArray]:
    """A data set's inputs and target, as they are in the file."""
    if name not in _TABLES:
        X, y = load_svmlight_file(str(DATA / name))
        return X.toarray(), y
    file, options, target = _TABLES[name]
    if ".xls" in file:
        table = pd.read_excel(DATA / file, engine="calamine", **options).dropna()
    else:
        table = pd.read_csv(DATA / file, **options)
    y = table.pop(table.columns[target]).to_numpy()
    return table.to_numpy(float), y


def standardised_split(name: str, train_size: float = 0.8) -> list[NDArray]:
    """X_train, X_test, y_train, y_test, standardised unless the file comes scaled."""
    X, y = load(name)
    X, X_test, y, y_test = train_test_split(X, y, train_size=train_size, random_state=0)
    if name not in ("heart_scale", "a9a"):
        scaler = StandardScaler().fit(X)
        X, X_test = scaler.transform(X), scaler.transform(X_test)
    if name not in CLASSIFICATION:
        y, y_test = (y - y.mean()) / y.std(), (y_test - y.mean()) / y.std()
    return [np.ascontiguousarray(part) for part in (X, X_test, y, y_test)]


def timed(
    call: Callable[..., Any], *arguments: Any, seconds: float = 1.0, pause: float = 0.15
) -> tuple[float, Any]:
    """The best time of up to five calls in about so many ``seconds``, and the last result."""
    time.sleep(pause)  # The previous library's idle threads spin for a while.
    times: list[float] = []
    # A first call pays for memory that the system has to find, so it is alone only if it is long.
    while len(times) < 5 and sum(times) < seconds * (3 if len(times) == 1 else 1):
        start = time.perf_counter()
        result = call(*arguments)
        times.append(time.perf_counter() - start)
    return min(times), result


def print_header(*columns: str) -> None:
    print(f"\n{platform.machine()}, {os.cpu_count()} cores\n")
    print_row(*columns)
    print("|" + "---|" * len(columns))


def print_row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def print_ratios(label: str, ratios: Iterable[float]) -> None:
    values = list(ratios)
    print(f"{label}: geometric mean {gmean(values):.1f}x, worst {min(values):.2f}x")


def peak_gigabytes() -> float:
    """The most memory that this process has held (Linux)."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


def run_parts(parts: dict[str, Callable[..., None]]) -> None:
    """Run ``script.py PART [ARGUMENT ...]``; with no part, each in a process of its own."""
    if len(sys.argv) > 1:
        parts[sys.argv[1]](*sys.argv[2:])
        return
    for name in parts:
        subprocess.run([sys.executable, sys.argv[0], name], check=True)
