"""The reader of CSV and other delimited text, which parses blocks of rows on a thread pool."""

import codecs
import csv
import io
import os
import re
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from functools import cached_property, partial
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv

from discrim.core.runtime.arrays import BoolArray
from discrim.core.runtime.errors import InputError
from discrim.core.runtime.row_errors import RowError, RowErrorKind, RowErrors
from discrim.io.chunk import Chunk, build_chunk, format_cell, parse_chunk
from discrim.io.layout import Cells, detect_layout, detect_separator, is_blank, split_rows
from discrim.io.numbers import convert_boolean_to_digit, detect_number_format, is_boolean_column
from discrim.io.options import SEPARATOR_NAMES, ReadOptions
from discrim.io.reader import HEAD_ROWS, validate_column_count, validate_column_names
from discrim.io.streams import MAX_ROW_BYTES, detect_encoding, read_blocks
from discrim.io.total_row import TRAILING_ROWS, has_total_keyword

MIN_BLOCK_BYTES, BLOCK_BYTES_PER_COLUMN, MAX_BLOCK_BYTES = 2**23, 2**11, 2**25
MIN_ARROW_BLOCK_BYTES, ARROW_BYTES_PER_COLUMN = 2**19, 2**10
HEAD_BLOCK_BYTES, MIN_HEAD_LINES, MAX_HEAD_BYTES = 2**19, 100, 2**23
MIN_WIDE_COLUMNS = 200
MAX_THREADS = 8  # Every thread holds a block and its parsed copies in memory.
NATIVE_MISSING_MARKERS = ["NA", "NaN", "nan"]  # Passed to the parsers. Other markers need NumberFormat.parse_cells.
SEPARATOR_DIRECTIVE_PATTERN = re.compile(r'"?sep=([^\w\r\n])"?[,;\t]*(?:\r\n?|\n)', re.IGNORECASE)


class DelimitedReader:
    """Detects the dialect and the layout from the first rows, and then parses the file block by block."""

    def __init__(self, path: Path, name: str, options: ReadOptions) -> None:
        self.path, self.name = path, name
        self.encoding = options.encoding or detect_encoding(path, name)
        text = _read_head_text(path, self.encoding)
        if "\0" in text.partition("\n")[0]:
            raise InputError(f"{name} has NUL bytes in line 1. If it is text, name its encoding: --encoding utf-16-le.")
        offset = int(text.startswith("\ufeff"))
        directive = SEPARATOR_DIRECTIVE_PATTERN.match(text, offset)
        offset = directive.end() if directive else offset
        self.separator: str = options.separator or (directive and directive[1]) or detect_separator(text[offset:])
        records = list(islice(split_rows(text[offset:], self.separator), HEAD_ROWS))
        rows, row_ends = [cells for cells, _ in records], [offset + end for _, end in records]
        validate_column_count(max(map(len, rows), default=0), name)
        header_index = _find_header_index(options.header, text, row_ends)
        names, data_start, layout_notes = detect_layout(rows, header_index, name, options.requires_known_units)
        self.data_offset = len(text[: [offset, *row_ends][data_start]].encode())  # In UTF-8 bytes.
        self.field_count = len(names)
        self.head, self.field_indices = _build_head(rows[data_start:], names, name)
        self.min_field_count = max(self.field_indices.values(), default=0) + 1
        self.number_format = detect_number_format(self.head, self.separator, options)
        self.notes = [*self._describe_dialect(options, has_directive=bool(directive)), *layout_notes]

    def read_chunks(self, numeric_columns: Sequence[str], text_columns: Sequence[str]) -> Iterator[Chunk]:
        block_bytes = min(max(MIN_BLOCK_BYTES, self.field_count * BLOCK_BYTES_PER_COLUMN), MAX_BLOCK_BYTES)
        thread_count = min(os.process_cpu_count() or 1, MAX_THREADS)
        parse_block = partial(self._parse_block, numeric_columns=numeric_columns, text_columns=text_columns)
        blocks = read_blocks(self.path, self.encoding, block_bytes, self.data_offset)
        with closing(blocks), ThreadPoolExecutor(thread_count) as pool:
            jobs = ((block, fraction, pool.submit(parse_block, block)) for block, fraction in blocks)
            pending_jobs = deque(islice(jobs, thread_count))
            unparsed_bytes, file_fraction = b"", 0.0
            while pending_jobs:
                pending_jobs.extend(islice(jobs, 1))
                block, block_fraction, future = pending_jobs.popleft()
                file_fraction += block_fraction
                # If the previous block ended inside quotes, this one starts inside a cell: parse both together.
                chunk = parse_block(block := unparsed_bytes + block) if unparsed_bytes else future.result()
                if chunk is not None:
                    yield replace(chunk, file_fraction=file_fraction)
                    unparsed_bytes, file_fraction = b"", 0.0
                elif not pending_jobs or len(unparsed_bytes := block) > MAX_ROW_BYTES:
                    raise InputError(f"{self.name} has a quote that is never closed. The file may be truncated.")

    @cached_property
    def _boolean_columns(self) -> set[str]:
        """The columns that hold only true and false, which a model may have been fitted on as 1 and 0."""
        columns = zip(self.field_indices, self.head.to_numpy().T, strict=True)
        return {name for name, cells in columns if is_boolean_column(cells)}

    def _describe_dialect(self, options: ReadOptions, has_directive: bool) -> Iterator[str]:
        if options.encoding is None and (encoding := codecs.lookup(self.encoding).name) != "utf-8":
            advice = " (use --encoding if letters look wrong)" if encoding == "cp1252" else ""
            yield f"read the text as {encoding}{advice}"
        is_default_separator = self.separator == ("\t" if ".tsv" in self.name.lower() else ",")
        if options.sep is None and not is_default_separator and not has_directive and self.field_count > 1:
            separator_name = next(name for name, separator in SEPARATOR_NAMES.items() if separator == self.separator)
            yield f"split fields at each {separator_name}"
        if self.number_format.note:
            yield self.number_format.note

    def _parse_block(self, block: bytes, numeric_columns: Sequence[str], text_columns: Sequence[str]) -> Chunk | None:
        """Return the rows of `block`, or None if it ends inside quotes. pandas parses what Arrow cannot."""
        if (chunk := self._parse_fast(block, numeric_columns, text_columns)) is not None:
            return chunk
        block = block.replace(b"\0", b"")
        if b"\r" in block and block.count(b"\r") != block.count(b"\r\n"):
            block = block.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        field_count_errors: RowErrors = {}
        try:
            frame = self._read_frame(block, numeric_columns, text_columns)
            may_be_ragged = self._may_have_short_rows(frame, block)
        except pd.errors.ParserError as error:
            if "EOF inside string" in str(error) or _ends_inside_quotes(block, self.separator):
                return None
            may_be_ragged = True
        if may_be_ragged:
            block, field_count_errors = self._normalize_field_counts(block)
            frame = self._read_frame(block, numeric_columns, text_columns)
        frame = self._drop_blank_rows(frame, block, exempt_rows=list(field_count_errors))
        errors = {frame.index.get_loc(row_number): error for row_number, error in field_count_errors.items()}
        indices = self.field_indices
        texts = {n: pd.Categorical.from_codes(*pd.factorize(frame[indices[n]].to_numpy())) for n in text_columns}
        numeric_frame = frame.take([indices[name] for name in numeric_columns], axis=1)
        for name in self._boolean_columns.intersection(numeric_columns):
            numeric_frame[indices[name]] = numeric_frame[indices[name]].map(convert_boolean_to_digit)
        chunk = parse_chunk(numeric_frame, numeric_columns, texts, self.number_format)
        if not block.endswith((b"\n", b"\r")) and (truncation_error := self._detect_truncated_label(chunk)):
            errors[len(chunk) - 1] = truncation_error
        text_indices = [j for j, dtype in enumerate(frame.dtypes) if dtype.kind == "O"]
        trailing_rows = frame.iloc[-TRAILING_ROWS:, text_indices].to_numpy().tolist()
        return replace(chunk, row_errors=chunk.row_errors | errors, trailing_text_rows=trailing_rows)

    def _parse_fast(self, block: bytes, numeric_columns: Sequence[str], text_columns: Sequence[str]) -> Chunk | None:
        """Parse a well-formed `block` with Arrow, which is faster than pandas. Return None for any other block."""
        has_overlap = not set(numeric_columns).isdisjoint(text_columns)
        if not numeric_columns or has_overlap or self.separator == " " or not block.endswith(b"\n"):
            return None
        fields = list(map(str, range(self.field_count)))
        numeric_fields = [fields[self.field_indices[name]] for name in numeric_columns]
        types = dict.fromkeys(fields, pa.string()) | dict.fromkeys(numeric_fields, pa.float64())
        block_size = max(MIN_ARROW_BLOCK_BYTES, self.field_count * ARROW_BYTES_PER_COLUMN)
        null_values, decimal = ["", *NATIVE_MISSING_MARKERS], self.number_format.decimal
        try:
            table = arrow_csv.read_csv(
                pa.py_buffer(block),
                arrow_csv.ReadOptions(use_threads=False, block_size=block_size, column_names=fields),
                arrow_csv.ParseOptions(delimiter=self.separator),
                arrow_csv.ConvertOptions(column_types=types, null_values=null_values, decimal_point=decimal),
            )
        except pa.ArrowInvalid:
            return None
        may_have_blank_rows = all(table[field].null_count for field in numeric_fields)
        if not len(table) or may_have_blank_rows:
            return None
        strings = {field: table[field].combine_chunks() for field in fields if types[field] == pa.string()}
        if any(map(_may_differ_from_pandas, strings.values())):
            return None
        matrix = table.select(numeric_fields).to_tensor(null_to_nan=True, row_major=False).to_numpy()
        texts = {name: _convert_to_categorical(strings[fields[self.field_indices[name]]]) for name in text_columns}
        trailing_columns = [column[-TRAILING_ROWS:].to_pylist() for column in strings.values()]
        trailing_rows = list(zip(*trailing_columns, strict=True)) or [()] * min(len(table), TRAILING_ROWS)
        chunk = build_chunk(matrix, numeric_columns, texts, self.number_format)
        return replace(chunk, trailing_text_rows=trailing_rows)

    def _read_frame(self, block: bytes, numeric_columns: Sequence[str], text_columns: Sequence[str]) -> pd.DataFrame:
        """Read all columns with pandas, which does not report extra fields if given `usecols`."""
        na_values: list[str] | dict[int, list[str]] = [""]
        # Per-column na_values are slow in a wide table, so pass them there only if the block contains a marker.
        if self.field_count < MIN_WIDE_COLUMNS or _has_missing_marker(block):
            na_values = {j: [""] for j in range(self.field_count)}
            for name in set(numeric_columns) - set(text_columns):
                na_values[self.field_indices[name]] += NATIVE_MISSING_MARKERS
        # A first row of empty cells fixes the field count, so that pandas cannot use extra fields as an index.
        dummy_row = self.separator.join(['""'] * self.field_count) + "\n"
        return pd.read_csv(
            io.BytesIO(dummy_row.encode() + block),
            sep=self.separator,
            decimal=self.number_format.decimal,
            header=None,
            dtype={self.field_indices[name]: object for name in text_columns},  # "category" converts 001 to 1.
            keep_default_na=False,
            na_values=na_values,
            skipinitialspace=b" " in block,  # This option costs a fifth of the parse time.
            low_memory=False,
        ).iloc[1:]

    def _drop_blank_rows(self, frame: pd.DataFrame, block: bytes, exempt_rows: list[int]) -> pd.DataFrame:
        """Drop the rows of empty cells from `frame`, the parsed `block`. A row of missing-value markers is data."""
        blank_mask = _find_blank_rows(frame, ~frame.index.isin(exempt_rows))
        if blank_mask.any() and _has_missing_marker(block):
            blank_mask = _find_blank_rows(self._read_frame(block, [], []), blank_mask)  # The markers stay text.
        if (blank_mask[:-1] & ~blank_mask[1:]).any():
            self.notes.append("skipped rows of empty cells")
        return frame[~blank_mask] if blank_mask.any() else frame

    def _may_have_short_rows(self, frame: pd.DataFrame, block: bytes) -> bool:
        """pandas silently pads a short row, which leaves a missing value in the last column."""
        if not frame[self.min_field_count - 1].isna().any():
            return False
        if self.separator == " ":
            return True
        unquoted_bytes = b"".join(block.split(b'"')[::2])
        return unquoted_bytes.count(self.separator.encode()) != len(frame) * (self.field_count - 1)

    def _normalize_field_counts(self, block: bytes) -> tuple[bytes, RowErrors]:
        """Rewrite `block` with `field_count` fields per row. The errors are keyed by 1-based row number."""
        output, errors = io.StringIO(), {}
        writer = csv.writer(output, delimiter=self.separator, quoting=csv.QUOTE_ALL)
        rows = (cells for cells, _ in split_rows(block.decode(), self.separator) if not is_blank(cells))
        for row_number, cells in enumerate(rows, 1):
            if len(cells) < self.min_field_count or not is_blank(cells[self.field_count :]):
                actual, expected = f"{len(cells)} {'field' if len(cells) == 1 else 'fields'}", str(self.min_field_count)
                errors[row_number] = RowError(RowErrorKind.FIELD_COUNT, value=actual, expected=expected)
            writer.writerow(_resize_row(cells, self.field_count))
        return output.getvalue().encode(), errors

    def _detect_truncated_label(self, chunk: Chunk) -> RowError | None:
        """Detect a file that ends inside its last label, which would otherwise become a new class."""
        name = next(reversed(self.field_indices))
        if name not in chunk.texts or len(chunk) < 2 or pd.isna(last_label := chunk.texts[name][-1]):
            return None
        label_counts = Counter(map(str.strip, chunk.texts[name][:-1].dropna()))
        if last_label in label_counts or last_label.isdigit() or last_label in self.head[name].iloc[:-1].tolist():
            return None
        for label, count in label_counts.items():
            if count > 1 and label.startswith(last_label):
                return RowError(RowErrorKind.TRUNCATED, name, format_cell(last_label), format_cell(label))
        return None


def _read_head_text(path: Path, encoding: str) -> str:
    head, newline_count, return_count = bytearray(), 0, 0
    with closing(read_blocks(path, encoding, HEAD_BLOCK_BYTES)) as blocks:
        for block, _ in blocks:
            head += block
            newline_count, return_count = newline_count + block.count(b"\n"), return_count + block.count(b"\r")
            line_count = max(newline_count, return_count)
            if line_count >= MIN_HEAD_LINES or (len(head) >= MAX_HEAD_BYTES and line_count > 2):
                break
    return head.decode()


def _find_header_index(line_number: int | None, text: str, row_ends: list[int]) -> int | None:
    """Convert the 1-based `line_number` to a row index, or 0 (no header) to -1. A row may span several lines."""
    if not line_number:
        return None if line_number is None else -1
    line_offset = sum(map(len, islice(io.StringIO(text, newline=""), line_number - 1)))
    return int(np.searchsorted(row_ends, line_offset, side="right"))


def _build_head(rows: list[Cells], names: Cells, source_name: str) -> tuple[pd.DataFrame, dict[str, int]]:
    """Return the first data rows, and the field index of every column. Unnamed, empty fields are not columns."""
    rows = [_resize_row(cells, len(names)) for cells in rows if not is_blank(cells)]
    total_indices = [i for i in range(max(len(rows) - TRAILING_ROWS, 2), len(rows)) if has_total_keyword(rows[i])]
    rows = rows[: max(total_indices, default=len(rows))]
    cells = np.array(rows, dtype=object).reshape(len(rows), len(names))
    columns = validate_column_names(names, source_name)
    indices = {name: j for j, name in enumerate(columns) if names[j] or any(map(str.strip, cells[:, j]))}
    cells = cells if len(indices) == len(names) else cells[:, list(indices.values())]
    return pd.DataFrame(cells, columns=list(indices), dtype=object, copy=False), indices


def _resize_row(cells: Cells, field_count: int) -> Cells:
    return cells if len(cells) == field_count else cells[:field_count] + [""] * (field_count - len(cells))


def _ends_inside_quotes(block: bytes, separator: str) -> bool:
    last_row, _ = deque(split_rows(block.decode() + "\nsentinel", separator), maxlen=1).pop()
    return last_row != ["sentinel"]


def _has_missing_marker(block: bytes) -> bool:
    return any(marker.encode() in block for marker in NATIVE_MISSING_MARKERS)


def _find_blank_rows(frame: pd.DataFrame, candidate_mask: BoolArray) -> BoolArray:
    blank_mask = candidate_mask.copy()
    for _, column in frame.items():
        if column.dtype.kind == "f":
            blank_mask &= column.isna().to_numpy()
        else:
            blank_mask[blank_mask] = column[blank_mask].astype("str").fillna("").str.strip().eq("").to_numpy()
        if not blank_mask.any():
            break
    return blank_mask


def _may_differ_from_pandas(column: pa.StringArray) -> bool:
    """Detect text that Arrow and pandas parse differently. In a numeric column, Arrow raises an error instead.

    A line break implies quotes, which the block may have left open. A leading space hides an opening quote from Arrow.
    """
    text = column.buffers()[2].to_pybytes()
    return any(byte in text for byte in b"\0\r\n") or (b" " in text and pc.any(pc.starts_with(column, " ")).as_py())


def _convert_to_categorical(column: pa.StringArray) -> pd.Categorical:
    encoded = column.dictionary_encode()
    categories = pd.Index(encoded.dictionary.to_pylist(), dtype=object)
    values = pd.Categorical.from_codes(encoded.indices.to_numpy(), categories, validate=False)
    return values.remove_categories("") if "" in categories else values
