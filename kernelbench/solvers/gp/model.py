"""The model: warp(y) = mean(x) + f(x) + noise, where f is a Gaussian process with this kernel."""

import gpytorch

from kernelbench.kernels.base import Kernel
from kernelbench.kernels.learnable import restore_constraints
from kernelbench.kernels.parameters import quick_copy
from kernelbench.solvers.gp.likelihoods import GaussianNoise
from kernelbench.solvers.gp.warps import Warp


class GP(gpytorch.Module):
    """Holds every hyperparameter, in the user's units. It knows nothing of data or algorithms."""

    def __init__(
        self,
        kernel: Kernel,
        mean: gpytorch.means.Mean,
        likelihood: GaussianNoise,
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
        return twin
