"""The error rate of a rule on data drawn from its fitted Gaussians."""

from collections.abc import Iterator

import numpy as np
from scipy.special import ndtr, ndtri, softmax
lazy from scipy.stats import qmc  # The import takes most of a second.

from discrim.core.rules.decision import TIE_TOLERANCE, Decision, find_first_true
from discrim.core.rules.linear import LinearRule
from discrim.core.rules.quadratic import QuadraticRule
from discrim.core.runtime.arrays import FloatArray, compute_squared_norms

VALUES_PER_BATCH = 2**20
MIN_DRAWS, MAX_DRAWS = 2**8, 2**17
WORK_BUDGET = 2**34
MAX_SOBOL_DIMENSIONS = 256


def compute_gaussian_error(rule: LinearRule | QuadraticRule, decision: Decision) -> float:
    """Return the error rate: exact for a linear rule on two classes, and otherwise by numerical integration."""
    class_indices, bias = np.flatnonzero(decision.priors).tolist(), decision.log_cost_weighted_priors
    if len(class_indices) == 1:
        return 0.0
    if isinstance(rule, LinearRule) and len(class_indices) == 2 and bias is not None:
        first, second = class_indices
        distance, log_odds = np.linalg.norm(rule.whiten_mean_differences(first)[second]), bias[second] - bias[first]
        if distance == 0:
            return float(decision.priors[first if log_odds > TIE_TOLERANCE else second])
        errors = ndtr(np.array([log_odds, -log_odds]) / distance - distance / 2)
    else:
        errors = [_integrate_posterior_error(rule, decision, index) for index in class_indices]
    return float(decision.priors[class_indices] @ errors)


def _integrate_posterior_error(rule: LinearRule | QuadraticRule, decision: Decision, class_index: int) -> float:
    """Return the mean posterior probability of a wrong decision, over draws from one class.

    Its prior-weighted sum is the error rate, with far lower variance than a count of misclassifications.
    """
    draw_scores = _draw_linear_scores if isinstance(rule, LinearRule) else _draw_quadratic_scores
    batch_means = []
    for scores in draw_scores(rule, decision.log_priors, class_index):  # type: ignore[arg-type]
        proba = softmax(scores, axis=0)
        proba[find_first_true(decision.find_minimum_cost_classes(proba)), np.arange(proba.shape[1])] = 0
        batch_means.append(proba.sum(axis=0).mean())
    return float(np.mean(batch_means))


def _draw_linear_scores(rule: LinearRule, bias: FloatArray, class_index: int) -> Iterator[FloatArray]:
    centroids, k = rule.whiten_mean_differences(class_index), len(bias)
    if centroids.shape[1] >= k:  # The scores depend only on the span of the means.
        left_vectors, singular_values, _ = np.linalg.svd(centroids, full_matrices=False)
        centroids = (left_vectors * singular_values)[:, :-1]
    for draws in _draw_normal_batches(centroids.shape[1], k * (centroids.size + 100 * k)):
        yield centroids @ draws.T + (bias - compute_squared_norms(centroids) / 2)[:, None]


def _draw_quadratic_scores(rule: QuadraticRule, bias: FloatArray, class_index: int) -> Iterator[FloatArray]:
    whitener, mean = rule.whiteners[class_index], rule.means[class_index]
    if rule.separator_rule is not None:
        bias = bias + rule.separator_rule.compute_relative_coefficients(class_index)[1]
    centered_rule = QuadraticRule(rule.means - mean, rule.whiteners)
    for draws in _draw_normal_batches(whitener.whiten(mean[None]).shape[1], len(bias) * rule.work_per_row):
        yield centered_rule.compute_scores(whitener.unwhiten(draws), bias)


def _draw_normal_batches(dimensions: int, work_per_draw: int) -> Iterator[FloatArray]:
    """Yield equal batches of standard normal rows, from a Sobol sequence up to `MAX_SOBOL_DIMENSIONS`."""
    limits = min(max(WORK_BUDGET // work_per_draw, MIN_DRAWS), MAX_DRAWS), VALUES_PER_BATCH // max(dimensions, 1)
    draw_count, max_batch_size = (1 << max(limit, 1).bit_length() - 1 for limit in limits)  # Powers of two.
    size, rng = min(draw_count, max_batch_size), np.random.default_rng(0)
    sobol = qmc.Sobol(dimensions, rng=rng) if 0 < dimensions <= MAX_SOBOL_DIMENSIONS else None
    for _ in range(draw_count // size):
        yield rng.standard_normal((size, dimensions)) if sobol is None else ndtri(sobol.random(size) + 2.0**-31)
