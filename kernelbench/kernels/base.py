"""The kernel base class: a GPyTorch module that also behaves as a scikit-learn parameter."""

import copy
import inspect
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, ClassVar, Literal, NamedTuple, Self

import gpytorch
import torch
from numpy.typing import NDArray
from sklearn.utils import check_array
from torch import Tensor

from kernelbench.kernels.columns import are_names, as_columns, check_positions, locate
from kernelbench.kernels.fields import Hyperparameter, Setting, Spelling
from kernelbench.kernels.rows import (
    ALL,
    Block,
    Index,
    Rows,
    as_rows,
    fill,
    spans,
    take_columns,
    zeros,
)
from kernelbench.kernels.sample import Sample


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
    memo : dict, optional
        Where kernels with nothing to learn keep their blocks from one binding to the next.
    """

    x: Rows
    y: Rows
    precision: Literal["exact", "double", "single"] = "double"
    memo: dict[tuple[int, ...], Tensor] | None = None

    @property
    def dtype(self) -> torch.dtype:
        return torch.float32 if self.precision == "single" else torch.float64


class State(NamedTuple):
    """What a copy of a kernel needs beside its constructor arguments."""

    positions: Any
    priors: list[tuple[Any, ...]]
    frozen: list[str]
    device: str = "cpu"


class Kernel(gpytorch.kernels.Kernel):
    """Base class of all kernels. A subclass declares its fields and defines ``matrix``.

    Every kernel also takes these keywords.

    Parameters
    ----------
    columns : int, str, slice or list, optional
        The input columns that the kernel sees, by position or by DataFrame name.
    fixed : tuple of str
        Hyperparameters that a Gaussian process leaves as they are.

    Examples
    --------
    >>> class Cauchy(Kernel):
    ...     scale = Hyperparameter(1.0)
    ...
    ...     def matrix(self, x, y):
    ...         return 1 / (1 + (x[:, None] - y).square().sum(-1) / self.scale**2)
    >>> Cauchy(scale=2.0).gram([[0.0]], [[2.0]])
    array([[0.5]])
    """

    #: Set in a subclass whose Gram matrices can have negative eigenvalues.
    indefinite: ClassVar[bool] = False
    registry_name: ClassVar[str]
    _fields: ClassVar[dict[str, Setting]] = {}
    _signature: ClassVar[inspect.Signature] = inspect.Signature()

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        own = {name: field for name, field in vars(cls).items() if isinstance(field, Setting)}
        # A class's own fields come first, so they are the positional arguments.
        inherited = {name: field for name, field in cls._fields.items() if name not in own}
        cls._fields = own | inherited
        kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
        cls._signature = inspect.Signature(
            [inspect.Parameter(name, kind, default=f.default) for name, f in cls._fields.items()]
        )

    def __init__(
        self, *values: Any, columns: Any = None, fixed: Sequence[str] = (), **named: Any
    ) -> None:
        super().__init__()
        try:
            bound = self._signature.bind(*values, **named)
        except TypeError as error:
            accepted = ", ".join([*self._fields, "columns", "fixed"])
            raise TypeError(f"{type(self).__name__} {error}; it takes {accepted}") from None
        bound.apply_defaults()
        self.columns = as_columns(columns)
        self.fixed = (fixed,) if isinstance(fixed, str) else tuple(fixed)
        self._fixed_hyperparameters()
        self._arguments: dict[str, Any] = {}
        self._positions: Any = None if are_names(self.columns) else self.columns
        self._prior_registrations: list[tuple[Any, ...]] = []
        for name, field in self._fields.items():
            field.store(self, bound.arguments[name])

    # What a subclass defines.

    def matrix(self, x: Tensor, y: Tensor) -> Tensor:
        """The formula, in torch: from shapes (n, d) and (m, d) to (n, m)."""
        raise NotImplementedError(f"{type(self).__name__} must define matrix(self, x, y)")

    def _bind(self, pairs: Pairs) -> Block:
        """Overridden, in place of ``matrix``, to share work between blocks."""
        # The copy lets callers overwrite a block even if `matrix` returned a view.
        return lambda rows, columns: self.matrix(pairs.x[rows], pairs.y[columns]).clone()

    def _diagonal(self, x: Rows) -> Tensor:
        return _diagonal_of(self._bind(Pairs(x, x)), len(x))

    def _features(self, x: Rows) -> Rows | None:
        return None

    # Evaluation.

    def gram(self, X: Any, Y: Any = None) -> NDArray:
        """The matrix of k(x, y) over the rows of X and of Y (by default X), as a NumPy array.

        Unset hyperparameters are taken from Y if it is given, so that ``gram(X_test, X_train)``
        matches ``gram(X_train)``.
        """
        x = _checked_rows(X, "X")
        y = x if Y is None else _checked_rows(Y, "Y")
        if x.shape[1] != y.shape[1]:
            raise ValueError(f"X has {x.shape[1]} columns but Y has {y.shape[1]}")
        names, other_names = _column_names(X), _column_names(Y)
        if names and other_names and names != other_names:
            raise ValueError(f"X has the columns {names} but Y has {other_names}")
        with torch.no_grad():
            block = self.adapted(Sample(y, names=names or other_names)).bind(Pairs(x, y, "exact"))
            return fill(zeros(len(x), len(y)), block).numpy()

    def bind(self, pairs: Pairs) -> Block:
        """Prepare both sets of rows once, and return the function that computes blocks."""
        x = self._select(pairs.x)
        y = x if pairs.y is pairs.x else self._select(pairs.y)
        pairs = replace(pairs, x=x, y=y)
        if pairs.memo is None or self.is_learnable:
            return self._bind(pairs)
        return self._remembered(replace(pairs, memo=None), pairs.memo)

    def diagonal(self, x: Rows) -> Tensor:
        """k(x, x) for each row."""
        return self._diagonal(self._select(x))

    def features(self, x: Rows) -> Rows | None:
        """For a linear kernel, the Z with K = ZZᵀ; otherwise None."""
        return self._features(self._select(x))

    def forward(self, x1: Tensor, x2: Tensor, diag: bool = False, **params: Any) -> Tensor:
        """GPyTorch's entry point."""
        if params.get("last_dim_is_batch"):
            raise ValueError("last_dim_is_batch is not supported; sum kernels with columns=")
        if max(x1.ndim, x2.ndim) > 2:
            batch = torch.broadcast_shapes(x1.shape[:-2], x2.shape[:-2])
            left, right = (x.expand(*batch, *x.shape[-2:]) for x in (x1, x2))
            return torch.stack([self.forward(a, b, diag) for a, b in zip(left, right, strict=True)])
        block = self.bind(Pairs(x1.double(), x2.double(), "exact"))
        return _diagonal_of(block, len(x1)) if diag else block(ALL, ALL)

    @property
    def dtype(self) -> torch.dtype:
        return torch.float64

    def _remembered(self, pairs: Pairs, memo: dict[tuple[int, ...], Tensor]) -> Block:
        fresh: list[Block] = []

        def block(rows: Any, columns: Any) -> Tensor:
            key = (id(self), rows.start, rows.stop, columns.start, columns.stop)
            if key not in memo:
                if not fresh:
                    fresh.append(self._bind(pairs))
                memo[key] = fresh[0](rows, columns)
            return memo[key].clone()

        return block

    def _select(self, x: Rows) -> Rows:
        unset = [name for name in self.hyperparameters() if self.is_unset(name)]
        if unset or (self.columns is not None and self._positions is None):
            raise ValueError(
                f"{self!r} takes its {unset[0] if unset else 'column positions'} from the data: "
                "use kernel.for_data(X), or give values"
            )
        return take_columns(x, self._positions)

    # Values from the data.

    def is_unset(self, name: str) -> bool:
        """Whether this kernel has such a hyperparameter, still to be taken from the data."""
        return name in self._fields and f"raw_{name}" not in self._parameters

    def for_data(self, X: Any) -> Self:
        """A copy with column names located, and unset hyperparameters taken from X."""
        return self.adapted(Sample(_checked_rows(X, "X"), names=_column_names(X)))

    def adapted(self, sample: Sample) -> Self:
        """As ``for_data``, on data that are already validated."""
        kernel = copy.deepcopy(self)
        kernel._adapt(sample)
        return kernel

    def _adapt(self, sample: Sample) -> None:
        if are_names(self.columns) and (sample.names is not None or self._positions is None):
            self._positions = locate(self.columns, sample.names)
        if self._positions is not None:
            check_positions(self._positions, sample.x.shape[1])
        sample = sample.select(self._positions)
        for field in self.hyperparameters().values():
            field.adapt(self, sample)
        for part in self.parts:
            part._adapt(sample)

    # Structure.

    @property
    def parts(self) -> Sequence["Kernel"]:
        """The kernels that this one combines."""
        return ()

    @property
    def positions(self) -> Any:
        """``columns``, with any names turned into positions by the data."""
        return self._positions

    def walk(self) -> Iterator["Kernel"]:
        """This kernel and all those inside it."""
        yield self
        for part in self.parts:
            yield from part.walk()

    @property
    def is_learnable(self) -> bool:
        return any(raw.requires_grad for raw in self.parameters())

    def terms(self) -> list["Kernel"]:
        """The kernels that add up to this one."""
        return [self]

    @property
    def has_amplitude(self) -> bool:
        """Whether some hyperparameter scales the whole kernel."""
        return False

    @classmethod
    def hyperparameters(cls) -> dict[str, Hyperparameter]:
        return {name: f for name, f in cls._fields.items() if isinstance(f, Hyperparameter)}

    def seeing_columns_of(self, outer: "Kernel") -> "Kernel":
        """This kernel, which is a part of ``outer``, as a kernel on the whole of X."""
        from kernelbench.kernels.combinations import Sum

        if outer.columns is None:
            return self
        wrapped = Sum([self], columns=outer.columns)
        wrapped._positions = outer._positions
        return wrapped

    def _fixed_hyperparameters(self) -> set[str]:
        targets = {name: name for name in self.hyperparameters()} | {
            name: f.target.name for name, f in self._fields.items() if isinstance(f, Spelling)
        }
        if unknown := [name for name in self.fixed if name not in targets]:
            raise ValueError(
                f"fixed names {unknown[0]!r}, but {type(self).__name__}'s "
                f"hyperparameters are {list(targets)}"
            )
        return {targets[name] for name in self.fixed}

    def __add__(self, other: Any) -> "Kernel":
        from kernelbench.kernels.combinations import Sum

        return Sum.of(self, other)

    def __radd__(self, other: Any) -> "Kernel":
        # The built-in sum() starts from 0.
        return self if isinstance(other, Real) and other == 0 else self + other

    def __mul__(self, other: Any) -> "Kernel":
        from kernelbench.kernels.combinations import Product, Scaled

        return Scaled(self, other) if isinstance(other, Real) else Product.of(self, other)

    __rmul__ = __mul__
    # Without this NumPy treats a kernel as a sequence in `np.float64(2) * kernel`.
    __array_ufunc__ = None
    # GPyTorch's __getitem__ accepts every index, so iteration would never end.
    __iter__ = None

    # Priors.

    def with_prior(self, name: str, prior: gpytorch.priors.Prior) -> Self:
        """A copy with a GPyTorch prior on the named hyperparameter, in the user's units."""
        kernel = copy.deepcopy(self)
        kernel.register_prior(f"{name}_prior", prior, name)
        return kernel

    def register_prior(
        self, name: str, prior: Any, param_or_closure: Any, setting_closure: Any = None
    ) -> None:
        super().register_prior(name, prior, param_or_closure, setting_closure)
        self._prior_registrations.append((name, prior, param_or_closure, setting_closure))

    # The scikit-learn parameter protocol, copying and text.

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Constructor arguments for the current values, as plain numbers and lists."""
        params = {name: field.argument(self) for name, field in self._fields.items()}
        for name, field in self._fields.items():
            if isinstance(field, Spelling) and params[name] is not None:
                params[field.target.name] = None
        params |= {"columns": self.columns, "fixed": self.fixed}
        if deep:
            for prefix, part in self._named_parts().items():
                params |= {f"{prefix}__{name}": value for name, value in part.get_params().items()}
        return params

    def set_params(self, **changes: Any) -> Self:
        """Change constructor arguments; ``k1__gamma`` reaches into a combination."""
        own = {name: value for name, value in changes.items() if "__" not in name}
        params = copy.deepcopy(self.get_params(deep=False))
        if unknown := [name for name in own if name not in params]:
            raise ValueError(f"{self!r} has no parameter {unknown[0]!r}; it has {list(params)}")
        for name, field in self._fields.items():
            if isinstance(field, Spelling) and own.keys() & {name, field.target.name}:
                params[name] = params[field.target.name] = None
        changed = type(self)(**params | own)
        changed.__setstate__(
            self._state()._replace(frozen=[]) if "fixed" in own else self._state(),
            keep_positions="columns" not in own,
        )
        parts, nested = changed._named_parts(), defaultdict[str, dict[str, Any]](dict)
        for key in changes.keys() - own.keys():
            prefix, _, name = key.partition("__")
            if prefix not in parts:
                raise ValueError(f"{self!r} has no part {prefix!r}; it has {list(parts)}")
            nested[prefix][name] = changes[key]
        for prefix, values in nested.items():
            parts[prefix].set_params(**values)
        self.__dict__ = changed.__dict__
        return self

    def _named_parts(self) -> dict[str, "Kernel"]:
        return {f"k{number}": part for number, part in enumerate(self.parts, start=1)}

    def __sklearn_clone__(self) -> Self:
        return copy.deepcopy(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return _construct, (type(self), self.get_params(deep=False)), self._state()

    def _state(self) -> State:
        own = dict(self.named_parameters(recurse=False))
        frozen = [name for name, raw in own.items() if not raw.requires_grad]
        return State(self._positions, self._prior_registrations, frozen, str(self.device or "cpu"))

    def __setstate__(self, state: State, keep_positions: bool = True) -> None:
        if keep_positions and are_names(self.columns):
            self._positions = state.positions
        for registration in state.priors:
            self.register_prior(*registration)
        for name in self._parameters.keys() & state.frozen:
            self._parameters[name].requires_grad_(False)
        if state.device != "cpu":
            self.to(state.device)

    def __repr__(self) -> str:
        defaults = {name: field.default for name, field in self._fields.items()} | {"fixed": ()}
        arguments = ", ".join(
            f"{name}={value!r}"
            for name, value in self.get_params(deep=False).items()
            if value != defaults.get(name)
        )
        return f"{vars(type(self)).get('registry_name', type(self).__name__)}({arguments})"


def _construct(kind: type[Kernel], params: dict[str, Any]) -> Kernel:
    return kind(**params)


def _diagonal_of(block: Block, count: int) -> Tensor:
    pieces: Iterator[Index] = spans(count, 64)
    return torch.cat([block(rows, rows).diagonal() for rows in pieces])


def _checked_rows(X: Any, name: str) -> Rows:
    return as_rows(check_array(X, accept_sparse="csr", dtype="float64", input_name=name))


def _column_names(X: Any) -> list[str] | None:
    names = list(getattr(X, "columns", ()))
    return names if names and all(isinstance(name, str) for name in names) else None
