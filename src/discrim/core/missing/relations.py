"""Exact linear relations between columns, such as a total and its parts.

EM only approaches a singular covariance. The variance that it leaves in such a direction is arbitrary,
and would decide a quadratic rule, so the relations are found in the observed values and then imposed.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from discrim.core.missing.em import MIN_VARIANCE, Estimate
from discrim.core.runtime.arrays import FloatArray, IndexArray

MAX_CANDIDATE_VARIANCE = 1e-3  # Of a standardized column, given the earlier columns.
MIN_COEFFICIENT = 0.02  # A relation is first sought among the columns with a larger coefficient.
MAX_RESIDUAL = 1e-5  # In standard deviations.
MIN_EXCESS_ROWS = 5  # The rows beyond the number of coefficients that must confirm a relation.
MAX_FITTED_ROWS_PER_COLUMN = 20


@dataclass(frozen=True, slots=True, eq=False)
class ColumnRelations:
    """A standardized row x of class c satisfies ``x == x @ matrix + intercepts[c]``."""

    matrix: FloatArray  # (p, p) the identity, except in the dependent columns
    intercepts: FloatArray  # (k, p)

    @classmethod
    def from_rows(cls, values: FloatArray, codes: IndexArray, offsets: FloatArray, estimate: Estimate) -> Self | None:
        """Return None if there is no relation. Adding the (k, p) `offsets` gives all classes of `values` one origin."""
        remainder, p = estimate.covariances.mean(axis=0), values.shape[1]
        if np.linalg.eigvalsh(remainder)[0] > MAX_CANDIDATE_VARIANCE:
            return None
        rows, matrix, constants = values + offsets[codes], np.eye(p), np.zeros(p)
        covariance, is_independent = remainder.copy(), np.zeros(p, dtype=bool)
        for column in range(p):
            earlier = np.flatnonzero(is_independent)
            if len(earlier) and remainder[column, column] < MAX_CANDIDATE_VARIANCE:
                estimates = np.linalg.solve(covariance[np.ix_(earlier, earlier)], covariance[earlier, column])
                for sources in (earlier[np.abs(estimates) > MIN_COEFFICIENT], earlier):
                    if (coefficients := _fit_exact_relation(rows[:, [*sources, column]])) is not None:
                        matrix[column, column], matrix[sources, column] = 0, coefficients[1:]
                        constants[column] = coefficients[0]
                        break
            if matrix[column, column]:
                is_independent[column] = True
                remainder -= np.outer(remainder[column], remainder[column] / remainder[column, column])
        return None if is_independent.all() else cls(matrix, offsets @ matrix + constants - offsets)

    def constrain_rows(self, rows: FloatArray, codes: IndexArray | slice) -> FloatArray:
        return np.asarray(rows @ self.matrix + self.intercepts[codes])

    def constrain_estimate(self, estimate: Estimate) -> Estimate:
        covariances = self.matrix.T @ estimate.covariances @ self.matrix + MIN_VARIANCE * np.eye(len(self.matrix))
        return Estimate(self.constrain_rows(estimate.means, slice(None)), covariances)


def _fit_exact_relation(rows: FloatArray) -> FloatArray | None:
    """Return the intercept and the coefficients that give the last column in every complete row, if there are any."""
    rows = rows[~np.isnan(rows).any(axis=1)]
    design = np.column_stack([np.ones(len(rows)), rows[:, :-1]])
    step = max(len(rows) // (MAX_FITTED_ROWS_PER_COLUMN * rows.shape[1]), 1)
    if len(rows) < rows.shape[1] + MIN_EXCESS_ROWS:
        return None
    coefficients: FloatArray = np.linalg.lstsq(design[::step], rows[::step, -1])[0]
    return coefficients if np.abs(design @ coefficients - rows[:, -1]).max() < MAX_RESIDUAL else None
