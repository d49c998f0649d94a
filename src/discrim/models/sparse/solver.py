"""The group lasso by scikit-learn's coordinate descent."""

import warnings

import numpy as np
from sklearn import config_context
from sklearn.exceptions import ConvergenceWarning
lazy from sklearn.linear_model import lasso_path

from discrim.core.runtime.arrays import FloatArray

DUALITY_GAP_TOLERANCE, MAX_ITERATIONS = 1e-4, 200


def solve_path(values: FloatArray, targets: FloatArray, penalties: FloatArray, initial: FloatArray) -> FloatArray:
    """Implement `PathSolver`."""
    (n, column_count), target_count = values.shape, targets.shape[1]
    if target_count == 1:  # The single-target solver is faster.
        targets, initial = targets[:, 0], initial[:, 0]
    with (
        warnings.catch_warnings(action="ignore", category=ConvergenceWarning),
        config_context(skip_parameter_validation=True),
    ):
        # An unconverged solution on nearly collinear columns is still a valid rule, and the folds score it as it is.
        coefficients = lasso_path(
            np.asfortranarray(values),
            np.asfortranarray(targets),
            alphas=penalties / n,
            precompute=False,
            coef_init=np.array(initial.T, order="F"),
            check_input=False,
            tol=DUALITY_GAP_TOLERANCE,
            max_iter=MAX_ITERATIONS,
        )[1]
    return np.asarray(coefficients.reshape(target_count, column_count, -1).T)
