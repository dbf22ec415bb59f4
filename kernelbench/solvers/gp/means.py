"""Prior means, and their fit by generalised least squares.

A mean that is linear in its parameters is Hb for some basis H. With C the covariance of y, the b
that maximises the likelihood solves (HᵀC⁻¹H) b = HᵀC⁻¹y. It is found anew at each evaluation, and
being a maximum it adds nothing to the gradient. Any other mean is left to the optimiser.
"""

import copy
from collections.abc import Callable

import numpy as np
import torch
from gpytorch.means import ConstantMean, LinearMean, Mean, ZeroMean
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import Parameter

from kernelbench.kernels.sample import Sample
from kernelbench.linalg.rows import Rows, as_tensor
from kernelbench.linalg.tiles import TILE_ENTRIES, spans

NAMES = ("constant", "linear", "zero")


class _LinearFromZero(LinearMean):
    """GPyTorch's constructor draws its weights from torch's global random state."""

    def __init__(self, n_columns: int) -> None:
        Mean.__init__(self)
        self.weights, self.bias = Parameter(torch.zeros(n_columns, 1)), Parameter(torch.zeros(1))


def named(name: str, n_columns: int) -> Mean:
    if name == "linear":
        return _LinearFromZero(n_columns).double()
    return ConstantMean().double() if name == "constant" else ZeroMean()


def name_of(mean: Mean) -> str | None:
    """The name under which ``named`` makes such a mean, if it does."""
    names = {ConstantMean: "constant", _LinearFromZero: "linear", ZeroMean: "zero"}
    is_plain = not any(mean.children()) and all(raw.requires_grad for raw in mean.parameters())
    return names.get(type(mean)) if is_plain else None


def constant_value(mean: Mean) -> float | None:
    """None unless the mean is the same everywhere."""
    if type(mean) is ConstantMean:
        return mean.constant.item()
    return 0.0 if type(mean) is ZeroMean else None


def evaluate(mean: Mean, x: Rows) -> Tensor:
    """The mean at each row. Sparse rows are made dense a few at a time, and only if they matter."""
    if isinstance(x, Tensor):
        values = mean(x)
    elif constant_value(mean) is not None:
        values = mean(torch.empty(len(x), 0, dtype=torch.float64))
    else:
        values = torch.cat([mean(x[rows]) for rows in spans(len(x), TILE_ENTRIES // x.shape[1])])
    if values.shape not in ((len(x),), (len(x), 1)):
        raise ValueError(
            f"The mean must give one value a row, but for {len(x)} rows it gives shape "
            f"{tuple(values.shape)}"
        )
    return values.reshape(len(x))


class MeanFit:
    """A mean on the training rows.

    Attributes
    ----------
    parameters : list of Parameter
        Those that least squares finds: all that are not held, or else none.
    basis : Tensor of shape (n_rows, rank)
        Orthonormal columns that span what those parameters can add to the mean.
    """

    @torch.no_grad()
    def __init__(self, mean: Mean, data: Sample) -> None:
        self._mean, self._x, self._y = mean, data.x, as_tensor(data.y).to(data.x.device)
        self.parameters = _unheld(mean)
        self.basis = self._y.new_empty(len(data), 0)
        if not self.parameters:
            return
        probe, size = copy.deepcopy(mean), sum(raw.numel() for raw in self.parameters)

        def at(values: NDArray) -> Tensor:
            _assign(_unheld(probe), torch.from_numpy(values))
            return evaluate(probe, data.x).clone()

        offset = at(np.zeros(size))
        if any(mean.named_priors()) or any(mean.named_constraints()) or not _adds(at, offset, size):
            self.parameters = []
            return
        functions = [at(np.eye(1, size, j)[0]) - offset for j in range(size)]
        self.basis, self._to_parameters = _orthonormal(torch.stack(functions, 1))
        # Ordinary least squares goes first, so that a large mean costs no digits.
        self._ordinary = self.basis.T @ (self._y - offset)
        residual = self._y - offset - self.basis @ self._ordinary
        self._columns = torch.column_stack([residual, self.basis])

    def columns(self) -> Tensor:
        """The target less a first guess at the mean, and then ``basis``."""
        if self.parameters:
            return self._columns
        return (self._y - evaluate(self._mean, self._x))[:, None]

    def combination(self, forms: Tensor) -> Tensor:
        """From ``columnsᵀ C⁻¹ columns``, the c for which ``columns @ c`` is the best residual."""
        if len(forms) <= 2:
            return torch.cat([forms.new_ones(1), -forms[1:, 0] / forms.diagonal()[1:]])
        return torch.cat([forms.new_ones(1), -torch.linalg.solve(forms[1:, 1:], forms[1:, 0])])

    def keep(self, combination: Tensor) -> None:
        """Set the mean's parameters to those that ``combination`` stands for."""
        if self.parameters:
            _assign(self.parameters, self._to_parameters @ (self._ordinary - combination[1:]))

    @torch.no_grad()
    def unexplained_variance(self) -> float:
        """The mean square that is left for the kernel and the noise. It is never 0."""
        left, whole = self.columns()[:, 0].square().mean().item(), self._y.square().mean().item()
        return left if left > 1e-30 * len(self._y) * whole else whole or 1.0


def _unheld(mean: Mean) -> list[Parameter]:
    return [raw for raw in mean.parameters() if raw.requires_grad]


def _assign(parameters: list[Parameter], values: Tensor) -> None:
    pieces = values.split([raw.numel() for raw in parameters])
    for raw, piece in zip(parameters, pieces, strict=True):
        raw.data = piece.view_as(raw).to(raw, copy=True)


def _adds(at: Callable[[NDArray], Tensor], at_zero: Tensor, size: int) -> bool:
    """Whether the effects of two random sets of parameters add up, as in a linear model."""
    a, b = np.random.default_rng(0).normal(size=(2, size))
    terms = torch.stack([at(a), at(b), -at(a + b), -at_zero])
    errors = terms.sum(0).abs()
    return bool(errors.isfinite().all() and (errors <= 1e-12 * terms.abs().max()).all())


def _orthonormal(functions: Tensor) -> tuple[Tensor, Tensor]:
    """An orthonormal basis Q of the columns' span, and T with ``functions @ T = Q``.

    Columns are centred, if one is constant, and scaled. Their origin and units then cannot affect
    which of several equally good fits is chosen, nor cost digits.
    """
    transform = torch.eye(functions.shape[1], dtype=torch.float64, device=functions.device)
    (constant,) = torch.nonzero((functions == functions[0]).all(0) & (functions[0] != 0)).T
    if len(constant):
        intercept = constant[-1]
        centres = functions[0] + (functions - functions[0]).mean(0)
        centres[intercept] = 0
        transform[intercept] -= centres / functions[0, intercept]
        functions = functions - centres
    norms = torch.linalg.vector_norm(functions, dim=0)
    scales = torch.where(norms > 0, 1 / norms, 0)
    left, sizes, right = torch.linalg.svd(functions * scales, full_matrices=False)
    kept = sizes > 1e-10 * sizes[0]
    return left[:, kept], transform * scales @ right[kept].T / sizes[kept]
