"""Scores of predictions, and intervals for differences between models."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import stats
from sklearn.metrics import roc_auc_score

from kernelbench.models.tables.importance import LEAST_PROBABILITY

LEVEL = 0.95
#: Evenly spaced. Pairs of them bound the central intervals at 5%, 15%, and so on up to LEVEL.
PROBABILITIES = (np.arange(20) + 0.5) / 20


def rmse(observed: NDArray, predicted: NDArray) -> float:
    return float(np.sqrt(np.mean((observed - predicted) ** 2)))


def normal_crps(errors: NDArray, std: NDArray) -> NDArray:
    z = errors / std
    return std * (z * (2 * stats.norm.cdf(z) - 1) + 2 * stats.norm.pdf(z) - 1 / np.sqrt(np.pi))


def quantile_crps(observed: NDArray, quantiles: NDArray, probabilities: NDArray) -> NDArray:
    """Twice the pinball loss, averaged over evenly spaced probabilities."""
    errors = observed[:, None] - quantiles
    return 2 * np.maximum(probabilities * errors, (probabilities - 1) * errors).mean(1)


def least_level(observed: NDArray, quantiles: NDArray) -> NDArray:
    """Of the central intervals between evenly spaced quantiles, the least that holds each row."""
    count = quantiles.shape[1]
    holding = (quantiles <= observed[:, None]) & (observed[:, None] <= quantiles[:, ::-1])
    return ((count + 1 - 2 * holding[:, : count // 2].sum(1)) / count).clip(max=1)


def probability_column(label: object) -> str:
    return f"p({label:g})" if isinstance(label, float) else f"p({label})"


def regression_scores(rows: pd.DataFrame) -> dict[str, float]:
    """From observed and predicted, and from whichever other columns a model has."""
    errors, spread = rows["observed"] - rows["predicted"], rows["observed"].var(ddof=0)
    scores = {
        "rmse": rmse(rows["observed"], rows["predicted"]),
        "mae": errors.abs().mean(),
        "r2": 1 - (errors**2).mean() / spread if spread else np.nan,
        **dict.fromkeys(["nlpd", "crps", "coverage"], np.nan),
    }
    if "log_density" in rows:
        scores["nlpd"] = -rows["log_density"].mean()
    elif "std" in rows and (rows["std"] > 0).all():
        scores["nlpd"] = -stats.norm.logpdf(errors, scale=rows["std"]).mean()
    if "crps" in rows:
        scores["crps"] = rows["crps"].mean()
    if "lower" in rows and rows["lower"].notna().all():
        scores["coverage"] = rows["observed"].between(rows["lower"], rows["upper"]).mean()
    return scores


def classification_scores(rows: pd.DataFrame) -> dict[str, float]:
    wrong = rows["observed"] != rows["predicted"]
    balanced = wrong.groupby(rows["observed"]).mean().mean()
    scores = {"error": wrong.mean(), "balanced_error": balanced, "auc": np.nan, "log_loss": np.nan}
    columns = {label: probability_column(label) for label in rows["observed"].unique().tolist()}
    if set(columns.values()) <= set(rows):
        pairs = [(rows[name], rows["observed"] == label) for label, name in columns.items()]
        own = sum(probability * is_own for probability, is_own in pairs)
        scores["log_loss"] = -np.log(np.maximum(own, LEAST_PROBABILITY)).mean()
        if len(pairs) > 1:  # The mean over classes, of each against the rest.
            scores["auc"] = np.mean([roc_auc_score(is_own, p) for p, is_own in pairs])
    return scores


def corrected_half_width(differences: NDArray, test_to_train: float) -> float:
    """Nadeau and Bengio (2003): folds share training rows, so 1/k understates the variance."""
    k = len(differences)
    variance = (1 / k + test_to_train) * np.var(differences, ddof=1)
    return float(stats.t.ppf((1 + LEVEL) / 2, k - 1) * np.sqrt(variance))


def row_influences(rows: pd.DataFrame, metric: str) -> NDArray:
    """Values whose mean varies as the metric does, for the standard error of a single split."""
    if metric == "error":
        return (rows["observed"] != rows["predicted"]).to_numpy(float)
    if metric == "mase":
        return _scaled_errors(rows).to_numpy()
    if metric == "balanced_error":
        wrong = rows["observed"] != rows["predicted"]
        by_class = wrong.groupby(rows["observed"])
        departures = wrong - by_class.transform("mean")
        return (departures * len(rows) / by_class.transform("size") / by_class.ngroups).to_numpy()
    squares = ((rows["observed"] - rows["predicted"]) ** 2).to_numpy()
    return squares / (2 * np.sqrt(squares.mean()) or 1.0)


def forecast_scores(rows: pd.DataFrame) -> dict[str, float]:
    scores = regression_scores(rows) | {"mase": _scaled_errors(rows).mean()}
    return {name: scores[name] for name in ("rmse", "mae", "mase", "crps", "coverage")}


def _scaled_errors(rows: pd.DataFrame) -> pd.Series:
    """MASE divides each error by ``scale``, the training error of the (seasonal) naive forecast."""
    return (rows["observed"] - rows["predicted"]).abs() / rows["scale"]
