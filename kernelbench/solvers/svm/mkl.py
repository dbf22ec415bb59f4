"""Multiple kernel learning: weights d ≥ 0 with ‖d‖_p = 1, learned together with the SVM.

J(d), the SVM's optimal value with the kernel Σ d_k K_k, is convex. Its gradient is -s, where
s_k = ½ βᵀK_kβ, and its Hessian follows from the linear system that the free β solve (Chapelle and
Rakotomamonjy, 2008). So damped Newton steps need only a few SVM solves, at p = 1 too.

Any feasible β bounds the joint problem from below by yᵀβ - ε‖β‖₁ - ‖s‖_q, with 1/p + 1/q = 1.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize

from kernelbench import progress
from kernelbench.linalg.bordered import BorderedSystem
from kernelbench.linalg.explicit import DenseBlocks
from kernelbench.linalg.gram import Gram
from kernelbench.linalg.threads import quiet_blas
from kernelbench.solvers.svm.bank import KernelBank
from kernelbench.solvers.svm.batches import Machines, solve_machines
from kernelbench.solvers.svm.problem import NotCertifiedError, Solution

_MOST_ROUNDS = 200


@dataclass(frozen=True)
class Point:
    """The SVMs at some weights, with J, its derivatives, and the lower bound that they give."""

    weights: NDArray
    solution: Solution
    value: float
    #: s, which is minus the gradient.
    gains: NDArray
    hessian: NDArray
    bound: float


def learn_weights(
    machines: Machines, bank: KernelBank, p: float, tolerance: float
) -> tuple[Point, float]:
    """The solution and its joint relative duality gap. All machines share the weights."""
    with progress.task("Learning kernel weights"), quiet_blas:
        point = _evaluate(machines, bank, _on_sphere(bank.usable.astype(float), p), p, None)
        bound, damping = point.bound, 1e-3
        for _ in range(_MOST_ROUNDS):
            gap = max(point.value - bound, 0.0) / (point.value or 1.0)
            progress.report(f"duality gap {gap:.0e}")
            if gap <= max(tolerance, 2 * point.solution.gap, 1e-13):
                return point, gap
            weights, predicted = _newton_step(point, bank.usable, p, damping)
            trial = _evaluate(machines, bank, weights, p, point)
            bound, gained = max(bound, trial.bound), point.value - trial.value
            # Near the end J changes by less than its rounding, while the bound still moves.
            is_unchanged = abs(gained) <= 1e-12 * point.value and trial.bound >= point.bound
            if gained > predicted / 2 or is_unchanged:
                damping /= 10
            elif gained < predicted / 10:
                damping = min(10 * max(damping, 1e-2), 1e12)
            if gained > 0 or is_unchanged:
                point = trial
    raise NotCertifiedError(
        f"The kernel weights reached a duality gap of {gap:.1e}, not tol={tolerance:g}, in "
        f"{_MOST_ROUNDS} rounds. The likely cause is kernels of low rank: raise tol or p."
    )


def _on_sphere(weights: NDArray, p: float) -> NDArray:
    weights = weights / weights.max()
    return weights / np.linalg.norm(weights, p)


def _evaluate(
    machines: Machines, bank: KernelBank, weights: NDArray, p: float, near: Point | None
) -> Point:
    gram, count = bank.combined(weights), len(weights)
    problem = machines.problem
    start = near.solution.beta if near and np.isfinite(problem.upper).all() else None
    solution = solve_machines(machines, gram, bank.spare, start)
    gains, hessian = np.zeros(count), np.zeros((count, count))
    (support,), is_free = np.nonzero(solution.beta), problem.is_free(solution.beta)
    for used in filter(len, np.split(support, support.searchsorted(problem.machine_starts))):
        rows, beta, free = machines.rows[used], solution.beta[used], is_free[used]
        products = bank.products(rows, beta)
        gains += beta @ products / 2
        # With more free rows than the budget holds, the steps are first-order.
        if 1 < np.count_nonzero(free) <= (bank.spare / 16) ** 0.5:
            hessian += _curvature(gram.subset(rows[free]), products[free])
    gains = gains.clip(0) * bank.usable
    q = math.inf if p == 1 else 1.0 if math.isinf(p) else p / (p - 1)
    largest = gains.max() or 1.0
    shortfall = largest * np.linalg.norm(gains / largest, q) - weights @ gains
    bound = solution.dual.sum() - float(shortfall)
    return Point(weights, solution, solution.primal.sum(), gains, hessian, bound)


def _curvature(free: Gram, products: NDArray) -> NDArray:
    """Qᵀ K⁻¹ Q on the free rows, for steps that keep Σβ = 0."""
    size, matrix = len(products), DenseBlocks(free.matrix())
    solver = matrix.solver(np.full(size, 1e-10 * free.diagonal.mean() + 1e-100))
    system = BorderedSystem(solver, np.zeros(size, int), matrix.starts)
    centred = products - products.mean(0)  # The multiplier absorbs a shift, and this saves digits.
    curvature = centred.T @ np.column_stack(
        [system.solve(column.copy(), np.zeros(1))[0] for column in centred.T]
    )
    return (curvature + curvature.T) / 2


def _newton_step(point: Point, usable: NDArray, p: float, damping: float) -> tuple[NDArray, float]:
    """The weights that minimise J's quadratic model within the p-ball, and its predicted fall."""
    unit = point.weights @ point.gains or point.gains.max()
    # An unused kernel comes in only if it gains more than the sphere charges for it.
    moving = usable & ((point.weights > 0) | (point.gains > unit * (p == 1)))
    start, gains = point.weights[moving], point.gains[moving] / unit
    hessian = point.hessian[np.ix_(moving, moving)] / unit
    hessian += damping * np.eye(len(start)) / (start @ start)
    # The step is measured in units of the remaining gap, so that the last ones are as accurate
    # as the first.
    size = float(np.clip((point.value - point.bound) / unit, 1e-9, 1))

    def moved(step: NDArray) -> NDArray:
        return (start + size * step).clip(0)

    def excess(step: NDArray) -> tuple[float, NDArray]:
        """(‖d‖_p^p - 1) / p, which the sphere makes 0, and its gradient."""
        if p == 1:
            return step.sum(), np.ones_like(step)
        return (moved(step) ** p - start**p).sum() / p / size, moved(step) ** (p - 1)

    def model(step: NDArray) -> tuple[float, NDArray]:
        # Adding the constraint cancels the large part of the gradient that points off the sphere.
        from_hessian, (outward, normal) = hessian @ step, excess(step)
        value = step @ from_hessian / 2 + (outward - gains @ step) / size
        return value, from_hessian + (normal - gains) / size

    scale = max(np.abs(model(0 * start)[1]).max(), 1.0)
    step = minimize(
        lambda step: tuple(part / scale for part in model(step)),
        np.zeros_like(start),
        jac=True,
        method="SLSQP",
        bounds=np.column_stack([-start, 1 - start]) / size,
        constraints={"type": "eq", "fun": lambda s: excess(s)[0], "jac": lambda s: excess(s)[1]},
        options={"ftol": 1e-10 / scale, "maxiter": 300},
    ).x
    kept = moved(step) * (moved(step) >= 1e-10 * moved(step).max())
    weights = np.zeros_like(point.weights)
    weights[moving] = _on_sphere(kept if kept.any() else start, p)
    return weights, -model((weights[moving] - start) / size)[0] * size**2 * unit
