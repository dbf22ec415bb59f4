"""A certificate holds only if K is positive semi-definite: checking that, and making it so."""

import warnings

import numpy as np
import torch
from numpy.typing import NDArray

from kernelbench import memory
from kernelbench.linalg.cholesky import cholesky_in_place
from kernelbench.linalg.gram import Gram, StoredGram

#: A formula that is valid on this many rows, spread over the data, is taken to be so on all.
CHECKED_ROWS = 4000


def require_finite(values: NDArray) -> NDArray:
    if not np.isfinite(values).all():
        raise ValueError(
            "The kernel gives NaN or infinity on X; check its parameters and X's scale"
        )
    return values


def is_semi_definite(gram: Gram, most_rows: int | None = CHECKED_ROWS) -> bool:
    """To within the rounding of its entries, which may have been computed in float32."""
    total = len(gram.diagonal)
    n = min(total, most_rows or total)
    memory.require(8 * n * n, f"Checking that a kernel matrix of {n:,} rows is valid")
    matrix = torch.from_numpy(gram.subset(np.arange(n) * total // n).matrix())
    size = matrix.abs().max().item() if n < 1000 else gram.diagonal.max()
    require_finite(matrix.sum().numpy())
    # A random projection finds asymmetry without a second n×n matrix.
    probe = torch.from_numpy(np.random.default_rng(0).normal(size=n))
    if (matrix @ probe - probe @ matrix).norm() > 1e-5 * (matrix @ probe).norm():
        raise ValueError("A kernel matrix must be symmetric, but k(x, y) and k(y, x) differ")
    is_single = (matrix[:20].float() == matrix[:20]).all() and (matrix[:20].frac() != 0).any()
    matrix.diagonal().add_((1e-6 * n**0.5 if is_single else 1e-14 * n) * size + 1e-300)
    return cholesky_in_place(matrix.T)


class Projection:
    """K is replaced by KP, where P projects away its negative eigenvectors.

    Prediction uses the same projection, so on the training rows it is the function that was fitted.
    Rows are scaled by √weight first, so that a weight of 2 equals a repeated row.
    """

    def __init__(self, name: str, gram: Gram, weights: NDArray, budget: float) -> None:
        n = len(weights)
        if (needed := 32 * n * n) > budget:
            raise MemoryError(
                f"{name} is not positive semi-definite. Making it so on {n:,} rows needs "
                f"{memory.size_text(needed)}, but the budget is {memory.size_text(budget)}. Raise "
                "memory_mb, or use another kernel."
            )
        self._root = root = torch.from_numpy(np.sqrt(weights))[:, None]
        matrix = torch.from_numpy(gram.subset(np.arange(n)).matrix())
        values, vectors = torch.linalg.eigh(matrix.mul_(root).mul_(root.T))
        negative = values < -1e-14 * n * values.abs().max()
        self._removed = vectors[:, negative]
        if negative.any():
            warnings.warn(
                f"{name} is not positive semi-definite on these rows, and was replaced by the "
                f"nearest such matrix: a change of {values[negative].norm() / values.norm():.2%} "
                f"in Frobenius norm (lowest eigenvalue {values[0]:.3g}).",
                stacklevel=6,
            )
        factor = vectors.mul_(values.clamp_min(0).sqrt()).div_(root)
        self.gram = StoredGram(torch.mm(factor, factor.T, out=matrix).numpy())

    def __call__(self, coefficients: NDArray) -> NDArray:
        scaled = torch.from_numpy(coefficients) / self._root
        return ((scaled - self._removed @ (self._removed.T @ scaled)) * self._root).numpy()
