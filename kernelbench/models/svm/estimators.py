"""SVC and SVR."""

from typing import Any

from kernelbench.models.svm.base import Classifier, Regressor


class SVC(Classifier):
    """Support vector classification, solved exactly.

    Parameters
    ----------
    kernel : Kernel, str or callable, default "rbf"
        A kernel, its text, a function ``f(X, Y)``, or "precomputed".
    C : float, default 1
        The cost of a margin violation. ``inf`` gives a hard margin.
    class_weight : dict or "balanced", optional
        Multiplies C for each class.
    probability : bool, default False
        Whether to calibrate probabilities, out of fold, for ``predict_proba``. ``predict`` then
        gives the most probable class.
    decision_function_shape : {"ovr", "ovo"}
        With more than two classes: a score for each class, or f(x) for each pair.
    memory_mb : float, default 2000
        The most memory that kernel values may take.

    Attributes
    ----------
    classes_, support_, support_vectors_, n_support_, dual_coef_, intercept_, coef_
        As in scikit-learn.
    kernel_ : Kernel
        A copy of the kernel, with unset values taken from the data.
    duality_gap_ : float
        (primal - dual) / |primal| over all training rows; the largest over pairs of classes.

    Examples
    --------
    >>> model = SVC("linear", C=10).fit([[0], [1], [3], [7]], ["a", "a", "b", "b"])
    >>> model.support_, model.coef_.round(9), model.intercept_.round(9)
    (array([1, 2]), array([[1.]]), array([-2.]))
    """

    def __init__(
        self,
        kernel: Any = "rbf",
        C: float = 1.0,
        class_weight: Any = None,
        *,
        probability: bool = False,
        decision_function_shape: str = "ovr",
        memory_mb: float = 2000,
    ) -> None:
        self.kernel = kernel
        self.C = C
        self.class_weight = class_weight
        self.probability = probability
        self.decision_function_shape = decision_function_shape
        self.memory_mb = memory_mb


class SVR(Regressor):
    """Support vector regression with the ε-insensitive loss, solved exactly.

    Parameters
    ----------
    kernel : Kernel, str or callable, default "rbf"
        A kernel, its text, a function ``f(X, Y)``, or "precomputed".
    C : float, optional
        In the units of y. By default its standard deviation.
    epsilon : float, optional
        Half the width of the tube, in the units of y. By default a tenth of its standard deviation,
        or 0 with a ``quantile``.
    quantile : float, optional
        A τ between 0 and 1. The fit is then that quantile of y: an error above it costs Cτ, and one
        below it C(1 - τ).
    memory_mb : float, default 2000
        The most memory that kernel values may take.

    Attributes
    ----------
    support_, support_vectors_, dual_coef_, intercept_, coef_
        As in scikit-learn.
    kernel_, C_, epsilon_
        The values used.
    duality_gap_ : float
        (primal - dual) / |primal| over all training rows.

    Examples
    --------
    >>> SVR("linear", C=10, epsilon=0.5).fit([[0], [1], [2]], [0, 2, 4]).predict([[4]]).round(9)
    array([6.5])
    """

    def __init__(
        self,
        kernel: Any = "rbf",
        C: float | None = None,
        epsilon: float | None = None,
        *,
        quantile: float | None = None,
        memory_mb: float = 2000,
    ) -> None:
        self.kernel = kernel
        self.C = C
        self.epsilon = epsilon
        self.quantile = quantile
        self.memory_mb = memory_mb
