"""Which models a study runs: from names, kernel expressions and estimators."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from sklearn.base import clone, is_classifier
from sklearn.pipeline import Pipeline

from kernelbench import kernels
from kernelbench.models.tables import training as limits
from kernelbench.models.tables.base import TableModel
from kernelbench.models.tables.classifier import AutoClassifier
from kernelbench.models.tables.dataset import Dataset
from kernelbench.models.tables.encoding import TableEncoder
from kernelbench.models.tables.regressor import AutoRegressor
from kernelbench.models.tables.training import Training

_SHARING_A_GP = ("gp", "svr_gp_kernel")


def resolve(given: Any, data: Dataset, seed: int) -> dict[str, Any]:
    """Names, kernel expressions and estimators, as seeded estimators that take a raw table."""
    kind: Any = AutoClassifier if data.classification else AutoRegressor
    if given is None:
        given = [name for name in kind._named if name != "mkl"]
    if not isinstance(given, Mapping | Sequence) or isinstance(given, str):
        given = [given]
    if not given:
        raise ValueError("models is empty")
    models = {}
    for name, model in (given if isinstance(given, Mapping) else _labelled(given)).items():
        if isinstance(model, TableModel):
            models[str(name)] = clone(model)
        elif hasattr(model, "fit"):
            models[str(name)] = _on_tables(model, data, seed)
        else:
            for label, options in _named(str(name), model, kind).items():
                models[label] = kind(**options, random_state=seed)
    for model in models.values():
        if isinstance(model, TableModel):
            model._recipe(data)  # So that a mistake is named before any model has been fitted.
    return models


def fit(model: Any, training: Training) -> Any:
    """A fitted copy."""
    if isinstance(model, TableModel):
        if model.random_state != training.seed:
            training = Training(training.data, model.random_state)
        return clone(model)._fit(training)
    return clone(model).fit(training.data.table, training.y)


def _labelled(models: Sequence[Any]) -> dict[str, Any]:
    """Objects that print alike may differ, so they are numbered."""
    labels = [m if isinstance(m, str) else " ".join(repr(m).split()) for m in models]
    seen: Counter[str] = Counter()
    found = {}
    for label, model in zip(labels, models, strict=True):
        seen[label] += 1
        is_ambiguous = labels.count(label) > 1 and not isinstance(model, str)
        found[f"{seen[label]}: {label}" if is_ambiguous else label] = model
    return found


def _named(name: str, model: Any, kind: Any) -> dict[str, dict[str, Any]]:
    """A name, "gp:KERNEL" or "svr:KERNEL" is one model; a bare kernel is one of each."""
    if isinstance(model, str) and model in kind._named:
        return {name: {"model": model}}
    family, _, text = model.partition(":") if isinstance(model, str) else ("", "", "")
    try:
        kernel = kernels.as_kernel(text if family in kind._on_kernel else model)
    except ValueError as error:
        raise ValueError(
            f"{name!r} is not one of the models {list(kind._named)}, nor a kernel. {error}"
        ) from None
    if family in kind._on_kernel:
        return {name: {"model": family, "kernel": kernel}}
    return {f"{family}:{name}": {"model": family, "kernel": kernel} for family in kind._on_kernel}


def _on_tables(estimator: Any, data: Dataset, seed: int) -> Any:
    """A pipeline gets the table as it is; any other estimator gets numbers, but unscaled."""
    model = clone(estimator)
    unseeded = [
        n for n, v in model.get_params().items() if n.endswith("random_state") and v is None
    ]
    model.set_params(**dict.fromkeys(unseeded, seed))
    if isinstance(getattr(model, "estimator", model), Pipeline) or isinstance(model, Pipeline):
        return model
    return Pipeline([("encoder", TableEncoder(data.molecules, list(data.X))), ("model", model)])


def _name_of(model: Any) -> str | None:
    return model.model.partition(":")[0] if isinstance(model, TableModel) else None


def batches(models: dict[str, Any]) -> list[dict[str, Any]]:
    """Models that share a fitted GP run together, and first, as they take longest."""
    sharing = {
        name: model
        for wanted in _SHARING_A_GP
        for name, model in models.items()
        if _name_of(model) and model.model == wanted and model.kernel is None
    }
    alone = [{name: model} for name, model in reversed(models.items()) if name not in sharing]
    return ([sharing] if sharing else []) + alone


def size_notes(models: dict[str, Any], n_train: int) -> list[str]:
    """What is done to keep a study of a large table to minutes."""
    tuning = limits.TUNING_ROWS
    used = {_name_of(model) for model in models.values()}
    gps, svms = used & {*_SHARING_A_GP}, used & {"svr", "svc", "svr_gp_kernel", "mkl"}
    notes = []
    own = limits.gp_limits(n_train, any(map(is_classifier, models.values())))
    if gps and own["inducing"]:
        notes.append(
            "The GP is approximate: inducing={inducing}, tune_rows={tune_rows}.".format(**own)
        )
    elif gps and n_train > tuning:
        notes.append(f"The GP uses tune_rows={tuning}, and is conditioned exactly on all rows.")
    if gps and not own["inducing"] and n_train > limits.EXACT_ROWS_WITH_SITES:
        notes.append(
            f"If it takes Student's noise, it is approximate: inducing={limits.INDUCING_ROWS}."
        )
    if svms and n_train > tuning:
        fitted = "all" if n_train <= limits.SVM_ROWS else f"{limits.SVM_ROWS:,}"
        notes.append(f"SVMs are tuned on {tuning:,} rows of each fold, and fitted on {fitted}.")
    if "mkl" in used and n_train > limits.MKL_ROWS:
        notes.append(f"MKL is fitted on {limits.MKL_ROWS:,} rows of each fold.")
    return notes
