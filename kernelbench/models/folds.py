"""How rows are divided into folds, wherever a model is tuned or scored."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.model_selection import (
    GroupKFold,
    GroupShuffleSplit,
    StratifiedKFold,
    StratifiedShuffleSplit,
    TimeSeriesSplit,
)
from sklearn.utils import check_random_state

Split = tuple[NDArray, NDArray]


@dataclass(frozen=True)
class FoldPolicy:
    """Folds are shuffled, because files are often sorted and neighbouring rows alike.

    Attributes
    ----------
    groups : ndarray of shape (n_rows,)
        Rows with the same label stay together.
    ordered : bool
        Whether the labels are times. Each fold is then tested on rows later than all it trains on.
    classes : ndarray of shape (n_rows,), optional
        Folds are made alike in these, as far as the groups allow.
    """

    groups: NDArray
    ordered: bool = False
    classes: NDArray | None = None

    def of(self, rows: NDArray) -> "FoldPolicy":
        classes = None if self.classes is None else self.classes[rows]
        return FoldPolicy(self.groups[rows], self.ordered, classes)

    @property
    def n_groups(self) -> int:
        return len(np.unique(self.groups))

    def folds(self, count: int, seed: Any) -> list[Split]:
        numbers, classes = self._by_group()
        if self.ordered:
            return self._of_rows(TimeSeriesSplit(count).split(numbers))
        if classes is None or len(numbers) < count:
            splitter = GroupKFold(count, shuffle=True, random_state=seed)
            return list(splitter.split(self.groups, groups=self.groups))
        if np.bincount(classes).min() >= count:
            splitter = StratifiedKFold(count, shuffle=True, random_state=seed)
            return self._of_rows(splitter.split(numbers, classes))
        # scikit-learn objects to a class that cannot reach every fold. Dealing still spreads it.
        shuffled = check_random_state(seed).permutation(numbers)
        dealt = shuffled[np.argsort(classes[shuffled], kind="stable")]
        tests = (dealt[fold::count] for fold in range(count))
        return self._of_rows((np.setdiff1d(numbers, test), test) for test in tests)

    def holdout(self, share: float, seed: Any) -> Split:
        numbers, classes = self._by_group()
        size = int(np.clip(round(share * len(numbers)), 1, len(numbers) - 1))
        if self.ordered:
            return self._of_rows([(numbers[:-size], numbers[-size:])])[0]
        smaller = min(size, len(numbers) - size)
        if classes is not None and classes.max() < smaller and np.bincount(classes).min() > 1:
            splitter = StratifiedShuffleSplit(1, test_size=size, random_state=seed)
            return self._of_rows(splitter.split(numbers, classes))[0]
        splitter = GroupShuffleSplit(1, test_size=size, random_state=seed)
        return next(splitter.split(self.groups, groups=self.groups))

    def blocks(self, rows: NDArray) -> NDArray:
        """Labels under which rows count as one observation: their groups, or ten spans of time."""
        groups = np.unique(self.groups[rows], return_inverse=True)[1]
        return groups * 10 // (groups.max() + 1) if self.ordered else groups

    def _by_group(self) -> tuple[NDArray, NDArray | None]:
        """A number for each group, and the class of its first row."""
        first_rows = np.unique(self.groups, return_index=True)[1]
        if self.classes is None:
            return np.arange(len(first_rows)), None
        return np.arange(len(first_rows)), np.unique(self.classes[first_rows], return_inverse=True)[
            1
        ]

    def _of_rows(self, splits_of_groups: Iterable[Split]) -> list[Split]:
        numbers = np.unique(self.groups, return_inverse=True)[1]
        return [
            (np.flatnonzero(np.isin(numbers, train)), np.flatnonzero(np.isin(numbers, test)))
            for train, test in splits_of_groups
        ]
