"""How loops are compiled: once for each installation, and free of the interpreter lock.

NumPy's products would wake a second thread pool, its fancy indexing is several times slower, and on
a small problem its calls cost more than their arithmetic.
"""

from collections.abc import Callable
from typing import Any

import numba
from numba.extending import register_jitable

#: All of fastmath, which lets sums vectorise, except its promise that there are no infinities.
_FAST = {"contract", "reassoc", "nsz", "arcp"}

_OPTIONS: Any = {"cache": True, "nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}

compiled: Callable[[Any], Any] = numba.njit(**_OPTIONS, fastmath=_FAST)
#: For arithmetic whose order matters, such as a difference that must come out as exactly 0.
compiled_as_written: Callable[[Any], Any] = numba.njit(**_OPTIONS, fastmath=False)
#: The same, for a function that only compiled code calls. It compiles in half the time.
compiled_part: Callable[[Any], Any] = register_jitable(error_model="numpy", fastmath=False)
