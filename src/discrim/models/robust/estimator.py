"""Discriminant analysis that resists outliers."""

from collections.abc import Callable
from dataclasses import replace
from numbers import Real
from typing import Any, cast

import numpy as np

from discrim.core.covariance.estimability import require_two_classes
from discrim.core.covariance.robust import MIN_OUTLIER_CUTOFF, TRIMMING_CUTOFF, OutlierDetector
from discrim.core.data.fold_set import Fold, FoldSet
from discrim.core.data.labeled_data import LabeledData
from discrim.core.data.reservoir import ReservoirSample
from discrim.core.kernel.distinct_rows import DistinctRows
from discrim.core.missing.fold_moments import map_fold_moments
from discrim.core.missing.held_out import IncompleteRows
from discrim.core.missing.moments import allow_missing_values, compute_em_moments
from discrim.core.missing.outliers import Detector, refine_detector
from discrim.core.moments.class_moments import ClassMoments
from discrim.core.rules.held_out_scores import HeldOutScores
from discrim.core.rules.held_out_source import HeldOutSource, TrainingRows
from discrim.core.runtime.arrays import BoolArray, FloatArray, IndexArray, make_read_only
from discrim.core.runtime.errors import InputError, UnavailableError
from discrim.core.runtime.parameter_validation import validate_choice
from discrim.core.tuning.fold_choice import choose_settings_by_fold
from discrim.models.base import Discriminant
from discrim.models.chunks import ChunkedData, ChunkSummary, compute_chunked_em_moments
from discrim.models.fitted_model import ModelFit
from discrim.models.fold_fits import FoldFits, collect_fold_fits, compute_log_likelihoods
from discrim.models.gaussian_fit import GaussianFit
from discrim.models.registry import RecordSchema
from discrim.models.robust.fit import (
    Exclusions,
    InlierChunks,
    RobustFit,
    choose_inlier_settings,
    is_clear_gain,
    list_poolings,
    sum_brier_gains,
)
from discrim.models.selectors.held_out import correct_for_fold_selection

MIN_SAMPLE_ROWS, TARGET_SAMPLE_ROWS, MAX_SAMPLE_VALUES = 500, 4000, 2**22
MIN_SAMPLE_CLASS_ROWS, CLASS_ROWS_PER_COLUMN = 200, 10
MIN_SHARED_DETECTOR_VALUES = 4000  # In less data, a test row influences which training rows are kept.

RECORD_SCHEMAS = (
    RecordSchema(
        "robust_fit",
        RobustFit,
        "hyperparameters parameters classes moments assumption_findings typicality=measured_typicality "
        "held_out_record=measured_record row_count outlier_indices",
    ),
)


class RobustDiscriminant(Discriminant):
    """The linear or quadratic rule of the rows that a reweighted minimum covariance determinant keeps.

    Parameters
    ----------
    priors, costs, calibration, missing
        As for `LinearDiscriminant`. The default priors count all rows, outliers included.
    covariance : "pooled", "class" or "auto"
        "auto" takes a covariance for each class if that clearly predicts held-out rows better.
    support_fraction : float in [0.5, 1]
        The fraction of the rows that is assumed to be valid.
    """

    def __init__(
        self,
        priors: Any = None,
        costs: Any = None,
        covariance: str = "auto",
        support_fraction: float = 0.75,
        calibration: bool | str = "auto",
        missing: str = "error",
    ) -> None:
        self.priors = priors
        self.costs = costs
        self.covariance = covariance
        self.support_fraction = support_fraction
        self.calibration = calibration
        self.missing = missing

    @property
    def outlier_mask_(self) -> BoolArray:
        """The (n,) mask of the training rows that lie far outside their class."""
        fit = self._robust_fit
        if fit.outlier_indices is None:
            raise UnavailableError("outlier_mask_ is unavailable: there are too many outliers to list. See findings_.")
        mask = np.zeros(fit.row_count, dtype=bool)
        mask[fit.outlier_indices] = True
        return make_read_only(mask)

    @property
    def covariance_type_(self) -> str:
        """The form of the covariance that was used: "pooled" or "class"."""
        return "pooled" if self._robust_fit.parameters.has_shared_covariance else "class"

    @property
    def means_(self) -> FloatArray:
        """The (k, p) robust class means."""
        return self._robust_fit.get_means()

    @property
    def covariance_(self) -> FloatArray:
        """The (k, p, p) covariances that the rule uses, computed on access."""
        return self._robust_fit.compute_covariances()

    @property
    def _robust_fit(self) -> RobustFit:
        return cast("RobustFit", self._fitted.fit)

    def _fit_model(self, data: LabeledData, groups: IndexArray | None) -> RobustFit:
        self._validate_parameters()
        data.rows.require_finite()
        exclusions, inliers = Exclusions.from_rows(self._fit_detector(data), data)
        moments = ClassMoments.from_labeled_data(inliers, self._needs_class_scatters(data))
        return self._fit_inliers(moments, TrainingRows(inliers, groups), exclusions)

    def _fit_incomplete(self, data: LabeledData, groups: IndexArray | None) -> RobustFit:
        exclusions, inliers = Exclusions.from_rows(self._fit_detector(data), data)
        moments = compute_em_moments(inliers, self._needs_class_scatters(data))
        return self._fit_inliers(moments, IncompleteRows.from_data(inliers, moments, groups), exclusions)

    def _fit_chunks(self, chunks: ChunkedData, with_reservoir: bool) -> tuple[RobustFit, LabeledData]:
        """Fit the detector to a bounded sample, then accumulate the moments of all inliers in a second pass."""
        self._validate_parameters()
        reservoir = ChunkSummary.from_chunks(chunks, False, True).reservoir
        assert reservoir is not None
        sample = reservoir.data
        detector, by_class = self._fit_detector(sample), self._needs_class_scatters(sample)
        inlier_chunks = InlierChunks(chunks, detector, sample.classes)
        summary = ChunkSummary.from_chunks(inlier_chunks, by_class, False)
        return self._fit_inliers(summary.moments, summary.held_out_sample, inlier_chunks.exclusions), sample

    def _fit_incomplete_chunks(self, chunks: ChunkedData, sample: ReservoirSample) -> RobustFit:
        detector, by_class = self._fit_detector(data := sample.data), self._needs_class_scatters(data)
        inlier_chunks, inliers = InlierChunks(chunks, detector, data.classes), Exclusions.from_rows(detector, data)[1]
        moments = compute_chunked_em_moments(inlier_chunks, replace(sample, data=inliers), by_class)
        source = IncompleteRows.from_data(inliers, moments, None)
        return self._fit_inliers(moments, source, inlier_chunks.exclusions)

    def _fit_any_chunks(self, chunks: ChunkedData, with_reservoir: bool) -> tuple[ModelFit, LabeledData | None]:
        """Omit the outliers from the returned sample, because the drift profile is built from it."""
        fit, sample = super()._fit_any_chunks(chunks, with_reservoir)
        if sample is None or not with_reservoir:
            return fit, None
        z_scores = self._fit_detector(sample).compute_z_scores(sample)
        return fit, sample.select_rows(np.flatnonzero(z_scores <= MIN_OUTLIER_CUTOFF))

    def _fit_folds(self, folds: FoldSet) -> FoldFits:
        """Detect the outliers once. They are left out of every fold's training rows, and stay in its test rows."""
        self._validate_parameters()
        data = folds.data if folds.is_complete else allow_missing_values(folds.data)
        if folds.selects_columns or np.prod(data.rows.shape) < MIN_SHARED_DETECTOR_VALUES:
            return correct_for_fold_selection(super()._fit_folds(folds), folds, self._fit_any_rows)
        exclusions, inliers = Exclusions.from_rows(self._fit_detector(data), data)
        by_class, calibration = self._needs_class_scatters(data), self._get_calibration()
        poolings, weights = list_poolings(self.covariance, by_class), data.get_row_weights()
        outlier_free_weights = np.where(np.isin(np.arange(len(data)), exclusions.outlier_indices), 0, weights)

        def score_poolings(fold: Fold, moments: ClassMoments) -> list[tuple[FloatArray, bool]]:
            rows = fold.test.rows
            settings = (choose_inlier_settings(moments, pooling, calibration) for pooling in poolings)
            fits = (GaussianFit.from_moments(each, moments) for each in settings)
            return [(compute_log_likelihoods(fit, rows), fit.is_calibrated) for fit in fits]

        def sum_gains(fold: Fold, results: list[tuple[FloatArray, bool]]) -> FloatArray:
            rows, ones = fold.test_rows, np.ones(len(fold.test_rows))
            scores = HeldOutScores(data.codes[rows], outlier_free_weights[rows], ones, results[1][0], ones[None])
            return sum_brier_gains(results[0][0], scores, exclusions.class_weights)

        results = _map_inlier_moments(folds, inliers, by_class, score_poolings)
        choice, choices = False, [False] * len(folds.folds)
        if len(poolings) > 1:
            gains = np.array(list(map(sum_gains, folds.folds, results, strict=True)))
            choice, choices = choose_settings_by_fold(gains, is_clear_gain)

        def fit_all_rows() -> RobustFit:
            covariance = "pooled" if poolings[choice] else "class"
            moments = compute_em_moments(inliers, covariance == "class")
            source: TrainingRows | IncompleteRows = TrainingRows(inliers, folds.groups, is_owned=True)
            if not folds.is_complete:
                source = IncompleteRows.from_data(inliers, moments, folds.groups)
            return RobustFit.from_inliers(moments, source, exclusions, covariance, calibration)

        fits = collect_fold_fits([each[index] for each, index in zip(results, choices, strict=True)])
        return replace(fits, fit_all_rows=fit_all_rows)

    def _fit_inliers(
        self, moments: ClassMoments, source: HeldOutSource | IncompleteRows, exclusions: Exclusions
    ) -> RobustFit:
        return RobustFit.from_inliers(moments, source, exclusions, self.covariance, self._get_calibration())

    def _validate_parameters(self) -> None:
        validate_choice("covariance", self.covariance, ("auto", "pooled", "class"))
        self._get_calibration()
        fraction = self.support_fraction
        if isinstance(fraction, bool) or not (isinstance(fraction, Real) and 0.5 <= fraction <= 1):
            raise InputError(f"support_fraction must be a number in [0.5, 1], got {fraction!r}.")

    def _needs_class_scatters(self, data: LabeledData) -> bool:
        """For "auto", whether the support of every class exceeds twice the number of columns."""
        counts = data.compute_weight_statistics().effective_counts
        has_enough_rows = self.support_fraction * counts[counts > 0].min() > 2 * data.rows.shape[1]
        return self.covariance == "class" or (self.covariance == "auto" and bool(has_enough_rows))

    def _fit_detector(self, data: LabeledData) -> Detector:
        require_two_classes(data.classes, data.sum_class_weights())
        (sample, removed_weights), by_class = _draw_detector_sample(data), self.covariance != "pooled"

        def fit_rows(rows: IndexArray) -> Detector:
            subset = sample.select_rows(rows)
            detector = OutlierDetector.from_sample(
                subset, removed_weights[rows], float(self.support_fraction), by_class
            )
            return refine_detector(detector, subset, by_class)

        detector = fit_rows(np.arange(len(sample)))
        is_inlier = detector.compute_z_scores(sample) <= TRIMMING_CUTOFF
        if (is_kept := np.bincount(sample.codes, is_inlier)[sample.codes] > 0).all():
            return detector
        # A class without a majority, such as two distant rows, keeps the row nearest to the other classes.
        for code in np.unique(sample.codes[~is_kept]):
            rows = np.flatnonzero(sample.codes == code)
            is_kept[rows[detector.scales.compute_central_distances(sample.rows.read_dense(rows)).argmin()]] = True
        return fit_rows(np.flatnonzero(is_kept))


def _draw_detector_sample(data: LabeledData) -> tuple[LabeledData, FloatArray]:
    """Return distinct rows whose weights count observations, and the weights that leave-one-out removes."""
    k, p = len(data.classes), data.rows.shape[1]
    class_rows = max(CLASS_ROWS_PER_COLUMN * p, MIN_SAMPLE_CLASS_ROWS)
    max_rows = max(min(max(TARGET_SAMPLE_ROWS, k * class_rows), MAX_SAMPLE_VALUES // p), MIN_SAMPLE_ROWS, 10 * k)
    sample = data.select_rows(data.draw_subsample(max_rows, class_rows))
    distinct, per_weight = DistinctRows.from_data(sample), sample.compute_weight_statistics().observations_per_weight
    sample = replace(sample.select_rows(distinct.rows), weights=distinct.weights * per_weight)
    return sample, distinct.removed_weights * per_weight


def _map_inlier_moments[R](
    folds: FoldSet, inliers: LabeledData, by_class: bool, function: Callable[[Fold, ClassMoments], R]
) -> list[R]:
    """Apply `function` to each fold and the moments of its training rows under the weights of `inliers`."""
    if folds.shares_columns:
        inlier_folds = [replace(fold, source=inliers) for fold in folds.folds]
        return map_fold_moments(replace(folds, data=inliers, folds=inlier_folds, cache={}), by_class, function)

    def apply_function(fold: Fold) -> R:
        training = replace(fold.training, weights=inliers.get_row_weights(fold.training_rows))
        return function(fold, compute_em_moments(training, by_class))

    return folds.map_folds(apply_function)
