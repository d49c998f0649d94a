"""Per-class weight totals, and the observation counts and degrees of freedom that they imply."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from discrim.core.data.class_aggregation import count_by_class, sum_by_class
from discrim.core.runtime.arrays import FloatArray, IndexArray, divide_or_zero, invert_or_zero
from discrim.core.runtime.backend import copy_to_device, get_namespace
from discrim.core.runtime.errors import InputError

MAX_FREQUENCY = 2.0**53  # Every larger float64 is an integer.
# Fractional weights can give a class of many rows a count near 1, where count - 1 is unusable as a divisor.
# The count is then raised to the class's effective sample size, up to this value.
MAX_RAISED_COUNT = 5.0


def is_fractional(weights: Any) -> Any:
    """Return the mask of the `weights` that cannot be frequencies."""
    return (weights != get_namespace(weights).floor(weights)) | (weights > MAX_FREQUENCY)


@dataclass(frozen=True, slots=True, eq=False)
class ClassWeightStatistics:
    total_weights: FloatArray  # (k,) sums of weights
    weight_norms: FloatArray  # (k,) square roots of the sums of squared weights
    row_counts: IndexArray  # (k,) rows with positive weight
    fractional_row_count: int = 0  # Rows whose weight is not an integer.

    @classmethod
    def from_codes(cls, codes: Any, weights: Any, n_classes: int) -> ClassWeightStatistics:
        if weights is None:
            row_counts = count_by_class(codes, n_classes)
            return cls(row_counts.astype(np.float64), np.sqrt(row_counts), row_counts)
        xp, totals = get_namespace(weights), sum_by_class(codes, weights, n_classes)
        fractions = weights / xp.take(copy_to_device(weights, np.where(totals > 0, totals, 1)), codes)
        fractions *= fractions  # Squaring the weights themselves could overflow.
        norms = totals * np.sqrt(sum_by_class(codes, fractions, n_classes))
        row_counts = count_by_class(codes if xp.all(is_positive := weights > 0) else codes[is_positive], n_classes)
        return cls(totals, norms, row_counts, int(xp.count_nonzero(is_fractional(weights))))

    @classmethod
    def merge(cls, terms: Sequence[ClassWeightStatistics]) -> ClassWeightStatistics:
        return cls(
            np.add.reduce([term.total_weights for term in terms]),
            np.hypot.reduce([term.weight_norms for term in terms]),
            np.add.reduce([term.row_counts for term in terms]),
            sum(term.fractional_row_count for term in terms),
        )

    def __sub__(self, other: ClassWeightStatistics) -> ClassWeightStatistics:
        totals = self.total_weights - other.total_weights
        if (totals < -1e-9 * self.total_weights).any():
            raise InputError("Cannot subtract these moments: a class would have negative weight.")
        norms = np.sqrt(np.maximum(self.weight_norms - other.weight_norms, 0))
        norms *= np.sqrt(self.weight_norms + other.weight_norms)
        if self.fractional_row_count:
            is_present, row_counts = totals > 1e-12 * self.total_weights, self.row_counts - other.row_counts
        else:  # A row remains if only part of its frequency is subtracted, so the row count is an upper bound.
            is_present, row_counts = totals > 0, np.minimum(self.row_counts, totals).astype(int)
        row_counts = np.maximum(row_counts, 1) * is_present
        fractional_row_count = max(self.fractional_row_count - other.fractional_row_count, 0)
        return ClassWeightStatistics(totals * is_present, norms * is_present, row_counts, fractional_row_count)

    def expand_classes(self, indices: IndexArray, n_classes: int) -> ClassWeightStatistics:
        """Return statistics for `n_classes` classes, with the current classes at `indices` and zeros elsewhere."""
        totals, norms, row_counts = np.zeros(n_classes), np.zeros(n_classes), np.zeros(n_classes, int)
        totals[indices], norms[indices], row_counts[indices] = self.total_weights, self.weight_norms, self.row_counts
        return ClassWeightStatistics(totals, norms, row_counts, self.fractional_row_count)

    @property
    def observations_per_weight(self) -> float:
        """1 for frequency weights, and otherwise Kish's effective sample size divided by the total weight."""
        if not self.fractional_row_count:
            return 1.0
        norm = np.hypot.reduce(self.weight_norms)
        return float(self.total_weights.sum() / norm / norm)

    @property
    def counts(self) -> FloatArray:
        return self.total_weights * self.observations_per_weight

    @property
    def effective_counts(self) -> FloatArray:
        """The effective sample size within every class, which determines the error of per-class estimates."""
        totals = self.total_weights
        return divide_or_zero(totals, self.weight_norms) ** 2 if self.fractional_row_count else totals

    @property
    def pooled_dof(self) -> float:
        """n - k, over the classes with positive weight."""
        return float(self.counts.sum() - np.count_nonzero(self.total_weights))

    @property
    def class_dof(self) -> FloatArray:
        """n_k - 1, and 0 for a class with zero weight."""
        counts = self.total_weights
        if self.fractional_row_count:
            counts = np.maximum(self.counts, np.minimum(self.effective_counts, MAX_RAISED_COUNT))
        return np.maximum(counts - 1, 0)

    @property
    def pooled_covariance_scale(self) -> float:
        """The multiplier that converts the pooled scatter to the pooled covariance."""
        return self.observations_per_weight / self.pooled_dof

    @property
    def class_covariance_scales(self) -> FloatArray:
        """The (k,) multipliers that convert the class scatters to covariances."""
        dof = self.class_dof
        return (dof + 1) * invert_or_zero(dof * self.total_weights)
