"""Coefficients and structure correlations of the canonical axes."""

from dataclasses import dataclass

import numpy as np

from discrim.core.linalg.scatter import Scatter
from discrim.core.rules.canonical import CanonicalAxes
from discrim.core.runtime.arrays import FloatArray


@dataclass(frozen=True, slots=True, eq=False)
class Loadings:
    """(p, d) arrays. A constant column has coefficients of 0 and correlations of NaN."""

    raw_coef: FloatArray
    std_coef: FloatArray
    structure_within: FloatArray
    structure_total: FloatArray


def compute_loadings(axes: CanonicalAxes, pooled: Scatter, column_wilks: FloatArray) -> Loadings:
    """`column_wilks` is the within-class fraction of every column's total sum of squares."""
    varying = pooled.varying_columns
    standardized = axes.scalings * pooled.column_norms[:, None]
    within = np.full(standardized.shape, np.nan)
    within[varying] = pooled.compute_correlation(varying) @ standardized[varying]
    # On an axis, T a = (1 + eigenvalue) W a, so the total scatter T is never formed.
    total = within * np.sqrt(np.outer(column_wilks, 1 + axes.eigenvalues))
    return Loadings(axes.scalings, standardized, within, total)
