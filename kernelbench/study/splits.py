"""How rows are divided into folds. Inner folds follow the same rules as outer ones."""

from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse
from numpy.typing import NDArray
from scipy.sparse.csgraph import connected_components
from sklearn.model_selection import TimeSeriesSplit, check_cv

from kernelbench.study.inputs import Dataset

Split = tuple[NDArray, NDArray]


@dataclass(frozen=True)
class Rules:
    """``units`` labels rows that must stay together; if ``ordered``, it ranks them in time."""

    units: NDArray
    ordered: bool
    strata: NDArray | None

    def of(self, rows: NDArray) -> "Rules":
        return Rules(
            self.units[rows], self.ordered, None if self.strata is None else self.strata[rows]
        )

    def folds(self, count: int, seed: int) -> list[Split]:
        units = np.unique(self.units, return_inverse=True)[1]
        n_units = units.max() + 1
        if self.ordered:
            parts = TimeSeriesSplit(min(count, n_units - 1)).split(np.arange(n_units))
            return [
                (np.flatnonzero(units <= a[-1]), np.flatnonzero(np.isin(units, b)))
                for a, b in parts
            ]
        count = min(count, n_units)
        # Dealing out shuffled units, class by class, gives folds alike in size and in classes.
        fold = np.empty(n_units, int)
        fold[self._shuffled(units, seed)] = np.arange(n_units) % count
        return [
            (np.flatnonzero(fold[units] != k), np.flatnonzero(fold[units] == k))
            for k in range(count)
        ]

    def holdout(self, share: float, seed: int) -> Split:
        units = np.unique(self.units, return_inverse=True)[1]
        n_units = units.max() + 1
        size = int(np.clip(round(share * n_units), 1, n_units - 1))
        chosen = np.arange(n_units - size, n_units)
        if not self.ordered:
            chosen = self._shuffled(units, seed)[np.arange(size) * n_units // size]
        tested = np.isin(units, chosen)
        return np.flatnonzero(~tested), np.flatnonzero(tested)

    def blocks(self, rows: NDArray) -> NDArray:
        """Labels under which rows count as one observation: their units, or ten spans of time."""
        units = np.unique(self.units[rows], return_inverse=True)[1]
        return units * 10 // (units.max() + 1) if self.ordered else units

    def _shuffled(self, units: NDArray, seed: int) -> NDArray:
        order = np.random.default_rng(seed).permutation(units.max() + 1)
        if self.strata is None:
            return order
        first_rows = np.unique(units, return_index=True)[1]
        return order[np.argsort(self.strata[first_rows][order], kind="stable")]


@dataclass(frozen=True)
class Protocol:
    splits: list[Split]
    rules: Rules
    notes: list[str]


def plan_splits(data: Dataset, cv: Any, repeats: int, seed: int) -> Protocol:
    table = (data.X if data.X.shape[1] else data.free_text).assign(**{"\0target": data.y})
    copies = pd.factorize(pd.util.hash_pandas_object(table, index=False))[0]
    strata = pd.factorize(data.y)[0] if data.classification else None
    ordered = data.times is not None or isinstance(cv, TimeSeriesSplit)
    units = copies if data.groups is None else _joined(copies, data.groups)
    if ordered:
        units = np.arange(len(copies)) if data.times is None else data.times
    rules = Rules(units, ordered, strata)
    if not isinstance(cv, int | float | np.number):
        if repeats != 1:
            raise ValueError("repeats applies only when cv is a number")
        return _from_splitter(data, cv, rules, copies)

    if not (int(cv) >= 2 if isinstance(cv, Integral) else 0 < float(cv) < 1):
        raise ValueError(f"cv must be 2 or more folds, or a test share between 0 and 1, got {cv!r}")
    if ordered and repeats != 1:
        raise ValueError("Folds in time order cannot be repeated")
    n_units, needed = len(np.unique(units)), max(int(cv), 2) + ordered
    if n_units < needed or len(units) < 10:
        kind = "times" if ordered else "distinct rows" if data.groups is None else "groups"
        raise ValueError(
            f"This study needs at least 10 rows and {needed} {kind}; "
            f"there are {len(units)} and {n_units}"
        )
    seeds = range(seed, seed + repeats)
    if isinstance(cv, Integral):
        splits, shape = [split for s in seeds for split in rules.folds(int(cv), s)], f"{cv} folds"
    else:
        splits = [rules.holdout(float(cv), s) for s in seeds]
        shape = f"One split with {float(cv):.0%} held out"
    how = "shuffled" if data.groups is None else "keeping each group together"
    how = "in time order, each tested on rows later than all it trained on" if ordered else how
    notes = [f"{shape}, {how}" + (f", repeated {repeats} times." if repeats > 1 else ".")]
    if not ordered and (repeated := len(copies) - copies.max() - 1):
        notes.append(f"{repeated:,} rows repeat another; identical rows stay in one fold.")
    return Protocol(splits, rules, notes)


def _from_splitter(data: Dataset, cv: Any, rules: Rules, copies: NDArray) -> Protocol:
    order = np.arange(len(copies))
    if isinstance(cv, TimeSeriesSplit):
        order = np.argsort(rules.units, kind="stable")
    parts = check_cv(cv, data.y, classifier=data.classification).split(data.X, data.y, data.groups)
    splits = [(order[train], order[test]) for train, test in parts]
    notes = [f"{len(splits)} folds from your splitter."]
    leaked = np.concatenate([np.isin(copies[test], copies[train]) for train, test in splits])
    if leaked.any():
        notes.append(f"{leaked.mean():.0%} of test rows have a copy in training, which flatters.")
    if rules.ordered and any(rules.units[a].max() > rules.units[b].min() for a, b in splits):
        notes.append("It trains on rows later than those it tests, which can flatter.")
    return Protocol(splits, rules, notes)


def _joined(first: NDArray, second: NDArray) -> NDArray:
    """Labels under which rows are together if either labelling says so."""
    offset = first.max() + 1
    size = offset + second.max() + 1
    links = scipy.sparse.coo_array((np.ones(len(first)), (first, second + offset)), (size, size))
    return connected_components(links, directed=False)[1][first]
