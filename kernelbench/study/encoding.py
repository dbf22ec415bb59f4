"""From a table with gaps, text and dates to numbers, learning only from the training rows."""

from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas.api.types import is_datetime64_any_dtype, is_numeric_dtype
from sklearn.impute import SimpleImputer
from sklearn.preprocessing import OneHotEncoder, PowerTransformer, StandardScaler

from kernelbench.models.series.times import YEAR, as_numbers

_MOST_CATEGORIES = 30


class Encoder:
    """Numbers keep their units; gaps take the median; text is one-hot; dates become days."""

    def fit(self, table: pd.DataFrame) -> Self:
        if not table.shape[1]:
            raise ValueError("No input columns are left: each is empty, or only names its row")
        self._names = list(table)
        #: The columns that were numbers to begin with.
        self.measured = [name for name, column in table.items() if is_numeric_dtype(column)]
        dates = [name for name, column in table.items() if is_datetime64_any_dtype(column)]
        self._seasonal = [n for n in dates if (table[n].max() - table[n].min()).days >= 2 * YEAR]
        self._one_hot = {
            name: _one_hot(column)
            for name, column in table.items()
            if name not in {*self.measured, *dates}
        }
        imputer = SimpleImputer(strategy="median", keep_empty_features=True)
        self._imputer = imputer.set_output(transform="default").fit(self._numbers(table).to_numpy())
        return self

    def transform(self, table: pd.DataFrame) -> pd.DataFrame:
        numbers = self._numbers(table[self._names])
        return pd.DataFrame(self._imputer.transform(numbers.to_numpy()), columns=numbers.columns)

    def _numbers(self, table: pd.DataFrame) -> pd.DataFrame:
        columns: dict[str, NDArray] = {}
        for name, column in table.items():
            if encoder := self._one_hot.get(name):
                labels = (f"{name}={value}" for value in encoder.categories_[0])
                columns |= zip(labels, encoder.transform(_as_text(column)).T, strict=True)
            elif is_datetime64_any_dtype(column):
                columns[name] = days = as_numbers(pd.DatetimeIndex(column))
                if name in self._seasonal:
                    angle = 2 * np.pi * days / YEAR
                    columns |= {f"{name} (sin)": np.sin(angle), f"{name} (cos)": np.cos(angle)}
            else:
                columns[name] = column.to_numpy(float, na_value=np.nan)
        return pd.DataFrame(columns)


def _one_hot(column: pd.Series) -> OneHotEncoder:
    """Gaps, rare values and values not seen in training are 0 in every column."""
    commonest = column.dropna().astype(str).value_counts().index[:_MOST_CATEGORIES]
    categories = [sorted(commonest) or [""]]
    encoder = OneHotEncoder(categories=categories, handle_unknown="ignore", sparse_output=False)
    return encoder.set_output(transform="default").fit(_as_text(column))


def _as_text(column: pd.Series) -> NDArray:
    return column.astype(str).where(column.notna(), None).to_numpy(object)[:, None]


class Scaler:
    """Standardises, after making each of the columns ``powered`` as normal as a power can."""

    def __init__(self, train: pd.DataFrame, powered: list[str]) -> None:
        self._powers = {
            train.columns.get_loc(name): _Power(train[name].to_numpy())
            for name in powered
            if train[name].nunique() > 2
        }
        values = self._powered(train)
        self._standardiser = StandardScaler().set_output(transform="default").fit(values)
        self._varies = np.ptp(values, axis=0) > 0

    def transform(self, table: pd.DataFrame) -> NDArray:
        return self._standardiser.transform(self._powered(table)) * self._varies

    def _powered(self, table: pd.DataFrame) -> NDArray:
        values = table.to_numpy(float, copy=True)
        for position, power in self._powers.items():
            values[:, position] = power(values[:, position])
        return values


class _Power:
    """Box-Cox for a positive column, and Yeo-Johnson for any other.

    The column is first put in its own units, so that the user's make no difference. Beyond the
    training range the curve goes on straight, so that a new value can neither fail nor explode.
    """

    def __init__(self, values: NDArray) -> None:
        self._low, self._high = values.min(), values.max()
        if self._low > 0:
            method, self._shift, self._unit = "box-cox", 0.0, np.median(values)
        elif self._low == 0:
            method, self._shift, self._unit = "yeo-johnson", 0.0, values.std() / 10
        else:
            method, self._shift, self._unit = "yeo-johnson", np.median(values), values.std()
        transformer = PowerTransformer(method, standardize=False).set_output(transform="default")
        self._transformer = transformer.fit(self._in_own_units(values))
        # A column with a narrow range can ask for any power, and a large one blows up its ends.
        self._transformer.lambdas_ = self._transformer.lambdas_.clip(-2, 2)
        self._slope = np.ptp(self._curve(np.array([self._low, self._high]))) / np.ptp(values)

    def __call__(self, values: NDArray) -> NDArray:
        inside = values.clip(self._low, self._high)
        return self._curve(inside) + self._slope * (values - inside)

    def _curve(self, values: NDArray) -> NDArray:
        return self._transformer.transform(self._in_own_units(values))[:, 0]

    def _in_own_units(self, values: NDArray) -> NDArray:
        return (values[:, None] - self._shift) / self._unit
