"""The schema of each estimator: what a file holds of it, and under which names.

A field is stored under the name of a fitted attribute, less its underscore. Where that attribute
is one of the solvers' objects, a ``Conversion`` gives the plain values that are stored instead, so
the objects can change freely.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from sklearn.pipeline import Pipeline

from kernelbench.data.molecules import Fingerprints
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
from kernelbench.storage.fits import read_fit, read_function, write_fit, write_function
from kernelbench.storage.values import Parts


class Conversion(NamedTuple):
    attribute: str
    #: From the attribute's value to what is stored.
    write: Callable[[Any], Any]
    #: Back again. It is also given the estimator, on which all earlier fields are set.
    read: Callable[[Any, Any], Any]


def _read_series_model(model: Any, forecaster: Any) -> Any:
    """The file holds the series once, so the built model is given its rows again."""
    if not isinstance(model, Structural):
        return model
    series, rows = forecaster.series_, forecaster.series_.observed()
    covariates = (series.covariates[rows] - forecaster.centre_) / forecaster.spread_
    return model.given(model.inputs(series.index[rows], covariates), series.values[rows])


_FUNCTION = Conversion("function_", write_function, read_function)
_TARGETS = Conversion(
    "fits_",
    lambda fits: [write_fit(fit) for fit in fits],
    lambda stored, model: [read_fit(each, model) for each in stored],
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


def require_model(value: Any) -> None:
    """One of ours, or a pipeline of them."""
    if type(value) not in _NAMES:
        raise TypeError(
            "Only kernelbench's own models, and pipelines of them, can be saved, not "
            f"{type(value).__name__}. AutoRegressor and AutoClassifier need no other steps."
        )
    for _, step in value.steps if isinstance(value, Pipeline) else ():
        if step not in (None, "passthrough"):
            require_model(step)


def take_apart(model: Any) -> Parts | None:
    if type(model) not in _NAMES:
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
        "annotations": {n: v for n, v in held.items() if _is_annotation(n) and n not in parameters},
    }


def _is_annotation(name: str) -> bool:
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
    vars(model).update({n: value for n, value in annotations.items() if _is_annotation(n)})
    for field, how in fields.items():
        if isinstance(how, str):
            setattr(model, how, fitted[field])
        else:
            setattr(model, how.attribute, how.read(fitted[field], model))
    return model.set_output(transform=output) if output else model


BUILDERS: dict[str, Callable[..., Any]] = {name: partial(_build, name) for name in SCHEMAS}
