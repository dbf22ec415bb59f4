"""A line on each model and each score, for a reader who has only the report."""

from typing import Any

from sklearn.pipeline import Pipeline

from kernelbench.models.tables.base import TableModel

_MODELS = {
    "mean": "Always predicts the training mean. A model that does no better has learned nothing.",
    "majority": "Always predicts the commonest class. A model that does no better has learned "
    "nothing.",
    "linear": "A linear function of the inputs, with a penalty tuned by cross-validation.",
    "svr": "Support vector regression, tuned by cross-validation. Its intervals come from its "
    "held-out errors.",
    "svc": "A support vector classifier, tuned by cross-validation, with calibrated probabilities.",
    "gp": "A Gaussian process, which learns how much each input matters and how sure it can be.",
    "svr_gp_kernel": "Support vector regression on the kernel that the Gaussian process learned. "
    "It tells the effect of the kernel from that of the loss.",
    "mkl": "A support vector machine on a learned, weighted sum of kernels.",
}
_FORECASTERS = {
    "gp": "A Gaussian process in time, with a trend and any cycles.",
    "svr": "Support vector regression on the latest values.",
    "naive": "Repeats the last value.",
    "seasonal_naive": "Repeats the value from one cycle earlier.",
}
#: For each score, its heading and its meaning.
SCORES = {
    "rmse": ("test RMSE", "Root mean squared error on held-out rows, in the target's units."),
    "train_rmse": ("train RMSE", "The same on the rows that the model was fitted to."),
    "mae": ("MAE", "Mean absolute error, which large errors sway less."),
    "mase": ("MASE", "MAE over that of the naive forecast in the past. Below 1 beats it."),
    "r2": ("R²", "The share of the variance that is explained: 1 is perfect, and 0 is no skill."),
    "nlpd": ("NLPD", "Negative log predictive density. It punishes overconfidence severely."),
    "crps": ("CRPS", "Continuous ranked probability score: the MAE of a whole distribution."),
    "coverage": (
        "coverage",
        "The share of rows inside their 95% interval. It should be near 0.95.",
    ),
    "error": ("test error", "The share of held-out rows that were given the wrong class."),
    "train_error": ("train error", "The same on the rows that the model was fitted to."),
    "balanced_error": ("balanced error", "The mean of the error rates of the classes."),
    "auc": ("AUC", "Area under the ROC curve: 1 ranks the rows perfectly, and 0.5 is chance."),
    "log_loss": ("log loss", "Minus the mean log probability that was given to the true class."),
    "fit_seconds": ("fit s", "Seconds to tune and fit one fold, on one core."),
}


def describe(name: str, model: Any) -> str:
    """``model`` is None in a backtest."""
    if model is None:
        return _FORECASTERS.get(name, "Your own forecaster.")
    if not isinstance(model, TableModel):
        last = model[-1] if isinstance(model, Pipeline) else model
        return f"Your own {type(last).__name__}."
    family, _, text = model.model.partition(":")
    kernel = text or model.kernel
    return _MODELS[family] + (f" The kernel is {kernel}." if kernel is not None else "")
