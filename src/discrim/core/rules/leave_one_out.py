"""Exact leave-one-out scores of the classical rules, by a rank-one downdate of the covariance."""

import numpy as np

from discrim.core.covariance.parameters import GaussianParameters
from discrim.core.covariance.taper import (
    CLASS_DOF_PER_COLUMN,
    MIN_TAPERED_COLUMNS,
    POOLED_DOF_PER_COLUMN,
    compute_taper,
)
from discrim.core.data.class_aggregation import split_rows_by_class
from discrim.core.data.class_weights import ClassWeightStatistics
from discrim.core.data.feature_matrix import CACHE_BLOCK_SIZE
from discrim.core.data.labeled_data import LabeledData
from discrim.core.moments.class_moments import ClassMoments
from discrim.core.rules.construction import build_rule
from discrim.core.rules.decision import Decision
from discrim.core.rules.linear import LinearRule
from discrim.core.rules.quadratic import QuadraticRule
from discrim.core.runtime.arrays import BoolArray, FloatArray, IndexArray, compute_squared_norms, divide_or_zero
from discrim.core.runtime.threads import parallel_map, split_slice

MIN_REMAINDER = 1e-3  # A downdate that keeps a smaller fraction of the scatter along the row loses too many digits.


def has_closed_form(parameters: GaussianParameters, moments: ClassMoments) -> bool:
    if not parameters.is_classical:
        return False
    # With relative weights, the divisor of a class covariance depends on the rows of all classes.
    return parameters.has_shared_covariance or not moments.weight_statistics.fractional_row_count


def compute_removed_weights(data: LabeledData, statistics: ClassWeightStatistics) -> FloatArray:
    """Return the weight removed with every row: one unit of a frequency weight, or all of a relative weight."""
    return data.get_row_weights() if statistics.fractional_row_count else np.minimum(data.get_row_weights(), 1)


def find_tapered_folds(parameters: GaussianParameters, moments: ClassMoments, data: LabeledData) -> BoolArray:
    """Return the (n,) mask of the rows without which a `shrinkage` of None no longer gives the classical rule."""
    statistics, rank = moments.weight_statistics, len(parameters.covariances[0].whitener.columns)
    if rank < MIN_TAPERED_COLUMNS:
        return np.zeros(len(data), dtype=bool)
    removed_weights = compute_removed_weights(data, statistics)
    if not parameters.has_shared_covariance:
        dof = statistics.class_dof[data.codes] - removed_weights
        return (compute_taper(dof, rank, CLASS_DOF_PER_COLUMN) > 0) & (removed_weights > 0)
    counts = statistics.total_weights.sum() - removed_weights
    if statistics.fractional_row_count:  # Kish's effective sample size.
        weight_norm = np.hypot.reduce(statistics.weight_norms)
        counts = divide_or_zero((counts / weight_norm) ** 2, 1 - (removed_weights / weight_norm) ** 2)
    return compute_taper(counts - np.count_nonzero(statistics.total_weights), rank, POOLED_DOF_PER_COLUMN) > 0


def score_leave_one_out(
    parameters: GaussianParameters,
    moments: ClassMoments,
    data: LabeledData,
    decision: Decision,
    log_proba: FloatArray,
    predictions: IndexArray,
) -> IndexArray:
    """Fill (n, k) `log_proba` and (n,) `predictions`, and return the indices of the rows that need a refit."""
    (n, p), k, rule, statistics = data.rows.shape, len(data.classes), build_rule(parameters), moments.weight_statistics
    removed_weights, needs_refit = compute_removed_weights(data, statistics), np.zeros(n, dtype=bool)
    block_size = max(2 * CACHE_BLOCK_SIZE // max(p, k), 256)

    def score_block(rows: IndexArray) -> None:
        block, class_index, weights = data.rows.read_dense(rows), int(data.codes[rows[0]]), removed_weights[rows]
        with np.errstate(all="ignore"):
            if isinstance(rule, LinearRule):
                scores, remainder = _score_linear(rule, statistics, class_index, block, weights)
            else:
                scores, remainder = _score_quadratic(rule, statistics, class_index, block, weights)
            if (has_zero_weight := weights == 0).any():  # Such a row can differ from its class in a separator.
                block = data.rows.read_dense(rows[has_zero_weight])
                scores[:, has_zero_weight], remainder[has_zero_weight] = rule.compute_scores(block, np.zeros(k)), 1
            needs_refit[rows] = ~(remainder > MIN_REMAINDER) | ~np.isfinite(scores.sum(axis=0))
            scores += decision.log_priors[:, None]
            scores -= scores.max(axis=0)
            scores -= np.log(np.exp(scores).sum(axis=0))
            log_proba[rows], predictions[rows] = scores.T, decision.choose_classes(scores) % k

    class_rows = filter(len, split_rows_by_class(data.codes, k))
    single_class_blocks = [rows[span] for rows in class_rows for span in split_slice(slice(0, len(rows)), block_size)]
    parallel_map(score_block, single_class_blocks, work=n * p * p)
    if statistics.fractional_row_count == 1:  # Without that row, the weights are frequencies.
        needs_refit |= removed_weights % 1 > 0
    if rule.separators is not None and data.count_distinct_rows(p + k + 1) is not None:
        # With one distinct row fewer, a separating linear combination may be rejected as spurious.
        rows = data.find_weighted_rows()
        unique = np.unique_all(data.hash_rows(slice(0, n))[rows])
        # A fit on at most p + k rows does not search for duplicates, so all of them count as distinct.
        needs_refit[rows if len(rows) <= p + k else rows[unique.indices[unique.counts == 1]]] = True
    return np.flatnonzero(needs_refit)


def _score_linear(
    rule: LinearRule, statistics: ClassWeightStatistics, class_index: int, block: FloatArray, weights: FloatArray
) -> tuple[FloatArray, FloatArray]:
    centroids = rule.whiten_mean_differences(class_index)
    block -= rule.means[class_index]
    residuals = rule.whitener.whiten(block)
    squared_norms = compute_squared_norms(residuals)
    kept_fraction = 1 - weights / statistics.total_weights[class_index]  # Of the class's total weight.
    downdate_scale = weights / kept_fraction * statistics.pooled_covariance_scale
    remainder = 1 - downdate_scale * squared_norms
    inner_products = centroids[:, : residuals.shape[1]] @ residuals.T
    distances = np.square(squared_norms - inner_products)  # Becomes the squared distances minus squared_norms.
    distances *= downdate_scale / remainder
    distances -= 2 * inner_products
    distances += compute_squared_norms(centroids)[:, None]
    distances[class_index] = squared_norms / (remainder * kept_fraction**2) - squared_norms
    kept_weight, observations_per_weight = statistics.total_weights.sum() - weights, np.ones(1)
    if statistics.fractional_row_count:
        weight_norm = np.hypot.reduce(statistics.weight_norms)
        kept_square_fraction = 1 - (weights / weight_norm) ** 2
        observations_per_weight = kept_weight / weight_norm / weight_norm / kept_square_fraction
        kept_fraction = np.minimum(kept_fraction, kept_square_fraction)
    dof = kept_weight * observations_per_weight - np.count_nonzero(statistics.total_weights)
    distances *= statistics.pooled_covariance_scale * dof / observations_per_weight / -2
    return distances, np.minimum(remainder, kept_fraction) * (dof > 1e-3)


def _score_quadratic(
    rule: QuadraticRule, statistics: ClassWeightStatistics, class_index: int, block: FloatArray, weights: FloatArray
) -> tuple[FloatArray, FloatArray]:
    count, whitener = statistics.total_weights[class_index], rule.whiteners[class_index]
    scores = rule.compute_scores(block, np.zeros(len(rule.means)))
    distances = compute_squared_norms(whitener.whiten(block - rule.means[class_index]))
    kept_fraction, dof_ratio = 1 - weights / count, (count - 1) / (count - weights - 1)
    remainder = 1 - weights / kept_fraction / (count - 1) * distances
    log_det_change = np.log(remainder) + len(whitener.columns) * np.log(dof_ratio)
    scores[class_index] -= (distances / (remainder * kept_fraction**2 * dof_ratio) - distances + log_det_change) / 2
    return scores, remainder
