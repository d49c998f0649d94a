"""The part of a kernel fit that no hyperparameter affects: the tuning sample, and its products with the landmarks."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from discrim.core.data.folds import FoldPartition
from discrim.core.data.labeled_data import LabeledData
from discrim.core.kernel.distinct_rows import DistinctRows
from discrim.core.kernel.feature_map import FeatureMap, FeatureMapFamily
from discrim.core.kernel.feature_moments import FeatureAccumulator, FeatureSums
from discrim.core.kernel.ridge import SHRINKAGES, HeldOutResiduals, RidgePath
from discrim.core.runtime.arrays import FloatArray, IndexArray
from discrim.core.runtime.errors import InputError

# Sums the features of the given rows of the data, or of all its rows for None, about one reference point.
type SumRows = Callable[[IndexArray | None], FeatureSums]

MAX_TUNING_ROWS, MAX_PATH_VALUES = 4000, 2**23


def compute_max_tuning_rows(class_count: int) -> int:
    return min(MAX_TUNING_ROWS, MAX_PATH_VALUES // (len(SHRINKAGES) * class_count))


@dataclass(frozen=True, slots=True, eq=False)
class TuningSample:
    """The rows whose out-of-fold scores select the hyperparameters: all rows, or a subsample of large data."""

    rows: IndexArray
    data: LabeledData  # Those rows, weighted to represent the full data.
    expansion_weights: FloatArray
    removed_weights: FloatArray
    partitions: Sequence[FoldPartition] | None  # None means leave-one-out.

    @classmethod
    def from_data(
        cls,
        data: LabeledData,
        distinct: DistinctRows,
        partitions: Sequence[FoldPartition] | None,
        rng: np.random.Generator,
        max_rows: int = MAX_TUNING_ROWS,
    ) -> TuningSample:
        if partitions is not None:  # Explicit folds may separate identical rows, so they are not merged.
            rows = data.find_weighted_rows()
            distinct = DistinctRows(rows, data.codes[rows], data.get_row_weights(rows), data.get_row_weights(rows))
        max_rows = min(max_rows, compute_max_tuning_rows(len(data.classes)))
        selected, expansion_weights = distinct.draw_sample(max_rows, rng)
        rows = distinct.rows[selected]
        subsample = replace(data.select_rows(rows), weights=distinct.weights[selected] * expansion_weights)
        return cls(rows, subsample, expansion_weights, distinct.removed_weights[selected], partitions)

    @property
    def is_complete(self) -> bool:
        return bool((self.expansion_weights == 1).all())

    def build_summation(self, features: FloatArray) -> SumRows:
        """Return the function that sums the `features` of the sample, which represents the data."""
        labels = LabeledData.from_labels(self.data.classes, self.data.codes, self.data.weights)
        reference_point = features.mean(axis=0)

        def sum_rows(rows: IndexArray | None) -> FeatureSums:
            indices = slice(None) if rows is None else np.flatnonzero(np.isin(self.rows, rows))
            return FeatureSums.from_features(labels.select_rows(indices), features[indices], reference_point)

        return sum_rows

    def compute_fold_residuals(
        self, features: FloatArray, sums: FeatureSums, sum_rows: SumRows, shrinkages: FloatArray
    ) -> tuple[HeldOutResiduals, IndexArray]:
        """Return the residuals in the folds of `partitions`, and their indices into `rows`."""
        parts, indices = [], []
        for test_rows, training_rows, test_indices in self._generate_folds():
            fold_sums = sums - sum_rows(test_rows) if training_rows is None else sum_rows(training_rows)
            path = RidgePath.from_sums(fold_sums, shrinkages)
            parts.append(path.compute_residuals(features[test_indices], self.data.codes[test_indices]))
            indices.append(test_indices)
        if not parts:
            raise InputError("No fold of cv has rows with positive weight in both its training set and its test set.")
        arrays = (np.concatenate(arrays, axis=-1) for arrays in zip(*parts, strict=True))
        return HeldOutResiduals(*arrays), np.concatenate(indices)

    def _generate_folds(self) -> Iterator[tuple[IndexArray, IndexArray | None, IndexArray]]:
        """Yield the test rows, training rows and test indices of the folds that have sampled rows on both sides."""
        for partition in self.partitions or ():
            for test_rows in partition.test_sets:
                is_tested, training_rows = np.isin(self.rows, test_rows), partition.training_rows
                is_trained = ~is_tested if training_rows is None else np.isin(self.rows, training_rows)
                if is_tested.any() and is_trained.any():
                    yield test_rows, training_rows, np.flatnonzero(is_tested)


@dataclass(frozen=True, slots=True, eq=False)
class KernelDesign:
    data: LabeledData
    family: FeatureMapFamily
    sample: TuningSample
    products: FloatArray  # `family.compute_products` of the sample

    def reduce_sample(self, max_rows: int) -> KernelDesign:
        """Return the design with at most `max_rows` rows of the sample."""
        sample = self.sample
        if len(sample.rows) <= max_rows:
            return self
        weights = sample.data.get_row_weights() / sample.expansion_weights
        distinct = DistinctRows(np.arange(len(weights)), sample.data.codes, weights, sample.removed_weights)
        selected, factors = distinct.draw_sample(max_rows, np.random.default_rng(0))
        expansion_weights = sample.expansion_weights[selected] * factors
        labels = LabeledData.from_labels(
            self.data.classes, distinct.codes[selected], weights[selected] * expansion_weights
        )
        sample = TuningSample(
            sample.rows[selected], labels, expansion_weights, sample.removed_weights[selected], sample.partitions
        )
        return replace(self, sample=sample, products=self.products[selected])

    def compute_features(
        self, feature_map: FeatureMap, total_row_count: int | None = None
    ) -> tuple[FloatArray, SumRows]:
        """Return the features of the sample, and the function that sums the features of the data.

        If the data are a sample of `total_row_count` rows, the sums are compatible with `FeatureAccumulator`'s for all.
        """
        features = feature_map.apply_basis(feature_map.apply_kernel(self.products))
        if self.sample.is_complete and total_row_count is None:
            return features, self._attach_statistics(self.sample.build_summation(features))
        accumulator = FeatureAccumulator.from_sample(self.data, feature_map, total_row_count or len(self.data))

        def sum_rows(rows: IndexArray | None) -> FeatureSums:
            data = self.data if rows is None else self.data.select_rows(rows)
            return accumulator.apply_basis(accumulator.compute_sums(data))

        return features, sum_rows

    def _attach_statistics(self, sum_sample_rows: SumRows) -> SumRows:
        """The sample merges identical rows, which keeps the sums but would change the observation counts."""

        def sum_rows(rows: IndexArray | None) -> FeatureSums:
            sums = sum_sample_rows(rows)
            return replace(sums, weight_statistics=self.data.compute_weight_statistics()) if rows is None else sums

        return sum_rows
