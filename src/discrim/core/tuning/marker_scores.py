"""Correlation-adjusted t-scores (CAT scores), which rank columns as markers of the classes."""

import numpy as np

from discrim.core.covariance.estimability import require_estimable
from discrim.core.covariance.estimation import estimate_parameters
from discrim.core.covariance.parameters import GaussianHyperparameters
from discrim.core.covariance.shrinkage import estimate_shrinkage
from discrim.core.linalg.whitening import DenseWhitener
from discrim.core.moments.class_moments import ClassMoments
from discrim.core.runtime.arrays import FloatArray, invert_or_zero


def compute_marker_scores(moments: ClassMoments) -> FloatArray:
    """Return the (p,) squared CAT scores, summed over the classes.

    A class's t-scores against the grand mean are multiplied by the inverse square root
    of the correlation matrix, shrunk by the OAS amount. A constant column scores 0, a separator infinity.
    """
    require_estimable(moments)
    pooled, statistics = moments.pooled_covariance, moments.weight_statistics
    shrinkage = estimate_shrinkage(pooled, pooled.column_norms, statistics.pooled_dof)
    parameters, counts = estimate_parameters(moments, GaussianHyperparameters(shrinkage=shrinkage)), statistics.counts
    whitener, deviations = parameters.covariances[0].whitener, parameters.covariances[0].target_deviations
    whitened_means = whitener.whiten(moments.centered_means)
    if isinstance(whitener, DenseWhitener):  # Only the symmetric whitener keeps scores aligned with their columns.
        left_vectors, _, right_vectors = np.linalg.svd(whitener.matrix * deviations[:, None], full_matrices=False)
        whitened_means = whitened_means @ (left_vectors @ right_vectors).T
    scores: FloatArray = invert_or_zero(invert_or_zero(counts) - (counts > 0) / counts.sum()) @ whitened_means**2
    scores[deviations == 0] = 0
    if parameters.separators is not None:
        scores[parameters.separators.columns] = np.inf
    return scores
