"""Mergeable sufficient statistics of a batch, for the drift tests."""

from dataclasses import dataclass

import numpy as np

from discrim.core.data.class_aggregation import build_indicator_matrix
from discrim.core.runtime.arrays import BoolArray, FloatArray, divide_or_zero
from discrim.models.drift_profile import DriftProfile
from discrim.monitoring.binning import BIN_COUNT, assign_column_cells, count_cells, project_columns, standardize_columns
from discrim.monitoring.score_rule import assign_score_cells

MAX_CONFIDENCE_BINNED_CLASSES = 300  # With more classes, `posterior_sums` has one bin for each.


@dataclass(frozen=True, slots=True, eq=False)
class BatchSummary:
    """Sums over a batch's standardized values. ``a + b`` summarizes both batches."""

    row_count: int
    missing_counts: FloatArray  # (p,) before any imputation

    # Of the observed values of each column.
    observed_counts: FloatArray  # (p,)
    mean: FloatArray  # (p,)
    sums_of_squares: FloatArray  # (p,) about the mean
    column_counts: FloatArray  # (p, bins)

    # Of the complete rows.
    complete_count: int
    projected_mean: FloatArray  # (d,) of the profile's random projection
    projected_scatter: FloatArray  # (d, d)
    score_counts: FloatArray  # (v, regions * bins)

    # The complete and then the incomplete rows, grouped by most probable class and confidence.
    posterior_sums: FloatArray  # (2, k * bins, k)

    imputed: BatchSummary | None = None  # The same rows with conditional means for NaN, if the tests need them.

    @classmethod
    def from_rows(cls, profile: DriftProfile, block: FloatArray, posteriors: FloatArray) -> BatchSummary:
        """Summarize `block`, in which NaN is missing, given the model's (m, k) `posteriors` at equal priors."""
        values = standardize_columns(block, profile.center, profile.scales)
        is_missing = np.isnan(values)
        is_incomplete, observed_counts = is_missing.any(axis=1), len(values) - is_missing.sum(axis=0, dtype=float)
        complete_values = values[~is_incomplete] if is_incomplete.any() else values
        projected = project_columns(complete_values, profile.projection_signs, profile.covariances.shape[-1])
        projected_mean = projected.sum(axis=0) / max(len(projected), 1)
        projected -= projected_mean
        column_counts = score_counts = np.empty(0)
        if profile.column_histograms.size:
            column_counts = count_cells(assign_column_cells(values, profile.column_edges), BIN_COUNT + 1)[:, :-1]
        if profile.score_histograms.size:
            score_counts = count_cells(assign_score_cells(profile, complete_values), len(profile.centroids) * BIN_COUNT)
        mean = divide_or_zero(values.sum(axis=0, where=~is_missing), observed_counts)
        squares = np.square(values - mean).sum(axis=0, where=~is_missing)
        complete_statistics = len(projected), projected_mean, projected.T @ projected, score_counts
        posterior_sums = _sum_posteriors(posteriors, is_incomplete)
        column_statistics = observed_counts, mean, squares, column_counts
        return cls(len(block), len(block) - observed_counts, *column_statistics, *complete_statistics, posterior_sums)

    def __add__(self, other: BatchSummary) -> BatchSummary:
        fractions = divide_or_zero(other.observed_counts, self.observed_counts + other.observed_counts)
        complete_fraction = other.complete_count / max(self.complete_count + other.complete_count, 1)
        shift, projected_shift = other.mean - self.mean, other.projected_mean - self.projected_mean
        scatter_correction = self.complete_count * complete_fraction * np.outer(projected_shift, projected_shift)
        has_imputed = self.imputed is not None or other.imputed is not None
        return BatchSummary(
            self.row_count + other.row_count,
            self.missing_counts + other.missing_counts,
            self.observed_counts + other.observed_counts,
            self.mean + fractions * shift,
            self.sums_of_squares + other.sums_of_squares + self.observed_counts * fractions * shift**2,
            self.column_counts + other.column_counts,
            self.complete_count + other.complete_count,
            self.projected_mean + complete_fraction * projected_shift,
            self.projected_scatter + other.projected_scatter + scatter_correction,
            self.score_counts + other.score_counts,
            self.posterior_sums + other.posterior_sums,
            (self.imputed or self) + (other.imputed or other) if has_imputed else None,
        )


def _sum_posteriors(posteriors: FloatArray, is_incomplete: BoolArray) -> FloatArray:
    k = posteriors.shape[1]
    bin_count = BIN_COUNT if k <= MAX_CONFIDENCE_BINNED_CLASSES else 1
    confidence_bins = np.minimum(posteriors.max(axis=1) ** 2 * bin_count, bin_count - 1).astype(int)
    groups = (is_incomplete * k + posteriors.argmax(axis=1)) * bin_count + confidence_bins
    indicators = build_indicator_matrix(groups, 2 * k * bin_count)
    return np.asarray(indicators @ posteriors).reshape(2, -1, k)
