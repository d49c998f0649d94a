"""Merging of variant spellings of labels and categories, and matching of new spellings to known labels."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

from discrim.core.runtime.errors import InputError
from discrim.core.runtime.findings import Finding, format_labels, format_list
from discrim.io.numbers import BOOLEAN_DIGITS, convert_boolean_to_digit
from discrim.io.spelling import compute_label_key, fold_case, group_spellings, is_case_sensitive, normalize_text

CANONICAL_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")
MAX_UNCHECKED_CLASSES = 10
MAX_DISTINCT_LABEL_FRACTION = 0.75  # Above this, most rows are alone in their class.


def merge_spellings(counts: Mapping[str, int], mode: str | None, column: str) -> dict[str, str]:
    """Map each spelling to the most frequent equivalent spelling. `mode` is the value of --labels."""
    merged: dict[str, str] = {}
    for key, spellings in group_spellings(counts, keep_case=mode == "exact").items():
        variant_counts: Counter[str] = Counter()
        for spelling in spellings:
            variant_counts[normalize_text(spelling)] += counts[spelling]
        if mode is None and len(variant_counts) > 1 and is_case_sensitive(key):
            raise InputError(
                f"Column {column!r} contains {format_labels(sorted(variant_counts))}, which may be distinct codes "
                "or variants of one code. Use --labels exact to keep them distinct, or --labels fold to merge them."
            )
        merged |= dict.fromkeys(spellings, max(sorted(variant_counts), key=variant_counts.__getitem__))
    keys = {spelling: compute_label_key(label, keep_case=False) for spelling, label in merged.items()}
    distinct_keys, booleans, digits = set(keys.values()), BOOLEAN_DIGITS.keys(), set(BOOLEAN_DIGITS.values())
    if distinct_keys <= booleans | digits and distinct_keys & booleans and distinct_keys & digits:
        return {spelling: convert_boolean_to_digit(key) for spelling, key in keys.items()}
    return merged


def reject_unique_labels(counts: Mapping[str, int], column: str) -> None:
    """Raise InputError if nearly every row has its own label, given the row count of each label."""
    row_count = sum(counts.values())
    if len(counts) > max(MAX_UNCHECKED_CLASSES, MAX_DISTINCT_LABEL_FRACTION * row_count):
        raise InputError(
            f"Column {column!r} has {len(counts):,} distinct values in {row_count:,} rows, "
            "so it contains identifiers or free text, not classes. Is it the label?"
        )


def parse_integer_label(label: str) -> int | None:
    """Return the label as an integer, or None if it is not one or the conversion is lossy, as for 001."""
    key = compute_label_key(label, keep_case=True)
    return int(key) if CANONICAL_INTEGER.fullmatch(key) else None


def describe_merged_labels(mappings: Mapping[str, Mapping[str, Any]]) -> list[Finding]:
    """Report the merged spellings, given each column's mapping from spelling to label."""
    merges, differ_in_case = [], False
    for column, mapping in mappings.items():
        spelling_counts = Counter(mapping.values())
        for spelling, label in sorted(mapping.items()):
            if spelling_counts[label] > 1 and spelling != (label_text := str(label)):
                # Equivalent Unicode forms print identically, so escape the variant's characters.
                is_equivalent = normalize_text(spelling) == label_text
                merges.append(f"{(ascii if is_equivalent else repr)(spelling)} as {label!r} in column {column!r}")
                if not is_equivalent:
                    differ_in_case |= fold_case(spelling).rstrip(".") == fold_case(label_text).rstrip(".")
    advice = " To keep letter cases apart, use --labels exact." if differ_in_case else ""
    text = f"Spellings were merged, by reading {format_list(merges)}.{advice}"
    return [Finding("labels_merged", "info", text)] if merges else []


class LabelMatcher:
    """Maps a spelling to the one known label that it matches, and returns any other spelling unchanged."""

    def __init__(self, known_labels: Iterable[str], mode: str | None) -> None:
        self.known_labels, self.mode = set(known_labels), mode
        self.by_exact_key = group_spellings(self.known_labels, keep_case=True)
        self.by_folded_key = group_spellings(self.known_labels, keep_case=False)

    def __call__(self, spelling: str) -> str:
        if spelling in self.known_labels:
            return spelling
        matches = self.by_exact_key.get(compute_label_key(spelling, keep_case=True), [])
        folded_key = compute_label_key(spelling, keep_case=False)
        if not matches and (self.mode == "fold" or (self.mode is None and not is_case_sensitive(folded_key))):
            matches = self.by_folded_key.get(folded_key, [])
        return matches[0] if len(matches) == 1 else spelling


def match_label(label: Any, classes: Any) -> Any:
    """Return the class that a user-supplied label matches, or the label itself if it matches none."""
    class_by_name = {str(value): value for value in classes.tolist()}
    return class_by_name.get(LabelMatcher(class_by_name, None)(str(label)), label)


def match_label_keys(setting: Any, classes: Any) -> Any:
    """Apply `match_label` to the keys of priors or costs that are given as a mapping."""
    if not isinstance(setting, Mapping):
        return setting
    return {match_label(label, classes): value for label, value in setting.items()}
