"""From what a user passes as a kernel, text included, to a ``Kernel``."""

import ast
import difflib
import math
import operator
from collections.abc import Callable
from typing import Any

import gpytorch

from kernelbench.kernels.adapters import from_function, from_gpytorch
from kernelbench.kernels.base import Kernel
from kernelbench.kernels.registry import names, registered

_OPERATORS: dict[type[ast.AST], Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Pow: math.pow,
    ast.USub: operator.neg,
}


def parse(text: str) -> Kernel:
    """Build a kernel from an expression. No code in it is run.

    Parameters
    ----------
    text : str
        Registered names, with arguments as in Python, joined by ``+`` and ``*``.

    Returns
    -------
    Kernel

    Examples
    --------
    >>> parse("2.0 * rbf(gamma=0.5) + linear")
    2.0 * rbf(gamma=0.5) + linear()
    """
    try:
        kernel = _evaluate(ast.parse(text.strip(), mode="eval").body)
    except (SyntaxError, TypeError, ArithmeticError, RecursionError) as error:
        reason = error.msg if isinstance(error, SyntaxError) else error
        raise ValueError(f"Cannot read the kernel {text!r}: {reason}") from None
    if not isinstance(kernel, Kernel):
        raise ValueError(f"{text!r} is not a kernel; the kernels are {', '.join(names())}")
    return kernel


def as_kernel(kernel: Any) -> Kernel:
    """Interpret a ``kernel=`` argument.

    Parameters
    ----------
    kernel : Kernel, str, GPyTorch kernel or callable
        A callable is a function ``f(X, Y)`` that returns the matrix of all pairs of rows.

    Returns
    -------
    Kernel
        The same object, if it was a ``Kernel`` already.
    """
    if isinstance(kernel, Kernel):
        return kernel
    if isinstance(kernel, str):
        return parse(kernel)
    if isinstance(kernel, gpytorch.kernels.Kernel):
        return from_gpytorch(kernel)
    if isinstance(kernel, type):
        raise TypeError(f"kernel is a class; write {kernel.__name__}() to make an instance")
    if type(kernel).__module__.startswith("sklearn.gaussian_process"):
        raise TypeError(f"{kernel!r} is scikit-learn's; use its twin in kernelbench.kernels")
    if callable(kernel):
        return from_function(kernel)
    raise TypeError(f"kernel must be a kernel, its text or a function f(X, Y), got {kernel!r}")


def _evaluate(node: ast.expr) -> Any:
    match node:
        case ast.Constant(value):
            return value
        case ast.Name("inf"):
            return math.inf
        case ast.Name(name):
            return _build(name)
        case ast.Call(ast.Name("slice"), bounds, []):
            return slice(*map(_evaluate, bounds))
        case ast.Call(ast.Name(name), values, keywords):
            named = {str(keyword.arg): _evaluate(keyword.value) for keyword in keywords}
            return _build(name, *map(_evaluate, values), **named)
        case ast.List(items) | ast.Tuple(items):
            return [_evaluate(item) for item in items]
        case ast.UnaryOp(op, operand) if type(op) in _OPERATORS:
            return _apply(op, operand)
        case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
            return _apply(op, left, right)
    raise TypeError(f"{ast.unparse(node)} is not allowed in a kernel expression")


def _apply(op: ast.AST, *nodes: ast.expr) -> Any:
    operands = [_evaluate(node) for node in nodes]
    if not all(isinstance(operand, Kernel | int | float) for operand in operands):
        raise TypeError("arithmetic is for numbers and kernels only")
    return _OPERATORS[type(op)](*operands)


def _build(name: str, /, *values: Any, **named: Any) -> Kernel:
    if (kind := registered(name)) is None:
        close = difflib.get_close_matches(name.lower(), names(), n=1, cutoff=0.55)
        hint = f" Did you mean {close[0]!r}?" if close else ""
        raise ValueError(f"Unknown kernel {name!r}.{hint} The kernels are {', '.join(names())}")
    return as_kernel(kind(*values, **named))
