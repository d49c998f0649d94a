"""EM for class means and dense covariances, in the standardized columns of `ObservedStatistics`.

The covariances have the unbiased divisors, so a fully observed column keeps its usual variance.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from discrim.core.covariance.shrinkage import estimate_shrinkage
from discrim.core.data.class_aggregation import build_indicator_matrix, split_rows_by_class, sum_rows_by_class
from discrim.core.data.feature_matrix import RowSelection
from discrim.core.linalg.scatter import GramScatter
from discrim.core.missing.patterns import PatternBatch, build_pattern_batches
from discrim.core.runtime.arrays import FloatArray, IndexArray, invert_or_zero

MAX_ITERATIONS = 200
HISTORY_LENGTH = 6  # The steps that Anderson acceleration combines.
MIN_VARIANCE = 1e-8  # Added to the E-step's diagonal, so that dependent columns leave it invertible.


class Estimate(NamedTuple):
    means: FloatArray  # (k, p)
    covariances: FloatArray  # (1, p, p) if shared, else (k, p, p)


class ExpectedSums(NamedTuple):
    """Weighted sums of the standardized rows."""

    values: FloatArray  # (k, p)
    products: FloatArray  # (c, p, p), for c covariances


@dataclass(frozen=True, slots=True, eq=False)
class ExpectationStep:
    """Standardized rows, prepared for repeated E-steps with one shared covariance or with one for each class."""

    values: FloatArray  # (n, p + 1), with 0 for missing values and padding
    is_observed: FloatArray  # (n, p + 1)
    codes: IndexArray
    weights: FloatArray
    rows_by_matrix: list[RowSelection]
    batches: list[PatternBatch]
    pattern_weights: list[FloatArray]  # The weight of each conditional covariance, by batch.

    @classmethod
    def from_rows(
        cls, values: FloatArray, codes: IndexArray, weights: FloatArray, gains: FloatArray, by_class: bool
    ) -> Self:
        """`gains` holds each class's multiplier for the conditional covariances."""
        is_missing, k = np.isnan(values), len(gains)
        padded, is_observed = np.zeros((2, len(values), values.shape[1] + 1))
        padded[:, :-1], is_observed[:, :-1] = np.where(is_missing, 0.0, values), ~is_missing
        batches = build_pattern_batches(is_missing, codes if by_class else None)
        scaled_weights = weights * gains[codes]
        pattern_weights = [np.bincount(batch.row_patterns, scaled_weights[batch.rows]) * 1.0 for batch in batches]
        groups: list[RowSelection] = split_rows_by_class(codes, k) if by_class else [slice(None)]
        return cls(padded, is_observed, codes, weights, groups, batches, pattern_weights)

    def complete_rows(self, estimate: Estimate) -> tuple[FloatArray, FloatArray]:
        """Return the (n, p) completed rows, and the (c, p, p) weighted sums of their conditional covariances."""
        width = self.values.shape[1]
        precisions, means = np.zeros((len(estimate.covariances), width, width)), np.zeros((len(estimate.means), width))
        inverse_factors = np.linalg.inv(np.linalg.cholesky(estimate.covariances))
        precisions[:, :-1, :-1], means[:, :-1] = inverse_factors.mT @ inverse_factors, estimate.means
        row_means = means.take(self.codes, axis=0)
        residuals = self.values - row_means
        residuals *= self.is_observed
        gradients, conditional_sums = np.empty(residuals.shape), np.zeros(precisions.size)
        for rows, precision in zip(self.rows_by_matrix, precisions, strict=True):
            gradients[rows] = residuals[rows] @ precision
        for batch, weights in zip(self.batches, self.pattern_weights, strict=True):
            covariances = batch.invert_blocks(precisions)[0]
            batch.fill_residuals(residuals[None], gradients[None], covariances)
            np.add.at(conditional_sums, batch.compute_block_indices(width).ravel(), (covariances * weights).ravel())
        residuals += row_means
        return residuals[:, :-1], conditional_sums.reshape(precisions.shape)[:, :-1, :-1]

    def compute_sums(self, estimate: Estimate) -> ExpectedSums:
        completed, products = self.complete_rows(estimate)
        sums = sum_rows_by_class(completed, build_indicator_matrix(self.codes, len(estimate.means)), self.weights)
        completed = completed * np.sqrt(self.weights)[:, None]
        for index, rows in enumerate(self.rows_by_matrix):
            block = completed[rows]
            products[index] += block.T @ block
        return ExpectedSums(sums, products)


@dataclass(frozen=True, slots=True, eq=False)
class MaximizationStep:
    complete_sums: ExpectedSums  # Of the rows that need no E-step.
    class_weights: FloatArray  # (k,)
    divisors: FloatArray  # (c,) of the scatters
    pooling: FloatArray  # (c,) the weight of the pooled covariance
    shrinkage_weight: float  # Multiplies the OAS amount.
    dof: float

    def estimate_parameters(self, sums: ExpectedSums) -> Estimate:
        totals, scatters = sums.values + self.complete_sums.values, sums.products + self.complete_sums.products
        means = totals * invert_or_zero(self.class_weights)[:, None]
        scatters -= totals.T @ means if len(scatters) == 1 else totals[:, :, None] * means[:, None]
        pooled, pooling = scatters.sum(axis=0) / self.divisors.sum(), self.pooling[:, None, None]
        covariances = scatters * (invert_or_zero(self.divisors)[:, None, None] * (1 - pooling)) + pooled * pooling
        diagonal = np.arange(len(pooled))
        variances = covariances[:, diagonal, diagonal]
        if self.shrinkage_weight:
            scatter = GramScatter.from_matrix(pooled)
            covariances *= 1 - self.shrinkage_weight * estimate_shrinkage(scatter, scatter.column_norms, self.dof)
        covariances[:, diagonal, diagonal] = variances + MIN_VARIANCE
        return Estimate(means, covariances)


def find_fixed_point(update: Callable[[Estimate], Estimate], start: Estimate, tolerance: float) -> Estimate:
    """Iterate `update` with Anderson acceleration, until no parameter changes by `tolerance`."""
    points: list[FloatArray] = []
    steps: list[FloatArray] = []
    estimate = result = start
    for _ in range(MAX_ITERATIONS):
        result = update(estimate)
        point = np.concatenate([result.means.ravel(), result.covariances.ravel()])
        step = point - np.concatenate([estimate.means.ravel(), estimate.covariances.ravel()])
        if np.abs(step).max() < tolerance:
            break
        if steps and step @ step > steps[-1] @ steps[-1]:  # The extrapolation did not help.
            points, steps = [], []
        points, steps, estimate = [*points[-HISTORY_LENGTH:], point], [*steps[-HISTORY_LENGTH:], step], result
        if len(steps) > 1:
            differences = np.diff(steps, axis=0)
            coefficients = np.linalg.lstsq(differences @ differences.T, differences @ step, rcond=1e-10)[0]
            means, covariances = np.split(point - coefficients @ np.diff(points, axis=0), [result.means.size])
            candidate = Estimate(means.reshape(result.means.shape), covariances.reshape(result.covariances.shape))
            with suppress(np.linalg.LinAlgError):  # No variance may fall below half of its plain EM value.
                np.linalg.cholesky(candidate.covariances - result.covariances / 2)
                estimate = candidate
    return result
