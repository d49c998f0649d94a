"""Columns, or linear combinations of columns, that vary between classes and are constant within them."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from discrim.core.runtime.arrays import BoolArray, FloatArray, IndexArray

# A separator has zero variance, so it is assigned this fraction of its smallest step between classes
# as a standard deviation. The resulting log odds of 5e11 dominate every other column.
RELATIVE_DEVIATION = 1e-6
# A coefficient is gain * step / deviation^2, which overflows for a deviation below this times sqrt(gain * step).
MIN_DEVIATION = 1e-153
# A coordinate is rare unless its minority classes have enough within-class degrees of freedom to show that it is
# constant. Fewer are required of a coordinate that differs between all classes, as a copy of the label does.
MIN_MINORITY_DOF, MIN_LABEL_MINORITY_DOF = 5, 2
MIN_MINORITY_FRACTION = 0.2  # In a small table, a minority with this fraction of the rows is not rare.


@dataclass(frozen=True, slots=True, eq=False)
class Separators:
    """q extra coordinates: single columns, followed by linear combinations of columns."""

    columns: IndexArray
    directions: FloatArray  # (p, q - len(columns))
    standard_deviations: FloatArray  # (q,)
    centroids: FloatArray  # (k, q); exactly equal for classes that a coordinate does not separate

    def project(self, rows: Any) -> FloatArray:
        """Return the (m, q) unscaled coordinates of dense or sparse `rows`."""
        values = rows[:, self.columns].toarray() if sparse.issparse(rows) else rows[:, self.columns]
        return np.hstack([values, rows @ self.directions]) if self.directions.size else np.asarray(values)

    def whiten(self, rows: FloatArray) -> FloatArray:
        return self.project(rows) / self.standard_deviations

    def select_coordinates(self, mask: BoolArray) -> Separators | None:
        """Return the coordinates in the (q,) `mask`, or None if there are none."""
        if not mask.any():
            return None
        column_mask, direction_mask = np.split(mask, [len(self.columns)])
        columns, directions = self.columns[column_mask], self.directions[:, direction_mask]
        return Separators(columns, directions, self.standard_deviations[mask], self.centroids[:, mask])

    def compute_coefficients(self, vectors: FloatArray) -> FloatArray:
        column_part, direction_part = np.split(vectors / self.standard_deviations, [len(self.columns)], axis=1)
        coefficients = direction_part @ self.directions.T
        coefficients[:, self.columns] += column_part
        return np.asarray(coefficients)


def find_separators(
    columns: IndexArray, directions: FloatArray, values: FloatArray, noise: FloatArray, has_rows: BoolArray
) -> tuple[Separators | None, BoolArray]:
    """Return the zero-variance coordinates whose class values differ by more than `noise`, and a mask of them.

    `values` and `noise` have one row per class and one column per coordinate.
    """
    order = values[has_rows].argsort(axis=0)
    sorted_noise = np.take_along_axis(noise[has_rows], order, axis=0)
    steps = np.diff(np.take_along_axis(values[has_rows], order, axis=0), axis=0)
    steps[steps <= sorted_noise[1:] + sorted_noise[:-1]] = 0
    is_separator: BoolArray = steps.any(axis=0)
    if not is_separator.any():
        return None, is_separator
    steps, order = steps[:, is_separator], order[:, is_separator]
    min_steps = np.where(steps > 0, steps, np.inf).min(axis=0)
    deviations = np.maximum(RELATIVE_DEVIATION * min_steps, sorted_noise[:, is_separator].min(axis=0))
    gains = np.append(np.ones(len(columns)), np.abs(directions).max(axis=0))[is_separator]
    deviations = np.maximum(deviations, np.sqrt(steps.sum(axis=0)) * np.sqrt(gains) * MIN_DEVIATION)
    levels = np.cumulative_sum(steps, axis=0, include_initial=True) / deviations
    centroids = np.zeros((len(has_rows), len(deviations)))
    centroids[has_rows] = np.take_along_axis(levels, order.argsort(axis=0), axis=0)
    column_mask, direction_mask = np.split(is_separator, [len(columns)])
    return Separators(columns[column_mask], directions[:, direction_mask], deviations, centroids), is_separator


def find_rare_coordinates(separators: Separators, row_counts: FloatArray, column_counts: IndexArray) -> BoolArray:
    """Return the (q,) mask of the coordinates that have one value in all but a few rows, as a rare word has.

    The minority of a coordinate consists of the classes that do not have its most frequent value. Any column is
    constant in a class of one row, and a combination of m columns can be made constant in m rows.

    Parameters
    ----------
    row_counts : (k,) array
        The rows per class.
    column_counts : (q,) array
        The number of columns that each coordinate combines.
    """
    centroids, row_counts = separators.centroids[row_counts > 0], row_counts[row_counts > 0]
    order, row_count = centroids.argsort(axis=0), row_counts.sum()
    is_step = np.diff(np.take_along_axis(centroids, order, axis=0), axis=0) > 0
    levels = np.cumulative_sum(is_step, axis=0, include_initial=True)
    sorted_counts, level_counts = row_counts[order], np.zeros(levels.shape)
    np.add.at(level_counts, (levels, np.arange(levels.shape[1])), sorted_counts)
    is_minority = levels != level_counts.argmax(axis=0)
    minority_counts = (sorted_counts * is_minority).sum(axis=0)
    minority_dof = minority_counts - is_minority.sum(axis=0) - (column_counts - 1)
    is_label, is_wide = is_step.all(axis=0), len(separators.directions) >= row_count
    is_frequent = (minority_counts >= MIN_MINORITY_FRACTION * row_count) & (is_label | (not is_wide))
    return np.asarray(~is_frequent & (minority_dof < np.where(is_label, MIN_LABEL_MINORITY_DOF, MIN_MINORITY_DOF)))
