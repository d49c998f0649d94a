"""The (n, p) matrix of features, in each storage format, read one block of rows at a time."""

import copy
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, ClassVar

import numpy as np
from scipy import sparse

from discrim.core.runtime import backend
from discrim.core.runtime.arrays import EPS, Array, FloatArray, IndexArray
from discrim.core.runtime.backend import copy_rows_to_host, get_namespace
from discrim.core.runtime.errors import NonFiniteError
from discrim.core.runtime.findings import format_columns
from discrim.core.runtime.memory import require_memory
from discrim.core.runtime.threads import split_slice

CACHE_BLOCK_SIZE = 2**16  # Values in 512 kB, so that a block stays in cache between operations.
MAX_DENSE_BLOCK_SIZE = 2**23
FLOAT64_ROUNDING_ERROR = 4 * EPS

type RowSelection = slice | IndexArray


@dataclass(frozen=True, eq=False)
class FeatureMatrix:
    """The interface of every storage format. Values have not been checked to be finite."""

    values: Any
    names: Array | None = None
    rounding_error: FloatArray | float = FLOAT64_ROUNDING_ERROR  # Relative; a scalar or (p,).
    categorical_columns: IndexArray | None = None  # Indices of the indicator columns.

    is_sparse: ClassVar[bool] = False
    is_on_device: ClassVar[bool] = False
    allows_missing: ClassVar[bool] = False

    @property
    def shape(self) -> tuple[int, int]:
        return self.values.shape  # type: ignore[no-any-return]

    def __len__(self) -> int:
        return self.shape[0]

    def read_native(self, rows: RowSelection) -> Any:
        """Return the selected rows in the cheapest form: sparse rows stay sparse, device rows on their device."""
        return gather_rows(self.values, rows)

    def read_dense(self, rows: RowSelection = slice(None)) -> FloatArray:
        """Return the selected rows as float64 on the host. The result may be a view of the input."""
        return np.asarray(self.read_native(rows), dtype=np.float64)

    def read_column(self, column: int) -> Array:
        """Return one column of a matrix that is not sparse, on the host."""
        return np.asarray(backend.copy_to_host(self.values[:, column]))

    def with_values(self, values: Array) -> FeatureMatrix:
        """Return a dense matrix of `values` with this matrix's column metadata."""
        return DenseMatrix(values, self.names, self.rounding_error, self.categorical_columns)

    def select_rows(self, rows: RowSelection) -> FeatureMatrix:
        return self.with_values(self.read_native(rows))

    def select_native_rows(self, rows: RowSelection) -> FeatureMatrix:
        """Return `select_rows(rows)`, except that device rows stay on their device."""
        return self.select_rows(rows)

    def select_columns(self, columns: IndexArray) -> FeatureMatrix:
        """Return a dense copy of `columns`, which must be sorted."""
        values = np.concatenate([self.read_dense(block)[:, columns] for block in self.split_into_blocks()])
        metadata = select_column_metadata(self.names, self.rounding_error, self.categorical_columns, columns)
        return DenseMatrix(values, *metadata)

    def map_blocks(self, function: Callable[[FloatArray], FloatArray]) -> FloatArray:
        """Apply a row-wise `function`, with at most `MAX_DENSE_BLOCK_SIZE` input values dense at a time."""
        first_block, *other_blocks = self.split_into_blocks(MAX_DENSE_BLOCK_SIZE)
        first_result = function(self.read_dense(first_block))
        if not other_blocks:
            return first_result
        result = np.empty((len(self), *first_result.shape[1:]))
        result[first_block] = first_result
        for block in other_blocks:
            result[block] = function(self.read_dense(block))
        return result

    def convert_result(self, result: Any) -> Any:
        """Return `result` on the device of this matrix, unless it holds text."""
        is_uploaded = self.is_on_device and isinstance(result, np.ndarray) and result.dtype.kind in "fiub"
        return backend.copy_to_device(self.values, result) if is_uploaded else result

    def split_into_blocks(self, block_size: int = CACHE_BLOCK_SIZE) -> list[slice]:
        return split_slice(slice(0, len(self)), max(1, block_size // self.shape[1]))

    def require_finite(self, rows: slice | None = None) -> None:
        """Raise `NonFiniteError` for the first NaN or infinity, naming its row and column."""
        for block in self.split_into_blocks() if rows is None else [rows]:
            if self._is_finite(block):
                continue
            values = self.read_dense(block)
            row, column = np.argwhere(np.isinf(values) if self.allows_missing else ~np.isfinite(values))[0]
            description = "NaN (a missing value)" if np.isnan(values[row, column]) else "infinity"
            advice = " An estimator with missing='fill' accepts NaN." if np.isnan(values[row, column]) else ""
            raise NonFiniteError(
                f"X contains {description} at row {block.start + row}, {format_columns([column], self.names)} "
                f"(counting from 0). Drop that row or fill the value in.{advice}"
            )

    def has_missing_values(self) -> bool:
        """Return whether any value is NaN. Infinity raises `NonFiniteError`."""
        if all(map(self._is_finite, self.split_into_blocks(MAX_DENSE_BLOCK_SIZE))):
            return False
        IncompleteMatrix.from_matrix(self)
        return True

    def _is_finite(self, rows: slice) -> bool:
        return bool(np.isfinite(self.read_native(rows)).all())


class DenseMatrix(FeatureMatrix):
    """`values` is a NumPy array of any numeric dtype."""


class IncompleteMatrix(DenseMatrix):
    """Rows for a rule that accepts NaN: `require_finite` refuses only infinity. Selections do not inherit this."""

    allows_missing = True

    @classmethod
    def from_matrix(cls, rows: FeatureMatrix) -> IncompleteMatrix:
        """Raise `NonFiniteError` if `rows` contains infinity."""
        if rows.is_sparse:
            require_memory(4 * rows.shape[0] * rows.shape[1], "A sparse X with NaN", "Fill the values in first.")
        matrix = cls(rows.read_dense(), rows.names, rows.rounding_error, rows.categorical_columns)
        matrix.require_finite()
        return matrix

    def _is_finite(self, rows: slice) -> bool:
        return not np.isinf(self.values[rows]).any()


class SparseMatrix(FeatureMatrix):
    """`values` is a CSR array in canonical format."""

    is_sparse = True

    def read_dense(self, rows: RowSelection = slice(None)) -> FloatArray:
        return np.asarray(self.read_native(rows).toarray(), dtype=np.float64)

    def select_rows(self, rows: RowSelection) -> FeatureMatrix:
        return replace(self, values=self.read_native(rows))

    def _is_finite(self, rows: slice) -> bool:
        return bool(np.isfinite(self.read_native(rows).data).all())


class ColumnarMatrix(FeatureMatrix):
    """`values` is a list of columns, which are not copied into one array."""

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.values[0]), len(self.values)

    def read_column(self, column: int) -> Array:
        return np.asarray(self.values[column])

    def read_native(self, rows: RowSelection) -> FloatArray:
        return np.array([column[rows] for column in self.values], dtype=np.float64).T


class DeviceMatrix(FeatureMatrix):
    """`values` is an array of another array API library, such as PyTorch or CuPy."""

    is_on_device = True

    @property
    def rows_per_block(self) -> int:
        return max(1, backend.DEVICE_BLOCK_SIZE // self.shape[1])

    def read_native(self, rows: RowSelection) -> Any:
        xp = get_namespace(self.values)
        return xp.astype(backend.take_rows(self.values, rows), xp.float64, copy=False)

    def read_dense(self, rows: RowSelection = slice(None)) -> FloatArray:
        return np.asarray(copy_rows_to_host(self.values, rows), dtype=np.float64)

    def select_rows(self, rows: RowSelection) -> FeatureMatrix:
        return self.with_values(np.asarray(copy_rows_to_host(self.values, rows)))

    def select_native_rows(self, rows: RowSelection) -> FeatureMatrix:
        return replace(self, values=backend.take_rows(self.values, rows))

    def require_finite(self, rows: slice | None = None) -> None:
        for block in split_slice(rows or slice(0, len(self)), self.rows_per_block):
            super().require_finite(block)

    def _is_finite(self, rows: slice) -> bool:
        xp = get_namespace(self.values)
        return bool(xp.all(xp.isfinite(self.read_native(rows))))


def select_column_metadata(
    names: Array | None, rounding: FloatArray | float, categorical: IndexArray | None, columns: IndexArray
) -> tuple[Array | None, FloatArray | float, IndexArray | None]:
    """Return the names, the rounding errors and the indices of the categorical columns within `columns`."""
    indices = np.flatnonzero(np.isin(columns, [] if categorical is None else categorical))
    return (
        None if names is None else names[columns],
        rounding[columns] if isinstance(rounding, np.ndarray) else rounding,
        indices if len(indices) else None,
    )


def gather_rows(values: Any, rows: RowSelection) -> Any:
    """Return ``values[rows]``, by the fastest method for the memory layout of `values`."""
    if type(rows) is np.ndarray and type(values) is np.ndarray:
        if values.flags.c_contiguous:
            return values.take(rows, axis=0)
        if values.flags.f_contiguous:
            return values.T.take(rows, axis=1).T
    if isinstance(values, sparse.csr_array) and isinstance(rows, slice) and rows.step is None:
        return _create_sparse_view(values, *rows.indices(values.shape[0])[:2])
    return values[rows]


def _create_sparse_view(matrix: Any, start: int, stop: int) -> Any:
    """Return ``matrix[start:stop]`` as a view, where SciPy would copy."""
    if stop - start == matrix.shape[0]:
        return matrix
    view = copy.copy(_get_empty_sparse_matrix(stop - start, matrix.shape[1]))
    pointers = matrix.indptr[start : stop + 1]
    entries = slice(pointers[0], pointers[-1])
    view.data, view.indices = matrix.data[entries], matrix.indices[entries]
    view.indptr = pointers - pointers[0]
    return view


@lru_cache(maxsize=8)
def _get_empty_sparse_matrix(n: int, p: int) -> Any:
    """Cached, because SciPy's constructor can take as long as a block's matrix product."""
    return sparse.csr_array((n, p))
