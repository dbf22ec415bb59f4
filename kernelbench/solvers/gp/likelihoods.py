"""GPyTorch's Gaussian likelihoods, in any units, and able to give each training row's variance."""

import math
from typing import Any, TypeAlias

import torch
from gpytorch.constraints import Positive
from gpytorch.likelihoods import FixedNoiseGaussianLikelihood, GaussianLikelihood
from torch import Tensor
from torch.nn import Parameter

from kernelbench.kernels.gradients import add_gradient
from kernelbench.kernels.learnable import LOG_RANGE
from kernelbench.kernels.roles import Learnable
from kernelbench.kernels.sample import Sample

#: Learned noise starts at, and stays above, these shares of the target's variance.
NOISE_START, NOISE_FLOOR = 0.1, 1e-10


def noise_learnable(raw: Parameter) -> Learnable:
    """For the logarithm of a variance over its start."""
    bounds = math.log(NOISE_FLOOR / NOISE_START), LOG_RANGE - math.log(NOISE_START)
    return Learnable("noise", raw, "noise", 1.0, *bounds, from_data=True)


class _FromStart(Positive):
    """``start * exp(raw)``, as in a kernel, so that the start is kept to the last bit."""

    def __init__(self, start: float) -> None:
        super().__init__()
        self.register_buffer("start", torch.tensor(start, dtype=torch.float64))

    def transform(self, tensor: Tensor) -> Tensor:
        return self.start * tensor.exp()

    def inverse_transform(self, transformed_tensor: Tensor) -> Tensor:
        return (transformed_tensor / self.start).log()


class ConstantNoise(GaussianLikelihood):
    """One variance for all rows, which is either known or learned."""

    def __init__(self, variance: float, learned: bool) -> None:
        super().__init__(noise_constraint=_FromStart(variance))
        self.double().requires_grad_(learned)

    @property
    def variance(self) -> float:
        """``noise`` as a number, without the cost of going through three modules."""
        holder = self._modules["noise_covar"]
        start = holder._modules["raw_noise_constraint"]._buffers["start"].item()
        return start * math.exp(min(holder._parameters["raw_noise"].item(), 700.0))

    @classmethod
    def to_learn(cls, target_variance: float) -> "ConstantNoise":
        return cls(NOISE_START * target_variance, learned=True)

    @property
    def is_learned(self) -> bool:
        return self.raw_noise.requires_grad

    def variances(self, data: Sample) -> Tensor:
        return torch.full((len(data),), self.variance, dtype=torch.float64, device=data.x.device)

    def backward(self, data: Sample, gradient: Tensor) -> None:
        """Add to the parameters' ``grad``, given the gradient in ``variances``."""
        if (raw := self.raw_noise).requires_grad:
            add_gradient(raw, gradient.sum().item() * self.variance)

    def learnables(self) -> list[Learnable]:
        return [noise_learnable(self.raw_noise)] if self.is_learned else []

    def increased(self, variance: float) -> "ConstantNoise":
        total = self.variance + variance
        return ConstantNoise(total, self.is_learned).to(self.raw_noise.device)


class PerRowNoise(FixedNoiseGaussianLikelihood):
    """A known variance for each training row."""

    is_learned = False

    def __init__(self, variances: Tensor) -> None:
        # GPyTorch's constructor would round small variances up to 1e-6, whatever their units.
        super().__init__(torch.ones_like(variances))
        self.noise_covar.noise = variances

    def variances(self, data: Sample) -> Tensor:
        return self.noise_covar.noise[data.positions]

    def backward(self, data: Sample, gradient: Tensor) -> None:
        """Nothing is learned."""

    def get_fantasy_likelihood(self, noise: Tensor | None = None, **_: Any) -> "PerRowNoise":
        if noise is None:
            raise ValueError("After a fit with per-row noise, new rows need their own noise")
        old = self.noise_covar.noise
        batch = torch.broadcast_shapes(old.shape[:-1], noise.shape[:-1])
        return PerRowNoise(torch.cat([part.expand(*batch, -1) for part in (old, noise)], -1))

    def learnables(self) -> list[Learnable]:
        return []

    def increased(self, variance: float) -> "PerRowNoise":
        return PerRowNoise(self.noise_covar.noise + variance)


GaussianNoise: TypeAlias = ConstantNoise | PerRowNoise
