"""What a Gaussian model learns."""

from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from discrim.core.covariance.estimation import estimate_parameters
from discrim.core.covariance.parameters import GaussianHyperparameters, GaussianParameters
from discrim.core.covariance.training_row_removal import holds_sparse_rows, remove_rows
from discrim.core.data.feature_matrix import FeatureMatrix
from discrim.core.data.tuning_curve import TuningCurve
from discrim.core.linalg.whitening import LowRankWhitener
from discrim.core.missing.held_out import BlockScorer, IncompleteRows
from discrim.core.missing.marginal import MarginalGaussians, MarginalScores
from discrim.core.missing.rules import MarginalScorer
from discrim.core.missing.typicality import compute_marginal_typicality
from discrim.core.moments.class_moments import ClassMoments
from discrim.core.rules.calibration import CalibratedRule
from discrim.core.rules.canonical import CanonicalAxes, compute_canonical_axes
from discrim.core.rules.construction import GaussianRule, build_linear_rule, build_rule
from discrim.core.rules.held_out_record import HeldOutRecord
from discrim.core.rules.held_out_scores import HeldOutScores
from discrim.core.rules.held_out_simulation import simulate_known_scores, simulate_scores
from discrim.core.rules.held_out_source import (
    HeldOutSource,
    TrainingRows,
    draw_sample,
    measure_scores,
    select_source_columns,
)
from discrim.core.rules.linear import LinearRule
from discrim.core.rules.scoring import Rule
from discrim.core.rules.typicality import ChiSquareDistribution, Typicality
from discrim.core.rules.typicality_estimation import estimate_typicality
from discrim.core.runtime.arrays import Array, FloatArray, IndexArray
from discrim.core.runtime.errors import InputError
from discrim.core.runtime.findings import Finding
from discrim.models.fitted_model import ModelFit
from discrim.stats.assumptions import check_cancellation_error, check_linear_assumptions, warn_of_finding

MAX_DENSE_VALUES = 2**26  # Up to this size, saving replaces wide sparse rows by their dense principal axes.

SIMULATED_CALIBRATION = Finding(
    "probabilities_calibrated",
    "info",
    "No training rows were at hand, so the probabilities are calibrated on simulated Gaussian rows. "
    "Use fit to calibrate on real ones.",
)


@dataclass(frozen=True, eq=False)
class GaussianFit(ModelFit):
    hyperparameters: GaussianHyperparameters
    parameters: GaussianParameters
    classes: Array
    moments: ClassMoments | None = None  # None if the user supplied the parameters.
    assumption_findings: tuple[Finding, ...] = ()
    measured_typicality: Typicality | None = None
    tuning: TuningCurve | None = None
    is_final: bool = False  # True once `run_diagnostics` has run, and false for the fit of a fold.
    measured_record: HeldOutRecord | None = None
    held_out_source: HeldOutSource = None  # Never saved or pickled.
    incomplete_rows: IncompleteRows | None = None  # Replaces `held_out_source` after EM, and is never saved either.

    @classmethod
    def from_moments(
        cls, hyperparameters: GaussianHyperparameters, moments: ClassMoments, source: HeldOutSource = None
    ) -> GaussianFit:
        parameters = estimate_parameters(moments, hyperparameters)
        max_axes = min(moments.n_features, len(moments.classes) - 1)
        if (hyperparameters.n_components or 0) > max_axes:
            raise InputError(
                f"n_components is {hyperparameters.n_components}, but {len(moments.classes)} classes in "
                f"{moments.n_features} columns have at most {max_axes} canonical axes."
            )
        return cls(hyperparameters, parameters, moments.classes, moments, held_out_source=source)

    def run_diagnostics(self) -> Self:
        parameters, moments, source = self.parameters, self.moments, self.held_out_source
        assert moments is not None
        findings = check_cancellation_error(parameters.covariances, moments)
        if parameters.has_shared_covariance and parameters.is_classical:
            findings += check_linear_assumptions(build_linear_rule(parameters), parameters.covariances[0], moments)
        for finding in findings:
            warn_of_finding(finding)
        if self.incomplete_rows is not None:
            findings += self.incomplete_rows.check_unobserved_columns()
        if source is None and self.incomplete_rows is None and self.is_calibrated:
            findings = [*findings, SIMULATED_CALIBRATION]
        fit = self
        if not (isinstance(source, TrainingRows) and source.is_owned):
            # The caller may change its rows, so groups are held out now, and a sample is copied for later.
            fit = self._drop_source() if isinstance(source, TrainingRows) and source.groups is not None else self
            source = draw_sample(source, moments)
        return replace(fit, assumption_findings=tuple(findings), is_final=True, held_out_source=source)

    def remove_training_rows(self) -> tuple[Self, bool]:
        parameters, moments = self._serving_estimate
        if moments is None:
            return self, False
        row_counts = moments.weight_statistics.row_counts
        smallest_class, p = int(row_counts[row_counts > 0].min()), moments.n_features
        if parameters.has_shared_covariance:
            needs_rows = holds_sparse_rows(parameters) and moments.distinct_row_count * p > MAX_DENSE_VALUES
        else:
            is_low_rank = any(isinstance(matrix.whitener, LowRankWhitener) for matrix in parameters.covariances)
            needs_rows = is_low_rank or smallest_class <= max(p, 2)
        if not needs_rows and parameters is self.parameters:
            parameters, moments = remove_rows(parameters, moments)
        stored = replace(self._drop_source(), parameters=parameters, moments=moments, is_final=False)
        return stored, needs_rows or smallest_class == 1  # The mean of a class of one row is that row.

    def __getstate__(self) -> dict[str, Any]:
        """Omit the cached properties. For a wide rule they hold a second copy of the covariance factor."""
        fit = self if self.held_out_source is None and self.incomplete_rows is None else self._drop_source()
        return {field.name: getattr(fit, field.name) for field in fields(fit)}

    def __deepcopy__(self, _: object) -> Self:
        return self  # Immutable. Copying through `__getstate__` would lose the sample.

    def get_uncalibrated_rule(self) -> GaussianRule:
        return self._uncalibrated_rule

    def get_held_out_record(self) -> HeldOutRecord:
        return self._record

    def replace_held_out_record(self, record: HeldOutRecord) -> Self:
        settings = self.hyperparameters
        if record.inverse_temperature != 1 and not self.is_calibrated:
            settings = replace(settings, calibration=True)
        return replace(self, hyperparameters=settings, measured_record=record)

    def should_recalibrate(self, is_overconfident: bool) -> bool:
        """The default rule stays classical without evidence against it, and one with a fixed shrinkage always does."""
        return self.is_calibrated or (is_overconfident and self.hyperparameters.shrinkage is None)

    def compute_typicality(self, rows: FeatureMatrix, codes: IndexArray | None = None) -> Any:
        """Return (n, k) typicalities, or (n,) for the classes in `codes`. Category indicators are ignored."""
        if self._numeric_columns is None:
            return self.typicality.evaluate_rows(self.full_rank_rule, rows, codes)
        rows.require_finite()
        return self.typicality.evaluate_rows(self._numeric_rule, rows.select_columns(self._numeric_columns), codes)

    def get_incomplete_row_scorer(self) -> MarginalScorer:
        return self._marginal_scorer

    def compute_incomplete_typicality(self, block: FloatArray) -> FloatArray:
        return compute_marginal_typicality(self.typicality, self._numeric_gaussians, self._select_numeric(block))

    def build_canonical_projection(self, axis_count: int | None) -> Callable[[FloatArray], FloatArray]:
        return self.canonical_axes.build_projection(axis_count)

    @cached_property
    def class_weights(self) -> FloatArray:
        return self.parameters.class_weights

    @cached_property
    def n_features(self) -> int:
        return int(self.parameters.means.shape[1])

    @cached_property
    def feature_names(self) -> Array | None:
        return None if self.moments is None else self.moments.feature_names

    @cached_property
    def findings(self) -> tuple[Finding, ...]:
        return self.parameters.findings + self.assumption_findings

    @cached_property
    def shrinkage(self) -> float:
        return self.parameters.shrinkage

    @cached_property
    def full_rank_rule(self) -> GaussianRule:
        return build_rule(self._serving_estimate[0])

    @cached_property
    def is_calibrated(self) -> bool:
        return self.hyperparameters.should_calibrate(self.parameters)

    @cached_property
    def rule(self) -> Rule:
        if not self.is_calibrated:
            return self._uncalibrated_rule
        return CalibratedRule(self._uncalibrated_rule, self._record.inverse_temperature, self.class_weights)

    @cached_property
    def _uncalibrated_rule(self) -> GaussianRule:
        """`reduced_rank` restricts it to the leading canonical axes."""
        if self.hyperparameters.reduced_rank and isinstance(rule := self.full_rank_rule, LinearRule):
            return replace(rule, axes=self.canonical_axes.axes[:, : self.hyperparameters.n_components])
        return self.full_rank_rule

    @cached_property
    def canonical_axes(self) -> CanonicalAxes:
        rule, moments = self.full_rank_rule, self.moments
        assert isinstance(rule, LinearRule)
        if moments is None:
            return compute_canonical_axes(rule, self.class_weights / self.class_weights.sum())
        return compute_canonical_axes(rule, moments.counts / moments.weight_statistics.pooled_dof)

    @cached_property
    def typicality(self) -> Typicality:
        if self.moments is None:
            return Typicality((ChiSquareDistribution(self.n_features),) * len(self.classes), np.ones(len(self.classes)))
        if self.measured_typicality is not None:
            return self.measured_typicality
        (parameters, moments), source = self._numeric_estimate, self.held_out_source
        if self.incomplete_rows or (self._numeric_columns is None and not self.hyperparameters.reduced_rank):
            scores = self._measured_scores
        else:
            source = source if self._numeric_columns is None else select_source_columns(source, self._numeric_columns)
            scores = measure_scores(parameters, moments, source, self._fit_full_rank_fold)
        if scores is None and not parameters.is_classical:
            scores = self._simulated_scores if self._numeric_columns is None else simulate_scores(parameters, moments)
        return estimate_typicality(parameters, moments, scores)

    @cached_property
    def _record(self) -> HeldOutRecord:
        return self.measured_record or self._build_record()

    @cached_property
    def _measured_scores(self) -> HeldOutScores | None:
        return self._measure_scores()

    def _build_record(self) -> HeldOutRecord:
        if self.moments is None:
            scores = simulate_known_scores(self.parameters, self._uncalibrated_rule)
        else:
            scores = self._measured_scores or self._simulated_scores
        record = HeldOutRecord.from_scores(scores, self.class_weights, self.is_calibrated)
        rows = self.incomplete_rows
        return record if rows is None else replace(record, max_missing_count=rows.compute_max_missing_count())

    def _measure_scores(self) -> HeldOutScores | None:
        assert self.moments is not None
        settings = self.hyperparameters
        if self.incomplete_rows is not None:
            return self.incomplete_rows.measure_scores(self._numeric_estimate[0], self.moments, self._fit_block_scorer)

        def fit_fold(moments: ClassMoments) -> tuple[Rule, Rule]:
            fit = GaussianFit.from_moments(settings, moments)
            return fit.get_uncalibrated_rule(), fit.full_rank_rule

        return measure_scores(self.parameters, self.moments, self.held_out_source, fit_fold, not settings.reduced_rank)

    @cached_property
    def _simulated_scores(self) -> HeldOutScores:
        assert self.moments is not None
        return simulate_scores(self.parameters, self.moments)

    def _fit_full_rank_fold(self, moments: ClassMoments) -> tuple[Rule, Rule]:
        return (build_rule(estimate_parameters(moments, self.hyperparameters)),) * 2

    def _drop_source(self) -> Self:
        """Return the fit with everything measured that needs the held-out rows."""
        if self.moments is None:
            return self
        return replace(
            self,
            measured_typicality=self.typicality,
            measured_record=self._record,
            held_out_source=None,
            incomplete_rows=None,
        )

    @cached_property
    def _serving_estimate(self) -> tuple[GaussianParameters, ClassMoments | None]:
        """A wide linear rule predicts in the form that is saved, so that both agree to the last bit."""
        parameters, moments = self.parameters, self.moments
        is_wide = parameters.has_shared_covariance and isinstance(parameters.covariances[0].whitener, LowRankWhitener)
        if is_wide and self.is_final and moments is not None and not holds_sparse_rows(parameters):
            return remove_rows(parameters, moments)
        return parameters, moments

    @cached_property
    def _numeric_columns(self) -> IndexArray | None:
        """The columns that are not category indicators, if there are both kinds."""
        if self.moments is None or self.moments.categorical_columns is None:
            return None
        columns = np.delete(np.arange(self.n_features), self.moments.categorical_columns)
        return columns if len(columns) else None

    @cached_property
    def _numeric_estimate(self) -> tuple[GaussianParameters, ClassMoments]:
        """The parameters and moments whose distances define typicality."""
        assert self.moments is not None
        if self._numeric_columns is None:
            return self.parameters, self.moments
        moments, settings = self.moments.select(self._numeric_columns), self.hyperparameters
        settings = replace(settings, pooling=1.0) if self.parameters.has_shared_covariance else settings
        return estimate_parameters(moments, settings), moments

    @cached_property
    def _numeric_rule(self) -> GaussianRule:
        return build_rule(self._numeric_estimate[0])

    @cached_property
    def _marginal_scorer(self) -> MarginalScorer:
        return MarginalScorer(self._uncalibrated_rule, MarginalGaussians.from_parameters(self._serving_estimate[0]))

    @cached_property
    def _numeric_gaussians(self) -> MarginalGaussians:
        if self._numeric_columns is None:
            return self._marginal_scorer.gaussians
        return MarginalGaussians.from_parameters(self._numeric_estimate[0])

    def _select_numeric(self, block: FloatArray) -> FloatArray:
        return block if self._numeric_columns is None else block[:, self._numeric_columns]

    def _fit_block_scorer(self, moments: ClassMoments) -> BlockScorer:
        """Refit on a fold's `moments`. The shrinkage stays fixed, since it sets the scale of the distances."""
        settings, columns = self.hyperparameters, self._numeric_columns
        scorer = GaussianFit.from_moments(settings.fix_shrinkage(self.parameters), moments)._marginal_scorer
        gaussians, has_weight = scorer.gaussians, moments.counts > 0
        if columns is not None:
            parameters = estimate_parameters(moments.select(columns), settings.fix_shrinkage(self._numeric_estimate[0]))
            gaussians = MarginalGaussians.from_parameters(parameters)

        def score_block(block: FloatArray) -> tuple[FloatArray, MarginalScores]:
            log_likelihoods = np.where(has_weight[:, None], scorer.compute_log_likelihoods(block, has_weight), -np.inf)
            return log_likelihoods, gaussians.compute_scores(self._select_numeric(block))

        return score_block
