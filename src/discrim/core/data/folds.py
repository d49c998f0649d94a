"""Conversion of the `cv` parameter to cross-validation folds."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np

from discrim.core.data.class_aggregation import split_rows_by_class
from discrim.core.data.duplicates import encode_by_first_occurrence, merge_groups
from discrim.core.data.fold_assignment import StratifiedFoldAssigner, find_first_occurrences
from discrim.core.data.labeled_data import LabeledData, require_length
from discrim.core.data.labels import encode_labels
from discrim.core.runtime.arrays import IndexArray
from discrim.core.runtime.backend import copy_to_host
from discrim.core.runtime.errors import InputError


@dataclass(frozen=True, slots=True, eq=False)
class FoldPartition:
    test_sets: Sequence[IndexArray]  # Disjoint.
    training_rows: IndexArray | None = None  # None means the complement of each test set.

    def get_training_rows(self, test_rows: IndexArray, n_rows: int) -> IndexArray:
        return np.delete(np.arange(n_rows), test_rows) if self.training_rows is None else self.training_rows


def encode_groups(groups: Any, n_rows: int) -> IndexArray | None:
    if groups is None:
        return None
    codes = encode_labels(groups, "groups")[1]
    require_length(len(codes), n_rows, "groups")
    return codes


def build_partitions(cv: Any, data: LabeledData, groups: IndexArray | None, tuning: bool) -> list[FoldPartition]:
    """Return the folds for `cv`: a fold count, "loo", a scikit-learn splitter or (train, test) index pairs.

    With a fold count or "loo", a group stays within one fold and, if `tuning`, so do duplicate rows.
    """
    n, k = len(data), len(data.classes)
    if is_fold_count(cv) or is_leave_one_out(cv):
        rows = data.find_weighted_rows() if tuning else np.arange(n)
        groups = None if groups is None else groups[rows]
        if tuning:
            groups = join_duplicate_groups(encode_by_first_occurrence(data.hash_rows(slice(0, n))[rows]), groups)
        fold_count = len(rows) if cv == "loo" else int(cv)
        if groups is not None:
            return [FoldPartition([rows[fold] for fold in draw_stratified_folds(data.codes[rows], fold_count, groups)])]
        class_sizes, first_occurrences = np.bincount(data.codes, minlength=k), find_first_occurrences(data.codes, k)
        assigner = StratifiedFoldAssigner.from_class_sizes(fold_count, class_sizes, first_occurrences)
        folds = assigner.assign_folds(data.codes, np.zeros_like(class_sizes))
        return [FoldPartition(split_rows_by_class(folds, assigner.fold_count))]
    if is_splitter(cv):
        try:
            return _convert_index_pairs(cv.split(np.empty((n, 1)), data.classes[data.codes], groups), n, groups)
        except InputError:
            raise
        except ValueError as error:
            class_sizes = np.bincount(data.codes, minlength=k)
            smallest_class = f"{data.classes.tolist()[class_sizes.argmin()]!r}, with {class_sizes.min()} rows"
            raise InputError(f"cv.split failed: {error} The smallest class is {smallest_class}.") from error
    if isinstance(cv, str) or not isinstance(cv, Iterable):
        raise InputError(f"cv must be 'loo', a count of 2 or more, a splitter or index pairs, got {cv!r}.")
    return _convert_index_pairs(cv, n, groups)


def is_fold_count(cv: Any) -> bool:
    return isinstance(cv, Integral) and int(cv) >= 2


def is_leave_one_out(cv: Any) -> bool:
    return isinstance(cv, str) and cv == "loo"


def is_splitter(cv: Any) -> bool:
    return hasattr(cv, "split") and not isinstance(cv, str | bytes | type)


def draw_stratified_folds(
    strata: IndexArray, fold_count: int, groups: IndexArray | None, seed: Any = 0
) -> list[IndexArray]:
    """Shuffle the rows, or entire `groups`, and assign them to folds round-robin, stratum by stratum.

    The result depends on the order of first occurrence of strata and groups, and not on their codes.
    """
    if groups is not None:
        groups = encode_by_first_occurrence(groups)
        size_keys = np.bincount(strata)[strata] * len(strata) + encode_by_first_occurrence(strata)
        strata = np.full(groups.max() + 1, size_keys.max())
        np.minimum.at(strata, groups, size_keys)  # A group that spans several strata joins the smallest.
        strata = np.unique(strata, return_inverse=True)[1]
    if len(strata) < 2:
        raise InputError(f"Cross-validation needs at least two groups, or two distinct rows, got {len(strata)}.")
    fold_count, rng = min(fold_count, len(strata)), np.random.default_rng(seed)
    stratum_rows = [rows for rows in split_rows_by_class(strata, int(strata.max()) + 1) if len(rows)]
    order = np.concatenate([rng.permutation(rows) for rows in sorted(stratum_rows, key=lambda rows: rows[0])])
    folds = np.empty(len(order), dtype=np.intp)
    folds[order] = np.resize(np.arange(fold_count), len(order))
    return split_rows_by_class(folds if groups is None else folds[groups], fold_count)


def join_duplicate_groups(duplicate_groups: IndexArray, groups: IndexArray | None) -> IndexArray:
    """Return group codes under which duplicate rows belong to one group, merging `groups` where feasible."""
    if groups is None:
        return duplicate_groups
    merged_groups = merge_groups(groups, duplicate_groups)
    # In coarsely quantized data, coincidental duplicates would connect most of the groups.
    return merged_groups if 2 * (merged_groups.max() + 1) > len(np.unique(groups)) else groups


def _convert_index_pairs(pairs: Iterable[Any], n_rows: int, groups: IndexArray | None) -> list[FoldPartition]:
    """Collect consecutive pairs into one partition while their test sets are disjoint and train on the complement."""
    partitions: list[FoldPartition] = []
    test_sets: list[IndexArray] = []
    is_tested = np.zeros(n_rows, dtype=bool)
    for fold_index, pair in enumerate(pairs):
        training_rows, test_rows = _validate_index_pair(pair, f"Fold {fold_index} of cv", n_rows, groups)
        complement = np.delete(np.arange(n_rows), test_rows)
        if len(complement) + len(test_rows) > n_rows or not np.array_equal(training_rows, complement):
            partitions.append(FoldPartition([test_rows], training_rows))
            test_sets = []
        else:
            if not test_sets or is_tested[test_rows].any():
                test_sets, is_tested[:] = [], False
                partitions.append(FoldPartition(test_sets))
            test_sets.append(test_rows)
            is_tested[test_rows] = True
    if not partitions:
        raise InputError("cv yielded no folds. A generator of index pairs can be used only once.")
    return partitions


def _validate_index_pair(pair: Any, name: str, n_rows: int, groups: IndexArray | None) -> tuple[IndexArray, IndexArray]:
    try:
        training_rows, test_rows = (np.arange(n_rows)[np.asarray(copy_to_host(indices))] for indices in pair)
    except (IndexError, TypeError, ValueError) as error:
        raise InputError(f"{name} is not a pair of indices into {n_rows} rows: {error}.") from error
    if len(training_rows) == 0 or len(test_rows) == 0:
        raise InputError(f"{name} has no rows to train on, or none to test.")
    if np.isin(test_rows, training_rows).any():
        raise InputError(f"{name} tests rows that it trains on.")
    if groups is not None and np.isin(groups[test_rows], groups[training_rows]).any():
        advice = "Pass a fold count, or a group-aware splitter such as GroupKFold."
        raise InputError(f"{name} splits a group between training and testing. {advice}")
    return training_rows, test_rows
