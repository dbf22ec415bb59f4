"""The Gram matrix that a state-space form stands for, from its definition and with no filter."""

import math
from typing import Any

import torch
from torch import Tensor

from kernelbench.kernels.markov import Field, Kind, Process, Term, Weight
from kernelbench.kernels.stationary import Matern
from kernelbench.kernels.temporal import Cosine, IntegratedExponential, Wiener


def gram_of(form: list[Term], x: Tensor) -> Tensor:
    """Autograd reaches the hyperparameters only where the form names them, as a filter would."""
    total = x.new_zeros(len(x), len(x))
    for term in form:
        factors = [_value(each) for each in term.amplitudes]
        factors += [_covariance(process, x[:, [process.column]]) for process in term.processes]
        for basis in term.bases:
            functions = basis.functions(x[:, basis.columns]).detach()
            factors.append(
                functions * (_value(basis.weights) if basis.weights else 1) @ functions.T
            )
        total = total + math.prod(factors)
    return total


def _value(amplitude: Field | Weight) -> Tensor:
    if isinstance(amplitude, Field):
        return amplitude.read()
    (field, logarithms, count), position = amplitude
    value = field.read()
    own, derivatives = (torch.tensor(each[position]) for each in logarithms(value.item(), count))
    # The logarithm is 0, and is there only to carry the gradient.
    return (own + derivatives * (value / value.detach()).log()).exp()


def _covariance(process: Process, times: Tensor) -> Tensor:
    scale: Any = process.factor * (process.field.read() if process.field else 1)
    u = (times - (process.origin or 0)) / scale
    if process.kind == Kind.MATERN:
        return Matern(process.size - 0.5, math.sqrt(2 * process.size - 1)).matrix(u, u)
    if process.kind == Kind.COSINE:
        return Cosine(2 * math.pi).matrix(u, u)
    if process.kind == Kind.WIENER:
        return scale * Wiener(0.0).matrix(u, u)
    return scale**2 * IntegratedExponential(1.0, 0.0).matrix(u, u)
