"""Kernel classes by name."""

from collections.abc import Callable
from typing import Any, TypeVar

import gpytorch

KernelType = TypeVar("KernelType", bound=type[gpytorch.kernels.Kernel])

_KERNELS: dict[str, type[gpytorch.kernels.Kernel]] = {}


def register(name: str) -> Callable[[KernelType], KernelType]:
    """Make a kernel class available by name, wherever text is accepted and in saved models.

    Parameters
    ----------
    name : str
        A Python identifier that no other class has taken.

    Returns
    -------
    callable
        A class decorator.
    """
    if not isinstance(name, str) or not name.isidentifier():
        raise ValueError(f'Write @register("name") with a Python identifier, got {name!r}')

    def decorate(kind: KernelType) -> KernelType:
        if not (isinstance(kind, type) and issubclass(kind, gpytorch.kernels.Kernel)):
            raise TypeError(f"Only a kernel class can be registered, got {kind!r}")
        # Running a notebook cell again redefines the same class, which is no conflict.
        taken = _KERNELS.get(name, kind)
        if (taken.__module__, taken.__qualname__) != (kind.__module__, kind.__qualname__):
            raise ValueError(f"The kernel name {name!r} already belongs to {taken.__qualname__}")
        _KERNELS[name] = kind
        kind.registry_name = name
        return kind

    return decorate


def names() -> list[str]:
    """List the registered kernels.

    Returns
    -------
    list of str
        Their names, sorted.
    """
    return sorted(_KERNELS)


def registered(name: str) -> Any:
    """The class that has this name, or None."""
    return _KERNELS.get(name)


def name_of(kind: type) -> str:
    """A class's registered name or, if it has none of its own, its name in Python."""
    return vars(kind).get("registry_name", kind.__name__)
