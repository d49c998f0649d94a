"""How much the default rules regularize, as a function of the degrees of freedom for each column."""

import numpy as np
from numpy.typing import ArrayLike

from discrim.core.runtime.arrays import BoolArray, FloatArray

MIN_TAPERED_COLUMNS = 10
# The degrees of freedom for each column from which the classical estimate is used unchanged.
POOLED_DOF_PER_COLUMN, CLASS_DOF_PER_COLUMN = 4, 2


def compute_taper(dof: ArrayLike, rank: int, dof_per_column: int) -> FloatArray:
    """Return 1 up to half of `dof_per_column`, falling linearly to 0 at it. Return 0 for a small `rank`."""
    if rank < MIN_TAPERED_COLUMNS:
        return np.zeros(np.shape(dof))
    return compute_ramp(dof, rank * dof_per_column)


def compute_class_pooling(class_dof: FloatArray, rank: int, is_singular: BoolArray, is_tapered: bool) -> FloatArray:
    """Return the (k,) weights of the pooled covariance in the classes of a quadratic rule.

    A singular class borrows at any `rank`, and at least the equivalent of `rank` rows.
    """
    singular_pooling = np.maximum(compute_ramp(class_dof, rank * CLASS_DOF_PER_COLUMN), rank / (rank + class_dof))
    return np.where(is_singular, singular_pooling, compute_taper(class_dof, rank, CLASS_DOF_PER_COLUMN) * is_tapered)


def compute_ramp(dof: ArrayLike, sufficient_dof: int) -> FloatArray:
    # Rounding keeps the floating-point error of an effective sample size from crossing either end.
    return np.asarray(np.clip(2 - 2 * np.asarray(dof) / sufficient_dof, 0, 1).round(10))
