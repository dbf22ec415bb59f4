"""The Kalman filter against dense algebra on the kernels' own formulas."""

import pickle
import tracemalloc
from contextlib import contextmanager
from functools import reduce
from operator import mul
from unittest.mock import patch

import mpmath
import numpy as np
import pytest
import torch
from gpytorch.constraints import Interval
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import integrate

import kernelbench as kb
from kernelbench import kernels
from kernelbench.kernels import markov
from kernelbench.kernels.sample import Sample
from kernelbench.solvers.gp import means, quickest
from kernelbench.solvers.gp.likelihoods import ConstantNoise
from kernelbench.solvers.gp.model import GP
from kernelbench.solvers.gp.state_space.posterior import FilteredPosterior

STATE_SPACE = "kernelbench.solvers.gp.state_space"


@contextmanager
def by_filter(entries=2**18):
    """Whatever the number of rows; and with few ``entries``, in many stretches."""

    def form(kernel, x):
        return kernel.state_space(list(range(x.shape[1])))

    with (
        patch.object(quickest, "quicker_form", form),
        patch(f"{STATE_SPACE}.steps.STRETCH_ENTRIES", entries),
        patch(f"{STATE_SPACE}.filter.KEPT_ENTRIES", 2 * entries),
    ):
        yield


def by_matrix():
    return patch.object(quickest, "quicker_form", lambda kernel, x: None)


def is_filtered(model):
    return isinstance(model.fits_[0].mode, FilteredPosterior)


def problem(seed, n=25):
    """A random sum of products, on uneven, repeated and unsorted times."""
    random = np.random.default_rng(seed)

    def value():
        return float(random.lognormal())

    def factor(may_be_periodic):
        held = {"columns": 0, "fixed": ("period",) * random.integers(2)}
        choices = [
            lambda: kernels.Constant(value()),
            lambda: kernels.Wiener(-value(), columns=0),
            lambda: kernels.Exponential(3 * value(), columns=0),
            lambda: kernels.Matern(random.integers(4) + 0.5, 3 * value(), columns=0),
            lambda: kernels.IntegratedExponential(3 * value(), -value(), columns=0),
            lambda: kernels.Linear(columns=1),
            lambda: kernels.CentredLinear([5.0, 0.5], [3.0, 1.0]),
            lambda: kernels.Cosine(3 * value(), **held),
            lambda: kernels.Seasonal(5.0, 2, value(), **held),
            lambda: kernels.Periodic(3 * value(), 0.7 + value(), **held),
        ]
        return choices[random.integers(len(choices) - 1 + may_be_periodic)]()

    def term():
        return value() * reduce(mul, [factor(j == 0) for j in range(random.integers(1, 4))])

    terms = [term() for _ in range(random.integers(1, 4))]
    kernel = (
        kernels.Sum(terms)
        if seed % 4
        else kernels.WeightedSum(terms, random.lognormal(size=len(terms)))
    )
    times = random.uniform(0, 6, n).round(1) if seed % 3 else np.arange(n) / 4
    return kernel.double(), np.c_[times, random.normal(size=n)], random.normal(size=n), value() / 2


@given(st.integers(0, 10**6))
@settings(max_examples=150)
def test_the_likelihood_and_its_gradient(seed):
    kernel, x, y, noise = problem(seed)
    gp = GP(kernel, means.named("zero", 2), ConstantNoise(noise, learned=True))
    raws = [raw for raw in gp.parameters() if raw.requires_grad]
    covariance = kernel(torch.tensor(x)).to_dense() + gp.likelihood.noise * torch.eye(len(y))
    normal = torch.distributions.MultivariateNormal(0 * covariance[0], covariance)
    dense = normal.log_prob(torch.tensor(y))
    with by_filter(10 ** (seed % 7)):
        value = quickest.Quickest().evidence(gp, Sample(torch.tensor(x), y))
    assert value == pytest.approx(dense.item(), abs=1e-8)
    for raw, expected in zip(raws, torch.autograd.grad(dense, raws), strict=True):
        assert_allclose(raw.grad, expected, atol=1e-8, rtol=1e-9)


@given(st.integers(0, 10**6))
def test_predictions_before_between_at_and_after_the_rows(seed):
    kernel, x, y, noise = problem(seed)
    new = np.r_[x[[-1, 3, 0, 3]], np.c_[[9, 4.44, -0.05, 7, -3], np.ones(5)]]
    with by_filter(10 ** (seed % 7)):
        gp = kb.GPRegressor(kernel, noise, "zero", optimize=False).fit(x, y)
        mean, std = gp.predict(new, return_std=True, include_noise=False)
        _, covariance = gp.predict(new[:-1], return_cov=True, include_noise=False)
    cross = kernel.gram(new, x)
    solved = np.linalg.solve(kernel.gram(x) + noise * np.eye(len(y)), cross.T).T
    expected = kernel.gram(new) - solved @ cross.T
    assert is_filtered(gp)
    assert_allclose(mean, solved @ y, atol=1e-8, rtol=1e-9)
    assert_allclose(std**2, expected.diagonal(), atol=1e-8, rtol=1e-9)
    assert_allclose(covariance, expected[:-1, :-1], atol=1e-8, rtol=1e-9)


@pytest.mark.parametrize("times", [[8, 6.5, 11], [8, 2.2, 5], [0.0, 0.01, 0.0]])
@pytest.mark.parametrize("seed", range(5))
def test_draws_have_the_posteriors_covariance(seed, times):
    (kernel, x, y, noise), new = problem(seed), np.c_[times, np.ones(3)]
    model = kb.GPRegressor(kernel, noise, optimize=False)
    mean, covariance = model.fit(x, y).predict(new, return_cov=True, include_noise=False)
    with by_filter(100):
        draws = model.fit(x, y).sample_y(new, 15_000, 0)
    stds = np.sqrt(covariance.diagonal())
    assert_allclose((draws.mean(1) - mean) / stds, 0, atol=0.03)
    assert_allclose((np.cov(draws) - covariance) / np.outer(stds, stds), 0, atol=0.04)


def series(n, rng):
    t = rng.uniform(0, 30, n).round(2)
    return t[:, None], np.sin(t) + 0.05 * t + rng.normal(0, 0.3, n)


def everything(gp, X, y, noise):
    new, own = np.array([[-2.0], [3.3], [31.0], [12.0]]), {"noise_variance": 0.2} if noise else {}
    return [
        gp.log_marginal_likelihood_value_,
        *gp.predict(new, return_std=True, **own),
        *gp.predict(new, return_cov=True, **own),
        gp.predict_quantiles(new, [0.1], **own),
        *gp.predict_terms(new, True),
        *gp.predict_gradient(new, True),
        *gp.leave_one_out(),
        gp.sample_functions(2, 0)(new),
        *pickle.loads(pickle.dumps(gp)).append(X[:5], y[:5], **own).predict(new, True, **own),
    ]


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"hyperparameters": "likelihood", "mean": "linear"},
        {"hyperparameters": "average", "kernel": "matern(1.5, lengthscale=2) + constant"},
        {"warp": "power"},
        {"likelihood": "varying"},
        {"likelihood": "poisson"},
        {"likelihood": "student"},
        {"kernel": "periodic * matern(1.5) + linear", "hyperparameters": "mode"},
        {"noise": True},
    ],
    ids=str,
)
def test_a_whole_fit_equals_the_dense_one(options, rng, tmp_path):
    (X, y), options = series(70, rng), {"hyperparameters": "mode"} | options
    noise = rng.uniform(0.05, 0.2, len(y)) if options.pop("noise", False) else None
    y = rng.poisson(np.exp(y)) if options.get("likelihood") == "poisson" else y
    dense = kb.GPRegressor(**options).fit(X, y, noise)
    expected = everything(dense, X, y, noise is not None)
    with by_filter(500):
        gp = kb.GPRegressor(**options).fit(X, y, noise)
        kb.save(gp, tmp_path / "gp.kb")
        for model in (gp, kb.load(tmp_path / "gp.kb")):
            assert is_filtered(model)
            for found, own in zip(
                everything(model, X, y, noise is not None), expected, strict=True
            ):
                assert_allclose(found, own, atol=1e-5, rtol=1e-5)


def test_classes(rng):
    X, y = series(600, rng)
    gp = kb.GPClassifier(kernels.Matern(1.5, 2.0), optimize=False).fit(X, y > 0.7)
    with by_matrix():
        dense = kb.GPClassifier(kernels.Matern(1.5, 2.0), optimize=False).fit(X, y > 0.7)
    assert is_filtered(gp)
    assert_allclose(gp.predict_proba(X), dense.predict_proba(X), atol=1e-8)


def test_a_long_series_makes_no_large_matrix_and_its_compiled_sizes_change_nothing(rng):
    n = 60_000
    t = rng.uniform(0, 600, (n, 1))
    y = np.sin(t[:, 0]) + rng.normal(0, 0.3, n)
    tracemalloc.start()
    gp = kb.GPRegressor().fit(t, y)
    mean, std = gp.predict(t, return_std=True, include_noise=False)
    draws, (left_out, spread) = gp.sample_y(t, 3, 0), gp.leave_one_out()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 300e6
    assert gp.noise_variance_ == pytest.approx(0.09, rel=0.03)
    assert 0.9 < np.mean(np.abs(mean - np.sin(t[:, 0])) < 2 * std) <= 1
    assert np.std((draws.T - mean) / std) == pytest.approx(1, abs=0.05)
    assert np.std((y - left_out) / spread) == pytest.approx(1, abs=0.02)
    with patch(f"{STATE_SPACE}.filter._ROWS_WORTH_COMPILING", np.inf):
        plain = kb.GPRegressor(gp.kernel_, gp.noise_variance_, optimize=False).fit(t, y)
        assert_allclose(plain.predict(t), mean, atol=1e-8)


def test_close_times_and_little_noise_lose_no_digits(rng):
    """Here float64 dense algebra is wrong in the third digit."""
    t, noise = np.sort(rng.uniform(0, 1e-2, 30)), 1e-13
    y = np.sin(t) + rng.normal(0, noise**0.5, len(t))
    with by_filter():
        gp = kb.GPRegressor(kernels.Matern(3.5, 1.0), noise, "zero", optimize=False)
        found = gp.fit(t[:, None], y).log_marginal_likelihood_value_
    with mpmath.workdps(50):
        s = [[mpmath.sqrt(7) * abs(mpmath.mpf(a) - b) for a in t] for b in t]
        C = mpmath.matrix(
            [[(1 + v + 2 * v**2 / 5 + v**3 / 15) / mpmath.exp(v) for v in row] for row in s]
        )
        C, z = C + noise * mpmath.eye(len(t)), mpmath.matrix(y.tolist())
        expected = (
            -((z.T * mpmath.lu_solve(C, z))[0] + mpmath.log(mpmath.det(2 * mpmath.pi * C))) / 2
        )
    assert found == pytest.approx(float(expected), abs=3e-3)


def test_variation_on_a_scale_of_a_few_rows_is_found(rng):
    t = rng.uniform(0, 10_000, (60_000, 1))
    gp = kb.GPRegressor().fit(t, rng.normal(np.sin(t[:, 0]), 0.3))
    assert gp.noise_variance_ == pytest.approx(0.09, rel=0.05)


def test_jitter_does_not_take_the_place_of_the_noise():
    t = np.linspace(0, 10, 100_000)[:, None]
    gp = kb.GPRegressor().fit(t, np.random.default_rng(1).normal(np.sin(t[:, 0]), 1e-3))
    assert (gp.noise_variance_, gp.jitter_) == (pytest.approx(1e-6, rel=0.05), 0)


def test_a_forecaster_learns_a_kernel_of_its_users_on_all_of_a_long_series(rng):
    t = np.arange(30_000.0)
    forecaster = kb.Forecaster("matern(1.5)").fit(t, rng.normal(np.sin(t / 50), 0.3))
    assert forecaster.gp_.n_iter_ > 0
    assert forecaster.gp_.noise_variance_ == pytest.approx(0.09, rel=0.05)
    with pytest.raises(ValueError, match="20,000 for a kernel with no state-space form"):
        kb.Forecaster("rbf").fit(t, np.sin(t))


def test_no_noise_at_repeated_times_takes_jitter():
    t = np.r_[np.arange(600.0), 5.0][:, None]
    gp = kb.GPRegressor(kernels.Matern(1.5, 3.0), 0.0, optimize=False).fit(t, np.sin(t[:, 0]))
    assert is_filtered(gp)
    assert 0 < gp.jitter_ < 1e-10
    assert_allclose(gp.predict(t), np.sin(t[:, 0]), atol=1e-9)


def test_draws_at_many_points_from_a_prior_and_from_a_small_fit(rng):
    grid, kernel = np.linspace(0, 5000, 100_000)[:, None], 4.0 * kernels.Matern(1.5, 1.0)
    draws = kb.GPRegressor(kernel).sample_y(grid[::-1], 4, 0)
    expected = kernel.gram(grid[:1], grid[[0, 20]])[0]
    assert_allclose([np.mean(draws**2), np.mean(draws[20:] * draws[:-20])], expected, rtol=0.05)
    gp = kb.GPRegressor(kernel, 1e-8, optimize=False).fit(grid[:50:5], np.arange(10.0))
    assert_allclose(gp.sample_y(grid, 2, 0)[:50:5].T, [np.arange(10.0)] * 2, atol=1e-3)


def test_appending_changes_the_method_when_it_should(rng):
    (X, y), kernel = series(700, rng), kernels.Wiener(0.0) + kernels.Matern(1.5, 1.0)
    gp = kb.GPRegressor(kernel, 0.1, optimize=False).fit(X[:50], y[:50])
    assert not is_filtered(gp)
    assert is_filtered(gp.append(X[50:], y[50:]))
    assert not is_filtered(gp.append([[-1.0]], [0.0]))
    whole = kb.GPRegressor(kernel, 0.1, optimize=False).fit(np.r_[X, [[-1.0]]], np.r_[y, 0.0])
    assert_allclose(gp.predict(X, True), whole.predict(X, True), atol=1e-8)


def test_constraints_hold(rng):
    kernel = kernels.Matern(1.5, 0.3)
    kernel.register_constraint("raw_lengthscale", Interval(0.1, 0.5))
    gp = kb.GPRegressor(kernel).fit(*series(600, rng))
    assert is_filtered(gp)
    assert 0.45 < gp.kernel_.kernel.lengthscale.item() <= 0.5


class Rougher(kernels.Matern):
    def profile(self, squared):
        return 1 / (1 + squared)


class Mistaken(Rougher):
    state_space_form = kernels.Matern.state_space_form


class Damped(kernels.Kernel):
    life = kernels.Hyperparameter(role="lengthscale")

    def matrix(self, x, y):
        return (-2 * (x - y.T).abs() / self.life).exp()

    def state_space_form(self, columns):
        life = markov.Field(self, "life")
        return [markov.Term((markov.Process(markov.Kind.MATERN, 1, columns[0], life, 0.5),))]


@pytest.mark.parametrize(
    "kernel",
    [
        "rbf",
        Rougher(),
        kernels.Periodic(3.0, 0.01),
        kernels.Matern(columns=0) + kernels.Matern(columns=1),
    ],
    ids=str,
)
def test_what_has_no_form_stays_dense(kernel, rng):
    X, y = series(600, rng)
    X = np.c_[X, X] if "columns" in str(kernel) else X
    assert not is_filtered(kb.GPRegressor(kernel, 0.1, optimize=False).fit(X, y))


def test_check_holds_a_form_against_the_formula():
    kernels.check(Damped(), np.arange(20.0)[:, None])
    with pytest.raises(ValueError, match="state-space form"):
        kernels.check(Mistaken())


def test_the_trend_kernel_is_the_double_integral_of_the_exponential():
    def inner(u):
        return integrate.quad(lambda v: np.exp(-abs(u - v) / 2), 1, 6, points=[u])[0]

    found = kernels.IntegratedExponential(2.0, 1.0).gram([[4.0]], [[6.0]])
    assert found[0, 0] == pytest.approx(integrate.quad(inner, 1, 4)[0])


def test_cycles_equal_their_formulas():
    gaps, k = np.array([[0.0], [0.7], [5.1]]), np.arange(1, 4)
    assert_allclose(kernels.Cosine(3.0).gram(gaps + 2, [[2.0]]), np.cos(2 * np.pi * gaps / 3))
    found = kernels.Seasonal(3.0, 3, 1.5).gram(gaps + 2, [[2.0]])
    assert_allclose(found[:, 0], np.cos(2 * np.pi * gaps * k / 3) @ k**-1.5)
