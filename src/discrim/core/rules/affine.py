"""An affine function of rows, applied to a dense, sparse or device block."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from scipy import sparse

from discrim.core.runtime.arrays import Array, FloatArray
from discrim.core.runtime.backend import copy_to_device, get_device_constant
from discrim.core.runtime.threads import get_product_block_size, has_small_matrix_kernels

MAX_TERM_MAGNITUDE = 1e5  # A sum of terms up to this magnitude is accurate to about 11 decimals.
MAX_WIDE_BLOCK_VALUES = 2**22
# Up to this many outputs, one matrix-vector product each on cached tiles is faster than a BLAS that packs the block.
MAX_TILED_OUTPUTS, MIN_TILED_COLUMNS, TILE_SIZE = 6, 48, 2**15


@dataclass(frozen=True, slots=True, eq=False)
class AffineMap:
    """``coef @ (row - center) + intercept``. If `center` is None, sparse rows are not densified."""

    coef: FloatArray  # (n_outputs, p)
    intercept: FloatArray
    center: FloatArray | None = None

    supports_device: ClassVar[bool] = True

    @classmethod
    def from_center(cls, center: FloatArray, coef: FloatArray, intercept: FloatArray | None = None) -> AffineMap:
        """Absorb `center` into the intercept, unless that would lose precision."""
        coef = np.ascontiguousarray(coef)
        intercept = np.zeros(len(coef)) if intercept is None else intercept
        if (np.abs(coef) @ np.abs(center)).max(initial=0) > MAX_TERM_MAGNITUDE:
            return cls(coef, intercept, center)
        return cls(coef, intercept - coef @ center)

    @property
    def supports_sparse(self) -> bool:
        return self.center is None

    @property
    def rows_per_block(self) -> int:
        n_outputs, p = self.coef.shape
        return max(min(64, MAX_WIDE_BLOCK_VALUES // p), 4 * get_product_block_size() // (p + 2 * n_outputs), 1)

    @property
    def work_per_row(self) -> int:
        n_outputs, p = self.coef.shape
        return int((n_outputs + 20) * p + 20 * n_outputs)

    def __call__(self, block: Any, out: FloatArray | None = None, bias: FloatArray | None = None) -> Any:
        """Return (n_outputs, m) values with `bias` added, in `out` if that is given."""
        coef, intercept = self.coef, (self.intercept if bias is None else self.intercept + bias)[:, None]
        if self.center is not None:
            block = block - get_device_constant(block, self.center)
        if type(block) is np.ndarray:
            if len(coef) > 4 * block.shape[1] + 16:
                # With many more classes than columns, a column of ones is faster than a separate addition.
                return np.matmul(np.hstack([coef, intercept]), np.vstack([block.T, np.ones(len(block))]), out=out)
            values = _multiply_dense(coef, block, out)
        elif sparse.issparse(block):
            return np.add((block @ coef.T).T, intercept, out=out, order="C")
        else:
            values = get_device_constant(block, coef) @ block.T
        values += copy_to_device(block, intercept)
        return values


def _multiply_dense(coef: FloatArray, block: Array, out: FloatArray | None) -> FloatArray:
    """Return ``coef @ block.T``, in `out` if that is given."""
    (m, p), n_outputs = block.shape, len(coef)
    is_tiled = 1 < n_outputs <= MAX_TILED_OUTPUTS and MIN_TILED_COLUMNS <= p <= TILE_SIZE // 8 and m * p > 2 * TILE_SIZE
    if not is_tiled or not block.flags.c_contiguous or has_small_matrix_kernels():
        return np.asarray(np.matmul(coef, block.T, out=out))
    values, tile_rows = np.empty((n_outputs, m)) if out is None else out, TILE_SIZE // p // 4 * 4
    stop = m - m % tile_rows
    tiles = block[:stop].astype(np.float64, copy=False).reshape(-1, 1, tile_rows, p)
    values[:, :stop] = np.hstack((tiles @ coef[:, :, None])[..., 0])
    values[:, stop:] = coef @ block[stop:].T
    return values
