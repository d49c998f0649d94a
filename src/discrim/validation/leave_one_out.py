"""Leave-one-out predictions: in closed form where one exists, and otherwise by refitting."""

import time
from collections.abc import Sequence

import numpy as np

from discrim.core.covariance.parameters import GaussianParameters
from discrim.core.data.folds import FoldPartition
from discrim.core.moments.class_moments import ClassMoments
from discrim.core.rules.leave_one_out import (
    compute_removed_weights,
    find_tapered_folds,
    has_closed_form,
    score_leave_one_out,
)
from discrim.core.runtime.arrays import FloatArray, IndexArray
from discrim.core.runtime.errors import InputError
from discrim.models.gaussian_fit import GaussianFit
from discrim.validation.assessment import OutOfFoldPredictions
from discrim.validation.fold_prediction import FoldScores, concatenate_scores, score_folds
from discrim.validation.task import CrossValidationTask

MAX_REFIT_SECONDS = 1800


def find_closed_form(task: CrossValidationTask) -> tuple[GaussianParameters, ClassMoments] | None:
    """Return the estimate from all the rows, if leaving a row out of it is a rank-one update."""
    hyperparameters = task.moment_hyperparameters
    if hyperparameters is None or hyperparameters.shrinkage or hyperparameters.reduced_rank:
        return None
    if hyperparameters.calibration is True:
        return None
    moments = ClassMoments.from_labeled_data(task.data, hyperparameters.needs_class_scatters)
    parameters = GaussianFit.from_moments(hyperparameters, moments).parameters
    if not has_closed_form(parameters, moments):
        return None
    if hyperparameters.is_tapered and find_tapered_folds(parameters, moments, task.data).all():
        return None
    return parameters, moments


def predict_leave_one_out(task: CrossValidationTask, repeat_count: int = 1) -> OutOfFoldPredictions:
    """`repeat_count` is how many such runs the caller intends, for the time estimate."""
    data = task.data
    pending: IndexArray = np.arange(len(data))
    result = OutOfFoldPredictions(pending, np.empty((len(data), len(data.classes))), np.empty(len(data), np.intp))
    if (closed_form := find_closed_form(task)) is not None:
        pending = score_leave_one_out(*closed_form, data, task.decision, result.log_proba, result.predicted_codes)
        if task.moment_hyperparameters is not None and task.moment_hyperparameters.is_tapered:
            pending = np.union1d(pending, np.flatnonzero(find_tapered_folds(*closed_form, data)))
    if len(pending):
        retained_weights = None
        if data.weights is not None:
            retained_weights = data.weights - compute_removed_weights(data, data.compute_weight_statistics())
        refitted = refit_without_each(task, list(pending[:, None]), True, repeat_count, retained_weights)
        result.log_proba[pending], result.predicted_codes[pending] = refitted.log_proba, refitted.predicted_codes
    return result


def refit_without_each(
    task: CrossValidationTask,
    test_sets: Sequence[IndexArray],
    keep_priors: bool,
    repeat_count: int,
    retained_weights: FloatArray | None = None,
) -> OutOfFoldPredictions:
    """Refit without each test set in turn, unless the first few show that it would take too long."""
    scores: list[FoldScores] = []
    # Folds share moments, so it takes more of them to measure the time per fold.
    for batch_size in (1, 2) if task.moment_hyperparameters is None else (2, 16, 256):
        start_time, batch = time.perf_counter(), test_sets[len(scores) : len(scores) + batch_size]
        if len(batch) == 0:
            break
        scores += score_folds(task, [FoldPartition(batch)], keep_priors, retained_weights)
        elapsed_seconds = time.perf_counter() - start_time
        expected_seconds = elapsed_seconds / len(batch) * (len(test_sets) * repeat_count - len(scores))
        if expected_seconds < MAX_REFIT_SECONDS or elapsed_seconds > 2:
            break
    if expected_seconds > MAX_REFIT_SECONDS:
        raise InputError(
            f"cv='loo' has no closed form here, and its {len(test_sets) * repeat_count:,} refits would take about "
            f"{expected_seconds / 3600:,.1f} hours. Pass cv=10, which is nearly as accurate."
        )
    if remaining := test_sets[len(scores) :]:
        scores += score_folds(task, [FoldPartition(remaining)], keep_priors, retained_weights)
    return concatenate_scores(test_sets, scores)
