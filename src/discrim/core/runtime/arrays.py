"""Array type aliases, division with zero denominators, and norms that neither overflow nor underflow."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

type Array = NDArray[Any]
type FloatArray = NDArray[np.float64]
type IndexArray = NDArray[np.integer[Any]]
type BoolArray = NDArray[np.bool_]
type Interval = tuple[float, float]

EPS = float(np.finfo(np.float64).eps)
MIN_SAFE_MAGNITUDE, MAX_SAFE_MAGNITUDE = 1e-120, 1e120  # Sums of squares of such values keep full precision.


def divide_or_zero(numerator: FloatArray | float, denominator: FloatArray) -> FloatArray:
    """Return ``numerator / denominator``, with 0 where `denominator` is 0."""
    if np.count_nonzero(denominator) == denominator.size:
        return numerator / denominator
    return np.divide(numerator, denominator, out=np.zeros(denominator.shape), where=denominator != 0)


def invert_or_zero(values: FloatArray) -> FloatArray:
    return divide_or_zero(1.0, values)


def compute_column_norms(rows: FloatArray) -> FloatArray:
    """Return the Euclidean norm of every column, without overflow or underflow."""
    with np.errstate(over="ignore"):
        norms: FloatArray = np.sqrt(np.einsum("ij,ij->j", rows, rows))
    is_out_of_range = ~((norms > MIN_SAFE_MAGNITUDE) & (norms < MAX_SAFE_MAGNITUDE))
    if is_out_of_range.any():
        norms[is_out_of_range] = np.hypot.reduce(rows[:, is_out_of_range], axis=0, initial=0.0)
    return norms


def compute_squared_norms(rows: FloatArray) -> FloatArray:
    return np.asarray(np.einsum("ij,ij->i", rows, rows))


def make_read_only[A: Array](array: A) -> A:
    array.setflags(write=False)
    return array
