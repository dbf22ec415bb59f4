import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import kernelbench as kb


@pytest.mark.parametrize(
    "text",
    [
        *(
            "rbf",
            "exponential",
            "matern(1.5)",
            "rational_quadratic",
            "periodic(2.0)",
            "cosine(2.0)",
        ),
        *("seasonal(2.0)", "polynomial(2)", "3 * linear * matern + 2", "categorical"),
        "weighted_sum([rbf(columns=0), centred_linear], [2, 3])",
        "categorical(rank=1, columns=1)",
    ],
)
def test_random_functions_have_the_kernel_as_their_covariance(text, rng):
    X = np.c_[rng.normal(size=6), [0, 0, 1, 1, 2, 2]]
    kernel, x = kb.kernels.parse(text).for_data(X).double(), torch.tensor(X)
    with torch.no_grad():
        values = kernel.random_functions(x[:1], 200_000, rng)(x).numpy()
    gram = kernel.gram(X)
    assert_allclose(values @ values.T / values.shape[1], gram, atol=0.04 * gram.max())


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"kernel": "rbf", "hyperparameters": "mode", "noise_variance": 1e-4},
        {"kernel": "matern(1.5)", "mean": "linear", "hyperparameters": "mode"},
        {"inducing": 12, "max_iter": 200},
        {"warp": "log"},
        {"likelihood": "student", "hyperparameters": "mode"},
    ],
    ids=str,
)
def test_many_draws_have_the_predicted_mean_and_variance(options, wave):
    X, y = wave[0][:40], 4 + wave[1][:40]
    gp, new = kb.GPRegressor(**options).fit(X, y), np.r_[X[:2], wave[0][40:44], [[2.5, 2.5]]]
    draws = gp.sample_functions(8000, 0)(new)
    mean, std = gp.predict(new, return_std=True, include_noise=False)
    assert_allclose((draws.mean(1) - mean) / std, 0, atol=4 / 8000**0.5)
    assert_allclose(draws.var(1) / std**2, 1, atol=0.03 + 3 * (2 / 8000) ** 0.5)


def test_a_draw_is_one_function(wave):
    gp = kb.GPRegressor(hyperparameters="mode").fit(wave[0], np.c_[wave[1], -wave[1]])
    f, X = gp.sample_functions(3, 0), wave[0] + 1
    whole = f(X)
    gp.fit(wave[0][:, :1], wave[1])
    assert whole.shape == (80, 2, 3)
    assert_array_equal(f(X), whole)
    assert_allclose(f(X[70:60:-1]), whole[70:60:-1], atol=1e-10)


def test_a_kernel_with_no_such_draws_is_named(wave):
    with pytest.raises(ValueError, match=r"tanimoto.*use sample_y"):
        kb.GPRegressor("tanimoto", optimize=False).fit(*wave).sample_functions()


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"kernel": "matern(2.5) * periodic(9.0, fixed='period')", "mean": "linear"},
        {"inducing": 12, "max_iter": 200},
        {"warp": "log"},
        {"likelihood": "poisson", "hyperparameters": "mode"},
    ],
    ids=str,
)
def test_the_gradient_equals_differences_of_the_posterior(options, wave):
    y = np.exp(2 + wave[1][:40] / 2).round()
    gp, new, step = kb.GPRegressor(**options).fit(wave[0][:40], y), wave[0][40:43], 1e-3
    mean, std = gp.predict_gradient(new, return_std=True)
    assert_allclose(gp.predict_gradient(new), mean)
    weights = np.array([1, -1]) / (2 * step)
    for row, column in np.ndindex(mean.shape):
        ends = new[row] + np.outer([step, -step], np.eye(2)[column])
        centre, covariance = gp.predict(ends, return_cov=True, include_noise=False)
        assert mean[row, column] == pytest.approx(weights @ centre, rel=1e-3, abs=1e-4)
        assert std[row, column] == pytest.approx((weights @ covariance @ weights) ** 0.5, rel=1e-2)


def test_text_has_no_derivative_and_rough_draws_no_spread(wave):
    table = pd.DataFrame({"x": wave[0][:, 0], "site": ["a", "b"] * 40})
    gp = kb.GPRegressor("rbf * categorical").fit(table, np.sin(table["x"]))
    found = gp.predict_gradient(table)
    assert_allclose(found[:, 0], np.cos(table["x"]), atol=0.01)
    assert np.isnan(found[:, 1]).all()
    with pytest.raises(ValueError, match="not known to have a derivative"):
        kb.GPRegressor("exponential").fit(*wave).predict_gradient(wave[0], return_std=True)
