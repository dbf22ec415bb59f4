"""The outer folds of a study, with notes on how they were made."""

from numbers import Integral
from typing import Any

import numpy as np
from sklearn.model_selection import TimeSeriesSplit, check_cv

from kernelbench.models.folds import Split
from kernelbench.models.tables.dataset import Dataset

_FEWEST_ROWS = 10


def is_number(cv: Any) -> bool:
    return isinstance(cv, int | float | np.number)


def plan_splits(data: Dataset, cv: Any, repeats: int, seed: int) -> tuple[list[Split], list[str]]:
    if not is_number(cv) and repeats != 1:
        raise ValueError("repeats applies only when cv is a number")
    splits, notes = _own(data, cv, repeats, seed) if is_number(cv) else _from_splitter(data, cv)
    if not data.policy.ordered:
        leaked = np.concatenate([np.isin(data.copies[b], data.copies[a]) for a, b in splits])
        if leaked.any():
            notes.append(
                f"{leaked.mean():.0%} of test rows have a copy in training, which flatters."
            )
    return splits, notes + (_unlearnable_classes(data, splits) if data.classification else [])


def _own(data: Dataset, cv: Any, repeats: int, seed: int) -> tuple[list[Split], list[str]]:
    policy = data.policy
    if not (int(cv) >= 2 if isinstance(cv, Integral) else 0 < float(cv) < 1):
        raise ValueError(f"cv must be 2 or more folds, or a test share between 0 and 1, got {cv!r}")
    if policy.ordered and repeats != 1:
        raise ValueError("Folds in time order cannot be repeated")
    needed = max(int(cv), 2) + policy.ordered
    if policy.n_groups < needed or len(data.y) < _FEWEST_ROWS:
        raise ValueError(
            f"This study needs at least {_FEWEST_ROWS} rows and {needed} {data.units}; "
            f"there are {len(data.y)} and {policy.n_groups}"
        )
    seeds = range(seed, seed + repeats)
    if isinstance(cv, Integral):
        splits, shape = [split for s in seeds for split in policy.folds(int(cv), s)], f"{cv} folds"
    else:
        splits = [policy.holdout(float(cv), s) for s in seeds]
        shape = f"One split with {float(cv):.0%} held out"
    how = {
        "distinct rows": "shuffled",
        "groups": f"keeping each of {policy.n_groups:,} groups together",
        "times": "in time order, each tested on rows later than all it trained on",
    }[data.units]
    notes = [f"{shape}, {how}" + (f", repeated {repeats} times." if repeats > 1 else ".")]
    if data.units == "distinct rows" and (repeated := len(data.y) - policy.n_groups):
        notes.append(f"{repeated:,} rows repeat another's inputs; such rows stay in one fold.")
    return splits, notes


def _from_splitter(data: Dataset, cv: Any) -> tuple[list[Split], list[str]]:
    order, times = np.arange(len(data.y)), data.policy.groups
    if isinstance(cv, TimeSeriesSplit):
        order = np.argsort(times, kind="stable")
    parts = check_cv(cv, data.y, classifier=data.classification).split(data.X, data.y, data.groups)
    splits = [(order[train], order[test]) for train, test in parts]
    notes = [f"{len(splits)} folds from your splitter."]
    if data.policy.ordered and any(times[a].max() > times[b].min() for a, b in splits):
        notes.append("It trains on rows later than those it tests, which can flatter.")
    return splits, notes


def _unlearnable_classes(data: Dataset, splits: list[Split]) -> list[str]:
    """A training fold needs two classes. Any other that it lacks is only pointed out."""
    lacking = set()
    for fold, (train, _) in enumerate(splits):
        absent = np.setdiff1d(data.y, data.y[train]).tolist()
        if len(np.unique(data.y[train])) < 2:
            remedy = {
                "distinct rows": "Collect more rows of it, or merge it with another class",
                "groups": "It occurs in too few groups; ignore them with --groups none",
                "times": "It first occurs late: train on more with --holdout 0.2, or shuffle "
                "the rows with --time none",
            }[data.units]
            raise ValueError(
                f"Fold {fold} has no training row of the class {absent[0]!r}. {remedy}."
            )
        lacking.update(absent)
    return [f"Some folds have no training row of the class {name!r}." for name in sorted(lacking)]
