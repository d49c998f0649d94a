"""The description of a rule's class scores."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from discrim.core.kernel.feature_map import MAX_STANDARDIZED_VALUE, FeatureMap
from discrim.core.kernel.rule import KernelRule
from discrim.core.linalg.whitening import DenseWhitener, LowRankWhitener, Whitener
from discrim.core.mixture.rule import MixtureRule
from discrim.core.rules.affine import MAX_TERM_MAGNITUDE
from discrim.core.rules.calibration import CalibratedRule
from discrim.core.rules.linear import LinearRule
from discrim.core.rules.quadratic import MAX_WHITENED_OFFSET, QuadraticRule
from discrim.core.rules.scoring import Rule
from discrim.core.runtime.arrays import EPS, FloatArray, IndexArray, compute_squared_norms
from discrim.core.runtime.errors import InputError
from discrim.core.sparse.rule import ColumnSubsetRule
from discrim.export.description.expressions import Expression, combine, concatenate, select
from discrim.export.description.scaling import ScaledRows, ScoreScale

MAX_REFINEMENT_PASSES = 3


@dataclass(frozen=True, slots=True, eq=False)
class Scores:
    """The scaled scores of the classes whose bias is finite. They are NaN if any feature is."""

    values: Expression
    scale: ScoreScale


def describe_scores(rule: Rule, features: Expression, bias: FloatArray, expand_low_rank: bool) -> Scores:
    """Return the counterpart of `rule.compute_scores`, for the features in `find_used_features(rule)`.

    `expand_low_rank` replaces a low-rank whitener by a triangular matrix, which needs no intermediate results.
    """
    match rule:
        case CalibratedRule():
            scores = describe_scores(rule.rule, features, rule.convert_bias(bias), expand_low_rank)
            return replace(scores, values=scores.values * rule.inverse_temperature)
        case ColumnSubsetRule():
            return describe_scores(rule.rule, features, bias, expand_low_rank)
        case MixtureRule():
            return _describe_mixture_scores(rule, features, bias, expand_low_rank)
        case LinearRule():
            center = None if rule.has_distant_class or rule.separators is not None else rule.center
            rows = ScaledRows.from_features(features, np.abs(rule.coefficients[0]).max(axis=0), center)
            return Scores(_describe_linear_scores(rule, rows, bias), ScoreScale(rows.scale, rule.degree))
        case QuadraticRule():
            return _describe_quadratic_scores(rule, features, bias, expand_low_rank)
        case KernelRule():
            codes = _find_possible_classes(bias)
            scale = select([(features.apply("abs").reduce("sum") >= 0.0, 1.0)])
            products = describe_similarities(rule.feature_map, features) @ rule.coef[codes].T
            return Scores((products + (rule.intercept + bias)[codes]) * scale, ScoreScale(scale, rule.degree))
    raise InputError(f"model cannot be exported: its rule has the unknown type {type(rule).__name__}.")


def describe_similarities(feature_map: FeatureMap, features: Expression) -> Expression:
    """Return the counterpart of `feature_map.compute_similarities`."""
    standardizer, limit = feature_map.standardizer, MAX_STANDARDIZED_VALUE
    rows = (features - standardizer.center) * standardizer.inverse_scales
    rows = select([(rows > limit, limit), (rows < -limit, -limit)], rows)
    if feature_map.landmarks is None:
        return rows
    products, gamma = rows @ feature_map.landmarks.T, feature_map.gamma
    if feature_map.kernel == "rbf":
        squared_norms = rows.apply("square").reduce("sum")
        exponents = 2 * gamma * products - gamma * squared_norms - gamma * feature_map.squared_landmark_norms
        return exponents.apply("exp")
    if feature_map.kernel == "poly":
        products = base = gamma * products + 1.0
        for _ in range(feature_map.degree - 1):
            products = products * base
    return products


def find_used_features(rule: Rule) -> IndexArray:
    if isinstance(rule, CalibratedRule):
        return find_used_features(rule.rule)
    return rule.columns if isinstance(rule, ColumnSubsetRule) else np.arange(len(rule.center))


def find_base_rule(rule: Rule, bias: FloatArray) -> tuple[Rule, int]:
    """Return the linear, quadratic or kernel rule inside `rule`, and the number of its scores that are described."""
    match rule:
        case CalibratedRule() | ColumnSubsetRule():
            return find_base_rule(rule.rule, bias)
        case MixtureRule():
            return find_base_rule(rule.component_rule, bias[rule.component_classes] + rule.log_mixing_weights)
    return rule, len(_find_possible_classes(bias))


def count_products(rule: Rule, k: int, expand_low_rank: bool) -> int:
    """Return the number of coefficients in `k` scores of a base rule, without computing them."""
    match rule:
        case LinearRule():
            column_count = int(np.count_nonzero(rule.coefficients[0].any(axis=0)))
            return k * column_count * (1 + (k - 1) * _count_refinement_passes(rule))
        case QuadraticRule():
            count = k * max(_count_whitener_products(whitener, expand_low_rank) for whitener in rule.whiteners)
            return count + (count_products(rule.separator_rule, k, expand_low_rank) if rule.separator_rule else 0)
        case KernelRule():
            return rule.feature_map.feature_count * (k + len(rule.center) * (rule.feature_map.landmarks is not None))
    return 0


def _count_whitener_products(whitener: Whitener, expand_low_rank: bool) -> int:
    rank = len(whitener.columns)
    if isinstance(whitener, LowRankWhitener) and not expand_low_rank:
        return len(whitener.eigenvalues) * len(whitener.inverse_scales)
    return rank * (rank + 1) // 2


def _find_possible_classes(bias: FloatArray) -> list[int]:
    return [int(code) for code in np.flatnonzero(bias > -np.inf)]


def _describe_mixture_scores(
    rule: MixtureRule, features: Expression, bias: FloatArray, expand_low_rank: bool
) -> Scores:
    """Take the logsumexp of the subclass scores within each class."""
    component_bias = bias[rule.component_classes] + rule.log_mixing_weights
    components = describe_scores(rule.component_rule, features, component_bias, expand_low_rank)
    _, classes = np.unique(rule.component_classes[_find_possible_classes(component_bias)], return_inverse=True)
    membership = np.equal.outer(classes, np.arange(classes.max() + 1))
    maxima = concatenate([components.values.take(np.flatnonzero(mask)).reduce("max") for mask in membership.T])
    maxima = maxima.store("max_subclass")
    odds = components.scale.compute_odds(components.values - maxima.take(classes))
    sums = (odds @ membership.astype(np.float64)).store("subclass_sum")
    return replace(components, values=maxima + components.scale.apply(sums.apply("log")))


def _describe_linear_scores(rule: LinearRule, rows: ScaledRows, bias: FloatArray) -> Expression:
    codes = _find_possible_classes(bias)
    if rule.separators is not None and rule.axes is None:
        gaussian_rule = LinearRule(rule.means, rule.class_weights, rule.whitener)
        if not gaussian_rule.has_distant_class:
            separator_rule = LinearRule.from_separators(rule.means, rule.class_weights, rule.separators)
            separator_term = _describe_separator_term(separator_rule, rows, codes)
            return (_describe_linear_scores(gaussian_rule, rows, bias) + separator_term).store("linear")

    def compute_relative_scores(code: int) -> Expression:
        coef, intercept = rule.compute_relative_coefficients(code)
        return rows.compute_affine(rule.means[code], coef[codes].T, (intercept + bias)[codes])

    return _refine_scores(rule, rows, bias, compute_relative_scores)


def _describe_separator_term(rule: LinearRule, rows: ScaledRows, codes: list[int]) -> Expression:
    """Return the scores of a rule that has only separators, minus their maximum. `rows` must not be centered.

    As in `SeparatorTerm`, residuals are whitened first, so that a row midway between two levels is tied exactly.
    """
    separators = rule.separators
    assert separators is not None
    parts = [rows.values.take(separators.columns)] if len(separators.columns) else []
    if separators.directions.size:
        parts.append((rows.values @ separators.directions).store("separator"))
    coordinates, class_values = concatenate(parts), separators.project(rule.means)

    def compute_relative_scores(code: int) -> Expression:
        residuals: Expression = (coordinates - rows.scale * class_values[code]) / separators.standard_deviations
        differences: FloatArray = separators.centroids[codes] - separators.centroids[code]
        return residuals @ differences.T - rows.scale * (compute_squared_norms(differences) / 2)

    bias = np.where(np.isin(np.arange(len(rule.means)), codes), 0, -np.inf)
    scores = _refine_scores(rule, rows, bias, compute_relative_scores)
    return scores - scores.reduce("max").store("max_separator")


def _refine_scores(
    rule: LinearRule, rows: ScaledRows, bias: FloatArray, compute_relative_scores: Callable[[int], Expression]
) -> Expression:
    """Score relative to the center and then, if a class is distant, relative to each row's best class."""
    codes, (coef, intercept) = _find_possible_classes(bias), rule.coefficients
    scores = rows.compute_affine(rule.center, coef[codes].T, (intercept + bias)[codes]).store("linear")
    if pass_count := _count_refinement_passes(rule):
        branches = list(map(compute_relative_scores, codes))
        for _ in range(pass_count):
            best = (scores >= scores.reduce("max").store("max_linear")).reduce("first_true").store("best")
            scores = select((combine("=", best, i), branch) for i, branch in enumerate(branches)).store("linear")
    return scores


def _count_refinement_passes(rule: LinearRule) -> int:
    """Each pass identifies the best class to within the rounding error of the previous pass."""
    magnitude = -rule.coefficients[1].min()
    return sum(bool(magnitude * EPS**index > MAX_TERM_MAGNITUDE) for index in range(MAX_REFINEMENT_PASSES))


def _describe_quadratic_scores(
    rule: QuadraticRule, features: Expression, bias: FloatArray, expand_low_rank: bool
) -> Scores:
    codes, separator_rule = _find_possible_classes(bias), rule.separator_rule
    factors = [_prepare_factor(rule.whiteners[code], features.width, expand_low_rank) for code in codes]
    # The inverse scales bound the entries of a low-rank whitener.
    bounds = [f.inverse_scales if isinstance(f, LowRankWhitener) else np.abs(f).max(axis=1) for f in factors]
    if separator_rule is not None:
        bounds.append(np.abs(separator_rule.coefficients[0]).max(axis=0))
    is_near = separator_rule is None and all(
        not isinstance(factor, LowRankWhitener) and (offset @ np.abs(factor)).max() <= MAX_WHITENED_OFFSET
        for offset, factor in zip(np.abs(rule.means[codes] - rule.center), factors, strict=True)
    )
    rows = ScaledRows.from_features(features, np.max(bounds, axis=0), rule.center if is_near else None)
    scale = ScoreScale(rows.scale, rule.degree)
    whitened = (_whiten_rows(rows, mean, factor) for mean, factor in zip(rule.means[codes], factors, strict=True))
    distances = concatenate([coordinates.apply("square").reduce("sum") for coordinates in whitened])
    scores = scale.apply((bias - rule.log_dets / 2)[codes]) - 0.5 * distances
    if separator_rule is not None:
        scores = scores + _describe_separator_term(separator_rule, rows, codes) * rows.scale
    return Scores(scores.store("quadratic"), scale)


def _prepare_factor(whitener: Whitener, p: int, expand_low_rank: bool) -> FloatArray | LowRankWhitener:
    if isinstance(whitener, DenseWhitener):
        return whitener.matrix if whitener.matrix.size else np.zeros((p, 1))
    if isinstance(whitener, LowRankWhitener) and not expand_low_rank:
        return whitener
    return np.linalg.qr(whitener.whiten(np.eye(p)).T, mode="r").T  # Preserves norms and halves the term count.


def _whiten_rows(rows: ScaledRows, mean: FloatArray, factor: FloatArray | LowRankWhitener) -> Expression:
    if not isinstance(factor, LowRankWhitener):
        return rows.compute_affine(mean, factor)
    # With B = U'G, the whitener is I - B' diag(1 / (s (1 + s))) B on the scaled columns, where s^2 = 1 + e.
    square_roots = np.sqrt(1 + factor.eigenvalues)
    basis = factor.factor.combine_rows(factor.eigenvectors / np.sqrt(square_roots * (1 + square_roots)))
    basis *= factor.inverse_scales
    scaled = rows.subtract(mean) * factor.inverse_scales
    return scaled - (scaled @ basis.T) @ basis
