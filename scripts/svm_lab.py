"""Lab A: support vector classification. No input is scaled."""

import warnings

import numpy as np
import pandas as pd
from lab_output import REFERENCE, Output, run

import kernelbench as kb
from kernelbench import datasets, plotting
from kernelbench.kernels import RBF, Polynomial, Sigmoid


def load(name: str) -> tuple[pd.DataFrame, pd.Series]:
    table = pd.read_csv(REFERENCE / f"{name}.csv")
    return table[["x", "y"]], table["class"].astype(str).str.replace("klasa", "class ")


def show(out: Output, name: str, model: kb.SVC, data: str, resolution: int = 301) -> None:
    """Fit, print the solution as R does (the first row's class is positive), and draw it."""
    X, y = load(data)
    model.fit(X, y)
    sign = 1 if y[0] == model.classes_[1] else -1
    vectors = X.iloc[model.support_].assign(coefficient=sign * model.dual_coef_[0]).sort_index()
    vectors.insert(0, "row", vectors.index + 1)
    title = f"{model.kernel_}, C = {model.C:g}"
    out.table(f"{title}: {len(vectors)} support vectors", vectors)
    if hasattr(model, "coef_"):
        print(f"w = {sign * model.coef_[0]}, margin {2 / np.linalg.norm(model.coef_):.3f} wide")
    print(f"ρ = {-sign * model.intercept_[0]:.6f}, training accuracy {model.score(X, y):.0%}")
    with out.figure(name) as ax:
        plotting.decision_regions(model, X, y, ax, resolution=resolution, numbered=True)
        ax.set_title(title)


def separable(out: Output) -> None:
    """Separable points"""
    show(out, "A1", kb.SVC("linear", C=10), "sep12", resolution=701)


def overlapping(out: Output) -> None:
    """Overlapping Gaussian classes"""
    show(out, "A2", kb.SVC("linear", C=10), "gauss50")


def softer(out: Output) -> None:
    """The same with a smaller C"""
    show(out, "A3", kb.SVC("linear", C=0.5), "gauss50")


def disc(out: Output) -> None:
    """A disc, which no line separates"""
    show(out, "A4", kb.SVC(RBF(gamma=0.5), C=100), "radial20")


def other_kernels(out: Output) -> None:
    """Other parameters and kernels on the disc"""
    show(out, "A5_rbf", kb.SVC(RBF(gamma=2), C=1), "radial20")
    show(out, "A5_polynomial", kb.SVC(Polynomial(2), C=100), "radial20")
    with warnings.catch_warnings(record=True, action="always") as caught:
        show(out, "A5_sigmoid", kb.SVC(Sigmoid(0.5, -1), C=100), "radial20")
    print(caught[0].message)


def choosing_c(out: Output) -> None:
    """Choosing C by cross-validation, on fresh draws"""
    problems = {
        "Gaussian classes": ("linear", datasets.make_gaussian_classes((150, 100))),
        "disc": (RBF(gamma=0.5), datasets.make_disc(200)),
    }
    Cs = np.logspace(-3, 3, 7)
    errors = {"C": Cs}
    with out.figure("A6", 2) as axes:
        for ax, (name, (kernel, (X, y))) in zip(axes, problems.items(), strict=True):
            search = kb.SVCCV(kernel, Cs, cv=10).fit(X, y)
            errors[name] = 1 - search.cv_results_["mean_test_score"]
            plotting.validation_curve(search, ax).set_title(f"{name}: C = {search.C_:g}")
    out.table("Cross-validated error", errors)


if __name__ == "__main__":
    parts = (separable, overlapping, softer, disc, other_kernels, choosing_c)
    run(__doc__, {f"A{number}": part for number, part in enumerate(parts, start=1)})
