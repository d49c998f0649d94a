"""The test that a batch of unlabeled rows is still a mixture of the training classes."""

import operator
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np

from discrim.core.data.feature_matrix import FeatureMatrix, IncompleteMatrix
from discrim.core.data.labeled_data import LabeledData, as_labeled_data
from discrim.core.data.labels import find_class_indices
from discrim.core.rules import scoring
from discrim.core.runtime.arrays import BoolArray, FloatArray
from discrim.core.runtime.errors import InputError, NonFiniteError
from discrim.core.runtime.findings import format_labels
from discrim.core.runtime.threads import split_slice
from discrim.models.access import accepts_missing, get_fitted_model, read_features
from discrim.models.base import Discriminant
from discrim.models.drift_profile import DriftProfile, IncompleteDriftProfile
from discrim.models.fitted_model import ModelFit, evaluate_fit
from discrim.monitoring.batch_summary import BatchSummary
from discrim.monitoring.column_tests import ColumnDifferences, compute_min_histogram_p_value, find_drifted_columns
from discrim.monitoring.comparisons import HistogramTest, MeanTest, build_score_tests, compute_range_p_values
from discrim.monitoring.missing_columns import find_missing_columns, get_training_fill_values
from discrim.monitoring.mixture import MixtureTest, estimate_proportions_by_em, solve_proportions
from discrim.monitoring.profiling import build_profile_from_data, build_profile_from_model
from discrim.monitoring.result import SIGNIFICANCE_LEVEL, Check, Drift

# Each check's fraction of the false positive rate.
CHECK_WEIGHTS = {"means": 0.4, "column_means": 0.08, "scores": 0.27, "distances": 0.15, "column_histograms": 0.1}
MAX_BLOCK_VALUES, MAX_BLOCK_ROWS = 2**20, 2**13
POSTERIOR_ERROR = 0.05  # The assumed error of a proportion that is estimated from the model's posteriors.
NO_HISTOGRAMS_REASON = (
    "the model holds no histograms, so a class that slides along an axis or only widens can "
    "be missed; pass reference=(X, y), or make the model with analyze or discrim fit"
)
NO_COMPLETE_ROWS_REASON = "too few rows have a value in every column"
MIN_COMPLETE_ROWS = 5
NO_MEAN_DOF_REASON = "with so few columns for the classes, a mix of them can match any central mean"


def drift(model: Discriminant, X: Any, reference: tuple[Any, Any] | None = None) -> Drift:
    """Test whether unlabeled rows are still a mixture of the model's classes.

    Parameters
    ----------
    model : a fitted discriminant model
    X : (m, p) array, table or sparse matrix
        It may contain NaN if the model has missing="fill". A row with no value is left out.
    reference : (X, y), optional
        Labeled rows to compare with, such as the training rows. They replace any
        histograms that the model holds. Without either, only means are checked.
    """
    state, rows = get_fitted_model(model), read_features(model, X)
    if reference is None:
        profile = state.drift_profile or build_profile_from_model(model)
    else:
        profile = build_profile_from_data(state.fit, _read_reference(model, reference))
    row_count, rows = len(rows), _select_usable_rows(model, rows)
    result = evaluate_batch(model, profile, summarize_batch(model, profile, rows))
    return replace(result, rows_left_out=row_count - len(rows))


def summarize_batch(model: Discriminant, profile: DriftProfile | None, rows: FeatureMatrix) -> BatchSummary:
    """Summarize one or more encoded rows, which may contain NaN. The summaries of a batch's chunks can be added."""
    profile, state = profile or build_profile_from_model(model), get_fitted_model(model)
    bias = np.where((profile.counts > 0) & (state.fit.class_weights > 0), 0.0, -np.inf)
    fill_values = get_training_fill_values(state, profile)
    has_only_estimates = not (profile.column_histograms.size or isinstance(profile, IncompleteDriftProfile))

    def compute_posteriors(fit: ModelFit, block: FeatureMatrix) -> Any:
        return scoring.compute_probabilities(fit.rule, block, bias)

    def summarize_block(span: slice) -> BatchSummary:
        block, is_missing = rows.select_rows(span), None
        if fill_values is not None:  # The profile describes imputed rows, so the batch is imputed too.
            is_missing = np.isnan(block.read_dense())
            block = block.with_values(np.where(is_missing, fill_values, block.read_dense()))
        posteriors = evaluate_fit(state.fit, block, compute_posteriors)
        summary = BatchSummary.from_rows(profile, values := block.read_dense(), posteriors)
        if has_only_estimates and summary.complete_count < len(values):
            values = state.fit.get_incomplete_row_scorer().fill_rows(values)
            return replace(summary, imputed=BatchSummary.from_rows(profile, values, posteriors))
        return summary if is_missing is None else replace(summary, missing_counts=is_missing.sum(axis=0, dtype=float))

    block_size = min(max(MAX_BLOCK_VALUES // max(rows.shape[1], len(bias)), 1), MAX_BLOCK_ROWS)
    return reduce(operator.add, map(summarize_block, split_slice(slice(0, len(rows)), block_size)))


def evaluate_batch(model: Discriminant, profile: DriftProfile | None, batch: BatchSummary) -> Drift:
    """Run every check that `profile` supports. `batch` must have been summarized with the same profile."""
    profile = profile or build_profile_from_model(model)
    sparse_indices, lost_indices = find_missing_columns(get_fitted_model(model), profile, batch)
    imputed_checks = () if batch.imputed is None else evaluate_batch(model, profile, batch.imputed).checks
    present, training_mix = profile.counts > 0, profile.class_proportions.copy()
    profile = profile if present.all() else _select_classes(profile, present)
    complete_mix, incomplete_mix = (estimate_proportions_by_em(sums[:, present]) for sums in batch.posterior_sums)
    mean_test, score_tests = None, []
    if _has_complete_rows(profile, batch):
        mean_test = MeanTest.from_batch(profile, batch, complete_mix)
        score_tests = build_score_tests(profile, batch, complete_mix) if profile.score_histograms.size else []
        complete_mix = _estimate_proportions(complete_mix, mean_test, score_tests)
    tests = [] if mean_test is None else [mean_test, *score_tests]
    incomplete_fraction, class_mix = 1 - batch.complete_count / batch.row_count, np.zeros(len(present))
    class_mix[present] = proportions = complete_mix + incomplete_fraction * (incomplete_mix - complete_mix)
    mix_changed = _have_proportions_changed(profile, batch, proportions, [*tests[:2], *score_tests[-1:]])
    differences = ColumnDifferences.from_batch(profile, batch, proportions)
    checks = _build_checks(_run_checks(profile, batch, tests, differences), imputed_checks)
    p_value = _combine_p_values(checks)
    indices = find_drifted_columns(differences, mean_test, SIGNIFICANCE_LEVEL) if p_value < SIGNIFICANCE_LEVEL else []
    columns = _get_column_names(model, list(dict.fromkeys([*lost_indices, *indices])))
    return Drift(
        *(p_value, batch.row_count, model.classes_, class_mix, training_mix, mix_changed, columns, checks),
        incomplete_rows=batch.row_count - batch.complete_count,
        sparse_columns=tuple(_get_column_names(model, sparse_indices)),
        lost_columns=tuple(_get_column_names(model, lost_indices)),
    )


def _has_complete_rows(profile: DriftProfile, batch: BatchSummary) -> bool:
    """Whether the batch and every class have enough complete rows for the tests of several columns at once."""
    has_enough = profile.get_complete_statistics()[0] >= np.minimum(profile.counts, MIN_COMPLETE_ROWS)
    return batch.complete_count >= min(batch.row_count, MIN_COMPLETE_ROWS) and bool(has_enough.all())


def _validate_rows(model: Discriminant, rows: FeatureMatrix) -> FeatureMatrix:
    """Refuse infinity, and NaN unless `model` accepts it. The result `allows_missing` only if it contains NaN."""
    with suppress(*[NonFiniteError] * accepts_missing(model)):
        rows.require_finite()
        return rows
    return IncompleteMatrix.from_matrix(rows)


def _select_usable_rows(model: Discriminant, rows: FeatureMatrix) -> FeatureMatrix:
    if not (rows := _validate_rows(model, rows)).allows_missing:
        return rows
    if not len(usable_rows := np.flatnonzero(~np.isnan(rows.values).all(axis=1))):
        raise InputError("X has no row with an observed value.")
    return rows.select_rows(usable_rows)


def _read_reference(model: Discriminant, reference: Any) -> LabeledData:
    if not isinstance(reference, tuple | list) or len(reference) != 2:
        actual = f"{len(reference)} items" if isinstance(reference, tuple | list) else type(reference).__name__
        raise InputError(f"reference must be a pair (X, y) of labeled rows, got {actual}.")
    state, rows = get_fitted_model(model), read_features(model, reference[0])
    rows = _validate_rows(model, rows)
    data, classes = as_labeled_data(rows, reference[1]), model.classes_
    class_indices = find_class_indices(data.classes, classes, "reference")
    if len(absent := np.setdiff1d(np.flatnonzero(state.fit.class_weights), class_indices)):
        raise InputError(f"reference has no rows of the class {format_labels(classes[absent])}.")
    return LabeledData(rows, classes, class_indices[data.codes])


def _select_classes(profile: DriftProfile, class_mask: BoolArray) -> DriftProfile:
    class_axes = dict.fromkeys(["class_proportions", "counts", "means", "variances", "covariances", "score_counts"], 0)
    class_axes |= dict.fromkeys(["observed_counts", "complete_counts", "complete_means"], 0)
    selected = {
        name: array.compress(class_mask, axis)
        for name, axis in (class_axes | {"column_histograms": 1, "score_histograms": 1}).items()
        if (array := getattr(profile, name, np.empty(0))).size and array.shape[axis] > 1
    }
    selected["class_proportions"] /= selected["class_proportions"].sum()
    return replace(profile, **selected)


def _estimate_proportions(prior_mean: FloatArray, mean_test: MeanTest, score_tests: list[HistogramTest]) -> FloatArray:
    """Fit all tests jointly. `prior_mean` decides what they cannot identify, as when class means coincide."""
    score_differences = [test.fit.differences / len(score_tests) ** 0.5 for test in score_tests]
    penalty = (np.eye(len(prior_mean)) - prior_mean) / POSTERIOR_ERROR
    return solve_proportions(np.hstack([mean_test.fit.differences, *score_differences, penalty]))


def _have_proportions_changed(
    profile: DriftProfile, batch: BatchSummary, proportions: FloatArray, tests: Sequence[MixtureTest]
) -> bool:
    # The tests may have no power against a change that is evident in the model's posteriors.
    sampling_error = (1 / batch.row_count + 1 / profile.counts.sum()) ** 0.5
    change = np.abs(proportions - profile.class_proportions).max()
    if change > 2 * (POSTERIOR_ERROR + sampling_error):
        return True
    # The tests see only complete rows, whose mix also changes with each class's rate of missing values.
    is_incomplete = batch.complete_count < batch.row_count or isinstance(profile, IncompleteDriftProfile)
    if not tests or (is_incomplete and change < sampling_error):
        return False
    min_p_value = min(test.test_proportions(profile.class_proportions) for test in tests)
    return _apply_sidak_correction(min_p_value, len(tests)) < SIGNIFICANCE_LEVEL


def _run_checks(
    profile: DriftProfile, batch: BatchSummary, tests: Sequence[MixtureTest], differences: ColumnDifferences
) -> dict[str, float | str]:
    """Return each check's p-value, or the reason that it was skipped. `tests`, if any, start with that of the means."""
    score_tests, p = tests[1:], len(batch.mean)
    results: dict[str, float | str] = dict.fromkeys(CHECK_WEIGHTS, NO_HISTOGRAMS_REASON)
    if tests:
        results["means"] = tests[0].p_value if tests[0].fit.dof else NO_MEAN_DOF_REASON
    else:
        results |= dict.fromkeys(["means", "scores", "distances"], NO_COMPLETE_ROWS_REASON)
    results["column_means"] = _apply_sidak_correction(compute_range_p_values(profile, batch).min(), p)
    if score_tests:
        *axis_p_values, results["distances"] = (test.p_value for test in score_tests)
        results["scores"] = _apply_sidak_correction(min(axis_p_values), len(axis_p_values))
    elif tests and profile.column_histograms.size:
        results["scores"] = results["distances"] = "there are too many classes, or too few labelled rows in each"
    if profile.column_histograms.size:
        min_p_value = compute_min_histogram_p_value(profile, batch, differences)
        results["column_histograms"] = _apply_sidak_correction(min_p_value, p)
    elif profile.score_histograms.size:
        results["column_histograms"] = "there are too many columns to keep a histogram of each"
    return results


def _build_checks(results: dict[str, float | str], imputed_checks: Sequence[Check]) -> tuple[Check, ...]:
    """Give each check the larger of its p-values for the observed values and for the imputed rows.

    If missingness depends on other columns, the observed means differ from the model's estimates without any drift.
    The imputed means do not, but they are biased if the class proportions change.
    """
    min_p_values = {check.name: check.p_value or 0.0 for check in imputed_checks}
    return tuple(
        Check(name, None, result) if isinstance(result, str) else Check(name, max(result, min_p_values.get(name, 0.0)))
        for name, result in results.items()
    )


def _combine_p_values(checks: tuple[Check, ...]) -> float:
    weighted = [(check.p_value, CHECK_WEIGHTS[check.name]) for check in checks if check.p_value is not None]
    total_weight = sum(weight for _, weight in weighted)
    return min(_apply_sidak_correction(p_value, total_weight / weight) for p_value, weight in weighted)


def _apply_sidak_correction(p_value: float, test_count: float) -> float:
    """Return the probability that the minimum of `test_count` independent p-values is at most `p_value`."""
    return 1.0 if p_value >= 1 else float(-np.expm1(test_count * np.log1p(-p_value)))


def _get_column_names(model: Discriminant, indices: list[int]) -> list[Any]:
    """Map encoded column indices to input columns. An indicator maps to its categorical column."""
    state = get_fitted_model(model)
    if (preprocessor := state.preprocessor) is not None:
        return list(dict.fromkeys(preprocessor.input_names[preprocessor.output_sources[indices]]))
    names = state.source.feature_names
    return indices if names is None else [str(names[index]) for index in indices]
