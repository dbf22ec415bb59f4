"""The training data from which unset hyperparameters take their values."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from kernelbench.kernels.periodogram import periodogram
from kernelbench.kernels.rows import Rows, SparseRows, squared_norms, take_columns

#: The lengthscale of a column that never varies: so long that the column has no effect.
IGNORED_COLUMN = 1e30


@dataclass(frozen=True)
class Sample:
    """Training rows, with their target, positive weights and column names where known."""

    x: Rows
    y: NDArray | None = None
    weights: NDArray | None = None
    names: Sequence[str] | None = None

    def select(self, columns: slice | list[int] | None) -> "Sample":
        if columns is None:
            return self
        names = None if self.names is None else np.asarray(self.names)[columns].tolist()
        return replace(self, x=take_columns(self.x, columns), names=names)

    def spreads(self) -> NDArray:
        """Each column's weighted standard deviation; exactly 0 where it is constant."""
        weights = np.ones(len(self.x)) if self.weights is None else self.weights
        shares = weights / weights.sum()
        if isinstance(self.x, SparseRows):
            matrix = self.x.matrix
            variance = shares @ matrix.multiply(matrix) - (shares @ matrix) ** 2
            varies = (matrix.max(axis=0) - matrix.min(axis=0)).toarray().ravel() > 0
            return np.sqrt(variance.clip(0)) * varies
        centred = self.x.numpy() - self.x[0].numpy()
        centred -= np.einsum("i,ij->j", shares, centred)
        return np.sqrt(np.einsum("i,ij,ij->j", shares, centred, centred))


def column_lengthscales(sample: Sample) -> NDArray:
    """Standard deviation times √(d/2), which is γ = 1/d on standardised data."""
    spreads = sample.spreads()
    return np.where(spreads > 0, spreads * np.sqrt(np.count_nonzero(spreads) / 2), IGNORED_COLUMN)


def inverse_mean_square(sample: Sample) -> float:
    """The factor that makes x·x equal to 1 on average."""
    return 1 / (float(np.average(squared_norms(sample.x).numpy(), weights=sample.weights)) or 1.0)


def strongest_periods(sample: Sample) -> NDArray:
    """For each column, the period at which the detrended target has most power."""
    return np.array([_strongest_period(column, sample.y) for column in sample.x[:].numpy().T])


def _strongest_period(times: NDArray, values: NDArray | None) -> float:
    if values is None or len(np.unique(times)) < 5 or np.ptp(values) == 0:
        return float(np.ptp(times)) / 2 or 1.0
    cycles, power = periodogram(times, values)
    return float(np.ptp(times) / cycles[power.argmax()])
