"""Validation of user-specified means and covariances."""

from typing import Any

import numpy as np

from discrim.core.covariance.shrinkage import RegularizedCovariance
from discrim.core.linalg.scatter import GramScatter
from discrim.core.linalg.whitening import build_unshrunk_whitener
from discrim.core.runtime.arrays import FloatArray
from discrim.core.runtime.backend import copy_to_host
from discrim.core.runtime.errors import InputError

SINGULARITY_TOLERANCE = 3e-8  # A relative standard deviation: half of the 16 digits of a float64 covariance.


def validate_finite_array(values: Any, name: str) -> FloatArray:
    try:
        array = np.array(copy_to_host(values), dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be numbers in a rectangular array: {error}.") from error
    if not np.isfinite(array).all():
        raise InputError(f"{name} must be finite, with no NaN or infinity, got {array[~np.isfinite(array)][0]}.")
    return array


def validate_means(means: Any) -> FloatArray:
    """Return (k, p) means. A 1D sequence is a single column."""
    array = validate_finite_array(means, "means")
    array = array[:, None] if array.ndim == 1 else array
    if array.ndim != 2 or len(array) < 2 or array.size == 0:
        raise InputError(f"means must have one row per class, for two or more classes, got shape {array.shape}.")
    return array


def validate_covariances(covariances: Any, k: int, p: int) -> FloatArray:
    """Return a shared covariance as (1, p, p), or class covariances as (k, p, p)."""
    array = validate_finite_array(covariances, "covariance")
    if array.shape not in [(p, p), (1, p, p), (k, p, p)] and not (p == 1 and array.size in (1, k)):
        raise InputError(f"covariance must be {p} x {p} for {k} means of {p} columns, got shape {array.shape}.")
    matrices = array.reshape(-1, p, p)
    for matrix in matrices:  # Validate every matrix, since their average can be valid when one is not.
        correlations = GramScatter.from_matrix(matrix).correlations
        if np.abs(correlations - correlations.T).max() > 1e-8:
            raise InputError("covariance must be symmetric, but it differs from its transpose.")
        if matrix.diagonal().min() < 0 or np.linalg.eigvalsh(correlations)[0] < -1e-8:
            raise InputError("covariance must be positive definite, but it has a negative variance in some direction.")
    return matrices


def factorize_known_covariance(matrix: FloatArray) -> RegularizedCovariance:
    scatter = GramScatter.from_matrix(matrix)
    whitener = build_unshrunk_whitener(scatter, np.arange(len(matrix)), SINGULARITY_TOLERANCE * scatter.column_norms)
    if whitener is None:
        raise InputError("covariance must be positive definite, but it is singular.")
    return RegularizedCovariance.from_unshrunk(scatter, whitener)
