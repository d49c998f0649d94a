"""Starting points for EM: a class gains a subclass by dividing one of its subclasses in two.

Whitening makes a bimodal direction look like any other, so k-means from random centers seldom finds it among many
columns. Here 2-means starts from a cut on every coordinate, and the cut that explains the most variance is kept.
"""

import numpy as np

from discrim.core.mixture.em import MIN_SUBCLASS_ROWS, ClassRows, MixtureBatch, Responsibilities, TrainingBatch
from discrim.core.runtime.arrays import BoolArray, FloatArray, IndexArray, invert_or_zero

REFINED_CUTS, REFINEMENT_ITERATIONS = 3, 3
TIE_TOLERANCE = 1e-7  # Rounding error, which depends on the units, must not choose between equal values.
METRIC_ROWS_PER_COORDINATE = 2.0


def split_subclasses(
    batch: TrainingBatch, mixtures: MixtureBatch, responsibilities: Responsibilities, subclass_counts: IndexArray
) -> Responsibilities:
    """Return responsibilities with `subclass_counts` subclasses in each class."""
    covariance, result = mixtures.shared_covariance, []
    r, variances = covariance.shape[1], covariance.diagonal(axis1=1, axis2=2)
    # With few rows, the metric moves toward the diagonal. The floors discount a cut between discrete values.
    ridge = METRIC_ROWS_PER_COORDINATE * r * len(batch.classes) / len(batch.sample)
    precision = np.linalg.inv(covariance + np.eye(r) * (ridge * variances + batch.coordinates.variance_floors)[:, None])
    for rows, part, count in zip(batch.classes, responsibilities, subclass_counts, strict=True):
        divided = part
        while divided.shape[1] < count:
            divided = _split_subclass(rows, divided, precision)
        result.append(divided)
    return result


def _split_subclass(rows: ClassRows, responsibilities: FloatArray, precision: FloatArray) -> FloatArray:
    residuals, (b, c, m) = rows.residuals, responsibilities.shape
    weights, row_counts = responsibilities * rows.weights[:, None], responsibilities * rows.row_counts[:, None]
    counts = weights.sum(axis=2, keepdims=True)
    means = weights @ residuals.T * invert_or_zero(counts)

    def evaluate_cuts(sides: BoolArray) -> tuple[FloatArray, FloatArray, FloatArray]:
        """Return the explained variance of (b, c, cuts, m) `sides`, and the next 2-means directions and thresholds."""
        side_weights = sides * weights[:, :, None]
        side_counts = side_weights.sum(axis=3)
        totals = (side_weights.reshape(-1, m) @ residuals.T).reshape(*side_counts.shape, -1)
        totals -= side_counts[..., None] * means[:, :, None]
        directions = totals @ precision[:, None]
        norms = np.vecdot(totals, directions)
        first, second = 1 / np.maximum([side_counts, counts - side_counts], TIE_TOLERANCE)
        return norms * (first + second), directions, np.matvec(directions, means) + norms * (first - second) / 2

    gains, directions, thresholds = evaluate_cuts(residuals > means[..., None] + TIE_TOLERANCE)
    best_cuts = (-_round_gains(gains)).argsort(axis=2, stable=True)[:, :, :REFINED_CUTS]
    directions = np.take_along_axis(directions, best_cuts[..., None], axis=2)
    thresholds = np.take_along_axis(thresholds, best_cuts, axis=2)
    for _ in range(REFINEMENT_ITERATIONS):
        sides = directions @ residuals > thresholds[..., None] + TIE_TOLERANCE
        gains, directions, thresholds = evaluate_cuts(sides)
    sizes = np.matvec(sides, row_counts)
    gains *= np.minimum(sizes, row_counts.sum(axis=2, keepdims=True) - sizes) >= MIN_SUBCLASS_ROWS
    subclasses, cuts = np.unravel_index(_round_gains(gains).reshape(b, -1).argmax(axis=1), gains.shape[1:])
    members = np.arange(b)
    is_moved = sides[members, subclasses, cuts] & (gains[members, subclasses, cuts, None] > TIE_TOLERANCE)
    divided = np.hstack([responsibilities, (responsibilities[members, subclasses] * is_moved)[:, None]])
    divided[members, subclasses] -= divided[:, c]
    return divided


def _round_gains(gains: FloatArray) -> FloatArray:
    return np.round(gains / (TIE_TOLERANCE * (gains.max(axis=(1, 2), keepdims=True) + TIE_TOLERANCE)))
