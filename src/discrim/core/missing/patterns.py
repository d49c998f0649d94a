"""Rows grouped by their missing columns, so that rows with one pattern share one matrix inverse."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from discrim.core.runtime.arrays import BoolArray, FloatArray, IndexArray

MAX_BATCH_VALUES = 2**17
MIN_BATCH_VALUES = 2**12  # Smaller batches are padded and merged, since their cost is call overhead.
MAX_SWEEP_SIZE, MIN_SWEEP_COUNT = 12, 64  # Many small matrices are inverted faster by array operations than by LAPACK.
DIAGONAL_JITTER = 1e-14  # Relative. It keeps a block of a nearly singular precision matrix invertible.


@dataclass(frozen=True, slots=True, eq=False)
class PatternBatch:
    """u patterns of at most m missing columns among p. The column index p is padding."""

    columns: IndexArray  # (m, u)
    matrix_indices: IndexArray  # (u,) the precision matrix of each pattern
    rows: IndexArray  # (r,)
    row_patterns: IndexArray  # (r,) indices of the patterns
    value_indices: IndexArray  # (m, r) flat indices of the missing values in an (n, p + 1) array

    def compute_block_indices(self, width: int) -> IndexArray:
        """Return the (m, m, u) flat indices of the missing blocks in a stack of `width` x `width` matrices."""
        return np.asarray(((self.matrix_indices * width + self.columns) * width)[:, None] + self.columns)

    def invert_blocks(self, precisions: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the (m, m, u) conditional covariances, and the (u,) log determinants of their inverses.

        `precisions` is (c, p + 1, p + 1), with zeros in the last row and column.
        """
        width, diagonal = precisions.shape[-1], np.arange(len(self.columns))
        blocks = precisions.take(self.compute_block_indices(width))
        blocks[diagonal, diagonal] = blocks[diagonal, diagonal] * (1 + DIAGONAL_JITTER) + (self.columns == width - 1)
        if len(blocks) <= MAX_SWEEP_SIZE and blocks.shape[2] >= MIN_SWEEP_COUNT:
            return _invert_by_sweeps(blocks)
        stacked = blocks.transpose(2, 0, 1)
        return np.linalg.inv(stacked).transpose(1, 2, 0), np.linalg.slogdet(stacked).logabsdet

    def fill_residuals(self, residuals: FloatArray, gradients: FloatArray, covariances: FloatArray) -> None:
        """Write conditional means into the contiguous (k, n, p + 1) `residuals`, whose missing values are 0.

        `gradients` holds the products of `residuals` with the precision matrix.
        """
        right_sides = gradients.reshape(len(gradients), -1).take(self.value_indices, axis=1)
        if covariances.shape[2] == 1:
            solutions = covariances[:, :, 0] @ right_sides
        else:
            solutions = np.einsum("ijr,kjr->kir", covariances.take(self.row_patterns, axis=2), right_sides)
        residuals.reshape(len(residuals), -1)[:, self.value_indices] = -solutions


def find_patterns(is_missing: BoolArray, matrix_indices: IndexArray | None = None) -> tuple[IndexArray, IndexArray]:
    """Return the first row of each distinct pair of pattern and matrix index, and each row's index among them."""
    keys = np.packbits(is_missing, axis=1)
    if matrix_indices is not None:
        keys = np.hstack([keys, matrix_indices.astype(np.uint32)[:, None].view(np.uint8)])
    padded = np.zeros((len(keys), max(keys.shape[1], 8)), np.uint8)
    padded[:, : keys.shape[1]] = keys
    unique = np.unique_all(padded.view(np.uint64 if padded.shape[1] == 8 else f"V{padded.shape[1]}").ravel())
    return unique.indices, unique.inverse_indices


def build_pattern_batches(is_missing: BoolArray, matrix_indices: IndexArray | None = None) -> list[PatternBatch]:
    """Split the incomplete rows of the (n, p) mask into batches of bounded size."""
    (n, p), counts = is_missing.shape, np.count_nonzero(is_missing, axis=1)
    first_rows, patterns = find_patterns(is_missing, matrix_indices)
    matrix_indices = np.zeros(n, np.intp) if matrix_indices is None else matrix_indices.astype(np.intp)

    def build_batch(rows: IndexArray) -> PatternBatch:
        distinct, row_patterns = np.unique_inverse(patterns[rows])
        examples = first_rows[distinct]
        columns = np.full((len(examples), counts[examples].max()), p)
        columns[np.arange(columns.shape[1]) < counts[examples, None]] = is_missing[examples].nonzero()[1]
        columns = np.ascontiguousarray(columns.T)
        value_indices = columns.take(row_patterns, axis=1) + rows * (p + 1)
        return PatternBatch(columns, matrix_indices[examples], rows, row_patterns, value_indices)

    order = np.lexsort((patterns, counts))[np.count_nonzero(counts == 0) :]
    is_frequent = (np.bincount(patterns)[patterns] * counts**2 > 2 * MIN_BATCH_VALUES)[order]
    frequent, rare = order[is_frequent], order[~is_frequent]
    groups = np.split(frequent, np.flatnonzero(np.diff(patterns[frequent])) + 1) if len(frequent) else []
    return [build_batch(rows) for rows in groups + [rare[span] for span in _split_by_count(counts[rare])]]


def _split_by_count(counts: IndexArray) -> Iterator[slice]:
    """Yield spans of the ascending `counts` that need little padding."""
    start = 0
    while start < len(counts):
        count = int(counts[start])
        stop = min(int(counts.searchsorted(count, "right")), start + max(MAX_BATCH_VALUES // count**2, 1))
        candidates = counts[start : start + MIN_BATCH_VALUES]
        padded_sizes = np.arange(1, len(candidates) + 1) * candidates**2
        stop = max(stop, start + int(padded_sizes.searchsorted(MIN_BATCH_VALUES, "right")))
        yield slice(start, stop)
        start = stop


def _invert_by_sweeps(blocks: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Invert (m, m, u) positive definite `blocks` in place, by Gauss-Jordan elimination."""
    pivots = np.empty(blocks.shape[1:])
    for index in range(len(blocks)):
        pivots[index], column = blocks[index, index], blocks[:, index].copy()
        blocks[:, index] = 0
        blocks[index, index], column[index] = 1, 0
        blocks[index] /= pivots[index]
        blocks -= column[:, None] * blocks[index]
    return blocks, np.asarray(np.log(np.abs(pivots)).sum(axis=0))
