"""Whitening transforms, which map a covariance to the identity so that Mahalanobis distances become Euclidean."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
from scipy.linalg import solve_triangular

from discrim.core.linalg import factorization
from discrim.core.linalg.scatter import FactoredScatter, Scatter
from discrim.core.linalg.scatter_factor import ScatterFactor
from discrim.core.runtime.arrays import FloatArray, IndexArray, divide_or_zero, invert_or_zero
from discrim.core.runtime.backend import get_device_constant


class Whitener(Protocol):
    """A p x r matrix A with A'CA = I for a covariance C. Its rows for excluded columns are zero."""

    @property
    def columns(self) -> IndexArray:
        """The indices of the included columns."""

    @property
    def log_det(self) -> float:
        """The log determinant of the covariance of `columns`."""

    @property
    def work_per_row(self) -> int:
        """The approximate operation count of whitening one row."""

    def whiten(self, rows: FloatArray) -> FloatArray:
        """Return rows @ A."""

    def compute_coefficients(self, coordinates: FloatArray) -> FloatArray:
        """Return coordinates @ A', the coefficients of those directions on the original columns."""

    def solve(self, rows: FloatArray) -> FloatArray:
        """Return rows @ inverse(C)."""

    def unwhiten(self, coordinates: FloatArray) -> FloatArray:
        """Return rows that `whiten` maps to `coordinates`."""


@dataclass(frozen=True, slots=True, eq=False)
class DenseWhitener:
    matrix: FloatArray  # (p, r); its rows at `columns` form an upper triangular matrix
    columns: IndexArray

    @classmethod
    def from_inverse_factor(cls, inverse: FloatArray, columns: IndexArray, scales: FloatArray) -> DenseWhitener:
        """Build the whitener from the inverse factor of `columns` after their division by the (p,) `scales`."""
        if len(columns) == len(scales):
            return cls(inverse / scales[:, None], columns)
        matrix = np.zeros((len(scales), len(columns)))
        matrix[columns] = inverse / scales[columns, None]
        return cls(matrix, columns)

    @property
    def log_det(self) -> float:
        diagonal = self.matrix[self.columns, np.arange(len(self.columns))]
        return -2 * float(np.log(np.abs(diagonal)).sum())

    @property
    def work_per_row(self) -> int:
        return self.matrix.size

    def whiten(self, rows: FloatArray) -> FloatArray:
        whitened: FloatArray = rows @ get_device_constant(rows, self.matrix)
        return whitened

    def compute_coefficients(self, coordinates: FloatArray) -> FloatArray:
        return np.asarray(coordinates @ self.matrix.T)

    def solve(self, rows: FloatArray) -> FloatArray:
        return self.compute_coefficients(self.whiten(rows))

    def unwhiten(self, coordinates: FloatArray) -> FloatArray:
        rows = np.zeros((len(coordinates), len(self.matrix)))
        rows[:, self.columns] = solve_triangular(self.matrix[self.columns], coordinates.T, "T").T
        return rows


@dataclass(frozen=True, slots=True, eq=False)
class LowRankWhitener:
    """For C = F'F + diag(d)^2, with few rows in F. No p x p matrix is formed.

    With G = F / d, any power of I + G'G is I + G'U f(e) U'G, for the eigenvectors U and eigenvalues e of GG'.
    """

    factor: ScatterFactor
    inverse_scales: FloatArray  # (p,) 1 / d, and 0 for an excluded column
    eigenvalues: FloatArray
    eigenvectors: FloatArray

    @property
    def columns(self) -> IndexArray:
        return self.inverse_scales.nonzero()[0]

    @property
    def log_det(self) -> float:
        return float(np.log1p(self.eigenvalues).sum() - 2 * np.log(self.inverse_scales[self.columns]).sum())

    @property
    def work_per_row(self) -> int:
        return 4 * len(self.eigenvalues) * len(self.inverse_scales)

    def whiten(self, rows: FloatArray) -> FloatArray:
        return self._apply_inverse_square_root(rows * self.inverse_scales)

    def compute_coefficients(self, coordinates: FloatArray) -> FloatArray:
        return self._apply_inverse_square_root(coordinates) * self.inverse_scales

    def solve(self, rows: FloatArray) -> FloatArray:
        solved = self._apply_matrix_power(rows * self.inverse_scales, -1 / (1 + self.eigenvalues))
        solved *= self.inverse_scales
        return solved

    def unwhiten(self, coordinates: FloatArray) -> FloatArray:
        spectral_weights = 1 / (1 + np.sqrt(1 + self.eigenvalues))
        return self._apply_matrix_power(coordinates, spectral_weights) * invert_or_zero(self.inverse_scales)

    def _apply_inverse_square_root(self, scaled: FloatArray) -> FloatArray:
        square_roots = np.sqrt(1 + self.eigenvalues)
        return self._apply_matrix_power(scaled, -1 / (square_roots * (1 + square_roots)))

    def _apply_matrix_power(self, scaled: FloatArray, spectral_weights: FloatArray) -> FloatArray:
        """Return ``scaled @ (I + G'U diag(spectral_weights) U'G)``."""
        projections = self.eigenvectors.T @ self.factor.project(scaled * self.inverse_scales)
        result = self.factor.combine_rows(self.eigenvectors @ (projections * spectral_weights[:, None]))
        result *= self.inverse_scales
        result += scaled
        return result


def build_unshrunk_whitener(covariance: Scatter, columns: IndexArray, noise: FloatArray) -> DenseWhitener | None:
    """Return the whitener of `columns`, or None if the variance in some direction is within `noise`.

    `noise` is the standard deviation that rounding could account for in each column.
    """
    if (inverse := covariance.compute_inverse_factor(columns)) is None:
        return None
    # Checked before dividing by the column norms, which could overflow the factor of a singular matrix.
    whitened = (inverse * (noise[columns] / covariance.column_norms[columns])[:, None]).ravel("K")
    if not np.vdot(whitened, whitened) < 1:
        return None
    return DenseWhitener.from_inverse_factor(inverse, columns, covariance.column_norms)


def compute_noise_gain(whitener: DenseWhitener, noise: FloatArray) -> float:
    """Return the squared norm, after whitening, of per-column standard deviations `noise`."""
    whitened = (whitener.matrix * noise[:, None]).ravel("K")
    return float(np.vdot(whitened, whitened))


def build_shrunk_whitener(covariance: Scatter, shrinkage: float, target: FloatArray) -> Whitener:
    """Return the whitener of (1 - shrinkage) C + shrinkage diag(target)^2, on the columns with nonzero `target`."""
    columns, relative_norms = target.nonzero()[0], divide_or_zero(covariance.column_norms, target)
    covariance_scale, target_scale = (1 - shrinkage) ** 0.5, shrinkage**0.5
    if isinstance(covariance, FactoredScatter) and len(covariance.factor) < len(columns):
        eigenvalues, eigenvectors = covariance.compute_row_spectrum(relative_norms)
        factor, inverse_scales = covariance.factor.scale(covariance_scale), invert_or_zero(target * target_scale)
        return LowRankWhitener(factor, inverse_scales, eigenvalues * ((1 - shrinkage) / shrinkage), eigenvectors)
    scales = relative_norms[columns] * covariance_scale
    shrunk_matrix = covariance.compute_correlation(columns) * scales * scales[:, None]
    shrunk_matrix[np.diag_indices(len(columns))] += shrinkage
    if (inverse := factorization.invert_cholesky_factor_if_well_conditioned(shrunk_matrix)) is None:
        rows = np.vstack([covariance.compute_correlation_factor(columns) * scales, np.eye(len(columns)) * target_scale])
        inverse = factorization.invert_upper_triangular(factorization.compute_triangular_factor(rows))
        assert inverse is not None  # The identity block makes every pivot nonzero.
    return DenseWhitener.from_inverse_factor(inverse, columns, target)
