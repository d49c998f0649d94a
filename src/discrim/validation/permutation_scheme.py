"""Folds and label permutations under which the true labels are exchangeable with the permuted ones."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import gammaln

from discrim.core.data.folds import (
    FoldPartition,
    build_partitions,
    draw_stratified_folds,
    is_fold_count,
    is_leave_one_out,
    is_splitter,
)
from discrim.core.runtime.arrays import IndexArray
from discrim.validation.task import CrossValidationTask

# Labels stay within fixed folds that have this many rows or groups each, or that allow this many labelings.
MIN_UNITS_PER_FOLD, MIN_LABELINGS = 4, 1000
STATISTIC_TOLERANCE = 1e-12  # Statistics this close are tied, since rounding could reorder them.


@dataclass(frozen=True, slots=True, eq=False)
class PermutationScheme:
    partitions: list[FoldPartition]  # Empty for leave-one-out.
    codes: IndexArray
    units: IndexArray  # (n,) the group of each row, or its index
    strata: IndexArray  # (n,) units swap labels only within these

    @classmethod
    def from_task(cls, task: CrossValidationTask, cv: Any, rng: np.random.Generator) -> PermutationScheme:
        codes = task.data.codes
        units = np.arange(len(codes)) if task.groups is None else task.groups
        partitions, are_fixed = _draw_label_independent_folds(cv, task, units, rng)
        strata = np.zeros(len(codes), dtype=np.intp)
        if are_fixed and len(partitions) == 1:
            for stratum, rows in enumerate(partitions[0].test_sets, 1):
                strata[rows] = stratum
            has_small_folds = MIN_UNITS_PER_FOLD * len(partitions[0].test_sets) > units.max() + 1
            if has_small_folds and _compute_log_labeling_count(codes, units, strata) < math.log(MIN_LABELINGS):
                strata[:] = 0
        return cls(partitions, codes, units, strata)

    def draw_labelings(self, count: int, rng: np.random.Generator) -> IndexArray:
        return permute_labels(self.codes, self.units, self.strata, count, rng)

    def list_folds(self) -> list[tuple[IndexArray, IndexArray]]:
        return list_folds(self.partitions or [FoldPartition(list(self.units[:, None]))], len(self.codes))


def list_folds(partitions: list[FoldPartition], row_count: int) -> list[tuple[IndexArray, IndexArray]]:
    """Return the training rows and the test rows of every fold."""
    return [(part.get_training_rows(rows, row_count), rows) for part in partitions for rows in part.test_sets]


def compute_p_values(statistics: Any, null_statistics: Any) -> Any:
    """Return (b + 1) / (m + 1) for each of `statistics`, where b of the m `null_statistics` are at least as large."""
    count = len(null_statistics)
    return (count + 1 - np.sort(null_statistics).searchsorted(statistics - STATISTIC_TOLERANCE)) / (count + 1)


def _compute_log_labeling_count(codes: IndexArray, units: IndexArray, strata: IndexArray) -> float:
    """Return the log of the number of ways in which units can swap labels within strata."""
    rows = np.unique(units, return_index=True)[1]
    cell_counts = np.unique_counts(strata[rows] * len(codes) + codes[rows]).counts
    return float(gammaln(np.bincount(strata[rows]) + 1).sum() - gammaln(cell_counts + 1).sum())


def _draw_label_independent_folds(
    cv: Any, task: CrossValidationTask, units: IndexArray, rng: np.random.Generator
) -> tuple[list[FoldPartition], bool]:
    """Return the partitions, which are empty for leave-one-out, and whether `cv` fixes them."""
    data, groups = task.data, task.groups
    if is_fold_count(cv):
        return [FoldPartition(draw_stratified_folds(0 * data.codes, cv, groups, rng))], False
    if is_leave_one_out(cv) and groups is None:
        return [], False
    partitions = build_partitions(cv, data, groups, tuning=False)
    if not is_splitter(cv):
        return partitions, True
    permuted = replace(data, codes=permute_labels(data.codes, units, 0 * units, 1, rng)[0])
    test_rows = [
        np.concatenate([*partition.test_sets for partition in candidate])
        for candidate in (partitions, build_partitions(cv, permuted, groups, tuning=False))
    ]
    if np.array_equal(test_rows[0], test_rows[1]):
        return partitions, True
    # A splitter that stratifies is given permuted labels, and the rows in random order.
    order = rng.permutation(len(data))
    permuted, groups = replace(permuted, codes=permuted.codes[order]), None if groups is None else groups[order]
    return [
        FoldPartition(
            [order[rows] for rows in partition.test_sets],
            None if partition.training_rows is None else order[partition.training_rows],
        )
        for partition in build_partitions(cv, permuted, groups, tuning=False)
    ], False


def permute_labels(
    codes: IndexArray, units: IndexArray, strata: IndexArray, count: int, rng: np.random.Generator
) -> IndexArray:
    """Return (count, n) permutations. Units swap labels within strata or, if some unit is mixed, rows within units."""
    unit_codes, unit_strata = np.zeros((2, units.max() + 1), dtype=np.intp)
    unit_codes[units], unit_strata[units] = codes, strata
    if (unit_codes[units] != codes).any():
        return _permute_within_strata(codes, units, count, rng)
    return _permute_within_strata(unit_codes, unit_strata, count, rng).take(units, axis=1)


def _permute_within_strata(codes: IndexArray, strata: IndexArray, count: int, rng: np.random.Generator) -> IndexArray:
    if not strata.any():
        return rng.permuted(np.tile(codes, (count, 1)), axis=1)
    ranks = strata.argsort(kind="stable").argsort()
    return codes[(strata + rng.random((count, len(codes))) / 2).argsort()[:, ranks]]
