"""Lab B: kernel regression and Gaussian processes.

Except in B1 and B6 the data are standardised, as kernlab does.
So γ, C, ε and β refer to that scale.
"""

from functools import cache, reduce
from operator import mul
from typing import Any

import numpy as np
import pandas as pd
from lab_output import REFERENCE, Output, run
from sklearn.metrics import root_mean_squared_error as rmse
from sklearn.model_selection import train_test_split
from torch import Tensor

import kernelbench as kb
from kernelbench import datasets, kernels, plotting
from kernelbench.kernels import RBF, Exponential, Linear, Matern, Periodic, Polynomial, Tanimoto


@kernels.register("inverse_multiquadric")
class InverseMultiquadric(kernels.Kernel):
    """1 / √(1 + ‖x - y‖² / scale²). This is all that a new kernel takes."""

    scale = kernels.Hyperparameter(1.0)

    def matrix(self, x: Tensor, y: Tensor) -> Tensor:
        return (1 + (x[:, None] - y).square().sum(-1) / self.scale**2).rsqrt()


def standardised(table: Any, like: Any) -> Any:
    return (table - like.mean()) / like.std()


def overfitting(out: Output, degree: int = 5) -> None:
    """Overfitting: a polynomial through every point misses the next"""
    x = pd.Series(np.arange(1.0, degree + 3), name="x")
    draws = x.to_numpy() + np.random.default_rng(1).normal(0, 0.5, (100, len(x)))
    z = pd.Series(draws[0], name="z")

    def errors(model: kb.PolynomialRidge, rows: Any = draws[:1]) -> dict[str, float]:
        """Over the first draw of the noise, or over many."""
        misses = np.array([model.fit(x[:-1], row[:-1]).predict(x) - row for row in rows])
        return {
            "train": np.sqrt(np.mean(misses[:, :-1] ** 2)),
            "test": np.sqrt(np.mean(misses[:, -1] ** 2)),
        }

    models = {"interpolating": (degree, 0.0), "penalised": (degree, 10.0), "line": (1, 0.0)}
    for name, (order, penalty) in models.items():
        model = kb.PolynomialRidge(order, penalty)
        out.table(f"Degree {order}, λ = {penalty:g}: RMSE", [errors(model)])
        with out.figure(f"B1_{name}") as ax:
            ax.plot(x[-1:], z[-1:], "X", color="#D55E00", label="held out")
            plotting.fit(model, x[:-1], z[:-1], ax, limits=(0.8, x.max() + 0.1))
            ax.set_title(f"degree {order}, λ = {penalty:g}")
    penalties = pd.Series(np.logspace(-6, 6, 13), name="λ")
    table = pd.DataFrame(
        [errors(kb.PolynomialRidge(degree, penalty), draws) for penalty in penalties]
    )
    out.table("RMSE against λ, over 100 draws of the noise", pd.concat([penalties, table], axis=1))
    with out.figure("B1_penalty") as ax:
        plotting.curves(penalties, table, ax, ylabel="RMSE", log="xy")


def loss(out: Output) -> None:
    """The ε-insensitive loss"""
    with out.figure("B2") as ax:
        plotting.epsilon_loss(0.5, ax)


def sinc(out: Output) -> None:
    """SVR on a noisy sinc"""
    table = pd.read_csv(REFERENCE / "sinc100.csv")
    x, z = standardised(table[["x"]], table[["x"]]), standardised(table["z"], table["z"])
    usual = {"kernel": RBF(gamma=100), "C": 1, "epsilon": 0.05}
    ours = kb.SVR(**usual).fit(x, z).predict(x) * table["z"].std() + table["z"].mean()
    print(f"Largest difference from kernlab: {np.abs(ours - table['kernlab_svr']).max():.1e}")
    truth = standardised(datasets.make_sinc(noise=0)[1], table["z"])
    bank = [
        Linear(),
        RBF(gamma=100),
        RBF(gamma=3),
        Polynomial(6),
        Tanimoto(),
        InverseMultiquadric(0.5),
    ]
    for name, values in {"kernel": bank, "C": [0.01, 1, 100], "epsilon": [0.05, 0.4, 1]}.items():
        models = [kb.SVR(**usual | {name: value}).fit(x, z) for value in values]
        with out.figure(f"B3_{name}", len(values)) as axes:
            for ax, model, value in zip(axes, models, values, strict=True):
                plotting.fit(model, x, z, ax).set_title(
                    str(value) if name == "kernel" else f"{name} = {value}"
                )
        scores = {
            name: values,
            "support vectors": [len(model.support_) for model in models],
            "RMSE from the true curve": [rmse(truth, model.predict(x)) for model in models],
        }
        out.table(f"Varying {name}", scores | {name: list(map(str, values))})


class Airfoil:
    """One random 80/20 split, standardised by its training rows. Errors are in dB."""

    def __init__(self) -> None:
        train, test = train_test_split(datasets.load_airfoil(), test_size=0.2, random_state=0)
        self.unit = train.iloc[:, -1].std()
        self.X, self.X_test = standardised(train, train), standardised(test, train)
        self.y, self.y_test = (part.pop(train.columns[-1]) for part in (self.X, self.X_test))

    def errors(self, model: Any) -> dict[str, float]:
        model.fit(self.X, self.y)
        return {
            "train dB": self.unit * rmse(self.y, model.predict(self.X)),
            "test dB": self.unit * rmse(self.y_test, model.predict(self.X_test)),
        }


GAMMAS = [0.03, 0.1, 0.3, 1, 3, 10, 30]
FAMILIES = {
    "linear": [Linear()],
    "rbf": [RBF(gamma=gamma) for gamma in GAMMAS],
    "polynomial": [Polynomial(degree, 0.2) for degree in (2, 3, 5)],
    "tanimoto": [Tanimoto()],
}
airfoil = cache(Airfoil)


@cache
def tuned(family: str) -> kb.SVRCV:
    """Chosen by cross-validation on the training rows, so that the test error stays honest."""
    return kb.SVRCV(FAMILIES[family], [1, 10, 100], [0.03, 0.1], cv=3).fit(airfoil().X, airfoil().y)


def kernels_on_airfoil(out: Output) -> None:
    """SVR on airfoil noise"""
    best = [tuned(family).best_params_ for family in FAMILIES]
    rows = [
        params | airfoil().errors(kb.SVR(**params)) | {"kernel": str(params["kernel"])}
        for params in best
    ]
    out.table("The best of each family", rows)
    by_gamma = pd.DataFrame(
        [airfoil().errors(kb.SVR(kernel, 100, 0.1)) for kernel in FAMILIES["rbf"]]
    )
    out.table("RBF with C = 100, ε = 0.1", by_gamma.assign(gamma=GAMMAS))
    with out.figure("B4", 2, size=(5, 4.2)) as (left, right):
        plotting.curves(GAMMAS, by_gamma, left, xlabel="γ", ylabel="RMSE (dB)")
        plotting.search_map(tuned("rbf"), right)


def combining(out: Output) -> None:
    """Combining the best kernels, by hand and by learning the weights"""
    data = airfoil()
    best = [tuned(family).best_params_["kernel"] for family in ("rbf", "tanimoto", "polynomial")]
    merits = np.array(
        [-1 / tuned(family).best_score_ for family in ("rbf", "tanimoto", "polynomial")]
    )
    by_hand = {
        "best single": best[0],
        "sum": sum(best),
        "weighted mean": kernels.WeightedSum(best, merits / merits.sum()),
        "Hadamard product": reduce(mul, best[:2]),
    }
    rows = [
        {"model": name} | data.errors(kb.SVRCV(k, [1, 10, 100], 0.1, cv=3))
        for name, k in by_hand.items()
    ]
    bank = [*best, Linear(), RBF(gamma=0.1), RBF(gamma=10)]
    models = [kb.MKLRegressor(bank, p, C=10, epsilon=0.1) for p in (1, 1.1, 4 / 3, 2, 4, np.inf)]
    out.table(
        "Errors", rows + [{"model": f"learned, p = {m.p:.3g}"} | data.errors(m) for m in models]
    )
    out.table(
        "Weights",
        {"kernel": list(map(str, bank))} | {f"p = {m.p:.3g}": m.weights_.round(3) for m in models},
    )
    with out.figure("B5", 2, size=(5.6, 4.6)) as (left, right):
        plotting.weights(models[0], left).set_title("p = 1")
        plotting.weights_vs_p(models, right)


def prior_draws(out: Output) -> None:
    """Draws from Gaussian process priors"""
    x = np.arange(1.0, 101)[:, None]
    bank = [
        RBF(gamma=0.002),
        RBF(gamma=0.2),
        Exponential(theta=0.05),
        Matern(1.5, 15),
        Periodic(25),
        Linear(),
    ]
    with out.figure("B6", len(bank), size=(4.4, 3)) as axes:
        for ax, kernel in zip(axes, bank, strict=True):
            plotting.samples(
                x, kb.GPRegressor(kernel).sample_y(x, 3, random_state=0), ax
            ).set_title(str(kernel))


def gp_on_airfoil(out: Output) -> None:
    """A Gaussian process on the same split"""
    best = tuned("rbf").best_params_
    models = {
        "SVR": kb.SVR(**best),
        **{
            f"GP, SVR's kernel, β = {b}": kb.GPRegressor(best["kernel"], 1 / b, "zero", False)
            for b in (1, 10, 100)
        },
        "GP, learned RBF": kb.GPRegressor("rbf", hyperparameters="likelihood"),
        "GP, learned Matérn": (learned := kb.GPRegressor(hyperparameters="likelihood")),
    }
    out.table(
        "Errors", [{"model": name} | airfoil().errors(model) for name, model in models.items()]
    )
    with out.figure("B7", size=(6.4, 3)) as ax:
        plotting.lengthscales(learned, airfoil().X, ax)


def istanbul(out: Output, rows: slice = slice(100)) -> None:
    """The Istanbul stock exchange from seven other indexes on the same day"""
    table = datasets.load_istanbul()
    inputs, target = table.drop(columns=["date", "ISE", "ISE_USD"]), table["ISE"]
    X, z = standardised(inputs, inputs), standardised(target, target)
    with out.figure("B8", 2, columns=1, size=(9, 3.6)) as axes:
        for ax, beta in zip(axes, (0.1, 1), strict=True):
            mean, std = (
                kb.GPRegressor(RBF(gamma=1), 1 / beta, "zero", False).fit(X, z).predict(X, True)
            )
            mean, std = mean * target.std() + target.mean(), std * target.std()
            out.table(
                f"β = {beta}: training RMSE {rmse(target, mean):.4f}",
                {"mean": mean[:3], "std": std[:3]},
            )
            plotting.series(table["date"], target, mean, std, ax, rows=rows).set_title(
                f"β = {beta}"
            )


if __name__ == "__main__":
    parts = (
        overfitting,
        loss,
        sinc,
        kernels_on_airfoil,
        combining,
        prior_draws,
        gp_on_airfoil,
        istanbul,
    )
    run(__doc__, {f"B{number}": part for number, part in enumerate(parts, start=1)})
