"""MKLRegressor and MKLClassifier: an SVM on a weighted sum of kernels, with the weights learned."""

import copy
from typing import Any

from kernelbench.kernels.banks import width_ladder
from kernelbench.kernels.expressions import as_kernel
from kernelbench.kernels.text_columns import share_columns
from kernelbench.linalg.gram import KernelGram
from kernelbench.models import validation
from kernelbench.models.svm.base import Classifier, Regressor, SupportVectorMachine
from kernelbench.models.svm.tasks import Task
from kernelbench.solvers.svm.bank import KernelBank
from kernelbench.solvers.svm.basis import Basis
from kernelbench.solvers.svm.batches import Machines
from kernelbench.solvers.svm.definite import is_semi_definite
from kernelbench.solvers.svm.mkl import learn_weights


class _MultipleKernels(SupportVectorMachine):
    kernel = None
    kernels: Any
    p: float
    normalize: bool
    tol: float

    def _solve(
        self, task: Task, machines: Machines, budget: float, splits: Any = None
    ) -> dict[str, Any]:
        p = validation.number("p", self.p, infinite=True)
        if p < 1:
            raise ValueError(f"p must be at least 1, got {self.p!r}")
        tolerance, sample = validation.number("tol", self.tol), task.sample
        given = width_ladder() if self.kernels is None else self.kernels
        if not isinstance(given, list | tuple) or not given:
            raise ValueError(f"kernels must be a list of at least one kernel, got {given!r}")
        kernels = [copy.deepcopy(validation.definite(as_kernel(k), "MKL")) for k in given]
        share_columns(kernels, sample)
        kernels = [kernel.adapted(sample) for kernel in kernels]
        for kernel in kernels:
            if not (kernel.is_known_definite or is_semi_definite(KernelGram(kernel, sample.x))):
                raise ValueError(f"{kernel!r} is not positive semi-definite, which MKL needs")
        bank = KernelBank(kernels, sample.x, sample.weights, self.normalize, budget)
        point, gap = learn_weights(machines, bank, p, tolerance)
        kernel = bank.kernel(point.weights, p)
        basis = Basis(kernel, sample.x, KernelGram(kernel, sample.x), bank.spare)
        own = {"weights_": point.weights, "duality_gap_": gap}
        return task.attributes(basis, machines, point.solution) | own


class MKLRegressor(_MultipleKernels, Regressor):
    """Support vector regression on Σ d_k k_k, with weights d ≥ 0 and ‖d‖_p = 1 learned.

    Parameters
    ----------
    kernels : list of kernels
        See ``kernels.one_per_column`` and ``kernels.width_ladder``, which is the default.
    p : float, default 2
        From 1, which selects few kernels, to ``inf``, which gives their plain sum.
    C, epsilon : float, optional
        As in ``SVR``.
    normalize : bool, default True
        Scale each kernel to unit variance in feature space on the training rows.
    tol : float, default 1e-4
        The joint relative duality gap at which to stop.
    memory_mb : float, default 2000
        The most memory that kernel values may take, however many kernels there are.

    Attributes
    ----------
    weights_ : ndarray of shape (n_kernels,)
    kernel_ : WeightedSum
        With the normalisation built in, ready for any other model.
    duality_gap_ : float
        The joint relative gap. The other attributes are those of ``SVR``.
    """

    def __init__(
        self,
        kernels: Any = None,
        p: float = 2.0,
        C: float | None = None,
        epsilon: float | None = None,
        normalize: bool = True,
        tol: float = 1e-4,
        *,
        memory_mb: float = 2000,
    ) -> None:
        self.kernels = kernels
        self.p = p
        self.C = C
        self.epsilon = epsilon
        self.normalize = normalize
        self.tol = tol
        self.memory_mb = memory_mb


class MKLClassifier(_MultipleKernels, Classifier):
    """Support vector classification on Σ d_k k_k; all pairs of classes share the weights.

    Parameters
    ----------
    kernels, p, normalize, tol, memory_mb
        As in ``MKLRegressor``.
    C, class_weight
        As in ``SVC``.

    Attributes
    ----------
    weights_, kernel_, duality_gap_
        As in ``MKLRegressor``. The other attributes are those of ``SVC``.

    Examples
    --------
    >>> from kernelbench.kernels import Linear
    >>> model = MKLClassifier([Linear(columns=0), Linear(columns=1)], p=1, C=100, normalize=False)
    >>> model.fit([[1, 2], [-1, -2]], [1, -1]).weights_
    array([0., 1.])
    """

    def __init__(
        self,
        kernels: Any = None,
        p: float = 2.0,
        C: float = 1.0,
        normalize: bool = True,
        tol: float = 1e-4,
        *,
        class_weight: Any = None,
        memory_mb: float = 2000,
    ) -> None:
        self.kernels = kernels
        self.p = p
        self.C = C
        self.normalize = normalize
        self.tol = tol
        self.class_weight = class_weight
        self.memory_mb = memory_mb
