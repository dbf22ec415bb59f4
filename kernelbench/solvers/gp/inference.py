"""What every way of computing with a Gaussian process provides."""

from typing import Protocol

import torch
from torch import Tensor

from kernelbench.kernels.roles import Learnable
from kernelbench.kernels.sample import Sample
from kernelbench.solvers.gp.model import GP
from kernelbench.solvers.gp.posterior import Posterior


class Inference(Protocol):
    def evidence(self, gp: GP, data: Sample) -> float:
        """The log marginal likelihood, or a bound on it. Adds to each parameter's ``grad``."""

    def condition(self, gp: GP, data: Sample) -> Posterior:
        """The posterior, which keeps ``gp``. A mean that least squares can fit is fitted."""

    def learnables(self) -> list[Learnable]:
        """Parameters of the approximation itself."""


def backward(values: list[Tensor], gradients: list[Tensor]) -> None:
    """Add to each parameter's ``grad``, given the objective's gradient in some values."""
    # Passing the gradients to autograd directly would make it import SymPy, which takes 0.4 s.
    pairs = zip(values, gradients, strict=True)
    products = [value.flatten() @ g.flatten() for value, g in pairs if value.requires_grad]
    if products:
        torch.stack(products).sum().backward(retain_graph=True)
