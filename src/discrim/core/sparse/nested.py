"""Nested tuning in which the outer folds share their inner paths.

The other outer folds cannot choose a fold's penalty: they train on its test rows, and on wide data that makes its
error optimistic by several points. The folds are instead merged into blocks, and one path holds out each pair of
blocks. It scores either block on behalf of the other.
"""

from collections.abc import Callable, Sequence
from itertools import combinations

import numpy as np

from discrim.core.data.labeled_data import LabeledData
from discrim.core.sparse.tuning import PenaltySearch, WeightedFold, compute_losses, find_best_index

BLOCK_COUNT, MIN_NESTED_FOLDS = 5, 3
MIN_REMAINING_FRACTION = 1e-9  # Of a row's count. Less is cancellation error.


def choose_fold_penalties(
    data: LabeledData, folds: Sequence[WeightedFold], run_search: Callable[[list[WeightedFold]], PenaltySearch]
) -> list[int]:
    """Return for each of `folds` the index of the best penalty, found without its test rows."""
    counts = data.get_row_weights()
    blocks = [folds[start::BLOCK_COUNT] for start in range(min(len(folds), BLOCK_COUNT))]
    test_counts = [np.sum([fold.test_counts for fold in block], axis=0) for block in blocks]
    removed_counts = [np.sum([counts - fold.training_counts for fold in block], axis=0) for block in blocks]
    inner_folds = {}
    for first, second in combinations(range(len(blocks)), 2):
        remaining = counts - removed_counts[first] - removed_counts[second]
        remaining *= remaining > MIN_REMAINING_FRACTION * counts
        if fold := WeightedFold.from_counts(data.codes, remaining, test_counts[first] + test_counts[second]):
            inner_folds[first, second] = fold
    if not inner_folds:
        return [0] * len(folds)
    search = run_search(list(inner_folds.values()))
    assert search.losses is not None
    losses = np.zeros((len(blocks), *search.losses.shape))
    for (first, second), *results in zip(inner_folds, *search.results, strict=True):
        losses[first] += compute_losses(data, results, test_counts[second])
        losses[second] += compute_losses(data, results, test_counts[first])
    return [find_best_index(losses[index % BLOCK_COUNT]) for index in range(len(folds))]
