"""Per-class and pooled covariances, and Box's test of their equality."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import chdtrc, fdtrc

from discrim.core.covariance.estimation import compute_class_covariances
from discrim.core.covariance.rank_analysis import compute_noise_level
from discrim.core.covariance.shrinkage import RegularizedCovariance
from discrim.core.linalg.scatter import Scatter
from discrim.core.linalg.whitening import Whitener, build_unshrunk_whitener
from discrim.core.moments.class_moments import ClassMoments
from discrim.core.runtime.arrays import FloatArray, IndexArray


@dataclass(frozen=True, slots=True, eq=False)
class CovarianceWhiteners:
    """Whiteners of the unshrunk covariances of `columns`, with None for a singular covariance."""

    columns: IndexArray
    pooled: Whitener | None
    by_class: tuple[Whitener | None, ...]

    @classmethod
    def from_moments(cls, moments: ClassMoments, covariance: RegularizedCovariance, excluded: IndexArray) -> Self:
        """Use the columns of the linear rule's `covariance`, except those in `excluded`."""
        columns, statistics = np.setdiff1d(covariance.whitener.columns, excluded), moments.weight_statistics

        def build_whitener(scatter: Scatter, means: FloatArray, dof: float) -> Whitener | None:
            if not 0 < len(columns) <= dof:
                return None
            noise = compute_noise_level(scatter, means, moments.rounding_error)
            return build_unshrunk_whitener(scatter, columns, noise)

        pooled = None if covariance.shrinkage else covariance.whitener
        if len(columns) == 0 or len(columns) < len(covariance.whitener.columns):
            magnitudes = np.abs(moments.finite_means).max(axis=0)
            pooled = build_whitener(covariance.empirical, magnitudes, statistics.pooled_dof)
        if pooled is None or not moments.by_class:
            return cls(columns, pooled, (None,) * len(moments.classes))
        arguments = compute_class_covariances(moments, 0), moments.finite_means, statistics.class_dof
        return cls(columns, pooled, tuple(map(build_whitener, *arguments, strict=True)))

    @property
    def log_dets(self) -> FloatArray:
        """(k,) log determinants, with NaN for a singular class covariance."""
        return np.array([np.nan if whitener is None else whitener.log_det for whitener in self.by_class])


@dataclass(frozen=True, slots=True)
class BoxTest:
    """Box's M with its chi-square and F approximations. `df` is also the numerator degrees of freedom of F."""

    m: float
    chi2: float
    df: int
    p: float
    f: float
    f_df2: float
    f_p: float


def compute_box_test(log_dets: FloatArray, pooled_log_det: float, dof: FloatArray, rank: int) -> BoxTest:
    """Test the equality of covariances of `rank` columns, with `dof` degrees of freedom per class."""
    between_dof, total_dof = len(dof) - 1, float(dof.sum())
    m = max(float(dof @ (pooled_log_det - log_dets)), 0.0)
    df = between_dof * rank * (rank + 1) // 2
    # c1 and c2 are Box's first- and second-order correction terms.
    c1 = float((1 / dof).sum() - 1 / total_dof) * (2 * rank**2 + 3 * rank - 1) / (6 * (rank + 1) * between_dof)
    c2 = float((dof**-2).sum() - total_dof**-2) * (rank - 1) * (rank + 2) / (6 * between_dof)
    df2 = (df + 2) / abs(c2 - c1**2)
    if c2 > c1**2:
        f = m * (1 - c1 - df / df2) / df
    else:  # This approximation has an upper bound on M, at which F is infinite.
        max_m = df2 / (1 - c1 + 2 / df2)
        f = df2 * m / (df * (max_m - m)) if m < max_m else math.inf
    chi2 = m * (1 - c1)
    return BoxTest(m, chi2, df, float(chdtrc(df, chi2)), f, df2, float(fdtrc(df, df2, f)))
