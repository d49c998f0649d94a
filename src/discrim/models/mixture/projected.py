"""Estimation for many columns or few rows.

EM runs on a projection, and each row joins its most probable subclass. The Gaussian rules then treat the
subclasses as classes, in all the columns and with their default regularization.
"""

from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from discrim.core.covariance.estimation import estimate_parameters
from discrim.core.covariance.parameters import GaussianHyperparameters, GaussianParameters
from discrim.core.covariance.taper import CLASS_DOF_PER_COLUMN
from discrim.core.covariance.training_row_removal import holds_sparse_rows, remove_rows
from discrim.core.data.labeled_data import LabeledData
from discrim.core.linalg.whitening import LowRankWhitener
from discrim.core.mixture.coordinates import Coordinates
from discrim.core.mixture.em import MixtureBatch, TrainingBatch
from discrim.core.mixture.evaluation import FoldEvaluator, compute_mean_loss
from discrim.core.mixture.parameters import DependentColumns, MixtureParameters
from discrim.core.mixture.passes import assign_subclasses, select_member
from discrim.core.mixture.sampling import sort_rows
from discrim.core.mixture.search import MixtureSearch, SearchSpace
from discrim.core.moments.class_moments import ClassMoments, merge_moments
from discrim.core.rules.held_out_scores import HeldOutScores
from discrim.core.rules.held_out_simulation import simulate_scores
from discrim.core.rules.held_out_source import HeldOutSource, TrainingRows, measure_scores
from discrim.core.rules.scoring import Rule
from discrim.core.runtime.arrays import IndexArray
from discrim.models.mixture.training import MIN_CLASS_ROWS, MixtureEstimate, TrainingInput, select_groups

MAX_SAMPLED_VALUES, MIN_SAMPLED_ROWS = 2**23, 100
MIN_LOSS_REDUCTION = 0.05  # The fraction of the loss that a more complex finalist must save.

type SubclassModel = tuple[Coordinates, MixtureBatch]  # Assigns rows to subclasses.


@dataclass(frozen=True, eq=False)
class SubclassFit:
    """A Gaussian rule whose classes are the subclasses."""

    model: SubclassModel | None  # None if each class is one subclass.
    moments: ClassMoments
    source: HeldOutSource
    rank: int | None

    @property
    def component_classes(self) -> IndexArray:
        return np.arange(len(self.moments.classes)) if self.model is None else self.model[1].component_classes

    @cached_property
    def gaussian(self) -> GaussianParameters:
        return self._estimate_gaussians(self.moments)

    @cached_property
    def scores(self) -> HeldOutScores:
        def fit_fold(moments: ClassMoments) -> tuple[Rule, Rule]:
            parameters = self._build_parameters(self._estimate_gaussians(moments), moments)
            return parameters.rule.component_rule, parameters.full_rank_rule.component_rule

        scores = measure_scores(self.gaussian, self.moments, self.source, fit_fold, self.rank is None)
        scores = scores or simulate_scores(self.gaussian, self.moments)
        rule, codes = self.parameters.full_rank_rule, scores.codes
        distances = scores.distances[codes % len(scores.distances), np.arange(len(codes))]
        return scores._replace(
            codes=self.component_classes[codes],
            log_likelihoods=rule.sum_subclasses(scores.log_likelihoods),
            distances=distances[None] * (1 + 1 / self.moments.weight_statistics.effective_counts[codes]),
        )

    def compute_loss(self) -> float:
        return compute_mean_loss(self.scores, np.bincount(self.component_classes, self.moments.counts))

    def build_estimate(self, training: TrainingInput, search: MixtureSearch | None) -> MixtureEstimate:
        parameters, row_counts = self.parameters, self.moments.weight_statistics.row_counts
        whiteners = parameters.shared_whitener, *parameters.whiteners
        holds_rows = any(isinstance(whitener, LowRankWhitener) for whitener in whiteners)
        if holds_rows and self.gaussian.has_shared_covariance and not holds_sparse_rows(self.gaussian):
            whitener = remove_rows(self.gaussian, self.moments)[0].covariances[0].whitener
            parameters, holds_rows = replace(parameters, shared_whitener=whitener), False
        holds_rows |= parameters.reveals_rows(row_counts)
        return MixtureEstimate(training, parameters, self.scores, self.gaussian.shrinkage, holds_rows, search)

    @cached_property
    def parameters(self) -> MixtureParameters:
        return self._build_parameters(self.gaussian, self.moments)

    def _estimate_gaussians(self, moments: ClassMoments) -> GaussianParameters:
        return estimate_parameters(moments, GaussianHyperparameters(pooling=float(not self.moments.by_class)))

    def _build_parameters(self, gaussian: GaussianParameters, moments: ClassMoments) -> MixtureParameters:
        shared, whiteners = gaussian, tuple(covariance.whitener for covariance in gaussian.covariances)
        if not gaussian.has_shared_covariance:
            shared = estimate_parameters(moments, GaussianHyperparameters())
        return MixtureParameters(
            self.component_classes,
            moments.counts,
            gaussian.means,
            shared.covariances[0].whitener,
            () if gaussian.has_shared_covariance else whiteners,
            gaussian.separators,
            self.rank,
            DependentColumns.from_parameters(shared),
        )


def estimate_by_projection(training: TrainingInput, space: SearchSpace) -> MixtureEstimate:
    moments, counts, forms = training.moments, space.subclass_counts, space.covariance_forms
    if moments.counts.max() <= CLASS_DOF_PER_COLUMN * moments.n_features:
        forms = forms[:1]  # No class has the rows for a covariance of its own.
    space, search, model = replace(space, covariance_forms=forms, tunes_rank=False), None, None
    if (counts is None or counts.max() > 1) and len(training.independent_columns):
        max_rows = max(
            MAX_SAMPLED_VALUES // moments.n_features, MIN_SAMPLED_ROWS, MIN_CLASS_ROWS * len(moments.classes)
        )
        sample = training.draw_sample(min(training.max_search_rows, max_rows))
        coordinates = Coordinates.from_projection(training.data, sample, moments, training.independent_columns)
        evaluator = FoldEvaluator.from_batch(TrainingBatch.from_sample(training.data, sample, coordinates))
        if len(evaluator.rows) and (selected := (search := MixtureSearch(space, evaluator)).run()).has_subclasses:
            model = coordinates, select_member(selected.mixtures)
    return _choose_finalist(training, space, model).build_estimate(training, search)


def refit_by_projection(
    training: TrainingInput, data: LabeledData, space: SearchSpace, model: SubclassModel | None
) -> MixtureParameters:
    """Return the parameters for `data`: the rows of `training`, which `model` assigns, in other columns or the same."""
    fit = _choose_finalist(training, space, model)
    if data is not training.data:
        data = replace(_relabel_rows(fit.model, training.data), rows=data.rows)
        fit = replace(fit, moments=ClassMoments.from_labeled_data(data, fit.moments.by_class))
    return fit.parameters


def _choose_finalist(training: TrainingInput, space: SearchSpace, model: SubclassModel | None) -> SubclassFit:
    """Compare the subclasses of `model` with undivided classes, in all the columns."""
    forms = space.covariance_forms if space.subclass_counts is None or model is None else ()
    finalists = [_fit_subclasses(training, space.rank, form == "pooled", None) for form in forms]
    if model is not None:
        finalists.append(_fit_subclasses(training, space.rank, model[1].is_pooled, model))
    best = finalists[0]
    for finalist in finalists[1:]:
        if finalist.compute_loss() < (1 - MIN_LOSS_REDUCTION) * best.compute_loss() - 1e-6:
            best = finalist
    return best


def _fit_subclasses(
    training: TrainingInput, rank: int | None, is_pooled: bool, model: SubclassModel | None
) -> SubclassFit:
    source = training.held_out_sample or TrainingRows(training.data, training.groups)
    if training.chunks is None and (training.groups is not None or rank is not None):
        # These are held out in folds, which follow the row order.
        rows = sort_rows(training.data, training.moments, training.independent_columns)[0]
        source = TrainingRows(training.data.select_rows(rows), select_groups(training.groups, rows))
    source = replace(source, data=_relabel_rows(model, source.data.with_classes(training.data.classes)))
    if model is None and is_pooled:
        moments = training.moments
    elif training.chunks is None:
        moments = ClassMoments.from_labeled_data(source.data, not is_pooled)
    else:
        moments = training.reduce(partial(_summarize_subclasses, model, not is_pooled), merge_moments)
    return SubclassFit(model, moments, source, rank)


def _relabel_rows(model: SubclassModel | None, data: LabeledData) -> LabeledData:
    if model is None:
        return data
    return replace(data, classes=np.arange(len(model[1].component_classes)), codes=assign_subclasses(data, *model))


def _summarize_subclasses(model: SubclassModel | None, by_class: bool, data: LabeledData) -> ClassMoments:
    return ClassMoments.from_labeled_data(_relabel_rows(model, data), by_class)
