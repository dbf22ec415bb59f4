"""Every public call on a small and a large input, to show which is out of proportion.

Usage: python scripts/benchmarks/calls.py [models | series | studies | commands]
"""

import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from common import print_header, print_row, run_parts

import kernelbench as kb
from kernelbench import kernels, plotting

Calls = Iterator[tuple[str, Callable[[], Any]]]
SMALL, LARGE = 100, 3000
REGRESSORS = ("SVR", "NuSVR", "SVRCV", "MKLRegressor", "GPRegressor", "AutoRegressor")
CLASSIFIERS = ("SVC", "NuSVC", "SVCCV", "MKLClassifier", "GPClassifier", "AutoClassifier")
ON_ROWS = (
    *("predict", "predict_proba", "decision_function", "predict_interval", "predict_terms"),
    *("predict_gradient", "sample_y", "outside"),
)


def table(n: int) -> tuple[pd.DataFrame, pd.Series]:
    random = np.random.default_rng(n)
    X = pd.DataFrame(random.normal(size=(n, 6))).add_prefix("x")
    return X, (np.sin(2 * X["x0"]) + X["x1"] * X["x2"] + random.normal(0, 0.3, n)).rename("y")


def drawn(plot: Callable[..., Any], *arguments: Any) -> tuple[str, Callable[[], Any]]:
    def draw() -> bytes:
        figure, (ax,) = plotting.panels()
        plot(*arguments, ax=ax)
        return plotting.render(figure)

    return f"plotting.{plot.__name__}", draw


def model_calls(n: int, folder: Path) -> Calls:
    X, y = table(n)
    for name in (*REGRESSORS, *CLASSIFIERS, "OneClassSVM"):
        model = getattr(kb, name)(*[kernels.width_ladder([2, 1])] * name.startswith("MKL"))
        yield f"{name}.fit", partial(model.fit, X, y > 0 if name in CLASSIFIERS else y)
        for method in ON_ROWS:
            if hasattr(model, method):
                yield f"{name}.{method}", partial(getattr(model, method), X)
        yield f"save({name})", partial(kb.save, model, folder / "model.kb")
        yield f"load({name})", partial(kb.load, folder / "model.kb")
        if name == "GPRegressor":
            yield "leave_one_out", model.leave_one_out
            yield "sample_functions", lambda gp=model: gp.sample_functions(10, 0)(X)
            yield drawn(plotting.lengthscales, model, X)
            yield "append", partial(model.append, X[:1] + 1, y[:1])
        if name == "AutoRegressor":
            yield "importance", partial(kb.importance, model, *table(n + 1))
            yield drawn(plotting.effects, model, X)
            yield drawn(plotting.surface, model, X)
    yield drawn(plotting.gram, "rbf", X)
    plane, line = X[["x1", "x2"]], X[["x0"]]
    yield drawn(plotting.decision_regions, kb.SVC().fit(plane, y > 0), plane, y > 0)
    yield drawn(plotting.fit, kb.GPRegressor().fit(line, y), line, y)


def series_calls(n: int, _: Path) -> Calls:
    t = pd.date_range("2010-01-01", periods=n, freq="D")
    y = pd.Series(50 + 5 * (t.day_of_week > 4) + table(n)[1].to_numpy().cumsum() / 10, t)
    model, lagged, future = kb.Forecaster(), kb.LaggedSVR(), t[-30:] + pd.Timedelta(days=30)
    yield "Forecaster.fit", partial(model.fit, t, y)
    yield "forecast", partial(model.forecast, 30)
    yield "components", partial(model.components, t)
    yield "sample_y", partial(model.sample_y, future, n_samples=100)
    yield "fill_missing", model.fill_missing
    yield drawn(plotting.forecast, model, 30)
    yield drawn(plotting.components, model)
    yield "LaggedSVR.fit", partial(lagged.fit, t, y)
    yield "LaggedSVR.predict_interval", partial(lagged.predict_interval, future)
    yield "backtest", partial(kb.backtest, [model, lagged], t, y)


def study_calls(n: int, folder: Path) -> Calls:
    results: list[Any] = []
    yield "compare", lambda: results.append(kb.compare(*table(n)))
    yield "print(result)", results[0].__repr__
    yield "result.fit", results[0].fit
    yield "result.save", partial(results[0].save, folder / str(n))


def command_calls(n: int, folder: Path) -> Calls:
    def python(*arguments: str) -> Callable[[], Any]:
        command = [sys.executable, *arguments]
        return partial(subprocess.run, command, cwd=folder, check=True, capture_output=True)

    pd.concat(table(n), axis=1).to_csv(folder / "a.csv", index=False)
    yield "import kernelbench", python("-c", "import kernelbench")
    yield "kb.SVR", python("-c", "import kernelbench as kb; kb.SVR")
    for words in ("--help", "inspect a.csv", "fit a.csv --save a.kb", "predict a.kb a.csv"):
        yield words.split()[0], python("-m", "kernelbench", *words.split())


def report(calls: Callable[[int, Path], Calls]) -> None:
    """The small input goes first and is timed again, as its first pass loads compiled code."""
    warnings.simplefilter("ignore")
    seconds: dict[str, dict[int, float]] = {}
    with tempfile.TemporaryDirectory() as folder:
        for n in (SMALL, SMALL, LARGE):
            for name, call in calls(n, Path(folder)):
                start = time.perf_counter()
                call()
                seconds.setdefault(name, {})[n] = time.perf_counter() - start
    print_header("call", f"{SMALL} rows, s", f"{LARGE:,} rows, s")
    for name, found in seconds.items():
        print_row(name, *(f"{each:.3f}" for each in found.values()))


if __name__ == "__main__":
    groups = zip(
        ("models", "series", "studies", "commands"),
        (model_calls, series_calls, study_calls, command_calls),
        strict=True,
    )
    run_parts({name: partial(report, calls) for name, calls in groups})
