"""The distinct rows, their folds, and bounded samples that depend on neither row order nor column units."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Self

import numpy as np

from discrim.core.data.class_aggregation import split_rows_by_class
from discrim.core.data.folds import draw_stratified_folds, join_duplicate_groups
from discrim.core.data.held_out_sample import choose_removed_weights
from discrim.core.data.labeled_data import LabeledData
from discrim.core.data.subsampling import select_lowest_keys
from discrim.core.moments.class_moments import ClassMoments
from discrim.core.runtime.arrays import FloatArray, IndexArray, compute_squared_norms, invert_or_zero

FOLD_COUNT = 5
MAX_COPIES = 20  # A frequent row of discrete data is divided into this many, so that every fold trains on it.
TIE_BREAK_SCALE, KEY_TOLERANCE = 1e-6, 1e-12


@dataclass(frozen=True, slots=True, eq=False)
class RowSample:
    """Indices into labeled data, ordered by class."""

    rows: IndexArray
    codes: IndexArray
    weights: FloatArray  # The observations that a row stands for, relative to the size of the sample.
    own_weights: FloatArray  # The observations in the row and its duplicates.
    repeat_counts: FloatArray  # The independent observations that a row is: 1, except in discrete data.
    folds: IndexArray
    random_keys: FloatArray

    @classmethod
    def from_data(
        cls,
        data: LabeledData,
        groups: IndexArray | None,
        moments: ClassMoments,
        columns: IndexArray,
        rng: np.random.Generator,
        row_folds: IndexArray | None = None,
    ) -> Self:
        """Merge identical rows, and assign folds unless `row_folds` gives them.

        `moments` describe `data`, or the rows that it is a sample of. Only `columns` order the rows.
        """
        sorted_rows, duplicate_groups = sort_rows(data, moments, columns)
        if row_folds is not None:
            groups = row_folds[sorted_rows]
        elif groups is not None:
            groups = join_duplicate_groups(duplicate_groups, groups[sorted_rows])
        if groups is not None:
            duplicate_groups = np.unique_inverse(duplicate_groups * (groups.max() + 1) + groups).inverse_indices
        weights = np.bincount(duplicate_groups, data.get_row_weights(sorted_rows)).astype(np.float64)
        weights *= moments.weight_statistics.observations_per_weight
        positions = np.empty(len(weights), dtype=np.intp)
        positions[duplicate_groups] = np.arange(len(sorted_rows))
        repeat_counts = weights / choose_removed_weights(data, sorted_rows[positions], weights, 1.0)
        copies = np.minimum(repeat_counts + 1e-9, MAX_COPIES).astype(np.intp)
        weights, repeat_counts = (weights / copies).repeat(copies), (repeat_counts / copies).repeat(copies)
        positions = positions.repeat(copies)
        rows, groups = sorted_rows[positions], groups[positions] if groups is not None and np.ptp(groups) else None
        codes = data.codes[rows]
        if row_folds is None:
            folds = assign_folds(draw_stratified_folds(codes, FOLD_COUNT, groups, rng), len(rows))
        else:
            folds = row_folds[rows]
        return cls(rows, codes, weights, weights, repeat_counts, folds, rng.random(len(rows)))

    @classmethod
    def from_all_rows(cls, data: LabeledData) -> Self:
        """Return the rows with positive weight as they are, in one fold."""
        rows = data.find_weighted_rows()
        rows = rows[data.codes[rows].argsort(stable=True)]
        weights = data.get_row_weights(rows) * data.compute_weight_statistics().observations_per_weight
        ones = np.ones(len(rows))
        return cls(rows, data.codes[rows], weights, weights, ones, np.zeros_like(rows), ones)

    def __len__(self) -> int:
        return len(self.rows)

    def draw_subsample(self, max_rows: int, class_weights: FloatArray) -> RowSample:
        """Return a priority sample, in which the classes have the proportions of `class_weights`."""
        k, keys = len(class_weights), self.random_keys / self.weights
        selected = select_lowest_keys(keys / (2 * keys.max()), self.codes, max_rows, max_rows // (3 * k))
        codes, weights, max_keys = self.codes[selected], self.weights[selected], np.zeros(k)
        np.maximum.at(max_keys, codes, keys[selected])
        is_truncated = np.bincount(codes, minlength=k) < np.bincount(self.codes, minlength=k)
        weights = np.maximum(weights, is_truncated[codes] / max_keys[codes])
        total_weight = self.weights.sum() * len(selected) / len(self)
        weights *= (class_weights * (total_weight / class_weights.sum()))[codes] / np.bincount(codes, weights)[codes]
        return replace(RowSample(*(getattr(self, field.name)[selected] for field in fields(self))), weights=weights)


def assign_folds(test_sets: Sequence[IndexArray], row_count: int) -> IndexArray:
    """Return each row's fold. More than `FOLD_COUNT` disjoint `test_sets` are merged round-robin."""
    folds = np.zeros(row_count, dtype=np.intp)
    for index, test_rows in enumerate(test_sets):
        folds[test_rows] = index % FOLD_COUNT
    return folds


def sort_rows(data: LabeledData, moments: ClassMoments, columns: IndexArray) -> tuple[IndexArray, IndexArray]:
    """Return the rows with positive weight, ordered by class and content, and codes that identical rows share."""
    rows, keys = data.find_weighted_rows(), _compute_sort_keys(data, moments, columns)
    rows = rows[keys[rows].argsort()]
    rows = rows[np.concatenate(split_rows_by_class(data.codes[rows], len(data.classes)))]
    # Only rows with the same key as a neighbor need to be hashed.
    is_tied = np.abs(np.diff(keys[rows])) <= KEY_TOLERANCE * np.abs(keys[rows[1:]])
    first_copies, tied = np.arange(len(rows)), np.flatnonzero(np.append(is_tied, False) | np.insert(is_tied, 0, False))
    if len(tied):
        first_rows, groups = data.select_rows(rows[tied]).group_identical_rows(np.arange(len(tied)))
        first_copies[tied] = tied[first_rows[groups]]
    return rows, (np.cumsum(first_copies == np.arange(len(rows))) - 1)[first_copies]


def compute_total_deviations(moments: ClassMoments) -> FloatArray:
    """Return the (p,) standard deviations about the grand mean, which are 0 for constant columns."""
    weights = moments.weight_statistics.total_weights
    between = np.hypot.reduce(moments.centered_means * np.sqrt(weights)[:, None])
    norms = np.hypot(moments.pooled_scatter.column_norms, between)
    return np.asarray(norms * (norms > moments.compute_rounding_norms(False)[0]) / float(weights.sum()) ** 0.5)


def compute_inverse_scales(moments: ClassMoments, columns: IndexArray) -> FloatArray:
    """Return the (p,) multipliers that standardize `columns`, and 0 for the other columns."""
    inverse_scales = np.zeros(moments.n_features)
    inverse_scales[columns] = invert_or_zero(compute_total_deviations(moments)[columns])
    return inverse_scales


def compute_grand_mean(moments: ClassMoments) -> FloatArray:
    largest_class = moments.counts.argmax()
    return np.asarray(moments.finite_means[largest_class] - moments.centered_means[largest_class])


def _compute_sort_keys(data: LabeledData, moments: ClassMoments, columns: IndexArray) -> FloatArray:
    """Return each row's squared standardized distance from a point near the grand mean, up to a constant."""
    inverse_scales, offset = compute_inverse_scales(moments, columns), np.zeros(moments.n_features)
    offset[columns] = TIE_BREAK_SCALE * np.random.default_rng(0).standard_normal(len(columns))
    mean = compute_grand_mean(moments)
    if data.rows.is_sparse:
        scaled = data.rows.values.multiply(inverse_scales).tocsr()
        return np.asarray(scaled.power(2).sum(axis=1) - 2 * (scaled @ (mean * inverse_scales + offset)))

    def compute_keys(span: slice) -> FloatArray:
        scaled = data.rows.read_dense(span) - mean
        scaled *= inverse_scales
        return np.asarray(compute_squared_norms(scaled) - scaled @ (2 * offset))

    with np.errstate(all="ignore"):  # A row with zero weight can be arbitrarily distant.
        return np.concatenate([*map(compute_keys, data.rows.split_into_blocks())])
