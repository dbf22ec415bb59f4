"""A study's models after their scores: fitted on all rows, and explained."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from kernelbench import progress
from kernelbench.linalg.threads import map_in_threads
from kernelbench.models.folds import Split
from kernelbench.models.tables import importance
from kernelbench.models.tables.dataset import Dataset
from kernelbench.models.tables.training import Training
from kernelbench.study import selection

#: Folds are fitted again until so many rows have been held out, but no more than five of them.
_ENOUGH_ROWS, _MOST_FOLDS = 250, 5
#: Shuffles of each column, so that there are about this many shuffled rows in all.
_SHUFFLED_ROWS = 20_000


@dataclass
class Study:
    """What a ``Comparison`` needs in order to fit its models again."""

    data: Dataset
    splits: list[Split]
    models: dict[str, Any]
    seed: int
    explained: dict[str, tuple[Any, pd.DataFrame]] = field(default_factory=dict)

    def fit(self, name: str, rows: Any = None) -> Any:
        data = self.data if rows is None else self.data.subset(rows)
        return selection.fit(self.models[name], Training(data, self.seed))

    def explain(self, name: str) -> tuple[Any, pd.DataFrame]:
        """The model fitted on all rows, and its importances on the last folds' held-out rows."""
        if name not in self.explained:
            splits = self.splits[::-1][:_MOST_FOLDS]
            held_out = np.cumsum([len(test) for _, test in splits])
            splits = splits[: 1 + np.searchsorted(held_out, _ENOUGH_ROWS)]

            def run(split: Split | None) -> Any:
                found = self.fit(name) if split is None else self._losses(name, split, len(splits))
                task.advance()
                return found

            with progress.task("Explaining", 1 + len(splits)) as task:
                model, *losses = map_in_threads(run, [None, *splits])
            self.explained[name] = model, importance.summarise(pd.concat(losses), model)
        return self.explained[name]

    def _losses(self, name: str, split: Split, n_splits: int) -> pd.DataFrame:
        train, test = split
        test = np.random.default_rng(self.seed).permutation(test)[: importance.MOST_ROWS]
        held = self.data.subset(test)
        n_repeats = int(np.clip(_SHUFFLED_ROWS // (n_splits * held.X.size or 1), 1, 5))
        losses = importance.shuffled_losses(
            self.fit(name, train), held.table, held.y, n_repeats, self.seed
        )
        return losses.set_axis(self.data.policy.blocks()[test])
