"""Row hashes for duplicate detection."""

import numpy as np
from scipy import sparse

from discrim.core.data.feature_matrix import CACHE_BLOCK_SIZE, FeatureMatrix
from discrim.core.runtime.arrays import Array
from discrim.core.runtime.threads import split_slice


def compute_row_hashes(matrix: FeatureMatrix, rows: slice) -> Array:
    """Return a 64-bit hash per selected row, which is equal for equal rows."""
    multipliers = _draw_multipliers(matrix.shape[1])
    if matrix.is_sparse:
        values = matrix.values[rows]
        hashes = sparse.csr_array((_hash_values(values.data), values.indices, values.indptr), values.shape)
        return np.asarray(hashes @ multipliers)
    blocks = split_slice(rows, max(1, CACHE_BLOCK_SIZE // matrix.shape[1]))
    return np.concatenate([_hash_values(matrix.read_dense(block)) @ multipliers for block in blocks])


def compute_value_hashes(values: Array) -> Array:
    """Return (n, p) hashes whose sum over any set of columns is a hash of those columns."""
    return np.asarray(_hash_values(values) * _draw_multipliers(values.shape[1]))


def _draw_multipliers(column_count: int) -> Array:
    return np.random.default_rng(0).integers(2**63, size=column_count, dtype=np.uint64) * 2 + 1


def _hash_values(values: Array) -> Array:
    bits = (values + 0.0).astype(np.float64, copy=False).view(np.uint64)  # Adding 0.0 converts -0.0 to 0.0.
    bits = (bits ^ (bits >> 32)) * np.uint64(0x9E3779B97F4A7C15)
    return np.asarray(bits ^ (bits >> 29))
