"""Standard test functions for emulators, each on the unit cube (Surjanovic and Bingham's list)."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray


def _stretched(u: NDArray, *ranges: tuple[float, float]) -> NDArray:
    low, high = np.array(ranges).T
    return (low + (high - low) * u).T


def branin(u: NDArray) -> NDArray:
    a, b = _stretched(u, (-5, 10), (0, 15))
    valley = b - 5.1 * (a / (2 * np.pi)) ** 2 + 5 * a / np.pi - 6
    return valley**2 + 10 * (1 - 1 / (8 * np.pi)) * np.cos(a) + 10


def hartmann6(u: NDArray) -> NDArray:
    sharpness = [
        [10, 3, 17, 3.5, 1.7, 8],
        [0.05, 10, 17, 0.1, 8, 14],
        [3, 3.5, 1.7, 10, 17, 8],
        [17, 8, 0.05, 10, 0.1, 14],
    ]
    centres = [
        [0.1312, 0.1696, 0.5569, 0.0124, 0.8283, 0.5886],
        [0.2329, 0.4135, 0.8307, 0.3736, 0.1004, 0.9991],
        [0.2348, 0.1451, 0.3522, 0.2883, 0.3047, 0.6650],
        [0.4047, 0.8828, 0.8732, 0.5743, 0.1091, 0.0381],
    ]
    return -np.exp(-(sharpness * (u[:, None] - centres) ** 2).sum(2)) @ [1, 1.2, 3, 3.2]


def borehole(u: NDArray) -> NDArray:
    radius, reach, upper, upper_head, lower, lower_head, length, conductivity = _stretched(
        u,
        *((0.05, 0.15), (100, 50_000), (63_070, 115_600), (990, 1110)),
        *((63.1, 116), (700, 820), (1120, 1680), (9855, 12_045)),
    )
    log_ratio = np.log(reach / radius)
    resistance = 1 + 2 * length * upper / (log_ratio * radius**2 * conductivity) + upper / lower
    return 2 * np.pi * upper * (upper_head - lower_head) / (log_ratio * resistance)


def piston(u: NDArray) -> NDArray:
    mass, area, start, spring, pressure, ambient, gas = _stretched(
        u,
        *((30, 60), (0.005, 0.02), (0.002, 0.01), (1000, 5000)),
        *((90_000, 110_000), (290, 296), (340, 360)),
    )
    force = pressure * area + 19.62 * mass - spring * start / area
    energy = pressure * start * ambient / gas
    volume = area / (2 * spring) * (np.sqrt(force**2 + 4 * spring * energy) - force)
    return 2 * np.pi * np.sqrt(mass / (spring + energy * (area / volume) ** 2))


def friedman(u: NDArray) -> NDArray:
    a, b, c, d, e = u.T
    return 10 * np.sin(np.pi * a * b) + 20 * (c - 0.5) ** 2 + 10 * d + 5 * e


def dette_pepelyshev(u: NDArray) -> NDArray:
    a, b, c = u.T
    return (
        4 * (a - 2 + 8 * b - 8 * b**2) ** 2
        + (3 - 4 * b) ** 2
        + 16 * np.sqrt(c + 1) * (2 * c - 1) ** 2
    )


#: Each with its number of inputs.
FUNCTIONS: dict[Callable[[NDArray], NDArray], int] = {
    branin: 2,
    dette_pepelyshev: 3,
    friedman: 5,
    hartmann6: 6,
    piston: 7,
    borehole: 8,
}
