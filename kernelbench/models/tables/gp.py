"""The table models' Gaussian processes.

Candidates are tried at their modes on a sample of the rows. Each differs from the best so far in
one thing: the form of the inputs, the kernel, or the noise. Those that score well are fitted in
full, and averaged.
"""

import time
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kernelbench import kernels
from kernelbench.models.gp.classifier import GPClassifier
from kernelbench.models.gp.regressor import GPRegressor
from kernelbench.models.tables import noise
from kernelbench.models.tables import training as limits
from kernelbench.models.tables.members import Member, shares, squared_error_score
from kernelbench.models.tables.scaling import Scaling
from kernelbench.models.tables.training import Training

#: By the evidence alone, another noise could explain away the rows that are hardest to predict. So
#: it may raise the leave-one-out RMSE by only this share, unless it gains so many times as much.
_TOLERATED_LOSS, _OVERWHELMING = 0.02, 5


@dataclass(frozen=True)
class _Candidate:
    is_powered: bool
    scaling: Scaling = field(compare=False)
    X: NDArray = field(compare=False)
    is_rough: bool = False
    likelihood: str = "gaussian"

    def kernel(self) -> kernels.Kernel:
        """Smooth, or rough on two scales; with a linear term, and Tanimoto on any fingerprint."""
        scaling, terms = self.scaling, []
        if scaling.groups:
            own: dict[str, Any] = {"columns": scaling.dense_columns}
            groups = scaling.groups if scaling.n_inputs < len(scaling.groups) else None
            kind: Any = kernels.Matern if groups is None else kernels.GroupedMatern
            shapes = [(1.5, 1.0), (1.5, 0.5)] if self.is_rough else [(3.5, 1.0)]
            shared = own if groups is None else own | {"groups": groups}
            terms += [kind(nu, width=width, **shared) for nu, width in shapes]
            terms.append(kernels.CentredLinear(**own))
        if len(scaling.bits):
            terms.append(kernels.MinMax(columns=scaling.bit_columns))
        return kernels.Sum(terms)


class _Pilot(NamedTuple):
    """A candidate's fit at its mode."""

    model: Any
    #: The evidence; for numbers, averaged with a score of the leave-one-out ``errors``.
    score: float
    errors: NDArray

    @classmethod
    def of(cls, model: Any, y: NDArray) -> "_Pilot":
        evidence = sum(max((value for _, value in f.history), default=0.0) for f in model.fits_)
        if isinstance(model, GPClassifier):  # Each row is in a pair with every other class.
            return cls(model, evidence / (len(model.classes_) - 1), np.zeros(0))
        errors = y - model.leave_one_out()[0]
        return cls(model, (evidence + squared_error_score(errors)) / 2, errors)


def default(training: Training) -> list[Member]:
    if training.gp is None:
        started = time.perf_counter()
        training.gp = _members(training), time.perf_counter() - started
    return training.gp[0]


def on_kernel(training: Training, kernel: kernels.Kernel, form: str) -> list[Member]:
    model = _estimator(training, kernel).fit(training.rows.in_form(form), training.y)
    return [Member(model, form, 1.0, _learned(model))]


def _members(training: Training) -> list[Member]:
    rows = training.some(limits.CHOOSING_ROWS)
    (pilots, scores), members = _trials(training, rows), []
    weights = shares(list(scores.values()), len(rows), len(training.y))
    for candidate, weight in zip(scores, weights, strict=True):
        if weight:
            model = _in_full(training, candidate, pilots.get(candidate), rows)
            chosen = {"power": candidate.is_powered} | _learned(model)
            members.append(Member(model, candidate.scaling, float(weight), chosen))
    return members


def _in_full(training: Training, candidate: _Candidate, pilot: _Pilot | None, rows: NDArray) -> Any:
    model = _configured(training, candidate)
    if pilot is None:
        return model.fit(candidate.X, training.y)
    if candidate.likelihood == "student" and model.inducing is None:
        # Each evaluation takes ten factorisations, so the pilot's hyperparameters must do.
        others = np.setdiff1d(np.arange(len(training.y)), rows)
        if len(others):
            pilot.model.append(candidate.X[others], training.y[others])
        return pilot.model
    return model._starting_from(pilot.model).fit(candidate.X, training.y)


def _trials(
    training: Training, rows: NDArray
) -> tuple[dict[_Candidate, _Pilot], dict[_Candidate, float]]:
    """Those that were tried, and the scores of those that are in the running."""

    def attempt(candidate: _Candidate) -> _Pilot:
        model = _configured(training, candidate).set_params(hyperparameters="mode", inducing=None)
        return _Pilot.of(model.fit(candidate.X[rows], training.y[rows]), training.y[rows])

    def best() -> _Candidate:
        return max(pilots, key=lambda candidate: pilots[candidate].score)

    first = [_Candidate(bool(scaling.powers), scaling, X) for scaling, X in training.forms]
    pilots = {candidate: attempt(candidate) for candidate in first}
    if training.classification:
        return pilots, {candidate: pilot.score for candidate, pilot in pilots.items()}
    if best().scaling.groups:
        rough = replace(best(), is_rough=True)
        pilots[rough] = attempt(rough)

    scores, leader = {candidate: pilot.score for candidate, pilot in pilots.items()}, best()
    plain, scaling = pilots[leader], leader.scaling
    # A fingerprint has too many columns for the noise to be learned as a function of each.
    for likelihood in noise.promising(plain.model, 0 if len(scaling.bits) else len(scaling.groups)):
        other = replace(leader, likelihood=likelihood)
        pilots[other] = pilot = attempt(other)
        gain = pilot.score - plain.score
        loss = squared_error_score(plain.errors) - squared_error_score(pilot.errors)
        if gain <= 0 or loss > max(_TOLERATED_LOSS * len(rows), gain / _OVERWHELMING):
            continue
        if likelihood == "varying":
            # Any part of the average that had constant noise would widen the narrowest intervals.
            scores = {replace(c, likelihood=likelihood): s + gain for c, s in scores.items()}
        else:
            scores[other] = pilot.score
    return pilots, scores


def _estimator(training: Training, kernel: kernels.Kernel) -> Any:
    kind = GPClassifier if training.classification else GPRegressor
    options = limits.gp_limits(len(training.y), has_sites=training.classification)
    return kind(kernel, random_state=training.seed, **options)


def _configured(training: Training, candidate: _Candidate) -> Any:
    model = _estimator(training, candidate.kernel())
    if training.classification:
        return model
    if candidate.likelihood == "student":
        inducing = limits.gp_limits(len(training.y), has_sites=True)["inducing"]
        return model.set_params(
            likelihood="student", inducing=inducing, tune_rows=limits.CHOOSING_ROWS
        )
    # Any warp leaves two values as it finds them.
    warp = "power" if len(np.unique(training.y)) > 2 else None
    return model.set_params(likelihood=candidate.likelihood, warp=warp)


def _learned(model: Any) -> dict[str, Any]:
    if isinstance(model, GPClassifier):
        return {"kernel": repr(model.kernel_)} if len(model.classes_) == 2 else {}
    return {
        "kernel": repr(model.kernel_),
        "likelihood": model.likelihood,
        "noise_variance": float(np.mean(model.noise_variance_)),
        "target_power": model.power_,
    }
