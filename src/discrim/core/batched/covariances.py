"""A stack of covariances in units of their shrinkage targets, in the array API."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from discrim.core.covariance.auto_shrinkage import compute_rank_threshold
from discrim.core.covariance.shrinkage import ShrinkageTarget
from discrim.core.runtime.backend import get_namespace


def invert_where(values: Any, mask: Any) -> Any:
    """Return ``1 / values`` where `mask` is true, and 0 elsewhere."""
    xp = get_namespace(values)
    return xp.where(mask, 1 / xp.where(mask, values, 1.0), 0.0)


def create_identity(matrices: Any) -> Any:
    return get_namespace(matrices).eye(matrices.shape[-1], dtype=matrices.dtype, device=matrices.device)


def _sum_squares(rows: Any) -> Any:
    """Return the (b, p) squared column norms of (b, n, p) `rows`. einsum needs no temporary array."""
    xp = get_namespace(rows)
    return np.einsum("bnp,bnp->bp", rows, rows) if xp is np else xp.sum(rows * rows, axis=1)


def truncate_eigenvalues(eigenvalues: Any) -> tuple[Any, Any]:
    """Return (b, r) `eigenvalues` with 0 for rounding error, and the (b,) mask of rows with no borderline value."""
    xp, threshold = get_namespace(eigenvalues), compute_rank_threshold(eigenvalues)
    is_rank_clear = ~xp.any((eigenvalues > threshold / 4) & (eigenvalues < threshold * 4), axis=1)
    return xp.where(eigenvalues > threshold, eigenvalues, 0.0), is_rank_clear


@dataclass(frozen=True, slots=True, eq=False)
class CovarianceStack:
    """b matrices R = Z'Z, for standardized (n, p) rows Z. With n < p, the smaller ZZ' is stored."""

    deviations: Any  # (b, p) standard deviations of the columns
    inverse_scales: Any  # (b, p) inverse standard deviations of the target, and 0 for a constant column
    gram: Any  # (b, p, p) Z'Z, or (b, n, n) ZZ'
    wide_rows: Any  # (b, n, p) Z if n < p, and otherwise None

    @classmethod
    def from_residuals(cls, residuals: Any, dof: int, target: ShrinkageTarget) -> CovarianceStack:
        """`residuals` is (b, n, p). A matrix whose variances overflow is replaced by 0."""
        xp, is_wide = get_namespace(residuals), residuals.shape[1] < residuals.shape[2]
        scatter = None if is_wide else residuals.mT @ residuals
        variances = (_sum_squares(residuals) if is_wide else xp.linalg.diagonal(scatter)) / dof
        deviations = xp.sqrt(variances)
        scales = deviations if target == "diagonal" else xp.sqrt(xp.mean(variances, axis=1, keepdims=True))
        inverse_scales = invert_where(scales, deviations > 0)
        factors = inverse_scales[:, None, :] / math.sqrt(dof)
        rows = residuals * factors if is_wide else None
        gram = scatter * factors * factors.mT if rows is None else rows @ rows.mT
        return cls(deviations, inverse_scales, xp.where(xp.isfinite(gram), gram, 0.0), rows)

    def shrink_gram(self, amounts: Any) -> Any:
        """Return (1 - s) `gram` + s I, for a float or (b, 1, 1) `amounts` s."""
        return self.gram * (1 - amounts) + create_identity(self.gram) * amounts

    def solve(self, vectors: Any, amount: float) -> Any:
        """Return (b, m, p) `vectors` times the inverse of (1 - amount) R + amount I, for a positive `amount`."""
        solve, rows = get_namespace(vectors).linalg.solve, self.wide_rows
        if rows is None:
            return solve(self.shrink_gram(amount), vectors.mT).mT
        return (vectors - (1 - amount) * (solve(self.shrink_gram(amount), rows @ vectors.mT).mT @ rows)) / amount

    def decompose(self) -> SpectrumStack:
        xp = get_namespace(self.gram)
        eigenvalues, eigenvectors = xp.linalg.eigh(self.gram)
        eigenvalues, is_rank_clear = truncate_eigenvalues(eigenvalues)
        norms = xp.ones_like(eigenvalues) if self.wide_rows is None else xp.sqrt(eigenvalues)
        axis_scales = invert_where(norms, eigenvalues > 0)[:, None, :]
        return SpectrumStack(eigenvalues, is_rank_clear, eigenvectors, axis_scales, self.wide_rows)


@dataclass(frozen=True, slots=True, eq=False)
class SpectrumStack:
    """The eigendecompositions of a `CovarianceStack`. Axes with a zero eigenvalue have zero coordinates."""

    eigenvalues: Any  # (b, r), and exactly 0 where they are rounding error
    is_rank_clear: Any  # (b,) whether no eigenvalue is near the rounding threshold
    eigenvectors: Any  # (b, r, r) of the Gram matrix
    axis_scales: Any  # (b, 1, r)
    wide_rows: Any

    def project(self, vectors: Any) -> Any:
        """Return the (b, m, r) coordinates of (b, m, p) `vectors` on the principal axes."""
        products = vectors if self.wide_rows is None else vectors @ self.wide_rows.mT
        return (products @ self.eigenvectors) * self.axis_scales

    def combine_axes(self, coordinates: Any) -> Any:
        """Return the (b, m, p) vectors that have these `coordinates`."""
        weights = (coordinates * self.axis_scales) @ self.eigenvectors.mT
        return weights if self.wide_rows is None else weights @ self.wide_rows
