"""Kernels that measure how far two sets, or two lists of counts, overlap."""

from typing import TYPE_CHECKING, Unpack

import torch
from torch import Tensor

from kernelbench.kernels.base import Kernel
from kernelbench.kernels.parameters import Common
from kernelbench.kernels.registry import register
from kernelbench.linalg.pairs import Pairs
from kernelbench.linalg.rows import Rows, inner_products, squared_norms
from kernelbench.linalg.tiles import Block


class _Overlap(Kernel):
    broadcasts = True
    continuous = False  # Between two fingerprints there is no molecule.

    if TYPE_CHECKING:

        def __init__(self, **common: Unpack[Common]) -> None: ...

    def _diagonal(self, x: Rows) -> Tensor:
        return torch.ones(len(x), dtype=torch.float64, device=x.device)


@register("tanimoto")
class Tanimoto(_Overlap):
    """x·y / (‖x‖² + ‖y‖² - x·y), and 1 for two rows of zeros.

    Parameters
    ----------
    columns, fixed, active_dims
        As in ``Kernel``.
    """

    def matrix(self, x: Tensor, y: Tensor) -> Tensor:
        return _shared_over_union(x @ y.mT, squared_norms(x), squared_norms(y))

    def _bind(self, pairs: Pairs) -> Block:
        # Float32 adds whole numbers of this size exactly, and twice as fast.
        exact = _are_small_counts(pairs)
        products = inner_products(pairs.x, pairs.y, torch.float32 if exact else torch.float64)
        return _overlap_blocks(products, squared_norms(pairs.x), squared_norms(pairs.y))


@register("minmax")
class MinMax(_Overlap):
    """Σ min(x_i, y_i) / Σ max(x_i, y_i) for counts, and 1 for two rows of zeros.

    Parameters
    ----------
    columns, fixed, active_dims
        As in ``Kernel``.
    """

    def matrix(self, x: Tensor, y: Tensor) -> Tensor:
        if (lowest := min(x.min().item(), y.min().item())) < 0:
            raise ValueError(f"The minmax kernel needs counts of 0 or more, but X holds {lowest}")
        x_sizes, y_sizes = x.sum(-1), y.sum(-1)
        minima = (x_sizes[..., None] + y_sizes[..., None, :] - torch.cdist(x, y, p=1)) / 2
        return _shared_over_union(minima, x_sizes, y_sizes)

    def _bind(self, pairs: Pairs) -> Block:
        x, y = pairs.x, pairs.y
        if isinstance(x, Tensor) and isinstance(y, Tensor) and _are_small_counts(pairs):
            # With a count c written as c ones, minima are inner products, and this is Tanimoto.
            lengths = torch.maximum(x.amax(0), y.amax(0)).long()
            if 0 < lengths.sum() <= 8 * len(lengths):
                left = _unary(x, lengths)
                right = left if y is x else _unary(y, lengths)
                products = inner_products(left, right, torch.float32)
                return _overlap_blocks(products, x.sum(1), y.sum(1))
        return super()._bind(pairs)


def _unary(counts: Tensor, lengths: Tensor) -> Tensor:
    """Each column j as ``lengths[j]`` columns, of which the first ``count`` are 1."""
    column = torch.repeat_interleave(lengths)
    level = torch.arange(len(column), device=counts.device) - (lengths.cumsum(0) - lengths)[column]
    return (counts.byte()[:, column] > level).float()


def _are_small_counts(pairs: Pairs) -> bool:
    def small(x: Rows) -> bool:
        if not isinstance(x, Tensor) or x.requires_grad:
            return False
        return torch.equal(x.byte().double(), x) and bool(squared_norms(x).max() < 2**24)

    return small(pairs.x) and (pairs.y is pairs.x or small(pairs.y))


def _overlap_blocks(shared: Block, x_sizes: Tensor, y_sizes: Tensor) -> Block:
    empty_pairs = not (x_sizes.all() or y_sizes.all())
    return lambda rows, columns: _shared_over_union(
        shared(rows, columns).double(), x_sizes[rows], y_sizes[columns], empty_pairs
    )


def _shared_over_union(
    shared: Tensor, x_sizes: Tensor, y_sizes: Tensor, empty_pairs: bool = True
) -> Tensor:
    union = (x_sizes[..., None] + y_sizes[..., None, :]).sub_(shared)
    if not empty_pairs:
        return shared / union
    both_empty = union == 0
    return (shared + both_empty) / (union + both_empty)
