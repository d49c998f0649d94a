"""Pooled moments of kernel features, with one block of features in memory at a time.

The features are nearly collinear and their covariance is always shrunk, so the Gram matrix is kept as summed.
`ClassMoments.from_labeled_data` would refine it with an eigendecomposition and a second pass over the rows.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from discrim.core.data.class_aggregation import build_indicator_matrix, sum_rows_by_class
from discrim.core.data.class_weights import ClassWeightStatistics
from discrim.core.data.feature_matrix import FLOAT64_ROUNDING_ERROR
from discrim.core.data.labeled_data import LabeledData
from discrim.core.kernel.feature_map import MOMENT_JITTER, ROW_JITTER, FeatureMap, MappedDeviceMatrix, MappedMatrix
from discrim.core.linalg.scatter import GramScatter
from discrim.core.moments.block_sums import SumsRequest, compute_centered_sums
from discrim.core.moments.class_moments import ClassMoments
from discrim.core.runtime.arrays import Array, FloatArray, invert_or_zero

# Above this operation count, the basis is applied to the moments instead of to each row.
# That is three times as fast, but needs more jitter to suppress rounding error.
MAX_ROW_MAPPING_WORK = 10**10
MAX_REFERENCE_ROWS = 256


def choose_jitter(n_rows: int, n_landmarks: int) -> float:
    return ROW_JITTER if _applies_basis_to_rows(n_rows, n_landmarks) else MOMENT_JITTER


@dataclass(frozen=True, slots=True, eq=False)
class FeatureSums:
    """Sums of features about a reference point. Sums with the same reference point add and subtract."""

    weight_statistics: ClassWeightStatistics
    reference_point: FloatArray
    totals: FloatArray  # (k, m)
    products: FloatArray  # (m, m)

    @classmethod
    def from_features(cls, labels: LabeledData, features: FloatArray, reference_point: FloatArray) -> FeatureSums:
        """Sum precomputed `features`, with the codes and weights of `labels`."""
        centered, sqrt_weights = features - reference_point, np.sqrt(labels.get_row_weights())
        if (sqrt_weights != 1).any():
            centered *= sqrt_weights[:, None]
        totals = sum_rows_by_class(centered, build_indicator_matrix(labels.codes, len(labels.classes)), sqrt_weights)
        return cls(labels.compute_weight_statistics(), reference_point, totals, centered.T @ centered)

    @classmethod
    def merge(cls, parts: Sequence[FeatureSums]) -> FeatureSums:
        statistics = ClassWeightStatistics.merge([part.weight_statistics for part in parts])
        totals = np.add.reduce([part.totals for part in parts])
        return cls(statistics, parts[0].reference_point, totals, np.add.reduce([part.products for part in parts]))

    def __sub__(self, other: FeatureSums) -> FeatureSums:
        statistics = self.weight_statistics - other.weight_statistics
        totals = (self.totals - other.totals) * (statistics.total_weights > 0)[:, None]
        return FeatureSums(statistics, self.reference_point, totals, self.products - other.products)

    @property
    def mean_offsets(self) -> FloatArray:
        """The (k, m) class means minus `reference_point`."""
        return self.totals * invert_or_zero(self.weight_statistics.total_weights)[:, None]

    def compute_pooled_scatter(self) -> GramScatter:
        scatter = self.products - self.totals.T @ self.mean_offsets
        return GramScatter.from_matrix((scatter + scatter.T) / 2)

    def build_moments(self, classes: Array) -> ClassMoments:
        """Return the pooled moments. With landmarks, they are usable only with shrinkage."""
        statistics, offsets, parts = self.weight_statistics, self.mean_offsets, (self.compute_pooled_scatter(),)
        references, row_count = self.reference_point + 0 * offsets, int(statistics.row_counts.sum())
        return ClassMoments(
            classes, statistics, references, offsets, parts, False, row_count, FLOAT64_ROUNDING_ERROR, None
        )


@dataclass(frozen=True, slots=True, eq=False)
class FeatureAccumulator:
    """Collects the pooled moments of the features in one pass over any number of chunks."""

    feature_map: FeatureMap
    classes: Array
    by_row: bool
    reference_point: FloatArray

    @classmethod
    def from_sample(cls, data: LabeledData, feature_map: FeatureMap, n_rows: int) -> FeatureAccumulator:
        by_row, rows = _applies_basis_to_rows(n_rows, feature_map.feature_count), data.find_weighted_rows()
        mapped = MappedMatrix(data.rows, feature_map=feature_map, orthonormal=by_row)
        reference_point = mapped.read_dense(rows[:: len(rows) // MAX_REFERENCE_ROWS + 1]).mean(axis=0)
        return cls(feature_map, data.classes, by_row, reference_point)

    def compute_sums(self, chunk: LabeledData, chunk_index: int = 0) -> FeatureSums:
        matrix_type = MappedDeviceMatrix if chunk.rows.is_on_device else MappedMatrix
        mapped = matrix_type(chunk.rows, feature_map=self.feature_map, orthonormal=self.by_row)
        chunk = replace(chunk.with_classes(self.classes), rows=mapped)
        references = np.tile(self.reference_point, (len(self.classes), 1))
        sums = compute_centered_sums(chunk, SumsRequest(references, False, [0]))
        return FeatureSums(chunk.compute_weight_statistics(), self.reference_point, sums.totals, sums.products[0])

    def apply_basis(self, sums: FeatureSums) -> FeatureSums:
        """Convert a result of `compute_sums`, or several merged, to the sums of the features."""
        if self.by_row or (basis := self.feature_map.basis) is None:
            return sums
        products = basis.T @ sums.products @ basis
        return FeatureSums(sums.weight_statistics, sums.reference_point @ basis, sums.totals @ basis, products)


def _applies_basis_to_rows(n_rows: int, n_landmarks: int) -> bool:
    return n_rows * n_landmarks**2 <= MAX_ROW_MAPPING_WORK
