"""``compare``: cross-validate several models on the same folds."""

import inspect
import json
import os
import secrets
import time as clock
from pathlib import Path
from typing import Any

import joblib
import numpy as np
import pandas as pd
from scipy.special import ndtri

from kernelbench import files, progress
from kernelbench.linalg.threads import one_core
from kernelbench.models import validation
from kernelbench.models.folds import FoldPolicy, Split
from kernelbench.study import metrics, selection
from kernelbench.study.comparison import Comparison
from kernelbench.study.fold import Fitted, Fold
from kernelbench.study.inputs import Dataset, prepare
from kernelbench.study.record import record
from kernelbench.study.selection import Trainer
from kernelbench.study.splits import Protocol, plan_splits

_TRAIN_SCORE_ROWS = 5000


def compare(
    X: Any,
    y: Any,
    models: Any = None,
    cv: Any = 5,
    groups: Any = None,
    n_jobs: int | None = None,
    random_state: int | None = 0,
    *,
    repeats: int = 1,
    time: Any = "auto",
    task: str = "auto",
    checkpoint: str | os.PathLike[str] | None = None,
) -> Comparison:
    """Cross-validate models on the same folds, learning everything inside each training fold.

    Parameters
    ----------
    X : array-like or DataFrame
        May hold text, dates and missing values.
    y : array-like
        Numbers, or text for classification. Rows without one are left out.
    models : list or dict, optional
        Names ("mean", "linear", "svr", "gp", "svr_gp_kernel", "mkl"; for classes "majority",
        "linear", "svc", "mkl"), kernel expressions, "gp:KERNEL", "svr:KERNEL", or scikit-learn
        estimators. A dict gives them your own names. By default all the names but "mkl".
    cv : int, float or splitter, default 5
        A number of shuffled folds, the share held out by a single split, or a splitter.
    groups : array-like or column name, optional
        Rows of a group stay in one fold.
    n_jobs : int, optional
        By default what ``joblib.parallel_config`` says, or else every core. It changes no number.
    random_state : int, default 0
        None draws a seed, which is recorded.
    repeats : int, default 1
        How many times to shuffle and split.
    time : "auto", column name or None
        The column by which to split in time order; "auto" is the first that holds dates.
    task : {"auto", "regression", "classification"}
    checkpoint : path, optional
        A folder where finished folds are kept, so that the same call resumes.

    Returns
    -------
    Comparison
    """
    seed = secrets.randbelow(2**31) if random_state is None else random_state
    seed = validation.count("random_state", seed, 0)
    data = prepare(X, y, groups, time, task)
    protocol = plan_splits(data, cv, validation.count("repeats", repeats), seed)
    trainers = selection.resolve(models, data)
    facts = record(
        data.fingerprint(),
        len(data.y),
        seed=seed,
        inputs=list(data.X),
        cv=str(cv)[:200],
        repeats=repeats,
    )
    jobs = [
        (batch, fold)
        for batch in selection.batches(trainers)
        for fold in range(len(protocol.splits))
    ]

    def kept_at(batch: dict[str, Trainer], fold: int) -> Path | None:
        if checkpoint is None:
            return None
        key = joblib.hash(
            (facts, batch, protocol.splits[fold], protocol.policy, data.classification)
        )
        return Path(checkpoint) / f"fold-{key}.json"

    paths = [kept_at(*job) for job in jobs]
    done = {
        i: json.loads(path.read_text()) for i, path in enumerate(paths) if path and path.exists()
    }
    notes = [f"{len(data.y):,} rows and {data.X.shape[1]} inputs.", *protocol.notes, *data.notes]
    notes += selection.size_notes(trainers, max(len(train) for train, _ in protocol.splits))
    if done:
        notes.append(f"Resumed: {len(done)} of {len(jobs)} fits were kept from an earlier run.")

    with progress.task("Comparing", len(jobs) - len(done)) as bar, progress.Signal() as stop:
        calls = (
            joblib.delayed(_run)(i, batch, data, protocol.splits[fold], protocol.policy, seed, stop)
            for i, (batch, fold) in enumerate(jobs)
            if i not in done
        )
        for i, outcome in _parallel(n_jobs)(calls):
            done[i] = outcome
            if path := paths[i]:
                files.write_atomically(path, json.dumps(outcome).encode())
            bar.advance()
    outcomes = {
        (name, fold): done[i][name] for i, (batch, fold) in enumerate(jobs) for name in batch
    }
    return _assemble(outcomes, list(trainers), data, protocol, notes, facts)


def _parallel(n_jobs: int | None) -> joblib.Parallel:
    # The work releases the interpreter lock, and a thread needs no seconds to import torch.
    if n_jobs is None:
        n_jobs = joblib.parallel.get_active_backend()[1] or -1
    return joblib.Parallel(n_jobs, prefer="threads", batch_size=1, return_as="generator_unordered")


def _run(
    number: int,
    batch: dict[str, Trainer],
    data: Dataset,
    split: Split,
    policy: FoldPolicy,
    seed: int,
    stop: progress.Signal,
) -> tuple[int, dict[str, dict[str, Any]]]:
    """One fold for some models, on one core, so that rounding is the same at any ``n_jobs``."""
    train, test = split
    table, outcomes = data.X.join(data.free_text), {}
    with progress.in_background(stop), one_core():
        fold = Fold(table.iloc[train], list(data.X), data.y[train], policy.of(train), seed)
        for name, trainer in batch.items():
            started = clock.perf_counter()
            fitted = trainer(fold)
            seconds = clock.perf_counter() - started + fitted.borrowed_seconds
            outcomes[name] = _outcome(fitted, fold, table.iloc[test]) | {"fit_seconds": seconds}
    return number, outcomes


def _outcome(fitted: Fitted, fold: Fold, held_out: pd.DataFrame) -> dict[str, Any]:
    """In plain values, so that it can be kept as JSON."""
    seen = fold.some(_TRAIN_SCORE_ROWS)
    y, refit = fold.y[seen], np.ravel(fitted.model.predict(fitted.inputs.rows(seen)))
    return {
        "train": metrics.rmse(y, refit)
        if fold.policy.classes is None
        else float(np.mean(refit != y)),
        "hyperparameters": {key: _as_json(value) for key, value in fitted.chosen.items()},
        "test": {key: np.ravel(v).tolist() for key, v in _predict(fitted, held_out).items()},
    }


def _as_json(value: Any) -> Any:
    value = value.tolist() if isinstance(value, np.generic | np.ndarray) else value
    return value if isinstance(value, bool | int | float | str | None) else repr(value)


def _predict(fitted: Fitted, table: pd.DataFrame) -> dict[str, Any]:
    model, X = fitted.model, fitted.inputs.of(table)
    last_step = model[-1] if hasattr(model, "steps") else model
    if "return_std" in inspect.signature(last_step.predict).parameters:
        mean, std = map(np.ravel, model.predict(X, return_std=True))
        half = ndtri((1 + metrics.LEVEL) / 2) * std
        lower, upper = mean - half, mean + half
        if hasattr(model, "predict_interval"):
            lower, upper = model.predict_interval(X, level=metrics.LEVEL)
        return {"predicted": mean, "std": std, "lower": lower, "upper": upper}
    predicted, search = np.ravel(model.predict(X)), fitted.search or model
    if len(getattr(search, "residuals_", ())) * (1 - metrics.LEVEL) < 1:
        return {"predicted": predicted}
    half = search.interval_half_width(metrics.LEVEL)
    return {"predicted": predicted, "lower": predicted - half, "upper": predicted + half}


def _assemble(
    outcomes: dict[tuple[str, int], dict[str, Any]],
    names: list[str],
    data: Dataset,
    protocol: Protocol,
    notes: list[str],
    facts: dict[str, Any],
) -> Comparison:
    score = metrics.classification_scores if data.classification else metrics.regression_scores
    folds, predictions = [], []
    for name in names:
        for fold, (train, test) in enumerate(protocol.splits):
            outcome, label = outcomes[name, fold], {"model": name, "fold": fold}
            rows = pd.DataFrame(
                label | {"row": data.rows[test], "observed": data.y[test]} | outcome["test"]
            )
            if len(protocol.splits) == 1:
                rows["block"] = protocol.policy.blocks(test)
            if rows["predicted"].isna().any():
                raise ValueError(f"The model {name!r} predicted NaN in fold {fold}")
            predictions.append(rows)
            folds.append(
                label
                | {"n_train": len(train), "n_test": len(test)}
                | {"train_error" if data.classification else "train_rmse": outcome["train"]}
                | score(rows)
                | {key: outcome[key] for key in ("fit_seconds", "hyperparameters")}
            )
    return Comparison(
        pd.DataFrame(folds), pd.concat(predictions, ignore_index=True), data.target, notes, facts
    )
