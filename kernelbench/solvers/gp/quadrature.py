"""Integrals against a normal distribution of f, one for each row.

Gauss-Hermite fails when a likelihood is much narrower than the normal, or far out in its tail. So
Gauss-Legendre panels cover the normal, and grow geometrically finer towards each *landmark*.
"""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

#: The ends of panels, in standard deviations from the mean, and from a landmark.
_AROUND_MEAN = [-9, -6, -4.5, -3, -2, -1, 0, 1, 2, 3, 4.5, 6, 9]
_AROUND_LANDMARK = [0.0, *(sign * 3.0**power for sign in (-1, 1) for power in range(-7, 3))]
_LEGENDRE = np.polynomial.legendre.leggauss(6)
_HERMITE = np.polynomial.hermite_e.hermegauss(48)
_ZOOMS, _ZOOM_POINTS = 7, 17


def panels(mean: Tensor, std: Tensor, landmarks: list[Tensor]) -> tuple[Tensor, Tensor]:
    """Nodes, in standard deviations from the mean, and the logarithms of their weights."""
    around = mean.new_tensor(_AROUND_LANDMARK)
    ends = [((each - mean) / std)[:, None] + around for each in landmarks]
    edges = torch.cat([mean.new_tensor(_AROUND_MEAN).expand(len(mean), -1), *ends], 1).sort().values
    points, weights = map(mean.new_tensor, _LEGENDRE)
    half = edges.diff()[..., None] / 2
    nodes = torch.addcmul(edges[:, :-1, None], half, points + 1).flatten(1)
    log_weights = (half.log() + (weights / math.sqrt(2 * math.pi)).log()).flatten(1)
    return nodes, log_weights.addcmul_(nodes, nodes, value=-0.5)


def hermite(like: Tensor) -> tuple[Tensor, Tensor]:
    """Nodes and weights for a standard normal, where the integrand is smooth."""
    nodes, weights = map(like.new_tensor, _HERMITE)
    return nodes, weights / weights.sum()


def argmax_near(function: Callable[[Tensor], Tensor], centre: Tensor, radius: Tensor) -> Tensor:
    """Where each row of a function peaks within ``radius``, on grids that grow ever finer."""
    steps = torch.linspace(-1, 1, _ZOOM_POINTS).to(centre)
    for _ in range(_ZOOMS):
        grid = centre[:, None] + radius[:, None] * steps
        best = function(grid).nan_to_num(-math.inf).argmax(1, keepdim=True)
        centre, radius = grid.gather(1, best)[:, 0], radius * 2 / (_ZOOM_POINTS - 1)
    return centre
