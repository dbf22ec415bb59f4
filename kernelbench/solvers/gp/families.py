"""The likelihoods for classes, counts and outliers, and any of GPyTorch's."""

import math
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from gpytorch.likelihoods import Likelihood
from scipy.special import wrightomega
from torch import Tensor, distributions
from torch.nn import Parameter

from kernelbench.kernels.learnable import LOG_RANGE, learnables, use_log_scales
from kernelbench.kernels.roles import Learnable
from kernelbench.kernels.sample import Sample
from kernelbench.solvers.gp import warps
from kernelbench.solvers.gp.likelihoods import NOISE_START, noise_learnable
from kernelbench.solvers.gp.observations import NonGaussian

#: e to a higher power is beyond any count, and its square would overflow.
_LARGEST_LOG_RATE = 300.0
#: torch's setting is process-wide, so two threads must not change and restore it crosswise.
_VALIDATION_LOCK = threading.RLock()


class Probit(NonGaussian):
    """y is 1 with probability Φ(f), and otherwise 0."""

    name, expects = "probit", "0 or 1"

    def forward(self, f: Tensor, *_: Any, **__: Any) -> distributions.Bernoulli:
        return distributions.Bernoulli(torch.special.ndtr(f), validate_args=False)

    def log_density(self, y: Tensor, f: Tensor) -> Tensor:
        return torch.special.log_ndtr((2 * y - 1)[:, None] * f)

    def rough_latent(self, y: Tensor) -> Tensor:
        return 4 * y - 2

    def tilted(self, y: Tensor, mean: Tensor, variance: Tensor) -> tuple[Tensor, ...]:
        """Rasmussen and Williams (2006), equation 3.58."""
        scale = (2 * y - 1) * (1 + variance).rsqrt()
        z = mean * scale
        ratio = math.sqrt(2 / math.pi) / torch.special.erfcx(z * -math.sqrt(0.5))  # φ(z) / Φ(z)
        step = variance * scale * ratio
        return (
            torch.special.log_ndtr(z),
            mean + step,
            variance - step * variance * scale * (z + ratio),
        )


class _TrimmedLog(warps.Log):
    """Moments of exp(f) that leave out rates far above both the largest count and the median.

    Counts of 0 bound f only from above, so its posterior is wide and ends abruptly. The normal that
    stands for it has a thin tail beyond that end, which would make up nearly all of the mean.
    """

    _ABOVE_LARGEST, _ABOVE_MEDIAN = 3.0, 30.0
    #: The correlations of wider lognormals would overflow.
    _WIDEST = 10.0

    def __init__(self, largest: float) -> None:
        super().__init__()
        self._ceiling = math.log(self._ABOVE_LARGEST * (largest + 1))

    def moments(self, mean: Tensor, variance: Tensor) -> tuple[Tensor, Tensor]:
        std = variance.sqrt().clamp_min(1e-150)
        room = (self._ceiling - mean).clamp_min(math.log(self._ABOVE_MEDIAN)) / std
        kept, once, twice = (torch.special.log_ndtr(room - power * std) for power in range(3))
        log_mean = mean + variance / 2 + once - kept
        log_ratio = (variance + twice + kept - 2 * once).clamp_min(1e-300)  # Of E[r²] to E[r]².
        return log_mean.exp(), -(2 * log_mean + log_ratio).exp() * (-log_ratio).expm1()

    def covariance(self, mean: Tensor, covariance: Tensor) -> Tensor:
        variance = covariance.diagonal().clamp_min(1e-300)
        narrowing = (self._WIDEST / variance).clamp_max(1).sqrt()
        scale = (self.moments(mean, variance)[1] / variance.clamp_max(self._WIDEST).expm1()).sqrt()
        return covariance.mul_(narrowing.outer(narrowing)).expm1_().mul_(scale.outer(scale))


class Poisson(NonGaussian):
    """y is a count whose mean is exp(f)."""

    name, expects = "poisson", "counts, which are whole numbers of 0 or more"

    def forward(self, f: Tensor, *_: Any, **__: Any) -> distributions.Poisson:
        return distributions.Poisson(f.clamp_max(_LARGEST_LOG_RATE).exp(), validate_args=False)

    def log_density(self, y: Tensor, f: Tensor) -> Tensor:
        return y[:, None] * f - f.clamp_max(_LARGEST_LOG_RATE).exp() - (y + 1).lgamma()[:, None]

    def landmarks(self, y: Tensor, mean: Tensor, std: Tensor) -> list[Tensor]:
        """The product peaks where exp(f) + (f - mean) / variance = y."""
        variance = std.square()
        argument = variance.log() + mean + variance * y
        omega = y.new_tensor(wrightomega(argument.numpy(force=True)))
        product = torch.where(omega > 1, (omega / variance).log(), mean + variance * y - omega)
        return [(y + 0.5).log(), product]

    def rough_latent(self, y: Tensor) -> Tensor:
        return (y + (0.5 if y.any() else 0.5 / len(y))).log()

    def link(self) -> warps.Warp:
        return _TrimmedLog(self.largest)

    def noise_at(self, mean: Tensor, variance: Tensor) -> Tensor:
        return self.link().moments(mean, variance)[0]


class Student(NonGaussian):
    """y - f is √``variance`` times Student's t, whose ``degrees`` of freedom stay above 2."""

    name = "student"
    #: t is a mixture of normals. These are the logarithms of their precisions.
    _LOG_PRECISIONS = np.arange(-18, 3.1, 0.25)

    def __init__(self, variance: float = 1.0, degrees: float = 4.0) -> None:
        super().__init__()
        self._starts = variance, degrees - 2
        self.raw_noise, self.raw_degrees = (
            Parameter(torch.zeros((), dtype=torch.float64)) for _ in range(2)
        )

    @property
    def variance(self) -> Tensor:
        return self._starts[0] * self.raw_noise.exp()

    @property
    def degrees(self) -> Tensor:
        return 2 + self._starts[1] * self.raw_degrees.exp()

    def start_from(self, variance: float) -> None:
        self._starts = NOISE_START * variance, self._starts[1]

    def learnables(self) -> list[Learnable]:
        degrees = Learnable("degrees", self.raw_degrees, "degrees", 1.0, -LOG_RANGE, 4.0, True)
        return [degrees, noise_learnable(self.raw_noise)]

    def forward(self, f: Tensor, *_: Any, **__: Any) -> distributions.StudentT:
        return distributions.StudentT(self.degrees, f, self.variance.sqrt(), validate_args=False)

    def log_density(self, y: Tensor, f: Tensor) -> Tensor:
        half, width = self.degrees / 2, self.degrees * self.variance
        constant = (half + 0.5).lgamma() - half.lgamma() - (math.pi * width).log() / 2
        return constant - (half + 0.5) * (1 + (y[:, None] - f).square() / width).log()

    def landmarks(self, y: Tensor, mean: Tensor, std: Tensor) -> list[Tensor]:
        return [y]

    def rough_latent(self, y: Tensor) -> Tensor:
        return y

    def link(self) -> warps.Warp:
        return warps.Warp()

    def cdf(self, y: Tensor, mean: Tensor, variance: Tensor) -> Tensor:
        logs = y.new_tensor(self._LOG_PRECISIONS)
        weights = (self.degrees / 2 * (logs - logs.exp())).softmax(0)
        stds = (variance[:, None] + self.variance / logs.exp()).sqrt()
        return torch.special.ndtr((y - mean)[:, None] / stds) @ weights


@contextmanager
def _without_validation() -> Iterator[None]:
    with _VALIDATION_LOCK:
        validates = distributions.Distribution._validate_args
        distributions.Distribution.set_default_validate_args(False)
        try:
            yield
        finally:
            distributions.Distribution.set_default_validate_args(validates)


class FromGPyTorch(NonGaussian):
    """Any likelihood whose ``forward`` gives one distribution for each value of f."""

    name = "module"

    def __init__(self, module: Likelihood) -> None:
        super().__init__()
        self.module = module

    def forward(self, f: Tensor, *_: Any, **__: Any) -> Any:
        # Far in a tail, a rate may round to 0. That node has no weight, so it must not raise.
        with _without_validation():
            given = self.module.forward(f)
        if given.event_shape or given.batch_shape != f.shape:
            raise ValueError(f"{type(self.module).__name__} must give one value of y for each f")
        given._validate_args = False
        return given

    def start_from(self, variance: float) -> None:
        for name, raw in self.module.named_parameters():
            if name.endswith("raw_noise") and raw.requires_grad and not raw.any():
                floor = self.module.constraint_for_parameter_name(name).lower_bound.item()
                self.module.noise = torch.full_like(raw, floor + NOISE_START * variance)
        use_log_scales(self.module)

    def learnables(self) -> list[Learnable]:
        return learnables(self.module, Sample(torch.empty(0, 0)))


def named(name: str) -> NonGaussian:
    return {kind.name: kind for kind in (Probit, Poisson, Student)}[name]()
