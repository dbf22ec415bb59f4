"""From the JSON tree of each earlier format to that of the next.

Format 1 stored each object's attributes under their names in version 0.1.0. Its n×n factors are
dropped unread.
"""

from collections.abc import Callable
from typing import Any

from kernelbench.storage.values import splitter_parameters

_RENAMED = {
    "Forecaster": {"centre": "covariate_centres", "spread": "covariate_spreads"},
    "GPRegressor": {"processes": "targets"},
    "PolynomialRidge": {"series": "chebyshev"},
}
#: Fields that format 1 did not have, and that may be null.
_ADDED = {
    "LaggedSVR": ["times", "errors", "degrees"],
    "SVC": ["sigmoids"],
    "MKLClassifier": ["sigmoids"],
    "SVRCV": ["ranges"],
}
#: Each estimator's parameters. Any other attribute without an underscore was the user's own.
_PARAMETERS = {
    "SVC": "kernel C class_weight decision_function_shape memory_mb",
    "SVR": "kernel C epsilon memory_mb",
    "SVCCV": "kernels Cs cv class_weight scoring random_state memory_mb",
    "SVRCV": "kernels Cs epsilons cv scoring random_state memory_mb",
    "MKLClassifier": "kernels p C normalize tol class_weight memory_mb",
    "MKLRegressor": "kernels p C epsilon normalize tol memory_mb",
    "GPRegressor": "kernel noise_variance mean optimize n_restarts random_state tune_rows "
    "inducing max_iter device",
    "PolynomialRidge": "degree penalty",
    "Forecaster": "kernel periods log tune_rows",
    "LaggedSVR": "lags",
    "Fingerprints": "kind radius n_bits",
}


def _from_1(node: Any) -> Any:
    if isinstance(node, list):
        return [_from_1(item) for item in node]
    if not isinstance(node, dict):
        return node
    node = {name: _from_1(field) for name, field in node.items()}
    convert = _NODES_OF_1.get(node["type"])
    return convert(node) if convert else node


def _items(node: dict[str, Any]) -> dict[str, Any]:
    return dict(node["items"])


def _array(node: dict[str, Any]) -> Any:
    """From a tensor, or from sparse rows."""
    return node["matrix" if node["type"] == "sparse_rows" else "array"]


def _estimator(node: dict[str, Any]) -> dict[str, Any]:
    name, state = node["name"], _items(node["state"])
    parameters = {key: state.pop(key) for key in _PARAMETERS[name].split()}
    columns = {
        "count": state.pop("n_features_in_", None),
        "names": state.pop("feature_names_in_", None),
    }
    output = _items(state.pop("_sklearn_output_config", {"items": []})).get("transform")
    fitted = {key[:-1]: state.pop(key) for key in list(state) if key.endswith("_")}
    fitted |= dict.fromkeys(_ADDED.get(name, ()))
    if name == "GPRegressor":
        parameters["hyperparameters"] = "likelihood"
        fitted["processes"] = [_target(p, fitted["per_row_noise"]) for p in fitted["processes"]]
    if name in ("Forecaster", "LaggedSVR"):
        parameters["floor"], fitted["floor"] = None, {"type": "float", "text": "-inf"}
    if name == "Forecaster":
        fitted["model"] = _series_model(fitted, is_built=parameters["kernel"] is None)
    return {
        "type": name,
        "parameters": parameters,
        "columns": {key: value for key, value in columns.items() if value is not None},
        "fitted": {_RENAMED.get(name, {}).get(key, key): value for key, value in fitted.items()},
        "output": output,
        "annotations": {"type": "dict", "items": [list(item) for item in state.items()]},
    }


def _series_model(fitted: dict[str, Any], is_built: bool) -> dict[str, Any]:
    """The kernel that format 1 built had a trend, a short term, seasons, and two for covariates."""
    count, names = len(fitted["periods"]), None
    if is_built:
        seasons = (
            [f"season {number + 1}" for number in range(count)] if count > 1 else ["season"] * count
        )
        names = ["trend", "short term", *seasons, *["covariates"] * (2 * fitted["conditional"])]
    return {"type": "on_kernel", "gp": fitted.pop("gp"), "names": names, "is_log": fitted["log"]}


def _target(process: dict[str, Any], per_row_noise: bool) -> dict[str, Any]:
    data, posterior = process["data"], process["posterior"]
    noise = process["noise"] if data["noise"] is None else _array(data["noise"])
    if data["noise"] is not None and not per_row_noise:
        noise = noise | {"entry": 0}  # One known variance was stored once for each row.
    constant = {"form": "constant", "coefficients": [posterior["constant"]]}
    mode = {
        "kernel": posterior["kernel"],
        "mean": constant if data["constant_mean"] else {"form": "zero", "coefficients": []},
        "likelihood": {"form": "gaussian", "variance": noise, "is_learned": data["noise"] is None},
        "warp": None,
        "coefficients": _array(posterior["weights"]),
        "log_marginal_likelihood": posterior["log_likelihood"],
        "jitter": posterior["jitter"],
        "probe": None,
    }
    return {
        "x": _array(data["x"]),
        "y": _array(data["y"]),
        "rows": None,
        "inducing_rows": posterior["inner_factor"] and _array(posterior["basis"]),
        "mode": mode,
        "draws": [],
        "uncertain_mean": False,
        "history": [evaluation["items"] for evaluation in process["history"]],
    }


def _kernel(node: dict[str, Any]) -> dict[str, Any]:
    priors = (registration["items"] for registration in node["priors"])
    return {
        "type": "kernel",
        "name": "from_function" if node["name"] == "Function" else node["name"],
        "parameters": node["params"],
        "positions": node["positions"],
        "priors": [{"name": name, "on": on, "prior": prior} for name, prior, on, _ in priors],
        "held": node["frozen"],
    }


def _gpytorch_kernel(node: dict[str, Any]) -> dict[str, Any]:
    module = {
        "type": "module",
        "name": node["name"],
        "build": None,
        "state": node["values"],
        "held": [],
    }
    return {"type": "kernel", "name": "from_gpytorch", "parameters": {"module": module}}


def _splitter(node: dict[str, Any]) -> dict[str, Any]:
    state = _items(node["state"])
    state |= _items(state.get("cvargs", {"items": []}))
    parameters = {name: state[name] for name in splitter_parameters(node["name"]) if name in state}
    return {"type": "splitter", "name": node["name"], "parameters": parameters}


def _expansion(node: dict[str, Any]) -> dict[str, Any]:
    blocks = [{key: g[key] for key in ("machines", "coefficients")} for g in node["groups"]]
    return {"centres": _array(node["support"]), "blocks": blocks, "probe": None}


def _series(node: dict[str, Any]) -> dict[str, Any]:
    return {"times": node["index"], **{key: node[key] for key in ("values", "covariates", "name")}}


_NODES_OF_1: dict[str, Callable[[dict[str, Any]], Any]] = {
    "estimator": _estimator,
    "kernel": _kernel,
    "stock": _gpytorch_kernel,
    "splitter": _splitter,
    "KernelExpansion": _expansion,
    "LinearFunction": lambda node: {"weights": node["weights"]},
    "Series": _series,
}

#: By the version that each starts from.
MIGRATIONS: dict[int, Callable[[Any], Any]] = {1: _from_1}
