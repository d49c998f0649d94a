"""A bounded, mergeable sample of the training rows, which are held out one at a time after the fit.

It is a priority sample (Duffield, Lund and Thorup): a row's key is a hash of its content divided by the weight
that it represents. Up to `MAX_HASHED_ROWS` rows it therefore depends neither on their order nor on their chunks.
Beyond that, rows are first thinned by index, so that the cost does not grow with the data.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from discrim.core.data.labeled_data import LabeledData
from discrim.core.data.labels import merge_classes
from discrim.core.data.row_hashing import compute_row_hashes
from discrim.core.data.subsampling import draw_bernoulli_sample, select_lowest_keys
from discrim.core.runtime.arrays import Array, FloatArray, IndexArray

MAX_HASHED_ROWS, MAX_VALUES = 20_000, 2**22
MAX_SCORES = 2**24  # Rows times classes, unless that leaves fewer than 10 rows for each class.
TARGET_ROWS, TARGET_CLASS_ROWS = 4000, 200
MAX_DISCRETE_LEVELS = 12  # With at most this many values per column, identical rows are not taken for copies.


@dataclass(frozen=True, slots=True, eq=False)
class HeldOutSample:
    data: LabeledData  # A copy, with positive weights.
    represented_weights: FloatArray  # The weights divided by the probability of surviving the thinning.

    @classmethod
    def from_data(cls, data: LabeledData, row_counts: IndexArray, total_row_count: int = 0) -> HeldOutSample:
        """Sample `data`. `row_counts` by class, and `total_row_count`, may include earlier chunks of a stream."""
        total_row_count = max(total_row_count, int(row_counts.sum()))
        capacity, class_quota = _compute_capacity(data.rows.shape[1], len(data.classes))
        indices: IndexArray
        if total_row_count <= MAX_HASHED_ROWS:
            indices, fractions = np.arange(len(data)), np.ones(len(row_counts))
        else:
            indices, fractions = _thin_rows(data, row_counts, capacity / total_row_count, class_quota)
        if len(indices) * data.rows.shape[1] > MAX_VALUES and len(indices) == len(data) > capacity:
            data = data.copy_labels_to_host()
            return cls(data, data.get_row_weights()).compact()
        selected = data.select_rows(indices)
        if selected.weights is not None and not selected.weights.all():
            selected = selected.select_rows(selected.find_weighted_rows())
        return cls(selected, selected.get_row_weights() / fractions[selected.codes])

    @property
    def is_oversized(self) -> bool:
        n, p = self.data.rows.shape
        return n > 2 * max(_compute_capacity(p, len(self.data.classes))[0], min(MAX_HASHED_ROWS, MAX_VALUES // (2 * p)))

    def compact(self) -> HeldOutSample:
        """Merge identical rows, and keep those with the lowest keys."""
        data, rows = self.data, self.data.find_weighted_rows()
        if len(rows) == 0:
            return HeldOutSample(data.select_rows(rows), np.empty(0))
        hashes = compute_row_hashes(data.rows, slice(0, len(data)))  # They identify the copies, and give the keys.
        _, first_indices, groups, _ = np.unique_all(hashes[rows] + data.codes[rows].astype(np.uint64))
        weights = np.bincount(groups, data.get_row_weights(rows))
        represented, rows = np.bincount(groups, self.represented_weights[rows]), rows[first_indices]
        capacity, class_quota = _compute_capacity(data.rows.shape[1], len(data.classes))
        selected: IndexArray = np.arange(len(rows))
        if len(rows) > capacity:
            ranks = (_convert_to_uniform(hashes[rows]) / represented).argsort().argsort()
            selected = select_lowest_keys(ranks / len(rows), data.codes[rows], capacity, class_quota)
        selected = selected[rows[selected].argsort()]
        return HeldOutSample(
            replace(data.select_rows(rows[selected]), weights=weights[selected]), represented[selected]
        )

    def estimate_weights(self, class_weights: FloatArray) -> FloatArray:
        """Return the weight that every row of a compacted sample stands for, which sums to `class_weights`."""
        codes, weights, k = self.data.codes, self.represented_weights, len(class_weights)
        is_truncated = np.bincount(codes, weights, k) < class_weights * (1 - 1e-9)
        if is_truncated[codes].any():
            max_keys = np.zeros(k)
            hashes = compute_row_hashes(self.data.rows, slice(0, len(codes)))
            np.maximum.at(max_keys, codes, _convert_to_uniform(hashes) / weights)
            weights = np.maximum(weights, is_truncated[codes] / max_keys[codes])
        return np.asarray(weights / np.bincount(codes, weights, k)[codes] * class_weights[codes])


def merge_samples(samples: Sequence[HeldOutSample]) -> HeldOutSample:
    if len(samples) == 1:
        return samples[0]
    data = concatenate_chunks([sample.data for sample in samples])
    merged = HeldOutSample(data, np.concatenate([sample.represented_weights for sample in samples]))
    return merged.compact() if merged.is_oversized else merged


def concatenate_chunks(chunks: Sequence[LabeledData]) -> LabeledData:
    """Return the rows of `chunks`, which are on the host, encoded for the union of their classes."""
    classes = merge_classes([chunk.classes for chunk in chunks])
    if all(chunk.rows.is_sparse for chunk in chunks):
        rows = replace(chunks[0].rows, values=sparse.vstack([chunk.rows.values for chunk in chunks], format="csr"))
    else:
        rows = chunks[0].rows.with_values(np.concatenate([chunk.rows.read_dense() for chunk in chunks]))
    codes = [(chunk if len(chunk.classes) == len(classes) else chunk.with_classes(classes)).codes for chunk in chunks]
    is_weighted = any(chunk.weights is not None for chunk in chunks)
    weights = np.concatenate([chunk.get_row_weights() for chunk in chunks]) if is_weighted else None
    return LabeledData(rows, classes, np.concatenate(codes), weights)


def choose_removed_weights(data: LabeledData, rows: IndexArray, weights: FloatArray, unit_weight: float) -> FloatArray:
    """Return the weight to hold out with each of the distinct `rows`, whose copies have a total of `weights`."""
    # A duplicate left in training makes held-out scores optimistic, unless new rows will be duplicates too.
    expects_duplicates = weights.mean() >= 3 * unit_weight and _is_discrete(data.rows.read_dense(rows[:256]))
    return np.minimum(weights, unit_weight) if expects_duplicates else weights


def _is_discrete(block: FloatArray) -> bool:
    level_counts = 1 + np.count_nonzero(np.diff(np.sort(block, axis=0), axis=0), axis=0)
    return bool(level_counts.max() <= max(2, min(MAX_DISCRETE_LEVELS, len(block) // 2)))


def _compute_capacity(column_count: int, class_count: int) -> tuple[int, int]:
    """Return the maximum number of rows, and how many of them each class is guaranteed."""
    min_rows = max(min(500, 8 * MAX_VALUES // column_count), 100, 10 * class_count)
    capacity = max(
        min(MAX_VALUES // column_count, max(TARGET_ROWS, min(40 * class_count, MAX_SCORES // class_count))), min_rows
    )
    return capacity, min(TARGET_CLASS_ROWS, capacity // class_count)


def _thin_rows(
    data: LabeledData, row_counts: IndexArray, fraction: float, class_quota: int
) -> tuple[IndexArray, FloatArray]:
    """Return a Bernoulli sample of indices, and its rate in each class, which is above `fraction` in small classes."""
    fractions = np.array([min(max(class_quota / count, fraction), 1) if count else 0 for count in row_counts.tolist()])
    max_fraction = float(fractions.max())
    if max_fraction == 0:
        return np.arange(0), fractions
    indices = draw_bernoulli_sample(len(data), len(data) * max_fraction, int(row_counts.sum()))
    if max_fraction > fraction:
        thresholds = (fractions / max_fraction)[data.copy_labels_to_host().codes[indices]]
        indices = indices[np.random.default_rng(len(indices)).random(len(indices)) < thresholds]
    return indices, fractions


def _convert_to_uniform(hashes: Array) -> FloatArray:
    """Return values in (0, 1]. `hashes` must ignore class codes, which change as a stream gains classes."""
    return np.asarray((hashes + 1.0) / 2.0**64)
