"""Titsias's (2009) variational bound and its gradient, in memory that does not grow with n.

With inducing rows u, noise Λ, LLᵀ = Kuu, A = L⁻¹ Kuf Λ^-½, B = I + AAᵀ and c = A Λ^-½ r:

    -2 bound = n log 2π + log|B| + log|Λ| + rᵀΛ⁻¹r - cᵀB⁻¹c + tr(Λ⁻¹Kff) - tr(AAᵀ)

One pass over the rows gathers these sums. A second sends the gradient in Kuf back to the modules.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from kernelbench import memory, progress
from kernelbench.kernels.base import Kernel
from kernelbench.kernels.gradients import backward
from kernelbench.kernels.learnable import LOG_RANGE
from kernelbench.kernels.roles import Learnable
from kernelbench.kernels.sample import Sample
from kernelbench.linalg import blas, cholesky
from kernelbench.linalg.pairs import Pairs
from kernelbench.linalg.rows import Rows, take_rows
from kernelbench.linalg.tiles import ALL, free_bytes, spans
from kernelbench.solvers.gp.means import MeanFit
from kernelbench.solvers.gp.model import GP
from kernelbench.solvers.gp.posterior import Factors, Predictive

#: Inducing rows may nearly coincide. The bound stays a bound with this on Kuu's diagonal.
_RELATIVE_JITTER = 1e-8
_BAND_ENTRIES = 2**21


def require_memory(m: int, device: torch.device, copies: int = 1) -> None:
    memory.require(8 * m * m * (12 + 2 * copies), f"inducing={m}", free=free_bytes(device))


def choose_inducing(x: Rows, count: int, random: np.random.Generator) -> Tensor:
    """Distinct rows at random."""
    candidates = torch.from_numpy(random.permutation(len(x))[: 4 * count]).to(x.device)
    _, first = np.unique(x[candidates].numpy(force=True), axis=0, return_index=True)
    return x[candidates[np.sort(first)[:count]]]


class _Sums(NamedTuple):
    """What the first pass finds. The triangles are the factors of Kuu and of B."""

    factors: Factors
    inner: Tensor
    weights: Tensor
    combination: Tensor
    bound: float
    jitter: float


class Sparse:
    """Inference through inducing rows, which are learned too if they are ``movable``."""

    leaves_out = False

    def __init__(self, inducing: Tensor, movable: bool) -> None:
        self._start = inducing
        self._moves = torch.nn.Parameter(torch.zeros_like(inducing), requires_grad=movable)
        # Each row affects 1/m of the data, so its steps grow as √m.
        self._step = inducing.std(0, correction=0) * 0.15 * math.sqrt(len(inducing))

    @property
    def inducing(self) -> Tensor:
        return self._start + self._step * self._moves if self._moves.requires_grad else self._start

    def learnables(self) -> list[Learnable]:
        moves = Learnable("inducing rows", self._moves, "inducing", 1.0, -LOG_RANGE, LOG_RANGE)
        return [moves] if self._moves.requires_grad else []

    def evidence(self, gp: GP, data: Sample) -> float:
        mean_fit, variances = MeanFit(gp.mean, gp.warp, data), gp.likelihood.variances(data)
        columns, log_jacobian = mean_fit.targets()
        sums = self._gather(gp, data, mean_fit, columns)
        weights, residual = sums.weights, columns @ sums.combination
        factor, inner_factor = (triangle.matrix for _, triangle in sums.factors.triangles)

        identity = torch.eye(len(weights), dtype=weights.dtype, device=weights.device)
        explained = identity - cholesky.mirrored(cholesky.invert_in_place(inner_factor))
        in_own = _between_inverses(factor, explained + identity - sums.inner)
        backward([self._own(gp.kernel)], [torch.addr(in_own, weights, -weights) / 2])

        cross_factor = _between_inverses(factor, explained)
        in_residual, in_variances = torch.empty_like(residual), torch.empty_like(residual)
        for rows in self._bands(data):
            progress.checkpoint()
            x = take_rows(data.x, rows)
            cross = gp.kernel.bind(Pairs(x, self.inducing))(ALL, ALL)
            prior_variances = gp.kernel.diagonal(x)
            with torch.no_grad():
                precision, values = 1 / variances[rows], cross.contiguous()
                errors = residual[rows] - values @ weights
                in_cross = blas.multiply_into(torch.empty_like(values), values, cross_factor)
                # What the inducing rows leave unknown of f at each row.
                uncertainty = prior_variances - torch.einsum("ij,ij->i", in_cross, values)
                in_cross.addr_(errors, weights).mul_(precision[:, None])
                in_residual[rows] = -precision * errors
                in_variances[rows] = precision * (precision * (errors**2 + uncertainty) - 1) / 2
            backward([cross, prior_variances], [in_cross, -precision / 2])
        gp.likelihood.backward(data, in_variances)
        backward([residual, log_jacobian], [in_residual, log_jacobian.new_ones(())])
        return sums.bound + log_jacobian.item()

    @torch.no_grad()
    def condition(self, gp: GP, data: Sample) -> "SparsePosterior":
        mean_fit = MeanFit(gp.mean, gp.warp, data)
        columns, log_jacobian = mean_fit.targets()
        sums = self._gather(gp, data, mean_fit, columns)
        mean_fit.keep(sums.combination)
        value = sums.bound + log_jacobian.item()
        return SparsePosterior(
            gp.snapshot(), data, sums.weights, value, sums.jitter, self.inducing, sums.factors
        )

    def latent(self, gp: GP, data: Sample, same_kernel: bool) -> tuple[Tensor, Tensor]:
        posterior = self.condition(gp, data)
        factors: Any = posterior.kept_factors
        predictive = Predictive(gp.kernel, gp.mean, posterior, lambda: factors)
        mean, variance = predictive.mean_and_variance(data.x)
        return mean, variance.clamp_min_(1e-300)

    def _bands(self, data: Sample) -> Iterator[slice]:
        return spans(len(data), _BAND_ENTRIES // len(self._start))

    def _own(self, kernel: Kernel) -> Tensor:
        inducing = self.inducing
        own = kernel.bind(Pairs(inducing, inducing, "exact"))(ALL, ALL)
        return own + torch.diag(_RELATIVE_JITTER * own.diagonal().mean().expand(len(own)))

    @torch.no_grad()
    def _gather(self, gp: GP, data: Sample, mean_fit: MeanFit, columns: Tensor) -> _Sums:
        kernel, inducing, variances = gp.kernel, self.inducing, gp.likelihood.variances(data)
        own, root_precision = self._own(kernel), variances.rsqrt()[:, None]
        factor = torch.empty_like(own)
        jitter = cholesky.cholesky_with_jitter(factor, lambda: factor.copy_(own))
        scaled = columns * root_precision
        inner, projected = torch.zeros_like(own), own.new_zeros(len(own), columns.shape[1])
        prior_variance = 0.0
        for rows in self._bands(data):
            progress.checkpoint()
            x = take_rows(data.x, rows)
            cross = (
                kernel.bind(Pairs(x, inducing))(ALL, ALL).mul_(root_precision[rows]).contiguous()
            )
            whitened = cholesky.whiten(factor, cross)
            for panel in spans(len(own), 256):
                below = slice(panel.start, None)
                blas.multiply_into(
                    inner[below, panel], whitened[:, below].T, whitened[:, panel], 1, 1
                )
            blas.multiply_into(projected, whitened.T, scaled[rows], 1, 1)
            prior_variance += (kernel.diagonal(x) / variances[rows]).sum().item()
        unexplained = prior_variance - inner.trace().item()
        cholesky.mirrored(inner).diagonal().add_(1)
        inner_factor = torch.empty_like(inner)
        cholesky.cholesky_with_jitter(inner_factor, lambda: inner_factor.copy_(inner))

        solved = cholesky.solve(inner_factor, projected)
        forms = scaled.T @ scaled - projected.T @ solved
        combination = mean_fit.combination(forms)
        log_determinant = 2 * inner_factor.diagonal().log().sum() + variances.log().sum()
        misfit = (combination @ forms @ combination + log_determinant).item() + unexplained
        bound = -(misfit + len(data) * math.log(2 * math.pi)) / 2
        weights = blas.solve_triangular(factor, solved, transposed=True)
        jitter += _RELATIVE_JITTER * own.diagonal().mean().item()
        factors = Factors(
            [(-1, cholesky.Triangle(factor)), (1, cholesky.Triangle(inner_factor))],
            mean_fit,
            weights[:, 1:],
            forms[1:, 1:],
        )
        return _Sums(factors, inner, weights @ combination, combination, bound, jitter)


def _between_inverses(factor: Tensor, middle: Tensor) -> Tensor:
    """L⁻ᵀ middle L⁻¹, in place."""
    blas.solve_triangular(factor, middle, transposed=True)
    return blas.solve_triangular(factor, middle.T, transposed=True).T


@dataclass(eq=False)
class SparsePosterior:
    """With a = L⁻¹ k(centres, x), knowing f at the inducing rows would take aᵀa from the prior
    covariance. Their own uncertainty gives back aᵀB⁻¹a.
    """

    gp: GP
    data: Sample
    weights: Tensor
    log_likelihood: float
    jitter: float
    centres: Tensor
    kept_factors: Factors | None = field(default=None, repr=False)
    predictive = Predictive

    def factorise(self) -> Factors:
        factors = self.updated(self.gp.snapshot(), self.data).kept_factors
        assert factors is not None
        return factors

    def updated(self, gp: GP, data: Sample) -> "SparsePosterior":
        return Sparse(self.centres, movable=False).condition(gp, data)
