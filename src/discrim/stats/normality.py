"""Mardia's tests of multivariate skewness and kurtosis, within each class."""

from dataclasses import dataclass

import numpy as np
from scipy.special import chdtrc, ndtr

from discrim.core.data.class_aggregation import split_rows_by_class
from discrim.core.data.labeled_data import LabeledData
from discrim.core.moments.class_moments import ClassMoments
from discrim.core.runtime.arrays import FloatArray, compute_squared_norms
from discrim.core.runtime.threads import split_slice
from discrim.stats.covariances import CovarianceWhiteners

MAX_SKEWNESS_WORK = 2e10  # Multiply-adds, over all classes.
ELEMENTWISE_WORK = 30  # The cost of one elementwise operation, in multiply-adds of a matrix product.
BLOCK_VALUES = 2**19


@dataclass(frozen=True, slots=True, eq=False)
class MardiaTests:
    """One entry per class, which is NaN where the test is omitted."""

    count: FloatArray  # The effective sample size.
    skewness: FloatArray
    skewness_chi2: FloatArray
    skewness_df: FloatArray
    skewness_p: FloatArray
    kurtosis: FloatArray
    kurtosis_z: FloatArray
    kurtosis_p: FloatArray


def compute_mardia_tests(data: LabeledData, moments: ClassMoments, covariances: CovarianceWhiteners) -> MardiaTests:
    """Test each class that has a regular covariance and over p + 1 rows. With p + 1, the statistics are constants.

    The skewness is omitted from the class at which its cumulative cost, cheapest first, exceeds `MAX_SKEWNESS_WORK`.
    """
    statistics, rank = moments.weight_statistics, len(covariances.columns)
    counts, row_counts = statistics.effective_counts, statistics.row_counts
    skewness, kurtosis = np.full((2, len(counts)), np.nan)
    class_rows, total_work = split_rows_by_class(data.codes, len(counts)), 0.0
    for index in np.argsort(row_counts, stable=True).tolist():
        if (whitener := covariances.by_class[index]) is None or counts[index] < rank + 1.5:
            continue
        rows, total_weight = class_rows[index], statistics.total_weights[index]
        whitened = whitener.whiten(data.rows.read_dense(rows) - moments.finite_means[index])
        whitened *= np.sqrt(statistics.class_covariance_scales[index] * total_weight)  # Mardia's divisor is n.
        proportions = data.get_row_weights(rows) / total_weight
        kurtosis[index] = proportions @ compute_squared_norms(whitened) ** 2
        gram_work = len(rows) ** 2 * (rank + 2 * ELEMENTWISE_WORK) / 2
        moment_work = len(rows) * rank**2 * (rank / 3 + ELEMENTWISE_WORK / 2)
        if (total_work := total_work + min(gram_work, moment_work)) <= MAX_SKEWNESS_WORK:
            compute_skewness = compute_skewness_from_gram if gram_work < moment_work else compute_skewness_from_moments
            skewness[index] = compute_skewness(whitened, proportions)
    chi2, df = counts * skewness / 6, np.where(np.isnan(skewness), np.nan, rank * (rank + 1) * (rank + 2) // 6)
    z = (kurtosis - rank * (rank + 2)) * np.sqrt(counts / (8 * rank * (rank + 2)))
    return MardiaTests(counts, skewness, chi2, df, chdtrc(df, chi2), kurtosis, z, 2 * ndtr(-np.abs(z)))


def compute_skewness_from_gram(whitened: FloatArray, proportions: FloatArray) -> float:
    """Return the weighted mean of the cubed inner products of all pairs of rows, in O(n^2 p)."""
    total = 0.0
    for block in split_slice(slice(0, len(whitened)), max(BLOCK_VALUES // len(whitened), 32)):
        products = whitened[block] @ whitened[block.start :].T
        multiplied_proportions = np.r_[proportions[block], 2 * proportions[block.stop :]]  # By symmetry.
        products *= products * products
        total += float(proportions[block] @ products @ multiplied_proportions)
    return max(total, 0.0)


def compute_skewness_from_moments(whitened: FloatArray, proportions: FloatArray) -> float:
    """Return the same value as the sum of the squared third moments, in O(n p^3)."""
    total, (row_count, rank) = 0.0, whitened.shape
    blocks = split_slice(slice(0, row_count), max(BLOCK_VALUES // rank, 1))
    for first in range(rank):  # Only the moments whose smallest index is `first`, each with its multiplicity.
        moments = np.zeros((rank - first, rank - first))
        for block in blocks:
            values = whitened[block, first:]
            moments += (values * (proportions[block] * values[:, 0])[:, None]).T @ values
        squares = moments**2
        total += float(squares[0, 0] + 3 * squares[0, 1:].sum() + 3 * squares[1:, 1:].sum())
    return total
