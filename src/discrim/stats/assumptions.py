"""Diagnostics that run after every unshrunk linear fit."""

import numpy as np

from discrim.core.covariance.shrinkage import RegularizedCovariance
from discrim.core.linalg.whitening import DenseWhitener, compute_noise_gain
from discrim.core.moments.class_moments import ClassMoments
from discrim.core.rules.linear import LinearRule
from discrim.core.runtime.arrays import compute_squared_norms
from discrim.core.runtime.assumption_warnings import warn_assumption
from discrim.core.runtime.findings import Finding, format_columns
from discrim.stats.manova import FTest, compute_rao_test

SIGNIFICANCE_LEVEL = 0.05
MIN_TOLERANCE = 1e-3  # Fraction of a column's variance that the other columns do not explain. SPSS's default.
MAX_CANCELLATION_GAIN = 1e-6
# Python's default filter suppresses a repeated warning only if its text is identical, so these contain no figures.
WARNING_TEXTS = {
    "coincident_means": "The class means cannot be told apart, so a linear rule has little to work with.",
    "unstable_direction": "The coefficients are unstable, because of few rows for the number of columns, "
    "near-duplicate columns, or a subtraction of moments that left few correct digits.",
}


def check_linear_assumptions(
    rule: LinearRule, covariance: RegularizedCovariance, moments: ClassMoments
) -> list[Finding]:
    """Return a finding for every violated assumption of the classical linear rule."""
    findings = []
    rank, dof = len(covariance.whitener.columns), moments.weight_statistics.pooled_dof
    if rule.separators is None:
        test = _compute_equal_means_test(rule, moments) if rank else None
        if test is None or test.p > SIGNIFICANCE_LEVEL:
            evidence = f" (Wilks' lambda {test.value:.3g}, p = {test.p:.2g})" if test else ""
            text = (
                f"The class means cannot be told apart{evidence}, so a linear rule has little to "
                "work with. If the classes differ in spread or shape, a curved boundary is needed."
            )
            findings.append(Finding("coincident_means", "warning", text))
    if dof < 2 * rank:
        text = (
            f"There are few rows for {rank} columns (n - k = {dof:.4g}, under twice that), so the "
            "directions are unstable and the training error flatters. Add rows or set shrinkage."
        )
        findings.append(Finding("unstable_direction", "warning", text))
    elif isinstance(covariance.whitener, DenseWhitener):
        inflation = compute_squared_norms(covariance.whitener.matrix * covariance.empirical.column_norms[:, None])
        if (max_inflation := inflation.max()) * MIN_TOLERANCE > 1:
            names = format_columns(np.flatnonzero(inflation * MIN_TOLERANCE > 1), moments.feature_names)
            text = (
                f"There are near duplicates among {names}: as little as {1 / max_inflation:.2g} of a column's "
                "variance is its own, so their coefficients are unstable. Drop one of them or set shrinkage."
            )
            findings.append(Finding("unstable_direction", "warning", text))
    return findings


def _compute_equal_means_test(rule: LinearRule, moments: ClassMoments) -> FTest:
    dof, counts = moments.weight_statistics.pooled_dof, moments.weight_statistics.counts
    factor = rule.centroids * np.sqrt(counts / dof)[:, None]
    gram = factor @ factor.T if len(factor) < factor.shape[1] else factor.T @ factor
    gram.flat[:: len(gram) + 1] += 1
    log_wilks = min(-np.linalg.slogdet(gram)[1], 0.0)
    return compute_rao_test(log_wilks, factor.shape[1], int(np.count_nonzero(counts)) - 1, dof)


def check_cancellation_error(covariances: tuple[RegularizedCovariance, ...], moments: ClassMoments) -> list[Finding]:
    """Return a finding if `moments` come from a subtraction that left too few significant digits for the rule."""
    for covariance in covariances:
        error, norms = covariance.empirical.cancellation_error, covariance.empirical.column_norms
        if not isinstance(error, np.ndarray):
            continue
        mean_differences, whitener = np.abs(moments.centered_means).max(axis=0), covariance.whitener
        magnitudes = np.abs(moments.finite_means).max(axis=0) + 1e7 * error
        is_unresolved = (norms == 0) & (mean_differences > 1e-14 * magnitudes) & (mean_differences < 10 * error)
        is_imprecise = ((norms > 0) & (error**2 > MAX_CANCELLATION_GAIN * norms**2)).any() or (
            isinstance(whitener, DenseWhitener) and compute_noise_gain(whitener, error) > MAX_CANCELLATION_GAIN
        )
        if is_unresolved.any() or is_imprecise:
            text = (
                "These moments come from a subtraction that left few correct digits, because of "
                "an outlier or nearly duplicate columns. Fit on the remaining rows themselves."
            )
            return [Finding("unstable_direction", "warning", text)]
    return []


def warn_of_finding(finding: Finding) -> None:
    """Emit an `AssumptionWarning` whose text depends only on `finding.code`."""
    text = WARNING_TEXTS.get(finding.code, "The data violate an assumption of the model.")
    warn_assumption(f"{text} See {finding.code!r} in the model's findings_ for the figures and advice.")
