"""The reader of SPSS, SAS and Stata files, which applies their value labels, date formats and storage types."""

import io
import re
import struct
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import timedelta
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
lazy import pyreadstat

from discrim.core.runtime.arrays import Array, FloatArray
from discrim.io.chunk import Chunk
from discrim.io.numbers import looks_numeric
from discrim.io.options import ReadOptions, as_list
from discrim.io.spelling import compute_label_key, compute_name_key, is_case_sensitive, normalize_text
from discrim.io.typed_tables import (
    Batches,
    TypedReader,
    build_categorical,
    format_datetime,
    format_number,
    mask_out_of_range_dates,
)

SPSS_EPOCH, SAS_EPOCH = "1582-10-14", "1960-01-01"  # Stata has the epoch of SAS.
SECONDS_PER_DAY = 86_400
MAX_DURATION_SECONDS = 366 * SECONDS_PER_DAY  # A larger value with a time format is a timestamp.
SAV_HEADER_BYTES, SAV_LAYOUT_OFFSET, SAV_WEIGHT_OFFSET, SAV_VARIABLE_RECORD = 176, 64, 76, 2
POR_HEADER_PATTERN = re.compile(rb"(?s).{0,600}S[\r\n]*P[\r\n]*S[\r\n]*S[\r\n]*P[\r\n]*O[\r\n]*R[\r\n]*T")
POR_WEIGHT_PATTERN = re.compile(r"4[0-9A-T]+/(?:5[0-9A-T]+/)?6[1-8]/([^/]{1,8})7[0-9A-T]+/[1-8]/")
ORDINAL_NOTE = "took the codes of ordinal columns as numbers (--categorical uses their labels)"


@dataclass(frozen=True, slots=True)
class DateFormat:
    """The conversion of stored numbers to a count of `unit`, a datetime64 unit, from `epoch`."""

    unit: str
    scale: float  # The number of `unit` in a stored 1.
    epoch: str = SAS_EPOCH
    is_duration: bool = False

    def convert(self, values: FloatArray) -> Array:
        """Return datetime64 values, with NaT for a value that is missing or would overflow."""
        counts = np.floor(values.clip(-1e30, 1e30) * self.scale + (0.5 if self.unit == "us" else 1e-9))
        is_valid = np.abs(counts) < (2**62 if self.unit == "us" else 2**32)
        counts = np.where(is_valid, counts, 0)
        if self.unit == "W":  # Stata's years have 52 weeks, each starting on the same day of the year.
            years, weeks = np.divmod(counts.astype(np.int64), 52)
            dates = (np.datetime64(self.epoch, "Y") + years.astype("m8[Y]")) + (7 * weeks).astype("m8[D]")
        else:
            dates = np.array(self.epoch, f"M8[{self.unit}]") + counts.astype(np.int64).astype(f"m8[{self.unit}]")
        dates = dates if self.unit == "us" else dates.astype("M8[D]")
        return np.where(is_valid, dates, np.array("NaT", dates.dtype))

    def format_values(self, values: FloatArray) -> Iterator[str]:
        for value, date in zip(values.tolist(), self.convert(values), strict=True):
            if np.isnat(date):
                yield format_number(value)
            elif self.is_duration and abs(seconds := value * self.scale / 1e6) < MAX_DURATION_SECONDS:
                hours, remainder = divmod(timedelta(seconds=abs(seconds)), timedelta(hours=1))
                yield f"{'-' * (seconds < 0)}{hours:02}{str(remainder)[1:]}"
            else:
                yield format_datetime(date)


SPSS_DATE_FORMATS = {
    r"[AEJS]?DATE|QYR|MOYR|WKYR": DateFormat("D", 1 / SECONDS_PER_DAY, SPSS_EPOCH),
    r"DATETIME|YMDHMS": DateFormat("us", 1e6, SPSS_EPOCH),
    r"[DM]?TIME": DateFormat("us", 1e6, SPSS_EPOCH, is_duration=True),
}
SAS_DATE_FORMATS = {
    r"DATETIME|DATEAMPM|MDYAMPM|DT(DATE|MONYY|WKDATX|YEAR|YYQC)|(E|B|IS)8601(D[NTXZ]|LX)|NLDATM[A-Z]*|[A-Z]{3}DFDT": (
        DateFormat("us", 1e6)
    ),
    r"TIME|TIMEAMPM|TOD|HHMM|HOUR|MMSS|(E|B|IS)8601(T[MXZ]|LZ)|NLTIM[A-Z]*": DateFormat("us", 1e6, is_duration=True),
    r"DATE|DAY|(DDMMYY|MMDDYY|YYMMDD|MMYY|YYMM|YYQR?)[BCDNPS]?|(DOW|MON)NAME|JUL(DAY|IAN)|MONTH|MONYY|YYMON|QTRR?|YEAR"
    r"|(WEEK|WORD)DAT[EX]|WEEKDAY|(YY)?WEEK[UVW]|PDJUL[GI]|NENGO|MINGUO|H(EB)?DATE|(E|B|IS)8601DA|NLDATE[A-Z]*"
    r"|[A-Z]{3}DF(DD|DE|DN|DWN|MN|MY|WDX|WKX)": DateFormat("D", 1),
}
STATA_DATE_FORMATS = {
    r"%-?t[cC][Hh]{2}[^DdNnYy]*": DateFormat("us", 1e3, is_duration=True),
    r"%-?t[cC].*": DateFormat("us", 1e3),
    r"%-?t?d.*": DateFormat("D", 1),
    r"%-?tw.*": DateFormat("W", 1),
    r"%-?tm.*": DateFormat("M", 1),
    r"%-?tq.*": DateFormat("M", 3),
    r"%-?th.*": DateFormat("M", 6),
    r"%-?ty.*": DateFormat("Y", 1, "0000"),
    r"%-?tb.*": DateFormat("D", np.nan),  # The business calendar is in another file, so the numbers are kept.
}
DATE_FORMATS = {"sav": SPSS_DATE_FORMATS, "por": SPSS_DATE_FORMATS, "dta": STATA_DATE_FORMATS}


class ReadstatReader(TypedReader):
    """Reads batches that are DataFrames of the stored numbers and strings, by stored column name."""

    def __init__(self, path: Path, name: str, options: ReadOptions, file_format: str) -> None:
        self.read_file = _create_file_reader(path, file_format, options.encoding, notes := list[str]())
        self.metadata = metadata = self.read_file(metadataonly=True)[1]
        self.stored_labels: dict[str, Mapping[Any, str]] = dict(metadata.variable_value_labels or {})
        self.date_formats = {
            column: date_format
            for column, display_format in metadata.original_variable_types.items()
            if self._is_numeric(column) and (date_format := _find_date_format(display_format or "", file_format))
        }
        numeric_keys = {
            compute_name_key(part) for item in as_list(options.numeric) for part in (item, *item.split(","))
        }
        self.forced_numeric = {column for column in metadata.column_names if compute_name_key(column) in numeric_keys}
        self.column_markers = options.column_missing_markers
        super().__init__(self._read_batches, metadata.column_names, name, options)
        self.notes += notes
        self.weight_column: str | None = None  # The variable of SPSS's WEIGHT BY.
        if (weight_name := self._find_weight_name(path, file_format)) in self.names_by_index:
            self.weight_column = list(self.column_indices)[self.names_by_index.index(weight_name)]

    def read_chunks(self, numeric_columns: Sequence[str], text_columns: Sequence[str]) -> Iterator[Chunk]:
        columns = {self.stored_names[name] for name in numeric_columns} - self.forced_numeric
        if any(
            self.metadata.variable_measure.get(column) == "ordinal" for column in columns & self.stored_labels.keys()
        ):
            self.notes.append(ORDINAL_NOTE)
        return super().read_chunks(numeric_columns, text_columns)

    def build_value_labels(self) -> dict[str, dict[Any, str]]:
        return {name: self._build_category_names(name) for name in self.stored_labels.keys() - self.forced_numeric}

    def get_unapplied_labels(self, stored_name: str) -> Mapping[Any, str]:
        return self.stored_labels.get(stored_name, {}) if stored_name in self.forced_numeric else {}

    def read_head(self, row_count: int) -> pd.DataFrame:
        head = self._read_decodable_head(row_count).iloc[:row_count].copy()
        for index, column in enumerate(self.names_by_index if len(head) else ()):
            if column in self.forced_numeric:
                continue
            if date_format := self.date_formats.get(column):
                head[column] = mask_out_of_range_dates(date_format.convert(head[column].to_numpy(np.float64)))
            elif self._has_labeled_categories(column, head[column]):
                head[column] = self.convert_to_text(head, index)
        return head

    def convert_to_numbers(self, batch: Any, indices: list[int]) -> pd.DataFrame:
        frame: pd.DataFrame = batch[[self.names_by_index[index] for index in indices]]
        for column in self.stored_labels.keys() & set(frame.columns) if self.number_format.missing_words else ():
            labels = self.stored_labels[column]
            codes = [
                code for code in labels if self._is_missing_label(labels[code]) and not looks_numeric(labels[code])
            ]
            frame = frame.assign(**{column: frame[column].mask(frame[column].isin(codes))}) if codes else frame
        return frame

    def convert_to_text(self, batch: Any, index: int) -> pd.Categorical:
        column = self.names_by_index[index]
        codes, unique_values = pd.factorize(batch[column].to_numpy())
        if column in self.forced_numeric or column not in self.date_formats:
            strings = list(map(_format_code, unique_values))
        else:
            strings = list(self.date_formats[column].format_values(unique_values.astype(np.float64)))
        if names := self.value_labels.get(column):
            used_names = set(names.values())
            strings = [
                names.get(value) or (f"{text} (unlabeled)" if text in used_names else text)
                for value, text in zip(unique_values.tolist(), strings, strict=True)
            ]
        return build_categorical(codes, strings)

    def _read_decodable_head(self, row_count: int) -> pd.DataFrame:
        """Leave a string column empty if it cannot be decoded, so that it raises an error only if it is used."""
        try:
            return super().read_head(row_count)
        except UnicodeError:
            indices = [index for index, name in enumerate(self.names_by_index) if self._is_numeric(name)]
            frames = [next(self._read_batches(indices, row_count))[0]] if indices else []
            for index in set(range(len(self.names_by_index))).difference(indices):
                with suppress(UnicodeError):
                    frames.append(next(self._read_batches([index], row_count))[0])
            if not frames:
                raise
            return pd.concat(frames, axis=1).reindex(columns=self.names_by_index)

    def _read_batches(self, indices: list[int], batch_rows: int) -> Batches:
        columns, types = [self.names_by_index[index] for index in indices], self.metadata.readstat_variable_types
        row_count = self.metadata.number_rows or np.inf  # Some formats do not store it.
        row_limit, offset = 4 * batch_rows, 0  # Every call scans all rows before `offset`, so make few calls.
        while offset < row_count:
            frame, _ = self.read_file(usecols=columns, row_offset=offset, row_limit=row_limit)
            # pyreadstat widens float32, and returns objects for an integer column with a missing value.
            dtypes: dict[Any, Any] = {column: np.float32 for column in frame if types[column] == "float"}
            dtypes |= {name: float for name, dtype in frame.dtypes.items() if dtype == "O" and self._is_numeric(name)}
            yield frame.astype(dtypes) if dtypes else frame, len(frame) / row_count
            offset += len(frame)
            if len(frame) < row_limit:
                break
        if offset < row_count < np.inf:
            raise OSError(f"it ends after {offset:,} of its {row_count:,} rows")

    def _is_numeric(self, column: str) -> bool:
        return bool(self.metadata.readstat_variable_types[column] != "string")

    def _is_missing_label(self, label: str) -> bool:
        return normalize_text(label) in self.number_format.missing_words

    def _has_labeled_categories(self, column: str, values: pd.Series) -> bool:
        """As in SPSS, ordinal and scale variables stay numeric. So do those with a value that has no label."""
        is_ordered = self._is_numeric(column) and self.metadata.variable_measure.get(column) in ("ordinal", "scale")
        if is_ordered or not (labels := self.stored_labels.get(column)):
            return False
        words = [*words for name, words in self.column_markers if compute_name_key(name) == compute_name_key(column)]
        number_format = replace(self.number_format, missing_words=self.number_format.missing_words.union(words))
        return bool(values.dropna().isin([*labels, *number_format.missing_numbers]).all())

    def _build_category_names(self, column: str) -> dict[Any, str]:
        """Map each labeled code to a distinct name. A code that --na names keeps a text that --na matches."""
        labels = {code: label for code, label in self.stored_labels[column].items() if normalize_text(label)}
        if self._is_numeric(column):  # The labels of tagged missing values, such as Stata's .a, have string codes.
            labels = {code: label for code, label in labels.items() if not isinstance(code, str)}
        key_counts = Counter(map(_compute_merge_key, labels.values()))
        markers = {compute_label_key(word, keep_case=True): word for word in self.number_format.missing_words}
        names = {}
        for code, label in labels.items():
            is_distinct = key_counts[_compute_merge_key(label)] == 1 or self._is_missing_label(label)
            names[code] = markers.get(_format_code(code)) or (
                label if is_distinct else f"{label} ({_format_code(code)})"
            )
        return names

    def _find_weight_name(self, path: Path, file_format: str) -> str | None:
        if file_format == "por":
            with path.open("rb") as file:
                match = POR_WEIGHT_PATTERN.search(re.sub("[\r\n]", "", file.read(2000).decode("latin-1")))
            return match[1] if match else None
        if file_format == "sav" and (rank := _read_sav_weight_rank(path)) is not None:
            return list(filter(self._is_numeric, self.names_by_index))[rank]
        return None


def create_readstat_reader(path: Path, name: str, options: ReadOptions, file_format: str) -> ReadstatReader:
    """Open an SPSS, SAS or Stata file with `pyreadstat.read_<file_format>`."""
    return ReadstatReader(path, name, options, file_format)


def _format_code(code: Any) -> str:
    return code if isinstance(code, str) else format_number(code)


def _compute_merge_key(label: str) -> str:
    """Return a key that is equal for the labels that would be merged as spellings of one category."""
    folded_key = compute_label_key(label, keep_case=False)
    return compute_label_key(label, keep_case=True) if is_case_sensitive(folded_key) else folded_key


def _find_date_format(display_format: str, file_format: str) -> DateFormat | None:
    name = display_format if file_format == "dta" else display_format.upper().rstrip("0123456789.")
    formats = DATE_FORMATS.get(file_format, SAS_DATE_FORMATS)
    return next((date_format for pattern, date_format in formats.items() if re.fullmatch(pattern, name)), None)


def _read_sav_weight_rank(path: Path) -> int | None:
    """Return the index of the WEIGHT BY variable among the numeric variables, which pyreadstat does not expose.

    The header counts variable records, of which a string has one for every 8 bytes.
    """
    with path.open("rb") as file:
        header = file.read(SAV_HEADER_BYTES)
        order = "<" if struct.unpack_from("<i", header, SAV_LAYOUT_OFFSET)[0] in (2, 3) else ">"
        numeric_count, is_numeric = 0, False
        for _ in range(struct.unpack_from(f"{order}i", header, SAV_WEIGHT_OFFSET)[0]):
            record_type, width, has_label, missing_value_count = struct.unpack(f"{order}4i16x", file.read(32))
            if record_type != SAV_VARIABLE_RECORD:
                return None
            label_bytes = struct.unpack(f"{order}i", file.read(4))[0] if has_label else 0
            file.seek(-(-label_bytes // 4) * 4 + 8 * abs(missing_value_count), io.SEEK_CUR)
            numeric_count += (is_numeric := width == 0)
    return numeric_count - 1 if is_numeric else None


def _create_file_reader(path: Path, file_format: str, encoding: str | None, notes: list[str]) -> Callable[..., Any]:
    """Return pyreadstat's reader for `path`, which leaves dates as the stored numbers."""
    content = path.read_bytes() if file_format == "por" else b""
    if (header := POR_HEADER_PATTERN.match(content)) and not (body := content[header.end() :]).isascii():
        return _create_portable_reader(header[0], body, encoding, notes)
    read_file = getattr(pyreadstat, f"read_{file_format}")
    kwargs = {"encoding": encoding} if encoding and file_format != "por" else {}

    def read_selection(**selection: Any) -> Any:
        try:
            return read_file(str(path), disable_datetime_conversion=True, **kwargs, **selection)
        except pyreadstat.ReadstatError as error:
            if "invalid byte sequence" in str(error):
                raise UnicodeError(str(error)) from error
            raise

    return read_selection


def _create_portable_reader(header: bytes, body: bytes, encoding: str | None, notes: list[str]) -> Callable[..., Any]:
    """Read a whole portable file that has non-ASCII bytes, all of which ReadStat would decode as U+FFFD.

    The file is parsed twice, with each such byte replaced by a letter for its high and then its low four bits.
    The two parses differ exactly at those bytes, and together restore them.
    """
    if encoding is None:
        is_utf8 = "\ufffd" not in body.translate(None, b"\r\n").decode(errors="replace")
        encoding = "utf-8" if is_utf8 else "cp1252"
        notes += [] if is_utf8 else ["took the text as cp1252 (--encoding sets another)"]
    high_letters, low_letters = b"ABCDEFGH", b"IJKLMNOPQRSTUVWX"

    def parse(letters: bytes) -> list[Any]:
        file = io.BytesIO(header + body.translate(bytes(range(128)) + letters))
        columns, metadata = pyreadstat.read_por(file, disable_datetime_conversion=True, output_format="dict")
        return [{name: list(values) for name, values in columns.items()}, vars(metadata)]

    def restore(high: Any, low: Any) -> Any:
        if high == low or isinstance(high, float):
            return high
        if isinstance(high, dict):
            return dict(restore(list(high.items()), list(low.items())))
        if isinstance(high, list | tuple):
            return list(map(restore, high, low, strict=True))
        pairs = zip(high.encode(), low.encode(), strict=True)
        restored = (a if a == b else 128 + 16 * high_letters.index(a) + low_letters.index(b) for a, b in pairs)
        return bytes(restored).decode(encoding)

    columns, attributes = restore(
        parse(bytes(letter for letter in high_letters for _ in low_letters)), parse(low_letters * 8)
    )
    frame, metadata = pd.DataFrame(columns), pyreadstat.metadata_container()
    vars(metadata).update(attributes)

    def select_rows(usecols: Any = slice(None), row_offset: int = 0, row_limit: int = 0, **_: Any) -> Any:
        return frame.iloc[row_offset : row_offset + row_limit][usecols], metadata

    return select_rows
