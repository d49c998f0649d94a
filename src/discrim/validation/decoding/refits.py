"""Cross-validated scores at one time point, by refitting any classifier on the host."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import clone
lazy from scipy.stats import rankdata

from discrim.core.batched.metrics import HeldOutLabels, count_classes
from discrim.core.batched.patterns import compute_patterns, standardize_log_odds
from discrim.core.data.labeled_data import LabeledData
from discrim.core.runtime.arrays import EPS, Array, FloatArray, IndexArray, divide_or_zero
from discrim.core.runtime.backend import copy_to_host
from discrim.core.runtime.errors import InputError
from discrim.models.base import Discriminant
from discrim.validation.assessment import rank_probabilities
from discrim.validation.decoding.task import DecodingTask, Fold
from discrim.validation.fold_prediction import build_fold_decision
from discrim.validation.refit import get_final_step, refit_and_score

MIN_LOG_PROBA = np.log(EPS)  # The floor in the patterns of a model whose probabilities round to 0.


def compute_fold_weights(task: DecodingTask, folds: list[Fold], labelings: IndexArray) -> FloatArray:
    """Return (folds, m) weights for the mean over folds. A fold that tests one class has no AUC, and no weight."""
    weights = np.ones((len(folds), len(labelings)))
    if task.scoring == "roc_auc":
        for index, (_, rows) in enumerate(folds):
            weights[index] = np.count_nonzero(count_classes(labelings[:, rows], task.class_count), axis=1) > 1
    return weights * divide_or_zero(1.0, weights.sum(axis=0))


@dataclass(frozen=True, slots=True, eq=False)
class Refitter:
    task: DecodingTask
    values: Array  # (epochs, channels, times) on the host, in the input's dtype
    folds: list[Fold]

    @classmethod
    def from_task(cls, task: DecodingTask, folds: list[Fold]) -> Refitter:
        return cls(task, copy_to_host(task.epochs.values), folds)

    def score_time(self, time: int, codes: IndexArray, with_pattern: bool = False) -> tuple[FloatArray, FloatArray]:
        """Return the (test times,) scores of the classifiers trained at `time`, and their (channels,) pattern."""
        task, k, rows_at_time = self.task, self.task.class_count, np.ascontiguousarray(self.values[:, :, time])
        (n, p), scores = rows_at_time.shape, np.zeros(self.task.test_time_count)
        log_odds = np.zeros((1, k - 1, n))
        for (rows, test_rows), weight in zip(
            self.folds, compute_fold_weights(task, self.folds, codes[None]), strict=True
        ):
            test = (
                self.values[test_rows].transpose(2, 0, 1).reshape(-1, p) if task.generalize else rows_at_time[test_rows]
            )
            inputs = np.vstack([test, rows_at_time]) if with_pattern else test
            class_scores, predicted_codes, is_log_proba = self._predict_rows(rows_at_time[rows], rows, codes, inputs)
            labels = HeldOutLabels.from_scoring(test, codes[test_rows][None], k, task.scoring, weight)
            shape, tested = (1, len(scores), len(test_rows)), class_scores[: len(test)]
            if labels.is_auc:
                ranks = [
                    rank_probabilities(tested, code) if is_log_proba else rankdata(tested[:, code])
                    for code in labels.ranked_codes
                ]
                scores += labels.evaluate_rankings([ranking.reshape(shape) for ranking in ranks])[0]
            else:
                scores += labels.evaluate_predictions(predicted_codes[: len(test)].reshape(shape))[0]
            if with_pattern:
                finite_scores = class_scores[len(test) :].T
                if np.isneginf(finite_scores).any():
                    finite_scores = np.maximum(finite_scores, MIN_LOG_PROBA)
                log_odds += standardize_log_odds((finite_scores[1:] - finite_scores[0])[None])
        if not with_pattern:
            return scores, np.zeros(p)
        return scores, compute_patterns(_center_columns(rows_at_time)[None], log_odds, np.eye(k)[codes])[0]

    def _predict_rows(
        self, X_train: Array, rows: IndexArray, codes: IndexArray, X_test: Array
    ) -> tuple[FloatArray, IndexArray, bool]:
        """Return (m, k) class scores, the predicted codes, and whether the scores are log probabilities."""
        validation, k = self.task.validation, self.task.class_count
        training = LabeledData.from_labels(validation.data.classes, codes[rows], None)
        decision = build_fold_decision(validation.decision, training.sum_class_weights())
        if np.count_nonzero(decision.priors) == 1:
            return np.tile(decision.log_priors, (len(X_test), 1)), np.full(len(X_test), decision.priors.argmax()), True
        if self.task.scoring == "roc_auc" and self._uses_decision_function():
            scores = _compute_decision_values(validation.model, X_train, training, X_test)
            return scores, scores.argmax(axis=1), False
        groups = None if validation.groups is None else validation.groups[rows]
        log_proba, predicted_codes = refit_and_score(validation.model, X_train, training, groups, X_test, decision)
        if not np.isnan(log_proba).any():
            return log_proba, predicted_codes, True
        if self.task.scoring == "roc_auc":
            raise InputError("model must have a predict_proba or decision_function method for scoring='roc_auc'.")
        return np.eye(k)[predicted_codes], predicted_codes, False

    def _uses_decision_function(self) -> bool:
        """Decision values order the rows whose probabilities round to 1. Only `refit_and_score` routes groups."""
        model, groups = self.task.validation.model, self.task.validation.groups
        if isinstance(get_final_step(model), Discriminant) or not hasattr(model, "decision_function"):
            return False
        return not hasattr(model, "predict_proba") or (self.task.class_count == 2 and groups is None)


def _compute_decision_values(model: Any, X_train: Array, training: LabeledData, X_test: Array) -> FloatArray:
    """Return (m, k) values of a refitted `model`, which are -inf for a class without training rows."""
    values = clone(model).fit(X_train, training.classes[training.codes]).decision_function(X_test)
    scores = np.full((len(X_test), len(training.classes)), -np.inf)
    scores[:, np.unique(training.codes)] = np.column_stack([-values, values]) if values.ndim == 1 else values
    return scores


def _center_columns(rows: Array) -> FloatArray:
    """Return `rows` minus their column means, with 0 for a missing value."""
    is_finite = np.isfinite(rows)
    values = np.where(is_finite, rows, 0).astype(np.float64)
    means = divide_or_zero(values.sum(axis=0), is_finite.sum(axis=0).astype(np.float64))
    return np.asarray(np.where(is_finite, np.subtract(values, means), 0.0))
