"""Squared distances at the speed of a matrix product, without its cancellation.

‖a‖² + ‖b‖² - 2 a·b has an absolute error of about ε‖a‖². Centring keeps ‖a‖ small. Where a distance
is still small beside ‖a‖, it is computed again from the difference of the two rows.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor

from kernelbench.linalg.pairs import Pairs
from kernelbench.linalg.rows import Rows, SparseRows, inner_products, squared_norms, take_rows
from kernelbench.linalg.tiles import TILE_ENTRIES, Block, Index, spans

#: Up to this ‖a‖², the product's error in a smooth kernel is within about 200 roundings.
HARMLESS_SQUARED_NORM = 400.0


def robust_centre(x: Tensor) -> Tensor:
    """The median of a few rows, so that one wild row cannot spoil the others."""
    return x.detach()[:: 1 + len(x) // 32].median(dim=0).values


def batched_squared_distances(
    x: Tensor, y: Tensor, embed: Callable[[Any], Any], smooth: bool
) -> Tensor:
    """‖embed(x) - embed(y)‖² for batches of rows, in a form that ``torch.func`` can follow."""
    centre = y.detach().mean(-2, keepdim=True).nan_to_num()
    a, b = embed(x - centre), embed(y - centre)
    a_norms, b_norms = squared_norms(a), squared_norms(b)
    left, right = _expansion_factors(a, b, a_norms, b_norms)
    expanded = left @ right.mT
    with suppress(RuntimeError):  # Under vmap nothing may depend on the values.
        if smooth and (b_norms <= HARMLESS_SQUARED_NORM).all():
            return expanded
    # The value now comes from differences, which do not cancel. Derivatives of every order still
    # come from the expansion, which needs no array of all the differences.
    exact = torch.cdist(a.detach(), b.detach(), compute_mode="donot_use_mm_for_euclid_dist")
    return (expanded - expanded.detach()).addcmul(exact, exact)


def squared_distances(
    pairs: Pairs, embed: Callable[[Any], Any], stretch: float, smooth: bool
) -> Block:
    """Blocks of ``stretch * ‖embed(x) - embed(y)‖²``, which must depend only on x - y."""
    x, y = pairs.x, pairs.y
    if isinstance(x, SparseRows) or isinstance(y, SparseRows):
        a, b = embed(x), embed(y)
    else:
        centre = robust_centre(y)
        a = embed(x - centre)
        b = a if y is x else embed(y - centre)

    def of_differences(differences: Tensor) -> Tensor:
        origin = embed(differences.new_zeros(differences.shape[-1]))
        return stretch * (embed(differences) - origin).square().sum(-1)

    a_norms = squared_norms(a)
    b_norms = a_norms if b is a else squared_norms(b)
    # Two rows are close only if their norms are alike, so the smaller side decides.
    largest = min(a_norms.max().item(), b_norms.max().item())
    if smooth and pairs.precision != "exact" and largest <= HARMLESS_SQUARED_NORM:
        return _expanded(a, b, a_norms, b_norms, stretch, pairs.dtype)
    if a.shape[1] == 1:
        factor = of_differences(a_norms.new_ones(1))
        return lambda rows, columns: (x[rows] - y[columns].T).square() * factor

    expanded = _expanded(a, b, a_norms, b_norms, stretch, torch.float64)
    norms = a_norms.detach()
    doubtful_below = abs(stretch) * norms * (1e-4 * norms + 1e-10).clamp_max(1e-2)

    def block(rows: Index, columns: Index) -> Tensor:
        values = expanded(rows, columns)
        i, j = _smaller_than(values.detach(), doubtful_below[rows], negated=stretch < 0)
        if len(i):
            left, right = take_rows(x, rows), take_rows(y, columns)
            pieces = spans(len(i), TILE_ENTRIES // x.shape[1])
            exact = [of_differences(left[i[piece]] - right[j[piece]]) for piece in pieces]
            values.index_put_((i, j), torch.cat(exact))
        return values

    return block


def _expanded(
    a: Rows, b: Rows, a_norms: Tensor, b_norms: Tensor, stretch: float, dtype: torch.dtype
) -> Block:
    if isinstance(a, SparseRows) or isinstance(b, SparseRows):
        products = inner_products(a, b)
        return lambda rows, columns: (
            stretch * (a_norms[rows, None] + b_norms[columns] - 2 * products(rows, columns))
        )
    left, right = _expansion_factors(a, b, a_norms, b_norms)
    return inner_products(stretch * left, right, dtype)


def _expansion_factors(
    a: Tensor, b: Tensor, a_norms: Tensor, b_norms: Tensor
) -> tuple[Tensor, Tensor]:
    """Two extra columns make the whole expansion one matrix product."""
    a_norms, b_norms = a_norms[..., None], b_norms[..., None]
    return (
        torch.cat([-2 * a, a_norms, torch.ones_like(a_norms)], -1),
        torch.cat([b, torch.ones_like(b_norms), b_norms], -1),
    )


def _smaller_than(values: Tensor, limits: Tensor, negated: bool) -> tuple[Tensor, Tensor]:
    """Positions of the distances below their row's limit. Most rows have none, and are skipped."""
    nearest = -values.amax(1) if negated else values.amin(1)
    (rows,) = torch.nonzero(nearest < limits, as_tuple=True)
    suspects, limits = values.index_select(0, rows), limits[rows, None]
    i, j = torch.nonzero(suspects > -limits if negated else suspects < limits, as_tuple=True)
    return rows[i], j
