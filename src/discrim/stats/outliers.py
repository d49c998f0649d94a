"""Outlier tests on the distance of a row from its class mean, corrected for the row's effect on the estimates."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import chdtri, fdtrc

from discrim.core.covariance.shrinkage import RegularizedCovariance
from discrim.core.data.feature_matrix import FeatureMatrix
from discrim.core.data.labeled_data import LabeledData
from discrim.core.linalg.whitening import Whitener
from discrim.core.moments.class_moments import ClassMoments
from discrim.core.runtime.arrays import BoolArray, FloatArray, IndexArray, compute_squared_norms, divide_or_zero
from discrim.stats.covariances import CovarianceWhiteners

FAMILYWISE_ERROR_RATE = 0.01  # The probability of flagging any row of Gaussian data.
MIN_RESIDUAL_DOF = 10  # A class covariance is used if its degrees of freedom exceed the rank by at least this.
MIN_P_VALUE = 1e-300
MIN_REMAINDER = 1e-9  # A covariance is singular without a row if its determinant falls below this fraction.


@dataclass(frozen=True, slots=True, eq=False)
class CaseTests:
    """One entry per row. `df` and `p_value` are NaN for a row that cannot be tested."""

    mahalanobis_sq: FloatArray
    distance_sq: FloatArray  # The chi-square value with `df` degrees of freedom that has the same p-value.
    df: FloatArray
    p_value: FloatArray
    outlier: BoolArray


def compute_case_tests(
    data: LabeledData, moments: ClassMoments, covariances: CovarianceWhiteners, fallback: Whitener
) -> CaseTests:
    """Test every row. If the pooled covariance is singular, only compute distances, with `fallback`.

    The class covariances must be the classes' own: the Beta distribution does not hold for partly pooled ones.
    """
    if covariances.pooled is not None and len(indicators := _find_two_valued_columns(data.rows, covariances.columns)):
        pooled = RegularizedCovariance.from_unshrunk(moments.pooled_covariance, covariances.pooled)
        covariances = CovarianceWhiteners.from_moments(moments, pooled, indicators)
    statistics, rank = moments.weight_statistics, len(covariances.columns)
    if covariances.pooled is None:
        distances = _compute_class_distances(data, moments, [fallback] * len(moments.classes))
        untested = np.full(len(data), np.nan)
        return CaseTests(distances, distances, untested, untested, np.zeros(len(data), bool))
    uses_class_covariance = np.isfinite(covariances.log_dets) & (statistics.class_dof >= rank + MIN_RESIDUAL_DOF)
    whiteners = [
        whitener if whitener is not None and is_used else covariances.pooled
        for whitener, is_used in zip(covariances.by_class, uses_class_covariance, strict=True)
    ]
    distances = _compute_class_distances(data, moments, whiteners)
    dof = np.where(uses_class_covariance, statistics.class_dof, statistics.pooled_dof)
    weights, is_fractional = data.get_row_weights(), statistics.fractional_row_count > 0
    weights = weights * statistics.observations_per_weight if is_fractional else np.minimum(weights, 1)
    counts, dof = statistics.counts[data.codes], dof[data.codes]
    # The only row of a class to differ in a discrete column has a p-value of 0 under its class's covariance.
    remainders = 1 - divide_or_zero(weights * distances * counts, (counts - weights) * dof)
    if (needs_pooled := uses_class_covariance[data.codes] & (remainders < MIN_REMAINDER)).any():
        residuals = data.rows.read_dense(np.flatnonzero(needs_pooled)) - moments.finite_means[data.codes[needs_pooled]]
        distances[needs_pooled] = compute_squared_norms(covariances.pooled.whiten(residuals))
        dof[needs_pooled] = statistics.pooled_dof
    p = _compute_in_sample_p_values(distances, rank, counts, dof, weights)
    chi2 = chdtri(rank, np.maximum(p, MIN_P_VALUE))
    chi2 = np.where(p < MIN_P_VALUE, np.maximum(chi2, distances), chi2)
    test_count = statistics.row_counts.sum() if is_fractional else statistics.counts.sum()
    return CaseTests(distances, chi2, np.where(np.isnan(p), np.nan, rank), p, p < FAMILYWISE_ERROR_RATE / test_count)


def _find_two_valued_columns(rows: FeatureMatrix, columns: IndexArray) -> IndexArray:
    """Return those of `columns` that have at most two distinct values, and so encode a category."""
    extremes = np.empty((0, len(columns)))
    for block in rows.split_into_blocks():
        values = np.vstack([extremes, rows.read_dense(block)[:, columns]])
        extremes = np.array([values.min(axis=0), values.max(axis=0)])
        is_two_valued = ((values == extremes[0]) | (values == extremes[1])).all(axis=0)
        columns, extremes = columns[is_two_valued], extremes[:, is_two_valued]
        if len(columns) == 0:
            break
    return columns


def _compute_class_distances(data: LabeledData, moments: ClassMoments, whiteners: Sequence[Whitener]) -> FloatArray:
    """Return every row's squared distance from its class mean, under the whitener of its class."""
    distances = np.empty(len(data))
    is_pooled = all(whitener is whiteners[0] for whitener in whiteners)
    for block in data.rows.split_into_blocks():
        codes = data.codes[block]
        residuals = data.rows.read_dense(block) - moments.finite_means[codes]
        if is_pooled:
            distances[block] = compute_squared_norms(whiteners[0].whiten(residuals))
            continue
        for code in np.flatnonzero(np.bincount(codes)).tolist():
            mask = codes == code
            distances[block][mask] = compute_squared_norms(whiteners[code].whiten(residuals[mask]))
    return distances


def _compute_in_sample_p_values(
    distances: FloatArray, rank: int, counts: FloatArray, dof: FloatArray, weights: FloatArray
) -> FloatArray:
    """Return the upper tail probabilities of `distances` for rows that contribute `weights` to their class `counts`.

    For a weight of 1, ``counts * distances / ((counts - 1) * dof)`` is exactly Beta(rank / 2, (dof - rank) / 2).
    That is equivalent to Hotelling's test of the row against all other rows, which generalizes to any weight.
    """
    other_counts, residual_dof = counts - weights, dof - weights - rank + 1
    other_counts = np.where((other_counts > 1e-9 * counts) & (residual_dof > 0), other_counts, np.nan)
    fraction = distances * counts / (other_counts * dof)
    with np.errstate(divide="ignore"):
        ratio = fraction / np.maximum(1 - weights * fraction, 0) * counts / (other_counts + 1)
    return np.asarray(fdtrc(rank, residual_dof, ratio * residual_dof / rank))
