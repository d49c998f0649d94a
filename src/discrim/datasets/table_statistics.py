"""Running counts of a table's usable rows, missing values and spellings.

`analyze` and the streaming fit both derive their rows, classes and categories from these counts.
"""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from discrim.core.runtime.arrays import Array, BoolArray
from discrim.core.runtime.errors import InputError
from discrim.core.runtime.findings import Finding, format_labels
from discrim.datasets.chunk_encoding import is_missing_cell
from discrim.datasets.column_roles import ColumnRoles, format_exclusions, select_features
from discrim.datasets.label_normalization import describe_merged_labels, merge_spellings, parse_integer_label
from discrim.datasets.missing_codes import RowSample, SuspectedCodes
from discrim.datasets.missing_counts import MissingValueCounts, format_column_counts
from discrim.io.chunk import Chunk
from discrim.io.numbers import NumberFormat, is_missing_marker, looks_numeric
from discrim.io.source import Source
from discrim.preprocessing.encoding import ColumnEncoding, MissingValueCodes
from discrim.preprocessing.preprocessor import Preprocessor

MAX_CLASSES = 2000
MAX_CATEGORIES = 1000
MAX_TYPICAL_CLASSES = 20
WARNING_ROW_FRACTION = 0.2  # Dropping at least this fraction of the rows is a warning.


class TableStatistics:
    def __init__(
        self, source: Source, roles: ColumnRoles, should_fill: bool = False, should_sample: bool = True
    ) -> None:
        """With `should_fill`, a row is usable if it has its label, weight and group, and at least one feature.

        With `should_sample`, `build_findings` looks for undeclared missing-value codes in a sample of the rows.
        """
        self.source, self.roles, self.should_fill = source, roles, should_fill
        self.rows_read = self.rows_used = self.rows_filled = self.rows_blank = 0
        self.missing_counts = MissingValueCounts(roles.features)
        self.sample = RowSample(len(roles.features) - len(roles.categorical)) if should_sample else None
        self.dropped_by_column: Counter[str] = Counter()  # Missing values that caused a row to be dropped.
        self.dropped_by_label_and_column: Counter[tuple[str, str]] = Counter()
        self.filled_by_column: Counter[str] = Counter()
        self.label_counts: Counter[str] = Counter()  # Includes the dropped rows, unlike `spelling_counts`.
        self.spelling_counts = {name: Counter[str]() for name in [*roles.categorical, roles.label]}

    def filter_chunk(self, chunk: Chunk, chunk_roles: ColumnRoles) -> Chunk:
        """Count a chunk and return its usable rows. `chunk_roles` has the chunk's spelling of the column names."""
        roles = self.roles
        texts, missing_masks = self._get_texts(chunk, chunk_roles), self.find_missing_masks(chunk, chunk_roles)
        if (is_unlabeled := missing_masks.get(roles.label)) is not None:  # Their other missing values do not matter.
            labeled_masks = {name: mask & ~is_unlabeled for name, mask in missing_masks.items()}
            missing_masks = {name: mask for name, mask in labeled_masks.items() if mask.any()} | {
                roles.label: is_unlabeled
            }
        drop_masks = self.select_drop_masks(missing_masks)
        is_usable = ~_combine_masks(drop_masks.values(), len(chunk))
        is_blank = self.find_blank_rows(missing_masks, len(chunk)) & is_usable
        is_usable &= ~is_blank
        self.rows_blank += int(is_blank.sum())
        self.missing_counts.update(texts[roles.label], missing_masks)
        self.rows_read += len(chunk)
        self.rows_used += int(is_usable.sum())
        self.rows_filled += int((_combine_masks(missing_masks.values(), len(chunk)) & is_usable).sum())
        self.label_counts.update(self._count_spellings(texts[roles.label]))
        self.filled_by_column.update({name: int((mask & is_usable).sum()) for name, mask in missing_masks.items()})
        for name, mask in drop_masks.items():
            self.dropped_by_column[name] += int(mask.sum())
            for label, count in self._count_spellings(texts[roles.label][mask]).items():
                self.dropped_by_label_and_column[label, name] += count
        for name, counts in self.spelling_counts.items():
            counts.update(self._count_spellings(texts[name][is_usable]))
        self._require_within_limits()
        if roles.weights is not None and (negative_rows := np.flatnonzero(chunk.numbers[:, -1] < 0)).size:
            raise InputError(
                f"Row {chunk.row_numbers[negative_rows[0]]} of the data has {chunk.numbers[negative_rows[0], -1]:g} "
                f"in column {roles.weights!r}, but a weight cannot be negative."
            )
        chunk = chunk.select_rows(np.flatnonzero(is_usable))
        if self.sample is not None:
            self.sample.update(chunk.numbers[:, : self.sample.values.shape[1]])
        return chunk

    def find_missing_masks(self, chunk: Chunk, chunk_roles: ColumnRoles) -> dict[str, BoolArray]:
        """Return the mask of missing values of each column that has any, under its name in `roles`."""
        is_nan, numeric_names = np.isnan(chunk.numbers), self.roles.numeric_columns
        masks = {numeric_names[index]: is_nan[:, index] for index in np.flatnonzero(is_nan.any(axis=0))}
        texts = self._get_texts(chunk, chunk_roles)
        return masks | {name: mask for name, values in texts.items() if (mask := self._find_missing(values)).any()}

    def select_drop_masks(self, missing_masks: dict[str, BoolArray]) -> dict[str, BoolArray]:
        """Return the masks of the columns in which a missing value makes a row unusable."""
        required_columns = {self.roles.label, self.roles.weights, self.roles.groups}
        return {name: mask for name, mask in missing_masks.items() if name in required_columns or not self.should_fill}

    def find_blank_rows(self, missing_masks: dict[str, BoolArray], row_count: int) -> BoolArray:
        """Return the mask of the rows in which every feature is missing."""
        if not all(name in missing_masks for name in self.roles.features):
            return np.zeros(row_count, dtype=bool)
        return np.asarray(np.all([missing_masks[name] for name in self.roles.features], axis=0))

    def merge(self, other: TableStatistics) -> None:
        """Add the counts of another file."""
        self.rows_read += other.rows_read
        self.rows_used += other.rows_used
        self.rows_filled += other.rows_filled
        self.rows_blank += other.rows_blank
        self.filled_by_column.update(other.filled_by_column)
        self.missing_counts.merge(other.missing_counts)
        if self.sample is not None and other.sample is not None:
            self.sample.merge(other.sample)
        self.dropped_by_column.update(other.dropped_by_column)
        self.dropped_by_label_and_column.update(other.dropped_by_label_and_column)
        self.label_counts.update(other.label_counts)
        for name, counts in self.spelling_counts.items():
            counts.update(other.spelling_counts[name])
        self._require_within_limits()

    def build_preprocessor(self) -> Preprocessor:
        """Return the preprocessor of the rows counted so far. Empty and single-category columns are excluded."""
        mappings, excluded = self._resolve_categories()
        features = select_features(self.roles.features, excluded, self.source)
        columns = tuple(_build_column_encoding(name, mappings.get(name)) for name in features)
        formats = self.source.selection.column_formats
        by_column = tuple((name, _build_missing_codes(formats[name])) for name in features if name in formats)
        codes = replace(_build_missing_codes(self.source.number_format), by_column=by_column)
        return Preprocessor(columns, missing_codes=codes)

    def build_label_mapping(self) -> Mapping[str, Any]:
        """Map each spelling of a label to its class. A file's classes are integers if all of them parse as such."""
        mapping = self._merge_spellings(self.spelling_counts[self.roles.label], self.roles.label)
        integers = {spelling: parse_integer_label(label) for spelling, label in mapping.items()}
        return integers if self.source.is_file and None not in integers.values() else mapping

    def build_findings(self) -> list[Finding]:
        mappings, excluded = self._resolve_categories()
        findings = self.describe_dropped_rows()
        class_by_spelling = (
            self._merge_spellings(self.label_counts, self.roles.label) if self.missing_counts.by_spelling else {}
        )
        findings += self.missing_counts.build_findings(self.label_counts, class_by_spelling, self.should_fill)
        if self.sample is not None:
            values = self.sample.values
            codes = SuspectedCodes.from_matrix(values, self.roles.numeric_columns, np.arange(values.shape[1]))
            findings += codes.build_findings(self.find_text_numbers(), is_sample=len(values) < self.rows_used)
        if excluded:
            subject = "1 column was" if len(excluded) == 1 else f"{len(excluded):,} columns were"
            text = f"{subject} left out: {format_exclusions(excluded)}. To use such a column, name it in --features."
            findings.append(Finding("columns_ignored", "info", text))
        return findings + describe_merged_labels({self.roles.label: self.build_label_mapping()} | mappings)

    def find_text_numbers(self) -> set[float] | None:
        """Return the numbers among the labels and categories, or None if a global --na could affect other columns."""
        roles = self.roles
        if roles.weights or roles.groups or roles.label_columns or self.source.selection.filters_rows:
            return None
        spellings = [*self.label_counts, *(text for counts in self.spelling_counts.values() for text in counts)]
        return set(self.source.number_format.parse_cells(spellings)[0].tolist())

    def describe_kept_markers(self) -> list[str]:
        """Return a note for each column of a file in which a marker such as NA was kept as a class or category."""
        return [
            f"kept {marker!r} in column {name!r} as typed (--na makes it a missing value)"
            for name, counts in self.spelling_counts.items()
            if self.source.is_file and (marker := min(filter(is_missing_marker, counts), default=None)) is not None
        ]

    def require_rows(self) -> None:
        if not self.rows_read:
            raise InputError(f"{self.source.display_name} has column names but no rows.")
        if not self.label_counts:
            raise InputError(f"{self.source.display_name} has no values in column {self.roles.label!r}.")
        if not self.rows_used and self.rows_blank:
            raise InputError(f"{self.source.display_name} has no labeled row with an observed measurement.")
        if not self.rows_used:
            missing_counts = self.dropped_by_column.copy()
            row_type = "labeled row" if missing_counts.pop(self.roles.label, 0) else "row"
            raise InputError(
                f"{self.source.display_name} has a missing value in every {row_type}: "
                f"{format_column_counts(missing_counts)}. Exclude such columns with --ignore."
            )

    def describe_dropped_rows(self, row_description: str = "rows") -> list[Finding]:
        dropped_count = self.rows_read - self.rows_used
        if not dropped_count:
            return []
        fraction, missing_counts = dropped_count / self.rows_read, self.dropped_by_column.copy()
        unlabeled_count = missing_counts.pop(self.roles.label, 0)
        other_count = dropped_count - unlabeled_count - self.rows_blank
        reasons = {
            f"as unlabeled, with no value in column {self.roles.label!r}": unlabeled_count,
            "for having no observed measurement": self.rows_blank,
            f"for missing values: {format_column_counts(missing_counts)}": other_count,
        }
        reasons = {reason: count for reason, count in reasons.items() if count}
        reason = f" {next(iter(reasons))}"
        if len(reasons) > 1:
            reason = ": " + ", and ".join(f"{count:,} {reason}" for reason, count in reasons.items())
        verb = "was" if dropped_count == 1 else "were"
        text = f"{dropped_count:,} of {self.rows_read:,} {row_description} ({fraction:.1%}) {verb} left out{reason}."
        mapping = self._merge_spellings(self.label_counts, self.roles.label)
        remaining_classes = {mapping[spelling] for spelling in self.spelling_counts[self.roles.label]}
        if lost_classes := sorted(set(mapping.values()) - remaining_classes):
            causes: Counter[str] = Counter()
            for (label, name), count in self.dropped_by_label_and_column.items():
                causes[name] += count * (label in lost_classes)
            main_cause = "".join(f", mostly to column {name!r}" for name, _ in (+causes).most_common(1))
            text += f" That lost every row of {format_labels(lost_classes)}{main_cause}."
        if not self.should_fill and set(self.dropped_by_column).intersection(self.roles.features):
            kept_rows = "the labeled rows" if unlabeled_count else "them"
            text += f" To keep {kept_rows}, use --ignore on the column, or --missing fill."
        is_warning = bool(lost_classes) or fraction >= WARNING_ROW_FRACTION
        return [Finding("rows_dropped", "warning" if is_warning else "info", text)]

    def _resolve_categories(self) -> tuple[dict[str, dict[str, str]], dict[str, str]]:
        """Return each categorical column's spelling-to-category mapping, and the reason for each excluded column."""
        mappings = {name: self._merge_spellings(self.spelling_counts[name], name) for name in self.roles.categorical}
        constant_columns = [name for name, mapping in mappings.items() if len(set(mapping.values())) < 2]
        empty_columns = [name for name, count in self.filled_by_column.items() if count == self.rows_used > 0]
        reasons = dict.fromkeys(constant_columns, "one value only") | dict.fromkeys(empty_columns, "no observed value")
        return mappings, self.roles.excluded | reasons

    def _get_texts(self, chunk: Chunk, chunk_roles: ColumnRoles) -> dict[str, pd.Categorical]:
        name_pairs = zip(self.roles.text_columns, chunk_roles.text_columns, strict=True)
        return {name: chunk.texts[chunk_name] for name, chunk_name in name_pairs}

    def _merge_spellings(self, counts: Mapping[str, int], column: str) -> dict[str, str]:
        if not self.source.is_file:
            return {spelling: spelling for spelling in counts}
        return merge_spellings(counts, self.source.options.labels, column)

    def _find_missing(self, values: pd.Categorical) -> Array:
        is_missing = [is_missing_cell(self.source, spelling) for spelling in values.categories.tolist()]
        return np.asarray(np.array([*is_missing, True])[values.codes])  # Code -1 is an empty cell.

    def _count_spellings(self, values: pd.Categorical) -> dict[str, int]:
        counts = np.bincount(values.codes.astype(np.intp) + 1)[1:].tolist()
        pairs = zip(values.categories.tolist(), counts, strict=False)
        return {spelling: count for spelling, count in pairs if count and not is_missing_cell(self.source, spelling)}

    def _require_within_limits(self) -> None:
        label, label_counts = self.roles.label, self.label_counts
        if len(label_counts) > MAX_CLASSES:
            raise InputError(
                f"Column {label!r} exceeds {MAX_CLASSES:,} distinct values, the limit for classes. Is it the label?"
            )
        if len(label_counts) > max(MAX_TYPICAL_CLASSES, self.rows_read / 2) and all(map(looks_numeric, label_counts)):
            raise InputError(
                f"Column {label!r} has {len(label_counts):,} distinct numbers in {self.rows_read:,} "
                "rows, so it contains a measurement, not classes. Is it the label?"
            )
        for name in self.roles.categorical:
            if len(self.spelling_counts[name]) > MAX_CATEGORIES:
                raise InputError(
                    f"Column {name!r} exceeds {MAX_CATEGORIES:,} distinct values, the limit for categories. "
                    "Exclude it with --ignore."
                )


def _build_missing_codes(number_format: NumberFormat) -> MissingValueCodes:
    return MissingValueCodes(tuple(sorted(number_format.missing_words)), number_format.missing_numbers)


def _build_column_encoding(name: str, mapping: Mapping[str, str] | None) -> ColumnEncoding:
    if mapping is None:
        return ColumnEncoding(name)
    variants = sorted((spelling, category) for spelling, category in mapping.items() if spelling != category)
    return ColumnEncoding(name, tuple(sorted(set(mapping.values()))), variant_spellings=tuple(variants))


def _combine_masks(masks: Iterable[Array], length: int) -> Array:
    """Return the elementwise OR of any number of boolean masks."""
    return np.asarray(np.any([np.zeros(length, dtype=bool), *masks], axis=0))
