"""Exact inference, in one n×n matrix.

With C = K + noise, r = y - mean and α = C⁻¹r, the log marginal likelihood is

    -½ (rᵀα + log|C| + n log 2π)

and its gradient in C is W / 2, for W = ααᵀ - C⁻¹. So autograd never sees the factorisation: W is
formed in place, and sent back through the modules one tile of the lower triangle at a time.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field

import torch
from torch import Tensor

from kernelbench import memory, progress
from kernelbench.kernels.roles import Learnable
from kernelbench.kernels.sample import Sample
from kernelbench.linalg import cholesky
from kernelbench.linalg.pairs import Pairs
from kernelbench.linalg.rows import Rows, as_tensor, take_rows
from kernelbench.linalg.tiles import fill, lower_tiles, zeros
from kernelbench.solvers.gp.inference import backward
from kernelbench.solvers.gp.means import MeanFit
from kernelbench.solvers.gp.model import GP

#: Up to this many rows, keeping the tiles' autograd graphs is cheaper than computing them twice.
_KEEP_GRAPH_ROWS = 1500
_CACHE_BYTES = 2**30


def require_memory(n: int, device: torch.device, copies: int = 1) -> None:
    memory.require(
        8 * n * (copies * n + 2000),
        f"An exact Gaussian process on {n:,} rows",
        "Set inducing=m for a sparse approximation. tune_rows=m makes an exact fit quicker, but "
        "not smaller.",
        free=torch.cuda.mem_get_info(device)[0] if device.type == "cuda" else None,
    )


class Exact:
    """Reuses its matrix for as long as it is given the same model and data."""

    def __init__(self) -> None:
        self._workspace: _Workspace | None = None

    def evidence(self, gp: GP, data: Sample) -> float:
        work = self._workspace_for(gp, data)
        block = gp.kernel.bind(work.pairs)
        kept = [block(*tile) for tile in work.tiles] if len(data) <= _KEEP_GRAPH_ROWS else None
        variances, columns = gp.likelihood.variances(data), work.mean_fit.columns()
        work.factorise(variances, kept)
        alpha, value, _ = _solve(work.matrix, work.mean_fit, columns)
        inverse = cholesky.invert_in_place(work.matrix)

        def gradient_in(rows: slice, columns: slice) -> Tensor:
            # An entry below the diagonal blocks stands for its mirror image too.
            tile = torch.addr(inverse[rows, columns], alpha[rows], alpha[columns], beta=-1)
            if rows.start == columns.start:
                tile[: tile.shape[1]] /= 2
            return tile

        values = [variances, columns[:, 0]]
        gradients = [(alpha.square() - inverse.diagonal()) / 2, -alpha]
        if kept and kept[0].requires_grad:
            values, gradients = values + kept, gradients + [gradient_in(*t) for t in work.tiles]
        backward(values, gradients)
        if not kept and gp.kernel.is_learnable:
            for tile in work.tiles:
                progress.checkpoint()
                backward([block(*tile)], [gradient_in(*tile)])
        return value

    @torch.no_grad()
    def condition(self, gp: GP, data: Sample) -> "ExactPosterior":
        work, self._workspace = self._workspace_for(gp, data), None
        jitter = work.factorise(gp.likelihood.variances(data))
        return _posterior(gp, data, work.matrix, jitter, work.mean_fit)

    def learnables(self) -> list[Learnable]:
        return []

    def _workspace_for(self, gp: GP, data: Sample) -> "_Workspace":
        work = self._workspace
        if work is None or work.gp is not gp or work.data is not data:
            work = self._workspace = None  # The old matrix goes before the new one comes.
            work = self._workspace = _Workspace(gp, data)
        return work


class _Workspace:
    def __init__(self, gp: GP, data: Sample) -> None:
        self.gp, self.data, self.mean_fit = gp, data, MeanFit(gp.mean, data)
        self.matrix = zeros(len(data), len(data), data.x.device)
        self.tiles = list(lower_tiles(len(data)))
        constant_parts = sum(not k.parts and not k.is_learnable for k in gp.kernel.walk())
        fits = 5 * constant_parts * len(data) ** 2 <= _CACHE_BYTES
        self.pairs = Pairs(data.x, data.x, cache={} if fits and constant_parts else None)

    @torch.no_grad()
    def factorise(self, variances: Tensor, kept: list[Tensor] | None = None) -> float:
        """Put C's Cholesky factor in ``matrix``, and return the jitter that it took."""

        def refill() -> None:
            if kept is None:
                block = self.gp.kernel.bind(self.pairs)
            for number, tile in enumerate(self.tiles):
                progress.checkpoint()
                self.matrix[tile] = block(*tile) if kept is None else kept[number]
            self.matrix.diagonal().add_(variances)

        return cholesky.cholesky_with_jitter(self.matrix, refill)


@torch.no_grad()
def _solve(factor: Tensor, mean_fit: MeanFit, columns: Tensor) -> tuple[Tensor, float, Tensor]:
    """α, the log marginal likelihood, and the mean's ``combination``."""
    solved = cholesky.solve(factor, columns)
    combination = mean_fit.combination(columns.T @ solved)
    alpha = solved @ combination
    misfit = (columns @ combination @ alpha / 2 + factor.diagonal().log().sum()).item()
    return alpha, -misfit - len(alpha) * math.log(2 * math.pi) / 2, combination


def _posterior(
    gp: GP, data: Sample, factor: Tensor, jitter: float, mean_fit: MeanFit
) -> "ExactPosterior":
    alpha, value, combination = _solve(factor, mean_fit, mean_fit.columns())
    mean_fit.keep(combination)
    return ExactPosterior(gp, data, alpha, value, jitter, factor)


@dataclass(eq=False)
class ExactPosterior:
    """The correction to the prior covariance is -aᵀa, for a = L⁻¹ k(centres, x) and LLᵀ = C."""

    gp: GP
    data: Sample
    weights: Tensor
    log_likelihood: float
    jitter: float
    _factor: Tensor | None = field(default=None, repr=False)

    @property
    def centres(self) -> Rows:
        return self.data.x

    @property
    def factor(self) -> Tensor:
        """L. A model that was loaded from a file computes it when it is first needed."""
        if self._factor is None:
            require_memory(len(self.data), self.weights.device)
            work = _Workspace(self.gp, self.data)
            work.factorise(self.gp.likelihood.variances(self.data) + self.jitter)
            self._factor = work.matrix
        return self._factor

    def corrections(self, cross: Tensor) -> Iterator[tuple[int, Tensor]]:
        yield -1, cholesky.whiten(self.factor, cross)

    @torch.no_grad()
    def updated(self, gp: GP, data: Sample) -> "ExactPosterior":
        """The factor is extended, not computed again."""
        old, device, kernel = len(self.data), data.x.device, gp.kernel
        require_memory(len(data), device)
        new = take_rows(data.x, slice(old, None))
        cross = fill(zeros(len(new), old, device), kernel.bind(Pairs(new, self.centres)))
        cholesky.whiten(self.factor, cross)
        corner = zeros(len(new), len(new), device)

        def refill() -> None:
            fill(corner, kernel.bind(Pairs(new, new))).addmm_(cross, cross.T, alpha=-1)
            corner.diagonal().add_(gp.likelihood.variances(data)[old:] + self.jitter)

        jitter = cholesky.cholesky_with_jitter(corner, refill, kernel.diagonal(new).mean().item())
        factor = zeros(len(data), len(data), device)
        factor[:old, :old], factor[old:, :old], factor[old:, old:] = self.factor, cross, corner
        return _posterior(gp, data, factor, self.jitter + jitter, MeanFit(gp.mean, data))

    @torch.no_grad()
    def leave_one_out(self) -> tuple[Tensor, Tensor]:
        """Each observation's mean and variance given the others. A linear mean is fitted again."""
        precision, basis = (
            cholesky.inverse_diagonal(self.factor),
            MeanFit(self.gp.mean, self.data).basis,
        )
        solved = cholesky.solve(self.factor, basis)
        taken_by_mean = (solved * torch.linalg.solve(basis.T @ solved, solved.T).T).sum(1)
        y = as_tensor(self.data.y).to(self.weights)
        return y - self.weights / (precision - taken_by_mean), 1 / precision
