"""The Arrow fast path returns the same rows as the pandas parser, or falls back to it."""

import numpy as np
import pytest
from saved_tables import write_file

from discrim.core.runtime.errors import InputError
from discrim.io import delimited
from discrim.io.options import ReadOptions
from discrim.io.source import open_source

NUMERIC_CELLS = [
    *["", "NA", "NaN", "-nan", "N/A", "-", "inf", "1e400", "true", "0x10", "1_000", "1d3"],
    *["001", "+1", "1E-3", " 1", "1 ", '"1"', '""', "0.1234567890123456789", "\u22121"],
    *['"1,234"', "1.234", '"1.234,5"', "1 234", "1'234"],
]
TEXT_CELLS = [
    *["", "NA", "nan", "None", "001", "true", '""', " ", " a", "a ", "é", "Total"],
    *['"a,b;c"', '"a\nb"', '"a\r\nb"', '"a\n"', '"say ""hi"""', '5"', '"open'],
]
IRREGULAR_LINES = ["", "|||", "  ", "A note", "u|1", "u|1|2|a|", "u|1|2|a|b", '5"|1|2|"a\nb"']
EDGE_CASE_ROWS = [
    *(f"u|{cell}|2|a" for cell in NUMERIC_CELLS),
    *(f"u|1|2|{cell}" for cell in TEXT_CELLS),
    *(f"{cell}|1|2|a" for cell in TEXT_CELLS),
    *IRREGULAR_LINES,
]
ROWS = [f"u|{i}|{i * i}|{['fir', 'larch'][i % 2]}" for i in range(6)]
DIALECTS = {"unix": (",", ".", "\n"), "european windows": (";", ",", "\r\n")}


def read_rows(source):
    try:
        return [
            (chunk.row_numbers[i], repr([*chunk.frame.iloc[i]]), chunk.row_errors.get(i))
            for chunk in source.read_chunks(["x", "y"], ["tag", "kind"], lenient=True)
            for i in range(len(chunk))
        ]
    except InputError as error:
        return str(error)


def assert_parsers_agree(directory, monkeypatch, rows, dialect, block_bytes, truncated_length=0):
    sep, decimal, newline = DIALECTS[dialect]
    text = newline.join(["tag|x|y|kind", *rows, ""]).replace("|", sep)
    path = write_file(directory, text[: len(text) - truncated_length])
    with open_source(path, ReadOptions(sep=sep, decimal=decimal, header=1)) as source, monkeypatch.context() as patch:
        patch.setattr(delimited, "BLOCK_BYTES_PER_COLUMN", 1)
        patch.setattr(delimited, "MIN_BLOCK_BYTES", block_bytes)
        actual = read_rows(source)
        patch.setattr(delimited, "MIN_BLOCK_BYTES", 1000)
        patch.setattr(delimited.DelimitedReader, "_parse_fast", lambda *_: None)
        assert actual == read_rows(source), text


@pytest.mark.parametrize("dialect", DIALECTS)
def test_parsers_agree_on_edge_case_rows(tmp_path, monkeypatch, dialect):
    for row in EDGE_CASE_ROWS:
        assert_parsers_agree(tmp_path, monkeypatch, [*ROWS[:3], row, ROWS[3]], dialect, 1000)


@pytest.mark.parametrize("row", ['u|1|2|"a\nb"', '"a\nu|1|2|b\n"|1|2|a', '5"|1|2|"a\nb"'])
def test_parsers_agree_on_quoted_line_breaks_at_any_block_boundary(tmp_path, monkeypatch, row):
    for block_bytes in range(16, 48, 2):
        assert_parsers_agree(tmp_path, monkeypatch, [ROWS[0], row, ROWS[1]], "unix", block_bytes)


@pytest.mark.parametrize("last_row", ["Total|15|55|", "|15|55|", "Total|15|99|", 'u|1|2|"larch"'])
@pytest.mark.parametrize("truncated_length", [0, 1, 4])
def test_parsers_agree_on_total_rows_and_truncated_files(tmp_path, monkeypatch, last_row, truncated_length):
    assert_parsers_agree(tmp_path, monkeypatch, [*ROWS, last_row], "unix", 1000, truncated_length)


def test_parsers_agree_on_trailing_separators(tmp_path, monkeypatch):
    assert_parsers_agree(tmp_path, monkeypatch, [f"{row}|" for row in ROWS], "unix", 1000)


def test_well_formed_rows_take_the_fast_path(tmp_path):
    block = b'1,5;2;001\r\nNA;-3e2;"a;b"\r\n;4;NA\r\n0,25;5;\r\n'
    path = write_file(tmp_path, b"x;y;kind\r\n" + block)
    reader = delimited.DelimitedReader(path, path.name, ReadOptions(sep=";", decimal=",", header=1))
    chunk = reader._parse_fast(block, ["y", "x"], ["kind"])
    np.testing.assert_array_equal(chunk.numbers, [[2, 1.5], [-300, np.nan], [4, np.nan], [5, 0.25]])
    assert chunk.texts["kind"].dropna().tolist() == ["001", "a;b", "NA"]
    assert chunk.texts["kind"].isna().tolist() == [False, False, False, True]
