"""Per-class counts, sums and row indices, on the host or on a device."""

from typing import Any

import numpy as np
from scipy import sparse

from discrim.core.runtime import backend
from discrim.core.runtime.arrays import FloatArray, IndexArray
from discrim.core.runtime.backend import copy_to_host, create_index_range, get_namespace
from discrim.core.runtime.threads import dot, get_scratch_buffer, has_small_matrix_kernels, split_slice

# A dense indicator matrix is fastest up to these class counts. The second applies if BLAS would pack a large block.
MAX_DENSE_CLASSES, MAX_DENSE_CLASSES_WITH_PACKING = 24, 4
MAX_DENSE_DEVICE_CLASSES = 64


def build_indicator_matrix(codes: Any, n_classes: int, block: Any = None) -> Any:
    """Return the (k, m) one-hot matrix of `codes`, in the format that multiplies `block` fastest.

    The result may be a scratch buffer, which the next call overwrites.
    """
    if (xp := get_namespace(codes)) is not np:
        return xp.astype(codes == create_index_range(codes, n_classes)[:, None], xp.float64)
    is_large = type(block) is np.ndarray and block.size >= 2**16 and block.shape[1] >= 8
    is_packed = is_large and block.flags.c_contiguous and not has_small_matrix_kernels()
    if n_classes > (MAX_DENSE_CLASSES_WITH_PACKING if is_packed else MAX_DENSE_CLASSES):
        return sparse.csc_array((np.ones(len(codes)), codes, np.arange(len(codes) + 1)), (n_classes, len(codes)))
    indicators = get_scratch_buffer("indicators", (n_classes, len(codes)))
    indicators[:] = codes == np.arange(n_classes)[:, None]
    return indicators


def sum_rows_by_class(block: Any, indicators: Any, weights: Any) -> Any:
    """Return the (k, p) weighted sums of the rows of `block`, given `indicators` from `build_indicator_matrix`."""
    if weights is not None and sparse.issparse(indicators):
        indicators = sparse.csc_array((weights, indicators.indices, indicators.indptr), indicators.shape)
    elif weights is not None:
        indicators = indicators * weights
    return convert_to_dense(dot(indicators, block))


def sum_device_rows_by_class(block: Any, codes: Any, n_classes: int, weights: Any) -> Any:
    """Return the (k, p) weighted sums of a device `block`. With many classes, the indicator product is too slow."""
    if n_classes > MAX_DENSE_DEVICE_CLASSES:
        sums = backend.scatter_add_rows(block if weights is None else block * weights[:, None], codes, n_classes)
        if sums is not None:
            return sums
    return sum(
        sum_rows_by_class(
            block[rows, :], build_indicator_matrix(codes[rows], n_classes), None if weights is None else weights[rows]
        )
        for rows in split_slice(slice(0, codes.shape[0]), max(backend.DEVICE_BLOCK_SIZE // n_classes, 1))
    )


def convert_to_dense(matrix: Any) -> Any:
    return matrix.toarray() if sparse.issparse(matrix) else matrix


def count_by_class(codes: Any, n_classes: int) -> IndexArray:
    xp = get_namespace(codes)
    if n_classes == 2:  # Several times faster than bincount.
        second_class_size = int(xp.count_nonzero(codes))
        return np.array([codes.shape[0] - second_class_size, second_class_size])
    if xp is np:
        return np.bincount(codes, minlength=n_classes)
    unique_codes, counts = xp.unique_counts(_downcast_codes(codes, n_classes))
    return np.bincount(copy_to_host(unique_codes), copy_to_host(counts), n_classes).astype(np.intp)


def sum_by_class(codes: Any, values: Any, n_classes: int) -> FloatArray:
    """Return the (k,) sums of the (n,) `values`."""
    if get_namespace(codes) is np:
        return np.bincount(codes, values, n_classes).astype(np.float64)
    return np.asarray(copy_to_host(sum_device_rows_by_class(values[:, None], codes, n_classes, None))[:, 0])


def split_rows_by_class(codes: Any, n_classes: int) -> list[Any]:
    """Return one array of row indices per class."""
    if (xp := get_namespace(codes)) is np and n_classes <= 4:
        return [(codes == code).nonzero()[0] for code in range(n_classes)]
    order = xp.argsort(_downcast_codes(codes, n_classes), stable=True)
    stops = count_by_class(codes, n_classes).cumsum().tolist()
    return [order[start:stop] for start, stop in zip([0, *stops], stops, strict=False)]


def _downcast_codes(codes: Any, n_classes: int) -> Any:
    """Cast to the smallest sufficient integer dtype, for which sorting is a radix sort with few passes."""
    xp = get_namespace(codes)
    return xp.astype(codes, xp.uint8 if n_classes <= 2**8 else xp.int16 if n_classes <= 2**15 else xp.int32)
