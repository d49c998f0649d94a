"""Calibration by one inverse temperature b, fitted to held-out scores.

A calibrated score is b (log likelihood + log training proportion) + log(prior / training proportion).
Under the training proportions it therefore ranks the classes as the uncalibrated score does.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from discrim.core.rules.scoring import Rule
from discrim.core.runtime.arrays import FloatArray, IndexArray

MIN_PROBABILITY = 1e-6  # Bounds the loss of an outlier.
MIN_TYPICAL_LOG_ODDS = 0.1  # The floor on b keeps this much between the two best classes, so that noise has a ranking.
SEARCH_STEPS = (1 / 8, 1 / 64)  # In log2(b), after a search of the integers.


@dataclass(frozen=True, eq=False)
class CalibratedRule:
    """`rule` with calibrated scores. Distances and textbook scores are unchanged."""

    rule: Rule
    inverse_temperature: float
    class_weights: FloatArray

    @cached_property
    def offsets(self) -> FloatArray:
        return compute_offsets(self.inverse_temperature, self.class_weights)

    @property
    def degree(self) -> int:
        return self.rule.degree

    @property
    def center(self) -> FloatArray:
        return self.rule.center

    @property
    def supports_sparse(self) -> bool:
        return self.rule.supports_sparse

    @property
    def supports_device(self) -> bool:
        return self.rule.supports_device

    @property
    def rows_per_block(self) -> int:
        return self.rule.rows_per_block

    @property
    def work_per_row(self) -> int:
        return self.rule.work_per_row

    def convert_bias(self, bias: FloatArray) -> FloatArray:
        """Return the bias with which the scores of `rule` are the calibrated ones divided by b."""
        return np.asarray((bias + self.offsets) / self.inverse_temperature)

    def compute_scores(self, block: Any, bias: FloatArray) -> Any:
        scores = self.rule.compute_scores(block, self.convert_bias(bias))
        scores *= self.inverse_temperature
        return scores

    def compute_log_odds(self, block: Any, bias: FloatArray) -> Any:
        log_odds = self.rule.compute_log_odds(block, self.convert_bias(bias))
        return None if log_odds is None else log_odds * self.inverse_temperature

    def compute_distances(self, block: Any) -> Any:
        return self.rule.compute_distances(block)

    def compute_textbook_scores(self, block: Any) -> Any:
        return self.rule.compute_textbook_scores(block)


def compute_log_proportions(class_weights: FloatArray) -> FloatArray:
    with np.errstate(divide="ignore"):
        return np.asarray(np.log(class_weights / class_weights.sum()))


def compute_offsets(inverse_temperature: float, class_weights: FloatArray) -> FloatArray:
    """Return the (k,) terms that are added to b times the log likelihoods."""
    log_proportions = np.where(class_weights > 0, compute_log_proportions(class_weights), 0)
    return np.asarray((inverse_temperature - 1) * log_proportions)


def fit_inverse_temperature(log_posteriors: FloatArray, codes: IndexArray, weights: FloatArray, count: float) -> float:
    """Return the b <= 1 of least log loss on (k, m) unnormalized `log_posteriors` of `count` independent rows.

    As in Platt's method, the targets give the nearest rival class 1 / (count + 2), so that b stays finite
    if every row is right.
    """
    columns, smoothing = np.arange(len(codes)), 1 / (count + 2)
    scores = log_posteriors - log_posteriors.max(axis=0)
    true_scores = scores[codes, columns]
    rival_scores = scores.max(axis=0, where=np.arange(len(scores))[:, None] != codes, initial=-np.inf)

    def compute_loss(exponent: float) -> float:
        b = 2.0**exponent
        normalizers = np.exp(b * scores).sum(axis=0)
        true_logs, rival_logs = np.log(np.exp([b * true_scores, b * rival_scores]) / normalizers + MIN_PROBABILITY)
        return float(-weights @ ((1 - smoothing) * true_logs + smoothing * rival_logs))

    gap = np.quantile(np.abs(true_scores - rival_scores), 0.5, weights=weights, method="inverted_cdf")
    lowest = -np.round(8 * np.log2(np.clip(gap / MIN_TYPICAL_LOG_ODDS, 1, 2.0**60))) / 8
    best = min(np.arange(0, lowest - 1, -1).clip(lowest), key=compute_loss)
    for step in SEARCH_STEPS:
        best = min(np.unique((best + step * np.arange(-6, 7)).clip(lowest, 0))[::-1], key=compute_loss)
    return float(2.0**best)


def get_calibration(rule: Rule, class_count: int) -> tuple[float, FloatArray]:
    """Return the b and the (k,) offsets that turn the uncalibrated log likelihoods into those of `rule`."""
    return (
        (rule.inverse_temperature, rule.offsets) if isinstance(rule, CalibratedRule) else (1.0, np.zeros(class_count))
    )
