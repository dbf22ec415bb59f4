"""The result of a study. matplotlib is slow to import, so it waits until something is drawn."""

import copy
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from kernelbench.study.explanation import Study
from kernelbench.study.scores import Scores


@dataclass(repr=False, eq=False)
class Comparison(Scores):
    """Scores of several models on the same folds. Print it for the table and the verdict.

    ``compare`` and ``backtest`` return one.

    Attributes
    ----------
    summary : DataFrame
        A row a model: means over folds, and standard errors (``_se``).
    folds : DataFrame
        A row for each model and fold, with the hyperparameters chosen there.
    predictions : DataFrame
        Every held-out prediction; ``row`` is its position in the data.
    differences : DataFrame
        Each pair's mean difference, with its 95% Nadeau-Bengio interval.
    by_horizon : DataFrame
        For a backtest, the scores at each step ahead.
    importance : DataFrame
        As from ``kernelbench.importance``, for the best model. It is computed on first use.
    best : str
        The model with the lowest ``metric``.
    verdict : str
    notes : list of str
        Each choice that the study made.
    record : dict
        Seeds, package versions and the data's hash.
    """

    #: None in a backtest.
    _study: Study | None = None

    def fit(self, name: str | None = None) -> Any:
        """Fit one of the models to all the rows.

        Parameters
        ----------
        name : str, optional
            By default the best.

        Returns
        -------
        estimator
            An ``AutoRegressor`` or ``AutoClassifier``; or a pipeline that ends in your estimator.
        """
        study, name = self._refittable(), self.best if name is None else name
        if name not in study.models:
            raise ValueError(f"There is no model {name!r}; the models are {list(study.models)}")
        return (
            copy.deepcopy(study.explained[name][0]) if name in study.explained else study.fit(name)
        )

    @property
    def importance(self) -> pd.DataFrame:
        return self._refittable().explain(self.best)[1]

    def _refittable(self) -> Study:
        if self._study is None:
            raise AttributeError(
                "A backtest keeps no models; fit your forecaster to the whole series"
            )
        return self._study

    def plot(self, ax: Any = None) -> Any:
        """Draw predicted against observed; for classes, error by fold; for a backtest, forecasts.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional

        Returns
        -------
        matplotlib.axes.Axes
        """
        from kernelbench import plotting

        if self.is_backtest:
            return plotting.backtest(self, ax=ax)
        draw = plotting.predicted_vs_observed if self.metric == "rmse" else plotting.fold_scores
        return draw(self, ax=ax)

    def save(self, folder: str | os.PathLike[str]) -> Path:
        """Write the report, figures, tables and record.

        Parameters
        ----------
        folder : path
            A file in it that kernelbench did not write, or that was edited, is never replaced.

        Returns
        -------
        Path
            Of the report.
        """
        from kernelbench.study import report

        return report.save(self, Path(folder))

    def _repr_html_(self) -> str:
        from kernelbench.study import report

        return report.html_summary(self)
