"""``compare``: cross-validate several models on the same folds."""

import json
import os
import secrets
from dataclasses import replace
from numbers import Integral
from pathlib import Path
from time import perf_counter
from typing import Any

import joblib
import numpy as np
import pandas as pd
import sklearn
from sklearn.model_selection import TimeSeriesSplit

from kernelbench import files, progress
from kernelbench.linalg.threads import one_core
from kernelbench.models import validation
from kernelbench.models.folds import Split
from kernelbench.models.svm.warm_up import compile_before_workers
from kernelbench.models.tables.base import TableModel
from kernelbench.models.tables.classifier import has_rare_class
from kernelbench.models.tables.dataset import Dataset, prepare
from kernelbench.models.tables.training import Training
from kernelbench.study import many, metrics, selection
from kernelbench.study.cautions import cautions
from kernelbench.study.comparison import Comparison
from kernelbench.study.explanation import Study
from kernelbench.study.outcomes import outcome
from kernelbench.study.record import record, table_hash
from kernelbench.study.splits import is_number, plan_splits

#: For each model of a batch, what it did on one fold.
Outcomes = dict[str, dict[str, Any]]
#: On a smaller table, two threads take up to a third longer than one.
_SMALL_ROWS, _SMALL_INPUTS = 250, 100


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
    keep: Any = (),
    real: Any = (),
    checkpoint: str | os.PathLike[str] | None = None,
) -> Comparison:
    """Cross-validate models on the same folds, learning everything inside each training fold.

    Parameters
    ----------
    X : array-like or DataFrame
        May hold text, dates, SMILES and missing values.
    y : array-like
        Numbers, or text for classification. Rows without one are left out.
    models : list or dict, optional
        Names ("mean", "linear", "svr", "gp", "svr_gp_kernel", "mkl"; for classes "majority",
        "linear", "svc", "gp", "mkl"), kernel expressions, "gp:KERNEL", "svr:KERNEL", or
        scikit-learn estimators. A dict gives them your own names. By default all but "mkl".
    cv : int, float or splitter, default 5
        A number of shuffled folds, the share held out by a single split, or a splitter.
    groups : array-like or column name, optional
        Rows of a group stay in one fold. "scaffold" groups molecules by their rings. By default a
        column that labels subjects is the groups; "none" ignores it.
    n_jobs : int, optional
        By default what ``joblib.parallel_config`` says, or else every core if that is quicker.
        It changes no number.
    random_state : int, default 0
        None draws a seed, which is recorded.
    repeats : int, default 1
        How many times to shuffle and split.
    time : "auto", column name or None
        The column by which to split in time order; "auto" looks for dates or their codes.
    task : {"auto", "regression", "classification"}
    keep : list of str, optional
        Columns to use as inputs, though they look like labels.
    real : number or list, optional
        Values such as -999 that look like a mark for a missing value, but are not.
    checkpoint : path, optional
        A folder where finished folds are kept, so that the same call resumes.

    Returns
    -------
    Comparison
    """
    seed = secrets.randbelow(2**31) if random_state is None else random_state
    seed = validation.count("random_state", seed, 0)
    data = _dataset(X, y, cv, task, groups=groups, time=time, keep=keep, real=real)
    splits, notes = plan_splits(data, cv, validation.count("repeats", repeats), seed)
    study = Study(data, splits, selection.resolve(models, data, seed), seed)
    settings = {"seed": seed, "inputs": list(data.X), "cv": str(cv)[:200], "repeats": repeats}
    facts = record(table_hash(data), len(data.y), **settings)
    notes = [f"{len(data.y):,} rows and {data.X.shape[1]} inputs.", *notes, *data.notes]
    notes += cautions(data)
    notes += selection.size_notes(study.models, max(len(train) for train, _ in splits))
    outcomes = _run_all(study, facts, checkpoint, n_jobs, notes)

    metric = "error" if data.classification else "rmse"
    if data.classification and has_rare_class(data.y):
        metric = "balanced_error"
        notes.append("A class is rare, so models are tuned and ranked by balanced error.")
    return Comparison(*_tables(study, outcomes), data.target, notes, facts, metric, study)


def _dataset(X: Any, y: Any, cv: Any, task: str, **options: Any) -> Dataset:
    # Subjects become the groups only where the folds are ours to make.
    least_subjects = (int(cv) if isinstance(cv, Integral) else 5) if is_number(cv) else None
    data = prepare(X, y, task, least_subjects=least_subjects, **options)
    if data.classification and (count := len(np.unique(data.y))) > max(len(data.y) / 4, 2):
        raise ValueError(
            f"The target {data.target!r} has {count:,} classes in {len(data.y):,} rows, which is "
            "too many to learn; choose another column"
        )
    if isinstance(cv, TimeSeriesSplit) and not data.policy.ordered:
        policy = replace(data.policy, groups=np.arange(len(data.y)), ordered=True)
        return replace(data, policy=policy, units="times")
    return data


def _run_all(
    study: Study, facts: dict[str, Any], checkpoint: Any, n_jobs: int | None, notes: list[str]
) -> dict[tuple[str, int], dict[str, Any]]:
    """By model and fold."""
    data, splits = study.data, study.splits
    jobs = [
        (batch, fold) for batch in selection.batches(study.models) for fold in range(len(splits))
    ]
    paths: dict[int, Path] = {}
    for i, (batch, fold) in enumerate(jobs if checkpoint is not None else ()):
        key = joblib.hash((facts, batch, splits[fold], data.policy))
        paths[i] = Path(checkpoint) / f"fold-{key}.json"
    done = {i: kept for i, path in paths.items() if (kept := _kept(path))}
    if done:
        notes.append(f"Resumed: {len(done)} of {len(jobs)} fits were kept from an earlier run.")

    if any(str(getattr(m, "model", "")).startswith(("sv", "mkl")) for m in study.models.values()):
        compile_before_workers()
    with progress.task("Comparing", len(jobs) - len(done)) as bar, progress.Signal() as stop:
        shared = data, study.seed, sklearn.get_config(), stop
        calls = (
            joblib.delayed(_run)(i, batch, splits[fold], *shared)
            for i, (batch, fold) in enumerate(jobs)
            if i not in done
        )
        # A thread needs no seconds to import torch.
        for i, outcomes in many.parallel(n_jobs, "threads", _is_small(study))(calls):
            done[i] = outcomes
            if i in paths:
                files.write_atomically(paths[i], json.dumps(outcomes).encode())
            bar.advance()
    return {(name, fold): done[i][name] for i, (batch, fold) in enumerate(jobs) for name in batch}


def _is_small(study: Study) -> bool:
    """Whether fits spend their time in Python. Nothing is known of a user's own estimators."""
    n_train, n_inputs = len(study.splits[0][0]), study.data.X.shape[1]
    are_ours = all(isinstance(model, TableModel) for model in study.models.values())
    return are_ours and n_train < _SMALL_ROWS and n_inputs < _SMALL_INPUTS


def _kept(path: Path) -> Outcomes | None:
    """A fold whose file is missing or damaged is run again."""
    try:
        return json.loads(path.read_text())
    except (FileNotFoundError, ValueError):
        return None


def _run(
    number: int,
    batch: dict[str, Any],
    split: Split,
    data: Dataset,
    seed: int,
    config: dict[str, Any],
    stop: progress.Signal,
) -> tuple[int, Outcomes]:
    """One fold for some models, on one core, so that rounding is the same at any ``n_jobs``."""
    training, test, outcomes = Training(data.subset(split[0]), seed), data.subset(split[1]), {}
    # scikit-learn keeps its settings for each thread.
    with progress.in_background(stop), one_core(), sklearn.config_context(**config):
        for name, model in batch.items():
            # A model that is handed the GP that another fitted is charged for it too.
            started = perf_counter() - (training.gp[1] if training.gp else 0)
            fitted = selection.fit(model, training)
            timing = {"fit_seconds": perf_counter() - started}
            outcomes[name] = outcome(fitted, training, test, np.unique(data.y)) | timing
    return number, outcomes


def _tables(
    study: Study, outcomes: dict[tuple[str, int], dict[str, Any]]
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The scores of each fold, and every prediction."""
    data, folds, predictions = study.data, [], []
    score = metrics.classification_scores if data.classification else metrics.regression_scores
    for name in study.models:
        for fold, (train, test) in enumerate(study.splits):
            found, label = outcomes[name, fold], {"model": name, "fold": fold}
            rows = pd.DataFrame(
                label | {"row": data.rows[test], "observed": data.y[test]} | found["test"]
            )
            if len(study.splits) == 1:
                rows["block"] = data.policy.of(test).blocks()
            if rows["predicted"].isna().any():
                raise ValueError(f"The model {name!r} predicted NaN in fold {fold}")
            predictions.append(rows)
            folds.append(
                label
                | {"n_train": len(train), "n_test": len(test)}
                | {"train_error" if data.classification else "train_rmse": found["train"]}
                | score(rows)
                | {key: found[key] for key in ("fit_seconds", "hyperparameters")}
            )
    return pd.DataFrame(folds), pd.concat(predictions, ignore_index=True)
