"""Prior means, and their fit by generalised least squares.

A mean that is linear in its parameters is Hb for some basis H. With C the covariance of y, the b
that maximises the likelihood solves (HᵀC⁻¹H) b = HᵀC⁻¹y. It is found anew at each evaluation, and
being a maximum it adds nothing to the gradient. Any other mean is left to the optimiser.
"""

import copy
import math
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
from kernelbench.solvers.gp.warps import Warp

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
    is_plain = not mean._modules and all(raw.requires_grad for raw in mean.parameters())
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
    """A mean on the training rows, and the warped target that it is fitted to.

    Attributes
    ----------
    parameters : list of Parameter
        Those that least squares finds: all that are not held, or else none.
    basis : Tensor of shape (n_rows, rank)
        Orthonormal columns that span what those parameters can add to the mean.
    """

    @torch.no_grad()
    def __init__(self, mean: Mean, warp: Warp, data: Sample) -> None:
        self._mean, self._warp, self._x = mean, warp, data.x
        self._y = as_tensor(data.y).to(data.x.device)
        self.parameters, self.basis = _unheld(mean), self._y.new_empty(len(data), 0)
        self._is_constant = name_of(mean) == "constant"
        self._offset: Tensor | float = 0.0
        if self._is_constant:
            self._to_parameters = self._y.new_full((1, 1), len(data) ** -0.5)
            self.basis = self._to_parameters.expand(len(data), 1)
        elif self.parameters and _is_linear(mean, data.x):
            self._offset, functions = _functions(mean, data.x)
            self.basis, self._to_parameters = _orthonormal(functions)
        else:
            self.parameters = []
        changes = warp.learnables() or (_unheld(mean) and not self.parameters)
        self._fixed = None if changes else self._compute()

    @torch.no_grad()
    def for_target(self, y: NDArray) -> "MeanFit":
        """The same basis, for another target."""
        twin = copy.copy(self)
        twin._y = as_tensor(y).to(self._y)
        twin._fixed = twin._compute() if self._fixed else None
        return twin

    def targets(self) -> tuple[Tensor, Tensor]:
        """Columns to solve for, and the log Jacobian of the warp.

        The first column is the warped target less a first guess at the mean, and then comes
        ``basis``. Both results follow any parameters that are left to the optimiser.
        """
        return self._fixed or self._compute()

    def _compute(self) -> tuple[Tensor, Tensor]:
        z, log_jacobian = self._warp(self._y), self._warp.log_derivative(self._y).sum()
        if not self.parameters:
            return (z - evaluate(self._mean, self._x))[:, None], log_jacobian
        # Ordinary least squares goes first, so that a large mean costs no digits.
        self._ordinary = self.basis.T @ (z.detach() - self._offset)
        residual = z - self._offset - self.basis @ self._ordinary
        return torch.column_stack([residual, self.basis]), log_jacobian

    def combination(self, forms: Tensor) -> Tensor:
        """From ``columnsᵀ C⁻¹ columns``, the c for which ``columns @ c`` is the best residual."""
        if len(forms) <= 2:  # The usual case, in which a solver would cost more than the rest.
            return forms.new_tensor([1.0, *(-b / (a or math.nan) for b, a in forms.tolist()[1:])])
        return torch.cat([forms.new_ones(1), -torch.linalg.solve(forms[1:, 1:], forms[1:, 0])])

    def keep(self, combination: Tensor) -> None:
        """Set the mean's parameters to those that ``combination`` stands for."""
        if self.parameters:
            _assign(self.parameters, self._to_parameters @ (self._ordinary - combination[1:]))

    def basis_at(self, x: Rows) -> Tensor:
        if self._is_constant:
            return self._to_parameters.expand(len(x), 1)
        return _functions(self._mean, x)[1] @ self._to_parameters

    @torch.no_grad()
    def variances(self) -> tuple[float, float]:
        """The scale of what the kernel must explain, and that of the noise. Neither is 0."""
        z = self._warp(self._y)
        left, whole = self.targets()[0][:, 0].square().mean().item(), z.square().mean().item()
        signal = left if left > 1e-30 * len(z) * whole else whole or 1.0
        # A mean that is held far from the data is no reason to expect more noise.
        return signal, min((z - z[0]).var(correction=0).item() or signal, signal)


def _unheld(mean: Mean) -> list[Parameter]:
    return [raw for raw in mean.parameters() if raw.requires_grad]


def _assign(parameters: list[Parameter], values: Tensor) -> None:
    pieces = values.split([raw.numel() for raw in parameters])
    for raw, piece in zip(parameters, pieces, strict=True):
        raw.data = piece.view_as(raw).to(raw, copy=True)


def _of_parameters(mean: Mean, x: Rows) -> tuple[Callable[[NDArray], Tensor], int]:
    """The mean's values as a function of a vector of its parameters, and that vector's length."""
    probe = copy.deepcopy(mean)

    def at(values: NDArray) -> Tensor:
        # A gradient in x reads the parameters later, so they must not be set again before then.
        own = copy.deepcopy(mean) if getattr(x, "requires_grad", False) else probe
        _assign(_unheld(own), torch.from_numpy(values))
        return evaluate(own, x).clone()

    return at, sum(raw.numel() for raw in _unheld(mean))


def _functions(mean: Mean, x: Rows) -> tuple[Tensor, Tensor]:
    """A linear mean with all parameters at 0, and what each adds for a unit of it."""
    at, size = _of_parameters(mean, x)
    offset = at(np.zeros(size))
    return offset, torch.stack([at(np.eye(1, size, j)[0]) - offset for j in range(size)], 1)


def _is_linear(mean: Mean, x: Rows) -> bool:
    """Whether the effects of random parameters add up, at any size and with either sign."""
    if name_of(mean):
        return True
    if any(mean.named_priors()) or any(mean.named_constraints()):
        return False
    (at, size), random = _of_parameters(mean, x), np.random.default_rng(0)
    for scale in 10.0 ** np.arange(-6, 19, 3):
        a, b = scale * random.normal(size=(2, size))
        for first, second in ((a, b), (a, -a)):
            terms = torch.stack([at(first), at(second), -at(first + second), -at(0 * a)])
            errors = terms.sum(0).abs()
            if not (errors.isfinite().all() and (errors <= 1e-12 * terms.abs().max()).all()):
                return False
    return True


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
