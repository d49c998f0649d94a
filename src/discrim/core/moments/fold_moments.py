"""The moments of every fold's training rows, from little more than one pass.

They are sums of the other folds' moments. Nothing is subtracted, so an outlier does not cause cancellation error.
"""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from discrim.core.data.folds import FoldPartition
from discrim.core.data.labeled_data import LabeledData
from discrim.core.moments.class_moments import ClassMoments, merge_moments
from discrim.core.runtime.arrays import IndexArray
from discrim.core.runtime.threads import parallel_map, split_range

MAX_FOLD_GROUPS = 12
MAX_STORED_VALUES = 2**27
MIN_MERGE_SIZE = 30_000  # Below this many values, a pass over the training rows is faster than merging.

type FoldFunction[R] = Callable[[ClassMoments, IndexArray], R]


def map_folds[R](
    data: LabeledData, partitions: Sequence[FoldPartition], by_class: bool, function: FoldFunction[R]
) -> list[R]:
    """Return ``function(training moments, test rows)`` for every fold, in order."""
    (n, p), k = data.rows.shape, len(data.classes)
    moments_size = (k if by_class else 1) * min(n, p) * p
    needs_refit = n * p < MIN_MERGE_SIZE or 3 * moments_size > MAX_STORED_VALUES
    needs_refit = needs_refit or data.count_distinct_rows(4 * (p + k)) is not None

    def refit_fold(partition: FoldPartition, test_rows: IndexArray) -> R:
        return function(_summarize_rows(data, partition.get_training_rows(test_rows, n), by_class), test_rows)

    results: list[R] = []
    for partition in partitions:
        test_sets = partition.test_sets
        if needs_refit or partition.training_rows is not None or len(test_sets) == 1:
            # Every thread holds a copy of its training rows, so large data is processed serially.
            work = len(test_sets) * n * p * min(n, p) if n * p < MAX_STORED_VALUES / 16 else 0
            results += parallel_map(partial(refit_fold, partition), test_sets, 0 if data.rows.is_on_device else work)
        else:
            untested = [] if sum(map(len, test_sets)) == n else [np.delete(np.arange(n), np.concatenate(test_sets))]
            base_moments = [_summarize_rows(data, rows, by_class) for rows in untested]
            max_groups = min(MAX_FOLD_GROUPS, max(2, MAX_STORED_VALUES // moments_size))
            results += _map_fold_groups(data, test_sets, base_moments, by_class, function, max_groups)
    return results


def _summarize_rows(data: LabeledData, rows: IndexArray, by_class: bool) -> ClassMoments:
    return ClassMoments.from_labeled_data(data.select_native_rows(rows), by_class)


def _map_fold_groups[R](
    data: LabeledData,
    test_sets: Sequence[IndexArray],
    base_moments: list[ClassMoments],
    by_class: bool,
    function: FoldFunction[R],
    max_groups: int,
) -> list[R]:
    """Split `test_sets` into groups, and recurse into every group with `base_moments` plus the other groups."""
    groups = [test_sets[span] for span in split_range(len(test_sets), min(len(test_sets), max_groups))]
    p = data.rows.shape[1]
    # A device's current stream and JAX's float64 setting are thread-local, so device work stays on this thread.
    work = 0 if data.rows.is_on_device else (sum(map(len, test_sets)) + len(test_sets) * p) * p * p

    def summarize_group(group: Sequence[IndexArray]) -> ClassMoments:
        return _summarize_rows(data, np.sort(np.concatenate(group)), by_class)

    def map_group(index: int) -> list[R]:
        training_moments = merge_moments([*base_moments, *group_moments[:index], *group_moments[index + 1 :]])
        if len(groups[index]) == 1:
            return [function(training_moments, groups[index][0])]
        return _map_fold_groups(data, groups[index], [training_moments], by_class, function, max_groups)

    group_moments = parallel_map(summarize_group, groups, work)
    return [result for results in parallel_map(map_group, range(len(groups)), work) for result in results]
