"""Canonical axes: the directions that maximize between-class variance relative to within-class variance."""

from dataclasses import dataclass

import numpy as np

from discrim.core.rules.affine import AffineMap
from discrim.core.rules.linear import LinearRule
from discrim.core.runtime.arrays import EPS, FloatArray

CENTROID_TOLERANCE = 1e-6  # A centroid is nonzero above this fraction of the largest one on its axis.


@dataclass(frozen=True, slots=True, eq=False)
class CanonicalAxes:
    axes: FloatArray  # (r, d) orthonormal, in the rule's whitened coordinates
    scalings: FloatArray  # (p, d); the scores are (rows - center) @ scalings
    center: FloatArray
    eigenvalues: FloatArray  # (d,) of inverse(W) B, in descending order
    centroids: FloatArray  # (k, d)

    def build_projection(self, n_components: int | None) -> AffineMap:
        """Return the map from m rows to their (n_components, m) scores on the leading axes."""
        return AffineMap.from_center(self.center, self.scalings[:, :n_components].T)


def compute_canonical_axes(rule: LinearRule, weights_per_dof: FloatArray) -> CanonicalAxes:
    """Solve B a = lambda W a, dropping the axes on which the means differ only by rounding error.

    `weights_per_dof` holds the class counts divided by n - k. The last nonzero centroid on an axis is positive.
    """
    sqrt_weights = np.sqrt(weights_per_dof)[:, None]
    _, singular_values, directions = np.linalg.svd(rule.centroids * sqrt_weights, full_matrices=False)
    scalings = rule.compute_coefficients(directions)
    term_magnitudes = np.linalg.norm((np.abs(rule.means) * sqrt_weights) @ np.abs(scalings.T), axis=0)
    is_kept = singular_values > 4 * EPS * (term_magnitudes + 8 * singular_values.max(initial=0) + 8)
    is_kept[np.count_nonzero(weights_per_dof) - 1 :] = False
    axes, scalings, eigenvalues = directions[is_kept].T, scalings[is_kept].T, singular_values[is_kept] ** 2
    centroids = rule.centroids @ axes * (sqrt_weights > 0)
    is_nonzero = np.abs(centroids) > CENTROID_TOLERANCE * np.abs(centroids).max(axis=0)
    signs = np.sign(centroids[-1 - is_nonzero[::-1].argmax(axis=0), np.arange(len(eigenvalues))])
    return CanonicalAxes(axes * signs, scalings * signs, rule.center, eigenvalues, centroids * signs)
