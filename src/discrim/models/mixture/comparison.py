"""A mixture on the folds of a comparison, with one search for all of them.

The search holds out unions of those folds. A fold takes the setting that is best outside its union, and continues EM
on its own training rows from the mixture that was fitted without that union.
"""

from dataclasses import dataclass, replace

import numpy as np

from discrim.core.data.fold_set import Fold, FoldSet
from discrim.core.data.held_out_sample import TARGET_CLASS_ROWS
from discrim.core.data.labeled_data import LabeledData
from discrim.core.missing.moments import allow_missing_values
from discrim.core.mixture.coordinates import MAX_BIMODAL_COLUMNS, MAX_PRINCIPAL_AXES
from discrim.core.mixture.evaluation import Candidate
from discrim.core.mixture.parameters import MixtureParameters
from discrim.core.mixture.passes import select_member
from discrim.core.mixture.sampling import FOLD_COUNT, assign_folds
from discrim.core.mixture.search import MIN_ROWS_PER_SEARCHED_SUBCLASS, SUBCLASS_COUNTS, MixtureSearch
from discrim.core.runtime.arrays import FloatArray, IndexArray
from discrim.core.runtime.errors import InputError
from discrim.models.fold_fits import FoldFits, build_fold_record, compute_log_likelihoods
from discrim.models.mixture.direct import MAX_COLUMNS, refit_directly, supports_direct_estimation
from discrim.models.mixture.fit import MixtureFit, MixtureHyperparameters, build_fit, estimate_mixture
from discrim.models.mixture.incomplete import (
    attach_record,
    complete_rows,
    count_refinement_rounds,
    draw_incomplete_rows,
    estimate_linear_mixture,
    run_stochastic_em,
)
from discrim.models.mixture.outliers import Fences, choose_estimate
from discrim.models.mixture.projected import refit_by_projection
from discrim.models.mixture.training import TrainingInput, select_groups

MAX_COMPARED_CLASSES = 50
MAX_COVARIANCE_VALUES = 2**15  # In the covariances of all the subclasses.
MAX_FOLD_WORK = 2**28  # Of the Gram matrix of one fold.
MAX_FOLD_ROWS, MIN_FOLD_ROWS_PER_COLUMN = 10_000, 10


def describe_shortcuts(data: LabeledData) -> str | None:
    """Describe the limits that apply to `data`. Raise InputError if none makes the comparison quick."""
    notes, p, k = [], data.rows.shape[1], len(data.classes)
    if (row_count := _compute_fold_row_limit(data)) < len(data):
        notes.append(
            f"In each fold the mixture rule trains on at most {row_count:,} rows, which can overstate its error."
        )
    coordinate_count = p if p <= MAX_COLUMNS else MAX_PRINCIPAL_AXES + MAX_BIMODAL_COLUMNS
    count = max(MAX_COVARIANCE_VALUES // (k * coordinate_count**2), 1)
    if count < min(SUBCLASS_COUNTS[-1], int(np.bincount(data.codes).max()) // MIN_ROWS_PER_SEARCHED_SUBCLASS):
        notes.append(f"At this size the mixture rule gives a class at most {count} covariance{'s' * (count > 1)}.")
    return " ".join(notes) or None


def _compute_fold_row_limit(data: LabeledData) -> int:
    """Return the most rows that a fold trains on."""
    (n, p), k = data.rows.shape, len(data.classes)
    limit = min(MAX_FOLD_WORK // (p * min(n, p)), MAX_FOLD_ROWS)
    if k > MAX_COMPARED_CLASSES or limit < min(n, MIN_FOLD_ROWS_PER_COLUMN * p):
        raise InputError(
            f"Searching for subclasses of {k:,} classes in {p:,} columns and {n:,} rows would take too long. "
            "Fit MixtureDiscriminant directly."
        )
    return limit


def fit_mixture_folds(settings: MixtureHyperparameters, folds: FoldSet, rng: np.random.Generator) -> FoldFits | None:
    """Return None if the data or `settings` leave nothing to search, or if each fold must screen its own outliers."""
    data, round_count, max_rows = folds.data, 1, _compute_fold_row_limit(folds.data)
    sample: LabeledData | None = None
    if not folds.is_complete:
        rows = draw_incomplete_rows(data := allow_missing_values(data))
        parameters = run_stochastic_em(
            settings, sample := data.select_rows(rows), select_groups(folds.groups, rows), rng
        )
        round_count, data = count_refinement_rounds(data), complete_rows(data, parameters, rng)
    row_folds = assign_folds([fold.test_rows for fold in folds.folds], len(data))
    training = TrainingInput.from_data(data, folds.groups, rng, row_folds)
    estimate = estimate_mixture(settings, training, MAX_COVARIANCE_VALUES)
    if (search := estimate.search) is None:
        return None
    if settings.allows_subclasses and (fences := Fences.from_training(training, sample)):
        trimmed = estimate_mixture(settings, training.transform_rows(fences.exclude_outliers), MAX_COVARIANCE_VALUES)
        if choose_estimate(estimate, trimmed).outlier_count:
            return None
    fit, is_direct = (
        build_fit(settings, estimate, training.moments.weight_statistics),
        supports_direct_estimation(training),
    )
    candidates = list(map(search.select_without_fold, range(FOLD_COUNT)))
    generators = dict(zip(folds.folds, np.random.default_rng(rng.integers(2**32)).spawn(len(folds.folds)), strict=True))

    def score_fold(fold: Fold) -> FloatArray:
        index = int(row_folds[fold.test_rows[0]])
        own_data: LabeledData | None = None
        reference, groups = data.select_rows(fold.training_rows), fold.groups
        rows = reference.draw_subsample(max_rows, TARGET_CLASS_ROWS)
        if not folds.shares_columns or round_count > 1:  # Otherwise too few values are drawn to matter.
            own_data = fold.training.select_rows(rows)
        if len(rows) < len(reference):
            reference, groups = reference.select_rows(rows), select_groups(groups, rows)
        refit = FoldRefit(search, candidates[index], index, is_direct, groups, generators[fold])
        parameters = refit.estimate_parameters(reference, own_data, round_count)
        deviations = np.ones(parameters.means.shape[1])  # Scoring reads only their number, which a fold can change.
        fold_fit = replace(
            fit, parameters=parameters, total_deviations=deviations, class_weights=reference.sum_class_weights()
        )
        return compute_log_likelihoods(fold_fit, fold.test.rows)

    def fit_all_rows() -> MixtureFit:
        if folds.is_complete and not folds.selects_columns:
            return fit
        record = build_fold_record(folds, log_likelihoods, calibrates) or fit.record
        return replace(fit, record=record) if folds.is_complete else attach_record(fit, record, folds.data)

    log_likelihoods, calibrates = folds.map_folds(score_fold), settings.should_calibrate(fit.parameters, fit.shrinkage)
    return FoldFits(log_likelihoods, calibrates, fit_all_rows)


@dataclass(frozen=True, slots=True, eq=False)
class FoldRefit:
    search: MixtureSearch
    candidate: Candidate
    fold_index: int  # Among the folds of `search`.
    is_direct: bool
    groups: IndexArray | None
    rng: np.random.Generator

    def estimate_parameters(
        self, reference: LabeledData, own_data: LabeledData | None, round_count: int
    ) -> MixtureParameters:
        """Fit `own_data`, which may contain NaN, or else `reference`: the same rows as the search read them.

        The draws in `reference` have seen the test rows, so those for `own_data` start from its own linear model.
        """
        if own_data is None or not np.isnan(own_data.rows.read_dense()).any():
            return self._fit_complete_rows(reference, own_data or reference)
        parameters = estimate_linear_mixture(own_data := allow_missing_values(own_data))
        for _ in range(round_count):
            parameters = self._fit_complete_rows(reference, complete_rows(own_data, parameters, self.rng))
        return parameters

    def _fit_complete_rows(self, reference: LabeledData, data: LabeledData) -> MixtureParameters:
        candidate, coordinates = self.candidate, self.search.evaluator.batch.coordinates
        start = select_member(candidate.mixtures, self.fold_index)
        training = TrainingInput.from_data(data if self.is_direct else reference, self.groups, self.rng)
        if self.is_direct:
            return refit_directly(training, reference, coordinates, start, candidate.rank).sort_subclasses()
        model = (coordinates, start) if candidate.has_subclasses else None
        return refit_by_projection(training, data, self.search.space, model).sort_subclasses()
