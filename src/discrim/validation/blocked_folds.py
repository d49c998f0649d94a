"""Folds of contiguous rows, with a buffer between the training and the test rows."""

from dataclasses import dataclass

import numpy as np

from discrim.core.data.class_aggregation import split_rows_by_class
from discrim.core.data.folds import FoldPartition
from discrim.core.runtime.arrays import FloatArray, IndexArray

BLOCK_COUNT = 10
MAX_SEGMENTS_PER_BLOCK = 5
BUFFERS_PER_SEGMENT = 3


@dataclass(frozen=True, slots=True, eq=False)
class BlockLayout:
    """One or more sequences of rows, each cut into `BLOCK_COUNT` blocks. All arrays have one entry per row."""

    sequences: IndexArray  # The class if the rows are sorted by class, and otherwise 0.
    fractions: FloatArray  # How far along its sequence the row is, in [0, 1).
    buffer_fractions: FloatArray  # The buffer's length on that scale.
    segments: IndexArray  # Parts of blocks that are long enough to be nearly independent.
    runs: IndexArray  # Stretches of one class: within one block, if each class is its own sequence.

    @classmethod
    def from_order(cls, codes: IndexArray, order: IndexArray, buffer_size: int) -> BlockLayout:
        """`order` lists every row once, from first to last."""
        n, ordered_codes, class_sizes = len(codes), codes[order], np.bincount(codes)
        runs = np.append(0, np.cumsum(ordered_codes[1:] != ordered_codes[:-1]))
        # A fold would remove most of a class that lies in a few runs, or mostly within one block and its buffers.
        cell_sizes = np.bincount(
            ordered_codes * BLOCK_COUNT + np.arange(n) * BLOCK_COUNT // n, None, BLOCK_COUNT * len(class_sizes)
        )
        is_concentrated = (cell_sizes.reshape(-1, BLOCK_COUNT).max(axis=1) > class_sizes / 2) & (
            class_sizes >= BLOCK_COUNT
        )
        is_sorted = runs[-1] < 2 * np.count_nonzero(class_sizes) or is_concentrated.any()
        sequences = ordered_codes if is_sorted else np.zeros(n, dtype=np.intp)
        sizes, fractions = np.bincount(sequences), np.empty(n)
        for rows in split_rows_by_class(sequences, len(sizes)):
            fractions[rows] = (np.arange(len(rows)) + 0.5) / len(rows)
        per_block = np.clip(sizes // (BLOCK_COUNT * BUFFERS_PER_SEGMENT * buffer_size), 1, MAX_SEGMENTS_PER_BLOCK)
        segments = sequences * n + (fractions * BLOCK_COUNT * per_block[sequences]).astype(np.intp)
        if is_sorted:
            runs = sequences * BLOCK_COUNT + (fractions * BLOCK_COUNT).astype(np.intp)
        buffer_fractions = np.minimum(buffer_size / sizes[sequences], 1 / BLOCK_COUNT)
        return cls(sequences, fractions, buffer_fractions, segments, runs).select_rows(order.argsort())

    @property
    def blocks(self) -> IndexArray:
        return (self.fractions * BLOCK_COUNT).astype(np.intp)

    def select_rows(self, rows: IndexArray) -> BlockLayout:
        segments, runs = (np.unique_inverse(codes[rows])[1] for codes in (self.segments, self.runs))
        return BlockLayout(self.sequences[rows], self.fractions[rows], self.buffer_fractions[rows], segments, runs)

    def build_partitions(self) -> list[FoldPartition]:
        partitions = []
        for block, test_rows in enumerate(split_rows_by_class(self.blocks, BLOCK_COUNT)):
            distances = np.abs(self.fractions - (block + 0.5) / BLOCK_COUNT) - 0.5 / BLOCK_COUNT
            if len(test_rows):
                partitions.append(FoldPartition([test_rows], np.flatnonzero(distances > self.buffer_fractions)))
        return partitions
