"""The steps of a sparse fit to rows in memory, alone or on the folds of a comparison."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from math import isqrt
from typing import Any

import numpy as np

from discrim.core.covariance.estimability import require_two_classes
from discrim.core.covariance.parameters import GaussianHyperparameters
from discrim.core.data.fold_set import Fold, FoldSet
from discrim.core.data.held_out_sample import HeldOutSample
from discrim.core.data.labeled_data import LabeledData
from discrim.core.missing.moments import allow_missing_values, compute_em_moments
from discrim.core.moments.class_moments import ClassMoments
from discrim.core.rules.held_out_source import HeldOutSource, TrainingRows
from discrim.core.runtime.arrays import FloatArray, IndexArray
from discrim.core.runtime.errors import TooLargeError
from discrim.core.sparse.folds import SelectionSample
from discrim.core.sparse.nested import choose_fold_penalties
from discrim.core.sparse.tuning import PenaltySearch, Selection, WeightedFold
from discrim.models.fold_fits import FoldFits, compute_log_likelihoods
from discrim.models.gaussian import MAX_COMPARISON_SECONDS
from discrim.models.gaussian_fit import GaussianFit
from discrim.models.selectors.tied_margins import cover_tied_rows
from discrim.models.sparse.fit import SparseFit
from discrim.models.sparse.held_out import attach_fold_scores, fit_shrunk_gaussian
from discrim.models.sparse.solver import solve_path

MIN_SAMPLE_ROWS, MAX_SAMPLE_ROWS, MAX_SAMPLE_VALUES, MIN_SAMPLE_CLASS_ROWS = 2000, 20_000, 2**25, 200
MAX_DEFAULT_COLUMNS = 500  # Bounds the time of a tuned fit on data that are both long and wide.
MIN_HELD_OUT_CLASS_ROWS = 50
AMPLE_ROWS_PER_SELECTED_COLUMN = 200  # From here on, the rows that selected the columns have negligible optimism.
# Seconds of a comparison for each sampled row: for each column, column and class, class, and pair of classes.
COLUMN_SECONDS, SCREENING_SECONDS, CLASS_SECONDS, PROJECTION_SECONDS = 2e-7, 2e-8, 1e-5, 5e-8
MAX_SOLVER_WORK = 2**15  # Selected columns squared, times classes.


@dataclass(frozen=True, slots=True, eq=False)
class SparseTrainer:
    penalty: float | None  # None if it is tuned.
    max_features: int | None
    cv: Any
    calibrates: bool

    def fit_rows(self, data: LabeledData, groups: IndexArray | None) -> SparseFit:
        """Fit rows that may contain NaN. No fill that has seen the labels enters the selection."""
        max_rows = min(max(MAX_SAMPLE_VALUES // data.rows.shape[1], MIN_SAMPLE_ROWS), MAX_SAMPLE_ROWS)
        rows = data.draw_subsample(MAX_SAMPLE_ROWS if data.rows.is_sparse else max_rows, MIN_SAMPLE_CLASS_ROWS)
        sample, search = self.search_penalties(data, rows, groups)
        return self._fit_selection(data, groups, rows, sample, search.select_columns())

    def fit_folds(self, folds: FoldSet) -> FoldFits:
        """Tune the penalty. The folds' preprocessing must not select columns."""
        data = folds.data if folds.is_complete else allow_missing_values(folds.data)
        rows = data.draw_subsample(MIN_SAMPLE_ROWS, MIN_SAMPLE_CLASS_ROWS)
        sample = SelectionSample.from_rows(
            data, rows, [(each.training_rows, each.test_rows) for each in folds.folds], None
        )
        outer_folds = list(sample.folds.values())
        indices = choose_fold_penalties(sample.data, outer_folds, partial(self._run_search, sample))
        search = self._run_search(sample, outer_folds, max(indices, default=0) + 1)
        scored_folds = [folds.folds[index] for index in sample.folds]
        selections = dict(zip(scored_folds, search.select_fold_columns(indices), strict=True))
        final_selection, is_sampled = search.select_columns(), len(rows) < len(data.find_weighted_rows())

        def score_fold(fold: Fold) -> FloatArray:
            training, selection = fold.training, selections.get(fold)
            if selection is None or not folds.shares_columns:
                selection = self._repeat_selection(training, (selection or final_selection).penalty)
            subset = training.select_columns(selection.columns)
            moments, is_complete = compute_em_moments(subset, by_class=False), _is_complete(subset)
            fit = fit_shrunk_gaussian(moments)
            if is_complete and is_sampled:
                fit = GaussianFit.from_moments(GaussianHyperparameters(), moments)
            sparse_fit = SparseFit.from_selection(
                subset.rows, _renumber_columns(selection), fit, is_complete and not is_sampled
            )
            return compute_log_likelihoods(sparse_fit, fold.test.rows.select_columns(selection.columns))

        return FoldFits(
            folds.map_folds(score_fold),
            self.calibrates,
            lambda: self._fit_selection(data, folds.groups, rows, sample, final_selection),
        )

    def search_penalties(
        self, data: LabeledData, rows: IndexArray, groups: IndexArray | None, with_folds: bool = True
    ) -> tuple[SelectionSample, PenaltySearch]:
        require_two_classes(data.classes, data.sum_class_weights())
        sample = SelectionSample.from_rows(data, rows, self.cv, groups, with_folds)
        return sample, self._run_search(sample, list(sample.folds.values()))

    def limit_comparison(self, data: LabeledData) -> tuple[int | None, Sequence[str]]:
        """Return the `max_features` with which `fit_folds` is quick, and a sentence for each shortcut."""
        n, p, k = min(len(data), MIN_SAMPLE_ROWS), data.rows.shape[1], len(data.classes)
        seconds = n * (p * (COLUMN_SECONDS + SCREENING_SECONDS * k) + k * (CLASS_SECONDS + PROJECTION_SECONDS * k))
        if seconds > MAX_COMPARISON_SECONDS:
            raise TooLargeError(
                f"Selecting among {p:,} columns for {k:,} classes in every fold would take about {seconds:,.0f} "
                "seconds. To fit it without a comparison, use discrim fit."
            )
        max_features, notes = self.max_features, []
        if n < len(data):
            notes.append(f"The sparse rule selects its columns on a sample of {n:,} rows.")
        if (limit := isqrt(MAX_SOLVER_WORK // k)) < min(self._compute_column_limit(data, n), p):
            max_features = limit
            notes.append(f"At this size the sparse rule selects at most {limit} columns.")
        return max_features, notes

    def _run_search(self, sample: SelectionSample, folds: list[WeightedFold], min_count: int = 0) -> PenaltySearch:
        max_columns = self._compute_column_limit(sample.data, int(sample.repeat_counts.sum()))
        return PenaltySearch.from_folds(sample.data, folds, solve_path, self.penalty, max_columns, min_count)

    def _compute_column_limit(self, data: LabeledData, distinct_count: int) -> int:
        if self.penalty is not None:
            return self.max_features or data.rows.shape[1]
        return min(self.max_features or MAX_DEFAULT_COLUMNS, max(distinct_count // 2, len(data.classes) - 1))

    def _repeat_selection(self, data: LabeledData, penalty: float) -> Selection:
        rows = data.draw_subsample(MIN_SAMPLE_ROWS, MIN_SAMPLE_CLASS_ROWS)
        trainer = replace(self, penalty=penalty, max_features=self._compute_column_limit(data, len(rows)))
        return trainer.search_penalties(data, rows, None, with_folds=False)[1].select_columns()

    def _fit_selection(
        self,
        data: LabeledData,
        groups: IndexArray | None,
        rows: IndexArray,
        sample: SelectionSample,
        selection: Selection,
    ) -> SparseFit:
        """Fit all of `data`, whose `rows` made the `selection`."""
        subset = data.select_columns(selection.columns)
        moments, is_complete = compute_em_moments(subset, by_class=False), _is_complete(subset)
        if is_complete and len(rows) < len(data.find_weighted_rows()):
            source: HeldOutSource = TrainingRows(subset, groups)
            if groups is None:
                held_out = HeldOutSample.from_data(subset, moments.weight_statistics.row_counts)
                source = exclude_rows(held_out, subset.select_rows(rows))
            return SparseFit.from_selection(data.rows, selection, self.fit_linear_rule(moments, source), False)
        return self.fit_with_fold_scores(moments, sample, selection, is_complete)

    def fit_with_fold_scores(
        self, moments: ClassMoments, sample: SelectionSample, selection: Selection, is_projection: bool
    ) -> SparseFit:
        """Return the fit to the `moments` of the selected columns, with the held-out scores of the tuning folds."""
        subset_fit = attach_fold_scores(fit_shrunk_gaussian(moments), sample, selection, is_projection, self.calibrates)
        fit = SparseFit.from_selection(sample.data.rows, selection, subset_fit, is_projection)
        if (record := subset_fit.measured_record) is None:
            return fit
        subset = sample.data.select_columns(selection.columns)
        narrowed = SparseFit.from_selection(subset.rows, _renumber_columns(selection), subset_fit, is_projection)
        return fit.replace_held_out_record(cover_tied_rows(record, narrowed, subset))

    def fit_linear_rule(self, moments: ClassMoments, source: HeldOutSource) -> GaussianFit:
        """Return the default linear rule, with everything measured that needs `source`."""
        settings = GaussianHyperparameters(calibration=self.calibrates)
        return GaussianFit.from_moments(settings, moments, source)._drop_source()


def _is_complete(data: LabeledData) -> bool:
    return not np.isnan(data.rows.values).any()


def _renumber_columns(selection: Selection) -> Selection:
    """Return `selection` for rows that have only its columns."""
    return replace(selection, columns=np.arange(len(selection.columns)), folds=())


def exclude_rows(sample: HeldOutSample, excluded: LabeledData) -> HeldOutSample:
    """Drop the rows that selected the columns, whose scores are optimistic, from each class that has enough others."""
    data = sample.data.with_classes(excluded.classes)
    if len(excluded) >= AMPLE_ROWS_PER_SELECTED_COLUMN * data.rows.shape[1]:
        return sample
    is_new = ~np.isin(data.hash_rows(slice(0, len(data))), excluded.hash_rows(slice(0, len(excluded))))
    rows = np.flatnonzero(is_new | (np.bincount(data.codes, is_new) < MIN_HELD_OUT_CLASS_ROWS)[data.codes])
    return HeldOutSample(data.select_rows(rows), sample.represented_weights[rows])
