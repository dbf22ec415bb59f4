"""Kernels that are a function of the distance between rows."""

import math
from numbers import Real
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from scipy import stats
from torch import Tensor

from kernelbench.kernels import harmonics
from kernelbench.kernels.base import Kernel
from kernelbench.kernels.calls import in_torch
from kernelbench.kernels.distances import batched_squared_distances, squared_distances
from kernelbench.kernels.fields import Alias, Hyperparameter, Setting
from kernelbench.kernels.markov import Field, Form, Kind, Process, Term
from kernelbench.kernels.matern import matern, matern_and_derivative
from kernelbench.kernels.parameters import Common
from kernelbench.kernels.random_functions import (
    RandomFunctions,
    fourier_features,
    tail_probabilities,
)
from kernelbench.kernels.registry import register
from kernelbench.kernels.sample import Sample
from kernelbench.linalg.pairs import Pairs
from kernelbench.linalg.rows import Rows, scale_columns
from kernelbench.linalg.tiles import Block, Index

# exp(-r²/2) = 2^(stretch·r²), and torch's exp2 is faster than its exp.
_GAUSSIAN_STRETCH = -0.5 * math.log2(math.e)


class Stationary(Kernel):
    """Base class of kernels ``profile(r²)``, where r is the distance in lengthscales.

    A subclass declares ``lengthscale`` and defines ``profile``.

    Parameters
    ----------
    width : float, default 1
        A factor on the lengthscales, to widen or narrow those that come from the data. It is
        multiplied into ``lengthscale`` in a fitted kernel.
    columns, fixed, active_dims
        As in ``Kernel``.
    """

    width = Setting(1.0, lambda w: isinstance(w, Real) and 0 < float(w) < math.inf, "positive")
    broadcasts = is_stationary = True

    #: ``profile`` receives ``stretch * r²``; the factor is free, as it joins the matrix product.
    stretch: Any = 1.0
    #: Whether the profile has a finite derivative in r² at 0, so that rounding there is harmless.
    smooth: Any = False

    def profile(self, squared: Tensor) -> Tensor:
        """The kernel as a function of the squared distance, entry by entry.

        Parameters
        ----------
        squared : Tensor
            Of any shape. It may be overwritten.

        Returns
        -------
        Tensor
        """
        raise NotImplementedError(f"{type(self).__name__} must define profile(self, squared)")

    #: If the spectral density is known: from tail probabilities, the number of dimensions and a
    #: generator, the quantiles of the squared frequency.
    _squared_frequencies: Any = None

    #: A quicker way for the solvers to differentiate ``profile``, if a subclass has one. From the
    #: same argument, it gives the values and a function that multiplies by their derivatives.
    _profile_and_derivative: Any = None

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        for name in ("_profile_and_derivative", "_squared_frequencies"):
            if "profile" in vars(cls) and name not in vars(cls):
                setattr(cls, name, None)  # An inherited one would be of another formula.

    def embed(self, x: Rows) -> Rows:
        """The coordinates in which r is the Euclidean distance."""
        return scale_columns(x, self._by_column(self.lengthscale.reciprocal()))

    @property
    def _lengthscale_of_column(self) -> list[int] | None:
        """If some columns share a lengthscale, the position of each column's."""
        return None

    def _by_column(self, by_lengthscale: Tensor) -> Tensor:
        positions = self._lengthscale_of_column
        is_plain = positions is None or by_lengthscale.numel() == 1
        return by_lengthscale if is_plain else by_lengthscale[positions]

    def matrix(self, x: Tensor, y: Tensor) -> Tensor:
        squared = batched_squared_distances(x, y, self.embed, self.smooth)
        return in_torch(self.profile, squared * (self.stretch / self.width**2))

    def _distances(self, pairs: Pairs) -> Block:
        return squared_distances(pairs, self.embed, self.stretch / self.width**2, self.smooth)

    def _bind(self, pairs: Pairs) -> Block:
        distances = self._distances(pairs)

        def block(rows: Index, columns: Index) -> Tensor:
            squared = distances(rows, columns)
            if self._profile_and_derivative is None:
                return in_torch(self.profile, squared)
            if squared.requires_grad:
                return _Profile.apply(squared, self)
            return self._profile_and_derivative(squared)[0]

        return block

    def _diagonal(self, x: Rows) -> Tensor:
        return in_torch(self.profile, torch.zeros(len(x), dtype=torch.float64, device=x.device))

    def _random_functions(
        self, x: Rows, count: int, random: np.random.Generator
    ) -> RandomFunctions:
        if self._squared_frequencies is None:
            return super()._random_functions(x, count, random)
        (tails, weights), size = tail_probabilities(count, random), self.embed(x).shape[1]
        directions = random.standard_normal((size, count))
        lengths = np.sqrt(self._squared_frequencies(tails, size, random) / (directions**2).sum(0))
        frequencies = torch.from_numpy(directions * lengths / self.width).to(x.device)
        return fourier_features(self.embed, frequencies, weights, random)

    @property
    def has_smooth_draws(self) -> bool:
        return bool(self.smooth)

    @property
    def learns_from_sparse_rows(self) -> bool:
        return "lengthscale" in self._fixed_hyperparameters()

    @property
    def _learns_only_scales(self) -> bool:
        """Whether all that is learned is a plain lengthscale, under a smooth, known derivative."""
        learned = [name for name, raw in self.named_parameters() if raw.requires_grad]
        return bool(
            learned == ["raw_lengthscale"]
            and not self._constraints
            and self._hyperparameters["lengthscale"].domain != "real"
            and type(self).embed is Stationary.embed
            and self.smooth
            and self._profile_and_derivative
        )

    def _adapt(self, sample: Sample) -> None:
        super()._adapt(sample)
        if self.width != 1:
            widened = self.lengthscale.detach() * self.width
            self._settings |= {"width": 1.0, **dict.fromkeys(self._aliases)}
            self._hyperparameters["lengthscale"]._store_within_constraint(self, widened)

    def get_extra_state(self) -> Tensor:
        """The width is state, because the data multiply it into the lengthscale."""
        return torch.tensor(self.width, dtype=torch.float64)

    def set_extra_state(self, state: Tensor) -> None:
        self._assign({"width": state.item()})


class _Profile(torch.autograd.Function):
    """A profile whose gradient takes one pass over a block, where autograd could take ten."""

    @staticmethod
    def forward(ctx: Any, squared: Tensor, kernel: Stationary) -> Tensor:
        values, ctx.times_derivative = kernel._profile_and_derivative(squared)
        ctx.profile = kernel.profile
        ctx.save_for_backward(squared)
        return values.detach()  # Another object than the one that ctx holds, which makes no cycle.

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        if not torch.is_grad_enabled():
            return ctx.times_derivative(gradient), None
        # A second derivative may follow.
        (squared,) = ctx.saved_tensors
        plain = ctx.profile(squared.clone())
        return torch.autograd.grad(plain, squared, gradient, create_graph=True)[0], None


def _matern_frequencies(tails: NDArray, size: int, nu: float) -> NDArray:
    """Its spectrum is Student's t. The inverse is taken from the near end, which keeps digits."""
    # This is size over a quantile of F, which SciPy 1.15 gives as 0 far in the tail.
    return 2 * nu * (1 / stats.beta.ppf(tails, nu, size / 2) - 1)


def _matern_form(kernel: Stationary, columns: list[int], nu: float) -> Form:
    field, factor = Field(kernel, "lengthscale"), kernel.width / math.sqrt(2 * nu)
    process = Process(Kind.MATERN, math.ceil(nu), columns[0], field, factor)
    return [Term((process,))] if len(columns) == 1 else None


def lengthscale_per_column() -> Hyperparameter:
    """Declare a lengthscale that, if unset, follows the spread of each column.

    Returns
    -------
    Hyperparameter
    """
    return Hyperparameter(per_column=True, role="lengthscale")


@register("rbf")
class RBF(Stationary):
    """exp(-r²/2) = exp(-gamma ‖x - y‖²). Give ``lengthscale``, ``gamma`` or neither.

    Parameters
    ----------
    lengthscale : float or array-like of shape (n_columns,), optional
        By default one for each column, from its spread.
    gamma : float, "scale" or array-like of shape (n_columns,), optional
        1 / (2 lengthscale²). "scale" is scikit-learn's default.
    width, columns, fixed, active_dims
        As in ``Stationary``.
    """

    lengthscale = lengthscale_per_column()
    gamma = Alias(lengthscale, factor=0.5, power=2)
    stretch = _GAUSSIAN_STRETCH
    smooth = True

    if TYPE_CHECKING:

        def __init__(
            self,
            lengthscale: ArrayLike | None = None,
            gamma: ArrayLike | None = None,
            width: float = 1.0,
            **common: Unpack[Common],
        ) -> None: ...

    def profile(self, squared: Tensor) -> Tensor:
        return squared.exp2_()

    def _profile_and_derivative(self, squared: Tensor) -> tuple[Tensor, Any]:
        values = self.profile(squared.clone() if squared.requires_grad else squared)
        return values, lambda factor: torch.mul(factor, values).mul_(math.log(2))

    def _squared_frequencies(self, tails: NDArray, size: int, random: Any) -> NDArray:
        return stats.chi2.isf(tails, size)


@register("exponential")
class Exponential(Stationary):
    """exp(-r) = exp(-theta ‖x - y‖). Give ``lengthscale``, ``theta`` or neither.

    Parameters
    ----------
    lengthscale : float or array-like of shape (n_columns,), optional
        By default one for each column, from its spread.
    theta : float or array-like of shape (n_columns,), optional
        1 / lengthscale.
    width, columns, fixed, active_dims
        As in ``Stationary``.
    """

    lengthscale = lengthscale_per_column()
    theta = Alias(lengthscale, factor=1.0, power=1)

    if TYPE_CHECKING:

        def __init__(
            self,
            lengthscale: ArrayLike | None = None,
            theta: ArrayLike | None = None,
            width: float = 1.0,
            **common: Unpack[Common],
        ) -> None: ...

    def profile(self, squared: Tensor) -> Tensor:
        return matern(squared, 0.5)

    def _profile_and_derivative(self, squared: Tensor) -> tuple[Tensor, Any]:
        return matern_and_derivative(squared, 0.5)

    def _squared_frequencies(self, tails: NDArray, size: int, random: Any) -> NDArray:
        return _matern_frequencies(tails, size, 0.5)

    def state_space_form(self, columns: list[int]) -> Form:
        return _matern_form(self, columns, 0.5)


@register("matern")
class Matern(Stationary):
    """With s = √(2 nu) r: e⁻ˢ for nu 0.5, (1 + s) e⁻ˢ for 1.5, (1 + s + s²/3) e⁻ˢ for 2.5.

    Parameters
    ----------
    nu : {0.5, 1.5, 2.5, 3.5}, default 2.5
        The smoothness. For 3.5, the polynomial is 1 + s + 2s²/5 + s³/15.
    lengthscale : float or array-like of shape (n_columns,), optional
        By default one for each column, from its spread.
    width, columns, fixed, active_dims
        As in ``Stationary``.
    """

    nu = Setting(2.5, lambda nu: nu in (0.5, 1.5, 2.5, 3.5), "0.5, 1.5, 2.5 or 3.5")
    lengthscale = lengthscale_per_column()

    if TYPE_CHECKING:

        def __init__(
            self,
            nu: float = 2.5,
            lengthscale: ArrayLike | None = None,
            width: float = 1.0,
            **common: Unpack[Common],
        ) -> None: ...

    @property
    def stretch(self) -> float:
        return 2 * self.nu

    @property
    def smooth(self) -> bool:
        return self.nu > 1

    def profile(self, squared: Tensor) -> Tensor:
        return matern(squared, self.nu)

    def _profile_and_derivative(self, squared: Tensor) -> tuple[Tensor, Any]:
        return matern_and_derivative(squared, self.nu)

    def _squared_frequencies(self, tails: NDArray, size: int, random: Any) -> NDArray:
        return _matern_frequencies(tails, size, self.nu)

    def state_space_form(self, columns: list[int]) -> Form:
        return _matern_form(self, columns, self.nu)


@register("rational_quadratic")
class RationalQuadratic(Stationary):
    """(1 + r² / (2 alpha))^-alpha.

    Parameters
    ----------
    lengthscale : float or array-like of shape (n_columns,), optional
        By default one for each column, from its spread.
    alpha : float, default 1
        As it grows, the kernel tends to ``RBF``.
    width, columns, fixed, active_dims
        As in ``Stationary``.
    """

    lengthscale = lengthscale_per_column()
    alpha = Hyperparameter(1.0)
    stretch = 0.5
    smooth = True

    if TYPE_CHECKING:

        def __init__(
            self,
            lengthscale: ArrayLike | None = None,
            alpha: float = 1.0,
            width: float = 1.0,
            **common: Unpack[Common],
        ) -> None: ...

    def profile(self, squared: Tensor) -> Tensor:
        alpha = self.alpha
        return ((squared / alpha).log1p() * (-math.log2(math.e) * alpha)).exp2_()

    def _squared_frequencies(self, tails: NDArray, size: int, random: Any) -> NDArray:
        """It is a mixture of RBF kernels, whose precisions have a gamma distribution."""
        alpha = self.alpha.item()
        return stats.chi2.isf(tails, size) * random.gamma(alpha, 1 / alpha, len(tails))


@register("periodic")
class Periodic(Stationary):
    """exp(-2 Σ sin²(π (x_i - y_i) / period) / lengthscale²).

    Parameters
    ----------
    period : float or array-like of shape (n_columns,), optional
        By default where the target's periodogram peaks.
    lengthscale : float or array-like of shape (n_columns,), default 1
        Without units: below 1, the cycle has sharp features.
    width, columns, fixed, active_dims
        As in ``Stationary``.
    """

    period = Hyperparameter(per_column=True, role="period")
    lengthscale = Hyperparameter(1.0, per_column=True)
    stretch = _GAUSSIAN_STRETCH
    smooth = True

    if TYPE_CHECKING:

        def __init__(
            self,
            period: ArrayLike | None = None,
            lengthscale: ArrayLike = 1.0,
            width: float = 1.0,
            **common: Unpack[Common],
        ) -> None: ...

    def embed(self, x: Rows) -> Rows:
        # Each column is wrapped round a circle, where the chord is 2 sin(π Δ / period).
        angle = x[:] * (2 * math.pi / self.period)
        return torch.cat([angle.cos() / self.lengthscale, angle.sin() / self.lengthscale], dim=-1)

    profile, _squared_frequencies = RBF.profile, RBF._squared_frequencies

    def state_space_form(self, columns: list[int]) -> Form:
        return harmonics.periodic(self, columns) if len(columns) == self.width == 1 else None
