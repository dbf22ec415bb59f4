"""The outer folds of a study, with notes on how they were made."""

from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse
from numpy.typing import NDArray
from scipy.sparse.csgraph import connected_components
from sklearn.model_selection import TimeSeriesSplit, check_cv

from kernelbench.models.folds import FoldPolicy, Split
from kernelbench.study.inputs import Dataset


@dataclass(frozen=True)
class Protocol:
    splits: list[Split]
    #: Inner folds follow it too.
    policy: FoldPolicy
    notes: list[str]


def plan_splits(data: Dataset, cv: Any, repeats: int, seed: int) -> Protocol:
    table = (data.X if data.X.shape[1] else data.free_text).assign(**{"\0target": data.y})
    copies = pd.factorize(pd.util.hash_pandas_object(table, index=False))[0]
    classes = pd.factorize(data.y)[0] if data.classification else None
    ordered = data.times is not None or isinstance(cv, TimeSeriesSplit)
    groups = copies if data.groups is None else _joined(copies, data.groups)
    if ordered:
        groups = np.arange(len(copies)) if data.times is None else data.times
    policy = FoldPolicy(groups, ordered, classes)
    if not isinstance(cv, int | float | np.number):
        if repeats != 1:
            raise ValueError("repeats applies only when cv is a number")
        return _from_splitter(data, cv, policy, copies)

    if not (int(cv) >= 2 if isinstance(cv, Integral) else 0 < float(cv) < 1):
        raise ValueError(f"cv must be 2 or more folds, or a test share between 0 and 1, got {cv!r}")
    if ordered and repeats != 1:
        raise ValueError("Folds in time order cannot be repeated")
    n_groups, needed = len(np.unique(groups)), max(int(cv), 2) + ordered
    if n_groups < needed or len(groups) < 10:
        kind = "times" if ordered else "distinct rows" if data.groups is None else "groups"
        raise ValueError(
            f"This study needs at least 10 rows and {needed} {kind}; "
            f"there are {len(groups)} and {n_groups}"
        )
    seeds = np.arange(repeats) + seed % 2**31  # scikit-learn's have 32 bits.
    if isinstance(cv, Integral):
        splits, shape = [split for s in seeds for split in policy.folds(int(cv), s)], f"{cv} folds"
    else:
        splits = [policy.holdout(float(cv), s) for s in seeds]
        shape = f"One split with {float(cv):.0%} held out"
    how = "shuffled" if data.groups is None else "keeping each group together"
    how = "in time order, each tested on rows later than all it trained on" if ordered else how
    notes = [f"{shape}, {how}" + (f", repeated {repeats} times." if repeats > 1 else ".")]
    if not ordered and (repeated := len(copies) - copies.max() - 1):
        notes.append(f"{repeated:,} rows repeat another; identical rows stay in one fold.")
    return Protocol(splits, policy, notes)


def _from_splitter(data: Dataset, cv: Any, policy: FoldPolicy, copies: NDArray) -> Protocol:
    order = np.arange(len(copies))
    if isinstance(cv, TimeSeriesSplit):
        order = np.argsort(policy.groups, kind="stable")
    parts = check_cv(cv, data.y, classifier=data.classification).split(data.X, data.y, data.groups)
    splits = [(order[train], order[test]) for train, test in parts]
    notes = [f"{len(splits)} folds from your splitter."]
    leaked = np.concatenate([np.isin(copies[test], copies[train]) for train, test in splits])
    if leaked.any():
        notes.append(f"{leaked.mean():.0%} of test rows have a copy in training, which flatters.")
    if policy.ordered and any(policy.groups[a].max() > policy.groups[b].min() for a, b in splits):
        notes.append("It trains on rows later than those it tests, which can flatter.")
    return Protocol(splits, policy, notes)


def _joined(first: NDArray, second: NDArray) -> NDArray:
    """Labels under which rows are together if either labelling says so."""
    offset = first.max() + 1
    size = offset + second.max() + 1
    links = scipy.sparse.coo_array((np.ones(len(first)), (first, second + offset)), (size, size))
    return connected_components(links, directed=False)[1][first]
