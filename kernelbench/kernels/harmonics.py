"""The state-space form of a weighted sum of cos(k θ), where θ = 2π Σ (x_i - y_i) / period_i."""

import math
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.special import ive
from torch import Tensor

from kernelbench.kernels.markov import Basis, Field, Form, Kind, Process, Spectrum, Term, Weight

#: A ``Periodic`` that needs more has no form. Its lengthscale is then below 0.04.
_MOST_HARMONICS = 200


def fourier_basis(x: Tensor, period: Tensor, count: int) -> Tensor:
    """The cosines and then the sines of the first ``count`` harmonics."""
    # Whole cycles go first, so that dates far from 0 lose no digits.
    cycles = (x.remainder(period) / period).sum(-1, keepdim=True)
    angles = 2 * math.pi * cycles * torch.arange(1, count + 1, device=x.device)
    return torch.cat([angles.cos(), angles.sin()], -1)


def harmonics(kernel: Any, columns: list[int], count: int, spectrum: Spectrum | None) -> Form:
    """For k from 1 to ``count``. The weight of each is at position k of the spectrum."""
    multiples = np.arange(1, count + 1)
    if not kernel.raw_period.requires_grad:
        period = kernel.period.detach()
        functions = partial(fourier_basis, period=period, count=count)
        key = "harmonics", count, tuple(period.ravel().tolist())
        weights = spectrum and Weight(spectrum, np.tile(multiples, 2))
        return [Term(bases=(Basis(functions, tuple(columns), 2 * count, key, weights),))]
    if len(columns) > 1:
        return None
    period = Field(kernel, "period")
    return [
        Term(
            (Process(Kind.COSINE, 2, columns[0], period, 1 / (2 * math.pi * k)),),
            amplitudes=(Weight(spectrum, k),) if spectrum else (),
        )
        for k in multiples.tolist()
    ]


def power_law(decay: float, count: int) -> tuple[NDArray, NDArray]:
    """The logarithms of k^-decay, which are also their own derivatives in log decay."""
    logarithms = -decay * _log_multiples(count)
    return logarithms, logarithms


@cache
def _log_multiples(count: int) -> NDArray:
    return np.log(np.arange(count).clip(1))


def periodic(kernel: Any, columns: list[int]) -> Form:
    """exp(z (cos θ - 1)) = e⁻ᶻ (I_0(z) + 2 Σ I_k(z) cos kθ), to rounding error."""
    weights = np.exp(_bessel(kernel.lengthscale.item(), _MOST_HARMONICS + 2)[0])
    # Beside the first harmonic, which is all that varies if the lengthscale is long.
    is_negligible = weights <= 1e-16 * weights[1]
    if not (weights[1] > 0 and is_negligible[-1]):
        return None
    count = int(is_negligible.argmax()) - 1
    spectrum = Spectrum(Field(kernel, "lengthscale"), _bessel, count + 1)
    cycles = harmonics(kernel, columns, count, spectrum)
    return cycles and [Term(amplitudes=(Weight(spectrum, 0),)), *cycles]


def _bessel(lengthscale: float, count: int) -> tuple[NDArray, NDArray]:
    """The logarithms of that series' weights, and their derivatives in log lengthscale."""
    k, z = np.arange(count), lengthscale**-2
    values = ive(np.arange(count + 1), z).clip(1e-300)
    derivatives = -2 * (k + z * (values[1:] / values[:-1] - 1))
    return np.log(np.where(k, 2, 1) * values[:-1]), derivatives
