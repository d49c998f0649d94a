"""Per-class summaries of the training data, against which later batches are tested for drift."""

from dataclasses import dataclass

import numpy as np

from discrim.core.runtime.arrays import FloatArray


@dataclass(frozen=True, slots=True, eq=False)
class DriftProfile:
    """Summaries of k classes in p columns. The fields are part of the model file's format.

    Every field is a float64 array. A field that was not collected has an axis of length 0,
    and an unused bin edge is infinite. All fields but `center` and `scales` describe standardized
    values: (x - center) / scales.
    """

    center: FloatArray  # (p,)
    scales: FloatArray  # (p,) and 0 for a constant column
    class_proportions: FloatArray  # (k,) in the training data
    counts: FloatArray  # (k,) effective observation counts

    means: FloatArray  # (k, p)
    variances: FloatArray  # (k, p), or (1, p) if pooled
    projection_signs: FloatArray  # (p,); column j is added to projected column j % d with this sign
    covariances: FloatArray  # (k, d, d) of the projected columns, or (1, d, d) if pooled

    column_edges: FloatArray  # (p, bins - 1)
    column_histograms: FloatArray  # (p, k, bins) fractions of each class's weight

    # The score rule, fitted to a subset of the rows. It assigns each row a region and v scores.
    score_center: FloatArray  # (p,)
    score_inverse_scales: FloatArray  # (p,)
    components: FloatArray  # (r, p) principal components within classes
    component_gains: FloatArray  # (r,) each component's whitening factor minus 1
    axes: FloatArray  # (p, a)
    centroids: FloatArray  # (g, a), one for each region
    fourier_frequencies: FloatArray  # (p + 1, w) random frequencies and, in the last row, phases; for a nonlinear rule
    fourier_coefficients: FloatArray  # (w + 1, g)

    # Score histograms of the held-out rows.
    score_counts: FloatArray  # (k,)
    score_edges: FloatArray  # (v, g, bins - 1)
    score_histograms: FloatArray  # (v, k, g, bins)

    def get_observed_counts(self) -> FloatArray:
        """Return the (k, p) effective counts behind `means`, `variances` and `column_histograms`."""
        return np.broadcast_to(self.counts[:, None], self.means.shape)

    def get_complete_statistics(self) -> tuple[FloatArray, FloatArray]:
        """Return the (k,) effective counts and (k, p) means of the rows behind `covariances`."""
        return self.counts, self.means

    def get_missing_fractions(self) -> FloatArray:
        return np.zeros(len(self.center))


@dataclass(frozen=True, slots=True, eq=False)
class IncompleteDriftProfile(DriftProfile):
    """The profile of training rows with missing values.

    The fields about single columns describe the observed values. `covariances` and the scores describe the
    complete rows.
    """

    observed_counts: FloatArray  # (k, p)
    complete_counts: FloatArray  # (k,)
    complete_means: FloatArray  # (k, p)
    missing_fractions: FloatArray  # (p,) of the rows

    def get_observed_counts(self) -> FloatArray:
        return self.observed_counts

    def get_complete_statistics(self) -> tuple[FloatArray, FloatArray]:
        return self.complete_counts, self.complete_means

    def get_missing_fractions(self) -> FloatArray:
        return self.missing_fractions
