"""Detection of rows that are copies of each other, as opposed to equal by chance."""

import math

import numpy as np
from scipy.sparse import coo_array, csgraph

from discrim.core.data.chance_duplicates import exceeds_chance, read_compact_values
from discrim.core.data.labeled_data import LabeledData
from discrim.core.data.labels import merge_classes
from discrim.core.data.row_hashing import compute_row_hashes
from discrim.core.data.subsampling import draw_bernoulli_sample
from discrim.core.runtime.arrays import Array, BoolArray, IndexArray

# A sample of 30 sqrt(n) rows contains about 9 pairs of copies for each 1% of the rows that are repeated.
SAMPLE_SIZE_FACTOR, MIN_SAMPLE_SIZE = 30, 2000
MIN_DUPLICATE_FRACTION = 0.005
MAX_OVERLAP_SAMPLE_SIZE = 50_000


def find_duplicate_groups(data: LabeledData) -> IndexArray | None:
    """Return codes shared by rows with equal values and class, or None unless such rows clearly exceed chance."""
    if data.rows.shape[1] == 0:
        return None
    sample, rows = data, None if data.weights is None or data.weights.all() else data.find_weighted_rows()
    row_count = len(data) if rows is None else len(rows)
    sample_size = max(MIN_SAMPLE_SIZE, SAMPLE_SIZE_FACTOR * math.isqrt(row_count))
    if rows is not None or row_count > sample_size:
        indices = draw_bernoulli_sample(row_count, sample_size)
        sample = data.select_rows(indices if rows is None else rows[indices])
    if not _may_have_duplicates(sample):
        return None
    hashes = compute_row_hashes(sample.rows, slice(0, len(sample)))
    _, first_rows, counts = np.unique(hashes + sample.codes.astype(np.uint64), return_index=True, return_counts=True)
    if len(sample) - len(counts) < MIN_DUPLICATE_FRACTION * len(sample) ** 2 / row_count:
        return None
    distinct = sample.select_rows(first_rows)
    if not exceeds_chance(
        int(np.count_nonzero(counts > 1)),
        read_compact_values(distinct.rows),
        distinct.codes,
        np.bincount(sample.codes),
        np.ones(len(distinct), dtype=bool),
    ):
        return None
    return encode_by_first_occurrence(data.hash_rows(slice(0, len(data))))


def find_repeated_rows(training: LabeledData, test: LabeledData) -> BoolArray:
    """Return the mask of the `test` rows that repeat `training` rows, which is all False if chance explains them."""
    classes = merge_classes([training.classes, test.classes])
    tables = [data.with_classes(classes) for data in (training, test)]
    training_hashes, test_hashes = hashes = [data.hash_rows(slice(0, len(data))) for data in tables]
    is_repeated = np.isin(test_hashes, training_hashes)
    if not is_repeated.any() or np.array_equal(np.sort(training_hashes), np.sort(test_hashes)):
        return is_repeated
    training_rows, test_rows = samples = [draw_bernoulli_sample(len(data), MAX_OVERLAP_SAMPLE_SIZE) for data in tables]
    distinct_hashes, first_rows = np.unique(np.r_[hashes[0][training_rows], hashes[1][test_rows]], return_index=True)
    tables = [data.select_rows(rows) for data, rows in zip(tables, samples, strict=True)]
    values = np.concatenate([read_compact_values(data.rows) for data in tables])[first_rows]
    codes = np.concatenate([data.codes for data in tables])
    is_tested = np.isin(distinct_hashes, test_hashes[test_rows])
    repeat_count = int(np.count_nonzero(is_tested & (first_rows < len(training_rows))))
    return is_repeated & exceeds_chance(repeat_count, values, codes[first_rows], np.bincount(codes), is_tested)


def merge_groups(first: IndexArray, second: IndexArray) -> IndexArray:
    """Return the finest grouping in which rows share a code if they do in `first` or in `second`."""
    node_count = int(first.max() + second.max()) + 2
    edges = coo_array((np.ones(len(first)), (first, second + first.max() + 1)), (node_count, node_count))
    return encode_by_first_occurrence(csgraph.connected_components(edges, directed=False)[1][first])


def encode_by_first_occurrence(values: Array) -> IndexArray:
    _, first_occurrences, codes = np.unique(values, return_index=True, return_inverse=True)
    return np.asarray(first_occurrences.argsort().argsort()[codes])


def _may_have_duplicates(data: LabeledData) -> bool:
    """Return False if the first or the last column has no ties, which is far cheaper than hashing the rows."""
    if len(data) < 2 or data.rows.is_sparse:
        return len(data) > 1
    for column in (0, -1):
        values = np.sort(data.rows.read_column(column))
        if (values[1:] > values[:-1]).all():
            return False
    return True
