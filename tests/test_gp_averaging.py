"""Priors, averaging over hyperparameters, copies of rows, and warps."""

import gpytorch
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import torch
from gpytorch.priors import GammaPrior, LogNormalPrior, UniformPrior
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from oracles import dense_gp
from scipy import integrate, stats
from sklearn.datasets import load_diabetes
from sklearn.exceptions import ConvergenceWarning
from sklearn.gaussian_process import kernels as sk
from sklearn.linear_model import RidgeCV
from sklearn.metrics import root_mean_squared_error as rmse

import kernelbench as kb
from kernelbench import kernels
from kernelbench.kernels import RBF
from kernelbench.kernels.sample import Sample
from kernelbench.solvers.gp import fitting, means, mixture, sampling
from kernelbench.solvers.gp.exact import Exact
from kernelbench.solvers.gp.objective import Objective
from kernelbench.solvers.gp.priors import LogPosterior
from kernelbench.solvers.gp.sparse import Sparse


def coverage(gp, X, y):
    lower, upper = gp.predict_interval(X)
    return np.mean((lower <= y) & (y <= upper))


def log_posterior(kernel, X, y, inference, warp=None):
    data = Sample(torch.from_numpy(X), y)
    plan = fitting.Plan(True, "average", warp, 0, None, None, None, np.random.default_rng(0))
    mean = means.named("linear", X.shape[1])
    gp = fitting._starting_model(kernels.as_kernel(kernel), mean, "gaussian", data, plan, False)
    return LogPosterior(Objective(gp, data, inference))


class TestTheMathematics:
    @settings(max_examples=40)
    @given(
        kernel=st.sampled_from(
            [
                "matern(3.5) + centred_linear",
                "rbf(0.02) + 2 * (matern(1.5, columns=[1]) + linear)",
                "rbf(1e-4) + rational_quadratic * periodic(columns=0) + exponential",
                RBF().with_prior("lengthscale", GammaPrior(3.0, 2.0)),
                gpytorch.kernels.ScaleKernel(gpytorch.kernels.RBFKernel(ard_num_dims=2)),
            ]
        ),
        n=st.sampled_from([12, 300]),
        warp=st.sampled_from([None, "log", "power"]),
        sparse=st.booleans(),
        tempering=st.sampled_from([None, 0.75]),
    )
    def test_the_gradient_equals_finite_differences(self, kernel, n, warp, sparse, tempering):
        random = np.random.default_rng(n)
        X = random.normal(size=(n, 2))
        y = np.exp(np.sin(X).sum(1) + random.normal(0, 0.3, n)) - (warp == "power" and sparse)
        inference = Sparse(torch.from_numpy(X[:6] + 0.01), False) if sparse else Exact(True)
        target = log_posterior(kernel, X, y, inference, warp)
        point, direction = random.normal(0, 0.3, (2, len(target.start)))
        above, below = (target(point + h * direction, tempering)[0] for h in (1e-5, -1e-5))
        gradient = target(point, tempering)[1]
        assert gradient @ direction == pytest.approx((above - below) / 2e-5, rel=1e-4, abs=1e-5)

    def test_integrating_the_mean_is_the_limit_of_a_wide_prior_on_it(self, wave):
        X, y = wave
        kernel = (2.0 * RBF(1.0)).with_params(fixed="amplitude", kernel__fixed="lengthscale")
        gp = kb.GPRegressor(kernel, 0.05, "linear", hyperparameters="average").fit(X, y)
        new = X[:6] * 4

        def wide(A, B):
            return 2 * sk.RBF()(A, B) + 1e6 * (1 + A @ B.T)

        mean, covariance, _ = dense_gp(wide(X, X), 0.05, y, wide(new, X), wide(new, new))
        found = gp.predict(new, return_cov=True, include_noise=False)
        assert_allclose(found[0], mean, atol=1e-5)
        assert_allclose(found[1], covariance, atol=1e-4)

    def test_the_draws_follow_the_posterior_found_by_quadrature(self, monkeypatch, wave):
        monkeypatch.setattr(fitting, "_MOST_DRAWS", 600)
        X, y = wave[0][:12], wave[1][:12]
        kernel = (1.0 * RBF(1.0).with_prior("lengthscale", GammaPrior(2.0, 1.0))).with_params(
            fixed="amplitude"
        )
        gp = kb.GPRegressor(kernel, 0.05, "zero", hyperparameters="average").fit(X, y)
        grid, new = np.linspace(0.02, 6, 400), wave[0][12:20]
        fits = [dense_gp(k(X), 0.05, y, k(new, X), k(new)) for k in map(sk.RBF, grid)]
        weights = np.exp(sampling.TEMPERING * np.array([fit[2] for fit in fits])) * stats.gamma.pdf(
            grid, 2
        )
        drawn = [draw.gp.kernel.kernel.lengthscale.item() for draw in gp.fits_[0].draws]
        assert np.mean(drawn) == pytest.approx(np.average(grid, weights=weights), rel=0.06)
        mean = np.average([fit[0] for fit in fits], 0, weights)
        second = np.average([np.diag(fit[1]) + fit[0] ** 2 for fit in fits], 0, weights)
        assert_allclose(
            gp.predict(new, True, include_noise=False), [mean, np.sqrt(second - mean**2)], atol=0.03
        )

    @pytest.mark.parametrize(
        ("warp", "shift"), [(None, 0), ("log", 0), ("power", 0), ("power", -1)]
    )
    @pytest.mark.parametrize("hyperparameters", ["average", "likelihood"])
    def test_moments_quantiles_densities_and_draws_are_of_one_distribution(
        self, hyperparameters, warp, shift, wave
    ):
        X, y = wave[0][:25], np.exp(wave[1][:25]) + shift
        gp = kb.GPRegressor(hyperparameters=hyperparameters, warp=warp).fit(X, y)
        new, levels = wave[0][30:33], [1e-7, 0.025, 0.4, 1 - 1e-7]
        mean, std = gp.predict(new, True)
        quantiles = gp.predict_quantiles(new, levels)
        grid = np.linspace(quantiles[0, 0], quantiles[0, -1], 8001)[1:]
        density = np.exp(gp.log_predictive_density(new[[0] * len(grid)], grid))
        above = (
            1 - integrate.cumulative_simpson(density[::-1], dx=grid[1] - grid[0], initial=0)[::-1]
        )
        assert_allclose(np.interp(quantiles[0, 1:3], grid, above), levels[1:3], atol=1e-4)
        moments = [integrate.simpson(density * grid**k, x=grid) for k in (1, 2)]
        assert_allclose(moments, [mean[0], mean[0] ** 2 + std[0] ** 2], rtol=3e-3)
        assert_allclose(gp.predict(new), mean)
        assert_allclose(np.diag(gp.predict(new, return_cov=True)[1]), std**2)

        close = new[:1] + np.array([[0.0], [0.2], [0.5]])
        draws = gp.sample_y(close, 100_000, 0)
        mean, covariance = gp.predict(close, return_cov=True, include_noise=False)
        assert_allclose(draws.mean(1), mean, atol=0.02 * covariance.max() ** 0.5)
        assert_allclose(np.cov(draws), covariance, atol=0.05 * covariance.max())


class TestAveraging:
    def test_it_is_repeatable_and_the_attributes_are_at_the_mode(self, wave):
        X, y = wave
        first, again, other, mode = (
            kb.GPRegressor(**options).fit(X, y)
            for options in ({}, {}, {"random_state": 1}, {"hyperparameters": "mode"})
        )
        assert_array_equal(first.predict(X, True), again.predict(X, True))
        assert 0 < np.abs(first.predict(X) - other.predict(X)).max() < 0.05
        assert (repr(first.kernel_), mode.n_draws_) == (repr(mode.kernel_), 0)
        assert_allclose(first.model_(torch.from_numpy(X + 1)).mean.detach(), mode.predict(X + 1))
        assert_allclose(first.predict_terms(X).sum(1).std(), first.predict(X).std())

    def test_it_is_skipped_where_it_changes_little(self, rng):
        X = rng.normal(size=(600, 2))
        y = np.sin(X).sum(1) + rng.normal(0, 0.3, 600)
        auto, average = (kb.GPRegressor(hyperparameters=h).fit(X, y) for h in ("auto", "average"))
        assert auto.n_draws_ == 0 < average.n_draws_
        assert_allclose(
            auto.predict(X[:50] + 0.1, True), average.predict(X[:50] + 0.1, True), atol=0.02
        )

    def test_units_and_constant_columns_change_nothing(self, wave):
        X, y = wave
        other = np.c_[np.full(80, 7.0), X * [1e5, 1e-3] + [1e7, -1]]
        mean, std = kb.GPRegressor().fit(other[:60], 1e4 - 50 * y[:60]).predict(other[60:], True)
        expected = kb.GPRegressor().fit(X[:60], y[:60]).predict(X[60:], True)
        assert_allclose([(1e4 - mean) / 50, std / 50], expected, atol=1e-5)

    @pytest.mark.parametrize("options", [{"inducing": 15}, {"tune_rows": 40}], ids=str)
    def test_it_can_be_asked_for_with_an_approximation(self, options, wave):
        gp = kb.GPRegressor(hyperparameters="average", **options).fit(wave[0][:60], wave[1][:60])
        assert gp.n_draws_
        assert coverage(gp, wave[0][60:], wave[1][60:]) >= 0.85
        assert gp.score(wave[0][60:], wave[1][60:]) > 0.85

    def test_appending_and_factors_that_are_not_kept(self, wave, monkeypatch):
        X, y = wave
        expected = kb.GPRegressor().fit(X[:60], y[:60]).append(X[60:], y[60:]).predict(X, True)
        before = kb.GPRegressor().fit(X[:60], y[:60]).predict(X[60:], True)
        assert rmse(expected[0][60:], y[60:]) < rmse(before[0], y[60:])
        assert (expected[1][60:] < before[1]).all()
        monkeypatch.setattr(mixture, "_KEPT_FACTOR_BYTES", 0)
        gp = kb.GPRegressor().fit(X[:60], y[:60]).append(X[60:], y[60:])
        assert_allclose(gp.predict(X, True), expected)
        assert not any(draw.kept_factors for draw in gp.fits_[0].draws)

    @pytest.mark.parametrize("options", [{"hyperparameters": "map"}, {"warp": "sqrt"}], ids=str)
    def test_bad_options_are_named(self, options, wave):
        with pytest.raises(ValueError, match=f"{next(iter(options))} must be one of"):
            kb.GPRegressor(**options).fit(*wave)


@pytest.mark.parametrize(("n", "d", "frequency"), [(50, 1, 2.5), (200, 1, 7), (400, 2, 2.5)])
def test_rapid_variation_is_not_taken_for_noise(n, d, frequency, rng):
    X = rng.uniform(0, 10, (n + 200, d))
    f = np.sin(frequency * X).sum(1)
    assert kb.GPRegressor().fit(X[:n], rng.normal(f[:n], 0.1)).score(X[n:], f[n:]) > 0.8


class TestOverfitting:
    def test_thirty_columns_of_which_two_matter(self, rng):
        X = rng.normal(size=(1100, 30))
        y = X[:, 0] + X[:, 1] / 2 + rng.normal(size=1100)
        gp, ridge = (
            kb.GPRegressor().fit(X[:100], y[:100]),
            RidgeCV(np.logspace(-2, 4)).fit(X[:100], y[:100]),
        )
        assert 0.7 < gp.noise_variance_**0.5 < 1.3
        assert coverage(gp, X[100:], y[100:]) > 0.9
        assert rmse(gp.predict(X[100:]), y[100:]) < rmse(ridge.predict(X[100:]), y[100:])

    @pytest.mark.parametrize(
        ("n", "d", "repeats"), [(100, 200, 2), (100, 2000, 1), (2, 1, 60), (3, 3, 30), (10, 3, 20)]
    )
    def test_pure_noise(self, n, d, repeats, rng):
        scores = []
        for _ in range(repeats):
            X, y = rng.normal(size=(n + 300, d)), rng.normal(size=n + 300)
            gp = kb.GPRegressor().fit(X[:n], y[:n])
            ratio = rmse(gp.predict(X[n:]), y[n:]) / np.sqrt(np.mean((y[n:] - y[:n].mean()) ** 2))
            scores.append((coverage(gp, X[n:], y[n:]), ratio))
        assert np.mean(scores, 0)[0] > 0.9
        assert np.mean(scores, 0)[1] < 1.05

    def test_fingerprints(self, data):
        table = pd.read_csv(data / "ESOL.csv").sample(500, random_state=0)
        X = kb.Fingerprints(n_bits=512).transform(table["smiles"])
        y = table["measured log solubility in mols per litre"].to_numpy()
        gp = kb.GPRegressor().fit(X[:150], y[:150])
        assert coverage(gp, X[150:], y[150:]) > 0.9
        assert gp.score(X[150:], y[150:]) > 0.3

    def test_leave_one_out_agrees_with_new_rows(self, rng):
        X, y = load_diabetes(return_X_y=True, scaled=False)
        errors = []
        for _ in range(12):
            train, test = np.split(rng.permutation(len(y)), [40])
            gp = kb.GPRegressor().fit(X[train], y[train])
            errors.append(
                (rmse(gp.leave_one_out()[0], y[train]), rmse(gp.predict(X[test]), y[test]))
            )
        left_out, new = np.mean(errors, 0)
        assert left_out == pytest.approx(new, rel=0.08)

    def test_a_target_of_zeros_and_ones(self, rng):
        X = rng.normal(size=(600, 3))
        y = 1.0 * (X[:, 0] + rng.normal(size=600) > 0)
        density = kb.GPRegressor().fit(X[:100], y[:100]).log_predictive_density(X[100:], y[100:])
        assert density.mean() > stats.norm.logpdf(y[100:], y[:100].mean(), y[:100].std()).mean()


class TestCopies:
    @pytest.mark.parametrize("copied", [np.arange(20), np.arange(80)], ids=["some", "all"])
    @pytest.mark.parametrize("rounded", [False, True])
    def test_copies_change_nothing(self, copied, rounded, wave):
        X, y = wave[0], wave[1].round() if rounded else wave[1]
        rows = np.r_[np.arange(80), copied]
        plain, gp = kb.GPRegressor().fit(X, y), kb.GPRegressor().fit(X[rows], y[rows])
        assert_array_equal(gp.predict(X + 0.1, True), plain.predict(X + 0.1, True))
        assert_array_equal(gp.leave_one_out(), np.array(plain.leave_one_out())[:, rows])

    def test_copies_of_sparse_rows(self, wave):
        X = scipy.sparse.hstack([wave[0], scipy.sparse.csr_array((80, 14_000))], format="csr")
        fits = (
            kb.GPRegressor("tanimoto").fit(X[rows], wave[1][rows])
            for rows in (np.r_[:80], np.r_[:80, :9])
        )
        assert_allclose(*(gp.predict(X) for gp in fits))

    def test_answers_that_agree_by_chance_all_count(self, rng):
        X = rng.integers(2, size=(400, 2)).astype(float)
        y = 1.0 * (rng.random(400) < 0.05 + 0.8 * X[:, 0])
        gp = kb.GPRegressor().fit(X, y)
        assert_allclose(gp.predict([[0, 0], [1, 1]]), [0.05, 0.85], atol=0.05)


class TestLearning:
    @pytest.mark.parametrize("hyperparameters", ["auto", "likelihood"])
    @pytest.mark.parametrize("kernel", ["linear", "linear + rbf", None])
    def test_a_trend_far_from_the_origin(self, kernel, hyperparameters, rng):
        years = np.arange(1980.0, 2021)[:, None]
        y = 100 + 2 * (years[:, 0] - 1980) + rng.normal(size=41)
        gp = kb.GPRegressor(kernel, hyperparameters=hyperparameters).fit(years, y)
        assert gp.predict([[2060]]) == pytest.approx(260, abs=5 if kernel or gp.n_draws_ else 40)

    def test_running_out_of_iterations_is_reported(self, wave):
        with pytest.warns(ConvergenceWarning, match="Raise max_iter"):
            kb.GPRegressor(max_iter=2).fit(*wave)

    @pytest.mark.parametrize("hyperparameters", ["auto", "likelihood"])
    @pytest.mark.parametrize(
        ("prior", "low", "high"),
        [
            (GammaPrior(3.0, 2.0), 0.1, 9),
            (UniformPrior(4.0, 6.0), 4, 6),
            (LogNormalPrior(20.0, 0.1), 3e8, 7e8),
        ],
    )
    def test_a_prior_on_an_unset_lengthscale(self, prior, low, high, hyperparameters, wave):
        X, kernel = np.c_[wave[0], np.ones(80)], RBF().with_prior("lengthscale", prior)
        learned = kb.GPRegressor(kernel, hyperparameters=hyperparameters).fit(X, wave[1]).kernel_
        assert low <= learned.kernel.lengthscale.min() <= learned.kernel.lengthscale.max() <= high


class TestWarps:
    def test_a_log_warp_is_a_gp_on_the_logarithm(self, wave):
        X, y = wave[0], 300 * np.exp(wave[1])
        warped, plain = kb.GPRegressor(warp="log").fit(X, y), kb.GPRegressor().fit(X, np.log(y))
        assert warped.log_marginal_likelihood_value_ == pytest.approx(
            plain.log_marginal_likelihood_value_ - np.log(y).sum()
        )
        assert_allclose(
            np.log(warped.predict_interval(X + 0.1)), plain.predict_interval(X + 0.1), rtol=1e-6
        )
        assert_allclose(
            warped.log_predictive_density(X, y),
            plain.log_predictive_density(X, np.log(y)) - np.log(y),
            atol=1e-5,
        )
        assert warped.log_predictive_density(X[:2], [0, -1]).tolist() == [-np.inf] * 2

    @pytest.mark.parametrize("power", [0.0, 0.5, 1.0])
    @pytest.mark.parametrize("inducing", [None, 15])
    def test_the_power_is_learned_with_its_jacobian(self, power, inducing, rng):
        x = rng.uniform(0, 6, (200, 1))
        z = 3 + 2 * np.sin(x[:, 0]) + rng.normal(0, 0.15, 200)
        y = 1e3 * (z ** (1 / power) if power else np.exp(z))
        gp = kb.GPRegressor("rbf", warp="power", inducing=inducing).fit(x, y)
        assert gp.power_ == pytest.approx(power, abs=0.12)
        if not inducing:
            unit = stats.gmean(y)
            warped = stats.boxcox(y / unit, gp.power_)
            K = gp.kernel_.gram(x)
            expected = dense_gp(K, gp.noise_variance_, warped, K, K, True)[2] - 200 * np.log(unit)
            assert gp.log_marginal_likelihood_value_ == pytest.approx(expected)

    def test_each_target_has_its_own(self, wave):
        X, Y = wave[0], np.c_[np.exp(2 * wave[1]), wave[1]]
        gp = kb.GPRegressor(warp="power").fit(X, Y)
        assert gp.power_[0] < 0.2 < 0.7 < gp.power_[1]
        alone = kb.GPRegressor(warp="power").fit(X, Y[:, 1])
        assert_allclose(
            gp.predict_quantiles(X, [0.1, 0.7])[..., 1], alone.predict_quantiles(X, [0.1, 0.7])
        )
        assert_allclose(
            gp.log_predictive_density(X, Y)[:, 1], alone.log_predictive_density(X, Y[:, 1])
        )

    def test_what_a_warp_cannot_take_is_named(self, wave):
        X, y = wave[0], np.exp(wave[1])
        with pytest.raises(ValueError, match=r"row 3 .* is 0"):
            kb.GPRegressor(warp="log").fit(X, y * (np.arange(80) != 3))
        with pytest.raises(ValueError, match=r"row 1 .* is -2"):
            kb.GPRegressor(warp="power").fit(X, y).append(X[:2], [1, -2])
        with pytest.raises(ValueError, match="yet to learn"):
            kb.GPRegressor(warp="power", noise_variance=0.1).fit(X, y)
