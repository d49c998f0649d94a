"""Rules that accept rows with missing values. Complete rows keep the scores of the wrapped rule."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, Protocol

import numpy as np

from discrim.core.missing.marginal import MAX_BLOCK_VALUES, MarginalGaussians
from discrim.core.rules.calibration import get_calibration
from discrim.core.rules.linear import LinearRule
from discrim.core.rules.scoring import Rule
from discrim.core.runtime.arrays import BoolArray, FloatArray


class IncompleteRowScorer(Protocol):
    """The uncalibrated (k, m) results of a rule for m rows that contain NaN."""

    def compute_log_likelihoods(self, block: FloatArray, is_allowed: BoolArray) -> FloatArray: ...
    def compute_distances(self, block: FloatArray) -> FloatArray: ...
    def compute_textbook_scores(self, block: FloatArray) -> FloatArray: ...
    def fill_rows(self, block: FloatArray) -> FloatArray:
        """Return the (m, p) rows with conditional means for NaN."""


@dataclass(frozen=True, eq=False)
class MarginalScorer:
    """The exact marginal of a `rule` with one Gaussian component for each class."""

    rule: Rule
    gaussians: MarginalGaussians

    def compute_log_likelihoods(self, block: FloatArray, is_allowed: BoolArray) -> FloatArray:
        if self.rule.degree == 1:  # As for complete rows, a linear score is relative to the center.
            return self.rule_components.compute_relative_scores(block, self.rule.center).compute_log_likelihoods(
                is_allowed
            )
        return self.rule_components.compute_scores(block).compute_log_likelihoods(is_allowed)

    def compute_distances(self, block: FloatArray) -> FloatArray:
        distances = self.rule_components.compute_scores(block).distances
        if self.rule_components is not self.gaussians:  # The part that is orthogonal to the axes does not count.
            distances += self.rule.compute_distances(self.fill_rows(block)).min(axis=0) - distances.min(axis=0)
        return distances

    def compute_textbook_scores(self, block: FloatArray) -> FloatArray:
        if self.rule.degree == 1:
            scores = self.rule_components.compute_relative_scores(block, np.zeros(block.shape[1]))
        else:
            scores = self.rule_components.compute_scores(block)
        return np.asarray((scores.distances + scores.log_dets) / -2)

    def fill_rows(self, block: FloatArray) -> FloatArray:
        return self.gaussians.fill_rows(block)

    @cached_property
    def rule_components(self) -> MarginalGaussians:
        """The components of the rule. A reduced rank projects the means on the span of the canonical axes."""
        rule, gaussians = self.rule, self.gaussians
        if not isinstance(rule, LinearRule) or rule.axes is None:
            return gaussians
        sqrt_weights = np.sqrt(rule.class_weights / rule.class_weights.sum())[:, None]
        scores = rule.centroids / np.linalg.norm(rule.centroids * sqrt_weights, axis=0)
        projection = scores @ (scores * sqrt_weights**2).T
        return replace(gaussians, means=rule.center + projection @ (gaussians.means - rule.center))


@dataclass(frozen=True, eq=False)
class ImputingScorer:
    """Applies any `rule` to the rows that `fill_rows` completes."""

    rule: Rule
    fill_rows: Callable[[FloatArray], FloatArray]

    def compute_log_likelihoods(self, block: FloatArray, is_allowed: BoolArray) -> FloatArray:
        return np.asarray(self.rule.compute_scores(self.fill_rows(block), np.where(is_allowed, 0, -np.inf)))

    def compute_distances(self, block: FloatArray) -> FloatArray:
        return np.asarray(self.rule.compute_distances(self.fill_rows(block)))

    def compute_textbook_scores(self, block: FloatArray) -> FloatArray:
        return np.asarray(self.rule.compute_textbook_scores(self.fill_rows(block)))


@dataclass(frozen=True, eq=False)
class MarginalRule:
    """`rule`, which may be calibrated, extended by `scorer`. A row with no observed value gets the priors."""

    rule: Rule
    scorer: IncompleteRowScorer

    supports_sparse: ClassVar[bool] = False
    supports_device: ClassVar[bool] = False

    @property
    def degree(self) -> int:
        return self.rule.degree

    @property
    def center(self) -> FloatArray:
        return self.rule.center

    @property
    def rows_per_block(self) -> int:
        return max(min(MAX_BLOCK_VALUES // (8 * len(self.center)), 8 * self.rule.rows_per_block), 1)

    @property
    def work_per_row(self) -> int:
        return 10 * self.rule.work_per_row

    def compute_scores(self, block: FloatArray, bias: FloatArray) -> FloatArray:
        inverse_temperature, offsets = get_calibration(self.rule, len(bias))

        def score_incomplete(rows: FloatArray) -> FloatArray:
            scores = self.scorer.compute_log_likelihoods(rows, bias > -np.inf) * inverse_temperature + offsets[:, None]
            scores[:, np.isnan(rows).all(axis=1)] = 0
            return np.asarray(scores + bias[:, None])

        return _combine_results(block, lambda rows: self.rule.compute_scores(rows, bias), score_incomplete)

    def compute_log_odds(self, block: FloatArray, bias: FloatArray) -> None:
        """Return None: there is no fast path for two classes."""

    def compute_distances(self, block: FloatArray) -> FloatArray:
        return _combine_results(block, self.rule.compute_distances, self.scorer.compute_distances)

    def compute_textbook_scores(self, block: FloatArray) -> FloatArray:
        return _combine_results(block, self.rule.compute_textbook_scores, self.scorer.compute_textbook_scores)


def _combine_results(
    block: FloatArray,
    compute_complete: Callable[[FloatArray], FloatArray],
    compute_incomplete: Callable[[FloatArray], FloatArray],
) -> FloatArray:
    """Return the (k, m) results of one function for the complete rows, and of the other for the rest."""
    is_incomplete = np.isnan(block).any(axis=1)
    if not is_incomplete.any():
        return compute_complete(block)
    incomplete_results = compute_incomplete(block[is_incomplete])
    results = np.empty((len(incomplete_results), len(block)))
    results[:, is_incomplete] = incomplete_results
    if not is_incomplete.all():
        results[:, ~is_incomplete] = compute_complete(block[~is_incomplete])
    return results
