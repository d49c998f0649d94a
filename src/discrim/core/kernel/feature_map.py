"""The map from rows to coordinates in a kernel's feature space."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np

from discrim.core.data.class_aggregation import build_indicator_matrix, sum_rows_by_class
from discrim.core.data.feature_matrix import DeviceMatrix, FeatureMatrix, RowSelection
from discrim.core.data.labeled_data import LabeledData
from discrim.core.linalg.factorization import invert_cholesky_factor
from discrim.core.moments.class_moments import ClassMoments
from discrim.core.runtime.arrays import (
    FloatArray,
    IndexArray,
    compute_column_norms,
    compute_squared_norms,
    invert_or_zero,
)
from discrim.core.runtime.backend import get_device_constant, get_namespace
from discrim.core.runtime.threads import parallel_map

type KernelName = Literal["rbf", "poly", "linear"]

MAX_STANDARDIZED_VALUE = 1e15  # Values are clipped to this, so that no kernel overflows.
MAX_AUGMENTED_COLUMNS = 256  # Up to this width, copying the rows costs less than extra passes over the kernel values.
ROW_JITTER, MOMENT_JITTER = 1e-9, 1e-6  # For a basis that is applied to each row, and to the moments.
MIN_VARIANCE_RATIO = 0.05  # Bounds the rescaling of a column that varies in one row only.


@dataclass(frozen=True, slots=True, eq=False)
class Standardizer:
    center: FloatArray
    inverse_scales: FloatArray  # 1 / standard deviation, and 0 for a constant column
    class_means: FloatArray

    @classmethod
    def from_data(cls, data: LabeledData) -> Standardizer:
        """Take O(np) time, where `ClassMoments` would take O(np^2) for correlations that are not needed."""
        rows, weights, k = data.rows, data.weights, len(data.classes)
        rows.require_finite()
        spans, work = rows.split_into_blocks(), 50 * rows.shape[0] * rows.shape[1]
        low, high = np.full(rows.shape[1], np.inf), np.full(rows.shape[1], -np.inf)
        for span in spans:
            block = rows.read_dense(span) if weights is None else rows.read_dense(span)[weights[span] > 0]
            low = np.minimum(low, block.min(axis=0, initial=np.inf))
            high = np.maximum(high, block.max(axis=0, initial=-np.inf))
        midrange, half_range = low / 2 + high / 2, high / 2 - low / 2
        half_range[half_range <= rows.rounding_error * np.abs(midrange)] = 0
        class_weights = data.sum_class_weights()

        def compute_sums(span: slice) -> FloatArray:
            fractions = data.get_row_weights(span) / class_weights.sum()
            with np.errstate(over="ignore"):  # Only a row with zero weight can lie outside the range.
                scaled = ((rows.read_dense(span) - midrange) * invert_or_zero(half_range)).clip(-1, 1)
            class_sums = sum_rows_by_class(scaled, build_indicator_matrix(data.codes[span], k), fractions)
            return np.vstack([class_sums, fractions @ scaled**2])

        sums = np.zeros((k + 1, len(midrange)))
        for start in range(0, len(spans), 64):
            sums += sum(parallel_map(compute_sums, spans[start : start + 64], work))
        mean = sums[:k].sum(axis=0)
        deviations = half_range * np.sqrt(np.maximum(sums[k] - mean**2, 0))
        class_means = sums[:k] * invert_or_zero(class_weights / class_weights.sum())[:, None]
        return cls(midrange + half_range * mean, invert_or_zero(deviations), midrange + half_range * class_means)

    @classmethod
    def from_moments(cls, moments: ClassMoments) -> Standardizer:
        weights, centered_means = moments.weight_statistics.total_weights, moments.centered_means
        between_factor = centered_means * np.sqrt(weights)[:, None]
        norms = compute_column_norms(np.vstack([moments.pooled_scatter.column_norms, between_factor]))
        norms[norms <= moments.compute_rounding_norms(by_class=False)[0]] = 0
        center = (moments.finite_means - centered_means)[weights.argmax()]
        return cls(center, invert_or_zero(norms / np.sqrt(weights.sum())), moments.finite_means)

    @property
    def varying_column_count(self) -> int:
        return int(np.count_nonzero(self.inverse_scales))

    def rescale_held_out(self, block: FloatArray, codes: IndexArray, fractions: FloatArray) -> FloatArray:
        """Return training rows, scaled about their class means as if the scales had been estimated without them.

        `fractions` are the rows' fractions of the total weight.
        """
        removed, means = fractions[:, None], self.class_means[codes]
        variance_ratios = (1 - removed * self.standardize(block) ** 2 / (1 - removed)) / (1 - removed)
        return np.asarray(means + (block - means) / np.sqrt(np.maximum(variance_ratios, MIN_VARIANCE_RATIO)))

    def standardize(self, block: Any) -> Any:
        scaled, xp = block - get_device_constant(block, self.center), get_namespace(block)
        scaled *= get_device_constant(block, self.inverse_scales)
        if xp is np and np.vdot(scaled, scaled) < MAX_STANDARDIZED_VALUE:  # On a device, the test would synchronize.
            return scaled
        return xp.where(xp.isfinite(block), xp.clip(scaled, -MAX_STANDARDIZED_VALUE, MAX_STANDARDIZED_VALUE), xp.nan)


@dataclass(frozen=True, eq=False)
class FeatureMap:
    """The Nystrom map, which is exact when every training row is a landmark.

    The features are ``compute_similarities(block) @ basis``. Without landmarks they are the
    standardized columns, as for a linear kernel. Rows on a device are mapped there.
    """

    standardizer: Standardizer
    kernel: KernelName
    gamma: float
    degree: int
    landmarks: FloatArray | None  # (m, p), standardized
    basis: FloatArray | None = None  # (m, m)

    @property
    def feature_count(self) -> int:
        return len(self.standardizer.center if self.landmarks is None else self.landmarks)

    def compute_similarities(self, block: Any) -> Any:
        """Return the kernel value of each row with each landmark."""
        scaled, xp = self.standardizer.standardize(block), get_namespace(block)
        if self.landmarks is None or self.kernel != "rbf" or scaled.shape[1] > MAX_AUGMENTED_COLUMNS:
            return self.apply_kernel(self.compute_products(scaled))
        squared_norms = xp.vecdot(scaled, scaled)[:, None]
        terms = xp.concat([scaled, squared_norms, xp.ones_like(squared_norms)], axis=1)
        return _exponentiate(terms @ get_device_constant(block, self._rbf_coefficients))

    def compute_features(self, block: Any) -> Any:
        return self.apply_basis(self.compute_similarities(block))

    def compute_products(self, scaled: Any) -> Any:
        """Return the inner products of standardized rows and landmarks or, for "rbf", the negated squared distances."""
        if self.landmarks is None:
            return scaled
        products = scaled @ get_device_constant(scaled, self.landmarks).T
        if self.kernel == "rbf":
            products *= 2
            products -= get_namespace(scaled).vecdot(scaled, scaled)[:, None]
            products -= get_device_constant(scaled, self.squared_landmark_norms)
        return products

    def apply_kernel(self, products: Any) -> Any:
        """Return the kernel values for the result of `compute_products`, as a new array."""
        values = products * (1.0 if self.kernel == "linear" else float(self.gamma))
        if self.kernel == "poly":
            values += 1
            return math.prod([values] * (self.degree - 1), start=values)  # Much faster than a power.
        return _exponentiate(values) if self.kernel == "rbf" else values

    def apply_basis(self, similarities: Any) -> Any:
        return similarities if self.basis is None else similarities @ get_device_constant(similarities, self.basis)

    def compute_residual_norms(self, block: Any, features: Any) -> Any:
        """Return each row's squared norm outside the span of the landmarks."""
        scaled, xp = self.standardizer.standardize(block), get_namespace(block)
        diagonal = xp.vecdot(scaled, scaled)
        if self.kernel == "rbf":
            diagonal = 0 * diagonal + 1  # Propagates NaN.
        elif self.kernel == "poly":
            diagonal = (float(self.gamma) * diagonal + 1) ** self.degree
        return xp.clip(diagonal - xp.vecdot(features, features), 0.0, None) * float(self.landmarks is not None)

    def convert_coefficients(self, coef: FloatArray) -> FloatArray:
        """Convert rows of coefficients on the features to coefficients on the similarities."""
        return coef if self.basis is None else np.asarray(coef @ self.basis.T)

    @cached_property
    def squared_landmark_norms(self) -> FloatArray:
        assert self.landmarks is not None
        return compute_squared_norms(self.landmarks)

    @cached_property
    def _rbf_coefficients(self) -> FloatArray:
        """The matrix that maps (z, |z|^2, 1) to -gamma |z - landmark|^2 in one product."""
        assert self.landmarks is not None
        terms = [2 * self.landmarks.T, -np.ones(self.feature_count), -self.squared_landmark_norms]
        return self.gamma * np.vstack(terms)


@dataclass(frozen=True, eq=False)
class FeatureMapFamily:
    """Feature maps that have the same landmarks and differ in gamma."""

    template: FeatureMap  # Its gamma is ignored, and it has no basis.
    jitter: float  # A relative ridge that damps the directions that are only rounding error.
    landmark_codes: IndexArray
    landmark_products: FloatArray | None  # (m, m) `compute_products` of the landmarks, if there are any

    @classmethod
    def from_template(cls, template: FeatureMap, jitter: float, landmark_codes: IndexArray) -> FeatureMapFamily:
        products = None if template.landmarks is None else template.compute_products(template.landmarks)
        return cls(template, jitter, landmark_codes, products)

    def build_map(self, gamma: float) -> FeatureMap:
        """Return the map for `gamma`, with a basis that orthonormalizes its landmarks."""
        feature_map = replace(self.template, gamma=gamma)
        if self.landmark_products is None:
            return feature_map
        return replace(feature_map, basis=build_basis(feature_map.apply_kernel(self.landmark_products), self.jitter))

    def compute_products(self, rows: FeatureMatrix) -> FloatArray:
        """Return the part of the features of `rows` that does not depend on gamma."""
        return rows.map_blocks(
            lambda block: self.template.compute_products(self.template.standardizer.standardize(block))
        )


def _exponentiate(values: Any) -> Any:
    """Return exp(values), which overwrites `values` on the host."""
    return np.exp(values, out=values) if (xp := get_namespace(values)) is np else xp.exp(values)


def build_basis(gram: FloatArray, jitter: float) -> FloatArray:
    """Return the basis that orthonormalizes landmarks with the kernel matrix `gram`, which is overwritten."""
    diagonal = gram.diagonal().copy()
    while True:
        np.fill_diagonal(gram, diagonal + jitter * (diagonal.mean() or 1.0))
        if (basis := invert_cholesky_factor(gram)) is not None:
            return basis
        jitter *= 100


@dataclass(frozen=True, eq=False, kw_only=True)
class MappedMatrix(FeatureMatrix):
    """The kernel features, or similarities, of the matrix `values`, computed for each block on demand."""

    feature_map: FeatureMap
    orthonormal: bool

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.values), self.feature_map.feature_count

    def read_native(self, rows: RowSelection) -> Any:
        return self.values.select_rows(rows).map_blocks(self._map_block)

    def _map_block(self, block: Any) -> Any:
        similarities = self.feature_map.compute_similarities(block)
        return self.feature_map.apply_basis(similarities) if self.orthonormal else similarities


class MappedDeviceMatrix(MappedMatrix, DeviceMatrix):
    """The same for a `DeviceMatrix`, computed on its device. It supports only the summation of moments."""

    @property
    def rows_per_block(self) -> int:
        return int(min(super().rows_per_block, self.values.rows_per_block))

    def read_native(self, rows: RowSelection) -> Any:
        return self._map_block(self.values.read_native(rows))
