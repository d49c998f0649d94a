"""What a mixture model learns, and the fitting procedure."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from discrim.core.data.class_aggregation import split_rows_by_class
from discrim.core.data.class_weights import ClassWeightStatistics
from discrim.core.data.feature_matrix import FeatureMatrix
from discrim.core.data.tuning_curve import TuningCurve
from discrim.core.mixture.marginal import MixtureScorer
from discrim.core.mixture.parameters import MixtureParameters
from discrim.core.mixture.rule import MixtureRule
from discrim.core.mixture.sampling import compute_total_deviations
from discrim.core.mixture.search import COVARIANCE_FORMS, SearchSpace
from discrim.core.rules.calibration import CalibratedRule
from discrim.core.rules.canonical import CanonicalAxes
from discrim.core.rules.held_out_record import HeldOutRecord
from discrim.core.rules.held_out_scores import HeldOutScores
from discrim.core.rules.scoring import Rule
from discrim.core.rules.typicality import EmpiricalDistribution, Typicality
from discrim.core.runtime.arrays import Array, FloatArray, IndexArray
from discrim.core.runtime.findings import Finding, format_label, format_list
from discrim.models.fitted_model import ModelFit
from discrim.models.mixture.direct import estimate_directly, supports_direct_estimation
from discrim.models.mixture.outliers import Fences, choose_estimate
from discrim.models.mixture.projected import estimate_by_projection
from discrim.models.mixture.training import MixtureEstimate, TrainingInput

MIN_TYPICALITY_CLASS_ROWS = 20  # A smaller class uses the held-out distances of all the classes.


@dataclass(frozen=True, slots=True, eq=False)
class MixtureHyperparameters:
    subclass_counts: IndexArray | None  # (k,), or None to choose them.
    covariance: str
    n_components: int | None
    calibration: bool | str

    @property
    def is_tuned(self) -> bool:
        return self.subclass_counts is None or self.covariance == "auto"

    @property
    def allows_subclasses(self) -> bool:
        return self.subclass_counts is None or bool(self.subclass_counts.max() > 1)

    def should_calibrate(self, parameters: MixtureParameters, shrinkage: float) -> bool:
        """Return whether to calibrate: by default, if the user did not fix a setting or the regularization."""
        is_chosen = self.is_tuned or shrinkage > 0 or bool(parameters.whiteners)
        return is_chosen if self.calibration == "auto" else bool(self.calibration)


@dataclass(frozen=True, eq=False)
class MixtureFit(ModelFit):
    hyperparameters: MixtureHyperparameters
    parameters: MixtureParameters
    classes: Array
    class_weights: FloatArray
    effective_counts: FloatArray
    class_means: FloatArray
    total_deviations: FloatArray
    feature_names: Array | None
    shrinkage: float
    typicality: Typicality
    record: HeldOutRecord
    findings: tuple[Finding, ...]
    tuning: TuningCurve | None
    holds_rows: bool

    def get_uncalibrated_rule(self) -> MixtureRule:
        return self.parameters.rule

    def get_held_out_record(self) -> HeldOutRecord:
        return self.record

    def replace_held_out_record(self, record: HeldOutRecord) -> Self:
        return replace(self, record=record)

    def remove_training_rows(self) -> tuple[Self, bool]:
        return self, self.holds_rows

    def compute_typicality(self, rows: FeatureMatrix, codes: IndexArray | None = None) -> Any:
        return self.typicality.evaluate_rows(self.parameters.full_rank_rule, rows, codes)

    def get_incomplete_row_scorer(self) -> MixtureScorer:
        return self._incomplete_row_scorer

    def compute_incomplete_typicality(self, block: FloatArray) -> FloatArray:
        return self._incomplete_row_scorer.compute_typicality(self.typicality, block)

    def get_column_statistics(self) -> tuple[FloatArray, FloatArray, FloatArray]:
        return self.class_means, self.total_deviations, self.effective_counts

    def build_canonical_projection(self, axis_count: int | None) -> Callable[[FloatArray], FloatArray]:
        return self.canonical_axes.build_projection(axis_count)

    @cached_property
    def canonical_axes(self) -> CanonicalAxes:
        return self.parameters.canonical_axes

    @cached_property
    def rule(self) -> Rule:
        if self.record.inverse_temperature == 1:
            return self.parameters.rule
        return CalibratedRule(self.parameters.rule, self.record.inverse_temperature, self.class_weights)

    @cached_property
    def n_features(self) -> int:
        return len(self.total_deviations)

    @cached_property
    def _incomplete_row_scorer(self) -> MixtureScorer:
        return MixtureScorer.from_parameters(self.parameters)


def estimate_mixture(
    settings: MixtureHyperparameters, training: TrainingInput, max_covariance_values: int | None = None
) -> MixtureEstimate:
    linear = training.linear_parameters
    forms = COVARIANCE_FORMS if settings.covariance == "auto" else (settings.covariance,)
    tunes_rank = settings.is_tuned and settings.n_components is None and linear.separators is None
    rank = settings.n_components if settings.covariance == "pooled" else None
    space = SearchSpace(settings.subclass_counts, forms, rank, tunes_rank, max_covariance_values)
    estimate = (estimate_directly if supports_direct_estimation(training) else estimate_by_projection)(training, space)
    return estimate._replace(parameters=estimate.parameters.sort_subclasses())


def fit_mixture(settings: MixtureHyperparameters, training: TrainingInput) -> MixtureFit:
    estimate = estimate_mixture(settings, training)
    if settings.allows_subclasses and (fences := Fences.from_training(training)):
        estimate = choose_estimate(
            estimate, estimate_mixture(settings, training.transform_rows(fences.exclude_outliers))
        )
    return build_fit(settings, estimate, training.moments.weight_statistics)


def build_fit(
    settings: MixtureHyperparameters, estimate: MixtureEstimate, statistics: ClassWeightStatistics
) -> MixtureFit:
    """`statistics` describe all the rows, including any outliers."""
    parameters, moments = estimate.parameters, estimate.training.moments
    calibrates = settings.should_calibrate(parameters, estimate.shrinkage)
    # The linear rule's account of its shrinkage names a parameter that this model lacks.
    findings = [each for each in estimate.training.linear_parameters.findings if each.code != "shrinkage_applied"]
    if estimate.outlier_count:
        text = (
            f"Outliers were ignored: {estimate.outlier_count:,} of {statistics.row_counts.sum():,} rows have a value "
            "far from the rest of its column, and the held-out loss is lower without them."
        )
        findings.append(Finding("outliers_ignored", "info", text))
    return MixtureFit(
        settings,
        parameters,
        moments.classes,
        statistics.total_weights,
        statistics.effective_counts,
        moments.finite_means,
        compute_total_deviations(moments),
        moments.feature_names,
        estimate.shrinkage,
        _estimate_typicality(estimate.scores, statistics.total_weights),
        HeldOutRecord.from_scores(estimate.scores, statistics.total_weights, calibrates),
        (*findings, *_check_subclass_counts(settings.subclass_counts, parameters, moments.classes)),
        estimate.search.build_curve(parameters) if estimate.search and settings.is_tuned else None,
        estimate.holds_rows,
    )


def _estimate_typicality(scores: HeldOutScores, class_weights: FloatArray) -> Typicality:
    distances, weights = scores.distances[0], scores.weights
    pooled = EmpiricalDistribution.from_distances(distances, weights)
    distributions = tuple(
        EmpiricalDistribution.from_distances(distances[rows], weights[rows])
        if len(rows) >= MIN_TYPICALITY_CLASS_ROWS
        else pooled
        for rows in split_rows_by_class(scores.codes, len(class_weights))
    )
    return Typicality(distributions, (class_weights > 0).astype(np.float64))


def _check_subclass_counts(
    requested: IndexArray | None, parameters: MixtureParameters, classes: Array
) -> list[Finding]:
    counts = np.bincount(parameters.component_classes)
    if requested is None or (counts == requested).all():
        return []
    reduced = format_list(
        [f"{counts[code]} in class {format_label(classes[code])}" for code in np.flatnonzero(counts < requested)]
    )
    text = f"A subclass needs 3 distinct rows of its own, so there are fewer subclasses than n_subclasses: {reduced}."
    return [Finding("subclasses_reduced", "info", text)]
