"""Calibration and prediction sets for a model whose columns a selector chose with the same labels."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import log_softmax

from discrim.core.data.fold_set import FoldSet
from discrim.core.data.folds import build_partitions
from discrim.core.data.labeled_data import LabeledData
from discrim.core.moments.class_moments import ClassMoments
from discrim.core.moments.fold_moments import map_folds
from discrim.core.rules.calibration import compute_log_proportions
from discrim.core.rules.held_out_record import HeldOutRecord
from discrim.core.rules.held_out_scores import HeldOutScores
from discrim.core.runtime.arrays import FloatArray, IndexArray
from discrim.core.runtime.assumption_warnings import suppress_assumption_warnings
from discrim.core.runtime.errors import InputError
from discrim.models.fitted_model import ModelFit
from discrim.models.fold_fits import FoldFits, build_fold_record, compute_log_likelihoods
from discrim.models.selectors.provenance import SelectionProvenance, find_provenance
from discrim.models.selectors.tied_margins import cover_tied_rows

FOLD_COUNT = 5
MAX_ROWS_PER_COLUMN = 100  # With more rows for each candidate column, the selection causes negligible optimism.
MIN_LOG_LIKELIHOOD_GAIN = 2.0  # The evidence of overconfidence on which the classical rule is calibrated.

type Fitter = Callable[[LabeledData, IndexArray | None], ModelFit]


def correct_for_selection(
    fit: ModelFit, X: Any, data: LabeledData, groups: IndexArray | None, fit_rows: Fitter, calibration: bool | str
) -> ModelFit:
    """Return `fit`, with held-out scores that repeat the selection if X came from a selector's `fit_transform`.

    `fit` is ``fit_rows(data, groups)``, and `data` holds the rows of X. Default predictions do not change.
    """
    if (provenance := find_provenance(X)) is None or len(data) > MAX_ROWS_PER_COLUMN * provenance.input_rows.shape[1]:
        return fit
    selected_values = provenance.input_rows.select_columns(provenance.columns).read_dense()
    if not np.array_equal(selected_values, data.rows.read_dense()):  # The caller has modified an array since.
        return fit
    with suppress(InputError), suppress_assumption_warnings():  # There are too few rows or groups for two folds.
        all_columns = replace(data.copy_labels_to_host(), rows=provenance.input_rows)
        if (scores := _score_folds(provenance, all_columns, groups, fit_rows)) is not None:
            record = _build_record(fit, scores, calibration)
            record = cover_tied_rows(record, fit, all_columns.select_columns(provenance.columns))
            return fit.replace_held_out_record(record)
    return fit


def correct_for_fold_selection(fits: FoldFits, folds: FoldSet, fit_rows: Fitter) -> FoldFits:
    """If each of `folds` selects its own columns, give the fit of all the rows the held-out scores in `fits`."""

    def fit_all_rows() -> ModelFit:
        fit = fits.fit_all_rows() if fits.fit_all_rows else fit_rows(folds.data, folds.groups)
        record = build_fold_record(folds, fits.log_likelihoods, fits.needs_calibration)
        return fit if record is None else fit.replace_held_out_record(cover_tied_rows(record, fit, folds.data))

    return replace(fits, fit_all_rows=fit_all_rows) if folds.selects_columns else fits


def _score_folds(
    provenance: SelectionProvenance, data: LabeledData, groups: IndexArray | None, fit_rows: Fitter
) -> HeldOutScores | None:
    """Select and fit without each fold. Return None if every fold selects the same columns as all the rows do."""

    def select_columns(moments: ClassMoments, test_rows: IndexArray) -> tuple[IndexArray, IndexArray] | None:
        with suppress(InputError):  # The other folds may have one class only.
            return np.sort(provenance.select_columns(moments)), test_rows
        return None

    partitions = build_partitions(FOLD_COUNT, data, groups, tuning=True)
    folds, parts = [*filter(None, map_folds(data, partitions, False, select_columns))], []
    if all(np.array_equal(columns, provenance.columns) for columns, _ in folds):
        return None
    weights = data.get_row_weights() * data.compute_weight_statistics().observations_per_weight
    for columns, test_rows in folds:
        subset, training_rows = data.select_columns(columns), partitions[0].get_training_rows(test_rows, len(data))
        with suppress(InputError):  # The model's parameters may need more columns than this fold selects.
            fit = fit_rows(subset.select_rows(training_rows), None if groups is None else groups[training_rows])
            if len(rows := test_rows[fit.class_weights[data.codes[test_rows]] > 0]):
                scores, no_distances = (
                    compute_log_likelihoods(fit, subset.rows.select_rows(rows)),
                    np.empty((0, len(rows))),
                )
                parts.append(HeldOutScores(data.codes[rows], weights[rows], np.ones(len(rows)), scores, no_distances))
    return HeldOutScores.concatenate(parts) if parts else None


def _build_record(fit: ModelFit, scores: HeldOutScores, calibration: bool | str) -> HeldOutRecord:
    if calibration:
        record = HeldOutRecord.from_scores(scores, fit.class_weights, calibrates=True)
        gain = _compute_log_likelihood_gain(scores, fit.class_weights, record.inverse_temperature)
        if fit.should_recalibrate(is_overconfident=gain >= MIN_LOG_LIKELIHOOD_GAIN):
            return record
    return HeldOutRecord.from_scores(scores, fit.class_weights, calibrates=False)


def _compute_log_likelihood_gain(scores: HeldOutScores, class_weights: FloatArray, inverse_temperature: float) -> float:
    log_posteriors = scores.log_likelihoods + compute_log_proportions(class_weights)[:, None]
    log_probabilities = log_softmax(log_posteriors * inverse_temperature, axis=0), log_softmax(log_posteriors, axis=0)
    calibrated, uncalibrated = (values[scores.codes, np.arange(len(scores.codes))] for values in log_probabilities)
    return float(scores.weights @ (calibrated - uncalibrated))
