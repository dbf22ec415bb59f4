"""Whether a Kalman filter is exact for a kernel on some rows, and quicker than dense algebra."""

from torch import Tensor

from kernelbench.kernels.base import Kernel
from kernelbench.kernels.markov import Form
from kernelbench.linalg.rows import Rows
from kernelbench.solvers.gp.state_space.system import origin_of, sizes_of, time_columns

#: On fewer, a whole fit takes less time than loading the compiled filter does.
_FEWEST_ROWS = 500


def quicker_form(kernel: Kernel, x: Rows) -> Form:
    """The kernel's state-space form, if that is the one to use."""
    n = len(x)
    if n < _FEWEST_ROWS or not (isinstance(x, Tensor) and x.is_cpu):
        return None
    form = kernel.state_space(list(range(x.shape[1])))
    if not form or len(columns := time_columns(form)) > 1:
        return None
    if (origin := origin_of(form)) > -float("inf") and x[:, min(columns)].min() < origin:
        return None
    # Nanoseconds a row for the likelihood and its gradient, each to within a factor of two.
    states, moving, width = sizes_of(form)
    by_filter, by_matrix = 300 + states * (states / 2 + 3 * moving * width), 10 * n + n * n / 60
    return form if by_filter < by_matrix else None
