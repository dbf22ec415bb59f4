"""Tanimoto kernels on molecules: the Photoswitch figure, then ESOL and Lipophilicity.

Usage: python scripts/molecules.py FOLDER_WITH_THE_CSV_FILES [photoswitch | esol | lipophilicity]
"""

import sys
import time
from pathlib import Path
from typing import Any

import gpytorch
import numpy as np
import pandas as pd
import torch
from benchmarks.gp_peers import PlainModel
from numpy.typing import NDArray
from sklearn.metrics import root_mean_squared_error as rmse
from sklearn.model_selection import train_test_split

import kernelbench as kb
from kernelbench.kernels import RBF, MinMax, Tanimoto


class PlainTanimoto(gpytorch.kernels.Kernel):
    def forward(self, x: torch.Tensor, y: torch.Tensor, **_: Any) -> torch.Tensor:
        shared = x @ y.T
        return shared / (x.square().sum(1)[:, None] + y.square().sum(1) - shared)


def with_kernelbench(X: NDArray, y: NDArray, new: NDArray) -> NDArray:
    return kb.GPRegressor(Tanimoto(), hyperparameters="likelihood").fit(X, y).predict(new)


@torch.no_grad()
def with_gpytorch(X: NDArray, y: NDArray, new: NDArray) -> NDArray:
    kernel = gpytorch.kernels.ScaleKernel(PlainTanimoto())
    model = PlainModel(X, (y - y.mean()) / y.std(), kernel, gpytorch.means.ConstantMean())
    with torch.enable_grad():
        model.fit()
    return model.eval()(torch.from_numpy(new)).mean.numpy() * y.std() + y.mean()


def photoswitch(folder: Path) -> None:
    target = "E isomer pi-pi* wavelength in nm"
    table = pd.read_csv(folder / "Photoswitch.csv").dropna(subset=target)
    X = kb.Fingerprints("bits+fragments", radius=3).transform(table["SMILES"]).astype(float)
    splits = [
        train_test_split(X, table[target].to_numpy(), test_size=0.2, random_state=i)
        for i in range(20)
    ]
    seconds = []
    for predict in (with_kernelbench, with_gpytorch):
        predict(splits[0][0], splits[0][2], X[:1])  # Imports are not part of the race.
        start = time.perf_counter()
        errors = [rmse(y_test, predict(train, y, test)) for train, test, y, y_test in splits]
        seconds.append(time.perf_counter() - start)
        print(f"Photoswitch {predict.__name__}: {np.mean(errors):.3f} nm in {seconds[-1]:.1f} s")
    print(f"{seconds[1] / seconds[0]:.1f}x as fast; GAUCHE publishes 20.858 nm")


def contest(table: pd.DataFrame, target: str) -> None:
    """Columns are bits, then fragment counts, then Morgan counts."""
    X = np.hstack(
        [kb.Fingerprints(kind).transform(table["smiles"]) for kind in ("bits+fragments", "counts")]
    )
    bits, fragments, counts = slice(2048), slice(2048, 2133), slice(2133, None)
    bank = [
        Tanimoto(columns=bits),
        MinMax(columns=counts),
        MinMax(columns=fragments),
        RBF(columns=fragments),
    ]
    models = {
        "Tanimoto GP": kb.GPRegressor(bank[0]),
        "Tanimoto SVR": kb.SVRCV(bank[0], cv=3),
        "MKL, p = 2": kb.MKLRegressor(bank),
    }
    train, test, y, y_test = train_test_split(X, table[target], test_size=0.2, random_state=0)
    print(f"\n{target}: test RMSE on one 80/20 split")
    for name, model in models.items():
        print(f"  {name}: {rmse(y_test, model.fit(train, y).predict(test)):.3f}")
    print(f"  weights: {dict(zip(map(str, bank), model.weights_.round(2).tolist(), strict=True))}")


def esol(folder: Path) -> None:
    contest(pd.read_csv(folder / "ESOL.csv"), "measured log solubility in mols per litre")


def lipophilicity(folder: Path) -> None:
    contest(pd.read_csv(folder / "Lipophilicity.csv"), "exp")


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    parts = {part.__name__: part for part in (photoswitch, esol, lipophilicity)}
    for name in sys.argv[2:] or parts:
        parts[name](Path(sys.argv[1]))
