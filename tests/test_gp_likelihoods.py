"""Classes, counts, outliers and varying noise, against quadrature, MCMC and plain EP."""

import gpytorch
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate, special, stats
from sklearn.datasets import load_digits, load_iris
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import log_loss, root_mean_squared_error

import kernelbench as kb
from kernelbench.kernels import RBF
from kernelbench.kernels.sample import Sample
from kernelbench.solvers.gp import families, fitting, means, sites
from kernelbench.solvers.gp.objective import Objective

HELD = {"mean": "zero", "optimize": False, "hyperparameters": "likelihood"}
KERNEL = 1.5 * RBF(0.8)


def student(variance, degrees):
    likelihood = gpytorch.likelihoods.StudentTLikelihood().double()
    likelihood.noise, likelihood.deg_free = variance, degrees
    return likelihood


class Logistic(gpytorch.likelihoods._OneDimensionalLikelihood):
    def forward(self, f, *_, **__):
        return torch.distributions.Binomial(10, logits=f)


DENSITIES = {
    "probit": (families.Probit(), [0, 1], lambda y, f: special.log_ndtr((2 * y - 1) * f)),
    "poisson": (families.Poisson(), [0, 3, 5000], lambda y, f: stats.poisson.logpmf(y, np.exp(f))),
    "student": (
        families.Student(1e-3, 3.0),
        [0.1, 5.0],
        lambda y, f: stats.t.logpdf(y, 3, f, 1e-3**0.5),
    ),
    "module": (
        families.FromGPyTorch(student(0.25, 4.0)),
        [0.1, 5.0],
        lambda y, f: stats.t.logpdf(y, 4, f, 0.5),
    ),
}


@settings(max_examples=40)
@given(st.sampled_from(list(DENSITIES)), st.integers(0, 2), st.floats(-3, 3), st.floats(0.3, 3))
def test_tilted_moments_equal_a_fine_grid(name, which, mean, std):
    likelihood, values, log_density = DENSITIES[name]
    y, f = values[which % len(values)], np.linspace(-30, 30, 60_001)
    terms = log_density(y, f) + stats.norm.logpdf(f, mean, std)
    weights = special.softmax(terms)
    expected = special.logsumexp(terms) + np.log(1e-3), weights @ f
    with torch.no_grad():
        found = likelihood.tilted(*torch.tensor([[y], [mean], [std**2]], dtype=torch.float64))
    assert_allclose([each.item() for each in found[:2]], expected, atol=2e-4)
    assert found[2].item() == pytest.approx(weights @ (f - expected[1]) ** 2, rel=1e-3)


def by_quadrature(x, y, log_density):
    """The evidence, and the posterior mean of f, for three rows."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(70)
    grid = np.stack(np.meshgrid(nodes, nodes, nodes), -1).reshape(-1, 3)
    prior = np.einsum("i,j,k->ijk", *3 * [weights / weights.sum()]).ravel()
    f = grid @ np.linalg.cholesky(KERNEL.gram(x)).T
    joint = prior * np.exp(log_density(y, f).sum(1))
    return np.log(joint.sum()), f, joint / joint.sum()


def test_three_counts_against_quadrature():
    x, y = np.array([[0.0], [0.7], [2.0]]), np.array([0, 2, 5])
    evidence, f, weights = by_quadrature(x, y, DENSITIES["poisson"][2])
    model = kb.GPRegressor(KERNEL, likelihood="poisson", **HELD).fit(x, y)
    assert model.log_marginal_likelihood_value_ == pytest.approx(evidence, abs=5e-3)
    assert_allclose(model.predict(x), weights @ np.exp(f), rtol=0.03)


def test_three_labels_against_quadrature():
    x, y = np.array([[0.0], [0.7], [2.0]]), np.array([0, 1, 1])
    evidence, f, weights = by_quadrature(x, y, DENSITIES["probit"][2])
    model = kb.GPClassifier(KERNEL, **HELD).fit(x, y)
    assert model.log_marginal_likelihood_value_ == pytest.approx(evidence, abs=2e-3)
    assert_allclose(model.predict_proba(x)[:, 1], weights @ special.ndtr(f), atol=3e-3)


def test_the_classifier_equals_sequential_ep(wave):
    """Rasmussen and Williams's algorithm 3.5, a row at a time."""
    X, y = wave[0], np.sign(wave[1])
    covariance, (precisions, shifts, mean) = KERNEL.gram(X), np.zeros((3, len(y)))
    for i in np.tile(np.arange(len(y)), 12):
        variance = 1 / (1 / covariance[i, i] - precisions[i])
        cavity = variance * (mean[i] / covariance[i, i] - shifts[i])
        z = y[i] * cavity / np.sqrt(1 + variance)
        ratio = np.exp(-z * z / 2) / np.sqrt(2 * np.pi) / special.ndtr(z)
        new_mean = cavity + y[i] * variance * ratio / np.sqrt(1 + variance)
        new_variance = variance - variance**2 * ratio * (z + ratio) / (1 + variance)
        change = 1 / new_variance - 1 / variance - precisions[i]
        precisions[i], shifts[i] = (
            precisions[i] + change,
            new_mean / new_variance - cavity / variance,
        )
        covariance -= (
            np.outer(covariance[i], covariance[i]) * change / (1 + change * covariance[i, i])
        )
        mean = covariance @ shifts
    expected = special.ndtr(mean / np.sqrt(1 + covariance.diagonal()))
    found = kb.GPClassifier(KERNEL, **HELD).fit(X, y).predict_proba(X)[:, 1]
    assert_allclose(found, expected, atol=1e-6)


def test_the_classifier_equals_gpy():
    """The values are from GPy 1.16.1's EP, at epsilon=1e-16."""
    x = np.linspace(0, 6, 20)
    model = kb.GPClassifier(KERNEL, **HELD).fit(x[:, None], np.sin(7 * x) + np.sin(x) > 0)
    found = model.predict_proba([[0.5], [3], [5], [8]])[:, 1]
    assert_allclose(found, [0.542722, 0.431661, 0.190438, 0.49459], atol=1e-5)
    assert model.log_marginal_likelihood_value_ == pytest.approx(-14.337819, abs=1e-5)


def test_an_outlier_against_mcmc(rng):
    """Four hundred chains of the preconditioned Crank-Nicolson sampler."""
    x = np.linspace(0, 3, 12)[:, None]
    y = np.sin(x[:, 0]) + rng.normal(0, 0.3, 12) + 6 * (np.arange(12) == 5)
    root, f = np.linalg.cholesky(KERNEL.gram(x) + 1e-9 * np.eye(12)), np.zeros((400, 12))
    kept, level = [], np.full(400, -np.inf)
    for step in range(2500):
        new = np.sqrt(1 - 0.15**2) * f + 0.15 * rng.normal(size=f.shape) @ root.T
        new_level = -2.5 * np.log1p((y - new) ** 2 / (4 * 0.09)).sum(1)
        take = np.log(rng.random(400)) < new_level - level
        f, level = np.where(take[:, None], new, f), np.where(take, new_level, level)
        kept += [f] * (step > 500 and step % 10 == 0)
    model = kb.GPRegressor(KERNEL, likelihood=student(0.09, 4.0), **HELD).fit(x, y)
    mean, std = model.predict(x, return_std=True, include_noise=False)
    assert_allclose(mean, np.concatenate(kept).mean(0), atol=0.02)
    assert_allclose(std, np.concatenate(kept).std(0), rtol=0.1)


@pytest.mark.parametrize("inducing", [None, 10])
def test_gpytorchs_gaussian_likelihood_gives_plain_regression(inducing, wave):
    likelihood = gpytorch.likelihoods.GaussianLikelihood().double()
    likelihood.noise = 0.25
    options = {"optimize": False, "inducing": inducing}
    ours = kb.GPRegressor(KERNEL, likelihood=likelihood, **options).fit(*wave)
    plain, new = kb.GPRegressor(KERNEL, 0.25, **options).fit(*wave), wave[0][:9] + 0.1
    assert ours.log_marginal_likelihood_value_ == pytest.approx(
        plain.log_marginal_likelihood_value_
    )
    for ask in (
        lambda model: model.predict(new, return_std=True),
        lambda model: model.predict(new, return_cov=True)[1],
        lambda model: model.predict_quantiles(new, [0.01, 0.6]),
        lambda model: model.predict_quantiles(new, [0.01, 0.6], include_noise=False),
        lambda model: model.log_predictive_density(new, wave[1][:9]),
        lambda model: inducing or model.leave_one_out(),
        lambda model: model.append(new, wave[1][:9]).predict(new),
    ):
        assert_allclose(ask(ours), ask(plain), atol=1e-4)


@pytest.mark.parametrize("inducing", [None, 8])
@pytest.mark.parametrize("name", ["probit", "poisson", "module", "varying"])
def test_the_gradient_is_that_of_the_objective(name, inducing, wave, rng, monkeypatch):
    monkeypatch.setattr(sites, "_SEARCH_TOLERANCE", 1e-8)
    monkeypatch.setattr(sites, "_MOST_SEARCH_SWEEPS", 500)
    y = {"probit": wave[1] > 0, "poisson": rng.poisson(np.exp(wave[1]))}.get(name, wave[1])
    data = Sample(torch.tensor(wave[0]), y.astype(float))
    plan = fitting.Plan(True, "mode", None, 0, None, None, inducing, rng)
    smooth = families.FromGPyTorch(student(1.0, 30.0))  # No site's precision is then cut off.
    likelihood = {"module": smooth, "varying": name}.get(name) or families.named(name)
    gp = fitting._starting_model(RBF(), means.named("constant", 2), likelihood, data, plan, False)
    if name == "varying":
        gp.likelihood.learn_on(data)
    objective = Objective(gp, data, fitting._inference(gp, data, plan))
    point, direction = objective.start + 0.1, 1e-4 * rng.normal(size=len(objective.start))
    difference = (objective(point + direction)[0] - objective(point - direction)[0]) / 2
    assert objective(point)[1] @ direction == pytest.approx(difference, rel=2e-3)


@pytest.mark.parametrize(
    "likelihood", ["student", gpytorch.likelihoods.LaplaceLikelihood()], ids=str
)
def test_quantiles_density_and_moments_describe_one_distribution(likelihood, wave):
    model = kb.GPRegressor(likelihood=likelihood, hyperparameters="mode").fit(*wave)
    new = wave[0][:1] + 0.3
    (low, high), grid = (
        model.predict_quantiles(new, [0.05, 0.7])[0],
        np.sinh(np.linspace(-6, 6, 2001)),
    )
    for end, probability in ((low, 0.05), (high, 0.7)):
        y = end - np.abs(grid[:1001])
        density = np.exp(model.log_predictive_density(new.repeat(1001, 0), y))
        assert integrate.simpson(density, x=y) == pytest.approx(probability, abs=1e-4)
    density = np.exp(model.log_predictive_density(new.repeat(2001, 0), grid))
    mean, std = model.predict(new, return_std=True)
    assert integrate.simpson(density * grid, x=grid) == pytest.approx(mean[0], abs=1e-4)
    assert integrate.simpson(density * (grid - mean) ** 2, x=grid) == pytest.approx(
        std**2, rel=0.02
    )


@pytest.mark.parametrize("likelihood", ["poisson", Logistic()], ids=str)
def test_quantiles_of_counts_add_up_their_probabilities(likelihood, wave, rng):
    X, y = wave[0][:40], rng.binomial(10, special.expit(wave[1][:40]))
    model = kb.GPRegressor("rbf", likelihood=likelihood, hyperparameters="mode").fit(X, y)
    values, levels = np.arange(150), np.array([0.001, 0.3, 0.975])
    masses = np.exp(model.log_predictive_density(X[:1].repeat(150, 0), values))
    assert masses.sum() == pytest.approx(1, abs=1e-5)
    assert masses @ values == pytest.approx(model.predict(X[:1])[0], rel=1e-4)
    assert_array_equal(
        model.predict_quantiles(X[:1], levels)[0], masses.cumsum().searchsorted(levels)
    )
    assert model.log_predictive_density(X[:2], [-1, 0.5]).tolist() == [-np.inf] * 2


def test_a_run_of_zero_counts_has_a_small_mean(rng):
    x = np.linspace(0, 10, 30)[:, None]
    rates = 20 * np.exp(-((x[:, 0] - 5) ** 2))
    model = kb.GPRegressor(likelihood="poisson").fit(x, rng.poisson(rates))
    mean, covariance = model.predict(x, return_cov=True)
    assert mean[rates < 1e-3].max() < 1.5
    assert_allclose(covariance.diagonal(), model.predict(x, return_std=True)[1] ** 2)
    assert np.linalg.eigvalsh(covariance)[0] > 0


@pytest.mark.parametrize("inducing", [None, 15])
@pytest.mark.parametrize("size", [5, 1e6])
def test_outliers_of_any_size_hardly_matter(size, inducing, rng):
    x = rng.uniform(0, 6, (160, 1))
    clean = rng.normal(truth := np.sin(x[:, 0]), 0.1)
    dirty = clean + size * (np.arange(160) < 8)
    robust = kb.GPRegressor(likelihood="student", inducing=inducing).fit(x, dirty)
    errors = [
        root_mean_squared_error(truth, m.predict(x))
        for m in (robust, kb.GPRegressor().fit(x, clean))
    ]
    assert errors[0] < 1.6 * errors[1]


@pytest.mark.parametrize("inducing", [None, 15])
def test_varying_noise_is_found(inducing, rng):
    X = rng.uniform(0, 1, (500, 3))
    stds = 0.05 * np.exp(3 * X[:, 1])
    model = kb.GPRegressor(likelihood="varying", inducing=inducing)
    model.fit(X, rng.normal(np.sin(3 * X[:, 0]), stds))
    assert np.log(np.sqrt(model.noise_variance_) / stds).std() < 0.2
    noisy, bare = (model.predict(X, True, include_noise=each)[1] for each in (True, False))
    assert_allclose(noisy**2 - bare**2, model.noise_variance_)


def test_varying_noise_shrinks_to_a_constant(rng):
    X = rng.uniform(0, 1, (200, 3))
    model = kb.GPRegressor(likelihood="varying").fit(X, rng.normal(np.sin(3 * X[:, 0]), 0.2))
    assert np.log(model.noise_variance_).std() < 0.15


@pytest.mark.parametrize("likelihood", ["varying", "student"])
def test_units_do_not_matter(likelihood, wave):
    (X, y), model = wave, kb.GPRegressor(likelihood=likelihood, hyperparameters="mode")
    expected = 1e4 * np.array(model.fit(X, y).predict_interval(X)) + 1e6
    assert_allclose(
        model.fit(X * 1e-3 + 5, 1e4 * y + 1e6).predict_interval(X * 1e-3 + 5), expected, atol=100
    )


@pytest.mark.parametrize("likelihood", ["varying", "student", "poisson"])
@pytest.mark.parametrize("y", [[0] * 6, [3] * 6, [0, 0, 0, 0, 0, 9], [2], [0, 4]], ids=str)
def test_targets_with_almost_nothing_to_learn(likelihood, y):
    x = np.arange(len(y))[:, None]
    model = kb.GPRegressor(likelihood=likelihood, hyperparameters="mode").fit(x, y)
    lower, upper = model.predict_interval(x)
    assert lower[0] - 1e-6 <= y[0] <= upper[0] + 1e-6
    assert model.predict(x)[0] == pytest.approx(y[0], abs=2.5)


@pytest.mark.parametrize(
    ("options", "y", "problem"),
    [
        ({"likelihood": "poisson"}, [1, -2, 3], r"counts.*row 1 \(counting from 0\) is -2"),
        ({"likelihood": "poisson"}, [1, 2, 3.5], r"row 2 .* is 3.5"),
        ({"likelihood": gpytorch.likelihoods.BetaLikelihood()}, [0.1, 7, 0.2], "row 1 .* is 7"),
        ({"likelihood": "cauchy"}, [1, 2, 3], "likelihood must be one of"),
        ({"likelihood": "student", "noise_variance": 1.0}, [1, 2, 3], "known noise_variance needs"),
        ({"likelihood": "poisson", "warp": "log"}, [1, 2, 3], "A warp needs"),
    ],
)
def test_what_a_likelihood_cannot_have_is_named(options, y, problem):
    with pytest.raises(ValueError, match=problem):
        kb.GPRegressor(**options).fit([[0], [1], [2]], y)


def test_inference_that_does_not_converge_says_so(wave, monkeypatch):
    monkeypatch.setattr(sites, "_MOST_SWEEPS", 2)
    with pytest.warns(ConvergenceWarning, match="did not converge in 2 sweeps"):
        kb.GPClassifier(KERNEL, **HELD).fit(wave[0], wave[1] > 0)


class TestClassifier:
    @pytest.mark.parametrize(("n", "inducing"), [(300, None), (2000, 20)])
    def test_probabilities_are_near_the_truth(self, n, inducing, rng):
        X = rng.normal(size=(n + 500, 2))
        truth = special.ndtr(2 * np.sin(X[:, 0]) + X[:, 1])
        model = kb.GPClassifier(inducing=inducing).fit(X[:n], rng.random(n) < truth[:n])
        assert np.abs(model.predict_proba(X[n:])[:, 1] - truth[n:]).mean() < 1.1 / np.sqrt(n)

    def test_noise_gets_its_base_rate(self, rng):
        X, y = rng.normal(size=(560, 20)), rng.random(560) < 0.2
        found = kb.GPClassifier().fit(X[:60], y[:60]).predict_proba(X[60:])
        assert log_loss(y[60:], found) < 1.15 * log_loss(y[60:], np.full(500, y[:60].mean()))

    def test_many_classes_with_any_labels(self):
        X, y = load_iris(return_X_y=True, as_frame=True)
        y = y.map({0: "c", 1: "a", 2: "b"})
        model = kb.GPClassifier(hyperparameters="mode").fit(X[::2], y[::2])
        found = model.predict_proba(X[1::2])
        assert log_loss(y[1::2], found) < 0.15
        assert_array_equal(model.predict(X[1::2]), model.classes_[found.argmax(1)])
        assert len(model.kernel_) == 3

    def test_ten_classes_are_as_sure_as_they_are_right(self):
        X, y = load_digits(return_X_y=True)
        model = kb.GPClassifier("rbf(30)").fit(X[::8], y[::8])
        confidence = model.predict_proba(X[1::2]).max(1).mean()
        assert confidence == pytest.approx(model.score(X[1::2], y[1::2]), abs=0.04)

    @pytest.mark.parametrize("y", [[0, 1], [0] * 30 + [1], [0, 1, 2]], ids=["two", "lone", "three"])
    def test_a_class_of_one_row(self, y):
        x = np.arange(len(y))[:, None]
        found = kb.GPClassifier().fit(x, y).predict_proba(x)
        assert (found[0, 0] > found[-1, 0]) & (found > 1e-9).all()
