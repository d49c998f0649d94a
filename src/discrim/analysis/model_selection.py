"""Selects the simplest of M rules that is not significantly worse than another, and corrects for selection bias."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np
from scipy.special import ndtr, ndtri

from discrim.core.linalg.factorization import compute_eigen_factor
from discrim.core.rules.decision import Decision
from discrim.core.runtime.arrays import BoolArray, FloatArray, IndexArray, Interval, divide_or_zero, invert_or_zero
from discrim.validation.assessment import Assessment
from discrim.validation.intervals import Z_95

Z_BEATS_CHANCE = 2.5
STANDARD_RULE_COUNT = 4  # The size of the field that Z_BEATS_CHANCE allows for.
Z_ELIGIBLE = 1.645  # Sufficient for a simpler rule if another rule exceeds Z_BEATS_CHANCE.
Z_BEATS_CONSTANT = 1.0
Z_BEATS_RULE = 2.3
# An optional rule selects rows, columns or subclasses, so its cross-validated error varies more on noise.
Z_OPTIONAL_RULE_PENALTY = 0.8
Z_BEATS_OPTIONAL_RULE = 1.0  # An optional rule displaces a more complex one only if it does about as well.
# Overlooking a large gain is costly, so it needs a lower z-score. A few groups or blocks make no gain significant.
# The entries are the z-score, and the least gain as a fraction of the beaten rule's loss and of the constant loss.
LARGE_GAIN, LARGE_GAIN_WITH_FEW_UNITS, MAX_FEW_UNITS = (1.645, 1 / 3, 0.1), (1.0, 0.2, 0.05), 30
DECISIVE_P_VALUE = 0.02
# A gain must also exceed this fraction of the best constant decision's loss, or of the beaten rule's loss.
MIN_GAIN_OF_CONSTANT_LOSS, MIN_GAIN_OF_RULE_LOSS = 0.01, 0.1
RARE_CLASS_RATIO = 0.4  # A class is rare if its prior is below this multiple of 1 / k.
INTERVAL_INFLATION = 1.1  # Training sets overlap, so a cross-validated rate varies more than a binomial rate.
BOOTSTRAP_DRAWS = 2000
NEGLIGIBLE_ERROR_DIFFERENCE = 0.005

type SelectedRules = tuple[IndexArray, BoolArray, BoolArray]


@dataclass(frozen=True, slots=True, eq=False)
class LossComparison:
    """The out-of-fold losses of M rules under one set of priors and costs."""

    losses: FloatArray  # (M,) mean losses
    constant_loss: float  # The loss of the best decision that ignores the features.
    # A rule's null rule predicts every class with the same frequency, but at random.
    null_losses: FloatArray  # (M,) with a continuity correction of half a row
    null_standard_errors: FloatArray  # (M,)
    difference_standard_errors: FloatArray  # (M, M)
    influence: FloatArray  # (M, units) the contribution of every sampling unit to the sampling error of `losses`
    has_few_units: bool  # Whether the rows are dependent, within at most `MAX_FEW_UNITS` groups or blocks.

    @classmethod
    def from_predictions(cls, assessment: Assessment, predicted: IndexArray, decision: Decision) -> Self:
        """`predicted` has one row of class codes per rule, aligned with the entries of `assessment`."""
        priors, costs, codes, k = decision.priors, decision.costs, assessment.codes, len(decision.priors)
        class_fractions = assessment.weights * invert_or_zero(np.bincount(codes, assessment.weights, k) + 0.0)[codes]
        weights, row_losses = class_fractions * priors[codes], costs[codes, predicted]
        class_losses = np.array([np.bincount(codes, class_fractions * losses, k) for losses in row_losses])
        frequencies = np.array([np.bincount(rule_codes, weights, k) for rule_codes in predicted])
        null_variances = np.maximum(frequencies @ (costs**2).T - (frequencies @ costs.T) ** 2, 0)
        observation_weights = divide_or_zero(priors, assessment.class_effective_sizes)
        unit_losses = sum_by_sampling_unit(assessment, row_losses * weights)
        max_row_loss = (observation_weights * np.ptp(costs, axis=1)).max()
        return cls(
            row_losses @ weights,
            float((priors @ costs).min()),
            frequencies @ (priors @ costs) - max_row_loss / 2,
            np.sqrt(null_variances @ (priors * observation_weights)),
            # Allow for one unobserved disagreement between two rules, on a row of maximum cost.
            np.hypot([np.linalg.norm(unit_losses - losses, axis=1) for losses in unit_losses], max_row_loss),
            sum_by_sampling_unit(assessment, (row_losses - class_losses[:, codes]) * weights),
            assessment.groups is not None and unit_losses.shape[1] <= MAX_FEW_UNITS,
        )

    def compute_z_scores(self, losses: FloatArray) -> FloatArray:
        """Return z-scores against chance. A rule must beat both its null rule and the best constant decision."""
        null_z = (self.null_losses - losses) / np.maximum(self.null_standard_errors, 1e-12)
        constant_z = (self.constant_loss - losses) / np.maximum(np.linalg.norm(self.influence, axis=1), 1e-12)
        return np.asarray(np.minimum(null_z, constant_z + (Z_BEATS_CHANCE - Z_BEATS_CONSTANT)))

    def find_significant_wins(self, losses: FloatArray) -> BoolArray:
        """Return a (..., M, M) mask that is true at [i, j] if rule i is significantly better than rule j."""
        gains = losses[..., None, :] - losses[..., :, None]
        min_gains = np.minimum(MIN_GAIN_OF_CONSTANT_LOSS * self.constant_loss, MIN_GAIN_OF_RULE_LOSS * losses)
        return np.asarray((gains > Z_BEATS_RULE * self.difference_standard_errors) & (gains > min_gains[..., None, :]))

    def find_beaten_rules(self, losses: FloatArray, is_optional: BoolArray) -> BoolArray:
        """Extend `find_significant_wins` by the wins that suffice to decide between two rules."""
        gains, errors = losses[..., None, :] - losses[..., :, None], self.difference_standard_errors
        wins = self.find_significant_wins(losses) | (is_optional & (gains > Z_BEATS_OPTIONAL_RULE * errors))
        z, rule_fraction, constant_fraction = LARGE_GAIN_WITH_FEW_UNITS if self.has_few_units else LARGE_GAIN
        min_gains = np.maximum(constant_fraction * self.constant_loss, rule_fraction * losses)
        return np.asarray(wins | ((gains > z * errors) & (gains > min_gains[..., None, :])))

    def compute_difference(self, first: int, second: int) -> tuple[float, Interval]:
        """Return the error rate of rule `first` minus that of rule `second`, with a 95% interval."""
        difference = float(self.losses[first] - self.losses[second])
        # Average the standard errors at a difference of 0 and at the observed difference.
        standard_error = np.linalg.norm(self.influence[first] - self.influence[second])
        half_width = Z_95 * float(self.difference_standard_errors[first, second] + standard_error) / 2
        return difference, (max(difference - half_width, -1.0), min(difference + half_width, 1.0))


@dataclass(frozen=True, slots=True, eq=False)
class ModelSelection:
    chosen: int  # Index of the selected rule, or 0 (the linear rule) if no rule beats chance.
    beats_chance: BoolArray  # (M,) under `by_cost` or `balanced`
    only_when_balanced: bool  # Whether chance is beaten only under equal priors.
    is_informative: bool  # Whether the features discriminate between the classes, regardless of priors and costs.
    is_beaten: BoolArray  # (M,)
    error: float  # The selected rule's error rate, corrected for selection bias.
    interval: Interval
    by_error: LossComparison
    by_cost: LossComparison
    balanced: LossComparison | None

    @property
    def is_beaten_overall(self) -> bool:
        """Whether a rule beats the first one under the actual priors and costs, and not only under equal priors."""
        return bool(self.by_cost.find_beaten_rules(self.by_cost.losses, np.zeros_like(self.is_beaten))[:, 0].any())

    def find_better_rules(self) -> IndexArray:
        """Return the indices of the rules that clearly beat the selected one, best first."""
        losses = self.by_cost.losses
        indices = np.flatnonzero(self.by_cost.find_significant_wins(losses)[:, self.chosen])
        return indices[losses[indices].argsort()]


def select_model(
    assessments: list[Assessment],
    has_priors_or_costs: bool,
    permutation_p_value: float = 1.0,
    fixed_index: int | None = None,
    earlier_optimism: float = 0.0,
    is_optional: Sequence[bool] | None = None,
    requires_improvement: bool = True,
) -> ModelSelection:
    """Compare rules, simplest first, on the same folds.

    `fixed_index` names a rule that is selected whatever its losses. `earlier_optimism` is added to the error rate.
    With `requires_improvement`, the first rule gives way to a rule that beats it, not to one that is merely unbeaten.
    """
    first, priors, decision = assessments[0], assessments[0].priors, assessments[0].decision
    predicted = np.array([assessment.held_out.predicted_codes for assessment in assessments])
    by_error = LossComparison.from_predictions(first, predicted, Decision(priors))
    by_cost = LossComparison.from_predictions(first, predicted, Decision(priors, decision.specified_costs))
    is_present = priors > 0
    uniform, log_priors = Decision(is_present / is_present.sum()), np.log(np.where(is_present, priors, 1))
    log_likelihoods = (assessment.held_out.log_proba - log_priors for assessment in assessments)
    predicted = np.array([uniform.choose_classes(scores.T) for scores in log_likelihoods])
    by_uniform = LossComparison.from_predictions(first, predicted, uniform)
    has_rare_class = priors[is_present].min() < RARE_CLASS_RATIO / is_present.sum()
    balanced = by_uniform if has_rare_class and not has_priors_or_costs else None
    criteria = [by_cost] if balanced is None else [by_cost, balanced]
    # Standard errors for dependent rows are conservative, so a decisive permutation test supplies part of the evidence.
    is_confirmed = first.groups is not None and permutation_p_value <= DECISIVE_P_VALUE
    min_z = Z_ELIGIBLE if is_confirmed else Z_BEATS_CHANCE
    # Bonferroni's correction keeps the rate of false successes when optional rules join the field.
    min_z = float(-ndtri(ndtr(-min_z) * min(STANDARD_RULE_COUNT / len(assessments), 1)))
    optional_mask = np.array(is_optional or [False] * len(assessments))
    select_rules = partial(_select_rules, criteria, min_z, optional_mask, requires_improvement)
    chosen, beats_chance, is_beaten = select_rules([criterion.losses[None] for criterion in criteria])
    index = int(chosen[0]) if fixed_index is None else fixed_index
    selected = assessments[index]
    optimism = _estimate_optimism(by_error, criteria, select_rules) if fixed_index is None else 0.0
    error = min(selected.error_rate + optimism + earlier_optimism, 1.0)
    low, high = error + INTERVAL_INFLATION * (np.array(selected.interval) - selected.error_rate)
    if not beats_chance.any() and decision.specified_costs is None:
        # Chance performance is not rejected, and cross-validated errors vary most on noise.
        low = min(low, by_error.constant_loss - NEGLIGIBLE_ERROR_DIFFERENCE)
        high = max(high, by_error.constant_loss + NEGLIGIBLE_ERROR_DIFFERENCE)
    return ModelSelection(
        index,
        beats_chance[0],
        bool(beats_chance.any() and by_cost.compute_z_scores(by_cost.losses).max() <= min_z),
        bool(by_uniform.compute_z_scores(by_uniform.losses).max() > min_z),
        is_beaten[0],
        error,
        (max(float(low), 0.0), min(float(high), 1.0)),
        by_error,
        by_cost,
        balanced,
    )


def _select_rules(
    criteria: list[LossComparison],
    min_z: float,
    is_optional: BoolArray,
    requires_improvement: bool,
    losses: list[FloatArray],
) -> SelectedRules:
    """Select a rule per row of the (draws, M) `losses`. Also return masks of rules that beat chance and are beaten."""
    z = np.max(list(map(LossComparison.compute_z_scores, criteria, losses, strict=True)), axis=0)
    z = z - Z_OPTIONAL_RULE_PENALTY * is_optional
    wins = [
        criterion.find_beaten_rules(values, is_optional) for criterion, values in zip(criteria, losses, strict=True)
    ]
    # A win under equal priors does not count against a rule that is significantly better overall.
    all_wins = wins[0] | (wins[-1] & ~wins[0].mT)
    is_beaten = all_wins.any(axis=1)
    is_eligible = ~is_beaten & (z > Z_ELIGIBLE)
    is_improvement = is_eligible & all_wins[:, :, 0] & requires_improvement
    is_eligible = np.where(is_improvement.any(axis=1, keepdims=True), is_improvement, is_eligible)
    chosen = np.where(is_eligible.any(axis=1), is_eligible.argmax(axis=1), z.argmax(axis=1))
    return chosen * (z.max(axis=1) > min_z), z > min_z, is_beaten


def _estimate_optimism(
    by_error: LossComparison, criteria: list[LossComparison], select_rules: Callable[[list[FloatArray]], SelectedRules]
) -> float:
    """Return the downward bias of the selected rule's error rate, from a Gaussian bootstrap of the selection."""
    influence = np.vstack([comparison.influence for comparison in (by_error, *criteria)])
    draws = np.random.default_rng(0).standard_normal((BOOTSTRAP_DRAWS // 2, len(influence)))
    sampling_errors = np.vstack([draws, -draws]) @ compute_eigen_factor(influence @ influence.T)
    rate_errors, *loss_errors = np.split(sampling_errors, len(criteria) + 1, axis=1)
    losses = [criterion.losses + errors for criterion, errors in zip(criteria, loss_errors, strict=True)]
    optimism = -float(rate_errors[np.arange(BOOTSTRAP_DRAWS), select_rules(losses)[0]].mean())
    return optimism if optimism > NEGLIGIBLE_ERROR_DIFFERENCE / 5 else 0.0


def sum_by_sampling_unit(assessment: Assessment, values: FloatArray) -> FloatArray:
    """Return (M, units) terms whose squares sum to a variance. A sampling unit is a group or a row."""
    if (groups := assessment.groups) is not None:
        return np.array([np.bincount(groups[assessment.held_out.rows], row) for row in values])
    if assessment.data.compute_weight_statistics().fractional_row_count:
        return values
    return values * invert_or_zero(np.sqrt(assessment.weights))  # A frequency weight w represents w independent rows.
