"""The regression of class scores on standardized columns, which all folds share without copying the columns."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from discrim.core.data.class_aggregation import convert_to_dense
from discrim.core.data.labeled_data import LabeledData
from discrim.core.runtime.arrays import BoolArray, FloatArray, IndexArray, divide_or_zero, invert_or_zero

MIN_RELATIVE_VARIANCE = 1e-12  # Of the mean square. A smaller variance is cancellation error.
DUPLICATE_TOLERANCE = 1e-9


@dataclass(frozen=True, slots=True, eq=False)
class DesignMatrix:
    """The columns, shifted and scaled into [-1, 1]. Sparse columns stay sparse."""

    values: Any  # A dense array or a CSC array.
    inverse_scales: FloatArray  # (p,) and 0 for a constant column
    codes: IndexArray
    class_count: int

    @classmethod
    def from_data(cls, data: LabeledData) -> DesignMatrix:
        """Missing values, which only dense rows may have, get the mean of their column."""
        if data.rows.is_sparse:
            origin = data.rows.read_dense(slice(0, 1))[0]
            values = data.rows.values.astype(np.float64).tocsc()
            counts = np.diff(values.indptr)
            values.data -= np.repeat(origin := origin * (counts == len(data)), counts)
            scales = abs(values).max(axis=0).toarray()
        else:
            block = data.rows.read_dense()
            origin = np.nan_to_num(np.fmin.reduce(block, axis=0))
            values = block - origin
            if (is_missing := np.isnan(values)).any():
                values[is_missing], weights = 0, data.get_row_weights()
                values += is_missing * divide_or_zero(weights @ values, weights @ ~is_missing)
            scales = values.max(axis=0)
        inverse_scales = invert_or_zero(scales * (scales > data.rows.rounding_error * np.abs(origin)))
        if data.rows.is_sparse:
            values.data *= np.repeat(inverse_scales, counts)
        else:
            values *= inverse_scales
        return cls(values, inverse_scales, data.codes, len(data.classes))

    def read_columns(self, columns: IndexArray) -> FloatArray:
        return np.asarray(convert_to_dense(self.values[:, columns]))

    def build_regressions(self, weights: FloatArray) -> list[ScoreRegression]:
        """Return a regression for each row of the (m, n) `weights`."""
        fractions = weights / weights.sum(axis=1, keepdims=True)
        means, mean_squares = fractions @ self.values, fractions @ self.values**2
        variances = mean_squares - means**2
        inverse_deviations = invert_or_zero(np.sqrt(variances * (variances > MIN_RELATIVE_VARIANCE * mean_squares)))
        inverse_deviations *= ~self._find_duplicate_columns(inverse_deviations[0])
        return [
            ScoreRegression(self, row, means[index], inverse_deviations[index], self._compute_class_scores(row))
            for index, row in enumerate(fractions)
        ]

    def _find_duplicate_columns(self, inverse_deviations: FloatArray) -> BoolArray:
        """Return the mask of the columns that repeat an earlier one in another unit. The lasso would keep both."""
        contrasts = np.random.default_rng(0).standard_normal((2, len(self.codes)))
        contrasts -= contrasts.mean(axis=1, keepdims=True)
        signatures = np.abs(contrasts @ self.values) * inverse_deviations / len(self.codes) ** 0.5
        order = signatures[0].argsort()
        starts_group = np.r_[True, np.abs(np.diff(signatures[:, order])).max(axis=0) > DUPLICATE_TOLERANCE]
        is_duplicate = np.ones(len(order), dtype=bool)
        is_duplicate[np.minimum.reduceat(order, np.flatnonzero(starts_group))] = False
        return is_duplicate

    def _compute_class_scores(self, fractions: FloatArray) -> FloatArray:
        """Return (n, k - 1) functions of the class that are centered and orthonormal under `fractions`."""
        roots = np.sqrt(np.bincount(self.codes, fractions, self.class_count))
        scores = np.zeros((self.class_count, np.count_nonzero(roots) - 1))
        scores[roots > 0] = np.linalg.qr(roots[roots > 0, None], "complete").Q[:, 1:] / roots[roots > 0, None]
        return np.asarray(scores[self.codes])


@dataclass(frozen=True, slots=True, eq=False)
class ScoreRegression:
    """One fold's weighted regression. Rows outside the fold's training set have a fraction of 0."""

    design: DesignMatrix
    fractions: FloatArray  # (n,) weights that sum to 1
    means: FloatArray  # (p,)
    inverse_deviations: FloatArray  # (p,) and 0 for a column that cannot be selected
    targets: FloatArray  # (n, k - 1)

    def read_standardized(self, columns: IndexArray) -> FloatArray:
        return np.asarray((self.design.read_columns(columns) - self.means[columns]) * self.inverse_deviations[columns])

    def compute_gradient_norms(self, residuals: FloatArray) -> FloatArray:
        """Return the (m, p) norms of every column's covariances with (m, n, k - 1) centered `residuals`."""
        m, n, target_count = residuals.shape
        products = (residuals.mT * self.fractions).reshape(-1, n) @ self.design.values
        return np.asarray(
            np.sqrt(np.square(products).reshape(m, target_count, -1).sum(axis=1)) * self.inverse_deviations
        )
