"""A grid of C and ε on one Gram matrix, each point started from a neighbour's solution."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from numpy.typing import NDArray

from kernelbench.solvers.svm.basis import Basis
from kernelbench.solvers.svm.batches import Machines, solve_machines
from kernelbench.solvers.svm.problem import NotCertifiedError, Solution


class GridPoint(NamedTuple):
    C: float
    epsilon: float = 0.0


def solve_path(
    basis: Basis, grid: Sequence[GridPoint], pose: Callable[[int], Machines]
) -> Iterator[tuple[int, Machines, Solution]]:
    """The index, machines and solution of each point that can be certified.

    ``pose(index)`` gives a point's machines.
    """
    solved: dict[GridPoint, NDArray] = {}
    # Small C and wide tubes are the easy end.
    for index in sorted(range(len(grid)), key=lambda i: (grid[i].C, -grid[i].epsilon)):
        point, machines, start = grid[index], pose(index), None
        if neighbour := _neighbour(point, list(solved)):
            start = machines.problem.rescaled(solved[neighbour], point.C / neighbour.C)
        try:
            solution = solve_machines(machines, basis.gram, basis.spare, start)
        except NotCertifiedError:
            continue
        solved[point] = solution.beta
        yield index, machines, solution


def _neighbour(point: GridPoint, solved: list[GridPoint]) -> GridPoint | None:
    """The last point solved with this C or, failing that, with this ε."""
    alike = [p for p in solved if p.C == point.C]
    alike = alike or [p for p in solved if p.epsilon == point.epsilon]
    return alike[-1] if alike else None
