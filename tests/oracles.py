"""Slow, plain computations that the library must agree with."""

import cvxopt
import gpytorch
import numpy as np
import torch

from kernelbench import kernels


@kernels.register("cauchy")
class Cauchy(kernels.Kernel):
    scale = kernels.Hyperparameter(1.0)

    def matrix(self, x, y):
        return 1 / (1 + (x[:, None] - y).square().sum(-1) / self.scale**2)


@kernels.register("deep")
class Deep(kernels.Kernel):
    """Has a submodule, a parameter, a buffer and a plain attribute, none of them declared."""

    scale = kernels.Hyperparameter(1.0)

    def __init__(self, hidden=2, **common):
        super().__init__(**common)
        self.net = torch.nn.Linear(2, hidden)
        self.register_parameter("log_gain", torch.nn.Parameter(torch.zeros(())))
        self.register_buffer("mixing", torch.eye(hidden) + torch.rand(hidden, hidden) / 4)
        self.power = 1 + hidden / 10

    def matrix(self, x, y):
        a, b = (self.net(rows) @ self.mixing * self.log_gain.exp() for rows in (x, y))
        return (1 + (a[:, None] - b).square().sum(-1) / self.scale**2) ** -self.power


class Decay(gpytorch.means.Mean):
    """height * exp(-rate * x), which is not linear in its parameters."""

    def __init__(self, height=1.0, rate=0.5):
        super().__init__()
        self.height, self.rate = (torch.nn.Parameter(torch.tensor(v)) for v in (height, rate))

    def forward(self, x):
        return self.height * torch.exp(-self.rate * x[..., 0])


def laplacian(X, Y):
    return np.exp(-np.abs(X[:, None] - Y).sum(-1))


def dense_svr(K, y, C, epsilon):
    """The textbook 2n×2n quadratic programme. Returns β and the intercept."""
    n = len(y)
    answer = cvxopt.solvers.qp(
        *map(
            cvxopt.matrix,
            (
                np.block([[K, -K], [-K, K]]),
                np.r_[epsilon - y, epsilon + y],
                np.vstack([-np.eye(2 * n), np.eye(2 * n)]),
                np.r_[np.zeros(2 * n), np.full(2 * n, float(C))],
                np.r_[np.ones(n), -np.ones(n)][None],
                0.0,
            ),
        ),
        options={"show_progress": False, "abstol": 1e-12, "reltol": 1e-12, "feastol": 1e-12},
    )
    x = np.ravel(answer["x"])
    return x[:n] - x[n:], answer["y"][0]


def full_beta(model, n):
    beta = np.zeros(n)
    beta[model.support_] = model.dual_coef_[0]
    return beta


def objectives(model, K, y, costs):
    """Primal and dual values from a fitted model's public attributes, in extended precision."""
    beta = full_beta(model, len(y)).astype(np.longdouble)
    f = K.astype(np.longdouble) @ beta
    half_norm, f = beta @ f / 2, f + model.intercept_[0]
    assert (np.abs(beta) <= costs).all()
    assert abs(beta.sum()) <= 1e-12 * np.abs(beta).sum()
    if hasattr(model, "classes_"):
        signs = np.where(y == model.classes_[1], 1, -1)
        assert (signs * beta >= 0).all()
        loss, gain = 1 - signs * f, np.abs(beta).sum()
    else:
        loss, gain = np.abs(y - f) - model.epsilon_, y @ beta - model.epsilon_ * np.abs(beta).sum()
    return float(half_norm + (costs * loss.clip(0)).sum()), float(gain - half_norm)


def dense_gp(K, noise, y, cross, prior, constant_mean=False):
    """Posterior mean, latent covariance and log marginal likelihood."""
    C = K + np.diag(np.broadcast_to(noise, len(y)))
    ones = np.linalg.solve(C, np.ones(len(y)))
    mean = ones @ y / ones.sum() if constant_mean else 0.0
    alpha = np.linalg.solve(C, y - mean)
    likelihood = -((y - mean) @ alpha + np.linalg.slogdet(2 * np.pi * C)[1]) / 2
    return mean + cross @ alpha, prior - cross @ np.linalg.solve(C, cross.T), likelihood


def linear_gap(model, X, y):
    """The primal at ``coef_`` and ``predict``, against the dual at ``dual_coef_``."""
    beta, C = full_beta(model, len(y)), getattr(model, "C_", model.C)
    if hasattr(model, "classes_"):
        y = np.where(y == model.classes_[1], 1.0, -1.0)
        loss, epsilon = 1 - y * model.decision_function(X), 0.0
    else:
        loss, epsilon = np.abs(y - model.predict(X)) - model.epsilon_, model.epsilon_
    primal = np.sum(model.coef_**2) / 2 + C * loss.clip(0).sum()
    dual = y @ beta - epsilon * np.abs(beta).sum() - np.sum((beta @ (X - X.mean(0))) ** 2) / 2
    return abs(primal - dual) / primal
