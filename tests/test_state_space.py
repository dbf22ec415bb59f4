"""The Kalman filter against dense algebra on the kernels' own formulas."""

from unittest.mock import patch

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import integrate

import kernelbench as kb
from kernelbench import kernels
from kernelbench.solvers.gp.state_space.conditioned import Conditioned
from kernelbench.solvers.gp.state_space.system import System


def problem(seed, n=25):
    """A random sum of products, on uneven and repeated times."""
    random = np.random.default_rng(seed)

    def value():
        return float(random.lognormal())

    def process():
        return [
            kernels.Constant(value()),
            kernels.Wiener(-1.0, columns=0),
            kernels.Exponential(3 * value(), columns=0),
            kernels.IntegratedExponential(3 * value(), -1.0, columns=0),
        ][random.integers(4)]

    def basis():
        return [
            kernels.Constant(value()),
            kernels.Linear(columns=1),
            kernels.Cosine(3.3, columns=0, fixed="period"),
            kernels.Seasonal(5.0, 2, value(), columns=0, fixed="period"),
        ][random.integers(4)]

    terms = [value() * (process() * basis()) for _ in range(random.integers(1, 5))]
    x = np.c_[np.sort(random.uniform(0, 10, n).round(1)), random.normal(size=n)]
    return kernels.Sum(terms).double(), x, random.normal(size=n), value() / 4


@given(st.integers(0, 10**6))
def test_the_likelihood_and_its_gradient(seed):
    kernel, x, y, noise = problem(seed)
    system = System(kernel, x)
    steps = system.steps(x, min(system.origin, x[0, 0]))
    with patch("kernelbench.solvers.gp.state_space.system.WORK_ENTRIES", 10 ** (seed % 5)):
        value, gradient = system.likelihood(system.logs(noise), steps, y)
    log_noise = torch.tensor(noise, dtype=torch.float64).log().requires_grad_()
    covariance = kernel(torch.tensor(x)).to_dense() + log_noise.exp() * torch.eye(len(y)).double()
    dense = torch.distributions.MultivariateNormal(0 * covariance[0], covariance).log_prob(
        torch.tensor(y)
    )
    raws = [getattr(owner, f"raw_{name}") for owner, name in system.fields]
    assert value == pytest.approx(dense.item(), abs=1e-8)
    assert_allclose(
        gradient, torch.stack(torch.autograd.grad(dense, [*raws, log_noise])), atol=1e-8
    )


@given(st.integers(0, 10**6))
def test_predictions_between_at_and_after_the_rows(seed):
    kernel, x, y, noise = problem(seed)
    new = np.r_[x[[-1, 3, 0]], np.c_[[14, 4.44, -0.5, 11], np.ones(4)]]
    system = System(kernel, x)
    posterior = Conditioned(system, x, [y], system.logs(noise)[None])
    mean, variance = posterior.moments(new, np.ones((1, system.layout.n_states)))
    cross = kernel.gram(new, x)
    solved = np.linalg.solve(kernel.gram(x) + noise * np.eye(len(y)), cross.T).T
    assert_allclose(mean.ravel(), solved @ y, atol=1e-8)
    assert_allclose(variance.ravel(), np.diag(kernel.gram(new) - solved @ cross.T), atol=1e-8)


@pytest.mark.parametrize("times", [[12, 10.5, 15], [12, 2.2, 6]])
@pytest.mark.parametrize("seed", range(3))
def test_draws_have_the_posteriors_covariance(seed, times, rng):
    kernel, x, y, noise = problem(seed)
    new, system = np.c_[times, np.ones(3)], System(kernel, x)
    draws = Conditioned(system, x, [y], system.logs(noise)[None]).draws(new, np.zeros(20_000), rng)
    gp = kb.GPRegressor(kernel, noise, "zero", optimize=False).fit(x, y)
    mean, covariance = gp.predict(new, return_cov=True, include_noise=False)
    stds = np.sqrt(covariance.diagonal())
    assert_allclose((draws.mean(1) - mean) / stds, 0, atol=0.03)
    assert_allclose((np.cov(draws) - covariance) / np.outer(stds, stds), 0, atol=0.04)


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


def test_a_product_of_two_processes_has_no_form():
    with pytest.raises(ValueError, match="no state-space form"):
        System(kernels.Wiener(0.0) * kernels.Exponential(1.0), np.zeros((1, 1)))
