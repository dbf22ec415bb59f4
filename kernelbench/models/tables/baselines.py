"""The models that a kernel must beat: a constant, and a linear function."""

import numpy as np
from numpy.typing import NDArray
from scipy.special import log_softmax
from sklearn.linear_model import LogisticRegression

from kernelbench.models.tables import training as limits
from kernelbench.models.tables.errors import WithErrors
from kernelbench.models.tables.members import LinearModel, Member
from kernelbench.models.tables.training import Training
from kernelbench.solvers.gp.warps import Warp

_PENALTIES, _COSTS = np.logspace(-3, 4, 15), (0.01, 0.1, 1.0, 10.0, 100.0)
#: Ridge is quick, and more folds train on more nearly all the rows.
_RIDGE_FOLDS = 10


def constant(training: Training) -> list[Member]:
    (scaling, X), y = training.forms[0], training.y
    if training.classification:
        counts = np.unique(y, return_counts=True)[1]
        prior = LinearModel(np.zeros((X.shape[1], len(counts))), np.log(counts))
        return [Member(prior, scaling, 1.0, {})]
    mean = LinearModel(np.zeros(X.shape[1]), float(y.mean()))
    left_out = (y - y.mean()) * len(y) / max(len(y) - 1, 1)
    return [Member(WithErrors.fit(mean, Warp(), left_out), scaling, 1.0, {})]


def ridge(training: Training) -> list[Member]:
    y, tried = training.y, []
    folds = training.inner(np.arange(len(y)), _RIDGE_FOLDS)
    for scaling, X in training.forms:
        errors = np.concatenate(
            [y[test, None] - _ridges(X[train], y[train]).predict(X[test]) for train, test in folds]
        )
        tried += [(own @ own, number, own, scaling, X) for number, own in enumerate(errors.T)]
    _, number, errors, scaling, X = min(tried, key=lambda each: each[0])
    every = _ridges(X, y)
    model = LinearModel(every.coefficients[:, number], float(every.intercept[number]))
    chosen = {"alpha": float(_PENALTIES[number]), "power": scaling.powers is not None}
    return [Member(WithErrors.fit(model, Warp(), errors), scaling, 1.0, chosen)]


def _ridges(X: NDArray, y: NDArray) -> LinearModel:
    """With an output for each penalty, from the smaller of the two Gram matrices."""
    centred, is_tall = X - X.mean(0), len(X) >= X.shape[1]
    values, vectors = np.linalg.eigh(centred.T @ centred if is_tall else centred @ centred.T)
    projected = vectors.T @ (centred.T @ (y - y.mean()) if is_tall else y - y.mean())
    solved = vectors @ (projected[:, None] / (values[:, None].clip(0) + _PENALTIES))
    coefficients = solved if is_tall else centred.T @ solved
    return LinearModel(coefficients, y.mean() - X.mean(0) @ coefficients)


def logistic(training: Training) -> list[Member]:
    labels = np.unique(training.y, return_inverse=True)[1]
    rows, count = training.some(limits.TUNING_ROWS), labels.max() + 1
    folds = [(rows[train], rows[test]) for train, test in training.inner(rows)]

    def log_loss(X: NDArray, C: float) -> float:
        total = 0.0
        for train, test in folds:
            logs = log_softmax(_logistic(X[train], labels[train], C, count).predict(X[test]), 1)
            total -= logs[np.arange(len(test)), labels[test]].sum()
        return total

    tried = [(log_loss(X, C), C, scaling, X) for scaling, X in training.forms for C in _COSTS]
    _, C, scaling, X = min(tried, key=lambda each: each[0])
    chosen = {"C": C, "power": scaling.powers is not None}
    return [Member(_logistic(X, labels, C, count), scaling, 1.0, chosen)]


def _logistic(X: NDArray, labels: NDArray, C: float, n_classes: int) -> LinearModel:
    """A class that these rows lack is all but ruled out."""
    fitted = LogisticRegression(C=C, max_iter=2000).fit(X, labels)
    coefficients, intercepts = np.zeros((X.shape[1], n_classes)), np.full(n_classes, -30.0)
    intercepts[fitted.classes_] = 0
    own = fitted.classes_[-len(fitted.coef_) :]  # Of two classes, only the second has a function.
    coefficients[:, own], intercepts[own] = fitted.coef_.T, fitted.intercept_
    return LinearModel(coefficients, intercepts)
