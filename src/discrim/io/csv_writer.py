"""CSV output for predictions, escaped against spreadsheet formula injection."""

from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

FORMULA_PATTERN = r"^[\s\x{feff}]*[=+\-@\x{ff1d}\x{ff0b}\x{ff0d}\x{ff20}]|^[\t\r]"
NUMBER_PATTERN = r"^[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?$"
NEEDS_QUOTES_PATTERN = r'[",;\t\r\n]'


def format_csv_rows(columns: list[Any]) -> Any:
    """Return `columns` as the bytes of CSV rows. Numbers keep full precision, and a missing value is an empty cell."""
    rows = pc.binary_join_element_wise(*map(_format_column, columns), ",")
    lines = pc.binary_join_element_wise(rows, "", "\n")
    _, offsets, data = lines.buffers()
    return data[: np.frombuffer(offsets, np.int32)[len(lines)]] if len(lines) else b""


def write_header(file: BinaryIO, names: list[str]) -> None:
    """The names are formatted as one column, since each column costs three regular expression compilations."""
    file.write(f"{','.join(_format_column(names).to_pylist())}\n".encode())


def _format_column(values: Any) -> Any:
    array = pa.array(values, from_pandas=True)
    if pa.types.is_dictionary(array.type):
        return _format_column(array.dictionary).take(array.indices).fill_null("")
    text = array.cast(pa.string()).fill_null("")
    if pa.types.is_floating(array.type):
        return text
    is_number = pc.match_substring_regex(text, NUMBER_PATTERN)
    is_formula = pc.and_not(pc.match_substring_regex(text, FORMULA_PATTERN), is_number)
    text = pc.if_else(is_formula, pc.binary_join_element_wise("'", text, ""), text)
    quoted = pc.binary_join_element_wise('"', pc.replace_substring(text, '"', '""'), '"', "")
    return pc.if_else(pc.match_substring_regex(text, NEEDS_QUOTES_PATTERN), quoted, text)
