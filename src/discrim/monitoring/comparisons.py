"""Tests that a batch's means or histograms are a mixture of those of the classes."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import chdtrc, fdtrc, ndtri

from discrim.core.runtime.arrays import BoolArray, FloatArray, divide_or_zero
from discrim.models.drift_profile import DriftProfile
from discrim.monitoring.batch_summary import BatchSummary
from discrim.monitoring.binning import QUANTILE_LEVELS, project_columns
from discrim.monitoring.mixture import RIDGE, MixtureTest, compute_batch_weight, compute_variance_factors

FRACTION_TOLERANCE = 1e-11  # The rounding error of fractions that sum to 1.
BIN_NORMAL_SCORES = ndtri((np.append(QUANTILE_LEVELS, 1) + np.append(0, QUANTILE_LEVELS)) / 2)
REGION_FEATURES = np.vander(BIN_NORMAL_SCORES, 3, increasing=True)  # A region's size, location and dispersion.


@dataclass(frozen=True, eq=False)
class MeanTest(MixtureTest):
    covariances: FloatArray  # (k, f, f), or (1, f, f) if pooled
    batch_covariance: FloatArray

    @classmethod
    def from_batch(cls, profile: DriftProfile, batch: BatchSummary, proportions: FloatArray) -> MeanTest:
        """Compare the complete rows."""
        counts, means = profile.get_complete_statistics()
        class_means = project_columns(means, profile.projection_signs, len(batch.projected_mean))
        differences, covariance = class_means - batch.projected_mean, batch.projected_scatter / batch.complete_count
        return cls(differences, counts, batch.complete_count, proportions, profile.covariances, covariance)

    def drop_feature(self, index: int) -> MeanTest:
        kept = np.delete(np.arange(self.differences.shape[1]), index)
        training, batch = (matrix[..., kept, :][..., kept] for matrix in (self.covariances, self.batch_covariance))
        return replace(self, differences=self.differences[:, kept], covariances=training, batch_covariance=batch)

    def compute_covariance(self, proportions: FloatArray) -> FloatArray:
        factors, batch_weight = self._compute_factors_and_batch_weight(proportions)
        centered = self.differences - proportions @ self.differences
        within_factors = factors if len(self.covariances) > 1 else factors.sum(keepdims=True)
        training = np.tensordot(within_factors, self.covariances, 1) + centered.T * factors @ centered
        return np.asarray((1 - batch_weight) * training + batch_weight * factors.sum() * self.batch_covariance)

    def multiply_class_covariances(self, vector: FloatArray) -> FloatArray:
        products = self.covariances @ vector
        if len(products) == 1:  # The pooled covariance is a substitute, and may far exceed the batch's.
            variance = float(vector @ self.covariances[0] @ vector)
            products *= min(float(vector @ self.batch_covariance @ vector) / variance, 1) if variance else 0
        return np.asarray(products)

    def compute_p_value(self, statistic: float, dof: int, proportions: FloatArray) -> float:
        factors, batch_weight = self._compute_factors_and_batch_weight(proportions)
        training_dof = self.class_counts.sum() - len(proportions)
        if len(self.covariances) > 1:
            training_dof = factors.sum() ** 2 / (factors**2 / np.maximum(self.class_counts - 1, 1)).sum()
        return float(_compute_mean_p_value(statistic, dof, batch_weight, self.row_count, training_dof))

    def _compute_factors_and_batch_weight(self, proportions: FloatArray) -> tuple[FloatArray, float]:
        factors = compute_variance_factors(proportions, self.class_counts, self.row_count)
        feature_count, is_pooled = self.differences.shape[1], len(self.covariances) == 1
        return factors, float(_choose_batch_weight(factors.sum(), self.row_count, feature_count, is_pooled))


@dataclass(frozen=True, eq=False)
class HistogramTest(MixtureTest):
    class_fractions: FloatArray  # (k, cells)
    batch_fractions: FloatArray  # (cells,)
    features: FloatArray  # (cells, f)

    @classmethod
    def from_counts(
        cls, expected: FloatArray, counts: FloatArray, observed: FloatArray, features: FloatArray, start: FloatArray
    ) -> HistogramTest:
        """Compare the batch's `observed` cell counts with `expected` fractions from classes of `counts` rows."""
        batch_fractions = observed / observed.sum()
        differences = (expected - batch_fractions) @ features
        differences[np.abs(differences) < FRACTION_TOLERANCE] = 0
        return cls(differences, counts, int(observed.sum()), start, expected, batch_fractions, features)

    def compute_covariance(self, proportions: FloatArray) -> FloatArray:
        variances = compute_cell_variances(
            self.class_fractions, self.batch_fractions, self.class_counts, self.row_count, proportions
        )
        centered = self.features - self.features[variances.argmax()]  # Exactly 0 for a constant feature.
        centered = centered - variances @ centered / variances.sum()
        return np.asarray(centered.T * variances @ centered)

    def multiply_class_covariances(self, vector: FloatArray) -> FloatArray:
        values = self.features @ vector
        return np.asarray(self.class_fractions * (values - (self.class_fractions @ values)[:, None]) @ self.features)

    def compute_p_value(self, statistic: float, dof: int, proportions: FloatArray) -> float:
        return float(chdtrc(dof, statistic))


def build_score_tests(profile: DriftProfile, batch: BatchSummary, proportions: FloatArray) -> list[HistogramTest]:
    """Return one test per score. The last score is the distance to the nearest class."""
    features, counts = np.kron(np.eye(len(profile.centroids)), REGION_FEATURES), profile.score_counts
    return [
        HistogramTest.from_counts(expected.reshape(len(counts), -1), counts, observed, features, proportions)
        for expected, observed in zip(profile.score_histograms, batch.score_counts, strict=True)
    ]


def compute_cell_variances(
    class_fractions: FloatArray, observed: FloatArray, class_counts: FloatArray, row_count: Any, proportions: FloatArray
) -> FloatArray:
    """Return each cell's Poisson variance of the batch's `observed` fraction minus the mixture's.

    `class_fractions` is (..., k, cells), `observed` (..., cells), `class_counts` (..., k) and `row_count` (..., 1).
    """
    # One pseudo-observation per class keeps the probability of an observed cell positive.
    prior = (observed + class_fractions.mean(axis=-2))[..., None, :] / 2
    smoothed = class_fractions + (prior - class_fractions) / (class_counts[..., None] + 1)
    factors = compute_variance_factors(proportions, class_counts, row_count)
    variances, expected = np.vecmat(factors, smoothed), proportions @ smoothed
    # An excess may come from the class with the largest sampling error, even if it had no training row in the cell.
    max_factor = 1 / row_count + (proportions / class_counts).max(axis=-1, keepdims=True)
    change = (observed - expected) * np.where(observed > expected, max_factor, divide_or_zero(variances, expected))
    return np.asarray(variances + compute_batch_weight(factors.sum(axis=-1, keepdims=True), row_count) * change)


def count_column_values(profile: DriftProfile, batch: BatchSummary) -> tuple[FloatArray, FloatArray, BoolArray]:
    """Return the batch's (p,) and the classes' (k, p) observed counts, and the mask of the columns that can be tested.

    The counts are at least 1. A column cannot be tested if the batch or a class has no value in it.
    """
    class_counts = profile.get_observed_counts()
    is_testable = (batch.observed_counts > 0) & (class_counts > 0).all(axis=0)
    return np.maximum(batch.observed_counts, 1), np.where(class_counts > 0, class_counts, 1), is_testable


def compute_range_p_values(profile: DriftProfile, batch: BatchSummary) -> FloatArray:
    """Test, for each column, that the batch mean lies within the range of the class means."""
    (row_count, counts, is_testable), is_pooled = count_column_values(profile, batch), len(profile.variances) == 1
    differences, factors = profile.means - batch.mean, 1 / row_count + 1 / counts
    batch_weight = _choose_batch_weight(factors, row_count, 1, is_pooled)
    variances = (1 - batch_weight) * profile.variances + batch_weight * batch.sums_of_squares / row_count + RIDGE**2
    training_dof = counts.sum(axis=0) - len(counts) if is_pooled else counts - 1
    p_values = _compute_mean_p_value(differences**2 / (factors * variances), 1, batch_weight, row_count, training_dof)
    is_outside = (differences > 0).all(axis=0) | (differences < 0).all(axis=0)
    return np.where(is_outside & is_testable, p_values.max(axis=0), 1.0)


def _compute_mean_p_value(statistic: Any, dof: int, batch_weight: Any, row_count: Any, training_dof: Any) -> FloatArray:
    """Return the p-value of a squared distance between means, allowing for heavy tails."""
    training_dof = np.maximum(training_dof, 1)
    effective_dof = 1 / ((1 - batch_weight) ** 2 / training_dof + batch_weight**2 / np.maximum(row_count - 1, 1))
    denominator_dof = np.maximum(effective_dof - dof + 1, 1)
    hotelling = fdtrc(dof, denominator_dof, statistic * denominator_dof / (dof * effective_dof))
    # Normalized by the batch's variance about the mixture mean, one outlier cannot cause a rejection.
    self_normalized = chdtrc(dof, statistic / (1 + batch_weight * statistic / row_count))
    # Nor can a small batch, however extreme. Markov's inequality restores that power,
    # down to the probability that the most extreme of all rows is in the batch.
    markov = np.maximum(dof / np.maximum((1 - batch_weight) * statistic, dof), row_count / (row_count + training_dof))
    return np.asarray(np.minimum(np.maximum(hotelling, self_normalized), markov))


def _choose_batch_weight(total_factor: Any, row_count: Any, feature_count: int, is_pooled: bool) -> Any:
    """Favor the batch's covariance over a pooled one, which is biased for new proportions of unequal classes."""
    min_weight = is_pooled * row_count / (row_count + 2 * feature_count)
    return np.maximum(compute_batch_weight(total_factor, row_count), min_weight)
