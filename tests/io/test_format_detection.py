"""The format and the encoding are detected from enough evidence."""

import struct
from compression import zstd

import pandas as pd
import pyreadstat
import pytest

from discrim.io.source import open_source


def read_column(path, name):
    with open_source(path) as source:
        return [*chunk.texts[name] for chunk in source.read_chunks([], [name])]


@pytest.mark.parametrize("name", ["PAR1", "BZh", "BZh9", "$FL2", "<stata_dta>", "HEADER RECORD*******LIB"])
def test_text_can_start_with_a_magic_number(tmp_path, name):
    (path := tmp_path / "table.csv").write_text(f"{name},y\n1,a\n2,PAR1")
    assert read_column(path, name) == ["1", "2"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize("suffix", [".dta", ".por", ".sas7bdat"])
def test_text_can_have_the_suffix_of_a_binary_format(tmp_path, suffix, encoding):
    (path := tmp_path / f"table{suffix}").write_text("x,y\n1,a\n2,b\n", encoding=encoding)
    assert read_column(path, "y") == ["a", "b"]


@pytest.mark.parametrize("file_format", ["por", "xport", "sav", "dta"])
def test_statistical_formats_need_no_suffix(tmp_path, file_format):
    getattr(pyreadstat, f"write_{file_format}")(pd.DataFrame({"Y": ["a", "b"]}), str(path := tmp_path / "table"))
    assert read_column(path, "Y") == ["a", "b"]


@pytest.mark.parametrize("value", ["≤50", "é", "→←↑↓§§", "€", "±°÷", "Ж", "猫", "🙂"])
def test_short_utf8_is_utf8(tmp_path, value):
    (path := tmp_path / "table.csv").write_text(f"x0,age\n0.5312345678901,{value}\n")
    assert read_column(path, "age") == [value]


def test_zstandard_with_skippable_frames(tmp_path):
    """pzstd precedes every frame with a skippable frame that holds its size."""
    frames = map(zstd.compress, [b"x,y\n1,a\n2", b",b\n3,c\n"])
    content = b"".join(struct.pack("<III", 0x184D2A50, 4, len(frame)) + frame for frame in frames)
    (path := tmp_path / "table.zst").write_bytes(content)
    assert read_column(path, "y") == ["a", "b", "c"]


def test_partitioned_parquet_directory(tmp_path):
    pd.DataFrame({"x": [1.5, 2.5], "y": ["a", "b"]}).to_parquet(tmp_path / "table", partition_cols=["y"])
    assert read_column(tmp_path / "table", "y") == ["a", "b"]
