"""Decisions and metrics for many sets of class scores at once, in the array API.

Class scores are a list of k arrays that broadcast to (..., n): the log posteriors of n rows, up to a shared term.
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from discrim.core.rules.decision import TIE_TOLERANCE, Decision
from discrim.core.runtime.arrays import FloatArray, IndexArray, divide_or_zero
from discrim.core.runtime.backend import copy_to_device, create_index_range, get_namespace

# Finite substitutes for the log of a zero prior and of a zero regret, so that differences of scores are defined.
LOG_ZERO_PRIOR, LOG_ZERO_REGRET = -1e30, -1e25
MAX_LOG_ODDS = 1e12  # `compute_auc` resolves 2^-61 of the largest magnitude.


def compute_log_priors(priors: FloatArray) -> FloatArray:
    return np.asarray(np.log(priors, out=np.full(priors.shape, LOG_ZERO_PRIOR), where=priors > 0))


def choose_classes(scores: Sequence[Any], decision: Decision) -> Any:
    """Return the (..., n) codes that `Decision.choose_classes` selects. With two classes they can be booleans."""
    xp = get_namespace(scores[0])
    if decision.log_cost_weighted_priors is None:
        scores = _compute_negative_log_costs(scores, decision.costs)
    elif decision.specified_costs is not None:
        offsets = np.maximum(decision.log_miss_regrets, LOG_ZERO_REGRET).tolist()
        scores = [score + offset for score, offset in zip(scores, offsets, strict=True)]
    if len(scores) == 2:
        return scores[1] > scores[0] + TIE_TOLERANCE
    threshold = functools.reduce(xp.maximum, scores) - TIE_TOLERANCE
    is_undecided = scores[0] < threshold
    codes = xp.astype(is_undecided, xp.int32)
    for score in scores[1:-1]:
        is_undecided = is_undecided & (score < threshold)
        codes = codes + xp.astype(is_undecided, xp.int32)
    return codes


def _compute_negative_log_costs(scores: Sequence[Any], costs: FloatArray) -> list[Any]:
    """Return -log(expected cost) of each decision, up to a shared term. A class with no prior is never chosen."""
    xp = get_namespace(scores[0])
    best_score = functools.reduce(xp.maximum, scores)
    weights, results = [xp.exp(score - best_score) for score in scores], []
    for score, column in zip(scores, costs.T.tolist(), strict=True):
        expected_cost = sum(cost * weight for cost, weight in zip(column, weights, strict=True))
        log_cost = xp.log(xp.clip(expected_cost, min=1e-300))
        results.append(xp.where(score - best_score > LOG_ZERO_REGRET, -log_cost, LOG_ZERO_PRIOR))
    return results


def compute_log_odds_against_rest(scores: Sequence[Any], code: int) -> Any:
    return scores[code] - functools.reduce(get_namespace(scores[0]).logaddexp, [*scores[:code], *scores[code + 1 :]])


def compute_auc(values: Any, is_positive: Any) -> Any:
    """Return the (...) areas under the ROC curves of (..., n) `values`. Ties count half, and one class gives 0."""
    xp, n = get_namespace(values), values.shape[-1]
    values = xp.clip(values, min=-MAX_LOG_ODDS, max=MAX_LOG_ODDS)
    magnitudes = xp.clip(xp.max(xp.abs(values), axis=-1, keepdims=True), min=1e-200)
    # The lowest bit of an integer key carries the label through the sort, which is far faster than argsort.
    keys, labels = xp.astype(values * (2.0**61 / magnitudes), xp.int64) * 2, xp.astype(is_positive, xp.int64)
    ranks = xp.astype(create_index_range(values, n), xp.float64)

    def sum_ranks(bits: Any) -> Any:
        return xp.astype(xp.sort(keys + bits, axis=-1, stable=False) & 1, xp.float64) @ ranks

    # Tied positives come last in one sort and first in the other.
    rank_sums = (sum_ranks(labels) + n * (n - 1) / 2 - sum_ranks(1 - labels)) / 2
    counts = xp.astype(xp.sum(labels, axis=-1), xp.float64)
    return (rank_sums - counts * (counts - 1) / 2) / xp.clip(counts * (n - counts), min=1.0)


@dataclass(frozen=True, slots=True, eq=False)
class HeldOutLabels:
    """The labels of n test rows under m labelings, on a device. Scores for them have shape (..., m, u, n)."""

    codes: Any  # (m, 1, n); booleans if there are two classes
    weights: Any  # (m, 1, n) weights of the rows or, for the AUC, (m, 1, k) weights of the classes
    is_auc: bool

    @classmethod
    def from_weights(cls, reference_array: Any, codes: IndexArray, k: int, weights: FloatArray) -> HeldOutLabels:
        """The metric is the sum of the (m, n) `weights` of the correctly classified rows."""
        typed_codes = codes[:, None].astype(bool if k == 2 else np.int32)
        weights = np.ascontiguousarray(weights)[:, None]
        return cls(copy_to_device(reference_array, typed_codes), copy_to_device(reference_array, weights), False)

    @classmethod
    def from_scoring(
        cls, reference_array: Any, codes: IndexArray, k: int, scoring: str, scales: FloatArray | float = 1.0
    ) -> HeldOutLabels:
        """The metric is "accuracy", "balanced_accuracy" or "roc_auc" over the classes present, times (m,) `scales`."""
        counts, scales = count_classes(codes, k), np.reshape(scales, (-1, 1))
        if scoring == "accuracy":
            return cls.from_weights(reference_array, codes, k, np.full(codes.shape, 1 / codes.shape[1]) * scales)
        class_weights = (counts > 0) * scales / np.count_nonzero(counts, axis=1, keepdims=True)
        if scoring == "balanced_accuracy":
            weights = np.take_along_axis(divide_or_zero(class_weights, counts), codes, axis=1)
            return cls.from_weights(reference_array, codes, k, weights)
        arrays = codes[:, None].astype(np.int32), class_weights[:, None]
        return cls(copy_to_device(reference_array, arrays[0]), copy_to_device(reference_array, arrays[1]), True)

    def select_labelings(self, labelings: slice) -> HeldOutLabels:
        return HeldOutLabels(self.codes[labelings, ...], self.weights[labelings, ...], self.is_auc)

    def evaluate_scores(self, scores: Sequence[Any], decision: Decision) -> Any:
        """Return the (..., m, u) metric of class `scores`."""
        if not self.is_auc:
            return self.evaluate_predictions(choose_classes(scores, decision))
        return self.evaluate_rankings([compute_log_odds_against_rest(scores, code) for code in self.ranked_codes])

    def evaluate_predictions(self, predicted_codes: Any) -> Any:
        xp = get_namespace(self.weights)
        is_correct = xp.astype(predicted_codes, self.codes.dtype, copy=False) == self.codes
        return (xp.astype(is_correct, xp.float64) @ self.weights.mT)[..., 0]

    def evaluate_rankings(self, rankings: Sequence[Any]) -> Any:
        """Return the mean AUC, given the values that rank the rows for each of `ranked_codes`."""
        if len(rankings) == 1:
            return compute_auc(rankings[0], self.codes == 1) * (self.weights[..., 0] + self.weights[..., 1])
        areas = (compute_auc(ranking, self.codes == code) for code, ranking in enumerate(rankings))
        return sum(area * self.weights[..., code] for code, area in enumerate(areas))

    @property
    def ranked_codes(self) -> range:
        """The classes whose AUC is needed. Two classes have the same one."""
        k = self.weights.shape[-1]
        return range(1 if k == 2 else 0, k)


def count_classes(codes: IndexArray, k: int, weights: FloatArray | None = None) -> FloatArray:
    """Return the (m, k) class counts of (m, n) `codes`, or the class sums of (m, n) `weights`."""
    cells = (codes + k * np.arange(len(codes))[:, None]).ravel()
    return (
        np.bincount(cells, None if weights is None else weights.ravel(), len(codes) * k)
        .reshape(-1, k)
        .astype(np.float64)
    )
