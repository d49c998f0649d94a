"""Out-of-fold evaluation of a model as a screening test for one class."""

import math
from collections.abc import Hashable
from dataclasses import dataclass, field
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit, logit, logsumexp

from discrim.core.data.labels import find_class_indices
from discrim.core.rules.decision import TIE_TOLERANCE, Decision
from discrim.core.runtime.arrays import Array, BoolArray, FloatArray, Interval
from discrim.core.runtime.errors import InputError
from discrim.core.runtime.findings import format_label
from discrim.validation.assessment import Assessment
from discrim.validation.cross_validation import predict_out_of_fold
from discrim.validation.intervals import Z_95, compute_rate_interval
from discrim.validation.leave_one_out import find_closed_form
from discrim.validation.task import CrossValidationTask

CALIBRATION_BINS = 10
DEFAULT_FOLD_COUNT = 10


class Roc(NamedTuple):
    """The rates from flagging the rows at or above a threshold, in order of decreasing threshold."""

    false_positive_rate: FloatArray
    sensitivity: FloatArray
    thresholds: FloatArray


class Calibration(NamedTuple):
    """Rows binned by predicted probability, at the stated prevalence."""

    predicted: FloatArray
    observed: FloatArray
    share: FloatArray


@dataclass(frozen=True, slots=True, eq=False)
class Screening:
    """The out-of-fold performance of a test that flags rows as `positive`.

    Thresholds are on the model's ``predict_proba`` for the positive class.

    Attributes
    ----------
    auc : float
    roc : Roc
    threshold : float
        The threshold of minimum expected cost at this prevalence. Rows above it are flagged.
    midpoint : float
        The threshold at which a row is equally likely under the positive class and the other classes.
    log_ratio_threshold : float
        `threshold` as a log likelihood ratio, on which scale the midpoint is 0.
    sensitivity, specificity, ppv, npv : float
        At `threshold`. A predictive value is NaN if no row gets that prediction.
    intervals : dict
        95% intervals for those four and for `auc`.
    expected_cost, cost_flagging_nobody, cost_flagging_everybody : float
        The mean cost per screened row.
    calibration : Calibration
    """

    positive: Any
    prevalence: float
    miss_cost: float
    false_alarm_cost: float
    auc: float
    roc: Roc = field(repr=False)
    threshold: float
    midpoint: float
    log_ratio_threshold: float
    sensitivity: float
    specificity: float
    ppv: float
    npv: float
    intervals: dict[str, Interval]
    calibration: Calibration = field(repr=False)

    @property
    def expected_cost(self) -> float:
        return float(self.cost_at(1 - self.specificity, self.sensitivity))

    @property
    def cost_flagging_nobody(self) -> float:
        return self.prevalence * self.miss_cost

    @property
    def cost_flagging_everybody(self) -> float:
        return (1 - self.prevalence) * self.false_alarm_cost

    def cost_at(self, false_positive_rate: FloatArray | float, sensitivity: FloatArray | float) -> FloatArray:
        """Return the expected cost at points of the ROC curve."""
        misses = self.cost_flagging_nobody * (1 - sensitivity)
        return np.asarray(misses + self.cost_flagging_everybody * false_positive_rate)

    def threshold_for(self, sensitivity: float) -> float:
        """Return the highest threshold that reaches a sensitivity, flagging at or above it."""
        if not (isinstance(sensitivity, Real) and 0 < sensitivity <= 1):
            raise InputError(f"sensitivity must be in (0, 1], got {sensitivity!r}.")
        return float(self.roc.thresholds[self.roc.sensitivity.searchsorted(sensitivity - 1e-12)])


def screening(
    model: Any,
    X: Any,
    y: Any,
    positive: Any,
    prevalence: float | None = None,
    miss_cost: float = 1,
    false_alarm_cost: float = 1,
    *,
    cv: Any = None,
    groups: Any = None,
    sample_weight: Any = None,
    weight_type: str | None = None,
) -> Screening:
    """Evaluate a model as a test for one class against all the others.

    Parameters
    ----------
    positive : label
        The class to flag.
    prevalence : float, optional
        Its proportion in the target population. By default, its prior in the model.
    miss_cost, false_alarm_cost : float
    cv, groups, sample_weight, weight_type
        As for `cross_validate`. By default, leave-one-out for the classical rules on independent rows,
        and ten folds for everything else.
    """
    task = CrossValidationTask.from_inputs(model, X, y, groups, sample_weight, weight_type)
    validate_screening_parameters(task.data.classes, task.decision, positive, prevalence, miss_cost, false_alarm_cost)
    if cv is None:
        is_independent = groups is None and task.duplicate_groups is None
        cv = "loo" if is_independent and find_closed_form(task) else DEFAULT_FOLD_COUNT
    task = task.with_duplicate_groups(cv)
    assessment = task.assess(predict_out_of_fold(task, cv, keep_priors=True))
    return compute_screening(assessment, positive, prevalence, miss_cost, false_alarm_cost)


def validate_screening_parameters(
    classes: Array, decision: Decision, positive: Any, prevalence: Any, miss_cost: Any = 1, false_alarm_cost: Any = 1
) -> None:
    if not isinstance(positive, Hashable):
        raise InputError(f"positive must be one label, got {positive!r}.")
    code = find_class_indices([positive], classes, "positive")[0]
    if not 0 < (prior := decision.priors[code]) < 1:
        raise InputError(f"The prior of the positive class {format_label(positive)} must be in (0, 1), got {prior:g}.")
    if prevalence is not None and not (isinstance(prevalence, Real) and 0 < float(prevalence) < 1):
        raise InputError(f"prevalence must be in (0, 1), got {prevalence!r}.")
    for name, cost in [("miss_cost", miss_cost), ("false_alarm_cost", false_alarm_cost)]:
        if not (isinstance(cost, Real) and 0 < float(cost) < math.inf):
            raise InputError(f"{name} must be a positive finite number, got {cost!r}.")


def compute_screening(
    assessment: Assessment, positive: Any, prevalence: float | None, miss_cost: float, false_alarm_cost: float
) -> Screening:
    """Evaluate the screening test from the out-of-fold probabilities in `assessment`."""
    code = find_class_indices([positive], assessment.classes, "positive")[0]
    log_proba, prior = assessment.held_out.log_proba, float(assessment.decision.priors[code])
    if np.isnan(log_proba).any():
        raise InputError("model must have a predict_proba method for screening.")
    prevalence = prior if prevalence is None else float(prevalence)
    log_ratios = log_proba[:, code] - logsumexp(np.delete(log_proba, code, axis=1), axis=1) - logit(prior)
    is_positive, weights = assessment.codes == code, assessment.rate_weights
    if not (weights[is_positive].any() and weights[~is_positive].any()):
        raise InputError(f"The folds of cv must test both class {format_label(positive)} and another class.")
    weights = weights / np.where(is_positive, weights[is_positive].sum(), weights[~is_positive].sum())
    log_ratio_threshold = math.log(false_alarm_cost / miss_cost) - float(logit(prevalence))
    is_flagged = log_ratios > log_ratio_threshold + TIE_TOLERANCE
    sensitivity = min(float(weights[is_positive & is_flagged].sum()), 1.0)
    specificity = min(float(weights[~is_positive & ~is_flagged].sum()), 1.0)
    n_negative, n_positive = assessment.compute_effective_sizes(is_positive.astype(np.intp), 2).tolist()
    roc = _compute_roc(log_ratios + logit(prior), is_positive, weights)
    auc = float(np.trapezoid(roc.sensitivity, roc.false_positive_rate))
    ppv, ppv_interval = _compute_predictive_value(prevalence, sensitivity, n_positive, 1 - specificity, n_negative)
    npv, npv_interval = _compute_predictive_value(1 - prevalence, specificity, n_negative, 1 - sensitivity, n_positive)
    population_weights = weights * np.where(is_positive, prevalence, 1 - prevalence)
    return Screening(
        positive=positive,
        prevalence=prevalence,
        miss_cost=float(miss_cost),
        false_alarm_cost=float(false_alarm_cost),
        auc=auc,
        roc=roc,
        threshold=float(expit(log_ratio_threshold + logit(prior))),
        midpoint=prior,
        log_ratio_threshold=log_ratio_threshold,
        sensitivity=sensitivity,
        specificity=specificity,
        ppv=ppv,
        npv=npv,
        intervals={
            "auc": _compute_auc_interval(auc, n_positive, n_negative),
            "sensitivity": compute_rate_interval(sensitivity, n_positive),
            "specificity": compute_rate_interval(specificity, n_negative),
            "ppv": ppv_interval,
            "npv": npv_interval,
        },
        calibration=_compute_calibration(expit(log_ratios + logit(prevalence)), is_positive, population_weights),
    )


def _compute_roc(log_odds: FloatArray, is_positive: BoolArray, weights: FloatArray) -> Roc:
    levels, bins = np.unique(-log_odds, return_inverse=True)
    negatives = np.r_[0, np.bincount(bins, weights * ~is_positive).cumsum()]
    positives = np.r_[0, np.bincount(bins, weights * is_positive).cumsum()]
    return Roc(negatives / negatives[-1], positives / positives[-1], np.r_[np.inf, expit(-levels)])


def _compute_auc_interval(auc: float, n_positive: float, n_negative: float) -> Interval:
    """Return Newcombe's score interval, which has nonzero width at an AUC of 1."""
    areas, mean_size = np.linspace(0, 1, 20001), (n_positive + n_negative) / 2 - 1
    shape = (1 - areas) / (2 - areas) + areas / (1 + areas)
    variances = areas * (1 - areas) * (1 + mean_size * shape) / (n_positive * n_negative)
    accepted = np.r_[auc, areas[(areas - auc) ** 2 <= Z_95**2 * variances]]
    return float(accepted.min()), float(accepted.max())


def _compute_predictive_value(
    prior: float, true_rate: float, n_true: float, false_rate: float, n_false: float
) -> tuple[float, Interval]:
    """Return the probability that a prediction is correct, from its rates inside and outside the predicted class."""
    if true_rate == false_rate == 0:
        return math.nan, (0.0, 1.0)
    rates = np.array([true_rate, false_rate])
    low, high = np.array([compute_rate_interval(true_rate, n_true), compute_rate_interval(false_rate, n_false)]).T
    with np.errstate(divide="ignore", invalid="ignore"):
        log_odds = logit(prior) + np.log(rates[0] / rates[1])
        if rates.min() == 0:  # The log ratio is infinite, so use the extreme ratios of the two intervals.
            bounds = logit(prior) + np.log([low[0] / high[1], high[0] / low[1]])
        else:
            below, above = np.log(rates / low), np.log(high / rates)
            bounds = log_odds + np.array([-np.hypot(below[0], above[1]), np.hypot(above[0], below[1])])
    return float(expit(log_odds)), (float(expit(bounds[0])), float(expit(bounds[1])))


def _compute_calibration(proba: FloatArray, is_positive: BoolArray, weights: FloatArray) -> Calibration:
    bins = np.minimum(proba * CALIBRATION_BINS, CALIBRATION_BINS - 1).astype(np.intp)
    totals, predicted, observed = (np.bincount(bins, weights * values) for values in (1, proba, is_positive))
    nonempty = totals > 0
    return Calibration(predicted[nonempty] / totals[nonempty], observed[nonempty] / totals[nonempty], totals[nonempty])
