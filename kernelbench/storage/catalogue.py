"""The classes that a model file may name."""

from typing import Any

import gpytorch
import torch
from sklearn import model_selection

import kernelbench as kb
from kernelbench.models.series.times import Series
from kernelbench.solvers.gp.observations import Observations
from kernelbench.solvers.gp.posterior import Posterior
from kernelbench.solvers.gp.process import Process
from kernelbench.solvers.svm.machines import Group, KernelExpansion, LinearFunction

ESTIMATORS = {
    kind.__name__: kind
    for kind in (
        *(kb.SVC, kb.SVR, kb.SVCCV, kb.SVRCV, kb.GPRegressor, kb.MKLClassifier, kb.MKLRegressor),
        *(kb.Forecaster, kb.LaggedSVR, kb.PolynomialRidge, kb.Fingerprints),
    )
}
SPLITTERS = {
    name: getattr(model_selection, name)
    for name in model_selection.__all__
    if name.endswith(("KFold", "Split", "Out"))
}
RECORDS = {
    kind.__name__: kind
    for kind in (Group, KernelExpansion, LinearFunction, Observations, Posterior, Process, Series)
}
#: GPyTorch's priors, with the attributes that are their constructor's arguments.
PRIORS = {
    "GammaPrior": ("concentration", "rate"),
    "HalfCauchyPrior": ("scale",),
    "HalfNormalPrior": ("scale",),
    "LogNormalPrior": ("loc", "scale"),
    "NormalPrior": ("loc", "scale"),
    "UniformPrior": ("low", "high"),
}


def code_name(code: Any) -> str:
    if isinstance(code, torch.nn.Module):
        kinds = (m for m in code.modules() if isinstance(m, gpytorch.kernels.Kernel))
        return " of ".join(type(module).__name__ for module in kinds)
    return getattr(code, "__name__", type(code).__name__)
