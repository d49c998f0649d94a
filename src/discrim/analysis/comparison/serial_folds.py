"""The choice between random folds and blocks of consecutive rows."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from discrim.analysis.comparison.runner import Comparison
from discrim.analysis.validation_scheme import SerialDependence, ValidationScheme
from discrim.core.runtime.arrays import invert_or_zero
from discrim.core.runtime.findings import Finding
from discrim.core.runtime.number_formatting import format_percent
from discrim.validation.assessment import Assessment

# Blocks are clearly worse if they add this much error at 2 standard errors, or double the error at 3.
MIN_ERROR_INCREASE, Z_LARGE_INCREASE, Z_DOUBLING = 0.03, 2.0, 3.0
MIN_INFLUENTIAL_CORRELATION = 0.4  # A weaker lag-1 correlation barely widens the interval of an error rate.


def choose_folds(
    random: Comparison, dependence: SerialDependence, compare_rules: Callable[[ValidationScheme], Comparison]
) -> Comparison:
    """Switch to blocked folds if the rule that random folds favor does clearly worse on them."""
    name = random.selected_name
    names = list(dict.fromkeys(["linear", name]))
    blocked = random.comparator.compare(dependence.blocked_scheme, random.preprocessor, names)
    assessments = blocked.assessments
    name = name if name in assessments else "linear"
    before, after = random.assessments[name], assessments[name]
    order = "the file" if dependence.column is None else f"the order of {dependence.column!r}"
    evidence = f"Rows that are close in {order} are alike (correlation {dependence.correlation.correlation:.2f})"
    errors = f"{format_percent(before.error_rate)} wrong with random folds and "
    errors += f"{format_percent(after.error_rate)} with blocks of consecutive rows"
    if not _is_clearly_worse(after, before):
        note = f"{evidence}, but with no clear effect: the {name} rule gets {errors}."
        if dependence.correlation.correlation < MIN_INFLUENTIAL_CORRELATION:
            return replace(random, notes=(*random.notes, note))
        assessments = {key: replace(value, groups=after.groups) for key, value in random.assessments.items()}
        notes = (*random.notes, f"{note} The intervals allow for it.")
        return replace(random, assessments=assessments, notes=notes, resampling_scheme=dependence.blocked_scheme)
    text = (
        f"{evidence}, so random folds test each row on its own neighbors: the {name} rule gets {errors}. The first "
        "holds for new rows among the old ones, and the second for a new period, session or subject, so the verdict "
        "uses blocks. If a column identifies the subjects, name it with --groups."
    )
    blocked = compare_rules(dependence.blocked_scheme)
    findings = (Finding("serial_dependence", "warning", text), *blocked.findings)
    return replace(blocked, random_fold_error=random.selection.error, findings=findings)


def _is_clearly_worse(after: Assessment, before: Assessment) -> bool:
    """Compare the errors row by row: at the priors and, in case a class is rare, with the classes weighted equally."""
    errors_before, errors_after = (
        result.average_per_row(1.0 * (result.held_out.predicted_codes != result.codes)) for result in (before, after)
    )
    weights, codes = before.average_per_row(before.rate_weights), before.data.codes
    for row_weights in (weights, weights * invert_or_zero(before.priors)[codes] / np.count_nonzero(before.priors)):
        increases = (errors_after - errors_before) * row_weights
        increase, standard_error = increases.sum(), float(np.linalg.norm(increases))
        is_doubled = increase > max(float(errors_before @ row_weights), Z_DOUBLING * standard_error)
        if is_doubled or increase > max(MIN_ERROR_INCREASE, Z_LARGE_INCREASE * standard_error):
            return True
    return False
