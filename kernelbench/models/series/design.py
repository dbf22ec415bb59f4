"""Building a series' kernel: trend, seasons, short-term variation and covariates.

Column 0 of the inputs is time, and the rest are standardised covariates.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from kernelbench.kernels import RBF, Kernel, Linear, Matern, Periodic, Sum
from kernelbench.models.gp.regressor import GPRegressor
from kernelbench.models.series.structure import Candidate, next_period

_MOST_SEASONS = 3
#: The log likelihood that a calendar period must add. Any other must add log n more, as it was
#: the best of about n frequencies.
_EVIDENCE = 5.0


def term_names(n_seasons: int, n_covariates: int) -> list[str]:
    """The name of each term of the kernel; terms with the same name form one component."""
    seasons = [
        f"season {number}" if n_seasons > 1 else "season" for number in range(1, n_seasons + 1)
    ]
    return ["trend", "short term", *seasons, *["covariates"] * (2 if n_covariates else 0)]


def periods_of(kernel: Kernel) -> list[float]:
    return [part.period.mean().item() for part in kernel.walk() if isinstance(part, Periodic)]


def fit_design(inputs: NDArray, y: NDArray, seasons: Sequence[Candidate]) -> GPRegressor:
    times, width = inputs[:, 0], inputs.shape[1] - 1
    span, step = np.ptp(times), np.median(np.diff(np.unique(times)))
    total = y.var() or 1e-20
    around_trend = max((y - np.polynomial.Polynomial.fit(times, y, 2)(times)).var(), 1e-6 * total)
    terms = [
        # The trend is held broad. Left free it chases the last few years, and extrapolates them.
        10 * total * RBF(2 * span, columns=0, fixed="lengthscale"),
        around_trend / 4 * Matern(0.5, 5 * step, columns=0),
    ]
    for period, exact in seasons:
        cycle = Periodic(period, 1.0, columns=0, fixed=("period",) * exact)
        terms.append(around_trend * (cycle * RBF(span, columns=0)))
    if width:
        covariates = slice(1, None)
        terms.append(around_trend / width * Linear(columns=covariates))
        terms.append(around_trend / 10 * RBF(np.sqrt(width), columns=covariates))
    return GPRegressor(Sum(terms), hyperparameters="likelihood").fit(inputs, y)


def search_design(inputs: NDArray, y: NDArray, rows: NDArray, dated: bool) -> GPRegressor:
    """Add the periods that the evidence supports. Models are fitted on ``rows``."""
    times, seasons = inputs[:, 0], list[Candidate]()
    model = fit_design(inputs[rows], y[rows], seasons)
    while len(seasons) < _MOST_SEASONS:
        names = np.array(term_names(len(seasons), inputs.shape[1] - 1))
        explained = names != "short term"
        rest = y - model.predict_terms(inputs)[:, explained].sum(1)
        candidate = next_period(times, rest, dated, periods_of(model.kernel_))
        if candidate is None:
            break
        richer = fit_design(inputs[rows], y[rows], [*seasons, candidate])
        needed = _EVIDENCE + (0 if candidate.on_calendar else np.log(len(rows)))
        if richer.log_marginal_likelihood_value_ - model.log_marginal_likelihood_value_ < needed:
            break
        model, seasons = richer, [*seasons, candidate]
    return model
