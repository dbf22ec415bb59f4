import re
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import gpytorch
import numpy as np
import pytest
import scipy.sparse
import threadpoolctl
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from oracles import Decay, dense_gp
from sklearn.exceptions import ConvergenceWarning
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process import kernels as sk

import kernelbench as kb
from kernelbench.kernels import RBF, Exponential, Linear, Matern, Periodic, Tanimoto, WeightedSum
from kernelbench.kernels.sample import Sample
from kernelbench.linalg import blas, cholesky
from kernelbench.solvers.gp import fitting, means
from kernelbench.solvers.gp.exact import Exact
from kernelbench.solvers.gp.likelihoods import ConstantNoise
from kernelbench.solvers.gp.mixture import Mixture
from kernelbench.solvers.gp.model import GP
from kernelbench.solvers.gp.sparse import Sparse


def held(kernel, noise, mean="constant", **options):
    return kb.GPRegressor(kernel, noise, mean, optimize=False, **options)


def model_and_data(kernel, noise, X, y, mean=None):
    mean = mean or means.named("constant", X.shape[1])
    gp = GP(kernel.double(), mean, ConstantNoise(noise, learned=True))
    return gp, Sample(torch.from_numpy(X), y)


@pytest.mark.parametrize("n", [50, 801, 3000])
def test_posterior_likelihood_and_gradient_equal_a_dense_solve(n, rng):
    X, new = rng.normal(size=(n, 2)), rng.normal(size=(30, 2))
    y = np.sin(X).sum(1) + 5 + rng.normal(0, 0.03, n)
    ours, theirs = 1.5 * Matern(2.5, [1.0, 2.0]), 1.5 * sk.Matern([1.0, 2.0], nu=2.5)
    K, gradients = theirs(X, eval_gradient=True)
    mean, covariance, likelihood = dense_gp(K, 1e-3, y, theirs(new, X), theirs(new), True)
    gp = held(ours, 1e-3).fit(X, y)
    assert gp.log_marginal_likelihood_value_ == pytest.approx(likelihood, rel=1e-9)
    assert gp.jitter_ == 0
    assert_allclose(gp.predict(new), mean, rtol=1e-9)
    assert_allclose(gp.predict(new, True)[1] ** 2, np.diag(covariance) + 1e-3, rtol=1e-8)
    assert_allclose(
        gp.predict(new, return_cov=True, include_noise=False)[1], covariance, atol=1e-10
    )

    inverse = np.linalg.inv(K + 1e-3 * np.eye(n))
    alpha = inverse @ (y - gp.mean_)
    W = np.outer(alpha, alpha) - inverse
    model, data = model_and_data(ours, 1e-3, X, y)
    assert Exact().evidence(model, data) == pytest.approx(likelihood, rel=1e-9)
    found = torch.hstack([raw.grad for raw in model.parameters() if raw.grad is not None])
    assert_allclose(found, [*np.tensordot(W, gradients) / 2, 1e-3 * W.trace() / 2], rtol=1e-6)

    with torch.no_grad():
        latent = gp.model_(torch.from_numpy(new))
    assert isinstance(gp.model_, gpytorch.models.ExactGP)
    assert_allclose(latent.mean, mean, rtol=1e-9)
    assert_allclose(latent.covariance_matrix, covariance, atol=1e-10)


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("one_call_rows", [600, 2000])
def test_factorisations_equal_numpys(order, one_call_rows, rng, monkeypatch):
    monkeypatch.setattr(cholesky, "_ONE_CALL_ROWS", one_call_rows)
    K = RBF(1.0).gram(rng.normal(size=(1300, 4))) + np.eye(1300)
    factor = torch.from_numpy(np.tril(K).copy(order))
    assert cholesky.cholesky_in_place(factor)
    assert_allclose(factor.tril(), np.linalg.cholesky(K), atol=1e-11)
    assert_allclose(cholesky.inverse_diagonal(factor), np.diag(np.linalg.inv(K)))
    assert_allclose(cholesky.solve(factor, torch.from_numpy(K[:, :3])), np.eye(1300, 3), atol=1e-11)
    inverse = cholesky.invert_in_place(factor).tril()
    assert_allclose(inverse, np.tril(np.linalg.inv(K)), atol=1e-11)


@given(st.data())
def test_blas_takes_any_part_of_a_matrix_in_either_order(data):
    random = np.random.default_rng(0)

    def part(rows, columns):
        whole = random.normal(size=(rows + 3, columns + 2)).copy(data.draw(st.sampled_from("CF")))
        return torch.from_numpy(whole)[2:-1, 1:-1]

    m, n, k = (data.draw(st.sampled_from([1, 2, 60, 400])) for _ in range(3))
    out, a, b, lower = part(m, n), part(m, k), part(k, n), part(m, m).div_(m)
    expected = 2 * a @ b - out
    assert_allclose(blas.multiply_into(out, a, b, 2, -1), expected, atol=1e-11)
    lower.diagonal().add_(5)
    transposed = data.draw(st.booleans())
    triangle = lower.tril().T if transposed else lower.tril()
    assert_allclose(triangle @ blas.solve_triangular(lower, out, transposed), expected, atol=1e-10)


def test_learning_reaches_scikit_learns_likelihood(wave):
    theirs = GaussianProcessRegressor(1.0 * sk.Matern([1, 1], nu=2.5) + sk.WhiteKernel(0.1)).fit(
        *wave
    )
    ours = kb.GPRegressor(mean="zero", hyperparameters="likelihood").fit(*wave)
    assert ours.log_marginal_likelihood_value_ == pytest.approx(
        theirs.log_marginal_likelihood_value_, abs=0.01
    )
    assert ours.history_["objective"].max() == pytest.approx(ours.log_marginal_likelihood_value_)


def test_what_is_held_and_what_is_learned(wave):
    gp = kb.GPRegressor(RBF(0.7, fixed="lengthscale") + Linear() + 3.0 * RBF(1.0)).fit(*wave)
    assert [type(term.kernel) for term in gp.kernel_.terms()] == [RBF, Linear, RBF]
    assert gp.kernel_.terms()[0].kernel.lengthscale == 0.7
    gp = held(RBF(0.7), None).fit(*wave)
    assert repr(gp.kernel_) == "rbf(lengthscale=0.7)"
    assert 0.003 < gp.noise_variance_ < 0.03


def test_restarts_escape_a_poor_start(rng):
    x = np.sort(rng.uniform(0, 10, (60, 1)), axis=0)
    y = np.sin(4 * x[:, 0]) + rng.normal(0, 0.1, 60)
    stuck, freed = (kb.GPRegressor(RBF(4.0), n_restarts=n).fit(x, y) for n in (0, 10))
    assert freed.log_marginal_likelihood_value_ > stuck.log_marginal_likelihood_value_ + 20
    assert freed.history_["run"].nunique() == 11


def test_a_prior_pulls_its_hyperparameter(wave):
    kernel = RBF(1.0).with_prior("lengthscale", gpytorch.priors.NormalPrior(3.0, 1e-3))
    assert kb.GPRegressor(kernel).fit(*wave).kernel_.kernel.lengthscale.item() == pytest.approx(
        3, abs=0.01
    )


def test_a_bounded_prior_is_respected(wave):
    kernel = RBF(5.0).with_prior("lengthscale", gpytorch.priors.UniformPrior(4.0, 6.0))
    assert 4 <= kb.GPRegressor(kernel, n_restarts=3).fit(*wave).kernel_.kernel.lengthscale <= 6


def test_sparse_rows_learn_as_dense_ones_do(wave):
    X = scipy.sparse.hstack([wave[0], scipy.sparse.csr_array((80, 14_000))], format="csr")
    fits = [kb.GPRegressor(RBF(5.0)).fit(rows, wave[1]) for rows in (X, wave[0])]
    assert_allclose(fits[0].predict(X), fits[1].predict(wave[0]), atol=1e-4)


def test_training_the_gpytorch_model_leaves_the_estimator_alone(wave):
    gp = kb.GPRegressor().fit(*wave)
    before = gp.predict(wave[0])
    for raw in gp.model_.parameters():
        raw.data += 1
    assert_array_equal(gp.predict(wave[0]), before)


def test_a_bound_is_reported_only_when_it_matters(wave, rng):
    X, y = wave
    kb.GPRegressor().fit(np.c_[X, rng.normal(size=80)], y)
    beyond = RBF(1.0).with_prior("lengthscale", gpytorch.priors.LogNormalPrior(20.0, 0.1))
    with pytest.warns(ConvergenceWarning, match="lengthscale stopped on a bound"):
        kb.GPRegressor(beyond).fit(X, y)


def test_stock_kernels_are_learned_in_any_units_and_left_untouched(wave):
    X, y = wave[0] * 1e4, wave[1] * 1e3
    stock = gpytorch.kernels.ScaleKernel(gpytorch.kernels.MaternKernel(ard_num_dims=2))
    likelihoods = [
        kb.GPRegressor(k).fit(X, y).log_marginal_likelihood_value_ for k in (stock, "matern")
    ]
    assert likelihoods[0] == pytest.approx(likelihoods[1], abs=0.05)
    assert not stock.raw_outputscale.any()


def test_weighted_sum_stays_on_its_sphere_and_static_parts_are_computed_once(wave, monkeypatch):
    bindings, bind = [], Tanimoto._bind
    monkeypatch.setattr(
        Tanimoto, "_bind", lambda *arguments: bindings.append(1) or bind(*arguments)
    )
    gp = kb.GPRegressor(WeightedSum([RBF(1.0), Tanimoto(), Linear()], p=2)).fit(*wave)
    weights = gp.kernel_.kernel.weights.detach().numpy()
    assert np.linalg.norm(weights) == pytest.approx(1)
    assert weights[0] > 10 * weights[1]
    # Once to find its size, and once for the whole search.
    assert len(bindings) == 2 < len(gp.history_)


@pytest.mark.parametrize("mean", ["zero", "constant"])
def test_leave_one_out_equals_refitting(mean, wave):
    X, y = wave[0][:25], wave[1][:25] + 2
    gp = held(RBF(1.0), 0.05, mean)
    refits = [gp.fit(np.delete(X, i, 0), np.delete(y, i)).predict(X[[i]], True) for i in range(25)]
    assert_allclose(gp.fit(X, y).leave_one_out(), np.squeeze(refits).T)


@pytest.mark.parametrize("inducing", [None, 200])
def test_appending_equals_refitting(inducing, wave):
    X, y = wave
    grown = (
        held(RBF(3.0), 0.05, inducing=inducing)
        .fit(X[:50], y[:50])
        .append(X[50:79], y[50:79])
        .append(X[79:], y[79:])
    )
    whole, tolerance = held(RBF(3.0), 0.05).fit(X, y), 1e-2 if inducing else 1e-10
    assert_allclose(grown.predict(X, True), whole.predict(X, True), atol=tolerance)
    assert grown.log_marginal_likelihood_value_ == pytest.approx(
        whole.log_marginal_likelihood_value_, rel=tolerance
    )


def test_terms_have_their_own_posteriors(wave):
    X, y = wave
    gp = held(2.0 * (RBF(1.0) + Linear()), 0.05).fit(X, y)
    means, stds = gp.predict_terms(X[:9], return_std=True)
    assert_allclose(means.sum(1) + gp.mean_, gp.predict(X[:9]))
    linear = 2 * X @ X.T
    mean, covariance, _ = dense_gp(
        2 * sk.RBF()(X) + linear, 0.05, y - gp.mean_, linear[:9], linear[:9, :9]
    )
    assert_allclose([means[:, 1], stds[:, 1] ** 2], [mean, np.diag(covariance)])


def test_each_target_has_its_own_hyperparameters(wave):
    X, y = wave
    Y = np.c_[y, 100 * y[::-1] + X[:, 1]]
    gp = kb.GPRegressor().fit(X, Y)
    for target in range(2):
        alone = kb.GPRegressor().fit(X, Y[:, target])
        assert_allclose(np.array(gp.predict(X, True))[..., target], alone.predict(X, True))
    assert gp.sample_y(X[:4], 3).shape == (4, 2, 3)
    assert gp.predict(X[:4], return_cov=True)[1].shape == (4, 4, 2)


def test_draws_follow_the_posterior_and_leave_global_state_alone(wave):
    gp, new = kb.GPRegressor().fit(*wave), wave[0][:4] + 0.5
    before = torch.get_rng_state(), np.random.get_state()[1].copy()  # noqa: NPY002
    draws = gp.sample_y(new, 20_000, random_state=1)
    gp.sample_y(new)
    assert torch.equal(before[0], torch.get_rng_state())
    assert_array_equal(before[1], np.random.get_state()[1])  # noqa: NPY002
    mean, covariance = gp.predict(new, return_cov=True, include_noise=False)
    assert_allclose(draws.mean(1), mean, atol=0.03 * covariance.max() ** 0.5)
    assert_allclose(np.cov(draws), covariance, atol=0.04 * covariance.max())
    assert_array_equal(draws, gp.sample_y(new, 20_000, random_state=1))


def test_jitter_is_relative_and_recorded():
    x = np.linspace(0, 1, 50)[:, None]
    jitters = [held(scale * RBF(1.0), 0.0).fit(x, x[:, 0]).jitter_ for scale in (1.0, 2.0**40)]
    assert 0 < jitters[0] < 1e-9
    assert jitters[1] == 2**40 * jitters[0]


def test_tune_rows_conditions_on_all_rows(wave):
    gp = kb.GPRegressor(tune_rows=40).fit(*wave)
    assert_allclose(
        gp.predict(wave[0]), held(gp.kernel_, gp.noise_variance_).fit(*wave).predict(wave[0])
    )
    assert gp.history_["objective"].max() != pytest.approx(gp.log_marginal_likelihood_value_, abs=1)


def test_too_many_rows_are_refused_at_once():
    X = np.random.default_rng(0).normal(size=(10**6, 2))
    with pytest.raises(MemoryError, match=r"GB.*inducing.*tune_rows"):
        kb.GPRegressor().fit(X, X[:, 0])


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
def test_a_missing_gpu_is_named(wave):
    with pytest.raises(ValueError, match="needs a CUDA GPU"):
        kb.GPRegressor(device="cuda").fit(*wave)


@pytest.mark.parametrize("inducing", [None, 20])
def test_tensors_follow_the_data_not_the_default_device(inducing, wave):
    """On a GPU the data are not on the default device; here a default of "meta" stands for that."""
    gp = kb.GPRegressor(2.0 * RBF([1.0, 1.0]) + 1.0 * Linear(), inducing=inducing).fit(*wave)
    (fitted,), x = gp.fits_, torch.from_numpy(wave[0])
    model, data = fitted.mode.gp, fitted.mode.data
    with torch.device("meta"):
        assert np.isfinite((Sparse(x[:20], True) if inducing else Exact()).evidence(model, data))
        draws = fitted.mixture.draws(x, 2, np.random.default_rng(0))
        grown = fitting.append(fitted, data, None).mixture
        assert draws.isfinite().all()
        assert grown.mean_and_variance(x, lambda _: 0.0)[1].isfinite().all()


class TestSparse:
    @pytest.mark.parametrize("mean", [None, Decay()], ids=["constant", "nonlinear"])
    def test_bound_gradient_and_posterior_equal_the_dense_formulas(self, mean, wave):
        X, y = wave
        kernel = 1.3 * RBF([0.8, 1.5]) + 0.2 * Linear()
        gp, data = model_and_data(kernel, 0.05, X, y, mean and mean.double())
        x, inference = data.x, Sparse(data.x[:12].clone(), movable=True)
        value, posterior = inference.evidence(gp, data), inference.condition(gp, data)
        raws = [*kernel.parameters(), gp.likelihood.raw_noise, inference.learnables()[0].raw]
        raws += list(mean.parameters()) if mean else []

        def K(a, b):
            return kernel(a, b).to_dense()

        u, noise = inference.inducing, gp.likelihood.noise[0]
        Q = K(x, u) @ torch.linalg.solve(
            K(u, u) + 1e-8 * K(u, u).diag().mean() * torch.eye(12), K(u, x)
        )
        C = Q + noise * torch.eye(80, dtype=torch.float64)
        normal = torch.distributions.MultivariateNormal(gp.mean(x), C)
        bound = normal.log_prob(torch.from_numpy(y)) - (K(x, x) - Q).trace() / noise / 2
        assert value == pytest.approx(bound.item(), rel=1e-7)
        for raw, gradient in zip(raws, torch.autograd.grad(bound, raws), strict=True):
            assert_allclose(raw.grad, gradient, rtol=1e-5, atol=1e-6)
        Q, offset = Q.detach().numpy(), mean(x).detach().numpy() if mean else 0
        expected, covariance, _ = dense_gp(Q, 0.05, y - offset, Q, kernel.gram(X), not mean)
        assert_allclose(
            Mixture([posterior], False).mean_and_variance(x, lambda _: 0.0),
            [expected + offset, np.diag(covariance)],
            atol=1e-7,
        )

    def test_learning_approaches_the_exact_fit(self, rng):
        X = rng.uniform(-3, 3, (900, 1))
        y = 50 * np.sin(2 * X[:, 0]) + rng.normal(0, 5, 900)
        exact, sparse = (
            kb.GPRegressor("rbf", hyperparameters="likelihood").fit(X, y),
            kb.GPRegressor("rbf", hyperparameters="likelihood", inducing=25).fit(X, y),
        )
        assert (
            -0.01 < exact.log_marginal_likelihood_value_ - sparse.log_marginal_likelihood_value_ < 1
        )
        assert_allclose(sparse.predict(X, True), exact.predict(X, True), atol=0.3)


class TestFaultsOfOtherLibraries:
    @pytest.mark.parametrize("kernel", [Exponential(theta=1.0), RBF(300.0)], ids=repr)
    def test_prior_draws_have_the_prior_variance(self, kernel):
        draws = kb.GPRegressor(kernel).sample_y(np.arange(1000.0)[:, None], 2000, random_state=0)
        assert draws.var() == pytest.approx(1, abs=0.06)

    def test_the_same_fit_in_any_input_units(self):
        x, new = 100.0 * np.arange(30)[:, None], np.array([[150.0], [1234.0]])
        for unit in (1, 1e-6):
            gp = kb.GPRegressor().fit(unit * x, np.sin(x[:, 0] / 400))
            assert_allclose(gp.predict(unit * new), np.sin(new[:, 0] / 400), atol=1e-3)

    @settings(max_examples=10)
    @given(st.sampled_from([3e4, -2.0, 1e-8]), st.floats(-1e4, 1e4))
    def test_the_same_fit_in_any_target_units(self, a, shift):
        x = np.linspace(0, 2, 40)[:, None]
        y = np.sin(5 * x[:, 0]) + np.random.default_rng(0).normal(0, 0.1, 40)
        mean, std = kb.GPRegressor().fit(x, y).predict(x + 0.01, True)
        other_mean, other_std = kb.GPRegressor().fit(x, a * (y + shift)).predict(x + 0.01, True)
        assert_allclose([other_mean / a - shift, other_std / abs(a)], [mean, std], atol=1e-5)

    def test_noise_free_constant_and_single_targets(self):
        x = np.linspace(0, 1, 30)[:, None]
        y = 3e4 * np.sin(5 * x[:, 0]) + 1e6
        assert kb.GPRegressor().fit(x, y).noise_variance_ < 1e-8 * y.var()
        for rows, value in ((30, 7.0), (30, 0.0), (1, 7.0)):
            mean, std = kb.GPRegressor().fit(x[:rows], np.full(rows, value)).predict(x, True)
            assert_allclose(mean, value)
            assert np.isfinite(std).all()

    def test_known_noise_is_in_the_users_units(self):
        x = np.linspace(0, 6, 40)[:, None]
        gp = kb.GPRegressor(noise_variance=4, hyperparameters="mode").fit(x, 100 * np.sin(x[:, 0]))
        observed, latent = (gp.predict(x, True, include_noise=flag)[1] for flag in (True, False))
        assert_allclose(observed**2 - latent**2, 4)
        assert_allclose(
            np.diff(gp.predict_interval(x), axis=0)[0], 2 * 1.959964 * observed, rtol=1e-6
        )

    def test_per_row_noise_is_never_reused_by_position(self, wave, rng):
        (X, y), noise = wave, 10 ** rng.uniform(-8, 0, 80)
        gp = held(RBF(1.0), None).fit(X, y, noise)
        with pytest.raises(ValueError, match="their own noise_variance"):
            gp.predict(X + 1, True)
        mean, covariance, _ = dense_gp(
            sk.RBF()(X), noise, y, sk.RBF()(X + 1, X), sk.RBF()(X + 1), True
        )
        for rows in (80, 7):
            std = gp.predict(X[:rows] + 1, True, noise_variance=0.5)[1]
            assert_allclose(std**2, np.diag(covariance)[:rows] + 0.5)
        assert_allclose(gp.model_(torch.from_numpy(X + 1)).mean.detach(), mean, atol=1e-6)

    def test_a_column_target_is_a_flat_one(self, wave):
        X, y = wave
        assert_array_equal(
            kb.GPRegressor().fit(X, y[:, None]).predict(X), kb.GPRegressor().fit(X, y).predict(X)
        )

    def test_an_unset_period_is_found(self, rng):
        t = rng.uniform(0, 100, (80, 1))
        gp = kb.GPRegressor(Periodic()).fit(
            t, np.sin(2 * np.pi * t[:, 0] / 7.3) + rng.normal(0, 0.1, 80)
        )
        assert gp.kernel_.kernel.period.item() == pytest.approx(7.3, abs=0.03)
        gp = kb.GPRegressor(gpytorch.kernels.PeriodicKernel()).fit(t, gp.predict(t))
        assert gp.kernel_.kernel.module.period_length.item() == pytest.approx(7.3, abs=0.03)

    @pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc")
    def test_a_plotting_grid_takes_little_memory(self, rng):
        def peak_bytes():
            return 1024 * int(
                re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]
            )

        X, grid = rng.normal(size=(1000, 2)), rng.normal(size=(250 * 250, 2))
        gp = held(RBF(1.0), 0.1).fit(X, X[:, 0])
        Path("/proc/self/clear_refs").write_text("5")  # The peak starts again from here.
        before = peak_bytes()
        _, std = gp.predict(grid, True)
        assert std.shape == (62_500,)
        # The whole matrix between the grid and the training rows would take 500 MB.
        assert peak_bytes() - before < 150e6

    def test_threads_get_right_answers_and_leave_settings_alone(self, wave):
        def state():
            pools = [pool["num_threads"] for pool in threadpoolctl.threadpool_info()]
            return gpytorch.settings.max_cholesky_size.value(), torch.get_num_threads(), pools

        X, y = wave
        gp = kb.GPRegressor().fit(X, y)
        before, expected = state(), gp.predict(X + 1, True)

        def work(_):
            gp.model_(torch.from_numpy(X + 1))
            return gp.predict(X + 1, True), kb.GPRegressor().fit(X, y).predict(X + 1, True)

        with ThreadPoolExecutor(2) as pool:
            assert_allclose(list(pool.map(work, range(6))), [[expected] * 2] * 6, atol=1e-5)
        assert state() == before
