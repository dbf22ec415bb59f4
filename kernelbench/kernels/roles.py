"""What a hyperparameter is for, which is all that a solver needs to know about it."""

from dataclasses import dataclass
from typing import Literal

from numpy.typing import ArrayLike
from torch.nn import Parameter

#: amplitude     scales the whole kernel, in the squared units of the target
#: weight        scales one term of it
#: lengthscale   a distance, in the units of the inputs
#: period        the length of a cycle, in the units of the inputs
#: frequency     one over that
#: factor        a loading of either sign, which has no units
#: shape         anything else
Role = Literal["amplitude", "weight", "lengthscale", "period", "frequency", "factor", "shape"]


@dataclass(frozen=True)
class Learnable:
    """A torch parameter, with what an optimiser should know about it.

    Attributes
    ----------
    name : str
        The hyperparameter's, for messages.
    raw : Parameter
    role : str
        A kernel's ``Role``; or "noise", "noise shape" or "degrees" for a likelihood, "power" for a
        warp, or "inducing" for inducing rows.
    step : float or None
        A change of ``raw`` that matters. None if ``raw`` is in units that only the user knows.
    lower, upper : array-like
        Bounds on ``raw``.
    from_data : bool
        Whether the value was left unset, and so came from the data.
    has_prior : bool
        Whether the user put a prior on it.
    typical : array-like, optional
        For lengthscales from the data, the raw values that treat all columns alike; NaN for a
        column that never varies.
    """

    name: str
    raw: Parameter
    role: str
    step: float | None
    lower: ArrayLike
    upper: ArrayLike
    from_data: bool = False
    has_prior: bool = False
    typical: ArrayLike | None = None
