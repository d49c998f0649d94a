"""The training moments of shared folds, which EM estimates if values are missing."""

from collections.abc import Callable

from discrim.core.data.fold_set import Fold, FoldSet
from discrim.core.missing.moments import FOLD_TOLERANCE, compute_em_moments
from discrim.core.moments.class_moments import ClassMoments
from discrim.core.moments.fold_moments import map_folds
from discrim.core.runtime.arrays import IndexArray

MAX_CACHED_VALUES = 2**24


def map_fold_moments[R](folds: FoldSet, by_class: bool, function: Callable[[Fold, ClassMoments], R]) -> list[R]:
    """Return ``function(fold, training moments)`` for every fold. Small moments are kept for the next call."""
    (n, p), k = folds.data.rows.shape, len(folds.data.classes)
    is_cached = len(folds.folds) * min(n, (k if by_class else 1) * p) * p <= MAX_CACHED_VALUES
    cache: dict[Fold, ClassMoments] = folds.cache.setdefault(("moments", by_class), {})

    def apply_function(fold: Fold, moments: ClassMoments) -> R:
        if is_cached:
            cache[fold] = moments
        return function(fold, moments)

    if len(cache) == len(folds.folds):
        return folds.map_folds(lambda fold: function(fold, cache[fold]))
    if not (folds.shares_columns and folds.is_complete):
        return folds.map_folds(
            lambda fold: apply_function(fold, compute_em_moments(fold.training, by_class, FOLD_TOLERANCE))
        )
    folds_by_first_row = {int(fold.test_rows[0]): fold for fold in folds.folds}  # The test sets are disjoint.

    def apply_to_listed_fold(moments: ClassMoments, test_rows: IndexArray) -> list[R]:
        fold = folds_by_first_row.get(int(test_rows[0]))
        return [] if fold is None else [apply_function(fold, moments)]

    return [*results for results in map_folds(folds.data, folds.partitions, by_class, apply_to_listed_fold)]
