"""Class medians and robust column scales that stay positive in tied and binary columns."""

from dataclasses import dataclass

import numpy as np

from discrim.core.data.class_aggregation import split_rows_by_class
from discrim.core.runtime.arrays import FloatArray, IndexArray, compute_squared_norms, invert_or_zero

MAD_TO_DEVIATION = 1.4826
MIN_TIED_CLASS_COUNT = 20  # From this size, ties within one class make a column tied.
MAX_STANDARDIZED_VALUE = 1e50  # Clipping keeps the squares of gross errors finite.
HALF_WEIGHT_BOUNDS = (0.5 - 1e-9, 0.5 + 1e-9)


@dataclass(frozen=True, slots=True, eq=False)
class ColumnScales:
    """A column is tied if half of its values equal their class median.

    The covariance of a majority of the rows would be singular in such a column, so it is tested separately.
    """

    medians: FloatArray  # (k, p)
    inverse_scales: FloatArray  # (p,) and 0 for a column that is constant within classes
    continuous_columns: IndexArray
    tied_columns: IndexArray
    added_variances: FloatArray  # Added to the standardized continuous columns: see `from_rows`.

    @classmethod
    def from_rows(cls, block: FloatArray, codes: IndexArray, weights: FloatArray, class_count: int) -> ColumnScales:
        """`block` may contain NaN. A column's added variance is what rounding and missing values remove from it."""
        p, is_observed = block.shape[1], ~np.isnan(block)
        block = block if is_observed.all() else np.where(is_observed, block, np.inf)  # NaN would slow the sorts.
        value_weights = weights[:, None] * is_observed
        bounds, tied_weights, is_tied = np.zeros((2, class_count, p)), np.zeros(p), np.zeros(p, bool)
        for code, rows in enumerate(split_rows_by_class(codes, class_count)):
            if len(rows):
                values, counts = block[rows], value_weights[rows].sum(axis=0)
                lower, upper = (
                    np.where(counts > 0, bound, 0) for bound in _find_median_bounds(values, value_weights[rows])
                )
                bounds[:, code] = lower, upper
                ties = np.maximum(weights[rows] @ (values == lower), weights[rows] @ (values == upper))
                is_tied |= (ties >= counts * HALF_WEIGHT_BOUNDS[0]) & (
                    is_observed[rows].sum(axis=0) >= MIN_TIED_CLASS_COUNT
                )
                tied_weights += ties
        is_tied |= tied_weights >= value_weights.sum(axis=0) * HALF_WEIGHT_BOUNDS[0]
        # Any value between the bounds is a median. The one nearest to all rows resists one error in two rows.
        medians = np.nan_to_num(compute_medians(block, value_weights), posinf=0).clip(*bounds)
        deviations = np.where(is_observed, np.abs(block - medians[codes]), 0)
        scales = _find_median_bounds(deviations, value_weights * ((deviations > 0) | ~is_tied))[1]
        inverse_scales = invert_or_zero(MAD_TO_DEVIATION * scales)
        continuous, tied = (np.flatnonzero(mask & (inverse_scales > 0)) for mask in (~is_tied, is_tied))
        with np.errstate(invalid="ignore"):
            steps = np.nan_to_num(np.diff(np.sort(block[:, continuous], axis=0), axis=0), posinf=0)
        typical_steps = _find_median_bounds(steps, (steps > 0) * 1.0)[0] if steps.size else np.zeros(len(continuous))
        added_variances = np.minimum(typical_steps * inverse_scales[continuous], 1) ** 2 / 12
        added_variances += weights @ ~is_observed[:, continuous] / weights.sum()
        return cls(medians, inverse_scales, continuous, tied, added_variances)

    def standardize(self, block: FloatArray, codes: IndexArray) -> FloatArray:
        """Return the rows in robust deviations from their class medians, with 0 for a missing value."""
        with np.errstate(over="ignore"):
            values = (block - self.medians[codes]) * self.inverse_scales
        values[np.isnan(values)] = 0
        return np.asarray(values.clip(-MAX_STANDARDIZED_VALUE, MAX_STANDARDIZED_VALUE, out=values))

    def compute_central_distances(self, block: FloatArray) -> FloatArray:
        """Return each row's sum of standardized absolute deviations from the median of the class medians."""
        return np.asarray(np.nansum(np.abs(block - np.median(self.medians, axis=0)) * self.inverse_scales, axis=1))

    def compute_tied_z_scores(self, values: FloatArray) -> FloatArray:
        """Test standardized rows in the tied columns, against the typical size of a nonzero deviation."""
        if (count := len(self.tied_columns)) == 0:
            return np.full(len(values), -np.inf)
        variance = 2 / (9 * count)
        roots = np.cbrt(compute_squared_norms(values[:, self.tied_columns]) / count)
        return np.asarray((roots - 1 + variance) / variance**0.5)


def compute_medians(block: FloatArray, weights: FloatArray) -> FloatArray:
    """Return the median of every column, for (n, 1) or (n, p) `weights`."""
    return np.asarray(np.mean(_find_median_bounds(block, weights), axis=0))


def _find_median_bounds(block: FloatArray, weights: FloatArray) -> list[FloatArray]:
    """Return the lower and the upper median of every column, for (n, 1) or (n, p) `weights`."""
    order, columns = np.ascontiguousarray(block.T).argsort(axis=1), np.arange(block.shape[1])
    cumulative_weights = np.take_along_axis(np.broadcast_to(weights, block.shape).T, order, axis=1).cumsum(axis=1)
    ranks = [(cumulative_weights >= cumulative_weights[:, -1:] * bound).argmax(axis=1) for bound in HALF_WEIGHT_BOUNDS]
    return [block[order[columns, rank], columns] for rank in ranks]
