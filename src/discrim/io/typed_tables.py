"""The reader of in-memory tables, and the base of the readers of files with typed columns."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from discrim.core.runtime.arrays import Array
from discrim.io.chunk import Chunk, parse_chunk
from discrim.io.numbers import NumberFormat
from discrim.io.options import ReadOptions
from discrim.io.reader import HEAD_ROWS, validate_column_names
from discrim.io.spelling import normalize_text
from discrim.preprocessing.encoding import convert_to_pandas

BATCH_CELLS, HEAD_CELLS, MIN_BATCH_ROWS = 2**20, 2**18, 100
MAX_CONSOLIDATED_ROWS = 1000  # Copying a shorter column costs less than handling it as a separate pandas block.
MAX_EXACT_INTEGER = 2**53  # In float64.
MIN_DATE, END_DATE = np.datetime64("0001-01-01"), np.datetime64("10000-01-01")

type Batches = Iterator[tuple[Any, float]]  # Batches of rows, with the fraction of the table that they cover.
type BatchReader = Callable[[list[int], int], Batches]  # Takes the column indices and the rows per batch.


class TypedReader:
    """Reads batches that are DataFrames of all columns. Subclasses override the conversions for other batches."""

    def __init__(self, read_batches: BatchReader, stored_names: list[str], name: str, options: ReadOptions) -> None:
        """`name` is "" for an in-memory table, whose column names and values are not normalized."""
        self.read_batches, self.names_by_index = read_batches, stored_names
        normalized_names = list(map(normalize_text, stored_names)) if name else stored_names
        columns = validate_column_names(normalized_names, name or "The table")
        self.column_indices = {column: index for index, column in enumerate(columns)}
        self.stored_names = dict(zip(columns, stored_names, strict=True))
        self.number_format = NumberFormat.from_options(options)
        self.value_labels = self.build_value_labels()
        self.notes: list[str] = []
        row_count = min(max(HEAD_CELLS // max(len(columns), 1), MIN_BATCH_ROWS), HEAD_ROWS)
        # The copy merges pandas' per-column blocks into one per dtype, which makes every later selection fast.
        self.head = self.read_head(row_count).iloc[:row_count].copy().set_axis(columns, axis=1)

    def read_chunks(self, numeric_columns: Sequence[str], text_columns: Sequence[str]) -> Iterator[Chunk]:
        numeric_indices = [self.column_indices[name] for name in numeric_columns]
        text_indices = {name: self.column_indices[name] for name in text_columns}
        indices = list(dict.fromkeys([*numeric_indices, *text_indices.values()])) or [0]
        for batch, fraction in self.read_batches(indices, max(BATCH_CELLS // len(indices), MIN_BATCH_ROWS)):
            texts = {name: self.convert_to_text(batch, index) for name, index in text_indices.items()}
            frame = self.convert_to_numbers(batch, numeric_indices)
            yield replace(parse_chunk(frame, numeric_columns, texts, self.number_format), file_fraction=fraction)

    def build_value_labels(self) -> dict[str, dict[Any, str]]:
        """Return the text of each labeled code, by stored column name."""
        return {}

    def get_unapplied_labels(self, stored_name: str) -> Mapping[Any, str]:
        """Return the value labels of a column whose text is its codes, because --numeric names it."""
        return {}

    def read_head(self, row_count: int) -> pd.DataFrame:
        """Return at least the first `row_count` rows, with the dtypes from which the column kinds are inferred."""
        indices = list(range(len(self.names_by_index)))
        batch = next(self.read_batches(indices, row_count), None)
        head: pd.DataFrame = pd.DataFrame(columns=indices) if batch is None else batch[0]
        return head

    def convert_to_numbers(self, batch: Any, indices: list[int]) -> pd.DataFrame:
        """Return the columns at `indices` for `parse_chunk`, with a numeric dtype where the stored type has one."""
        frame: pd.DataFrame = batch.iloc[:, indices]
        return frame

    def convert_to_text(self, batch: Any, index: int) -> pd.Categorical:
        values = batch.iloc[:, index]
        try:
            codes, unique_values = values.factorize()
        except TypeError:  # Lists and structs are unhashable.
            codes, unique_values = values.map(str).factorize()
        return build_categorical(codes, map(str, unique_values))


def convert_table_exactly(table: Any) -> pd.DataFrame:
    """Apply `convert_to_pandas`, but keep the integers that a null would round to float64 as objects."""
    if isinstance(table, pd.DataFrame) and len(table) < min(table.shape[1], MAX_CONSOLIDATED_ROWS):
        table = table.copy()
    frame = convert_to_pandas(table)
    if isinstance(table, pd.DataFrame) or not hasattr(table, "to_pandas") or not hasattr(table, "__arrow_c_stream__"):
        return frame
    arrow_table = pa.table(table)
    for name, column in zip(arrow_table.column_names, arrow_table.columns, strict=True):
        is_widened = pa.types.is_integer(column.type) and column.null_count and list(frame.columns).count(name) == 1
        if is_widened and frame[name].abs().max() >= MAX_EXACT_INTEGER:
            frame[name] = pd.Series(column.to_pylist(), frame.index, dtype=object)
    return frame


def build_categorical(codes: Array, strings: Iterable[str | None]) -> pd.Categorical:
    """Return `strings[codes]`. Equal strings share a category, and code -1, None and "" are missing."""
    merged_codes, categories = pd.Series([string or None for string in strings], dtype="str").factorize()
    return pd.Categorical.from_codes(np.append(merged_codes, -1)[codes], categories)


def format_number(value: Any) -> str:
    """Return the shortest text that identifies `value` in its own precision, without a trailing ".0"."""
    return str(value).removesuffix(".0")


def format_datetime(value: np.datetime64) -> str:
    """Return a date or timestamp as ISO 8601 text with a space before the time, for any year."""
    item = value.item()  # An integer if `datetime` cannot represent it.
    return str(value).replace("T", " ") if isinstance(item, int) else str(item)


def mask_out_of_range_dates(values: Array) -> Array:
    """Return datetime64 `values` with NaT for those that `datetime` cannot represent."""
    if values.dtype == "M8[ns]":  # Its whole range is representable.
        return values
    is_in_range = (values >= MIN_DATE) & (values < END_DATE)
    return np.where(is_in_range, values, np.array("NaT", values.dtype)).astype("M8[us]")


def decode_utf8(value: bytes) -> str | None:
    """Return `value` as text, or None if it is binary data."""
    try:
        return None if b"\0" in value.rstrip(b"\0") else value.decode()
    except UnicodeDecodeError:
        return None


def is_binary_or_nested(cells: Array) -> bool:
    """Return whether an object column holds lists, structs or bytes that are not text."""
    if pd.api.types.infer_dtype(cells) == "string":
        return False
    return any(
        isinstance(cell, list | dict | np.ndarray) or (isinstance(cell, bytes) and decode_utf8(cell) is None)
        for cell in cells
    )
