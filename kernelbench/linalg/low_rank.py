"""Narrow features whose products are K, to within a tolerance: pivoted Cholesky, in blocks.

Pivots are drawn with a probability that follows what is left of the diagonal, as in Chen, Epperly,
Tropp and Webber (2022). The largest entries would all be outliers, and often of one kind.
"""

import numpy as np
import torch
from scipy.linalg.lapack import dpstrf

from kernelbench import progress
from kernelbench.linalg import blas
from kernelbench.linalg.explicit import FeatureGram
from kernelbench.linalg.gram import Gram

_BLOCK = 48


def low_rank(gram: Gram, tolerance: float, most: int) -> FeatureGram | None:
    """None if more than ``most`` features would be needed.

    ``tolerance`` is on the mean of the diagonal of K - ZZᵀ, which bounds its other entries.
    """
    left, random, rank = gram.diagonal.copy(), np.random.default_rng(0), 0
    tolerance = max(tolerance, 1e-14 * left.max())
    features = torch.from_numpy(np.empty((most + _BLOCK, len(left))))  # A row for each feature.
    while not rank or left.mean() > tolerance:
        progress.checkpoint()
        if rank >= most:
            return None
        pivots = np.argsort(random.exponential(size=len(left)) / (left + 1e-300))[:_BLOCK]
        found = features[:rank]
        remainder = torch.from_numpy(gram.columns(pivots)).T
        blas.multiply_into(remainder, found[:, pivots].T, found, -1, 1)
        # Some of the pivots add nothing to the others, and are dropped.
        factor, order, count, _ = dpstrf(remainder[:, pivots].numpy(), tolerance / 2, lower=True)
        if not count:
            break
        new = features[rank : rank + count]
        torch.index_select(remainder, 0, torch.from_numpy(order[:count] - 1), out=new)
        blas.solve_triangular(torch.from_numpy(factor[:count, :count]), new)
        left, rank = (left - new.square().sum(0).numpy()).clip(0), rank + count
    return FeatureGram(features[:rank].T.contiguous().numpy()) if rank else None
