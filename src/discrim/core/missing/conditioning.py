"""One Gaussian covariance, conditioned on the observed columns of each row.

With the precision matrix P and the missing columns M, a residual d that is 0 in M has the conditional mean
-inverse(P[M, M]) (P d)[M]. The completed residual has the marginal's distance, and the marginal covariance
has the determinant det(C) det(P[M, M]).
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from discrim.core.data.class_aggregation import split_rows_by_class
from discrim.core.linalg.whitening import LowRankWhitener
from discrim.core.missing.patterns import PatternBatch, build_pattern_batches, find_patterns
from discrim.core.runtime.arrays import BoolArray, FloatArray, IndexArray, compute_column_norms, invert_or_zero

type Conditioner = DenseConditioner | LowRankConditioner


@dataclass(frozen=True, eq=False)
class MissingMask:
    """An (n, p) mask, with the groupings of its rows that all covariances share."""

    values: BoolArray

    @cached_property
    def batches(self) -> list[PatternBatch]:
        return build_pattern_batches(self.values)

    @cached_property
    def rows_by_pattern(self) -> list[IndexArray]:
        first_rows, patterns = find_patterns(self.values)
        return split_rows_by_class(patterns, len(first_rows))


class ConditionedRows(NamedTuple):
    residuals: FloatArray  # (k, n, p) with conditional means for the missing values
    distances: FloatArray  # (k, n) squared, on the observed columns
    log_dets: FloatArray  # (n,) of the covariance of the observed columns


@dataclass(frozen=True, slots=True, eq=False)
class DenseConditioner:
    """Its matrices are in units that give the precision a unit diagonal, with a padding column."""

    inverse_scales: FloatArray  # (p,) and 0 for an excluded column
    whitener: FloatArray  # (p + 1, r)
    precision: FloatArray  # (p + 1, p + 1)
    log_det: float

    @classmethod
    def from_whitener(cls, matrix: FloatArray, log_det: float) -> Self:
        norms, whitener = compute_column_norms(matrix.T), np.zeros((len(matrix) + 1, matrix.shape[1]))
        whitener[:-1] = matrix * invert_or_zero(norms)[:, None]
        precision = whitener @ whitener.T
        precision[np.diag_indices(len(matrix))] = 1
        return cls(norms, whitener, precision, log_det)

    def solve(self, vectors: FloatArray) -> FloatArray:
        """Multiply complete (n, p) `vectors` by the precision matrix."""
        matrix = self.whitener[:-1]
        return np.asarray((vectors * self.inverse_scales) @ matrix @ matrix.T * self.inverse_scales)

    def condition_rows(self, residuals: FloatArray, mask: MissingMask) -> ConditionedRows:
        """`residuals` is (k, n, p), with 0 for the missing values."""
        k, n, p = residuals.shape
        scaled = np.zeros((k, n, p + 1))
        np.multiply(residuals, self.inverse_scales, out=scaled[..., :p])
        log_scales = np.log(np.where(self.inverse_scales > 0, self.inverse_scales, 1))
        gradients, log_dets = scaled @ self.precision, self.log_det + 2 * (mask.values @ log_scales)
        for batch in mask.batches:
            covariances, block_log_dets = batch.invert_blocks(self.precision[None])
            batch.fill_residuals(scaled, gradients, covariances)
            log_dets[batch.rows] += block_log_dets[batch.row_patterns]
        whitened, completed = scaled @ self.whitener, scaled[..., :p]
        completed *= invert_or_zero(self.inverse_scales)
        return ConditionedRows(completed, np.einsum("knr,knr->kn", whitened, whitened), log_dets)


@dataclass(frozen=True, slots=True, eq=False)
class LowRankConditioner:
    """In the whitener's units the precision is I - H'H, where H has r rows. No system is larger than r x r."""

    whitener: LowRankWhitener

    def solve(self, vectors: FloatArray) -> FloatArray:
        return self.whitener.solve(vectors)

    def condition_rows(self, residuals: FloatArray, mask: MissingMask) -> ConditionedRows:
        """`residuals` is (k, n, p), with 0 for the missing values. It is completed in place."""
        whitener, (k, n, p) = self.whitener, residuals.shape
        gradients, log_dets = whitener.solve(residuals.reshape(-1, p)).reshape(k, n, p), np.full(n, whitener.log_det)
        basis = whitener.eigenvectors.T / np.sqrt(1 + whitener.eigenvalues)[:, None]
        for rows in mask.rows_by_pattern:
            if not len(columns := np.flatnonzero(mask.values[rows[0]] & (whitener.inverse_scales > 0))):
                continue
            inverse_scales, entries = whitener.inverse_scales[columns], (slice(None), rows[:, None], columns)
            loadings = basis @ (whitener.factor.read_columns(columns) * inverse_scales)
            right_sides = (gradients[entries] / inverse_scales).reshape(-1, len(columns)).T
            if len(columns) <= len(loadings):
                system = np.eye(len(columns)) - loadings.T @ loadings
                solutions = np.linalg.solve(system, right_sides)
            else:  # The Woodbury identity.
                system = np.eye(len(loadings)) - loadings @ loadings.T
                solutions = right_sides + loadings.T @ np.linalg.solve(system, loadings @ right_sides)
            residuals[entries] = -solutions.T.reshape(k, len(rows), -1) / inverse_scales
            log_dets[rows] += np.linalg.slogdet(system).logabsdet + 2 * np.log(inverse_scales).sum()
        whitened = whitener.whiten(residuals.reshape(-1, p))
        return ConditionedRows(residuals, np.vecdot(whitened, whitened).reshape(k, n), log_dets)
