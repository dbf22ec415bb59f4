"""Exact inference, in one n×n matrix.

With C = K + noise, r = y - mean and α = C⁻¹r, the log marginal likelihood is

    -½ (rᵀα + log|C| + n log 2π)

and its gradient in C is W / 2, for W = ααᵀ - C⁻¹. So autograd never sees the factorisation: W is
formed in place, and sent back through the modules one tile of a triangle at a time.

Integrating out a linear mean Hb adds -½ log|HᵀC⁻¹H|, and to W adds C⁻¹H (HᵀC⁻¹H)⁻¹ HᵀC⁻¹.
"""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

import torch
from torch import Tensor

from kernelbench import memory, progress
from kernelbench.kernels.gradients import Piece, TiledKernel, add_up, backward
from kernelbench.kernels.roles import Learnable
from kernelbench.kernels.sample import Sample
from kernelbench.linalg import blas, cholesky
from kernelbench.linalg.pairs import Pairs
from kernelbench.linalg.rows import Rows, as_tensor, take_rows
from kernelbench.linalg.tiles import fill, free_bytes, upper_tiles, zeros
from kernelbench.solvers.gp.means import MeanFit
from kernelbench.solvers.gp.model import GP
from kernelbench.solvers.gp.posterior import Factors, Predictive

#: Up to this many rows, keeping the kernel's tiles is cheaper than computing them twice.
_KEEP_TILES_ROWS = 1500


def require_memory(n: int, device: torch.device, copies: int = 1) -> None:
    memory.require(
        8 * n * (copies * n + 2000),
        f"An exact Gaussian process on {n:,} rows",
        "Set inducing=m for a sparse approximation. tune_rows=m makes an exact fit quicker, but "
        "not smaller.",
        free_bytes(device),
    )


class Exact:
    """Reuses its workspace for as long as it is given the same model and data.

    Parameters
    ----------
    integrate_mean : bool
        Whether the evidence integrates a linear mean's coefficients out, or takes the best.
    """

    leaves_out = True

    def __init__(self, integrate_mean: bool = False) -> None:
        self._integrate_mean = integrate_mean
        self._workspace: _Workspace | None = None

    def evidence(self, gp: GP, data: Sample) -> float:
        work = self._workspace_for(gp, data)
        columns, log_jacobian = work.mean_fit.targets()
        with torch.no_grad():
            work.factorise(differentiable=True)
            solved = _solve(work.factor, work.mean_fit, columns)
            value, outer = solved.log_likelihood + log_jacobian.item(), solved.alpha[:, None]
            if self._integrate_mean and columns.shape[1] > 1:
                volume, more = integrated_mean(solved.forms, solved.columns)
                value, outer = value + volume, torch.cat([outer, more], 1)
            in_variances = work.send_gradient(outer)
        work.likelihood.backward(data, in_variances)
        if columns.requires_grad:
            backward([columns[:, 0], log_jacobian], [-solved.alpha, log_jacobian.new_ones(())])
        return value

    @torch.no_grad()
    def condition(self, gp: GP, data: Sample) -> "ExactPosterior":
        work = self._workspace_for(gp, data)
        jitter = work.factorise(differentiable=False)
        return _posterior(gp, data, work.give_up_factor(), jitter, work.mean_fit)

    @torch.no_grad()
    def latent(self, gp: GP, data: Sample, same_kernel: bool) -> tuple[Tensor, Tensor]:
        work = self._workspace_for(gp, data)
        work.factorise(differentiable=False, keep=True, same_kernel=same_kernel)
        solved = cholesky.solve(work.factor, work.mean_fit.targets()[0])
        precision = cholesky.inverse_diagonal(work.factor, overwrite=True)
        return cavities(gp, data, work.mean_fit, solved, precision, self._integrate_mean)

    def learnables(self) -> list[Learnable]:
        return []

    def _workspace_for(self, gp: GP, data: Sample) -> "_Workspace":
        work = self._workspace
        if work is None or work.gp is not gp or work.data.x is not data.x:
            work = self._workspace = None  # The old matrix goes before the new one comes.
            work = self._workspace = _Workspace(gp, data)
        elif work.data is not data:
            work.data, work.mean_fit = data, work.mean_fit.for_target(data.y)
        return work


class _Workspace:
    """The upper triangle of ``matrix`` holds C, then its factor, then its inverse.

    Its transpose, ``factor``, is then the column-major lower triangle that LAPACK does best on.
    """

    def __init__(self, gp: GP, data: Sample) -> None:
        self.gp, self.data, self.likelihood = gp, data, gp.likelihood
        self.mean_fit = MeanFit(gp.mean, gp.warp, data)
        self._keeps_tiles = len(data) <= _KEEP_TILES_ROWS
        self._kernel = TiledKernel(gp.kernel, data.x, self._keeps_tiles)
        self._learns_kernel = gp.kernel.is_learnable
        self._tiles = upper_tiles(len(data), data.x.device.type == "cpu")
        self._kept: list[list[Piece]] = []
        self._views: list[Tensor] = []

    def factorise(
        self,
        differentiable: bool,
        jitter: float = 0.0,
        keep: bool = False,
        same_kernel: bool = False,
    ) -> float:
        """Returns the jitter that it took, beyond any that is given.

        With ``keep``, small tiles are kept for a later call that has the ``same_kernel``.
        """
        if not self._views:
            matrix = zeros(len(self.data), len(self.data), self.data.x.device)
            self.factor, self._diagonal = matrix.T, matrix.diagonal()
            self._views = [matrix[tile] for tile in self._tiles]
        if not same_kernel:
            self._kernel.refresh(differentiable)
        kept = self._kept if same_kernel else []
        variances = self.likelihood.variances(self.data)

        def refill() -> None:
            self._kept = []
            for number, (tile, view) in enumerate(zip(self._tiles, self._views, strict=True)):
                progress.checkpoint()
                add_up(pieces := kept[number] if kept else self._kernel.pieces(*tile), out=view)
                if (differentiable or keep) and self._keeps_tiles:
                    self._kept.append(pieces)
            self._diagonal.add_(variances + jitter if jitter else variances)

        return cholesky.cholesky_with_jitter(self.factor, refill)

    def send_gradient(self, outer: Tensor) -> Tensor:
        """Send W / 2 to the kernel, for W = outer outerᵀ - C⁻¹, and return its diagonal."""
        cholesky.invert_in_place(self.factor)
        in_variances = torch.linalg.vecdot(outer, outer).sub_(self._diagonal).div_(2)
        for number, (rows, columns) in enumerate(self._tiles if self._learns_kernel else ()):
            progress.checkpoint()
            # An entry above the diagonal stands for its mirror image too.
            gradient = self._views[number].clone(memory_format=torch.contiguous_format)
            blas.multiply_into(gradient, outer[rows], outer[columns].T, beta=-1)
            if rows.start == columns.start:
                gradient.triu_().diagonal().copy_(in_variances[rows])
            for piece in self._kept[number] if self._kept else self._kernel.pieces(rows, columns):
                piece.backward(gradient)
        self._kernel.finish()
        self._kept = []
        return in_variances

    def give_up_factor(self) -> Tensor:
        factor, self._views = self.factor, []
        del self.factor, self._diagonal
        return factor


class _Solved(NamedTuple):
    #: C⁻¹ columns, and columnsᵀ times that.
    columns: Tensor
    forms: Tensor
    combination: Tensor
    alpha: Tensor
    #: On the warped scale, at the mean's best coefficients.
    log_likelihood: float


def _solve(factor: Tensor, mean_fit: MeanFit, columns: Tensor) -> _Solved:
    solved = cholesky.solve(factor, columns)
    forms = columns.T @ solved
    combination = mean_fit.combination(forms)
    alpha = solved @ combination
    misfit = (columns @ combination @ alpha).item() / 2 + factor.diagonal().log().sum().item()
    value = -misfit - len(alpha) * math.log(2 * math.pi) / 2
    return _Solved(solved, forms, combination, alpha, value)


def integrated_mean(forms: Tensor, solved: Tensor) -> tuple[float, Tensor]:
    """What integrating the mean out adds to the evidence, and a root of what it adds to W.

    ``solved`` is C⁻¹ times the mean fit's columns, and is overwritten.
    """
    root = forms[1:, 1:].clone()
    if not cholesky.cholesky_in_place(root):
        raise cholesky.NotPositiveDefiniteError()
    return -math.fsum(map(math.log, root.diagonal().tolist())), cholesky.whiten(root, solved[:, 1:])


def cavities(
    gp: GP, data: Sample, mean_fit: MeanFit, solved: Tensor, precision: Tensor, integrate_mean: bool
) -> tuple[Tensor, Tensor]:
    """The mean and variance of f at each row given the others, from the diagonal of C⁻¹."""
    forms = mean_fit.targets()[0].T @ solved
    if integrate_mean:
        precision = precision - _taken_by_mean(solved[:, 1:], forms[1:, 1:])
    variance = 1 / precision
    mean = as_tensor(data.y).to(variance) - solved @ mean_fit.combination(forms) * variance
    return mean, torch.maximum(variance - gp.likelihood.variances(data), 1e-14 * variance)


def _taken_by_mean(solved: Tensor, precision: Tensor) -> Tensor:
    """The diagonal of C⁻¹H (HᵀC⁻¹H)⁻¹ HᵀC⁻¹."""
    return (solved * torch.linalg.solve(precision, solved.T).T).sum(1)


def _factors(factor: Tensor, mean_fit: MeanFit, solved: _Solved) -> Factors:
    return Factors(
        [(-1, cholesky.Triangle(factor))], mean_fit, solved.columns[:, 1:], solved.forms[1:, 1:]
    )


def _posterior(
    gp: GP, data: Sample, factor: Tensor, jitter: float, mean_fit: MeanFit
) -> "ExactPosterior":
    columns, log_jacobian = mean_fit.targets()
    solved = _solve(factor, mean_fit, columns)
    mean_fit.keep(solved.combination)
    value, factors = solved.log_likelihood + log_jacobian.item(), _factors(factor, mean_fit, solved)
    return ExactPosterior(gp.snapshot(), data, solved.alpha, value, jitter, factors)


@dataclass(eq=False)
class ExactPosterior:
    """Its centres are the training rows, its weights are α, and its one triangle is C's factor."""

    gp: GP
    data: Sample
    weights: Tensor
    log_likelihood: float
    jitter: float
    kept_factors: Factors | None = field(default=None, repr=False)
    predictive = Predictive

    @property
    def centres(self) -> Rows:
        return self.data.x

    @torch.no_grad()
    def factorise(self) -> Factors:
        require_memory(len(self.data), self.weights.device)
        work = _Workspace(self.gp, self.data)
        work.factorise(differentiable=False, jitter=self.jitter)
        solved = _solve(work.factor, work.mean_fit, work.mean_fit.targets()[0])
        return _factors(work.factor, work.mean_fit, solved)

    @torch.no_grad()
    def updated(self, gp: GP, data: Sample) -> "ExactPosterior":
        """The factor is extended, not computed again."""
        old, device, kernel = len(self.data), data.x.device, gp.kernel
        require_memory(len(data), device)
        old_factor = (self.kept_factors or self.factorise()).triangles[0][1].matrix
        new = take_rows(data.x, slice(old, None))
        cross = fill(zeros(len(new), old, device), kernel.bind(Pairs(new, self.centres)))
        cholesky.whiten(old_factor, cross)
        corner = zeros(len(new), len(new), device)

        def refill() -> None:
            blas.multiply_into(fill(corner, kernel.bind(Pairs(new, new))), cross, cross.T, -1, 1)
            corner.diagonal().add_(gp.likelihood.variances(data)[old:] + self.jitter)

        jitter = cholesky.cholesky_with_jitter(corner, refill, kernel.diagonal(new).mean().item())
        factor = zeros(len(data), len(data), device).T
        factor[:old, :old], factor[old:, :old], factor[old:, old:] = old_factor, cross, corner
        return _posterior(gp, data, factor, self.jitter + jitter, MeanFit(gp.mean, gp.warp, data))

    @torch.no_grad()
    def leave_one_out(self, factors: Factors, uncertain_mean: bool) -> tuple[Tensor, Tensor]:
        """Each warped observation's mean and variance given the others, with the mean refitted."""
        precision, solved = factors.triangles[0][1].inverse_diagonal(), factors.basis_weights
        taken_by_mean = _taken_by_mean(solved, factors.basis_precision)
        z, leverage = self.gp.warp(as_tensor(self.data.y).to(solved)), precision - taken_by_mean
        return z - self.weights / leverage, 1 / (leverage if uncertain_mean else precision)
