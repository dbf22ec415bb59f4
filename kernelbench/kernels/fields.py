"""Declarations of a kernel's constructor arguments, one line each.

A field is a descriptor. It checks a value, keeps it on the kernel module, and reads it back.
"""

from collections.abc import Callable
from contextvars import ContextVar
from inspect import Parameter
from numbers import Integral
from typing import Any, Literal, TypeAlias, get_args

import gpytorch
import numpy as np
import torch
from gpytorch.constraints import Interval
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from kernelbench.kernels import starts
from kernelbench.kernels.roles import Role
from kernelbench.kernels.sample import Sample

Module: TypeAlias = gpytorch.Module
Domain = Literal["positive", "non-negative", "real"]

REQUIRED: Any = Parameter.empty
#: While GPyTorch evaluates a kernel, the dtype of its inputs. Hyperparameters are read in it.
input_dtype: ContextVar[torch.dtype | None] = ContextVar("input_dtype", default=None)
#: By role and ``per_column``.
_STARTS: dict[tuple[str, bool], Callable[[Sample], ArrayLike]] = {
    ("lengthscale", True): starts.column_lengthscales,
    ("lengthscale", False): starts.shared_lengthscale,
    ("period", True): starts.column_periods,
    ("period", False): starts.shared_period,
}


class Setting:
    """A constructor argument that is never learned, such as a polynomial's degree.

    Parameters
    ----------
    default : object, optional
        Without one the argument is required.
    valid : callable, optional
        Tells whether a value is allowed.
    expects : str, optional
        What is allowed, for the error message.
    keyword_only : bool, default False
        Whether the argument must be given by name.
    """

    def __init__(
        self,
        default: Any = REQUIRED,
        valid: Callable[[Any], bool] = lambda value: True,
        expects: str = "",
        *,
        keyword_only: bool = False,
    ) -> None:
        self.default, self.valid, self.expects = default, valid, expects
        self.keyword_only = keyword_only

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, kernel: Module | None, owner: type) -> Any:
        return self if kernel is None else self._read(kernel)

    def _read(self, kernel: Module) -> Any:
        """The value for use in the kernel's formula."""
        return kernel._settings[self.name]

    def _argument(self, kernel: Module) -> Any:
        """The constructor argument that would give the current value."""
        return self._read(kernel)

    def _store(self, kernel: Module, value: Any) -> None:
        if not self.valid(value):
            raise self._refusal(kernel, value)
        kernel._settings[self.name] = value.item() if isinstance(value, np.generic) else value

    def _refusal(self, kernel: Module, value: Any) -> ValueError:
        owner = type(kernel).__name__
        return ValueError(f"{owner}'s {self.name} must be {self.expects}, got {value!r}")


class Hyperparameter(Setting):
    """A number that a Gaussian process can learn. It reads as a tensor.

    The value is ``start * exp(raw)``, or ``start + max(|start|, 1) * raw`` if it may be negative,
    where ``raw`` is the torch parameter and begins at 0. So a given value is kept to the last bit,
    and an optimiser sees the same problem in any units. A constraint registered on ``raw`` takes
    the place of that rule.

    Parameters
    ----------
    default : float or callable, optional
        A callable receives the training data, as a ``Sample``, when the value is left unset. With
        no default, a lengthscale or a period comes from the data, and anything else is 1.
    domain : {"positive", "non-negative", "real"}, default "positive"
        A non-negative value of 0 stays 0.
    per_column : bool, default False
        Whether one value for each input column is allowed.
    role : {"shape", "amplitude", "weight", "lengthscale", "period", "frequency", "factor"}
        What it is for, which decides how it is learned.
    """

    def __init__(
        self,
        default: Any = None,
        domain: Domain = "positive",
        per_column: bool = False,
        *,
        role: Role = "shape",
    ) -> None:
        for name, given, kind in (("domain", domain, Domain), ("role", role, Role)):
            if given not in get_args(kind):
                raise ValueError(f"{name} must be one of {get_args(kind)}, got {given!r}")
        default = _STARTS.get((role, per_column), 1.0) if default is None else default
        expects = f"a finite {domain} number" + (", or one for each column" if per_column else "")
        super().__init__(None if callable(default) else default, expects=expects)
        self.from_data = default if callable(default) else None
        self.domain, self.per_column, self.role = domain, per_column, role

    def __set_name__(self, owner: type, name: str) -> None:
        self.name, self.raw_name, self.start_name = name, f"raw_{name}", f"start_{name}"

    def _read(self, kernel: Module) -> Any:
        raw = kernel._parameters.get(self.raw_name)
        if raw is None:
            return None
        start = kernel._buffers[self.start_name]
        raw = raw if raw.dtype == start.dtype else raw.to(start.dtype)
        if constraint := self._constraint(kernel):
            value = constraint.transform(raw)
        elif self.domain == "real":
            value = start + (raw if self.role == "factor" else start.abs().clamp_min(1) * raw)
        else:
            value = start * raw.exp()
        return value if (dtype := input_dtype.get()) is None else value.to(dtype)

    def _argument(self, kernel: Module) -> Any:
        value = self._read(kernel)
        return None if value is None else value.tolist()

    def _store(self, kernel: Module, value: Any) -> None:
        """An existing torch parameter is updated in place, since an optimiser may hold it."""
        if value is None and self.from_data:
            self._unset(kernel)
            return
        start = torch.from_numpy(self._checked(kernel, value))
        raw = torch.zeros(start.shape, device="cpu")
        if constraint := self._constraint(kernel):
            if not constraint.check(start.to(constraint.lower_bound)):
                raise ValueError(
                    f"{type(kernel).__name__}'s {self.name} must lie in {constraint}, got {value!r}"
                )
            raw = unconstrained(start, constraint)
        if (parameter := kernel._parameters.get(self.raw_name)) is None:
            learned = self.name not in kernel._fixed_hyperparameters()
            parameter = torch.nn.Parameter(raw.to(torch.get_default_dtype()), learned)
            kernel._parameters[self.raw_name] = parameter
        elif parameter.shape != raw.shape:
            parameter.grad = None
        parameter.data = raw.to(parameter)
        kernel._buffers[self.start_name] = start.to(parameter.device)

    def _unset(self, kernel: Module) -> None:
        kernel._parameters[self.raw_name] = kernel._buffers[self.start_name] = None

    def _checked(self, kernel: Module, value: Any) -> NDArray:
        try:
            numbers = np.array(value.tolist() if isinstance(value, Tensor) else value, np.float64)
        except (TypeError, ValueError):
            raise self._refusal(kernel, value) from None
        if numbers.ndim == 2 and len(numbers) == 1:  # As GPyTorch shapes its lengthscales.
            numbers = numbers[0]
        if numbers.shape == (1,) and not self.per_column:
            numbers = numbers.reshape(())
        allowed = {"positive": numbers > 0, "non-negative": numbers >= 0, "real": True}[self.domain]
        if numbers.ndim > self.per_column or not (np.isfinite(numbers) & allowed).all():
            raise self._refusal(kernel, value)
        return numbers

    def _constraint(self, kernel: Module) -> Interval | None:
        return kernel._constraints.get(f"{self.raw_name}_constraint")

    def _store_within_constraint(self, kernel: Module, value: Any) -> None:
        """For a value that the user did not choose to go with the constraint."""
        if constraint := self._constraint(kernel):
            value = moved_inside(torch.as_tensor(value, dtype=torch.float64), constraint)
        self._store(kernel, value)

    def _adapt(self, kernel: Module, sample: Sample) -> bool:
        """Take the value from the data if it is unset, and tell whether it was."""
        raw = kernel._parameters.get(self.raw_name)
        if raw is None and self.from_data:
            self._store_within_constraint(kernel, self.from_data(sample))
        elif raw.ndim and len(raw) not in (1, sample.x.shape[1]):
            raise ValueError(
                f"{type(kernel).__name__} has {len(raw)} values of {self.name}, "
                f"but is applied to {sample.x.shape[1]} columns"
            )
        return raw is None


class Alias(Setting):
    """Another way to give a hyperparameter: ``factor / target ** power``."""

    def __init__(self, target: Hyperparameter, factor: float, power: int) -> None:
        super().__init__(None, expects=target.expects)
        self.target, self.factor, self.power = target, factor, power

    def _read(self, kernel: Module) -> Any:
        value = self.target._read(kernel)
        return None if value is None else self.factor / value**self.power

    def _argument(self, kernel: Module) -> Any:
        """None unless the value was given this way. If it still holds, it is as it was given."""
        given = kernel._settings.get(self.name)
        if given is None or self._as_target(given) == self.target._argument(kernel):
            return given
        return self._read(kernel).tolist()

    def _store(self, kernel: Module, value: Any) -> None:
        if value is not None:
            try:
                value = self.target._checked(kernel, value).tolist()
            except ValueError:
                raise self._refusal(kernel, value) from None
            self.target._store(kernel, self._as_target(value))
        kernel._settings[self.name] = value

    def _as_target(self, value: Any) -> Any:
        return ((self.factor / np.asarray(value)) ** (1 / self.power)).tolist()


def is_positive_integer(value: Any) -> bool:
    return isinstance(value, Integral) and int(value) > 0


def moved_inside(values: Tensor, constraint: Interval) -> Tensor:
    """Values on or beyond a bound go a little way in, where a transform still has a gradient."""
    lower, upper = constraint.lower_bound.to(values), constraint.upper_bound.to(values)
    size = torch.minimum(upper - lower, torch.where(values <= lower, lower, upper).abs())
    margin = torch.where(size > 0, size, (upper - lower).clamp_max(1)) / 4
    values = torch.where(values <= lower, lower + margin, values)
    return torch.where(values >= upper, upper - margin, values)


def unconstrained(values: Tensor, constraint: Interval) -> Tensor:
    # On a bound the inverse is infinite, and beyond ±745 no transform can tell the difference.
    raw = constraint.inverse_transform(values.to(constraint.lower_bound.device))
    return raw.nan_to_num(posinf=745.0, neginf=-745.0)
