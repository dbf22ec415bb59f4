"""The exact solver of the SVM dual."""

from kernelbench.solvers.svm.problem import NotCertifiedError, Problem, Solution
from kernelbench.solvers.svm.rounds import solve

__all__ = ["NotCertifiedError", "Problem", "Solution", "solve"]
