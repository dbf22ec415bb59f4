"""What ``AutoRegressor`` and ``AutoClassifier`` share: fitting members, and matching new rows."""

import warnings
from collections.abc import Callable
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted, column_or_1d

from kernelbench import progress
from kernelbench.data import smiles
from kernelbench.kernels.base import Kernel
from kernelbench.kernels.columns import are_names
from kernelbench.kernels.expressions import as_kernel
from kernelbench.linalg.tiles import spans
from kernelbench.models import validation
from kernelbench.models.tables import frames
from kernelbench.models.tables.dataset import Dataset, prepare
from kernelbench.models.tables.members import EncodedRows, Member
from kernelbench.models.tables.training import Training

#: New rows are encoded this many at a time, so that a long screen takes little memory.
_BATCH_ROWS = 4096


class TableModel(BaseEstimator):
    model: str
    kernel: Any
    errors: str
    random_state: int
    members_: list[Member]
    _task: ClassVar[str]
    #: What fits each named model, and each that takes a kernel.
    _named: ClassVar[dict[str, Callable[[Training], list[Member]]]]
    _on_kernel: ClassVar[dict[str, Callable[[Training, Kernel, str], list[Member]]]]

    def fit(
        self,
        X: Any,
        y: Any,
        groups: Any = None,
        *,
        time: Any = "auto",
        keep: Any = (),
        real: Any = (),
    ) -> Self:
        """Learn the encoding, the transforms and the model.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_rows, n_columns)
            May hold text, dates, SMILES and missing values.
        y : array-like of shape (n_rows,)
            Rows without one are left out.
        groups, time, keep, real
            As in ``compare``. The first two shape the folds on which the model is tuned.

        Returns
        -------
        self
        """
        self.__dict__.pop("members_", None)
        frames.refuse_flat(X)
        if isinstance(y, np.ndarray) and y.ndim == 2:
            y = column_or_1d(y, warn=True)
        data = prepare(X, y, self._task, groups, time, keep, real)
        if len(data.y) < frames.as_target(y).count():
            warnings.warn(f"Not every row could be used. {' '.join(data.notes)}", stacklevel=2)
        return self._fit(Training(data, validation.count("random_state", self.random_state, 0)))

    def outside(self, X: Any) -> pd.Series:
        """Say which rows are unlike those of the fit, where predictions deserve less trust.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_rows, n_columns)

        Returns
        -------
        Series of str
            Empty for an ordinary row. Otherwise it names each new level, each number that
            passes the training range by more than a quarter of that range, and each gap in a column
            of numbers that had none.
        """
        table = self._matched(X)
        batches = (table.iloc[rows] for rows in spans(len(table), _BATCH_ROWS))
        reasons = [reason for batch in batches for reason in self.encoder_.outside(batch)]
        return pd.Series(reasons, X.index if isinstance(X, pd.DataFrame) else None, name="outside")

    @property
    def chosen_(self) -> list[dict[str, Any]]:
        check_is_fitted(self)
        return [{"weight": member.weight} | member.chosen for member in self.members_]

    @torch.inference_mode(False)
    def _fit(self, training: Training) -> Self:
        data, recipe = training.data, self._recipe(training.data)
        with progress.task(f"Fitting {self.model}"):
            members = recipe(training)
        self.__dict__.pop("feature_names_in_", None)
        if data.is_named:
            self.feature_names_in_ = np.array(data.given, object)
        self.n_features_in_, self.encoder_ = len(data.given), training.rows.encoder
        self.target_, self.notes_ = data.target, list(data.notes)
        self.seen_ = np.unique(_row_keys(training.rows.filled))
        self.members_ = sorted(members, key=lambda member: -member.weight)
        return self

    def _recipe(self, data: Dataset) -> Callable[[Training], list[Member]]:
        name, _, text = str(self.model).partition(":")
        given = text or self.kernel
        if given is None and name in self._named:
            return self._named[name]
        if name not in self._on_kernel:
            allowed = list(self._named if given is None else self._on_kernel)
            raise ValueError(f"model must be one of {allowed}, got {self.model!r}")
        kernel = as_kernel(given)
        parts = list(kernel.walk())
        by_position = any(k.columns is not None and not are_names(k.columns) for k in parts)
        if by_position and not data.keeps_positions:
            raise ValueError(
                f"Some columns are encoded or left out, so {kernel!r} must name its columns"
            )
        form = "text" if any(part.reads_text for part in parts) else "indicators"
        return lambda training: self._on_kernel[name](training, kernel, form)

    def _matched(self, X: Any) -> pd.DataFrame:
        """By name if both the fit and X have names, and otherwise by position."""
        check_is_fitted(self)
        frames.refuse_flat(X)
        if isinstance(X, pd.Series) and set(self.encoder_.inputs_) <= set(X.index):
            X = X.to_frame().T  # One row.
        table, names = frames.as_table(X), validation.column_names(self)
        table = frames.respelled(table, self.encoder_.inputs_)
        is_complete = set(self.encoder_.inputs_) <= set(table)
        if not (frames.has_names(X) and (names is not None or is_complete)):
            if table.shape[1] != self.n_features_in_:
                raise ValueError(
                    f"X has {table.shape[1]} features, but {type(self).__name__} is expecting "
                    f"{self.n_features_in_} features as input."
                )
            if names is not None or frames.has_names(X):
                table.columns = names or frames.default_names(table.shape[1])
        frames.require_columns(table, self.encoder_.inputs_)
        return table

    def _share_seen(self, X: Any) -> float:
        """Of these rows, that were among those of the fit."""
        some = self._matched(X).iloc[:: 1 + len(X) // _BATCH_ROWS]
        return np.isin(_row_keys(EncodedRows(self.encoder_, some).filled), self.seen_).mean()

    def _by_batch(self, X: Any, compute: Callable[[list[Any], slice], NDArray]) -> NDArray:
        """``compute`` is given each member's inputs for some rows. Bad SMILES give NaN."""
        table = self._matched(X)
        is_bad, parts = np.zeros(len(table), bool), []
        for name in self.encoder_.of_kind("smiles"):
            own = smiles.are_invalid(table[name])
            smiles.report_invalid(table[name], own, self.errors)
            is_bad |= own
        batches = list(spans(len(table), _BATCH_ROWS))
        with progress.task("Predicting", len(batches)) as task:
            for rows in batches:
                encoded = EncodedRows(self.encoder_, table.iloc[rows])
                parts.append(compute([encoded.in_form(m.form) for m in self.members_], rows))
                task.advance()
        found = np.concatenate(parts)
        found[is_bad] = np.nan
        return found

    def _each(self, inputs: list[Any], ask: Callable[[Any, Any], Any]) -> list[Any]:
        return [ask(member.model, X) for member, X in zip(self.members_, inputs, strict=True)]

    @property
    def _weights(self) -> NDArray:
        return np.array([member.weight for member in self.members_])

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "members_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        inputs = tags.input_tags
        inputs.allow_nan = inputs.string = inputs.sparse = True
        return tags


def _row_keys(values: NDArray) -> NDArray:
    """A hash of each encoded row."""
    return pd.util.hash_array(np.array([row.tobytes() for row in values], object))
