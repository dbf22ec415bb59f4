"""Exact support vector machines and Gaussian processes on one set of kernels."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from kernelbench.version import __version__ as __version__

# torch and scikit-learn take seconds to import, so each name is loaded on first use.
_MODULES = ("datasets", "kernels", "plotting")
_HOMES = {
    "AutoClassifier": "models.tables.classifier",
    "AutoRegressor": "models.tables.regressor",
    "importance": "models.tables.importance",
    "SVC": "models.svm.estimators",
    "SVR": "models.svm.estimators",
    "NuSVC": "models.svm.nu",
    "NuSVR": "models.svm.nu",
    "OneClassSVM": "models.svm.nu",
    "SVCCV": "models.svm.search",
    "SVRCV": "models.svm.search",
    "GPClassifier": "models.gp.classifier",
    "GPRegressor": "models.gp.regressor",
    "MKLClassifier": "models.svm.mkl",
    "MKLRegressor": "models.svm.mkl",
    "PolynomialRidge": "models.polynomial",
    "Forecaster": "models.series.forecaster",
    "LaggedSVR": "models.series.lagged",
    "Fingerprints": "data.molecules",
    "backtest": "study.backtest",
    "forecast": "study.forecast",
    "load": "storage",
    "save": "storage",
    "NotCertifiedError": "solvers.svm",
    "Comparison": "study.comparison",
    "compare": "study.compare",
    "read_table": "data.tables",
}
__all__ = [*_MODULES, *_HOMES]

if TYPE_CHECKING:
    from kernelbench import datasets as datasets
    from kernelbench import kernels as kernels
    from kernelbench import plotting as plotting
    from kernelbench.data.molecules import Fingerprints as Fingerprints
    from kernelbench.data.tables import read_table as read_table
    from kernelbench.models.gp.classifier import GPClassifier as GPClassifier
    from kernelbench.models.gp.regressor import GPRegressor as GPRegressor
    from kernelbench.models.polynomial import PolynomialRidge as PolynomialRidge
    from kernelbench.models.series.forecaster import Forecaster as Forecaster
    from kernelbench.models.series.lagged import LaggedSVR as LaggedSVR
    from kernelbench.models.svm.estimators import SVC as SVC
    from kernelbench.models.svm.estimators import SVR as SVR
    from kernelbench.models.svm.mkl import MKLClassifier as MKLClassifier
    from kernelbench.models.svm.mkl import MKLRegressor as MKLRegressor
    from kernelbench.models.svm.nu import NuSVC as NuSVC
    from kernelbench.models.svm.nu import NuSVR as NuSVR
    from kernelbench.models.svm.nu import OneClassSVM as OneClassSVM
    from kernelbench.models.svm.search import SVCCV as SVCCV
    from kernelbench.models.svm.search import SVRCV as SVRCV
    from kernelbench.models.tables.classifier import AutoClassifier as AutoClassifier
    from kernelbench.models.tables.importance import importance as importance
    from kernelbench.models.tables.regressor import AutoRegressor as AutoRegressor
    from kernelbench.solvers.svm import NotCertifiedError as NotCertifiedError
    from kernelbench.storage import load as load
    from kernelbench.storage import save as save
    from kernelbench.study.backtest import backtest as backtest
    from kernelbench.study.compare import compare as compare
    from kernelbench.study.comparison import Comparison as Comparison
    from kernelbench.study.forecast import forecast as forecast


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return import_module(f"kernelbench.{name}")
    if name in _HOMES:
        return getattr(import_module(f"kernelbench.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'kernelbench' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
