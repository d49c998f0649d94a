"""Standardization, random projection and histogram binning."""

import numpy as np

from discrim.core.runtime.arrays import FloatArray, IndexArray, divide_or_zero

QUANTILE_LEVELS = np.array([0.02, 0.08, 0.2, 0.35, 0.5, 0.65, 0.8, 0.92, 0.98])
BIN_COUNT = len(QUANTILE_LEVELS) + 1
TIE_TOLERANCE = 1e-9  # No bin edge separates standardized values that differ by less than this.
CONSTANT_TOLERANCE = 1e-6  # Relative. A constant may have been rounded to float32.
MAX_STANDARDIZED_VALUE = 1e30  # Values are clipped to this, so that sums of squares stay finite.


def standardize_columns(block: FloatArray, center: FloatArray, scales: FloatArray) -> FloatArray:
    """Return (block - center) / scales. A column with scale 0 gives 0, or the sign of its change. NaN stays NaN."""
    constant = np.flatnonzero(scales == 0)
    with np.errstate(over="ignore"):
        values = block - center
        changes = values[:, constant]
        values /= np.where(scales > 0, scales, 1)
    values[:, constant] = np.sign(changes) * (np.abs(changes) > CONSTANT_TOLERANCE * np.abs(center[constant]))
    return np.clip(values, -MAX_STANDARDIZED_VALUE, MAX_STANDARDIZED_VALUE, out=values)


def project_columns(values: FloatArray, signs: FloatArray, width: int) -> FloatArray:
    """Return `width` columns, where input column j times signs[j] is added to column j % width."""
    signed = values * signs
    return signed if width == len(signs) else np.column_stack([signed[:, j::width].sum(axis=1) for j in range(width)])


def compute_bin_edges(values: FloatArray) -> FloatArray:
    """Return (p, BIN_COUNT - 1) edges near the quantiles of the observed values, midway between consecutive values."""
    edges = np.full((values.shape[1], BIN_COUNT - 1), np.inf)
    observed_counts = len(values) - np.isnan(values).sum(axis=0)
    for column_edges, sorted_values, count in zip(edges, np.sort(values.T), observed_counts, strict=True):
        if len(steps := np.flatnonzero(np.diff(sorted_values) > TIE_TOLERANCE)):
            nearest = steps[np.minimum(steps.searchsorted(QUANTILE_LEVELS * count - 1), len(steps) - 1)]
            column_edges[:] = (sorted_values[nearest] + sorted_values[nearest + 1]) / 2
    return edges


def assign_bins(values: FloatArray, edges: FloatArray) -> IndexArray:
    """Return each value's bin index. The leading axes of `edges` broadcast against `values`."""
    bins = np.zeros(values.shape, dtype=np.intp)
    for edge_index in range(BIN_COUNT - 1):
        bins += values > edges[..., edge_index]
    return bins


def assign_column_cells(values: FloatArray, edges: FloatArray) -> IndexArray:
    """Return each value's bin index, or `BIN_COUNT` if it is missing."""
    cells = assign_bins(values, edges)
    cells[np.isnan(values)] = BIN_COUNT
    return cells


def count_cells(cells: IndexArray, n_cells: int, weights: FloatArray | None = None) -> FloatArray:
    """Return the (columns, n_cells) counts of the cell indices in each column of `cells`."""
    column_count = cells.shape[1]
    indices = (cells + n_cells * np.arange(column_count)).ravel()
    repeated_weights = None if weights is None else np.repeat(weights, column_count)
    return np.bincount(indices, repeated_weights, column_count * n_cells).reshape(-1, n_cells).astype(float)


def compute_histograms(cells: IndexArray, n_cells: int, codes: IndexArray, weights: FloatArray, k: int) -> FloatArray:
    """Return the (columns, k, n_cells) fractions of each class's weight."""
    fractions = divide_or_zero(weights, np.bincount(codes, weights, k)[codes])
    return count_cells(cells + n_cells * codes[:, None], k * n_cells, fractions).reshape(-1, k, n_cells)
