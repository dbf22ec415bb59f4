"""Declarations of a kernel's constructor arguments, one line each."""

from collections.abc import Callable
from inspect import Parameter
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from kernelbench.kernels.sample import Sample

if TYPE_CHECKING:
    from kernelbench.kernels.base import Kernel

REQUIRED = Parameter.empty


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
    """

    def __init__(
        self,
        default: Any = REQUIRED,
        valid: Callable[[Any], bool] = lambda value: True,
        expects: str = "",
    ) -> None:
        self.default, self.valid, self.expects = default, valid, expects

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, kernel: "Kernel | None", owner: type) -> Any:
        return self if kernel is None else self.read(kernel)

    def __set__(self, kernel: "Kernel", value: Any) -> None:
        kernel.set_params(**{self.name: value})

    def read(self, kernel: "Kernel") -> Any:
        """The value for use in the kernel's formula."""
        return kernel._arguments[self.name]

    def argument(self, kernel: "Kernel") -> Any:
        """The constructor argument that would give the current value."""
        return kernel._arguments[self.name]

    def store(self, kernel: "Kernel", value: Any) -> None:
        if not self.valid(value):
            raise self.refusal(kernel, value)
        kernel._arguments[self.name] = value.item() if isinstance(value, np.generic) else value

    def refusal(self, kernel: "Kernel", value: Any) -> ValueError:
        owner = type(kernel).__name__
        return ValueError(f"{owner}'s {self.name} must be {self.expects}, got {value!r}")


class Hyperparameter(Setting):
    """A number that a Gaussian process can learn; reads as a float64 tensor.

    The value is ``start * exp(raw)``, or ``start + max(|start|, 1) * raw`` if it may be negative,
    where ``raw`` is the torch parameter and begins at 0. So a given value is kept to the last bit,
    and an optimiser sees the same problem in any units.

    Parameters
    ----------
    default : float or callable
        A callable receives the training data, as a ``Sample``, when the value is left unset.
    domain : {"positive", "non-negative", "real"}
        A non-negative value of 0 stays 0.
    per_column : bool
        Whether one value for each input column is allowed.
    """

    def __init__(
        self,
        default: Any = 1.0,
        domain: Literal["positive", "non-negative", "real"] = "positive",
        per_column: bool = False,
    ) -> None:
        expects = f"a finite {domain} number" + (", or one for each column" if per_column else "")
        super().__init__(None if callable(default) else default, expects=expects)
        self.from_data: Callable[[Sample], ArrayLike] | None = (
            default if callable(default) else None
        )
        self.domain, self.per_column = domain, per_column

    def read(self, kernel: "Kernel") -> Tensor | None:
        raw = kernel._parameters.get(f"raw_{self.name}")
        if raw is None:
            return None
        start = kernel._buffers[f"start_{self.name}"]
        return (
            start + start.abs().clamp_min(1) * raw if self.domain == "real" else start * raw.exp()
        )

    def argument(self, kernel: "Kernel") -> Any:
        value = self.read(kernel)
        return None if value is None else value.tolist()

    def store(self, kernel: "Kernel", value: Any) -> None:
        if value is None and self.from_data:
            return
        start = torch.from_numpy(self.checked(kernel, value))
        kernel.register_buffer(f"start_{self.name}", start)
        learned = self.name not in kernel._fixed_hyperparameters()
        raw = torch.nn.Parameter(torch.zeros_like(start), requires_grad=learned)
        kernel.register_parameter(f"raw_{self.name}", raw)

    def checked(self, kernel: "Kernel", value: Any) -> NDArray:
        try:
            numbers = np.array(value.tolist() if isinstance(value, Tensor) else value, np.float64)
        except (TypeError, ValueError):
            raise self.refusal(kernel, value) from None
        allowed = {"positive": numbers > 0, "non-negative": numbers >= 0, "real": True}[self.domain]
        if numbers.ndim > self.per_column or not (np.isfinite(numbers) & allowed).all():
            raise self.refusal(kernel, value)
        return numbers

    def adapt(self, kernel: "Kernel", sample: Sample) -> None:
        """Take the value from the data if it is unset, and check that it suits them."""
        value = self.read(kernel)
        if value is None and self.from_data:
            self.store(kernel, self.from_data(sample))
        elif value is not None and value.ndim and len(value) not in (1, sample.x.shape[1]):
            raise ValueError(
                f"{type(kernel).__name__} has {len(value)} values of {self.name}, "
                f"but is applied to {sample.x.shape[1]} columns"
            )


class Spelling(Setting):
    """Another way to give a hyperparameter: ``factor / target ** power``."""

    def __init__(self, target: Hyperparameter, factor: float, power: int) -> None:
        super().__init__(None, expects=target.expects)
        self.target, self.factor, self.power = target, factor, power

    def read(self, kernel: "Kernel") -> Tensor | None:
        value = self.target.read(kernel)
        return None if value is None else self.factor / value**self.power

    def argument(self, kernel: "Kernel") -> Any:
        given = kernel._arguments.get(self.name)
        if given is None or not kernel._parameters[f"raw_{self.target.name}"].any():
            return given
        return getattr(kernel, self.name).tolist()

    def store(self, kernel: "Kernel", value: Any) -> None:
        if value is None:
            return
        if self.target.read(kernel) is not None:
            owner = type(kernel).__name__
            raise ValueError(f"Give {owner} either {self.target.name} or {self.name}, not both")
        try:
            numbers = self.target.checked(kernel, value)
        except ValueError:
            raise self.refusal(kernel, value) from None
        kernel._arguments[self.name] = numbers.tolist()
        self.target.store(kernel, (self.factor / numbers) ** (1 / self.power))
