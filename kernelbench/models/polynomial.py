"""PolynomialRidge."""

from typing import Any, Self

import numpy as np
import scipy.linalg
from numpy.polynomial import Chebyshev, Polynomial
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from kernelbench.models import validation


class PolynomialRidge(RegressorMixin, BaseEstimator):
    """A polynomial in one variable, minimising ‖y - p(x)‖² + penalty ‖coef_‖².

    That is (VᵀV + penalty I)⁻¹Vᵀy for the Vandermonde matrix V, the constant term penalised too.
    It is solved by orthogonal factorisation in a Chebyshev basis, so high degrees stay accurate.

    Parameters
    ----------
    degree : int, default 3
    penalty : float, default 0

    Attributes
    ----------
    coef_ : ndarray of shape (degree + 1,)
        Of the powers of x, the constant term first.

    Examples
    --------
    >>> PolynomialRidge(2).fit([0, 1, 2], [1, 2, 5]).predict([3]).round(9)
    array([10.])
    """

    def __init__(self, degree: int = 3, penalty: float = 0.0) -> None:
        self.degree = degree
        self.penalty = penalty

    def fit(self, X: Any, y: Any) -> Self:
        """Find the coefficients.

        Parameters
        ----------
        X : array-like of shape (n_rows,) or (n_rows, 1)
        y : array-like of shape (n_rows,)

        Returns
        -------
        self
        """
        size = validation.count("degree", self.degree, 0) + 1
        penalty = validation.number("penalty", self.penalty, zero=True)
        X, y = validate_data(self, _as_column(X), y, dtype=np.float64, y_numeric=True)
        if X.shape[1] != 1:
            raise ValueError(f"PolynomialRidge takes one input column, but X has {X.shape[1]}")
        x = X[:, 0]
        if not penalty and len(np.unique(x)) < size:
            raise ValueError(
                f"Degree {self.degree} needs {size} distinct values of x, or a penalty; "
                f"there are {len(np.unique(x))}"
            )
        self.domain_ = np.array([x.min(), x.max()]) + (0 if np.ptp(x) else np.array([-1, 1]))
        basis = [Chebyshev.basis(order, self.domain_) for order in range(size)]
        to_powers = np.zeros((size, size))
        for order, polynomial in enumerate(basis):
            to_powers[: order + 1, order] = polynomial.convert(kind=Polynomial).coef
        design = np.vstack([np.column_stack([p(x) for p in basis]), np.sqrt(penalty) * to_powers])
        orthogonal, triangle = np.linalg.qr(design)
        self.series_ = scipy.linalg.solve_triangular(triangle, orthogonal[: len(x)].T @ y)
        self.coef_ = to_powers @ self.series_
        return self

    def predict(self, X: Any) -> NDArray:
        """Evaluate the polynomial.

        Parameters
        ----------
        X : array-like of shape (n_rows,) or (n_rows, 1)

        Returns
        -------
        ndarray of shape (n_rows,)
        """
        check_is_fitted(self)
        x = validate_data(self, _as_column(X), dtype=np.float64, reset=False)[:, 0]
        return Chebyshev(self.series_, self.domain_)(x)


def _as_column(X: Any) -> Any:
    return np.asarray(X)[:, None] if np.ndim(X) == 1 else X
