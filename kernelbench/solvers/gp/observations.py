"""Likelihoods that are not Gaussian, and their integrals against a normal f.

Unless stated, y and the mean and variance of f have an entry for each row, and f has a row of
values for each.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from gpytorch.likelihoods import _OneDimensionalLikelihood
from numpy.typing import NDArray
from scipy import special
from torch import Tensor, distributions
from torch.distributions import Distribution

from kernelbench.kernels.roles import Learnable
from kernelbench.kernels.sample import Sample
from kernelbench.linalg.tiles import spans
from kernelbench.solvers.gp import quadrature, warps

#: Rows whose nodes are held at once.
_BATCH_ROWS = 1024
#: The distribution functions that torch lacks, each with the parameters that follow y.
_CDFS: dict[type, tuple[Callable[..., NDArray], tuple[str, ...]]] = {
    distributions.Bernoulli: (lambda y, p: np.where(y < 1, 1 - p, 1.0), ("probs",)),
    distributions.Beta: (
        lambda y, a, b: special.betainc(a, b, y),
        ("concentration1", "concentration0"),
    ),
    distributions.Binomial: (
        lambda y, n, p: np.where(y < n, special.betaincc(y + 1, n - y, p), 1.0),
        ("total_count", "probs"),
    ),
    distributions.NegativeBinomial: (
        lambda y, n, p: special.betainc(n, y + 1, 1 - p),
        ("total_count", "probs"),
    ),
    distributions.Poisson: (special.pdtr, ("rate",)),
    distributions.StudentT: (
        lambda y, df, loc, scale: special.stdtr(df, (y - loc) / scale),
        ("df", "loc", "scale"),
    ),
}


class NonGaussian(_OneDimensionalLikelihood):
    """A subclass defines ``forward``, the distribution of y given f. The rest have defaults.

    To an inference it looks like per-row noise: that of the Gaussian sites which stand in for it.
    """

    name: str
    #: What its values must be, for a message.
    expects = "values that the likelihood can have"
    is_learned = True
    site_variances: Tensor
    #: Of the targets that the sites stand for.
    largest = 0.0

    # What a subclass may do more quickly or more exactly.

    def log_density(self, y: Tensor, f: Tensor) -> Tensor:
        return self.forward(f).log_prob(y[:, None]).nan_to_num(-math.inf, neginf=-1e300)

    def landmarks(self, y: Tensor, mean: Tensor, std: Tensor) -> list[Tensor]:
        """Where the likelihood peaks, and where its product with the normal does."""

        def product(f: Tensor) -> Tensor:
            return self.log_density(y, f) - ((f - mean[:, None]) / std[:, None]).square() / 2

        peak = quadrature.argmax_near(lambda f: self.log_density(y, f), mean, 9 * std)
        return [peak, quadrature.argmax_near(product, mean, 40 * std)]

    def rough_latent(self, y: Tensor) -> Tensor:
        """A value of f that would explain each row, from which to start."""
        size = 3 + 3 * y.square().mean().sqrt().expand(len(y))

        def product(f: Tensor) -> Tensor:
            return self.log_density(y, f) - (f / size[:, None]).square() / 2

        return quadrature.argmax_near(product, 0 * y, 4 * size)

    def link(self) -> warps.Warp:
        """Its inverse takes f to the mean of y."""
        return warps.Link(lambda f: self.forward(f).mean)

    def start_from(self, variance: float) -> None:
        """Put any unset parameters on the scale of an f with this variance."""

    def learnables(self) -> list[Learnable]:
        return []

    def tilted(self, y: Tensor, mean: Tensor, variance: Tensor) -> tuple[Tensor, ...]:
        """log Z, and the mean and variance of p(y | f) N(f) / Z."""
        return _in_batches(self._tilted, y, mean, variance.sqrt())

    def cdf(self, y: Tensor, mean: Tensor, variance: Tensor) -> Tensor:
        """The probability of a value up to y."""
        return _in_batches(self._cdf, y, mean, variance.sqrt())[0]

    # What follows from those.

    def expected(self, y: Tensor, mean: Tensor, variance: Tensor) -> tuple[Tensor, ...]:
        """E log p(y | f), and its first two derivatives in the mean, by Stein's lemma."""
        (nodes, weights), std = quadrature.hermite(mean), variance.sqrt()
        values = self.log_density(y, mean[:, None] + std[:, None] * nodes)
        first, second = values @ (weights * nodes), values @ (weights * (nodes.square() - 1))
        return values @ weights, first / std, second / variance

    def noise_at(self, mean: Tensor, variance: Tensor) -> Tensor:
        """The variance of y about its own mean, averaged over f."""
        nodes, weights = quadrature.hermite(mean)
        return self.forward(mean[:, None] + variance.sqrt()[:, None] * nodes).variance @ weights

    def support(self, like: Tensor) -> Any:
        return self.forward(like.new_zeros(1, 1)).support

    def require_support(self, y: Tensor) -> None:
        if not (allowed := self.support(y).check(y[:, None])[:, 0]).all():
            row = int(allowed.byte().argmin())
            raise ValueError(
                f"y must hold {self.expects}, but row {row} (counting from 0) is {y[row].item():g}"
            )

    def _tilted(self, y: Tensor, mean: Tensor, std: Tensor) -> tuple[Tensor, ...]:
        with torch.no_grad():
            nodes, log_weights = quadrature.panels(mean, std, self.landmarks(y, mean, std))
        terms = log_weights + self.log_density(y, torch.addcmul(mean[:, None], std[:, None], nodes))
        largest = terms.detach().amax(1, keepdim=True)
        weights = (terms - largest).clamp_min(-700).exp()
        total = weights.sum(1)
        shift = torch.linalg.vecdot(weights, nodes) / total
        spread = torch.linalg.vecdot(weights, (nodes - shift[:, None]).square()) / total
        return total.log() + largest[:, 0], mean + std * shift, std.square() * spread

    def _cdf(self, y: Tensor, mean: Tensor, std: Tensor) -> tuple[Tensor]:
        nodes, log_weights = quadrature.panels(mean, std, self.landmarks(y, mean, std)[:1])
        given = self.forward(mean[:, None] + std[:, None] * nodes.clamp(-9, 9))
        return (torch.linalg.vecdot(log_weights.softmax(1), _cdf_of(given, y[:, None])),)

    # As Gaussian noise.

    def variances(self, data: Sample) -> Tensor:
        return self.site_variances[data.positions]

    def backward(self, data: Sample, gradient: Tensor) -> None:
        """At their fixed point, the sites add nothing to the gradient."""


def _in_batches(function: Callable[..., tuple], *columns: Tensor) -> tuple[Tensor, ...]:
    batches = spans(len(columns[0]), _BATCH_ROWS)
    parts = [function(*(column[rows] for column in columns)) for rows in batches]
    return tuple(torch.cat(each) for each in zip(*parts, strict=True))


def _cdf_of(given: Distribution, y: Tensor) -> Tensor:
    if type(given) in _CDFS:
        function, names = _CDFS[type(given)]
        arguments = (y, *(getattr(given, name) for name in names))
        return y.new_tensor(function(*(each.numpy(force=True) for each in arguments)))
    try:
        return given.cdf(y)
    except NotImplementedError:
        raise ValueError(
            f"Quantiles need a distribution function, which {type(given).__name__} lacks. Return "
            "a subclass of it that defines cdf."
        ) from None
