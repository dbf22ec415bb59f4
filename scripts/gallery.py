"""Redraws the manual's figures, in docs/figures. The labs need the airfoil and Istanbul files."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from lab_output import Output
from PIL import Image
from sklearn.datasets import load_iris

import kernelbench as kb
from kernelbench import datasets, plotting

ROOT = Path(__file__).parents[1]


def readme(out: Output) -> None:
    example = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)[0]
    subprocess.run([sys.executable, "-c", example], cwd=out.folder, check=True)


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
        readme,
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
