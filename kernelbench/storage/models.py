"""The schema of each estimator: what a file holds of it, and under which names.

A field is stored under the name of a fitted attribute, less its underscore. Where that attribute
is one of the solvers' objects, a ``Conversion`` gives the plain values that are stored instead, so
the objects can change freely.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import scipy.sparse
import torch
from gpytorch.means import Mean
from sklearn.pipeline import Pipeline

from kernelbench.data.molecules import Fingerprints
from kernelbench.kernels.sample import Sample
from kernelbench.linalg.rows import Rows, SparseRows, as_tensor
from kernelbench.models import validation
from kernelbench.models.gp.classifier import GPClassifier
from kernelbench.models.gp.regressor import GPRegressor
from kernelbench.models.polynomial import PolynomialRidge
from kernelbench.models.series.forecaster import Forecaster
from kernelbench.models.series.lagged import LaggedSVR
from kernelbench.models.series.structural import Structural
from kernelbench.models.series.times import Series
from kernelbench.models.svm.estimators import SVC, SVR
from kernelbench.models.svm.mkl import MKLClassifier, MKLRegressor
from kernelbench.models.svm.nu import NuSVC, NuSVR, OneClassSVM
from kernelbench.models.svm.search import SVCCV, SVRCV
from kernelbench.models.tables.classifier import AutoClassifier
from kernelbench.models.tables.encoding import TableEncoder
from kernelbench.models.tables.regressor import AutoRegressor
from kernelbench.solvers.gp import means, quickest
from kernelbench.solvers.gp.fitting import Fit
from kernelbench.solvers.gp.model import GP
from kernelbench.solvers.gp.posterior import Posterior
from kernelbench.solvers.gp.sparse import SparsePosterior
from kernelbench.solvers.svm.functions import Coefficients, KernelExpansion, LinearFunction
from kernelbench.storage.code import probe, verify
from kernelbench.storage.likelihoods import read_likelihood, write_likelihood
from kernelbench.storage.values import Parts
from kernelbench.storage.warps import read_warp, write_warp


class Conversion(NamedTuple):
    attribute: str
    #: From the attribute's value to what is stored.
    write: Callable[[Any], Any]
    #: Back again. It is also given the estimator, on which all earlier fields are set.
    read: Callable[[Any, Any], Any]


def _write_rows(x: Rows) -> Any:
    return x.matrix if isinstance(x, SparseRows) else x.numpy(force=True)


def _read_rows(x: Any) -> Rows:
    return SparseRows(x) if scipy.sparse.issparse(x) else as_tensor(x)


def _write_function(function: KernelExpansion | LinearFunction) -> dict[str, Any]:
    if isinstance(function, LinearFunction):
        return {"weights": function.weights}
    blocks = [{"machines": b.machines, "coefficients": b.values} for b in function.blocks]
    return {
        "centres": _write_rows(function.centres),
        "blocks": blocks,
        "probe": probe(function.centres, function.kernel),
    }


def _read_function(stored: dict[str, Any], model: Any) -> KernelExpansion | LinearFunction:
    kernel = None if isinstance(model.kernel_, str) else model.kernel_
    if "weights" in stored:
        return LinearFunction(kernel, stored["weights"], model.intercept_)
    blocks = [Coefficients(b["machines"], b["coefficients"]) for b in stored["blocks"]]
    verify(stored["probe"], centres := _read_rows(stored["centres"]), model.kernel_)
    return KernelExpansion(model.kernel_, centres, blocks, model.intercept_)


def _write_mean(mean: Mean) -> Any:
    name = means.name_of(mean)
    if name is None:
        return mean
    return {
        "form": name,
        "coefficients": [c for p in mean.parameters() for c in p.ravel().tolist()],
    }


def _read_mean(stored: Any, n_columns: int) -> Mean:
    if isinstance(stored, Mean):
        return stored
    mean = means.named(stored["form"], n_columns)
    coefficients = torch.tensor(stored["coefficients"], dtype=torch.float64)
    torch.nn.utils.vector_to_parameters(coefficients, mean.parameters())
    return mean


def _write_posterior(posterior: Posterior) -> dict[str, Any]:
    gp = posterior.gp
    return {
        "kernel": gp.kernel,
        "mean": _write_mean(gp.mean),
        "likelihood": write_likelihood(gp.likelihood, posterior.data.y),
        "warp": write_warp(gp.warp),
        "coefficients": posterior.weights.numpy(force=True),
        "log_marginal_likelihood": posterior.log_likelihood,
        "jitter": posterior.jitter,
        "probe": probe(posterior.data.x, gp.kernel, gp.mean),
    }


def _read_posterior(stored: dict[str, Any], data: Sample, inducing: Any) -> Posterior:
    likelihood, site_means = read_likelihood(stored["likelihood"])
    data = data if site_means is None else replace(data, y=site_means)
    gp = GP(
        stored["kernel"],
        _read_mean(stored["mean"], data.x.shape[1]),
        likelihood,
        read_warp(stored["warp"]),
    )
    verify(stored["probe"], data.x, gp.kernel, gp.mean)
    common = as_tensor(stored["coefficients"]), stored["log_marginal_likelihood"], stored["jitter"]
    if inducing is None:
        return quickest.restored(gp, data, *common)
    return SparsePosterior(gp, data, *common, as_tensor(inducing))


def _write_target(fit: Fit) -> dict[str, Any]:
    mode = fit.mode
    return {
        "x": _write_rows(mode.data.x),
        "y": fit.data.y,
        "rows": fit.rows,
        "inducing_rows": _write_rows(mode.centres) if isinstance(mode, SparsePosterior) else None,
        "mode": _write_posterior(mode),
        "draws": [_write_posterior(draw) for draw in fit.draws],
        "uncertain_mean": fit.uncertain_mean,
        "history": [list(evaluation) for evaluation in fit.history],
    }


def _read_target(stored: dict[str, Any], model: Any) -> Fit:
    data = Sample(
        _read_rows(stored["x"]),
        stored["y"],
        names=validation.column_names(model),
        levels=validation.levels_of(model),
    )
    mode, *draws = (
        _read_posterior(each, data, stored["inducing_rows"])
        for each in (stored["mode"], *stored["draws"])
    )
    history = [(run, objective) for run, objective in stored["history"]]
    y = None if mode.data is data else data.y
    return Fit(mode, draws, stored["uncertain_mean"], history, stored["rows"], y)


def _read_series_model(model: Any, forecaster: Any) -> Any:
    """The file holds the series once, so the built model is given its rows again."""
    if not isinstance(model, Structural):
        return model
    series, rows = forecaster.series_, forecaster.series_.observed()
    covariates = (series.covariates[rows] - forecaster.centre_) / forecaster.spread_
    return model.given(model.inputs(series.index[rows], covariates), series.values[rows])


_FUNCTION = Conversion("function_", _write_function, _read_function)
_TARGETS = Conversion(
    "fits_",
    lambda fits: [_write_target(fit) for fit in fits],
    lambda stored, model: [_read_target(target, model) for target in stored],
)
_SERIES = Conversion(
    "series_",
    lambda s: {"times": s.index, "values": s.values, "covariates": s.covariates, "name": s.name},
    lambda s, _: Series(s["times"], s["values"], s["covariates"], s["name"]),
)


def _attributes(names: str) -> dict[str, str | Conversion]:
    return {name: f"{name}_" for name in names.split()}


_SVM = _attributes("kernel support support_vectors n_support dual_coef intercept duality_gap")
_SVM |= {"function": _FUNCTION}
_SVC, _SVR = _SVM | _attributes("classes class_weight sigmoids"), _SVM | _attributes("C epsilon")
_SEARCH = _attributes("best_estimator best_params best_score best_index cv_results C")
_TABLE = _attributes("encoder members seen target notes")

#: By each model's name in a file: its class, and its fields with the attributes that they fill.
SCHEMAS: dict[str, tuple[Any, dict[str, Any]]] = {
    "SVC": (SVC, _SVC),
    "SVR": (SVR, _SVR),
    "NuSVC": (NuSVC, _SVC | _attributes("nu")),
    "NuSVR": (NuSVR, _SVR),
    "OneClassSVM": (OneClassSVM, _SVM),
    "MKLClassifier": (MKLClassifier, _SVC | _attributes("weights")),
    "MKLRegressor": (MKLRegressor, _SVR | _attributes("weights")),
    "SVCCV": (SVCCV, _SEARCH),
    "SVRCV": (SVRCV, _SEARCH | _attributes("residuals residual_weights ranges")),
    "GPRegressor": (GPRegressor, {"targets": _TARGETS}),
    "GPClassifier": (GPClassifier, {"targets": _TARGETS} | _attributes("classes sharpness")),
    "PolynomialRidge": (PolynomialRidge, _attributes("coef domain") | {"chebyshev": "series_"}),
    "Forecaster": (
        Forecaster,
        {"series": _SERIES, "covariate_centres": "centre_", "covariate_spreads": "spread_"}
        | _attributes("periods log floor conditional covariate_names pandas")
        | {"model": Conversion("model_", lambda model: model, _read_series_model)},
    ),
    "LaggedSVR": (
        LaggedSVR,
        _attributes("svr log differenced recent last_value last_time")
        | _attributes("floor times errors degrees"),
    ),
    "Fingerprints": (Fingerprints, {}),
    "AutoRegressor": (AutoRegressor, _TABLE | _attributes("floor")),
    "AutoClassifier": (AutoClassifier, _TABLE | _attributes("classes class_weight")),
    "TableEncoder": (
        TableEncoder,
        _attributes("inputs kinds seasonal zoned outputs sources complete medians ranges")
        | {"levels": "texts_"},
    ),
    "Pipeline": (Pipeline, {}),
}
_COLUMNS = {"count": "n_features_in_", "names": "feature_names_in_", "levels": "levels_"}
_NAMES = {kind: name for name, (kind, _) in SCHEMAS.items()}


def is_model(value: Any) -> bool:
    return type(value) in _NAMES


def require_model(value: Any) -> None:
    """One of ours, or a pipeline of them."""
    if not is_model(value):
        raise TypeError(
            "Only kernelbench's own models, and pipelines of them, can be saved, not "
            f"{type(value).__name__}. AutoRegressor and AutoClassifier need no other steps."
        )
    for _, step in value.steps if isinstance(value, Pipeline) else ():
        if step not in (None, "passthrough"):
            require_model(step)


def take_apart(model: Any) -> Parts | None:
    if not is_model(model):
        return None
    name, parameters, held = _NAMES[type(model)], model.get_params(deep=False), vars(model)
    fitted = {
        field: held[how] if isinstance(how, str) else how.write(held[how.attribute])
        for field, how in SCHEMAS[name][1].items()
    }
    return name, {
        # A model that was fitted on a GPU opens on the CPU.
        "parameters": parameters | ({"device": "cpu"} if "device" in parameters else {}),
        "columns": {field: held[n] for field, n in _COLUMNS.items() if n in held},
        "fitted": fitted,
        "output": getattr(model, "_sklearn_output_config", {}).get("transform"),
        "annotations": {n: v for n, v in held.items() if is_annotation(n) and n not in parameters},
    }


def is_annotation(name: str) -> bool:
    """Whether an attribute that is not a parameter is one that the user put on the model."""
    return not (name.startswith("_") or name.endswith("_"))


def _build(
    name: str,
    parameters: dict[str, Any],
    columns: dict[str, Any],
    fitted: dict[str, Any],
    output: str | None,
    annotations: dict[str, Any],
) -> Any:
    kind, fields = SCHEMAS[name]
    model = kind(**parameters)
    vars(model).update({_COLUMNS[field]: value for field, value in columns.items()})
    vars(model).update({n: value for n, value in annotations.items() if is_annotation(n)})
    for field, how in fields.items():
        if isinstance(how, str):
            setattr(model, how, fitted[field])
        else:
            setattr(model, how.attribute, how.read(fitted[field], model))
    return model.set_output(transform=output) if output else model


BUILDERS: dict[str, Callable[..., Any]] = {name: partial(_build, name) for name in SCHEMAS}
