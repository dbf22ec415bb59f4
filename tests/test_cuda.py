"""On a GPU, every result equals the CPU's."""

import gpytorch
import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

import kernelbench as kb
from kernelbench.linalg import cholesky

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def results(gp, X, y):
    found = [
        gp.predict(X),
        *gp.predict(X, return_std=True),
        *gp.predict(X, return_cov=True),
        gp.predict_quantiles(X, [0.1, 0.9]),
        gp.log_predictive_density(X, y),
        gp.sample_y(X[:4], 3, 0),
        gp.kernel_.gram(X),
        gp.noise_variance_,
    ]
    if gp.inducing is None:
        found += [*gp.leave_one_out(), *gp.predict_terms(X, True)]
    return [*found, *gp.append(X, y).predict(X + 0.1, True)]


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"hyperparameters": "likelihood"},
        {"warp": "power", "hyperparameters": "mode"},
        {"warp": "log", "mean": "linear"},
        {"inducing": 10, "optimize": False},
        {"kernel": "rational_quadratic + linear", "hyperparameters": "mode", "tune_rows": 40},
        {"kernel": gpytorch.kernels.RBFKernel(), "noise_variance": 0.1},
    ],
    ids=str,
)
def test_regression(options, wave):
    X, y = wave[0], np.exp(wave[1])
    on_cpu, on_gpu = (
        results(kb.GPRegressor(device=device, **options).fit(X[:60], y[:60]), X[60:], y[60:])
        for device in ("cpu", "cuda")
    )
    for expected, found in zip(on_cpu, on_gpu, strict=True):
        assert_allclose(found, expected, rtol=1e-3, atol=1e-4)


def test_moving_inducing_rows_and_per_row_noise(wave):
    X, y = wave
    gp = kb.GPRegressor(inducing=20, device="cuda").fit(X, y, np.full(80, 0.01))
    assert gp.score(X, y) > 0.95


def test_a_fit_serves_other_models_and_files(wave, tmp_path):
    X, y = wave
    gp = kb.GPRegressor(device="cuda", hyperparameters="mode").fit(X, y)
    assert kb.SVR(gp.kernel_).fit(X, y).score(X, y) > 0.9
    assert_allclose(gp.model_(torch.tensor(X + 1).cuda()).mean.numpy(force=True), gp.predict(X + 1))
    kb.save(gp, tmp_path / "gp.kb")
    assert_allclose(kb.load(tmp_path / "gp.kb").predict(X, True), gp.predict(X, True))


def test_factorising_by_panels():
    n = 6500
    matrix = torch.full((n, n), 0.5, dtype=torch.float64, device="cuda").fill_diagonal_(1.5)
    assert cholesky.cholesky_in_place(matrix.T)
    expected = torch.eye(n, dtype=torch.float64) - 0.5 / (1 + 0.5 * n)
    assert_allclose(cholesky.invert_in_place(matrix.T).tril().cpu(), expected.tril(), atol=1e-10)
