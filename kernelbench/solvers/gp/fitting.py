"""One target's Gaussian process, from starting values to a posterior."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np
import torch
from gpytorch.means import Mean
from torch import Tensor

from kernelbench import progress
from kernelbench.kernels.base import Kernel
from kernelbench.kernels.learnable import ready_to_learn, with_amplitudes
from kernelbench.kernels.sample import Sample
from kernelbench.linalg.rows import stack_rows
from kernelbench.solvers.gp import exact, sparse
from kernelbench.solvers.gp.inference import Inference
from kernelbench.solvers.gp.learning import OTHER_STARTS_ROWS, History, learn
from kernelbench.solvers.gp.likelihoods import ConstantNoise, GaussianNoise, PerRowNoise
from kernelbench.solvers.gp.means import MeanFit
from kernelbench.solvers.gp.model import GP
from kernelbench.solvers.gp.objective import Objective
from kernelbench.solvers.gp.posterior import Posterior

_MAX_ITER = 300
_MAX_SPARSE_ITER = 30


@dataclass(frozen=True)
class Plan:
    """How to fit. The fields are ``GPRegressor``'s parameters."""

    optimize: bool
    n_restarts: int
    max_iter: int | None
    tune_rows: int | None
    inducing: int | None
    random: np.random.Generator

    def require_memory(self, n: int, n_targets: int, device: torch.device) -> None:
        if self.inducing is None:
            exact.require_memory(n, device, n_targets)
        else:
            sparse.require_memory(min(self.inducing, n), n_targets)


@dataclass(frozen=True)
class Fit:
    posterior: Posterior
    history: History


def starting_model(
    kernel: Kernel,
    mean: Mean,
    known_noise: GaussianNoise | None,
    data: Sample,
    *,
    optimize: bool,
    add_amplitudes: bool,
) -> GP:
    """Copies of the modules, with whatever was left unset put on the scale of the data."""
    kernel = kernel.adapted(data)
    mean = copy.deepcopy(mean).to(data.x.device, torch.float64)
    mean_fit = MeanFit(mean, data)
    if mean_fit.basis.shape[1] >= max(len(data), 2):
        raise ValueError(
            f"The mean has enough parameters to pass through all {len(data)} rows, which leaves "
            "nothing to learn the rest from. Use a constant mean and a linear kernel."
        )
    variance = mean_fit.unexplained_variance()
    if optimize:
        kernel = ready_to_learn(kernel, data, variance)
    elif add_amplitudes:
        kernel = with_amplitudes(kernel, data, variance)
    # A mean that is held far from the data is no reason to expect more noise.
    noise = known_noise or ConstantNoise.to_learn(
        min(data.target_spread() ** 2 or np.inf, variance)
    )
    return GP(kernel, mean, copy.deepcopy(noise).to(data.x.device))


def fit(gp: GP, data: Sample, plan: Plan) -> Fit:
    """Learn the model's hyperparameters, in place, and condition it on the data."""
    tuning = data
    if plan.tune_rows is not None:
        tuning = data.subset(np.sort(plan.random.permutation(len(data))[: plan.tune_rows]))
    inference = _inference(gp, data, plan)
    with progress.task("Fitting a Gaussian process"):
        with _held(gp.kernel, not plan.optimize):
            history = _learn(Objective(gp, tuning, inference), plan)
        progress.report(f"conditioning on {len(data):,} rows")
        return Fit(inference.condition(gp, data), history)


def append(fitted: Fit, more: Sample, known_noise: Tensor | None) -> Fit:
    """Condition on more rows. ``known_noise`` is theirs, if it is not that of the model."""
    gp, data = copy.deepcopy(fitted.posterior.gp), fitted.posterior.data
    if known_noise is not None:
        variances = torch.cat([gp.likelihood.variances(data), known_noise])
        if isinstance(gp.likelihood, PerRowNoise) or variances.diff().any():
            gp.likelihood = PerRowNoise(variances)
    data = replace(data, x=stack_rows(data.x, more.x), y=np.concatenate([data.y, more.y]))
    return replace(fitted, posterior=fitted.posterior.updated(gp, data))


def _inference(gp: GP, data: Sample, plan: Plan) -> Inference:
    if plan.inducing is None:
        return exact.Exact()
    movable = plan.optimize and all(part.continuous for part in gp.kernel.walk())
    return sparse.Sparse(sparse.choose_inducing(data.x, plan.inducing, plan.random), movable)


def _learn(objective: Objective, plan: Plan) -> History:
    n = len(objective.data)
    if n == 1:
        return []  # One row is fitted perfectly by a variance of 0, which says nothing.
    max_iter = plan.max_iter or (
        _MAX_SPARSE_ITER if objective.inference.learnables() else _MAX_ITER
    )
    other_starts = plan.inducing is None and n <= OTHER_STARTS_ROWS
    return learn(objective, max_iter, plan.n_restarts, plan.random, other_starts)


@contextmanager
def _held(module: torch.nn.Module, held: bool) -> Iterator[None]:
    parameters = [raw for raw in module.parameters() if held and raw.requires_grad]
    for raw in parameters:
        raw.requires_grad_(False)
    yield
    for raw in parameters:
        raw.requires_grad_(True)
