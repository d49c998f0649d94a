"""The result of `explain`."""

from dataclasses import dataclass

import numpy as np

from discrim.core.runtime.arrays import Array, FloatArray


@dataclass(frozen=True, slots=True, eq=False)
class Explanation:
    """Each input column's contribution to the log odds of a row's predicted class over its runner-up.

    Attributes
    ----------
    predicted : (n,) labels
        The result of `predict`.
    runner_up : (n,) labels
        The decision with the next lowest expected cost.
    baseline : (n,) array
        The log odds at the reference point, which is midway between the means of the two classes.
    contributions : (n, input columns) array
        A positive value favors `predicted`. A missing or unused value has 0.
    feature_names : (input columns,) array
        The column names, or x0, x1, ... if the model was fitted without names.
    """

    predicted: Array
    runner_up: Array
    baseline: FloatArray
    contributions: FloatArray
    feature_names: Array

    @property
    def log_odds(self) -> FloatArray:
        """The (n,) differences of `predict_log_proba` between `predicted` and `runner_up`."""
        return np.asarray(self.baseline + self.contributions.sum(axis=1))
