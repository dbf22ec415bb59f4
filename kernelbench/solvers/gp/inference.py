"""What every way of computing with a Gaussian process provides."""

from typing import Protocol

from torch import Tensor

from kernelbench.kernels.roles import Learnable
from kernelbench.kernels.sample import Sample
from kernelbench.solvers.gp.model import GP
from kernelbench.solvers.gp.posterior import Posterior


class Evidence(Protocol):
    """All that learning needs."""

    def evidence(self, gp: GP, data: Sample) -> float:
        """The log marginal likelihood, or a bound on it. Adds to each parameter's ``grad``."""

    def learnables(self) -> list[Learnable]:
        """Parameters of the approximation itself."""


class Inference(Evidence, Protocol):
    def condition(self, gp: GP, data: Sample) -> Posterior:
        """The posterior, with a copy of ``gp`` in which a linear mean is fitted."""


class GaussianInference(Inference, Protocol):
    """One for Gaussian noise, which can therefore serve any likelihood through sites."""

    #: Whether ``latent`` leaves each row's own target out.
    leaves_out: bool

    def latent(self, gp: GP, data: Sample, same_kernel: bool) -> tuple[Tensor, Tensor]:
        """The mean and variance of f at each row. ``same_kernel`` means as in the last call."""
