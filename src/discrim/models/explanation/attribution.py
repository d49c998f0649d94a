"""Explanation of preprocessed rows, one block at a time."""

from dataclasses import replace

import numpy as np

from discrim.core.data.feature_matrix import CACHE_BLOCK_SIZE, FeatureMatrix, IncompleteMatrix
from discrim.core.rules.blockwise import DenseBlockOperation, map_row_blocks
from discrim.core.rules.decision import TIE_TOLERANCE, Decision
from discrim.core.rules.scoring import Rule, compute_relative_scores, predict_classes
from discrim.core.runtime.arrays import FloatArray, IndexArray
from discrim.core.runtime.backend import copy_to_host
from discrim.core.runtime.memory import require_memory
from discrim.models.explanation.path import IntegrationPaths
from discrim.models.explanation.result import Explanation
from discrim.models.explanation.rules import compute_class_means, compute_mean_gradients, impute_paths
from discrim.models.fitted_model import FittedModel, evaluate_fit
from discrim.preprocessing.compositions import find_composition_outputs
from discrim.preprocessing.preprocessor import Preprocessor

MAX_BLOCK_VALUES = 4 * CACHE_BLOCK_SIZE
WORK_FACTOR = 5  # The cost of an explanation relative to a prediction.


def explain_rows(state: FittedModel, rows: FeatureMatrix) -> Explanation:
    """Explain the prediction for each of `rows`, which have passed through `state.preprocessor`."""
    if state.accepts_missing:
        return evaluate_fit(state.fit, rows, lambda fit, view: _explain_view(state, replace(state, source=fit), view))
    return _explain_view(state, state, rows)


def _explain_view(state: FittedModel, view_state: FittedModel, rows: FeatureMatrix) -> Explanation:
    """`view_state` is `state`, or its extension to missing values."""
    rule, decision, classes, preprocessor = view_state.fit.rule, state.decision, state.fit.classes, state.preprocessor
    names = state.source.feature_names if preprocessor is None else preprocessor.input_names
    if names is None:
        names = np.array([f"x{index}" for index in range(rows.shape[1])], dtype=object)
    description = f"Explaining {len(rows):,} rows of {len(names):,} columns"
    require_memory(len(rows) * len(names), description, "Pass fewer rows at a time.")
    class_means = compute_class_means(rule)
    compositions = [] if preprocessor is None else find_composition_outputs(preprocessor)
    predicted = copy_to_host(predict_classes(view_state.decision_rule, rows, decision, np.arange(len(classes))))

    def compute_block(span: slice, _: object) -> FloatArray:
        block = rows.read_dense(span)
        scores = _compute_scores(rule, block, decision)
        codes = predicted[span], _find_runner_up(decision, scores, predicted[span])
        starts = class_means[codes[0]] / 2 + class_means[codes[1]] / 2
        paths = impute_paths(rule, IntegrationPaths(np.where(np.isnan(block), np.nan, starts), block, *codes))
        gradients = compute_mean_gradients(rule, paths)
        for parts in compositions:  # The gradient in the log parts, whichever part the rule omits as redundant.
            gradients[:, parts] -= gradients[:, parts].mean(axis=1, keepdims=True)
        terms = np.where((paths.displacements != 0) & (gradients != 0), gradients * paths.displacements, 0)
        contributions = terms if preprocessor is None else _sum_by_input_column(terms, preprocessor)
        baseline = _compute_baseline(rule, paths, decision, is_complete=not np.isnan(block).any())
        _distribute_residuals(_get_log_odds(scores, paths), baseline, contributions)
        return np.vstack([paths.runner_up, baseline, contributions.T])

    block_size = max(min(rule.rows_per_block, MAX_BLOCK_VALUES // (len(names) + rows.shape[1] + len(classes))), 1)
    operation = DenseBlockOperation(False, block_size, WORK_FACTOR * (rule.work_per_row + 20 * len(names)))
    values = copy_to_host(map_row_blocks(operation, rows, compute_block))
    runner_up = classes[values[:, 0].astype(np.intp)]
    return Explanation(classes[predicted], runner_up, values[:, 1], values[:, 2:], np.array(names))


def _compute_scores(rule: Rule, block: FloatArray, decision: Decision) -> FloatArray:
    """Return (k, m) log posteriors minus their maximum."""
    return np.asarray(compute_relative_scores(rule, IncompleteMatrix(block), slice(0, len(block)), decision.log_priors))


def _compute_baseline(rule: Rule, paths: IntegrationPaths, decision: Decision, is_complete: bool) -> FloatArray:
    """Return the log odds at the reference points. Complete rows with the same two classes share one."""
    keys = paths.predicted * len(decision.priors) + paths.runner_up if is_complete else np.arange(len(paths.starts))
    distinct = np.unique_all(keys)
    scores = _compute_scores(rule, paths.starts[distinct.indices], decision)
    return _get_log_odds(scores[:, distinct.inverse_indices], paths)


def _get_log_odds(scores: FloatArray, paths: IntegrationPaths) -> FloatArray:
    rows = np.arange(scores.shape[1])
    return np.asarray(scores[paths.predicted, rows] - scores[paths.runner_up, rows])


def _find_runner_up(decision: Decision, scores: FloatArray, predicted: IndexArray) -> IndexArray:
    """Return the class of minimum expected cost other than `predicted`. A tie goes to the more probable class."""
    is_candidate = np.arange(len(scores))[:, None] != predicted
    if np.count_nonzero(decision.priors) > 1:
        is_candidate &= decision.priors[:, None] > 0
    if decision.log_cost_weighted_priors is None:
        utilities = -np.log(decision.costs.T @ np.exp(scores))
    else:
        utilities = scores + (0 if decision.specified_costs is None else decision.log_miss_regrets[:, None])
    for criterion in (utilities, scores):
        is_candidate &= criterion >= criterion.max(axis=0, where=is_candidate, initial=-np.inf) - TIE_TOLERANCE
    return np.asarray(is_candidate.argmax(axis=0))


def _sum_by_input_column(terms: FloatArray, preprocessor: Preprocessor) -> FloatArray:
    sources, first_outputs = np.unique(preprocessor.output_sources, return_index=True)
    sums = np.zeros((len(terms), len(preprocessor.columns)))
    sums[:, sources] = np.add.reduceat(terms, first_outputs, axis=1)
    return sums


def _distribute_residuals(log_odds: FloatArray, baseline: FloatArray, contributions: FloatArray) -> None:
    """Add the rounding and quadrature error to `contributions` in proportion to their magnitudes, in place.

    It goes to `baseline` if it exceeds their sum of magnitudes, so that no contribution changes sign.
    """
    residuals, magnitudes = log_odds - baseline - contributions.sum(axis=1), np.abs(contributions)
    totals, is_finite = magnitudes.sum(axis=1), np.isfinite(residuals)
    is_small = is_finite & (np.abs(residuals) < totals)
    contributions[is_small] += magnitudes[is_small] * (residuals[is_small] / totals[is_small])[:, None]
    baseline[is_finite & ~is_small] += residuals[is_finite & ~is_small]
