"""How rows that are not independent are divided into folds."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from sklearn.model_selection import TimeSeriesSplit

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

    @property
    def most_folds(self) -> int:
        """In time order, the first group can only be trained on."""
        return self.n_groups - self.ordered

    def folds(self, count: int, seed: int | None) -> list[Split]:
        if self.ordered:
            return self._of_rows(TimeSeriesSplit(count).split(np.arange(self.n_groups)))
        # Dealing out the groups, class by class, gives folds alike in size and in classes.
        dealt = self._shuffled(seed)
        tests = (dealt[fold::count] for fold in range(count))
        return self._of_rows((np.setdiff1d(dealt, test), test) for test in tests)

    def holdout(self, share: float, seed: int | None) -> Split:
        numbers = np.arange(self.n_groups)
        size = int(np.clip(round(share * len(numbers)), 1, len(numbers) - 1))
        test = numbers[-size:]
        if not self.ordered:
            test = self._shuffled(seed)[np.arange(size) * len(numbers) // size]
        return self._of_rows([(np.setdiff1d(numbers, test), test)])[0]

    def blocks(self) -> NDArray:
        """Labels under which rows count as one observation: their groups, or ten spans of time."""
        groups = np.unique(self.groups, return_inverse=True)[1]
        return groups * 10 // (groups.max() + 1) if self.ordered else groups

    def _shuffled(self, seed: int | None) -> NDArray:
        """The groups' numbers in random order, and then by the class of each one's first row."""
        first_rows = np.unique(self.groups, return_index=True)[1]
        order = np.random.default_rng(seed).permutation(len(first_rows))
        if self.classes is None:
            return order
        return order[np.argsort(self.classes[first_rows][order], kind="stable")]

    def _of_rows(self, splits_of_groups: Iterable[Split]) -> list[Split]:
        numbers = np.unique(self.groups, return_inverse=True)[1]
        return [
            (np.flatnonzero(np.isin(numbers, train)), np.flatnonzero(np.isin(numbers, test)))
            for train, test in splits_of_groups
        ]
