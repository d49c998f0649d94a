"""The findings of an analysis: tests of the model assumptions, with the cost of any violation."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from discrim.analysis.candidates import Candidates
from discrim.analysis.model_selection import ModelSelection
from discrim.analysis.table import Tables
from discrim.core.runtime.arrays import IndexArray, Interval
from discrim.core.runtime.findings import Finding, Severity, format_list
from discrim.core.runtime.number_formatting import format_p_value, format_percent, format_rate_difference
from discrim.validation.stability import Stability

BOX_SIGNIFICANCE_LEVEL = 0.001
CRITICAL_EXCESS_LOSS = 0.25  # As a fraction of the loss of the best constant decision.
ROTATION_INFO_DEGREES, ROTATION_WARNING_DEGREES = 30, 50
OUTLIER_WARNING_FRACTION, OUTLIER_WARNING_P_VALUE = 0.02, 1e-30
MIN_MASKED_FRACTION = 0.05  # A robust fit flags a few rows of most real classes.
OUTLIER_ADVICE = "Check for typing errors, wrong units or wrong labels."
SEVERITY_ORDER = ("critical", "warning", "info")


@dataclass(frozen=True, slots=True)
class CovariancePrice:
    """The linear rule's cross-validated error minus the quadratic rule's."""

    difference: float
    interval: Interval


def compute_covariance_price(candidates: Candidates, selection: ModelSelection) -> CovariancePrice | None:
    if "quadratic" not in candidates.fitted:
        return None
    return CovariancePrice(*selection.by_error.compute_difference(0, list(candidates.fitted).index("quadratic")))


def collect_findings(
    candidates: Candidates, selection: ModelSelection, tables: Tables, box_m: Any, stability: Stability | None
) -> list[Finding]:
    """`box_m` is the JSON summary of Box's test, or None if the test is undefined."""
    linear, quadratic = candidates.fitted["linear"], candidates.fitted.get("quadratic")
    has_costs = linear.held_out.decision.specified_costs is not None
    findings: list[Finding] = list(linear.model.findings_)
    if quadratic is not None and not linear.model.shrinkage_:
        shrinkage = [finding for finding in quadratic.model.findings_ if finding.code == "shrinkage_applied"]
        findings += [replace(finding, text=f"For the quadratic rule only: {finding.text}") for finding in shrinkage]
    reported_codes = {finding.code for finding in findings}
    findings += _check_chance_level(selection, has_costs)
    findings += _check_equal_covariances(candidates, selection, tables, box_m)
    if not has_costs and "coincident_means" not in reported_codes:
        findings += _check_mean_separation(candidates, selection)
    if stability is not None and selection.beats_chance[0] and "unstable_direction" not in reported_codes:
        findings += _check_direction_stability(stability)
    return findings


def sort_by_severity(findings: list[Finding]) -> list[Finding]:
    return sorted(findings, key=lambda finding: SEVERITY_ORDER.index(finding.severity))


def _check_chance_level(selection: ModelSelection, has_costs: bool) -> list[Finding]:
    if selection.beats_chance.any() and not selection.only_when_balanced:
        return []
    min_loss, constant_loss = selection.by_cost.losses.min(), selection.by_cost.constant_loss
    if has_costs:
        comparison = f"cost is {min_loss:.3g} a case, against {constant_loss:.3g}"
    else:
        comparison = f"error is {format_percent(min_loss)}, against {format_percent(constant_loss)}"
    text = f"The best cross-validated {comparison} for ignoring the measurements. "
    if selection.only_when_balanced:
        text += "They do tell the rare class apart: give priors or costs to act on that."
        return [Finding("no_better_than_chance", "warning", text)]
    text += "That is within luck, so rely on no rule yet. The verdict says what would help."
    return [Finding("no_better_than_chance", "critical", text)]


def _check_equal_covariances(
    candidates: Candidates, selection: ModelSelection, tables: Tables, box_m: dict[str, Any] | None
) -> list[Finding]:
    if (price := compute_covariance_price(candidates, selection)) is None:
        return []
    quadratic_index = list(candidates.fitted).index("quadratic")
    excess_losses = [
        (comparison.losses[0] - comparison.losses[quadratic_index]) / (comparison.constant_loss or 1)
        for comparison in (selection.by_cost, selection.balanced)
        if comparison is not None and comparison.find_significant_wins(comparison.losses)[quadratic_index, 0]
    ]
    is_costly = bool(excess_losses) and selection.beats_chance[quadratic_index] and (box_m is None or box_m["p"] < 0.05)
    if not is_costly and (box_m is None or box_m["p"] > BOX_SIGNIFICANCE_LEVEL):
        return []
    evidence = [] if box_m is None else [f"Box's M {box_m['m']:.4g}, {format_p_value(box_m['p'])}"]
    evidence += _describe_dispersion(tables) or ["by cross-validation"]
    text = (
        f"The classes differ in spread or shape ({'; '.join(evidence)}). The linear rule's error less the "
        f"quadratic rule's is {format_rate_difference(price.difference, price.interval)}. "
    )
    severity: Severity = "info"
    if is_costly:
        severity = "critical" if max(excess_losses) > CRITICAL_EXCESS_LOSS else "warning"
        text += "Sharing one covariance is costly here, so use a rule that does not."
    else:
        text += "Sharing one covariance has no clear cost, so this is no reason to change rules."
    return [Finding("unequal_covariance", severity, text)]


def _describe_dispersion(tables: Tables) -> list[str]:
    if (dispersion := tables.get("class_spread")) is None:
        return []
    phrases = []
    with np.errstate(all="ignore"):
        trace_ratio = dispersion["trace"].max() / np.float64(dispersion["trace"].min())
    if np.isfinite(trace_ratio):
        phrases.append(f"largest trace {trace_ratio:.3g} times the smallest")
    if np.isfinite(log_dets := dispersion["log_determinant"].to_numpy(float)).all():
        phrases.append(f"log determinants, which are free of units, {np.ptp(log_dets):.3g} apart")
    return phrases


def _check_mean_separation(candidates: Candidates, selection: ModelSelection) -> list[Finding]:
    """Detect class means that differ, even significantly, by too little for a linear boundary."""
    comparison = selection.balanced or selection.by_error
    is_near_chance = comparison.losses[0] > 0.9 * comparison.constant_loss
    if selection.beats_chance[0] or not selection.is_beaten[0] or not is_near_chance or not selection.chosen:
        return []
    text = (
        "The class means are too close for a straight boundary: the linear rule's error is "
        f"{format_percent(comparison.losses[0])}, against {format_percent(comparison.constant_loss)} by chance. "
        f"Use the {list(candidates.fitted)[selection.chosen]} rule."
    )
    return [Finding("coincident_means", "warning", text)]


def _check_direction_stability(stability: Stability) -> list[Finding]:
    if (angle := float(np.median(stability.overall_degrees))) < ROTATION_INFO_DEGREES:
        return []
    text = (
        f"When the rows are resampled, the linear rule's direction typically turns by {angle:.0f} "
        "degrees. Do not read much into single coefficients; add rows or use fewer columns."
    )
    return [Finding("unstable_direction", "warning" if angle > ROTATION_WARNING_DEGREES else "info", text)]


def check_outliers(
    tables: Tables, candidates: Candidates, name: str, row_numbers: IndexArray, is_transformed: bool
) -> list[Finding]:
    """Report the classical test's outliers and, if it finds far fewer than the robust rule, those too.

    `is_transformed` says that the rules transform columns that the classical test takes raw.
    """
    cases, robust = tables.get("casewise"), candidates.fitted.get("robust")
    outlier_count = 0 if cases is None else int(cases["outlier"].sum())
    findings = [_describe_classical_outliers(cases, is_transformed)] if outlier_count else []
    if robust is None or len(mask := robust.model.outlier_mask_) != len(row_numbers):
        return findings
    if mask.sum() > max(2 * outlier_count, MIN_MASKED_FRACTION * len(mask)):
        text = (
            f"A robust fit finds {mask.sum():,} of {len(mask):,} rows far outside their class, which hide each other "
            f"from the classical test: rows {format_list([str(row) for row in row_numbers[mask]])}. {OUTLIER_ADVICE}"
        )
        findings = [Finding("outliers", "warning", text)]
    ignored = [finding for finding in robust.model.findings_ if finding.code == "outliers_ignored"]
    return findings + (ignored if name == "robust" else [])


def _describe_classical_outliers(cases: Any, is_transformed: bool) -> Finding:
    outliers = cases[cases["outlier"]].sort_values(["p_value", "distance_sq"], ascending=[True, False])
    verb, pronoun, noun = ("lies", "its", "row") if len(outliers) == 1 else ("lie", "their", "rows")
    text = (
        f"{len(outliers):,} of {len(cases):,} rows {verb} further from {pronoun} class than Gaussian data would, "
        f"the farthest at a squared distance of {outliers['mahalanobis_sq'].max():.4g}: {noun} "
        f"{format_list([str(row) for row in outliers.index])}. {OUTLIER_ADVICE}"
    )
    if is_transformed:
        return Finding("outliers", "info", f"{text} These are raw values, so the skewed columns may explain them.")
    is_frequent = len(outliers) > max(1, OUTLIER_WARNING_FRACTION * len(cases))
    is_extreme = outliers["p_value"].min() < OUTLIER_WARNING_P_VALUE
    return Finding("outliers", "warning" if is_frequent or is_extreme else "info", text)
