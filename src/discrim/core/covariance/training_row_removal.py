"""Equivalent Gaussian parameters and moments from which training rows cannot be read.

Rows can survive a fit in two places: as reference points, and as the centered rows of a factored scatter.
"""

from dataclasses import replace
from functools import cache

import numpy as np

from discrim.core.covariance.parameters import GaussianParameters
from discrim.core.linalg.factorization import compute_triangular_factor
from discrim.core.linalg.scatter import FactoredScatter, Scatter
from discrim.core.linalg.scatter_factor import FactorBlock, ScatterFactor
from discrim.core.linalg.whitening import LowRankWhitener
from discrim.core.moments.class_moments import ClassMoments
from discrim.core.runtime.arrays import FloatArray


def holds_sparse_rows(parameters: GaussianParameters) -> bool:
    whitener = parameters.covariances[0].whitener
    return isinstance(whitener, LowRankWhitener) and any(
        block.centering_vector is not None for block in whitener.factor.blocks
    )


def remove_rows(parameters: GaussianParameters, moments: ClassMoments) -> tuple[GaussianParameters, ClassMoments]:
    """Replace reference points by means, and centered rows by a rotation of them that is not stored.

    Class covariances must have dense whiteners. With a shared covariance, the class scatters are dropped.
    """
    covariance, whitener = parameters.covariances[0], parameters.covariances[0].whitener
    if not parameters.has_shared_covariance:
        triangularize = cache(_triangularize)  # Classes that borrow fully share one matrix.
        covariances = [replace(matrix, empirical=triangularize(matrix.empirical)) for matrix in parameters.covariances]
        scatters = tuple(map(_triangularize, moments.scatter_parts))
    elif isinstance(whitener, LowRankWhitener) and isinstance(pooled := moments.pooled_scatter, FactoredScatter):
        pooled = _with_factor(pooled, pooled.factor.combine_rows(whitener.eigenvectors))  # The principal axes.
        empirical = pooled.scale(moments.weight_statistics.pooled_covariance_scale)
        factor = empirical.factor.scale((1 - covariance.shrinkage) ** 0.5)
        whitener = replace(whitener, factor=factor, eigenvectors=np.eye(len(factor)))
        covariances, scatters = [replace(covariance, empirical=empirical, whitener=whitener)], (pooled,)
    else:
        covariances = [replace(covariance, empirical=_triangularize(covariance.empirical))]
        scatters = (_triangularize(moments.pooled_scatter),)
    offsets = (moments.reference_points - moments.finite_means + moments.mean_offsets) * (moments.counts > 0)[:, None]
    moments = replace(moments, scatter_parts=scatters, by_class=not parameters.has_shared_covariance)
    moments = replace(moments, reference_points=parameters.means, mean_offsets=offsets)
    return replace(parameters, covariances=tuple(covariances)), moments


def _triangularize(scatter: Scatter) -> Scatter:
    if not isinstance(scatter, FactoredScatter):
        return scatter
    return _with_factor(scatter, compute_triangular_factor(scatter.factor.read_columns(slice(None))))


def _with_factor(scatter: FactoredScatter, factor: FloatArray) -> FactoredScatter:
    return replace(scatter, factor=ScatterFactor((FactorBlock(factor),)), cache={})
