"""Kernels that measure how far two sets, or two lists of counts, overlap."""

import torch
from torch import Tensor

from kernelbench.kernels.base import Kernel, Pairs
from kernelbench.kernels.registry import register
from kernelbench.kernels.rows import Block, Index, Rows, inner_products, squared_norms


class _Overlap(Kernel):
    def _diagonal(self, x: Rows) -> Tensor:
        return torch.ones(len(x), dtype=torch.float64, device=x.device)


@register("tanimoto")
class Tanimoto(_Overlap):
    """x·y / (‖x‖² + ‖y‖² - x·y), and 1 for two rows of zeros."""

    def _bind(self, pairs: Pairs) -> Block:
        # Float32 adds whole numbers of this size exactly, and twice as fast.
        exact = _are_small_counts(pairs)
        products = inner_products(pairs.x, pairs.y, torch.float32 if exact else torch.float64)
        x_sizes, y_sizes = squared_norms(pairs.x), squared_norms(pairs.y)

        def block(rows: Index, columns: Index) -> Tensor:
            return _shared_over_union(
                products(rows, columns).double(), x_sizes[rows], y_sizes[columns]
            )

        return block


@register("minmax")
class MinMax(_Overlap):
    """Σ min(x_i, y_i) / Σ max(x_i, y_i) for counts, and 1 for two rows of zeros."""

    def _bind(self, pairs: Pairs) -> Block:
        x, y = pairs.x, pairs.y
        if isinstance(x, Tensor) and isinstance(y, Tensor) and _are_small_counts(pairs):
            # With a count c written as c ones, minima are inner products, and this is Tanimoto.
            lengths = torch.maximum(x.amax(0), y.amax(0)).long()
            if 0 < lengths.sum() <= 8 * len(lengths):
                column = torch.repeat_interleave(lengths)
                level = (
                    torch.arange(len(column), device=x.device)
                    - (lengths.cumsum(0) - lengths)[column]
                )
                left = (x.byte()[:, column] > level).float()
                right = left if y is x else (y.byte()[:, column] > level).float()
                products, sizes = inner_products(left, right, torch.float32), (x.sum(1), y.sum(1))
                return lambda rows, columns: _shared_over_union(
                    products(rows, columns).double(), sizes[0][rows], sizes[1][columns]
                )
        return super()._bind(pairs)

    def matrix(self, x: Tensor, y: Tensor) -> Tensor:
        if (lowest := min(x.min().item(), y.min().item())) < 0:
            raise ValueError(f"The minmax kernel needs counts of 0 or more, but X holds {lowest}")
        x_sizes, y_sizes = x.sum(1), y.sum(1)
        minima = (x_sizes[:, None] + y_sizes - torch.cdist(x, y, p=1)) / 2
        return _shared_over_union(minima, x_sizes, y_sizes)


def _are_small_counts(pairs: Pairs) -> bool:
    def small(x: Rows) -> bool:
        if not isinstance(x, Tensor) or x.requires_grad:
            return False
        return torch.equal(x.byte().double(), x) and bool(squared_norms(x).max() < 2**24)

    return small(pairs.x) and (pairs.y is pairs.x or small(pairs.y))


def _shared_over_union(shared: Tensor, x_sizes: Tensor, y_sizes: Tensor) -> Tensor:
    union = (x_sizes[:, None] + y_sizes).sub_(shared)
    if x_sizes.all() or y_sizes.all():
        return shared / union
    both_empty = union == 0
    return (shared + both_empty) / (union + both_empty)
