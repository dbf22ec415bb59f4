"""The statistics of a study: means, differences and a verdict."""

import itertools
import json
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from kernelbench.study import metrics, numbers
from kernelbench.study.glossary import SCORES
from kernelbench.text import printable

_NOT_SCORES = ["model", "fold", "series", "n_train", "n_test", "hyperparameters"]
#: With fewer test rows in a fold, RMSE is pooled over the folds.
_SMALL_FOLD = 10
#: The summary's first columns.
_LEADING = ["rmse", "train_rmse", "error", "train_error", "balanced_error"]
#: Shown to three decimal places, as their size does not depend on the target's.
_UNITLESS = ("r2", "coverage", "auc", "error", "train_error", "balanced_error", "log_loss")
#: The verdict sets two of these against each other, if both are present.
_RIVALS = ("svr", "svc", "gp")


@dataclass(repr=False, eq=False)
class Scores:
    """What follows from the scores of each fold. ``Comparison`` describes the attributes."""

    folds: pd.DataFrame
    predictions: pd.DataFrame
    target: str
    notes: list[str] = field(default_factory=list)
    record: dict[str, Any] = field(default_factory=dict)
    #: What models are ranked by: "rmse", "mase", "error" or "balanced_error".
    metric: str = "rmse"

    @property
    def best(self) -> str:
        return self._ranking.index[0]

    @property
    def is_backtest(self) -> bool:
        return "step" in self.predictions

    @cached_property
    def summary(self) -> pd.DataFrame:
        by_model = self.folds.groupby("model", sort=False)
        table = by_model[[name for name in self.folds if name not in _NOT_SCORES]].mean()
        table[self.metric], table[f"{self.metric}_se"] = self._scores.mean(), self._scores.sem()
        for name in {"train_rmse", "train_error", "error"} & set(table) - {self.metric}:
            table[f"{name}_se"] = by_model[name].sem()
        if self.folds["fold"].nunique() == 1:
            table[f"{self.metric}_se"] = [pd.Series(self._influences(m)).sem() for m in table.index]
        leading = [name + end for name in _LEADING for end in ("", "_se") if name + end in table]
        return table[leading + [name for name in table if name not in leading]]

    @cached_property
    def differences(self) -> pd.DataFrame:
        scores = self._scores
        test_to_train = self.folds["n_test"].sum() / self.folds["n_train"].sum()
        if "series" in self.folds:  # Series share no rows, so there is nothing to correct.
            test_to_train = 0.0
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
        ranking, score = self._ranking, SCORES[self.metric][0]
        lowest = numbers.significant(ranking.iloc[0])
        if len(ranking) == 1:
            return f"{self.best} has a {score} of {lowest}."
        tied = ranking.index[ranking == ranking.iloc[0]]
        subject = f"{' and '.join(tied)} share" if len(tied) > 1 else f"{self.best} has"
        opening = f"{subject} the lowest {score}, {lowest}."
        rivals = [name for name in ranking.index if name in _RIVALS]
        better, worse = rivals if len(rivals) == 2 else ranking.index[:2]
        pairs = self.differences
        pair = pairs[pairs[["model", "minus"]].isin([better, worse]).all(axis=1)].iloc[0]
        lead, half = abs(pair["difference"]), (pair["upper"] - pair["lower"]) / 2
        if not lead:
            return f"{opening} These data cannot tell {better} from {worse}: they score the same."
        middle, low, high = _interval(lead, lead - half, lead + half)
        evidence = f"{score} is lower by {middle} (95% interval {low} to {high})"
        if lead > half:
            return f"{opening} {better} predicts better than {worse}: its {evidence}."
        return f"{opening} These data cannot tell {better} from {worse}: {better}'s {evidence}."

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
        names = [name for name in summary if not name.endswith("_se")]
        return pd.DataFrame(
            {SCORES[name][0]: _column(summary, name) for name in names}, summary.index
        )

    def difference_table(self) -> pd.DataFrame:
        """Format the differences.

        Returns
        -------
        DataFrame
            Of text.
        """
        values = ["difference", "lower", "upper"]
        text = [_interval(*row) for row in self.differences[values].to_numpy()]
        return self.differences[["model", "minus"]].join(pd.DataFrame(text, columns=values))

    def __repr__(self) -> str:
        table = self.table().rename_axis(None).to_string()
        notes = "".join(f"\n- {note}" for note in self.notes)
        return printable(f"Predicting {self.target}\n\n{table}\n\n{self.verdict}\n{notes}")

    @property
    def _ranking(self) -> pd.Series:
        return self.summary[self.metric].sort_values(kind="stable")

    @cached_property
    def _scores(self) -> pd.DataFrame:
        """The metric by fold and model."""
        scores = self.folds.pivot(index="fold", columns="model", values=self.metric)
        scores = scores.dropna() if self.metric == "mase" else scores  # A constant series has none.
        if self.metric != "rmse" or self.folds["n_test"].median() >= _SMALL_FOLD:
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


def _column(summary: pd.DataFrame, name: str) -> list[str]:
    values = summary[name].tolist()
    if f"{name}_se" in summary:
        return list(map(numbers.with_error, values, summary[f"{name}_se"]))
    if name in (*_UNITLESS, "nlpd", "fit_seconds"):
        return [numbers.to_precision([v], 1, 4 if name in _UNITLESS else 3)[0] for v in values]
    return list(map(numbers.significant, values))


def _interval(middle: float, low: float, high: float) -> list[str]:
    half = (high - low) / 2
    return numbers.to_precision([middle, low, high], half if 0 < half < np.inf else middle, 2)


def _plain(value: Any) -> Any:
    text = json.dumps(
        value, default=lambda item: item.item() if hasattr(item, "item") else str(item)
    )
    return json.loads(text, parse_constant=lambda _: None)
