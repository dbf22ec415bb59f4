"""ν-SVMs, the one-class SVM, quantiles and probabilities."""

import re

import numpy as np
import pytest
import sklearn.svm
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from oracles import dense_svr
from scipy.special import expit
from sklearn.base import clone
from sklearn.datasets import load_digits, make_blobs
from sklearn.linear_model import QuantileRegressor
from sklearn.metrics import log_loss

import kernelbench as kb
from kernelbench.kernels import RBF

TIGHT = {"gamma": 0.5, "tol": 1e-10}


@pytest.mark.parametrize("kernel", ["rbf", "linear"])
@pytest.mark.parametrize("n_rows", [60, 700])
class TestAgainstLibsvm:
    """LIBSVM keeps its kernel values in float32, which sets the tolerance.

    νn is never whole here. Where it is, a range of intercepts may be optimal.
    """

    def both(self, name, kernel, X, y, **options):
        ours = getattr(kb, name)(RBF(gamma=0.5) if kernel == "rbf" else kernel, **options)
        theirs = getattr(sklearn.svm, name)(kernel=kernel, **options, **TIGHT)
        assert ours.fit(X, y).duality_gap_ <= 1e-9
        assert_allclose(ours.intercept_, theirs.fit(X, y).intercept_, rtol=1e-4, atol=1e-3)
        return ours, theirs

    @pytest.mark.parametrize("n_classes", [2, 3])
    def test_nu_svc(self, kernel, n_rows, n_classes):
        X, y = make_blobs(n_rows, 3, centers=n_classes, center_box=(-2, 2), random_state=1)
        ours, theirs = self.both("NuSVC", kernel, X, y, nu=0.613, decision_function_shape="ovo")
        assert_allclose(ours.decision_function(X), theirs.decision_function(X), atol=1e-3)
        assert_array_equal(ours.support_, theirs.support_)

    def test_nu_svr(self, kernel, n_rows, rng):
        X = rng.normal(size=(n_rows, 3))
        y = np.sin(X).sum(1) + rng.normal(0, 0.3, n_rows)
        ours, theirs = self.both("NuSVR", kernel, X, y, nu=0.313, C=2.0)
        assert_allclose(ours.predict(X), theirs.predict(X), atol=1e-4)
        same = kb.SVR(ours.kernel_, 2.0, ours.epsilon_).fit(X, y)
        assert_allclose(ours.predict(X), same.predict(X), atol=1e-8)

    def test_one_class(self, kernel, n_rows, rng):
        X = 2 + rng.normal(size=(n_rows, 3))
        ours, theirs = self.both("OneClassSVM", kernel, X, None, nu=0.213)
        assert_allclose(ours.score_samples(X), theirs.score_samples(X), rtol=1e-5, atol=1e-5)
        assert_allclose(ours.offset_, theirs.offset_, rtol=1e-5)


@settings(max_examples=60)
@given(
    seed=st.integers(0, 10**6),
    n=st.sampled_from([4, 30, 300]),
    nu=st.floats(0.05, 1),
    copies=st.booleans(),
)
def test_nu_bounds_the_errors_and_the_support_vectors(seed, n, nu, copies):
    random = np.random.default_rng(seed)
    X, y = random.normal(size=(n, 5)), random.normal(size=n)
    if copies:
        X, y = np.tile(X[: n // 2], (2, 1)), np.tile(y[: n // 2], 2)
    region, tube = kb.OneClassSVM(nu=nu).fit(X), kb.NuSVR(nu=nu).fit(X, y)
    assert np.mean(region.predict(X) < 0) <= nu + 1e-12
    assert len(region.support_) >= nu * n - 1e-9
    assert np.mean(np.abs(y - tube.predict(X)) > tube.epsilon_ + 1e-8) <= nu + 1e-12
    assert len(tube.support_) >= nu * n - 1e-9 or tube.epsilon_ < 1e-8


def test_an_infeasible_nu_is_told_the_largest_feasible(rng):
    X, y = rng.normal(size=(70, 2)), np.repeat(["a", "b", "c"], [50, 13, 7])
    with pytest.raises(ValueError, match=r"'a' and 'c'") as error:
        kb.NuSVC(nu=0.5).fit(X, y)
    largest = float(re.search(r"feasible nu is ([\d.]+)", str(error.value))[1])
    assert largest == pytest.approx(14 / 57, abs=1e-6)
    assert kb.NuSVC(nu=largest).fit(X, y).duality_gap_ <= 1e-9
    for model in (kb.NuSVR(nu=1.5), kb.OneClassSVM(nu=1.5)):
        with pytest.raises(ValueError, match="largest feasible nu is 1"):
            model.fit(X, X[:, 0])


def test_a_nu_that_leaves_no_margin_is_named(rng):
    X = rng.normal(size=(200, 2))
    with pytest.warns(UserWarning, match=r"no margin.*was raised to"):
        model = kb.NuSVC("linear", nu=0.1).fit(X, y := X[:, 0] > rng.normal(size=200))
    assert_allclose(model.coef_, kb.NuSVC("linear", model.nu_).fit(X, y).coef_)
    with pytest.raises(kb.NotCertifiedError, match="No feasible nu"):
        kb.NuSVC().fit([[0], [0], [1], [1]], [0, 1, 0, 1])
    with pytest.raises(kb.NotCertifiedError, match="origin"):
        kb.OneClassSVM("linear", nu=0.1).fit(X)


def test_nu_svr_whose_tube_vanishes_interpolates(rng):
    X, y = 5 * rng.standard_t(2, size=(40, 100)), rng.normal(size=40)
    model = kb.NuSVR("linear", C=1e3).fit(X, y)
    assert_allclose(model.predict(X), y, atol=1e-8)
    assert model.epsilon_ < 1e-8


class TestQuantiles:
    @pytest.mark.parametrize("quantile", [0.1, 0.5, 0.9])
    def test_the_share_below_is_the_quantile(self, quantile, rng):
        x = rng.uniform(0, 3, (12000, 1))
        y = np.sin(2 * x[:, 0]) + x[:, 0] * rng.exponential(size=12000) / 3
        model = kb.SVR(quantile=quantile).fit(x[:4000], y[:4000])
        errors = y - model.predict(x)
        assert np.mean(errors[:4000] < -1e-9) <= quantile <= np.mean(errors[:4000] < 1e-9)
        assert np.mean(errors[4000:] < 0) == pytest.approx(quantile, abs=0.03)

    def test_a_large_C_gives_linear_quantile_regression(self, wave):
        expected = QuantileRegressor(quantile=0.8, alpha=0).fit(*wave).predict(wave[0])
        model = kb.SVR("linear", C=1e4, quantile=0.8).fit(*wave)
        assert_allclose(model.predict(wave[0]), expected, atol=1e-7)

    def test_the_median_is_svr_at_half_the_cost(self, wave):
        model = kb.SVR(RBF(gamma=1), C=4, quantile=0.5).fit(*wave)
        beta, intercept = dense_svr(K := model.kernel_.gram(wave[0]), wave[1], 2, 0.0)
        assert_allclose(model.predict(wave[0]), K @ beta + intercept, atol=1e-5)

    @pytest.mark.parametrize("quantile", [0, 1, 90, "median"])
    def test_other_values_are_refused(self, quantile, wave):
        with pytest.raises(ValueError, match="quantile must be"):
            kb.SVR(quantile=quantile).fit(*wave)


class TestProbabilities:
    @pytest.mark.parametrize(
        "model",
        [kb.SVC("linear", probability=True), kb.SVCCV("linear", probability=True)],
        ids=repr,
    )
    def test_they_are_near_the_truth(self, model, rng):
        X = rng.normal(size=(2000, 2))
        truth = expit(2 * X[:, 0] - 1)
        model.fit(X[:1000], rng.random(1000) < truth[:1000])
        assert np.abs(model.predict_proba(X[1000:])[:, 1] - truth[1000:]).mean() < 0.06

    def test_a_model_that_memorises_noise_is_not_sure_of_it(self, rng):
        X, y = rng.normal(size=(300, 10)), rng.integers(2, size=300)
        model = kb.SVC(RBF(gamma=0.5), 100, probability=True).fit(np.tile(X, (2, 1)), np.tile(y, 2))
        assert np.abs(model.predict_proba(rng.normal(size=(500, 10))) - 0.5).mean() < 0.05

    def test_many_classes_score_as_well_as_libsvm(self):
        X, y = load_digits(return_X_y=True)
        ours = kb.SVC(RBF(gamma=1e-3), probability=True)
        theirs = sklearn.svm.SVC(gamma=1e-3, probability=True, random_state=0)
        losses = [
            log_loss(y[1::2], model.fit(X[::2], y[::2]).predict_proba(X[1::2]))
            for model in (ours, theirs)
        ]
        assert losses[0] < 1.05 * losses[1]

    @settings(max_examples=40)
    @given(seed=st.integers(0, 10**6), n=st.sampled_from([6, 15, 90]), count=st.integers(2, 5))
    def test_predict_is_the_most_probable_class(self, seed, n, count):
        random = np.random.default_rng(seed)
        X, new = random.normal(size=(n, 2)), 2 * random.normal(size=(200, 2))
        y = np.r_[:count, random.integers(count, size=n - count) ** 2 % count]
        model = kb.SVC(C=10 ** random.uniform(-2, 2), probability=True).fit(X, y)
        found = model.predict_proba(new)
        assert_allclose(found.sum(1), 1)
        assert_array_equal(model.predict(new), model.classes_[found.argmax(1)])
        order = random.permutation(n)
        assert_allclose(clone(model).fit(X[order], y[order]).predict_proba(new), found, atol=1e-4)

    def test_they_are_only_offered_on_request(self):
        assert not hasattr(kb.SVC(), "predict_proba")
        assert not hasattr(kb.SVCCV(), "predict_proba")
