"""Row conditions, per-column missing-value codes and combined columns, applied to the chunks of any reader."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from discrim.core.runtime.arrays import BoolArray
from discrim.core.runtime.row_errors import RowErrorKind
from discrim.io.chunk import Chunk, parse_chunk
from discrim.io.numbers import NumberFormat, looks_numeric
from discrim.io.options import Condition, ReadOptions, parse_conditions
from discrim.io.reader import Reader
from discrim.io.spelling import COMBINATION_SEPARATOR, compute_label_key, is_case_sensitive, normalize_text
from discrim.io.typed_tables import TypedReader

MIN_SELECTED_HEAD_ROWS = 20  # With fewer matches among the first rows, column kinds are inferred from all of them.

type ChunkReader = Callable[[list[str], list[str]], Iterator[Chunk]]  # Takes the numeric and the text columns.


class Selection:
    """The view of a table that the options define. Its rows keep the row numbers of the whole table."""

    def __init__(self, reader: Reader, options: ReadOptions, find_column: Callable[[str], str]) -> None:
        self._reader, self._label_mode, self._find_column = reader, options.labels, find_column
        self.conditions = self.resolve_conditions(parse_conditions(options.where, "--where"))
        self.exclusion: list[Condition] = []  # A row that satisfies all of these is skipped.
        self.column_formats: dict[str, NumberFormat] = {}  # Each has only its column's missing-value codes.
        self.combinations: dict[str, list[str]] = {}  # The source columns of each combined column.
        self.total_row_count = 0  # The rows of the latest pass, selected or not.
        for name, codes in options.column_missing_markers:
            self.add_missing_codes(find_column(name), codes)

    @property
    def filters_rows(self) -> bool:
        return bool(self.conditions or self.exclusion)

    def resolve_conditions(self, conditions: Iterable[Condition]) -> list[Condition]:
        """Return `conditions` with the column names as the table spells them."""
        return [replace(condition, column=self._find_column(condition.column)) for condition in conditions]

    def add_missing_codes(self, column: str, codes: Iterable[str]) -> None:
        known_codes = self.column_formats[column].missing_words if column in self.column_formats else ()
        words = {*known_codes, *codes}
        keys = set(map(self._compute_key, words))
        words |= self._find_labeled_codes(self._get_value_labels(column) | self._get_unapplied_labels(column), keys)
        self.column_formats[column] = replace(self._reader.number_format, missing_words=frozenset(words))

    def add_combination(self, columns: Sequence[str]) -> str:
        """Define a text column that joins the values of `columns`, and return its name."""
        if len(columns) > 1:
            self.combinations[COMBINATION_SEPARATOR.join(columns)] = list(columns)
        return COMBINATION_SEPARATOR.join(columns)

    def build_head(self) -> pd.DataFrame:
        """Return the reader's first rows as this selection changes them."""
        head = self._reader.head
        texts = {
            name: pd.Categorical(head[name].astype("str"))
            for name in [*self._condition_columns, *self.column_formats, *self._expand_columns(self.combinations)]
        }
        if self.column_formats or self.combinations:
            masks = {name: self._find_missing_codes(name, texts[name]) for name in self.column_formats}
            head = head.assign(**{name: head[name].mask(mask) for name, mask in masks.items()})
            head = head.assign(**{name: self._build_text_column(name, texts) for name in self.combinations})
        if self.filters_rows and (is_selected := self._match_rows(texts, len(head))).sum() >= MIN_SELECTED_HEAD_ROWS:
            head = head.loc[is_selected]
        return head

    def read_chunks(self, read: ChunkReader, numeric_columns: list[str], text_columns: list[str]) -> Iterator[Chunk]:
        """Yield the selected rows of the chunks that `read` returns."""
        if not (self.filters_rows or self.column_formats or self.combinations):
            yield from read(numeric_columns, text_columns)
            return
        # A reader would report a code such as "unknown" as an error, so such a column is parsed here.
        deferred_columns = [
            name
            for name in numeric_columns
            if name in self.column_formats and not self._has_typed_numbers(name)
            if not all(map(looks_numeric, self.column_formats[name].missing_words))
        ]
        source_text_columns = [*self._condition_columns, *deferred_columns, *self._expand_columns(text_columns)]
        source_numeric_columns = [name for name in numeric_columns if name not in deferred_columns]
        self.total_row_count, file_fraction = 0, 0.0
        for source_chunk in read(source_numeric_columns, list(dict.fromkeys(source_text_columns))):
            self.total_row_count += len(source_chunk)
            file_fraction += source_chunk.file_fraction
            if len(chunk := self._filter_rows(source_chunk)):
                chunk = self._mask_numbers(self._parse_deferred_columns(chunk, deferred_columns, numeric_columns))
                texts = {name: self._build_text_column(name, chunk.texts) for name in text_columns}
                unmasked_texts = {name: chunk.texts[name] for name in text_columns if name in self.column_formats}
                yield replace(chunk, texts=texts, unmasked_texts=unmasked_texts, file_fraction=file_fraction)
                file_fraction = 0.0

    def match_values(self, column: str, cells: pd.Categorical, values: Iterable[str]) -> BoolArray:
        """Return the mask of the `cells` that equal one of `values`, ignoring spelling. "" matches an empty cell."""
        keys = set(map(self._compute_key, values))
        labels = self._get_value_labels(column)
        keys |= {self._compute_key(label) for code, label in labels.items() if self._compute_key(code) in keys}
        keys |= set(map(self._compute_key, self._find_labeled_codes(self._get_unapplied_labels(column), keys)))
        is_match = [self._compute_key(text) in keys for text in [*cells.categories, ""]]
        return np.asarray(np.array(is_match)[cells.codes])

    @property
    def _condition_columns(self) -> list[str]:
        return [condition.column for condition in [*self.conditions, *self.exclusion]]

    def _get_value_labels(self, column: str) -> dict[str, str]:
        """Return the label of each code, by the code's text."""
        reader = self._reader
        labels = reader.value_labels.get(reader.stored_names[column], {}) if isinstance(reader, TypedReader) else {}
        return {str(code): label for code, label in labels.items()}

    def _get_unapplied_labels(self, column: str) -> dict[str, str]:
        reader = self._reader
        labels = reader.get_unapplied_labels(reader.stored_names[column]) if isinstance(reader, TypedReader) else {}
        return {str(code): label for code, label in labels.items()}

    def _find_labeled_codes(self, labels: Mapping[str, str], keys: set[str]) -> set[str]:
        """Return the codes whose label has one of `keys`. A number in `keys` denotes a code, not a label."""
        return {code for code, label in labels.items() if self._compute_key(label) in keys and not looks_numeric(label)}

    def _has_typed_numbers(self, column: str) -> bool:
        return self._reader.head[column].dtype.kind in "fiub" or bool(self._get_value_labels(column))

    def _expand_columns(self, names: Iterable[str]) -> list[str]:
        return [*self.combinations.get(name, [name]) for name in names]

    def _compute_key(self, text: str) -> str:
        key = compute_label_key(text, keep_case=False)
        if self._label_mode == "exact" or (self._label_mode is None and is_case_sensitive(key)):
            key = compute_label_key(text, keep_case=True)
        return key.replace(",", ".") if self._reader.number_format.decimal == "," and looks_numeric(key) else key

    def _match_rows(self, texts: Mapping[str, pd.Categorical], row_count: int) -> BoolArray:
        def match_all(conditions: list[Condition]) -> BoolArray:
            is_match = np.ones(row_count, dtype=bool)
            for item in conditions:
                is_match &= self.match_values(item.column, texts[item.column], item.values) != item.is_negated
            return is_match

        return match_all(self.conditions) & ~(match_all(self.exclusion) & bool(self.exclusion))

    def _filter_rows(self, chunk: Chunk) -> Chunk:
        """Keep malformed rows too, since their cells may be in the wrong columns and so cannot be tested."""
        is_selected = self._match_rows(chunk.texts, len(chunk))
        malformed_kinds = (RowErrorKind.FIELD_COUNT, RowErrorKind.TRUNCATED)
        is_selected[[index for index, error in chunk.row_errors.items() if error.kind in malformed_kinds]] = True
        return chunk.select_rows(np.flatnonzero(is_selected))

    def _parse_deferred_columns(self, chunk: Chunk, names: list[str], numeric_columns: list[str]) -> Chunk:
        if not names:
            return chunk
        frame = pd.DataFrame({name: self._build_text_column(name, chunk.texts) for name in names})
        parsed = parse_chunk(frame, names, {}, self._reader.number_format)
        order = pd.Index([*chunk.numeric_columns, *names]).get_indexer(pd.Index(numeric_columns))
        return replace(
            chunk,
            numbers=np.hstack([chunk.numbers, parsed.numbers])[:, order],
            numeric_columns=numeric_columns,
            row_errors=parsed.row_errors | chunk.row_errors,
        )

    def _mask_numbers(self, chunk: Chunk) -> Chunk:
        indices = {name: index for index, name in enumerate(chunk.numeric_columns) if name in self.column_formats}
        numbers = chunk.numbers.copy() if indices else chunk.numbers
        for name, index in indices.items():
            numbers[np.isin(numbers[:, index], self.column_formats[name].missing_numbers), index] = np.nan
        return replace(chunk, numbers=numbers)

    def _find_missing_codes(self, column: str, cells: pd.Categorical) -> BoolArray:
        return self.match_values(column, cells, self.column_formats[column].missing_words)

    def _build_text_column(self, name: str, texts: Mapping[str, pd.Categorical]) -> pd.Categorical:
        if name in self.combinations:
            return self._combine_columns([self._build_text_column(part, texts) for part in self.combinations[name]])
        cells = texts[name]
        if name in self.column_formats:
            codes = np.where(self._find_missing_codes(name, cells), -1, cells.codes)
            return pd.Categorical.from_codes(codes, cells.categories).remove_unused_categories()
        return cells.remove_unused_categories() if self.filters_rows else cells

    def _combine_columns(self, parts: list[pd.Categorical]) -> pd.Categorical:
        """Join the values of each row. The result is missing if any of them is."""
        part_names = [[*map(self._format_part, part.categories), None] for part in parts]
        distinct_rows, row_indices = np.unique(np.array([part.codes for part in parts]).T, axis=0, return_inverse=True)
        rows = ([names[code] for names, code in zip(part_names, row, strict=True)] for row in distinct_rows.tolist())
        joined = [None if None in row else COMBINATION_SEPARATOR.join(map(str, row)) for row in rows]
        codes, categories = pd.Series(joined, dtype="str").factorize()
        return pd.Categorical.from_codes(codes[row_indices.ravel()], categories)

    def _format_part(self, text: str) -> str | None:
        """Quote a value that contains the separator, so that distinct combinations have distinct names."""
        key, missing_words = compute_label_key(text, keep_case=True), self._reader.number_format.missing_words
        if not key or key in missing_words or normalize_text(text) in missing_words:
            return None
        return repr(key) if COMBINATION_SEPARATOR in f" {key} " else key
