"""Predictions for test rows from models that were fitted without them."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from discrim.core.data.conversion import as_feature_matrix
from discrim.core.data.feature_matrix import FeatureMatrix, IncompleteMatrix
from discrim.core.data.folds import FoldPartition
from discrim.core.data.labeled_data import LabeledData
from discrim.core.missing.rules import MarginalRule
from discrim.core.moments.class_moments import ClassMoments, merge_moments
from discrim.core.moments.fold_moments import map_folds
from discrim.core.rules import scoring
from discrim.core.rules.decision import Decision
from discrim.core.rules.held_out_source import TrainingRows
from discrim.core.rules.scoring import Rule
from discrim.core.runtime.arrays import FloatArray, IndexArray
from discrim.core.runtime.backend import copy_to_host
from discrim.core.runtime.errors import InputError, InputTypeError, NonFiniteError
from discrim.core.runtime.findings import format_label
from discrim.core.runtime.progress import track_progress
from discrim.models.access import fit_data
from discrim.models.base import Discriminant
from discrim.models.fitted_model import ModelFit
from discrim.models.gaussian_fit import GaussianFit
from discrim.models.registry import find_model_spec
from discrim.validation.assessment import OutOfFoldPredictions
from discrim.validation.refit import build_fold_rule, get_final_step, refit_and_score, select_table_rows
from discrim.validation.task import CrossValidationTask

type FoldScores = tuple[FloatArray, IndexArray]  # (m, k) log posteriors, and the predicted class codes


def predict_partitions(
    task: CrossValidationTask, partitions: Sequence[FoldPartition], keep_priors: bool = False
) -> OutOfFoldPredictions:
    """With `keep_priors`, every fold uses the priors of all the rows, and not its own class proportions."""
    test_sets = [*partition.test_sets for partition in partitions]
    rows = np.concatenate(test_sets)
    if not (task.decision.priors[task.data.codes[rows]] * task.data.get_row_weights(rows)).any():
        raise InputError("The folds of cv test no row that counts: each has no weight or no prior.")
    return concatenate_scores(test_sets, score_folds(task, partitions, keep_priors))


def concatenate_scores(test_sets: Sequence[IndexArray], scores: list[FoldScores]) -> OutOfFoldPredictions:
    log_proba, predicted_codes = map(np.concatenate, zip(*scores, strict=True))
    return OutOfFoldPredictions(np.concatenate(test_sets), log_proba, predicted_codes)


def score_folds(
    task: CrossValidationTask,
    partitions: Sequence[FoldPartition],
    keep_priors: bool,
    retained_weights: FloatArray | None = None,
) -> list[FoldScores]:
    """`retained_weights` is the part of each test row's frequency weight that stays in the training set."""
    data, hyperparameters = task.data, task.moment_hyperparameters
    if (
        hyperparameters
        and retained_weights is not None
        and data.count_distinct_rows(2 * (data.rows.shape[1] + len(data.classes))) is not None
    ):
        hyperparameters = None  # Adding a row back would count it as distinct, which matters among few rows.

    def score_from_moments(partition: FoldPartition, moments: ClassMoments, test_rows: IndexArray) -> FoldScores:
        assert hyperparameters is not None
        if retained_weights is not None and retained_weights[test_rows].any():
            retained = replace(data.select_rows(test_rows), weights=retained_weights[test_rows])
            moments = merge_moments([moments, ClassMoments.from_labeled_data(retained, moments.by_class)])
        advance(1)
        decision = _build_decision(task, moments.weight_statistics.total_weights, keep_priors)
        if np.count_nonzero(decision.priors) == 1:
            return _score_single_class(decision, len(test_rows))
        fit = GaussianFit.from_moments(hyperparameters, moments)
        if fit.is_calibrated and task.needs_calibration:
            weights, training_rows = np.zeros(len(data)), partition.get_training_rows(test_rows, len(data))
            np.add.at(weights, training_rows, data.get_row_weights(training_rows))
            weights[test_rows] += 0 if retained_weights is None else retained_weights[test_rows]
            fit = replace(fit, held_out_source=TrainingRows(replace(data, weights=weights), task.groups))
        return score_fit(fit, data.rows.select_native_rows(test_rows), test_rows, decision)

    def score_fit(fit: ModelFit, test: FeatureMatrix, test_rows: IndexArray, decision: Decision) -> FoldScores:
        if not task.needs_calibration:
            rule = fit.get_uncalibrated_rule()
        else:
            rule = build_fold_rule(fit, task.class_weights) if needs_recentering(test_rows) else fit.rule
        if task.needs_em:
            rule, test = MarginalRule(rule, fit.get_incomplete_row_scorer()), IncompleteMatrix.from_matrix(test)
        return score_rows(rule, test, decision)

    def needs_recentering(test_rows: IndexArray) -> bool:
        """Return whether the priors are fixed while the fold is not stratified. See `build_fold_rule`."""
        if keep_priors or not task.decision.has_specified_priors:
            return keep_priors
        return task.groups is not None or len(np.unique(data.codes[test_rows])) < len(data.classes)

    def score_by_refitting(training_rows: IndexArray, test_rows: IndexArray) -> FoldScores:
        weights = data.weights
        if weights is not None and retained_weights is not None and retained_weights[test_rows].any():
            training_rows, weights = np.arange(len(data)), weights.copy()
            weights[test_rows] = retained_weights[test_rows]
        training = replace(data, weights=weights).select_rows(training_rows)
        decision = _build_decision(task, training.sum_class_weights(), keep_priors)
        groups = None if task.groups is None else task.groups[training_rows]
        advance(1)
        if np.count_nonzero(decision.priors) == 1:
            return _score_single_class(decision, len(test_rows))
        if not find_model_spec(task.model):
            X_train, X_test = select_table_rows(task.X, training_rows), select_table_rows(task.X, test_rows)
            class_weights = task.class_weights if needs_recentering(test_rows) else None
            return refit_and_score(task.model, X_train, training, groups, X_test, decision, class_weights)
        test = data.rows.select_rows(test_rows)
        if task.preprocessor is not None:
            preprocessor, training = task.preprocessor.refit(training)
            test = preprocessor.transform(test)
        return score_fit(fit_data(task.model, training, groups), test, test_rows, decision)

    with track_progress("Cross-validating", sum(len(partition.test_sets) for partition in partitions)) as advance:
        try:
            if hyperparameters is not None:
                by_class = hyperparameters.needs_class_scatters
                return [*map_folds(data, [part], by_class, partial(score_from_moments, part)) for part in partitions]
            folds = ((partition, rows) for partition in partitions for rows in partition.test_sets)
            return [score_by_refitting(partition.get_training_rows(rows, len(data)), rows) for partition, rows in folds]
        except ValueError as error:
            # scikit-learn has no exception class for NaN. Either way, name the row by its index in all of X.
            if isinstance(error, NonFiniteError) or "Input X contains" in str(error):
                with suppress(InputTypeError):  # A pipeline may take text.
                    as_feature_matrix(task.X).require_finite()
            raise


def score_rows(rule: Rule, rows: FeatureMatrix, decision: Decision) -> FoldScores:
    log_proba = copy_to_host(scoring.compute_log_probabilities(rule, rows, decision.log_priors))
    return log_proba, decision.choose_classes(log_proba.T)


def build_fold_decision(decision: Decision, class_weights: FloatArray, keep_priors: bool = False) -> Decision:
    """Adapt the `decision` of all the rows to a training set with these `class_weights`."""
    priors = decision.priors * (class_weights > 0) if keep_priors or decision.has_specified_priors else class_weights
    if not priors.any():
        raise InputError("A fold has no training rows of any class with a positive prior.")
    return Decision(priors / priors.sum(), decision.specified_costs)


def require_class_spread(data: LabeledData, class_weights: FloatArray, decision: Decision) -> None:
    """Raise InputError if a fold with these training `class_weights` has one row of each class."""
    if data.weights is None and class_weights.max() == 1 < np.count_nonzero(decision.priors):
        smallest_class = format_label(data.classes[data.sum_class_weights().argmin()])
        raise InputError(
            f"A fold trains on one row of each class, which gives no covariance. "
            f"Add rows, first to class {smallest_class}."
        )


def _build_decision(task: CrossValidationTask, class_weights: FloatArray, keep_priors: bool) -> Decision:
    decision = build_fold_decision(task.decision, class_weights, keep_priors)
    if isinstance(get_final_step(task.model), Discriminant):
        require_class_spread(task.data, class_weights, decision)
    return decision


def _score_single_class(decision: Decision, row_count: int) -> FoldScores:
    return np.tile(decision.log_priors, (row_count, 1)), np.full(row_count, decision.priors.argmax())
