"""Every figure. A plot takes ``ax`` and returns it, and never shows, saves or fits anything."""

from kernelbench.plotting.explanations import effects, importance, surface
from kernelbench.plotting.fits import decision_regions, epsilon_loss, fit, samples
from kernelbench.plotting.kernels import gram, lengthscales, profile, weights, weights_vs_p
from kernelbench.plotting.studies import (
    backtest,
    calibration,
    fold_scores,
    horizon_scores,
    predicted_vs_observed,
    residuals,
)
from kernelbench.plotting.style import panels, render
from kernelbench.plotting.time_series import components, forecast, series
from kernelbench.plotting.tuning import curves, search_map, validation_curve

__all__ = [
    "backtest",
    "calibration",
    "components",
    "curves",
    "decision_regions",
    "effects",
    "epsilon_loss",
    "fit",
    "fold_scores",
    "forecast",
    "gram",
    "horizon_scores",
    "importance",
    "lengthscales",
    "panels",
    "predicted_vs_observed",
    "profile",
    "render",
    "residuals",
    "samples",
    "search_map",
    "series",
    "surface",
    "validation_curve",
    "weights",
    "weights_vs_p",
]
