"""Shrinkage of a covariance toward a diagonal target, and the OAS estimate of its intensity."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from discrim.core.covariance.oas import compute_oas_amounts
from discrim.core.linalg.scatter import Scatter
from discrim.core.linalg.whitening import Whitener, build_shrunk_whitener
from discrim.core.runtime.arrays import FloatArray, divide_or_zero

type ShrinkageTarget = Literal["diagonal", "identity"]


@dataclass(frozen=True, slots=True, eq=False)
class RegularizedCovariance:
    """The covariance (1 - shrinkage) C + shrinkage diag(target_deviations)^2, and its whitener."""

    empirical: Scatter
    shrinkage: float
    target_deviations: FloatArray
    whitener: Whitener

    @classmethod
    def from_unshrunk(cls, covariance: Scatter, whitener: Whitener) -> RegularizedCovariance:
        return cls(covariance, 0.0, covariance.column_norms, whitener)

    @classmethod
    def from_shrinkage(cls, covariance: Scatter, shrinkage: float, target: FloatArray) -> RegularizedCovariance:
        return cls(covariance, shrinkage, target, build_shrunk_whitener(covariance, shrinkage, target))

    def to_matrix(self) -> FloatArray:
        matrix = self.empirical.to_matrix()
        if self.shrinkage:
            matrix *= 1 - self.shrinkage
            matrix[np.diag_indices(len(matrix))] += self.shrinkage * self.target_deviations**2
        return matrix


def compute_target_deviations(deviations: FloatArray, pooled: FloatArray, target: ShrinkageTarget) -> FloatArray:
    """Return the target's standard deviations, using the `pooled` ones where `deviations` are zero."""
    if target == "diagonal":
        return np.where(deviations > 0, deviations, pooled)
    source = deviations if deviations.any() else pooled
    scale = source.max() or 1.0
    return np.full(len(deviations), scale * np.sqrt(np.mean((source / scale) ** 2)))


def estimate_shrinkage(covariance: Scatter, target_deviations: FloatArray, dof: float) -> float:
    """Return the oracle approximating shrinkage (OAS) of Chen, Wiesel, Eldar and Hero.

    It is computed on `covariance` in units of the target. For the diagonal target, that is the correlation matrix.
    """
    relative_deviations = divide_or_zero(covariance.column_norms, target_deviations)
    p = float(relative_deviations @ relative_deviations)
    squared_norm = covariance.compute_squared_frobenius_norm(relative_deviations)
    return float(compute_oas_amounts(np.asarray(p), np.asarray(squared_norm), dof))
