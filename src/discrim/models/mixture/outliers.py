"""Exclusion of gross errors, which inflate the covariance and attract the subclasses.

A distant row can also belong to a rare mode or a heavy tail, so the held-out loss decides whether it is excluded.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from discrim.core.data.labeled_data import LabeledData
from discrim.core.mixture.evaluation import compute_mean_loss
from discrim.core.mixture.sampling import compute_total_deviations
from discrim.core.runtime.arrays import BoolArray, FloatArray, compute_column_norms
from discrim.models.mixture.training import MixtureEstimate, TrainingInput

MAX_SCREENED_COLUMNS = 500
# Neither is a round number, so that rounding error does not decide on which side a discrete value falls.
TAIL_FRACTION, FENCE_WIDTHS = 0.100001, 1.500001
MAX_OUTLIER_FRACTION = 0.25  # A class with more is dispersed, and keeps all its rows.
MIN_INFLATION = 1.25  # A column is screened if its outliers multiply its standard deviation by this.


@dataclass(frozen=True, slots=True, eq=False)
class Fences:
    """Tukey's fences, on the deciles of all the classes together, so that they enclose every frequent mode."""

    lower: FloatArray  # (p,) and -inf in a column that is not screened
    upper: FloatArray
    is_screened: BoolArray  # (k,)

    @classmethod
    def from_training(cls, training: TrainingInput, sample: LabeledData | None = None) -> Self | None:
        """Return None if outliers inflate no column. `sample` has the observed values, if `training` has draws."""
        if training.moments.n_features > MAX_SCREENED_COLUMNS:
            return None
        sample = sample or training.draw_search_data()
        values, levels = sample.rows.read_dense(), [TAIL_FRACTION, 1 - TAIL_FRACTION]
        is_missing, values = np.isnan(values), np.nan_to_num(values)
        weights = sample.get_row_weights()[:, None] * (~is_missing | is_missing.all(axis=0))
        lower, upper = np.quantile(values, levels, axis=0, method="inverted_cdf", weights=weights)
        margins = FENCE_WIDTHS * (upper - lower)
        weights = weights * ((values >= lower - margins) & (values <= upper + margins))
        residuals = values - np.average(values, axis=0, weights=weights)
        deviations = compute_column_norms(residuals * np.sqrt(weights / weights.sum(axis=0)))
        is_inflated = (margins > 0) & (compute_total_deviations(training.moments) > MIN_INFLATION * deviations)
        if not is_inflated.any():
            return None
        margins[~is_inflated] = np.inf
        fences = cls(lower - margins, upper + margins, np.ones(len(sample.classes), dtype=bool))
        inlier_weights = fences.exclude_outliers(sample).sum_class_weights()
        return replace(fences, is_screened=inlier_weights > (1 - MAX_OUTLIER_FRACTION) * sample.sum_class_weights())

    def exclude_outliers(self, data: LabeledData) -> LabeledData:
        """Return `data` with a weight of 0 in each row that has a value beyond the fences."""
        blocks = map(data.rows.read_dense, data.rows.split_into_blocks())
        is_outside = np.concatenate([((block < self.lower) | (block > self.upper)).any(axis=1) for block in blocks])
        return replace(data, weights=data.get_row_weights() * ~(is_outside & self.is_screened[data.codes]))


def choose_estimate(estimate: MixtureEstimate, trimmed: MixtureEstimate) -> MixtureEstimate:
    """Return `trimmed`, which excludes outliers, if its held-out loss on all the rows is clearly lower."""
    statistics = estimate.training.moments.weight_statistics
    kept, class_weights = trimmed.training.moments.weight_statistics, statistics.total_weights
    proportions, kept_fractions = class_weights / class_weights.sum(), kept.total_weights / class_weights.sum()
    # An excluded row has the Brier loss of the class proportions, so rows that predict their class are kept.
    loss = (proportions - kept_fractions) @ (1 - 2 * proportions + proportions @ proportions)
    loss += kept_fractions.sum() * compute_mean_loss(trimmed.scores, class_weights)
    outlier_count = int((statistics.row_counts - kept.row_counts).sum())
    standard_error = np.sqrt(max(loss, 0) / trimmed.scores.repeat_counts.sum())  # A loss's variance is about its mean.
    if outlier_count and loss + standard_error < compute_mean_loss(estimate.scores, class_weights):
        return trimmed._replace(outlier_count=outlier_count)
    return estimate
