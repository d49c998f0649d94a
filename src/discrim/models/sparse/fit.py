"""What a sparse model learns."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from discrim.core.covariance.parameters import GaussianHyperparameters
from discrim.core.data.feature_matrix import FeatureMatrix
from discrim.core.data.tuning_curve import TuningCurve
from discrim.core.moments.class_moments import ClassMoments
from discrim.core.rules.calibration import CalibratedRule, get_calibration
from discrim.core.rules.canonical import CanonicalAxes, compute_canonical_axes
from discrim.core.rules.construction import build_linear_rule
from discrim.core.rules.held_out_record import HeldOutRecord
from discrim.core.rules.linear import LinearRule
from discrim.core.rules.scoring import Rule
from discrim.core.runtime.arrays import Array, FloatArray, IndexArray, compute_column_norms
from discrim.core.runtime.findings import Finding
from discrim.core.sparse.marginal import ColumnSubsetScorer, build_projection_scorer
from discrim.core.sparse.rule import ColumnSubsetRule
from discrim.core.sparse.tuning import Selection
from discrim.models.fitted_model import ModelFit
from discrim.models.gaussian_fit import GaussianFit
from discrim.preprocessing.preprocessor import Preprocessor


@dataclass(frozen=True, eq=False)
class SparseFit(ModelFit):
    subset_rule: ColumnSubsetRule
    subset_fit: GaussianFit  # Of the selected columns. It holds their moments, the typicality and the held-out record.
    feature_names: Array | None
    penalty: float
    tuning: TuningCurve | None
    selection_frequency: dict[Any, float]  # By name or else index, for each column of this fit or of a tuning fold.
    is_projection: bool  # Whether the rule is on the lasso's projections. Otherwise it is that of `subset_fit`.
    owns_preprocessor_selection: bool = False  # Whether the preprocessor's `selected` comes from this fit alone.

    @classmethod
    def from_selection(
        cls, rows: FeatureMatrix, selection: Selection, fit: GaussianFit, is_projection: bool
    ) -> SparseFit:
        """`fit` is of the selected columns of `rows`."""
        rule = build_linear_rule(fit.parameters)
        if is_projection:
            rule = LinearRule(fit.parameters.means, fit.class_weights, selection.whitener)
        fold_columns = [result.columns for result in selection.folds]
        columns, counts = np.unique_counts(np.concatenate([selection.columns, *fold_columns]))
        frequencies = (counts - np.isin(columns, selection.columns)) / max(len(fold_columns), 1)
        labels = columns if rows.names is None else rows.names[columns]
        frequency = dict(zip(labels.tolist(), frequencies.tolist(), strict=True))
        subset_rule = ColumnSubsetRule(rule, selection.columns, rows.shape[1])
        return cls(subset_rule, fit, rows.names, selection.penalty, selection.tuning, frequency, is_projection)

    def narrow_preprocessor(self, preprocessor: Preprocessor) -> Preprocessor:
        """Return `preprocessor` with only the selected columns as its outputs."""
        return replace(preprocessor, selected=tuple(preprocessor.output_indices[self.subset_rule.columns].tolist()))

    def drop_unused_columns(self, preprocessor: Preprocessor) -> tuple[SparseFit, Preprocessor]:
        """Return an equivalent fit whose input is the selected columns, and the preprocessor that provides them."""
        count, narrowed = len(self.subset_rule.columns), self.narrow_preprocessor(preprocessor)
        fit = replace(
            self,
            subset_rule=ColumnSubsetRule(self.subset_rule.rule, np.arange(count), count),
            feature_names=narrowed.output_names,
            owns_preprocessor_selection=self.owns_preprocessor_selection or preprocessor.selected is None,
        )
        return fit, narrowed

    def get_uncalibrated_rule(self) -> ColumnSubsetRule:
        return self.subset_rule

    def get_held_out_record(self) -> HeldOutRecord:
        return self.subset_fit.get_held_out_record()

    def replace_held_out_record(self, record: HeldOutRecord) -> Self:
        return replace(self, subset_fit=replace(self.subset_fit, measured_record=record))

    def get_column_statistics(self) -> tuple[FloatArray, FloatArray, FloatArray]:
        """The other columns are reported as constant, which is how the estimator reads them."""
        moments, expand_columns = self._moments, self.subset_rule.expand_columns
        between_norms = compute_column_norms(
            moments.centered_means * np.sqrt(moments.counts / moments.counts.sum())[:, None]
        )
        deviations = np.hypot(moments.pooled_covariance.column_norms, between_norms)
        return (
            expand_columns(moments.finite_means),
            expand_columns(deviations),
            moments.weight_statistics.effective_counts,
        )

    def get_incomplete_row_scorer(self) -> ColumnSubsetScorer:
        return self._incomplete_row_scorer

    def compute_incomplete_typicality(self, block: FloatArray) -> FloatArray:
        return self.subset_fit.compute_incomplete_typicality(self.subset_rule.select_columns(block))

    def remove_training_rows(self) -> tuple[Self, bool]:
        subset_fit, holds_rows = self.subset_fit.remove_training_rows()
        return replace(self, subset_fit=subset_fit), holds_rows

    def compute_typicality(self, rows: FeatureMatrix, codes: IndexArray | None = None) -> Any:
        return self.subset_fit.compute_typicality(rows.select_columns(self.subset_rule.columns), codes)

    def build_canonical_projection(self, axis_count: int | None) -> Callable[[FloatArray], FloatArray]:
        return self.canonical_axes.build_projection(axis_count)

    @property
    def hyperparameters(self) -> GaussianHyperparameters:
        return self.subset_fit.hyperparameters

    @property
    def classes(self) -> Array:
        return self.subset_fit.classes

    @property
    def class_weights(self) -> FloatArray:
        return self.subset_fit.class_weights

    @property
    def n_features(self) -> int:
        return self.subset_rule.n_features

    @property
    def shrinkage(self) -> float:
        return 0.0

    @property
    def findings(self) -> tuple[Finding, ...]:
        return ()

    @cached_property
    def rule(self) -> Rule:
        if (inverse_temperature := self.get_held_out_record().inverse_temperature) == 1:
            return self.subset_rule
        return CalibratedRule(self.subset_rule, inverse_temperature, self.class_weights)

    @cached_property
    def canonical_axes(self) -> CanonicalAxes:
        """The axes in all input columns, with zero coefficients outside the selection."""
        rule, moments = self.subset_rule, self._moments
        axes = compute_canonical_axes(rule.rule, moments.counts / moments.weight_statistics.pooled_dof)
        return replace(axes, scalings=rule.expand_columns(axes.scalings.T).T, center=rule.center)

    @property
    def _moments(self) -> ClassMoments:
        assert self.subset_fit.moments is not None
        return self.subset_fit.moments

    @cached_property
    def _incomplete_row_scorer(self) -> ColumnSubsetScorer:
        fit, (scale, offsets) = self.subset_fit, get_calibration(self.rule, len(self.classes))
        if self.is_projection:
            scorer = build_projection_scorer(self.subset_rule.rule, fit.parameters)
        else:
            scorer = fit.get_incomplete_row_scorer()
        return ColumnSubsetScorer(self.subset_rule, scorer, -offsets / scale)
