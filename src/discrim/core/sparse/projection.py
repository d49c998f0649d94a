"""Linear discriminant analysis on the k - 1 projections that the lasso fits."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import qr

from discrim.core.linalg.whitening import DenseWhitener
from discrim.core.runtime.arrays import FloatArray, IndexArray, invert_or_zero

MIN_EIGENVALUE_RATIO = 1e-10  # Fewer columns than projections leave directions with no variance.
MIN_WITHIN_FRACTION = 1e-6  # Of the total variance, so that a column that separates the classes has finite scores.


class ProjectionRules(NamedTuple):
    """The linear rules of m sets of r projections."""

    means: FloatArray  # (m, k, r)
    whiteners: FloatArray  # (m, r, r), with a zero column for each direction without variance

    @classmethod
    def from_projections(
        cls, projections: FloatArray, codes: IndexArray, counts: FloatArray, k: int
    ) -> ProjectionRules:
        """Fit to centered (m, n, r) `projections` of rows that stand for `counts` observations."""
        class_counts = np.bincount(codes, counts, k)
        means = ((codes == np.arange(k)[:, None]) * counts * invert_or_zero(class_counts)[:, None]) @ projections
        residuals = projections - means[:, codes]
        dof = max(class_counts.sum() - np.count_nonzero(class_counts), 1)
        scatters = (residuals.mT * counts) @ residuals + MIN_WITHIN_FRACTION * (means.mT * class_counts) @ means
        variances, axes = np.linalg.eigh(scatters / dof)
        variances *= variances > MIN_EIGENVALUE_RATIO * variances[:, -1:]
        return cls(means, axes * invert_or_zero(np.sqrt(variances))[:, None])

    def compute_log_likelihoods(self, projections: FloatArray) -> FloatArray:
        """Return (m, k, n) log likelihoods of (m, n, r) `projections`, up to a constant for each row."""
        centroids = self.means @ self.whiteners
        return np.asarray(
            centroids @ (projections @ self.whiteners).mT - np.vecdot(centroids, centroids)[..., None] / 2
        )


def build_projection_whitener(directions: FloatArray, scales: FloatArray) -> DenseWhitener:
    """Return a rotation of the (q, r) whitening `directions` in triangular form, for columns times `scales`."""
    directions = directions[:, directions.any(axis=0)]
    if directions.size == 0:
        return DenseWhitener(directions, np.arange(0))
    _, triangle, pivots = qr(directions.T, mode="economic", pivoting=True)
    matrix = triangle.T[pivots.argsort(), ::-1] * scales[:, None]
    return DenseWhitener(np.ascontiguousarray(matrix), pivots[: len(triangle)][::-1].astype(np.intp))
