"""A test for serial dependence among within-class residuals, and the distance over which it decays."""

import math
from dataclasses import dataclass, replace

import numpy as np

from discrim.core.data.class_aggregation import build_indicator_matrix, split_rows_by_class, sum_rows_by_class
from discrim.core.data.feature_matrix import FeatureMatrix
from discrim.core.runtime.arrays import (
    BoolArray,
    FloatArray,
    IndexArray,
    compute_column_norms,
    divide_or_zero,
    invert_or_zero,
)

MIN_ROWS, MAX_ROWS, MAX_COLUMNS = 30, 20_000, 100
Z_ALL_COLUMNS, Z_ONE_COLUMN = 3.0, 4.0  # Together they flag about 0.5% of independent tables.
NEGLIGIBLE_CORRELATION = 0.05
MIN_STRATUM_SIZE, MAX_SORT_KEYS = 4, 5
MIN_SORT_CORRELATION = 0.99  # Of a column's ranks with the row order, for it to count as a sort key.
MIN_SORTED_FRACTION = 0.7
TREND_DEGREE = 5


@dataclass(frozen=True, slots=True)
class SerialCorrelation:
    z_score: float
    correlation: float  # At lag 1, averaged over the dependent columns.
    decay_distance: int  # Rows this far apart are nearly uncorrelated.


def measure_serial_correlation(rows: FeatureMatrix, codes: IndexArray, order: IndexArray) -> SerialCorrelation | None:
    """Return the dependence between rows that are close in `order`, or None if it is not significant.

    Neighbors are compared both in `order` and within each class, since a subject's rows can alternate between classes.
    """
    if len(order := order[:MAX_ROWS]) < MIN_ROWS:
        return None
    values, by_class = rows.read_dense(order), codes[order].argsort(kind="stable")
    if values.shape[1] > MAX_COLUMNS:  # Evenly spaced columns, and those that could be sort keys.
        trends = np.abs(np.sign(np.diff(values[by_class], axis=0)).sum(axis=0))
        spaced = np.linspace(0, len(trends) - 1, MAX_COLUMNS).astype(np.intp)
        values = values[:, np.union1d(spaced, trends.argsort()[-MAX_SORT_KEYS:])]
    residuals, sequences = _compute_residuals(values, codes[order]), [np.arange(len(order)), by_class]
    results = [result for sequence in sequences if (result := _test_sequence(residuals[sequence], sequence))]
    if not results:
        return None
    strongest = max(results, key=lambda result: result.z_score)
    return replace(strongest, decay_distance=max(result.decay_distance for result in results))


def _test_sequence(residuals: FloatArray, indices: IndexArray) -> SerialCorrelation | None:
    """`indices` are the rows' indices in the tested order, in which the decay distance is measured."""
    if not residuals.size:
        return None
    products = residuals[1:] * residuals[:-1]
    products = np.column_stack([products.mean(axis=1), products])
    # Self-normalized sums are standard normal under heavy tails and correlated columns too.
    z_scores = divide_or_zero(products.sum(axis=0), compute_column_norms(products))
    if z_scores[0] < Z_ALL_COLUMNS and z_scores.max() < Z_ONE_COLUMN:
        return None
    dependent = residuals[:, z_scores[1:] >= min(2.0, z_scores[1:].max())]
    lags = np.unique(np.geomspace(1, len(dependent) // 4, 40).astype(int))
    correlations = np.array([(dependent[lag:] * dependent[:-lag]).mean() for lag in lags])
    if correlations[0] < NEGLIGIBLE_CORRELATION:  # Rare indicators give large z-scores without any dependence.
        return None
    lag = lags[np.append(correlations[:-1] < NEGLIGIBLE_CORRELATION, True).argmax()]
    distance = np.median(np.abs(indices[lag:] - indices[:-lag]))
    return SerialCorrelation(float(z_scores.max()), float(correlations[0]), int(distance))


def _compute_residuals(values: FloatArray, codes: IndexArray) -> FloatArray:
    """Return standardized ranks, minus what the class and any columns that the rows are sorted by explain.

    A discrete sort key subdivides the strata, in which later keys are then sought. A continuous one is a trend.
    """
    n, strata = len(values), codes
    ranks = np.column_stack([_compute_ranks(column) for column in values.T])
    while True:
        residuals = _center_by_stratum(ranks, strata)
        is_varying = compute_column_norms(residuals) > 1e-9
        if len(np.unique(strata)) * MIN_STRATUM_SIZE > n or not is_varying.any():
            return residuals[:, :0]
        row_order = _standardize(_center_by_stratum(np.arange(n, dtype=np.float64)[:, None], strata))[:, 0]
        is_key = _find_monotone_columns(ranks, strata) | (
            np.abs(row_order @ _standardize(residuals)) > MIN_SORT_CORRELATION * n
        )
        if not (is_key := is_key & is_varying).any():
            return _standardize(residuals[:, is_varying])
        key = ranks[:, is_key.argmax()]
        levels, level_indices = np.unique_inverse(key)
        if len(levels) * MIN_STRATUM_SIZE > n:
            return _standardize(_remove_trend(ranks[:, is_varying & ~is_key], key, strata))
        strata = np.unique_inverse(strata * n + level_indices)[1]


def _find_monotone_columns(values: FloatArray, strata: IndexArray) -> BoolArray:
    """Mark the columns that are monotone within the strata that hold most of the rows in which they vary."""
    order, sizes = strata.argsort(kind="stable"), np.bincount(strata)
    steps = np.diff(values[order], axis=0) * (np.diff(strata[order]) == 0)[:, None]
    indicators = build_indicator_matrix(strata[order][1:], len(sizes))
    increases, decreases = (sum_rows_by_class(1.0 * mask, indicators, None) > 0 for mask in (steps > 0, steps < 0))
    return np.asarray(sizes @ (increases ^ decreases) > MIN_SORTED_FRACTION * (sizes @ (increases | decreases)))


def _compute_ranks(column: FloatArray) -> FloatArray:
    """Return ranks scaled to (0, 1), in which tied values share their mean rank."""
    _, inverse, counts = np.unique(column, return_inverse=True, return_counts=True)
    return np.asarray((counts.cumsum() - counts / 2)[inverse] / len(column))


def _center_by_stratum(values: FloatArray, strata: IndexArray) -> FloatArray:
    sizes = np.bincount(strata)
    sums = sum_rows_by_class(values, build_indicator_matrix(strata, len(sizes)), None)
    return np.asarray(values - sums[strata] / sizes[strata, None])


def _remove_trend(values: FloatArray, key: FloatArray, strata: IndexArray) -> FloatArray:
    """Subtract a polynomial in the ranks `key`, fitted separately in each stratum."""
    residuals = np.zeros(values.shape)
    for rows in split_rows_by_class(strata, int(strata.max()) + 1):
        if len(rows) > TREND_DEGREE:
            basis = np.polynomial.legendre.legvander(2 * _compute_ranks(key[rows]) - 1, TREND_DEGREE)
            residuals[rows] = values[rows] - basis @ np.linalg.lstsq(basis, values[rows])[0]
    return residuals * (compute_column_norms(residuals) > 1e-9)


def _standardize(centered: FloatArray) -> FloatArray:
    return centered * invert_or_zero(compute_column_norms(centered) / math.sqrt(len(centered)))
