"""The fitted models that a table model averages, and the form in which each takes its rows."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import softmax

from kernelbench.models.tables import frames
from kernelbench.models.tables.encoding import TableEncoder
from kernelbench.models.tables.scaling import Scaling

#: A model with a smaller share of the weight than this is not worth its time.
_LEAST_SHARE = 0.15


class EncodedRows:
    """Some rows of a table, encoded once for all the members."""

    def __init__(self, encoder: TableEncoder, table: pd.DataFrame) -> None:
        self.encoder, self.table = encoder, table
        self.values = encoder.values(table)
        self.filled = encoder.filled(self.values)

    def in_form(self, form: Scaling | str) -> Any:
        """Scaled; or in the user's units, with text as "indicators" or as "text"."""
        if isinstance(form, Scaling):
            return form(self.values, self.filled)
        numbers = pd.DataFrame(self.filled, columns=self.encoder.outputs_)
        if form == "indicators":
            return numbers
        texts = {
            name: frames.as_text(self.table[name]).fillna("(missing)").to_numpy()
            for name in self.encoder.of_kind("text")
        }
        return numbers.loc[:, self.encoder.output_kinds != "text"].assign(**texts)


@dataclass(frozen=True)
class Member:
    model: Any
    form: Scaling | str
    weight: float
    #: What was tuned or learned, for the report.
    chosen: dict[str, Any]


@dataclass(frozen=True)
class LinearModel:
    """``coefficients`` has a row for each column, and for classes a column for each class."""

    coefficients: NDArray
    intercept: Any

    def predict(self, X: NDArray) -> NDArray:
        return X @ self.coefficients + self.intercept

    def predict_proba(self, X: NDArray) -> NDArray:
        return softmax(self.predict(X), axis=1)


def shares(scores: list[float], n_scored: int, n_rows: int) -> NDArray:
    """Weights from log likelihoods on ``n_scored`` of the rows. Small ones become 0.

    No candidate is the truth, so a difference between two varies by about √n from sample to sample,
    and it is counted in that unit.
    """
    finite = np.nan_to_num(scores, nan=-1e300, posinf=1e300, neginf=-1e300)
    weights = softmax(finite / n_scored * np.sqrt(n_rows))
    weights[weights < min(_LEAST_SHARE, weights.max())] = 0
    return weights / weights.sum()


def squared_error_score(errors: NDArray) -> float:
    """A normal log likelihood, less its constants."""
    return -len(errors) / 2 * float(np.log(max(np.mean(errors**2), 1e-300)))
