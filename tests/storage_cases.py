"""The models in ``tests/stored``, and everything that a user can read from one.

``python tests/storage_cases.py`` writes the files that the current format does not have yet.
"""

import json
import warnings
from pathlib import Path
from typing import Any, NamedTuple

import gpytorch
import numpy as np
import pandas as pd
import scipy.sparse
from oracles import Cauchy, laplacian
from sklearn.base import clone
from sklearn.model_selection import KFold, RepeatedKFold
from sklearn.pipeline import make_pipeline

import kernelbench as kb
from kernelbench import storage
from kernelbench.kernels import RBF, Linear, Periodic, Sigmoid, WeightedSum

STORED = Path(__file__).parent / "stored"
STEPS = np.arange(24)
TABLE = pd.DataFrame({"a": np.sin(STEPS), "b": np.cos(3 * STEPS)})
Y = TABLE["a"] ** 2 + TABLE["b"] + 0.1 * np.sin(17 * STEPS)
LABELS = np.array(["low", "mid", "high"], object)[np.digitize(Y, [0, 1])]
DAYS = pd.date_range("2024-03-20", periods=24, tz="Europe/Paris")
MONTHS = pd.period_range("2020-01", periods=24, freq="M", name="month")
WIDE = scipy.sparse.csr_array((Y, (STEPS, STEPS % 7)), (24, 50_000))
TWICE = pd.concat([TABLE, TABLE])
GRAM = laplacian(TABLE.to_numpy(), TABLE.to_numpy())
PRIOR = RBF(columns="a").with_prior("lengthscale", gpytorch.priors.GammaPrior(3.0, 2.0))
GPYTORCH = gpytorch.kernels.ScaleKernel(gpytorch.kernels.MaternKernel(1.5, ard_num_dims=2))
WEIGHTED = WeightedSum([RBF(gamma=0.3, fixed="gamma"), Periodic(2.0, columns=[1])], p=2)
LAPLACE = gpytorch.likelihoods.LaplaceLikelihood()
SITES = TABLE.assign(site=LABELS)
RAW = SITES.assign(b=TABLE["b"].mask(STEPS < 5), day=DAYS)
CODE = [laplacian, GPYTORCH, LAPLACE]


class Case(NamedTuple):
    model: Any
    training: tuple
    new: Any
    covariates: tuple = ()

    def fitted(self):
        with warnings.catch_warnings(action="ignore"):
            return clone(self.model).fit(*self.training)


CASES = {
    "svc": Case(kb.SVC(class_weight={"low": 2}), (TABLE, LABELS), TABLE),
    "svc_precomputed": Case(kb.SVC("precomputed"), (GRAM, Y > 0, STEPS % 3), GRAM),
    "svc_sigmoid": Case(kb.SVC(Sigmoid(1, -1), 5), (TABLE, LABELS), TABLE),
    "svc_probability": Case(kb.SVC("rbf(gamma='scale')", probability=True), (TABLE, LABELS), TABLE),
    "nu_svc": Case(kb.NuSVC(nu=0.3), (TABLE, LABELS), TABLE),
    "nu_svr": Case(kb.NuSVR(nu=0.3), (TWICE, np.tile(Y, 2)), TABLE),
    "one_class": Case(kb.OneClassSVM(nu=0.3), (TABLE,), TABLE),
    "svr_quantile": Case(kb.SVR(quantile=0.8), (TABLE, Y), TABLE),
    "svr_linear": Case(kb.SVR("linear"), (TABLE, Y), TABLE),
    "svr_sparse": Case(kb.SVR(RBF(1.0)), (WIDE, Y), WIDE),
    "svr_flat": Case(kb.SVR(epsilon=9), (TABLE, Y), TABLE),
    "svr_function": Case(kb.SVR(laplacian), (TABLE, Y), TABLE),
    "svrcv": Case(kb.SVRCV(["rbf", Cauchy()], [1], cv=KFold(3)), (TABLE, Y), TABLE),
    "svrcv_repeated": Case(
        kb.SVRCV("linear", np.array([1.0, 2.0]), cv=RepeatedKFold(n_splits=2, n_repeats=2)),
        (TABLE, Y),
        TABLE,
    ),
    "svccv": Case(kb.SVCCV("rbf", cv=2), (TABLE, LABELS), TABLE),
    "gp": Case(kb.GPRegressor(PRIOR + Linear(columns=slice(1, 2))), (TABLE, np.c_[Y, -Y]), TABLE),
    "gp_sparse": Case(kb.GPRegressor(inducing=6), (TABLE, Y), TABLE),
    "gp_per_row_noise": Case(kb.GPRegressor(mean="zero"), (TABLE, Y, 0.01 + STEPS / 99), TABLE),
    "gp_noise_free": Case(kb.GPRegressor("rbf(30)", 0.0, optimize=False), (TABLE, Y * 0), TABLE),
    "gp_wide": Case(kb.GPRegressor("tanimoto", 0.1), (WIDE, Y), WIDE),
    "gp_weighted": Case(kb.GPRegressor(WEIGHTED), (TABLE, Y), TABLE),
    "gp_gpytorch": Case(kb.GPRegressor(GPYTORCH), (TABLE, Y), TABLE),
    "gp_power": Case(kb.GPRegressor(warp="power", mean="linear"), (TWICE, np.tile(Y, 2)), TABLE),
    "gp_classifier": Case(kb.GPClassifier(hyperparameters="mode"), (TABLE, LABELS), TABLE),
    "gp_varying": Case(kb.GPRegressor(likelihood="varying"), (TABLE, Y), TABLE),
    "gp_student": Case(
        kb.GPRegressor(likelihood="student", hyperparameters="mode"), (TABLE, Y), TABLE
    ),
    "gp_poisson": Case(kb.GPRegressor(likelihood="poisson", inducing=6), (TABLE, STEPS % 5), TABLE),
    "gp_laplace": Case(
        kb.GPRegressor(likelihood=LAPLACE, hyperparameters="mode"), (TABLE, Y), TABLE
    ),
    "gp_outputs": Case(kb.GPRegressor("rbf * categorical(rank=2)"), (SITES, Y), SITES),
    "svr_text": Case(kb.SVR("rbf * categorical"), (SITES, Y), SITES.replace("low", "new")),
    "mkl_regressor": Case(kb.MKLRegressor(["rbf", "linear"], p=np.inf), (TABLE, Y), TABLE),
    "mkl_classifier": Case(kb.MKLClassifier(["rbf", "linear"], p=1), (TABLE, LABELS), TABLE),
    "polynomial": Case(kb.PolynomialRidge(3), (STEPS, Y), STEPS),
    "forecaster": Case(kb.Forecaster(periods="week"), (DAYS, Y), DAYS),
    "forecaster_conditional": Case(
        kb.Forecaster(periods=None, log=True),
        (MONTHS, np.exp(Y).mask(STEPS == 5).rename("sales"), TABLE),
        MONTHS,
        (TABLE,),
    ),
    "forecaster_kernel": Case(kb.Forecaster("matern(1.5)"), (STEPS, Y), STEPS + 24),
    "lagged": Case(kb.LaggedSVR(), (STEPS, Y), STEPS + 24),
    "auto_gp": Case(kb.AutoRegressor(), (RAW, Y + 2), RAW),
    "auto_svr": Case(kb.AutoRegressor("svr"), (RAW, np.exp(2 * Y)), RAW),
    "auto_linear": Case(kb.AutoClassifier("linear"), (RAW, Y > 0), RAW),
    "auto_svc": Case(kb.AutoClassifier("svc:rbf"), (TABLE, LABELS), TABLE),
    "pipeline": Case(
        make_pipeline(kb.Fingerprints("counts", 1, 16), kb.SVR("minmax")),
        (["CO", "CCO"], [1, 2]),
        ["CCCO"],
    ),
    "fingerprints": Case(kb.Fingerprints("counts", 1, 16), (["CCO"],), ["CCO", "c1ccccc1"]),
}

ATTRIBUTES = (
    *("n_features_in_", "feature_names_in_", "kernel_", "classes_", "support_", "support_vectors_"),
    *("n_support_", "dual_coef_", "intercept_", "coef_", "duality_gap_", "C_", "epsilon_"),
    *("weights_", "best_params_", "best_score_", "best_index_", "cv_results_", "residuals_"),
    *("noise_variance_", "mean_", "log_marginal_likelihood_value_", "jitter_", "history_"),
    *("power_", "n_draws_", "periods_", "log_", "conditional_"),
)


def readings(model, case):
    """The model's documented attributes and its answers, as plain values."""
    found = {name: getattr(model, name) for name in ATTRIBUTES if hasattr(model, name)}
    for method in ("predict", "transform", "decision_function", "predict_proba", "components"):
        if hasattr(model, method):
            found[method] = getattr(model, method)(case.new, *case.covariates)
    if isinstance(model, kb.GPRegressor):
        found["std"] = model.predict(case.new, True, include_noise=False)[1]
        if model.inducing is None:
            found["leave_one_out"] = model.leave_one_out()
    elif hasattr(model, "predict_interval") and getattr(model, "errors_", 0) is not None:
        found["interval"] = model.predict_interval(case.new, *case.covariates, level=0.8)
    if isinstance(model, kb.Forecaster):
        found["future"], found["filled"] = model.future(2), model.fill_missing()
    return json.loads(json.dumps(found, default=_plain))


def _plain(value):
    if scipy.sparse.issparse(value):
        return [value.shape, value.data, value.indices]
    if isinstance(value, pd.DataFrame):
        return value.to_dict("list")
    return value.tolist() if hasattr(value, "tolist") else str(value)


if __name__ == "__main__":
    folder = STORED / f"format-{storage.FORMAT_VERSION}"
    folder.mkdir(exist_ok=True)
    for name, case in CASES.items():
        if not (path := folder / f"{name}.kb").exists():
            kb.save(case.fitted(), path)
        if not (record := path.with_suffix(".json")).exists():
            record.write_text(json.dumps(readings(kb.load(path, CODE), case)) + "\n")
