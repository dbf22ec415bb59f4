"""AutoClassifier."""

from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import ClassifierMixin

from kernelbench.models.gp.classifier import GPClassifier
from kernelbench.models.svm.tasks import class_weights_of
from kernelbench.models.tables import baselines, gp, svm
from kernelbench.models.tables.base import TableModel
from kernelbench.models.tables.training import Training
from kernelbench.solvers.gp.mixture import no_noise


def has_rare_class(y: NDArray) -> bool:
    """Whether one has under half of an equal share, so that never predicting it costs little."""
    counts = np.unique(y, return_counts=True)[1]
    return bool(counts.min() < counts.mean() / 2)


class AutoClassifier(ClassifierMixin, TableModel):
    """One of ``compare``'s models of a class. It takes a raw table, and gives probabilities.

    Parameters
    ----------
    model : {"gp", "svc", "mkl", "linear", "majority"}, default "gp"
    kernel, errors, random_state
        As in ``AutoRegressor``.
    class_weight : {"auto", "balanced", None} or dict, default "auto"
        With None, ``predict`` gives the most probable class, which makes fewest errors. With
        "balanced", it gives the class that is most probable relative to its share of the training
        rows, which has the least balanced error. "auto" is "balanced" if some class has under half
        of an equal share. A dict gives the cost of missing each class. The probabilities are
        always those of the data.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
    class_weight_ : ndarray of shape (n_classes,)
        What ``predict`` multiplies the probabilities by.
    chosen_, notes_, target_
        As in ``AutoRegressor``.
    """

    _task = "classification"
    _named: ClassVar = {
        "majority": baselines.constant,
        "linear": baselines.logistic,
        "svc": svm.default,
        "gp": gp.default,
        "mkl": svm.mkl,
    }
    _on_kernel: ClassVar = {"svc": svm.on_kernel, "gp": gp.on_kernel}

    def __init__(
        self,
        model: str = "gp",
        *,
        kernel: Any = None,
        class_weight: Any = "auto",
        errors: str = "raise",
        random_state: int = 0,
    ) -> None:
        self.model = model
        self.kernel = kernel
        self.class_weight = class_weight
        self.errors = errors
        self.random_state = random_state

    def predict(self, X: Any) -> NDArray:
        """Predict each row's class.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_rows, n_columns)
            Columns are matched by name, and any others are ignored.

        Returns
        -------
        ndarray of shape (n_rows,)
            None for a row whose probabilities are NaN.
        """
        return self._decide(self.predict_proba(X))

    def predict_proba(self, X: Any) -> NDArray:
        """Give each class's probability.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_rows, n_columns)

        Returns
        -------
        ndarray of shape (n_rows, n_classes)
        """

        def probabilities(inputs: list[Any], _: slice) -> NDArray:
            own = self._each(inputs, lambda model, X: model.predict_proba(X))
            return np.average(own, 0, self._weights)

        return self._by_batch(X, probabilities)

    def _decide(self, probabilities: NDArray) -> NDArray:
        labels = self.classes_[(probabilities * self.class_weight_).argmax(1)]
        is_bad = np.isnan(probabilities[:, 0])
        return np.where(is_bad, np.array(None), labels) if is_bad.any() else labels

    def _probability_band(self, X: Any, probabilities: NDArray) -> NDArray | None:
        """For a GP with two classes, quantiles of the second's probability."""
        if len(self.classes_) > 2 or not isinstance(self.members_[0].model, GPClassifier):
            return None

        def own(model: GPClassifier, X: Any) -> NDArray:
            mixture = model.fits_[0].mixture
            return mixture.quantiles(model._new_rows(X), no_noise, probabilities).numpy()

        return self._by_batch(
            X, lambda each, _: np.average(self._each(each, own), 0, self._weights)
        )

    def _fit(self, training: Training) -> Self:
        rule = self.class_weight
        if rule == "auto":
            rule = "balanced" if has_rare_class(training.y) and self.model != "majority" else None
        self.classes_, counts = np.unique(training.y, return_counts=True)
        self.class_weight_ = class_weights_of(rule, self.classes_, training.y, counts)
        training.class_weight = rule
        return super()._fit(training)
