"""A starting point for EM in the columns that are rarely observed.

An EM step corrects only the observed fraction of a column's error, so a column with 1% of its values takes hundreds
of steps. Regression on the better observed columns, in the rows that have it, is exact for a monotone pattern.
"""

import numpy as np

from discrim.core.data.class_aggregation import split_rows_by_class
from discrim.core.missing.em import MIN_VARIANCE, Estimate, ExpectationStep
from discrim.core.runtime.arrays import FloatArray, IndexArray, invert_or_zero

MAX_RARE_FRACTION = 0.15
MIN_ROWS_PER_COEFFICIENT = 3


def find_rare_columns(values: FloatArray, counts: FloatArray, class_count: int) -> IndexArray:
    """Return the rare columns with enough rows for a regression, best observed first. `counts` is by row."""
    observed_counts = counts @ ~np.isnan(values)
    is_rare = observed_counts < MAX_RARE_FRACTION * counts.sum()
    columns = np.flatnonzero(is_rare & (observed_counts >= MIN_ROWS_PER_COEFFICIENT * (values.shape[1] + class_count)))
    return np.asarray(columns[np.argsort(-observed_counts[columns], stable=True)])


def regress_rare_columns(values: FloatArray, codes: IndexArray, counts: FloatArray, estimate: Estimate) -> Estimate:
    """Return `estimate` with a new conditional distribution for each rare column."""
    k, p = estimate.means.shape
    if len(estimate.covariances) > 1:
        starts = map(Estimate, estimate.means[:, None], estimate.covariances[:, None], strict=True)
        parts = [
            regress_rare_columns(values[rows], np.zeros(len(rows), np.intp), counts[rows], start)
            for rows, start in zip(split_rows_by_class(codes, k), starts, strict=True)
        ]
        return Estimate(*map(np.concatenate, zip(*parts, strict=True)))
    columns, means, covariance = (
        find_rare_columns(values, counts, k),
        estimate.means.copy(),
        estimate.covariances[0].copy(),
    )
    predictors = np.delete(np.arange(p), columns)
    for column in columns:
        rows = np.flatnonzero(~np.isnan(values[:, column]))
        sums = ExpectationStep.from_rows(values[rows], codes[rows], counts[rows], np.ones(k), False).compute_sums(
            estimate
        )
        class_counts = np.bincount(codes[rows], counts[rows], k) * 1.0
        subset_means = sums.values * invert_or_zero(class_counts)[:, None]
        scatter = (sums.products[0] - sums.values.T @ subset_means) / (
            class_counts.sum() - np.count_nonzero(class_counts)
        )
        scatter[np.diag_indices(p)] += MIN_VARIANCE
        coefficients = np.linalg.solve(scatter[np.ix_(predictors, predictors)], scatter[predictors, column])
        residual_variance = max(scatter[column, column] - coefficients @ scatter[predictors, column], MIN_VARIANCE)
        fitted_means = subset_means[:, column] + (means - subset_means)[:, predictors] @ coefficients
        means[:, column] = np.where(class_counts > 0, fitted_means, means[:, column])
        products = covariance[np.ix_(predictors, predictors)] @ coefficients
        covariance[column, predictors] = covariance[predictors, column] = products
        covariance[column, column] = residual_variance + products @ coefficients
        predictors = np.append(predictors, column)
    return Estimate(means, covariance[None])
