"""Our kernels behave as GPyTorch's own do, and GPyTorch's own work in our models."""

import copy
import pickle
import threading
import time

import gpytorch
import numpy as np
import pytest
import torch
from gpytorch import kernels as theirs
from gpytorch.constraints import GreaterThan, Interval
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from oracles import Cauchy, Deep, laplacian
from sklearn.base import clone
from torch import func

import kernelbench as kb
from kernelbench import kernels
from kernelbench.kernels import RBF, Hyperparameter, Linear, Matern, Periodic, WeightedSum
from kernelbench.solvers.gp.families import FromGPyTorch

EXPRESSIONS = [
    "rbf([1, 2, 3])",
    "2 * matern(2.5, 1.5) + linear(columns=[0]) * periodic(3, columns=slice(1, None)) + 1",
    "weighted_sum([exponential(2), polynomial(2), tanimoto, minmax], [1, 2, 3, 4])",
    "rational_quadratic(1) * matern(1.5, 2) * cauchy",
]


def dense(kernel, *inputs, **options):
    return kernel(*inputs, **options).to_dense().detach()


class Exact(gpytorch.models.ExactGP):
    def __init__(self, x, y, kernel):
        super().__init__(x, y, gpytorch.likelihoods.GaussianLikelihood())
        self.kernel = kernel

    def forward(self, x):
        return gpytorch.distributions.MultivariateNormal(x[..., 0] * 0, self.kernel(x))


class Approximate(gpytorch.models.ApproximateGP):
    def __init__(self, x, _, kernel):
        variational = gpytorch.variational
        distribution = variational.CholeskyVariationalDistribution(15, mean_init_std=0)
        super().__init__(variational.VariationalStrategy(self, x[:15], distribution))
        self.kernel, self.likelihood = kernel, gpytorch.likelihoods.GaussianLikelihood()

    forward = Exact.forward


def trained_predictions(kind, kernel, X, y, dtype):
    x, y = torch.tensor(X, dtype=dtype), torch.tensor(y, dtype=dtype)
    model = kind(x, y, kernel)
    model = model.double() if dtype == torch.float64 else model
    objective = gpytorch.mlls.ExactMarginalLogLikelihood(model.likelihood, model)
    if kind is Approximate:
        objective = gpytorch.mlls.VariationalELBO(model.likelihood, model, len(y))
    optimiser = torch.optim.Adam(model.parameters(), 0.1)
    for _ in range(10):
        optimiser.zero_grad()
        (-objective(model(x), y)).backward()
        optimiser.step()
    predicted = model.likelihood(model.eval()(x + 0.1))
    assert predicted.mean.dtype == predicted.variance.dtype == dtype
    return predicted.mean.detach(), predicted.variance.detach()


def on_log_scale(kind, **options):
    """GPyTorch's kernel with a lengthscale of exp(raw), as ours has."""
    constraint = gpytorch.constraints.Positive(torch.exp, torch.log)
    return kind(lengthscale_constraint=constraint, **options)


class TestState:
    def test_undeclared_parameters_buffers_and_submodules_survive(self, wave):
        X, y = wave
        torch.manual_seed(0)
        start = Deep()
        before = copy.deepcopy(start.state_dict())
        gp = kb.GPRegressor(start).fit(X[:60], y[:60])
        assert gp.score(X[60:], y[60:]) > 0.9
        assert not torch.allclose(gp.kernel_.kernel.net.weight.float(), start.net.weight)
        assert all(torch.equal(value, before[name]) for name, value in start.state_dict().items())
        assert_array_equal(pickle.loads(pickle.dumps(gp)).predict(X), gp.predict(X))
        for twin in (clone(gp.kernel_), gp.kernel_.with_params(kernel__fixed="scale")):
            assert_array_equal(twin.gram(X), gp.kernel_.gram(X))

    @pytest.mark.parametrize(
        ("target", "source"),
        [
            (RBF(gamma=50), RBF(gamma=2)),
            (RBF(), RBF([1.0, 2.0])),
            (RBF(3.0), RBF([1.0, 2.0])),
            (RBF(width=2), RBF(width=2).for_data(np.eye(2))),
            (RBF(width=0.5), RBF(2.0, width=0.5)),
            (WeightedSum([RBF(), Linear()]), WeightedSum([RBF(0.5), Linear()], [3, 4])),
            (2.0 * Periodic() + Matern(), 5.0 * Periodic(3.0, 0.5) + Matern(2.5, 0.25)),
        ],
        ids=repr,
    )
    def test_a_state_dict_changes_every_view_of_the_kernel(self, target, source, wave):
        target.load_state_dict(source.state_dict())
        x = torch.from_numpy(wave[0])
        assert_array_equal(dense(target, x), dense(source, x))
        for view in (target, copy.deepcopy(target), kernels.parse(repr(target))):
            assert_allclose(view.gram(x), source.gram(x), rtol=1e-12)

    def test_assignment_keeps_the_parameter_that_an_optimiser_holds(self):
        kernel, x = RBF([1.0, 1.0]), torch.eye(2)
        (raw,), optimiser = kernel.parameters(), torch.optim.SGD(kernel.parameters(), 0.1)
        kernel.lengthscale = 2.0
        assert kernel.lengthscale.tolist() == [2, 2]
        kernel.initialize(lengthscale=torch.tensor([[3.0, 4.0]])).set_params(gamma=[0.5, 0.125])
        assert kernel.raw_lengthscale is raw
        kernel(x).to_dense().sum().backward()
        optimiser.step()
        assert (kernel.lengthscale < torch.tensor([1, 2])).all()

    def test_parts_keep_their_parameters_when_the_whole_is_changed(self):
        kernel = 2.0 * RBF(1.0) + Linear()
        before = list(kernel.parameters())
        kernel.set_params(k1__amplitude=3.0, k1__kernel__lengthscale=2.0)
        assert all(a is b for a, b in zip(before, kernel.parameters(), strict=True))

    @pytest.mark.parametrize("start", [None, 0.1, 1.5])
    @pytest.mark.parametrize(
        "constraint", [Interval(1, 2), GreaterThan(1, transform=None)], ids=str
    )
    def test_a_constraint_is_honoured(self, start, constraint, rng):
        x = rng.uniform(0, 6, (60, 1))
        kernel = RBF(start)
        kernel.register_constraint("raw_lengthscale", constraint)
        y = np.sin(3 * x[:, 0]) + rng.normal(0, 0.05, 60)
        assert kb.GPRegressor(RBF(0.5)).fit(x, y).kernel_.kernel.lengthscale < 1
        learned = kb.GPRegressor(kernel).fit(x, y).kernel_.kernel
        assert 1 <= learned.lengthscale.item() <= constraint.upper_bound
        with pytest.raises(ValueError, match="must lie in"):
            learned.lengthscale = 0.5

    @pytest.mark.parametrize("stock", [False, True])
    def test_a_fitted_state_means_the_same_in_the_kernel_that_was_given(self, stock, wave):
        given = theirs.RBFKernel().double() if stock else RBF(1.0, width=0.5).double()
        given.register_constraint("raw_lengthscale", GreaterThan(0.6))
        fitted = kb.GPRegressor(given).fit(*wave).kernel_.kernel
        fitted = fitted.module if stock else fitted
        given.load_state_dict(fitted.state_dict())
        assert given.lengthscale.item() == pytest.approx(fitted.lengthscale.item())

    def test_a_value_inside_a_new_constraint_is_kept(self):
        kernel = RBF(1.25)
        kernel.register_constraint("raw_lengthscale", Interval(1, 2))
        assert kernel.lengthscale.item() == pytest.approx(1.25)
        kernel.raw_lengthscale.data += 100
        assert kernel.lengthscale == 2


class TestDerivatives:
    @pytest.mark.parametrize(
        "hessian",
        [
            func.hessian,
            lambda f: func.jacrev(func.jacrev(f)),
            lambda f: func.jacfwd(func.jacfwd(f)),
            lambda f: lambda x: torch.autograd.functional.hessian(f, x),
        ],
    )
    @pytest.mark.parametrize("r", [0.0, 1e-9, 1e-5, 0.3, 2.0])
    @pytest.mark.parametrize("nu", [1.5, 2.5, 3.5])
    def test_materns_curvature_equals_its_closed_form(self, nu, r, hessian):
        kernel, origin = Matern(nu, 1.0), torch.zeros(1, 1, dtype=torch.float64)
        s = np.sqrt(2 * nu) * r
        polynomial = {
            1.5: 3 * (s - 1),
            2.5: 5 / 3 * (s**2 - s - 1),
            3.5: 7 / 15 * (s**3 - 3 * s - 3),
        }
        expected = np.exp(-s) * polynomial[nu]
        found = hessian(lambda x: kernel(x[None], origin).to_dense().sum())(origin[0] + r)
        assert found.item() == pytest.approx(expected, rel=1e-7)

    def test_the_curvature_of_the_default_models_mean(self):
        x = np.linspace(0, 6, 30)[:, None]
        gp = kb.GPRegressor().fit(x, np.sin(x[:, 0]))
        model = gp.model_
        for at in (x[7], np.array([2.0])):
            curvature = torch.autograd.functional.hessian(
                lambda point: model(point[None]).mean.sum(), torch.from_numpy(at)
            )
            assert curvature.item() == pytest.approx(-np.sin(at[0]), abs=0.01)

    @pytest.mark.parametrize("text", [EXPRESSIONS[0], EXPRESSIONS[1], EXPRESSIONS[3]])
    def test_vmap_over_inputs_and_over_hyperparameters(self, text, rng):
        kernel, x = kernels.parse(text).double(), torch.from_numpy(rng.random((4, 5, 3)))

        def total(raws, rows):
            return func.functional_call(kernel, raws, (rows,)).to_dense().sum()

        raws = dict(kernel.named_parameters())
        with gpytorch.settings.lazily_evaluate_kernels(False):
            mapped = func.vmap(func.grad(total, 1), (None, 0))(raws, x)
            assert_allclose(mapped.detach(), func.grad(total, 1)(raws, x).detach(), atol=1e-12)
            moved = {name: torch.stack([raw, raw + 0.5]) for name, raw in raws.items()}
            with torch.no_grad():
                totals = func.vmap(total, (0, None))(moved, x)
                assert totals[1] == pytest.approx(total({n: v[1] for n, v in moved.items()}, x))


class TestInGPyTorchModels:
    @pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
    @pytest.mark.parametrize("kind", [Exact, Approximate])
    @pytest.mark.parametrize(
        "wrap", [lambda kernel: kernel, theirs.ScaleKernel], ids=["", "scaled"]
    )
    def test_training_matches_gpytorchs_own_kernel(self, wrap, kind, dtype, wave):
        twins = Matern(2.5, [1.0, 1.0]), on_log_scale(theirs.MaternKernel, ard_num_dims=2)
        ours, expected = (trained_predictions(kind, wrap(k), *wave, dtype) for k in twins)
        assert_allclose(ours, expected, atol=2e-3 if dtype == torch.float32 else 1e-7)

    def test_float64_inputs_need_no_conversion_of_the_kernel(self, rng):
        x, kernel = torch.from_numpy(rng.normal(size=(9, 2))), 0.3 * RBF(0.1)
        assert kernel(x).dtype == torch.float64
        assert_allclose(dense(kernel, x), kernel.gram(x), rtol=1e-11)

    @given(
        st.sampled_from([*EXPRESSIONS, laplacian]),
        st.sampled_from([((), ()), ((2,), (2,)), ((3, 1), (2,)), ((), (4,))]),
        st.sampled_from([torch.float32, torch.float64]),
    )
    def test_batches_and_diagonals_equal_the_gram_matrix(self, text, batches, dtype):
        kernel, random = kernels.as_kernel(text), np.random.default_rng(0)
        x, y = (torch.tensor(random.random((*batch, 5, 3)), dtype=dtype) for batch in batches)
        found, sides = dense(kernel, x, y), torch.broadcast_tensors(x, y)
        expected = [
            kernel.gram(*pair) for pair in zip(*(s.reshape(-1, 5, 3) for s in sides), strict=True)
        ]
        assert found.dtype == dtype
        assert_allclose(found.reshape(-1, 5, 5), expected, rtol=1e4 * torch.finfo(dtype).eps)
        diagonal = kernel(*sides, diag=True).detach()
        assert_allclose(diagonal, found.diagonal(0, -2, -1), rtol=1e4 * torch.finfo(dtype).eps)

    def test_a_batch_is_one_call_of_a_users_formula(self, monkeypatch):
        calls, matrix = [], Cauchy.matrix
        monkeypatch.setattr(Cauchy, "matrix", lambda *given: calls.append(1) or matrix(*given))
        assert dense(Cauchy(), torch.rand(100, 4, 2)).shape == (100, 4, 4)
        assert len(calls) == 1

    def test_active_dims(self, wave):
        x = torch.from_numpy(wave[0])
        expected = dense(on_log_scale(theirs.RBFKernel, active_dims=[1]).double(), x)
        kernel = RBF(1.0, active_dims=[1])
        assert_allclose(kernel.gram(x), expected, atol=1e-12)
        assert_allclose(dense(theirs.ScaleKernel(kernel).double(), x), np.log(2) * expected)
        with pytest.warns(DeprecationWarning, match="last_dim_is_batch"):
            assert_allclose(dense(kernel, x, last_dim_is_batch=True), expected[None])

    @pytest.mark.parametrize("toeplitz", [True, False])
    def test_grid_interpolation(self, toeplitz, wave):
        twin = theirs.RBFKernel(ard_num_dims=2).initialize(lengthscale=torch.tensor([0.5, 2.0]))
        with gpytorch.settings.use_toeplitz(toeplitz):
            ours, expected = (
                dense(theirs.GridInterpolationKernel(base, 20, 2), torch.tensor(wave[0]).float())
                for base in (RBF([0.5, 2.0]), twin)
            )
        assert_allclose(ours, expected, atol=1e-5)


class TestInOurModels:
    def test_our_kernel_inside_one_of_gpytorchs(self, wave):
        X, y = wave[0] * [1e3, 1e-2], wave[1] * 50
        nested, plain = (kb.GPRegressor(k).fit(X, y) for k in (theirs.ScaleKernel(RBF()), RBF()))
        assert_allclose(nested.predict(X, True), plain.predict(X, True), atol=0.05)
        inner = theirs.ScaleKernel(RBF(), active_dims=[1]).initialize(outputscale=1.0)
        assert_allclose(kernels.as_kernel(inner).gram(X), RBF(columns=1).gram(X), atol=1e-6)

    @pytest.mark.parametrize("per_column", [False, True])
    def test_constant_columns_change_nothing(self, per_column, wave):
        def fitted(X):
            base = theirs.RBFKernel(ard_num_dims=X.shape[1] if per_column else None)
            return kb.GPRegressor(theirs.ScaleKernel(base)).fit(X, wave[1]).predict(X)

        assert_allclose(fitted(np.c_[wave[0], np.full((80, 5), 3.0)]), fitted(wave[0]), atol=1e-3)

    @pytest.mark.parametrize("unit", [1, 1e4])
    def test_a_spectral_mixture_starts_from_the_data(self, unit, rng):
        t = np.sort(rng.uniform(0, 60, 150))
        y = np.sin(2 * np.pi * t / 7) + 0.6 * np.sin(2 * np.pi * t / 2.3) + rng.normal(0, 0.1, 150)
        gp = kb.GPRegressor(theirs.SpectralMixtureKernel(2)).fit(unit * t[:120, None], y[:120])
        periods = 1 / gp.kernel_.kernel.module.mixture_means.detach().ravel() / unit
        assert sorted(periods) == pytest.approx([2.3, 7], rel=0.02)
        assert gp.score(unit * t[120:, None], y[120:]) > 0.9

    @pytest.mark.parametrize("seed", range(4))
    @pytest.mark.parametrize("width", [2, 3])
    def test_a_spectral_mixture_fits_data_without_cycles(self, width, seed):
        random = np.random.default_rng(seed)
        X = 3 * random.random((260, width))
        y = np.sin(2 * X[:, 0]) + X[:, 1] + random.normal(0, 0.1, 260)
        gp = kb.GPRegressor(
            theirs.SpectralMixtureKernel(2, ard_num_dims=width), hyperparameters="mode"
        )
        assert gp.fit(X[:60], y[:60]).score(X[60:], y[60:]) > 0.95

    def test_gpytorchs_own_kernels_pass_check(self):
        assert kernels.check(theirs.ScaleKernel(theirs.RBFKernel()) + theirs.MaternKernel()) is None

    @pytest.mark.parametrize("unit", [1e-6, 1, 1e6])
    def test_a_real_hyperparameter_is_learned_in_any_units(self, unit, rng):
        class Through(kernels.Kernel):
            """Straight lines that are 0 at ``root``."""

            root = Hyperparameter(0.0, "real")

            def matrix(self, x, y):
                return (x - self.root) @ (y - self.root).T

        x = rng.uniform(0, 100, (50, 1))
        y = 3 * (x[:, 0] - 40) + rng.normal(0, 1, 50)
        gp = kb.GPRegressor(Through(), mean="zero").fit(unit * x, y)
        assert gp.kernel_.kernel.root.item() / unit == pytest.approx(40, abs=0.2)

    def test_a_role_gives_a_users_hyperparameter_its_start(self, rng):
        class Cycle(kernels.Kernel):
            size = Hyperparameter(role="amplitude")
            length = Hyperparameter(role="period")

            def matrix(self, x, y):
                return self.size * torch.cos(2 * torch.pi * (x - y.T) / self.length)

        t = rng.uniform(0, 1e4, (80, 1))
        y = np.sin(2 * np.pi * t[:, 0] / 730) + rng.normal(0, 0.1, 80)
        assert kb.GPRegressor(Cycle()).fit(t, y).kernel_.length.item() == pytest.approx(730, abs=3)

    @pytest.mark.parametrize("mode", [torch.inference_mode, torch.no_grad])
    @pytest.mark.parametrize("inducing", [None, 10])
    def test_a_fit_learns_whatever_torchs_mode(self, mode, inducing, wave):
        expected = kb.GPRegressor(RBF(1.0), inducing=inducing).fit(*wave).predict(wave[0], True)
        with mode():
            gp = kb.GPRegressor(RBF(1.0), inducing=inducing).fit(*wave)
            assert_array_equal(gp.predict(wave[0], True), expected)

    @pytest.mark.parametrize(
        "use", [kernels.check, lambda k: kb.GPRegressor(k).fit([[0], [1]], [0, 1])]
    )
    @pytest.mark.filterwarnings("ignore:__array_wrap__")
    def test_numpy_in_a_formula_is_explained(self, use):
        class WithNumPy(Cauchy):
            def matrix(self, x, y):
                return np.exp(-(x[:, None] - y).square().sum(-1) / self.scale)

        with pytest.raises(ValueError, match=r"WithNumPy.matrix must use torch and not NumPy"):
            use(WithNumPy())


def test_gpytorch_likelihoods_in_two_threads_leave_torch_validating(monkeypatch):
    monkeypatch.setattr(torch.distributions.Distribution, "_validate_args", True)
    entered = threading.Event()

    class Slow(gpytorch.likelihoods.BernoulliLikelihood):
        def forward(self, f):
            entered.set()
            time.sleep(f.item())
            return super().forward(f)

    likelihood = FromGPyTorch(Slow())
    first = threading.Thread(target=likelihood.forward, args=(torch.tensor([0.2]),))
    first.start()
    assert entered.wait(10)
    likelihood.forward(torch.tensor([0.4]))  # It enters second, and would leave last.
    first.join()
    assert torch.distributions.Distribution._validate_args
