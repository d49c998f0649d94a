"""Loading of a file or an in-memory table as labeled data."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from discrim.core.data.conversion import ROUNDING_ERROR_BY_DTYPE
from discrim.core.data.feature_matrix import FLOAT64_ROUNDING_ERROR, FeatureMatrix
from discrim.core.data.folds import encode_groups
from discrim.core.data.labeled_data import LabeledData, validate_weights
from discrim.core.data.labels import encode_labels, find_class_indices, require_discrete
from discrim.core.runtime.arrays import Array, FloatArray, IndexArray
from discrim.core.runtime.errors import InputError
from discrim.core.runtime.findings import Finding, format_labels
from discrim.core.runtime.memory import require_memory
from discrim.core.runtime.parameter_validation import validate_choice
from discrim.core.runtime.progress import track_progress
from discrim.core.runtime.row_errors import RowErrors
from discrim.datasets.auxiliary_columns import (
    concatenate_categoricals,
    encode_identifiers,
    normalize_identifiers,
    read_auxiliary_columns,
)
from discrim.datasets.case_records import CaseCollector
from discrim.datasets.chunk_encoding import ChunkEncoder, map_categories, normalize_labels
from discrim.datasets.column_roles import ColumnRoles, assign_roles
from discrim.datasets.dataset import Dataset
from discrim.datasets.group_detection import detect_groups
from discrim.datasets.label_normalization import match_label, reject_unique_labels
from discrim.datasets.missing_codes import SuspectedCodes
from discrim.datasets.row_selection import HoldoutTable, validate_selection
from discrim.datasets.table_statistics import TableStatistics
from discrim.datasets.time_keys import compute_time_keys, find_date_columns
from discrim.io.chunk import Chunk
from discrim.io.options import ReadOptions
from discrim.io.source import Source, open_source
from discrim.io.spelling import normalize_text
from discrim.preprocessing.preprocessor import Preprocessor

type FileOptions = ReadOptions | Mapping[str, Any] | None


def load_dataset(
    data: Any,
    label: str | Sequence[str],
    features: Any = None,
    ignore: Any = None,
    groups: Any = None,
    weights: Any = None,
    missing: str = "drop",
    file_options: FileOptions = None,
    detect_dependence: bool = False,
    holdout: HoldoutTable | None = None,
    with_cases: bool = False,
) -> Dataset:
    """Read a whole table, infer its column roles and encode it. The arguments are those of `analyze`.

    With `detect_dependence`, date columns become sort keys and, if `groups` is None, a subject column is detected.
    The rows of `holdout` are skipped if they are in the same table. `with_cases` sets `Dataset.cases`.
    """
    should_fill = validate_choice("missing", missing, ("drop", "fill")) == "fill"
    with open_source(data, ReadOptions.from_mapping(file_options)) as source:
        validate_selection([source], holdout)
        roles = assign_roles(source, label, features, ignore, weights, groups)
        chunks, detected, date_columns = _read_chunks(source, roles), None, {}
        if detect_dependence:
            chunks = list(chunks)
            reserved = (roles.label, roles.weights, *roles.label_columns)
            date_names = [name for name in find_date_columns(source) if name not in reserved]
            date_columns = read_auxiliary_columns(source, date_names, roles.numeric_columns, sum(map(len, chunks)))
            if groups is None:
                skipped = {*source.find_columns(features), *date_names, *roles.label_columns}
                detected = detect_groups(source, roles, chunks, skipped)
            roles = detected.update_roles(roles) if detected else roles
            chunks = _drain_chunks(chunks, roles.numeric_columns)
        statistics = TableStatistics(source, roles, should_fill, should_sample=False)
        collector = CaseCollector(statistics) if with_cases else None
        chunks, row_indices = _filter_chunks(statistics, collector.collect_rows(chunks) if collector else chunks)
    if roles.weights is None and weights is None:
        reject_unique_labels(statistics.label_counts, roles.label)
    row_numbers = np.concatenate([chunk.row_numbers for chunk in chunks])
    preprocessor = statistics.build_preprocessor()
    rows, _ = _encode_chunks(source, preprocessor, chunks)
    cases = collector.build_records(preprocessor) if collector else None
    numeric_columns = np.setdiff1d(preprocessor.output_indices, preprocessor.categorical_columns)
    suspected_codes = SuspectedCodes.from_matrix(rows.read_dense(), preprocessor.output_names.tolist(), numeric_columns)
    classes, codes = _encode_classes(statistics, chunks, row_numbers)
    row_weights = _concatenate_weights(roles, chunks)
    if row_weights is None and (all_weights := validate_weights(weights, _count_table_rows(statistics))) is not None:
        row_weights = all_weights[row_numbers - 1]  # An array also has entries for the dropped rows.
    labeled_data, incomplete_data = LabeledData(rows, classes, codes, row_weights), None
    if statistics.rows_filled:
        incomplete_data, labeled_data = labeled_data, _fill_column_means(labeled_data)
    source.notes.extend(statistics.describe_kept_markers())
    findings, identifiers = statistics.build_findings(), None
    findings += suspected_codes.build_findings(None if detected else statistics.find_text_numbers())
    if detected:
        identifiers = detected.identifiers[row_indices].remove_unused_categories()
        row_groups: IndexArray | None = encode_identifiers(identifiers)
        findings.append(detected.build_finding(len(identifiers.categories) + int(identifiers.isna().sum())))
    else:
        row_groups = _encode_row_groups(statistics, groups, chunks, row_numbers)
        if roles.groups is not None:
            identifiers = normalize_identifiers(
                concatenate_categoricals(chunk.texts[roles.groups] for chunk in chunks), source
            )
    time_keys = {name: compute_time_keys(values, source) for name, values in date_columns.items()}
    return Dataset(
        source=source.name,
        label=roles.label,
        preprocessor=preprocessor,
        data=labeled_data,
        row_numbers=row_numbers,
        rows_read=statistics.rows_read,
        groups=row_groups,
        incomplete_data=incomplete_data,
        keeps_incomplete_rows=should_fill,
        findings=tuple(findings),
        read_note=source.read_note,
        group_column=detected.column if detected else roles.groups,
        group_names=frozenset(() if identifiers is None else identifiers.categories),
        label_columns=roles.label_columns,
        weight_column=roles.weights,
        has_stored_weights=roles.weights is not None and roles.weights == source.weight_column,
        time_keys={name: keys[row_indices] for name, keys in time_keys.items() if keys is not None},
        suspected_missing_mask=suspected_codes.build_mask(),
        cases=cases,
    )


def load_test_rows(
    holdout: HoldoutTable, dataset: Dataset, preprocessor: Preprocessor
) -> tuple[LabeledData | None, IndexArray | None, list[Finding]]:
    """Read labeled test rows, with the classes of `dataset` and the columns of `preprocessor`.

    Return the rows outside the training groups (None if there are none), their group codes, and the findings.
    The rows are weighted by the same column as the training rows. An array of weights applies only to those.
    """
    with holdout.open() as source:
        selection_findings = holdout.select_rows(source)
        encoder = ChunkEncoder(source, preprocessor)
        label = source.combine_columns(dataset.label_columns or [dataset.label])
        features = [*encoder.numeric_columns, *encoder.text_columns]
        weight_column = source.weight_column if dataset.has_stored_weights else None
        if dataset.weight_column and (not dataset.has_stored_weights or source.has_column(dataset.weight_column)):
            weight_column = source.find_column(dataset.weight_column)
        roles = ColumnRoles(label, features, list(encoder.text_columns), weight_column, groups=None, excluded={})
        statistics = TableStatistics(source, roles, should_fill=dataset.keeps_incomplete_rows, should_sample=False)
        (chunks, row_indices), identifiers = _filter_chunks(statistics, _read_chunks(source, roles)), None
        if dataset.group_column is not None and source.has_column(dataset.group_column):
            column = source.find_column(dataset.group_column)
            cells = read_auxiliary_columns(source, [column], roles.numeric_columns, statistics.rows_read)[column]
            identifiers = normalize_identifiers(cells, source)[row_indices]
    rows, row_errors = _encode_chunks(source, preprocessor, chunks)
    classes = dataset.data.classes
    class_by_name = {str(value): value for value in classes.tolist()}
    labels = concatenate_categoricals(normalize_labels(chunk.texts[label], source, class_by_name) for chunk in chunks)
    matched = [
        class_by_name.get(name, name if source.is_file else match_label(name, classes)) for name in labels.categories
    ]
    codes = find_class_indices(matched, classes, "the test rows")[labels.codes]
    data = LabeledData(rows, classes, codes, _concatenate_weights(roles, chunks))
    findings = [*selection_findings, *statistics.describe_dropped_rows("test rows")]
    if row_errors:
        causes = ", ".join(sorted(set(map(str, row_errors.values())))[:3])
        if len(row_errors) == len(data):
            raise InputError(f"None of the test rows can be used, because of {causes}.")
        text = f"{len(row_errors):,} of {statistics.rows_read:,} test rows had to be left out, for {causes}."
        findings.append(Finding("rows_dropped", "warning", text))
    is_kept = ~np.isin(np.arange(len(data)), list(row_errors))
    if identifiers is not None and (is_shared := is_kept & identifiers.isin(list(dataset.group_names))).any():
        text = (
            f"{is_shared.sum():,} of {is_kept.sum():,} test rows were left out, because their values in column "
            f"{dataset.group_column!r} ({len(identifiers[is_shared].unique()):,} distinct) also occur in the training "
            "rows, so they do not measure the error on new groups. If the values denote other groups in the test "
            "table, make them unique."
        )
        findings.append(Finding("test_overlap", "warning", text))
        is_kept &= ~is_shared
    if source.read_note:
        findings = [replace(finding, text=f"{finding.text} {source.read_note}") for finding in findings]
    if not is_kept.any():
        return None, None, findings
    test_groups = None if identifiers is None else encode_identifiers(identifiers[is_kept])
    return data if is_kept.all() else data.select_rows(np.flatnonzero(is_kept)), test_groups, findings


def wrap_source_matrix(source: Source, preprocessor: Preprocessor, matrix: FloatArray) -> FeatureMatrix:
    """Wrap an encoded matrix with its column names and the rounding error of each column's stored dtype."""
    rounding_error: FloatArray | float = FLOAT64_ROUNDING_ERROR
    types = [dtype.type for dtype in source.head.dtypes.tolist()]
    if not ROUNDING_ERROR_BY_DTYPE.keys().isdisjoint(types):
        dtypes = dict(zip(source.head.columns.tolist(), types, strict=True))
        column_dtypes = (dtypes.get(name, float) for name in preprocessor.output_names)
        rounding_error = np.array([ROUNDING_ERROR_BY_DTYPE.get(dtype, rounding_error) for dtype in column_dtypes])
    return replace(preprocessor.wrap_matrix(matrix), rounding_error=rounding_error)


def _read_chunks(source: Source, roles: ColumnRoles) -> Iterable[Chunk]:
    with track_progress("Reading", 1) as advance:
        for index, chunk in enumerate(source.read_chunks(roles.numeric_columns, roles.text_columns)):
            yield chunk
            advance(chunk.file_fraction)
            if index == 0 and chunk.file_fraction:
                _require_table_memory(chunk.numbers.size / chunk.file_fraction, source)


def _drain_chunks(chunks: list[Chunk], numeric_columns: list[str]) -> Iterable[Chunk]:
    """Yield `chunks` with only the `numeric_columns`, emptying the list so that no chunk is held twice."""
    while chunks:
        chunk = chunks.pop(0)
        if len(chunk.numeric_columns) > len(numeric_columns):
            indices = pd.Index(chunk.numeric_columns).get_indexer(pd.Index(numeric_columns))
            chunk = replace(chunk, numbers=chunk.numbers[:, indices], numeric_columns=numeric_columns)
        yield chunk


def _filter_chunks(statistics: TableStatistics, all_chunks: Iterable[Chunk]) -> tuple[list[Chunk], IndexArray]:
    """Return the usable rows, and their indices among the rows of `all_chunks`."""
    chunks, is_usable = [], []
    for chunk in all_chunks:
        chunks.append(statistics.filter_chunk(chunk, statistics.roles))
        is_usable.append(np.isin(chunk.row_numbers, chunks[-1].row_numbers))
    statistics.require_rows()
    return [chunk for chunk in chunks if len(chunk)], np.flatnonzero(np.concatenate(is_usable))


def _count_table_rows(statistics: TableStatistics) -> int:
    """Return the length of an array that has an entry for every row, including those that --where skips."""
    selection = statistics.source.selection
    return selection.total_row_count if selection.filters_rows else statistics.rows_read


def _require_table_memory(value_count: float, source: Source) -> None:
    require_memory(2 * value_count, f"Holding {source.name or 'the table'}", "discrim fit streams it.")


def _fill_column_means(data: LabeledData) -> LabeledData:
    """Replace NaN by its column's weighted mean, which reveals nothing of the labels."""
    values = data.rows.read_dense()
    weights = ~np.isnan(values) * data.get_row_weights()[:, None]
    weights /= np.maximum(weights.sum(axis=0), np.finfo(float).tiny)
    filled_values = np.where(np.isnan(values), np.nansum(values * weights, axis=0), values)
    return replace(data, rows=data.rows.with_values(filled_values))


def _encode_chunks(source: Source, preprocessor: Preprocessor, chunks: list[Chunk]) -> tuple[FeatureMatrix, RowErrors]:
    encoder, row_count = ChunkEncoder(source, preprocessor), sum(map(len, chunks))
    if len(chunks) == 1 and not encoder.text_columns:
        matrix, row_errors = encoder.encode(chunks[0])
    else:
        _require_table_memory(row_count * len(preprocessor.output_names), source)
        matrix, row_errors, start = np.empty((row_count, len(preprocessor.output_names))), {}, 0
        for chunk in chunks:
            matrix[start : start + len(chunk)], chunk_errors = encoder.encode(chunk)
            row_errors |= {start + row: error for row, error in chunk_errors.items()}
            start += len(chunk)
    return wrap_source_matrix(source, preprocessor, matrix), row_errors


def _concatenate_weights(roles: ColumnRoles, chunks: list[Chunk]) -> FloatArray | None:
    return np.concatenate([chunk.numbers[:, -1] for chunk in chunks]) if roles.weights else None


def _encode_classes(
    statistics: TableStatistics, chunks: list[Chunk], row_numbers: IndexArray
) -> tuple[Array, IndexArray]:
    source, label = statistics.source, statistics.roles.label
    if source.is_file or statistics.roles.label_columns:
        spellings = concatenate_categoricals(chunk.texts[label] for chunk in chunks)
        label_mapping = statistics.build_label_mapping()
        classes, class_indices = encode_labels([label_mapping[spelling] for spelling in spellings.categories])
        codes = class_indices[spellings.codes]
    else:
        classes, codes = encode_labels(source.table[label].iloc[row_numbers - 1], f"column {label!r}")
        require_discrete(classes)
    if len(classes) < 2:
        message = f"Column {label!r} has only one class, {format_labels(classes)}, and at least two are needed."
        raise InputError(" ".join([message, *(finding.text for finding in statistics.describe_dropped_rows())]))
    return classes, codes


def _encode_row_groups(
    statistics: TableStatistics, groups: Any, chunks: list[Chunk], row_numbers: IndexArray
) -> IndexArray | None:
    if (column := statistics.roles.groups) is not None:
        names = concatenate_categoricals(chunk.texts[column] for chunk in chunks)
        names = map_categories(names, normalize_text) if statistics.source.is_file else names
        return encode_labels(pd.Series(names))[1]
    codes = encode_groups(groups, _count_table_rows(statistics))
    return None if codes is None else np.unique_inverse(codes[row_numbers - 1])[1]
