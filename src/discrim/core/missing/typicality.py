"""Typicality of squared distances on a subset of the columns."""

import numpy as np
from scipy.special import chdtrc, fdtrc, fdtri

from discrim.core.missing.marginal import MarginalGaussians
from discrim.core.rules.typicality import DistanceDistribution, EmpiricalDistribution, HotellingDistribution, Typicality
from discrim.core.runtime.arrays import FloatArray, IndexArray


def compute_marginal_typicality(typicality: Typicality, gaussians: MarginalGaussians, block: FloatArray) -> FloatArray:
    """Return (n, k) tail probabilities, with the degrees of freedom of each row's observed columns."""
    scores, probabilities = gaussians.compute_scores(block), np.zeros((len(block), len(gaussians.means)))
    distances, full_rank = np.nan_to_num(scores.distances, nan=np.inf, posinf=np.inf), get_full_rank(gaussians)
    for index in np.flatnonzero(scales := typicality.distance_scales):
        distribution, scaled = typicality.distributions[index], distances[index] * scales[index]
        probabilities[:, index] = _compute_tail_probability(distribution, scaled, scores.ranks, full_rank)
    return probabilities


def get_full_rank(gaussians: MarginalGaussians) -> int:
    return max(len(gaussians.columns) - len(gaussians.dependent_columns), 1)


def convert_hotelling_distances(distances: FloatArray, ranks: IndexArray, full_rank: int, dof: float) -> FloatArray:
    """Return the distances on `full_rank` columns with the same tail probabilities under Hotelling's distribution."""
    denominator_dof = max(dof - full_rank + 1, 1.0)
    tails = _compute_hotelling_tails(distances, ranks, dof).clip(1e-15, 1 - 1e-15)
    converted = fdtri(full_rank, denominator_dof, 1 - tails) * (dof * full_rank / denominator_dof)
    return np.where(ranks == full_rank, distances, converted)


def convert_scaled_distances(distances: FloatArray, ranks: IndexArray, full_rank: int, median: float) -> FloatArray:
    """Do the same for a multiple of the chi-square distribution that has this `median` on `full_rank` columns.

    The cube root of such a distance is nearly Gaussian (Wilson and Hilferty).
    """
    variances, full_variance = 2 / (9 * ranks), 2 / (9 * full_rank)
    scale = max(median, 1e-300) / (full_rank * (1 - full_variance) ** 3)
    z_scores = (np.cbrt(distances / (scale * ranks)) - 1 + variances) / np.sqrt(variances)
    return np.asarray(scale * full_rank * np.maximum(1 - full_variance + z_scores * full_variance**0.5, 0) ** 3)


def _compute_hotelling_tails(distances: FloatArray, ranks: IndexArray, dof: float) -> FloatArray:
    denominator_dof = np.maximum(dof - ranks + 1, 1.0)
    return np.asarray(fdtrc(ranks, denominator_dof, distances * (denominator_dof / (dof * ranks))))


def _compute_tail_probability(
    distribution: DistanceDistribution, distances: FloatArray, ranks: IndexArray, full_rank: int
) -> FloatArray:
    is_blank, ranks = (ranks == 0) & (distances < 1), np.maximum(ranks, 1)
    if isinstance(distribution, EmpiricalDistribution):
        median = np.exp(np.interp(0, distribution.quantiles, distribution.log_distances)) - distribution.shift
        with np.errstate(over="ignore"):
            tails = distribution.compute_tail_probability(convert_scaled_distances(distances, ranks, full_rank, median))
    elif isinstance(distribution, HotellingDistribution):
        tails = _compute_hotelling_tails(distances, ranks, distribution.dof)
    else:
        tails = chdtrc(ranks, distances)
    return np.where(is_blank, 1.0, tails)
