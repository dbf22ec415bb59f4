"""From a table with gaps, text and dates to numbers, learning only from the training rows."""

from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas.api.types import is_datetime64_any_dtype, is_numeric_dtype
from scipy import special, stats

from kernelbench.models.series.times import YEAR, as_numbers

_MOST_CATEGORIES = 30


class Encoder:
    """Numbers keep their units; gaps take the median; text is one-hot; dates become days."""

    def fit(self, table: pd.DataFrame) -> Self:
        if not table.shape[1]:
            raise ValueError("No input columns are left: each is empty, or only names its row")
        self._names = list(table)
        self._categories = {
            name: column.dropna().astype(str).value_counts().index[:_MOST_CATEGORIES].sort_values()
            for name, column in table.items()
            if not is_numeric_dtype(column) and not is_datetime64_any_dtype(column)
        }
        self._seasonal = [
            name
            for name, column in table.items()
            if is_datetime64_any_dtype(column) and (column.max() - column.min()).days >= 2 * YEAR
        ]
        self._medians = self._numbers(table).median().fillna(0.0)
        #: The columns that were numbers to begin with.
        self.measured = [name for name, column in table.items() if is_numeric_dtype(column)]
        return self

    def transform(self, table: pd.DataFrame) -> pd.DataFrame:
        return self._numbers(table[self._names]).fillna(self._medians)

    def _numbers(self, table: pd.DataFrame) -> pd.DataFrame:
        columns: dict[str, NDArray] = {}
        for name, column in table.items():
            if name in self._categories:
                text = column.astype(str)
                columns |= {
                    f"{name}={value}": text.eq(value).to_numpy(float)
                    for value in self._categories[name]
                }
            elif is_datetime64_any_dtype(column):
                columns[name] = days = as_numbers(pd.DatetimeIndex(column))
                if name in self._seasonal:
                    angle = 2 * np.pi * days / YEAR
                    columns |= {f"{name} (sin)": np.sin(angle), f"{name} (cos)": np.cos(angle)}
            else:
                columns[name] = column.to_numpy(float, na_value=np.nan)
        return pd.DataFrame(columns)


class Scaler:
    """Standardises, after making each of the columns ``powered`` as nearly normal as a power can.

    Positive columns take Box-Cox and the others Yeo-Johnson, so units make no difference. Beyond
    the training range the curve goes on straight, so a new value can neither fail nor explode.
    """

    def __init__(self, train: pd.DataFrame, powered: list[str]) -> None:
        self._curves = {
            name: _PowerCurve(train[name].to_numpy())
            for name in powered
            if train[name].nunique() > 2
        }
        curved = self._curved(train)
        self._centre, self._spread = (
            curved.mean(),
            curved.std(ddof=0).where(curved.nunique() > 1, np.inf),
        )

    def transform(self, table: pd.DataFrame) -> NDArray:
        return ((self._curved(table) - self._centre) / self._spread).to_numpy()

    def _curved(self, table: pd.DataFrame) -> pd.DataFrame:
        curves = self._curves
        return pd.DataFrame(
            {n: curves[n](c.to_numpy()) if n in curves else c.to_numpy() for n, c in table.items()}
        )


class _PowerCurve:
    def __init__(self, values: NDArray) -> None:
        self._low, self._high, self._positive = values.min(), values.max(), values.min() > 0
        if self._positive:
            self._shift, self._unit = 0.0, np.median(values)
        else:
            self._shift = 0.0 if self._low == 0 else np.median(values)
            self._unit = values.std() / (10 if self._low == 0 else 1)
        scaled = (values - self._shift) / self._unit
        likelihood = stats.boxcox_llf if self._positive else stats.yeojohnson_llf
        self._power = max(np.arange(-2, 2.01, 0.1), key=lambda power: likelihood(power, scaled))

    def __call__(self, values: NDArray) -> NDArray:
        inside = values.clip(self._low, self._high)
        slope = np.ptp(self._curve(np.array([self._low, self._high]))) / (self._high - self._low)
        return self._curve(inside) + slope * (values - inside)

    def _curve(self, values: NDArray) -> NDArray:
        scaled = (values - self._shift) / self._unit
        return (special.boxcox if self._positive else stats.yeojohnson)(scaled, self._power)
