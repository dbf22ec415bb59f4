"""All that linear algebra needs of a kernel: blocks of its matrix on two sets of rows."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, Protocol

import torch
from torch import Tensor

from kernelbench.linalg.rows import Rows
from kernelbench.linalg.tiles import Block, multiply

Precision = Literal["exact", "double", "single"]


@dataclass(frozen=True)
class Pairs:
    """Two sets of rows whose Gram matrix is about to be read in blocks.

    Attributes
    ----------
    x, y : Rows
        Where one side is a model's training rows, that is ``y``.
    precision : {"exact", "double", "single"}
        "exact" gives identical rows a distance of exactly 0; "double" allows float64 rounding
        there; "single" lets a kernel compute in float32.
    cache : dict, optional
        Where kernels with nothing to learn keep their blocks from one binding to the next.
    """

    x: Rows
    y: Rows
    precision: Precision = "double"
    cache: dict[tuple[int, ...], Tensor] | None = None

    @property
    def dtype(self) -> torch.dtype:
        return torch.float32 if self.precision == "single" else torch.float64


class BlockKernel(Protocol):
    def bind(self, pairs: Pairs) -> Block:
        """Prepare both sets of rows once, and return the function that computes blocks."""

    def diagonal(self, x: Rows) -> Tensor:
        """k(x, x) for each row."""


def expansions(
    kernel: BlockKernel, x: Rows, centres: Rows, coefficients: Sequence[Tensor]
) -> Iterator[Tensor]:
    """Σ_i k(x, centre_i) coefficient_i, of which both an SVM and a GP's mean are made.

    There is a sum for each run of consecutive centres, which has its own ``coefficients``.
    """
    with torch.no_grad():
        block: Any = kernel.bind(Pairs(x, centres)) if len(centres) else None
    first = 0
    for part in coefficients:
        yield multiply(partial(_from_column, block, first), len(x), part)
        first += len(part)


def _from_column(block: Block, first: int, rows: Any, columns: Any) -> Tensor:
    return block(rows, slice(first + columns.start, first + columns.stop))
