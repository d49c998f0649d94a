"""The result tables that are derived from the fitted rules."""

from dataclasses import replace

import numpy as np
import pandas as pd

from discrim.analysis.candidates import Candidates
from discrim.analysis.table import Table
from discrim.analysis.validation_scheme import ValidationScheme
from discrim.core.runtime.arrays import Interval, divide_or_zero
from discrim.stats.fisher import FisherAnalysis
from discrim.validation.assessment import Assessment
from discrim.validation.intervals import compute_weighted_interval


def build_model_table(candidates: Candidates, scheme: ValidationScheme) -> Table:
    rows = {
        name: {
            "cv_error": candidate.held_out.error_rate,
            "low": candidate.held_out.interval[0],
            "high": candidate.held_out.interval[1],
            "balanced_error": candidate.held_out.balanced_error,
            "expected_cost": candidate.held_out.expected_cost,
            "training_error": candidate.training.error_rate,
            "training_errors": candidate.training.errors,
        }
        for name, candidate in candidates.fitted.items()
    }
    note = (
        f"Cross-validated on the same {candidates.n_folds} folds, "
        "each with the settings that did best on the rows of the others. "
        f"The folds {scheme.description}. "
        "The lower and upper bounds are those of the error's 95% interval. Training errors are optimistic."
    )
    return Table("The rules compared", pd.DataFrame.from_dict(rows, orient="index"), note)


def compute_cost_interval(assessment: Assessment) -> Interval:
    """Return a 95% interval for `expected_cost`.

    Each class's mean cost is a rate between its least and its greatest cost. With more than two distinct costs
    in a class, the binomial variance of that rate is an upper bound.
    """
    costs, codes, priors = assessment.decision.costs, assessment.codes, assessment.priors
    minima = costs.min(axis=1)
    ranges, baseline = priors * np.ptp(costs, axis=1), float(priors @ minima)
    if not (total_range := float(ranges.sum())):
        return baseline, baseline
    excess_costs = (costs[codes, assessment.held_out.predicted_codes] - minima[codes]) * assessment.rate_weights
    rates = np.clip(divide_or_zero(np.bincount(codes, excess_costs, len(priors)), ranges), 0, 1)
    low, high = compute_weighted_interval(rates, assessment.class_effective_sizes, ranges / total_range)
    return baseline + total_range * low, baseline + total_range * high


def build_confusion_table(title: str, assessment: Assessment) -> Table:
    index = pd.Index(assessment.classes, name="true")
    frame = pd.DataFrame(assessment.confusion, index, index.rename("predicted"))
    return Table(title, frame, "Each row is a true class, and each column a predicted one.")


def build_fisher_table(fisher: FisherAnalysis | None, n_classes: int) -> Table:
    title = "Fisher's direction against the difference of means"
    if fisher is None:
        reason = "It needs exactly two classes." if n_classes > 2 else "The class means coincide."
        return Table(title, None, reason)
    rows = {
        name: {
            "criterion": projection.criterion,
            "first_mean": projection.projected_means[0],
            "second_mean": projection.projected_means[1],
            "threshold": projection.threshold,
            "training_errors": projection.errors,
        }
        for name, projection in [("Fisher", fisher), ("difference of means", fisher.naive)]
    }
    note = (
        f"Allowing for the covariance turns the direction by {fisher.rotation_degrees:.1f} degrees. "
        "The criterion is the squared gap between the projected means over their scatter."
    )
    return Table(title, pd.DataFrame.from_dict(rows, orient="index"), note)


def describe_invalid_tests(is_stepwise: bool, scheme: ValidationScheme) -> str | None:
    """Return the reason that the p-values are invalid, or None if they are valid."""
    reasons = ["the columns were chosen stepwise on the same rows"] * is_stepwise
    reasons += ["rows within a group are not independent"] * (scheme.scheme == "grouped")
    reasons += ["some rows are copies of others"] * (scheme.scheme == "random" and scheme.units is not None)
    reasons += ["neighboring rows are not independent"] * (scheme.scheme == "blocked")
    return f"These tests are not valid, because {' and '.join(reasons)}." if reasons else None


def annotate_test_tables(tables: dict[str, Table], note: str | None) -> dict[str, Table]:
    """Return `tables` with `note` prepended to the note of every table that has p-values."""
    tests = {name: table for name, table in tables.items() if note and table.is_test and table.frame is not None}
    return tables | {name: replace(table, note=f"{note} {table.note}") for name, table in tests.items()}
