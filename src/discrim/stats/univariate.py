"""One-way analysis of variance of every column."""

from dataclasses import dataclass

import numpy as np
from scipy.special import fdtrc

from discrim.core.covariance.rank_analysis import analyze_constant_columns
from discrim.core.moments.class_moments import ClassMoments
from discrim.core.runtime.arrays import FloatArray, invert_or_zero


@dataclass(frozen=True, slots=True, eq=False)
class UnivariateTests:
    """One entry per column. `f` is NaN for a constant column, and infinite for a separator."""

    wilks: FloatArray
    f: FloatArray
    df1: int
    df2: float
    p: FloatArray


def compute_between_factor(moments: ClassMoments) -> FloatArray:
    """Return the (k, p) matrix G with G'G = B / (n - k), which is on the pooled covariance's scale."""
    return moments.centered_means * np.sqrt(moments.counts / moments.weight_statistics.pooled_dof)[:, None]


def compute_univariate_tests(moments: ClassMoments) -> UnivariateTests:
    pooled = moments.pooled_covariance
    df1, df2 = int(np.count_nonzero(moments.counts)) - 1, moments.weight_statistics.pooled_dof
    ratios = ((compute_between_factor(moments) * invert_or_zero(pooled.column_norms)) ** 2).sum(axis=0)
    ratios[pooled.column_norms == 0] = np.nan
    if (separators := analyze_constant_columns(moments, pooled).separators) is not None:
        ratios[separators.columns] = np.inf
    f = ratios * (df2 / df1)
    return UnivariateTests(1 / (1 + ratios), f, df1, df2, fdtrc(df1, df2, f))
