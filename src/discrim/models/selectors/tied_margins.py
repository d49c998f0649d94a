"""Prediction sets for a rule on a few discrete columns, under which many rows have the same margin.

Each fold's rule gives those rows a slightly different margin. A threshold from the folds can therefore lie just above
their margin under the final rule, and exclude all of them.
"""

from dataclasses import replace

import numpy as np

from discrim.core.data.class_aggregation import split_rows_by_class
from discrim.core.data.labeled_data import LabeledData
from discrim.core.rules.calibration import compute_offsets
from discrim.core.rules.held_out_record import HeldOutRecord
from discrim.core.rules.held_out_scores import HeldOutScores
from discrim.core.runtime.arrays import FloatArray
from discrim.models.fitted_model import ModelFit
from discrim.models.fold_fits import compute_log_likelihoods

LEVEL_TOLERANCE = 1e-9


def build_scaled_record(scores: HeldOutScores, class_weights: FloatArray, inverse_temperature: float) -> HeldOutRecord:
    """Return the record of `scores` under an `inverse_temperature` that was fitted to other scores."""
    offsets = compute_offsets(inverse_temperature, class_weights)[:, None]
    scores = scores._replace(log_likelihoods=inverse_temperature * scores.log_likelihoods + offsets)
    record = HeldOutRecord.from_scores(scores, class_weights, calibrates=False)
    return replace(record, inverse_temperature=inverse_temperature)


def cover_tied_rows(record: HeldOutRecord, fit: ModelFit, data: LabeledData) -> HeldOutRecord:
    """Lower each margin of `record` to the same quantile of the margins of `data`, the training rows of `fit`.

    Without ties this changes little, because the margins of training rows are optimistic.
    """
    data = data.select_rows(data.find_weighted_rows())
    n, k = len(data), len(data.classes)
    log_likelihoods = compute_log_likelihoods(fit, data.rows)
    scores = HeldOutScores(data.codes, data.get_row_weights(), np.ones(n), log_likelihoods, np.empty((0, n)))
    training = build_scaled_record(scores, fit.class_weights, record.inverse_temperature)
    margins = record.margins.copy()
    for rows, training_rows in zip(*(split_rows_by_class(each.codes, k) for each in (record, training)), strict=True):
        if len(rows) and len(training_rows):
            levels = _compute_levels(record.counts[rows]) + LEVEL_TOLERANCE
            indices = training_rows[_compute_levels(training.counts[training_rows]).searchsorted(levels) - 1]
            margins[rows] = np.minimum(margins[rows], training.margins[indices])
    return replace(record, margins=margins)


def _compute_levels(counts: FloatArray) -> FloatArray:
    """Return the fraction of the total of `counts` that precedes each entry."""
    return np.asarray((counts.cumsum() - counts) / counts.sum())
