"""Outlier detection in incomplete rows, by their distances on the observed columns."""

from dataclasses import dataclass, replace

import numpy as np

from discrim.core.covariance.robust import (
    MIN_OUTLIER_CUTOFF,
    TRIMMING_CUTOFF,
    UNSHRUNK_DOF_PER_COLUMN,
    OutlierDetector,
    RootDistribution,
)
from discrim.core.covariance.robust_scales import ColumnScales
from discrim.core.data.feature_matrix import DenseMatrix
from discrim.core.data.labeled_data import LabeledData
from discrim.core.missing.imputation import estimate_imputer
from discrim.core.missing.marginal import MarginalGaussians
from discrim.core.missing.moments import compute_em_moments
from discrim.core.missing.typicality import convert_scaled_distances, get_full_rank
from discrim.core.runtime.arrays import FloatArray, IndexArray

REWEIGHTING_STEPS = 2

type Detector = OutlierDetector | MarginalOutlierDetector


@dataclass(frozen=True, slots=True, eq=False)
class MarginalOutlierDetector:
    scales: ColumnScales
    gaussians: MarginalGaussians  # Of the standardized continuous columns.
    distribution: RootDistribution

    def compute_z_scores(self, data: LabeledData) -> FloatArray:
        values, tied_z_scores = _standardize_rows(self.scales, data)
        distances = _compute_distances(self.gaussians, values, data.codes)
        return np.asarray(np.maximum(self.distribution.compute_z_scores(distances, data.codes), tied_z_scores))


def refine_detector(detector: OutlierDetector, sample: LabeledData, by_class: bool) -> Detector:
    """Reweight with EM estimates if `sample` has missing values, and enough rows for in-sample distances.

    `detector` fills in class medians, which violate the correlations. Its inliers are therefore only a start.
    """
    scales, k = detector.scales, len(sample.classes)
    min_rows = UNSHRUNK_DOF_PER_COLUMN * len(scales.continuous_columns)
    if len(sample) < min_rows + k or not np.isnan(sample.rows.read_dense()[:, scales.continuous_columns]).any():
        return detector
    values, row_counts = _standardize_rows(scales, sample)[0], np.bincount(sample.codes)
    by_class = by_class and bool(row_counts[row_counts > 0].min() > 2 * min_rows)
    refined: Detector = detector
    for _ in range(REWEIGHTING_STEPS):
        z_scores = refined.compute_z_scores(sample)
        inliers = replace(sample, rows=DenseMatrix(values)).select_rows(np.flatnonzero(z_scores <= TRIMMING_CUTOFF))
        gaussians = MarginalGaussians.from_parameters(estimate_imputer(compute_em_moments(inliers, by_class)))
        distances, is_valid = _compute_distances(gaussians, values, sample.codes), z_scores <= MIN_OUTLIER_CUTOFF
        arguments = sample.codes, sample.get_row_weights(), k, get_full_rank(gaussians)
        refined = MarginalOutlierDetector(
            scales, gaussians, RootDistribution.from_distances(distances, is_valid, *arguments)
        )
    return refined


def _standardize_rows(scales: ColumnScales, data: LabeledData) -> tuple[FloatArray, FloatArray]:
    """Return the continuous columns, with NaN kept, and the z-scores of the tied ones."""
    values = scales.standardize(block := data.rows.read_dense(), data.codes)
    return np.where(np.isnan(block), np.nan, values)[:, scales.continuous_columns], scales.compute_tied_z_scores(values)


def _compute_distances(gaussians: MarginalGaussians, values: FloatArray, codes: IndexArray) -> FloatArray:
    """Return each row's squared distance from its class, converted to that of a complete row."""
    scores, rank = gaussians.compute_scores(values), get_full_rank(gaussians)
    return convert_scaled_distances(
        scores.distances[codes, np.arange(len(codes))], np.maximum(scores.ranks, 1), rank, rank
    )
