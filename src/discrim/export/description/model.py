"""The description of a whole model: its probabilities and its decision, or its canonical scores."""

from dataclasses import dataclass
from typing import cast

import numpy as np

from discrim.core.rules.calibration import get_calibration
from discrim.core.rules.decision import TIE_TOLERANCE, Decision
from discrim.core.runtime.arrays import FloatArray, IndexArray
from discrim.export.description.expressions import Expression, concatenate, select
from discrim.export.description.features import describe_features, get_input_steps
from discrim.export.description.scaling import ScoreScale
from discrim.export.description.scores import describe_scores, describe_similarities, find_used_features
from discrim.models.fitted_model import FittedModel, SupportsCanonicalAxes
from discrim.models.kernel_fit import KernelFit


@dataclass(frozen=True, slots=True, eq=False)
class Prediction:
    probabilities: Expression  # One for each class. They are NaN for an invalid row.
    label_index: Expression  # The index in `class_codes`, or its length for an invalid row.
    class_codes: IndexArray  # The classes that can be predicted.


def describe_prediction(state: FittedModel, expand_low_rank: bool = False) -> Prediction:
    """Return the counterpart of `predict` and `predict_proba`."""
    rule, decision = state.fit.rule, state.decision
    features = describe_features(get_input_steps(state), find_used_features(rule))
    scores = describe_scores(rule, features, decision.log_priors, expand_low_rank)
    values, is_possible = scores.values.store("score"), decision.priors > 0
    log_odds = (values - values.reduce("max").store("max_score")).store("log_odds")
    odds = scores.scale.compute_odds(log_odds).store("odds")
    normalizer = odds.reduce("sum").store("normalizer")
    # `predict` finds the ties of a default decision before calibration.
    tolerance = TIE_TOLERANCE * (1 if state.decision_rule is rule else get_calibration(rule, len(is_possible))[0])
    is_optimal, candidates = _describe_decision(decision, log_odds, odds, scores.scale, tolerance)
    label_index = select([(normalizer > 0.0, is_optimal.reduce("first_true"))], len(candidates))
    probabilities = odds / normalizer
    if not is_possible.all():
        indices = np.where(is_possible, is_possible.cumsum() - 1, odds.width)
        probabilities = concatenate([probabilities, 0.0 * normalizer]).take(indices)
    return Prediction(probabilities, label_index, candidates)


def describe_canonical_scores(state: FittedModel) -> Expression:
    """Return the counterpart of `transform`. An invalid row gives NaN."""
    fit, used = cast("SupportsCanonicalAxes", state.fit), find_used_features(state.fit.rule)
    features = describe_features(get_input_steps(state), used)
    center, scalings = fit.canonical_axes.center, fit.canonical_axes.scalings[:, : fit.hyperparameters.n_components]
    if not isinstance(state.fit, KernelFit):
        return (features - center[used]) @ scalings[used]
    feature_map = state.fit.kernel_rule.feature_map
    similarities = describe_similarities(feature_map, features)
    offsets: FloatArray = center @ scalings
    return similarities @ feature_map.convert_coefficients(scalings.T).T - offsets


def _describe_decision(
    decision: Decision, log_odds: Expression, odds: Expression, scale: ScoreScale, tolerance: float
) -> tuple[Expression, IndexArray]:
    """Return whether each candidate class has the minimum expected cost, and the codes of the candidates."""
    codes = np.flatnonzero(decision.priors)
    if decision.specified_costs is None:
        return log_odds >= scale.apply(-tolerance), codes
    if decision.log_cost_weighted_priors is not None:
        indices = np.flatnonzero(decision.log_miss_regrets[codes] > -np.inf)
        utilities = (log_odds.take(indices) + scale.apply(decision.log_miss_regrets[codes[indices]])).store("utility")
        return utilities - utilities.reduce("max").store("max_utility") >= scale.apply(-tolerance), codes[indices]
    costs = decision.costs[np.ix_(codes, codes)]
    utilities = (odds @ (-costs / max(costs.max(), 1))).store("utility")
    return utilities >= utilities.reduce("max").store("max_utility") * (1 + tolerance), codes
