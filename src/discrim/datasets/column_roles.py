"""Inference of which columns are numeric features, which are categorical, and which are excluded."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from enum import StrEnum
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd

from discrim.core.runtime.arrays import Array, FloatArray
from discrim.core.runtime.errors import InputError
from discrim.core.runtime.findings import format_list
from discrim.io.chunk import format_cell
from discrim.io.numbers import find_numeric_dtypes, is_missing_marker, looks_numeric
from discrim.io.options import as_list
from discrim.io.reader import HEAD_ROWS, format_unnamed_column
from discrim.io.source import Source
from discrim.io.typed_tables import is_binary_or_nested

MIN_INFERENCE_ROWS = 8  # With fewer rows, a measurement can be consecutive integers by chance.
MAX_TYPICAL_CATEGORIES = 20
MAX_SCREENED_ROWS = 16
MAX_QUANTITY_CATEGORIES = 5  # Doses such as 10 mg and 20 mg are valid categories.

ID_NAME = re.compile(r"(?i:(^|[\W_])(id|uuid|guid|identifier)$|^id[\W_])|[a-z](Id|ID)$")
COUNTER_NAME = re.compile(
    r"(?i)(^|[\W_])(index|row|no|nr|num|number|obs|case|subject|patient|participant|sample|record|#)\W*$"
)
INDEX_NAME = re.compile(r"Unnamed: 0|__index_level_\d+__|(?i:row[._ ]?names?)")
DATE_NAME = re.compile(r"(?i)(^|[\W_])(date|timestamp|datetime)($|[\W_])")
MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
DATE = re.compile(
    rf"""(?ix) ( \d{{4}}([-/.])\d\d?\2\d\d? | \d\d?([-/.])\d\d?\3\d\d(\d\d)? | (19|20)\d\d-[01]\d
    | (\d\d?[-.\ ]+)?{MONTH}[-\ ]+(\d\d?,?\ )?\d{{2,4}}
    | \d{{4}}年\d+月\d+日 | \d\d?:\d\d(:[\d.]+)? )
    ([T\ ,]+\d\d?:\d\d.*|\ ?[ap]m)?"""
)
QUANTITY = re.compile(r"([-+]?[$€£¥]?)\s*[-+]?\d[\d.,\s]*?\s*([^\d\s.,][^\d]{0,7}[23]?)?")


class ColumnKind(StrEnum):
    NUMERIC = "numbers"
    CATEGORICAL = "categories"
    IDENTIFIERS = "identifiers"
    ROW_NUMBERS = "row numbers"
    ROW_NAMES = "row names"
    DATES = "dates"
    BINARY_OR_NESTED = "binary or nested data"
    EMPTY = "empty"
    ROW_SELECTOR = "selects the rows"
    WEIGHTS = "the file's weights"


@dataclass(frozen=True, slots=True)
class ColumnRoles:
    """The role of each column, by its name in one source."""

    label: str
    features: list[str]  # In model order.
    categorical: list[str]  # A subset of `features`.
    weights: str | None
    groups: str | None
    excluded: dict[str, str]  # The reason for each automatically excluded column.
    label_columns: tuple[str, ...] = ()  # The columns that `label` combines, if there are several.

    @property
    def numeric_columns(self) -> list[str]:
        """The columns to read as numbers, with the weights last."""
        categorical = set(self.categorical)
        return [*(name for name in self.features if name not in categorical), *filter(None, [self.weights])]

    @property
    def text_columns(self) -> list[str]:
        return [*self.categorical, self.label, *filter(None, [self.groups])]

    def resolve_names(self, source: Source) -> ColumnRoles:
        """Return the same roles with the column names as `source` spells them."""
        label = source.combine_columns(self.label_columns or [self.label])
        features, categorical = (list(map(source.find_column, names)) for names in (self.features, self.categorical))
        weights, groups = (name and source.find_column(name) for name in (self.weights, self.groups))
        return replace(self, label=label, features=features, categorical=categorical, weights=weights, groups=groups)


def assign_roles(
    source: Source, label: Any, features: Any, ignore: Any, weights: Any, groups: Any, fallbacks: Sequence[Source] = ()
) -> ColumnRoles:
    """Infer the roles from the first rows. A column named in `features` is never excluded.

    `label` is a column name or a list of them. The kind of a column that is empty in `source` is inferred from
    the `fallbacks`.
    """
    label_columns = list(dict.fromkeys(map(source.find_column, as_list(label))))
    label = source.combine_columns(label_columns)
    if not len(source.head):
        raise InputError(f"{source.display_name} has column names but no rows.")
    use_stored_weights = weights is None
    weights, groups = (source.find_column(name) if isinstance(name, str) else None for name in (weights, groups))
    requested, ignored = source.find_columns(features), source.find_columns(ignore)
    stored_weights = source.weight_column
    if stored_weights and use_stored_weights and stored_weights not in (*label_columns, groups, *requested, *ignored):
        weights = stored_weights
        source.notes.append(f"weighted the rows by {weights!r}, the file's WEIGHT BY variable (--ignore prevents that)")
    reserved = dict.fromkeys(label_columns, "label") | {weights: "weights", groups: "groups"}
    if conflicts := [name for name in label_columns if name in (weights, groups)]:
        raise InputError(f"Column {conflicts[0]!r} is the label, so it cannot be the {reserved[conflicts[0]]}.")
    if conflicts := [name for name in requested if name in reserved]:
        raise InputError(f"Column {conflicts[0]!r} is the {reserved[conflicts[0]]}, so it cannot be a feature.")
    skipped = {*reserved, *ignored}
    names = [name for name in requested or source.columns if name not in skipped]
    forced_kinds = (
        _find_forced_kinds(source) if requested else _find_forced_kinds(source) | _find_design_columns(source)
    )
    kinds = _infer_kinds(source, [name for name in names if name not in forced_kinds], bool(requested), fallbacks)
    if not requested:
        numeric_names = [name for name, kind in kinds.items() if kind == ColumnKind.NUMERIC]
        counters = [
            *_find_class_counters(source, numeric_names, label),
            *_find_unselected_counters(source, numeric_names),
        ]
        kinds |= dict.fromkeys(counters, ColumnKind.ROW_NUMBERS)
        kinds |= dict.fromkeys(_find_mixed_identifiers([source, *fallbacks], numeric_names), ColumnKind.IDENTIFIERS)
    kinds |= {name: forced_kinds[name] for name in names if name in forced_kinds}
    feature_kinds = (ColumnKind.NUMERIC, ColumnKind.CATEGORICAL)
    excluded = {name: str(kind) for name, kind in kinds.items() if kind not in feature_kinds}
    features = select_features(names, excluded, source)
    categorical = [name for name in features if kinds[name] != ColumnKind.NUMERIC]
    return ColumnRoles(
        label, features, categorical, weights, groups, excluded, tuple(label_columns) if len(label_columns) > 1 else ()
    )


def select_features(names: Sequence[str], excluded: dict[str, str], source: Source) -> list[str]:
    """Return the `names` that are not `excluded`, or raise InputError if none remains."""
    if features := [name for name in names if name not in excluded]:
        source.require_distinct_names(features)
        return features
    details = f" Excluded: {format_exclusions(excluded)}. --features overrides that." if excluded else ""
    raise InputError(f"{source.display_name} has no feature column.{details}")


def format_exclusions(excluded: dict[str, str]) -> str:
    return format_list([f"{name!r} ({reason})" for name, reason in excluded.items()])


def _find_forced_kinds(source: Source) -> dict[str, ColumnKind]:
    """Return the kinds that --categorical and --numeric specify."""
    categorical, numeric = map(source.find_columns, (source.options.categorical, source.options.numeric))
    if conflicts := [name for name in numeric if name in categorical]:
        raise InputError(f"Column {conflicts[0]!r} cannot be in both --categorical and --numeric.")
    return dict.fromkeys(categorical, ColumnKind.CATEGORICAL) | dict.fromkeys(numeric, ColumnKind.NUMERIC)


def _find_design_columns(source: Source) -> dict[str, ColumnKind]:
    """Return the file's weights, the columns that --where makes constant, and those that define the test rows."""
    constants = [item for item in source.selection.conditions if len(item.values) == 1 and not item.is_negated]
    kinds = {item.column: ColumnKind.ROW_SELECTOR for item in [*constants, *source.selection.exclusion]}
    return kinds | ({source.weight_column: ColumnKind.WEIGHTS} if source.weight_column else {})


def _find_unselected_counters(source: Source, names: list[str]) -> list[str]:
    """Return those of the numeric columns `names` that number the rows of the whole table, with gaps after --where."""
    if len(source.head) == len(head := source.unselected_head):
        return []
    first_row = source.number_format.parse_cells(head[names].iloc[:1].to_numpy(object).ravel())[0]
    candidates = [name for name, value in zip(names, first_row, strict=True) if value.is_integer()]
    columns = {name: source.number_format.parse_cells(head[name].to_numpy(object))[0] for name in candidates}
    return [name for name in candidates if _infer_numeric_kind(name, columns[name], False) == ColumnKind.ROW_NUMBERS]


def _find_mixed_identifiers(sources: Sequence[Source], names: list[str]) -> list[str]:
    """Return those of the numeric columns `names` that have an identifier's name, and text in any row."""
    candidates, mixed_columns = list(filter(ID_NAME.search, names)), []
    for source in sources:
        original_names = {source.find_column(name): name for name in candidates if source.has_column(name)}
        for chunk in source.read_chunks([], list(original_names), lenient=True) if original_names else ():
            for name, values in chunk.texts.items():
                if source.number_format.parse_cells(values.categories.to_numpy(object))[1].any():
                    mixed_columns.append(original_names[name])
    return mixed_columns


def _find_class_counters(source: Source, names: list[str], label: str) -> list[str]:
    """Return those of the numeric columns `names` that number the rows within each class."""
    labels = source.head[label].astype("str").factorize()[0]
    order = np.argsort(labels, stable=True)
    is_same_class = np.diff(labels[order]) == 0
    if not names or is_same_class.sum() < max(MIN_INFERENCE_ROWS, len(labels) / 2):
        return []
    # A sample of one class excludes most columns, by a fraction or a repeated value.
    sample = source.head.iloc[np.flatnonzero(labels == np.argmax(np.bincount(labels + 1)) - 1)[:MAX_SCREENED_ROWS]][
        names
    ]
    sample_values = np.sort(source.number_format.parse_frame(sample)[0], axis=0)
    is_candidate = (sample_values == np.floor(sample_values)).all(axis=0)
    is_candidate &= (sample_values[1:] > sample_values[:-1]).all(axis=0)
    head = source.head[list(compress(names, is_candidate))]
    matrix = source.number_format.parse_frame(head)[0]
    counters = []
    for name, values in zip(head.columns, matrix.T, strict=True):
        if not np.isfinite(values).all() or (values != np.floor(values)).any():
            continue
        sorted_values = values[np.lexsort((values, labels))]
        if _is_constant_step(np.diff(sorted_values)[is_same_class]):
            # In shuffled rows, a counter needs a counter's name or the same first value in every class.
            restarts = not is_same_class.all() and np.ptp(sorted_values[np.append(True, ~is_same_class)]) == 0
            if restarts or COUNTER_NAME.search(name) or _is_constant_step(np.diff(values[order])[is_same_class]):
                counters.append(name)
    return counters


def _is_constant_step(steps: FloatArray) -> bool:
    return bool(steps[0] != 0 and (steps == steps[0]).all())


def _infer_kinds(
    source: Source, names: list[str], is_requested: bool, fallbacks: Sequence[Source]
) -> dict[str, ColumnKind]:
    measurements = _find_plain_measurements(source, names)
    head = source.head[[name for name in names if name not in measurements]]
    is_numeric = find_numeric_dtypes(head)
    numeric = dict(zip(head.columns[is_numeric], head.loc[:, is_numeric].to_numpy(np.float64).T, strict=True))
    non_numeric = dict(zip(head.columns[~is_numeric], head.loc[:, ~is_numeric].to_numpy(object).T, strict=True))
    kinds = dict.fromkeys(names, ColumnKind.NUMERIC)
    for name, dtype in zip(head.columns.tolist(), head.dtypes, strict=True):
        if not is_requested and _is_index_name(name):
            kinds[name] = ColumnKind.ROW_NAMES
        elif name in numeric:
            kinds[name] = _infer_numeric_kind(name, numeric[name], is_requested)
        elif dtype.kind in "mM":
            kinds[name] = ColumnKind.CATEGORICAL if is_requested else ColumnKind.DATES
        elif is_binary_or_nested(non_numeric[name]):
            kinds[name] = ColumnKind.CATEGORICAL if is_requested else ColumnKind.BINARY_OR_NESTED
        else:
            is_categorical = isinstance(dtype, pd.CategoricalDtype)
            kinds[name] = _infer_text_kind(source, name, non_numeric[name], is_requested, is_categorical)
    empty_columns = [name for name in names if kinds[name] == ColumnKind.EMPTY]
    for candidate in [source, *fallbacks]:
        original_names = {candidate.find_column(name): name for name in empty_columns if candidate.has_column(name)}
        for name, cells in _read_first_values(candidate, list(original_names)).items():
            kinds[original_names[name]] = _infer_text_kind(candidate, name, cells, is_requested)
        empty_columns = [name for name in empty_columns if kinds[name] == ColumnKind.EMPTY]
    if is_requested and empty_columns:
        raise InputError(f"{source.display_name} has no values in column {empty_columns[0]!r}.")
    return kinds


def _find_plain_measurements(source: Source, names: list[str]) -> set[str]:
    """Return those of `names` that hold only numbers, are no sequence and have no special name.

    This tests all columns at once, so that few need the rules for a single column.
    """
    number_format = source.number_format
    head = source.head[[name for name in names if not _has_special_name(name)]]
    is_object = np.array([isinstance(dtype, np.dtypes.ObjectDType) for dtype in head.dtypes.tolist()], dtype=bool)
    head = head.loc[:, find_numeric_dtypes(head) | (is_object & source.is_delimited)]
    if len(head) < MIN_INFERENCE_ROWS:
        return set()
    head = head.loc[:, ~number_format.parse_frame(head.iloc[:1])[1][0]]  # Skip the columns that start with text.
    values, is_text = number_format.parse_frame(head)
    is_plain = ~(is_text | np.isinf(values) | np.isin(values, number_format.missing_numbers)).any(axis=0)
    first, second, third = np.sort(values, axis=0)[:3]  # NaN sorts last.
    with np.errstate(over="ignore", invalid="ignore"):
        is_irregular = (first == second) | (np.abs((third - second) - (second - first)) > 0)
    return set(head.columns[is_plain & (is_irregular | (values > np.floor(values)).any(axis=0))].tolist())


def _has_special_name(name: str) -> bool:
    return bool(ID_NAME.search(name) or COUNTER_NAME.search(name) or DATE_NAME.search(name) or _is_index_name(name))


def _is_index_name(name: str) -> bool:
    return name == format_unnamed_column(0) or bool(INDEX_NAME.fullmatch(name))


def _read_first_values(source: Source, names: list[str]) -> dict[str, Array]:
    """Return the first non-missing values of the columns `names`, scanning the whole source if necessary."""
    first_values: dict[str, Array] = {}
    for chunk in source.read_chunks([], names, lenient=True) if names else ():
        for name, values in chunk.texts.items():
            missing_markers = list(filter(is_missing_marker, values.categories))
            if name not in first_values and len(cells := values.remove_categories(missing_markers).dropna()):
                first_values[name] = np.asarray(cells[:HEAD_ROWS], dtype=object)
        if len(first_values) == len(names):
            break
    return first_values


def _infer_text_kind(
    source: Source, name: str, column: Array, is_requested: bool, is_categorical: bool = False
) -> ColumnKind:
    if not is_categorical and source.number_format.decimal == ".":
        with suppress(TypeError, ValueError):  # Missing markers or text need the per-cell checks below.
            return _infer_numeric_kind(name, column.astype(np.float64), is_requested)
    stripped = (str(cell).strip() for cell in column[~pd.isna(column)])
    missing_codes = source.number_format.missing_words
    cells = [cell for cell in stripped if not is_missing_marker(cell) and cell not in missing_codes]
    if not cells:
        return ColumnKind.EMPTY
    distinct = set(cells)
    numeric = set() if is_categorical else set(filter(looks_numeric, distinct))
    if 2 * len(numeric) > len(distinct) or 2 * sum(cell in numeric for cell in cells) >= len(cells):
        if not all(map(str.isdecimal, numeric)):
            return (
                ColumnKind.IDENTIFIERS
                if not is_requested and ID_NAME.search(name) and not _are_fractions(source, cells)
                else ColumnKind.NUMERIC
            )
        if not is_requested and _are_serial_codes(name, distinct - numeric):
            return ColumnKind.IDENTIFIERS
        return _infer_numeric_kind(name, np.array([float(cell) for cell in cells if cell in numeric]), is_requested)
    if not is_requested and 2 * sum(bool(DATE.fullmatch(cell)) for cell in distinct) > len(distinct):
        return ColumnKind.DATES
    if not is_requested and ID_NAME.search(name):
        return ColumnKind.IDENTIFIERS
    if not is_categorical:
        _reject_quantities(source, name, cells)
    is_mostly_unique = len(distinct) / len(cells) > (0.5 if len(distinct) > MAX_TYPICAL_CATEGORIES else 0.9)
    if not is_requested and is_mostly_unique and len(cells) >= MIN_INFERENCE_ROWS:
        return ColumnKind.IDENTIFIERS
    return ColumnKind.CATEGORICAL


def _are_fractions(source: Source, cells: list[str]) -> bool:
    """Return whether all `cells` are numbers and some are fractional, as a measurement such as `pipe_id` is."""
    values, is_text = source.number_format.parse_cells(cells)
    return bool(not is_text.any() and (values != np.floor(values)).any())


def _are_serial_codes(name: str, non_numeric_cells: set[str]) -> bool:
    """Distinguish codes such as PC 17599, in a column of mostly digits, from typos in a measurement."""
    codes = [cell for cell in non_numeric_cells if re.fullmatch(r"[A-Z].*\d{3}", cell)]
    return len(codes) > MAX_TYPICAL_CATEGORIES or bool(non_numeric_cells and ID_NAME.search(name))


def _reject_quantities(source: Source, name: str, cells: list[str]) -> None:
    """Raise InputError for numbers with a unit, which would otherwise be inferred as categories or identifiers."""
    distinct = list(dict.fromkeys(cells))
    quantities = [match for match in map(QUANTITY.fullmatch, distinct) if match]
    units = {(match[1].lstrip("+-"), match[2]) for match in quantities} - {("", None)}
    if len(quantities) > max(MAX_QUANTITY_CATEGORIES, len(distinct) / 2) and 0 < len(units) <= 2:
        example = next(match[0] for match in quantities if not looks_numeric(match[0]))
        raise InputError(
            f"{source.display_name} has numbers with a unit in column {name!r}, such as {format_cell(example)}. "
            "Remove the unit, or name the column in --categorical or --ignore."
        )


def _infer_numeric_kind(name: str, column: FloatArray, is_requested: bool) -> ColumnKind:
    values = column[np.isfinite(column)]
    if not len(values):
        return ColumnKind.EMPTY if np.isnan(column).all() else ColumnKind.NUMERIC
    if is_requested or (values != np.floor(values)).any():
        return ColumnKind.NUMERIC
    has_enough_rows = len(values) >= MIN_INFERENCE_ROWS
    is_sequence = has_enough_rows and _is_constant_step(np.diff(np.sort(values)))
    # Evenly spaced integers in shuffled order are a ranking, which is a measurement, unless the name says otherwise.
    if is_sequence and (_is_constant_step(np.diff(values)) or COUNTER_NAME.search(name)):
        return ColumnKind.DATES if DATE_NAME.search(name) else ColumnKind.ROW_NUMBERS
    if ID_NAME.search(name) or (has_enough_rows and COUNTER_NAME.search(name) and (np.diff(values) > 0).all()):
        return ColumnKind.IDENTIFIERS
    if DATE_NAME.search(name) and values.min() > 10_000:  # Serial days, epoch seconds or 20240131.
        return ColumnKind.DATES
    return ColumnKind.NUMERIC
