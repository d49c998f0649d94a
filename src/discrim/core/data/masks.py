"""NumPy masked arrays, whose masks `np.asarray` silently discards."""

from typing import Any

import numpy as np

from discrim.core.runtime.errors import InputError


def require_unmasked(values: Any, name: str) -> None:
    """Raise `InputError` if `values`, one per row, has a masked entry."""
    if isinstance(values, np.ma.MaskedArray) and np.ma.is_masked(values):
        row = np.argwhere(np.atleast_1d(np.ma.getmaskarray(values)))[0, 0]
        raise InputError(f"{name} has a masked value at row {row} (counting from 0). Drop that row or unmask it.")


def fill_masked(values: Any) -> Any:
    """Replace the masked entries of an array, or of a list of rows, with NaN. Other values are returned unchanged."""
    if isinstance(values, list | tuple) and any(isinstance(row, np.ma.MaskedArray) for row in values):
        return [fill_masked(row) for row in values]
    if not isinstance(values, np.ma.MaskedArray):
        return values
    if values.dtype.kind in "cmMV" or not np.ma.is_masked(values):  # Features of these dtypes are rejected anyway.
        return values.data
    return values.astype(np.float64 if values.dtype.kind in "fiub" else object).filled(np.nan)
