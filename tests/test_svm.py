import cvxopt
import numpy as np
import pytest
import scipy.sparse
import sklearn.svm
from hypothesis import example, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from oracles import dense_svr, full_beta, linear_gap, objectives
from sklearn.calibration import CalibratedClassifierCV
from sklearn.datasets import load_iris, make_blobs
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, KFold, StratifiedKFold
from sklearn.preprocessing import scale

import kernelbench as kb
from kernelbench import kernels, memory
from kernelbench.kernels import RBF, Linear, Polynomial, Sigmoid
from kernelbench.solvers.svm import reduced


def gap(model, X, y, weights=1.0):
    costs = getattr(model, "C_", model.C) * weights
    primal, dual = objectives(model, model.kernel_.gram(X), y, costs)
    return (primal - dual) / primal if primal else 0.0


def test_svr_equals_the_textbook_programme(wave):
    X, y = wave
    model = kb.SVR(RBF(gamma=1), C=5, epsilon=0.1).fit(X, y)
    beta, intercept = dense_svr(model.kernel_.gram(X), y, 5, 0.1)
    assert_allclose(full_beta(model, len(y)), beta, atol=1e-6)
    assert model.intercept_[0] == pytest.approx(intercept, abs=1e-7)
    assert_array_equal(model.support_, np.flatnonzero(np.abs(beta) > 1e-6))
    assert_array_equal(np.abs(full_beta(model, len(y))) == 5, np.abs(beta) > 5 - 1e-6)


@pytest.mark.parametrize("model", [kb.SVR(), kb.SVR("linear"), kb.SVC(), kb.SVC(C=1e-4)], ids=repr)
def test_cvxopt_solves_the_reduced_problem(model, wave, monkeypatch):
    calls, qp = [], cvxopt.solvers.qp

    def spy(P, *arguments, **options):
        calls.append((callable(P), callable(options["kktsolver"]), qp(P, *arguments, **options)))
        return calls[-1][-1]

    monkeypatch.setattr(cvxopt.solvers, "qp", spy)
    model.fit(wave[0], wave[1].round().clip(0, 1) if isinstance(model, kb.SVC) else wave[1])
    assert {(P, kkt, answer["status"]) for P, kkt, answer in calls} == {(True, True, "optimal")}
    assert cvxopt.solvers.options == {}


@pytest.mark.parametrize("C", [1, 1000])
def test_cvxopt_does_nearly_all_the_work_and_polishing_finishes_it(C, data, monkeypatch):
    """Measured by the objective: along a flat direction polishing can still move β a long way."""
    gains, polish = [], reduced.polish

    def spy(problem, gram, beta, residual, *rest):
        answer = polish(problem, gram, beta, residual, *rest)
        step, penalty = answer[0] - beta, np.abs(answer[0]).sum() - np.abs(beta).sum()
        gains.append(step @ (residual - gram.dot(step) / 2) - problem.epsilon * penalty)
        return answer

    monkeypatch.setattr(reduced, "polish", spy)
    table = scale(np.loadtxt(data / "airfoil_self_noise.dat"))
    X, y = table[:, :-1], table[:, -1]
    model = kb.SVR(RBF(gamma=1), C, 0.05).fit(X, y)
    primal, dual = objectives(model, model.kernel_.gram(X), y, C)
    assert primal - dual < 1e-9 * primal
    assert 0 < np.abs(gains).max() < 1e-4 * primal


@settings(max_examples=300)
@example(0, 150, 2, "repeated", "linear", 6, "none", 0.0)
@given(
    seed=st.integers(0, 10**6),
    n=st.sampled_from([2, 5, 30, 150]),
    d=st.sampled_from([1, 2, 8]),
    rows=st.sampled_from(["distinct", "tied", "repeated"]),
    kernel=st.sampled_from(["rbf", "linear", "polynomial(2)", "matern(0.5)", "tanimoto"]),
    log_C=st.integers(-6, 6),
    weighting=st.sampled_from(["none", "counts", "extreme"]),
    epsilon=st.sampled_from([None, 0.0, 0.1]),
)
def test_every_fit_is_certified(seed, n, d, rows, kernel, log_C, weighting, epsilon):
    random = np.random.default_rng(seed)
    X = random.normal(size=(n, d))
    X = {"distinct": X, "tied": X.round(), "repeated": X[random.integers(1 + n // 3, size=n)]}[rows]
    y, C = X[:, 0] + random.normal(size=n), 10.0**log_C
    weights = {
        "none": np.ones(n),
        "counts": random.integers(0, 4, n) + 1.0 * (np.arange(n) < 2),
        "extreme": 10 ** random.uniform(-8, 0, n),
    }[weighting]
    if epsilon is None:
        y, model = np.r_[False, True, y[2:] > 0], kb.SVC(kernel, C)
    else:
        y[:2] = -1, 1
        model = kb.SVR(kernel, C, epsilon)
    model.fit(X, y, weights)
    K = model.kernel_.gram(X)
    primal, dual = objectives(model, K, y, C * weights)
    # Each residual is a sum that float64 rounds, and the loss multiplies that error by C.
    beta = np.abs(full_beta(model, n))
    rounding = 1e-15 * C * weights @ (np.abs(K) @ beta + np.abs(y).max())
    assert primal - dual <= 1e-9 * primal + rounding
    assert model.duality_gap_ <= min(1e-6, 1e-9 + rounding / primal)


@pytest.mark.parametrize("kernel", ["rbf", "linear", "polynomial(2)"])
def test_working_sets_reach_the_optimum(kernel, rng):
    X = rng.normal(size=(3000, 4))
    y = np.sin(X).sum(1) + rng.normal(0, 0.3, 3000)
    assert gap(kb.SVR(kernel, C=3).fit(X, y), X, y) < 1e-9
    assert gap(kb.SVC(kernel, C=3).fit(X, y > 0), X, y > 0) < 1e-9


def test_more_free_rows_than_the_budget_holds(rng):
    X, y = rng.normal(size=(900, 5)), rng.normal(size=900)
    model = kb.SVR(RBF(gamma=3), C=10, memory_mb=2).fit(X, y)
    assert 16 * np.count_nonzero(np.abs(model.dual_coef_) < 10) ** 2 > 2 * 2**21
    assert gap(model, X, y) < 1e-9


def test_what_cannot_fit_is_refused_with_the_amount(rng, monkeypatch):
    X = rng.normal(size=(200_000, 2))
    with pytest.raises(MemoryError, match=r"needs 1,192\.1 GB"):
        kb.SVC("sigmoid").fit(X, X[:, 0] > 0)
    monkeypatch.setattr(memory, "available_bytes", lambda: 2**20)
    with pytest.raises(MemoryError, match=r"needs 106\.8 MB"):
        kb.SVC().fit(X, X[:, 0] > 0)


@pytest.mark.parametrize("kernel", ["rbf", "linear"])
@pytest.mark.parametrize("class_weight", [None, "balanced", {"b": 3.0}])
def test_multiclass_equals_libsvm(kernel, class_weight):
    X, y = make_blobs([30, 20, 25, 15], 3, cluster_std=4, random_state=0)
    y = np.array(["d", "b", "a", "c"])[y]
    options = {"C": 2.0, "class_weight": class_weight, "decision_function_shape": "ovo"}
    ours = kb.SVC(RBF(gamma=0.05) if kernel == "rbf" else kernel, **options).fit(X, y)
    theirs = sklearn.svm.SVC(kernel=kernel, gamma=0.05, tol=1e-10, **options).fit(X, y)
    assert_array_equal(ours.support_, theirs.support_)
    assert_array_equal(ours.n_support_, theirs.n_support_)
    for name in ("dual_coef_", "intercept_", *(["coef_"] if kernel == "linear" else [])):
        assert_allclose(getattr(ours, name), getattr(theirs, name), atol=2e-3)
    assert_allclose(ours.decision_function(X), theirs.decision_function(X), atol=2e-3)
    assert hasattr(ours, "coef_") == (kernel == "linear")


@pytest.mark.parametrize("kernel", ["linear", "rbf(gamma=0.1)"])
def test_sparse_and_precomputed_equal_dense(kernel, rng):
    X = scipy.sparse.random_array((90, 20_000), density=0.003, rng=rng, format="csr")
    y, K = rng.integers(3, size=90), kernels.parse(kernel).gram(X)
    weights = rng.integers(3, size=90)
    expected = kb.SVC(kernel).fit(X.toarray(), y, weights).decision_function(X.toarray())
    assert_allclose(kb.SVC(kernel).fit(X, y, weights).decision_function(X), expected, atol=1e-8)
    assert_allclose(
        kb.SVC("precomputed").fit(K, y, weights).decision_function(K), expected, atol=1e-8
    )


def test_hard_margin(reference):
    model = kb.SVC("linear", C=np.inf).fit(*reference("sep12"))
    assert_allclose(model.coef_, [[-4 / 3, -8 / 7]], atol=1e-10)
    assert model.duality_gap_ < 1e-9
    narrow = kb.SVC("linear", C=np.inf).fit([[0], [1], [1.001], [2]], [0, 0, 1, 1])
    assert narrow.coef_[0, 0] == pytest.approx(2000)
    for kernel, (X, y) in {
        "linear": reference("gauss50"),
        "rbf": ([[0], [0], [1]], [0, 1, 1]),
    }.items():
        with pytest.raises(ValueError, match="cannot be separated"):
            kb.SVC(kernel, C=np.inf).fit(X, y)


def test_defaults_are_the_same_in_any_units(wave):
    X, y = wave
    other = X * [1e6, 1e-4] + [3e7, 1]
    expected = -300 * kb.SVR().fit(X, y).predict(X) + 1e6
    assert_allclose(kb.SVR().fit(other, -300 * y + 1e6).predict(other), expected, atol=1e-6, rtol=0)


@pytest.mark.parametrize(
    ("model", "X", "y", "problem"),
    [
        (kb.SVR(), [[np.nan], [1]], [0, 1], "NaN"),
        (kb.SVR(), [[0], [1]], [0, np.inf], "infinity"),
        (kb.SVR(), np.zeros((0, 1)), [], "0 sample"),
        (kb.SVR(), [[0], [1]], [0, 1, 2], "inconsistent numbers"),
        (kb.SVR(), [[0], [1]], ["a", "b"], "holds text"),
        (kb.SVC(), [[0], [1]], [1, 1], "two classes"),
        (kb.SVC(C=-1), [[0], [1]], [0, 1], "C must be a positive"),
        (kb.SVR(epsilon=-1), [[0], [1]], [0, 1], "epsilon must be"),
        (kb.SVC("gauss"), [[0], [1]], [0, 1], "Unknown kernel 'gauss'"),
        (kb.SVC("precomputed"), [[1, 0.5], [0, 1]], [0, 1], "symmetric"),
        (kb.SVC("polynomial(90)"), [[1e9], [1]], [0, 1], "NaN or infinity"),
    ],
)
def test_bad_input_is_named(model, X, y, problem):
    with pytest.raises(ValueError, match=problem):
        model.fit(X, y)
    with pytest.raises(NotFittedError):
        model.predict([[0]])


class TestSearch:
    def test_svr_path_equals_a_grid_search(self, wave):
        folds, bank = (
            KFold(4, shuffle=True, random_state=1),
            [RBF(gamma=0.1), RBF(gamma=1), "linear"],
        )
        ours = kb.SVRCV(bank, [10, 0.1, 1], [0, 0.2], folds).fit(*wave)
        grid = [
            {name: [value] for name, value in point.items()} for point in ours.cv_results_["params"]
        ]
        theirs = GridSearchCV(kb.SVR(), grid, cv=folds, scoring="neg_mean_squared_error").fit(*wave)
        assert_allclose(
            ours.cv_results_["mean_test_score"], theirs.cv_results_["mean_test_score"], rtol=1e-7
        )
        assert_allclose(ours.predict(wave[0]), theirs.predict(wave[0]), atol=1e-9)

    def test_svc_path_with_a_scorer(self):
        X, y = load_iris(return_X_y=True)
        ours = kb.SVCCV("rbf", [0.03, 1], StratifiedKFold(3), scoring="f1_macro").fit(X, y)
        theirs = GridSearchCV(kb.SVC(), {"C": [0.03, 1]}, cv=3, scoring="f1_macro").fit(X, y)
        assert_allclose(ours.cv_results_["mean_test_score"], theirs.cv_results_["mean_test_score"])

    def test_intervals_cover(self, rng):
        X = rng.normal(size=(3300, 1))
        y = np.sin(X[:, 0]) + rng.normal(0, 0.2, 3300)
        model = kb.SVRCV("rbf").fit(X[:300], y[:300])
        lower, upper = model.predict_interval(X[300:], 0.9)
        assert np.mean((lower < y[300:]) & (y[300:] < upper)) == pytest.approx(0.9, abs=0.04)
        with pytest.raises(ValueError, match="too few"):
            model.predict_interval(X, 0.999)


class TestFaultsOfOtherLibraries:
    @pytest.mark.parametrize("size", [1e1, 1e3, 1e6, 1e8])
    def test_poorly_scaled_data_are_certified(self, size, rng):
        X, y = size * rng.normal(size=(30, 2)), rng.integers(2, size=30)
        assert linear_gap(kb.SVC("linear", C=100).fit(X, y), X, y) < 1e-8

    @pytest.mark.parametrize("size", [1e3, 1e5, 1e8])
    def test_hopelessly_scaled_data_are_named(self, size, rng):
        X, y = size * rng.normal(size=(30, 2)), rng.integers(2, size=30)
        with pytest.raises(kb.NotCertifiedError, match=r'scale of the data.*gamma="scale"'):
            kb.SVC("polynomial", C=100).fit(X, y)
        assert gap(kb.SVC(Polynomial(gamma="scale"), C=100).fit(X, y), X, y) < 1e-9

    def test_tiny_C_with_a_huge_kernel(self, wave):
        plain, scaled = kb.SVR(RBF(), C=1).fit(*wave), kb.SVR(1e8 * RBF(), C=1e-8).fit(*wave)
        assert_allclose(1e8 * scaled.dual_coef_, plain.dual_coef_, atol=1e-8)

    def test_sigmoid_uses_the_nearest_psd_matrix(self, rng):
        X = rng.normal(size=(40, 2))
        y, (values, vectors) = X[:, 0] * X[:, 1] > 0, np.linalg.eigh(np.tanh(X @ X.T - 1))
        change = np.linalg.norm(values.clip(max=0)) / np.linalg.norm(values)
        with pytest.warns(UserWarning, match=f"a change of {change:.2%}"):
            model = kb.SVC(Sigmoid(1, -1)).fit(X, y)
        nearest = vectors * values.clip(0) @ vectors.T
        expected = kb.SVC("precomputed").fit(nearest, y).decision_function(nearest)
        assert_allclose(model.decision_function(X), expected, atol=1e-8)
        with pytest.raises(ValueError, match=r"sigmoid.*not positive semi-definite"):
            kb.GPRegressor(RBF() + Sigmoid(1, -1)).fit(X, y)

    def test_intercept_without_a_free_vector_is_the_midpoint(self):
        model = kb.SVC("linear", C=0.01).fit([[0], [1], [3], [7]], [-1, -1, 1, 1])
        assert model.intercept_[0] == pytest.approx(-0.315, abs=1e-12)

    def test_a_tube_wider_than_the_data(self):
        x = np.linspace(0, 1, 30)[:, None]
        y = 5 + 0.05 * x[:, 0] ** 2
        with pytest.warns(UserWarning, match="epsilon=0.1"):
            flat = kb.SVR(epsilon=0.1).fit(x, y)
        assert_allclose(flat.predict(x), 5.025)
        assert flat.duality_gap_ == 0
        assert kb.SVR().fit(x, y).score(x, y) > 0.97

    def test_weights_delete_and_repeat_rows(self, wave, rng):
        x = np.arange(8.0)[:, None]
        model = kb.SVC(Linear(), C=10).fit(x, x[:, 0] > 3.5, [0, 0, 1, 1, 1, 1, 1, 1])
        assert_array_equal(model.support_, [3, 4])
        (X, y), counts = wave, rng.integers(3, size=80)
        repeated = kb.SVR().fit(X.repeat(counts, 0), y.repeat(counts))
        assert_allclose(kb.SVR().fit(X, y, counts).predict(X), repeated.predict(X), atol=1e-9)

    def test_tied_votes_and_probabilities_agree_with_predict(self, rng):
        X, y, new = rng.normal(size=(100, 2)), np.arange(100) % 5, rng.normal(size=(500, 2))
        model = kb.SVC(C=10).fit(X, y)
        scores = model.decision_function(new)
        votes = np.sort(scores.round())
        assert (votes[:, -1] == votes[:, -2]).any()
        assert_array_equal(model.predict(new), scores.argmax(1))
        calibrated = CalibratedClassifierCV(kb.SVC(), ensemble=False).fit(X, y)
        assert_array_equal(calibrated.predict(new), calibrated.predict_proba(new).argmax(1))
