"""The entry point for reading any table: a file of any format, standard input, or an in-memory table."""

import codecs
import os
import re
import shutil
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any, Self
lazy import difflib
lazy import tempfile
lazy import zipfile

from discrim.core.runtime.errors import DiscrimError, InputError, is_out_of_memory
from discrim.core.runtime.findings import format_labels
from discrim.core.runtime.row_errors import RowErrorKind
from discrim.io.atomic import translate_write_errors
from discrim.io.chunk import Chunk
from discrim.io.delimited import DelimitedReader
from discrim.io.options import ReadOptions, as_list
from discrim.io.parquet import create_parquet_reader
from discrim.io.reader import Reader, group_repeated_columns
from discrim.io.selection import Selection
from discrim.io.spelling import compute_name_key
from discrim.io.statistical_files import create_readstat_reader
from discrim.io.streams import ZIP_MAGIC
from discrim.io.total_row import drop_total_row
from discrim.io.transposition import transpose_frame, transpose_reader, transpose_text
from discrim.io.typed_tables import TypedReader, convert_table_exactly
lazy from discrim.io.workbooks import convert_sheet_to_csv

BINARY_FORMAT_BY_MAGIC = {
    b"PAR1": "parquet",
    b"$FL2": "sav",
    b"$FL3": "sav",
    b"<stata_dta>": "dta",
    bytes(12) + b"\xc2\xea\x81\x60": "sas7bdat",
    b"\xd0\xcf\x11\xe0": "workbook",
}
BINARY_FORMAT_BY_SUFFIX = {".dta": "dta", ".por": "por", ".sas7bdat": "sas7bdat"}
# These formats start with printable text, so their signatures are long.
XPORT_PATTERN = re.compile(rb"HEADER RECORD\*{7}LIB.{5}HEADER RECORD!{7}")
POR_PATTERN = re.compile(rb".{0,300}0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ.{0,200}SPSSPORT", re.DOTALL)
CONTROL_BYTE_PATTERN = re.compile(rb"[\x00-\x08\x0e-\x19]")
SIGNATURE_BYTES = 512
MAX_INSPECTED_DIRECTORY_ENTRIES = 1000
WORKBOOK_MEMBERS = {"[Content_Types].xml", "content.xml"}


class Source:
    """An open table, whose rows can be read repeatedly. Create one with `open_source`."""

    def __init__(self, reader: Reader, name: str, options: ReadOptions, table: Any, cleanup: ExitStack) -> None:
        self._reader, self._cleanup, self.options = reader, cleanup, options
        self.name = name  # The file name, or "" for an in-memory table.
        self.display_name = name or "The table"  # The name in messages.
        self.table = table  # The whole DataFrame if it is in memory, or else None.
        self.is_file, self.is_delimited = table is None, isinstance(reader, DelimitedReader)
        self.head, self.number_format, self.notes = reader.head, reader.number_format, reader.notes
        self.columns: list[str] = reader.head.columns.tolist()
        if self.number_format.decimal == ",":
            options.require_unambiguous_na()
        self.weight_column: str | None = getattr(reader, "weight_column", None)  # SPSS's WEIGHT BY variable.
        self.unselected_head, self.selection = reader.head, Selection(reader, options, self.find_column)
        self.head = self.selection.build_head()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    @property
    def read_note(self) -> str:
        """`notes` as one sentence. It mentions a total row only after the rows have been read."""
        *leading_notes, last_note = list(dict.fromkeys(self.notes)) or [""]
        sentence = f"{', '.join(leading_notes)} and {last_note}" if leading_notes else last_note
        return sentence and f"{sentence[0].upper()}{sentence[1:]}."

    def find_column(self, name: Any) -> str:
        """Return the column that matches `name` exactly, or else ignoring case, spaces and Unicode form."""
        name = str(name)
        matches = self._match_columns(name)
        if len(matches) == 1:
            return matches[0]
        if matches:
            self.require_distinct_names(matches)
            raise InputError(f"{name!r} could be any of the columns {format_labels(matches)}.")
        if not self.options.transpose and self.columns and self.head.iloc[:, 0].astype("str").eq(name).sum() == 1:
            advice = "A row has that name. If the samples are in columns, use --transpose."
        elif similar_keys := difflib.get_close_matches(compute_name_key(name), self._columns_by_key, n=1):
            advice = f"Did you mean {self._columns_by_key[similar_keys[0]][0]!r}?"
        else:
            advice = f"Its columns are {format_labels(self.columns)}."
            if self.is_delimited:
                advice += " If those are not the names, use --header or --sep."
        raise InputError(f"{self.display_name} has no column {name!r}. {advice}")

    def require_distinct_names(self, columns: Sequence[str]) -> None:
        """Raise InputError if two of `columns` have the same name in the file."""
        for name, group in group_repeated_columns(columns).items():
            raise InputError(
                f"{self.display_name} has more than one column named {name!r}. Rename one, select or ignore one as "
                f"{group[0]!r} or, if the names are on another line, specify that line with --header."
            )

    def has_column(self, name: str) -> bool:
        return len(self._match_columns(name)) == 1

    def find_columns(self, items: Any) -> list[str]:
        """Apply `find_column` to `items`. An item that matches no column is split at commas.

        A name that the file repeats selects every column that has it.
        """
        items = as_list(items)
        names = [*([item] if self._match_columns(item) else filter(str.strip, item.split(","))) for item in items]
        groups = (self._match_repeated_columns(name) or [self.find_column(name)] for name in names)
        return list(dict.fromkeys([*group for group in groups]))

    def add_missing_codes(self, codes_by_column: Iterable[tuple[str, Iterable[str]]]) -> None:
        """Treat each column's codes as missing values in later passes. A column that is absent is skipped."""
        for name, codes in codes_by_column:
            if self.has_column(name):
                self.selection.add_missing_codes(self.find_column(name), codes)

    def combine_columns(self, names: Sequence[str]) -> str:
        """Return the name of a text column that joins the columns `names`. It is in `head`, but not in `columns`."""
        name = self.selection.add_combination(list(map(self.find_column, names)))
        if name not in self.head.columns:
            self.head = self.selection.build_head()
        return name

    def read_chunks(
        self, numeric_columns: Sequence[str], text_columns: Sequence[str], lenient: bool = False
    ) -> Iterator[Chunk]:
        """Yield the selected rows in order, as nonempty chunks of bounded size. The names must be in `columns`.

        An invalid row raises InputError or, if `lenient`, is recorded in `Chunk.row_errors`.
        """
        for name in numeric_columns:
            if example := self.number_format.ambiguous_cells.get(name):
                raise InputError(
                    f"{self.display_name} has {example!r} in column {name!r}, where the mark could be a decimal mark "
                    "or a thousands separator. Specify --decimal . or --decimal ,"
                )
        for chunk in self.selection.read_chunks(self.read_all_rows, list(numeric_columns), list(text_columns)):
            if chunk.row_errors and not lenient:
                raise InputError(self._describe_first_error(chunk))
            yield chunk

    def read_all_rows(self, numeric_columns: Sequence[str], text_columns: Sequence[str]) -> Iterator[Chunk]:
        """Yield the rows without applying `selection`. An invalid row is recorded in `Chunk.row_errors`."""
        with _translate_read_errors(self.display_name):
            chunks = _renumber_rows(self._reader.read_chunks(list(numeric_columns), list(dict.fromkeys(text_columns))))
            if self.is_delimited:
                chunks = drop_total_row(chunks, self.notes)
            yield from chunks

    @cached_property
    def _columns_by_key(self) -> dict[str, list[str]]:
        columns_by_key: dict[str, list[str]] = {}
        for column in self.columns:
            columns_by_key.setdefault(compute_name_key(column), []).append(column)
        return columns_by_key

    def _match_columns(self, name: str) -> list[str]:
        if name in self.head.columns:
            return [name]
        return self._match_repeated_columns(name) or self._columns_by_key.get(compute_name_key(name), [])

    @cached_property
    def _repeated_columns(self) -> dict[str, list[str]]:
        return group_repeated_columns(self.columns)

    def _match_repeated_columns(self, name: str) -> list[str]:
        if name in self._repeated_columns or name in self.head.columns:
            return self._repeated_columns.get(name, [])
        key = compute_name_key(name)
        return [*group for other, group in self._repeated_columns.items() if compute_name_key(other) == key]

    def _describe_first_error(self, chunk: Chunk) -> str:
        index = min(chunk.row_errors)
        error, row_number = chunk.row_errors[index], chunk.row_numbers[index]
        if error.kind is RowErrorKind.FIELD_COUNT:
            advice = "If it is a note, remove it. Otherwise the file is truncated, or needs --sep."
        elif error.kind is RowErrorKind.TRUNCATED:
            advice = "The file seems truncated. If it is complete, end it with a line break."
        elif re.match(r"'[-+\d.,]*\d[.,]\d+'", error.value):
            advice = f"The decimal mark in use is {self.number_format.decimal!r}: --decimal sets it."
        elif error.column in self.find_columns(self.options.numeric):
            advice = "--numeric converts no dates or words. Remove the column from it, or use --na for a missing value."
        else:
            advice = "Correct it, or use --na to make it a missing value, --categorical or --ignore."
        return f"{self.display_name}: row {row_number} of the data has {error}. {advice} {self.read_note}".rstrip()


def open_source(data: Any, options: ReadOptions | None = None) -> Source:
    """Open a local file, "-" for standard input, or a pandas, Polars or Arrow table."""
    options = options or ReadOptions()
    if not isinstance(data, str | os.PathLike):
        with _translate_read_errors("The table"):
            table = transpose_frame(convert_table_exactly(data)) if options.transpose else convert_table_exactly(data)
        reader = TypedReader(lambda *_: iter([(table, 1.0)]), table.columns.tolist(), "", options)
        return Source(reader, "", options, table, ExitStack())
    path = Path(data).expanduser()
    name = "Standard input" if data == "-" else path.name or str(path)
    if data != "-" and not path.exists():
        raise InputError(f"There is no file {str(data)!r}.")
    with ExitStack() as cleanup, _translate_read_errors(name):
        if data == "-" or not (path.is_file() or path.is_dir()):  # A pipe can be read only once, so spool it to a file.
            stream = sys.stdin.buffer if data == "-" else cleanup.enter_context(path.open("rb"))
            with translate_write_errors(path := _create_temporary_path(cleanup)), path.open("wb") as spool_file:
                shutil.copyfileobj(stream, spool_file)
        return Source(_create_reader(path, name, options, cleanup), name, options, None, cleanup.pop_all())


def is_non_workbook_file(data: str | os.PathLike[str]) -> bool:
    """Return whether `data` is a file that has no sheets. A pipe is not examined, since that would consume it."""
    path = Path(data).expanduser()
    with _translate_read_errors(path.name):
        return path.is_dir() or (path.is_file() and _detect_format(path) != "workbook")


def join_read_notes(sources: Sequence[Source]) -> str:
    """Join the `read_note` of all `sources`, prefixed with the file names if there are several."""
    if len(sources) == 1:
        return sources[0].read_note
    return " ".join(f"{source.name}: {source.read_note}" for source in sources if source.read_note)


def _create_reader(path: Path, name: str, options: ReadOptions, cleanup: ExitStack) -> Reader:
    file_format = _detect_format(path)
    if options.transpose and file_format == "text":
        return transpose_text(path, name, options, _create_temporary_path(cleanup))
    if options.transpose and file_format != "workbook":
        reader = _create_reader(path, name, replace(options, transpose=False), cleanup)
        return transpose_reader(reader, name, options, _create_temporary_path(cleanup))
    if file_format == "text":
        return DelimitedReader(path, name, options)
    if file_format == "parquet":
        return create_parquet_reader(path, name, options)
    if file_format != "workbook":
        return create_readstat_reader(path, name, options, file_format)
    notes = convert_sheet_to_csv(path, name, options, csv_path := _create_temporary_path(cleanup))
    options = replace(options, encoding="utf-8", sep=",")
    if options.transpose:
        reader = transpose_text(csv_path, name, options, _create_temporary_path(cleanup))
    else:
        reader = DelimitedReader(csv_path, name, options)
    reader.notes[:0] = notes
    return reader


def _detect_format(path: Path) -> str:
    """Prefer the magic bytes to the suffix, which standard input lacks and exported files often get wrong."""
    if path.is_dir():
        entries = islice(path.rglob("*"), MAX_INSPECTED_DIRECTORY_ENTRIES)
        if not any(entry.is_file() and _detect_file_format(entry) == "parquet" for entry in entries):
            raise OSError("it is a directory without Parquet files")
        return "parquet"
    if (file_format := _detect_file_format(path)) != "zip":
        return file_format
    with zipfile.ZipFile(path) as archive:
        return "workbook" if WORKBOOK_MEMBERS.intersection(archive.namelist()) else "text"


def _detect_file_format(path: Path) -> str:
    """A binary format also needs a control byte, because text can start with a magic number such as PAR1."""
    with path.open("rb") as file:
        prefix = file.read(SIGNATURE_BYTES)
    if prefix.startswith(ZIP_MAGIC):
        return "zip"
    if XPORT_PATTERN.match(prefix):
        return "xport"
    if POR_PATTERN.match(prefix.translate(None, b"\r\n")):
        return "por"
    if not CONTROL_BYTE_PATTERN.search(prefix) or prefix.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "text"
    matches = (file_format for magic, file_format in BINARY_FORMAT_BY_MAGIC.items() if prefix.startswith(magic))
    return next(matches, BINARY_FORMAT_BY_SUFFIX.get(path.suffix.lower(), "text"))


def _create_temporary_path(cleanup: ExitStack) -> Path:
    return Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="discrim-"))) / "table"


def _renumber_rows(chunks: Iterator[Chunk]) -> Iterator[Chunk]:
    row_count, file_fraction = 0, 0.0
    for chunk in chunks:
        file_fraction += chunk.file_fraction
        if len(chunk):
            yield replace(chunk, row_numbers=chunk.row_numbers + row_count, file_fraction=file_fraction)
            row_count, file_fraction = row_count + len(chunk), 0.0


@contextmanager
def _translate_read_errors(name: str) -> Iterator[None]:
    """Convert the exceptions that the format libraries raise for a corrupt file to InputError."""
    try:
        yield
    except DiscrimError, MemoryError:
        raise
    except UnicodeError as error:
        encoding = getattr(error, "encoding", "valid")
        advice = "Name its encoding, as in --encoding cp1252, or check that it is not truncated."
        raise InputError(f"{name} has bytes that are not {encoding} text. {advice}") from error
    except Exception as error:
        if is_out_of_memory(error):
            raise MemoryError(str(error)) from error
        cause = " ".join(str(getattr(error, "strerror", None) or error).split()).rstrip(".")
        advice = "" if isinstance(error, OSError) else " It may be corrupt or truncated."
        raise InputError(f"{name} cannot be read: {cause}.{advice}") from error
