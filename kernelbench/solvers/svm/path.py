"""A grid of C and ε on one Gram matrix, each point started from a neighbour's solution."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from numpy.typing import NDArray

from kernelbench.solvers.svm.basis import Basis
from kernelbench.solvers.svm.machines import Machine, solve_machines
from kernelbench.solvers.svm.problem import NotCertifiedError, Solution


class GridPoint(NamedTuple):
    C: float
    epsilon: float = 0.0


def solve_path(
    basis: Basis, grid: Sequence[GridPoint], pose: Callable[[int], list[Machine]]
) -> Iterator[tuple[int, list[Machine], list[Solution]]]:
    """The index, machines and solutions of each point that can be certified.

    ``pose(index)`` gives a point's machines.
    """
    solved: dict[GridPoint, list[NDArray]] = {}
    # Small C and wide tubes are the easy end.
    for index in sorted(range(len(grid)), key=lambda i: (grid[i].C, -grid[i].epsilon)):
        point, machines, starts = grid[index], pose(index), None
        if neighbour := _neighbour(point, list(solved)):
            pairs = zip(machines, solved[neighbour], strict=True)
            starts = [m.problem.rescaled(beta, point.C / neighbour.C) for m, beta in pairs]
        try:
            solutions = solve_machines(machines, basis.gram, basis.spare, starts)
        except NotCertifiedError:
            continue
        solved[point] = [solution.beta for solution in solutions]
        yield index, machines, solutions


def _neighbour(point: GridPoint, solved: list[GridPoint]) -> GridPoint | None:
    """The last point solved with this C or, failing that, with this ε."""
    alike = [p for p in solved if p.C == point.C] or [
        p for p in solved if p.epsilon == point.epsilon
    ]
    return alike[-1] if alike else None
