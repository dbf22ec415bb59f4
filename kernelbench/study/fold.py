"""One training fold, and a model fitted on it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from kernelbench.study.encoding import Encoder, Scaler
from kernelbench.study.splits import Rules, Split

INNER_FOLDS = 3


@dataclass
class Fitted:
    """A model, with the function that turns the table's rows into its inputs."""

    model: Any
    inputs: Callable[[pd.DataFrame], Any]
    chosen: dict[str, Any] = field(default_factory=dict)
    #: Time spent by another model on work that this one relies on.
    borrowed_seconds: float = 0.0
    #: Gives the width of intervals, if not the model itself.
    search: Any = None


class Fold:
    """One training fold, with what several models need of it."""

    def __init__(
        self, table: pd.DataFrame, columns: list[str], y: NDArray, rules: Rules, seed: int
    ) -> None:
        self.table, self.columns, self.y, self.rules, self.seed = table, columns, y, rules, seed
        self._encoder: Encoder | None = None
        self._scalers: dict[bool, Scaler] = {}
        # Not a cached_property, whose lock in Python 3.11 would make folds take turns.
        self.fitted_gp: tuple[Fitted, float] | None = None

    @property
    def encoder(self) -> Encoder:
        self._encoder = self._encoder or Encoder().fit(self.table[self.columns])
        return self._encoder

    def inputs(self, power: bool) -> Callable[[pd.DataFrame], NDArray]:
        """Standardised inputs, with or without the power transform."""
        if power not in self._scalers:
            self._scalers[power] = Scaler(
                self.encoder.transform(self.table), self.encoder.measured * power
            )
        return lambda table: self._scalers[power].transform(self.encoder.transform(table))

    def some(self, count: int) -> NDArray:
        """At most ``count`` rows: the latest if time matters, or else a random sample."""
        if self.rules.ordered:
            return np.sort(np.argsort(self.rules.units, kind="stable")[-count:])
        return np.sort(np.random.default_rng(self.seed).permutation(len(self.y))[:count])

    def inner(self, rows: NDArray) -> list[Split]:
        """Inner folds of some rows. With too few groups or times, of single rows in their order."""
        rules = self.rules.of(rows)
        if len(np.unique(rules.units)) < 2 + rules.ordered:
            rules = Rules(np.arange(len(rows)), rules.ordered, rules.strata)
        splits = rules.folds(INNER_FOLDS, self.seed)
        if rules.strata is not None:
            splits = [split for split in splits if len(np.unique(self.y[rows][split[0]])) > 1]
        if not splits:
            raise ValueError("A training fold has too few rows of its second class to tune on")
        return splits

    def power_helps(self, score: Callable[[NDArray, NDArray], float], count: int) -> bool:
        """``score(X, rows)`` is a model's own criterion; higher is better."""
        if not self.encoder.measured:
            return False
        rows = self.some(count)
        plain, powered = (score(self.inputs(p)(self.table.iloc[rows]), rows) for p in (False, True))
        return powered > plain

    def distinct(self, rows: NDArray) -> NDArray:
        """Exact repeats make a likelihood rise without end as the noise goes to 0."""
        return rows[
            ~self.table[self.columns]
            .iloc[rows]
            .assign(**{"\0": self.y[rows]})
            .duplicated()
            .to_numpy()
        ]
