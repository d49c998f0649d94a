"""What an explanation needs from each type of rule: its class means and its mean gradients."""

from dataclasses import replace

import numpy as np

from discrim.core.kernel.rule import KernelRule
from discrim.core.missing.rules import ImputingScorer, IncompleteRowScorer, MarginalRule, MarginalScorer
from discrim.core.mixture.marginal import MixtureScorer
from discrim.core.mixture.rule import MixtureRule
from discrim.core.rules.calibration import CalibratedRule
from discrim.core.rules.linear import LinearRule
from discrim.core.rules.quadratic import QuadraticRule
from discrim.core.rules.scoring import Rule
from discrim.core.runtime.arrays import FloatArray
from discrim.core.runtime.errors import InputError
from discrim.core.sparse.marginal import ColumnSubsetScorer
from discrim.core.sparse.rule import ColumnSubsetRule
from discrim.models.explanation.component_weights import build_class_weights, integrate_subclass_weights
from discrim.models.explanation.gaussian_gradients import compute_gaussian_gradients
from discrim.models.explanation.kernel_gradients import compute_kernel_gradients
from discrim.models.explanation.path import IntegrationPaths


def compute_class_means(rule: Rule) -> FloatArray:
    """Return the (k, p) class means. A column that `rule` does not read has 0."""
    match rule:
        case MarginalRule() | CalibratedRule():
            return compute_class_means(rule.rule)
        case ColumnSubsetRule():
            return rule.expand_columns(rule.rule.means)
        case LinearRule() | QuadraticRule():
            return rule.means
        case KernelRule():
            return rule.feature_map.standardizer.class_means
        case MixtureRule():
            means, first_indices = rule.component_rule.means, [span.start for span in rule.class_spans]
            offsets = np.exp(rule.log_mixing_weights)[:, None] * (means - means[first_indices][rule.component_classes])
            return np.asarray(means[first_indices] + np.add.reduceat(offsets, first_indices))
    raise InputError(f"explain does not support a rule of type {type(rule).__name__}.")


def impute_paths(rule: Rule, paths: IntegrationPaths) -> IntegrationPaths:
    """If `rule` imputes missing values, hold them at a row's imputed values along its whole path."""
    if not (isinstance(rule, MarginalRule) and isinstance(rule.scorer, ImputingScorer)):
        return paths
    ends = rule.scorer.fill_rows(paths.ends)
    is_imputed = np.isnan(paths.ends) & ~np.isnan(paths.ends).all(axis=1, keepdims=True)
    return replace(paths, starts=np.where(is_imputed, ends, paths.starts), ends=np.where(is_imputed, ends, paths.ends))


def compute_mean_gradients(
    rule: Rule, paths: IntegrationPaths, scorer: IncompleteRowScorer | None = None
) -> FloatArray:
    """Return the (m, p) gradients of the log odds, averaged over each path. `scorer` extends `rule` to NaN."""
    match rule, scorer:
        case MarginalRule() as wrapper, _:
            return compute_mean_gradients(wrapper.rule, paths, wrapper.scorer)
        case CalibratedRule() as calibrated, _:
            return calibrated.inverse_temperature * compute_mean_gradients(calibrated.rule, paths, scorer)
        case ColumnSubsetRule() as subset, ColumnSubsetScorer() | None as subset_scorer:
            inner_scorer = None if subset_scorer is None else subset_scorer.scorer
            gradients = compute_mean_gradients(subset.rule, paths.select_columns(subset.columns), inner_scorer)
            return subset.expand_columns(gradients)
        case LinearRule() | QuadraticRule() as gaussian, MarginalScorer() | None as marginal:
            weights = build_class_weights(paths, len(gaussian.means))
            return compute_gaussian_gradients(gaussian, marginal, paths, weights)
        case MixtureRule() as mixture, MixtureScorer() | None as mixture_scorer:
            gaussian, marginal = mixture.component_rule, mixture_scorer.component_scorer if mixture_scorer else None
            component_rule: Rule = gaussian if marginal is None else MarginalRule(gaussian, marginal)
            weights = integrate_subclass_weights(mixture, component_rule, paths)
            return compute_gaussian_gradients(gaussian, marginal, paths, weights)
        case KernelRule() as kernel, _:
            return compute_kernel_gradients(kernel, paths)
    raise InputError(f"explain does not support missing values with a rule of type {type(rule).__name__}.")
