"""Training rows, with what several models need of them."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from kernelbench.models.folds import FoldPolicy, Split
from kernelbench.models.tables.dataset import Dataset
from kernelbench.models.tables.encoding import TableEncoder
from kernelbench.models.tables.members import EncodedRows, Member
from kernelbench.models.tables.scaling import Scaling

# Limits on rows, which keep a fit to a large table to minutes.
CHOOSING_ROWS = 500  # For comparing candidates.
TUNING_ROWS = 1500  # For learning or tuning hyperparameters.
SVM_ROWS = 40_000  # For an SVM's last fit.
MKL_ROWS = 3000  # For learning the kernels' weights.
EXACT_ROWS = 8000  # Beyond these a GP is sparse.
#: Classes and Student's noise take dozens of factorisations where Gaussian noise takes one.
EXACT_ROWS_WITH_SITES = 3000
INDUCING_ROWS = 500

INNER_FOLDS = 3


def gp_limits(n_rows: int, has_sites: bool) -> dict[str, Any]:
    """A Gaussian process's ``tune_rows`` and ``inducing``."""
    is_large = n_rows > (EXACT_ROWS_WITH_SITES if has_sites else EXACT_ROWS)
    return {
        "tune_rows": EXACT_ROWS if is_large and not has_sites else TUNING_ROWS,
        "inducing": INDUCING_ROWS if is_large else None,
    }


class Training:
    """The rows of one fit, encoded and scaled once for all the models that are fitted on them.

    Lazy parts are not cached properties, whose lock in Python 3.11 makes folds take turns.
    """

    def __init__(self, data: Dataset, seed: int) -> None:
        self.data, self.y, self.policy, self.seed = data, data.y, data.policy, seed
        self.classification = data.classification
        self._rows: EncodedRows | None = None
        self._forms: list[tuple[Scaling, NDArray]] = []
        #: For an SVM's boundary.
        self.class_weight: Any = None
        #: The default GP, which two models use, and the seconds that it took.
        self.gp: tuple[list[Member], float] | None = None

    @property
    def rows(self) -> EncodedRows:
        X = self.data.X
        self._rows = self._rows or EncodedRows(TableEncoder(self.data.molecules).fit(X), X)
        return self._rows

    @property
    def forms(self) -> list[tuple[Scaling, NDArray]]:
        """The standardised inputs; and, if that changes any, the same after a power transform."""
        if not self._forms:
            both = (Scaling.fit(self.rows.encoder, self.rows.values, p) for p in (False, True))
            useful = [each for each in both if not each.powers or len(each.powers.columns)]
            self._forms = [(scaling, self.rows.in_form(scaling)) for scaling in useful]
        return self._forms

    def some(self, count: int) -> NDArray:
        """At most ``count`` rows: the latest if time matters, or else a random sample.

        Each class has a few rows among them, however rare it is.
        """
        order = np.random.default_rng(self.seed).permutation(len(self.y))
        if self.policy.ordered:
            order = np.argsort(self.policy.groups, kind="stable")[::-1]
        chosen = [order[:count]]
        if (classes := self.policy.classes) is not None:
            chosen += [order[classes[order] == each][:10] for each in np.unique(classes)]
        return np.unique(np.concatenate(chosen))

    def inner(self, rows: NDArray, count: int = INNER_FOLDS) -> list[Split]:
        """Folds of some rows by the policy; or of single rows, if it leaves none to learn from."""
        policy, singly = self.policy.of(rows), np.arange(len(rows))
        for each in (
            policy,
            FoldPolicy(singly, policy.ordered, policy.classes),
            FoldPolicy(singly, False, policy.classes),
        ):
            if each.most_folds < 2:
                continue
            splits = each.folds(min(count, each.most_folds), self.seed)
            if (classes := policy.classes) is not None:
                splits = [split for split in splits if np.ptp(classes[split[0]])]
            if splits:
                return splits
        raise ValueError(f"{len(rows)} rows are too few to tune a model on")
