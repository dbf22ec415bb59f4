"""Titsias's (2009) variational bound and its gradient, in memory that does not grow with n.

With inducing rows u, noise Λ, LLᵀ = Kuu, A = L⁻¹ Kuf Λ^-½, B = I + AAᵀ and c = A Λ^-½ r:

    -2 bound = n log 2π + log|B| + log|Λ| + rᵀΛ⁻¹r - cᵀB⁻¹c + tr(Λ⁻¹Kff) - tr(AAᵀ)

One pass over the rows gathers these sums. A second sends the slope in Kuf back through the kernel.
"""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from kernelbench import progress
from kernelbench.kernels.base import Kernel, Pairs
from kernelbench.kernels.rows import ALL, Rows, spans, take_rows
from kernelbench.solvers import linalg
from kernelbench.solvers.gp.objective import backward
from kernelbench.solvers.gp.observations import Observations
from kernelbench.solvers.gp.posterior import Posterior

#: Inducing rows may nearly coincide. The bound stays a bound with this on Kuu's diagonal.
_RELATIVE_JITTER = 1e-8
_BAND_ENTRIES = 2**21


def choose_inducing(x: Rows, count: int, random: np.random.Generator) -> Rows:
    """Distinct rows at random."""
    candidates = torch.from_numpy(random.permutation(len(x))[: 4 * count]).to(x.device)
    _, first = np.unique(x[candidates].numpy(force=True), axis=0, return_index=True)
    return x[candidates[np.sort(first)[:count]]]


class _Sums(NamedTuple):
    posterior: Posterior
    inner: Tensor
    unexplained: float


class SparseLikelihood:
    """A lower bound on the log marginal likelihood. Inducing rows move if the kernel allows it."""

    def __init__(self, kernel: Kernel, data: Observations, inducing: Rows, movable: bool) -> None:
        self.kernel, self.data, self._start = kernel, data, inducing
        self._bands = list(spans(len(data), _BAND_ENTRIES // len(inducing)))
        self.parameters: list[Tensor] = []
        if movable and isinstance(inducing, Tensor):
            self.parameters.append(torch.zeros_like(inducing, requires_grad=True))
            # Each row affects 1/m of the data, so its steps grow as √m.
            self._step = inducing.std(0, correction=0) * 0.15 * math.sqrt(len(inducing))

    def inducing(self) -> Rows:
        if self.parameters and isinstance(self._start, Tensor):
            return self._start + self._step * self.parameters[0]
        return self._start

    @torch.no_grad()
    def posterior(self, noise: float) -> Posterior:
        return self._gather(noise).posterior

    def evaluate(self, noise: float) -> tuple[float, float]:
        """The value, and its slope in the log noise. Other slopes are added to ``grad``."""
        data, kernel = self.data, self.kernel
        posterior, inner, unexplained = self._gather(noise)
        assert posterior.inner_factor is not None
        weights, variances = posterior.weights, data.noise_variances(noise)
        identity = torch.eye(len(inner), dtype=inner.dtype, device=inner.device)
        explained = identity - linalg.invert_in_place(posterior.inner_factor)
        root = linalg.whiten(posterior.factor, identity.clone())  # L⁻ᵀ
        cross_slope = root @ explained @ root.T
        own_slope = (
            torch.addr(root @ (explained + identity - inner) @ root.T, weights, -weights) / 2
        )
        backward([self._own()], [own_slope])
        misfit = 0.0
        for rows in self._bands:
            progress.checkpoint()
            x, precision = take_rows(data.x, rows), 1 / variances[rows]
            cross = kernel.bind(Pairs(x, self.inducing()))(ALL, ALL)
            with torch.no_grad():
                errors = data.y[rows] - posterior.constant - cross @ weights
                slope = (cross @ cross_slope).addr_(errors, weights).mul_(precision[:, None])
                misfit += (errors.square() @ precision).item()
            backward([cross, kernel.diagonal(x)], [slope, -precision / 2])
        noise_slope = (explained.trace().item() + misfit + unexplained - len(data)) / 2
        return posterior.log_likelihood, noise_slope

    def _own(self) -> Tensor:
        inducing = self.inducing()
        own = self.kernel.bind(Pairs(inducing, inducing, "exact"))(ALL, ALL)
        return own + torch.diag(_RELATIVE_JITTER * own.diagonal().mean().expand(len(own)))

    @torch.no_grad()
    def _gather(self, noise: float) -> _Sums:
        data, kernel, inducing = self.data, self.kernel, self.inducing()
        variances, own, offset = data.noise_variances(noise), self._own(), data.offset
        factor = torch.empty_like(own)
        jitter = linalg.cholesky_with_jitter(factor, lambda: factor.copy_(own))
        # The target and the constant, both divided by the noise's standard deviation.
        scaled = (
            torch.stack([data.y - offset, torch.ones_like(data.y)], 1) / variances.sqrt()[:, None]
        )
        inner, projected = torch.zeros_like(own), own.new_zeros(len(own), 2)
        prior_variance = 0.0
        for rows in self._bands:
            progress.checkpoint()
            x = take_rows(data.x, rows)
            cross = kernel.bind(Pairs(x, inducing))(ALL, ALL).mul_(scaled[rows, 1:])
            whitened = linalg.whiten(factor, cross)
            for panel in spans(len(own), 256):
                below = slice(panel.start, None)
                inner[below, panel].addmm_(whitened[:, below].T, whitened[:, panel])
            projected.addmm_(whitened.T, scaled[rows])
            prior_variance += (kernel.diagonal(x) / variances[rows]).sum().item()
        unexplained = prior_variance - inner.trace().item()
        inner = inner.tril() + inner.tril(-1).T
        inner.diagonal().add_(1)
        inner_factor = torch.empty_like(inner)
        linalg.cholesky_with_jitter(inner_factor, lambda: inner_factor.copy_(inner))

        solved = linalg.solve(inner_factor, projected)
        forms = scaled.T @ scaled - projected.T @ solved
        mean = (forms[0, 1] / forms[1, 1]).item() if data.constant_mean else 0.0
        combination = own.new_tensor([1.0, -mean])
        log_determinant = 2 * inner_factor.diagonal().log().sum() + variances.log().sum()
        misfit = (combination @ forms @ combination + log_determinant).item() + unexplained
        value = -(misfit + len(data) * math.log(2 * math.pi)) / 2
        weights = torch.linalg.solve_triangular(factor.T, solved, upper=True) @ combination
        jitter += _RELATIVE_JITTER * own.diagonal().mean().item()
        posterior = Posterior(
            kernel, inducing, weights, offset + mean, factor, inner_factor, value, jitter
        )
        return _Sums(posterior, inner, unexplained)
