"""Conversion of arrays, sparse matrices and data frames to a `FeatureMatrix`."""

from contextlib import suppress
from typing import Any

import numpy as np
from scipy import sparse

from discrim.core.data.feature_matrix import (
    FLOAT64_ROUNDING_ERROR,
    ColumnarMatrix,
    DenseMatrix,
    DeviceMatrix,
    FeatureMatrix,
    SparseMatrix,
)
from discrim.core.data.masks import fill_masked
from discrim.core.runtime.arrays import Array, FloatArray
from discrim.core.runtime.backend import copy_to_host, detach_gradient, is_device_array, supports_float64
from discrim.core.runtime.errors import InputError, InputTypeError

NUMERIC_KINDS = "fiub"
MIN_COLUMNAR_ROWS = 8192  # With fewer rows, copying a data frame to one array is faster than reading it by column.
ROUNDING_ERROR_BY_DTYPE = {dtype: float(np.finfo(dtype).eps) for dtype in (np.float16, np.float32)}


def as_feature_matrix(X: Any) -> FeatureMatrix:
    """Wrap an array, a sparse matrix, or a pandas, Polars or Arrow data frame, avoiding a copy where possible."""
    if type(X) is np.ndarray and X.ndim == 2 and X.size and X.dtype.kind in NUMERIC_KINDS:
        return DenseMatrix(X, None, _get_rounding_error(X.dtype))
    if isinstance(X, FeatureMatrix):
        return X
    if sparse.issparse(X):
        _require_matrix_shape(X.shape)
        _require_real_dtype(X.dtype)
        values = X if isinstance(X, sparse.csr_array) else sparse.csr_array(X)
        if not values.has_canonical_format:
            values = values.copy()
            values.sum_duplicates()
        return SparseMatrix(values, None, _get_rounding_error(X.dtype))
    if hasattr(X, "__dask_graph__"):
        raise InputError("X is a Dask collection, which this function does not support. Compute it or a sample first.")
    if hasattr(X, "columns") and hasattr(X, "shape"):
        return _convert_data_frame(X)
    if is_device_array(X):
        _require_matrix_shape(tuple(X.shape))
        if not supports_float64(X):
            return as_feature_matrix(copy_to_host(X))
        dtype = copy_to_host(X[:1, :1]).dtype
        _require_real_dtype(dtype)
        return DeviceMatrix(detach_gradient(X), None, _get_rounding_error(dtype))
    array = _convert_to_numeric(X, None)
    _require_matrix_shape(array.shape)
    return as_feature_matrix(array)


def _require_matrix_shape(shape: tuple[int, ...]) -> None:
    if len(shape) != 2:
        raise InputError(
            f"X must be a 2D array of rows and columns, but its shape is {shape}. Reshape your "
            "data: X.reshape(-1, 1) for a single column, X.reshape(1, -1) for a single row."
        )
    if 0 in shape:
        empty_axis = "feature(s)" if shape[0] else "sample(s)"
        raise InputError(f"X has 0 {empty_axis} (shape={shape}) while a minimum of 1 is required.")


def _require_real_dtype(dtype: np.dtype[Any], name: str = "X") -> None:
    if dtype.kind == "c":
        raise InputError(f"Complex data not supported, and {name} has dtype {dtype}.")
    if dtype.kind in "mMV":
        raise InputTypeError(f"{name} has dtype {dtype}. Convert its values to numbers first.")


def _convert_to_numeric(values: Any, column_name: Any) -> Array:
    """Return `values` as a numeric array, with NaN for missing values."""
    name = "X" if column_name is None else f"column {column_name!r}"
    try:
        array = np.asarray(fill_masked(values))
    except ValueError as error:
        raise InputError(f"The rows of {name} differ in length.") from error
    if array.dtype.kind == "V" and np.can_cast(array.dtype, np.float32):  # bfloat16, from ml_dtypes.
        return array.astype(np.float32)
    _require_real_dtype(array.dtype, name)
    if array.dtype.kind in NUMERIC_KINDS:
        return array
    if hasattr(values, "isna"):  # pandas.NA does not convert to a float.
        array = np.where(values.isna(), np.nan, array)
    try:
        return array.astype(np.float64)
    except (TypeError, ValueError) as error:
        message = f"Non-numeric value in {name}: {error}. Encode text as numbers, or drop its column."
        raise InputTypeError(message) from error


def _convert_data_frame(frame: Any) -> FeatureMatrix:
    shape = frame.shape
    _require_matrix_shape(shape)
    is_arrow, is_pandas = hasattr(frame, "column_names"), hasattr(frame, "iloc")
    labels = frame.column_names if is_arrow else np.asarray(frame.columns, dtype=object).tolist()
    names = np.array(labels, dtype=object) if all(isinstance(label, str) for label in labels) else None
    if not is_arrow:
        should_copy = shape[0] < MIN_COLUMNAR_ROWS or shape[1] > MIN_COLUMNAR_ROWS
        with suppress(ValueError, RuntimeError):  # A long frame becomes one array only if that needs no copy.
            array = frame.to_numpy() if should_copy else np.asarray(frame, copy=False)
            if array.dtype.kind in NUMERIC_KINDS and (is_pandas or _has_single_numeric_dtype(frame)):
                dtypes = frame.dtypes.to_numpy() if is_pandas else [array.dtype]
                return DenseMatrix(array, names, _get_column_rounding_errors(dtypes))
    if is_pandas:
        series = [column for _, column in frame.items()]
    else:
        series = frame.columns if is_arrow else frame.get_columns()
    columns = list(map(_convert_to_numeric, series, labels, strict=True))
    return ColumnarMatrix(columns, names, _get_column_rounding_errors([column.dtype for column in columns]))


def _has_single_numeric_dtype(polars_frame: Any) -> bool:
    """Return whether the conversion of `polars_frame` to one array casts no column."""
    first_dtype, *other_dtypes = polars_frame.dtypes
    return bool(first_dtype.is_numeric()) and all(dtype == first_dtype for dtype in other_dtypes)


def _get_rounding_error(dtype: Any) -> float:
    return ROUNDING_ERROR_BY_DTYPE.get(dtype.type, FLOAT64_ROUNDING_ERROR)


def _get_column_rounding_errors(dtypes: Any) -> FloatArray | float:
    """Return per-column errors if they differ, so that a float32 column does not set the precision of the others."""
    errors = {_get_rounding_error(dtype) for dtype in set(dtypes)}
    return errors.pop() if len(errors) == 1 else np.array([_get_rounding_error(dtype) for dtype in dtypes])
