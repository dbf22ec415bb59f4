"""The model: a process f with a mean and a kernel, and a likelihood for warp(y) given f."""

from typing import TypeAlias

import gpytorch

from kernelbench.kernels.base import Kernel
from kernelbench.kernels.copying import quick_copy
from kernelbench.kernels.learnable import restore_constraints
from kernelbench.solvers.gp.likelihoods import GaussianNoise
from kernelbench.solvers.gp.observations import NonGaussian
from kernelbench.solvers.gp.varying import LearnedVaryingNoise, VaryingNoise
from kernelbench.solvers.gp.warps import Warp

Likelihood: TypeAlias = GaussianNoise | VaryingNoise | NonGaussian


class GP(gpytorch.Module):
    """Holds every hyperparameter, in the user's units. It knows nothing of data or algorithms."""

    def __init__(
        self,
        kernel: Kernel,
        mean: gpytorch.means.Mean,
        likelihood: Likelihood,
        warp: Warp | None = None,
    ) -> None:
        super().__init__()
        self.kernel = kernel
        self.mean = mean
        self.likelihood = likelihood
        self.warp = warp or Warp()

    def snapshot(self) -> "GP":
        """A copy that further learning leaves alone."""
        twin = quick_copy(self, {})
        restore_constraints(twin.kernel)
        restore_constraints(twin.likelihood)
        if isinstance(twin.likelihood, LearnedVaryingNoise):
            twin.likelihood = twin.likelihood.fitted()
        return twin
