"""Draws from the hyperparameters' posterior, by Hamiltonian Monte Carlo from its mode.

The chain is short, so it is given a head start: a normal approximation at the mode. In coordinates
w where that is standard, its part of the motion is a rotation, which is done exactly. Only the
difference from it is integrated in steps (split HMC; Shahbaba, Lan, Johnson and Neal, 2014).
"""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from kernelbench import progress
from kernelbench.linalg.cholesky import NotPositiveDefiniteError
from kernelbench.solvers.gp.priors import LogPosterior

#: The power of the likelihood. Real errors have heavier tails than a normal's, so a row says less
#: about the variances than the model believes. At 1, 95% intervals hold 94%.
TEMPERING = 0.75
#: A value that has no prior at all gets a normal one around its mode, this many steps wide.
_FALLBACK_SPREAD = 2.0
#: Directions in which the curvature is measured, beyond one for each lone hyperparameter.
_KRYLOV_DIRECTIONS = 6
#: Draws that are discarded, and leapfrog steps in each draw.
_WARM_UP, _LEAPFROG_STEPS = 2, 4
#: The step size adapts towards this acceptance rate, up to this limit.
_TARGET_ACCEPTANCE, _LARGEST_STEP = 0.75, 0.6

Potential = Callable[[NDArray], tuple[float, NDArray]]


def sample(
    posterior: LogPosterior, mode: NDArray, count: int, random: np.random.Generator
) -> list[NDArray]:
    free = ~posterior.is_unused & ~posterior.is_auxiliary

    def point_at(offset: NDArray) -> NDArray:
        point = mode.copy()
        point[free] += offset
        return point

    potential = _potential(posterior, point_at, free)
    root = _covariance_root(potential, posterior.is_one_of_many[free], random)

    def remainder(w: NDArray) -> tuple[float, NDArray]:
        value, gradient = potential(root(w))
        return value - w.dot(w) / 2, root(gradient) - w

    return [point_at(root(w)) for w in _chain(remainder, int(free.sum()), count, random)]


def _potential(
    posterior: LogPosterior, point_at: Callable[[NDArray], NDArray], free: NDArray
) -> Potential:
    """Minus the log density, at an offset from the mode. It is infinite where there is none."""
    precision = posterior.has_no_prior[free] / _FALLBACK_SPREAD**2
    limited = np.flatnonzero(posterior.in_users_units)
    lower, upper = posterior.lower[limited], posterior.upper[limited]

    def potential(offset: NDArray) -> tuple[float, NDArray]:
        point, from_prior = point_at(offset), precision * offset
        if not len(limited) or ((lower <= point[limited]) & (point[limited] <= upper)).all():
            try:
                value, gradient = posterior(point, TEMPERING)
            except NotPositiveDefiniteError:
                return math.inf, from_prior
            # This also turns away NaN, and gradients whose squares would overflow.
            if math.isfinite(value) and np.abs(gradient).max() < 1e100:
                return from_prior.dot(offset) / 2 - value, from_prior - gradient[free]
        return math.inf, from_prior

    return potential


def _covariance_root(
    potential: Potential, one_of_many: NDArray, random: np.random.Generator
) -> Callable[[NDArray], NDArray]:
    """Multiplies by H^-½, for a Hessian H that is the identity outside a few directions.

    Those are each lone hyperparameter's, and then the ones that the Lanczos process finds among the
    rest, where the data bear on few. H is measured by differences of the gradient.
    """
    size, step = len(one_of_many), 1e-2
    lone, (_, at_mode) = np.flatnonzero(~one_of_many), potential(np.zeros(size))
    basis = np.zeros((min(size, len(lone) + _KRYLOV_DIRECTIONS), size))
    products, candidate = np.zeros_like(basis), np.zeros(size)
    for number, direction in enumerate(basis):
        if number < len(lone):
            direction[lone[number]] = 1
        else:
            candidate = candidate + 1e-3 * random.normal(size=size)
            for _ in range(2):
                candidate -= np.einsum("k,kj->j", np.einsum("kj,j->k", basis, candidate), basis)
            direction[:] = candidate / np.linalg.norm(candidate)
        for signed in (step, -step):  # At the edge of a prior's support, only one side exists.
            value, gradient = potential(signed * direction)
            if math.isfinite(value):
                products[number] = (gradient - at_mode) / signed
                break
        candidate = products[number] + (candidate if number < len(lone) else 0)
    projected = np.einsum("kj,lj->kl", basis, products)
    curvatures, vectors = np.linalg.eigh((projected + projected.T) / 2)
    directions = np.einsum("kl,kj->lj", vectors, basis)
    shrinkage = curvatures.clip(min=1) ** -0.5 - 1
    return lambda w: w + (shrinkage * directions.dot(w)).dot(directions)


def _chain(
    remainder: Potential, size: int, count: int, random: np.random.Generator
) -> list[NDArray]:
    """Draws from exp(-½‖w‖² - remainder(w)). The step size adapts, less and less."""
    w, step, draws = np.zeros(size), 0.8 * _LARGEST_STEP, []
    value, gradient = remainder(w)
    for number in range(_WARM_UP + count):
        progress.report(f"averaging, draw {number + 1} of {_WARM_UP + count}")
        momentum, angle = random.normal(size=size), step * random.uniform(0.7, 1.2)
        energy = value + (w.dot(w) + momentum.dot(momentum)) / 2
        cos, sin, new_w, new_gradient = math.cos(angle), math.sin(angle), w, gradient
        for _ in range(_LEAPFROG_STEPS):
            momentum = momentum - angle / 2 * new_gradient
            new_w, momentum = cos * new_w + sin * momentum, cos * momentum - sin * new_w
            new_value, new_gradient = remainder(new_w)
            momentum = momentum - angle / 2 * new_gradient
            if math.isinf(new_value):
                break
        change = new_value + (new_w.dot(new_w) + momentum.dot(momentum)) / 2 - energy
        acceptance = math.exp(-max(change, 0.0)) if math.isfinite(change) else 0.0
        if random.random() < acceptance:
            w, value, gradient = new_w, new_value, new_gradient
        step *= math.exp(2 * (acceptance - _TARGET_ACCEPTANCE) / (number + 2) ** 0.6)
        step = min(step, _LARGEST_STEP)
        draws.append(w)
    return draws[_WARM_UP:]
