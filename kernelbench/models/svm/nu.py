"""The machines whose parameter is ν, a share of the rows: NuSVC, NuSVR and OneClassSVM."""

import warnings
from contextlib import suppress
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import OutlierMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from kernelbench.models import validation
from kernelbench.models.svm.base import Classifier, Regressor, SupportVectorMachine
from kernelbench.models.svm.tasks import (
    NuClassificationTask,
    NuRegressionTask,
    OneClassTask,
    RegressionTask,
    Task,
)
from kernelbench.solvers.svm import NotCertifiedError
from kernelbench.solvers.svm.batches import Machines


def _checked_nu(nu: Any) -> float:
    if (value := validation.number("nu", nu)) > 1:
        raise ValueError(f"nu={nu!r} is infeasible: it is a share, so the largest feasible nu is 1")
    return value


class NuSVC(Classifier):
    """ν-support vector classification, solved exactly.

    Parameters
    ----------
    kernel : Kernel, str or callable, default "rbf"
        A kernel, its text, a function ``f(X, Y)``, or "precomputed".
    nu : float, default 0.5
        At most this share of the rows violate the margin, and at least this share are support
        vectors. It cannot exceed twice the smaller class's share of any pair of classes.
    decision_function_shape, memory_mb
        As in ``SVC``. To weight classes, weight their rows.

    Attributes
    ----------
    nu_ : float
        The value used. A ``nu`` that leaves no margin is raised, with a warning. The other
        attributes are those of ``SVC``.

    Examples
    --------
    >>> NuSVC("linear", nu=0.5).fit([[0], [1], [3], [7]], ["a", "a", "b", "b"]).support_
    array([1, 2])
    """

    class_weight = None

    def __init__(
        self,
        kernel: Any = "rbf",
        nu: float = 0.5,
        *,
        decision_function_shape: str = "ovr",
        memory_mb: float = 2000,
    ) -> None:
        self.kernel = kernel
        self.nu = nu
        self.decision_function_shape = decision_function_shape
        self.memory_mb = memory_mb

    def _pose(self, X: Any, y: NDArray, weights: NDArray) -> tuple[Task, Machines]:
        task = NuClassificationTask(X, y, weights, self, self.kernel)
        return task, task.machines(validation.number("nu", self.nu))

    def _solve(
        self, task: Any, machines: Machines, budget: float, splits: Any = None
    ) -> dict[str, Any]:
        reason = (
            f"With nu={self.nu:g} there is no margin, or one too thin to certify in float64, since "
            "more than that share of the rows overlap."
        )
        for nu in np.linspace(self.nu, task.largest_nus().min(), 5).tolist():
            with suppress(NotCertifiedError):
                posed = machines if nu == self.nu else task.machines(nu)
                attributes = super()._solve(task, posed, budget)
                if nu != self.nu:
                    warnings.warn(f"{reason} It was raised to {nu:.3g}.", stacklevel=4)
                return attributes | {"nu_": nu}
        raise NotCertifiedError(f"{reason} No feasible nu has one: use a more flexible kernel.")


class NuSVR(Regressor):
    """ν-support vector regression, in which the width of the tube is learned. Solved exactly.

    Parameters
    ----------
    kernel : Kernel, str or callable, default "rbf"
        A kernel, its text, a function ``f(X, Y)``, or "precomputed".
    nu : float, default 0.5
        At most this share of the rows lie outside the tube, and at least this share are support
        vectors, unless the tube has shrunk to nothing.
    C, memory_mb
        As in ``SVR``.

    Attributes
    ----------
    epsilon_ : float
        Half the width of the tube. The other attributes are those of ``SVR``.
    """

    def __init__(
        self,
        kernel: Any = "rbf",
        nu: float = 0.5,
        C: float | None = None,
        *,
        memory_mb: float = 2000,
    ) -> None:
        self.kernel = kernel
        self.nu = nu
        self.C = C
        self.memory_mb = memory_mb

    def _pose(self, X: Any, y: NDArray, weights: NDArray) -> tuple[Task, Machines]:
        task = NuRegressionTask(X, validation.numeric_target(y), weights, self, self.kernel)
        return task, task.machines(self._cost(task.sample.target_spread()), _checked_nu(self.nu))

    def _solve(self, task: Any, machines: Machines, budget: float) -> dict[str, Any]:
        try:
            return super()._solve(task, machines, budget)
        except NotCertifiedError:
            # Without a tube, both sides of a row take large β, which cancel. The problem is then
            # that of SVR with ε = 0, provided that its solution keeps within ν.
            plain = RegressionTask(task.X, task.whole.y, task.whole.weights, self, self.kernel)
            attributes = super()._solve(plain, plain.machines(self.C_, 0.0), budget)
            if np.abs(attributes["dual_coef_"]).sum() > np.abs(machines.problem.totals).sum():
                raise
            return attributes


class OneClassSVM(OutlierMixin, SupportVectorMachine):
    """A region that holds most of the rows, for finding outliers and novelties. Solved exactly.

    Parameters
    ----------
    kernel : Kernel, str or callable, default "rbf"
        A kernel, its text, a function ``f(X, Y)``, or "precomputed".
    nu : float, default 0.5
        At most this share of the rows lie outside, and at least this share are support vectors.
    memory_mb : float, default 2000
        The most memory that kernel values may take.

    Attributes
    ----------
    support_, support_vectors_, dual_coef_, intercept_, offset_, coef_
        As in scikit-learn.
    kernel_, duality_gap_
        As in ``SVC``.

    Examples
    --------
    >>> x = np.linspace(0, 1, 50)[:, None]
    >>> OneClassSVM(nu=0.1).fit(x).predict([[0.5], [3]])
    array([ 1, -1])
    """

    def __init__(self, kernel: Any = "rbf", nu: float = 0.5, *, memory_mb: float = 2000) -> None:
        self.kernel = kernel
        self.nu = nu
        self.memory_mb = memory_mb

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Solve the dual exactly.

        Parameters
        ----------
        X : array-like, DataFrame or sparse matrix of shape (n_rows, n_columns)
            With ``kernel="precomputed"``, the Gram matrix.
        y : ignored
        sample_weight : array-like of shape (n_rows,), optional
            0 deletes a row, and 2 repeats it.

        Returns
        -------
        self
        """
        return self._fit(X, y, sample_weight)

    def decision_function(self, X: Any) -> NDArray:
        """Give a value that is positive inside the region, and negative outside.

        Parameters
        ----------
        X : array-like, DataFrame or sparse matrix of shape (n_rows, n_columns)

        Returns
        -------
        ndarray of shape (n_rows,)
        """
        x = validation.new_rows(self, X)
        return self.function_(x)[:, 0]

    def score_samples(self, X: Any) -> NDArray:
        """Give ``decision_function`` plus ``offset_``. The lower it is, the stranger the row.

        Parameters
        ----------
        X : array-like, DataFrame or sparse matrix of shape (n_rows, n_columns)

        Returns
        -------
        ndarray of shape (n_rows,)
        """
        return self.decision_function(X) + self.offset_

    def predict(self, X: Any) -> NDArray:
        """Give 1 for a row inside the region or on its boundary, and -1 for an outlier.

        Parameters
        ----------
        X : array-like, DataFrame or sparse matrix of shape (n_rows, n_columns)

        Returns
        -------
        ndarray of shape (n_rows,)
        """
        return np.where(self.decision_function(X) >= 0, 1, -1)

    @property
    def offset_(self) -> NDArray:
        check_is_fitted(self)
        return -self.intercept_

    def _training_data(self, X: Any, y: Any) -> tuple[Any, NDArray]:
        X = validation.with_codes(self, X, reset=True)
        X = validate_data(self, X, dtype=np.float64, accept_sparse="csr")
        return X, np.zeros(X.shape[0])

    def _pose(self, X: Any, y: NDArray, weights: NDArray) -> tuple[Task, Machines]:
        task = OneClassTask(X, y, weights, self, self.kernel)
        return task, task.machines(_checked_nu(self.nu))

    def _solve(self, task: Any, machines: Machines, budget: float) -> dict[str, Any]:
        try:
            return super()._solve(task, machines, budget)
        except NotCertifiedError as error:
            raise NotCertifiedError(
                "No plane that float64 can certify parts these rows from the origin of the "
                "kernel's feature space, as happens with a linear kernel on centred columns. Use a "
                'kernel such as "rbf", or raise nu.'
            ) from error
