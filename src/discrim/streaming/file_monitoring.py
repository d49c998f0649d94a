"""Drift testing of a file, one chunk at a time."""

from collections import Counter
from dataclasses import replace

import numpy as np
lazy from scipy.stats import hypergeom

from discrim.core.data.feature_matrix import DenseMatrix
from discrim.core.runtime.errors import InputError
from discrim.core.runtime.row_errors import RowError, RowErrorKind
from discrim.io.source import Source
from discrim.models.access import get_fitted_model
from discrim.models.base import Discriminant
from discrim.monitoring.drift import evaluate_batch, summarize_batch
from discrim.monitoring.result import SIGNIFICANCE_LEVEL, Check, Drift
from discrim.streaming.model_input import read_model_input

UNSEEN_CATEGORY_ALPHA_FRACTION = 0.1  # The maximum relative increase in the false alarm rate from that test.
MIN_LISTED_COLUMN_FRACTION = 0.1  # Of the skipped row count of the worst column.


def monitor_file(model: Discriminant, source: Source) -> tuple[Drift, Counter[RowError]]:
    """Return the result of the drift test, and the number of skipped rows for each error."""
    profile, summary, skipped = get_fitted_model(model).drift_profile, None, Counter[RowError]()
    for matrix, row_errors, _ in read_model_input(model, source, [], "Monitoring"):
        skipped.update(row_errors.values())
        if len(matrix := np.delete(matrix, list(row_errors), axis=0)):
            chunk_summary = summarize_batch(model, profile, DenseMatrix(matrix))
            summary = chunk_summary if summary is None else summary + chunk_summary
    if summary is None:
        details = f" {describe_skipped_rows(skipped)}" if skipped else ""
        raise InputError(f"{source.name} has no row that the model can use.{details}")
    result = _add_unseen_category_test(evaluate_batch(model, profile, summary), model, skipped)
    return _add_skipped_rows(result, skipped), skipped


def describe_skipped_rows(skipped: Counter[RowError]) -> str:
    subject = "1 row was" if skipped.total() == 1 else f"{skipped.total():,} rows were"
    qualifier = ", most often" if len(skipped) > 1 else ""
    return f"{subject} left out{qualifier} for {skipped.most_common(1)[0][0]}."


def _add_skipped_rows(result: Drift, skipped: Counter[RowError]) -> Drift:
    """Record the skipped rows. If they are the majority, list the columns that caused most of them first."""
    result = replace(result, rows_left_out=skipped.total())
    if not result.is_mostly_unusable:
        return result
    counts = Counter(error.column for error in skipped.elements() if error.column).most_common()
    names = [name for name, count in counts if count >= MIN_LISTED_COLUMN_FRACTION * counts[0][1]]
    return replace(result, columns=list(dict.fromkeys([*names, *result.columns])))


def _add_unseen_category_test(result: Drift, model: Discriminant, skipped: Counter[RowError]) -> Drift:
    """Report drift in each column that has significantly many rows with unseen categories.

    At most one training row per category has a value that occurs in no other training row.
    Fisher's exact test compares the batch with that worst case.
    """
    profile, preprocessor = get_fitted_model(model).drift_profile, model.encoding_
    if not skipped or profile is None or preprocessor is None:
        return result
    category_counts = {
        column.name: len(column.categories) for column in preprocessor.required_columns if column.categories
    }
    batch_rows, training_rows = result.rows + skipped.total(), round(profile.counts.sum())
    unseen_errors = [error for error in skipped if error.kind is RowErrorKind.UNSEEN_CATEGORY]
    p_values = {}
    for name, category_count in category_counts.items():
        unseen_count = sum(skipped[error] for error in unseen_errors if error.column == name)
        total_unseen = unseen_count + min(category_count, training_rows)
        p_value = float(hypergeom.sf(unseen_count - 1, batch_rows + training_rows, total_unseen, batch_rows))
        p_values[name] = p_value * len(category_counts) / UNSEEN_CATEGORY_ALPHA_FRACTION
    drifted_names = sorted((name for name in p_values if p_values[name] < SIGNIFICANCE_LEVEL), key=p_values.__getitem__)
    if not drifted_names:
        return result
    min_p_value = p_values[drifted_names[0]]
    checks = tuple(
        Check(check.name, min_p_value if check.p_value is None else min(check.p_value, min_p_value))
        if check.name == "column_histograms"
        else check
        for check in result.checks
    )
    columns = list(dict.fromkeys([*drifted_names, *result.columns]))
    return replace(result, p_value=min(result.p_value, min_p_value), columns=columns, checks=checks)
