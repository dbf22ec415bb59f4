"""Gaussian noise whose variance depends on the inputs.

    log variance(x) = level + Σ_j Σ_k w_jk cos(π k u_j)

where u_j is x's rank in column j, from 0 to 1. The weights' prior falls with k as a Matérn spectrum
does, so each column adds a Gaussian process of its own size. Beyond the data the variance stays as
it is at their edge.

The sizes are learned with the weights integrated out, by Laplace's method. Each row has a Fisher
information of ½ about its log variance, and the cosines are nearly orthogonal, so that integral has
a closed form. It is what makes the noise shrink to a constant when the data do not ask for more.
"""

import math
from typing import Any

import numpy as np
import torch
from gpytorch.likelihoods import _OneDimensionalLikelihood
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import Parameter

from kernelbench.kernels.gradients import backward
from kernelbench.kernels.roles import Learnable
from kernelbench.kernels.sample import Sample
from kernelbench.linalg.rows import Rows
from kernelbench.solvers.gp.likelihoods import NOISE_START, noise_learnable

_QUANTILES = np.linspace(0, 1, 17)
#: Each column has up to the first number of cosines, while all have no more than the second.
_MOST_EACH, _MOST_IN_ALL = 12, 120
#: The median size of a column's effect on the log variance, and the spread of its logarithm.
_SIZE, _SIZE_SPREAD = 0.3, 1.5
#: The median k from which the spectrum falls, and the spread of its logarithm.
_CORNER, _CORNER_SPREAD = 2.0, 0.7


class VaryingNoise(_OneDimensionalLikelihood):
    """A fitted function of x, which is all that a model file holds.

    Parameters
    ----------
    knots : ndarray of shape (n_columns, 17)
        Each column's quantiles.
    level : float
        The variance where the cosines add up to 0.
    weights : Tensor of shape (n_columns, n_cosines)
    """

    name, is_learned = "varying", True

    def __init__(self, knots: NDArray, level: float, weights: Tensor) -> None:
        super().__init__()
        self.knots, self._start = knots, level
        self.register_buffer("_weights", weights)
        self.raw_noise = Parameter(weights.new_zeros(()))

    @property
    def level(self) -> Tensor:
        return self._start * self.raw_noise.exp()

    @property
    def weights(self) -> Tensor:
        return self._weights

    def forward(self, f: Tensor, x: Tensor, **_: Any) -> torch.distributions.Normal:
        return torch.distributions.Normal(f, self.at(x).sqrt())

    def at(self, x: Rows) -> Tensor:
        return self._from_cosines(self._cosines(x))

    def variances(self, data: Sample) -> Tensor:
        return self.at(data.x).detach()

    def backward(self, data: Sample, gradient: Tensor) -> None:
        """Nothing more is learned."""

    def learnables(self) -> list[Learnable]:
        return []

    def _from_cosines(self, cosines: Tensor) -> Tensor:
        return self.level * (cosines @ self.weights.flatten()).clamp(-25, 25).exp()

    def _cosines(self, x: Rows) -> Tensor:
        ranks = np.zeros(x.shape)
        for j, (column, knots) in enumerate(zip(x[:].numpy(force=True).T, self.knots, strict=True)):
            values, ties = np.unique(knots, return_inverse=True)
            middles = np.bincount(ties, _QUANTILES) / np.bincount(ties)
            ranks[:, j] = np.interp(column, values, middles)
        angles = math.pi * ranks[:, :, None] * np.arange(1, self._weights.shape[1] + 1)
        varies = np.ptp(self.knots, axis=1)[:, None] > 0
        return self._weights.new_tensor((np.cos(angles) * varies).reshape(len(ranks), -1))


class LearnedVaryingNoise(VaryingNoise):
    """The same, while it is learned. Weights move in units of their posterior's spread."""

    def __init__(self, data: Sample, variance: float) -> None:
        values = data.x[:].numpy(force=True)
        knots = np.quantile(values, _QUANTILES, axis=0, method="inverted_cdf").T
        count = int(np.clip(_MOST_IN_ALL // len(knots), 1, _MOST_EACH))
        zeros = torch.zeros(len(knots), count, dtype=torch.float64, device=data.x.device)
        super().__init__(knots, NOISE_START * variance, zeros)
        self.raw_weights, self.raw_sizes = Parameter(zeros.clone()), Parameter(zeros[:, :1].clone())
        self.raw_corner = Parameter(zeros.new_zeros(()))
        self._last: tuple[Rows, Tensor] | None = None

    @property
    def weights(self) -> Tensor:
        prior = self._prior_variances()
        return self.raw_weights * (prior / (1 + prior * self._information)).sqrt()

    def learn_on(self, data: Sample) -> None:
        information = self._cosines(data.x).square().sum(0).view_as(self._weights) / 2
        self.register_buffer("_information", information)

    def learnables(self) -> list[Learnable]:
        shape = (self.raw_weights, 1e3), (self.raw_sizes, 4.0), (self.raw_corner, 4.0)
        own = [Learnable("noise", raw, "noise shape", 1.0, -most, most) for raw, most in shape]
        return [*own, noise_learnable(self.raw_noise)]

    def backward(self, data: Sample, gradient: Tensor) -> None:
        with torch.enable_grad():
            backward([self.at(data.x)], [gradient])

    def log_prior(self) -> Tensor:
        """With the volume of the weights' posterior."""
        gain = 1 + self._prior_variances() * self._information
        hyperprior = self.raw_sizes.square().sum() + self.raw_corner.square()
        return -((self.raw_weights.square() / gain + gain.log()).sum() + hyperprior) / 2

    def fitted(self) -> VaryingNoise:
        return VaryingNoise(self.knots, self.level.item(), self.weights.detach())

    def _prior_variances(self) -> Tensor:
        k = torch.arange(1, self._weights.shape[1] + 1).to(self._weights)
        spectrum = (1 + (k / (_CORNER * (_CORNER_SPREAD * self.raw_corner).exp())).square()) ** -2
        sizes = _SIZE / math.sqrt(len(self.knots)) * (_SIZE_SPREAD * self.raw_sizes).exp()
        return 2 * sizes.square() * spectrum / spectrum.sum()

    def _cosines(self, x: Rows) -> Tensor:
        if self._last is None or self._last[0] is not x:
            self._last = x, super()._cosines(x)
        return self._last[1]
