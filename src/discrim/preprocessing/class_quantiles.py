"""Within-class quantiles of each column: a small weighted sample that a monotone transform maps exactly."""

from dataclasses import dataclass

import numpy as np

from discrim.core.data.class_aggregation import split_rows_by_class
from discrim.core.data.labeled_data import LabeledData
from discrim.core.runtime.arrays import FloatArray, IndexArray

QUANTILE_COUNT, MAX_CLASSES = 20, 64
MIN_CLASS_SIZE = 5  # Without its two extremes, a smaller class has no skewness.
LEVELS = (np.arange(QUANTILE_COUNT) + 0.5) / QUANTILE_COUNT
LEVEL_TOLERANCE = 1e-9  # Keeps rounding from deciding a level that equals a cumulative weight.


@dataclass(frozen=True, slots=True, eq=False)
class ClassQuantiles:
    """Quantiles of the observed values of p columns in k classes."""

    values: FloatArray  # (k, QUANTILE_COUNT, p)
    counts: FloatArray  # (k, p) effective observations; 0 where they are too few, and `values` is then a placeholder.

    @classmethod
    def from_data(cls, data: LabeledData, observations_per_weight: float) -> ClassQuantiles:
        """Summarize at most `MAX_CLASSES` classes, the largest. Every weight must be positive."""
        matrix, class_rows = data.rows.read_dense(), split_rows_by_class(data.codes, len(data.classes))
        class_sizes = data.sum_class_weights()
        codes = [code for code in np.argsort(-class_sizes, kind="stable")[:MAX_CLASSES] if class_sizes[code]]
        values, counts = np.empty((len(codes), len(LEVELS), matrix.shape[1])), np.empty((len(codes), matrix.shape[1]))
        for index, rows in enumerate(class_rows[code] for code in codes):
            weights = None if data.weights is None else data.weights[rows] * observations_per_weight
            values[index], counts[index] = compute_trimmed_quantiles(matrix[rows], weights, LEVELS)
        counts[(counts < MIN_CLASS_SIZE) | ~np.isfinite(values).all(axis=1)] = 0
        if not counts.all():
            placeholders = np.take_along_axis(values[:, 0], counts.argmax(axis=0)[None], axis=0)
            values = np.where(counts[:, None] > 0, values, np.where(counts.any(axis=0), placeholders, 0))
        return cls(values, counts)

    def select_columns(self, columns: IndexArray) -> ClassQuantiles:
        return ClassQuantiles(self.values.take(columns, axis=2), self.counts.take(columns, axis=1))

    def average_classes(self, statistics: FloatArray) -> FloatArray:
        """Return the (p,) averages of (k, p) statistics, weighted by `counts`."""
        return np.asarray((statistics * self.counts).sum(axis=0) / np.maximum(self.counts.sum(axis=0), 1))


def compute_trimmed_quantiles(
    matrix: FloatArray, weights: FloatArray | None, levels: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return the (len(levels), p) quantiles of each column's observed values, and their (p,) total weights.

    One observation at each end is never returned, so that a single outlier has no effect.
    """
    columns = np.ascontiguousarray(matrix.T)
    column_indices = np.arange(len(columns))
    if weights is None:
        columns = np.sort(columns)
        counts = (len(matrix) - np.isnan(columns).sum(axis=1)).astype(np.float64)
    else:
        order = np.argsort(columns)
        columns = np.take_along_axis(columns, order, axis=1)
        cumulative_weights = np.cumsum(weights[order] * ~np.isnan(columns), axis=1)
        counts = cumulative_weights[:, -1]
    ranks = np.clip(levels[:, None] * counts * (1 - LEVEL_TOLERANCE), 1.5, np.maximum(counts - 1.5, 0))
    if weights is None:
        indices = ranks.astype(np.intp)
    else:  # Offsets make the columns' cumulative weights one sorted array.
        offsets = column_indices * np.ceil(counts.max() + 1)
        indices = (cumulative_weights + offsets[:, None]).ravel().searchsorted(ranks + offsets)
        indices -= column_indices * len(matrix)
    return columns[column_indices, indices], counts
