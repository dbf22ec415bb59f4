import warnings

import pytest
from sklearn.utils.estimator_checks import check_estimator

import kernelbench as kb

ESTIMATORS = [
    kb.SVC(),
    kb.SVR(),
    kb.SVC("linear"),
    kb.SVC(probability=True),
    kb.SVR(quantile=0.6),
    kb.NuSVC(nu=0.2),
    kb.NuSVR(),
    kb.OneClassSVM(),
    # Each is fitted a hundred times, and the interface is the same on a small grid.
    kb.SVCCV(["rbf"], Cs=[1, 10]),
    kb.SVCCV(["rbf"], Cs=[1, 10], probability=True),
    kb.SVRCV(["rbf"], Cs=[1, 10], epsilons=[0.1]),
    kb.GPRegressor(),
    kb.GPRegressor(likelihood="varying", hyperparameters="mode"),
    kb.GPRegressor(likelihood="student", hyperparameters="mode"),
    kb.GPClassifier(hyperparameters="mode"),
    kb.AutoRegressor("linear"),
    kb.AutoClassifier("linear"),
    kb.MKLRegressor(["rbf", "linear"]),
    kb.MKLClassifier(["rbf", "linear"]),
]


@pytest.mark.parametrize("estimator", ESTIMATORS, ids=repr)
def test_scikit_learn_checks_pass_without_exemptions(estimator):
    with warnings.catch_warnings(action="ignore"):
        results = check_estimator(estimator, on_fail=None)
    failures = {r["check_name"]: r["exception"] for r in results if r["status"] == "failed"}
    assert not failures
    assert sum(r["status"] == "passed" for r in results) > 45
