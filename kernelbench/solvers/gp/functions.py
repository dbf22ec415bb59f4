"""Draws from the posterior that are functions: they can be evaluated anywhere, and again.

A draw g from the prior becomes one from the posterior by Matheron's rule (Wilson and others, 2020):

    f(x) = posterior mean(x) + g(x) - k(x, X) C⁻¹ (g(X) + noise)

Only g is approximate. Its covariance is exact over all draws, but each is a finite sum of random
functions, and so is not quite Gaussian.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from kernelbench import progress
from kernelbench.kernels.base import Kernel
from kernelbench.kernels.random_functions import RandomFunctions, standard_normal
from kernelbench.linalg.pairs import expansions
from kernelbench.linalg.rows import Rows, take_rows
from kernelbench.linalg.tiles import spans
from kernelbench.solvers.gp import means
from kernelbench.solvers.gp.posterior import Factors, Posterior

#: So many random functions make each term of a draw, and so many draws share the same ones.
_FUNCTIONS, _SHARING = 1024, 16
#: Their values at this many rows stay in the processor's cache.
_TILE_ROWS = 64

#: From rows to values of shape (n_rows, n_draws).
Functions = Callable[[Rows], Tensor]


@dataclass(frozen=True)
class PriorDraws:
    """Each part is some functions, the draws that they serve, and their weights in those."""

    parts: list[tuple[RandomFunctions, slice, Tensor]]
    count: int

    @classmethod
    def of(cls, kernel: Kernel, x: Rows, count: int, random: np.random.Generator) -> "PriorDraws":
        row = take_rows(x, slice(1))
        parts: list[Any] = []
        for term in kernel.terms():
            if (features := term.features(row)) is not None:  # A linear term is drawn exactly.
                weights = standard_normal((features.shape[1], count), x.device, random)
                parts.append((term.features, slice(None), weights))
                continue
            for draws in spans(count, _SHARING):
                weights = standard_normal((_FUNCTIONS, draws.stop - draws.start), x.device, random)
                functions = term.random_functions(row, _FUNCTIONS, random)
                parts.append((functions, draws, weights / math.sqrt(_FUNCTIONS)))
        return cls(parts, count)

    def __call__(self, x: Rows) -> Tensor:
        values = torch.zeros(len(x), self.count, dtype=torch.float64, device=x.device)
        for functions, draws, weights in self.parts:
            height = _TILE_ROWS * _FUNCTIONS // len(weights) if x.device.type == "cpu" else 2**14
            for rows in spans(len(x), max(height, _TILE_ROWS)):
                progress.checkpoint()
                values[rows, draws].addmm_(functions(take_rows(x, rows))[:], weights)
        return values


@torch.no_grad()
def posterior_draws(
    posterior: Posterior,
    factors: Factors,
    uncertain_mean: bool,
    count: int,
    random: np.random.Generator,
) -> Functions:
    """On the warped scale."""
    gp, centres = posterior.gp, posterior.centres
    prior = PriorDraws.of(gp.kernel, centres, count, random)
    first, *others = (triangle for _, triangle in factors.triangles)
    seen, normal = prior(centres), standard_normal((len(centres), count), centres.device, random)
    if others:  # At inducing rows f has no noise, but a spread of its own.
        spread = torch.linalg.solve_triangular(others[0].matrix.T, normal, upper=True)
        seen -= first.matrix.tril() @ spread
    else:
        noise = gp.likelihood.variances(posterior.data) + posterior.jitter
        seen += noise.sqrt()[:, None] * normal
    weights, shifts = posterior.weights[:, None] - first.solve(seen), None
    if uncertain_mean and len(precision := factors.basis_precision):
        normal = standard_normal((len(precision), count), centres.device, random)
        shifts = torch.linalg.solve_triangular(
            torch.linalg.cholesky(precision).T, normal, upper=True
        )
        weights -= factors.basis_weights @ shifts
    mean_fit = factors.mean_fit

    @torch.no_grad()
    def evaluate(x: Rows) -> Tensor:
        values = prior(x).add_(next(expansions(gp.kernel, x, centres, [weights])))
        values += means.evaluate(gp.mean, x)[:, None]
        return values if shifts is None else values.addmm_(mean_fit.basis_at(x), shifts)

    return evaluate
