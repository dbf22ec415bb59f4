"""The exact solver of the SVM dual."""

from kernelbench.solvers.svm.machine import solve
from kernelbench.solvers.svm.problem import NotCertifiedError, Problem, Solution

__all__ = ["NotCertifiedError", "Problem", "Solution", "solve"]
