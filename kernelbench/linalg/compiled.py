"""How loops are compiled: once for each installation, and free of the interpreter lock.

NumPy's products would wake a second thread pool, its fancy indexing is several times slower, and on
a small problem its calls cost more than their arithmetic.
"""

from collections.abc import Callable
from typing import Any

import numba

#: All of fastmath, which lets sums vectorise, except its promise that there are no infinities.
_FAST = {"contract", "reassoc", "nsz", "arcp"}

compiled: Callable[[Any], Any] = numba.njit(
    cache=True, nogil=True, error_model="numpy", fastmath=_FAST
)
#: For arithmetic whose order matters, such as a difference that must come out as exactly 0.
compiled_as_written: Callable[[Any], Any] = numba.njit(cache=True, nogil=True, error_model="numpy")
