"""Calibration of the recommended rule, where its held-out probabilities are clearly too confident."""

from dataclasses import replace

import numpy as np

from discrim.analysis.comparison.runner import Comparison
from discrim.core.runtime.findings import Finding
from discrim.core.runtime.number_formatting import format_percent
from discrim.validation.assessment import Assessment

MIN_OVERCONFIDENCE, Z_OVERCONFIDENCE = 0.03, 2.0


def recalibrate_best_rule(comparison: Comparison) -> tuple[Comparison, dict[str, Finding]]:
    """Return the comparison to report, and a finding under the name of a rule that was calibrated."""
    name = comparison.selected_name
    confidence, accuracy, standard_error = _measure_confidence(comparison.assessments[name])
    is_overconfident = confidence - accuracy > max(MIN_OVERCONFIDENCE, Z_OVERCONFIDENCE * standard_error)
    if not is_overconfident or "calibration" not in comparison.models[name].get_params():
        return comparison, {}
    calibrated = replace(comparison.add_models([name], calibration=True), notes=comparison.notes)
    if (new_confidence := _measure_confidence(calibrated.assessments[name])[0]) > confidence - MIN_OVERCONFIDENCE / 3:
        return comparison, {}
    text = (
        f"On held-out rows the {name} rule was {format_percent(confidence)} confident but {format_percent(accuracy)} "
        f"right, so its probabilities were calibrated. Its mean confidence is now {format_percent(new_confidence)}."
    )
    return calibrated, {name: Finding("probabilities_calibrated", "info", text)}


def _measure_confidence(assessment: Assessment) -> tuple[float, float, float]:
    """Return the mean largest probability, how often that class is right, and their difference's standard error."""
    log_proba, weights = assessment.held_out.log_proba, assessment.rate_weights / assessment.rate_weights.sum()
    confidences, is_right = np.exp(log_proba.max(axis=1)), log_proba.argmax(axis=1) == assessment.codes
    confidence, accuracy = float(weights @ confidences), float(weights @ is_right)
    return confidence, accuracy, float(np.linalg.norm(weights * (confidences - is_right - (confidence - accuracy))))
