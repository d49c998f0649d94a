"""Detection of the column that identifies subjects, from its name or from its structure."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum

import numpy as np
import pandas as pd

from discrim.core.runtime.arrays import FloatArray, IndexArray
from discrim.core.runtime.findings import Finding
from discrim.core.runtime.threads import parallel_map
from discrim.datasets.auxiliary_columns import concatenate_categoricals, normalize_identifiers, read_auxiliary_columns
from discrim.datasets.chunk_encoding import is_missing_cell, map_categories
from discrim.datasets.column_roles import ID_NAME, ColumnKind, ColumnRoles
from discrim.datasets.group_structure import (
    are_labels_alternating,
    compute_residuals,
    estimate_correlation,
    is_enumeration,
    is_nested,
)
from discrim.io.chunk import Chunk
from discrim.io.source import Source
from discrim.io.spelling import compute_label_key, is_case_sensitive

MIN_GROUPS, MIN_NAMED_GROUPS = 15, 4  # Counts of repeated values.
MIN_CORRELATION = 0.5
MIN_SUPPORTING_CORRELATION = 0.15  # Sufficient together with an identifier's name, or with nesting.
MAX_CANDIDATES = 40  # Of each type. Identifiers are among the first or last columns of a wide table.
MAX_SAMPLE_ROWS, MAX_SAMPLE_GROUPS, MAX_SAMPLE_COLUMNS = 10_000, 1000, 32
MAX_INDICATOR_CATEGORIES = 10

ID_SUFFIX = r"( ?(id|identifier|no|nr|num|number|code|name|key|index|idx))?"
SUBJECT_WORDS = "subject|subj|patient|participant|person|individual|respondent|volunteer|speaker|writer|animal|donor"
SUBJECT_NAME = re.compile(
    rf"(.+ )?({SUBJECT_WORDS}){ID_SUFFIX}|(u?subj|pt?|pat|user|mouse|rat|child|student|customer|household) ?id"
)
NAME_KEYWORD = re.compile(f"id|{SUBJECT_WORDS}")  # Occurs in every match of SUBJECT_NAME and ID_NAME.
OCCASION_NAME = re.compile(
    rf"(.+ )?(visit|session|trial|wave|time|timepoint|day|week|rep|repeat|replicate|item|condition){ID_SUFFIX}"
)
MEASUREMENT_NAME = re.compile(r"\b(age|weight|height|mass|length|score|count|total|income|dose|per|n|number of)\b")


class NameType(IntEnum):
    OTHER = 0
    IDENTIFIER = 1
    SUBJECT = 2


@dataclass(frozen=True, slots=True, eq=False)
class DetectedGroups:
    column: str
    identifiers: pd.Categorical  # One for each row that was read.
    evidence: str
    aliases: list[str]  # Other categorical features that are one-to-one with `column`.

    def update_roles(self, roles: ColumnRoles) -> ColumnRoles:
        """Return `roles` without the group column and its aliases among the features."""
        removed = {self.column, *self.aliases}
        excluded = {name: reason for name, reason in roles.excluded.items() if name != self.column}
        return replace(
            roles,
            features=[name for name in roles.features if name not in removed],
            categorical=[name for name in roles.categorical if name not in removed],
            excluded=excluded | dict.fromkeys(self.aliases, str(ColumnKind.IDENTIFIERS)),
        )

    def build_finding(self, group_count: int) -> Finding:
        text = (
            f"Column {self.column!r} identifies {group_count:,} groups of rows: {self.evidence}. It is not a feature, "
            "and each group stays in one fold, so the error rates are for new groups. To override that, name another "
            "column in --groups, name this one in --features, or use --dependence none."
        )
        return Finding("groups_detected", "info", text)


@dataclass(frozen=True, slots=True, eq=False)
class _Candidate:
    name: str
    codes: IndexArray  # -1 for a missing value.
    values: FloatArray | None  # For a numeric column, the value of each code, ascending.

    @classmethod
    def from_numbers(cls, name: str, numbers: FloatArray) -> _Candidate:
        return cls(name, *pd.factorize(numbers, sort=True))


@dataclass(frozen=True, slots=True, eq=False)
class _Evidence:
    candidate: _Candidate
    text: str
    priority: tuple[float, ...]


def detect_groups(
    source: Source, roles: ColumnRoles, chunks: Sequence[Chunk], skipped: set[str]
) -> DetectedGroups | None:
    """Return the best subject column outside `skipped`, if any. `chunks` holds all rows, read with `roles`."""
    if not (row_count := sum(map(len, chunks))):
        return None
    skipped = skipped | {roles.label, *filter(None, [roles.weights])}
    if len(roles.features) == 1:
        skipped.update(roles.features)
    names = _select_candidate_names(source, roles, skipped)
    unread_names = [name for name in names if name not in roles.features]
    texts = read_auxiliary_columns(source, unread_names, roles.numeric_columns, row_count)
    texts |= {name: _concatenate_texts(chunks, name) for name in names if name in roles.categorical}
    candidates = list(_build_candidates(source, roles, chunks, names, texts))
    if not candidates:
        return None
    labels, features = _encode_labels(source, _concatenate_texts(chunks, roles.label)), _sample_features(roles, chunks)
    work = 100 * len(candidates) * min(len(labels), MAX_SAMPLE_ROWS) * len(features)
    evidence = [*filter(None, parallel_map(lambda item: _evaluate_candidate(item, labels, features), candidates, work))]
    if not evidence:
        return None
    best = max(evidence, key=lambda item: item.priority)
    column, partition = best.candidate.name, pd.factorize(best.candidate.codes)[0]
    aliases = [
        other.name
        for other in candidates
        if other.name != column and other.name in roles.categorical
        if np.array_equal(pd.factorize(other.codes)[0], partition)
    ]
    if not set(roles.features) - {column, *aliases}:
        return None
    if column not in texts:
        texts = read_auxiliary_columns(source, [column], roles.numeric_columns, row_count)
    return DetectedGroups(column, normalize_identifiers(texts[column], source), best.text, aliases)


def _split_words(name: str) -> str:
    return " ".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name))).lower()


def _classify_name(name: str) -> NameType:
    if not NAME_KEYWORD.search(name.lower()):
        return NameType.OTHER
    words = _split_words(name)
    if SUBJECT_NAME.fullmatch(words) and not MEASUREMENT_NAME.search(words):
        return NameType.SUBJECT
    return NameType.IDENTIFIER if ID_NAME.search(name) and not OCCASION_NAME.fullmatch(words) else NameType.OTHER


def _select_candidate_names(source: Source, roles: ColumnRoles, skipped: set[str]) -> list[str]:
    """Return a bounded number of named, text and integer columns, judging by the first rows."""
    names, categorical = [name for name in source.columns if name not in skipped], set(roles.categorical)
    numbers, is_text = source.number_format.parse_frame(source.head.iloc[:: max(len(source.head) // 16, 1)][names])
    has_fraction, is_text = (np.isfinite(numbers) & (numbers != np.floor(numbers))).any(axis=0), is_text.any(axis=0)
    named, text, integer = list[str](), list[str](), list[str]()
    for index, name in enumerate(names):
        if _classify_name(name):
            named.append(name)
        elif is_text[index] or name in categorical:
            text.append(name)
        elif not has_fraction[index] and not MEASUREMENT_NAME.search(_split_words(name)):
            integer.append(name)
    half = MAX_CANDIDATES // 2
    return list(dict.fromkeys(name for part in (named, text, integer) for name in [*part[:half], *part[-half:]]))


def _build_candidates(
    source: Source, roles: ColumnRoles, chunks: Sequence[Chunk], names: list[str], texts: dict[str, pd.Categorical]
) -> Iterator[_Candidate]:
    """Yield those of the columns `names` that have enough repeated values."""
    numeric_indices = {name: index for index, name in enumerate(roles.numeric_columns)}
    for name in names:
        if name not in texts:
            candidate = _Candidate.from_numbers(name, _concatenate_numbers(chunks, numeric_indices[name]))
        elif _has_repeated_values(name, texts[name].codes):
            identifiers = normalize_identifiers(texts[name], source)
            numbers, is_text = source.number_format.parse_cells(identifiers.categories.to_numpy(object))
            if name in roles.categorical or is_text.any() or len(np.unique(numbers)) < len(numbers):
                candidate = _Candidate(name, identifiers.codes.astype(np.intp), None)
            else:
                candidate = _Candidate.from_numbers(name, np.append(numbers, np.nan)[identifiers.codes])
        else:
            continue
        has_fraction = candidate.values is not None and (candidate.values != np.floor(candidate.values)).any()
        if _has_repeated_values(name, candidate.codes) and (not has_fraction or _classify_name(name)):
            yield candidate


def _has_repeated_values(name: str, codes: IndexArray) -> bool:
    repeated_count = np.count_nonzero(np.bincount(codes[codes >= 0]) > 1)
    return bool(repeated_count >= (MIN_NAMED_GROUPS if _classify_name(name) else MIN_GROUPS))


def _concatenate_texts(chunks: Sequence[Chunk], name: str) -> pd.Categorical:
    return concatenate_categoricals(chunk.texts[name] for chunk in chunks)


def _concatenate_numbers(chunks: Sequence[Chunk], index: int) -> FloatArray:
    return np.concatenate([chunk.numbers[:, index] for chunk in chunks])


def _encode_labels(source: Source, spellings: pd.Categorical) -> IndexArray:
    """Return approximate class codes, with -1 for a missing label. Unlike the final encoding, this never raises."""

    def compute_key(text: str) -> str | None:
        key = compute_label_key(text, keep_case=False)
        keep_case = not source.is_file or is_case_sensitive(key)
        return None if is_missing_cell(source, text) else compute_label_key(text, keep_case)

    return np.asarray(map_categories(spellings, compute_key).codes, dtype=np.intp)


def _sample_features(roles: ColumnRoles, chunks: Sequence[Chunk]) -> list[tuple[str, FloatArray]]:
    """Return evenly spaced numeric features by name and, if there are fewer than two, category indicators."""
    names = [name for name in roles.numeric_columns if name != roles.weights]
    indices = np.linspace(0, len(names) - 1, min(len(names), MAX_SAMPLE_COLUMNS)).astype(int).tolist()
    features = [(names[index], _concatenate_numbers(chunks, index)) for index in indices]
    for name in roles.categorical[:MAX_SAMPLE_COLUMNS] if len(names) < 2 else ():
        values = _concatenate_texts(chunks, name)
        if len(values.categories) <= MAX_INDICATOR_CATEGORIES:
            features += [(name, (values.codes == code).astype(float)) for code in range(1, len(values.categories))]
    return features[:MAX_SAMPLE_COLUMNS]


def _sample_distinct_rows(
    candidate: _Candidate, rows: IndexArray, labels: IndexArray, features: list[tuple[str, FloatArray]]
) -> tuple[IndexArray, FloatArray]:
    """Return a bounded sample of `rows` and its other features. Copies are removed, as they nest every column."""
    rng, codes = np.random.default_rng(0), candidate.codes
    repeated_codes = np.flatnonzero(np.bincount(codes[rows]) > 1)
    if len(repeated_codes) > MAX_SAMPLE_GROUPS:
        rows = rows[np.isin(codes[rows], rng.choice(repeated_codes, MAX_SAMPLE_GROUPS, replace=False))]
    if len(rows) > MAX_SAMPLE_ROWS:
        rows = rng.choice(rows, MAX_SAMPLE_ROWS, replace=False)
    columns = [column[rows] for name, column in features if name != candidate.name]
    matrix = np.column_stack([codes[rows], labels[rows], *columns]).astype(np.float64)
    matrix += 0.0  # Equal values then have equal bytes, since -0 becomes 0.
    is_kept = np.zeros(len(rows), dtype=bool)
    is_kept[np.unique(matrix.view(f"V{matrix.shape[1] * matrix.itemsize}").ravel(), return_index=True)[1]] = True
    is_kept &= np.bincount(codes[rows], is_kept)[codes[rows]] > 1
    return rows[is_kept], matrix[is_kept, 2:]


def _evaluate_candidate(
    candidate: _Candidate, labels: IndexArray, features: list[tuple[str, FloatArray]]
) -> _Evidence | None:
    name_type, values = _classify_name(candidate.name), candidate.values
    rows = np.flatnonzero((candidate.codes >= 0) & (labels >= 0))
    if not _has_repeated_values(candidate.name, codes := candidate.codes[rows]):
        return None
    sizes = np.bincount(codes)
    group_count = int(np.count_nonzero(sizes))
    is_mostly_unique = 2 * sizes[sizes > 1].sum() < len(rows)
    if 2 * sizes.max() > len(rows) or (values is not None and is_mostly_unique and not name_type):
        return None
    if len(np.unique(codes * (labels.max() + 1) + labels[rows])) == group_count == len(np.unique(labels[rows])):
        return None  # The column is a recoding of the label.
    sample_rows, matrix = _sample_distinct_rows(candidate, rows, labels, features)
    structure = None
    if _has_repeated_values(candidate.name, candidate.codes[sample_rows]):
        structure = _describe_structure(candidate, sample_rows, labels[sample_rows], matrix)
    # A few repeats in a generic identifier can be collisions, as between the catalog numbers of two collections.
    is_name_sufficient = name_type is NameType.SUBJECT or (name_type is NameType.IDENTIFIER and not is_mostly_unique)
    if structure is None and not (is_name_sufficient and np.count_nonzero(sizes > 1) >= MIN_GROUPS):
        return None
    reasons = ["its name is that of an identifier", "its values repeat"] if name_type else ["its values repeat"]
    text = f"{', '.join(reasons)}, and {structure}" if structure else " and ".join(reasons)
    # Of nested identifiers the coarser one is safe. Otherwise a coarser column is an attribute of the subjects.
    granularity = -group_count if name_type else group_count
    density = 1.0 if values is None else len(values) / (np.ptp(values) + 1)
    is_subject = name_type is NameType.SUBJECT
    return _Evidence(candidate, text, (is_subject, bool(structure), name_type, values is None, granularity, density))


def _describe_structure(candidate: _Candidate, rows: IndexArray, labels: IndexArray, matrix: FloatArray) -> str | None:
    """Describe the evidence of grouping in the sample `rows`, in which every value repeats, or return None."""
    name_type = _classify_name(candidate.name)
    groups, labels = np.unique_inverse(candidate.codes[rows])[1], np.unique_inverse(labels)[1]
    group_count, class_count = int(groups.max()) + 1, int(labels.max()) + 1
    residuals = compute_residuals(matrix, labels)
    correlation = estimate_correlation(residuals, groups)
    cells = groups * class_count + labels
    class_counts = np.bincount(cells, minlength=group_count * class_count).reshape(group_count, class_count)
    values = None if name_type else candidate.values  # Set if the column may be a measurement.
    if is_nested(class_counts):
        group_labels = class_counts.argmax(axis=1)
        is_grouping = bool(name_type) or group_count >= 2 * class_count
        if is_grouping and values is not None:
            local_correlation = estimate_correlation(residuals, groups, np.diff(group_labels) == 0)
            is_grouping = (
                are_labels_alternating(group_labels)
                or local_correlation.exceeds(max(MIN_SUPPORTING_CORRELATION, correlation.value / 2))
                or (not correlation.is_significant and is_enumeration(candidate.codes[candidate.codes >= 0], values))
            )
        return "rows with the same value share a class" if is_grouping else None
    threshold = MIN_SUPPORTING_CORRELATION if name_type else MIN_CORRELATION
    # The second partition finds subjects whose numbers restart in each class.
    for partition in (groups, np.unique_inverse(labels * group_count + groups)[1]):
        correlation = estimate_correlation(residuals, partition)
        if correlation.exceeds(threshold) and (
            values is None
            or estimate_correlation(residuals, partition, np.ones(partition.max(), bool)).exceeds(threshold)
        ):
            return f"rows with the same value are similar (intraclass correlation {correlation.value:.2f})"
    return None
