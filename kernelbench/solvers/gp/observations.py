"""What a Gaussian process is conditioned on."""

from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from kernelbench.kernels.rows import Index, Rows, stack_rows, take_rows


@dataclass(frozen=True)
class Observations:
    """Rows and one target. ``noise`` is each row's known variance, or None if that is learned."""

    x: Rows
    y: Tensor
    noise: Tensor | None
    constant_mean: bool

    def __len__(self) -> int:
        return len(self.y)

    @cached_property
    def offset(self) -> float:
        """Subtracted before solving, so that a large mean costs no digits."""
        return self.y.median().item() if self.constant_mean else 0.0

    @cached_property
    def variance(self) -> float:
        """The scale of the signal, which is never 0."""
        about_mean = (self.y - self.y[0]).var(correction=0).item() if self.constant_mean else 0.0
        return about_mean or self.y.square().mean().item() or 1.0

    @cached_property
    def spread(self) -> float:
        """The variance about y's own mean, which sets the noise's scale even with a zero mean."""
        return (self.y - self.y[0]).var(correction=0).item() or self.variance

    def subset(self, rows: Index) -> "Observations":
        noise = None if self.noise is None else self.noise[rows]
        return replace(self, x=take_rows(self.x, rows), y=self.y[rows], noise=noise)

    def followed_by(self, more: "Observations") -> "Observations":
        noise = None
        if self.noise is not None and more.noise is not None:
            noise = torch.cat([self.noise, more.noise])
        x, y = stack_rows(self.x, more.x), torch.cat([self.y, more.y])
        return replace(self, x=x, y=y, noise=noise)

    def noise_variances(self, learned: float) -> Tensor:
        return torch.full_like(self.y, learned) if self.noise is None else self.noise
