"""What every way of computing with a Gaussian process provides."""

from typing import Protocol

from kernelbench.kernels.roles import Learnable
from kernelbench.kernels.sample import Sample
from kernelbench.solvers.gp.model import GP
from kernelbench.solvers.gp.posterior import Posterior


class Inference(Protocol):
    def evidence(self, gp: GP, data: Sample) -> float:
        """The log marginal likelihood, or a bound on it. Adds to each parameter's ``grad``."""

    def condition(self, gp: GP, data: Sample) -> Posterior:
        """The posterior, with a copy of ``gp`` in which a linear mean is fitted."""

    def learnables(self) -> list[Learnable]:
        """Parameters of the approximation itself."""
