"""The mean gradient of the log odds along a path, for rules with Gaussian components."""

from collections.abc import Callable

import numpy as np

from discrim.core.covariance.separators import Separators
from discrim.core.missing.marginal import MarginalGaussians
from discrim.core.missing.rules import MarginalScorer
from discrim.core.rules.construction import GaussianRule
from discrim.core.rules.linear import LinearRule
from discrim.core.runtime.arrays import FloatArray, IndexArray
from discrim.models.explanation.component_weights import ComponentWeights
from discrim.models.explanation.path import IntegrationPaths

# Multiplies vectors by the precision matrix of a component, given its index and the vectors' row indices.
type PrecisionProduct = Callable[[int, IndexArray, FloatArray], FloatArray]


def compute_gaussian_gradients(
    rule: GaussianRule, scorer: MarginalScorer | None, paths: IntegrationPaths, weights: ComponentWeights
) -> FloatArray:
    """Return (m, p) mean gradients. Those of a row with NaN come from the marginal in `scorer`."""
    if scorer is None or not (is_incomplete := np.isnan(paths.ends).any(axis=1)).any():
        return _compute_complete_gradients(rule, paths, weights)
    gradients, is_complete = np.empty(paths.ends.shape), ~is_incomplete
    gradients[is_incomplete] = _compute_marginal_gradients(
        scorer.rule_components, paths.select_rows(is_incomplete), weights.select_rows(is_incomplete)
    )
    if is_complete.any():
        gradients[is_complete] = _compute_complete_gradients(
            rule, paths.select_rows(is_complete), weights.select_rows(is_complete)
        )
    return gradients


def _compute_complete_gradients(rule: GaussianRule, paths: IntegrationPaths, weights: ComponentWeights) -> FloatArray:
    if isinstance(rule, LinearRule):
        return _combine_differences(weights, lambda index: rule.compute_relative_coefficients(index)[0])
    gradients = _sum_component_gradients(
        rule.means, paths, weights, lambda index, _, vectors: rule.whiteners[index].solve(vectors)
    )
    if rule.separators is not None:
        gradients += rule.separators.compute_coefficients(_compute_separator_steps(rule.separators, weights))
    return gradients


def _compute_marginal_gradients(
    gaussians: MarginalGaussians, paths: IntegrationPaths, weights: ComponentWeights
) -> FloatArray:
    is_missing, means = np.isnan(paths.ends), gaussians.means

    def multiply(index: int, rows: IndexArray, vectors: FloatArray) -> FloatArray:
        return gaussians.multiply_precision(index, vectors, is_missing[rows])

    if len(gaussians.conditioners) == 1:  # The quadratic terms cancel.
        differences = _combine_differences(weights, lambda index: means - means[index])
        gradients = multiply(0, np.arange(len(differences)), differences)
    else:
        gradients = _sum_component_gradients(means, paths, weights, multiply)
    if (separators := gaussians.separators) is not None:
        is_used = gaussians.find_observed_separators(is_missing)
        gradients += separators.compute_coefficients(_compute_separator_steps(separators, weights) * is_used)
    return gradients


def _combine_differences(weights: ComponentWeights, compute_differences: Callable[[int], FloatArray]) -> FloatArray:
    """Return the weighted sums of (g, q) values, which `compute_differences` gives relative to one component."""
    components = weights.dominant_components
    row_groups = {index: np.flatnonzero(components == index) for index in np.unique(components).tolist()}
    sums = np.concatenate([weights.integrals[rows] @ compute_differences(index) for index, rows in row_groups.items()])
    return np.asarray(sums[np.concatenate([*row_groups.values()]).argsort()])


def _compute_separator_steps(separators: Separators, weights: ComponentWeights) -> FloatArray:
    return _combine_differences(weights, lambda index: separators.centroids - separators.centroids[index])


def _sum_component_gradients(
    means: FloatArray, paths: IntegrationPaths, weights: ComponentWeights, multiply: PrecisionProduct
) -> FloatArray:
    """Sum the integrals of ``w * precision @ (mean - start - t * displacement)`` over the components."""
    gradients = np.zeros(paths.ends.shape)
    for index in np.flatnonzero(weights.integrals.any(axis=0)).tolist():
        rows = np.flatnonzero(weights.integrals[:, index])
        vectors = weights.integrals[rows, index, None] * (means[index] - paths.starts[rows])
        vectors -= weights.first_moments[rows, index, None] * paths.displacements[rows]
        gradients[rows] += multiply(index, rows, vectors)
    return gradients
