"""Class moments of rows with missing values, as their expectation under the EM estimate."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from discrim.core.covariance.estimability import require_two_classes
from discrim.core.covariance.taper import compute_ramp
from discrim.core.data.class_aggregation import build_indicator_matrix, split_rows_by_class, sum_rows_by_class
from discrim.core.data.class_weights import ClassWeightStatistics
from discrim.core.data.feature_matrix import IncompleteMatrix
from discrim.core.data.labeled_data import LabeledData
from discrim.core.linalg.scatter import FactoredScatter, GramScatter, Scatter, add_scatters, require_gram_memory
from discrim.core.missing.em import (
    HISTORY_LENGTH,
    MIN_VARIANCE,
    Estimate,
    ExpectationStep,
    MaximizationStep,
    find_fixed_point,
)
from discrim.core.missing.factor_model import FactorModel
from discrim.core.missing.observed import ObservedStatistics
from discrim.core.missing.patterns import find_patterns
from discrim.core.missing.rare_columns import find_rare_columns, regress_rare_columns
from discrim.core.missing.relations import ColumnRelations
from discrim.core.moments.class_moments import ClassMoments, merge_moments
from discrim.core.runtime.arrays import (
    Array,
    FloatArray,
    IndexArray,
    divide_or_zero,
    invert_or_zero,
)
from discrim.core.runtime.errors import NonFiniteError

MAX_WIDE_DENSE_COLUMNS = 64  # With more columns than this and fewer rows than columns, the factor model is used.
MAX_STEP_WORK = 5e9  # So it is if the sum over the patterns of the cubed missing count is larger.
AMPLE_DOF_PER_COLUMN = 10  # From this many rows in every pair of columns, EM is not regularized.
TOLERANCE = 1e-3  # Of a step, in standard errors of a mean.
FOLD_TOLERANCE = 0.05  # The same, for a fit that only scores held-out rows.
PASS_TOLERANCE = 0.1  # In standard errors, for the error that remains after a pass over chunks.
START_TOLERANCE = 1e-2  # In standard deviations, for the pooled estimate that class covariances start from.


class ExpectedMoments(NamedTuple):
    """The mergeable result of an E-step."""

    completed: ClassMoments  # Of the rows with conditional means for their missing values.
    conditional_sums: FloatArray  # Standardized: (c, p, p) covariances, or (1, p) variances of the factor model.
    missing_weights: FloatArray  # (k, p)

    @classmethod
    def merge(cls, parts: Sequence[ExpectedMoments]) -> ExpectedMoments:
        moments, conditional_sums, missing_weights = zip(*parts, strict=True)
        return cls(merge_moments(moments), np.add.reduce(conditional_sums), np.add.reduce(missing_weights))


def compute_em_moments(data: LabeledData, by_class: bool, tolerance: float = TOLERANCE) -> ClassMoments:
    """Return the class moments of rows that may contain NaN. Complete rows give their ordinary moments."""
    try:
        return ClassMoments.from_labeled_data(data, by_class)
    except NonFiniteError:
        data = allow_missing_values(data)
    model = CompletionModel.from_data(data, by_class, tolerance)
    return model.build_moments(model.compute_expectation(data))


def allow_missing_values(data: LabeledData) -> LabeledData:
    """Return `data` with dense rows on the host. Infinity raises `NonFiniteError`."""
    return replace(
        data.copy_labels_to_host(), rows=data.rows.with_values(IncompleteMatrix.from_matrix(data.rows).values)
    )


@dataclass(frozen=True, eq=False)
class CompletionModel:
    """The distribution of the missing values of a row, given its class and its observed values."""

    classes: Array
    observed: ObservedStatistics
    by_class: bool
    estimate: Estimate | FactorModel | None  # None if no column varies within the classes.
    gains: FloatArray  # (k,) multipliers of the conditional covariances
    relations: ColumnRelations | None

    @classmethod
    def from_data(cls, data: LabeledData, by_class: bool, tolerance: float = TOLERANCE) -> Self:
        require_two_classes(data.classes, data.sum_class_weights())
        data = data if data.weights is None else data.select_rows(data.find_weighted_rows())
        statistics, k = data.compute_weight_statistics(), len(data.classes)
        observed = ObservedStatistics.from_data(data, 1 / statistics.observations_per_weight)
        values, weights = observed.standardize(data), data.get_row_weights()
        missing_weights = statistics.total_weights[:, None] - observed.observed_weights[:, observed.columns]
        max_missing_weights, p = missing_weights.max(axis=1, initial=0), values.shape[1]
        estimate: Estimate | FactorModel | None = None
        relations = None
        if p and statistics.pooled_dof > 0:
            is_missing = np.isnan(values)
            work = (np.count_nonzero(is_missing[find_patterns(is_missing)[0]], axis=1) ** 3.0).sum()
            dof = max(min(statistics.pooled_dof, (data.count_distinct_rows(p + k) or np.inf) - k), 1)
            if (p > MAX_WIDE_DENSE_COLUMNS and dof < p) or work > MAX_STEP_WORK:
                estimate = FactorModel.from_rows(values, data.codes, weights, k, dof)
            else:
                estimate = _run_em(values, data.codes, weights, statistics, max_missing_weights, by_class, tolerance)
                relations = ColumnRelations.from_rows(values, data.codes, observed.compute_class_offsets(), estimate)
                estimate = estimate if relations is None else relations.constrain_estimate(estimate)
        gains = _compute_gains(statistics, max_missing_weights, by_class)
        return cls(data.classes, observed, by_class, estimate, gains, relations)

    def compute_expectation(self, data: LabeledData, _chunk_index: int = 0) -> ExpectedMoments:
        data, observed = allow_missing_values(data).with_classes(self.classes), self.observed
        values, weights, k = observed.standardize(data), data.get_row_weights(), len(self.classes)
        is_missing = np.isnan(data.rows.read_dense()).astype(np.float64)
        missing_weights = sum_rows_by_class(is_missing, build_indicator_matrix(data.codes, k), weights)
        if isinstance(self.estimate, Estimate):
            step = ExpectationStep.from_rows(values, data.codes, weights, self.gains, self.by_class)
            values, sums = step.complete_rows(self.estimate)
            if self.relations is not None:
                values = self.relations.constrain_rows(values, data.codes)
                rows = np.array(data.rows.read_dense())  # An incomplete row's dependent columns are recomputed.
                columns = observed.columns[self.relations.matrix.diagonal() == 0]
                rows[np.flatnonzero(is_missing.any(axis=1))[:, None], columns] = np.nan
                data = replace(data, rows=data.rows.with_values(rows))
        elif self.estimate is not None:
            values = self.estimate.complete_rows(values, data.codes)
            sums = (self.gains @ missing_weights)[None, observed.columns] * self.estimate.noise_variance
        else:
            values, sums = np.nan_to_num(values), np.zeros((1, values.shape[1]))
        completed = ClassMoments.from_labeled_data(observed.restore_rows(data, values), self.by_class)
        return ExpectedMoments(completed, sums, missing_weights)

    def build_moments(self, expected: ExpectedMoments) -> ClassMoments:
        """Add the conditional covariances, and reduce the degrees of freedom to the fraction of observed pairs."""
        moments, statistics = self._add_conditional_sums(expected), expected.completed.weight_statistics
        if (
            not isinstance(self.estimate, Estimate)  # The rank of a wide scatter is still its row count.
            or not (missing_weights := expected.missing_weights[:, self.observed.columns]).any()
        ):
            return moments
        observed_fraction = 1 - missing_weights.mean(axis=1).sum() / statistics.total_weights.sum()
        lost_dof = statistics.pooled_dof * (1 - observed_fraction**2)
        # Kish's effective sample size is the mechanism by which counts differ from weights.
        norms = statistics.weight_norms if statistics.fractional_row_count else np.sqrt(statistics.total_weights)
        max_norms = np.maximum(norms, statistics.total_weights / np.sqrt(2))  # No class falls below two rows.
        norms = np.minimum(norms / np.sqrt(1 - lost_dof / statistics.counts.sum()), max_norms)
        reduced = replace(statistics, weight_norms=norms, fractional_row_count=statistics.fractional_row_count or 1)
        ratios = np.array([statistics.pooled_covariance_scale / reduced.pooled_covariance_scale])
        if self.by_class:
            ratios = divide_or_zero(statistics.class_covariance_scales, reduced.class_covariance_scales)
        scatters = tuple(part.scale(ratio or 1.0) for part, ratio in zip(moments.scatter_parts, ratios, strict=True))
        return replace(moments, weight_statistics=reduced, scatter_parts=scatters)

    def update_estimate(self, expected: ExpectedMoments) -> Self:
        """Return the model after an M-step without regularization, for more rows than it was estimated from."""
        if not isinstance(self.estimate, Estimate):
            return self
        moments, columns = self._add_conditional_sums(expected), self.observed.columns
        statistics, deviations = moments.weight_statistics, self.observed.deviations[columns]
        divisors = _compute_divisors(statistics, self.by_class)
        divisors, covariances = divisors if self.by_class else divisors.sum(keepdims=True), []
        prior_weight = len(columns) / statistics.observations_per_weight  # Keeps a small class invertible.
        for part, divisor, previous in zip(moments.scatter_parts, divisors, self.estimate.covariances, strict=True):
            norms = part.column_norms[columns] / deviations
            scatter = part.compute_correlation(columns) * np.outer(norms, norms)
            covariance = (scatter + prior_weight * previous) / (divisor + prior_weight)
            covariances.append(covariance + MIN_VARIANCE * np.eye(len(columns)))
        means = (moments.finite_means - self.observed.means)[:, columns] / deviations
        return replace(self, estimate=Estimate(means, np.array(covariances)))

    def has_converged(self, previous: CompletionModel, expected: ExpectedMoments) -> bool:
        """Return whether the next step, predicted from the step since `previous`, is negligible."""
        if not isinstance(self.estimate, Estimate) or not isinstance(previous.estimate, Estimate):
            return True
        statistics = expected.completed.weight_statistics
        rate = (expected.missing_weights[:, self.observed.columns].sum(axis=0) / statistics.total_weights.sum()).max()
        sqrt_counts = np.sqrt(statistics.counts if self.by_class else statistics.counts.sum(keepdims=True))
        mean_steps = (self.estimate.means - previous.estimate.means) * np.sqrt(statistics.counts)[:, None]
        covariance_steps = (self.estimate.covariances - previous.estimate.covariances) * sqrt_counts[:, None, None]
        return bool(max(np.abs(mean_steps).max(), np.abs(covariance_steps).max()) * rate < PASS_TOLERANCE * (1 - rate))

    def _add_conditional_sums(self, expected: ExpectedMoments) -> ClassMoments:
        moments, sums, observed = expected.completed, expected.conditional_sums, self.observed
        p, columns = moments.n_features, observed.columns
        if sums.ndim == 2:  # A factored scatter cannot hold a diagonal term, so its columns are rescaled.
            norms, added_norms = moments.pooled_scatter.column_norms, np.zeros(p)
            added_norms[columns] = np.sqrt(sums[0]) * observed.deviations[columns]
            factors = divide_or_zero(np.hypot(norms, added_norms), norms)
            return replace(
                moments, scatter_parts=tuple(_scale_columns(part, factors) for part in moments.scatter_parts)
            )
        scatters = []
        for index, part in enumerate(moments.scatter_parts):
            total = add_scatters([part, self._convert_to_scatter(sums[index])]) if sums[index].any() else part
            if self.by_class:  # A constant stays constant, so that its class is recognized as singular.
                is_constant = observed.is_class_constant[index] & (expected.missing_weights[index] > 0)
                total = total.zero_constant_columns(total.column_norms * is_constant)
            scatters.append(total)
        return replace(moments, scatter_parts=tuple(scatters))

    def _convert_to_scatter(self, standardized: FloatArray) -> Scatter:
        """Return a scatter of all the columns. As a factor, it keeps the relations to full precision."""
        columns, deviations = self.observed.columns, self.observed.deviations
        scatter = GramScatter.from_matrix(standardized)
        factor = scatter.compute_correlation_factor(np.arange(len(columns))) * scatter.column_norms
        rows = np.zeros((len(factor), len(deviations)))
        rows[:, columns] = factor if self.relations is None else factor @ self.relations.matrix
        return FactoredScatter.from_rows(rows * deviations)


def _scale_columns(scatter: Scatter, factors: FloatArray) -> Scatter:
    if isinstance(scatter, FactoredScatter):
        return FactoredScatter.from_rows(
            scatter.factor.read_columns(slice(None)) * (factors * (scatter.column_norms > 0))
        )
    return replace(scatter, column_norms=scatter.column_norms * factors, cache={})


def _compute_divisors(statistics: ClassWeightStatistics, by_class: bool) -> FloatArray:
    """Return each class's share of the divisor that converts a scatter to a covariance."""
    divisors = invert_or_zero(statistics.class_covariance_scales)
    if by_class or statistics.pooled_dof <= 0 or not divisors.any():
        return divisors
    return np.asarray(divisors / (divisors.sum() * statistics.pooled_covariance_scale))


def _compute_gains(statistics: ClassWeightStatistics, max_missing_weights: FloatArray, by_class: bool) -> FloatArray:
    """Missing values may use up the degrees of freedom of their class, but no more, or EM would diverge."""
    gains = divide_or_zero(_compute_divisors(statistics, by_class), max_missing_weights)
    return np.where(max_missing_weights > 0, gains.clip(0, 1), 1.0)


def _run_em(
    values: FloatArray,
    codes: IndexArray,
    weights: FloatArray,
    statistics: ClassWeightStatistics,
    max_missing_weights: FloatArray,
    by_class: bool,
    tolerance: float,
) -> Estimate:
    """Complete rows are summed once. Regularization grows as the least observed pair of columns loses rows."""
    k, p, is_observed = len(max_missing_weights), values.shape[1], ~np.isnan(values)
    require_gram_memory(p, HISTORY_LENGTH * (k if by_class else 1))
    is_complete, counts = is_observed.all(axis=1), weights * statistics.observations_per_weight
    start = Estimate(np.zeros((k, p)), np.eye(p)[None])
    indicators = is_observed * np.sqrt(counts)[:, None]
    pair_dof = (indicators.T @ indicators).min() - np.count_nonzero(statistics.total_weights)
    shrinkage_weight, dof = (
        _compute_prior_weight(pair_dof, p),
        statistics.pooled_dof * np.mean(is_observed.T @ counts / counts.sum()) ** 2,
    )

    def iterate(start: Estimate, pooling: FloatArray, tolerance: float) -> Estimate:
        has_class_covariances = len(pooling) > 1
        gains = _compute_gains(statistics, max_missing_weights, has_class_covariances)
        complete, incomplete = (
            ExpectationStep.from_rows(values[rows], codes[rows], weights[rows], gains, has_class_covariances)
            for rows in (is_complete, ~is_complete)
        )
        divisors = _compute_divisors(statistics, has_class_covariances)
        divisors = divisors if has_class_covariances else divisors.sum(keepdims=True)
        maximization = MaximizationStep(
            complete.compute_sums(start), statistics.total_weights, divisors, pooling, shrinkage_weight, dof
        )
        return find_fixed_point(
            lambda estimate: maximization.estimate_parameters(incomplete.compute_sums(estimate)), start, tolerance
        )

    tolerance /= statistics.counts.sum() ** 0.5
    if len(find_rare_columns(values, counts, k)):
        start = regress_rare_columns(values, codes, counts, iterate(start, np.zeros(1), START_TOLERANCE))
    estimate = iterate(start, np.zeros(1), START_TOLERANCE if by_class else tolerance)
    if not by_class:
        return estimate
    pair_counts = [((block := indicators[rows]).T @ block).min() for rows in split_rows_by_class(codes, k)]
    prior_counts = p * np.array([_compute_prior_weight(count - 1, p) for count in pair_counts])
    pooling = prior_counts / (prior_counts + statistics.class_dof)
    start = Estimate(estimate.means, estimate.covariances.repeat(k, axis=0))
    return iterate(start if pooling.any() else regress_rare_columns(values, codes, counts, start), pooling, tolerance)


def _compute_prior_weight(dof: float, column_count: int) -> float:
    """Return 1 up to half of `AMPLE_DOF_PER_COLUMN`, falling linearly to 0 at it."""
    return float(compute_ramp(dof, column_count * AMPLE_DOF_PER_COLUMN))
