"""Statistics of the observed values, which give EM its units, its starting point and its regularization."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from discrim.core.covariance.separators import MIN_MINORITY_DOF
from discrim.core.data.class_aggregation import build_indicator_matrix, sum_rows_by_class
from discrim.core.data.labeled_data import LabeledData
from discrim.core.runtime.arrays import (
    BoolArray,
    FloatArray,
    IndexArray,
    compute_column_norms,
    divide_or_zero,
    invert_or_zero,
)


@dataclass(frozen=True, eq=False)
class ObservedStatistics:
    means: FloatArray  # (k, p), with the mean of the other classes where a class has no observed value
    deviations: FloatArray  # (p,) pooled, and 0 for a column that EM does not model
    observed_weights: FloatArray  # (k, p)
    is_class_constant: BoolArray  # (k, p) whether several observed values are all equal
    is_discarded: BoolArray  # (p,) whether too few observed values would make a column a perfect separator

    @classmethod
    def from_data(cls, data: LabeledData, unit_weight: float) -> Self:
        """`data` has positive weights only, and `unit_weight` is the weight of one observation."""
        values, weights, k = data.rows.read_dense(), data.get_row_weights(), len(data.classes)
        is_observed, indicators = ~np.isnan(values), build_indicator_matrix(data.codes, k)
        observed_weights = sum_observed_weights(data)
        reference = np.nan_to_num(values[is_observed.argmax(axis=0), np.arange(values.shape[1])])
        residuals = np.where(is_observed, values - reference, 0.0)
        offsets = sum_rows_by_class(residuals, indicators, weights) * invert_or_zero(observed_weights)
        grand_offsets = (offsets * observed_weights * invert_or_zero(observed_weights.sum(axis=0))).sum(axis=0)
        residuals -= offsets[data.codes]
        residuals *= is_observed * np.sqrt(weights)[:, None]
        norms = compute_column_norms(residuals)
        noise = (np.abs(reference + offsets) * data.rows.rounding_error + np.abs(offsets) * 1e-13) * np.sqrt(
            observed_weights
        )
        class_norms = np.sqrt(sum_rows_by_class(np.square(residuals * invert_or_zero(norms)), indicators, None)) * norms
        dof_weights = np.maximum(observed_weights - unit_weight, observed_weights / 2 * (class_norms > noise)).sum(
            axis=0
        )
        deviations = divide_or_zero(norms * (class_norms > noise).any(axis=0), np.sqrt(dof_weights))
        is_unobserved = observed_weights == 0
        has_unobserved_class = is_unobserved[data.sum_class_weights() > 0].any(axis=0)
        is_discarded = (deviations == 0) & (has_unobserved_class | (dof_weights < MIN_MINORITY_DOF * unit_weight))
        is_discarded &= ~is_observed.all(axis=0)
        means = reference + np.where(is_unobserved | is_discarded, grand_offsets, offsets)
        is_class_constant = (class_norms <= noise) & (observed_weights > 1.5 * unit_weight)
        return cls(means, deviations, observed_weights, is_class_constant, is_discarded)

    @cached_property
    def columns(self) -> IndexArray:
        """The columns that EM models."""
        return np.flatnonzero(self.deviations)

    def compute_class_offsets(self) -> FloatArray:
        """Return the class means minus the first, in the units of `standardize`."""
        return np.asarray((self.means - self.means[0])[:, self.columns] / self.deviations[self.columns])

    def standardize(self, data: LabeledData) -> FloatArray:
        """Return the rows minus their class means, on `columns` and in their standard deviations."""
        residuals = data.rows.read_dense() - self.means[data.codes]
        return np.asarray(residuals.take(self.columns, axis=1) / self.deviations[self.columns])

    def restore_rows(self, data: LabeledData, standardized: FloatArray) -> LabeledData:
        """Return `data` with each NaN replaced from the completed result of `standardize`."""
        values, estimates = data.rows.read_dense(), self.means[data.codes]
        estimates[:, self.columns] += standardized * self.deviations[self.columns]
        return replace(
            data, rows=data.rows.with_values(np.where(np.isnan(values) | self.is_discarded, estimates, values))
        )


def sum_observed_weights(data: LabeledData) -> FloatArray:
    """Return the (k, p) weight of each class's observed values."""
    is_observed = (~np.isnan(data.rows.read_dense())).astype(np.float64)
    return np.asarray(
        sum_rows_by_class(is_observed, build_indicator_matrix(data.codes, len(data.classes)), data.weights)
    )


def find_unobserved_columns(data: LabeledData) -> BoolArray:
    """Return the (k, p) mask of the columns that a class with rows never has, and that another class has."""
    is_observed = sum_observed_weights(data) > 0
    return np.asarray(~is_observed & is_observed.any(axis=0) & (data.sum_class_weights() > 0)[:, None])
