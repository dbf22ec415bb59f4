"""A kernel on levels that have no order, such as sites, or the outputs of one experiment."""

from typing import TYPE_CHECKING, Any, Unpack

import numpy as np
import pandas as pd
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from kernelbench.kernels.base import Kernel
from kernelbench.kernels.fields import Hyperparameter, Module, Setting, is_positive_integer
from kernelbench.kernels.levels import code_of
from kernelbench.kernels.parameters import Common
from kernelbench.kernels.random_functions import RandomFunctions
from kernelbench.kernels.registry import register
from kernelbench.kernels.sample import Sample, weighted_spread
from kernelbench.linalg.rows import Rows

#: A covariance has a few numbers to learn for each level, so more are most likely a mistake.
_MOST_LEVELS = 1000


class _OfOneForm(Hyperparameter):
    """Used only with a rank, or only without. Its start depends on the kernel's levels."""

    def __init__(self, domain: Any, role: Any) -> None:
        super().__init__(lambda sample: 1.0, domain, per_column=True, role=role)

    def _adapt(self, kernel: Module, sample: Sample) -> bool:
        if self.name in kernel._unused:
            return False
        start, raw = kernel._start_of(self.name, sample), kernel._parameters.get(self.raw_name)
        if raw is None:
            self._store_within_constraint(kernel, start)
        elif raw.numel() != len(start) and (raw.ndim or kernel.rank):
            raise ValueError(f"Categorical needs {len(start)} of {self.name}, not {raw.numel()}")
        return raw is None


def _are_levels(levels: Any) -> bool:
    return levels is None or (
        isinstance(levels, list | tuple) and 0 < len(set(levels)) == len(levels)
    )


@register("categorical")
class Categorical(Kernel):
    """1 for the same level and exp(-theta) for another; or a learned covariance between levels.

    It reads a DataFrame's text columns, or any numbers as labels.

    Parameters
    ----------
    theta : float or array-like of shape (n_columns,), optional
        By default 1. Over several columns, the kernel is the product.
    rank : int, optional
        For one column, learn the covariance s_a s_b (w_a·w_b + [a = b]) / √((1 + w_a²) (1 + w_b²))
        between levels a and b, where each w has this length. A level that was not in the training
        data is like their average.
    scales : array-like of shape (n_levels,), optional
        Each level's s. By default from the spread of its targets.
    factors : array-like of shape (n_levels * rank,), optional
        Each level's w in turn.
    levels : list, optional
        With a rank, the order of those two. By default the sorted levels of the data.
    columns, fixed, active_dims
        As in ``Kernel``. If X has text columns, the default is those.

    Examples
    --------
    >>> import pandas as pd
    >>> Categorical(0.7).gram(pd.DataFrame({"site": ["north", "south", "north"]}))[0].round(2)
    array([1. , 0.5, 1. ])
    """

    theta = _OfOneForm("positive", "shape")
    rank = Setting(None, lambda r: r is None or is_positive_integer(r), "a positive integer")
    scales = _OfOneForm("positive", "shape")
    factors = _OfOneForm("real", "factor")
    levels = Setting(None, _are_levels, "a list of distinct texts or numbers")
    broadcasts, continuous, reads_text = True, False, True

    if TYPE_CHECKING:

        def __init__(
            self,
            theta: ArrayLike | None = None,
            rank: int | None = None,
            scales: ArrayLike | None = None,
            factors: ArrayLike | None = None,
            levels: list | None = None,
            **common: Unpack[Common],
        ) -> None: ...

    @property
    def covariance(self) -> pd.DataFrame:
        """With a rank, the covariance between the levels."""
        if self.levels is None or not self.rank:
            raise AttributeError("covariance needs a rank, and levels, which a fit finds")
        codes = self.scales.new_tensor([[code_of(level)] for level in self.levels])
        return pd.DataFrame(self.matrix(codes, codes).numpy(force=True), self.levels, self.levels)

    def matrix(self, x: Tensor, y: Tensor) -> Tensor:
        if not self.rank:
            distance = x.new_zeros(())
            for j, theta in enumerate(self.theta.expand(x.shape[-1])):
                distance = distance + theta * (x[..., j, None] != y[..., None, :, j])
            return (-distance).exp()
        (left, own), (right, _) = self._embedded(x), self._embedded(y)
        return left @ right.mT + own[..., None] * (x == y.mT)

    def _diagonal(self, x: Rows) -> Tensor:
        if not self.rank:
            return torch.ones(len(x), dtype=torch.float64, device=x.device)
        shared, own = self._embedded(x[:])
        return shared.square().sum(-1) + own

    def _random_functions(
        self, x: Rows, count: int, random: np.random.Generator
    ) -> RandomFunctions:
        """A part that levels share, and one that is seeded by each level's own code."""
        seeds = random.integers(2**63, size=x.shape[1]).tolist()
        shared = x[:].new_tensor(random.standard_normal((self.rank or x.shape[1], count)))

        def own(codes: Tensor, seed: int) -> Tensor:
            distinct, positions = (codes + 0.0).unique(return_inverse=True)  # -0.0 becomes 0.0.
            keys = distinct.numpy(force=True).view(np.uint64).tolist()
            values = [np.random.default_rng([seed, key]).standard_normal(count) for key in keys]
            return codes.new_tensor(np.array(values))[positions]

        def functions(rows: Rows) -> Tensor:
            parts = [own(codes, seed) for codes, seed in zip(rows[:].T, seeds, strict=True)]
            if self.rank:
                loadings, variances = self._embedded(rows[:])
                return loadings @ shared + variances.sqrt()[:, None] * parts[0]
            alike = (-self.theta).exp().expand(len(parts))[:, None, None]
            by_column = alike.sqrt() * shared[:, None] + (1 - alike).sqrt() * torch.stack(parts)
            return by_column.prod(0)

        return functions

    def _embedded(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """What each row's level shares with the others, and the variance that is its own."""
        factors, scales = self.factors.view(-1, self.rank), self.scales
        own = scales.square() / (1 + factors.square().sum(1))
        shared = factors * own.sqrt()[:, None]
        average = shared.mean(0, keepdim=True)
        own = torch.cat([own, (scales.square().mean() - average.square().sum())[None]])
        codes, order = x.new_tensor([code_of(level) for level in self.levels]).sort()
        values = x[..., 0].detach().contiguous()
        nearest = torch.searchsorted(codes, values).clamp_max(len(codes) - 1)
        level = order[nearest].where(codes[nearest] == values, len(codes))
        return torch.cat([shared, average])[level], own[level]

    @property
    def _unused(self) -> set[str]:
        return {"theta"} if self.rank else {"scales", "factors"}

    def _unset_hyperparameters(self) -> list[str]:
        unset = [name for name in super()._unset_hyperparameters() if name not in self._unused]
        return unset + ["levels"] * bool(self.rank and self.levels is None)

    def _start_of(self, name: str, sample: Sample) -> NDArray:
        if name == "theta":
            return np.ones(sample.x.shape[1])
        if sample.x.shape[1] != 1:
            raise ValueError("Categorical with a rank reads one column; give it columns=")
        codes = sample.x[:].numpy(force=True)[:, 0]
        if self.levels is None:
            self.levels = (sample.levels and sample.levels[0]) or np.unique(codes).tolist()
        if (count := len(self.levels)) > _MOST_LEVELS:
            raise ValueError(f"A rank suits up to {_MOST_LEVELS} levels, but there are {count:,}")
        if name == "factors":
            # Each factor has its own pattern, or all would stay alike. The first follows the most
            # frequent level, so that each other level is free to take either sign against it.
            angles = np.pi * np.outer((np.arange(count) + 0.5) / count, range(self.rank))
            factors = np.cos(angles) / 2
            factors[np.argmax([np.sum(codes == code_of(each)) for each in self.levels]), 0] = 10
            return factors.ravel()
        spreads = np.zeros(count)
        for number, level in enumerate(self.levels if sample.y is not None else ()):
            if np.count_nonzero(own := codes == code_of(level)) > 2:
                spreads[number] = weighted_spread(sample.y[own], None)
        return np.where(spreads > 0, spreads / (spreads.max() or 1), 1.0)
