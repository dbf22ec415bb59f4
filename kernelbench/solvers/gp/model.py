"""The model: y = mean(x) + f(x) + noise, where f is a Gaussian process with this kernel."""

import gpytorch

from kernelbench.kernels.base import Kernel
from kernelbench.solvers.gp.likelihoods import GaussianNoise


class GP(gpytorch.Module):
    """Holds every hyperparameter, in the user's units. It knows nothing of data or algorithms."""

    def __init__(
        self, kernel: Kernel, mean: gpytorch.means.Mean, likelihood: GaussianNoise
    ) -> None:
        super().__init__()
        self.kernel = kernel
        self.mean = mean
        self.likelihood = likelihood
