"""What learning maximises, as a function of one vector measured from the starting values."""

import math
from typing import Protocol

import numpy as np
import torch
from gpytorch.kernels import PeriodicKernel
from numpy.typing import NDArray
from torch import Tensor

from kernelbench.kernels.adapters import Stock
from kernelbench.kernels.base import Kernel
from kernelbench.kernels.rows import Rows, take_columns
from kernelbench.kernels.stationary import Periodic
from kernelbench.solvers.gp.observations import Observations

#: A hyperparameter stays within e to this power of its start; an amplitude within twice that.
_RANGE = 14.0
#: The noise starts at, and stays above, these shares of the target's variance.
_NOISE_START, _NOISE_FLOOR = 0.1, 1e-10


class Likelihood(Protocol):
    kernel: Kernel
    data: Observations
    #: What else is learned, beside the kernel and the noise.
    parameters: list[Tensor]

    def evaluate(self, noise: float) -> tuple[float, float]: ...


def backward(values: list[Tensor], slopes: list[Tensor]) -> None:
    """Add to each parameter's ``grad``, given the objective's slopes in some kernel values."""
    # Passing the slopes to autograd directly would make it import SymPy, which takes 0.4 s.
    products = (v.flatten() @ s.flatten() for v, s in zip(values, slopes, strict=True))
    if (total := torch.stack(list(products)).sum()).requires_grad:
        total.backward(retain_graph=True)


def starting_noise(data: Observations) -> float:
    return _NOISE_START * data.spread if data.noise is None else 0.0


class Objective:
    """The log likelihood plus log priors, as a function of one vector."""

    def __init__(self, likelihood: Likelihood, noise: float) -> None:
        self.likelihood, self.kernel = likelihood, likelihood.kernel
        named = [(name, raw) for name, raw in self.kernel.named_parameters() if raw.requires_grad]
        named += [("inducing rows", raw) for raw in likelihood.parameters]
        self.raws = [raw for _, raw in named]
        self.names = [name for name, raw in named for _ in range(raw.numel())]
        self.priors = list(self.kernel.named_priors())
        self.learns_noise = likelihood.data.noise is None
        start = [value for raw in self.raws for value in raw.flatten().tolist()]
        scales = ("amplitude", "value", "outputscale", "weights")
        reach = np.array([_RANGE * (1 + name.endswith(scales)) for name in self.names])
        self.start, self.lower, self.upper = np.array(start), start - reach, start + reach
        self.variance = likelihood.data.spread
        if self.learns_noise:
            self.names.append("noise")
            self.start = np.append(self.start, math.log(noise / self.variance))
            self.lower = np.append(self.lower, math.log(_NOISE_FLOOR))
            self.upper = np.append(self.upper, _RANGE)

        # A period that is off by one part in the number of cycles already misses the data, so it
        # moves in steps that much smaller.
        cycles = _cycles(self.kernel, likelihood.data.x)
        counts = [cycles.get(id(raw), 1.0) for raw in self.raws for _ in range(raw.numel())]
        self.step = 1 / np.array(counts + [1.0] * self.learns_noise)

    def mask(self, suffix: str) -> NDArray:
        return np.char.endswith(self.names, suffix)

    def assign(self, point: NDArray) -> float:
        """Set the parameters, and return the noise variance."""
        sizes = [raw.numel() for raw in self.raws]
        pieces = torch.tensor(point[: sum(sizes)]).split(sizes)
        for raw, piece in zip(self.raws, pieces, strict=True):
            raw.data.copy_(piece.view_as(raw))
            raw.grad = None
        return self.variance * math.exp(point[-1]) if self.learns_noise else 0.0

    @torch.enable_grad()
    def __call__(self, point: NDArray) -> tuple[float, NDArray]:
        value, noise_slope = self.likelihood.evaluate(self.assign(point))
        for _, module, prior, closure, _ in self.priors:
            if not prior.support.check(closure(module)).all():
                return -math.inf, np.zeros_like(point)
            log_prior = prior.log_prob(closure(module)).sum()
            value += log_prior.item()
            if log_prior.requires_grad:
                log_prior.backward()
        slopes = [
            np.zeros(raw.numel()) if raw.grad is None else raw.grad.numpy(force=True).ravel()
            for raw in self.raws
        ]
        return value, np.concatenate([*slopes, [noise_slope] if self.learns_noise else []])


@torch.no_grad()
def _cycles(kernel: Kernel, x: Rows) -> dict[int, float]:
    """How many cycles the data span, by the identity of each period's parameter."""
    x = take_columns(x, kernel.positions)
    if isinstance(kernel, Periodic):
        count = ((x[:].amax(0) - x[:].amin(0)) / kernel.period).max().item()
        return {id(kernel.raw_period): max(1.0, 3 * count)}
    if isinstance(kernel, Stock):
        periods = (m for m in kernel.module.modules() if isinstance(m, PeriodicKernel))
        span = (x[:].amax(0) - x[:].amin(0)).max()
        return {
            id(m.raw_period_length): max(1.0, 3 * (span / m.period_length).max().item())
            for m in periods
        }
    return {key: count for part in kernel.parts for key, count in _cycles(part, x).items()}
