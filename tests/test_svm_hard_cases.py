"""Inputs on which an SVM solver stalls or misleads. Work is counted in rows, never timed."""

import cvxopt
import numpy as np
import pandas as pd
import pytest
import sklearn.gaussian_process.kernels as their_kernels
import sklearn.svm
from numpy.testing import assert_allclose
from oracles import linear_gap, objectives
from sklearn.datasets import load_breast_cancer, load_wine, make_blobs
from sklearn.model_selection import KFold, LeaveOneOut, RepeatedKFold, cross_val_score
from sklearn.preprocessing import minmax_scale
from sklearn.utils.class_weight import compute_class_weight

import kernelbench as kb
from kernelbench.kernels import RBF, Periodic, Polynomial


@pytest.fixture
def programmes(monkeypatch):
    """The number of variables in each programme that cvxopt is given."""
    sizes, qp = [], cvxopt.solvers.qp

    def spy(P, q, *arguments, **options):
        sizes.append(len(q))
        return qp(P, q, *arguments, **options)

    monkeypatch.setattr(cvxopt.solvers, "qp", spy)
    return sizes


@pytest.mark.parametrize(("C", "gamma"), [(0.5, 2.0**-11), (2.0**-5, 2.0**-15), (2.0**11, 2.0**-9)])
def test_a_rare_class_with_a_wide_kernel(C, gamma, data, programmes):
    table = pd.get_dummies(pd.read_csv(data / "abalone.data", header=None), dtype=float)
    X, y = minmax_scale(table.drop(columns=8).to_numpy()), table[8].to_numpy() >= 16
    model = kb.SVC(RBF(gamma=gamma), C).fit(X, y)
    primal, dual = objectives(model, model.kernel_.gram(X), y, C)
    assert primal - dual <= 1e-9 * primal
    assert 0 < sum(programmes) < 1000


def test_a_hundred_small_classes_share_their_programmes(programmes):
    X, y = make_blobs([10] * 100, 5, cluster_std=2, random_state=0)
    ours = kb.SVC(RBF(gamma=0.02), decision_function_shape="ovo").fit(X, y)
    theirs = sklearn.svm.SVC(gamma=0.02, tol=1e-9, decision_function_shape="ovo").fit(X, y)
    assert_allclose(ours.decision_function(X[::20]), theirs.decision_function(X[::20]), atol=1e-4)
    assert len(programmes) < 20


def test_identical_rows_are_one_variable(rng, programmes):
    X = rng.integers(3, size=(5000, 3))
    y = X.sum(1) + rng.normal(size=5000) > 3
    model = kb.SVC(RBF(gamma=0.3), 10).fit(X, y)
    primal, dual = objectives(model, model.kernel_.gram(X), y, 10)
    assert primal - dual <= 1e-9 * primal
    assert max(programmes) <= 54


@pytest.mark.parametrize("precomputed", [False, True])
def test_an_indefinite_kernel_gets_no_false_certificate(precomputed, rng):
    X = rng.normal(size=(150, 4))
    y, K = X[:, 0] > 0, np.tanh(X @ X.T + 1)
    model = kb.SVC("precomputed" if precomputed else lambda a, b: np.tanh(a @ b.T + 1), C=10)
    with pytest.warns(UserWarning, match="not positive semi-definite"):
        model.fit(given := K if precomputed else X, y)
    values, vectors = np.linalg.eigh(K)
    nearest = vectors * values.clip(0) @ vectors.T
    theirs = sklearn.svm.SVC(kernel="precomputed", C=10, tol=1e-9).fit(nearest, y)
    assert_allclose(model.decision_function(given), theirs.decision_function(nearest), atol=1e-4)


@pytest.mark.parametrize("C", [1, 1000])
def test_a_valid_matrix_in_float32_is_solved(C, rng):
    X = rng.normal(size=(600, 3))
    y, K = X[:, 0] + rng.normal(size=600) > 0, RBF(gamma=0.05).gram(X)
    expected = kb.SVC("precomputed", C).fit(K, y).decision_function(K)
    model = kb.SVC("precomputed", C).fit(single := K.astype(np.float32), y)
    assert_allclose(model.decision_function(single), expected, atol=2e-5 * C)
    assert model.duality_gap_ <= 1e-9


@pytest.mark.parametrize("C", [1, None])
def test_the_gap_on_unscaled_columns_is_that_of_the_model(C, data):
    table = pd.read_csv(data / "CASP.csv", nrows=1000).to_numpy()
    model = kb.SVR("linear", C).fit(X := table[:, 1:], y := table[:, 0])
    assert max(linear_gap(model, X, y), model.duality_gap_) <= 1e-9


def test_unscaled_columns_with_several_classes():
    X, y = load_wine(return_X_y=True)
    X = X * np.logspace(0, 5, 13)
    model = kb.SVC("linear", 100, decision_function_shape="ovo").fit(X, y)
    pair = kb.SVC("linear", 100).fit(X[y < 2], y[y < 2])
    assert_allclose(model.decision_function(X)[:, 0], -pair.decision_function(X), atol=1e-4)


def test_a_polynomial_on_an_unscaled_table():
    X, y = load_breast_cancer(return_X_y=True)
    with pytest.raises(kb.NotCertifiedError, match='gamma="scale"'):
        kb.SVC("polynomial").fit(X, y)
    ours = kb.SVC(Polynomial(3, "scale", 1)).fit(X, y)
    theirs = sklearn.svm.SVC(kernel="poly", coef0=1, tol=1e-9).fit(X, y)
    assert_allclose(ours.decision_function(X), theirs.decision_function(X), atol=1e-3)


def test_a_balanced_search_finds_the_rare_class(rng):
    """The best possible rule, with five columns that are each one sd apart, has 0.87."""
    y, recalls = np.arange(400) < 20, []
    for _ in range(3):
        model = kb.SVCCV(class_weight="balanced").fit(rng.normal(size=(400, 5)) + y[:, None], y)
        recalls.append(model.predict(rng.normal(size=(2000, 5)) + 1).mean())
    assert np.mean(recalls) > 0.75


def test_a_row_that_is_tested_many_times_counts_once(wave):
    model = kb.SVRCV("rbf", [1], [0.1], RepeatedKFold(n_splits=4, n_repeats=20)).fit(*wave)
    assert len(model.residuals_) == len(wave[1])
    with pytest.raises(ValueError, match="too few"):
        model.predict_interval(wave[0], 0.999)


def test_intervals_far_outside_the_data_are_flagged(rng):
    x = np.linspace(0, 40, 60)[:, None]
    model = kb.SVRCV("rbf").fit(x, 2 * x[:, 0] + rng.normal(size=60))
    model.predict_interval(x + 1)
    with pytest.warns(UserWarning, match="1 of 2 rows lie outside the training data"):
        model.predict_interval([[20], [120]])


def test_a_precomputed_search_in_cross_validation(wave):
    (X, y), kernel, folds = wave, RBF(gamma=1), KFold(3, shuffle=True, random_state=0)
    assert_allclose(
        cross_val_score(kb.SVRCV(["precomputed"], cv=KFold(3)), kernel.gram(X), y, cv=folds),
        cross_val_score(kb.SVRCV([kernel], cv=KFold(3)), X, y, cv=folds),
        atol=1e-7,
    )


@pytest.mark.filterwarnings("ignore:R\\^2 score is not well-defined")
def test_a_score_that_one_row_cannot_have_is_named(wave):
    with pytest.raises(ValueError, match="'r2' is not defined on a test fold of 1 row"):
        kb.SVRCV("rbf", [1], [0.1], LeaveOneOut(), scoring="r2").fit(*wave)


def test_the_manuals_differences_from_scikit_learn(rng):
    X, y, weights = rng.normal(size=(60, 2)), np.arange(60) < 15, rng.integers(1, 5, 60)
    repeated = compute_class_weight("balanced", classes=np.unique(y), y=y.repeat(weights))
    assert_allclose(kb.SVC(class_weight="balanced").fit(X, y, weights).class_weight_, repeated)
    theirs = their_kernels.ExpSineSquared(0.7, 2.0)
    ours = Periodic(period=2.0, lengthscale=0.7)
    assert_allclose(ours.gram(X), theirs(X[:, :1]) * theirs(X[:, 1:]), atol=1e-12)
