"""Ridge regression of class indicators on features, for S shrinkage values, from one `eigh`.

Its fitted values span the same space as the scores of the linear rule shrunk toward
the identity, and unlike those they have a closed form under leave-one-out.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from discrim.core.covariance.shrinkage import compute_target_deviations, estimate_shrinkage
from discrim.core.kernel.feature_moments import FeatureSums
from discrim.core.runtime.arrays import FloatArray, IndexArray

type Shrinkage = float | str | None

SHRINKAGES = expit(np.linspace(-11.5, 4.6, 15))


class HeldOutResiduals(NamedTuple):
    """The held-out fitted indicators minus the true ones are ``residuals * scales[:, None]``."""

    residuals: FloatArray  # (S, k, n)
    scales: FloatArray  # (S, n)

    def compute_squared_errors(self) -> FloatArray:
        return np.asarray(np.einsum("skn,skn->sn", self.residuals, self.residuals) * self.scales**2)


def list_shrinkages(shrinkage: Shrinkage, sums: FeatureSums) -> FloatArray:
    """Return the candidate values of the parameter `shrinkage`."""
    if shrinkage == "cv":
        return np.asarray(SHRINKAGES)
    if isinstance(shrinkage, float) and shrinkage > 0:
        return np.array([shrinkage])
    scatter = sums.compute_pooled_scatter()
    target = compute_target_deviations(scatter.column_norms, scatter.column_norms, "identity")
    return np.array([estimate_shrinkage(scatter, target, max(sums.weight_statistics.pooled_dof, 1))])


@dataclass(frozen=True, slots=True, eq=False)
class RidgePath:
    center: FloatArray
    class_proportions: FloatArray  # (k,)
    total_weight: float
    eigenvalues: FloatArray  # (m,) of the total scatter
    eigenvectors: FloatArray  # (m, m)
    gains: FloatArray  # (S, m) 1 / (eigenvalue + ridge)
    cross_products: FloatArray  # (k, m) of the indicators and the features, in the eigenbasis

    @classmethod
    def from_sums(cls, sums: FeatureSums, shrinkages: FloatArray) -> RidgePath:
        weights, total = sums.weight_statistics.total_weights, sums.totals.sum(axis=0)
        offset, proportions = total / weights.sum(), weights / weights.sum()
        scatter = sums.products - np.outer(total, offset)
        eigenvalues, eigenvectors = np.linalg.eigh(scatter)
        eigenvalues, within_trace = eigenvalues.clip(0), sums.products.trace() - np.vdot(sums.totals, sums.mean_offsets)
        ridge_scale = (max(within_trace, 1e-6 * scatter.trace(), 1e-12 * sums.products.trace()) or 1.0) / len(scatter)
        shrinkages = shrinkages.clip(1e-8, 1 - 1e-6)
        gains = 1 / (eigenvalues + (ridge_scale * shrinkages / (1 - shrinkages))[:, None])
        cross_products = (sums.totals - np.outer(weights, offset)) @ eigenvectors
        center = sums.reference_point + offset
        return cls(center, proportions, weights.sum(), eigenvalues, eigenvectors, gains, cross_products)

    def compute_coefficients(self, shrinkage_index: int) -> tuple[FloatArray, FloatArray]:
        """Return the (k, m) coefficients and (k,) intercepts for one shrinkage value."""
        coef = (self.cross_products * self.gains[shrinkage_index]) @ self.eigenvectors.T
        return coef, self.class_proportions - coef @ self.center

    def compute_residuals(
        self, features: FloatArray, codes: IndexArray, removed_weights: FloatArray | None = None
    ) -> HeldOutResiduals:
        """Evaluate new rows or, given `removed_weights`, training rows as if each were refitted without that weight."""
        projected = self.eigenvectors.T @ (features - self.center).T
        coef = (self.gains[:, None, :] * self.cross_products).reshape(-1, len(projected))
        residuals = (coef @ projected).reshape(len(self.gains), len(self.class_proportions), -1)
        residuals -= (codes == np.arange(len(self.class_proportions))[:, None]) - self.class_proportions[:, None]
        if removed_weights is None:
            return HeldOutResiduals(residuals, np.ones((len(self.gains), len(codes))))
        leverage = (self.gains @ np.square(projected, out=projected) + 1 / self.total_weight) * removed_weights
        return HeldOutResiduals(residuals, 1 / np.maximum(1 - leverage, 1e-12))
