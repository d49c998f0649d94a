"""The columns that are missing in most rows of a batch, and those of them that the batch has lost."""

import numpy as np
lazy from scipy.stats import hypergeom

from discrim.core.runtime.arrays import FloatArray
from discrim.models.drift_profile import DriftProfile
from discrim.models.fitted_model import FittedModel
from discrim.monitoring.batch_summary import BatchSummary
from discrim.monitoring.binning import assign_bins, standardize_columns

MIN_MISSING_RATIO = 2  # Of a lost column's missing fraction in the batch to that in training.
SIGNIFICANCE_LEVEL = 0.005  # Family-wise. It is a tenth of the level of the other checks together.
MAX_TRAINING_ROWS = 10**6  # Parameters that were given have a far larger nominal count.


def find_missing_columns(state: FittedModel, profile: DriftProfile, batch: BatchSummary) -> tuple[list[int], list[int]]:
    """Return the columns that are missing in most rows, worst first, and those that were more complete in training."""
    missing_counts = batch.missing_counts
    order = np.argsort(-missing_counts, kind="stable")
    if not len(columns := order[2 * missing_counts[order] > batch.row_count]):
        return [], []
    counts, fractions = missing_counts[columns], _bound_missing_fractions(state, profile)[columns]
    training_rows = min(round(profile.counts.sum()), MAX_TRAINING_ROWS)
    totals = counts + np.round(fractions * training_rows)
    p_values = hypergeom.sf(counts - 1, batch.row_count + training_rows, totals, batch.row_count)  # Fisher's exact test
    is_significant = p_values * len(missing_counts) < SIGNIFICANCE_LEVEL
    is_lost = is_significant & (counts > MIN_MISSING_RATIO * fractions * batch.row_count)
    return columns.tolist(), columns[is_lost | (is_significant & (counts == batch.row_count))].tolist()


def get_training_fill_values(state: FittedModel, profile: DriftProfile) -> FloatArray | None:
    """Return the means that replaced missing values in the rows of `profile`, as they did in release 0.1."""
    preprocessor = state.preprocessor
    if preprocessor is None or preprocessor.fill_values is None or profile is not state.drift_profile:
        return None
    return np.take(preprocessor.fill_values, preprocessor.output_indices)


def _bound_missing_fractions(state: FittedModel, profile: DriftProfile) -> FloatArray:
    """Return the fraction of each column that was missing in training, or an upper bound if it was imputed.

    The imputed values of a numeric column are all in the histogram bin of its mean. A category's indicator with
    mean m and imputed fraction f has the variance (1 - f) m (1 - m).
    """
    bounds, fill_values = profile.get_missing_fractions(), get_training_fill_values(state, profile)
    if fill_values is None or state.preprocessor is None:
        return bounds
    if profile.column_histograms.size:
        values = standardize_columns(fill_values[None], profile.center, profile.scales)
        bins = assign_bins(values, profile.column_edges)[0]
        bounds = profile.column_histograms[np.arange(len(bins)), :, bins] @ profile.class_proportions
    indices = state.preprocessor.categorical_columns
    complete_variances = profile.center[indices] * (1 - profile.center[indices])
    bounds[indices] = 1 - profile.scales[indices] ** 2 / np.maximum(complete_variances, np.finfo(float).tiny)
    return bounds.clip(0, 1)
