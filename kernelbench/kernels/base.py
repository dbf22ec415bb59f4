"""The base class of all kernels: how one is evaluated, fitted to data's columns, and combined."""

import copy
from collections.abc import Iterator, Sequence
from dataclasses import replace
from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from kernelbench.kernels import calls
from kernelbench.kernels.columns import are_names, check_positions, locate
from kernelbench.kernels.markov import Form
from kernelbench.kernels.parameters import Declared
from kernelbench.kernels.random_functions import RandomFunctions, linear_combinations
from kernelbench.kernels.registry import registered
from kernelbench.kernels.sample import Sample
from kernelbench.kernels.starts import scale_gamma
from kernelbench.kernels.text_columns import share_columns
from kernelbench.linalg.pairs import Pairs
from kernelbench.linalg.rows import Rows, take_columns, take_rows
from kernelbench.linalg.tiles import ALL, Block, fill, spans, zeros


class Kernel(Declared):
    """Base class of all kernels. A subclass declares its fields and defines ``matrix``.

    Every kernel takes these keywords, after its own arguments.

    Parameters
    ----------
    columns : int, str, slice or list, optional
        The input columns that the kernel sees, by position or by DataFrame name.
    fixed : str or tuple of str, optional
        Hyperparameters that a Gaussian process leaves as they are.
    active_dims : list of int, optional
        GPyTorch's word for ``columns``.

    Examples
    --------
    >>> from kernelbench.kernels import Hyperparameter
    >>> class Cauchy(Kernel):
    ...     scale = Hyperparameter(1.0)
    ...
    ...     def matrix(self, x, y):
    ...         return 1 / (1 + (x[:, None] - y).square().sum(-1) / self.scale**2)
    >>> Cauchy(scale=2.0).gram([[0.0]], [[2.0]])
    array([[0.5]])
    """

    #: Whether Gram matrices can have negative eigenvalues.
    indefinite: ClassVar[bool] = False
    #: Whether k has a gradient in its inputs, and means something between the rows of the data.
    continuous: ClassVar[bool] = True
    #: Whether it takes a column's values for labels, and so can be given text.
    reads_text: ClassVar[bool] = False
    #: Whether it reads its columns itself, and does not only hand them to its parts.
    reads_columns: ClassVar[bool] = True
    #: Whether ``matrix`` takes leading batch dimensions. If not, it is mapped over them.
    broadcasts: ClassVar[bool] = False

    #: The parameters whose values the last ``adapted`` took from the data.
    _from_data: frozenset[str] = frozenset()

    # What a subclass defines.

    def matrix(self, x: Tensor, y: Tensor) -> Tensor:
        """The kernel's formula, in torch.

        Parameters
        ----------
        x : Tensor of shape (n, d)
        y : Tensor of shape (m, d)

        Returns
        -------
        Tensor of shape (n, m)
        """
        raise NotImplementedError(f"{type(self).__name__} must define matrix(self, x, y)")

    def _bind(self, pairs: Pairs) -> Block:
        """Overridden to share work between blocks, or to keep rows sparse."""
        # The copy lets callers overwrite a block even if `matrix` returned a view.
        return lambda rows, columns: calls.in_torch(
            self.matrix, pairs.x[rows], pairs.y[columns]
        ).clone()

    def _diagonal(self, x: Rows) -> Tensor:
        block = self._bind(Pairs(x, x))
        return torch.cat([block(rows, rows).diagonal() for rows in spans(len(x), 64)])

    def _features(self, x: Rows) -> Rows | None:
        return None

    def state_space_form(self, columns: list[int]) -> Form:
        """The same formula as a sum of Markov processes, which makes a GP linear in the rows.

        A subclass does not inherit it, since it may have changed the formula.

        Parameters
        ----------
        columns : list of int
            The positions, in the whole of X, of those that the kernel sees.

        Returns
        -------
        list of markov.Term, or None if there is no such form
        """
        return None

    def _random_functions(
        self, x: Rows, count: int, random: np.random.Generator
    ) -> RandomFunctions:
        """``x`` is any one row of the columns that it sees."""
        if self._features(x) is None:
            raise ValueError(f"{self!r} cannot be drawn as a function; use sample_y")
        return linear_combinations(self._features, x, count, random)  # type: ignore[arg-type]

    # Evaluation: for users, for GPyTorch, and for the solvers.

    def gram(self, X: Any, Y: Any = None) -> NDArray:
        """Compute k(x, y) for every pair of rows.

        Parameters
        ----------
        X : array-like, DataFrame or sparse matrix of shape (n, d)
        Y : array-like, DataFrame or sparse matrix of shape (m, d), optional
            By default X. Unset hyperparameters are taken from it, so that
            ``gram(X_test, X_train)`` matches ``gram(X_train)``.

        Returns
        -------
        ndarray of shape (n, m)
        """
        left = Sample.of(X)
        right = left if Y is None else Sample.of(Y, "Y")
        if list(map(bool, left.levels or ())) != list(map(bool, right.levels or ())):
            raise ValueError("X and Y must have text in the same columns")
        if left.x.shape[1] != right.x.shape[1]:
            raise ValueError(f"X has {left.x.shape[1]} columns but Y has {right.x.shape[1]}")
        if left.names and right.names and left.names != right.names:
            raise ValueError(f"X has the columns {left.names} but Y has {right.names}")
        kernel = self.adapted(replace(right, names=left.names or right.names))
        with torch.no_grad():
            block = kernel.bind(Pairs(left.x, right.x, "exact"))
            return fill(zeros(len(left), len(right)), block).numpy()

    def __call__(self, *inputs: Any, **options: Any) -> Any:
        return calls.in_dtype_of_inputs(super().__call__(*inputs, **options))

    def forward(
        self, x1: Tensor, x2: Tensor, diag: bool = False, last_dim_is_batch: bool = False, **_: Any
    ) -> Tensor:
        values = calls.forward(self._batched, x1, x2, diag, last_dim_is_batch)
        if last_dim_is_batch and self.positions is not None:
            return values[..., self.positions, :] if diag else values[..., self.positions, :, :]
        return values

    def _batched(self, x: Tensor, y: Tensor) -> Tensor:
        self._require_values()
        if self.positions is not None:
            x, y = x[..., self.positions], y[..., self.positions]
        return self.matrix(x, y) if self.broadcasts else calls.over_batches(self.matrix, x, y)

    def bind(self, pairs: Pairs) -> Block:
        x = self._select(pairs.x)
        if self.positions is not None:
            pairs = replace(pairs, x=x, y=x if pairs.y is pairs.x else self._select(pairs.y))
        if pairs.cache is None or self.is_learnable:
            return self._bind(pairs)
        return calls.cached(self._bind, pairs, id(self))

    def diagonal(self, x: Rows) -> Tensor:
        return self._diagonal(self._select(x))

    def features(self, x: Rows) -> Rows | None:
        """For a linear kernel, the Z with K = ZZᵀ; otherwise None."""
        return self._features(self._select(x))

    def state_space(self, columns: list[int]) -> Form:
        """Its form on these columns of X, if it has one."""
        self._require_values()
        seen = columns if self.positions is None else np.array(columns)[self.positions].tolist()
        return self.state_space_form(seen) if "state_space_form" in vars(type(self)) else None

    def random_functions(self, x: Rows, count: int, random: np.random.Generator) -> RandomFunctions:
        """Each has a mean of 0, and this kernel as its covariance. ``x`` is any one row."""
        functions = self._random_functions(self._select(x), count, random)
        return lambda rows: functions(take_columns(rows, self.positions))

    def _select(self, x: Rows) -> Rows:
        self._require_values()
        return take_columns(x, self.positions)

    def _require_values(self) -> None:
        unset = self._unset_hyperparameters()
        if unset or (self.positions is None and self.columns is not None):
            raise ValueError(
                f"{self!r} takes its {unset[0] if unset else 'column positions'} from the data: "
                "use kernel.for_data(X), or give values"
            )

    # Values from the data.

    def for_data(self, X: Any) -> Self:
        """Copy the kernel, with column names located and unset hyperparameters filled in.

        Parameters
        ----------
        X : array-like, DataFrame or sparse matrix of shape (n_rows, n_columns)

        Returns
        -------
        Kernel
        """
        return self._adapted_copy(Sample.of(X))

    def adapted(self, sample: Sample) -> Self:
        """As ``for_data``, for a solver: in float64 throughout, and on the sample's device."""
        return calls.deterministic(self._adapted_copy(sample).to(sample.x.device, torch.float64))

    def _adapted_copy(self, sample: Sample) -> Self:
        kernel = copy.deepcopy(self)
        share_columns([kernel], sample)
        kernel._adapt(sample)
        return kernel

    def _selected(self, sample: Sample) -> Sample:
        if are_names(self.columns) and (sample.names is not None or self.positions is None):
            self.positions = locate(self.columns, sample.names)
        if self.positions is not None:
            check_positions(self.positions, sample.x.shape[1])
        return sample.select(self.positions)

    def _adapt(self, sample: Sample) -> None:
        sample = self._selected(sample)
        if self._awaits_gamma:
            self._assign({"gamma": scale_gamma(sample)})
        fields = self._hyperparameters.values()
        self._from_data = frozenset(f.raw_name for f in fields if f._adapt(self, sample))
        for part, seen in self._samples_of_parts(sample):
            part._adapt(seen)

    def _samples_of_parts(self, sample: Sample) -> Iterator[tuple["Kernel", Sample]]:
        """Each part, with what it is given of the columns that this kernel sees."""
        return ((part, sample) for part in self.parts)

    # Structure.

    @property
    def parts(self) -> Sequence["Kernel"]:
        """The kernels that this one combines."""
        return ()

    def walk(self) -> Iterator["Kernel"]:
        """This kernel and all those inside it."""
        yield self
        for part in self.parts:
            yield from part.walk()

    def terms(self) -> list["Kernel"]:
        """Split a sum.

        Returns
        -------
        list of Kernel
            The kernels that add up to this one.
        """
        return [self]

    @property
    def is_learnable(self) -> bool:
        return any(raw.requires_grad for raw in self.parameters())

    @property
    def is_known_definite(self) -> bool:
        """Whether its matrices are sure to be positive semi-definite, with no need for a check."""
        is_ours = type(self).__module__.startswith("kernelbench.")
        return is_ours and not self.indefinite and all(p.is_known_definite for p in self.parts)

    @property
    def has_smooth_draws(self) -> bool:
        """Whether it has a second derivative where two rows meet, and autograd finds it."""
        return True

    @property
    def has_amplitude(self) -> bool:
        """Whether some hyperparameter scales the whole kernel."""
        return any(field.role == "amplitude" for field in self._hyperparameters.values())

    @property
    def learns_from_sparse_rows(self) -> bool:
        """Whether the gradient of its own hyperparameters can be had without dense rows."""
        return True

    def _summands(self, x: Rows) -> list[tuple[tuple["Kernel", ...], "Kernel", Rows]]:
        """Each term inside the sums and multiples, with the multiples around it and its rows."""
        return [((), self, x)]

    @torch.no_grad()
    def _with_amplitudes(self, x: Rows, variance: float, about_mean: bool) -> "Kernel":
        """Give each additive term that has no amplitude one, so that they share ``variance``.

        With ``about_mean``, what a term has in common over all rows does not count: far from the
        origin, that is nearly all of a linear kernel.
        """
        if self.has_amplitude:
            return self
        size = self.diagonal(x).mean().item()
        if about_mean and not self.is_stationary:
            some = take_rows(x, slice(None, None, 1 + len(x) // 200))
            gram = self.bind(Pairs(some, some))(ALL, ALL)
            varying = (gram.diagonal().mean() - gram.mean()).item()
            size = varying if varying > 1e-14 * size else size
        scaled = self * (variance / (size or 1.0))
        scaled._from_data = frozenset({"raw_amplitude"})
        return scaled.to(x.device, torch.float64)

    def _named_parts(self) -> dict[str, Any]:
        return {f"k{number}": part for number, part in enumerate(self.parts, start=1)}

    # Combinations are kernels themselves, so they are found by name and not imported.

    def __add__(self, other: Any) -> "Kernel":
        return registered("sum").of(self, other)

    def __radd__(self, other: Any) -> "Kernel":
        # The built-in sum() starts from 0.
        return self if isinstance(other, Real) and other == 0 else self + other

    def __mul__(self, other: Any) -> "Kernel":
        if isinstance(other, Real):
            return registered("scaled")(self, other)
        return registered("product").of(self, other)

    __rmul__ = __mul__
    # Without this NumPy treats a kernel as a sequence in `np.float64(2) * kernel`.
    __array_ufunc__ = None
    # GPyTorch's __getitem__ accepts every index, so iteration would never end.
    __iter__ = None
