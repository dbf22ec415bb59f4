"""The statistics of a study: means, differences and a verdict."""

import itertools
import json
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from kernelbench.study import metrics

_NOT_SCORES = ["model", "fold", "n_train", "n_test", "hyperparameters"]
_SMALL_FOLD = 10
_LEADING = ["{}", "{}_se", "train_{}", "train_{}_se"]


@dataclass(repr=False, eq=False)
class Scores:
    """What follows from the scores of each fold. ``Comparison`` describes the attributes."""

    folds: pd.DataFrame
    predictions: pd.DataFrame
    target: str
    notes: list[str] = field(default_factory=list)
    record: dict[str, Any] = field(default_factory=dict)

    @property
    def metric(self) -> str:
        """What models are ranked by: "rmse", or "error" for classes."""
        return "rmse" if "rmse" in self.folds else "error"

    @property
    def is_backtest(self) -> bool:
        return "step" in self.predictions

    @cached_property
    def summary(self) -> pd.DataFrame:
        by_model = self.folds.groupby("model", sort=False)
        table = by_model[[name for name in self.folds if name not in _NOT_SCORES]].mean()
        table[self.metric], table[f"{self.metric}_se"] = self._scores.mean(), self._scores.sem()
        if (train := f"train_{self.metric}") in table:
            table[f"{train}_se"] = by_model[train].sem()
        if self.folds["fold"].nunique() == 1:
            table[f"{self.metric}_se"] = [pd.Series(self._influences(m)).sem() for m in table.index]
        leading = [name for pattern in _LEADING if (name := pattern.format(self.metric)) in table]
        return table[leading + [name for name in table if name not in leading]]

    @cached_property
    def differences(self) -> pd.DataFrame:
        scores = self._scores
        test_to_train = self.folds["n_test"].sum() / self.folds["n_train"].sum()
        rows = []
        for first, second in itertools.combinations(self.summary.index, 2):
            paired = (scores[first] - scores[second]).to_numpy()
            if len(paired) > 1:
                half = metrics.corrected_half_width(paired, test_to_train)
            else:
                by_row = self._influences(first) - self._influences(second)
                half = metrics.corrected_half_width(by_row, 0.0) if len(by_row) > 1 else np.inf
            rows.append((first, second, paired.mean(), paired.mean() - half, paired.mean() + half))
        return pd.DataFrame(rows, columns=["model", "minus", "difference", "lower", "upper"])

    @cached_property
    def by_horizon(self) -> pd.DataFrame:
        if not self.is_backtest:
            raise AttributeError("Only a backtest has scores by horizon")
        scores = {
            key: metrics.forecast_scores(rows)
            for key, rows in self.predictions.groupby(["model", "step"], sort=False)
        }
        return pd.DataFrame.from_dict(scores, orient="index").rename_axis(["model", "step"])

    @property
    def verdict(self) -> str:
        ranking = self.summary[self.metric].sort_values(kind="stable")
        score = "test RMSE" if self.metric == "rmse" else "test error"
        if len(ranking) == 1:
            return f"{ranking.index[0]} has a {score} of {ranking.iloc[0]:.3g}."
        rivals = [name for name in ranking.index if name in ("svr", "gp")]
        better, worse = rivals if len(rivals) == 2 else ranking.index[:2]
        pairs = self.differences
        pair = pairs[
            pairs["model"].isin([better, worse]) & pairs["minus"].isin([better, worse])
        ].iloc[0]
        lead, half = abs(pair["difference"]), (pair["upper"] - pair["lower"]) / 2
        evidence = (
            f"{score} is lower by {lead:.3g} (95% interval {lead - half:.3g} to {lead + half:.3g})"
        )
        best = ranking.index[0]
        aside = "" if best == better else f"; the lowest of all is that of {best}"
        if lead > half:
            return f"{better} predicts better than {worse}: its {evidence}{aside}."
        return f"These data cannot tell {better} from {worse}: {better}'s {evidence}{aside}."

    def to_dict(self) -> dict[str, Any]:
        """Give everything but the predictions.

        Returns
        -------
        dict
            Of plain values, with None for NaN, as in ``study.json``.
        """
        return {
            "models": {name: _plain(row.to_dict()) for name, row in self.summary.iterrows()},
            "verdict": self.verdict,
            "target": self.target,
            "notes": self.notes,
            "differences": _plain(self.differences.to_dict("records")),
            "folds": _plain(self.folds.to_dict("records")),
            **self.record,
        }

    def table(self) -> pd.DataFrame:
        """Format the summary.

        Returns
        -------
        DataFrame
            Of text, with each standard error beside its value.
        """
        summary = self.summary.dropna(axis=1, how="all")
        text = summary.map(lambda value: "" if np.isnan(value) else f"{value:#.3g}".rstrip("."))
        for name in summary:
            if name in (self.metric, f"train_{self.metric}", "mae"):
                text[name] = summary[name].map(_significant)
            if name == "fit_seconds":
                text[name] = summary[name].map("{:.2f}".format)
            if f"{name}_se" in summary:
                text[name] += summary[f"{name}_se"].map(lambda value: f" ± {value:.2g}")
        text = text.drop(columns=[name for name in text if name.endswith("_se")])
        return text.rename(columns=lambda name: _HEADINGS.get(name, name.replace("_", " ")))

    def __repr__(self) -> str:
        table = self.table().rename_axis(None).to_string()
        notes = "".join(f"\n- {note}" for note in self.notes)
        text = f"Predicting {self.target}\n\n{table}\n\n{self.verdict}\n{notes}"
        return "".join(c if c.isprintable() or c == "\n" else " " for c in text)

    @cached_property
    def _scores(self) -> pd.DataFrame:
        """The metric by fold and model."""
        scores = self.folds.pivot(index="fold", columns="model", values=self.metric)
        if self.metric == "error" or self.folds["n_test"].median() >= _SMALL_FOLD:
            return scores
        # A mean of tiny folds' RMSEs tends to the MAE. These values' mean is the pooled RMSE.
        pooled = np.sqrt((scores**2).mean())
        return (scores**2 / pooled + pooled).fillna(0) / 2

    def _influences(self, model: str) -> np.ndarray:
        """For a single split, one value for each independent block of test rows."""
        rows = self.predictions[self.predictions["model"] == model]
        blocks = rows["fold" if self.is_backtest else "block"].to_numpy()
        return (
            pd.Series(metrics.row_influences(rows, self.metric)).groupby(blocks).mean().to_numpy()
        )


_HEADINGS = {
    "rmse": "test RMSE",
    "train_rmse": "train RMSE",
    "error": "test error",
    "r2": "R²",
    "fit_seconds": "fit s",
    **{name: name.upper() for name in ("mae", "mase", "nlpd", "crps")},
}


def _significant(value: float) -> str:
    return f"{value:.0f}" if 1e3 <= value < 1e9 else f"{value:#.4g}"


def _plain(value: Any) -> Any:
    text = json.dumps(value, default=lambda item: item.item())
    return json.loads(text, parse_constant=lambda _: None)
