"""Parquet, SPSS, Stata and SAS columns keep their stored types and metadata."""

import struct
import uuid
import zipfile
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pyreadstat
import pytest
from saved_tables import get_finding, get_labels, get_matrix, load_table, make_plant_table

from discrim.cli import main
from discrim.core.runtime.errors import InputError
from discrim.io.options import ReadOptions
from discrim.io.parquet import create_parquet_reader
from discrim.io.source import open_source
from discrim.io.statistical_files import create_readstat_reader

WRITERS = {
    "sav": pyreadstat.write_sav,
    "por": pyreadstat.write_por,
    "dta": pyreadstat.write_dta,
    "xpt": pyreadstat.write_xport,
}
AGREEMENT = {1: "Never", 2: "Sometimes", 3: "Always", 9: "Refused"}


def read_texts(path, column, **options):
    with open_source(path, ReadOptions(**options)) as source:
        cells = [*chunk.texts[column] for chunk in source.read_chunks([], [column])]
    return [None if pd.isna(cell) else cell for cell in cells]


def read_numbers(data, column, **options):
    with open_source(data, ReadOptions(**options)) as source:
        return np.concatenate([chunk.numbers[:, 0] for chunk in source.read_chunks([column], [])])


def write_survey(directory, measure):
    table = pd.DataFrame({"item": np.resize([1.0, 3, 2, 9, 2], 20), "group": np.resize([1.0, 2], 20)})
    labels = {"item": AGREEMENT, "group": {1: "control", 2: "treated"}}
    measures = {"item": measure, "group": measure}
    pyreadstat.write_sav(table, path := directory / "a.sav", variable_value_labels=labels, variable_measure=measures)
    return path


@pytest.mark.parametrize(
    ("array", "expected"),
    [
        (pa.array([1234567890123456789, None]), "1234567890123456789"),
        (pa.array([2**64 - 1, None], pa.uint64()), "18446744073709551615"),
        (pa.array([True, None]), "True"),
        (pa.array([0.1, None], pa.float32()), "0.1"),
        (pa.array([0.5, None], pa.float16()), "0.5"),
        (pa.array([Decimal("0.000000010"), None]), "0.000000010"),
        (pa.array([1, None], pa.date32()), "1970-01-02"),
        (pa.array([2932897, None], pa.date32()), "10000-01-01"),
        (pa.array([10**9, None], pa.timestamp("ns")), "1970-01-01 00:00:01"),
        (pa.array([0, None], pa.timestamp("ms", "Europe/Paris")), "1970-01-01 01:00:00+01:00"),
        (pa.array([2932897 * 86_400_000, None], pa.timestamp("ms", "UTC")), "10000-01-01 00:00:00.000+00:00"),
        (pa.array([61, None], pa.duration("s")), "0 days 00:01:01"),
        (pa.array([61_000, None], pa.time32("ms")), "00:01:01"),
        (pa.array([b"text", None]), "text"),
        (pa.array([b"\xff\x00", None]), "0xff00"),
        (pa.array([b"\xff", None]).view(pa.string()), "0xff"),
        (pa.array(["a", None]).dictionary_encode(), "a"),
        (pa.array([uuid.UUID(int=1).bytes, None], pa.uuid()), "00000000-0000-0000-0000-000000000001"),
        (pa.array([[1, 2], None]), "[1, 2]"),
        (pa.array([{"a": "b"}, None]), '{"a": "b"}'),
    ],
)
def test_parquet_values_are_exact_as_text(tmp_path, array, expected):
    pq.write_table(pa.table({"value": array}), path := tmp_path / "a.parquet")
    assert read_texts(path, "value") == [expected, None]


@pytest.mark.parametrize("is_file", [True, False])
def test_typed_numbers_are_not_parsed_as_text(tmp_path, is_file):
    table = pa.table({"price": [Decimal("5.006"), Decimal("-99.900"), None], "flag": [True, False, None]})
    pq.write_table(table, path := tmp_path / "a.parquet")
    data = path if is_file else table
    np.testing.assert_array_equal(read_numbers(data, "price", decimal=",", na=["-99.9"]), [5.006, np.nan, np.nan])
    np.testing.assert_array_equal(read_numbers(data, "flag"), [1, 0, np.nan])


def test_binary_nested_and_out_of_range_columns_are_excluded(tmp_path):
    plants = make_plant_table()
    extra_columns = {
        "image": pa.array([b"\xff\xd8", b"\x89PNG"] * 12),
        "tags": pa.array([["a"], ["b"]] * 12),
        "visit": pa.StructArray.from_arrays([pa.array([2**31 - 1] * 24, pa.date32())], ["day"]),
        "expiry": pa.array([2**31 - 1, 0] * 12, pa.date32()),
        "seen": pa.array([2**62, 0] * 12, pa.timestamp("ms", "UTC")),
    }
    pq.write_table(pa.table({**plants, **extra_columns}), path := tmp_path / "a.parquet")
    np.testing.assert_array_equal(get_matrix(load_table(path).data), plants.drop(columns="species"))


def test_partitioned_directory_is_one_table(tmp_path):
    for name, value in [("site=a%2Fb/dose=0.5", 1), ("site=a%2Fb/dose=10", 2.5), ("site=007/dose=2", None)]:
        (tmp_path / name).mkdir(parents=True)
        pq.write_table(pa.table({"x": [value]}), tmp_path / name / "part-0")
    (tmp_path / "_SUCCESS").touch()
    (tmp_path / "site=007" / ".part-0.crc").write_bytes(b"PAR1")
    reader = create_parquet_reader(tmp_path, "data", ReadOptions(decimal=","))
    assert reader.head.shape == (3, 3)
    frame = pd.concat(chunk.frame for chunk in reader.read_chunks(["x", "dose"], ["site"]))
    assert frame["site"].tolist() == ["007", "a/b", "a/b"]
    np.testing.assert_array_equal(frame[["x", "dose"]], [[np.nan, 2], [1, 0.5], [2.5, 10]])


def test_unreadable_directories_are_rejected(tmp_path):
    with pytest.raises(InputError, match="without Parquet files"):
        create_parquet_reader(tmp_path, "data", ReadOptions())
    (tmp_path / "_delta_log").mkdir()
    with pytest.raises(InputError, match="deleted rows"):
        create_parquet_reader(tmp_path, "data", ReadOptions())


@pytest.mark.parametrize("marker", ["9", "9.0", "Refused", "item=9", "item=Refused"])
@pytest.mark.parametrize("measure", ["nominal", "ordinal"])
def test_na_matches_a_code_or_its_label(tmp_path, measure, marker):
    assert load_table(write_survey(tmp_path, measure), "group", na=[marker]).row_numbers[:5].tolist() == [1, 2, 3, 5, 6]


@pytest.mark.parametrize(
    ("measure", "options", "expected"),
    [
        ("ordinal", {}, ["item"]),
        ("scale", {}, ["item"]),
        ("nominal", {"numeric": ["Item"]}, ["item"]),
        ("nominal", {}, ["item=Never", "item=Sometimes"]),
        ("ordinal", {"categorical": ["item"]}, ["item=Never", "item=Sometimes"]),
    ],
)
def test_measurement_level_selects_codes_or_labels(tmp_path, measure, options, expected):
    dataset = load_table(write_survey(tmp_path, measure), "group", na=["9"], **options)
    assert dataset.preprocessor.output_names.tolist() == expected
    assert get_labels(dataset.data)[:2] == ["control", "treated"]


@pytest.mark.parametrize("measure", ["nominal", "ordinal"])
def test_fit_and_predict_use_the_same_codes(tmp_path, measure):
    path, model_path, output_path = write_survey(tmp_path, measure), tmp_path / "m.discrim", tmp_path / "out.csv"
    assert not main(["fit", str(path), "--label", "group", "--na", "9", "--save", str(model_path)])
    main(["predict", str(model_path), str(path), "--output", str(output_path)])
    predicted = pd.read_csv(output_path)["predicted"]
    assert predicted.isin(["control", "treated"]).tolist() == [True, True, True, False, True] * 4


@pytest.mark.parametrize("suffix", ["sav", "dta"])
def test_distinct_codes_stay_distinct(tmp_path, suffix):
    labels = {"y": {1: "Other", 2: "Other", 3: "other", 4: "5", 6: "Control"}}
    table = pd.DataFrame({"y": [1.0, 2, 3, 4, 5, 6]})
    WRITERS[suffix](table, path := tmp_path / f"a.{suffix}", variable_value_labels=labels)
    assert read_texts(path, "y") == ["Other (1)", "Other (2)", "other (3)", "5", "5 (unlabeled)", "Control"]


@pytest.mark.parametrize(
    ("suffix", "display_format", "value", "expected"),
    [
        ("dta", "%tdDD/NN/CCYY", 366, "1961-01-01"),
        ("dta", "%-td", -1, "1959-12-31"),
        ("dta", "%tw", 53, "1961-01-08"),
        ("dta", "%tm", 13, "1961-02-01"),
        ("dta", "%tq", 5, "1961-04-01"),
        ("dta", "%th", 3, "1961-07-01"),
        ("dta", "%ty", 2020, "2020-01-01"),
        ("dta", "%tbcalendar", 12, "12"),
        ("dta", "%tc", 1500, "1960-01-01 00:00:01.500000"),
        ("dta", "%tcHH:MM", 60_000, "00:01:00"),
        ("dta", "%td", 1e300, "1e+300"),
        ("sav", "MOYR8", 18 * 86_400, "1582-11-01"),
        ("sav", "QYR8", 79 * 86_400, "1583-01-01"),
        ("sav", "DATETIME20", 86_401, "1582-10-15 00:00:01"),
        ("sav", "TIME8", 26 * 3600, "26:00:00"),
        ("sav", "DATE11", 1e18, "1e+18"),
        ("xpt", "MONYY7.", 31, "1960-02-01"),
        ("xpt", "WORDDATE18.", 31, "1960-02-01"),
        ("xpt", "E8601DZ25.", 31, "1960-01-01 00:00:31"),
    ],
)
def test_date_formats_are_dates(tmp_path, suffix, display_format, value, expected):
    table = make_plant_table().assign(seen=[float(value), np.nan] * 12)
    WRITERS[suffix](table, path := tmp_path / f"a.{suffix}", variable_format={"seen": display_format})
    assert "'seen' (dates)" in get_finding(load_table(path), "columns_ignored").text
    assert read_texts(path, "seen")[:2] == [expected, None]


def test_undecodable_column_is_rejected_only_if_it_is_used(tmp_path):
    pyreadstat.write_sav(make_plant_table().assign(note="abcd"), path := tmp_path / "a.sav")
    path.write_bytes(path.read_bytes().replace(b"abcd", b"a\xff\xfed"))
    assert len(load_table(path, ignore="note").data) == 24
    with pytest.raises(InputError, match="--encoding"):
        load_table(path)


@pytest.mark.parametrize("convert", [pa.table, pl.DataFrame])
def test_in_memory_integers_with_a_null_stay_exact(convert):
    ids = [1234567890123456789, 1234567890123456790, None]
    assert read_texts(convert({"x": [1, 2, None], "id": ids}), "id") == [str(ids[0]), str(ids[1]), None]


def test_stata_float_keeps_its_precision(tmp_path):
    table = pd.DataFrame({"a": np.float32([0.1, 0.7, 0.2, 0.4]), "b": [0.3, 0.1, 0.9, 0.2], "y": [0, 1, 0, 1]})
    table.to_stata(path := tmp_path / "a.dta", write_index=False)
    rounding_error = load_table(path, "y").data.rows.rounding_error
    assert rounding_error[0] == np.finfo(np.float32).eps > 1e6 * rounding_error[1]
    assert read_texts(path, "a")[0] == "0.1"


@pytest.mark.parametrize(("record_number", "expected"), [(0, None), (1, "x"), (5, "count"), (3, None)])
def test_weight_variable_is_found_after_a_long_string(tmp_path, record_number, expected):
    table = pd.DataFrame({"x": [1.0], "name": ["a" * 20], "count": [2.0], "z": [3.0]})
    kwargs = {"column_labels": {"x": "Width"}, "missing_ranges": {"x": [{"lo": 8, "hi": 9}]}}
    pyreadstat.write_sav(table, path := tmp_path / "a.sav", **kwargs)
    content = bytearray(path.read_bytes())
    struct.pack_into("<i", content, 76, record_number)
    path.write_bytes(content)
    assert create_readstat_reader(path, "a.sav", ReadOptions(), "sav").weight_column == expected


def test_weight_variable_of_a_portable_file(tmp_path):
    pyreadstat.write_por(pd.DataFrame({"X": [1.0], "W7": [2.0]}), path := tmp_path / "a.por")
    content = path.read_bytes().replace(b"\r\n", b"").replace(b"/70/1/X", b"/62/W770/1/X")
    path.write_bytes(b"".join(content[start : start + 80] + b"\r\n" for start in range(0, len(content), 80)))
    assert create_readstat_reader(path, "a.por", ReadOptions(), "por").weight_column == "W7"


@pytest.mark.parametrize(
    ("words", "encoding", "option"),
    [
        (["ab", "cd"], "ascii", "cp1252"),
        (["да", "не"], "cp1251", "cp1251"),
        (["aé", "aè"], "cp1252", None),
        (["é", "è"], "utf-8", None),
    ],
)
def test_portable_file_is_decoded(tmp_path, words, encoding, option):
    pyreadstat.write_por(pd.DataFrame({"X": [1.5, np.nan], "Y": ["qz", "zq"]}), path := tmp_path / "a.por")
    path.write_bytes(
        path.read_bytes()
        .replace(b"2/qz", b"2/" + words[0].encode(encoding))
        .replace(b"2/zq", b"2/" + words[1].encode(encoding))
    )
    assert read_texts(path, "Y", encoding=option) == words
    np.testing.assert_array_equal(read_numbers(path, "X", encoding=option), [1.5, np.nan])


def test_workbook_with_a_password_is_reported(tmp_path):
    manifest = (
        '<manifest:manifest><manifest:file-entry manifest:full-path="content.xml">'
        "<manifest:encryption-data></manifest:encryption-data></manifest:file-entry></manifest:manifest>"
    )
    with zipfile.ZipFile(path := tmp_path / "locked", "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", manifest)
        archive.writestr("content.xml", b"\x93\x01")
    with pytest.raises(InputError, match="locked is protected by a password"):
        load_table(path)
