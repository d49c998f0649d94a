"""The choice of automatic transforms for a streaming fit, from a bounded sample of the rows."""

from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import clone

from discrim.core.data.labeled_data import LabeledData
from discrim.core.runtime.arrays import FloatArray
from discrim.core.runtime.errors import InputError
from discrim.core.runtime.findings import Finding, format_labels
from discrim.core.runtime.number_formatting import format_percent
from discrim.models.access import configure_for_comparison
from discrim.preprocessing.preprocessor import Preprocessor
from discrim.validation.assessment import Assessment
from discrim.validation.cross_validation import predict_out_of_fold
from discrim.validation.refit import build_decision
from discrim.validation.task import CrossValidationTask

MAX_TRIAL_ROWS, MAX_TRIAL_SCORES, MIN_TRIAL_CLASS_ROWS, FOLD_COUNT = 5000, 2**22, 100, 5
MIN_GAIN_Z, MIN_RELATIVE_GAIN = 2.5, 0.05  # Of the Brier score, which detects a gain sooner than a count of errors.


def choose_transforms(model: Any, preprocessor: Preprocessor, sample: LabeledData) -> tuple[Preprocessor, Finding]:
    """Learn transforms from the encoded `sample`, and keep them if they clearly improve `model` on held-out rows."""
    named, learned = replace(preprocessor, learns_transforms=False), preprocessor.refit(sample)[0]
    steps = [step for step in learned.transforms if step not in named.transforms]
    if not steps:
        return named, Finding(
            "skewed_columns", "info", "No column is clearly skewed, so --transform auto changed none."
        )
    max_rows = min(MAX_TRIAL_ROWS, MAX_TRIAL_SCORES // len(sample.classes))
    data = sample.select_rows(sample.draw_subsample(max_rows, MIN_TRIAL_CLASS_ROWS))
    changes = "; ".join(f"{step.name}: {format_labels(step.columns)}" for step in steps)
    try:
        before, after = (_cross_validate(model, replace(data, rows=p.transform(data.rows))) for p in (named, learned))
    except InputError as error:
        text = f"The skewed columns are not transformed ({changes}), because cross-validation failed. {error}"
        return named, Finding("skewed_columns", "warning", text)
    if not _is_clear_gain(before, after):
        text = f"The skewed columns are not transformed ({changes}), because that gives no clear gain."
        return named, Finding("skewed_columns", "info", text)
    text = (
        f"The model transforms skewed columns ({changes}), which takes the error on a sample of {len(data):,} rows "
        f"from {format_percent(before.error_rate)} to {format_percent(after.error_rate)}. Give it raw values."
    )
    return learned, Finding("skewed_columns", "info", text)


def _cross_validate(model: Any, data: LabeledData) -> Assessment:
    configure_for_comparison(model := clone(model), data)
    task = CrossValidationTask(model, None, data, None, build_decision(model, data)).with_duplicate_groups(FOLD_COUNT)
    return task.assess(predict_out_of_fold(task, FOLD_COUNT))


def _is_clear_gain(before: Assessment, after: Assessment) -> bool:
    losses, weights = _compute_brier_scores(before), before.rate_weights
    gains = losses - _compute_brier_scores(after)
    mean_gain = gains @ weights
    standard_error = np.linalg.norm((gains - mean_gain) * weights)
    is_clear = mean_gain > max(MIN_GAIN_Z * standard_error, MIN_RELATIVE_GAIN * losses @ weights)
    return bool(is_clear and after.error_rate <= before.error_rate)


def _compute_brier_scores(assessment: Assessment) -> FloatArray:
    residuals = np.exp(assessment.held_out.log_proba)
    residuals[np.arange(len(residuals)), assessment.codes] -= 1
    return np.asarray(np.vecdot(residuals, residuals))
