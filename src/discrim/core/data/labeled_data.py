"""Features, encoded labels and weights, validated once and passed as one record."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from discrim.core.data.class_weights import ClassWeightStatistics
from discrim.core.data.conversion import as_feature_matrix
from discrim.core.data.feature_matrix import DenseMatrix, FeatureMatrix, RowSelection
from discrim.core.data.labels import encode_labels, encode_labels_on_device, find_class_indices, require_discrete
from discrim.core.data.masks import require_unmasked
from discrim.core.data.row_hashing import compute_row_hashes
from discrim.core.data.subsampling import draw_stratified_sample
from discrim.core.runtime import backend
from discrim.core.runtime.arrays import Array, FloatArray, IndexArray
from discrim.core.runtime.backend import copy_rows_to_host, copy_to_host, take_rows
from discrim.core.runtime.errors import InputError


@dataclass(frozen=True, slots=True, eq=False)
class LabeledData:
    """Codes and weights are NumPy arrays, unless `as_labeled_data` left them on a device.

    Device labels support `ClassMoments.from_labeled_data` and `select_rows`. Otherwise call `copy_labels_to_host`.
    """

    rows: FeatureMatrix
    classes: Array
    codes: IndexArray  # (n,) indices into `classes`
    weights: FloatArray | None = None

    @classmethod
    def from_labels(cls, classes: Array, codes: IndexArray, weights: FloatArray | None) -> LabeledData:
        """Return data with zero columns, for features that are stored elsewhere."""
        return cls(DenseMatrix(np.empty((len(codes), 0))), classes, codes, weights)

    def __len__(self) -> int:
        return int(self.codes.shape[0])

    def select_rows(self, rows: RowSelection) -> LabeledData:
        """Return the selected rows, with `classes` unchanged."""
        weights = None if self.weights is None else copy_rows_to_host(self.weights, rows)
        return LabeledData(self.rows.select_rows(rows), self.classes, copy_rows_to_host(self.codes, rows), weights)

    def select_native_rows(self, rows: RowSelection) -> LabeledData:
        """Return `select_rows(rows)`, except that whatever is on a device stays there."""
        weights = None if self.weights is None else take_rows(self.weights, rows)
        return LabeledData(self.rows.select_native_rows(rows), self.classes, take_rows(self.codes, rows), weights)

    def copy_labels_to_host(self) -> LabeledData:
        if isinstance(self.codes, np.ndarray):
            return self
        return LabeledData(self.rows, self.classes, copy_to_host(self.codes), copy_to_host(self.weights))

    def with_classes(self, classes: Array) -> LabeledData:
        """Return the same rows, re-encoded for `classes`, a superset of the current classes."""
        if classes is self.classes:
            return self
        return LabeledData(self.rows, classes, find_class_indices(self.classes, classes, "y")[self.codes], self.weights)

    def compute_weight_statistics(self) -> ClassWeightStatistics:
        return ClassWeightStatistics.from_codes(self.codes, self.weights, len(self.classes))

    def get_row_weights(self, rows: RowSelection = slice(None)) -> FloatArray:
        """Return the weights of the selected rows, which are 1 for unweighted data."""
        return np.ones(len(self.codes[rows])) if self.weights is None else self.weights[rows]

    def select_columns(self, columns: IndexArray) -> LabeledData:
        return replace(self, rows=self.rows.select_columns(columns))

    def draw_subsample(self, max_rows: int, min_class_rows: int) -> IndexArray:
        """Return sorted indices of rows with positive weight. See `draw_stratified_sample`."""
        rows = self.find_weighted_rows()
        return rows[draw_stratified_sample(self.codes[rows], max_rows, min_class_rows)]

    def sum_class_weights(self) -> FloatArray:
        return np.bincount(self.codes, self.weights, len(self.classes)).astype(np.float64)

    def find_weighted_rows(self) -> IndexArray:
        """Return the indices of the rows with positive weight."""
        return np.arange(len(self)) if self.weights is None else np.flatnonzero(self.weights)

    def hash_rows(self, rows: slice) -> Array:
        """Return a hash that is equal for rows with the same values and the same class."""
        return np.asarray(compute_row_hashes(self.rows, rows) + self.codes[rows].astype(np.uint64))

    def group_identical_rows(self, rows: IndexArray) -> tuple[IndexArray, IndexArray]:
        """Return the first of each group of identical `rows`, in hash order, and the group index of each of `rows`."""
        hashes = self.hash_rows(slice(0, len(self)))[rows]
        _, first_indices, groups = np.unique(hashes, return_index=True, return_inverse=True)
        return rows[first_indices], groups

    def count_distinct_rows(self, max_count: int) -> int | None:
        """Count the distinct rows with positive weight, or return None as soon as the count reaches `max_count`."""
        unique_hashes, start = np.empty(0, dtype=np.uint64), 0
        while start < len(self):
            rows = slice(start, start := min(2 * start + max_count, start + 2**20, len(self)))
            hashes = self.hash_rows(rows)
            unique_hashes = np.union1d(
                unique_hashes, hashes if self.weights is None else hashes[self.weights[rows] > 0]
            )
            if len(unique_hashes) >= max_count:
                return None
        return len(unique_hashes)


def as_labeled_data(X: Any, y: Any, sample_weight: Any = None, keep_labels_on_device: bool = False) -> LabeledData:
    """Validate training data. With `keep_labels_on_device`, a `y` on the device of `X` is not copied to the host."""
    rows = as_feature_matrix(X)
    is_on_device = keep_labels_on_device and rows.is_on_device and backend.is_on_same_device(rows.values, y)
    encoded = encode_labels_on_device(y) if is_on_device else None
    classes, codes = encoded or encode_labels(y)
    require_length(codes.shape[0], len(rows), "y")
    require_discrete(classes)
    return LabeledData(rows, classes, codes, validate_weights(sample_weight, len(rows), codes))


def require_length(length: int, n_rows: int, name: str) -> None:
    if length != n_rows:
        lengths = f"X has {n_rows} rows, but the length of {name} is {length}"
        raise InputError(f"X and {name} have inconsistent numbers of samples: {lengths}.")


def validate_weights(sample_weight: Any, n_rows: int, reference_array: Any = None) -> FloatArray | None:
    """Return validated float64 weights, on the device of `reference_array` or, by default, on the host."""
    if sample_weight is None:
        return None
    require_unmasked(sample_weight, "sample_weight")
    xp = np if reference_array is None else backend.get_namespace(reference_array)
    try:
        if xp is not np and backend.is_on_same_device(reference_array, sample_weight):
            weights = xp.astype(backend.detach_gradient(sample_weight), xp.float64, copy=False)
        else:
            weights = np.asarray(copy_to_host(sample_weight), dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"sample_weight must be numeric: {error}.") from error
    if weights.ndim == 0:
        weights = np.full(n_rows, float(weights))
    if weights.ndim != 1:
        raise InputError(f"sample_weight must be 1d, but its shape is {tuple(weights.shape)}.")
    require_length(weights.shape[0], n_rows, "sample_weight")
    validated: FloatArray = weights if xp is np else backend.copy_to_device(reference_array, weights)
    if not (xp.min(validated) >= 0 and xp.max(validated) < np.inf):
        weights = copy_to_host(weights)
        row = np.argmin((weights >= 0) & (weights < np.inf))
        location = f"row {row} (counting from 0)"
        raise InputError(f"sample_weight is {weights[row]} at {location}. A weight must be finite and not negative.")
    return validated
