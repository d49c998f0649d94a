"""Class covariances in which the encoded categorical columns use the pooled covariance.

A categorical column is often constant within a class, which would make that class's covariance
singular. So the covariance of those columns, and the regression of the numeric columns on them,
are pooled. Only the residual covariance of that regression is estimated per class.
"""

import numpy as np

from discrim.core.linalg.factorization import compute_triangular_factor
from discrim.core.linalg.scatter import FactoredScatter, Scatter
from discrim.core.runtime.arrays import IndexArray, invert_or_zero


def pool_categorical_covariances(covariances: list[Scatter], pooled: Scatter, categorical: IndexArray) -> list[Scatter]:
    all_columns, inverse_norms = np.arange(len(pooled.column_norms)), invert_or_zero(pooled.column_norms)
    pooled_factor = pooled.compute_correlation_factor(all_columns)
    slopes = np.linalg.lstsq(pooled_factor[:, categorical], pooled_factor, rcond=1e-7)[0]
    slopes[:, categorical] = np.eye(len(categorical))
    explained = compute_triangular_factor(pooled_factor[:, categorical]) @ slopes

    def pool_covariance(covariance: Scatter) -> Scatter:
        factor = covariance.compute_correlation_factor(all_columns) * (covariance.column_norms * inverse_norms)
        residuals = factor - factor[:, categorical] @ slopes
        return FactoredScatter.from_rows(np.vstack([residuals, explained]) * pooled.column_norms)

    return [pool_covariance(covariance) for covariance in covariances]
