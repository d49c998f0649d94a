"""Held-out scores of a fit on incomplete rows, from folds that each run their own EM."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from discrim.core.covariance.estimability import is_estimable
from discrim.core.covariance.parameters import GaussianParameters
from discrim.core.data.duplicates import find_duplicate_groups
from discrim.core.data.folds import FoldPartition, build_partitions
from discrim.core.data.held_out_sample import TARGET_CLASS_ROWS, TARGET_ROWS
from discrim.core.data.labeled_data import LabeledData
from discrim.core.missing.marginal import MarginalScores
from discrim.core.missing.moments import FOLD_TOLERANCE, compute_em_moments
from discrim.core.missing.observed import find_unobserved_columns
from discrim.core.missing.typicality import convert_hotelling_distances, convert_scaled_distances
from discrim.core.moments.class_moments import ClassMoments
from discrim.core.rules.held_out_scores import HeldOutScores
from discrim.core.rules.held_out_source import compute_scored_weights
from discrim.core.rules.typicality_estimation import compute_precision_dof
from discrim.core.runtime.arrays import BoolArray, FloatArray, IndexArray
from discrim.core.runtime.errors import InputError
from discrim.core.runtime.findings import Finding, format_columns, format_label, format_list

FOLD_COUNT, WIDE_FOLD_COUNT = 5, 10  # With more columns than rows, a rule loses much with each row.
REPRESENTED_FRACTION = 0.95
# With this many observations for each column of every covariance, a row's influence on its own score is negligible.
MIN_IN_SAMPLE_DOF_PER_COLUMN = 100

# Gives (k, m) log likelihoods, and the scores whose distances define typicality, for a block of rows.
type BlockScorer = Callable[[FloatArray], tuple[FloatArray, MarginalScores]]
type Fold = tuple[ClassMoments, IndexArray]  # The moments of the training rows, and the test rows.


@dataclass(frozen=True, eq=False)
class IncompleteRows:
    """A copy of the training rows, or of a sample of them, for calibration, typicality and tuning."""

    data: LabeledData
    by_class: bool
    groups: IndexArray | None = None
    partitions: Sequence[FoldPartition] | None = None  # The folds of tuning, whose estimates are then reused.
    needs_refit: bool = True
    unobserved_mask: BoolArray | None = None  # `find_unobserved_columns` of all the rows, if `data` is a sample.

    @classmethod
    def from_data(cls, data: LabeledData, moments: ClassMoments, groups: IndexArray | None) -> Self:
        statistics, rows = moments.weight_statistics, data.find_weighted_rows()
        counts = np.minimum(statistics.effective_counts, statistics.row_counts)
        dof = counts[counts > 0].min() if moments.by_class else counts.sum()
        if groups is None and len(rows) > TARGET_ROWS and dof >= MIN_IN_SAMPLE_DOF_PER_COLUMN * moments.n_features:
            sample = data.select_rows(data.draw_subsample(TARGET_ROWS, TARGET_CLASS_ROWS))
            return cls(sample, moments.by_class, needs_refit=False, unobserved_mask=find_unobserved_columns(data))
        return cls(
            data.select_rows(rows), moments.by_class, None if groups is None else np.unique_inverse(groups[rows])[1]
        )

    @cached_property
    def folds(self) -> list[Fold]:
        data, folds = self.data, []
        fold_count = WIDE_FOLD_COUNT if len(data) < data.rows.shape[1] else FOLD_COUNT
        partitions = self.partitions or build_partitions(fold_count, data, self._get_units(), tuning=True)[:1]
        for partition in partitions:
            for test_rows in partition.test_sets:
                training = data.select_rows(partition.get_training_rows(test_rows, len(data)))
                with suppress(InputError):  # The other folds may have one class only.
                    folds.append((compute_em_moments(training, self.by_class, FOLD_TOLERANCE), test_rows))
        return folds

    def measure_scores(
        self, parameters: GaussianParameters, moments: ClassMoments, fit_scorer: Callable[[ClassMoments], BlockScorer]
    ) -> HeldOutScores | None:
        """Return scores whose distances are converted to those of complete rows, or None if no fold can be fitted."""
        data, parts, rank_parts = self.data, [], []
        weights = compute_scored_weights(data, moments.weight_statistics)
        with suppress(InputError):  # There are too few groups for two folds.
            is_scored = weights > 0
            for training, test_rows in self.folds if self.needs_refit else [(moments, np.arange(len(data)))]:
                counts = training.weight_statistics.effective_counts
                rows = test_rows[is_scored[test_rows] & (counts[data.codes[test_rows]] > 0)]
                is_scored[rows] = False  # Repeated partitions score a row once.
                if len(rows) and is_estimable(training):
                    codes, (log_likelihoods, scores) = (
                        data.codes[rows],
                        fit_scorer(training)(data.rows.read_dense(rows)),
                    )
                    distances = scores.distances[codes, np.arange(len(rows))] * (counts / (counts + 1))[codes]
                    part = HeldOutScores(codes, weights[rows], np.ones(len(rows)), log_likelihoods, distances[None])
                    parts.append(part.select_rows(scores.ranks > 0))
                    rank_parts.append(scores.ranks[scores.ranks > 0])
        if sum(map(len, rank_parts)) < 2:
            return None
        return _convert_distances(HeldOutScores.concatenate(parts), np.concatenate(rank_parts), parameters, moments)

    def compute_max_missing_count(self) -> int:
        """Return the number of missing values that all but a few of the rows stay within."""
        counts = np.isnan(self.data.rows.read_dense()).sum(axis=1)
        quantile = np.quantile(counts, REPRESENTED_FRACTION, weights=self.data.get_row_weights(), method="inverted_cdf")
        return min(int(quantile), self.data.rows.shape[1] - 1)

    def check_unobserved_columns(self) -> list[Finding]:
        """Return a finding if a class has no observed value in a column."""
        data = self.data
        mask = find_unobserved_columns(data) if self.unobserved_mask is None else self.unobserved_mask
        entries = [
            f"{format_columns(np.flatnonzero(mask[code]), data.rows.names)} in class {format_label(data.classes[code])}"
            for code in np.flatnonzero(mask.any(axis=1))
        ]
        text = (
            f"The rows examined have no value for {format_list(entries)}. A class with none takes the column's mean "
            "over the other classes, which is an assumption, so its new rows that have the column may be "
            "misclassified. Measure the column in that class, or remove the column."
        )
        return [Finding("missing_values", "warning", text)] if entries else []

    def _get_units(self) -> IndexArray | None:
        """Return the groups, or else the copies of each row, which must be held out together."""
        return find_duplicate_groups(self.data) if self.groups is None else self.groups


def _convert_distances(
    scores: HeldOutScores, ranks: IndexArray, parameters: GaussianParameters, moments: ClassMoments
) -> HeldOutScores:
    """`parameters` are those whose distances define typicality."""
    distances, full_rank = scores.distances[0].copy(), max(len(parameters.covariances[0].whitener.columns), 1)
    for index in [None] if parameters.has_shared_covariance else np.unique(scores.codes).tolist():
        rows = slice(None) if index is None else scores.codes == index
        if parameters.is_classical:
            dof = max(compute_precision_dof(moments.weight_statistics, index, full_rank) - 1, 1)
            distances[rows] = convert_hotelling_distances(distances[rows], ranks[rows], full_rank, dof)
        else:
            median = float(np.median(distances[rows] * full_rank / ranks[rows]))
            distances[rows] = convert_scaled_distances(distances[rows], ranks[rows], full_rank, median)
    return scores._replace(distances=distances[None])
