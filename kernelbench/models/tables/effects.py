"""What a model predicts as one or two inputs vary, with the others at their typical values."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.base import is_classifier

from kernelbench.models.tables import frames
from kernelbench.models.tables.base import TableModel

_MOST_LEVELS, _TAILS = 12, np.array([0.025, 0.975])


class Slices:
    """Typical is the median of numbers and dates, and the commonest level of text."""

    def __init__(self, model: Any, X: Any) -> None:
        self.model, self._given = model, X
        is_table_model = isinstance(model, TableModel)
        self.table = frames.typed(model._matched(X) if is_table_model else frames.as_table(X))
        self._typical = self.table.iloc[:1].assign(
            **{name: _typical(column) for name, column in self.table.items()}
        )
        names = model.encoder_.of_kind("number", "date", "text") if is_table_model else self.table
        #: The columns that it makes sense to vary.
        self.names = [name for name in names if self.table[name].nunique() > 1]

    def named(self, columns: Any) -> list[str]:
        """From names or positions."""
        given: Any = [columns] if np.isscalar(columns) else columns
        names = [
            self.table.columns[c] if isinstance(c, int | np.integer) else str(c) for c in given
        ]
        frames.require_columns(self.table, names)
        return names

    def strongest(self, count: int, among: list[str] | None = None) -> list[str]:
        """The columns along which the prediction changes most."""
        names = self.names if among is None else among
        if len(names) <= 1:
            return names
        grids = [self.grid(name, 5) for name in names]
        rows = pd.concat([self.rows({n: grid}) for n, grid in zip(names, grids, strict=True)])
        parts = np.split(self.means(rows), np.cumsum([len(grid) for grid in grids[:-1]]))
        changes = np.array([np.ptp(part, axis=0).max() for part in parts])
        return [names[position] for position in np.argsort(-changes, kind="stable")[:count]]

    def grid(self, name: str, count: int) -> pd.Index:
        column = self.table[name].dropna()
        if frames.is_text(column):
            return pd.Index(column.value_counts().index[:_MOST_LEVELS].tolist())
        if column.nunique() <= 2:
            return pd.Index(column.unique()).sort_values()
        # The few most extreme rows would otherwise take up most of the axis.
        low, high = column.quantile([0.01, 0.99])
        low, high = (low, high) if low < high else (column.min(), column.max())
        if column.dtype.kind == "M":
            return pd.date_range(low, high, count)
        return pd.Index(np.linspace(low, high, count))

    def rows(self, values: dict[str, Any]) -> pd.DataFrame:
        count = len(next(iter(values.values())))
        return self._typical.iloc[[0] * count].reset_index(drop=True).assign(**values)

    def means(self, rows: pd.DataFrame) -> NDArray:
        """A column for a number; or the probability of each class, or of the second of two."""
        if not is_classifier(self.model):
            return np.reshape(self.model.predict(self._as_given(rows)), (len(rows), -1))
        probabilities = self.model.predict_proba(self._as_given(rows))
        return probabilities[:, 1:] if probabilities.shape[1] == 2 else probabilities

    def band(self, rows: pd.DataFrame) -> NDArray | None:
        """Of shape (n_rows, 2): a 95% interval, if the model has one."""
        if hasattr(self.model, "_probability_band"):
            return self.model._probability_band(rows, _TAILS)
        if hasattr(self.model, "predict_quantiles"):
            return self.model.predict_quantiles(self._as_given(rows), _TAILS)
        if hasattr(self.model, "predict_interval"):
            return np.column_stack(self.model.predict_interval(self._as_given(rows)))
        return None

    def mean_and_std(self, rows: pd.DataFrame) -> tuple[NDArray, NDArray]:
        return self.model.predict(self._as_given(rows), return_std=True)

    def _as_given(self, rows: pd.DataFrame) -> Any:
        if isinstance(self.model, TableModel):
            return rows
        if isinstance(self._given, pd.DataFrame) and frames.has_names(self._given):
            return rows[list(map(str, self._given))]
        return rows.to_numpy()


def _typical(column: pd.Series) -> Any:
    present = column.dropna()
    if present.empty:
        return np.nan
    if frames.is_text(column) or column.dtype.kind == "b":
        return present.value_counts().index[0]
    return present.quantile(0.5, interpolation="lower")
