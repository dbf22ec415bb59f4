"""Rows in time order, cut into stretches that are filtered one at a time."""

import math
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from kernelbench import memory
from kernelbench.linalg.tiles import spans
from kernelbench.solvers.gp.state_space.system import System

#: How many numbers are held for a stretch, so that they stay in the processor's cache.
STRETCH_ENTRIES = 2**18
#: What can be computed again is kept while it takes no more numbers than this.
KEPT_ENTRIES = 2**23


class Stretch:
    """``previous`` is the time of the step before, or None if the state starts from its prior."""

    def __init__(
        self, system: System, x: NDArray, previous: float | None, keeps_H: bool = True
    ) -> None:
        self._system, self.x, self._keeps_H = system, x, keeps_H
        self.previous, self.is_first = previous, previous is None
        self.times = np.ascontiguousarray(x[:, system.column])
        self._H: NDArray | None = None

    def __len__(self) -> int:
        return len(self.x)

    @property
    def H(self) -> NDArray:
        H = self._system.observations(self.x) if self._H is None else self._H
        self._H = H if self._keeps_H else None
        return H

    @cached_property
    def entries_and_gaps(self) -> tuple[NDArray, NDArray]:
        """Evenly spaced steps share an entry in the filter's tables."""
        gaps = np.empty(len(self))
        gaps[0] = 0 if self.previous is None else self.times[0] - self.previous
        np.subtract(self.times[1:], self.times[:-1], out=gaps[1:])
        entries = _counting(len(gaps))
        is_even = len(gaps) > 2 and gaps[1] == gaps[-1] and (gaps[1:] == gaps[1]).all()
        if is_even and self._system.is_homogeneous:
            return entries.clip(max=1), gaps[:2].copy()
        return entries, gaps


class Steps:
    """The rows ``x``, in time order. ``previous`` is as in ``Stretch``.

    Attributes
    ----------
    rows, stretches, ends
        Each stretch's slice of x, the stretch itself, and its last time.
    length : int
        The most steps in a stretch. With many states, its record takes as much memory as the states
        that are saved between stretches.
    entries_each : int
        How many numbers the filter holds for each step of a stretch.
    """

    def __init__(self, system: System, x: NDArray, previous: float | None = None) -> None:
        self.system, self.x = system, x
        (states, moving, width), n = system.sizes, len(x)
        self.entries_each = 6 + (2 + moving) * states + 2 * moving * width
        balanced = int(states * math.sqrt(n / self.entries_each))
        self.length = max(STRETCH_ENTRIES // self.entries_each, balanced, 1)
        memory.require(
            16 * (n // self.length * states**2 + self.length * self.entries_each) + 100 * n,
            f"A Kalman filter with {states:,} states on {n:,} rows",
        )
        self.rows = list(spans(n, self.length))
        self.ends = x[[rows.stop - 1 for rows in self.rows], system.column]
        self.stretches = [
            Stretch(system, x[rows], before, n * states <= 4 * KEPT_ENTRIES)
            for rows, before in zip(self.rows, [previous, *self.ends], strict=False)
        ]
        self.still_maps = system.still_maps(x[0, system.column])


_COUNTED = np.arange(STRETCH_ENTRIES // 8)


def _counting(count: int) -> NDArray:
    """A view if it can be, as long series have many."""
    return _COUNTED[:count] if count <= len(_COUNTED) else np.arange(count)
