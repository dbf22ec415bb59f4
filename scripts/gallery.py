"""Renews the manual's figures and output. The labs need the airfoil and Istanbul files."""

import contextlib
import io
import re
import shutil
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from lab_output import Output
from PIL import Image
from sklearn.datasets import load_iris

import kernelbench as kb
from kernelbench import datasets, plotting

ROOT = Path(__file__).parents[1]
EXAMPLE = re.compile(r"```python\n(?P<code>.*?)```\n(?P<output>\n```text\n.*?```\n)?", re.DOTALL)


def pages(out: Output) -> None:
    """Runs the examples that save figures. What one prints fills the text block below it."""
    for name in ("gallery", "tutorial", "recipes"):
        page = ROOT / "docs" / f"{name}.md"
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            text = page.read_text(encoding="utf-8")
            text = EXAMPLE.sub(partial(with_output, {"__name__": "example"}), text)
            for figure in Path(folder).glob("*.png"):
                shutil.copy(figure, out.folder)
        page.write_text(text, encoding="utf-8")


def with_output(names: dict, example: re.Match) -> str:
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        exec(example["code"], names)
    output = f"\n```text\n{printed.getvalue()}```\n" if example["output"] else ""
    return f"```python\n{example['code']}```\n{output}"


def labs(out: Output) -> None:
    for script in ("svm_lab.py", "regression_lab.py"):
        subprocess.run([sys.executable, ROOT / "scripts" / script, "--out", out.folder], check=True)


def kernels_and_classes(out: Output) -> None:
    iris = load_iris(as_frame=True)
    X, y = iris.data.iloc[:, 2:], iris.target_names[iris.target]
    with out.figure("kernels", 3) as (left, middle, right):
        plotting.decision_regions(kb.SVC(C=10).fit(X, y), X, y, left)
        plotting.gram("rbf", X, middle)
        plotting.profile(["rbf(1)", "exponential(1)", "periodic(2.5)"], right)


def svm_family(out: Output) -> None:
    random = np.random.default_rng(0)
    X = pd.DataFrame(random.normal(size=(150, 2)), columns=["a", "b"])
    y = np.where(X["a"] ** 2 + X["b"] + random.normal(0, 0.7, 150) > 0.7, "yes", "no")
    x, z = datasets.make_sinc(noise=0.1)
    with out.figure("svm-family", 3) as (left, middle, right):
        plotting.decision_regions(kb.SVC(probability=True).fit(X, y), X, y, left)
        plotting.decision_regions(kb.OneClassSVM("rbf(1.5)", nu=0.1).fit(X), X, ax=middle)
        plotting.fit(kb.SVR("rbf(10)", C=10, quantile=0.9).fit(x, z), x, z, right)


def likelihoods(out: Output) -> None:
    random, x = np.random.default_rng(0), pd.DataFrame({"x": np.linspace(0, 6, 120)})
    f = np.sin(x["x"].to_numpy())
    targets = {
        "varying": random.normal(f, 0.03 * np.exp(x["x"] / 2)),
        "student": random.normal(f, 0.1) + 2.5 * (random.random(120) < 0.06),
        "poisson": random.poisson(np.exp(1 + 1.5 * f)),
    }
    iris = load_iris(as_frame=True)
    X, y = iris.data.iloc[:, :2], iris.target_names[iris.target]
    with out.figure("likelihoods", 4) as axes:
        for ax, (name, z) in zip(axes, targets.items(), strict=False):
            plotting.fit(kb.GPRegressor(likelihood=name).fit(x, z), x, z, ax).set_title(name)
        plotting.decision_regions(kb.GPClassifier().fit(X, y), X, y, axes[3], resolution=121)


def study(out: Output) -> None:
    X = datasets.load_airfoil()
    result = kb.compare(X, X.pop("sound pressure (dB)"))
    with out.figure("study", 4) as axes:
        plotting.predicted_vs_observed(result, ["svr", "gp"], axes[0])
        plotting.residuals(result, "gp", axes[1])
        plotting.calibration(result, ax=axes[2])
        plotting.fold_scores(result, ax=axes[3])


def explained(out: Output) -> None:
    X = datasets.load_diabetes()
    y, model = X.pop("progression"), kb.AutoRegressor()
    table = kb.importance(model, X, y)
    with out.figure("explained", 3, columns=1, size=(9, 3.2)) as (top, middle, bottom):
        plotting.importance(table, top)
        plotting.effects(model.fit(X, y), X, table.index[:3], middle)
        plotting.surface(model, X, table.index[:2], bottom)


def series(out: Output) -> None:
    t, steps = pd.date_range("2012-01-01", periods=132, freq="MS", name="month"), np.arange(132)
    noise = np.random.default_rng(0).normal(0, 0.02, 132)
    season = 0.15 * np.sin(steps * np.pi / 6) + 0.05 * np.cos(steps * np.pi / 3)
    y = pd.Series(
        100 * np.exp(steps / 110 + season + noise + noise.cumsum() / 2), t, name="made-up sales"
    )
    model = kb.Forecaster().fit(t, y)
    result = kb.backtest([model, kb.LaggedSVR()], t, y)
    with out.figure("series", 4, size=(5.4, 4)) as axes:
        plotting.forecast(model, 24, ax=axes[0])
        plotting.components(model, ax=axes[1])
        plotting.backtest(result, ["gp", "svr"], axes[2])
        plotting.horizon_scores(result, ax=axes[3])


if __name__ == "__main__":
    (ROOT / "docs" / "figures").mkdir(exist_ok=True)
    for draw in (
        pages,
        labs,
        kernels_and_classes,
        svm_family,
        likelihoods,
        study,
        explained,
        series,
    ):
        draw(Output(ROOT / "docs" / "figures"))
    for path in (ROOT / "docs" / "figures").glob("*.png"):
        Image.open(path).convert("RGB").quantize(method=Image.Quantize.FASTOCTREE).save(path)
