"""A first fit in a new process, with and without ``tiles.keep_freed_tiles``.

Usage: python scripts/benchmarks/allocator.py
"""

import subprocess
import sys
import time

import numpy as np
from common import print_header, print_row

import kernelbench as kb
from kernelbench.linalg import tiles


def first_fit(model: str, n_rows: str, keep: str) -> None:
    if keep == "no":
        tiles.keep_freed_tiles = lambda: None
    random = np.random.default_rng(0)
    X = random.normal(size=(int(n_rows), 8))
    y = np.sin(X).sum(1) + random.normal(0, 0.3, len(X))
    estimator = getattr(kb, model)().fit(X[:20], y[:20])
    start = time.perf_counter()
    estimator.fit(X, y)
    print(time.perf_counter() - start)


if __name__ == "__main__" and len(sys.argv) > 1:
    first_fit(*sys.argv[1:])
elif __name__ == "__main__":
    print_header("model", "rows", "seconds", "speed against not keeping")
    for case in (("SVR", "8000"), ("GPRegressor", "300"), ("GPRegressor", "2500")):
        runs = [
            float(subprocess.check_output([sys.executable, __file__, *case, keep]))
            for keep in ("yes", "no") * 5
        ]
        kept, not_kept = min(runs[::2]), min(runs[1::2])
        print_row(*case, f"{kept:.2f}", f"{not_kept / kept:.2f}x")
