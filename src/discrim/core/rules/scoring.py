"""Blocked, threaded evaluation of a rule on many rows. Within a block, classes are on the first axis.

Blocks on a device are scored there, and results are arrays of the input's library.
"""

import math
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from discrim.core.data.feature_matrix import FeatureMatrix
from discrim.core.rules.affine import AffineMap
from discrim.core.rules.blockwise import BlockOperation, DenseBlockOperation, map_row_blocks, read_block
from discrim.core.rules.decision import TIE_TOLERANCE, Decision, find_first_true
from discrim.core.rules.linear import LinearRule
from discrim.core.runtime.arrays import Array, FloatArray
from discrim.core.runtime.backend import copy_to_device, copy_to_host, get_namespace
from discrim.core.runtime.threads import dot

MAX_LOG_ODDS = 700.0  # exp overflows near 710.
SHRINK_EXPONENT = 300  # A row whose scores overflow is scaled toward the center in steps of this power of two.


class Rule(BlockOperation, Protocol):
    @property
    def degree(self) -> int: ...  # The polynomial degree of the scores in a row: 1 or 2.
    @property
    def center(self) -> FloatArray: ...
    def compute_scores(self, block: Any, bias: FloatArray) -> Any: ...
    def compute_log_odds(self, block: Any, bias: FloatArray) -> Any: ...
    def compute_distances(self, block: Any) -> Any: ...
    def compute_textbook_scores(self, block: Any) -> Any: ...


def map_rows(rule: Rule, rows: FeatureMatrix, function: Callable[[Any], Any]) -> Any:
    """Return (n, n_outputs) values of `function`, which maps m rows to (n_outputs, m).

    Unless it is an `AffineMap`, its cost is assumed to be that of `rule`.
    """
    dense_operation = DenseBlockOperation(rule.supports_device, rule.rows_per_block, rule.work_per_row)
    operation: BlockOperation = function if isinstance(function, AffineMap) else dense_operation

    def compute_block(span: slice, out: Array | None) -> Any:
        block = read_block(operation, rows, span)
        values = function(block, out) if isinstance(function, AffineMap) else function(block)
        # A NaN propagates to every affine function of its row, so checking one output is enough.
        if values.shape[0] == 0 or not _is_finite(values[0, :] if isinstance(function, AffineMap) else values):
            rows.require_finite(span)
        return values

    return map_row_blocks(operation, rows, compute_block)


def map_distances(rule: Rule, rows: FeatureMatrix, transform: Callable[[Any], Any] | None = None) -> Any:
    """Return (n, k) squared distances, with `transform` applied to every (k, m) block."""
    operation = DenseBlockOperation(rule.supports_device, rule.rows_per_block, rule.work_per_row + rows.shape[1] ** 2)

    def compute_block(span: slice, _: object) -> Any:
        distances = rule.compute_distances(read_block(operation, rows, span))
        if not _is_finite(distances):
            rows.require_finite(span)
            xp = get_namespace(distances)
            distances = xp.where(xp.isnan(distances), np.inf, distances)  # The rows are finite, so this is overflow.
        return distances if transform is None else transform(distances)

    return map_row_blocks(operation, rows, compute_block)


def compute_probabilities(rule: Rule, rows: FeatureMatrix, log_priors: FloatArray) -> Any:
    return map_row_blocks(rule, rows, lambda span, out: _compute_block_probabilities(rule, rows, span, log_priors, out))


def compute_log_probabilities(rule: Rule, rows: FeatureMatrix, log_priors: FloatArray) -> Any:
    def compute_block(span: slice, _: object) -> Any:
        scores = compute_relative_scores(rule, rows, span, log_priors)
        xp = get_namespace(scores)
        scores -= xp.log(xp.sum(xp.exp(scores), axis=0))
        return scores

    return map_row_blocks(rule, rows, compute_block)


def compute_decision_values(rule: Rule, rows: FeatureMatrix, bias: FloatArray) -> Any:
    """Return (n,) log odds of the second of two classes, or else (n, k) scores. `bias` is the log priors."""

    def compute_block(span: slice, out: Array | None) -> Any:
        block = read_block(rule, rows, span)
        if len(bias) == 2:
            if (log_odds := rule.compute_log_odds(block, bias)) is not None and _is_finite(log_odds):
                return log_odds
            scores = compute_relative_scores(rule, rows, span, bias)
            return scores[1, :] - scores[0, :]
        scores = rule.compute_scores(block, bias, out) if type(rule) is LinearRule else rule.compute_scores(block, bias)
        if _is_finite(scores) or (xp := get_namespace(scores)).all(xp.isfinite(xp.max(scores, axis=0))):
            return scores
        return compute_relative_scores(rule, rows, span, bias)

    return map_row_blocks(rule, rows, compute_block)


def predict_classes(rule: Rule, rows: FeatureMatrix, decision: Decision, labels: Array) -> Any:
    """Return, for every row, the entry of `labels` for the first class with minimum expected cost."""
    if labels.dtype.kind == "O":  # Copy objects only once, since every copy updates reference counts.
        return labels.take(copy_to_host(predict_classes(rule, rows, decision, np.arange(len(labels)))))
    labels_are_indices = len(rows) > 1000 and labels.dtype.kind in "iub" and labels.tolist() == [*range(len(labels))]
    bias = decision.log_cost_weighted_priors if len(decision.priors) == 2 else None

    def compute_block(span: slice, out: Array | None) -> Any:
        log_odds = None if bias is None else rule.compute_log_odds(read_block(rule, rows, span), bias)
        if log_odds is not None and _is_finite(log_odds):
            indices = log_odds > TIE_TOLERANCE
        else:
            indices = find_first_true(_find_minimum_cost_classes(rule, rows, span, decision))
        if labels_are_indices and type(indices) is np.ndarray:
            return indices.astype(labels.dtype, copy=False) if out is None else indices
        if (xp := get_namespace(indices)) is np or labels.dtype.kind not in "fiub":
            return labels.take(copy_to_host(indices), mode="clip", out=out)
        return xp.take(copy_to_device(indices, labels), xp.astype(indices, xp.int64, copy=False))

    return map_row_blocks(rule, rows, compute_block)


def find_ties(rule: Rule, rows: FeatureMatrix, decision: Decision) -> Any:
    def compute_block(span: slice, _: object) -> Any:
        is_minimum = _find_minimum_cost_classes(rule, rows, span, decision)
        return get_namespace(is_minimum).count_nonzero(is_minimum, axis=0) > 1

    return map_row_blocks(rule, rows, compute_block)


def _is_finite(values: Any) -> bool:
    """Test with one reduction. Finite values above 1e154 can also fail, and then take the slow path."""
    if type(values) is np.ndarray and values.flags.forc:
        vector = values.ravel("K")
        return math.isfinite(dot(vector, vector))
    return math.isfinite(get_namespace(values).sum(values))


def _compute_block_probabilities(rule: Rule, rows: FeatureMatrix, span: slice, bias: FloatArray, out: Any) -> Any:
    log_odds = rule.compute_log_odds(read_block(rule, rows, span), bias) if len(bias) == 2 else None
    if log_odds is not None and (xp := get_namespace(log_odds)).max(xp.abs(log_odds)) < MAX_LOG_ODDS:
        odds = xp.exp(log_odds)
        if xp is not np:
            return xp.stack([xp.ones_like(odds), odds]) / (1.0 + odds)
        proba = np.empty((2, len(odds))) if out is None else out
        proba[0, :], proba[1, :] = 1.0, odds
        odds += 1.0
        proba /= odds
        return proba
    scores = compute_relative_scores(rule, rows, span, bias)
    xp = get_namespace(scores)
    proba = xp.exp(scores) if out is None else np.exp(scores, out=out)
    proba /= xp.sum(proba, axis=0)
    return proba


def _find_minimum_cost_classes(rule: Rule, rows: FeatureMatrix, span: slice, decision: Decision) -> Any:
    if (bias := decision.log_cost_weighted_priors) is None:
        proba = _compute_block_probabilities(rule, rows, span, decision.log_priors, None)
        return decision.find_minimum_cost_classes(proba)
    scores = rule.compute_scores(read_block(rule, rows, span), bias)
    if _is_finite(max_scores := get_namespace(scores).max(scores, axis=0)):
        max_scores -= TIE_TOLERANCE
        return scores >= max_scores
    return compute_relative_scores(rule, rows, span, bias) >= -TIE_TOLERANCE


def compute_relative_scores(rule: Rule, rows: FeatureMatrix, span: slice, bias: FloatArray) -> Any:
    """Return (k, m) scores minus their maximum over classes. Raise `InputError` if a row is not finite."""
    scores = rule.compute_scores(read_block(rule, rows, span), bias)
    max_scores = get_namespace(scores).max(scores, axis=0)
    scores -= max_scores
    if _is_finite(max_scores):
        return scores
    rows.require_finite(span)
    # Extrapolate the scores that overflowed from nearer points on the same ray from the center.
    host_scores, overflowed = np.array(copy_to_host(scores)), np.flatnonzero(~np.isfinite(copy_to_host(max_scores)))
    if not len(overflowed):  # `_is_finite` also fails for finite values above 1e154.
        return scores
    block = rows.read_dense(span)[overflowed]
    for exponent in range(7 * SHRINK_EXPONENT, 0, -SHRINK_EXPONENT):  # The least scaled finite result is kept.
        offsets = np.ldexp(block, -exponent) - np.ldexp(rule.center, -exponent)
        scaled = rule.compute_scores(rule.center + offsets, bias)
        is_finite = np.isfinite(max_scores := scaled.max(axis=0))
        host_scores[:, overflowed[is_finite]] = np.ldexp(scaled - max_scores, rule.degree * exponent)[:, is_finite]
    return copy_to_device(scores, host_scores)
