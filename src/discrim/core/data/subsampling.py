"""Random subsamples in which small classes stay represented."""

from functools import lru_cache
from typing import Any

import numpy as np

from discrim.core.data.class_aggregation import split_rows_by_class
from discrim.core.runtime.arrays import FloatArray, IndexArray

SEED_PERIOD = 4093  # A prime, so that the seeds of equal chunks do not collide.


def select_lowest_keys(random_keys: FloatArray, codes: IndexArray, max_rows: int, min_class_rows: int) -> IndexArray:
    """Return the sorted indices of at most `max_rows` rows, those with the lowest keys in [0, 1).

    The `min_class_rows` lowest keys of each class have priority, up to an equal split of `max_rows`.
    Selecting from merged selections is equivalent to selecting from all the rows.
    """
    if len(random_keys) <= max_rows:
        return np.arange(len(random_keys))
    class_sizes = np.bincount(codes)
    quotas = np.minimum(class_sizes, max(min(min_class_rows, max_rows // int(np.count_nonzero(class_sizes))), 1))
    selected = np.argpartition(random_keys, max_rows)[:max_rows]
    if (np.bincount(codes[selected], minlength=len(quotas)) < quotas).any():
        priorities = random_keys.copy()
        for rows, quota in zip(split_rows_by_class(codes, len(quotas)), quotas, strict=True):
            if quota:
                priorities[rows[np.argpartition(random_keys[rows], quota - 1)[:quota]]] -= 1
        selected = np.argpartition(priorities, max_rows)[:max_rows]
    return np.sort(selected)


def draw_stratified_sample(codes: IndexArray, max_rows: int, min_class_rows: int, seed: Any = 0) -> IndexArray:
    """Apply `select_lowest_keys` to keys drawn with `seed`, an integer or a generator."""
    if len(codes) <= max_rows:
        return np.arange(len(codes))
    return select_lowest_keys(np.random.default_rng(seed).random(len(codes)), codes, max_rows, min_class_rows)


def draw_bernoulli_sample(row_count: int, sample_size: float, seed: int = 0) -> IndexArray:
    """Return about `sample_size` sorted row indices, or all of them, in a time independent of `row_count`."""
    if row_count <= sample_size:
        return np.arange(row_count)
    # Six standard deviations of extra steps make sure that the last rows are reached.
    start, step_count = seed % SEED_PERIOD, int((sample_size**0.5 + 3) ** 2)
    draws = _draw_exponentials(1 << (SEED_PERIOD + step_count).bit_length())[start : start + step_count]
    steps = draws / -np.log1p(-sample_size / row_count)
    indices = (steps.astype(np.intp) + 1).cumsum() - 1
    return indices[indices < row_count]


@lru_cache(maxsize=4)  # Creating a generator takes longer than sampling a small chunk.
def _draw_exponentials(count: int) -> FloatArray:
    return np.random.default_rng(0).standard_exponential(count)


def compute_expansion_weights(codes: IndexArray, selected: IndexArray) -> FloatArray:
    """Return the number of rows of its class that each `selected` row represents."""
    return np.bincount(codes)[codes[selected]] / np.bincount(codes[selected])[codes[selected]]
