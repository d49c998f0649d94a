"""A subset of columns, with the change in Wilks' lambda from adding or removing any one column."""

import math
from itertools import compress

import numpy as np

from discrim.core.covariance.rank_analysis import analyze_constant_columns, compute_noise_level
from discrim.core.linalg.factorization import compute_triangular_factor, invert_upper_triangular
from discrim.core.linalg.scatter import FactoredScatter
from discrim.core.moments.class_moments import ClassMoments
from discrim.core.runtime.arrays import FloatArray, compute_column_norms, compute_squared_norms, invert_or_zero
from discrim.stats.univariate import compute_between_factor

MIN_RESIDUAL_VARIANCE = 1e-8  # Below this fraction, a column is linearly dependent on the selected columns.
MIN_SEPARATION_RATIO = 100.0  # A dependent column separates if its between-class residual is this many tolerances.
MIN_SEPARATOR_COEFFICIENT = 1e-5  # A separating combination consists of the columns above this standardized value.


class ColumnSubset:
    """Adds and removes columns by updating a factor with one row per selected column, so no p x p matrix is formed.

    All values are in units of the pooled standard deviations. A column's *gain* is 1 / partial lambda - 1:
    the ratio of its between-class to its within-class scatter, conditional on the selected columns.

    A separator has infinite gain. It permanently eliminates one contrast between the classes,
    and the other columns are then evaluated on the remaining contrasts.
    """

    def __init__(self, moments: ClassMoments) -> None:
        pooled, class_count = moments.pooled_covariance, int(np.count_nonzero(moments.counts))
        self.selected: list[int] = []  # In order of entry.
        self.between_dof = class_count - 1
        self.within_dof = moments.weight_statistics.pooled_dof
        self.capacity = min(math.ceil(self.within_dof), moments.distinct_row_count - class_count)
        self._pooled, self._scale = pooled, invert_or_zero(pooled.column_norms)
        noise = compute_noise_level(pooled, np.abs(moments.finite_means).max(axis=0), moments.rounding_error)
        self._tolerances = MIN_RESIDUAL_VARIANCE + (noise * self._scale) ** 2
        self._locked: set[int] = set()  # Members of a separating combination, which cannot be removed.
        self._basis: list[int] = []  # The q selected columns that are not separators.
        self._whitener = np.zeros((0, 0))  # (q, q) maps the basis to uncorrelated coordinates
        self._factor = np.zeros((0, moments.n_features))  # (q, p) the columns in those coordinates
        self._centroids = np.zeros((len(moments.classes), 0))  # (k, q) the classes in those coordinates
        self._residual_variances = (pooled.column_norms > 0).astype(np.float64)  # (p,) within classes
        self._residual_means = compute_between_factor(moments) * self._scale  # (k, p) between classes
        if (separators := analyze_constant_columns(moments, pooled).separators) is not None:
            proportions = moments.counts / moments.counts.sum()
            centered = separators.centroids - proportions @ separators.centroids
            self._residual_means[:, separators.columns] = centered * np.sqrt(proportions)[:, None]
        self._update_inverse_factor()

    @property
    def is_full(self) -> bool:
        """Whether the rank is exhausted, so that only a separator that is constant within classes can enter."""
        # Duplicate rows can exhaust the rank of wide data before `capacity` is reached.
        is_exhausted = (
            np.count_nonzero(self._scale) > self.capacity and (self._residual_variances <= self._tolerances).all()
        )
        return len(self._basis) >= self.capacity or bool(is_exhausted)

    @property
    def wilks(self) -> float:
        has_separator = len(self.selected) > len(self._basis)
        return 0.0 if has_separator else float(np.prod(self._inverse_factor.diagonal() ** 2))

    def find_best_entry(self) -> tuple[int, float] | None:
        """Return the unselected column with the highest gain and that gain, or None if no column can enter."""
        between = self._compute_between_scatter(self._residual_means)
        gains = _compute_gains(between, self._residual_variances, self._tolerances)
        gains[self.selected] = -1
        if self.is_full:
            gains[self._scale > 0] = -1
        while (max_gain := gains.max()) >= 0:
            column = int(np.argmax(gains >= max_gain * (1 - 1e-9)))  # Ties go to the lowest index.
            if (gain := self.compute_gain(column)) >= 0:
                return column, gain
            gains[column] = -1
        return None

    def compute_gain(self, column: int) -> float:
        """Return the gain from adding `column`, which is negative if it is redundant."""
        # The tolerances of the selected columns propagate through the regression on them.
        tolerance = self._tolerances[column] + self._regress_on_basis(column) ** 2 @ self._tolerances[self._basis]
        between = self._compute_between_scatter(self._residual_means[:, [column]])
        return float(_compute_gains(between, self._residual_variances[[column]], tolerance)[0])

    def find_best_removal(self) -> tuple[int, float] | None:
        """Return the selected column with the lowest gain given the others and that gain, or None."""
        removable = np.flatnonzero([column not in self._locked for column in self._basis])
        if len(removable) == 0 or len(self.selected) == 1:
            return None
        directions = self._whitener[removable].T
        losses = self._compute_between_scatter(self._centroids @ (directions / compute_column_norms(directions)))
        index = int(losses.argmin())
        loss = float(losses[index])  # 1 - partial lambda
        return self._basis[removable[index]], loss / (1 - loss) if loss < 1 else math.inf

    def add_column(self, column: int, gain: float) -> None:
        self.selected.append(column)
        if gain == math.inf:
            self._eliminate_contrast(column)
        else:
            self._extend_basis(column)
        self._update_inverse_factor()

    def remove_column(self, column: int) -> None:
        index = self._basis.index(column)
        # After this Householder reflection, only the last coordinate depends on `column`.
        reflector = self._whitener[index] / np.linalg.norm(self._whitener[index])
        reflector[-1] += math.copysign(1, reflector[-1])
        reflector *= math.sqrt(2 / (reflector @ reflector))
        matrices = self._whitener, self._factor.T, self._centroids
        whitener, factor, centroids = (matrix - np.outer(matrix @ reflector, reflector) for matrix in matrices)
        self._residual_variances += factor[:, -1] ** 2
        self._residual_means += np.outer(centroids[:, -1], factor[:, -1])
        self._whitener = np.delete(whitener[:, :-1], index, axis=0)
        self._factor, self._centroids = factor[:, :-1].T, centroids[:, :-1]
        self._basis.remove(column)
        self.selected.remove(column)
        self.within_dof += 1
        self._update_inverse_factor()

    def _extend_basis(self, column: int) -> None:
        norm = math.sqrt(self._residual_variances[column])
        row = (self._compute_correlations(column) - self._factor[:, column] @ self._factor) / norm
        centroids = self._residual_means[:, column] / norm
        whitener = np.zeros((len(self._basis) + 1,) * 2)
        whitener[:-1, :-1] = self._whitener
        whitener[:, -1] = np.append(-self._regress_on_basis(column), 1) / norm
        self._whitener, self._factor = whitener, np.vstack([self._factor, row])
        self._centroids = np.column_stack([self._centroids, centroids])
        self._residual_variances -= row**2
        self._residual_means -= np.outer(centroids, row)
        self._basis.append(column)
        self.within_dof -= 1

    def _eliminate_contrast(self, column: int) -> None:
        self._locked.update(compress(self._basis, np.abs(self._regress_on_basis(column)) > MIN_SEPARATOR_COEFFICIENT))
        self.between_dof -= 1
        contrast = self._residual_means[:, column] / np.linalg.norm(self._residual_means[:, column])
        for means in self._residual_means, self._centroids:
            means[:] = means - np.outer(contrast, contrast @ means) if self.between_dof else 0

    def _update_inverse_factor(self) -> None:
        """Factorize the inverse of I + ZZ' for the centroids Z. Its determinant is Wilks' lambda."""
        stacked = np.vstack([self._centroids.T, np.eye(len(self._centroids))])
        inverse_factor = invert_upper_triangular(compute_triangular_factor(stacked))
        assert inverse_factor is not None  # The identity block makes every pivot nonzero.
        self._inverse_factor = inverse_factor

    def _compute_between_scatter(self, means: FloatArray) -> FloatArray:
        """Return the between-class scatter of every column of `means`, conditional on the selected columns."""
        return compute_squared_norms(means.T @ self._inverse_factor)

    def _regress_on_basis(self, column: int) -> FloatArray:
        return np.asarray(self._whitener @ self._factor[:, column])

    def _compute_correlations(self, column: int) -> FloatArray:
        if isinstance(pooled := self._pooled, FactoredScatter):
            products = pooled.factor.combine_rows(pooled.compute_correlation_factor(np.array([column])))
            return np.asarray(products[0] * self._scale)
        return np.asarray(pooled.compute_correlation(np.arange(len(self._scale)))[column])


def _compute_gains(between: FloatArray, within: FloatArray, tolerances: FloatArray) -> FloatArray:
    """Return ``between / within``, with infinity for a separator and -1 for a redundant column."""
    dependent_gains = np.where(between > MIN_SEPARATION_RATIO * tolerances, np.inf, -1.0)
    return np.divide(between, within, out=dependent_gains, where=within > tolerances)
