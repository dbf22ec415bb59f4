"""Kernels for what changes in time: random walks, trends that bend, and cycles.

On several columns, each is the product of its values on single columns, unless it says otherwise.
"""

from typing import TYPE_CHECKING, Unpack

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from kernelbench.kernels.base import Kernel
from kernelbench.kernels.fields import Hyperparameter, Setting, is_positive_integer
from kernelbench.kernels.harmonics import fourier_basis, harmonics, power_law
from kernelbench.kernels.markov import Field, Form, Kind, Process, Spectrum, Term
from kernelbench.kernels.parameters import Common
from kernelbench.kernels.random_functions import RandomFunctions, linear_combinations
from kernelbench.kernels.registry import register
from kernelbench.kernels.sample import Sample
from kernelbench.kernels.stationary import lengthscale_per_column
from kernelbench.linalg.rows import Rows


def _column_minima(sample: Sample) -> NDArray:
    return sample.x[:].amin(0).numpy(force=True)


class _FromOrigin(Kernel):
    """A process that is 0 at ``origin``, and whose increments are stationary."""

    broadcasts = True

    def _semivariance(self, distance: Tensor) -> Tensor:
        """Half the variance of an increment."""
        raise NotImplementedError

    def matrix(self, x: Tensor, y: Tensor) -> Tensor:
        s, t = (x - self.origin)[..., :, None, :], (y - self.origin)[..., None, :, :]
        half = self._semivariance
        return (half(s.abs()) + half(t.abs()) - half((s - t).abs())).prod(-1)

    def _diagonal(self, x: Rows) -> Tensor:
        return (2 * self._semivariance((x[:] - self.origin).abs())).prod(-1)

    def _fixed_hyperparameters(self) -> set[str]:
        return super()._fixed_hyperparameters() | {"origin"}

    @property
    def has_smooth_draws(self) -> bool:
        return False  # At a distance of 0, autograd takes the slope of |x - y| for 0.


@register("wiener")
class Wiener(_FromOrigin):
    """min(x, y) - origin: a random walk, whose variance grows by 1 in each unit of x.

    Before the origin, it is an independent walk that runs backwards.

    Parameters
    ----------
    origin : float or array-like of shape (n_columns,), optional
        By default each column's least value. It is never learned.
    columns, fixed, active_dims
        As in ``Kernel``.

    Examples
    --------
    >>> Wiener(0.0).gram([[1.0], [3.0]])
    array([[1., 1.],
           [1., 3.]])
    """

    origin = Hyperparameter(_column_minima, "real", per_column=True)

    if TYPE_CHECKING:

        def __init__(self, origin: ArrayLike | None = None, **common: Unpack[Common]) -> None: ...

    def _semivariance(self, distance: Tensor) -> Tensor:
        return distance / 2

    def state_space_form(self, columns: list[int]) -> Form:
        if len(columns) > 1:
            return None
        return [Term((Process(Kind.WIENER, 1, columns[0], origin=self.origin.item()),))]


@register("integrated_exponential")
class IntegratedExponential(_FromOrigin):
    """A trend whose slope has the ``Exponential`` kernel, and so dies away when it is forecast.

    With g(h) = lengthscale² (u + exp(-u) - 1) for u = |h| / lengthscale, it is
    g(x - origin) + g(y - origin) - g(x - y).

    Parameters
    ----------
    lengthscale : float or array-like of shape (n_columns,), optional
        How long a slope lasts. By default from each column's spread.
    origin, columns, fixed, active_dims
        As in ``Wiener``.
    """

    lengthscale = lengthscale_per_column()
    origin = Hyperparameter(_column_minima, "real", per_column=True)

    if TYPE_CHECKING:

        def __init__(
            self,
            lengthscale: ArrayLike | None = None,
            origin: ArrayLike | None = None,
            **common: Unpack[Common],
        ) -> None: ...

    def _semivariance(self, distance: Tensor) -> Tensor:
        u = distance / self.lengthscale
        # The closed form cancels where u is small, and there a few terms of its series are exact.
        small = u.clamp_max(1e-3)
        series = small.square() * (1 / 2 - small * (1 / 6 - small * (1 / 24 - small / 120)))
        return self.lengthscale.square() * series.where(u < 1e-3, u + (-u).expm1())

    def state_space_form(self, columns: list[int]) -> Form:
        if len(columns) > 1:
            return None
        scale, origin = Field(self, "lengthscale"), self.origin.item()
        return [Term((Process(Kind.INTEGRATED_EXPONENTIAL, 2, columns[0], scale, origin=origin),))]


class _Harmonics(Kernel):
    """A weighted sum of cos(k θ) for k = 1, 2, ..., where θ = 2π Σ (x_i - y_i) / period_i."""

    broadcasts = is_stationary = True

    def _weights(self) -> Tensor:
        raise NotImplementedError

    def _basis(self, x: Rows) -> Tensor:
        return fourier_basis(x[:], self.period, len(self._weights()))

    def matrix(self, x: Tensor, y: Tensor) -> Tensor:
        return (self._basis(x) * self._weights().repeat(2).to(x)) @ self._basis(y).mT

    def _diagonal(self, x: Rows) -> Tensor:
        return self._weights().sum().expand(len(x)).clone()

    def _random_functions(
        self, x: Rows, count: int, random: np.random.Generator
    ) -> RandomFunctions:
        return linear_combinations(
            lambda rows: self._basis(rows) * self._weights().repeat(2).sqrt(), x, count, random
        )


@register("cosine")
class Cosine(_Harmonics):
    """cos(2π Σ (x_i - y_i) / period): a sine wave of unknown height and phase.

    Parameters
    ----------
    period : float or array-like of shape (n_columns,), optional
        By default where the target's periodogram peaks.
    columns, fixed, active_dims
        As in ``Kernel``.
    """

    period = Hyperparameter(per_column=True, role="period")

    if TYPE_CHECKING:

        def __init__(self, period: ArrayLike | None = None, **common: Unpack[Common]) -> None: ...

    def _weights(self) -> Tensor:
        return self.period.new_ones(1)

    def state_space_form(self, columns: list[int]) -> Form:
        return harmonics(self, columns, 1, None)


@register("seasonal")
class Seasonal(_Harmonics):
    """Σ_k k^-decay cos(2π k Σ (x_i - y_i) / period): a cycle of any shape, whose mean is 0.

    Its harmonics fall as a power, so that it allows for sharper peaks than ``Periodic`` does.

    Parameters
    ----------
    period : float or array-like of shape (n_columns,), optional
        By default where the target's periodogram peaks.
    harmonics : int, default 6
        The largest k. Half the number of steps in a period allows every pattern.
    decay : float, default 2
        Near 0, each step of the cycle is independent of the others; at 4 it is smooth.
    columns, fixed, active_dims
        As in ``Kernel``.
    """

    period = Hyperparameter(per_column=True, role="period")
    harmonics = Setting(6, is_positive_integer, "a positive integer")
    decay = Hyperparameter(2.0)

    if TYPE_CHECKING:

        def __init__(
            self,
            period: ArrayLike | None = None,
            harmonics: int = 6,
            decay: float = 2.0,
            **common: Unpack[Common],
        ) -> None: ...

    def _weights(self) -> Tensor:
        return torch.arange(1, self.harmonics + 1).to(self.decay) ** -self.decay

    def state_space_form(self, columns: list[int]) -> Form:
        spectrum = Spectrum(Field(self, "decay"), power_law, self.harmonics + 1)
        return harmonics(self, columns, self.harmonics, spectrum)
