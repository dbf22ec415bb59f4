"""Random functions whose covariance is a kernel, though they are not Gaussian.

A kernel gives many at once, each with a mean of 0. Sums and products of independent ones then have
the sum and the product of their kernels. A combination of enough of them, with normal weights, is
nearly a draw from the prior (Rahimi and Recht, 2007).
"""

import math
from collections.abc import Callable
from typing import TypeAlias

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from kernelbench.linalg.rows import Rows

#: From rows to values of shape (n_rows, count), which the caller may overwrite.
RandomFunctions: TypeAlias = Callable[[Rows], Tensor]

#: What data leave uncertain is mostly the high frequencies, so those are drawn far more often than
#: the spectrum has them: the tail probability of each is a uniform number to this power.
_TAIL_POWER = 4


def standard_normal(
    shape: tuple[int, int], device: torch.device, random: np.random.Generator
) -> Tensor:
    return torch.from_numpy(random.standard_normal(shape)).to(device)


def tail_probabilities(count: int, random: np.random.Generator) -> tuple[NDArray, NDArray]:
    """Stratified probabilities of an upper tail, and their importance weights."""
    uniform = (random.permutation(count) + random.uniform(1e-6, 1, count)) / count
    return uniform**_TAIL_POWER, _TAIL_POWER * uniform ** (_TAIL_POWER - 1)


def fourier_features(
    embed: Callable[[Rows], Rows],
    frequencies: Tensor,
    weights: NDArray,
    random: np.random.Generator,
) -> RandomFunctions:
    """√(2 weight) cos(frequency · x + phase), for each column of ``frequencies``."""
    phases = frequencies.new_tensor(random.uniform(0, 2 * math.pi, len(weights)))
    amplitudes = frequencies.new_tensor(np.sqrt(2 * weights))
    return lambda x: torch.addmm(phases, embed(x[:])[:], frequencies).cos_().mul_(amplitudes)


def linear_combinations(
    basis: Callable[[Rows], Rows], x: Rows, count: int, random: np.random.Generator
) -> RandomFunctions:
    """For a kernel that is the inner product of a basis. ``x`` is any row."""
    weights = standard_normal((basis(x).shape[1], count), x.device, random)
    return lambda rows: basis(rows)[:] @ weights
