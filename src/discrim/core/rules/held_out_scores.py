"""Scores and distances of training rows under the rule without them, by a rank-one downdate of each covariance.

Unlike `leave_one_out`, this covers regularized rules and is approximate: the hyperparameters stay fixed,
and the change to the shrinkage target is taken to first order.
"""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from discrim.core.covariance.parameters import GaussianParameters
from discrim.core.covariance.shrinkage import RegularizedCovariance
from discrim.core.data.class_aggregation import split_rows_by_class
from discrim.core.data.class_weights import ClassWeightStatistics
from discrim.core.data.feature_matrix import RowSelection
from discrim.core.data.held_out_sample import HeldOutSample, choose_removed_weights
from discrim.core.linalg.whitening import LowRankWhitener
from discrim.core.moments.class_moments import ClassMoments
from discrim.core.rules.linear import LinearRule
from discrim.core.runtime.arrays import BoolArray, FloatArray, IndexArray, compute_squared_norms, invert_or_zero
from discrim.core.runtime.threads import parallel_map, split_slice

MAX_DOWNDATED_FRACTION = 0.9
VALUES_PER_BATCH, MAX_BUFFERED_VALUES = 2**17, 2**20
# On wide data with a smaller shrinkage, the held-out distance is lost to cancellation.
# It is then proportional to 1 / shrinkage, and is extrapolated from this value.
MIN_WIDE_SHRINKAGE = 1e-5


class ResidualBatch(NamedTuple):
    class_index: int
    rows: FloatArray  # Rows minus their class mean, scaled to have the class covariance.
    removed_counts: FloatArray  # The observations that are removed from the fit with a row.
    weights: FloatArray  # The observations that a row stands for.
    repeat_counts: FloatArray  # The independent observations that a row is: 1, except in discrete data.
    # The variance of a new row about the class mean, divided by that of `rows`: 1 + 1 / n for n unweighted rows.
    variance_ratios: FloatArray


class HeldOutScores(NamedTuple):
    codes: IndexArray  # (m,)
    weights: FloatArray  # (m,) the observations that a row stands for
    repeat_counts: FloatArray  # (m,) the independent observations that it is
    log_likelihoods: FloatArray  # (k, m), up to a constant in each column
    distances: FloatArray  # (covariances, m) squared, from the row's own class mean, net of that mean's error

    @classmethod
    def concatenate(cls, parts: Iterable[HeldOutScores]) -> HeldOutScores:
        return cls(*(np.concatenate(arrays, axis=-1) for arrays in zip(*parts, strict=True)))

    def select_rows(self, rows: RowSelection | BoolArray) -> HeldOutScores:
        return HeldOutScores._make([array[..., rows] for array in self])

    def count_independent_rows(self, rows: RowSelection) -> float:
        """Return Kish's effective sample size of `rows`."""
        shares = self.weights[rows] / self.weights[rows].sum()
        return float(1 / (shares @ (shares / self.repeat_counts[rows])))


def get_batch_size(column_count: int) -> int:
    return max(1, VALUES_PER_BATCH // column_count, min(16, MAX_BUFFERED_VALUES // column_count))


def generate_residuals(moments: ClassMoments, sample: HeldOutSample) -> Iterator[ResidualBatch]:
    """Yield the rows of a compacted `sample`, except those without which their class would be empty."""
    statistics, data = moments.weight_statistics, sample.data
    counts, per_weight = statistics.counts, statistics.observations_per_weight
    removed_weights = choose_removed_weights(data, np.arange(len(data)), data.get_row_weights(), 1 / per_weight)
    repeat_counts = data.get_row_weights() / removed_weights
    removed_counts, weights = removed_weights * per_weight, sample.estimate_weights(counts / per_weight) * per_weight
    for code, indices in enumerate(split_rows_by_class(data.codes, len(counts))):
        usable = indices[removed_counts[indices] < counts[code] * (1 - 1e-9)]
        if not len(usable):
            continue
        # The variance of the class mean, in class covariances. Copies of a row do not reduce it.
        mean_variance = (weights[indices] / counts[code]) @ (removed_counts[indices] / counts[code])
        for span in split_slice(slice(0, len(usable)), get_batch_size(moments.n_features)):
            rows, removed = data.rows.read_dense(usable[span]), removed_counts[usable[span]]
            rows -= moments.finite_means[code]
            rows *= np.sqrt(counts[code] / (counts[code] - removed))[:, None]
            shares = removed / counts[code]
            residual_variances = (1 - shares) ** 2 + np.maximum(mean_variance - shares**2, 0)
            ratios = (1 + mean_variance) * (1 - shares) / residual_variances
            yield ResidualBatch(code, rows, removed, weights[usable[span]], repeat_counts[usable[span]], ratios)


def score_residuals(
    parameters: GaussianParameters, moments: ClassMoments, batches: Iterable[ResidualBatch]
) -> HeldOutScores | None:
    """Return None if there is no batch."""
    scorer, p, parts = _DowndateScorer(parameters, moments.weight_statistics), moments.n_features, []
    work_per_row = sum(covariance.whitener.work_per_row + 30 * p for covariance in parameters.covariances)
    for group in itertools.batched(batches, max(1, MAX_BUFFERED_VALUES // (get_batch_size(p) * p)), strict=False):
        parts += parallel_map(scorer.score_batch, group, sum(len(batch.rows) for batch in group) * work_per_row)
    return HeldOutScores.concatenate(parts) if parts else None


@dataclass(frozen=True, eq=False)
class _DowndateScorer:
    parameters: GaussianParameters
    statistics: ClassWeightStatistics

    def score_batch(self, batch: ResidualBatch) -> HeldOutScores:
        parameters, code = self.parameters, batch.class_index
        parts = [self._score_covariance(index, batch) for index in range(len(parameters.covariances))]
        log_likelihoods, distances = map(np.vstack, zip(*parts, strict=True))
        if self._separator_rule is not None:  # A training row equals its class mean in every separator.
            log_likelihoods -= compute_squared_norms(self._separator_rule.whiten_mean_differences(code))[:, None] / 2
        return HeldOutScores(
            np.full(len(batch.rows), code), batch.weights, batch.repeat_counts, log_likelihoods, distances
        )

    def _score_covariance(self, index: int, batch: ResidualBatch) -> tuple[FloatArray, FloatArray]:
        """Return the (classes, m) log likelihoods of the classes that have covariance `index`, and (m,) distances."""
        parameters, code, rows = self.parameters, batch.class_index, batch.rows
        (covariance, distance_scale), influence = self._covariances[index], self._compute_influence(index, code)
        shrinkage, count = covariance.shrinkage, self.statistics.counts[code]
        fractions = np.minimum(batch.removed_counts * influence, MAX_DOWNDATED_FRACTION)
        # A row minus the mean of another class is `gains` times its entry of `rows`, plus an offset.
        gains = np.sqrt(np.maximum(1 - batch.removed_counts / count, 0))
        if parameters.has_shared_covariance:
            offsets, solved_offsets = (
                parameters.means[code] - parameters.means,
                self._solved_means[code] - self._solved_means,
            )
        else:
            offsets = parameters.means[[code]] - parameters.means[index]
            solved_offsets = covariance.whitener.solve(offsets)
        solved = covariance.whitener.solve(rows)
        norms, cross_terms = np.vecdot(rows, solved), offsets @ solved.T
        remainders = np.maximum(1 - (1 - shrinkage) * fractions * norms, 1e-12)
        products = gains * norms + cross_terms
        updates = (1 - shrinkage) * fractions / remainders * products  # Sherman-Morrison
        distances = gains * (products + cross_terms) + np.vecdot(offsets, solved_offsets)[:, None] + updates * products
        own_distances, log_dets = (
            norms / remainders,
            np.log(remainders) - len(covariance.whitener.columns) * np.log1p(-fractions),
        )
        if shrinkage and influence:
            removed = _compute_removed_target(covariance, rows, fractions, parameters.target == "diagonal")
            becomes_constant = removed > 1 - 1e-9  # A column that varies in this row only is excluded.
            removed[becomes_constant] = 0
            if not parameters.has_shared_covariance:  # Outside the span of the rows, the target is all the variance.
                target_share = 1 - (1 - shrinkage) * min(1 / (influence * rows.shape[1]), 1)
                log_dets += np.log1p(-target_share * removed).sum(axis=1)
            removed /= 1 - removed
            removed[becomes_constant] = -1
            solved *= covariance.target_deviations
            solved_offsets = solved_offsets * covariance.target_deviations
            weighted, coefficients = solved * removed, gains + updates
            corrections = np.vecdot(weighted, solved)
            own_distances += shrinkage * corrections / remainders**2
            distances += shrinkage * coefficients * (coefficients * corrections + 2 * solved_offsets @ weighted.T)
            distances += shrinkage * np.square(solved_offsets) @ removed.T
        # A new row meets the error of the mean of all the class's rows, which is less than without this one.
        own_distances = np.maximum(own_distances, 0) * batch.variance_ratios
        if parameters.has_shared_covariance or index == code:
            distances[code if parameters.has_shared_covariance else 0] = own_distances
        scales = (1 - fractions) * distance_scale
        distances *= scales
        if not parameters.has_shared_covariance:
            distances += log_dets + parameters.covariances[index].whitener.log_det
        return distances / -2, own_distances * scales / (1 + 1 / self.statistics.effective_counts[code])

    def _compute_influence(self, index: int, code: int) -> float:
        """Return the weight in covariance `index` of one observation of class `code`."""
        parameters, statistics = self.parameters, self.statistics
        pooling = parameters.pooling
        if parameters.class_pooling is not None and not parameters.has_shared_covariance:
            pooling = parameters.class_pooling[index]
        own_weight = statistics.class_covariance_scales[code] / statistics.observations_per_weight * (index == code)
        return float(pooling / statistics.pooled_dof + (1 - pooling) * own_weight)

    @cached_property
    def _covariances(self) -> list[tuple[RegularizedCovariance, float]]:
        """Each covariance, with enough shrinkage for a downdate, and the factor that restores its distances."""

        def limit_shrinkage(covariance: RegularizedCovariance) -> tuple[RegularizedCovariance, float]:
            if not isinstance(covariance.whitener, LowRankWhitener) or covariance.shrinkage >= MIN_WIDE_SHRINKAGE:
                return covariance, 1.0
            arguments = covariance.empirical, MIN_WIDE_SHRINKAGE, covariance.target_deviations
            return RegularizedCovariance.from_shrinkage(*arguments), MIN_WIDE_SHRINKAGE / covariance.shrinkage

        return list(map(limit_shrinkage, self.parameters.covariances))

    @cached_property
    def _solved_means(self) -> FloatArray:
        means = self.parameters.means
        return np.asarray(self._covariances[0][0].whitener.solve(means - means[self.parameters.class_weights.argmax()]))

    @cached_property
    def _separator_rule(self) -> LinearRule | None:
        means, separators = self.parameters.means, self.parameters.separators
        return None if separators is None else LinearRule.from_separators(means, np.ones(len(means)), separators)


def _compute_removed_target(
    covariance: RegularizedCovariance, rows: FloatArray, fractions: FloatArray, is_diagonal: bool
) -> FloatArray:
    """Return the (m, p) fractions of the target's variances that are removed with each row."""
    squares = np.square(rows * invert_or_zero(covariance.target_deviations))
    if not is_diagonal:
        squares[:] = squares.mean(axis=1, keepdims=True)
    squares *= fractions[:, None]
    return np.asarray(squares)
