"""Class probabilities from an SVM's decision values.

Each machine gets a sigmoid, fitted to values that it gave rows it had not seen (Platt, 1999).
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, logit

from kernelbench.linalg.copies import projection
from kernelbench.linalg.threads import map_in_threads, worker_count
from kernelbench.models.folds import Split
from kernelbench.models.svm.tasks import ClassificationTask
from kernelbench.solvers.svm import Problem, Solution
from kernelbench.solvers.svm.basis import Basis
from kernelbench.solvers.svm.batches import Machines, solve_machines

_FOLDS = 5
#: A sigmoid always rises, if only by this over the spread of the values, so that order is kept.
_LEAST_SLOPE = 1e-6


def calibrate(
    task: ClassificationTask, basis: Basis, machines: Machines, solution: Solution,
    splits: Sequence[Split] | None = None,
) -> NDArray:  # fmt: skip
    """The slope and the offset of each machine's log-odds, of shape (2, n_machines).

    Each fold is solved on the same Gram matrix, starting from the whole ``solution``.
    """
    problem, rows = machines.problem, machines.rows
    folds = _own_folds(task) if splits is None else [_merged(task, split) for split in splits]
    start = solution.beta if np.isfinite(problem.upper).all() else None

    def held_out_values(fold: tuple[NDArray, NDArray]) -> NDArray:
        part = machines._replace(problem=problem.without(~fold[0][rows]))
        found = solve_machines(part, basis.gram, basis.spare / worker_count(len(folds)), start)
        return problem.y - found.residual + found.intercepts[problem.groups]

    values, tested = np.array(map_in_threads(held_out_values, folds)), np.array(folds)[:, 1, rows]
    # A row that is tested several times still counts once.
    weights = task.sample.weights[rows] * tested / np.maximum(tested.sum(0), 1)
    places, fold = np.nonzero(tested.T)
    costs = task.class_weights[task.sample.y[rows[places]]]
    return _fit_sigmoids(problem, places, values[fold, places], weights[fold, places], costs)


def _own_folds(task: ClassificationTask) -> list[tuple[NDArray, NDArray]]:
    """Masks of the rows to train on and to test. They depend on neither row order nor units."""
    sample, spreads = task.sample, task.sample.spreads()
    keys = projection(sample.x, np.divide(1, spreads, out=0 * spreads, where=spreads > 0))
    dealt = np.argsort(np.lexsort((keys, sample.y))) % _FOLDS
    # A class's only row cannot be held out, so it is tested on the machines that it trained.
    is_alone = np.bincount(sample.y)[sample.y] == 1
    return [((dealt != fold) | is_alone, dealt == fold) for fold in np.unique(dealt)]


def _merged(task: ClassificationTask, split: Split) -> tuple[NDArray, NDArray]:
    """A row is held out whenever any copy of it is."""
    train, test = (np.bincount(task.merged, np.isin(task.given.positions, p)) > 0 for p in split)
    return train & ~test, test


def _fit_sigmoids(
    problem: Problem, places: NDArray, values: NDArray, weights: NDArray, costs: NDArray
) -> NDArray:
    """By Newton's method with a line search, for all machines at once."""
    machine, is_positive = problem.groups[places], problem.y[places] > 0

    def sums(terms: NDArray) -> NDArray:
        return np.bincount(machine, terms, problem.n_machines)

    # Laplace's rule keeps the targets from 0 and 1, and so the slope finite.
    positives, negatives = (sums(weights * side)[machine] for side in (is_positive, ~is_positive))
    targets = np.where(is_positive, (positives + 1) / (positives + 2), 1 / (negatives + 2))
    weights = weights * costs / sums(weights * costs)[machine]
    centres = sums(weights * values)
    spreads = np.sqrt(sums(weights * (values - centres[machine]) ** 2))
    spreads = np.where(spreads > 1e-9 * np.abs(centres), spreads, 1.0)
    x = (values - centres[machine]) / spreads[machine]

    def loss(slope: NDArray, offset: NDArray) -> NDArray:
        odds = slope[machine] * x + offset[machine]
        return sums(weights * (np.logaddexp(0, odds) - targets * odds))

    point = np.zeros((2, problem.n_machines))
    for _ in range(100):
        fitted = expit(point[0, machine] * x + point[1, machine])
        errors, curvature = weights * (fitted - targets), weights * fitted * (1 - fitted)
        gradient = np.array([sums(errors * x), sums(errors)])
        a, b, d = sums(curvature * x * x) + 1e-12, sums(curvature * x), sums(curvature) + 1e-12
        step = np.array([d * gradient[0] - b * gradient[1], a * gradient[1] - b * gradient[0]])
        step, before = step / (a * d - b * b), loss(*point)
        while (is_worse := loss(*(point - step)) > before + 1e-13).any():
            step[:, is_worse] /= 2
        point -= step
        if np.abs(gradient).max() < 1e-9:
            break
    share = sums(weights * targets).clip(1e-300)
    point = np.where(point[0] > _LEAST_SLOPE, point, [0 * share + _LEAST_SLOPE, logit(share)])
    return np.array([point[0] / spreads, point[1] - point[0] * centres / spreads])
