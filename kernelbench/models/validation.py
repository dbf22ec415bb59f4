"""Checks on the arguments and data that all estimators share."""

import math
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator
from sklearn.utils import check_array
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from kernelbench.kernels.base import Kernel
from kernelbench.kernels.expressions import as_kernel
from kernelbench.kernels.levels import Levels, encoded
from kernelbench.linalg.rows import Rows, as_rows


class KernelEstimator(BaseEstimator):
    """Lets ``kernel__gamma`` reach a kernel that was given as text, or left at its default."""

    kernel: Any
    _default_kernel = "rbf"

    def set_params(self, **params: Any) -> Self:
        """Set parameters, as in scikit-learn.

        Parameters
        ----------
        **params
            A name such as ``kernel__gamma`` reaches into the kernel.

        Returns
        -------
        self
        """
        if any(name.startswith("kernel__") for name in params):
            kernel = params.get("kernel", self.kernel)
            params["kernel"] = as_kernel(self._default_kernel if kernel is None else kernel)
        return super().set_params(**params)


def definite(kernel: Kernel, use: str) -> Kernel:
    for part in kernel.walk():
        if part.indefinite:
            raise ValueError(
                f"{part!r} is not positive semi-definite, so it cannot be used in {use}. "
                "It can be used in SVC and SVR."
            )
    return kernel


def number(
    name: str, value: Any, *, zero: bool = False, infinite: bool = False, below: float = math.inf
) -> float:
    """A positive number; ``zero`` and ``infinite`` allow those too."""
    if isinstance(value, Real) and not isinstance(value, bool):
        real = float(value)
        if (real > 0 or (zero and real == 0)) and (real < below or (infinite and real == math.inf)):
            return real
    expected = "a number of 0 or more" if zero else "a positive number"
    if below < math.inf:
        expected += f" below {below:g}"
    elif not infinite:
        expected += " and finite"
    raise ValueError(f"{name} must be {expected}, got {value!r}")


def count(name: str, value: Any, least: int = 1) -> int:
    if isinstance(value, Integral) and not isinstance(value, bool) and int(value) >= least:
        return int(value)
    raise ValueError(f"{name} must be a whole number of at least {least}, got {value!r}")


def choice(name: str, value: Any, options: tuple[Any, ...]) -> Any:
    if not (value is None or isinstance(value, str)) or value not in options:
        raise ValueError(f"{name} must be one of {options}, got {value!r}")
    return value


def probabilities(values: Any) -> NDArray:
    if np.ndim(values) > 1 or not np.size(values):
        raise ValueError(f"probabilities must be a flat list of at least one, got {values!r}")
    return np.array([number("A probability", p, below=1) for p in np.atleast_1d(values).tolist()])


def tails(level: Any) -> NDArray:
    """The probabilities at the ends of a central interval."""
    tail = (1 - number("level", level, below=1)) / 2
    return np.array([tail, 1 - tail])


def per_row(name: str, values: Any, n_rows: int) -> NDArray:
    """One non-negative number for each row; a single number stands for all."""
    if isinstance(values, Real):
        values = np.full(n_rows, values)
    values = check_array(values, ensure_2d=False, dtype=np.float64, input_name=name, copy=True)
    if values.shape != (n_rows,):
        raise ValueError(f"{name} has shape {values.shape}, but X has {n_rows} rows")
    if (values < 0).any():
        raise ValueError(
            f"{name} must not be negative, but row {values.argmin()} is {values.min()}"
        )
    return values


def sample_weights(values: Any, n_rows: int) -> NDArray:
    weights = np.ones(n_rows) if values is None else per_row("sample_weight", values, n_rows)
    if not weights.any():
        raise ValueError("sample_weight must have at least one weight that is not zero")
    return weights


def _is_clean(values: Any, ndim: int, kinds: str = "d") -> bool:
    """Whether scikit-learn's checks, which cost more than a small fit, would pass it unchanged."""
    if type(values) is not np.ndarray or values.ndim != ndim or values.dtype.char not in kinds:
        return False
    return bool(values.size and np.isfinite(values).all())


def training_data(estimator: Any, X: Any, y: Any, **checks: Any) -> tuple[Any, NDArray]:
    """X and y as arrays. Records the number and names of columns on the estimator."""
    if not checks and _is_clean(X, 2) and _is_clean(y, 1, "dl?") and len(X) == len(y):
        vars(estimator).pop("feature_names_in_", None)
        vars(estimator).pop("levels_", None)
        estimator.n_features_in_ = X.shape[1]
        return X, y
    X = with_codes(estimator, X, checks.get("reset", True))
    return validate_data(estimator, X, y, dtype=np.float64, accept_sparse="csr", **checks)


def with_codes(estimator: Any, X: Any, reset: bool) -> Any:
    """X with codes for its text. A fit records the columns' levels, and later X must match them."""
    if not reset:
        return encoded(X, [j for j, texts in enumerate(levels_of(estimator) or ()) if texts])[0]
    vars(estimator).pop("levels_", None)
    X, levels = encoded(X)
    if levels:
        estimator.levels_ = levels
    return X


def levels_of(estimator: Any) -> Levels | None:
    return vars(estimator).get("levels_")


def numeric_target(y: NDArray) -> NDArray:
    """y as float64, and a copy, so that later changes to the caller's array do no harm."""
    if y.dtype.kind in "US":
        raise ValueError(f"y must hold numbers for regression, but it holds text: {y.flat[0]!r}")
    if _is_clean(y, 1):
        return y.copy()
    return check_array(y, ensure_2d=False, dtype=np.float64, input_name="y", copy=True)


def class_labels(y: NDArray) -> NDArray:
    if not (y.dtype.kind in "biuU" or (y.dtype.kind == "f" and (y == y.round()).all())):
        check_classification_targets(y)
    return y


def new_values(estimator: Any, X: Any) -> Any:
    """An array or sparse matrix to predict at, checked against that of the fit."""
    is_plain = estimator.__sklearn_is_fitted__() and "feature_names_in_" not in vars(estimator)
    if is_plain and _is_clean(X, 2) and X.shape[1] == estimator.n_features_in_:
        return X
    check_is_fitted(estimator)
    X = with_codes(estimator, X, reset=False)
    return validate_data(estimator, X, dtype=np.float64, accept_sparse="csr", reset=False)


def new_rows(estimator: Any, X: Any) -> Rows:
    return as_rows(new_values(estimator, X))


def column_names(estimator: Any) -> list[str] | None:
    names = getattr(estimator, "feature_names_in_", None)
    return None if names is None else list(names)


def generator(random_state: Any) -> np.random.Generator:
    """A generator of our own, so that NumPy's global state is neither read nor changed."""
    if isinstance(random_state, np.random.RandomState):
        random_state = random_state.randint(2**31)
    return np.random.default_rng(random_state)
