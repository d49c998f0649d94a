"""Tuning folds as weights on distinct rows, so that a frequency weight equals repeated rows."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from discrim.core.data.folds import build_partitions, is_fold_count
from discrim.core.data.held_out_sample import choose_removed_weights
from discrim.core.data.labeled_data import LabeledData
from discrim.core.runtime.arrays import FloatArray, IndexArray
from discrim.core.sparse.tuning import WeightedFold


@dataclass(frozen=True, slots=True, eq=False)
class SelectionSample:
    data: LabeledData  # Distinct rows, whose weights count observations.
    repeat_counts: FloatArray  # The independent observations that a row is: 1, except in discrete data.
    folds: dict[int, WeightedFold]  # By index among the folds of `cv`. Those that cannot be scored are omitted.

    @classmethod
    def from_rows(
        cls, data: LabeledData, rows: IndexArray, cv: Any, groups: IndexArray | None, with_folds: bool = True
    ) -> SelectionSample:
        """Merge the identical ones among `rows`, and restrict the folds of `data` to them."""
        sample = data if len(rows) == len(data) else data.select_rows(rows)
        first_rows, row_groups = sample.group_identical_rows(np.arange(len(rows)))
        first_rows, row_groups = np.sort(first_rows), first_rows.argsort().argsort()[row_groups]
        # A subsample overrepresents small classes, so each class is scaled back to its proportion.
        ratios = data.sum_class_weights()[sample.codes] / sample.sum_class_weights()[sample.codes]
        weights = sample.get_row_weights() * (ratios / np.average(ratios, weights=sample.weights))
        weights *= sample.compute_weight_statistics().observations_per_weight
        counts = np.bincount(row_groups, weights)
        distinct = replace(sample if len(counts) == len(rows) else sample.select_rows(first_rows), weights=counts)
        repeat_counts = counts / choose_removed_weights(distinct, np.arange(len(counts)), counts, 1)
        if with_folds and is_fold_count(cv) and groups is None and repeat_counts.max() > 1:
            return cls(distinct, repeat_counts, _assign_copies_to_folds(distinct, repeat_counts, cv))

        def count_observations(indices: IndexArray) -> FloatArray:
            return np.bincount(row_groups, weights * np.bincount(indices, minlength=len(data))[rows])

        folds, partitions = {}, build_partitions(cv, data, groups, tuning=True) if with_folds else []
        for index, (partition, test_rows) in enumerate((each, test) for each in partitions for test in each.test_sets):
            training_counts = count_observations(partition.get_training_rows(test_rows, len(data)))
            if fold := WeightedFold.from_counts(distinct.codes, training_counts, count_observations(test_rows)):
                folds[index] = fold
        return cls(distinct, repeat_counts, folds)


def _assign_copies_to_folds(data: LabeledData, repeat_counts: FloatArray, fold_count: int) -> dict[int, WeightedFold]:
    """Split discrete data, in which new rows repeat the training rows, by assigning copies to the folds in rotation.

    A row with one copy is therefore never in both the training set and the test set.
    """
    counts, copy_counts = data.get_row_weights(), np.maximum(repeat_counts.round(), 1)
    order, offsets, folds = data.codes.argsort(stable=True), np.empty(len(data)), {}
    offsets[order] = (copy_counts[order] % fold_count).cumsum()
    for index in range(fold_count):
        test_copy_counts = copy_counts // fold_count + ((offsets - index - 1) % fold_count < copy_counts % fold_count)
        test_counts = counts * (test_copy_counts / copy_counts)
        if fold := WeightedFold.from_counts(data.codes, counts - test_counts, test_counts):
            folds[index] = fold
    return folds
