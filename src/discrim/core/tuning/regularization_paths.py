"""Scores of held-out rows along a path of hyperparameter values, from one factorization."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from discrim.core.covariance.estimation import compute_class_covariances
from discrim.core.covariance.rank_analysis import analyze_constant_columns
from discrim.core.covariance.shrinkage import ShrinkageTarget, compute_target_deviations, estimate_shrinkage
from discrim.core.linalg.factorization import invert_cholesky_factor
from discrim.core.linalg.scatter import FactoredScatter, GramScatter, Scatter
from discrim.core.linalg.scatter_factor import ScatterFactor
from discrim.core.moments.class_moments import ClassMoments
from discrim.core.rules.affine import MAX_TERM_MAGNITUDE
from discrim.core.rules.linear import LinearRule
from discrim.core.runtime.arrays import FloatArray, IndexArray, compute_squared_norms, divide_or_zero, invert_or_zero

MIN_UNSHRUNK_EIGENVALUE_RATIO = 1e-10  # Relative to the largest. A smaller eigenvalue is too imprecise to invert.


@dataclass(frozen=True, slots=True, eq=False)
class PrecisionPath:
    """The inverse of a covariance C at S shrinkage amounts, in one eigenbasis.

    For rows a and b that are scaled by `inverse_deviations`, a'inverse(C)b is
    ``identity_weights * a'b + project(a) @ (eigen_weights * project(b))``.
    """

    inverse_deviations: FloatArray  # (p,) reciprocals of the shrinkage target's standard deviations
    eigenvectors: FloatArray
    factor: ScatterFactor | None  # For wide data, where the eigenvectors are combinations of its rows.
    identity_weights: FloatArray  # (S,)
    eigen_weights: FloatArray  # (S, rank); NaN where the covariance is singular
    log_determinants: FloatArray  # (S,)

    @classmethod
    def from_covariance(cls, covariance: Scatter, deviations: FloatArray, shrinkages: FloatArray) -> PrecisionPath:
        scales, columns = divide_or_zero(covariance.column_norms, deviations), deviations.nonzero()[0]
        factor = None
        if isinstance(covariance, FactoredScatter) and len(covariance.factor) < len(columns):
            factor, (eigenvalues, eigenvectors) = covariance.factor, covariance.compute_row_spectrum(scales)
        else:
            scaled = covariance.compute_correlation(columns) * np.outer(scales[columns], scales[columns])
            eigenvectors = np.zeros((len(deviations), len(columns)))
            eigenvalues, eigenvectors[columns] = np.linalg.eigh(scaled)
        is_invertible = factor is None and eigenvalues.min(initial=1) > MIN_UNSHRUNK_EIGENVALUE_RATIO * len(eigenvalues)
        amounts = np.where((shrinkages > 0) | is_invertible, shrinkages, np.nan)[:, None]
        shrunk_eigenvalues = (1 - amounts) * np.maximum(eigenvalues, 0) + amounts
        log_dets = np.log(shrunk_eigenvalues).sum(axis=1) + 2 * np.log(deviations[columns]).sum()
        if factor is None:
            return cls(invert_or_zero(deviations), eigenvectors, None, 0 * log_dets, 1 / shrunk_eigenvalues, log_dets)
        log_dets += (len(columns) - len(eigenvalues)) * np.log(amounts[:, 0])
        eigen_weights = (amounts - 1) / (amounts * shrunk_eigenvalues)
        return cls(invert_or_zero(deviations), eigenvectors, factor, 1 / amounts[:, 0], eigen_weights, log_dets)

    def project(self, scaled_rows: FloatArray) -> FloatArray:
        """Return the (rank, m) eigenbasis coordinates of rows that are scaled by `inverse_deviations`."""
        columns = scaled_rows.T if self.factor is None else self.factor.project(scaled_rows * self.inverse_deviations)
        return np.asarray(self.eigenvectors.T @ columns)

    def compute_log_likelihoods(self, residuals: FloatArray) -> FloatArray:
        """Return (S, m) log likelihoods of `residuals`, which are rows minus a class mean."""
        scaled_rows = residuals * self.inverse_deviations
        distances = self.eigen_weights @ self.project(scaled_rows) ** 2
        if self.factor is not None:
            distances += np.outer(self.identity_weights, compute_squared_norms(scaled_rows))
        return np.asarray((distances + self.log_determinants[:, None]) / -2)


def build_shrinkage_path(
    moments: ClassMoments, pooling: float, target: ShrinkageTarget, shrinkages: FloatArray
) -> Callable[[FloatArray], FloatArray]:
    """Return a function from rows to (S, k, m) log likelihoods, which are NaN where the rule is undefined."""
    is_linear, pooled, weights = pooling == 1, moments.pooled_covariance, moments.weight_statistics.total_weights
    paths = []
    for covariance in [pooled] if is_linear else compute_class_covariances(moments, pooling, needs_inverse=False):
        deviations = compute_target_deviations(covariance.column_norms, pooled.column_norms, target)
        paths.append(PrecisionPath.from_covariance(covariance, deviations, shrinkages))
    may_have_separators = target == "diagonal" or not pooled.column_norms.any()
    separators = analyze_constant_columns(moments, pooled).separators if may_have_separators else None

    def score_block(block: FloatArray) -> FloatArray:
        if is_linear:
            scores = _score_linear_path(paths[0], moments, block)
        else:
            pairs = zip(paths, moments.finite_means, strict=True)
            scores = np.stack([path.compute_log_likelihoods(block - mean) for path, mean in pairs], 1)
        if separators is not None:  # This term does not depend on the shrinkage.
            rule = LinearRule.from_separators(moments.finite_means, weights, separators)
            separator_scores = rule.compute_scores(block, np.where(weights > 0, 0, -np.inf))
            scores += separator_scores - separator_scores.max(axis=0)
        return scores

    return score_block


def _score_linear_path(path: PrecisionPath, moments: ClassMoments, block: FloatArray) -> FloatArray:
    centered_means, largest_class = moments.centered_means, moments.weight_statistics.total_weights.argmax()
    scaled_means = centered_means * path.inverse_deviations
    if compute_squared_norms(scaled_means).max() > MAX_TERM_MAGNITUDE:  # A distant class would cause cancellation.
        return np.stack([path.compute_log_likelihoods(block - mean) for mean in moments.finite_means], 1)
    grand_mean = moments.finite_means[largest_class] - centered_means[largest_class]
    scaled_rows = (block - grand_mean) * path.inverse_deviations
    centroids = path.project(scaled_means).T  # (k, rank)
    coef = path.eigen_weights[:, None, :] * centroids
    scores = coef @ path.project(scaled_rows) - np.vecdot(coef, centroids)[:, :, None] / 2
    if path.factor is not None:
        identity_scores = scaled_means @ scaled_rows.T - compute_squared_norms(scaled_means)[:, None] / 2
        scores += path.identity_weights[:, None, None] * identity_scores
    return np.asarray(scores)


def score_column_counts(moments: ClassMoments, ranking: IndexArray, counts: IndexArray, X: FloatArray) -> FloatArray:
    """Return (len(counts), k, m) scores of the shrunk linear rule on the leading `counts` columns of `ranking`.

    One triangular whitener serves every count, since its first coordinates depend only on the first columns.
    The last count must be ``len(ranking)``.
    """
    pooled, stats = moments.pooled_covariance, moments.weight_statistics
    order, deviations = ranking.argsort().argsort(), pooled.column_norms[ranking]
    correlation = pooled.compute_correlation(np.sort(ranking))[np.ix_(order, order)]
    shrinkage = estimate_shrinkage(GramScatter(deviations, 0.0, correlation), deviations, stats.pooled_dof)
    whitener = invert_cholesky_factor((1 - shrinkage) * correlation + shrinkage * np.eye(len(ranking)))
    assert whitener is not None  # The shrinkage is positive.
    centered_means, largest_class = moments.centered_means[:, ranking], stats.total_weights.argmax()
    grand_mean = moments.finite_means[largest_class, ranking] - centered_means[largest_class]
    # A separator has zero variance, so a small fraction of the range of its means is used as its deviation.
    inverse_deviations = invert_or_zero(np.where(deviations > 0, deviations, 1e-3 * np.ptp(centered_means, axis=0)))
    centroids = (centered_means * inverse_deviations) @ whitener
    rows = ((X[:, ranking] - grand_mean) * inverse_deviations) @ whitener
    # Distances, unlike inner products, stay precise when one class is distant from the others.
    increments = [np.add.reduceat((rows - centroid) ** 2, [0, *counts[:-1]], axis=1) for centroid in centroids]
    return np.asarray(np.cumsum(increments, axis=2).transpose(2, 0, 1) / -2)
