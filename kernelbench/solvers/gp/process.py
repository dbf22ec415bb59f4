"""One target's Gaussian process, from a starting kernel to a posterior."""

from dataclasses import dataclass, replace

import numpy as np
import torch

from kernelbench import memory, progress
from kernelbench.kernels.adapters import Function
from kernelbench.kernels.base import Kernel
from kernelbench.kernels.overlap import MinMax, Tanimoto
from kernelbench.solvers.gp import exact
from kernelbench.solvers.gp.exact import ExactLikelihood
from kernelbench.solvers.gp.learning import Outcome, learn
from kernelbench.solvers.gp.objective import starting_noise
from kernelbench.solvers.gp.observations import Observations
from kernelbench.solvers.gp.posterior import Posterior
from kernelbench.solvers.gp.sparse import SparseLikelihood, choose_inducing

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
    #: Whether the lengthscales come from the data, so that other starts are as good.
    scout: bool

    def require_memory(self, n: int, n_targets: int, device: torch.device) -> None:
        if self.inducing is None:
            exact.require_memory(n, device, n_targets)
        else:
            m = min(self.inducing, n)
            memory.require(8 * m * m * (12 + 2 * n_targets), f"inducing={self.inducing}")


@dataclass(frozen=True)
class Process:
    data: Observations
    posterior: Posterior
    #: The learned noise variance; 0 if the rows have their own.
    noise: float
    history: list[tuple[int, float]]

    @classmethod
    def fit(cls, kernel: Kernel, data: Observations, plan: Plan) -> "Process":
        """Learn ``kernel``'s hyperparameters, in place, and condition on the data."""
        held = [] if plan.optimize else [raw for raw in kernel.parameters() if raw.requires_grad]
        for raw in held:
            raw.requires_grad_(False)
        process = cls._fit(kernel, data, plan)
        for raw in held:
            raw.requires_grad_(True)
        return process

    @classmethod
    def _fit(cls, kernel: Kernel, data: Observations, plan: Plan) -> "Process":
        tuning = data
        if plan.tune_rows is not None and plan.tune_rows < len(data):
            tuning = data.subset(_some_rows(data, plan.tune_rows, plan.random))
        likelihood: ExactLikelihood | SparseLikelihood
        if plan.inducing is None:
            likelihood = ExactLikelihood(kernel, tuning)
        else:
            inducing = choose_inducing(data.x, plan.inducing, plan.random)
            # Between fingerprints there are no molecules, and a plain function has no gradient.
            discrete = any(isinstance(k, Function | MinMax | Tanimoto) for k in kernel.walk())
            likelihood = SparseLikelihood(kernel, tuning, inducing, plan.optimize and not discrete)
        with progress.task("Fitting a Gaussian process"):
            outcome = _learn(likelihood, plan)
            progress.report(f"conditioning on {len(data):,} rows")
            if tuning is not data:
                with torch.no_grad():
                    likelihood = (
                        ExactLikelihood(kernel, data)
                        if isinstance(likelihood, ExactLikelihood)
                        else SparseLikelihood(kernel, data, likelihood.inducing(), movable=False)
                    )
            return cls(data, likelihood.posterior(outcome.noise), outcome.noise, outcome.history)

    @property
    def is_exact(self) -> bool:
        return self.posterior.inner_factor is None

    def appended(self, more: Observations) -> "Process":
        data, posterior = self.data.followed_by(more), self.posterior
        if self.is_exact:
            return replace(self, data=data, posterior=exact.extended(posterior, data, self.noise))
        likelihood = SparseLikelihood(posterior.kernel, data, posterior.basis, movable=False)
        return replace(self, data=data, posterior=likelihood.posterior(self.noise))


def _some_rows(data: Observations, count: int, random: np.random.Generator) -> torch.Tensor:
    return torch.from_numpy(np.sort(random.permutation(len(data))[:count])).to(data.y.device)


def _learn(likelihood: ExactLikelihood | SparseLikelihood, plan: Plan) -> Outcome:
    noise = starting_noise(likelihood.data)
    if len(likelihood.data) == 1:
        # One row is fitted perfectly by a variance of 0, which says nothing.
        return Outcome(noise)
    max_iter = plan.max_iter or (_MAX_SPARSE_ITER if likelihood.parameters else _MAX_ITER)
    scout = plan.scout and plan.optimize and plan.inducing is None
    return learn(likelihood, noise, max_iter, plan.n_restarts, plan.random, scout)
