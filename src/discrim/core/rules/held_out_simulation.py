"""Held-out scores where no rows are at hand, from Gaussian rows that are consistent with the moments."""

from collections.abc import Iterator

import numpy as np

from discrim.core.covariance.parameters import GaussianParameters
from discrim.core.data.class_weights import ClassWeightStatistics
from discrim.core.linalg.scatter import FactoredScatter, Scatter
from discrim.core.moments.class_moments import ClassMoments
from discrim.core.rules.held_out_scores import HeldOutScores, ResidualBatch, get_batch_size, score_residuals
from discrim.core.rules.scoring import Rule
from discrim.core.rules.typicality_estimation import compute_precision_dof
from discrim.core.runtime.arrays import FloatArray, compute_squared_norms, divide_or_zero
from discrim.core.runtime.threads import split_slice

MIN_ROWS, MAX_ROWS, VALUE_BUDGET = 100, 1000, 10**7
KNOWN_CLASS_ROWS = 10_000
MIN_WEIGHT_UNIFORMITY = 0.1


def simulate_scores(parameters: GaussianParameters, moments: ClassMoments) -> HeldOutScores:
    scores = score_residuals(parameters, moments, _generate_batches(moments, parameters.has_shared_covariance))
    assert scores is not None
    if moments.is_wide:
        class_indices = [None] if parameters.has_shared_covariance else range(len(moments.classes))
        for distances, index in zip(scores.distances, class_indices, strict=True):
            distances[:] /= _estimate_weight_uniformity(moments.weight_statistics, _choose_source_class(moments, index))
    return scores


def simulate_known_scores(parameters: GaussianParameters, rule: Rule) -> HeldOutScores:
    """Score new rows from classes whose parameters are known."""
    rng, (k, p), parts = np.random.default_rng(0), parameters.means.shape, []
    row_count = min(max(VALUE_BUDGET // (k * max(k, p)), MIN_ROWS), KNOWN_CLASS_ROWS)
    for code, mean in enumerate(parameters.means):
        covariance = parameters.covariances[code % len(parameters.covariances)].empirical
        factor = covariance.compute_correlation_factor(np.arange(p)) * covariance.column_norms
        draws, ones = rng.standard_normal((row_count, len(factor))), np.ones(row_count)
        scores, distances = rule.compute_scores(mean + draws @ factor, np.zeros(k)), compute_squared_norms(draws)
        parts.append(HeldOutScores(np.full(row_count, code), ones, ones, scores, distances[None]))
    return HeldOutScores.concatenate(parts)


def _choose_source_class(moments: ClassMoments, class_index: int | None) -> int | None:
    """Return None, for the pooled residuals, if the class has too few rows to hold one out."""
    has_rows = class_index is not None and moments.by_class and moments.weight_statistics.row_counts[class_index] >= 3
    return class_index if has_rows else None


def _generate_batches(moments: ClassMoments, is_pooled: bool) -> Iterator[ResidualBatch]:
    statistics, p, rng = moments.weight_statistics, moments.n_features, np.random.default_rng(0)
    present = np.flatnonzero(statistics.total_weights).tolist()
    row_count = min(max(VALUE_BUDGET // p, MIN_ROWS), MAX_ROWS)
    row_count = max(min(row_count, (2 if is_pooled else 4) * row_count // len(present)), MIN_ROWS // 2)
    for code in present:
        if (source := _choose_source_class(moments, None if is_pooled else code)) is None:
            scatter, scale = moments.pooled_scatter, statistics.pooled_covariance_scale
            row_dof = moments.distinct_row_count - len(present)
        else:
            scatter, scale = moments.class_scatters[source], statistics.class_covariance_scales[source]
            row_dof = statistics.row_counts[source] - 1
        dof = compute_precision_dof(statistics, source, p)
        if moments.is_wide:
            dof = min(dof, max(int(row_dof), 1))
        removed_count = statistics.observations_per_weight / (scale * dof)
        covariance, weight = scatter.scale(scale), statistics.counts[code] / row_count
        variance_ratio = 1 + 1 / statistics.effective_counts[code]
        for span in split_slice(slice(0, row_count), get_batch_size(p)):
            ones = np.ones(span.stop - span.start)
            rows = _simulate_residuals(covariance, dof, len(ones), rng)
            yield ResidualBatch(code, rows, ones * removed_count, ones * weight, ones, ones * variance_ratio)


def _estimate_weight_uniformity(statistics: ClassWeightStatistics, class_index: int | None) -> float:
    """Estimate the ratio of the weights' harmonic mean to their mean, assuming a gamma distribution.

    On wide data, simulated rows have smaller distances than real ones by at most this factor.
    """
    classes = slice(None) if class_index is None else [class_index]
    effective_count = (statistics.total_weights[classes].sum() / np.hypot.reduce(statistics.weight_norms[classes])) ** 2
    return float(np.clip(2 - statistics.row_counts[classes].sum() / effective_count, MIN_WEIGHT_UNIFORMITY, 1))


def _simulate_residuals(covariance: Scatter, dof: float, row_count: int, rng: np.random.Generator) -> FloatArray:
    """Draw residuals of Gaussian data, conditional on its sample covariance.

    Given their scatter F'F, the residuals are u'F, with u uniform on a sphere in `dof` dimensions.
    """
    p = len(covariance.column_norms)
    if isinstance(covariance, FactoredScatter) and len(covariance.factor) < p:
        eigenvalues, eigenvectors = covariance.compute_row_spectrum((covariance.column_norms > 0).astype(float))
        basis = eigenvectors[:, eigenvalues > 1e-10 * eigenvalues.max(initial=0)]
        draws = rng.standard_normal((row_count, basis.shape[1]))
        rows = covariance.factor.combine_rows(basis @ draws.T)
    else:
        factor = covariance.compute_correlation_factor(np.arange(p)) * covariance.column_norms
        draws = rng.standard_normal((row_count, len(factor)))
        rows = draws @ factor
    rank = draws.shape[1]
    squared_norms = (draws**2).sum(axis=1) + (rng.chisquare(dof - rank, row_count) if dof > rank else 0)
    return np.asarray(rows * np.sqrt(divide_or_zero(max(dof, rank), squared_norms))[:, None])
