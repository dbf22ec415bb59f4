"""Means, variances, covariances and draws of a Gaussian process, computed in blocks."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from kernelbench import memory, progress
from kernelbench.kernels.base import Kernel, Pairs
from kernelbench.kernels.rows import Rows, fill, multiply, spans, take_rows, zeros
from kernelbench.solvers import linalg

_BAND_ENTRIES = 2**23


@dataclass(frozen=True)
class Posterior:
    """f(x) has mean ``constant + k(x, basis) @ weights``, and prior covariance less a correction.

    With a = L⁻¹ k(basis, x), the correction is aᵀa for an exact GP, where the basis is the training
    rows and LLᵀ = K + noise. A sparse GP has inducing rows as its basis, LLᵀ = K, and gives back
    ‖M⁻¹a‖² for their own uncertainty, where M is ``inner_factor``. A prior has no basis.
    """

    kernel: Kernel
    basis: Rows
    weights: Tensor
    constant: float
    factor: Tensor
    inner_factor: Tensor | None = None
    log_likelihood: float = 0.0
    jitter: float = 0.0

    @classmethod
    def prior(cls, kernel: Kernel, x: Rows) -> "Posterior":
        nothing = torch.zeros(0, x.shape[1], dtype=torch.float64, device=x.device)
        return cls(kernel, nothing, nothing[:, 0], 0.0, nothing[:, :0])

    @torch.no_grad()
    def mean(self, x: Rows) -> Tensor:
        if not len(self.basis):
            return self.weights.new_full((len(x),), self.constant)
        return (
            multiply(self.kernel.bind(Pairs(x, self.basis)), len(x), self.weights) + self.constant
        )

    @torch.no_grad()
    def mean_and_variance(self, x: Rows) -> tuple[Tensor, Tensor]:
        mean, variance = self.weights.new_empty(len(x)), self.kernel.diagonal(x).clone()
        for rows, cross in self._bands(x):
            mean[rows] = cross @ self.weights + self.constant
            for sign, root in self._roots(cross):
                variance[rows] += sign * torch.linalg.vector_norm(root, dim=1).square()
        return mean, variance.clamp_min_(0)

    @torch.no_grad()
    def covariance(self, x: Rows) -> Tensor:
        n = len(x)
        memory.require(
            8 * n * (2 * n + len(self.basis)),
            f"The covariance of {n:,} rows",
            "Ask for standard deviations, or for fewer rows.",
        )
        covariance = fill(zeros(n, n, x.device), self.kernel.bind(Pairs(x, x, "exact")))
        if len(self.basis):
            cross = zeros(n, len(self.basis), x.device)
            for sign, root in self._roots(fill(cross, self.kernel.bind(Pairs(x, self.basis)))):
                covariance.addmm_(root, root.T, alpha=sign)
        covariance.diagonal().clamp_min_(0)
        return covariance

    @torch.no_grad()
    def draws(self, x: Rows, count: int, random: np.random.Generator) -> Tensor:
        covariance = self.covariance(x)
        root = torch.empty_like(covariance)
        # Smooth kernels are singular in float64, and rounding is relative to the prior variance.
        scale = self.kernel.diagonal(x).mean().item() or 1e-300
        linalg.cholesky_with_jitter(root, lambda: root.copy_(covariance), scale)
        normal = torch.from_numpy(random.standard_normal((len(x), count))).to(root.device)
        return self.mean(x)[:, None] + root.tril_() @ normal

    def _bands(self, x: Rows) -> Iterator[tuple[slice, Tensor]]:
        """k(x, basis), some rows at a time, in one reused buffer."""
        height = min(len(x), max(512, _BAND_ENTRIES // len(self.basis)))
        buffer = zeros(height, len(self.basis), x.device)
        bands = list(spans(len(x), height))
        with progress.task("Predicting", len(bands)) as task:
            for rows in bands:
                block = self.kernel.bind(Pairs(take_rows(x, rows), self.basis))
                yield rows, fill(buffer[: rows.stop - rows.start], block)
                task.advance()

    def _roots(self, cross: Tensor) -> Iterator[tuple[int, Tensor]]:
        """Each R for which ±RRᵀ corrects the prior covariance. All overwrite ``cross``."""
        yield -1, linalg.whiten(self.factor, cross)
        if self.inner_factor is not None:
            yield 1, linalg.whiten(self.inner_factor, cross)
