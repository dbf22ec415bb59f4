"""The table models' support vector machines, tuned on inner folds."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import clone

from kernelbench import kernels
from kernelbench.models.class_pairs import class_pairs
from kernelbench.models.svm.mkl import MKLClassifier, MKLRegressor
from kernelbench.models.svm.search import SVCCV, SVRCV
from kernelbench.models.tables import gp
from kernelbench.models.tables import training as limits
from kernelbench.models.tables.errors import WithErrors, apply
from kernelbench.models.tables.members import Member, shares, squared_error_score
from kernelbench.models.tables.scaling import Scaling
from kernelbench.models.tables.training import Training
from kernelbench.solvers.gp.warps import Power, Warp

#: Rough kernels and smooth ones, at factors on the lengthscale for which γ is 1 / the inputs.
SHAPES = (*(("matern(1.5)", w) for w in (4.0, 1.5, 0.5)), *(("rbf", w) for w in (2.0, 1.0, 0.5)))
#: In standard deviations of the target.
COSTS, TUBES = np.array([0.3, 1.5, 7.0, 30.0, 150.0]), np.array([0.2, 0.02])
#: Enough to choose the form of the inputs and of the target.
_QUICK_SHAPES, _QUICK_COSTS, _QUICK_TUBES = SHAPES[1::3], COSTS[1::2], np.array([0.05])
#: A square root, and all but a logarithm.
TARGET_POWERS = (0.5, 0.01)
#: MKL gives each input a kernel of its own only up to this many.
_MOST_SINGLE_KERNELS = 30
#: On a large table, the errors in one of this many folds give the intervals.
_CALIBRATION_FOLDS = 4


@dataclass(frozen=True, eq=False)
class _Candidate:
    form: Scaling | str
    X: Any
    warp: Warp

    def rows(self, rows: NDArray) -> Any:
        return getattr(self.X, "iloc", self.X)[rows]


class _WarpedSearch(SVRCV):
    """It is fitted to a warped target, but tuned by the errors in the user's own."""

    warp: Warp

    def _row_scores(self, y: NDArray, predicted: NDArray) -> NDArray:
        observed, predicted = apply(self.warp.inverse, np.array([y, predicted]))
        return -((observed - predicted) ** 2)


def default(training: Training) -> list[Member]:
    return [
        replace(_tuned(training, candidate, _bank(candidate.form, SHAPES)), weight=weight)
        for candidate, weight in _weighted_candidates(training)
    ]


def on_kernel(training: Training, kernel: kernels.Kernel, form: str) -> list[Member]:
    return [_tuned(training, _Candidate(form, training.rows.in_form(form), Warp()), [kernel])]


def on_gp_kernel(training: Training) -> list[Member]:
    """With the inputs, the warp and the kernel of the GP that has most weight."""
    leader = max(gp.default(training), key=lambda member: member.weight)
    learned = leader.model.fits_[0].mode.gp
    candidate = _Candidate(leader.form, training.rows.in_form(leader.form), learned.warp)
    # Relative to the target's variance, the GP's amplitude puts C on the usual scale.
    amplitude = sum(term.amplitude.item() for term in learned.kernel.terms())
    variance = _target(training, candidate).var() or 1.0
    return [_tuned(training, candidate, [1 / min(amplitude, variance) * learned.kernel])]


def mkl(training: Training) -> list[Member]:
    """C and ε are tuned on the equal weights from which learning starts."""
    candidate, _ = max(_weighted_candidates(training), key=lambda pair: pair[1])
    scaling: Any = candidate.form
    bank = _terms(scaling, SHAPES)
    if scaling.n_inputs <= _MOST_SINGLE_KERNELS:
        inputs = (np.equal(scaling.groups, group) for group in range(scaling.n_inputs))
        bank += [kernels.RBF(1.0, columns=own.tolist()) for own in inputs]
    rows = training.some(limits.MKL_ROWS)
    X, y = candidate.rows(rows), _target(training, candidate)[rows]
    kind = MKLClassifier if training.classification else MKLRegressor
    tuned = _tuned(training, candidate, [kind(bank, tol=1.0).fit(X, y).kernel_])
    settings = {name: tuned.chosen[name] for name in ("C", "epsilon") if name in tuned.chosen}
    if kind is MKLClassifier:
        learned = kind(bank, class_weight=training.class_weight, **settings).fit(X, y)
        member = _tuned(training, candidate, [learned.kernel_])  # Which gives probabilities.
    else:
        learned = kind(bank, **settings).fit(X, y)
        member = replace(tuned, model=replace(tuned.model, model=learned))
    chosen = {name: value for name, value in member.chosen.items() if name != "kernel"}
    return [replace(member, chosen=chosen | {"weights": learned.weights_.round(3).tolist()})]


def _terms(scaling: Scaling, shapes: Sequence[tuple[str, float]]) -> list[kernels.Kernel]:
    """A kernel of each shape, and then what is added to any of them."""
    terms: list[kernels.Kernel] = []
    if scaling.groups:
        usual, columns = math.sqrt(scaling.n_inputs / 2), scaling.dense_columns
        for name, width in shapes:
            terms.append(
                kernels.parse(name).with_params(lengthscale=width * usual, columns=columns)
            )
        terms.append(kernels.CentredLinear(0.0, math.sqrt(scaling.n_inputs), columns=columns))
    return terms + [kernels.MinMax(columns=scaling.bit_columns)] * bool(len(scaling.bits))


def _bank(scaling: Any, shapes: Sequence[tuple[str, float]]) -> list[kernels.Kernel]:
    return [kernels.Sum(_terms(scaling, [s])) for s in shapes[: None if scaling.groups else 1]]


def _weighted_candidates(training: Training) -> list[tuple[_Candidate, float]]:
    """Each form of the inputs, with the target's best warp, by quick searches on some rows."""
    rows, scores = training.some(limits.CHOOSING_ROWS), {}

    def attempt(candidate: _Candidate) -> None:
        search = _search(
            training, candidate, _bank(candidate.form, _QUICK_SHAPES), rows, quick=True
        )
        scores[candidate] = _score(training, candidate, search, rows)

    *others, last = (_Candidate(scaling, X, Warp()) for scaling, X in training.forms)
    attempt(last)
    if not training.classification and len(np.unique(training.y)) > 2:
        for power in TARGET_POWERS:
            attempt(replace(last, warp=Power.for_target(training.y, power)))
    best = max(scores, key=scores.__getitem__)
    scores = {best: scores[best]}
    for other in others:
        attempt(replace(other, warp=best.warp))
    weights = shares(list(scores.values()), len(rows), len(training.y))
    return [(each, float(weight)) for each, weight in zip(scores, weights, strict=True) if weight]


def _score(training: Training, candidate: _Candidate, search: Any, rows: NDArray) -> float:
    """A log likelihood of the held-out rows. For numbers, as in the GP, half is by their errors."""
    if training.classification:
        error = np.clip(1 - search.best_score_, 1 / len(rows), 0.5)
        return len(rows) * float(error * np.log(error) + (1 - error) * np.log1p(-error))
    tested = np.unique(np.concatenate([test for _, test in search.cv]))
    y, warp = training.y[rows][tested], candidate.warp
    predicted = apply(warp.inverse, apply(warp, y) - search.residuals_)
    likelihood = squared_error_score(search.residuals_) + apply(warp.log_derivative, y).sum()
    return (likelihood + squared_error_score(y - predicted)) / 2


def _target(training: Training, candidate: _Candidate) -> NDArray:
    return training.y if candidate.warp.name is None else apply(candidate.warp, training.y)


def _search(
    training: Training, candidate: _Candidate, bank: list[Any], rows: NDArray, quick: bool = False
) -> Any:
    costs, tubes = (_QUICK_COSTS, _QUICK_TUBES) if quick else (COSTS, TUBES)
    folds, y = training.inner(rows), _target(training, candidate)
    if training.classification:
        search: Any = SVCCV(
            bank, costs, folds, class_weight=training.class_weight, probability=not quick
        )
    else:
        spread = y.std() or 1.0
        search = _WarpedSearch(bank, spread * costs, spread * tubes, folds)
        search.warp = candidate.warp
    return search.fit(candidate.rows(rows), y[rows])


def _tuned(training: Training, candidate: _Candidate, bank: list[Any]) -> Member:
    rows = training.some(limits.TUNING_ROWS)
    search = _search(training, candidate, bank, rows)
    model, chosen = search.best_estimator_, search.best_params_ | {"kernel": repr(search.kernel_)}
    errors, y = getattr(search, "residuals_", None), _target(training, candidate)
    if len(rows) < len(training.y):
        rows = training.some(limits.SVM_ROWS)
        if errors is not None:  # Those of the search are too large, as it had fewer rows.
            train, test = (rows[part] for part in training.inner(rows, _CALIBRATION_FOLDS)[-1])
            held_out = clone(model).fit(candidate.rows(train), y[train])
            errors = y[test] - held_out.predict(candidate.rows(test))
        model = clone(model).fit(candidate.rows(rows), y[rows])
    if isinstance(candidate.form, Scaling):
        chosen["power"] = candidate.form.powers is not None
    if errors is not None:
        model = WithErrors.fit(model, candidate.warp, errors)
        chosen["target_power"] = candidate.warp.power.item()
    else:
        # Class weights are for the boundary. The probabilities should be those of the data.
        positive, negative = model.class_weight_[class_pairs(len(model.classes_)).T]
        model.sigmoids_[1] -= np.log(positive / negative)
    return Member(model, candidate.form, 1.0, chosen)
