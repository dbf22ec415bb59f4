"""``check``: what every kernel must satisfy, tried on data."""

import copy
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from torch import Tensor

from kernelbench.kernels.adapters import FromGPyTorch
from kernelbench.kernels.base import Kernel
from kernelbench.kernels.expressions import as_kernel
from kernelbench.kernels.markov_gram import gram_of
from kernelbench.kernels.sample import Sample
from kernelbench.linalg.pairs import Pairs, Precision
from kernelbench.linalg.tiles import ALL

#: Errors allowed, relative to the largest entry.
_TOLERANCES: dict[Precision, float] = {"exact": 1e-9, "double": 1e-9, "single": 1e-3}
_STEP = 1e-6


def check(kernel: Any, X: Any = None) -> None:
    """Test that a kernel is a valid one.

    It must be symmetric and, unless it declares ``indefinite = True``, positive semi-definite. An
    entry must depend only on its own two rows, and be the same from GPyTorch, in a batch, on the
    diagonal, and in each precision that the solvers use. Copies and ``state_dict`` must carry all
    of its state. First and second derivatives must agree with finite differences. A state-space
    form must have the formula's values and gradient.

    Parameters
    ----------
    kernel : Kernel, str or callable
    X : array-like of shape (n_rows, n_columns), optional
        By default 30 rows of 3 positive columns, with a repeated row.

    Raises
    ------
    ValueError
        Naming the first property that fails.
    """
    if X is None:
        X = 3 * np.random.default_rng(0).random((30, 3))
        X[-1] = X[0]
    sample = Sample.of(X)
    given, x = as_kernel(kernel), sample.x[ALL]
    kernel = given.adapted(sample)
    tests = _matrix_faults, _agreement_faults, _state_faults, _derivative_faults, _form_faults
    trials = [(faults, kernel, x) for faults in tests]
    with suppress(ValueError):  # Most forms are for one column, which the kernel may refuse.
        trials.append((_form_faults, given.adapted(sample.select([0])), x[:, :1]))
    for faults, own, rows in trials:
        for fault in faults(own, rows):
            raise ValueError(f"{own!r} {fault}")


@torch.no_grad()
def _matrix_faults(kernel: Kernel, x: Tensor) -> Iterator[str]:
    split = len(x) // 3
    gram, corner = _matrix(kernel, x, x), _matrix(kernel, x[:split], x[split:])
    if (gram.shape, corner.shape) != ((len(x), len(x)), (split, len(x) - split)):
        yield "does not map n and m rows to shape (n, m)"
    if gram.dtype != torch.float64:
        yield f"returns {gram.dtype}, not float64"
    if not gram.isfinite().all():
        yield "returns NaN or infinity"
    if _differ(gram.T, gram):
        yield "is not symmetric"
    if _differ(corner, gram[:split, split:], scale=gram):
        yield "gives a pair of rows a value that depends on the other rows"
    if not any(part.indefinite for part in kernel.walk()):
        lowest = torch.linalg.eigvalsh(gram)[0].item()
        if lowest < -_TOLERANCES["exact"] * len(x) * gram.abs().max():
            yield (
                f"is not positive semi-definite (eigenvalue {lowest:.3g}); "
                "set indefinite = True on the class if that is intended"
            )


@torch.no_grad()
def _agreement_faults(kernel: Kernel, x: Tensor) -> Iterator[str]:
    gram = _matrix(kernel, x, x)
    if _differ(kernel.diagonal(x), gram.diagonal()):
        yield "has a diagonal that differs from its matrix's"
    for precision in ("double", "single"):
        try:
            rounded = _matrix(kernel, x, x, precision)
        except RuntimeError as error:
            yield f"fails in {precision} precision ({error})"
        if _differ(rounded, gram, precision):
            yield f"gives other values in {precision} precision"
    batch = kernel(torch.stack([x, x.flip(0)])).to_dense()
    if _differ(batch, torch.stack([gram, gram.flip(0, 1)])):
        yield "gives other values when GPyTorch calls it on a batch"


@torch.no_grad()
def _state_faults(kernel: Kernel, x: Tensor) -> Iterator[str]:
    before, trained, blank = _matrix(kernel, x, x), copy.deepcopy(kernel), copy.deepcopy(kernel)
    for raw in trained.parameters():
        raw += 0.1 * _direction(raw)
    after = _matrix(trained, x, x)
    if _differ(_matrix(kernel, x, x), before):
        yield "shares state with its copies"
    if _differ(_matrix(copy.deepcopy(trained), x, x), after):
        yield "loses state when it is copied"
    blank.load_state_dict(trained.state_dict())
    if _differ(_matrix(blank, x, x), after):
        yield "has state that state_dict does not hold"


def _derivative_faults(kernel: Kernel, x: Tensor) -> Iterator[str]:
    kernel = copy.deepcopy(kernel)
    variables = {name: raw for name, raw in kernel.named_parameters() if raw.requires_grad}
    foreign = {raw for k in kernel.walk() if isinstance(k, FromGPyTorch) for raw in k.parameters()}
    for name, raw in variables.items():
        for order in _wrong_orders(lambda: _matrix(kernel, x, x), raw, _direction(raw)):
            # GPyTorch's own RBF and Matérn get this second derivative wrong. No solver needs it.
            if order == "gradient" or raw not in foreign:
                yield f"has a wrong {order} for {name}"
    if all(part.continuous for part in kernel.walk()):
        # Rows are moved apart, since a kernel may have a kink where two values are equal.
        spread = x.std(0, correction=0).where((x != x[0]).any(0), 1.0)
        moved = (x + 1e-2 * spread * _direction(x)).requires_grad_()
        direction = spread * _direction(x)
        for order in _wrong_orders(lambda: kernel(moved, x).to_dense(), moved, direction):
            yield f"has a wrong {order} for its inputs; set continuous = False if it has none"


@torch.enable_grad()
def _form_faults(kernel: Kernel, x: Tensor) -> Iterator[str]:
    if not (form := kernel.state_space(list(range(x.shape[1])))):
        return
    found, expected = gram_of(form, x), _matrix(kernel, x, x)
    if _differ(found, expected):
        yield "has a state-space form that differs from its formula"
    weights = _direction(expected)
    for name, raw in kernel.named_parameters():
        if raw.requires_grad:
            # Adding 0 × raw gives each a gradient, even where it does not depend on raw.
            totals = ((weights * gram).sum() + 0 * raw.sum() for gram in (found, expected))
            own, other = (torch.autograd.grad(each, raw, retain_graph=True)[0] for each in totals)
            if _differ(own, other, scale=expected.abs().sum() + other.abs()):
                yield f"has a state-space form whose gradient is wrong for {name}"


@torch.enable_grad()
def _wrong_orders(
    matrix: Callable[[], Tensor], variable: Tensor, direction: Tensor
) -> Iterator[str]:
    """Compare autograd with central differences along one direction."""
    weights = torch.from_numpy(np.random.default_rng(0).normal(size=matrix().shape))
    rounding = 1e-14 / _STEP * (weights * matrix()).abs().sum().item()

    def value() -> Tensor:
        return (weights * matrix()).sum()

    def differentiated(function: Callable[[], Tensor]) -> Tensor:
        if not (result := function()).requires_grad:
            return result.new_zeros(())
        (gradient,) = torch.autograd.grad(
            result, variable, create_graph=True, materialize_grads=True
        )
        return (gradient * direction).sum()

    def error(function: Callable[[], Tensor]) -> float:
        """Beyond what is allowed."""
        predicted, ends, start = differentiated(function).item(), [], variable.detach().clone()
        for sign in (1, -1):
            variable.data = start + sign * _STEP * direction
            ends.append(function().item())
        variable.data = start
        measured = (ends[0] - ends[1]) / (2 * _STEP)
        return abs(predicted - measured) - 1e-4 * abs(measured) - rounding

    if not error(value) <= 0:
        yield "gradient"
    # For some operations torch has no second derivative, or gives NaN. That misleads nobody.
    with suppress(NotImplementedError):
        if error(lambda: differentiated(value)) > 0:
            yield "second derivative"


def _matrix(kernel: Kernel, x: Tensor, y: Tensor, precision: Precision = "exact") -> Tensor:
    return kernel.bind(Pairs(x, y, precision))(ALL, ALL)


def _differ(
    found: Tensor, expected: Tensor, precision: Precision = "exact", scale: Tensor | None = None
) -> bool:
    size = (expected if scale is None else scale).abs().max()
    return not (found - expected).abs().max() <= _TOLERANCES[precision] * size


def _direction(like: Tensor) -> Tensor:
    return like.new_tensor(np.random.default_rng(0).uniform(0.5, 1, size=like.shape))
