"""F tests of equal means for every pair of classes."""

from dataclasses import dataclass

import numpy as np
from scipy.special import fdtrc

from discrim.core.runtime.arrays import FloatArray, divide_or_zero


@dataclass(frozen=True, slots=True, eq=False)
class PairwiseTests:
    """Symmetric (k, k) arrays, with F = 0 and p = 1 on the diagonal, and NaN for a class of zero weight."""

    f: FloatArray
    p: FloatArray
    p_holm: FloatArray
    df1: int
    df2: float


def compute_pairwise_tests(distances: FloatArray, counts: FloatArray, rank: int, within_dof: float) -> PairwiseTests:
    """Return Hotelling's tests, from (k, k) squared Mahalanobis `distances` under the covariance of all classes."""
    df2 = within_dof - rank + 1
    sizes = divide_or_zero(np.outer(counts, counts), np.add.outer(counts, counts))
    f = distances * sizes * df2 / (rank * within_dof)
    p = fdtrc(rank, df2, f)
    first, second = np.nonzero(np.triu(~np.isnan(p), 1))
    p_holm = p.copy()
    p_holm[first, second] = p_holm[second, first] = apply_holm_adjustment(p[first, second])
    return PairwiseTests(f, p, p_holm, rank, df2)


def apply_holm_adjustment(p_values: FloatArray) -> FloatArray:
    order, adjusted = np.argsort(p_values), np.empty_like(p_values)
    adjusted[order] = np.maximum.accumulate(p_values[order] * np.arange(len(order), 0, -1))
    return np.minimum(adjusted, 1)
