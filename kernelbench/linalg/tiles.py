"""Working through a large matrix a tile at a time, so that it need never be held whole."""

from collections.abc import Callable, Iterator
from functools import cache
from typing import TypeAlias

import numpy as np
import torch
from torch import Tensor

from kernelbench import progress
from kernelbench.linalg.threads import map_in_threads, worker_count

Index: TypeAlias = slice | Tensor
#: Computes ``K[rows, columns]`` as a new tensor, which the caller may overwrite.
Block: TypeAlias = Callable[[Index, Index], Tensor]

ALL = slice(None)
#: Large enough to hide torch's overhead per call, small enough to stay in the processor's cache.
TILE_ENTRIES = 2**19
#: Fewer entries than this do not repay starting a thread.
_THREAD_ENTRIES = 2**21
#: A GPU needs far more work to hide each call.
_GPU_TILE_SIDE = 2048


@cache
def keep_freed_tiles() -> None:
    """Free one large block, after which glibc keeps freed tiles for reuse; see mallopt(3).

    Otherwise every new tile is paid for in page faults. Any program that frees a 31 MB array has
    the same effect. ``scripts/benchmarks/allocator.py`` measures it.
    """
    np.empty(2**25 - 2**20, np.uint8)


def spans(count: int, width: int) -> Iterator[slice]:
    """Consecutive slices that cover ``range(count)``, of equal length and at most ``width``."""
    pieces = -(-count // max(width, 1))
    for piece in range(pieces):
        yield slice(count * piece // pieces, count * (piece + 1) // pieces)


def tiles(n_rows: int, n_columns: int, on_cpu: bool = True) -> Iterator[tuple[slice, slice]]:
    """Cache-sized tiles that cover a matrix, a row of tiles at a time.

    They are tall, so that the matrix product shares a tile among threads as later steps do.
    """
    keep_freed_tiles()
    entries = TILE_ENTRIES if on_cpu else _GPU_TILE_SIDE**2
    width = max(512 if on_cpu else _GPU_TILE_SIDE, entries // max(n_rows, 1))
    for rows in spans(n_rows, entries // max(min(n_columns, width), 1)):
        for columns in spans(n_columns, width):
            progress.checkpoint()
            yield rows, columns


def lower_tiles(n: int) -> Iterator[tuple[slice, slice]]:
    """Tall tiles that cover the lower triangle, and the whole of each block on the diagonal."""
    return _triangle(n, 256 if n > 400 else n, TILE_ENTRIES // 256)


def upper_tiles(n: int, on_cpu: bool) -> list[tuple[slice, slice]]:
    """Wide tiles that cover the upper triangle likewise, each sized for one core's own cache."""
    shape = (128 if n > 256 else n, 512) if on_cpu else (_GPU_TILE_SIDE, 2 * _GPU_TILE_SIDE)
    return [(rows, columns) for columns, rows in _triangle(n, *shape)]


def _triangle(n: int, width: int, height: int) -> Iterator[tuple[slice, slice]]:
    keep_freed_tiles()
    for columns in spans(n, width):
        for rows in spans(n - columns.start, height):
            progress.checkpoint()
            yield slice(columns.start + rows.start, columns.start + rows.stop), columns


def _for_each_tile(
    visit: Callable[[slice, slice], object], n_rows: int, n_columns: int, on_cpu: bool
) -> None:
    """With many tiles each thread takes a band of rows, so that a tile never changes cores."""

    @torch.no_grad()
    def visit_band(band: slice) -> None:
        for rows, columns in tiles(band.stop - band.start, n_columns, on_cpu):
            visit(slice(band.start + rows.start, band.start + rows.stop), columns)

    count = worker_count(n_rows * n_columns // _THREAD_ENTRIES) if on_cpu else 1
    map_in_threads(visit_band, list(spans(n_rows, -(-n_rows // count))))


def fill(out: Tensor, block: Block) -> Tensor:
    """Write the whole matrix behind ``block`` into ``out``."""

    def write(rows: slice, columns: slice) -> None:
        out[rows, columns] = block(rows, columns)

    _for_each_tile(write, len(out), out.shape[1], out.is_cpu)
    return out


@torch.no_grad()
def fill_symmetric(out: Tensor, block: Block) -> Tensor:
    """As ``fill``, computing only half. That pays when an entry costs more than a transposition."""
    for rows, columns in lower_tiles(len(out)):
        out[rows, columns] = values = block(rows, columns)
        out[columns, rows] = values.T
    return out


def multiply(block: Block, n_rows: int, weights: Tensor) -> Tensor:
    """The matrix behind ``block`` times a vector or a matrix, without ever holding it."""
    out = weights.new_zeros(n_rows, *weights.shape[1:])

    def add(rows: slice, columns: slice) -> None:
        values = block(rows, columns)
        out[rows].add_(values @ weights[columns].to(values.dtype))

    _for_each_tile(add, n_rows, len(weights), weights.is_cpu)
    return out


def zeros(n_rows: int, n_columns: int, device: torch.device | None = None) -> Tensor:
    """A float64 matrix. NumPy asks for huge pages, which makes first use far cheaper."""
    if device is None or device.type == "cpu":
        return torch.from_numpy(np.zeros((n_rows, n_columns)))
    return torch.zeros(n_rows, n_columns, dtype=torch.float64, device=device)


def free_bytes(device: torch.device) -> int | None:
    """On a GPU; None stands for main memory."""
    if device.type != "cuda":
        return None
    # Blocks that torch has cached are free too, though the driver counts them as used.
    cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return torch.cuda.mem_get_info(device)[0] + cached
