"""One target's Gaussian process, from starting values to a mixture of posteriors."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Literal, TypeAlias

import numpy as np
import torch
from gpytorch.means import Mean
from numpy.typing import NDArray
from torch import Tensor

from kernelbench import progress
from kernelbench.kernels.base import Kernel
from kernelbench.kernels.initialisation import ready_to_learn, with_amplitudes
from kernelbench.kernels.sample import Sample
from kernelbench.linalg.rows import Rows, as_tensor, stack_rows
from kernelbench.linalg.threads import for_factorising
from kernelbench.solvers.gp import copies, exact, quickest, sampling, sparse, warps
from kernelbench.solvers.gp.families import Student
from kernelbench.solvers.gp.inference import GaussianInference, Inference
from kernelbench.solvers.gp.learning import History, learn, other_starts
from kernelbench.solvers.gp.likelihoods import ConstantNoise, GaussianNoise, PerRowNoise
from kernelbench.solvers.gp.means import MeanFit, constant_value
from kernelbench.solvers.gp.mixture import Mixture, keeps_factors
from kernelbench.solvers.gp.model import GP
from kernelbench.solvers.gp.objective import Objective
from kernelbench.solvers.gp.observations import NonGaussian
from kernelbench.solvers.gp.observed import ObservedMixture
from kernelbench.solvers.gp.posterior import Posterior
from kernelbench.solvers.gp.priors import LogPosterior
from kernelbench.solvers.gp.sites import Sites, starting_targets
from kernelbench.solvers.gp.state_space.choice import quicker_form
from kernelbench.solvers.gp.varying import LearnedVaryingNoise

Hyperparameters = Literal["auto", "average", "mode", "likelihood"]

#: A likelihood, or the name of a Gaussian one whose noise is to be learned.
Given: TypeAlias = GaussianNoise | NonGaussian | Literal["gaussian", "varying"]

_MAX_ITER = 300
#: Inducing rows would go on creeping for hundreds of iterations, to little effect.
_MAX_SPARSE_ITER = 30
#: Ignoring the hyperparameters' uncertainty understates a variance by about their effective number
#: over the number of rows. Averaging starts at that share, or on any table where it is nearly free.
_WORTH_AVERAGING, _NEARLY_FREE_ROWS = 0.05, 150
#: The draws are this many times that share over the number of rows: more where they matter, and
#: fewer where they cost.
_DRAWS, _FEWEST_DRAWS, _MOST_DRAWS = 24_000, 6, 32


@dataclass(frozen=True)
class Plan:
    """How to fit. The fields are ``GPRegressor``'s parameters."""

    optimize: bool
    hyperparameters: Hyperparameters
    warp: str | None
    n_restarts: int
    max_iter: int | None
    tune_rows: int | None
    inducing: int | None
    random: np.random.Generator
    #: The ``point`` of a like fit, perhaps to some of the rows, from which to search.
    start: NDArray | None = None
    #: How many fits like this one must still find room, with it.
    n_fits: int = 1

    @property
    def uses_priors(self) -> bool:
        return self.optimize and self.hyperparameters != "likelihood"

    def require_memory(self, kernel: Kernel, x: Rows) -> None:
        if self.inducing is not None:
            sparse.require_memory(min(self.inducing, len(x)), x.device, self.n_fits)
        elif not quicker_form(kernel, x):
            exact.require_memory(len(x), x.device, self.n_fits)


@dataclass(frozen=True)
class Fit:
    """``rows`` gives each training row's position in the data, if copies were dropped.

    If there are sites, they are each posterior's target, and ``y`` is the real one.
    """

    mode: Posterior
    #: Empty unless the hyperparameters were averaged over.
    draws: list[Posterior]
    uncertain_mean: bool
    history: History
    rows: NDArray | None = None
    y: NDArray | None = None
    #: The mode, in the coordinates of the search. Files do not hold it.
    point: NDArray | None = None

    @property
    def data(self) -> Sample:
        return self.mode.data if self.y is None else replace(self.mode.data, y=self.y)

    @property
    def mixture(self) -> Mixture:
        kind = Mixture if self.y is None else ObservedMixture
        return kind(self.draws or [self.mode], self.uncertain_mean)


def fit(
    kernel: Kernel,
    mean: Mean,
    likelihood: Given,
    data: Sample,
    plan: Plan,
    default_kernel: bool,
) -> Fit:
    """Learn the hyperparameters of copies of these modules, and condition on the data."""
    warps.named(plan.warp, data.y)  # Any error names a row as the user counts them.
    if isinstance(likelihood, NonGaussian):
        likelihood.require_support(as_tensor(data.y).to(data.x.device))
    rows = None
    if isinstance(likelihood, str | Student) and plan.hyperparameters != "likelihood":
        rows = copies.originals(data)
    if rows is not None:
        distinct, rows = np.unique(rows, return_inverse=True)
        data = replace(data.subset(distinct), origin=None)
    gp = _starting_model(kernel, mean, likelihood, data, plan, default_kernel)
    plan.require_memory(gp.kernel, data.x)
    with progress.task("Fitting a Gaussian process"):
        fitted = _fit(gp, data, plan)
    return replace(fitted, rows=rows, y=data.y if isinstance(likelihood, NonGaussian) else None)


def append(fitted: Fit, more: Sample, known_noise: Tensor | None) -> Fit:
    """Condition on more rows. ``known_noise`` is theirs, unless the model learned its noise."""
    old, likelihood = fitted.data, fitted.mode.gp.likelihood
    warps.require_domain(fitted.mode.gp.warp, more.y)
    if isinstance(likelihood, NonGaussian):
        likelihood.require_support(as_tensor(more.y).to(more.x.device))
    data = replace(old, x=stack_rows(old.x, more.x), y=np.concatenate([old.y, more.y]))

    def updated(posterior: Posterior) -> Posterior:
        gp = posterior.gp.snapshot()
        if fitted.y is not None:
            inner: GaussianInference = quickest.Quickest(fitted.uncertain_mean)
            if isinstance(posterior, sparse.SparsePosterior):
                inner = sparse.Sparse(posterior.centres, movable=False)
            return Sites(inner).condition(gp, data)
        if known_noise is not None:
            variances = torch.cat([gp.likelihood.variances(old), known_noise])
            if isinstance(gp.likelihood, PerRowNoise) or variances.diff().any():
                gp.likelihood = PerRowNoise(variances)
        return quickest.updated(posterior, gp, data)

    draws = [_within_memory(updated(draw), len(fitted.draws)) for draw in fitted.draws]
    rows = None if fitted.rows is None else np.append(fitted.rows, range(len(old), len(data)))
    y = None if fitted.y is None else data.y
    return replace(fitted, mode=updated(fitted.mode), draws=draws, rows=rows, y=y)


def _starting_model(
    kernel: Kernel,
    mean: Mean,
    likelihood: Given,
    data: Sample,
    plan: Plan,
    default_kernel: bool,
) -> GP:
    """Copies of the modules, with whatever was left unset put on the scale of the data."""
    likelihood, device = copy.deepcopy(likelihood), data.x.device
    if isinstance(likelihood, NonGaussian):
        targets = starting_targets(likelihood.to(device), as_tensor(data.y).to(device))
        data = replace(data, y=targets.numpy(force=True))
    kernel, mean = kernel.adapted(data), copy.deepcopy(mean)
    warp = warps.named(plan.warp, data.y).to(data.x.device)
    is_all_given = isinstance(likelihood, GaussianNoise) and not (plan.optimize or default_kernel)
    if is_all_given and constant_value(mean) is not None:  # Nothing needs the target's scale.
        return GP(kernel, mean, likelihood.to(device), warp)  # type: ignore[union-attr]
    mean_fit = MeanFit(mean, warp, data)
    if mean_fit.basis.shape[1] >= max(len(data), 2):
        raise ValueError(
            f"The mean has enough parameters to pass through all {len(data)} rows, which leaves "
            "nothing to learn the rest from. Use a constant mean and a linear kernel."
        )
    signal, spread = mean_fit.variances()
    if isinstance(likelihood, NonGaussian) and not np.ptp(data.y) and mean_fit.parameters:
        # Nothing bounds the mean of counts that are all 0, or that of f beside a single row.
        mean_fit.keep(mean_fit.combination(torch.eye(1 + mean_fit.basis.shape[1]).to(targets)))
        mean.requires_grad_(False)
        signal = spread = 1.0
    if plan.optimize or default_kernel:
        prepare = ready_to_learn if plan.optimize else with_amplitudes
        kernel = prepare(kernel, data, signal, about_mean=bool(mean_fit.parameters))
    if likelihood == "varying":
        return GP(kernel, mean, LearnedVaryingNoise(data, spread), warp)
    if isinstance(likelihood, NonGaussian):
        likelihood.start_from(spread)
        likelihood.site_variances = torch.full_like(targets, spread)
    noise = ConstantNoise.to_learn(spread) if isinstance(likelihood, str) else likelihood
    return GP(kernel, mean, noise.to(device), warp)


def _fit(gp: GP, data: Sample, plan: Plan) -> Fit:
    tuning, inference = data, _inference(gp, data, plan)
    if plan.tune_rows is not None:
        tuning = data.subset(np.sort(plan.random.permutation(len(data))[: plan.tune_rows]))
    if isinstance(gp.likelihood, LearnedVaryingNoise):
        gp.likelihood.learn_on(tuning)
    if len(tuning) == 1:
        # One row is fitted perfectly by a variance of 0, which says nothing.
        return Fit(inference.condition(gp, data), [], False, [])
    with _held(gp.kernel, not plan.optimize), for_factorising(plan.inducing or len(tuning)):
        objective = Objective(gp, tuning, inference)
        target = LogPosterior(objective) if plan.uses_priors else objective
        starts = other_starts(objective) if target is objective and plan.inducing is None else []
        budgeted = plan.max_iter is None and bool(inference.learnables())
        max_iter = plan.max_iter or (_MAX_SPARSE_ITER if budgeted else _MAX_ITER)
        mode, history = learn(
            target, starts, max_iter, not budgeted, plan.n_restarts, plan.random, plan.start
        )
    points = []
    if isinstance(target, LogPosterior) and (count := _draw_count(target, mode, len(data), plan)):
        points = sampling.sample(target, mode, count, plan.random)

    def conditioned(point: NDArray) -> Posterior:
        progress.report(f"conditioning on {len(data):,} rows")
        target.assign(point)
        return inference.condition(gp, data)

    draws = [_within_memory(conditioned(point), len(points)) for point in points]
    at_mode = conditioned(mode)
    assert at_mode.kept_factors is not None
    # However many rows there are, a trend's slope stays uncertain when it is extrapolated.
    has_trend = len(at_mode.kept_factors.basis_precision) > 1
    averages = plan.uses_priors and plan.hyperparameters != "mode"
    uncertain_mean = averages and (bool(draws) or has_trend or plan.hyperparameters == "average")
    if isinstance(inference, Sites):  # The sites were fitted to that posterior.
        uncertain_mean = plan.uses_priors and plan.inducing is None
    return Fit(at_mode, draws, uncertain_mean, history, point=mode)


def _inference(gp: GP, data: Sample, plan: Plan) -> Inference:
    gaussian = _gaussian_inference(gp, data, plan)
    return Sites(gaussian) if isinstance(gp.likelihood, NonGaussian) else gaussian


def _gaussian_inference(gp: GP, data: Sample, plan: Plan) -> GaussianInference:
    if plan.inducing is None:
        return quickest.Quickest(integrate_mean=plan.uses_priors)
    movable = plan.optimize and all(part.continuous for part in gp.kernel.walk())
    return sparse.Sparse(sparse.choose_inducing(data.x, plan.inducing, plan.random), movable)


def _draw_count(posterior: LogPosterior, mode: NDArray, n_rows: int, plan: Plan) -> int:
    n_tuning = len(posterior.objective.data)
    share = posterior.effective_parameters(mode) / n_tuning
    if plan.hyperparameters == "mode" or not share:
        return 0
    # Whoever asks for an approximation has asked for speed.
    approximate = plan.inducing is not None or n_tuning < n_rows
    worthwhile = share >= _WORTH_AVERAGING or n_rows <= _NEARLY_FREE_ROWS
    if plan.hyperparameters == "auto" and (approximate or not worthwhile):
        return 0
    fewest = _FEWEST_DRAWS if plan.hyperparameters == "auto" else _MOST_DRAWS
    return int(np.clip(_DRAWS * share / n_tuning, fewest, _MOST_DRAWS))


def _within_memory(draw: Posterior, n_draws: int) -> Posterior:
    """Drop its factors if those of all the draws would be too large to keep."""
    if not keeps_factors(n_draws, len(draw.centres)):
        draw.kept_factors = None
    return draw


@contextmanager
def _held(module: torch.nn.Module, held: bool) -> Iterator[None]:
    parameters = [raw for raw in module.parameters() if raw.requires_grad] if held else []
    for raw in parameters:
        raw.requires_grad_(False)
    yield
    for raw in parameters:
        raw.requires_grad_(True)
