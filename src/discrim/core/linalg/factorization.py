"""Triangular factors of correlation matrices, and their conditioning."""

import numpy as np
from scipy.linalg import lapack

from discrim.core.runtime.arrays import FloatArray
from discrim.core.runtime.threads import limit_blas_threads

MIN_EIGENVALUE_RATIO = 1e-5  # Above this ratio, a Gram matrix gives about ten significant digits.
MAX_DIRECT_LAPACK_SIZE = 64  # Up to this size, calling LAPACK directly is faster than NumPy and starts no threads.
POWER_ITERATION_COUNT = 6


def invert_upper_triangular(upper: FloatArray) -> FloatArray | None:
    """Return the inverse of an upper triangular matrix, or None if it is singular."""
    if len(upper) == 0:
        return upper
    if len(upper) <= MAX_DIRECT_LAPACK_SIZE:
        inverse, error_code = lapack.dtrtri(upper)
    else:
        with limit_blas_threads():  # SciPy's BLAS threads would contend with NumPy's.
            inverse, error_code = lapack.dtrtri(upper)
    return None if error_code else inverse


def invert_cholesky_factor(correlation: FloatArray) -> FloatArray | None:
    """Return the upper triangular A with A'RA = I for R = `correlation`, or None if R is not positive definite."""
    if 0 < len(correlation) <= MAX_DIRECT_LAPACK_SIZE:
        upper, error_code = lapack.dpotrf(correlation)
        return None if error_code else invert_upper_triangular(upper)
    try:
        return invert_upper_triangular(np.linalg.cholesky(correlation).T)
    except np.linalg.LinAlgError:
        return None


def invert_cholesky_factor_if_well_conditioned(correlation: FloatArray) -> FloatArray | None:
    """Return `invert_cholesky_factor(correlation)`, or None if the eigenvalue ratio is below `MIN_EIGENVALUE_RATIO`."""
    if (inverse := invert_cholesky_factor(correlation)) is None:
        return None
    # The traces of the matrix and of its inverse bound their largest eigenvalues.
    condition_bound = len(inverse) * np.vdot(inverse.T, inverse.T)
    if condition_bound * MIN_EIGENVALUE_RATIO < 1:
        return inverse
    if not condition_bound < 1e30:
        return None
    max_vector = min_vector = np.random.default_rng(0).standard_normal(len(inverse))
    for _ in range(POWER_ITERATION_COUNT):  # Converges to the eigenvectors of the two extreme eigenvalues.
        max_vector = correlation @ (max_vector / np.linalg.norm(max_vector))
        min_vector = inverse @ (inverse.T @ (min_vector / np.linalg.norm(min_vector)))
    return inverse if np.linalg.norm(max_vector) * np.linalg.norm(min_vector) * MIN_EIGENVALUE_RATIO < 1 else None


def compute_triangular_factor(factor: FloatArray) -> FloatArray:
    """Return the square upper triangular U with U'U = F'F, for F = `factor`."""
    if (padding_rows := factor.shape[1] - len(factor)) > 0:
        factor = np.vstack([factor, np.zeros((padding_rows, factor.shape[1]))])
    return np.asarray(np.linalg.qr(factor, mode="r"))


def compute_eigen_factor(matrix: FloatArray, tolerance: float = 0.0) -> FloatArray:
    """Return F with F'F = `matrix`, treating eigenvalues <= `tolerance` as 0."""
    eigenvalues, eigenvectors = np.linalg.eigh(matrix)
    return np.asarray((eigenvectors * np.sqrt(np.where(eigenvalues > tolerance, eigenvalues, 0))).T)
