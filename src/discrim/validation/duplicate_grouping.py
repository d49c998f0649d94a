"""Grouping of copied rows, so that no fold tests a copy of a training row."""

from typing import Any

import numpy as np

from discrim.core.data.duplicates import merge_groups
from discrim.core.data.folds import is_fold_count, join_duplicate_groups
from discrim.core.runtime.arrays import IndexArray
from discrim.core.runtime.assumption_warnings import warn_assumption

LEAKAGE_MESSAGE = (
    "X has more duplicate rows than chance explains. A fold can test a copy of a training row, "
    "so the error rate can be too low and its interval too narrow."
)


def group_duplicates(duplicate_groups: IndexArray | None, groups: IndexArray | None, cv: Any) -> IndexArray | None:
    """Return `groups`, extended to contain the copies if `cv` is a fold count. Warn if copies can be separated."""
    if duplicate_groups is None:
        return groups
    if is_fold_count(cv):
        groups = join_duplicate_groups(duplicate_groups, groups)
    if groups is None:
        warn_assumption(f"{LEAKAGE_MESSAGE} Pass a fold count as cv, which keeps copies in one fold.")
    elif merge_groups(groups, duplicate_groups).max() + 1 < len(np.unique(groups)):
        warn_assumption(f"{LEAKAGE_MESSAGE} The copies are in different groups: drop them, or give them one group.")
    return groups
