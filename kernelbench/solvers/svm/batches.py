"""A model as one or more machines on one Gram matrix. Small ones are solved many at a time."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from kernelbench import progress
from kernelbench.linalg.explicit import FeatureGram
from kernelbench.linalg.gram import BlockGram, Gram, StoredGram
from kernelbench.linalg.threads import map_in_threads, worker_count
from kernelbench.linalg.vectors import transposed_times_vector
from kernelbench.solvers.svm.machine import solve
from kernelbench.solvers.svm.problem import Problem, Solution
from kernelbench.solvers.svm.rounds import solve_together

#: A batch stores K on two sets of classes, each of about this many rows.
_SET_ROWS = 1200
#: A machine with more rows is solved by itself.
_SMALL_MACHINE = 1500
#: The most rows in a batch, over all its machines. Its vectors then stay in the processor's cache.
_BATCH_ROWS = 30_000
#: Fewer rows than this are not worth a thread of their own.
_WORKER_ROWS = 3000


class Machines(NamedTuple):
    """A dual problem, each of whose rows stands for one of the training ``rows``."""

    rows: NDArray
    problem: Problem
    #: The problem's lower and upper bounds for a unit of weight, in two rows.
    costs: NDArray
    #: If there are several machines: each one's two classes, and the number of rows in each class.
    pairs: NDArray | None = None
    class_sizes: NDArray | None = None

    def part(self, machines: NDArray) -> "Machines":
        own = self.problem.rows_of(machines)
        return Machines(self.rows[own], self.problem.of_machines(machines), self.costs[:, own])


def solve_machines(
    machines: Machines, gram: Gram, budget: float, start: NDArray | None = None
) -> Solution:
    problem = machines.problem
    count = problem.n_machines
    with progress.task("Fitting SVMs", count if count > 1 else None) as task:
        if count == 1:
            return solve(problem, gram.subset(machines.rows), budget, start)
        share = budget / worker_count(count)

        def solve_batch(batch: NDArray) -> list[tuple[NDArray, Solution]]:
            own_start = None if start is None else start[problem.rows_of(batch)]
            found = _solve_batch(machines.part(batch), gram, share, own_start)
            task.advance(len(batch))
            return [(batch[numbers], solution) for numbers, solution in found]

        batches = map_in_threads(solve_batch, _batches(machines, share))
    return _joined(machines, gram, [pair for batch in batches for pair in batch])


def _batches(machines: Machines, budget: float) -> list[NDArray]:
    """Machines that have classes in common go together, so that they share their kernel values."""
    assert machines.pairs is not None
    assert machines.class_sizes is not None
    problem, set_rows = machines.problem, min(_SET_ROWS, (budget / 200) ** 0.5)
    sizes = np.diff(problem.machine_starts)
    is_large = (sizes > min(_SMALL_MACHINE, 2 * set_rows)) | np.isinf(problem.upper).any()
    small_classes = np.unique(machines.pairs[~is_large])
    rows_before = np.zeros(len(machines.class_sizes))
    rows_before[small_classes] = np.cumsum(machines.class_sizes[small_classes]) - 1
    # Up to two sets' worth of rows are stored as one.
    sets = rows_before // (set_rows if rows_before.max() >= 2 * set_rows else np.inf)
    first, second = sets[machines.pairs].T
    (small,), keys = np.nonzero(~is_large), first * len(sets) + second
    small = small[np.argsort(keys[small], kind="stable")]
    batches = []
    for tile in np.split(small, np.flatnonzero(np.diff(keys[small])) + 1) if len(small) else ():
        rows = sizes[tile].sum()
        to_fit = 1 + rows // min(_BATCH_ROWS, int(budget / 8000) + 1)
        batches += np.array_split(tile, max(to_fit, worker_count(rows // _WORKER_ROWS)))
    return [*np.flatnonzero(is_large)[:, None], *(batch for batch in batches if len(batch))]


def _solve_batch(
    machines: Machines, gram: Gram, budget: float, start: NDArray | None
) -> list[tuple[NDArray, Solution]]:
    """Solutions, each with the numbers of its machines. A later one replaces an earlier."""
    rows, problem = machines.rows, machines.problem
    if problem.n_machines == 1:
        return [(np.arange(1), solve(problem, gram.subset(rows), budget, start))]
    if isinstance(gram, StoredGram):
        blocks = BlockGram(gram.values, gram.rows[rows], problem.machine_starts)
    else:
        used, places = _in_order_of_appearance(rows)
        blocks = BlockGram(gram.subset(used).matrix(), places, problem.machine_starts)
    together, certified = solve_together(problem, blocks, start)
    found = [(np.arange(problem.n_machines), together)]
    for number in np.flatnonzero(~certified)[:, None]:
        own = problem.rows_of(number)
        if isinstance(gram, FeatureGram):
            own_gram: Gram = gram.subset(rows[own])
        else:
            own_gram = StoredGram(blocks.values, blocks.rows[own])
        alone = solve(problem.of_machines(number), own_gram, budget / 2, together.beta[own])
        found.append((number, alone))
    return found


def _in_order_of_appearance(rows: NDArray) -> tuple[NDArray, NDArray]:
    """The distinct rows, and each row's place among them. A class then lies in one run."""
    _, first, inverse = np.unique(rows, return_index=True, return_inverse=True)
    return rows[np.sort(first)], np.argsort(np.argsort(first))[inverse]


def _joined(machines: Machines, gram: Gram, parts: list[tuple[NDArray, Solution]]) -> Solution:
    problem = machines.problem
    beta, residual, intercepts = np.empty(len(problem)), np.empty(len(problem)), problem.totals * 0
    primal, dual = np.empty((2, problem.n_machines))
    for numbers, part in parts:
        rows = problem.rows_of(numbers)
        beta[rows], residual[rows] = part.beta, part.residual
        intercepts[problem.groups_of(numbers)] = part.intercepts
        primal[numbers], dual[numbers] = part.primal, part.dual
    known = {numbers[0]: part.weights[:, 0] for numbers, part in parts if part.weights is not None}
    if not (known and isinstance(gram, FeatureGram)):
        return Solution(beta, intercepts, residual, primal, dual)
    weights = [
        known.get(number, transposed_times_vector(gram.features[machines.rows[own]], beta[own]))
        for number, own in enumerate(np.split(np.arange(len(beta)), problem.machine_starts[1:-1]))
    ]
    return Solution(beta, intercepts, residual, primal, dual, np.column_stack(weights))
