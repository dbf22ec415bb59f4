"""Telling which new rows lie outside the data that a model was fitted on."""

from typing import Any

import numpy as np
import scipy.sparse
from numpy.typing import NDArray

#: Ordinary new rows often pass a column's range by a little, so this share of it is allowed.
_MARGIN = 0.25


def column_ranges(X: Any) -> NDArray:
    """Each column's least and greatest value, of shape (2, n_columns)."""
    ends = X.min(axis=0), X.max(axis=0)
    return np.array([end.toarray().ravel() for end in ends] if scipy.sparse.issparse(X) else ends)


def outside(ranges: NDArray, X: Any) -> tuple[NDArray, NDArray]:
    """The rows and columns of the values that lie well outside. Constant columns do not count."""
    margin = np.where(ranges[1] > ranges[0], _MARGIN * (ranges[1] - ranges[0]), np.inf)
    low, high = ranges[0] - margin, ranges[1] + margin
    if not scipy.sparse.issparse(X):
        rows, columns = np.nonzero((low > X) | (high < X))
        return rows, columns
    (rows, columns), values = (entries := scipy.sparse.coo_array(X)).coords, entries.data
    is_outside = (values < low[columns]) | (values > high[columns])
    return rows[is_outside], columns[is_outside]
