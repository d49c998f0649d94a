"""The few, standardized coordinates in which EM runs."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from discrim.core.covariance.estimation import estimate_parameters
from discrim.core.covariance.parameters import GaussianHyperparameters
from discrim.core.data.labeled_data import LabeledData
from discrim.core.mixture.sampling import RowSample, compute_grand_mean, compute_inverse_scales
from discrim.core.moments.class_moments import ClassMoments
from discrim.core.runtime.arrays import FloatArray, IndexArray, compute_column_norms, divide_or_zero

MAX_PRINCIPAL_AXES, MAX_BIMODAL_COLUMNS, MAX_DECOMPOSED_ROWS = 16, 8, 500
MIN_ROWS_PER_COORDINATE = 6
PROJECTED_SHRINKAGE = 0.05  # The chosen columns can lie in the span of the principal axes.
MIN_RELATIVE_DEVIATION = 1e-6


@dataclass(frozen=True, slots=True, eq=False)
class Coordinates:
    """A linear map to r coordinates of unit pooled within-class variance, and the regularization in them."""

    matrix: FloatArray  # (r, p)
    class_means: FloatArray  # (k, p)
    class_offsets: FloatArray  # (k, r) class means minus the grand mean
    shrinkage: float  # Toward the diagonal.
    # (r,) A quarter of the squared step between a coordinate's values, up to 1. Subclasses cannot lower a variance
    # below it, so a binary column keeps its variance, and the likelihood gains nothing by collapsing onto its values.
    variance_floors: FloatArray

    @classmethod
    def from_columns(cls, data: LabeledData, sample: RowSample, moments: ClassMoments, columns: IndexArray) -> Self:
        """Use `columns`, with the shrinkage that the default linear rule would have on them."""
        shrinkage = estimate_parameters(moments.select(columns), GaussianHyperparameters()).shrinkage
        matrix = np.zeros((len(columns), moments.n_features))
        matrix[np.arange(len(columns)), columns] = 1 / moments.pooled_covariance.column_norms[columns]
        values = data.rows.select_rows(sample.rows).map_blocks(lambda block: block[:, columns]) * matrix.sum(axis=1)
        return cls._from_matrix(matrix, moments, shrinkage, values)

    @classmethod
    def from_projection(cls, data: LabeledData, sample: RowSample, moments: ClassMoments, columns: IndexArray) -> Self:
        """Use the leading principal axes and the most bimodal of `columns`. Neither depends on the labels."""
        inverse_scales, count = compute_inverse_scales(moments, columns), len(sample) // MIN_ROWS_PER_COORDINATE
        values = (data.rows.read_dense(sample.rows) - compute_grand_mean(moments)) * inverse_scales
        weighted = values * np.sqrt(sample.weights / sample.weights.sum())[:, None]
        subset = weighted[sample.random_keys.argsort()[:MAX_DECOMPOSED_ROWS]]
        eigenvalues, eigenvectors = np.linalg.eigh(subset @ subset.T)
        axis_count = min(
            MAX_PRINCIPAL_AXES, max(count - count // 3, 1), int((eigenvalues > 1e-9 * eigenvalues[-1]).sum())
        )
        axes = eigenvectors.T[::-1][:axis_count] @ subset
        axes /= np.linalg.norm(axes, axis=1, keepdims=True)
        # The mean absolute deviation of a standardized column is highest for two modes, and also for two values.
        bimodality = divide_or_zero(sample.weights @ np.abs(values), compute_column_norms(weighted))
        bimodality *= ((values > values.min(axis=0)) & (values < values.max(axis=0))).any(axis=0)
        bimodal = (-bimodality).argsort(stable=True)[: min(MAX_BIMODAL_COLUMNS, count // 3)]
        axes = np.vstack([axes, np.arange(len(inverse_scales)) == bimodal[bimodality[bimodal] > 0, None]])
        deviations = compute_column_norms(moments.pooled_covariance.project(axes * inverse_scales).T)
        axes /= np.maximum(deviations, MIN_RELATIVE_DEVIATION)[:, None]
        return cls._from_matrix(axes * inverse_scales, moments, PROJECTED_SHRINKAGE, values @ axes.T)

    @classmethod
    def _from_matrix(cls, matrix: FloatArray, moments: ClassMoments, shrinkage: float, values: FloatArray) -> Self:
        steps = np.diff(np.sort(values.T), axis=1)
        floors = np.square(steps.min(axis=1, where=steps > 0, initial=2.0) / 2)
        return cls(matrix, moments.finite_means, moments.centered_means @ matrix.T, shrinkage, floors)

    def compute_residuals(self, block: FloatArray, code: int) -> FloatArray:
        """Return the (r, m) coordinates of m rows, relative to the mean of class `code`."""
        return np.asarray(self.matrix @ (block - self.class_means[code]).T)
