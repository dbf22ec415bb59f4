"""Which models a study runs: from names, kernel expressions and estimators."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from kernelbench import kernels
from kernelbench.kernels.columns import are_names
from kernelbench.study import contestants
from kernelbench.study.fold import Fitted, Fold
from kernelbench.study.inputs import Dataset

Contestant = Callable[[Fold], Fitted]
_REGRESSORS: dict[str, Contestant] = {
    "mean": contestants.mean,
    "linear": contestants.linear,
    "svr": contestants.svm,
    "gp": contestants.gp,
    "svr_gp_kernel": contestants.svr_gp_kernel,
    "mkl": contestants.mkl,
}
_CLASSIFIERS: dict[str, Contestant] = {
    "majority": contestants.majority,
    "linear": contestants.linear,
    "svc": contestants.svm,
    "mkl": contestants.mkl,
}


def resolve(models: Any, data: Dataset) -> dict[str, Contestant]:
    """Names, kernel expressions and estimators, as functions that fit a fold."""
    known = _CLASSIFIERS if data.classification else _REGRESSORS
    if models is None:
        models = [name for name in known if name != "mkl"]
    if not isinstance(models, Mapping | Sequence) or isinstance(models, str):
        models = [models]
    if not isinstance(models, Mapping):
        models = {_label(model): model for model in models}
    if not models:
        raise ValueError("models is empty")
    entrants: dict[str, Contestant] = {}
    for name, model in models.items():
        if hasattr(model, "fit"):
            entrants[str(name)] = partial(contestants.own_estimator, model)
        elif isinstance(model, str) and model in known:
            entrants[str(name)] = known[model]
        else:
            entrants |= _on_kernel(str(name), model, known, data)
    return entrants


def _label(model: Any) -> str:
    return model if isinstance(model, str) else " ".join(repr(model).split())


def _on_kernel(
    name: str, model: Any, known: dict[str, Contestant], data: Dataset
) -> dict[str, Contestant]:
    """ "gp:KERNEL" or "svr:KERNEL" is one model; a bare kernel is one of each."""
    families = {
        f: use
        for f, use in (
            ("svr", contestants.svm_on),
            ("svc", contestants.svm_on),
            ("gp", contestants.gp_on),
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


def batches(entrants: dict[str, Contestant]) -> list[dict[str, Contestant]]:
    """Models that share a fitted GP run together, and first, as they take longest."""
    sharing: dict[str, Contestant] = {
        n: c
        for f in (contestants.gp, contestants.svr_gp_kernel)
        for n, c in entrants.items()
        if c is f
    }
    alone = [{name: c} for name, c in reversed(entrants.items()) if name not in sharing]
    return ([sharing] if sharing else []) + alone


def size_notes(entrants: dict[str, Contestant], n_train: int) -> list[str]:
    """What is done to keep a study of a large table to minutes."""
    tuning, exact = contestants.TUNING_ROWS, contestants.EXACT_ROWS
    used = {getattr(entrant, "func", entrant) for entrant in entrants.values()}
    gps = used & {contestants.gp, contestants.gp_on, contestants.svr_gp_kernel}
    svms = used & {contestants.svm, contestants.svm_on, contestants.svr_gp_kernel, contestants.mkl}
    notes = []
    if gps and n_train > exact:
        inducing = contestants.INDUCING_ROWS
        notes.append(f"The GP is approximate: inducing={inducing}, tune_rows={exact}.")
    elif gps and n_train > tuning:
        notes.append(f"The GP uses tune_rows={tuning}, and is conditioned exactly on all rows.")
    if svms and n_train > tuning:
        fitted = "all" if n_train <= 5 * exact else f"{5 * exact:,}"
        notes.append(f"SVMs are tuned on {tuning:,} rows of each fold, and fitted on {fitted}.")
    if contestants.mkl in used and n_train > 2 * tuning:
        notes.append(f"MKL is fitted on {2 * tuning:,} rows of each fold.")
    return notes
