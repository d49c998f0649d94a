"""Held-out scores in the folds of a cross-validation, each tuned and calibrated on its own training rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from discrim.core.data.feature_matrix import FeatureMatrix
from discrim.core.data.fold_set import Fold, FoldSet
from discrim.core.data.folds import FoldPartition
from discrim.core.data.labeled_data import LabeledData
from discrim.core.kernel.design import MAX_TUNING_ROWS, KernelDesign, SumRows, TuningSample
from discrim.core.kernel.distinct_rows import DistinctRows
from discrim.core.kernel.feature_moments import FeatureSums
from discrim.core.kernel.tuning import GammaSearch, fit_calibrated_scores, list_gammas, search_gamma
from discrim.core.runtime.arrays import FloatArray, IndexArray
from discrim.core.runtime.threads import parallel_map

type BuildPartitions = Callable[[LabeledData, IndexArray | None], Sequence[FoldPartition] | None]

# From this many independent rows or groups, a fold chooses gamma by its training rows' errors in the search on all
# the rows. Those errors depend on its test labels, which would be measurably optimistic on fewer.
MIN_SHARED_SEARCH_UNITS = 1000
MIN_FOLD_TUNING_ROWS, FOLD_TUNING_ROWS_PER_CLASS = 1500, 100
MAX_SHARED_VALUES = 2**24  # Of the features of all the rows.


@dataclass(frozen=True, slots=True, eq=False)
class FoldScorer:
    """Computes (k, m) log likelihoods of test rows, with gamma and shrinkage "cv"."""

    folds: FoldSet
    design: KernelDesign  # Of all the rows.
    search: GammaSearch
    build_partitions: BuildPartitions

    @property
    def can_share_features(self) -> bool:
        value_count = len(self.folds.data) * self.design.family.template.feature_count
        return self.folds.shares_columns and self.folds.is_complete and value_count <= MAX_SHARED_VALUES

    def score_fold(self, fold: Fold, design: KernelDesign, test_rows: FeatureMatrix) -> FloatArray:
        """Score `test_rows` with the fold's own feature map, from the `design` of its training rows."""
        feature_map = design.family.build_map(self._choose_gamma(fold, design))
        features, sum_rows = design.compute_features(feature_map)
        return _fit_and_score(design.sample, features, sum_rows, test_rows.map_blocks(feature_map.compute_features))

    def score_with_shared_features(self) -> list[FloatArray]:
        """Score every fold with the scales and the landmarks of all the rows, which are evaluated once per gamma."""
        data, family, folds = self.folds.data, self.design.family, self.folds.folds
        is_sampled = len(self.design.sample.rows) < len(data)
        products = family.compute_products(data.rows) if is_sampled else self.design.products
        labels = LabeledData.from_labels(data.classes, data.codes, data.weights)
        max_rows = np.clip(FOLD_TUNING_ROWS_PER_CLASS * len(data.classes), MIN_FOLD_TUNING_ROWS, MAX_TUNING_ROWS).item()

        def tune_fold(fold: Fold) -> tuple[float, TuningSample]:
            training, fold_labels = fold.training, labels.select_rows(fold.training_rows)
            distinct, partitions = DistinctRows.from_data(training), self.build_partitions(training, fold.groups)
            sample = TuningSample.from_data(fold_labels, distinct, partitions, np.random.default_rng(0), max_rows)
            design = KernelDesign(fold_labels, family, sample, products[fold.training_rows[sample.rows]])
            return self._choose_gamma(fold, design), sample

        def score_fold(features: FloatArray, total: FeatureSums, index: int) -> FloatArray:
            training_rows, sample = folds[index].training_rows, samples[index]

            def sum_rows(rows: IndexArray | None) -> FeatureSums:
                selected = np.delete(np.arange(len(data)), training_rows) if rows is None else training_rows[rows]
                sums = FeatureSums.from_features(
                    labels.select_rows(selected), features[selected], total.reference_point
                )
                return total - sums if rows is None else sums

            sample_features = features[training_rows[sample.rows]]
            return _fit_and_score(sample, sample_features, sum_rows, features[folds[index].test_rows])

        gammas, samples = zip(*self.folds.map_folds(tune_fold), strict=True)
        scores: dict[int, FloatArray] = {}
        for gamma in set(gammas):
            feature_map, indices = family.build_map(gamma), np.flatnonzero(np.equal(gammas, gamma)).tolist()
            features = feature_map.apply_basis(feature_map.apply_kernel(products))
            score = partial(score_fold, features, FeatureSums.from_features(labels, features, features.mean(axis=0)))
            work = 30 * len(indices) * feature_map.feature_count**3
            scores.update(zip(indices, parallel_map(score, indices, work), strict=True))
        return [scores[index] for index in range(len(folds))]

    def _choose_gamma(self, fold: Fold, design: KernelDesign) -> float:
        rows, groups = self.search.rows, self.folds.groups
        unit_count = len(np.unique(rows if groups is None else groups[rows]))
        if unit_count < MIN_SHARED_SEARCH_UNITS:
            candidates = self.search.find_competitive_indices(groups)
            if len(candidates) == 1:
                return float(list_gammas(design)[candidates[0]])
            search = search_gamma(design, "cv", candidates)
        else:
            search = replace(self.search.select_rows(fold.training_rows), gammas=list_gammas(design))
        return float(search.curve.best["gamma"])


def _fit_and_score(
    sample: TuningSample, features: FloatArray, sum_rows: SumRows, test_features: FloatArray
) -> FloatArray:
    sums = sum_rows(None)
    coef, intercept, _, _ = fit_calibrated_scores(sample, features, sums, sum_rows, "cv")
    intercept[sums.weight_statistics.total_weights == 0] = -np.inf
    return np.asarray(coef @ test_features.T + intercept[:, None])
