"""From a table with gaps, text, dates and SMILES to numbers, learning only from training rows."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas.api.types import is_datetime64_any_dtype
from sklearn.base import BaseEstimator, TransformerMixin

from kernelbench.data import smiles
from kernelbench.models import ranges
from kernelbench.models.series.times import YEAR, as_numbers
from kernelbench.models.tables import frames

_MOST_LEVELS = 100
#: So many columns of bits, or of counts that are mostly 0, are one fingerprint.
_FEWEST_BITS = 64


class TableEncoder(TransformerMixin, BaseEstimator):
    """Numbers keep their units; gaps take the median; text is one-hot; dates become days.

    Parameters
    ----------
    molecules : list of str
        The columns that hold SMILES.
    columns : list of str, optional
        The inputs; by default all.

    Attributes
    ----------
    inputs_, kinds_ : list of str
        Each input's name, and whether it is a "number", "bit" (of a fingerprint), "date", "text" or
        "smiles".
    texts_ : list
        For each input that is text, its values from the commonest down; otherwise None.
    outputs_ : list of str
    sources_ : ndarray of shape (n_outputs,)
        The position of the input that each came from.
    complete_ : ndarray of shape (n_outputs,)
        Whether each had no gaps.
    medians_, ranges_ : ndarray of shape (n_outputs,) and (2, n_outputs)
    """

    def __init__(self, molecules: Sequence[str] = (), columns: list[str] | None = None) -> None:
        self.molecules = molecules
        self.columns = columns

    def fit(self, X: pd.DataFrame, y: Any = None) -> Self:
        X = X if self.columns is None else X[self.columns]
        if not X.shape[1]:
            raise ValueError("No input columns are left: each is empty, or only names its row")
        self.inputs_, self.kinds_ = list(X), _kinds(X, self.molecules)
        self.texts_ = [
            _levels(X[name]) if kind == "text" else None for name, kind in self._named_kinds
        ]
        spans = {name: X[name].max() - X[name].min() for name in self.of_kind("date")}
        self.seasonal_ = [name for name, span in spans.items() if span.days >= 2 * YEAR]
        self.zoned_ = [name for name in spans if X[name].dt.tz is not None]
        parts = self._parts(X)
        self.outputs_ = [name for names, _ in parts for name in names]
        self.sources_ = np.repeat(np.arange(len(parts)), [len(names) for names, _ in parts])
        values = np.column_stack([block for _, block in parts])
        self.medians_ = np.nanmedian(np.where(np.isnan(values).all(0), 0, values), axis=0)
        self.complete_ = ~np.isnan(values).any(0)
        self.ranges_ = ranges.column_ranges(self.filled(values))
        return self

    def transform(self, X: Any) -> pd.DataFrame:
        values = self.filled(self.values(frames.as_table(X)))
        return pd.DataFrame(values, columns=self.outputs_, copy=False)

    def values(self, table: pd.DataFrame) -> NDArray:
        """With NaN for each gap."""
        return np.column_stack([block for _, block in self._parts(table)])

    def filled(self, values: NDArray) -> NDArray:
        return np.where(np.isnan(values), self.medians_, values)

    def of_kind(self, *kinds: str) -> list[str]:
        return [name for name, kind in self._named_kinds if kind in kinds]

    @property
    def output_kinds(self) -> NDArray:
        """As ``kinds_``, but a molecule is some numbers and then the bits of a fingerprint."""
        kinds = np.array(self.kinds_, "U8")[self.sources_]
        of_molecule = ["number"] * len(smiles.DESCRIPTORS) + ["bit"] * smiles.N_BITS
        kinds[kinds == "smiles"] = of_molecule * self.kinds_.count("smiles")
        return kinds

    def outside(self, table: pd.DataFrame) -> list[str]:
        """For each row, what the training rows had nothing like; or empty text."""
        values = self.values(table)
        reasons: list[dict[str, str]] = [{} for _ in values]
        checked = np.flatnonzero(np.isin(self.output_kinds, ["number", "date"]))
        rows, columns = ranges.outside(self.ranges_[:, checked], values[:, checked])
        for row, column in zip(rows, checked[columns], strict=True):
            side = "above" if values[row, column] > self.medians_[column] else "below"
            name = self.outputs_[column]
            reasons[row][name] = f"{name} is {side} the training range"
        for row, position in np.argwhere(np.isnan(values[:, checked]) & self.complete_[checked]):
            name = self.inputs_[self.sources_[checked[position]]]
            reasons[row][name] = f"{name} has no usable value"
        for name, levels in zip(self.inputs_, self.texts_, strict=True):
            if levels is not None:
                texts = frames.as_text(table[name])
                for row in np.flatnonzero(texts.notna() & ~texts.isin(levels)):
                    reasons[row][name] = f"{name} has the new level {texts.iloc[row]}"
        return ["; ".join(each.values()) for each in reasons]

    @property
    def _named_kinds(self) -> list[tuple[str, str]]:
        return list(zip(self.inputs_, self.kinds_, strict=True))

    def _parts(self, table: pd.DataFrame) -> list[tuple[list[str], NDArray]]:
        """For each input, the names and values of its outputs."""
        frames.require_columns(table, self.inputs_)
        numbers = _numbers(table[self.of_kind("number", "bit")])
        parts = []
        for (name, kind), levels in zip(self._named_kinds, self.texts_, strict=True):
            if levels is not None:
                parts.append(_indicators(name, table[name], levels[:_MOST_LEVELS]))
            elif kind == "date":
                parts.append(_days(name, table[name], name in self.seasonal_, name in self.zoned_))
            elif kind == "smiles":
                parts.append(_molecules(name, table[name]))
            else:
                parts.append(([name], numbers[name]))
        return parts


def _kinds(table: pd.DataFrame, molecules: Sequence[str]) -> list[str]:
    numbers = table.select_dtypes(["number", "bool"])
    values = numbers.to_numpy(float, na_value=np.nan)
    are_counts = ((values >= 0) & (values % 1 == 0)).all(0)
    is_bit = are_counts & ((values <= 1).all(0) | ((values == 0).mean(0) > 0.5))
    is_bit &= (values < 256).all(0)
    bits = set(numbers.columns[is_bit]) if is_bit.sum() >= _FEWEST_BITS else set()

    def kind(name: str) -> str:
        if name in numbers:
            return "bit" if name in bits else "number"
        if name in molecules:
            return "smiles"
        return "date" if is_datetime64_any_dtype(table[name]) else "text"

    return [kind(name) for name in table]


def _levels(column: pd.Series) -> list[str]:
    """Ties are broken by spelling, so that the order of the rows does not matter."""
    counts = frames.as_text(column).value_counts().sort_index()
    return counts.sort_values(ascending=False, kind="stable").index.tolist()


def _numbers(table: pd.DataFrame) -> dict[str, NDArray]:
    others = [name for name, kind in table.dtypes.items() if kind.kind not in "fiub"]
    table = table.assign(**{name: frames.as_numbers(name, table[name]) for name in others})
    frames.refuse_infinities(table)
    return dict(zip(table, table.to_numpy(float, na_value=np.nan).T, strict=True))


def _indicators(name: str, column: pd.Series, levels: list[str]) -> tuple[list[str], NDArray]:
    """Gaps, rare values and values not seen in training are 0 in every column."""
    positions = pd.Index(levels, object).get_indexer(frames.as_text(column))
    return [f"{name}={level}" for level in levels], positions[:, None] == np.arange(len(levels))


def _days(name: str, column: pd.Series, seasonal: bool, zoned: bool) -> tuple[list[str], NDArray]:
    dates = pd.DatetimeIndex(frames.as_dates(name, column))
    if dates.notna().any() and (dates.tz is not None) != zoned:
        raise ValueError(f"{name!r} must have a time zone if, and only if, it had one in the fit")
    days = as_numbers(dates)
    if not seasonal:
        return [name], days
    angle = 2 * np.pi * days / YEAR
    return [name, f"{name} (sin)", f"{name} (cos)"], np.c_[days, np.sin(angle), np.cos(angle)]


def _molecules(name: str, column: pd.Series) -> tuple[list[str], NDArray]:
    labels = [*smiles.DESCRIPTORS, *(f"morgan_{bit}" for bit in range(smiles.N_BITS))]
    values = np.full((len(column), len(labels)), np.nan)
    for row, text in enumerate(column):
        if (molecule := smiles.describe(text)) is not None:
            values[row] = np.concatenate([molecule.descriptors, molecule.counts])
    return [f"{name} ({label})" for label in labels], values
