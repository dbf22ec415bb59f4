"""Means, variances, covariances and draws for one set of hyperparameters, on the warped scale."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import torch
from gpytorch.means import Mean
from torch import Tensor

from kernelbench import memory, progress
from kernelbench.kernels.base import Kernel
from kernelbench.kernels.random_functions import standard_normal
from kernelbench.kernels.sample import Sample
from kernelbench.linalg import blas, cholesky
from kernelbench.linalg.pairs import Pairs, expansions
from kernelbench.linalg.rows import Rows, take_rows
from kernelbench.linalg.tiles import fill, free_bytes, spans, zeros
from kernelbench.solvers.gp import means
from kernelbench.solvers.gp.means import MeanFit
from kernelbench.solvers.gp.model import GP

_BAND_ENTRIES = 2**23


@dataclass(eq=False)
class Factors:
    """What a posterior needs for its spread, and not for its mean."""

    #: Each triangle L, and a sign. In turn, a ← L⁻¹a from a = k(centres, x), and ±aᵀa is added to
    #: the prior covariance.
    triangles: list[tuple[int, cholesky.Triangle]]
    mean_fit: MeanFit
    #: The posterior's ``weights`` if each column of the mean's basis H were the target.
    basis_weights: Tensor
    #: HᵀC⁻¹H, the precision of the mean's coefficients.
    basis_precision: Tensor


class Posterior(Protocol):
    """A model conditioned on data. Its mean is ``gp.mean(x) + k(x, centres) @ weights``."""

    gp: GP
    data: Sample
    log_likelihood: float
    #: What had to be added to a diagonal to factorise it.
    jitter: float
    #: None until they are needed, in a model that was loaded from a file.
    kept_factors: Factors | None

    @property
    def predictive(self) -> type["Predictive"]: ...

    @property
    def weights(self) -> Tensor: ...

    @property
    def centres(self) -> Rows: ...

    def factorise(self) -> Factors: ...

    def updated(self, gp: GP, data: Sample) -> "Posterior":
        """For data that begin with these, and a model with the same hyperparameters."""


@dataclass(frozen=True)
class Predictive:
    """The normal distribution of a function: a whole process, or one additive term of its kernel.

    Attributes
    ----------
    prior_mean : Mean or None
        None for a term.
    posterior : Posterior, optional
        Without one, this is the prior.
    factors : callable, optional
        Gives the posterior's factors.
    uncertain_mean : bool
        Whether a linear mean's coefficients are integrated out, or count as known.
    term : int, optional
        The position of ``kernel`` among the terms of the posterior's, if it is one.
    """

    kernel: Kernel
    prior_mean: Mean | None
    posterior: Posterior | None = None
    factors: Callable[[], Factors] | None = None
    uncertain_mean: bool = False
    term: int | None = None

    @torch.no_grad()
    def mean(self, x: Rows) -> Tensor:
        mean, posterior = self._prior_mean(x), self.posterior
        if posterior is not None:
            mean += next(expansions(self.kernel, x, posterior.centres, [posterior.weights]))
        return mean

    @torch.no_grad()
    def mean_and_variance(self, x: Rows) -> tuple[Tensor, Tensor]:
        mean, variance = self._prior_mean(x), self.kernel.diagonal(x).clone()
        if self.posterior is not None and self.factors is not None:
            factors = self.factors()
            for rows, cross in self._bands(x, self.posterior.centres):
                mean[rows] += cross @ self.posterior.weights
                for sign, root in self.corrections(factors, take_rows(x, rows), cross):
                    variance[rows] += sign * torch.linalg.vector_norm(root, dim=1).square()
        return mean, variance.clamp_min_(0)

    @torch.no_grad()
    def covariance(self, x: Rows) -> Tensor:
        n, posterior = len(x), self.posterior
        self._require_memory(x, 0 if posterior is None else len(posterior.centres))
        covariance = fill(zeros(n, n, x.device), self.kernel.bind(Pairs(x, x, "exact")))
        if posterior is not None and self.factors is not None:
            cross = zeros(n, len(posterior.centres), x.device)
            fill(cross, self.kernel.bind(Pairs(x, posterior.centres)))
            for sign, root in self.corrections(self.factors(), x, cross):
                blas.multiply_into(covariance, root, root.T, sign, 1)
        covariance.diagonal().clamp_min_(0)
        return covariance

    @torch.no_grad()
    def draws(self, x: Rows, count: int, random: np.random.Generator) -> Tensor:
        covariance = self.covariance(x)
        root = torch.empty_like(covariance)
        # Smooth kernels are singular in float64, and rounding is relative to the prior variance.
        scale = self.kernel.diagonal(x).mean().item() or 1e-300
        cholesky.cholesky_with_jitter(root, lambda: root.copy_(covariance), scale)
        normal = standard_normal((len(x), count), root.device, random)
        return blas.multiply_into(
            self.mean(x)[:, None].repeat(1, count), root.tril_(), normal, 1, 1
        )

    def corrections(
        self, factors: Factors, x: Rows, cross: Tensor, basis: Tensor | None = None
    ) -> Iterator[tuple[int, Tensor]]:
        """Each R for which ±RRᵀ corrects the prior covariance. ``cross`` is overwritten.

        ``basis`` takes the place of the mean's basis at x.
        """
        if self.uncertain_mean and len(factors.basis_precision):
            yield 1, self._mean_correction(factors, x, cross @ factors.basis_weights, basis)
        for sign, triangle in factors.triangles:
            yield sign, triangle.whiten(cross)

    def _require_memory(self, x: Rows, n_centres: int) -> None:
        memory.require(
            8 * len(x) * (3 * len(x) + n_centres),
            f"The covariance of {len(x):,} rows",
            "Ask for standard deviations, or for fewer rows.",
            free_bytes(x.device),
        )

    def _prior_mean(self, x: Rows) -> Tensor:
        if self.prior_mean is None:
            return torch.zeros(len(x), dtype=torch.float64, device=x.device)
        return means.evaluate(self.prior_mean, x).clone()

    def _mean_correction(
        self, factors: Factors, x: Rows, explained: Tensor, basis: Tensor | None = None
    ) -> Tensor:
        """From the part of the mean's basis at x that the kernel accounts for."""
        unexplained = -explained.contiguous()
        if self.prior_mean is not None:
            unexplained += factors.mean_fit.basis_at(x) if basis is None else basis
        return cholesky.whiten(torch.linalg.cholesky(factors.basis_precision), unexplained)

    def _bands(self, x: Rows, centres: Rows) -> Iterator[tuple[slice, Tensor]]:
        """k(x, centres), some rows at a time, in one reused buffer."""
        wanted = max(512, _BAND_ENTRIES // len(centres))
        height = min(len(x), wanted, 1 + 4 * _BAND_ENTRIES // len(centres))
        buffer = zeros(height, len(centres), x.device)
        bands = list(spans(len(x), height))
        with progress.task("Predicting", len(bands)) as task:
            for rows in bands:
                block = self.kernel.bind(Pairs(take_rows(x, rows), centres))
                yield rows, fill(buffer[: rows.stop - rows.start], block)
                task.advance()
