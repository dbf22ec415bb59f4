"""Independent jobs through joblib, and so on any of its back ends."""

import warnings
from collections.abc import Callable, Hashable
from typing import Any

import joblib
import pandas as pd
from numpy.typing import NDArray

from kernelbench import progress

#: Fitting a short series holds the interpreter lock, but a new process takes seconds to import
#: torch. From about this many series, processes are the quicker.
_WORTH_PROCESSES = 150
_MOST_NAMED = 10


def parallel(n_jobs: int | None, prefer: str, holds_lock: bool = False) -> joblib.Parallel:
    """By default on what ``joblib.parallel_config`` says, or else on every core.

    Threads would only slow down work that holds the interpreter lock.
    """
    if n_jobs is None:
        backend = joblib.parallel.get_active_backend(prefer=prefer)[0]
        is_futile = holds_lock and getattr(backend, "uses_threads", False)
        n_jobs = joblib.parallel.get_active_backend()[1] or (1 if is_futile else -1)
    return joblib.Parallel(n_jobs, prefer=prefer, batch_size=1, return_as="generator_unordered")


def rows_by_label(labels: pd.DataFrame) -> dict[Hashable, NDArray]:
    """In the order of first appearance. A missing label is one like any other."""
    numbers = labels.groupby(list(labels), sort=False, dropna=False, observed=True).ngroup()
    positions = numbers.groupby(numbers.to_numpy()).indices.values()
    keys = (
        labels.iloc[:, 0].tolist() if labels.shape[1] == 1 else list(labels.itertuples(False, None))
    )
    return {keys[rows[0]]: rows for rows in positions}


def run_each(
    function: Callable[[Any], Any], jobs: dict[Any, Any], n_jobs: int | None
) -> tuple[dict[Any, Any], dict[Any, str]]:
    """The result for each series, and why each of the others failed."""
    prefer, outcomes = "processes" if len(jobs) >= _WORTH_PROCESSES else "threads", {}
    with progress.task("Forecasting", len(jobs)) as bar, progress.Signal() as stop:
        calls = (
            joblib.delayed(_attempt)(i, function, job, stop) for i, job in enumerate(jobs.values())
        )
        for number, outcome in parallel(n_jobs, prefer)(calls):
            outcomes[number] = outcome
            bar.advance()
    labelled = [(label, outcomes[number]) for number, label in enumerate(jobs)]
    failures = {label: str(each) for label, each in labelled if isinstance(each, Exception)}
    if len(failures) == len(jobs):
        raise ValueError(f"Every series failed. {describe(failures)[0]}")
    if failures:
        warnings.warn(
            f"{len(failures)} of {len(jobs)} series failed. {describe(failures)[0]}", stacklevel=3
        )
    return {label: each for label, each in labelled if not isinstance(each, Exception)}, failures


def describe(failures: dict[Hashable, str]) -> list[str]:
    lines = [f"Left out the series {label!r}: {reason}" for label, reason in failures.items()]
    more = len(lines) - _MOST_NAMED
    return lines[:_MOST_NAMED] + [f"Left out {more:,} more series."] * (more > 0)


def _attempt(
    number: int, function: Callable[[Any], Any], job: Any, stop: progress.Signal
) -> tuple[int, Any]:
    with progress.in_background(stop):
        try:
            return number, function(job)
        except (ValueError, ArithmeticError, MemoryError) as error:
            return number, ValueError(str(error))
