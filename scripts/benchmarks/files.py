"""read_table on files at its size limit, beside pandas. Each reading has a process of its own.

Usage: python scripts/benchmarks/files.py [limit [KIND ...]]
"""

import multiprocessing
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import psutil
from common import peak_gigabytes, print_header, print_row, run_parts

from kernelbench.data.grid import SIZE_LIMIT
from kernelbench.data.tables import read_table

#: What pandas must be told, to get the same table.
HINTS: dict[str, dict[str, Any]] = {
    "integers": {},
    "floats": {},
    "wide": {},
    "mixed": {},
    "names": {},
    "times": {"parse_dates": ["t"]},
    "german": {"sep": ";", "decimal": ",", "parse_dates": ["t"], "dayfirst": True},
}


def rows(kind: str, start: int, n: int) -> pd.DataFrame:
    random = np.random.default_rng(start)
    if kind == "integers":
        return pd.DataFrame(random.integers(0, 10_000, (n, 2)), columns=["a", "b"])
    if kind in ("floats", "wide"):
        width = 10 if kind == "floats" else 4000
        return pd.DataFrame(random.normal(size=(10 * n // width, width))).add_prefix("x")
    table = pd.DataFrame(random.normal(size=(n, 3)).round(4), columns=["a", "b", "CO₂"])
    if kind == "mixed":
        site = random.choice(["Oslo", "Bergen, west", "Tromsø"], n)
        return table.mask(random.random((n, 3)) < 0.1).assign(site=site).iloc[:, ::-1]
    if kind == "names":
        return table.assign(name=[f"sample_{i}" for i in range(start, start + n)])
    return table.assign(t=pd.Timestamp(2010, 1, 1) + pd.to_timedelta(start + np.arange(n), "min"))


def write(kind: str, path: Path) -> None:
    style = (
        {"sep": ";", "decimal": ",", "date_format": "%d.%m.%Y %H:%M"} if kind == "german" else {}
    )
    with path.open("wb") as file:
        for start in range(0, 10**9, 20_000):
            text = rows(kind, start, 20_000).to_csv(index=False, header=not start, **style).encode()
            if file.tell() + len(text) > SIZE_LIMIT:
                return
            file.write(text)


def measure(reader: Any, path: Path, options: dict[str, Any]) -> tuple[float, float, tuple]:
    start, held = time.perf_counter(), psutil.Process().memory_info().rss / 2**30
    shape = reader(path, **options).shape
    return time.perf_counter() - start, peak_gigabytes() - held, shape


def limit(*kinds: str) -> None:
    print_header("file", "rows × columns", "seconds", "times pandas'", "GB added", "times pandas'")
    context = multiprocessing.get_context("spawn")
    with (
        tempfile.TemporaryDirectory() as folder,
        ProcessPoolExecutor(1, context, max_tasks_per_child=1) as pool,
    ):
        for kind in kinds or HINTS:
            write(kind, path := Path(folder, "table.csv"))
            (seconds, size, shape), its = (
                min(pool.submit(measure, reader, path, options).result() for _ in range(2))
                for reader, options in ((read_table, {}), (pd.read_csv, HINTS[kind]))
            )
            assert shape == its[2]
            figures = (
                f"{seconds:.1f}",
                f"{seconds / its[0]:.1f}",
                f"{size:.2f}",
                f"{size / its[1]:.1f}",
            )
            print_row(kind, f"{shape[0]:,} × {shape[1]:,}", *figures)


if __name__ == "__main__":
    run_parts({"limit": limit})
