"""What a kernel model learns, and the fitting procedure."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from discrim.core.covariance.estimability import require_two_classes
from discrim.core.covariance.estimation import estimate_parameters
from discrim.core.covariance.parameters import GaussianHyperparameters, GaussianParameters
from discrim.core.data.feature_matrix import DenseMatrix, FeatureMatrix
from discrim.core.data.folds import FoldPartition
from discrim.core.data.held_out_sample import HeldOutSample
from discrim.core.data.labeled_data import LabeledData
from discrim.core.data.tuning_curve import TuningCurve
from discrim.core.kernel.design import KernelDesign, TuningSample
from discrim.core.kernel.distinct_rows import DistinctRows
from discrim.core.kernel.feature_map import FeatureMap, FeatureMapFamily, KernelName, MappedMatrix, Standardizer
from discrim.core.kernel.feature_moments import FeatureAccumulator, FeatureSums, choose_jitter
from discrim.core.kernel.rule import KernelRule, build_distance_rule, estimate_kernel_typicality
from discrim.core.kernel.tuning import GammaSearch, fit_calibrated_scores
from discrim.core.linalg.whitening import LowRankWhitener
from discrim.core.missing.marginal import MarginalGaussians
from discrim.core.missing.rules import ImputingScorer
from discrim.core.moments.class_moments import ClassMoments
from discrim.core.rules.affine import AffineMap
from discrim.core.rules.calibration import CalibratedRule
from discrim.core.rules.canonical import CanonicalAxes, compute_canonical_axes
from discrim.core.rules.construction import build_linear_rule
from discrim.core.rules.held_out_record import HeldOutRecord
from discrim.core.rules.held_out_source import TrainingRows, measure_scores
from discrim.core.rules.scoring import Rule
from discrim.core.rules.typicality import Typicality
from discrim.core.runtime.arrays import Array, FloatArray, IndexArray, invert_or_zero
from discrim.core.runtime.errors import InputError
from discrim.core.runtime.findings import Finding, format_columns
from discrim.core.runtime.memory import require_memory
from discrim.models.chunks import ChunkedData
from discrim.models.fitted_model import ModelFit

MAX_EXACT_ROWS = 1500
AUTO_LANDMARKS = 1000
MAX_DIRECT_COLUMNS = 2000  # Up to this many, the features of a linear kernel are the columns themselves.
MAX_TYPICALITY_ROWS = 1000


@dataclass(frozen=True, slots=True)
class KernelHyperparameters:
    kernel: KernelName
    gamma: Any
    degree: int
    shrinkage: Any
    n_landmarks: Any
    n_components: int | None
    calibration: bool | str = "auto"

    @property
    def tunes_gamma(self) -> bool:
        return bool(self.gamma == "cv" and self.kernel != "linear")

    @property
    def is_tuned(self) -> bool:
        return self.tunes_gamma or self.shrinkage == "cv"


class ChunkedTrainingData(NamedTuple):
    chunks: ChunkedData
    moments: ClassMoments  # From the first pass.

    @property
    def row_count(self) -> int:
        return int(self.moments.weight_statistics.row_counts.sum())


@dataclass(frozen=True, eq=False)
class KernelFit(ModelFit):
    hyperparameters: KernelHyperparameters
    kernel_rule: KernelRule
    classes: Array
    class_weights: FloatArray
    weights_per_dof: FloatArray  # (k,) class counts divided by n - k
    feature_names: Array | None
    shrinkage: float
    typicality: Typicality
    findings: tuple[Finding, ...]
    tuning: TuningCurve | None
    has_single_row_class: bool
    record: HeldOutRecord | None = None  # None if no row could be held out, and in format version 1.
    imputer: GaussianParameters | None = None  # Of the input columns, if the model has missing="fill".

    def get_uncalibrated_rule(self) -> KernelRule:
        return self.kernel_rule

    def get_held_out_record(self) -> HeldOutRecord:
        return self.record or super().get_held_out_record()

    def replace_held_out_record(self, record: HeldOutRecord) -> Self:
        return replace(self, record=record)

    def remove_training_rows(self) -> tuple[Self, bool]:
        is_low_rank = isinstance(self.kernel_rule.linear_rule.whitener, LowRankWhitener)
        return self, is_low_rank or self.has_single_row_class or self.kernel_rule.feature_map.landmarks is not None

    def compute_typicality(self, rows: FeatureMatrix, codes: IndexArray | None = None) -> Any:
        return self.typicality.evaluate_rows(self.kernel_rule, rows, codes)

    def get_incomplete_row_scorer(self) -> ImputingScorer:
        return self._imputing_scorer

    @cached_property
    def _imputing_scorer(self) -> ImputingScorer:
        if self.imputer is None:  # An older model file holds only the column means.
            center = self.kernel_rule.center
            return ImputingScorer(self.kernel_rule, lambda block: np.where(np.isnan(block), center, block))
        return ImputingScorer(self.kernel_rule, MarginalGaussians.from_parameters(self.imputer).fill_rows)

    def get_column_statistics(self) -> tuple[FloatArray, FloatArray, FloatArray]:
        standardizer, per_dof = self.kernel_rule.feature_map.standardizer, self.weights_per_dof
        counts = per_dof * np.count_nonzero(per_dof) / max(per_dof.sum() - 1, 1e-15)
        return standardizer.class_means, invert_or_zero(standardizer.inverse_scales), counts

    def build_canonical_projection(self, axis_count: int | None) -> Callable[[FloatArray], FloatArray]:
        feature_map, coef = self.kernel_rule.feature_map, self.canonical_axes.scalings[:, :axis_count].T
        projection = AffineMap(feature_map.convert_coefficients(coef), -coef @ self.canonical_axes.center)
        return lambda block: projection(feature_map.compute_similarities(block))

    @cached_property
    def rule(self) -> Rule:
        if self.record is None or self.record.inverse_temperature == 1:
            return self.kernel_rule
        return CalibratedRule(self.kernel_rule, self.record.inverse_temperature, self.class_weights)

    @cached_property
    def n_features(self) -> int:
        return len(self.kernel_rule.center)

    @cached_property
    def canonical_axes(self) -> CanonicalAxes:
        return compute_canonical_axes(self.kernel_rule.linear_rule, self.weights_per_dof)


def build_design(
    settings: KernelHyperparameters,
    data: LabeledData,
    partitions: Sequence[FoldPartition] | None,
    rng: np.random.Generator,
    all_data: ChunkedTrainingData | None = None,
) -> KernelDesign:
    """Draw the landmarks and the tuning sample from `data`, which may be a sample of `all_data`."""
    require_two_classes(data.classes, data.sum_class_weights())
    if (settings.n_components or 0) >= (k := len(data.classes)):
        raise InputError(
            f"n_components is {settings.n_components}, but {k} classes have at most {k - 1} canonical axes."
        )
    standardizer = Standardizer.from_moments(all_data.moments) if all_data else Standardizer.from_data(data)
    distinct = DistinctRows.from_data(data)
    codes, landmarks = _choose_landmarks(settings, data, standardizer, distinct, rng)
    template = FeatureMap(standardizer, settings.kernel, 1.0, settings.degree, landmarks)
    jitter = choose_jitter(all_data.row_count if all_data else len(data), template.feature_count)
    family = FeatureMapFamily.from_template(template, jitter, codes)
    sample = TuningSample.from_data(data, distinct, partitions, rng)
    if family.landmark_products is not None and len(sample.rows) == len(codes) == len(distinct.rows):
        return KernelDesign(data, family, sample, family.landmark_products)
    return KernelDesign(data, family, sample, family.compute_products(sample.data.rows))


def fit_kernel(
    settings: KernelHyperparameters,
    design: KernelDesign,
    search: GammaSearch | None,
    groups: IndexArray | None,
    rng: np.random.Generator,
    all_data: ChunkedTrainingData | None = None,
) -> KernelFit:
    """Fit to the data of `design` or, if that is a sample of `all_data`, tune on it and fit to `all_data`."""
    data, sample, curve = design.data, design.sample, search.curve if search else None
    gamma = curve.best["gamma"] if curve else settings.gamma
    feature_map = design.family.build_map(1.0 if gamma == "cv" else gamma)
    features, sum_rows = design.compute_features(feature_map, all_data.row_count if all_data else None)
    sums = _sum_chunks(all_data, data, feature_map) if all_data else sum_rows(None)
    if feature_map.basis is None and not all_data:  # The rule may be unshrunk, which needs the refined moments.
        columns = MappedMatrix(data.rows, feature_map=feature_map, orthonormal=True)
        moments = ClassMoments.from_labeled_data(replace(data, rows=columns), by_class=False)
    else:
        moments = sums.build_moments(data.classes)

    statistics, shrinkage = moments.weight_statistics, settings.shrinkage
    shrinkage = shrinkage or (None if feature_map.basis is None else "auto")
    if settings.is_tuned:
        coef, intercept, path, scores = fit_calibrated_scores(sample, features, sums, sum_rows, shrinkage)
        shrinkage = path.best["shrinkage"]
        curve = replace(curve or path, best=(curve or path).best | path.best, loss_name="squared error")
    if settings.is_tuned and settings.calibration:
        record: HeldOutRecord | None = HeldOutRecord.from_scores(scores, statistics.total_weights, calibrates=False)
        linear_rule, covariance = build_distance_rule(moments, shrinkage)
    else:
        linear_settings = GaussianHyperparameters(
            1.0, shrinkage, "identity", calibration=settings.calibration, uses_oas=True
        )
        parameters = estimate_parameters(moments, linear_settings)
        linear_rule, covariance = build_linear_rule(parameters), parameters.covariances[0]
        coef, intercept = linear_rule.coefficients
        intercept = intercept - coef @ linear_rule.center
        record = _build_record(linear_settings, parameters, moments, sample, groups, features)
    residual_variance = covariance.shrinkage * float(covariance.target_deviations.max()) ** 2
    rule = KernelRule(feature_map, feature_map.convert_coefficients(coef), intercept, linear_rule, residual_variance)

    indices = np.sort(rng.permutation(len(sample.rows))[:MAX_TYPICALITY_ROWS])
    held_out = sample.data.select_rows(indices), features[indices], sample.removed_weights[indices]
    return KernelFit(
        settings,
        rule,
        data.classes,
        statistics.total_weights,
        statistics.counts / statistics.pooled_dof,
        data.rows.names,
        covariance.shrinkage,
        estimate_kernel_typicality(rule, covariance, moments, *held_out),
        _check_constant_columns(feature_map.standardizer, data.rows.names),
        curve,
        has_single_row_class=1 in statistics.row_counts,
        record=record,
    )


def _sum_chunks(all_data: ChunkedTrainingData, sample: LabeledData, feature_map: FeatureMap) -> FeatureSums:
    accumulator = FeatureAccumulator.from_sample(sample, feature_map, all_data.row_count)
    return accumulator.apply_basis(all_data.chunks.reduce(accumulator.compute_sums, FeatureSums.merge))


def _check_constant_columns(standardizer: Standardizer, names: Array | None) -> tuple[Finding, ...]:
    if len(columns := np.flatnonzero(standardizer.inverse_scales == 0)) == 0:
        return ()
    text = f"No information is added by {format_columns(columns, names)} (constant)."
    return (Finding("redundant_columns", "info", text),)


def _build_record(
    settings: GaussianHyperparameters,
    parameters: GaussianParameters,
    moments: ClassMoments,
    sample: TuningSample,
    groups: IndexArray | None,
    features: FloatArray,
) -> HeldOutRecord | None:
    """Hold rows of `sample` out of the linear rule on the features."""

    def fit_fold(fold_moments: ClassMoments) -> tuple[Rule, Rule]:
        return (build_linear_rule(estimate_parameters(fold_moments, settings)),) * 2

    data = replace(
        sample.data, rows=DenseMatrix(features), weights=sample.data.get_row_weights() / sample.expansion_weights
    )
    source = (
        HeldOutSample(data, sample.data.get_row_weights())
        if groups is None
        else TrainingRows(data, groups[sample.rows])
    )
    scores = measure_scores(parameters, moments, source, fit_fold)
    return scores and HeldOutRecord.from_scores(scores, parameters.class_weights, settings.should_calibrate(parameters))


def _choose_landmarks(
    settings: KernelHyperparameters,
    data: LabeledData,
    standardizer: Standardizer,
    distinct: DistinctRows,
    rng: np.random.Generator,
) -> tuple[IndexArray, FloatArray | None]:
    """Return the class codes of the landmarks, and the standardized landmarks if the kernel needs any."""
    count, available, p = settings.n_landmarks, len(distinct.rows), data.rows.shape[1]
    if count == "auto":
        count = available if available <= MAX_EXACT_ROWS else AUTO_LANDMARKS
    count = min(count or available, available)
    if settings.kernel == "linear" and p <= MAX_DIRECT_COLUMNS:
        return distinct.codes[:0], None
    description = f"A kernel model with {count:,} landmarks of {p:,} columns"
    require_memory(count * (16 * count + 3 * p), description, "Set n_landmarks lower.")
    rows = distinct.rows[distinct.draw_sample(count, rng)[0]]
    return data.codes[rows], data.rows.select_rows(rows).map_blocks(standardizer.standardize)
