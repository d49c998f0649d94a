"""Cross-validation on folds whose preprocessing and moments all the compared models share."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field

import numpy as np
from scipy.special import log_softmax

from discrim.analysis.comparison.work_plan import WorkPlan, limit_rows
from discrim.analysis.validation_scheme import ValidationScheme
from discrim.core.data.fold_set import Fold, FoldSet
from discrim.core.data.folds import FoldPartition
from discrim.core.data.labeled_data import LabeledData
from discrim.core.rules.calibration import compute_offsets
from discrim.core.rules.decision import Decision
from discrim.core.runtime.arrays import FloatArray, IndexArray
from discrim.models.access import fit_folds
from discrim.models.base import Discriminant
from discrim.models.fitted_model import ModelFit
from discrim.models.fold_fits import FoldFits, build_fold_record
from discrim.preprocessing.preprocessor import Preprocessor
from discrim.validation.assessment import Assessment
from discrim.validation.fold_prediction import build_fold_decision, concatenate_scores, require_class_spread


@dataclass(frozen=True, slots=True, eq=False)
class SharedFolds:
    fold_set: FoldSet
    decision: Decision  # For all the rows.
    fold_decisions: list[tuple[IndexArray, FloatArray, Decision]]  # Test rows, training class weights and decision.
    keeps_priors: bool  # Whether every fold uses the priors of all the rows, and not its own class proportions.
    preprocessor: Preprocessor  # Fitted to all the rows.
    results: dict[Hashable, tuple[Assessment, Callable[[], ModelFit] | None]] = field(default_factory=dict)

    @classmethod
    def from_scheme(
        cls, data: LabeledData, scheme: ValidationScheme, preprocessor: Preprocessor, decision: Decision, plan: WorkPlan
    ) -> SharedFolds:
        # A block's class proportions are negatively correlated with those of its training rows.
        partitions, keeps_priors = scheme.build_partitions(data, plan.fold_count), scheme.scheme == "blocked"
        if len(data) > plan.scored_row_count:
            partitions = _thin_test_sets(partitions, limit_rows(data, plan.scored_row_count), len(data))
        fitted, preprocessed = preprocessor.refit(data)
        source, learn_transform = preprocessed, None
        if preprocessor.learns_transforms or preprocessor.selected is not None:
            source, learn_transform = data, lambda training: preprocessor.refit(training)[0].transform
        folds, decisions, weights = [], [], data.get_row_weights()
        for partition in partitions:
            for test_rows in partition.test_sets:
                rows = partition.get_training_rows(test_rows, len(data))
                class_weights = np.bincount(data.codes[rows], weights[rows], len(data.classes)).astype(np.float64)
                fold_decision = build_fold_decision(decision, class_weights, keeps_priors)
                require_class_spread(data, class_weights, fold_decision)
                decisions.append((test_rows, class_weights, fold_decision))
                if np.count_nonzero(fold_decision.priors) > 1:
                    groups = None if scheme.units is None else scheme.units[rows]
                    folds.append(Fold(source, rows, test_rows, groups, learn_transform))
        fold_set = FoldSet(preprocessed, scheme.units, partitions, folds, preprocessor.selected is not None)
        return cls(fold_set, decision, decisions, keeps_priors or decision.has_specified_priors, fitted)

    def assess_model(self, model: Discriminant) -> tuple[Assessment, Callable[[], ModelFit] | None]:
        """Also return the model's shortcut to a fit of all the rows.

        Calibration has one parameter, which is fitted once, to the held-out scores of all the folds.
        """
        folds, all_weights = self.fold_set, self.fold_set.data.sum_class_weights()
        fits = fit_folds(model, folds) if folds.folds else FoldFits([])
        record = build_fold_record(folds, fits.log_likelihoods, True) if fits.needs_calibration else None
        scale, log_likelihoods, scores = record.inverse_temperature if record else 1.0, iter(fits.log_likelihoods), []
        for test_rows, class_weights, decision in self.fold_decisions:
            log_posteriors = np.tile(decision.log_priors[:, None], len(test_rows))
            if np.count_nonzero(decision.priors) > 1:
                # Calibration divides by the training proportions, which would favor the classes that a fold holds out.
                offsets = compute_offsets(scale, all_weights if self.keeps_priors else class_weights)
                log_posteriors = log_softmax(log_posteriors + scale * next(log_likelihoods) + offsets[:, None], axis=0)
            scores.append((log_posteriors.T, decision.choose_classes(log_posteriors)))
        predictions = concatenate_scores([entry[0] for entry in self.fold_decisions], scores)
        return Assessment(folds.data, folds.groups, self.decision, predictions), fits.fit_all_rows


def _thin_test_sets(partitions: list[FoldPartition], scored_rows: IndexArray, row_count: int) -> list[FoldPartition]:
    """Return the same training sets, which are tested only on `scored_rows`."""
    return [
        FoldPartition([rows], partition.get_training_rows(test_rows, row_count))
        for partition in partitions
        for test_rows in partition.test_sets
        if len(rows := np.intersect1d(test_rows, scored_rows))
    ]
