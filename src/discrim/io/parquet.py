"""The reader of Parquet files and partitioned Parquet directories, which converts each column from its Arrow type."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import Any
lazy import json
lazy from urllib.parse import unquote

import numpy as np
import pandas as pd
import pyarrow as pa
lazy import pyarrow.parquet as pq

from discrim.core.runtime.errors import InputError
from discrim.io.options import ReadOptions
from discrim.io.typed_tables import (
    Batches,
    TypedReader,
    build_categorical,
    decode_utf8,
    format_datetime,
    format_number,
    mask_out_of_range_dates,
)

PARQUET_MAGIC = b"PAR1"
PARQUET_SUFFIXES = (".parquet", ".parq", ".pq")
NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"
TRANSACTION_LOGS = ("_delta_log", ".hoodie", "metadata/*.metadata.json")  # Delta Lake, Hudi and Iceberg.
PARTITION_DECIMAL_PATTERN = re.compile(r"-?(0|[1-9][0-9]{0,14})\.[0-9]{1,20}")

type ColumnKey = tuple[str, int]  # A stored name, and the number of earlier columns with that name.


@dataclass(frozen=True, slots=True)
class ParquetPart:
    path: Path
    names: list[str]
    row_count: int
    partition_values: dict[str, Any]  # From the name=value directories above the file.

    @classmethod
    def from_path(cls, path: Path, partition_values: dict[str, Any]) -> ParquetPart:
        with path.open("rb") as file:
            parquet_file = pq.ParquetFile(file)
            return cls(path, parquet_file.schema_arrow.names, parquet_file.metadata.num_rows, partition_values)

    def read_batches(self, keys: list[ColumnKey], batch_rows: int) -> Iterator[list[Any]]:
        """Yield an Arrow array for each of `keys`. A column that the file lacks is a partition value, or null."""
        requested_names = {name for name, _ in keys}
        names = [name for name in dict.fromkeys(self.names) if name in requested_names] or self.names[:1]
        with self.path.open("rb") as file:
            # Spark's INT96 timestamps, such as 9999-12-31, overflow in nanoseconds.
            parquet_file = pq.ParquetFile(file, buffer_size=2**16, pre_buffer=False, coerce_int96_timestamp_unit="us")
            for batch in parquet_file.iter_batches(batch_rows, columns=names):
                arrays = dict(zip(_build_column_keys(batch.schema.names), batch.columns, strict=True))
                yield [
                    arrays[key] if key in arrays else pa.repeat(self.partition_values.get(key[0]), len(batch))
                    for key in keys
                ]


class ParquetReader(TypedReader):
    """Reads batches that map column indices to Arrow arrays."""

    def __init__(self, parts: list[ParquetPart], name: str, options: ReadOptions) -> None:
        stored_keys = [*_build_column_keys(part.names) for part in parts]
        self.keys = list(dict.fromkeys([*stored_keys, *((key, 0) for part in parts for key in part.partition_values)]))
        self.parts, self.row_count = parts, sum(part.row_count for part in parts)
        super().__init__(self._read_batches, [stored_name for stored_name, _ in self.keys], name, options)

    def read_head(self, row_count: int) -> pd.DataFrame:
        indices, frames = list(range(len(self.keys))), []
        for batch, _ in self._read_batches(indices, row_count):
            frames.append(pd.DataFrame({index: _convert_to_head(array) for index, array in batch.items()}))
            if (row_count := row_count - len(frames[-1])) <= 0:
                break
        return pd.concat(frames, ignore_index=True).infer_objects() if frames else pd.DataFrame(columns=indices)

    def convert_to_numbers(self, batch: Any, indices: list[int]) -> pd.DataFrame:
        if not indices:
            return pd.DataFrame(index=range(len(next(iter(batch.values())))))
        arrays = [_convert_to_numbers(batch[index]) for index in indices]
        frame: pd.DataFrame = pa.record_batch(arrays, names=list(map(str, range(len(arrays))))).to_pandas()
        return frame

    def convert_to_text(self, batch: Any, index: int) -> pd.Categorical:
        return _convert_to_text(batch[index])

    def _read_batches(self, indices: list[int], batch_rows: int) -> Batches:
        keys = [self.keys[index] for index in indices]
        for part in self.parts:
            for arrays in part.read_batches(keys, batch_rows) if part.row_count and keys else ():
                yield dict(zip(indices, arrays, strict=True)), len(arrays[0]) / self.row_count


def create_parquet_reader(path: Path, name: str, options: ReadOptions) -> TypedReader:
    """Open a Parquet file, or all Parquet files below a directory, whose name=value subdirectories become columns."""
    if not path.is_dir():
        return ParquetReader([ParquetPart.from_path(path, {})], name, options)
    if any(any(path.glob(pattern)) for pattern in TRANSACTION_LOGS):
        raise InputError(
            f"{name} is a Delta Lake, Hudi or Iceberg table, whose files can hold deleted rows. "
            "Export its current version to Parquet."
        )
    if not (part_paths := _find_parquet_files(path)):
        raise InputError(f"{name} is a directory without Parquet files. Name a file in it.")
    parts = []
    for part_path in part_paths:
        relative_path = part_path.relative_to(path)
        try:
            parts.append(ParquetPart.from_path(part_path, _parse_partition_values(relative_path)))
        except (pa.ArrowInvalid, OSError) as error:
            raise OSError(f"{relative_path}: {error}") from error
    reader = ParquetReader(parts, name, options)
    if len(parts) > 1:
        reader.notes.append(f"read {len(parts):,} Parquet files as one table")
    return reader


def _find_parquet_files(directory: Path) -> list[Path]:
    """Return the data files in natural order. Names that start with . or _ are metadata or unfinished output."""
    paths = []
    for path in sorted(directory.iterdir(), key=_compute_natural_key):
        if path.name.startswith(".") or (path.name.startswith("_") and "=" not in path.name):
            continue
        if path.is_dir():
            paths += _find_parquet_files(path)
        elif path.suffix.lower() in PARQUET_SUFFIXES:
            paths.append(path)
        elif path.is_file():
            with path.open("rb") as file:
                paths += [path] * (file.read(len(PARQUET_MAGIC)) == PARQUET_MAGIC)
    return paths


def _compute_natural_key(path: Path) -> tuple[list[Any], str]:
    parts = re.split(r"([0-9]+)", path.name)
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], path.name


def _parse_partition_values(relative_path: Path) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for key, separator, text in (segment.partition("=") for segment in relative_path.parent.parts):
        if separator:
            value = Decimal(text) if PARTITION_DECIMAL_PATTERN.fullmatch(text) else unquote(text)
            values[unquote(key)] = None if text == NULL_PARTITION else value
    return values


def _build_column_keys(names: list[str]) -> list[ColumnKey]:
    counts: Counter[str] = Counter()
    keys = []
    for name in names:
        keys.append((name, counts[name]))
        counts[name] += 1
    return keys


def _is_number(data_type: Any) -> bool:
    types = pa.types
    predicates = (types.is_floating, types.is_integer, types.is_boolean, types.is_decimal, types.is_null)
    return any(predicate(data_type) for predicate in predicates)


def _is_datetime(data_type: Any) -> bool:
    return bool(pa.types.is_date(data_type) or pa.types.is_timestamp(data_type))


def _convert_to_numbers(array: Any) -> Any:
    """Return an integer or float array if the type is numeric, or else a string array."""
    if pa.types.is_floating(array.type) or pa.types.is_integer(array.type):
        return array
    if pa.types.is_dictionary(array.type):
        return _convert_to_numbers(array.dictionary).take(array.indices)
    if pa.types.is_decimal(array.type):
        return array.cast(pa.string()).cast(pa.float64())  # The direct cast is not correctly rounded.
    return array.cast(pa.float64()) if _is_number(array.type) else pa.array(_convert_to_text(array)).cast(pa.string())


def _convert_to_head(array: Any) -> Any:
    if pa.types.is_nested(getattr(array.type, "storage_type", array.type)):  # Only its kind is needed.
        return pd.Series([[]] * len(array), dtype=object)
    if pa.types.is_boolean(array.type) and not array.null_count:
        return array.to_numpy(zero_copy_only=False)
    if _is_number(array.type):
        return _convert_to_numbers(array).to_numpy(zero_copy_only=False)
    if _is_datetime(array.type):
        return mask_out_of_range_dates(array.to_numpy(zero_copy_only=False))
    if pa.types.is_duration(array.type):
        return array.to_numpy(zero_copy_only=False)
    if pa.types.is_dictionary(array.type):
        return _convert_to_text(array)
    cells = (
        decode_utf8(value) or value or None if isinstance(value, bytes) else value for value in _list_values(array)
    )
    return pd.Series(list(cells))


def _convert_to_text(array: Any) -> pd.Categorical:
    try:
        encoded = array.dictionary_encode()
        codes, values = encoded.indices.cast(pa.int64()).fill_null(-1).to_numpy(), encoded.dictionary
    except pa.ArrowNotImplementedError:  # Nested and extension types.
        codes, values = np.arange(len(array)), array
    return build_categorical(codes, map(_format_value, _list_values(values)))


def _list_values(array: Any) -> list[Any]:
    """Return the values of `array` as objects, with None for a null. No stored value raises an exception."""
    data_type = array.type
    if pa.types.is_floating(data_type):
        return [None if np.isnan(value) else value for value in array.to_numpy(zero_copy_only=False)]
    if pa.types.is_date(data_type) or (pa.types.is_timestamp(data_type) and data_type.tz is None):
        values = array.to_numpy(zero_copy_only=False)
        if values.dtype == "M8[ns]" and not ((microseconds := values.astype("M8[us]")) < values).any():
            values = microseconds
        return [None if np.isnat(value) else format_datetime(value) for value in values]
    try:
        if pa.types.is_duration(data_type) or getattr(data_type, "extension_name", "").startswith("pandas."):
            return [None if pd.isna(value) else str(value) for value in array.to_pandas()]
        return list(array.to_pylist())
    except OverflowError, ValueError, KeyError:  # An out-of-range date, an unknown time zone or invalid UTF-8.
        return [_convert_scalar(scalar) for scalar in array]


def _convert_scalar(scalar: Any) -> Any:
    try:
        return scalar.as_py()
    except OverflowError, ValueError, KeyError:
        if pa.types.is_timestamp(scalar.type):
            return f"{format_datetime(np.datetime64(scalar.value, scalar.type.unit))}+00:00"
        return scalar.as_buffer().to_pybytes() if hasattr(scalar, "as_buffer") else getattr(scalar, "value", None)


def _format_value(value: Any) -> str | None:
    match value:
        case None | str():
            return value
        case np.floating():
            return format_number(value)
        case Decimal():
            return f"{value:f}"
        case bytes():
            return text if (text := decode_utf8(value)) is not None else f"0x{value.hex()}"
        case list() | dict():
            return json.dumps(value, ensure_ascii=False, default=_format_value)
        case _:
            return str(value)
