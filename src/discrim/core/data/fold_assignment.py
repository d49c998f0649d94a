"""Stratified fold assignment that every chunk of rows can compute independently.

Within a class, every cycle of `fold_count` consecutive rows covers all folds, rotated by a fixed pseudo-random
offset. The remaining rows are assigned round-robin, continuing from class to class. A row's fold therefore
depends on its rank within its class, and not on the chunk boundaries.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from discrim.core.data.class_aggregation import split_rows_by_class
from discrim.core.runtime.arrays import IndexArray


@dataclass(frozen=True, slots=True, eq=False)
class StratifiedFoldAssigner:
    fold_count: int
    class_sizes: IndexArray  # (k,) row counts
    class_ranks: IndexArray  # (k,) ranks in order of first occurrence

    @classmethod
    def from_class_sizes(cls, fold_count: int, class_sizes: IndexArray, first_occurrences: IndexArray) -> Self:
        return cls(min(fold_count, int(class_sizes.sum())), class_sizes, first_occurrences.argsort().argsort())

    def assign_folds(self, codes: IndexArray, preceding_counts: IndexArray) -> IndexArray:
        """Return the fold index of every row in a chunk that follows `preceding_counts` rows per class."""
        fold_count, folds = self.fold_count, np.empty(len(codes), dtype=np.intp)
        remainders = (self.class_sizes % fold_count)[self.class_ranks.argsort()]
        remainder_offsets = (remainders.cumsum() - remainders)[self.class_ranks]
        for code, rows in enumerate(split_rows_by_class(codes, len(self.class_sizes))):
            start, stop = preceding_counts[code], preceding_counts[code] + len(rows)
            ranks, cycles = np.arange(start, stop), np.arange(start // fold_count, stop // fold_count + 1)
            offsets = _hash_integers(cycles * len(self.class_sizes) + self.class_ranks[code])
            offsets[cycles == self.class_sizes[code] // fold_count] = remainder_offsets[code]
            folds[rows] = (ranks + offsets[ranks // fold_count - cycles[0]]) % fold_count
        return folds


def find_first_occurrences(codes: IndexArray, n_classes: int) -> IndexArray:
    """Return the index of the first row of every class, or ``len(codes)`` for an absent class."""
    first_occurrences = np.full(n_classes, len(codes))
    np.minimum.at(first_occurrences, codes, np.arange(len(codes)))
    return first_occurrences


def _hash_integers(values: IndexArray) -> IndexArray:
    bits = (values.astype(np.uint64) + 1) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> 31)) * np.uint64(0xBF58476D1CE4E5B9)
    return np.asarray(bits >> 33, dtype=np.intp)
