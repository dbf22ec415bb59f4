"""Means, variances, covariances and draws of a Gaussian process, computed in bands of rows."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import torch
from gpytorch.means import Mean
from torch import Tensor

from kernelbench import memory, progress
from kernelbench.kernels.base import Kernel
from kernelbench.kernels.sample import Sample
from kernelbench.linalg.cholesky import cholesky_with_jitter
from kernelbench.linalg.pairs import Pairs, expansions
from kernelbench.linalg.rows import Rows, take_rows
from kernelbench.linalg.tiles import fill, spans, zeros
from kernelbench.solvers.gp import means
from kernelbench.solvers.gp.model import GP

_BAND_ENTRIES = 2**23


class Posterior(Protocol):
    """A model conditioned on data.

    The function's mean is ``gp.mean(x) + k(x, centres) @ weights``. Its covariance is the prior's,
    corrected by ±RRᵀ for each R of ``corrections``.
    """

    gp: GP
    data: Sample
    weights: Tensor
    log_likelihood: float
    #: What had to be added to a diagonal to factorise it.
    jitter: float

    @property
    def centres(self) -> Rows: ...

    def corrections(self, cross: Tensor) -> Iterator[tuple[int, Tensor]]:
        """Each sign and R, from ``cross`` = k(x, centres), which each overwrites."""

    def updated(self, gp: GP, data: Sample) -> "Posterior":
        """For data that begin with these, and a model with the same hyperparameters."""


@dataclass(frozen=True)
class Predictive:
    """The distribution of a function: a whole process, or one additive term of its kernel.

    Without a posterior, it is the prior.
    """

    kernel: Kernel
    prior_mean: Mean
    posterior: Posterior | None = None

    @classmethod
    def of(cls, posterior: Posterior) -> "Predictive":
        return cls(posterior.gp.kernel, posterior.gp.mean, posterior)

    @torch.no_grad()
    def mean(self, x: Rows) -> Tensor:
        prior, posterior = means.evaluate(self.prior_mean, x), self.posterior
        if posterior is None:
            return prior.clone()
        (learned,) = expansions(self.kernel, x, posterior.centres, [posterior.weights])
        return prior + learned

    @torch.no_grad()
    def mean_and_variance(self, x: Rows) -> tuple[Tensor, Tensor]:
        mean, variance = means.evaluate(self.prior_mean, x).clone(), self.kernel.diagonal(x).clone()
        if (posterior := self.posterior) is not None:
            for rows, cross in self._bands(x, posterior.centres):
                mean[rows] += cross @ posterior.weights
                for sign, root in posterior.corrections(cross):
                    variance[rows] += sign * torch.linalg.vector_norm(root, dim=1).square()
        return mean, variance.clamp_min_(0)

    @torch.no_grad()
    def covariance(self, x: Rows) -> Tensor:
        n, posterior = len(x), self.posterior
        memory.require(
            8 * n * (2 * n + (0 if posterior is None else len(posterior.centres))),
            f"The covariance of {n:,} rows",
            "Ask for standard deviations, or for fewer rows.",
        )
        covariance = fill(zeros(n, n, x.device), self.kernel.bind(Pairs(x, x, "exact")))
        if posterior is not None:
            cross = zeros(n, len(posterior.centres), x.device)
            fill(cross, self.kernel.bind(Pairs(x, posterior.centres)))
            for sign, root in posterior.corrections(cross):
                covariance.addmm_(root, root.T, alpha=sign)
        covariance.diagonal().clamp_min_(0)
        return covariance

    @torch.no_grad()
    def draws(self, x: Rows, count: int, random: np.random.Generator) -> Tensor:
        covariance = self.covariance(x)
        root = torch.empty_like(covariance)
        # Smooth kernels are singular in float64, and rounding is relative to the prior variance.
        scale = self.kernel.diagonal(x).mean().item() or 1e-300
        cholesky_with_jitter(root, lambda: root.copy_(covariance), scale)
        normal = torch.from_numpy(random.standard_normal((len(x), count))).to(root.device)
        return self.mean(x)[:, None] + root.tril_() @ normal

    def _bands(self, x: Rows, centres: Rows) -> Iterator[tuple[slice, Tensor]]:
        """k(x, centres), some rows at a time, in one reused buffer."""
        height = min(len(x), max(512, _BAND_ENTRIES // len(centres)))
        buffer = zeros(height, len(centres), x.device)
        bands = list(spans(len(x), height))
        with progress.task("Predicting", len(bands)) as task:
            for rows in bands:
                block = self.kernel.bind(Pairs(take_rows(x, rows), centres))
                yield rows, fill(buffer[: rows.stop - rows.start], block)
                task.advance()
