"""A GPyTorch kernel whose arguments are declared, and which is a scikit-learn parameter too."""

import copy
import inspect
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self, TypedDict

import gpytorch
import numpy as np
from gpytorch.constraints import Interval
from gpytorch.priors import Prior
from torch import Tensor

from kernelbench.kernels.columns import are_names, as_columns
from kernelbench.kernels.copying import quick_copy
from kernelbench.kernels.fields import Alias, Hyperparameter, Module, Setting
from kernelbench.kernels.registry import name_of


class Common(TypedDict, total=False):
    """The keywords that every kernel takes."""

    columns: int | str | slice | Sequence[int] | Sequence[str] | None
    fixed: str | Sequence[str]
    active_dims: Sequence[int] | None


class _Columns(Setting):
    def _store(self, kernel: Module, value: Any) -> None:
        kernel._settings[self.name] = columns = as_columns(value)
        kernel.positions = None if are_names(columns) else columns


class _Fixed(Setting):
    def _store(self, kernel: Module, value: Any) -> None:
        kernel._settings[self.name] = (value,) if isinstance(value, str) else tuple(value)
        held = kernel._fixed_hyperparameters()
        for name, field in kernel._hyperparameters.items():
            if (raw := kernel._parameters.get(field.raw_name)) is not None:
                raw.requires_grad_(name not in held)


@dataclass(frozen=True)
class ByName:
    """What a prior applies to. GPyTorch's own closure for this cannot be pickled or saved."""

    name: str

    def __call__(self, module: Module) -> Tensor:
        return getattr(module, self.name)

    def assign(self, module: Module, value: Tensor) -> None:
        module.initialize(**{self.name: value})


class Declared(gpytorch.kernels.Kernel):
    """Builds a constructor, ``get_params``, ``set_params`` and a repr from a class's fields."""

    columns = _Columns(None, keyword_only=True)
    fixed = _Fixed((), keyword_only=True)

    #: ``columns``, with any names turned into positions by the data.
    positions: Any
    registry_name: ClassVar[str]
    _fields: ClassVar[dict[str, Setting]] = {"columns": columns, "fixed": fixed}
    _hyperparameters: ClassVar[dict[str, Hyperparameter]]
    _aliases: ClassVar[dict[str, Alias]]
    _signature: ClassVar[inspect.Signature]
    _gamma_is_scale = False

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        own = {name: field for name, field in vars(cls).items() if isinstance(field, Setting)}
        # A class's own fields come first, so they are the positional arguments.
        cls._fields = own | {name: f for name, f in cls._fields.items() if name not in own}
        fields = cls._fields.items()
        cls._hyperparameters = {name: f for name, f in fields if isinstance(f, Hyperparameter)}
        cls._aliases = {name: f for name, f in fields if isinstance(f, Alias)}
        cls._signature = _signature(cls._fields.values())
        if not has_own_constructor(cls):
            cls.__init__ = _constructor(cls)  # type: ignore[method-assign]

    def __init__(self, *values: Any, **named: Any) -> None:
        super().__init__()
        try:
            arguments = self._signature.bind(*values, **named).arguments
        except TypeError as error:
            accepted = ", ".join(self._fields)
            raise TypeError(f"{type(self).__name__} {error}; it takes {accepted}") from None
        if (active_dims := arguments.pop("active_dims", None)) is not None:
            if arguments.get("columns") is not None:
                raise ValueError("active_dims is GPyTorch's word for columns; give only one")
            arguments["columns"] = np.asarray(active_dims)
        self._settings: dict[str, Any] = {}
        defaults = {name: field.default for name, field in self._fields.items()}
        self._assign(defaults | arguments)

    def _assign(self, values: dict[str, Any]) -> None:
        """Store values in place. Settings go first, since hyperparameters may depend on them."""
        values = dict(values)
        for name, alias in self._aliases.items():
            if values.keys() & {name, alias.target.name}:
                target = values.setdefault(alias.target.name, None)
                if values.setdefault(name, None) is not None:
                    if target is not None:
                        owner = type(self).__name__
                        raise ValueError(
                            f"Give {owner} either {alias.target.name} or {name}, not both"
                        )
                    del values[alias.target.name]
        if "gamma" in values:
            self._gamma_is_scale = isinstance(values["gamma"], str) and values["gamma"] == "scale"
            if self._gamma_is_scale:  # It stays unset until the data give it.
                gamma: Any = self._fields["gamma"]
                getattr(gamma, "target", gamma)._unset(self)
                self._settings["gamma"] = None
                del values["gamma"]
        for name in sorted(values, key=lambda n: n in self._hyperparameters or n in self._aliases):
            self._fields[name]._store(self, values[name])

    def __setattr__(self, name: str, value: Any) -> None:
        if name in self._hyperparameters or name in self._aliases:
            # As in GPyTorch, one number stands for every column, so the parameter keeps its shape.
            current = getattr(self, name)
            if current is not None and value is not None and np.size(_numbers(value)) == 1:
                value = np.full(current.shape, np.ravel(_numbers(value))[0])
            self._assign({name: value})
        elif name in self._fields:
            self.set_params(**{name: value})
        elif name == "active_dims" and value is not None:
            self.columns = np.asarray(value)
        else:
            super().__setattr__(name, value)

    def _fixed_hyperparameters(self) -> set[str]:
        targets = {name: name for name in self._hyperparameters}
        targets |= {name: alias.target.name for name, alias in self._aliases.items()}
        if unknown := [name for name in self.fixed if name not in targets]:
            raise ValueError(
                f"fixed names {unknown[0]!r}, but {type(self).__name__}'s "
                f"hyperparameters are {list(targets)}"
            )
        return {targets[name] for name in self.fixed}

    def _unset_hyperparameters(self) -> list[str]:
        fields = self._hyperparameters.items()
        return [name for name, field in fields if self._parameters.get(field.raw_name) is None]

    @property
    def _awaits_gamma(self) -> bool:
        """Whether gamma was given as "scale", and the data have yet to set it."""
        return self._gamma_is_scale and bool(self._unset_hyperparameters())

    # GPyTorch's priors, constraints and state dictionaries.

    def with_prior(self, name: str, prior: Prior) -> Self:
        """Copy the kernel, and put a prior on one of its hyperparameters.

        Parameters
        ----------
        name : str
            The hyperparameter, such as "lengthscale".
        prior : gpytorch.priors.Prior
            In your units.

        Returns
        -------
        Kernel
        """
        kernel = copy.deepcopy(self)
        kernel.register_prior(f"{name}_prior", prior, name)
        return kernel

    def register_prior(
        self, name: str, prior: Prior, param_or_closure: Any, setting_closure: Any = None
    ) -> None:
        super().register_prior(name, prior, param_or_closure, setting_closure)
        if isinstance(param_or_closure, str):
            target = ByName(param_or_closure)
            self._priors[name] = prior, target, target.assign

    def register_constraint(
        self, param_name: str, constraint: Interval, replace: bool = True
    ) -> None:
        field = next((f for f in self._hyperparameters.values() if f.raw_name == param_name), None)
        if field is None:
            super().register_constraint(param_name, constraint, replace)
            return
        value, current = field._argument(self), field._constraint(self)
        if constraint.initial_value is not None:
            initial = constraint.transform(constraint.initial_value).numpy(force=True)
            value = np.broadcast_to(initial, np.broadcast_shapes(np.shape(value), initial.shape))
        if current is not None and not replace:
            constraint = constraint.intersect(current)
        self.add_module(f"{param_name}_constraint", constraint)
        self._constraints[f"{param_name}_constraint"] = constraint
        if value is not None:
            field._store_within_constraint(self, value)

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *rest: Any) -> None:
        """First make room for values that are unset here, or that have another shape."""
        for field in self._hyperparameters.values():
            start = state_dict.get(prefix + field.start_name)
            raw = self._parameters.get(field.raw_name)
            if start is not None and (raw is None or raw.shape != start.shape):
                field._store_within_constraint(self, start)
                self._parameters[field.raw_name].data = state_dict[prefix + field.raw_name].clone()
        super()._load_from_state_dict(state_dict, prefix, *rest)

    # scikit-learn's parameter protocol.

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Give the constructor arguments for the current values.

        Parameters
        ----------
        deep : bool, default True
            Whether to include those of the kernels inside this one, as in ``k1__gamma``.

        Returns
        -------
        dict
            Hyperparameters are plain numbers and lists, or None if unset.
        """
        params = {name: field._argument(self) for name, field in self._fields.items()}
        for name, alias in self._aliases.items():
            if params[name] is not None:
                params[alias.target.name] = None
        if self._awaits_gamma:
            params["gamma"] = "scale"
        if deep:
            for prefix, part in self._named_parts().items():
                params |= {f"{prefix}__{name}": value for name, value in part.get_params().items()}
        return params

    def set_params(self, **changes: Any) -> Self:
        """Change constructor arguments in place. If one is refused, none is changed.

        Parameters
        ----------
        **changes
            As in ``get_params``; ``k1__gamma`` reaches into a combination.

        Returns
        -------
        self
        """
        self.with_params(**changes)  # Any error is raised here, before we are touched.
        self._change(changes)
        return self

    def with_params(self, **changes: Any) -> Self:
        """Copy the kernel, with some constructor arguments changed.

        Parameters
        ----------
        **changes
            As in ``set_params``.

        Returns
        -------
        Kernel
        """
        kernel = copy.deepcopy(self)
        kernel._change(changes)
        return kernel

    def _change(self, changes: dict[str, Any]) -> None:
        own = {name: value for name, value in changes.items() if "__" not in name}
        if unknown := [name for name in own if name not in self._fields]:
            raise ValueError(
                f"{self!r} has no parameter {unknown[0]!r}; it has {list(self._fields)}"
            )
        self._assign(own)
        parts, nested = self._named_parts(), defaultdict[str, dict[str, Any]](dict)
        for key in changes.keys() - own.keys():
            prefix, _, name = key.partition("__")
            if prefix not in parts:
                raise ValueError(f"{self!r} has no part {prefix!r}; it has {list(parts)}")
            nested[prefix][name] = changes[key]
        for prefix, values in nested.items():
            parts[prefix]._change(values)

    def _named_parts(self) -> dict[str, Any]:
        return {}

    def __sklearn_clone__(self) -> Self:
        return copy.deepcopy(self)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return quick_copy(self, memo)

    def __repr__(self) -> str:
        arguments = ", ".join(
            f"{name}={value!r}"
            for name, value in self.get_params(deep=False).items()
            if not _is_default(value, self._fields[name].default)
        )
        return f"{name_of(type(self))}({arguments})"


def has_own_constructor(kind: Any) -> bool:
    """Whether a user wrote the class's ``__init__``, which may then take other arguments."""
    return kind.__init__ is not Declared.__init__ and not hasattr(kind.__init__, "__signature__")


def _is_default(value: Any, default: Any) -> bool:
    return value is default or (not hasattr(value, "shape") and value == default)


def _numbers(value: Any) -> Any:
    return value.tolist() if isinstance(value, Tensor) else value


def _signature(fields: Iterable[Setting]) -> inspect.Signature:
    argument = inspect.Parameter
    kinds = {False: argument.POSITIONAL_OR_KEYWORD, True: argument.KEYWORD_ONLY}
    parameters = [argument(f.name, kinds[f.keyword_only], default=f.default) for f in fields]
    parameters.append(argument("active_dims", argument.KEYWORD_ONLY, default=None))
    return inspect.Signature(sorted(parameters, key=lambda parameter: parameter.kind))


def _constructor(kind: Any) -> Callable[..., None]:
    """An ``__init__`` that shows the class's fields to ``help`` and ``inspect``."""

    def __init__(self: Declared, *values: Any, **named: Any) -> None:
        super(kind, self).__init__(*values, **named)

    own = inspect.Parameter("self", inspect.Parameter.POSITIONAL_OR_KEYWORD)
    signature = kind._signature.replace(parameters=[own, *kind._signature.parameters.values()])
    __init__.__signature__ = signature  # type: ignore[attr-defined]
    __init__.__qualname__ = f"{kind.__qualname__}.__init__"
    return __init__
