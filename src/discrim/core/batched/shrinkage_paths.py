"""Mean differences d under every amount s of `AUTO_SHRINKAGE_GRID`, for a stack of covariances R.

H is the inverse of (1 - s) R + s I. The two classes have one interface: `SpectralPath` serves any array API library
and the amount 0, and `TridiagonalPath` is faster for NumPy.
"""

import sys
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from discrim.core.batched.covariances import CovarianceStack, SpectrumStack, invert_where, truncate_eigenvalues
from discrim.core.batched.tridiagonal import TridiagonalStack
from discrim.core.covariance.auto_shrinkage import AUTO_SHRINKAGE_GRID, compute_pair_forms, compute_rank_threshold
from discrim.core.runtime.arrays import BoolArray, FloatArray
from discrim.core.runtime.backend import get_namespace

# With a smaller matrix or more classes, the eigenvectors are faster than the tridiagonal solves.
MIN_TRIDIAGONAL_ORDER, MAX_TRIDIAGONAL_CLASS_COUNT = 48, 4
NULL_SHIFT_MULTIPLE = 16  # Of the rank threshold. A solve with this shift isolates the null space.
MAX_MAGNITUDE = 1e50  # Only an untrusted data set has larger differences. They would overflow in the shared solve.


def create_positive_path(covariances: CovarianceStack, differences: Any) -> SpectralPath | TridiagonalPath:
    """Return the faster path for (b, k - 1, p) `differences`, given that the amounts are those of the grid."""
    is_faster = (
        covariances.gram.shape[1] >= MIN_TRIDIAGONAL_ORDER and differences.shape[1] < MAX_TRIDIAGONAL_CLASS_COUNT
    )
    if is_faster and isinstance(differences, np.ndarray) and sys.byteorder == "little":
        with suppress(np.linalg.LinAlgError):
            return TridiagonalPath.from_differences(covariances, differences)
    return SpectralPath.from_differences(covariances.decompose(), differences)


@dataclass(frozen=True, slots=True, eq=False)
class SpectralPath:
    eigenvalues: Any  # (b, r)
    is_rank_clear: Any  # (b,)
    remainder_sums: Any  # (b,) squared norm of the differences outside the span of R
    spectra: SpectrumStack
    coordinates: Any  # (b, k - 1, r)
    remainders: Any  # (b, k - 1, p)

    @classmethod
    def from_differences(cls, spectra: SpectrumStack, differences: Any) -> SpectralPath:
        coordinates = spectra.project(differences)
        remainders = differences - spectra.combine_axes(coordinates)
        remainder_sums = get_namespace(remainders).sum(remainders * remainders, axis=(1, 2))
        return cls(spectra.eigenvalues, spectra.is_rank_clear, remainder_sums, spectra, coordinates, remainders)

    def compute_pair_forms(self, contrasts: Any, is_deficient: Any) -> tuple[Any, Any]:
        """Return the (b, pairs, grid) values of d'Hd and d'HRHd, for the (pairs, k - 1) `contrasts` of the differences.

        A remainder is rounding error unless the matrix `is_deficient`.
        """
        xp, remainders = get_namespace(contrasts), contrasts @ self.remainders
        null_distances = xp.where(is_deficient[:, None], xp.vecdot(remainders, remainders), 0.0)
        return compute_pair_forms(self.eigenvalues, (contrasts @ self.coordinates) ** 2, null_distances)

    def solve(self, amounts: Any, is_deficient: Any) -> Any:
        """Return the (b, k - 1, p) values of Hd, for (b,) `amounts`. An amount of 0 gives the pseudoinverse."""
        shifts = amounts[:, None, None]
        eigenvalues = (1 - shifts) * self.eigenvalues[:, None, :] + shifts
        coef = self.spectra.combine_axes(self.coordinates * invert_where(eigenvalues, eigenvalues > 0))
        return coef + self.remainders * invert_where(shifts, (shifts > 0) & is_deficient[:, None, None])


@dataclass(frozen=True, slots=True, eq=False)
class TridiagonalPath:
    """For wide rows Z, the systems are those of ZZ' with the right side Zd, and the Woodbury identity gives Hd."""

    eigenvalues: FloatArray
    is_rank_clear: BoolArray
    remainder_sums: FloatArray
    reduction: TridiagonalStack
    wide_rows: FloatArray | None
    differences: FloatArray
    right_sides: FloatArray  # (b, k - 1, r) in the basis of the reduction
    solutions: FloatArray  # (b, k - 1, grid, r) in that basis

    @classmethod
    def from_differences(cls, covariances: CovarianceStack, differences: FloatArray) -> TridiagonalPath:
        reduction, rows = TridiagonalStack.from_matrices(covariances.gram), covariances.wide_rows
        right_sides = differences if rows is None else differences @ rows.mT
        right_sides = reduction.rotate(np.where(np.abs(right_sides) < MAX_MAGNITUDE, right_sides, 0.0))
        eigenvalues, is_rank_clear = truncate_eigenvalues(reduction.compute_eigenvalues())
        threshold, amounts = compute_rank_threshold(eigenvalues), AUTO_SHRINKAGE_GRID[:, None]
        null_shifts = np.maximum(NULL_SHIFT_MULTIPLE * threshold, 1 / MAX_MAGNITUDE)[..., None]
        null_solutions = reduction.solve_shifted(right_sides, np.ones((1, 1)), null_shifts)[:, :, 0]
        if rows is None:
            squares = np.square(null_solutions * null_shifts)
        else:
            explained = (right_sides + null_solutions * null_shifts) * null_solutions
            squares = np.concatenate([differences * differences, -explained], axis=2)
        solutions = reduction.solve_shifted(right_sides, 1 - amounts, amounts)
        remainder_sums = squares.sum(axis=(1, 2))
        return cls(eigenvalues, is_rank_clear, remainder_sums, reduction, rows, differences, right_sides, solutions)

    def compute_pair_forms(self, contrasts: FloatArray, is_deficient: Any) -> tuple[Any, Any]:
        solutions = np.tensordot(contrasts, self.solutions, (1, 1)).swapaxes(0, 1)
        products = np.matvec(solutions, contrasts @ self.right_sides)
        if self.wide_rows is None:
            return products, self.reduction.compute_quadratic_forms(solutions)
        squared_norms = np.square(contrasts @ self.differences).sum(axis=2, keepdims=True)
        distances = (squared_norms - (1 - AUTO_SHRINKAGE_GRID) * products) / AUTO_SHRINKAGE_GRID
        return distances, np.vecdot(solutions, solutions)

    def solve(self, amounts: FloatArray, is_deficient: Any) -> Any:
        """`amounts` are values of the grid."""
        indices, shifts = (amounts[:, None] == AUTO_SHRINKAGE_GRID).argmax(axis=1), amounts[:, None, None]
        solutions = self.reduction.rotate(self.solutions[np.arange(len(amounts)), :, indices], inverse=True)
        if self.wide_rows is None:
            return solutions
        return (self.differences - (1 - shifts) * (solutions @ self.wide_rows)) / shifts
