"""How loops are compiled: once for each installation, and free of the interpreter lock.

NumPy's products would wake a second thread pool, its fancy indexing is several times slower, and on
a small problem its calls cost more than their arithmetic.
"""

import warnings
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from numba.core import cgutils
from numba.extending import intrinsic, overload, register_jitable
from numpy.typing import NDArray

#: All of fastmath, which lets sums vectorise, except its promise that there are no infinities.
_FAST = {"contract", "reassoc", "nsz", "arcp"}


def _can_cache() -> bool:
    try:
        numba.njit(cache=True)(_can_cache)
    except RuntimeError:
        warnings.warn(
            "Neither kernelbench's folder nor your home can be written to, so its loops are "
            "compiled anew in each process. Set NUMBA_CACHE_DIR to a folder of yours to keep them.",
            stacklevel=2,
        )
        return False
    return True


_OPTIONS: Any = {
    "cache": _can_cache(),
    "nogil": True,
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
}

#: One such loop is inlined where another calls it. Otherwise each caller brings its own copy, which
#: sums in its own order, and the last bits of a result depend on which copy was loaded first.
compiled: Callable[[Any], Any] = numba.njit(**_OPTIONS, fastmath=_FAST, forceinline=True)
#: For arithmetic whose order matters, such as a difference that must come out as exactly 0.
compiled_as_written: Callable[[Any], Any] = numba.njit(**_OPTIONS, fastmath=False)
#: The same, for a function that only compiled code calls. It compiles in half the time.
compiled_part: Callable[[Any], Any] = register_jitable(error_model="numpy", fastmath=False)
#: For part of a loop that is so short that a call would show.
inlined: Callable[[Any], Any] = register_jitable(
    error_model="numpy", fastmath=_FAST, forceinline=True
)

#: The longest side of a ``scratch`` matrix that is on the stack.
LONGEST_KNOWN_SIDE = 8


def scratch(is_known: tuple, height: int, width: int) -> NDArray:
    """An empty matrix. Unless the tuple is empty it is on the stack, and so can be in registers."""
    return np.empty((height, width))


@intrinsic
def _on_stack(_: Any) -> tuple:
    def generate(context: Any, builder: Any, *_: Any) -> Any:
        entry = context.get_value_type(numba.float64)
        return cgutils.alloca_once(builder, entry, LONGEST_KNOWN_SIDE**2)

    return numba.types.CPointer(numba.float64)(), generate


@overload(scratch, inline="always")
def _compile_scratch(is_known, height, width):  # type: ignore[no-untyped-def]  # noqa: ANN001, ANN202
    if len(is_known):
        return lambda is_known, height, width: numba.carray(_on_stack(), (height, width))
    return lambda is_known, height, width: np.empty((height, width))
