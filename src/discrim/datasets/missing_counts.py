"""Counts of missing values by class and column, and the test that their rate is the same in every class."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from scipy.special import rel_entr
lazy from scipy.stats import hypergeom

from discrim.core.runtime.arrays import Array, BoolArray, IndexArray
from discrim.core.runtime.findings import MAX_LISTED_ITEMS, Finding, format_list

SIGNIFICANCE_LEVEL = 0.01  # Family-wise, over all classes and columns.
MAX_EXACT_TESTS = 200


@dataclass(slots=True, eq=False)
class MissingValueCounts:
    """Mergeable counts over the labeled rows, whether or not they are used."""

    features: Sequence[str]
    # By label spelling: the missing values of each feature, and then the number of incomplete rows.
    by_spelling: dict[str, IndexArray] = field(default_factory=dict)

    def update(self, labels: pd.Categorical, missing_masks: Mapping[str, BoolArray]) -> None:
        """Count one chunk. `missing_masks` has the columns with missing values, and is False in unlabeled rows."""
        indices = [index for index, name in enumerate(self.features) if name in missing_masks] if missing_masks else []
        if not indices:
            return
        masks = [missing_masks[self.features[index]] for index in indices]
        masks.append(np.any(masks, axis=0))
        codes = labels.codes
        counts = np.column_stack([np.bincount(codes[mask], minlength=len(labels.categories)) for mask in masks])
        for code in np.flatnonzero(counts[:, -1]):
            self._get_counts(labels.categories[code])[[*indices, -1]] += counts[code]

    def merge(self, other: MissingValueCounts) -> None:
        for spelling, counts in other.by_spelling.items():
            self._get_counts(spelling)[:] += counts

    def build_findings(
        self, label_counts: Mapping[str, int], class_by_spelling: Mapping[str, str], is_filled: bool
    ) -> list[Finding]:
        """Return the `missing_values` finding, if any value is missing. `label_counts` is by spelling."""
        if not self.by_spelling:
            return []
        classes = pd.Index(sorted(set(class_by_spelling.values())))
        sizes, counts = np.zeros(len(classes), np.intp), np.zeros((len(classes), len(self.features) + 1), np.intp)
        for spelling, size in label_counts.items():
            index = classes.get_loc(class_by_spelling[spelling])
            sizes[index] += size
            counts[index] += self.by_spelling.get(spelling, 0)
        totals, incomplete_counts = counts.sum(axis=0), counts[:, -1]
        by_class = [
            f"{incomplete_counts[index]:,} of {sizes[index]:,} in {classes[index]!r}"
            for index in np.argsort(-incomplete_counts / sizes, stable=True)
        ]
        by_column = +Counter(dict(zip(self.features, totals[:-1].tolist(), strict=True)))
        text = (
            f"{totals[-1]:,} of {sizes.sum():,} labeled rows {'has' if totals[-1] == 1 else 'have'} missing values. "
            f"Rows by class: {format_list(by_class)}. Values by column: {format_column_counts(by_column)}."
        )
        if is_filled:
            text += " An incomplete row is used through the values that it has."
        if not (differences := find_rate_differences(counts, sizes)):
            return [Finding("missing_values", "info", text)]
        subjects = [*(f"column {name!r}" for name in self.features), "at least one value"]
        evidence = [
            f"{subjects[column]} is missing in {counts[index, column] / sizes[index]:.1%} of {classes[index]!r} and "
            f"{(totals[column] - counts[index, column]) / (sizes.sum() - sizes[index]):.1%} of the other rows"
            for index, column in differences[: MAX_LISTED_ITEMS // 2]
        ]
        consequence = (
            "Find out why: the estimates are biased if a value is missing because of its size."
            if is_filled
            else "Leaving these rows out changes the class proportions and can bias the error rate."
        )
        text += (
            f" The rate differs between classes (Fisher's exact test, adjusted p < {SIGNIFICANCE_LEVEL}), most clearly "
            f"here: {'; '.join(evidence)}. {consequence}"
        )
        return [Finding("missing_values", "warning", text)]

    def _get_counts(self, spelling: str) -> IndexArray:
        return self.by_spelling.setdefault(spelling, np.zeros(len(self.features) + 1, np.intp))


def find_rate_differences(counts: Array, sizes: IndexArray) -> list[tuple[int, int]]:
    """Return the (class, column) of the most significant class in each column where one differs from the rest.

    Each of the (k, m) `counts`, out of the (k,) `sizes`, gets Fisher's exact test with Bonferroni's adjustment.
    The result is in order of significance.
    """
    row_count, totals = sizes.sum(), counts.sum(axis=0)
    columns = np.flatnonzero((totals > 0) & (totals < row_count))
    observed, expected = counts[:, columns], np.outer(sizes, totals[columns] / row_count)
    deviances = rel_entr(observed, expected) + rel_entr(sizes[:, None] - observed, sizes[:, None] - expected)
    if len(sizes) == 2:  # Both classes have the same test, so report the one with the higher rate.
        deviances = np.where(observed > expected, deviances, 0)
    tested = np.argsort(-deviances.max(axis=0), stable=True)[:MAX_EXACT_TESTS]
    class_indices = deviances.argmax(axis=0)[tested]
    distribution = hypergeom(row_count, totals[columns[tested]], sizes[class_indices])
    tested_counts = observed[class_indices, tested]
    p_values = 2 * np.minimum(distribution.sf(tested_counts - 1), distribution.cdf(tested_counts))
    test_count = len(columns) * (len(sizes) if len(sizes) > 2 else 1)
    return [
        (int(class_indices[index]), int(columns[tested[index]]))
        for index in np.argsort(p_values, stable=True)
        if p_values[index] * test_count < SIGNIFICANCE_LEVEL
    ]


def format_column_counts(counts: Counter[str]) -> str:
    return format_list([f"{count:,} in column {name!r}" for name, count in counts.most_common()])
