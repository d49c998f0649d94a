"""What is kept of the held-out scores: the calibration, and the margins that define prediction sets."""

from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from discrim.core.data.class_aggregation import split_rows_by_class
from discrim.core.data.feature_matrix import FeatureMatrix
from discrim.core.rules.blockwise import map_row_blocks
from discrim.core.rules.calibration import compute_log_proportions, fit_inverse_temperature
from discrim.core.rules.decision import TIE_TOLERANCE
from discrim.core.rules.held_out_scores import HeldOutScores
from discrim.core.rules.scoring import Rule, compute_relative_scores
from discrim.core.runtime.arrays import FloatArray, IndexArray
from discrim.core.runtime.backend import copy_to_device, copy_to_host
from discrim.core.runtime.errors import InputError
from discrim.core.runtime.threads import split_slice

MAX_BLOCK_SCORES = 2**20


@dataclass(frozen=True, slots=True, eq=False)
class HeldOutRecord:
    """A row's margin is the calibrated log odds of its class against all others, at the training proportions."""

    inverse_temperature: float  # 1 if the rule is not calibrated.
    codes: IndexArray  # (m,) ordered by class, then by margin
    margins: FloatArray
    counts: FloatArray  # The independent observations of its class that each margin stands for.
    max_missing_count: int = 0  # The margins represent rows with up to this many missing values.

    @classmethod
    def from_scores(cls, scores: HeldOutScores, class_weights: FloatArray, calibrates: bool) -> HeldOutRecord:
        codes, weights, k = scores.codes, scores.weights, len(class_weights)
        log_likelihoods, bias = scores.log_likelihoods, compute_log_proportions(class_weights)[:, None]
        counts = np.empty(len(codes))
        for rows in filter(len, split_rows_by_class(codes, k)):
            counts[rows] = weights[rows] / weights[rows].sum() * scores.count_independent_rows(rows)
        count = min(counts.sum(), weights.sum())
        b, margins = 1.0, np.empty(len(codes))
        if calibrates:
            b = fit_inverse_temperature(log_likelihoods + bias, codes, weights / weights.sum(), count)
        for span in split_slice(slice(0, len(codes)), max(MAX_BLOCK_SCORES // k, 1)):
            block = _compute_margins((log_likelihoods[:, span] + bias) * b)
            margins[span] = block[codes[span], np.arange(block.shape[1])]
        order = np.lexsort((margins, codes))
        return cls(b, codes[order], margins[order], counts[order])

    def predict_sets(self, rule: Rule, rows: FeatureMatrix, class_weights: FloatArray, coverage: float) -> Any:
        """Return the (n, k) mask of the classes that class-conditional conformal prediction does not rule out."""
        thresholds, bias = self._compute_thresholds(class_weights, coverage), compute_log_proportions(class_weights)

        def compute_block(span: slice, _: object) -> Any:
            scores = compute_relative_scores(rule, rows, span, bias)
            limits = thresholds[:, None]
            if rows.allows_missing:
                # By Markov's inequality, a class's likelihood ratio is below 1 - coverage at most that often.
                bounds = np.log1p(-coverage) + bias - np.log1p(-np.exp(bias))
                is_unrepresented = np.isnan(rows.read_dense(span)).sum(axis=1) > self.max_missing_count
                limits = np.where(is_unrepresented, np.minimum(thresholds, bounds)[:, None], limits)
            return copy_to_device(scores, np.greater_equal(_compute_margins(copy_to_host(scores)), limits))

        return map_row_blocks(rule, rows, compute_block)

    def _compute_thresholds(self, class_weights: FloatArray, coverage: float) -> FloatArray:
        """Return each class's smallest accepted margin, which is -inf if it has too few rows to be ruled out."""
        thresholds = np.where(class_weights > 0, -np.inf, np.nan)
        for code, indices in enumerate(split_rows_by_class(self.codes, len(class_weights))):
            ranks = self.counts[indices].cumsum() - self.counts[indices] + 1
            if count := ranks.searchsorted((1 - coverage) * (self.counts[indices].sum() + 1) + 1e-9, "right"):
                thresholds[code] = self.margins[indices[count - 1]]
        # Rounding error must not decide for a row that repeats a training row.
        return np.asarray(thresholds - TIE_TOLERANCE * (1 + np.abs(thresholds)))


def validate_coverage(coverage: Any, name: str = "coverage") -> float:
    if not (isinstance(coverage, Real) and 0 < float(coverage) < 1):
        raise InputError(f"{name} must be a number between 0 and 1, such as 0.9, got {coverage!r}.")
    return float(coverage)


def _compute_margins(scores: FloatArray) -> FloatArray:
    """Return the (k, m) log odds of each class against all the others."""
    best, columns = scores.argmax(axis=0), np.arange(scores.shape[1])
    scores = np.maximum(scores - scores[best, columns], -1e300)
    odds, rivals = np.exp(scores), scores.copy()
    rivals[best, columns] = -np.inf
    second = rivals.max(axis=0)
    margins = scores - np.log(np.maximum(odds.sum(axis=0) - odds, 1))
    margins[best, columns] = -second - np.log(np.exp(rivals - second).sum(axis=0))
    return np.asarray(margins)
