"""The exact marginal likelihood and its gradient, in one n×n matrix.

With C = K + noise and α = C⁻¹(y - mean), the gradient is -½ Σ W ∘ dC for W = C⁻¹ - ααᵀ. So autograd
never sees the factorisation: W is formed in place, and sent back through the kernel module one tile
of the lower triangle at a time.
"""

import math

import torch
from torch import Tensor

from kernelbench import memory, progress
from kernelbench.kernels.base import Kernel, Pairs
from kernelbench.kernels.rows import fill, lower_tiles, zeros
from kernelbench.solvers import linalg
from kernelbench.solvers.gp.objective import backward
from kernelbench.solvers.gp.observations import Observations
from kernelbench.solvers.gp.posterior import Posterior

#: Up to this many rows, keeping the tiles' autograd graphs is cheaper than computing them twice.
_KEEP_GRAPH_ROWS = 1500
_MEMO_BYTES = 2**30


def require_memory(n: int, device: torch.device, copies: int = 1) -> None:
    memory.require(
        8 * n * (copies * n + 2000),
        f"An exact Gaussian process on {n:,} rows",
        "Set inducing=m for a sparse approximation. tune_rows=m makes an exact fit quicker, but "
        "not smaller.",
        free=torch.cuda.mem_get_info(device)[0] if device.type == "cuda" else None,
    )


class ExactLikelihood:
    """The log marginal likelihood of ``data`` at the kernel's current hyperparameters."""

    def __init__(self, kernel: Kernel, data: Observations) -> None:
        self.kernel, self.data = kernel, data
        self.parameters: list[Tensor] = []
        self._matrix = zeros(len(data), len(data), data.y.device)
        self._tiles = list(lower_tiles(len(data)))
        static = sum(not part.parts and not part.is_learnable for part in kernel.walk())
        self._memo: dict | None = {} if 5 * static * len(data) ** 2 <= _MEMO_BYTES else None

    def posterior(self, noise: float) -> Posterior:
        """Takes over the matrix, so this is the last call."""
        return self._condition(noise)

    def evaluate(self, noise: float) -> tuple[float, float]:
        """The value, and its slope in the log noise. The kernel's slopes are added to ``grad``."""
        learnable = self.kernel.is_learnable
        pairs = Pairs(self.data.x, self.data.x, memo=self._memo)
        block = self.kernel.bind(pairs)
        kept = None
        if len(self.data) <= _KEEP_GRAPH_ROWS:
            kept = [block(*tile) for tile in self._tiles]
        posterior = self._condition(noise, kept)
        inverse, alpha = linalg.invert_in_place(self._matrix), posterior.weights
        noise_slope = noise * (alpha @ alpha - inverse.trace()).item() / 2

        def slope(rows: slice, columns: slice) -> Tensor:
            # An entry below the diagonal blocks stands for its mirror image too.
            tile = torch.addr(inverse[rows, columns], alpha[rows], alpha[columns], beta=-1)
            if rows.start == columns.start:
                tile[: tile.shape[1]] /= 2
            return tile

        if learnable and kept:
            backward(kept, [slope(*tile) for tile in self._tiles])
        elif learnable:
            for tile in self._tiles:
                progress.checkpoint()
                backward([block(*tile)], [slope(*tile)])
        return posterior.log_likelihood, noise_slope

    @torch.no_grad()
    def _condition(self, noise: float, tiles: list[Tensor] | None = None) -> Posterior:
        x, matrix, variances = self.data.x, self._matrix, self.data.noise_variances(noise)

        def refill() -> None:
            block = None if tiles else self.kernel.bind(Pairs(x, x, memo=self._memo))
            for number, tile in enumerate(self._tiles):
                progress.checkpoint()
                matrix[tile] = block(*tile) if block else tiles[number]  # type: ignore[index]
            matrix.diagonal().add_(variances)

        jitter = linalg.cholesky_with_jitter(matrix, refill)
        return _posterior(self.kernel, self.data, matrix, jitter)


def _posterior(kernel: Kernel, data: Observations, factor: Tensor, jitter: float) -> Posterior:
    offset = data.offset
    centred = data.y - offset
    alpha, of_ones = linalg.solve(factor, torch.stack([centred, torch.ones_like(centred)], 1)).T
    # The generalised least squares mean maximises the likelihood, so it adds nothing to a gradient.
    mean = (alpha.sum() / of_ones.sum()).item() if data.constant_mean else 0.0
    alpha = alpha - mean * of_ones
    misfit = ((centred - mean) @ alpha / 2 + factor.diagonal().log().sum()).item()
    value = -misfit - len(data) * math.log(2 * math.pi) / 2
    return Posterior(kernel, data.x, alpha, offset + mean, factor, None, value, jitter)


@torch.no_grad()
def extended(posterior: Posterior, data: Observations, noise: float) -> Posterior:
    """Condition on ``data``, whose first rows are the posterior's own, by extending its factor."""
    old, kernel = len(posterior.basis), posterior.kernel
    require_memory(len(data), data.y.device)
    new = data.subset(slice(old, None))
    cross = zeros(len(new), old, data.y.device)
    linalg.whiten(posterior.factor, fill(cross, kernel.bind(Pairs(new.x, posterior.basis))))
    corner = zeros(len(new), len(new), data.y.device)

    def refill() -> None:
        fill(corner, kernel.bind(Pairs(new.x, new.x))).addmm_(cross, cross.T, alpha=-1)
        corner.diagonal().add_(new.noise_variances(noise) + posterior.jitter)

    jitter = linalg.cholesky_with_jitter(corner, refill, kernel.diagonal(new.x).mean().item())
    factor = zeros(len(data), len(data), data.y.device)
    factor[:old, :old], factor[old:, :old], factor[old:, old:] = posterior.factor, cross, corner
    return _posterior(kernel, data, factor, posterior.jitter + jitter)


@torch.no_grad()
def leave_one_out(posterior: Posterior, data: Observations) -> tuple[Tensor, Tensor]:
    """Each observation's mean and variance given the others; a constant mean is refitted."""
    precision = linalg.inverse_diagonal(posterior.factor)
    leverage = precision
    if data.constant_mean:
        of_ones = linalg.solve(posterior.factor, torch.ones_like(data.y)[:, None])[:, 0]
        leverage = precision - of_ones.square() / of_ones.sum()
    return data.y - posterior.weights / leverage, 1 / precision
