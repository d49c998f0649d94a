"""The "auto" shrinkage: the amount that minimizes a random-matrix estimate of the linear rule's error.

In units of the target, R is the pooled covariance, H the inverse of (1 - s) R + s I, and d a difference of
class means. One eigendecomposition of R, or of the rows' Gram matrix on wide data, serves every amount s.
"""

from typing import Any

import numpy as np

from discrim.core.covariance.oas import MIN_AUTO_SHRINKAGE
from discrim.core.covariance.rank_analysis import analyze_pooled_rank
from discrim.core.covariance.shrinkage import ShrinkageTarget, compute_target_deviations
from discrim.core.linalg.scatter import FactoredScatter, Scatter
from discrim.core.moments.class_moments import ClassMoments
from discrim.core.runtime.arrays import EPS, FloatArray, IndexArray, divide_or_zero, invert_or_zero
from discrim.core.runtime.backend import create_index_range, get_namespace
from discrim.core.runtime.normal_distribution import compute_log_normal_cdf

AUTO_SHRINKAGE_GRID = np.geomspace(1, MIN_AUTO_SHRINKAGE, 49)
# Log errors this close are tied, and the largest amount is selected.
# On wide data the curve is flat near 0, where rounding would pick the minimum.
LOSS_TOLERANCE = 1e-4
MAX_CLASS_PAIRS = 2048  # With more pairs, only the closest are summed, since they dominate the error.


def estimate_auto_shrinkage(moments: ClassMoments, target: ShrinkageTarget, has_enough_rows: bool = False) -> float:
    """`has_enough_rows` skips `analyze_pooled_rank` if the caller knows that it succeeds."""
    statistics, pooled = moments.weight_statistics, moments.pooled_covariance
    if not pooled.column_norms.any():
        return 1.0
    has_weight = statistics.total_weights > 0
    deviations = compute_target_deviations(pooled.column_norms, pooled.column_norms, target)
    with np.errstate(all="ignore"):  # Coincident or extremely distant means give infinite z-scores.
        means = moments.centered_means[has_weight] * invert_or_zero(deviations)
        eigenvalues, coordinates, null_gram = _decompose_means(pooled, deviations, means)
        pairs = _select_class_pairs(eigenvalues, coordinates, null_gram)
        rank = int(np.count_nonzero(eigenvalues))
        distinct_fraction = 1.0 if has_enough_rows else _estimate_distinct_fraction(moments, rank)
        squared_differences = np.square(coordinates[pairs[0]] - coordinates[pairs[1]])
        amount = select_auto_amounts(
            eigenvalues,
            compute_pair_forms(eigenvalues, squared_differences, _compute_pair_distances(null_gram, pairs)),
            (statistics.effective_counts[has_weight] * distinct_fraction)[pairs],
            (statistics.total_weights[has_weight] / statistics.total_weights.sum())[pairs],
            statistics.pooled_dof * distinct_fraction,
        )
    return float(amount)


def compute_pair_forms(eigenvalues: Any, squared_differences: Any, null_distances: Any) -> tuple[Any, Any]:
    """Return the (..., pairs, grid) values of d'Hd and d'HRHd, in any array API library.

    Parameters
    ----------
    eigenvalues : (..., r) array
    squared_differences : (..., pairs, r) array
        The squared coordinates of each pair's mean difference on the eigenvectors.
    null_distances : (..., pairs) array
        The squared norm of the remainder of each mean difference.
    """
    amounts, precisions = _compute_precisions(eigenvalues)
    distances = squared_differences @ precisions + null_distances[..., None] / amounts
    return distances, (squared_differences * eigenvalues[..., None, :]) @ precisions**2


def select_auto_amounts(eigenvalues: Any, pair_forms: tuple[Any, Any], counts: Any, proportions: Any, dof: Any) -> Any:
    """Return the (...) amounts of least estimated error, in any array API library. Leading axes index problems.

    The caller suppresses floating-point warnings.

    Parameters
    ----------
    eigenvalues : (..., r) array
    pair_forms : two (..., pairs, grid) arrays
        As from `compute_pair_forms`.
    counts, proportions : (..., 2, pairs) arrays
        The distinct rows and the class proportion of both classes of each pair.
    dof : float or (..., 1) array
    """
    xp, (distances, variances) = get_namespace(eigenvalues), pair_forms
    amounts, precisions = _compute_precisions(eigenvalues)
    traces = (eigenvalues[..., None, :] @ precisions)[..., 0, :]
    inflation = 1 / (1 - (1 - amounts) * traces / dof)
    score_deviations = inflation[..., None, :] * xp.sqrt(variances)
    biases = (inflation * traces)[..., None, None, :] / counts[..., None]  # (..., 2, pairs, grid)
    z_scores = (biases - distances[..., None, :, :] / 2) / score_deviations[..., None, :, :]
    losses = _compute_log_sums(compute_log_normal_cdf(z_scores) + xp.log(proportions)[..., None])
    # With relative weights, the rank can exceed the degrees of freedom, and small amounts then have no estimate.
    losses = xp.where((inflation > 0) & ~xp.isnan(losses), losses, xp.inf)
    min_losses = xp.min(losses, axis=-1, keepdims=True)
    is_tied = (losses == min_losses) | (losses <= min_losses + LOSS_TOLERANCE * (1 + xp.abs(min_losses)))
    return xp.max(xp.where(is_tied, amounts, 0.0), axis=-1)


def compute_rank_threshold(eigenvalues: Any) -> Any:
    """Return the (..., 1) level up to which (..., r) `eigenvalues` are rounding error."""
    return get_namespace(eigenvalues).max(eigenvalues, axis=-1, keepdims=True) * (eigenvalues.shape[-1] * EPS)


def _compute_precisions(eigenvalues: Any) -> tuple[Any, Any]:
    """Return `AUTO_SHRINKAGE_GRID`, with no host-to-device copy, and the (..., r, grid) eigenvalues of H."""
    xp, amounts, length = get_namespace(eigenvalues), AUTO_SHRINKAGE_GRID, len(AUTO_SHRINKAGE_GRID)
    if xp is not np:
        amounts = MIN_AUTO_SHRINKAGE ** (xp.astype(create_index_range(eigenvalues, length), xp.float64) / (length - 1))
    return amounts, 1 / (eigenvalues[..., None] * (1 - amounts) + amounts)


def _compute_log_sums(log_terms: Any) -> Any:
    """Return the (..., grid) logs of the sums of (..., 2, pairs, grid) terms."""
    xp = get_namespace(log_terms)
    if log_terms.shape[-2] == 1:
        return xp.logaddexp(log_terms[..., 0, 0, :], log_terms[..., 1, 0, :])
    shifts = xp.max(log_terms, axis=(-3, -2))
    shifts = xp.where(xp.isfinite(shifts), shifts, 0.0)
    return shifts + xp.log(xp.sum(xp.exp(log_terms - shifts[..., None, None, :]), axis=(-3, -2)))


def _estimate_distinct_fraction(moments: ClassMoments, rank: int) -> float:
    """Return the fraction of the degrees of freedom that is not due to repeated rows, which shows in a wide rank."""
    pooled, dof = moments.pooled_covariance, moments.weight_statistics.pooled_dof
    lacks_rows = rank < min(dof, len(pooled.varying_columns)) and analyze_pooled_rank(moments, pooled) is None
    return rank / dof if lacks_rows else 1.0


def _decompose_means(
    covariance: Scatter, deviations: FloatArray, means: FloatArray
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Return eigenvalues of R, the coordinates of `means` on their axes, and the Gram matrix of the remainders."""
    columns, relative_norms = deviations.nonzero()[0], divide_or_zero(covariance.column_norms, deviations)
    if isinstance(covariance, FactoredScatter) and len(covariance.factor) < len(columns):
        eigenvalues, eigenvectors = covariance.compute_row_spectrum(relative_norms)  # Cached for the whitener.
        is_nonzero = eigenvalues > compute_rank_threshold(eigenvalues)
        products = covariance.project(means * invert_or_zero(deviations)) @ eigenvectors
        coordinates = products[:, is_nonzero] / np.sqrt(eigenvalues[is_nonzero])
        return eigenvalues[is_nonzero], coordinates, means @ means.T - coordinates @ coordinates.T
    scales = relative_norms[columns]
    eigenvalues, eigenvectors = np.linalg.eigh(covariance.compute_correlation(columns) * scales * scales[:, None])
    eigenvalues *= eigenvalues > compute_rank_threshold(eigenvalues)
    return eigenvalues, means[:, columns] @ eigenvectors, np.zeros((len(means), len(means)))


def _select_class_pairs(eigenvalues: FloatArray, coordinates: FloatArray, null_gram: FloatArray) -> IndexArray:
    """Return (2, m) class indices: all unordered pairs, or the closest under a shrinkage of one half."""
    pairs = np.array(np.triu_indices(len(coordinates), 1))
    if pairs.shape[1] <= MAX_CLASS_PAIRS:
        return pairs
    distances = _compute_pair_distances(coordinates / (eigenvalues + 1) @ coordinates.T + null_gram, pairs)
    return pairs[:, distances.argpartition(MAX_CLASS_PAIRS)[:MAX_CLASS_PAIRS]]


def _compute_pair_distances(gram: FloatArray, pairs: IndexArray) -> FloatArray:
    return np.asarray(np.maximum(gram.diagonal()[pairs].sum(axis=0) - 2 * gram[pairs[0], pairs[1]], 0))
