"""Transposition of tables that have one sample in each column and the variable names in the first."""

import csv
from collections.abc import Sequence
from dataclasses import replace
from itertools import dropwhile, zip_longest
from pathlib import Path

import numpy as np
import pandas as pd

from discrim.core.runtime.errors import InputError
from discrim.core.runtime.memory import require_memory
from discrim.io.delimited import DelimitedReader
from discrim.io.layout import MAX_SAMPLE_ROWS, Cells, detect_separator, is_blank, split_rows
from discrim.io.options import ReadOptions
from discrim.io.reader import Reader, format_unnamed_column
from discrim.io.streams import detect_encoding, read_blocks

BLOCK_BYTES = 2**23
FLOATS_PER_CELL = 8  # The size of a short Python string, in float64 values.


def transpose_text(path: Path, name: str, options: ReadOptions, output_path: Path) -> Reader:
    """Write the transpose of delimited text to `output_path`, and open it. `options.header` is the first line used."""
    encoding = options.encoding or detect_encoding(path, name)
    text = b"".join(block for block, _ in read_blocks(path, encoding, BLOCK_BYTES)).decode().removeprefix("\ufeff")
    text = text.split("\n", max((options.header or 1) - 1, 0))[-1]
    separator = options.separator or detect_separator("\n".join(text.split("\n", MAX_SAMPLE_ROWS)[:MAX_SAMPLE_ROWS]))
    require_memory(FLOATS_PER_CELL * text.count(separator), f"Transposing {name}", "Store it with samples in rows.")
    nonblank_rows = (cells for cells, _ in split_rows(text, separator) if not is_blank(cells))
    rows = list(dropwhile(lambda cells: is_blank(cells[1:]), nonblank_rows))  # Skip the titles.
    if not rows:
        raise InputError(f"{name} has no samples: with --transpose, they are the columns after the first.")
    if len(rows) > 1 and len(rows[0]) == len(rows[1]) - 1 and rows[1][-1].strip():
        rows[0].insert(0, "")  # R writes no header field for its row names.
    field_count = max(len(cells) - _count_trailing_blanks(cells) for cells in rows)
    if short_rows := [cells for cells in rows if len(cells) < field_count]:
        raise InputError(
            f"{name} has {len(short_rows[0]):,} fields in the row {short_rows[0][0][:60]!r}, and {field_count:,} in "
            "others. If it is a note, remove it. Otherwise the file is truncated, or needs --sep or --header."
        )
    reader = _write_transposed(rows, name, replace(options, sep=separator), output_path)
    if options.encoding is None and not encoding.startswith("utf"):
        reader.notes.insert(0, f"read the text as {encoding} (use --encoding if letters look wrong)")
    return reader


def transpose_reader(reader: Reader, name: str, options: ReadOptions, output_path: Path) -> Reader:
    """Write the transpose of a file with typed columns to `output_path`, and open it."""
    columns = reader.head.columns.tolist()
    rows = [columns]
    for chunk in reader.read_chunks([], columns):
        require_memory(
            FLOATS_PER_CELL * len(rows) * len(columns), f"Transposing {name}", "Store it with samples in rows."
        )
        rows += pd.DataFrame(chunk.texts)[columns].astype(object).fillna("").to_numpy().tolist()
    if columns[-1] == "__index_level_0__":  # pandas stores its index last.
        rows = [[cells[-1], *cells[:-1]] for cells in rows]
    return _write_transposed(rows, name, replace(options, sep=",", decimal=".", thousands=None), output_path)


def transpose_frame(table: pd.DataFrame) -> pd.DataFrame:
    """Transpose an in-memory table. The variable names are its index if that is text, or else its first column."""
    if table.index.inferred_type != "string" and len(table.columns):
        table = table.set_index(table.columns[0])
    transposed = pd.DataFrame(table.to_numpy().T, columns=list(map(str, table.index))).infer_objects()
    names_column = format_unnamed_column(0) if table.index.name is None else str(table.index.name)
    sample_names = pd.DataFrame({names_column: np.asarray(table.columns)})
    return pd.concat([sample_names, transposed], axis=1)


def _count_trailing_blanks(cells: Cells) -> int:
    return next(index for index, cell in enumerate(reversed(cells)) if cell.strip())


def _write_transposed(rows: Sequence[Cells], name: str, options: ReadOptions, output_path: Path) -> Reader:
    with output_path.open("w", encoding="utf-8", newline="") as output:
        csv.writer(output, delimiter=options.separator or ",").writerows(zip_longest(*rows, fillvalue=""))
    return DelimitedReader(output_path, name, replace(options, encoding="utf-8", header=1))
