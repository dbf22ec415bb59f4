"""GPClassifier."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.optimize import minimize_scalar
from scipy.special import expit, log_softmax, softmax
from sklearn.base import ClassifierMixin

from kernelbench.kernels.sample import Sample
from kernelbench.linalg.rows import Rows, as_rows, take_rows
from kernelbench.linalg.threads import for_factorising
from kernelbench.models import validation
from kernelbench.models.class_pairs import class_pairs, coupled, row_batches
from kernelbench.models.gp.base import GaussianProcess
from kernelbench.solvers.gp.families import Probit
from kernelbench.solvers.gp.fitting import Fit

#: Enough rows to find one number.
_CALIBRATION_ROWS = 2000
#: Of the prior on the logarithm of ``sharpness_``.
_SHARPNESS_SPREAD = 0.3


class GPClassifier(ClassifierMixin, GaussianProcess):
    """Gaussian process classification, by expectation propagation with a probit likelihood.

    With more than two classes each pair has its own process, and their probabilities are coupled.

    Parameters
    ----------
    kernel : Kernel, str, callable or GPyTorch kernel, optional
        As in ``GPRegressor``.
    mean, optimize, n_restarts, random_state, hyperparameters, tune_rows, max_iter, device
        As in ``GPRegressor``. They describe f, of which the probability is Φ(f).
    inducing : int, optional
        Use a sparse variational approximation, with this many inducing rows.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
    sharpness_ : float
        With more than two classes, the power to which the coupled probabilities are raised.
    kernel_, mean_, log_marginal_likelihood_value_, n_draws_, jitter_, history_
        As in ``GPRegressor``. With more than two classes, each is a list with an item for each
        pair: (0, 1), (0, 2), and so on.

    Examples
    --------
    >>> x = np.linspace(0, 6, 30)[:, None]
    >>> GPClassifier().fit(x, np.where(np.sin(x[:, 0]) > 0, "up", "down")).predict([[1.5], [4.5]])
    array(['up', 'down'], dtype='<U4')
    """

    def __init__(
        self,
        kernel: Any = None,
        *,
        mean: Any = "constant",
        optimize: bool = True,
        n_restarts: int = 0,
        random_state: Any = None,
        hyperparameters: str = "auto",
        tune_rows: int | None = None,
        inducing: int | None = None,
        max_iter: int | None = None,
        device: str = "cpu",
    ) -> None:
        self.kernel = kernel
        self.mean = mean
        self.optimize = optimize
        self.n_restarts = n_restarts
        self.random_state = random_state
        self.hyperparameters = hyperparameters
        self.tune_rows = tune_rows
        self.inducing = inducing
        self.max_iter = max_iter
        self.device = device

    @torch.inference_mode(False)
    def fit(self, X: Any, y: Any) -> Self:
        """Learn the hyperparameters and condition on the data.

        Parameters
        ----------
        X : array-like, DataFrame or sparse matrix of shape (n_rows, n_columns)
        y : array-like of shape (n_rows,)
            Labels of any kind.

        Returns
        -------
        self
        """
        self.__dict__.pop("fits_", None)
        X, y = validation.training_data(self, X, y, copy=True)
        classes, labels = np.unique(validation.class_labels(y), return_inverse=True)
        if len(classes) < 2:
            raise ValueError(
                f"Classification needs two classes or more, but y holds 1 class: {classes.tolist()}"
            )

        def of_pair(x: Rows, positive: int, negative: int) -> Sample:
            whole = self._sample(x, (labels == positive).astype(float))
            rows = np.flatnonzero((labels == positive) | (labels == negative))
            return replace(whole.subset(rows), origin=None)

        pairs, plan = class_pairs(len(classes)), self._plan()
        if len(classes) > 2 and plan.hyperparameters == "auto":
            plan = replace(plan, hyperparameters="mode")  # Calibration does the rest, far cheaper.
        self._fit_each(plan, as_rows(X), lambda x: [of_pair(x, *pair) for pair in pairs], Probit())
        self.classes_, self.sharpness_ = classes, 1.0
        if len(classes) > 2:
            self.sharpness_ = self._calibrate(self._on_device(as_rows(X)), labels)
        return self

    def predict(self, X: Any) -> NDArray:
        """Predict each row's most probable class.

        Parameters
        ----------
        X : array-like, DataFrame or sparse matrix of shape (n_rows, n_columns)

        Returns
        -------
        ndarray of shape (n_rows,)
        """
        best = self.predict_proba(X).argmax(1)
        return self.classes_[best]

    def predict_proba(self, X: Any) -> NDArray:
        """Give each class's probability, averaged over what is unknown of f.

        Parameters
        ----------
        X : array-like, DataFrame or sparse matrix of shape (n_rows, n_columns)

        Returns
        -------
        ndarray of shape (n_rows, n_classes)
        """
        x, count, parts = self._new_rows(X), len(self.classes_), []
        with for_factorising(max(len(fit.mode.centres) for fit in self.fits_)):
            for batch in row_batches(x, count):
                odds = np.column_stack([_log_odds(fit, batch) for fit in self.fits_])
                parts.append(expit(odds * [-1, 1]) if count == 2 else coupled(odds, count))
        return softmax(self.sharpness_ * np.log(np.concatenate(parts).clip(1e-300)), axis=1)

    def _calibrate(self, x: Rows, labels: NDArray) -> float:
        """The power of the coupled probabilities that best predicts rows left out one at a time.

        Every pair keeps a little doubt, and coupling adds it all up.
        """
        count, odds = len(self.classes_), []
        rows = np.argsort(labels, kind="stable")[:: 1 + len(labels) // _CALIBRATION_ROWS]
        some = take_rows(x, torch.from_numpy(rows).to(x.device))
        with for_factorising(max(len(fit.mode.centres) for fit in self.fits_)):
            for fit, pair in zip(self.fits_, class_pairs(count), strict=True):
                odds.append(_log_odds(fit, some))
                if self.inducing is None:
                    mixture: Any = fit.mixture
                    no, yes = mixture.left_out_log_probabilities([0.0, 1.0]).numpy(force=True)
                    # The pair was fitted on its two classes' rows, so only those need leaving out.
                    in_pair = np.isin(labels, pair)
                    positions = np.cumsum(in_pair)[rows] - 1
                    odds[-1][in_pair[rows]] = (yes - no)[positions[in_pair[rows]]]
        logs = np.log(coupled(np.column_stack(odds), count))

        def loss(log_power: float) -> float:
            own = log_softmax(np.exp(log_power) * logs, axis=1)[np.arange(len(rows)), labels[rows]]
            return (log_power / _SHARPNESS_SPREAD) ** 2 / 2 - own.sum()

        return float(np.exp(minimize_scalar(loss, bounds=(-2, 2)).x))


def _log_odds(fit: Fit, x: Rows) -> NDArray:
    mixture: Any = fit.mixture
    no, yes = mixture.log_probabilities(x, [0.0, 1.0])
    return (yes - no).numpy(force=True)
