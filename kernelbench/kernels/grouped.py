"""A kernel in which several columns make up one input, as the indicators of a text column do."""

from numbers import Integral
from typing import TYPE_CHECKING, Any, Unpack

from numpy.typing import ArrayLike

from kernelbench.kernels.fields import Setting
from kernelbench.kernels.parameters import Common
from kernelbench.kernels.registry import register
from kernelbench.kernels.sample import Sample
from kernelbench.kernels.stationary import Matern


def _are_groups(groups: Any) -> bool:
    if groups is None:
        return True
    whole = isinstance(groups, list | tuple) and all(isinstance(g, Integral) for g in groups)
    return whole and len(groups) > 0 and set(groups) == set(range(len(set(groups))))


@register("grouped_matern")
class GroupedMatern(Matern):
    """Matérn with a lengthscale for each group of columns.

    Parameters
    ----------
    nu : {0.5, 1.5, 2.5, 3.5}, default 2.5
    lengthscale : float or array-like of shape (n_groups,), optional
        By default from the spread of each group's first column.
    groups : list of int, optional
        For each column, the number of its group, from 0. By default each column is a group.
    width, columns, fixed, active_dims
        As in ``Stationary``.

    Examples
    --------
    >>> kernel = GroupedMatern(0.5, [1.0, 5.0], groups=[0, 1, 1])
    >>> kernel.gram([[0, 0, 0]], [[0, 3, 4]]).round(3)
    array([[0.368]])
    """

    nu, lengthscale = Matern.nu, Matern.lengthscale
    groups = Setting(None, _are_groups, "a list of numbers that uses each of 0, 1, 2, ...")

    if TYPE_CHECKING:

        def __init__(
            self,
            nu: float = 2.5,
            lengthscale: ArrayLike | None = None,
            groups: list[int] | None = None,
            width: float = 1.0,
            **common: Unpack[Common],
        ) -> None: ...

    state_space_form = Matern.state_space_form

    @property
    def _lengthscale_of_column(self) -> list[int] | None:
        return None if self.groups is None else list(self.groups)

    def _selected(self, sample: Sample) -> Sample:
        """Each group's first column stands for it."""
        sample, groups = super()._selected(sample), self._lengthscale_of_column
        if groups is None:
            return sample
        if len(groups) != sample.x.shape[1]:
            raise ValueError(f"groups has {len(groups)} entries for {sample.x.shape[1]} columns")
        return sample.select([groups.index(group) for group in range(max(groups) + 1)])
