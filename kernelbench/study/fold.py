"""One training fold, and a model fitted on it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from kernelbench.models.folds import FoldPolicy, Split
from kernelbench.study.encoding import Encoder, Scaler

INNER_FOLDS = 3


@dataclass(frozen=True)
class Inputs:
    """A fold's rows in the form that a model takes, and the function that gave them it."""

    train: Any
    of: Callable[[pd.DataFrame], Any]

    def rows(self, rows: NDArray) -> Any:
        return getattr(self.train, "iloc", self.train)[rows]


@dataclass
class Fitted:
    model: Any
    inputs: Inputs
    chosen: dict[str, Any] = field(default_factory=dict)
    #: Time spent by another model on work that this one relies on.
    borrowed_seconds: float = 0.0
    #: Gives the width of intervals, if not the model itself.
    search: Any = None


class Fold:
    """One training fold, with what several models need of it."""

    def __init__(
        self, table: pd.DataFrame, columns: list[str], y: NDArray, policy: FoldPolicy, seed: int
    ) -> None:
        self.table, self.columns, self.y, self.policy, self.seed = table, columns, y, policy, seed
        # These are not cached properties, whose lock in Python 3.11 would make folds take turns.
        self._encoder: Encoder | None = None
        self._inputs: dict[bool | None, Inputs] = {}
        self.fitted_gp: tuple[Fitted, float] | None = None

    @property
    def encoder(self) -> Encoder:
        self._encoder = self._encoder or Encoder().fit(self.table[self.columns])
        return self._encoder

    def as_given(self) -> Inputs:
        return Inputs(self.table, lambda table: table)

    def encoded(self) -> Inputs:
        """Numbers in the user's units."""
        if None not in self._inputs:
            self._inputs[None] = Inputs(self.encoder.transform(self.table), self.encoder.transform)
        return self._inputs[None]

    def scaled(self, power: bool) -> Inputs:
        """Standardised numbers, with or without the power transform."""
        if power not in self._inputs:
            encoded = self.encoded()
            scaler = Scaler(encoded.train, self.encoder.measured * power)
            self._inputs[power] = Inputs(
                scaler.transform(encoded.train), lambda table: scaler.transform(encoded.of(table))
            )
        return self._inputs[power]

    def some(self, count: int) -> NDArray:
        """At most ``count`` rows: the latest if time matters, or else a random sample."""
        if self.policy.ordered:
            return np.sort(np.argsort(self.policy.groups, kind="stable")[-count:])
        return np.sort(np.random.default_rng(self.seed).permutation(len(self.y))[:count])

    def inner(self, rows: NDArray) -> list[Split]:
        """Inner folds of some rows. With too few groups or times, of single rows in their order."""
        policy = self.policy.of(rows)
        if policy.n_groups < 2 + policy.ordered:
            policy = FoldPolicy(np.arange(len(rows)), policy.ordered, policy.classes)
        splits = policy.folds(min(INNER_FOLDS, policy.n_groups - policy.ordered), self.seed % 2**31)
        if policy.classes is not None:
            splits = [split for split in splits if len(np.unique(self.y[rows][split[0]])) > 1]
        if not splits:
            raise ValueError("A training fold has too few rows of its second class to tune on")
        return splits

    def power_helps(self, score: Callable[[NDArray, NDArray], float], count: int) -> bool:
        """``score(X, rows)`` is a model's own criterion; higher is better."""
        if not self.encoder.measured:
            return False
        rows = self.some(count)
        plain, powered = (score(self.scaled(p).rows(rows), rows) for p in (False, True))
        return powered > plain
