import ast
import inspect
import pickle
import pydoc

import gpytorch
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from oracles import Cauchy, laplacian
from scipy.signal import lombscargle
from scipy.spatial.distance import cdist
from sklearn.base import clone
from sklearn.gaussian_process import kernels as sk
from sklearn.metrics import pairwise
from sklearn.model_selection import GridSearchCV

import kernelbench as kb
from kernelbench import kernels
from kernelbench.kernels import RBF, Linear, Matern, Periodic, Tanimoto, WeightedSum
from kernelbench.kernels.parameters import Common
from kernelbench.kernels.periodogram import periodogram
from kernelbench.kernels.registry import registered

NEEDS_ARGUMENTS = {
    "deep": "deep(hidden=3, columns=[0, 1])",
    "sum": "sum([rbf, linear])",
    "product": "product([matern, periodic])",
    "scaled": "scaled(exponential, 3)",
    "weighted_sum": "weighted_sum([rbf, linear, tanimoto], p=2)",
}


def min_max(X, Y):
    return np.minimum(X[:, None], Y).sum(-1) / np.maximum(X[:, None], Y).sum(-1)


FORMULAS = {
    "linear": lambda X, Y: X @ Y.T,
    "polynomial(3, 0.5, 2)": lambda X, Y: pairwise.polynomial_kernel(X, Y, 3, 0.5, 2),
    "sigmoid(0.3, -1)": lambda X, Y: pairwise.sigmoid_kernel(X, Y, 0.3, -1),
    "rbf(gamma=0.7)": lambda X, Y: pairwise.rbf_kernel(X, Y, 0.7),
    "rbf([1, 2, 3])": sk.RBF([1, 2, 3]),
    "exponential(theta=0.4)": lambda X, Y: np.exp(-0.4 * cdist(X, Y)),
    **{f"matern({nu}, [1, 2, 3])": sk.Matern([1, 2, 3], nu=nu) for nu in (0.5, 1.5, 2.5, 3.5)},
    "rational_quadratic(1.3, 0.6)": sk.RationalQuadratic(1.3, 0.6),
    "periodic(1.7, 0.8)": lambda X, Y: np.exp(
        -2 * (np.sin(np.pi * (X[:, None] - Y) / 1.7) ** 2).sum(-1) / 0.8**2
    ),
    "tanimoto": lambda X, Y: X @ Y.T / ((X**2).sum(1)[:, None] + (Y**2).sum(1) - X @ Y.T),
    "minmax": min_max,
    "constant(2.5)": lambda X, Y: np.full((len(X), len(Y)), 2.5),
    "weighted_sum([linear, constant], [2, 3])": lambda X, Y: 2 * X @ Y.T + 3,
    "2 * linear(columns=[0]) * rbf(1, columns=slice(1, None)) + 1": lambda X, Y: (
        2 * X[:, :1] @ Y[:, :1].T * sk.RBF()(X[:, 1:], Y[:, 1:]) + 1
    ),
}


@pytest.mark.parametrize("text", FORMULAS)
def test_formula(text, rng):
    X, Y = rng.random((20, 3)), 2 * rng.random((7, 3))
    assert_allclose(kernels.parse(text).gram(X, Y), FORMULAS[text](X, Y), rtol=1e-12, atol=1e-15)


@pytest.mark.parametrize("name", kernels.names())
def test_every_registered_kernel_passes_check(name):
    assert kernels.check(NEEDS_ARGUMENTS.get(name, name)) is None


@pytest.mark.parametrize(
    ("function", "problem"),
    [
        (lambda X, Y: X @ (Y + 1).T, "not symmetric"),
        (lambda X, Y: -X @ Y.T, "not positive semi-definite"),
        (lambda X, Y: (X - X.mean(0)) @ (Y - Y.mean(0)).T, "depends on the other rows"),
        (lambda X, Y: X @ Y.T * np.nan, "NaN"),
        (lambda X, Y: X, "must return the matrix"),
    ],
)
def test_check_names_the_fault(function, problem):
    with pytest.raises(ValueError, match=problem):
        kernels.check(function)


def test_check_finds_a_wrong_gradient():
    class Detached(Cauchy):
        def matrix(self, x, y):
            return super().matrix(x, y).detach()

    with pytest.raises(ValueError, match="wrong gradient"):
        kernels.check(Detached())


class OnceDifferentiable(torch.autograd.Function):
    @staticmethod
    def forward(ctx, squared):
        ctx.value = squared.neg().exp()
        return ctx.value.clone()

    @staticmethod
    def backward(ctx, gradient):
        return -ctx.value * gradient


class WrongCurvature(Cauchy):
    def matrix(self, x, y):
        return OnceDifferentiable.apply((x[:, None] - y).square().sum(-1) / self.scale**2)


class DoubleOnly(kernels.Stationary):
    lengthscale, smooth = kernels.lengthscale_per_column(), True

    def profile(self, squared):
        return squared[..., None].neg().exp() @ torch.ones(1, dtype=torch.float64)


class Cancelling(DoubleOnly):
    def profile(self, squared):
        return (1e5 - (squared + 1e5)).exp()


class Forgetful(Cauchy):
    def __deepcopy__(self, memo):
        return Forgetful().double()


class Stateless(Cauchy):
    def state_dict(self):
        return Cauchy().state_dict()


@pytest.mark.parametrize(
    ("kind", "problem"),
    [
        (WrongCurvature, "wrong second derivative"),
        (DoubleOnly, "fails in single precision"),
        (Cancelling, "other values in single precision"),
        (Forgetful, "loses state when it is copied"),
        (Stateless, "state_dict does not hold"),
    ],
)
def test_check_covers_curvature_precision_and_state(kind, problem):
    with pytest.raises(ValueError, match=problem):
        kernels.check(kind())


def test_check_accepts_kinks_and_operations_without_a_second_derivative():
    class Laplace(Cauchy):
        def matrix(self, x, y):
            return torch.cdist(x / self.scale, y / self.scale, p=1).neg().exp()

    assert kernels.check(Laplace()) is None
    assert kernels.check(Laplace(), np.indices((4, 4)).reshape(2, -1).T) is None


def test_help_and_editors_show_the_real_signature():
    words = pydoc.render_doc(RBF).replace("|", "").split()  # Python 3.13 breaks the line.
    assert "RBF(lengthscale=None,gamma=None,width=1.0,*,columns=None" in "".join(words)
    assert list(inspect.signature(Cauchy).parameters)[:2] == ["scale", "columns"]
    for kind in map(registered, kernels.names()):
        if kind.__module__.startswith("kernelbench"):
            # What an editor reads is the nearest `__init__` in the source.
            source = next(s for s in map(inspect.getsource, kind.__mro__) if "def __init__" in s)
            tree = ast.walk(ast.parse(source))
            stub = next(node for node in tree if getattr(node, "name", "") == "__init__").args
            real = list(inspect.signature(kind).parameters.values())
            own, common = real[:-3], real[-3:]
            assert [argument.arg for argument in stub.args[1:]] == [p.name for p in own]
            defaults = [p.default for p in own if p.default is not p.empty]
            assert list(map(ast.literal_eval, stub.defaults)) == defaults
            assert [p.name for p in common] == list(Common.__annotations__)


positive = st.floats(0.01, 100)
leaves = st.one_of(
    st.builds(RBF, gamma=positive, columns=st.sampled_from([None, [1], slice(0, 2)])),
    st.builds(Matern, st.sampled_from([0.5, 1.5, 2.5, 3.5]), st.none() | positive),
    st.builds(Periodic, positive, positive, fixed=st.sampled_from([(), ("period",)])),
    st.builds(Linear),
    st.builds(Tanimoto),
)
expressions = st.recursive(
    leaves,
    lambda inner: st.one_of(
        st.builds(lambda a, b: a + b, inner, inner),
        st.builds(lambda a, b: a * b, inner, inner),
        st.builds(lambda a, b: a * b, positive, inner),
        st.builds(
            WeightedSum, st.lists(inner, min_size=1, max_size=3), p=st.sampled_from([1, np.inf])
        ),
    ),
    max_leaves=5,
)


@given(expressions)
def test_expressions_are_psd_and_survive_text_and_pickle(kernel):
    X = np.random.default_rng(1).normal(size=(12, 3))
    gram = kernel.gram(X)
    assert np.linalg.eigvalsh(gram)[0] >= -1e-11 * gram.max()
    for copy in (kernels.parse(repr(kernel)), pickle.loads(pickle.dumps(kernel)), clone(kernel)):
        assert repr(copy) == repr(kernel)
        assert_array_equal(copy.gram(X), gram)


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("rfb", "Unknown kernel 'rfb'. Did you mean 'rbf'"),
        ("__import__('os').getcwd()", "not allowed"),
        ("rbf(", "Cannot read"),
        ("3", "not a kernel"),
        ("-2 * rbf", "amplitude must be"),
        ("9**9**9 * rbf", "Cannot read"),
        ("rbf(1, gamma=2)", "not both"),
        ("matern(2)", "0.5, 1.5, 2.5 or 3.5"),
        ("rbf(fixed='period')", "fixed names 'period'"),
    ],
)
def test_bad_text_is_explained(text, problem):
    with pytest.raises(ValueError, match=problem):
        kernels.parse(text)


def test_unset_lengthscales_are_gamma_one_over_d_on_varying_columns(rng):
    X = rng.normal(size=(40, 3)) * [1, 100, 1e-3] + 7
    expected = pairwise.rbf_kernel((X - X.mean(0)) / X.std(0), gamma=1 / 3)
    assert_allclose(RBF().gram(np.c_[X, np.full(40, 0.1)]), expected, atol=1e-11)
    assert_allclose(RBF(width=2).for_data(X).lengthscale.detach(), 2 * X.std(0) * 1.5**0.5)


def test_columns_by_name_follow_the_table(rng):
    table = pd.DataFrame(rng.normal(size=(9, 3)), columns=["a", "b", "c"])
    kernel = RBF(1.0, columns=["c", "a"])
    assert_allclose(kernel.gram(table[["b", "a", "c"]]), sk.RBF()(table[["a", "c"]].to_numpy()))
    with pytest.raises(ValueError, match="must be a DataFrame"):
        kernel.gram(table.to_numpy())
    with pytest.raises(ValueError, match="no column 'c'"):
        kernel.gram(table[["a", "b"]])
    with pytest.raises(ValueError, match="outside X"):
        Linear(columns=3).gram(table)


def test_nested_parameters_go_through_the_constructor():
    kernel = 2.0 * RBF(gamma=0.5) + Linear()
    assert kernel.get_params()["k1__kernel__gamma"] == 0.5
    kernel.set_params(k1__kernel__lengthscale=3.0, k1__amplitude=4.0)
    assert repr(kernel) == "4.0 * rbf(lengthscale=3.0) + linear()"
    with pytest.raises(ValueError, match="must be a finite positive"):
        kernel.set_params(k1__amplitude=-1)
    assert repr(kernel) == "4.0 * rbf(lengthscale=3.0) + linear()"


@pytest.mark.parametrize(
    "text", ["rbf", "matern(0.5)", "linear", "polynomial(2)", "tanimoto", "minmax"]
)
def test_wide_sparse_rows_equal_dense_ones(text, rng):
    X = scipy.sparse.random_array((40, 30_000), density=0.002, rng=rng, format="csr")
    kernel = kernels.parse(text)
    assert_allclose(kernel.gram(X), kernel.gram(X.toarray()), atol=1e-11)
    assert_allclose(kernel.gram(X[:3], X), kernel.gram(X)[:3], atol=1e-11)


def test_a_kernel_is_a_gpytorch_kernel(rng):
    x = torch.from_numpy(rng.normal(size=(2, 6, 3)))
    stock = (
        gpytorch.kernels.MaternKernel(1.5)
        .double()
        .initialize(lengthscale=torch.tensor(2.0).double())
    )
    assert torch.allclose(Matern(1.5, 2.0)(x).to_dense(), stock(x).to_dense())
    assert torch.equal(Matern(1.5, 2.0)(x[0], diag=True), torch.ones(6).double())


def test_own_kernel_works_everywhere(wave):
    X, y = wave
    search = GridSearchCV(kb.SVR(Cauchy()), {"kernel__scale": [0.01, 1.0]}, cv=3).fit(X, y)
    assert search.best_params_ == {"kernel__scale": 1.0}
    assert kb.SVC("cauchy", C=10).fit(X, y > 0).score(X, y > 0) > 0.9
    start = Cauchy(0.2)
    gp = kb.GPRegressor(start).fit(X, y)
    assert gp.kernel_.kernel.scale > 1
    assert start.scale == 0.2
    assert clone(gp.kernel_).get_params()["kernel__scale"] == gp.kernel_.kernel.scale.item()
    assert_array_equal(pickle.loads(pickle.dumps(gp)).predict(X), gp.predict(X))


def test_a_plain_function_is_a_kernel(wave):
    X, y = wave
    expected = kb.SVR("precomputed").fit(laplacian(X, X), y).predict(laplacian(X[:5] + 1, X))
    assert_allclose(kb.SVR(laplacian).fit(X, y).predict(X[:5] + 1), expected, atol=1e-9)
    assert kb.GPRegressor(laplacian).fit(X, y).score(X, y) > 0.9


def test_precomputed_test_rows_use_the_training_rows_values(wave):
    X = wave[0]
    assert_allclose(RBF().gram(X[:1], X), RBF().gram(X)[:1])


def test_parameters_round_trip_and_parts_are_independent(wave):
    model = kb.SVR(2.0 * RBF(gamma=0.5))
    assert repr(model.set_params(**model.get_params()).kernel) == "2.0 * rbf(gamma=0.5)"
    part = RBF(1.0)
    assert (
        repr((part + part).set_params(k1__lengthscale=2))
        == "rbf(lengthscale=2.0) + rbf(lengthscale=1.0)"
    )
    assert WeightedSum([part, part]).set_params(p=2).weights.tolist() == pytest.approx(
        [0.5**0.5] * 2
    )
    part.raw_lengthscale.requires_grad_(False)
    assert kb.GPRegressor(part).fit(*wave).kernel_.kernel.lengthscale == 1
    with pytest.raises(TypeError, match="scikit-learn's"):
        kernels.as_kernel(sk.RBF())


@pytest.mark.parametrize("outer", [True, False])
def test_stock_kernels_see_their_active_dims(outer, wave):
    dims, stock = {"active_dims": [1]}, gpytorch.kernels
    base = stock.RBFKernel(**({} if outer else dims))
    module = stock.ScaleKernel(base, **(dims if outer else {})).double()
    expected = module(torch.from_numpy(wave[0])).to_dense().detach()
    assert_allclose(kernels.as_kernel(module).gram(wave[0]), expected, atol=1e-12)


def test_periodogram_is_lomb_scargle(rng):
    times = np.sort(rng.random(300)) * 50
    values = np.sin(times * 3) + rng.normal(size=300)
    cycles, power = periodogram(times, values)
    detrended = values - np.polyval(np.polyfit(times, values, 2), times)
    expected = lombscargle(times, detrended, 2 * np.pi * cycles / np.ptp(times))
    assert_allclose(power, expected, atol=0.01 * expected.max())


class TestFaultsOfOtherLibraries:
    def test_large_offsets_do_not_cancel(self, rng):
        t, y = np.arange(50.0)[:, None], rng.normal(size=50)
        assert RBF(gamma=0.02).gram(1.7e9 + t)[0, 5] == pytest.approx(np.exp(-0.5), rel=1e-14)
        for model in (kb.SVR(RBF(gamma=0.02)), kb.GPRegressor(RBF(gamma=0.02))):
            shifted = model.fit(1.7e9 + t, y).predict(1.7e9 + t)
            assert_allclose(shifted, model.fit(t, y).predict(t), atol=1e-9)

    def test_far_apart_clusters_do_not_cancel(self, rng):
        X = rng.normal(size=(40, 2)) + np.repeat([0, 1e9], 20)[:, None]
        assert_allclose(RBF(1.0).gram(X), np.exp(-cdist(X, X, "sqeuclidean") / 2), atol=1e-13)

    @pytest.mark.parametrize("text", ["exponential", "matern(0.5)", "matern(1.5)", "matern(2.5)"])
    def test_duplicate_rows(self, text, rng):
        X = rng.normal(size=(10, 3))
        X = np.vstack([X, X, X + 1e-12])
        kernel = kernels.parse(text).for_data(X)
        assert (np.diag(kernel.gram(X)) == 1).all()
        assert (np.diag(kernel.gram(X), 10)[:10] == 1).all()
        kernel(torch.from_numpy(X)).to_dense().sum().backward()
        assert kernel.raw_lengthscale.grad.isfinite().all()

    @pytest.mark.parametrize("dtype", [np.uint8, bool])
    @pytest.mark.parametrize("name", ["tanimoto", "minmax"])
    def test_fingerprints_do_not_overflow(self, name, dtype):
        X = np.zeros((2, 512), dtype)
        X[0, :300] = X[1, 100:400] = 1
        assert kernels.parse(name).gram(X)[0, 1] == 0.5

    def test_zero_rows_and_signed_features(self, rng):
        assert_array_equal(Tanimoto().gram([[0, 0], [1, 2]]), np.eye(2))
        assert Tanimoto().gram([[1.0, 0]], [[-1.0, 0]])[0, 0] == -1 / 3
        assert Tanimoto().gram([[1e-20]])[0, 0] == 1
        assert np.linalg.eigvalsh(Tanimoto().gram(rng.normal(size=(60, 3))))[0] > -1e-12

    def test_periodic_is_psd_in_two_dimensions(self, rng):
        assert np.linalg.eigvalsh(Periodic(1.0).gram(3 * rng.random((30, 2))))[0] > -1e-12

    def test_periodic_divides_by_the_squared_lengthscale(self):
        assert Periodic(1, 2).gram([[0]], [[0.25]])[0, 0] == pytest.approx(
            np.exp(-1 / 4), rel=1e-14
        )

    def test_products_are_entry_by_entry_above_800_rows(self, rng):
        X = rng.normal(size=(801, 3))
        expected = (sk.Matern(nu=2.5)(X) + X @ X.T) * (X @ X.T)
        ours = (Matern(2.5, 1.0) + Linear()) * Linear()
        assert_allclose(ours.gram(X), expected, atol=1e-11)
        assert_allclose(ours(torch.from_numpy(X)).to_dense().detach(), expected, atol=1e-11)
        parts = gpytorch.kernels.MaternKernel(), gpytorch.kernels.LinearKernel()
        matern, linear = (kernels.as_kernel(part).gram(X) for part in parts)
        stock = kernels.as_kernel((parts[0] + parts[1]) * parts[1])
        assert_allclose(stock.gram(X), (matern + linear) * linear, atol=1e-11)

    def test_keywords_are_honoured_in_float64(self):
        assert RBF(lengthscale=0.1).lengthscale.item() == 0.1
        with pytest.raises(TypeError, match="lenghtscale"):
            RBF(lenghtscale=2.0)
