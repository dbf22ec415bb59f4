"""A Gaussian process's likelihood in a model file."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from kernelbench.linalg.rows import as_tensor
from kernelbench.solvers.gp import families
from kernelbench.solvers.gp.likelihoods import ConstantNoise, PerRowNoise
from kernelbench.solvers.gp.model import Likelihood
from kernelbench.solvers.gp.observations import NonGaussian
from kernelbench.solvers.gp.varying import VaryingNoise


def write_likelihood(likelihood: Likelihood, targets: NDArray) -> dict[str, Any]:
    """``targets`` are those of its posterior."""
    if isinstance(likelihood, VaryingNoise):
        shape = {"knots": likelihood.knots, "weights": likelihood.weights.numpy(force=True)}
        return {"form": "varying", "variance": likelihood.level.item(), **shape}
    if not isinstance(likelihood, NonGaussian):
        is_per_row = isinstance(likelihood, PerRowNoise)
        variance = likelihood.noise.numpy(force=True) if is_per_row else likelihood.variance
        return {"form": "gaussian", "variance": variance, "is_learned": likelihood.is_learned}
    stored: dict[str, Any] = {
        "site_means": targets,
        "site_variances": likelihood.site_variances.numpy(force=True),
    }
    if isinstance(likelihood, families.Student):
        stored |= {"variance": likelihood.variance.item(), "degrees": likelihood.degrees.item()}
    elif isinstance(likelihood, families.Poisson):
        stored["largest"] = likelihood.largest
    elif isinstance(likelihood, families.FromGPyTorch):
        stored["module"] = likelihood.module
    return {"form": likelihood.name, **stored}


def read_likelihood(stored: dict[str, Any]) -> tuple[Likelihood, NDArray | None]:
    """The likelihood and, if it has sites, their means."""
    likelihood: NonGaussian
    match stored["form"]:
        case "gaussian" if np.ndim(stored["variance"]):
            return PerRowNoise(as_tensor(stored["variance"])), None
        case "gaussian":
            return ConstantNoise(stored["variance"], stored["is_learned"]), None
        case "varying":
            weights = as_tensor(stored["weights"])
            return VaryingNoise(stored["knots"], stored["variance"], weights), None
        case "student":
            likelihood = families.Student(stored["variance"], stored["degrees"])
        case "poisson":
            likelihood = families.Poisson()
            likelihood.largest = stored["largest"]
        case "module":
            likelihood = families.FromGPyTorch(stored["module"])
        case name:
            likelihood = families.named(name)
    likelihood.site_variances = as_tensor(stored["site_variances"])
    return likelihood, stored["site_means"]
