"""A Gaussian process's mean, and ``model_`` in GPyTorch and BoTorch."""

import subprocess
import sys

import gpytorch
import numpy as np
import pytest
import scipy.sparse
import torch
from numpy.testing import assert_allclose
from oracles import Decay
from sklearn.gaussian_process import kernels as sk

import kernelbench as kb
from kernelbench.kernels import RBF
from kernelbench.solvers.gp import exact, sparse


class TestMeans:
    @pytest.mark.parametrize("inducing", [None, 80])
    def test_a_linear_mean_is_generalised_least_squares(self, inducing, wave):
        X, y = wave
        gp = kb.GPRegressor(RBF(0.5), 0.1, "linear", False, inducing=inducing).fit(X, y)
        H, C, new = np.c_[X, np.ones(80)], sk.RBF(0.5)(X) + 0.1 * np.eye(80), X[:5] + 3
        b = np.linalg.solve(H.T @ np.linalg.solve(C, H), H.T @ np.linalg.solve(C, y))
        expected = new @ b[:2] + b[2] + sk.RBF(0.5)(new, X) @ np.linalg.solve(C, y - H @ b)
        assert_allclose([*gp.mean_.weights.detach()[:, 0], gp.mean_.bias.item()], b, atol=1e-6)
        assert_allclose(gp.predict(new), expected, atol=1e-6)

    @pytest.mark.parametrize(
        "mean", ["linear", gpytorch.means.LinearMean(3)], ids=["text", "module"]
    )
    def test_offsets_copies_and_constant_columns_do_not_disturb_it(self, mean, rng):
        def table(t, constant):
            return np.c_[1.7e9 + t, -t / 1000, np.full(len(t), constant)]

        t = np.arange(40.0)
        gp = kb.GPRegressor(mean=mean).fit(table(t, 5.0), 100 + 2 * t + rng.normal(size=40))
        assert gp.predict(table(np.array([80.0]), -3.0)) == pytest.approx(260, abs=3)

    def test_leave_one_out_fits_the_mean_again(self, wave):
        X, y = wave[0][:20], wave[1][:20]
        gp = kb.GPRegressor(RBF(1.0), 0.05, "linear", False)
        refits = [gp.fit(np.delete(X, i, 0), np.delete(y, i)).predict(X[[i]])[0] for i in range(20)]
        assert_allclose(gp.fit(X, y).leave_one_out()[0], refits)

    @pytest.mark.parametrize("inducing", [None, 10])
    @pytest.mark.parametrize(("x_unit", "y_unit"), [(1.0, 1.0), (1e3, 1e-4)])
    def test_a_nonlinear_mean_is_learned_and_yours_is_untouched(
        self, x_unit, y_unit, inducing, rng
    ):
        x = rng.uniform(0, 8, (80, 1))
        y = 40 * np.exp(-0.3 * x[:, 0]) + rng.normal(0, 0.1, 80)
        start = Decay(25 * y_unit, 0.5 / x_unit)
        gp = kb.GPRegressor(
            RBF(0.2 * x_unit, fixed="lengthscale"), mean=start, inducing=inducing, max_iter=200
        )
        learned = gp.fit(x_unit * x, y_unit * y).mean_
        found = learned.height.item() / y_unit, learned.rate.item() * x_unit
        assert found == pytest.approx((40, 0.3), rel=0.01)
        assert start.rate.item() == pytest.approx(0.5 / x_unit)

    def test_a_hinge_is_not_taken_for_a_line(self, rng):
        class Hinge(Decay):
            def forward(self, x):
                return self.height + torch.relu(x[..., 0] - self.rate)

        x = np.linspace(20, 100, 50)[:, None]
        y = 3 + np.maximum(x[:, 0] - 60, 0) + rng.normal(0, 0.3, 50)
        assert kb.GPRegressor(mean=Hinge(0.0, 55.0)).fit(x, y).mean_.rate.item() == pytest.approx(
            60, abs=1
        )

    def test_a_constrained_mean_reaches_the_data(self, wave):
        mean = gpytorch.means.ConstantMean(constant_constraint=gpytorch.constraints.Positive())
        gp = kb.GPRegressor("rbf", mean=mean).fit(wave[0], wave[1] + 5000)
        assert gp.mean_ == pytest.approx(5000, abs=5)

    def test_dropout_is_off(self, wave):
        class Noisy(Decay):
            def __init__(self):
                super().__init__()
                self.dropout = torch.nn.Dropout()

            def forward(self, x):
                return super().forward(self.dropout(x))

        gp = kb.GPRegressor(mean=Noisy()).fit(*wave)
        assert_allclose(gp.predict(wave[0][:9]), gp.predict(wave[0])[:9])

    def test_an_extrapolated_trend_is_uncertain(self):
        x, random = np.arange(200.0)[:, None], np.random.default_rng(0)
        nothing = (1e-9 * RBF(1.0)).with_params(fixed="amplitude", kernel__fixed="lengthscale")
        gp = kb.GPRegressor(nothing, 1.0, "linear").fit(x, 2 * x[:, 0] + random.normal(size=200))
        ordinary = np.hypot(1, (1000 - x.mean()) / x.std()) / 200**0.5
        assert gp.predict([[1000]], True, include_noise=False)[1] == pytest.approx(ordinary)

    def test_a_module_is_held_without_optimize_and_its_prior_counts(self, wave):
        mean = gpytorch.means.ConstantMean().initialize(constant=7.0)
        assert kb.GPRegressor(mean=mean, optimize=False).fit(*wave).mean_ == 7
        assert kb.GPRegressor(RBF(1.0), mean=mean).sample_y(
            [[0.0]], 4000, 0
        ).mean() == pytest.approx(7, abs=0.1)
        mean = gpytorch.means.ConstantMean(gpytorch.priors.NormalPrior(3.0, 1e-3))
        assert kb.GPRegressor(mean=mean).fit(*wave).mean_ == pytest.approx(3, abs=0.01)

    def test_sparse_rows(self, wave):
        X = scipy.sparse.hstack([wave[0], scipy.sparse.csr_array((80, 14_000))], format="csr")
        fits = [
            kb.GPRegressor("tanimoto", mean=Decay()).fit(rows, wave[1]) for rows in (X, wave[0])
        ]
        assert_allclose(fits[0].predict(X), fits[1].predict(wave[0]), atol=1e-6)

    @pytest.mark.parametrize(
        ("mean", "problem"), [("quadratic", "mean must be one of"), ("linear", "all 3 rows")]
    )
    def test_bad_means_are_named(self, mean, problem):
        with pytest.raises(ValueError, match=problem):
            kb.GPRegressor(mean=mean).fit(np.eye(3), [1, 2, 4])

    def test_torchs_random_state_is_left_alone(self, wave):
        before = torch.get_rng_state()
        kb.GPRegressor(mean="linear").fit(*wave)
        assert torch.equal(torch.get_rng_state(), before)


class TestExportedModel:
    def test_training_it_further_sees_the_exact_objective(self, rng):
        X = rng.normal(size=(1000, 2))
        y = np.sin(X).sum(1) + rng.normal(0, 0.1, 1000)
        gp = kb.GPRegressor(2.0 * RBF(1.0), 0.02, "linear", False).fit(X, y)
        model = gp.model_.train()
        objective = gpytorch.mlls.ExactMarginalLogLikelihood(model.likelihood, model)
        value = 1000 * objective(model(*model.train_inputs), model.train_targets)
        assert value.item() == pytest.approx(gp.log_marginal_likelihood_value_, rel=1e-10)
        value.backward()
        assert_allclose(model.mean_module.weights.grad, 0, atol=1e-7)

    @pytest.mark.parametrize("per_row", [False, True])
    def test_its_spread_is_the_same_in_tiny_units(self, per_row, wave):
        X, y = wave[0], 2e-7 * wave[1]
        gp = kb.GPRegressor(hyperparameters="mode").fit(
            X, y, np.linspace(1e-16, 9e-16, 80) if per_row else None
        )
        model = gp.model_
        latent = model(torch.from_numpy(X + 0.1))
        expected = gp.predict(X + 0.1, True, include_noise=False)
        assert_allclose([latent.mean.detach(), latent.stddev.detach()], expected, rtol=1e-6)
        if not per_row:
            assert_allclose(model.likelihood(latent).stddev.detach(), gp.predict(X + 0.1, True)[1])


BOTORCH = """
import numpy as np, torch, gpytorch, kernelbench as kb

X = np.random.default_rng(0).random((20, 2))
y = -((X - [0.3, 0.6]) ** 2).sum(1) + 0.002 * np.sin(np.arange(20) ** 2)
gp = kb.GPRegressor("matern", hyperparameters="likelihood").fit(X, y)
model = gp.model_
assert gpytorch.settings.max_cholesky_size.value() == 800

from botorch import acquisition, fit_gpytorch_mll
from botorch.optim import optimize_acqf
from scipy.stats import norm

new = torch.tensor([[0.1, 0.9], [0.35, 0.55]], dtype=torch.float64)
for noisy in (False, True):
    posterior = model.posterior(new, observation_noise=noisy)
    found = [posterior.mean.detach()[:, 0], posterior.variance.detach()[:, 0] ** 0.5]
    np.testing.assert_allclose(found, gp.predict(new, True, include_noise=noisy), rtol=1e-3)

mean, std = gp.predict(new, True, include_noise=False)
z = (mean - y.max()) / std
improvement = acquisition.LogExpectedImprovement(model, torch.tensor(y.max()))
expected = std * (z * norm.cdf(z) + norm.pdf(z))
np.testing.assert_allclose(improvement(new[:, None]).detach().exp(), expected, rtol=1e-3, atol=1e-9)

torch.manual_seed(0)
box = torch.tensor([[0.0, 0.0], [1.0, 1.0]], dtype=torch.float64)
for criterion in (improvement, acquisition.qLogNoisyExpectedImprovement(model, torch.tensor(X))):
    best, _ = optimize_acqf(criterion, box, q=1, num_restarts=2, raw_samples=64)
    np.testing.assert_allclose(best[0], [0.3, 0.6], atol=0.05)
gradient = acquisition.qKnowledgeGradient(model, num_fantasies=2)
assert gradient(torch.rand(4, 3, 2, dtype=torch.float64)).isfinite().all()

grown = model.condition_on_observations(new[:1], torch.tensor([[-0.13]], dtype=torch.float64))
gp.append(new[:1], [-0.13])
np.testing.assert_allclose(grown.posterior(new).mean.detach()[:, 0], gp.predict(new), atol=1e-4)

tiny = kb.GPRegressor("rbf(0.5)", 1e-9, "zero", False).fit(X, y)
grown = tiny.model_.condition_on_observations(new[:1], new[:1, :1], noise=new[:1, :1] / 10)
tiny.append(new[:1], [0.1], 0.01)
np.testing.assert_allclose(grown.posterior(new).mean.detach()[:, 0], tiny.predict(new), atol=1e-6)

noisy = y + np.random.default_rng(1).normal(0, 0.02, 20)
model = kb.GPRegressor(0.1 * kb.kernels.RBF(0.1), optimize=False).fit(X, noisy).model_
fit_gpytorch_mll(gpytorch.mlls.ExactMarginalLogLikelihood(model.likelihood, model))
assert model.covar_module.kernel.lengthscale > 0.3
"""


def test_it_is_a_botorch_model():
    """In a process of its own, because importing BoTorch changes GPyTorch's settings."""
    run = subprocess.run([sys.executable, "-c", BOTORCH], capture_output=True, text=True)
    assert run.returncode == 0, run.stderr


@pytest.mark.parametrize("module", [exact, sparse])
def test_on_a_gpu_its_own_memory_counts_and_cached_blocks_are_free(module, monkeypatch):
    gpu = torch.device("cuda")
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: (0, 2**40))
    monkeypatch.setattr(torch.cuda, "memory_reserved", lambda device: 2**39)
    monkeypatch.setattr(torch.cuda, "memory_allocated", lambda device: 2**38)
    module.require_memory(40_000, gpu)
    with pytest.raises(MemoryError, match=r"256\.0 GB is available"):
        module.require_memory(400_000, gpu)
