"""Which models a study runs: from names, kernel expressions and estimators."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from kernelbench import kernels
from kernelbench.kernels.columns import are_names
from kernelbench.study import models
from kernelbench.study.fold import Fitted, Fold
from kernelbench.study.inputs import Dataset

Trainer = Callable[[Fold], Fitted]
_REGRESSORS: dict[str, Trainer] = {
    "mean": models.mean,
    "linear": models.linear,
    "svr": models.svm,
    "gp": models.gp,
    "svr_gp_kernel": models.svr_gp_kernel,
    "mkl": models.mkl,
}
_CLASSIFIERS: dict[str, Trainer] = {
    "majority": models.majority,
    "linear": models.linear,
    "svc": models.svm,
    "mkl": models.mkl,
}


def resolve(given: Any, data: Dataset) -> dict[str, Trainer]:
    """Names, kernel expressions and estimators, as functions that fit a fold."""
    known = _CLASSIFIERS if data.classification else _REGRESSORS
    if given is None:
        given = [name for name in known if name != "mkl"]
    if not isinstance(given, Mapping | Sequence) or isinstance(given, str):
        given = [given]
    if not isinstance(given, Mapping):
        given = {_label(model): model for model in given}
    if not given:
        raise ValueError("models is empty")
    trainers: dict[str, Trainer] = {}
    for name, model in given.items():
        if hasattr(model, "fit"):
            trainers[str(name)] = partial(models.own_estimator, model)
        elif isinstance(model, str) and model in known:
            trainers[str(name)] = known[model]
        else:
            trainers |= _on_kernel(str(name), model, known, data)
    return trainers


def _label(model: Any) -> str:
    return model if isinstance(model, str) else " ".join(repr(model).split())


def _on_kernel(
    name: str, model: Any, known: dict[str, Trainer], data: Dataset
) -> dict[str, Trainer]:
    """ "gp:KERNEL" or "svr:KERNEL" is one model; a bare kernel is one of each."""
    families = {
        f: use
        for f, use in (
            ("svr", models.svm_on),
            ("svc", models.svm_on),
            ("gp", models.gp_on),
        )
        if f in known
    }
    family, _, text = model.partition(":") if isinstance(model, str) else ("", "", "")
    try:
        kernel = kernels.as_kernel(text if family in families else model)
    except ValueError as error:
        raise ValueError(
            f"{name!r} is not one of the models {list(known)}, nor a kernel. {error}"
        ) from None
    by_position = any(k.columns is not None and not are_names(k.columns) for k in kernel.walk())
    if by_position and not data.keeps_positions:
        raise ValueError(f"Some columns are encoded or left out, so {name!r} must name its columns")
    if family in families:
        return {name: partial(families[family], kernel)}
    return {f"{family}:{name}": partial(use, kernel) for family, use in families.items()}


def batches(trainers: dict[str, Trainer]) -> list[dict[str, Trainer]]:
    """Models that share a fitted GP run together, and first, as they take longest."""
    sharing: dict[str, Trainer] = {
        n: c for f in (models.gp, models.svr_gp_kernel) for n, c in trainers.items() if c is f
    }
    alone = [{name: c} for name, c in reversed(trainers.items()) if name not in sharing]
    return ([sharing] if sharing else []) + alone


def size_notes(trainers: dict[str, Trainer], n_train: int) -> list[str]:
    """What is done to keep a study of a large table to minutes."""
    tuning, exact = models.TUNING_ROWS, models.EXACT_ROWS
    used = {getattr(trainer, "func", trainer) for trainer in trainers.values()}
    gps = used & {models.gp, models.gp_on, models.svr_gp_kernel}
    svms = used & {models.svm, models.svm_on, models.svr_gp_kernel, models.mkl}
    notes = []
    if gps and n_train > exact:
        inducing = models.INDUCING_ROWS
        notes.append(f"The GP is approximate: inducing={inducing}, tune_rows={exact}.")
    elif gps and n_train > tuning:
        notes.append(f"The GP uses tune_rows={tuning}, and is conditioned exactly on all rows.")
    if svms and n_train > tuning:
        fitted = "all" if n_train <= 5 * exact else f"{5 * exact:,}"
        notes.append(f"SVMs are tuned on {tuning:,} rows of each fold, and fitted on {fitted}.")
    if models.mkl in used and n_train > 2 * tuning:
        notes.append(f"MKL is fitted on {2 * tuning:,} rows of each fold.")
    return notes
