"""Scores of predictions, and intervals for differences between models."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import stats

LEVEL = 0.95


def rmse(observed: NDArray, predicted: NDArray) -> float:
    return float(np.sqrt(np.mean((observed - predicted) ** 2)))


def normal_crps(errors: NDArray, std: NDArray) -> NDArray:
    z = errors / std
    return std * (z * (2 * stats.norm.cdf(z) - 1) + 2 * stats.norm.pdf(z) - 1 / np.sqrt(np.pi))


def quantile_crps(observed: NDArray, quantiles: NDArray, probabilities: NDArray) -> NDArray:
    """Twice the pinball loss, averaged over evenly spaced probabilities."""
    errors = observed[:, None] - quantiles
    return 2 * np.maximum(probabilities * errors, (probabilities - 1) * errors).mean(1)


def regression_scores(rows: pd.DataFrame) -> dict[str, float]:
    """From observed and predicted, and from std, crps, lower and upper where a model has them."""
    errors, spread = rows["observed"] - rows["predicted"], rows["observed"].var(ddof=0)
    scores = {
        "rmse": rmse(rows["observed"], rows["predicted"]),
        "mae": errors.abs().mean(),
        "r2": 1 - (errors**2).mean() / spread if spread else np.nan,
        **dict.fromkeys(["nlpd", "crps", "coverage"], np.nan),
    }
    if "std" in rows and (rows["std"] > 0).all():
        scores["nlpd"] = -stats.norm.logpdf(errors, scale=rows["std"]).mean()
        scores["crps"] = normal_crps(errors, rows["std"]).mean()
    if "crps" in rows:
        scores["crps"] = rows["crps"].mean()
    if "lower" in rows and rows["lower"].notna().all():
        scores["coverage"] = rows["observed"].between(rows["lower"], rows["upper"]).mean()
    return scores


def classification_scores(rows: pd.DataFrame) -> dict[str, float]:
    wrong = rows["observed"] != rows["predicted"]
    return {"error": wrong.mean(), "balanced_error": wrong.groupby(rows["observed"]).mean().mean()}


def corrected_half_width(differences: NDArray, test_to_train: float) -> float:
    """Nadeau and Bengio (2003): folds share training rows, so 1/k understates the variance."""
    k = len(differences)
    variance = (1 / k + test_to_train) * np.var(differences, ddof=1)
    return float(stats.t.ppf((1 + LEVEL) / 2, k - 1) * np.sqrt(variance))


def row_influences(rows: pd.DataFrame, metric: str) -> NDArray:
    """Values whose mean varies as the metric does, for the standard error of a single split."""
    if metric == "error":
        return (rows["observed"] != rows["predicted"]).to_numpy(float)
    squares = ((rows["observed"] - rows["predicted"]) ** 2).to_numpy()
    return squares / (2 * np.sqrt(squares.mean()) or 1.0)


def forecast_scores(rows: pd.DataFrame) -> dict[str, float]:
    """MASE divides each error by ``scale``, the training error of the (seasonal) naive forecast."""
    scores = regression_scores(rows)
    scores["mase"] = ((rows["observed"] - rows["predicted"]).abs() / rows["scale"]).mean()
    return {name: scores[name] for name in ("rmse", "mae", "mase", "crps", "coverage")}
