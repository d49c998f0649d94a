"""Outlier detection by a deterministic, regularized and reweighted minimum covariance determinant.

Concentration steps start from the class medians. Distances of the rows that define an estimate are leave-one-out,
and their cube roots, which are nearly Gaussian (Wilson and Hilferty), are standardized by a median and a MAD.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from discrim.core.covariance.robust_scales import MAD_TO_DEVIATION, ColumnScales, compute_medians
from discrim.core.data.class_aggregation import build_indicator_matrix, split_rows_by_class, sum_rows_by_class
from discrim.core.data.labeled_data import LabeledData
from discrim.core.linalg.scatter import FactoredScatter
from discrim.core.linalg.whitening import Whitener, build_shrunk_whitener
from discrim.core.runtime.arrays import (
    BoolArray,
    FloatArray,
    IndexArray,
    compute_squared_norms,
    divide_or_zero,
    invert_or_zero,
)

TRIMMING_CUTOFF = 3.09  # The 0.999 quantile of a z-score. Rows beyond it do not enter the estimates.
MIN_OUTLIER_CUTOFF = 5.0  # Skewed but valid rows often pass `TRIMMING_CUTOFF`, so a row is reported only beyond this.
# The first cutoff is tight and assumes Gaussian tails, so that a nearby cluster cannot widen it and enter.
REWEIGHTING_CUTOFFS = (1.96, TRIMMING_CUTOFF, TRIMMING_CUTOFF)
VALID_MARGIN = 1.0  # Rows this far beyond `TRIMMING_CUTOFF` still enter the distribution of distances.
MAX_CONCENTRATION_STEPS, CONVERGED_FRACTION = 12, 0.005
DIRECTION_COUNT = 40
MIN_SHRINKAGE, UNSHRUNK_DOF_PER_COLUMN = 1e-4, 5
CLASS_SCALE_PRIOR_COUNT = 5  # A class of this size takes half of its excess dispersion, in logarithms.
QUANTILE_TOLERANCE = 1e-9  # Rows that tie with a quantile up to rounding error are treated alike.


class RootDistribution(NamedTuple):
    """The (k,) medians and deviations of the cube roots of squared distances. A dispersed class has larger ones."""

    medians: FloatArray
    deviations: FloatArray

    @classmethod
    def from_distances(
        cls,
        distances: FloatArray,
        is_valid: BoolArray,
        codes: IndexArray,
        weights: FloatArray,
        class_count: int,
        rank: int,
        is_gaussian: bool = False,
    ) -> RootDistribution:
        roots, valid_weights = np.cbrt(distances), weights * is_valid
        median, counts = max(_find_quantile(roots, valid_weights, 0.5), 1e-3), np.bincount(codes, weights, class_count)
        medians = np.full(class_count, median)
        if class_count > 1:
            ratios = np.maximum(_find_class_medians(roots, codes, valid_weights, class_count) / median, 1)
            medians *= ratios ** (counts / (counts + CLASS_SCALE_PRIOR_COUNT))
        variance = 2 / (9 * rank)  # That of Gaussian rows, which is a lower bound.
        mad = 0 if is_gaussian else _find_quantile(np.abs(roots / medians[codes] - 1), valid_weights, 0.5)
        return cls(medians, medians * max(MAD_TO_DEVIATION * mad, variance**0.5 / (1 - variance)))

    def compute_z_scores(self, distances: FloatArray, codes: IndexArray) -> FloatArray:
        return np.asarray((np.cbrt(distances) - self.medians[codes]) / self.deviations[codes])


@dataclass(frozen=True, slots=True, eq=False)
class Ellipsoid:
    """The estimate for one class, in standardized columns."""

    center: FloatArray
    whitener: Whitener
    median_root: float  # Of the cube roots of squared distances.
    root_deviation: float

    def compute_z_scores(self, values: FloatArray) -> FloatArray:
        distances = compute_squared_norms(self.whitener.whiten(values - self.center))
        return np.asarray((np.cbrt(distances) - self.median_root) / self.root_deviation)


@dataclass(frozen=True, slots=True, eq=False)
class OutlierDetector:
    scales: ColumnScales
    ellipsoids: Sequence[Ellipsoid]  # One per class, or none if every column is tied.

    @classmethod
    def from_sample(
        cls, data: LabeledData, removed_weights: FloatArray, support_fraction: float, by_class: bool
    ) -> OutlierDetector:
        """Fit to distinct rows whose weights count observations. Leave-one-out removes `removed_weights`.

        With `by_class`, each class that has enough rows refines the pooled estimate with its own covariance.
        """
        block, weights, k = data.rows.read_dense(), data.get_row_weights(), len(data.classes)
        scales = ColumnScales.from_rows(block, data.codes, weights, k)
        if len(scales.continuous_columns) == 0:
            return cls(scales, ())
        values = scales.standardize(block, data.codes)[:, scales.continuous_columns]
        sample = _Sample(values, data.codes, weights, removed_weights, k, scales.added_variances)
        support = sample.select_support(_compute_outlyingness(sample), 0.5)
        detector = cls(scales, sample.fit_ellipsoids(support, support_fraction, np.ones(len(data), bool)))
        if not by_class:
            return detector
        z_scores, ellipsoids = detector.compute_z_scores(data), list(detector.ellipsoids)
        min_rows = UNSHRUNK_DOF_PER_COLUMN * values.shape[1] + 2  # A smaller support excludes many valid rows.
        for code, rows in enumerate(split_rows_by_class(data.codes, k)):
            is_inlier = z_scores[rows] <= TRIMMING_CUTOFF
            if min(np.count_nonzero(is_inlier), support_fraction * len(rows)) > min_rows:
                fraction = min(support_fraction, float(np.average(is_inlier, weights=weights[rows])))
                is_valid = z_scores[rows] <= MIN_OUTLIER_CUTOFF
                (ellipsoids[code],) = sample.select_class(rows).fit_ellipsoids(is_inlier, fraction, is_valid)
        return cls(scales, ellipsoids)

    def compute_z_scores(self, data: LabeledData) -> FloatArray:
        """Return how far out each row is in its class, as a standard Gaussian deviate."""
        z_scores = np.empty(len(data))
        for span in data.rows.split_into_blocks(2**18):
            values = self.scales.standardize(data.rows.read_dense(span), codes := data.codes[span])
            z_scores[span] = self.scales.compute_tied_z_scores(values)
            values = values[:, self.scales.continuous_columns]
            for ellipsoid, rows in zip(self.ellipsoids, split_rows_by_class(codes, len(data.classes)), strict=False):
                if len(rows):
                    indices = rows + span.start
                    z_scores[indices] = np.maximum(z_scores[indices], ellipsoid.compute_z_scores(values[rows]))
        return z_scores


@dataclass(frozen=True, slots=True, eq=False)
class _Sample:
    values: FloatArray  # Standardized about the class medians.
    codes: IndexArray
    weights: FloatArray
    removed_weights: FloatArray
    class_count: int
    added_variances: FloatArray

    def select_class(self, rows: IndexArray) -> _Sample:
        """Return the `rows` of one class, as a sample with a single class."""
        sample = replace(self, values=self.values[rows], codes=np.zeros(len(rows), np.intp), class_count=1)
        return replace(sample, weights=self.weights[rows], removed_weights=self.removed_weights[rows])

    def select_support(self, distances: FloatArray, fraction: float) -> BoolArray:
        """Return the mask of the nearest `fraction` of the weight, extended to half of every class."""
        thresholds = np.maximum(
            _find_class_medians(distances, self.codes, self.weights, self.class_count),
            _find_quantile(distances, self.weights, fraction),
        )
        return np.asarray(distances <= thresholds[self.codes] * (1 + QUANTILE_TOLERANCE))

    def fit_ellipsoids(self, support: BoolArray, fraction: float, is_valid: BoolArray) -> list[Ellipsoid]:
        """Concentrate `support`, then reweight. The rows of `is_valid` give the first distribution of distances."""
        for _ in range(MAX_CONCENTRATION_STEPS):
            distances = self._estimate(support)[2]
            previous, support = support, self.select_support(distances, fraction)
            if self.weights @ (previous != support) <= CONVERGED_FRACTION * self.weights.sum():
                break
        is_valid = is_valid | support
        for cutoff in REWEIGHTING_CUTOFFS:
            distribution = self._describe_distances(distances, is_valid, cutoff < TRIMMING_CUTOFF)
            z_scores = distribution.compute_z_scores(distances, self.codes)
            support = (z_scores <= cutoff) | self.select_support(distances, 0.5)
            is_valid = support | (z_scores <= cutoff + VALID_MARGIN * (cutoff == TRIMMING_CUTOFF))
            centers, whitener, distances = self._estimate(support)
        medians, deviations = self._describe_distances(distances, is_valid)
        return [Ellipsoid(center, whitener, medians[code], deviations[code]) for code, center in enumerate(centers)]

    def _estimate(self, support: BoolArray) -> tuple[FloatArray, Whitener, FloatArray]:
        """Return the centers and the whitener of `support`, and every row's held-out squared distance."""
        p, weights = self.values.shape[1], self.weights * support
        counts = np.bincount(self.codes, weights, self.class_count)
        sums = sum_rows_by_class(self.values, build_indicator_matrix(self.codes, self.class_count), weights)
        centers = sums * invert_or_zero(counts)[:, None]
        residuals, dof = self.values - centers[self.codes], max(counts.sum() - np.count_nonzero(counts), 1)
        shrinkage = _choose_shrinkage(p, int(np.count_nonzero(support) - np.count_nonzero(counts)))
        covariance = FactoredScatter.from_rows(residuals[support] * np.sqrt(weights[support] / dof)[:, None])
        target = np.sqrt(np.mean(covariance.column_norms**2) + MIN_SHRINKAGE + self.added_variances / shrinkage)
        whitener = build_shrunk_whitener(covariance, shrinkage, target)
        distances, removed = compute_squared_norms(whitener.whiten(residuals)), self.removed_weights * support
        gains = divide_or_zero(counts[self.codes], np.maximum(counts[self.codes] - removed, 0).round(9))
        remainders = np.maximum(1 - (1 - shrinkage) * removed / dof * gains * distances, 1e-12)  # Sherman-Morrison
        return centers, whitener, distances * gains**2 / remainders

    def _describe_distances(
        self, distances: FloatArray, is_valid: BoolArray, is_gaussian: bool = False
    ) -> RootDistribution:
        arguments = self.codes, self.weights, self.class_count, self.values.shape[1]
        return RootDistribution.from_distances(distances, is_valid, *arguments, is_gaussian)


def _find_class_medians(values: FloatArray, codes: IndexArray, weights: FloatArray, class_count: int) -> FloatArray:
    class_rows = split_rows_by_class(codes, class_count)
    return np.array([_find_quantile(values[rows], weights[rows], 0.5) if len(rows) else 0 for rows in class_rows])


def _find_quantile(values: FloatArray, weights: FloatArray, fraction: float) -> float:
    """Return the lowest of `values` at which the cumulative weight reaches `fraction`."""
    cumulative_weights = weights[order := values.argsort()].cumsum()
    return float(
        values[order[cumulative_weights.searchsorted(cumulative_weights[-1] * (fraction - QUANTILE_TOLERANCE))]]
    )


def _compute_outlyingness(sample: _Sample) -> FloatArray:
    """Return each row's largest robust z-score over a fixed set of directions, after Stahel and Donoho.

    The directions are the columns, and those that best separate a selection of rows from the rest. The latter
    expose a cluster that is unremarkable in each column but violates their correlations.
    """
    values, weights = sample.values, sample.weights
    distances = compute_squared_norms(values)
    # Pulling distant rows in to the median radius keeps scattered errors from distorting the directions.
    radius = _find_quantile(distances, weights, 0.5)
    clipped = values * np.sqrt(np.minimum(divide_or_zero(radius, distances), 1))[:, None]
    scatter = FactoredScatter.from_rows(clipped * np.sqrt(weights / weights.sum())[:, None])
    shrinkage = _choose_shrinkage(values.shape[1], len(values) - sample.class_count)
    whitener = build_shrunk_whitener(scatter, shrinkage, np.ones(values.shape[1]))
    rows = distances.round(9).argsort(stable=True)[:: -(-len(values) // DIRECTION_COUNT)]
    directions = whitener.solve(clipped[rows])
    projections = values @ directions.T
    projections[rows, np.arange(len(rows))] = 0  # Every row is extreme in its own direction.
    projections -= compute_medians(projections, weights[:, None])
    variances = (MAD_TO_DEVIATION * compute_medians(np.abs(projections), weights[:, None])) ** 2
    variances += directions**2 @ (sample.added_variances + MIN_SHRINKAGE)
    z_scores = np.hstack([values, projections * invert_or_zero(np.sqrt(variances))])
    return np.asarray(np.abs(z_scores).max(axis=1))


def _choose_shrinkage(column_count: int, dof: int) -> float:
    has_few_rows = dof < UNSHRUNK_DOF_PER_COLUMN * column_count
    return column_count / (column_count + dof) if has_few_rows else MIN_SHRINKAGE
