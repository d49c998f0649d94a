"""Classification results of the classical linear rule, on its training rows and by leave-one-out."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from discrim.core.covariance.estimability import is_estimable
from discrim.core.covariance.estimation import estimate_parameters
from discrim.core.covariance.parameters import GaussianHyperparameters, GaussianParameters
from discrim.core.data.labeled_data import LabeledData
from discrim.core.moments.class_moments import ClassMoments
from discrim.core.rules.construction import build_linear_rule
from discrim.core.rules.decision import Decision
from discrim.core.rules.leave_one_out import compute_removed_weights, score_leave_one_out
from discrim.core.rules.linear import LinearRule
from discrim.core.rules.scoring import predict_classes
from discrim.core.runtime.arrays import FloatArray, IndexArray

CLASSICAL_HYPERPARAMETERS = GaussianHyperparameters(shrinkage=0.0)
MAX_DOWNDATE_WORK, MAX_REFIT_WORK = 1e11, 2e10  # Multiply-adds.
REFIT_OVERHEAD_WORK = 2e7


@dataclass(frozen=True, slots=True, eq=False)
class ClassificationResults:
    confusion: FloatArray  # (k, k) counts by [actual][predicted]
    percent_correct: float
    kappa: float
    proportional_chance: float  # The percent correct of random guesses in the class proportions.

    @classmethod
    def from_predictions(cls, data: LabeledData, predictions: IndexArray) -> Self:
        """Frequency weights count as rows, and sampling weights are scaled to sum to the effective sample size."""
        k, weights = len(data.classes), data.get_row_weights()
        confusion = np.bincount(data.codes * np.intp(k) + predictions, weights, k * k).reshape(k, k)
        confusion = confusion * data.compute_weight_statistics().observations_per_weight
        total = confusion.sum()
        actual, predicted = confusion.sum(axis=1) / total, confusion.sum(axis=0) / total
        accuracy, chance_agreement = float(confusion.trace() / total), float(actual @ predicted)
        kappa = (accuracy - chance_agreement) / (1 - chance_agreement) if chance_agreement < 1 else np.nan
        return cls(confusion, 100 * accuracy, kappa, 100 * float(actual @ actual))

    @property
    def row_percentages(self) -> FloatArray:
        totals = self.confusion.sum(axis=1, keepdims=True)
        return np.asarray(100 * self.confusion / np.where(totals > 0, totals, np.nan))


def predict_each_row_held_out(
    data: LabeledData, moments: ClassMoments, parameters: GaussianParameters, decision: Decision
) -> IndexArray | None:
    """Return leave-one-out class indices under fixed priors, or None if the refits are undefined or too costly."""
    (n, p), k, statistics = data.rows.shape, len(data.classes), moments.weight_statistics
    if (k * p) ** 2 > MAX_DOWNDATE_WORK:
        return None
    predictions = np.empty(n, np.intp)
    pending = score_leave_one_out(parameters, moments, data, decision, np.empty((n, k)), predictions)
    # Removing the only observation of a class leaves the pooled covariance as it is.
    is_singleton = (statistics.total_weights[data.codes[pending]] == 1) & (statistics.fractional_row_count == 0)
    if (~is_singleton).sum() * ((n + p) * p * (p + 50) + REFIT_OVERHEAD_WORK) > MAX_REFIT_WORK:
        return None
    full_rule, removed_weights = build_linear_rule(parameters), compute_removed_weights(data, statistics)
    for row, keeps_rule in zip(pending.tolist(), is_singleton, strict=True):
        rule, is_present = full_rule, np.arange(k) != data.codes[row]
        if not keeps_rule:
            weights = data.get_row_weights() - removed_weights * (np.arange(n) == row)
            retained = ClassMoments.from_labeled_data(replace(data, weights=weights), by_class=False)
            if not is_estimable(retained):
                return None
            rule = build_linear_rule(estimate_parameters(retained, CLASSICAL_HYPERPARAMETERS))
            is_present = retained.counts > 0
        predictions[row] = _predict_row(rule, data, row, decision, decision.priors * is_present)
    return predictions


def _predict_row(rule: LinearRule, data: LabeledData, row: int, decision: Decision, priors: FloatArray) -> int:
    decision = replace(decision, priors=priors / priors.sum()) if priors.any() else decision
    return int(predict_classes(rule, data.rows.select_rows(np.array([row])), decision, np.arange(len(priors)))[0])
