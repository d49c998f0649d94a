"""A shrunk linear rule under many labelings, with its diagonal target corrected to the variances within classes.

A target of total variances underweights the columns that separate the classes, which costs much power where a few
of many columns do. For A = (1 - s) W + s I in units of the total scatter, the model's own matrix is A - s diag(B).
Its inverse is approximated by inverse(A) + inverse(A) G inverse(A), with the diagonal G that is exact for
uncorrelated columns. That needs only the one solve with the total scatter.
"""

from dataclasses import dataclass

import numpy as np

from discrim.core.batched.permuted_labels import (
    PermutedRules,
    TrainingLabels,
    invert_within,
    multiply_rows,
    multiply_stacks,
    standardize_total_scatters,
)
from discrim.core.covariance.parameters import GaussianHyperparameters
from discrim.core.runtime.arrays import FloatArray

MIN_WITHIN_FRACTION = 1e-6  # Of a column's total scatter. It bounds the weight of a perfect separator.


@dataclass(frozen=True, slots=True, eq=False)
class WithinTargetScatter:
    """One training set, with the interface of a `TotalScatterStack` of length 1."""

    rows: FloatArray  # (n, p) Z, with unit column norms
    inverse: FloatArray  # Of (1 - s) Z'Z + s I if n >= p, and otherwise (n, p) inverse((1 - s) ZZ' + s I) Z
    inverse_scales: FloatArray  # (1, 1, p)
    center: FloatArray  # (1, 1, p)
    amounts: FloatArray  # (1, 1, 1, 1)

    @classmethod
    def from_rows(cls, rows: FloatArray, class_count: int, settings: GaussianHyperparameters) -> WithinTargetScatter:
        """`rows` is (1, n, p), and the target of `settings` is the diagonal."""
        total = standardize_total_scatters(rows, class_count, settings)
        inverse = total.inverse @ total.rows if total.is_wide else total.inverse
        return cls(total.rows[0], inverse[0], total.inverse_scales, total.center, total.amounts)

    def project_rows(self, rows: FloatArray) -> FloatArray:
        return np.asarray(((rows - self.center) * self.inverse_scales).mT)

    def fit_rules(self, labels: TrainingLabels) -> PermutedRules:
        (axis_count, m, n), amount = labels.indicators.shape, float(self.amounts.item())
        sums = (labels.indicators.swapaxes(0, 1).reshape(-1, n) @ self.rows).reshape(1, m, axis_count, -1)
        solved = self._solve_total(sums, amount)
        between = multiply_stacks(multiply_rows(solved, sums), labels.between_weights)
        inverse, is_singular = invert_within(between, self.amounts)
        solved = multiply_stacks(inverse, solved)  # The sums times inverse(A).
        fractions = (multiply_stacks(labels.between_weights, sums) * sums).sum(axis=2, keepdims=True)  # diag(B)
        gains = amount * fractions * (1 - (1 - amount) * fractions) / np.maximum(1 - fractions, MIN_WITHIN_FRACTION)
        correction = self._solve_total(gains * solved, amount)
        update = multiply_stacks(multiply_rows(correction, sums), labels.between_weights) * (1 - amount)
        correction += multiply_stacks(update + np.eye(axis_count), solved)
        return PermutedRules.from_solutions(labels, correction, multiply_rows(correction, sums), is_singular)

    def _solve_total(self, vectors: FloatArray, amount: float) -> FloatArray:
        """Return (..., p) `vectors` times the inverse of the shrunk total scatter."""
        n, p = self.rows.shape
        matrix = vectors.reshape(-1, p)
        solved = (
            matrix @ self.inverse
            if n >= p
            else (matrix - (matrix @ self.rows.T * (1 - amount)) @ self.inverse) / amount
        )
        return np.asarray(solved).reshape(vectors.shape)
