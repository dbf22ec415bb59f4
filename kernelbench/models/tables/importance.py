"""How much worse a model predicts held-out rows when one column is shuffled (Breiman, 2001)."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import stdtrit
from sklearn.base import clone, is_classifier
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import check_is_fitted

from kernelbench import progress
from kernelbench.linalg.threads import map_in_threads
from kernelbench.models import validation
from kernelbench.models.folds import Split
from kernelbench.models.tables import frames
from kernelbench.models.tables.base import TableModel
from kernelbench.models.tables.dataset import prepare

#: Held-out rows beyond these would cost more than they sharpen the answer.
MOST_ROWS = 2000
#: Keeps the log loss finite.
LEAST_PROBABILITY = 1e-15
_FOLDS = 5
#: Names the losses with no column shuffled. No column of a table has this name.
_UNSHUFFLED = "\0"


def importance(
    model: Any, X: Any, y: Any, *, groups: Any = None, n_repeats: int = 5, random_state: int = 0
) -> pd.DataFrame:
    """Measure how much the held-out error rises when each column is shuffled.

    Columns that carry the same information cover for one another, and so each seems to matter less.

    Parameters
    ----------
    model : estimator
        If it is not fitted, or is a table model that was fitted on these rows, copies of it are
        cross-validated on five folds. Any other is scored as it is, so give it new rows.
    X : DataFrame or array-like of shape (n_rows, n_columns)
        A table model's fingerprint columns are shuffled together, as one.
    y : array-like of shape (n_rows,)
    groups : array-like or column name, optional
        As in ``compare``, for those folds.
    n_repeats : int, default 5
        Shuffles of each column.
    random_state : int, default 0

    Returns
    -------
    DataFrame
        A row for each column, from the most important down. ``importance`` is the rise in RMSE; or
        for classes in log loss, or in error rate if there are no probabilities. ``se`` is its
        standard error over rows, and ``lower`` and ``upper`` are its 95% interval.
    """
    n_repeats, seed = validation.count("n_repeats", n_repeats), random_state
    X = X if isinstance(X, pd.DataFrame) else np.asarray(X)
    rows_of = getattr(X, "iloc", X)
    data = prepare(X, y, "classification" if is_classifier(model) else "regression", groups)
    target = frames.as_target(y).to_numpy()[data.rows]

    def losses(fitted: Any, test: NDArray, most: int) -> pd.DataFrame:
        test = np.random.default_rng(seed).permutation(test)[:most]
        found = shuffled_losses(fitted, rows_of[data.rows[test]], target[test], n_repeats, seed)
        return found.set_axis(data.policy.blocks()[test])

    def cross_validated(split: Split) -> pd.DataFrame:
        train, options = split[0], {}
        if isinstance(model, TableModel) and groups is not None:
            options["groups"] = groups if isinstance(groups, str) else data.policy.groups[train]
        fitted = clone(model).fit(rows_of[data.rows[train]], target[train], **options)
        task.advance()
        return losses(fitted, split[1], MOST_ROWS // _FOLDS)

    if _can_be_tested(model, X):
        return summarise(losses(model, np.arange(len(target)), MOST_ROWS), model)
    splits = data.policy.folds(min(_FOLDS, data.policy.most_folds), seed)
    with progress.task("Cross-validating", len(splits)) as task:
        return summarise(pd.concat(map_in_threads(cross_validated, splits)), model)


def shuffled_losses(model: Any, X: Any, y: NDArray, n_repeats: int, seed: int) -> pd.DataFrame:
    """Each row's loss as it is, and its mean loss with each input shuffled."""
    random, rows = np.random.default_rng(seed), np.tile(np.arange(len(y)), n_repeats)
    found, repeated = {_UNSHUFFLED: _losses(model, X, y)}, getattr(X, "iloc", X)[rows]
    for name, positions in _inputs(model, X).items():
        progress.checkpoint()
        order = np.concatenate([random.permutation(len(y)) for _ in range(n_repeats)])
        shuffled = repeated.copy()
        if isinstance(X, pd.DataFrame):
            shuffled.isetitem(positions, X.iloc[order, positions].set_axis(shuffled.index))
        else:
            shuffled[:, positions] = X[order][:, positions]
        found[name] = _losses(model, shuffled, y[rows]).reshape(n_repeats, -1).mean(0)
    return pd.DataFrame(found)


def summarise(losses: pd.DataFrame, model: Any) -> pd.DataFrame:
    """Rows with the same index are not independent, so they count as one in the interval."""
    losses = losses.apply(lambda column: column.fillna(losses[_UNSHUFFLED]))
    scores = losses.mean()
    influences = losses - scores
    if not is_classifier(model):
        scores = np.sqrt(scores)
        influences /= 2 * scores.clip(lower=1e-300)
    rises = scores.drop(_UNSHUFFLED) - scores[_UNSHUFFLED]
    blocks = influences[rises.index].sub(influences[_UNSHUFFLED], axis=0).groupby(level=0).sum()
    se = blocks.std() * np.sqrt(len(blocks)) / len(losses)
    half = stdtrit(len(blocks) - 1, 0.975) * se
    table = pd.DataFrame(
        {"importance": rises, "se": se, "lower": rises - half, "upper": rises + half}
    )
    has_probabilities = hasattr(model, "predict_proba")
    table.attrs["score"] = (
        "RMSE" if not is_classifier(model) else "log loss" if has_probabilities else "error rate"
    )
    return table.sort_values("importance", ascending=False, kind="stable").rename_axis("column")


def _can_be_tested(model: Any, X: Any) -> bool:
    try:
        check_is_fitted(model)
    except NotFittedError:
        return False
    return not (isinstance(model, TableModel) and model._share_seen(X) > 0.5)


def _inputs(model: Any, X: Any) -> dict[str, list[int]]:
    """The positions of the columns that are shuffled together."""
    names = list(map(str, X.columns)) if frames.has_names(X) else frames.default_names(X.shape[1])
    bits = model.encoder_.of_kind("bit") if isinstance(model, TableModel) else []
    inputs: dict[str, list[int]] = {}
    for position, name in enumerate(names):
        inputs.setdefault("fingerprint" if name in bits else name, []).append(position)
    return inputs


def _losses(model: Any, X: Any, y: NDArray) -> NDArray:
    if not is_classifier(model):
        return (y.astype(float) - np.ravel(model.predict(X))) ** 2
    if not hasattr(model, "predict_proba"):
        return (model.predict(X) != y).astype(float)
    is_own = y[:, None].astype(object) == model.classes_.astype(object)
    return -np.log((model.predict_proba(X) * is_own).sum(1).clip(LEAST_PROBABILITY))
