import numpy as np
import pytest
import sklearn.svm
from numpy.testing import assert_allclose
from oracles import full_beta, objectives
from scipy.optimize import minimize

import kernelbench as kb
from kernelbench import kernels

BANK = ["rbf(1.0, columns=0)", "rbf(1.0, columns=1)", "rbf(0.3)", "linear"]


def normalised(X):
    grams = np.array([kernels.parse(text).gram(X) for text in BANK])
    return grams / (np.einsum("kii->k", grams) / len(X) - grams.mean((1, 2)))[:, None, None]


def joint_dual(grams, y, lower, upper, epsilon, p):
    """max yᵀβ - ε‖β‖₁ - ‖s‖_q by a general solver, with t ≥ s_k standing for the norm at p = 1."""
    n = len(y)

    def gains(z):
        return (z[:n] - z[n:-1]) @ grams @ (z[:n] - z[n:-1]) / 2

    def loss(z):
        norm = z[-1] if p == 1 else np.linalg.norm(gains(z), 1 if p == np.inf else p / (p - 1))
        return norm - y @ (z[:n] - z[n:-1]) + epsilon * z[:-1].sum()

    constraints = [{"type": "eq", "fun": lambda z: z[:n].sum() - z[n:-1].sum()}]
    constraints += [{"type": "ineq", "fun": lambda z: z[-1] - gains(z)}] * (p == 1)
    bounds = [(0, limit) for limit in [*upper, *-lower, None]]
    start = np.r_[upper, -lower, 1] * 0.01
    return -minimize(
        loss,
        start,
        method="SLSQP",
        bounds=bounds,
        constraints=constraints,
        tol=1e-13,
        options={"maxiter": 2000},
    ).fun


@pytest.mark.parametrize("p", [1, 1.1, 4 / 3, 2, 8, np.inf])
@pytest.mark.parametrize("task", ["svr", "svc"])
def test_agrees_with_an_independent_solution_of_the_joint_problem(task, p, wave):
    X, y, C = wave[0][:24], wave[1][:24], np.full(24, 2.0)
    if task == "svr":
        model, limits = kb.MKLRegressor(BANK, p, 2.0, 0.1, tol=1e-8), (-C, C, 0.1)
    else:
        y = np.sign(y)
        model, limits = kb.MKLClassifier(BANK, p, 2.0, tol=1e-8), (-C * (y < 0), C * (y > 0), 0)
    grams, weights = normalised(X), model.fit(X, y).weights_
    combined = np.tensordot(weights, grams, 1)
    assert np.linalg.norm(weights, p) == pytest.approx(1)
    assert_allclose(model.kernel_.gram(X), combined, atol=1e-12)
    assert objectives(model, combined, y, C)[0] == pytest.approx(
        joint_dual(grams, y, *limits, p), rel=1e-5
    )
    assert model.duality_gap_ <= 1e-8


def test_unused_kernels_get_exactly_zero_and_are_never_evaluated(wave):
    calls = []

    def useless(X, Y):
        calls.append(len(X))
        return np.sin(1e3 * X[:, 1:]) @ np.sin(1e3 * Y[:, 1:]).T

    model = kb.MKLRegressor(["rbf", useless], p=1, C=0.1).fit(*wave)
    calls.clear()
    reused = kb.SVR(model.kernel_, C=0.1).fit(*wave)
    assert_allclose(model.predict(wave[0]), reused.predict(wave[0]), atol=1e-9)
    assert model.weights_.tolist() == [1, 0]
    assert not calls


def test_a_small_budget_gives_the_same_answer(rng):
    X = rng.normal(size=(450, 2))
    y = np.sin(2 * X[:, 0]) + rng.normal(0, 0.3, 450)
    stored, streamed = (
        kb.MKLRegressor(BANK, 1.5, tol=1e-9, memory_mb=mb).fit(X, y) for mb in (2000, 4)
    )
    assert_allclose(streamed.weights_, stored.weights_, atol=1e-4)
    assert_allclose(full_beta(streamed, 450), full_beta(stored, 450), atol=1e-3)


def test_all_pairs_of_classes_share_optimal_weights(wave):
    X, y = wave[0], np.digitize(wave[1], [-0.5, 0.5])
    model, grams = kb.MKLClassifier(BANK, tol=1e-9).fit(X, y), normalised(X)
    gains = np.zeros(len(BANK))
    for left_out in range(3):
        rows = np.flatnonzero(y != left_out)
        part = grams[:, rows][:, :, rows]
        svm = sklearn.svm.SVC(kernel="precomputed", tol=1e-9).fit(
            np.tensordot(model.weights_, part, 1), y[rows]
        )
        gains += full_beta(svm, len(rows)) @ part @ full_beta(svm, len(rows))
    assert_allclose(model.weights_, gains / np.linalg.norm(gains), atol=1e-3)


def test_banks_and_constant_columns(wave):
    X = np.c_[wave[0], np.ones(80)]
    weights = kb.MKLRegressor(kernels.one_per_column(X)).fit(X, wave[1]).weights_
    assert weights[0] > weights[1] > weights[2] == 0


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        ({"p": 0.5}, "at least 1"),
        ({"kernels": []}, "at least one"),
        ({"kernels": ["sigmoid"]}, "semi-definite"),
    ],
)
def test_bad_arguments(options, problem, wave):
    with pytest.raises(ValueError, match=problem):
        kb.MKLRegressor(**options).fit(*wave)
