"""Estimates of how many rows are equal by chance, because their columns are discrete or rounded.

Each estimate is too low for some kind of data, so a count of repeats must exceed all three.
"""

import numpy as np
from scipy import sparse

from discrim.core.data.class_aggregation import convert_to_dense
from discrim.core.data.feature_matrix import MAX_DENSE_BLOCK_SIZE, FeatureMatrix
from discrim.core.data.row_hashing import compute_value_hashes
from discrim.core.runtime.arrays import Array, BoolArray, FloatArray, IndexArray

MAX_COLUMNS = 64
MIN_CONTINUOUS_LEVELS = 12
MAX_CONTINUOUS_TIE_RATE = 0.25
COLUMN_DRAW_COUNT = 9


def read_compact_values(matrix: FeatureMatrix) -> FloatArray:
    """Return the dense values or, for a wide matrix, `MAX_COLUMNS` weighted sums of disjoint sets of columns."""
    if (p := matrix.shape[1]) <= MAX_COLUMNS:
        return matrix.read_dense()
    entries = np.random.default_rng(0).uniform(1, 2, p), np.arange(p) % MAX_COLUMNS, np.arange(p + 1)
    projection = sparse.csr_array(entries, (p, MAX_COLUMNS))
    if matrix.is_sparse:
        return np.asarray(convert_to_dense(matrix.values @ projection))
    blocks = matrix.split_into_blocks(MAX_DENSE_BLOCK_SIZE)
    return np.concatenate([matrix.read_dense(block) @ projection for block in blocks])


def exceeds_chance(
    repeat_count: int, values: FloatArray, codes: IndexArray, class_sizes: IndexArray, is_counted: BoolArray
) -> bool:
    """Return whether `repeat_count` repeated rows, of those in `is_counted`, are clearly more than chance gives.

    `values` and `codes` have one row for each distinct row of each class. `class_sizes` include the repeats.
    """

    def exceeds(expected_count: float) -> bool:
        return bool(repeat_count > 2 * expected_count + 3 * expected_count**0.5 + 2)

    if not exceeds(0):
        return False
    hashes = compute_value_hashes(values)
    if not exceeds(_estimate_from_other_classes(hashes, class_sizes)[is_counted].sum()):
        return False
    tie_rates = np.array([_estimate_tie_rate(column) for column in values.T])
    if not exceeds(_estimate_from_marginals(values, codes, class_sizes, tie_rates)[is_counted].sum()):
        return False
    discrete_columns = np.flatnonzero((tie_rates == 1) & (hashes != hashes[0]).any(axis=0))
    return exceeds(_count_near_duplicates(hashes, codes, discrete_columns, is_counted))


def _estimate_from_other_classes(hashes: Array, class_sizes: IndexArray) -> FloatArray:
    """Return each row's expected repeats, from the ties between classes, which copying does not produce."""
    same_class_fraction = np.sum((class_sizes / class_sizes.sum()) ** 2)
    pair_ratio = max(same_class_fraction / max(1 - same_class_fraction, 1e-9), 1)
    return np.asarray((_count_occurrences(hashes.sum(axis=1)) > 1) * pair_ratio / 2)


def _estimate_from_marginals(
    values: FloatArray, codes: IndexArray, class_sizes: IndexArray, tie_rates: FloatArray
) -> FloatArray:
    """Return each row's probability of a repeat, if the columns are independent within its class."""
    expected_counts, distinct_counts = class_sizes[codes].astype(np.float64), np.bincount(codes)[codes]
    for column, tie_rate in zip(values.T, tie_rates, strict=True):
        cells = np.unique(column, return_inverse=True)[1] * len(class_sizes) + codes
        expected_counts *= (_count_occurrences(cells) - 1 + tie_rate) / distinct_counts
    return -np.expm1(-expected_counts)


def _count_near_duplicates(hashes: Array, codes: IndexArray, columns: IndexArray, is_counted: BoolArray) -> float:
    """Return the median count of rows that merge without a quarter of `columns`. This allows for correlation."""
    if len(columns) == 0:
        return 0.0
    rng, row_hashes = np.random.default_rng(0), hashes.sum(axis=1) + codes.astype(np.uint64)
    draws = (rng.choice(columns, max(len(columns) // 4, 1), replace=False) for _ in range(COLUMN_DRAW_COUNT))
    occurrences = (_count_occurrences(row_hashes - hashes[:, dropped].sum(axis=1)) for dropped in draws)
    return float(np.median([np.sum(1 - 1 / counts[is_counted]) for counts in occurrences]))


def _estimate_tie_rate(column: FloatArray) -> float:
    """Return 1 for a discrete column, and otherwise the fraction of its levels that are one rounding step apart."""
    steps = np.diff(np.unique(column[np.isfinite(column)]))
    if len(steps) + 1 < MIN_CONTINUOUS_LEVELS:
        return 1.0
    tie_rate = (np.count_nonzero(steps < 1.5 * steps.min()) - 1) / len(steps)
    # A transformed grid, such as the logarithms of counts, has steps that are only locally equal.
    regular_fraction = np.mean(np.abs(np.diff(steps)) < 0.1 * steps[1:])
    return 1.0 if max(tie_rate, regular_fraction) > MAX_CONTINUOUS_TIE_RATE else float(tie_rate)


def _count_occurrences(keys: Array) -> IndexArray:
    _, indices, counts = np.unique(keys, return_inverse=True, return_counts=True)
    return np.asarray(counts[indices])
