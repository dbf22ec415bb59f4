"""The solvers' results in a model file: an SVM's function, and a Gaussian process's posteriors."""

from dataclasses import replace
from typing import Any

import scipy.sparse
import torch
from gpytorch.means import Mean

from kernelbench.kernels.sample import Sample
from kernelbench.linalg.rows import Rows, SparseRows, as_tensor
from kernelbench.models import validation
from kernelbench.solvers.gp import means, quickest
from kernelbench.solvers.gp.fitting import Fit
from kernelbench.solvers.gp.model import GP
from kernelbench.solvers.gp.posterior import Posterior
from kernelbench.solvers.gp.sparse import SparsePosterior
from kernelbench.solvers.svm.functions import Coefficients, KernelExpansion, LinearFunction
from kernelbench.storage.code import probe, verify
from kernelbench.storage.likelihoods import read_likelihood, write_likelihood
from kernelbench.storage.warps import read_warp, write_warp


def _write_rows(x: Rows) -> Any:
    return x.matrix if isinstance(x, SparseRows) else x.numpy(force=True)


def _read_rows(x: Any) -> Rows:
    return SparseRows(x) if scipy.sparse.issparse(x) else as_tensor(x)


def write_function(function: KernelExpansion | LinearFunction) -> dict[str, Any]:
    if isinstance(function, LinearFunction):
        return {"weights": function.weights}
    blocks = [{"machines": b.machines, "coefficients": b.values} for b in function.blocks]
    return {
        "centres": _write_rows(function.centres),
        "blocks": blocks,
        "probe": probe(function.centres, function.kernel),
    }


def read_function(stored: dict[str, Any], model: Any) -> KernelExpansion | LinearFunction:
    kernel = None if isinstance(model.kernel_, str) else model.kernel_
    if "weights" in stored:
        return LinearFunction(kernel, stored["weights"], model.intercept_)
    blocks = [Coefficients(b["machines"], b["coefficients"]) for b in stored["blocks"]]
    verify(stored["probe"], centres := _read_rows(stored["centres"]), model.kernel_)
    return KernelExpansion(model.kernel_, centres, blocks, model.intercept_)


def _write_mean(mean: Mean) -> Any:
    name = means.name_of(mean)
    if name is None:
        return mean
    return {
        "form": name,
        "coefficients": [c for p in mean.parameters() for c in p.ravel().tolist()],
    }


def _read_mean(stored: Any, n_columns: int) -> Mean:
    if isinstance(stored, Mean):
        return stored
    mean = means.named(stored["form"], n_columns)
    coefficients = torch.tensor(stored["coefficients"], dtype=torch.float64)
    torch.nn.utils.vector_to_parameters(coefficients, mean.parameters())
    return mean


def _write_posterior(posterior: Posterior) -> dict[str, Any]:
    gp = posterior.gp
    return {
        "kernel": gp.kernel,
        "mean": _write_mean(gp.mean),
        "likelihood": write_likelihood(gp.likelihood, posterior.data.y),
        "warp": write_warp(gp.warp),
        "coefficients": posterior.weights.numpy(force=True),
        "log_marginal_likelihood": posterior.log_likelihood,
        "jitter": posterior.jitter,
        "probe": probe(posterior.data.x, gp.kernel, gp.mean),
    }


def _read_posterior(stored: dict[str, Any], data: Sample, inducing: Any) -> Posterior:
    likelihood, site_means = read_likelihood(stored["likelihood"])
    data = data if site_means is None else replace(data, y=site_means)
    gp = GP(
        stored["kernel"],
        _read_mean(stored["mean"], data.x.shape[1]),
        likelihood,
        read_warp(stored["warp"]),
    )
    verify(stored["probe"], data.x, gp.kernel, gp.mean)
    common = as_tensor(stored["coefficients"]), stored["log_marginal_likelihood"], stored["jitter"]
    if inducing is None:
        return quickest.restored(gp, data, *common)
    return SparsePosterior(gp, data, *common, as_tensor(inducing))


def write_fit(fit: Fit) -> dict[str, Any]:
    mode = fit.mode
    return {
        "x": _write_rows(mode.data.x),
        "y": fit.data.y,
        "rows": fit.rows,
        "inducing_rows": _write_rows(mode.centres) if isinstance(mode, SparsePosterior) else None,
        "mode": _write_posterior(mode),
        "draws": [_write_posterior(draw) for draw in fit.draws],
        "uncertain_mean": fit.uncertain_mean,
        "history": [list(evaluation) for evaluation in fit.history],
    }


def read_fit(stored: dict[str, Any], model: Any) -> Fit:
    data = Sample(
        _read_rows(stored["x"]),
        stored["y"],
        names=validation.column_names(model),
        levels=validation.levels_of(model),
    )
    mode, *draws = (
        _read_posterior(each, data, stored["inducing_rows"])
        for each in (stored["mode"], *stored["draws"])
    )
    history = [(run, objective) for run, objective in stored["history"]]
    y = None if mode.data is data else data.y
    return Fit(mode, draws, stored["uncertain_mean"], history, stored["rows"], y)
