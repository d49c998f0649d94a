"""The group-lasso path, solved on a screened working set of columns and checked against the KKT conditions.

At a penalty a, the coefficients B minimize half the weighted mean of |y - B'x|^2, plus a times the sum of the
Euclidean norms of the rows of B. A column is therefore selected for all classes or for none.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from discrim.core.runtime.arrays import FloatArray, IndexArray
from discrim.core.sparse.design import ScoreRegression

MAX_PENALTY_FRACTION = 0.95  # Of the smallest penalty that selects no column.
MIN_SCREENED_COLUMNS = 100
KKT_TOLERANCE = 1e-3
MIN_GRADIENT_NORM = 1e-10

# Takes (n, q) columns and (n, r) targets with the weights absorbed, m decreasing penalties and (q, r) initial
# coefficients. Returns (m, q, r) minimizers of |Y - XB|^2 / 2 plus the penalty term.
type PathSolver = Callable[[FloatArray, FloatArray, FloatArray, FloatArray], FloatArray]


class Solution(NamedTuple):
    columns: IndexArray  # Sorted.
    coefficients: FloatArray  # (columns, k - 1), on the standardized columns
    projections: FloatArray  # (n, k - 1) fitted values of all rows, held-out ones included


class GroupLassoPath:
    """Once more than `max_columns` would be selected, the path keeps the largest ones and stays constant."""

    def __init__(self, regression: ScoreRegression, solver: PathSolver, max_columns: int) -> None:
        self.regression, self.solver, self.max_columns = regression, solver, max_columns
        self.gradient_norms = regression.compute_gradient_norms(regression.targets[None])[0]
        self.max_penalty = max(MAX_PENALTY_FRACTION * float(self.gradient_norms.max()), MIN_GRADIENT_NORM)
        self.solution = Solution(np.arange(0), regression.targets[:0], np.zeros_like(regression.targets))
        self.is_finished = self.max_penalty == MIN_GRADIENT_NORM

    def advance(self, penalties: FloatArray) -> list[Solution]:
        """Return the solutions at decreasing `penalties`, warm-started from the last one."""
        solutions = [] if self.is_finished else self._solve_screened(np.minimum(penalties, self.max_penalty))
        return solutions + [self.solution] * (len(penalties) - len(solutions))

    def _solve_screened(self, penalties: FloatArray) -> list[Solution]:
        columns, norms, solutions = self.solution.columns, self.gradient_norms, list[Solution]()
        while len(penalties) and not self.is_finished:
            columns = np.union1d(columns, _find_largest(norms, MIN_SCREENED_COLUMNS + 2 * len(columns)))
            candidates = self._solve(columns, penalties)
            residuals = self.regression.targets - np.array([candidate.projections for candidate in candidates])
            for candidate, norms in zip(candidates, self.regression.compute_gradient_norms(residuals), strict=True):
                if np.delete(norms, columns).max(initial=0) > penalties[0] * (1 + KKT_TOLERANCE):
                    norms[columns] = 0  # The working set grows by the largest of the other gradients.
                    break
                self.solution, self.gradient_norms = candidate, norms
                if len(candidate.columns) > self.max_columns:
                    largest = _find_largest(np.linalg.norm(candidate.coefficients, axis=1), self.max_columns)
                    self.solution, self.is_finished = self._solve(candidate.columns[largest], penalties[:1])[0], True
                    break
                solutions, penalties = [*solutions, candidate], penalties[1:]
        return solutions

    def _solve(self, columns: IndexArray, penalties: FloatArray) -> list[Solution]:
        regression, previous = self.regression, self.solution
        values, rows = regression.read_standardized(columns), np.flatnonzero(regression.fractions)
        roots = np.sqrt(regression.fractions[rows])[:, None]
        initial = np.zeros((len(columns), regression.targets.shape[1]))
        initial[np.isin(columns, previous.columns)] = previous.coefficients[np.isin(previous.columns, columns)]
        path = self.solver(*_compress_rows(values[rows] * roots, regression.targets[rows] * roots), penalties, initial)
        return [
            Solution(columns[is_selected], coefficients[is_selected], projections)
            for coefficients, is_selected, projections in zip(path, path.any(axis=2), values @ path, strict=True)
        ]


def _find_largest(values: FloatArray, count: int) -> IndexArray:
    """Return the sorted indices of at most `count` positive `values`."""
    indices = np.arange(len(values)) if count >= len(values) else np.sort(np.argpartition(-values, count)[:count])
    return indices[values[indices] > 0]


def _compress_rows(values: FloatArray, targets: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return an equivalent regression with fewer rows, if there are many more rows than columns."""
    column_count = values.shape[1]
    if len(values) <= 4 * (column_count + targets.shape[1]):
        return values, targets
    joined = np.hstack([values, targets])
    eigenvalues, eigenvectors = np.linalg.eigh(joined.T @ joined)
    factor = (eigenvectors * np.sqrt(np.maximum(eigenvalues, 0))).T
    return factor[:, :column_count], factor[:, column_count:]
