"""Compiling the solver's loops in the calling thread.

numba compiles a loop where it is first called. A worker has a small stack, and cannot be stopped by
Ctrl-C. The loops of rare cases are still left to whichever thread meets them.
"""

from functools import cache
from types import SimpleNamespace

import numpy as np

from kernelbench.linalg.threads import one_core, worker_count
from kernelbench.models.svm.tasks import ClassificationTask
from kernelbench.solvers.svm.batches import solve_machines

_BUDGET = 2**26


def compile_before_workers() -> None:
    if worker_count(2) > 1:
        _solve_small_problems()


@cache
def _solve_small_problems() -> None:
    """One machine, and then a batch of them."""
    X = np.random.default_rng(0).normal(size=(60, 2))
    for n_classes in (2, 3):
        y, settings = np.arange(len(X)) % n_classes, SimpleNamespace(class_weight=None)
        with one_core():
            task = ClassificationTask(X, y, np.ones(len(X)), settings, "rbf")
            basis = task.basis(_BUDGET)
            solve_machines(task.machines(1.0), basis.gram, basis.spare)
