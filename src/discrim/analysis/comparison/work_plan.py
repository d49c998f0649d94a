"""The shortcuts that bound the time of an analysis, chosen from its rows, columns and classes together."""

import math
from dataclasses import dataclass, replace

import numpy as np

from discrim.core.covariance.work_estimate import ProblemSize
from discrim.core.data.labeled_data import LabeledData
from discrim.core.runtime.arrays import IndexArray
from discrim.core.runtime.errors import TooLargeError

MAX_COMPARED_ROWS, MIN_COMPARED_ROWS = 50_000, 5000
MIN_SAMPLED_CLASS_ROWS = 1000
MAX_SCORES = 2 * 10**7  # Rows times classes that a rule scores for each error rate.
FOLD_COUNTS = (10, 5, 3)
# In estimated seconds on one core.
MAX_PASS_SECONDS, MAX_LINEAR_SECONDS, MAX_TRANSFORM_TRIAL_SECONDS, MAX_TOTAL_SECONDS = 1.0, 14.0, 12.0, 60.0
FULL_PASS_COUNT = 6  # For the classical tables, the checks and the final fits.


@dataclass(frozen=True, slots=True)
class WorkPlan:
    compared_row_count: int
    scored_row_count: int
    fold_count: int
    tries_transforms: bool

    @classmethod
    def from_size(cls, size: ProblemSize) -> WorkPlan:
        """Raise `TooLargeError` if even the linear rule would take too long."""
        n, p, k = size.row_count, size.column_count, size.class_count
        affordable_rows = max(int(n * MAX_PASS_SECONDS / size.estimate_pass_seconds()), MIN_COMPARED_ROWS, 10 * p)
        row_count = min(n, MAX_COMPARED_ROWS, max(affordable_rows, 25 * k))
        compared = replace(size, row_count=row_count)
        seconds = {count: compared.estimate_validation_seconds(count, by_class=False) for count in FOLD_COUNTS}
        scoring_seconds = 2 * compared.estimate_scoring_seconds(by_class=False)  # `MAX_SCORES` bounds it.
        fold_count = next(
            (count for count in FOLD_COUNTS if seconds[count] - scoring_seconds <= MAX_LINEAR_SECONDS), FOLD_COUNTS[-1]
        )
        total_seconds = (
            seconds[fold_count]
            - scoring_seconds
            + FULL_PASS_COUNT * replace(size, is_incomplete=False).estimate_pass_seconds()
            + size.estimate_pass_seconds()
            + 3 * size.estimate_factorization_seconds()
            + size.estimate_scoring_seconds(by_class=False)
        )
        if total_seconds > MAX_TOTAL_SECONDS:
            raise TooLargeError(
                f"Analyzing {n:,} rows, {p:,} columns and {k:,} classes would take about {math.ceil(total_seconds):,} "
                f"seconds of one core, and the limit is {MAX_TOTAL_SECONDS:.0f}. Analyze a sample of the rows or fewer "
                "columns (--where, --features), and then fit all the rows with discrim fit."
            )
        refit_seconds = fold_count * compared.estimate_pass_seconds() + seconds[fold_count] - scoring_seconds
        return cls(row_count, max(MAX_SCORES // k, 1), fold_count, refit_seconds <= MAX_TRANSFORM_TRIAL_SECONDS)

    def describe_shortcuts(self, row_count: int) -> list[str]:
        notes = []
        if self.compared_row_count < row_count:
            notes.append(
                f"The rules were cross-validated on a sample of {self.compared_row_count:,} of the {row_count:,} rows. "
                "The linear rule and the recommended one were then fitted to all of them."
            )
        if self.scored_row_count < row_count:
            notes.append(
                f"With so many classes and rows, each error is counted on at most {self.scored_row_count:,} rows."
            )
        if self.fold_count < FOLD_COUNTS[0]:
            notes.append(
                f"At this size {self.fold_count} folds were used, which makes the errors a little pessimistic."
            )
        return notes


def limit_rows(data: LabeledData, max_rows: int) -> IndexArray:
    """Return the indices of all the rows, weighted or not, or of a stratified sample if they exceed `max_rows`."""
    return np.arange(len(data)) if len(data) <= max_rows else data.draw_subsample(max_rows, MIN_SAMPLED_CLASS_ROWS)
