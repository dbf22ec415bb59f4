"""Several kernels on the same training rows, within one memory budget."""

import numpy as np
import torch
from numpy.typing import NDArray

from kernelbench import progress
from kernelbench.kernels.base import Kernel
from kernelbench.kernels.combinations import Scaled, WeightedSum
from kernelbench.linalg.gram import Gram, KernelGram, StoredGram
from kernelbench.linalg.pairs import Pairs
from kernelbench.linalg.rows import Rows, take_rows
from kernelbench.linalg.tiles import Block, fill, fill_symmetric, lower_tiles, zeros


class KernelBank:
    """The kernels on the training rows. The budget decides: all stored, their sum, or none."""

    def __init__(
        self, kernels: list[Kernel], x: Rows, row_weights: NDArray, normalize: bool, budget: float
    ) -> None:
        self.x, self._kernels, self._normalize = x, kernels, normalize
        n, count = len(x), len(kernels)
        self._sum = zeros(n, n) if 8 * n * n <= budget / 2 else None
        stacks = self._sum is not None and 8 * n * n * (count + 1) <= 0.75 * budget
        self._stack = zeros(count, n * n) if stacks else None
        self.spare = budget - sum(m.nbytes for m in (self._sum, self._stack) if m is not None)
        for kernel, row in zip(kernels, () if self._stack is None else self._stack, strict=False):
            fill(row.view(n, n), self._bound(kernel))
        self.scales, self.usable = np.ones(count), np.ones(count, bool)
        if normalize:
            shares = row_weights / row_weights.sum()
            sizes, means = np.transpose([self._means(k, shares) for k in range(count)])
            if (varies := sizes - means > 1e-12 * sizes).any():
                self.usable = varies
                self.scales[varies] = 1 / (sizes - means)[varies]

    def kernel(self, weights: NDArray, p: float) -> Kernel:
        pairs = zip(self._kernels, self.scales, strict=True)
        parts = [
            Scaled(k, scale, fixed="amplitude") if self._normalize else k for k, scale in pairs
        ]
        return WeightedSum(parts, weights, p).double()

    def combined(self, weights: NDArray) -> Gram:
        """Valid until the next call."""
        if self._sum is None:
            return KernelGram(self.kernel(weights, 1), self.x)
        factors, total = weights * self.scales, self._sum.zero_()
        if self._stack is not None:
            torch.mv(self._stack.T, torch.from_numpy(factors), out=total.view(-1))
            return StoredGram(total.numpy())
        tiles = list(lower_tiles(len(total)))
        for k in np.flatnonzero(weights):
            block = self._bound(self._kernels[k])
            with torch.no_grad():
                for tile in tiles:
                    progress.checkpoint()
                    total[tile].add_(block(*tile), alpha=factors[k])
        return StoredGram(fill_symmetric(total, lambda *tile: total[tile].clone()).numpy())

    def products(self, rows: NDArray, beta: NDArray) -> NDArray:
        """K_k[rows][:, rows] @ beta, a column for each kernel."""
        if self._stack is None:
            x = take_rows(self.x, torch.from_numpy(rows))
            columns = [KernelGram(kernel, x).dot(beta) for kernel in self._kernels]
        else:
            matrices = self._stack.view(-1, len(self.x), len(self.x)).numpy()
            columns = [StoredGram(matrix, rows).dot(beta) for matrix in matrices]
        return np.column_stack(columns) * self.scales

    @torch.no_grad()
    def _bound(self, kernel: Kernel) -> Block:
        return kernel.bind(Pairs(self.x, self.x))

    @torch.no_grad()
    def _means(self, k: int, shares: NDArray) -> tuple[float, float]:
        """The weighted means of a kernel's diagonal and of its whole matrix."""
        w = torch.from_numpy(shares)
        size = (self._kernels[k].diagonal(self.x) @ w).item()
        if self._stack is not None:
            return size, (self._stack[k].view(len(w), -1) @ w @ w).item()
        block, total = self._bound(self._kernels[k]), 0.0
        for rows, columns in lower_tiles(len(w)):
            sums = w[rows] * (block(rows, columns) @ w[columns])
            on_diagonal = columns.stop - columns.start if rows.start == columns.start else 0
            total += (2 * sums.sum() - sums[:on_diagonal].sum()).item()
        return size, total
