"""A model as one or more dual problems, which are solved side by side on one Gram matrix."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from numpy.typing import NDArray

from kernelbench import progress
from kernelbench.linalg.gram import Gram, KernelGram, PairGram
from kernelbench.solvers.svm.problem import Problem, Solution
from kernelbench.solvers.svm.rounds import solve
from kernelbench.solvers.threads import map_in_threads, worker_count


class Machine(NamedTuple):
    """One dual problem, on some of the training rows."""

    rows: NDArray
    problem: Problem
    #: For a pair of classes, how many of ``rows`` are of the first.
    split: int = 0


def solve_machines(
    machines: Sequence[Machine],
    gram: Gram,
    budget: float,
    starts: Sequence[NDArray | None] | None = None,
) -> list[Solution]:
    class_blocks: dict[Any, NDArray] = {}
    sizes = {m.rows[0]: m.split for m in machines} | {
        m.rows[m.split]: len(m.rows) - m.split for m in machines
    }
    kept = 8 * sum(size**2 for size in sizes.values())
    shares = len(machines) > 1 and kept <= budget / 4
    share = (budget - kept * shares) / worker_count(len(machines))
    with progress.task("Fitting SVMs", len(machines) if len(machines) > 1 else None) as task:

        def solve_one(number: int) -> Solution:
            rows, problem, split = machines[number]
            if shares and isinstance(gram, KernelGram):
                part: Gram = PairGram(gram, rows, split, class_blocks)
            else:
                part = gram.subset(rows) if len(machines) > 1 else gram
            solution = solve(problem, part, share, starts[number] if starts else None)
            task.advance()
            return solution

        return map_in_threads(solve_one, range(len(machines)))
