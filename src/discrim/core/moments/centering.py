"""Subtraction of per-class reference points from a dense, sparse or device block of rows."""

from typing import Any

import numpy as np
from scipy import sparse

from discrim.core.runtime.arrays import FloatArray, IndexArray
from discrim.core.runtime.backend import get_device_constant, get_namespace
from discrim.core.runtime.threads import get_scratch_buffer, has_small_matrix_kernels

MAX_NARROW_COLUMNS = 16
MAX_SPARSE_DENSITY = 0.04  # Below this density, a sparse product is faster than densifying the block.


def is_narrow(values: Any) -> bool:
    """Return whether the block is fastest in column-major order, with its product computed in two halves."""
    return type(values) is np.ndarray and values.shape[1] <= MAX_NARROW_COLUMNS and has_small_matrix_kernels()


def center_rows(
    values: Any, references: FloatArray, codes: Any, scales: FloatArray | None, indicators: Any = None
) -> Any:
    """Return ``values / scales - references[codes]``. If `codes` is a single int, `values` may be overwritten."""
    if sparse.issparse(values):
        if values.nnz < MAX_SPARSE_DENSITY * values.shape[0] * values.shape[1]:
            return center_sparse_rows(values, references, codes, scales)
        values = values.toarray()
    if scales is not None:
        values = values / get_device_constant(values, scales)
    if get_namespace(values) is not np:
        return _center_on_device(values, references, codes)
    # The branches below do the same subtraction, in the memory layout that is fastest for NumPy and BLAS.
    is_column_major = is_narrow(values) or values.strides[0] < values.strides[1]
    if isinstance(codes, int):
        can_overwrite = values.dtype == np.float64 and not is_column_major
        centered = values if can_overwrite else np.empty(values.shape, order="F" if is_column_major else "C")
        np.subtract(values.T, references[codes][:, None], out=centered.T)
        return centered
    buffer = get_scratch_buffer("centered", values.T.shape if is_column_major else values.shape)
    if not is_column_major:
        return np.subtract(values, references.take(codes, axis=0, mode="clip", out=buffer), out=buffer)
    if isinstance(indicators, np.ndarray):
        np.matmul(references.T, indicators, out=buffer)
    else:
        references.T.take(codes, axis=1, mode="clip", out=buffer)
    return np.subtract(values.T, buffer, out=buffer).T


def center_sparse_rows(values: Any, references: FloatArray, codes: IndexArray | int, scales: FloatArray | None) -> Any:
    """Return sparse ``values / scales - references[codes]``. `references` is 0 wherever a column is mostly 0."""
    values = values.astype(np.float64)
    if scales is not None:
        values.data /= scales[values.indices]
    return values - sparse.csr_array(references)[np.broadcast_to(codes, values.shape[0])]


def apply_row_weights(centered: Any, sqrt_weights: Any) -> Any:
    """Multiply the rows that `center_rows` returned by `sqrt_weights`, in place where that is safe."""
    if sparse.issparse(centered):
        return sparse.diags_array(sqrt_weights) @ centered
    if get_namespace(centered) is not np:  # A device array may still alias the caller's input.
        return centered * sqrt_weights[:, None]
    return np.multiply(centered, sqrt_weights[:, None], out=centered)


def _center_on_device(values: Any, references: FloatArray, codes: Any) -> Any:
    """A single row of `references` serves all classes."""
    if len(references) == 1:
        return values - get_device_constant(values, references) if references.any() else values
    device_references = get_device_constant(values, references)
    if isinstance(codes, int):
        return values - device_references[codes, :]
    return values - get_namespace(values).take(device_references, codes, axis=0)
