"""Real-world variants of delimited text parse like a clean file, or raise an error that names the cause."""

import bz2
import gzip
import io
import lzma
import zipfile
from compression import zstd

import numpy as np
import pandas as pd
import pytest
from saved_tables import (
    MEASUREMENTS,
    assert_dataset_equals,
    format_csv,
    get_labels,
    get_matrix,
    load_table,
    make_plant_table,
    write_file,
)

from discrim.core.runtime.errors import InputError
from discrim.io import delimited, reader
from discrim.io.options import ReadOptions
from discrim.io.source import open_source

CLEAN_CSV = format_csv()
HEADER, *ROWS = CLEAN_CSV.splitlines()
TOTALS = ",".join(f"{make_plant_table()[name].sum():.2f}" for name in MEASUREMENTS)


def join_lines(*rows):
    return "\n".join(rows) + "\n"


def group_thousands(mark):
    return make_plant_table().assign(mass=[f"{mass:,}".replace(",", mark) for mass in make_plant_table()["mass"]])


def create_zip(*members):
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        for index, member in enumerate(members):
            archive.writestr(f"{index}.csv", member)
    return content.getvalue()


FILE_VARIANTS = {
    "semicolons": format_csv(sep=";"),
    "tabs": format_csv(sep="\t"),
    "pipes": format_csv(sep="|"),
    "decimal commas": format_csv(sep=";", decimal=","),
    "quoted decimal commas": format_csv(decimal=","),
    "thousands commas": format_csv(group_thousands(",")),
    "thousands points": format_csv(group_thousands("."), sep=";", decimal=","),
    "thousands spaces": format_csv(group_thousands("\u202f"), sep=";", decimal=","),
    "thousands apostrophes": format_csv(group_thousands("'"), sep=";"),
    "sep line": "sep=;\r\n" + format_csv(sep=";"),
    "title": join_lines("Plants, by the north field", "", HEADER, *ROWS),
    "padded title": join_lines("Plants,,,", ",,,", HEADER, *ROWS),
    "export details": join_lines("Exported,2024-01-05", "Rows,24", "", HEADER, *ROWS),
    "group names": join_lines("Size,,Trend,", HEADER, *ROWS),
    "units": join_lines(HEADER, "cm,g,1/s,", *ROWS),
    "empty rows": join_lines("", HEADER, "", ROWS[0], "   ", ",,,", *ROWS[1:], ",,,", ""),
    "trailing separators": CLEAN_CSV.replace("\n", ",\n"),
    "trailing separators on rows": join_lines(HEADER, *(f"{row}," for row in ROWS)),
    "trailing separator on the header": join_lines(f"{HEADER},", *ROWS),
    "trailing separator on one row": join_lines(HEADER, f"{ROWS[0]},", *ROWS[1:]),
    "total": join_lines(HEADER, *ROWS, f"{TOTALS},Total"),
    "total with no keyword": join_lines(HEADER, *ROWS, f"{TOTALS},"),
    "total in another language": join_lines(HEADER, *ROWS, f"{TOTALS},Yhteensä"),
    "total in a numeric column": join_lines(HEADER, *ROWS, f"Total,{TOTALS.partition(',')[2]},"),
    "total and footnote": join_lines(HEADER, *ROWS, f"{TOTALS},Total", "", "Source: our survey"),
    "total and mean": join_lines(HEADER, *ROWS, f"{TOTALS},Total", "35,4000,0.1,Mean"),
    "write.csv": format_csv(index=True, quoting=2),
    "write.table": format_csv(index=True, index_label=False, sep=" ", quoting=2),
    "write.table with tabs": format_csv(index=True, index_label=False, sep="\t"),
    "spaces": format_csv(quoting=1).replace(",", ", "),
    "spaces after values": CLEAN_CSV.replace(",", " ,"),
    "capital names": join_lines(HEADER.upper(), *ROWS),
    "windows lines": CLEAN_CSV.replace("\n", "\r\n"),
    "old mac lines": CLEAN_CSV.replace("\n", "\r"),
    "no last line end": CLEAN_CSV.rstrip(),
    "code fence": f"```csv\n{CLEAN_CSV}```\n",
    "utf-8 with a BOM": CLEAN_CSV.encode("utf-8-sig"),
    "utf-16": format_csv(sep="\t").encode("utf-16"),
    "windows western": CLEAN_CSV.encode("cp1252"),
    "gzip": gzip.compress(CLEAN_CSV.encode()),
    "bzip2": bz2.compress(CLEAN_CSV.encode()),
    "xz": lzma.compress(CLEAN_CSV.encode()),
    "zstandard": zstd.compress(CLEAN_CSV.encode()),
    "zip": create_zip(CLEAN_CSV),
}


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(delimited, "MIN_BLOCK_BYTES", 64)
    monkeypatch.setattr(delimited, "BLOCK_BYTES_PER_COLUMN", 1)


@pytest.mark.parametrize("variant", FILE_VARIANTS)
def test_file_variant_matches_the_clean_file(tmp_path, variant):
    assert_dataset_equals(load_table(write_file(tmp_path, FILE_VARIANTS[variant])))


@pytest.mark.parametrize("variant", ["title", "utf-16", "gzip", "total", "windows lines", "empty rows"])
def test_block_boundaries_do_not_affect_the_result(tmp_path, small_blocks, variant):
    path = write_file(tmp_path, FILE_VARIANTS[variant])
    assert_dataset_equals(load_table(path))
    with open_source(path) as source:
        chunks = list(source.read_chunks(["mass"], []))
    assert len(chunks) > 5
    assert np.concatenate([chunk.row_numbers for chunk in chunks]).tolist() == list(range(1, 25))
    assert 0.9 < sum(chunk.file_fraction for chunk in chunks) < 1.001


def test_line_breaks_and_unpaired_quotes_are_preserved_across_blocks(tmp_path, small_blocks):
    values = ["a\nb\n" * 12, '5" pot', 'say "hi",\nthen', "plain"]
    notes = np.random.default_rng(0).choice(values, 60).tolist()
    cells = [note if "pot" in note else '"' + note.replace('"', '""') + '"' for note in notes]
    path = write_file(tmp_path, join_lines("x,note", *(f"{i},{cell}" for i, cell in enumerate(cells))))
    with open_source(path) as source:
        frame = pd.concat(chunk.frame for chunk in source.read_chunks(["x"], ["note"]))
    assert frame["x"].tolist() == list(range(60))
    assert frame["note"].tolist() == notes


def test_read_note_lists_detected_settings_and_is_empty_for_a_clean_file(tmp_path):
    assert load_table(write_file(tmp_path, CLEAN_CSV)).read_note == ""
    content = ("Plants\n" + format_csv(sep=";", decimal=",")).encode("cp1252")
    read_note = load_table(write_file(tmp_path, content)).read_note
    assert all(phrase in read_note for phrase in ["cp1252", "semicolon", "decimal", "1 row above"])


@pytest.mark.parametrize(("values", "encoding"), [(("сосна", "берёза"), "cp1251"), (("Ä", "Ö"), "cp1252")])
def test_ambiguous_code_page_requires_the_encoding_option(tmp_path, values, encoding):
    table = make_plant_table().assign(species=np.resize(values, 24))
    path = write_file(tmp_path, format_csv(table).encode(encoding))
    with pytest.raises(InputError, match="--encoding"):
        load_table(path)
    assert_dataset_equals(load_table(path, encoding=encoding), table)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize("values", [("Ä", "Ö"), ("ÉTÉ", "HIVER"), ("§1", "§2"), ("a±b", "x²"), ("é", "charset=cp1252")])
def test_encoding_detection_preserves_unusual_characters(tmp_path, encoding, values):
    table = pd.DataFrame({"°C": make_plant_table()["length"], "species": np.resize(values, 24)})
    dataset = load_table(write_file(tmp_path, format_csv(table).encode(encoding)))
    assert dataset.preprocessor.output_names.tolist() == ["°C"]
    assert get_labels(dataset.data) == table["species"].tolist()


def test_standard_input_can_be_read_twice(monkeypatch):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(FILE_VARIANTS["gzip"])))
    with open_source("-") as source:
        for _ in range(2):
            (chunk,) = source.read_chunks(["mass"], [])
            assert chunk.frame["mass"].tolist() == make_plant_table()["mass"].tolist()


def test_labeled_total_row_is_kept_if_its_values_are_not_the_sums(tmp_path):
    dataset = load_table(write_file(tmp_path, join_lines(HEADER, *ROWS, "20,700,0.5,Total")))
    assert get_labels(dataset.data)[-1] == "Total"
    assert "not the totals" in dataset.read_note


def test_coincidental_sum_row_is_kept(tmp_path):
    assert load_table(write_file(tmp_path, "x,y,species\n1,1,a\n2,3,b\n3,4,a\n")).rows_read == 3


@pytest.mark.parametrize(("sep", "mark"), [(";", "."), (";", ","), (",", ","), ("\t", ",")])
def test_ambiguous_decimal_mark_requires_an_option(tmp_path, sep, mark):
    path = write_file(tmp_path, format_csv(group_thousands(mark)[["mass", "species"]], sep=sep))
    with pytest.raises(InputError, match=r"'mass'.*--decimal"):
        load_table(path)
    mass = make_plant_table()["mass"]
    np.testing.assert_array_equal(get_matrix(load_table(path, thousands=mark).data)[:, 0], mass)
    as_decimals = np.where(mass < 1000, mass, mass / 1000)
    np.testing.assert_array_equal(get_matrix(load_table(path, decimal=mark).data)[:, 0], as_decimals)


def test_one_typo_does_not_change_the_decimal_mark(tmp_path):
    path = write_file(tmp_path, 'x,species\n1.234,a\n2.345,b\n"3,5",a\n4.567,b\n')
    with pytest.raises(InputError, match="--decimal"):
        load_table(path)


def test_one_column_can_have_decimal_commas(tmp_path):
    with open_source(write_file(tmp_path, "x\n1,5\n2,25\n")) as source:
        (chunk,) = source.read_chunks(["x"], [])
    assert chunk.frame["x"].tolist() == [1.5, 2.25]


@pytest.mark.parametrize("marker", ["", "NA", "?"])
def test_wide_file_with_missing_values(tmp_path, marker):
    values = np.random.default_rng(0).normal(size=(6, 300))
    values[2, ::7] = np.nan
    table = pd.DataFrame(values).add_prefix("g").assign(species=["a", "None"] * 3)
    dataset = load_table(write_file(tmp_path, format_csv(table, na_rep=marker)))
    np.testing.assert_array_equal(get_matrix(dataset.data), np.delete(values, 2, axis=0))


def test_infinity_can_be_a_missing_value_marker(tmp_path):
    path = write_file(tmp_path, join_lines(HEADER, *ROWS, "-Inf,2,3,fir"))
    assert len(load_table(path, na="-Inf").data) == len(ROWS)
    with pytest.raises(InputError, match="infinite"):
        load_table(path, na="Inf")


def test_numeric_column_names_are_detected_as_a_header(tmp_path):
    dataset = load_table(write_file(tmp_path, join_lines("400,402.5,405,species", *ROWS)))
    assert dataset.preprocessor.output_names.tolist() == ["400", "402.5", "405"]
    assert_dataset_equals(dataset)


def test_options_override_header_and_encoding_detection(tmp_path):
    assert_dataset_equals(load_table(write_file(tmp_path, join_lines(*ROWS)), "column4", header=0))
    assert_dataset_equals(load_table(write_file(tmp_path, join_lines("a,b,c,d", "", HEADER, *ROWS)), header=3))
    table = make_plant_table().assign(species=np.resize(["пихта", "лиственница", "ель"], 24))
    path = write_file(tmp_path, format_csv(table).encode("cp1251"))
    assert_dataset_equals(load_table(path, encoding="cp1251"), table)


EXPECTED_ERRORS = {
    "": "is empty",
    HEADER: "no rows",
    join_lines(*ROWS): "no column names.*--header 0",
    CLEAN_CSV[:-14]: "row 24 .* fields where the header has 4.*truncated",
    join_lines(HEADER, *ROWS[:-1]) + "1,2,3,lar": "row 24 .*'lar'.*truncated",
    join_lines(HEADER, *ROWS) + '1,2,3,"fi': "never closed",
    join_lines(HEADER, "1,2,3,4,fir", *ROWS): "row 1 .*5 fields",
    join_lines(HEADER, *ROWS[:5], "1,2,3,4,fir", *ROWS[5:]): "row 6 .*5 fields",
    join_lines(HEADER, *ROWS[:5], "1,2,fir", *ROWS[5:]): "row 6 .*3 fields",
    join_lines(HEADER, *ROWS[:2], "1,heavy,3,fir", *ROWS[2:]): "row 3 .*'heavy' in column 'mass'",
    join_lines(HEADER, "1,heavy,3,fir", *ROWS): "row 1 .*'heavy' in column 'mass'",
    join_lines(HEADER, *ROWS, '1,"1,5",3,fir'): "row 25 .*'1,5'.*--decimal",
    join_lines(HEADER, *ROWS, "inf,2,3,fir"): "row 25 .*infinite value in column 'length'",
    join_lines("mass,mass,change,species", *ROWS): "more than one column named 'mass'",
    format_csv(make_plant_table().assign(mass=make_plant_table()["mass"].astype(str) + " g")): "unit in column 'mass'",
    FILE_VARIANTS["gzip"][:-20]: "cannot be read",
    create_zip(CLEAN_CSV, CLEAN_CSV): "holds 2 files",
    CLEAN_CSV.encode("utf-16-le"): "name its encoding",
    bytes(range(256)) * 4: "--encoding",
}


@pytest.mark.parametrize("content", EXPECTED_ERRORS, ids=EXPECTED_ERRORS.values())
def test_malformed_file_raises_a_single_line_error(tmp_path, content):
    with pytest.raises(InputError, match=EXPECTED_ERRORS[content]) as error:
        load_table(write_file(tmp_path, content))
    assert "\n" not in str(error.value)


def test_nonexistent_file_and_directory_are_rejected(tmp_path):
    with pytest.raises(InputError, match="no file"):
        load_table(tmp_path / "absent.csv")
    with pytest.raises(InputError, match="directory"):
        load_table(tmp_path)


def test_too_many_columns_are_rejected(tmp_path, monkeypatch):
    monkeypatch.setattr(reader, "MAX_COLUMNS", 3)
    with pytest.raises(InputError, match="4 columns, and the limit is 3"):
        load_table(write_file(tmp_path, CLEAN_CSV))


def test_lenient_read_keeps_every_row_and_records_row_errors(tmp_path):
    path = write_file(tmp_path, join_lines(HEADER, *ROWS[:3], "1,heavy,3,fir", "", "1,2", "1,NA,3,NA"))
    with open_source(path) as source:
        (chunk,) = source.read_chunks(MEASUREMENTS, ["species"], lenient=True)
    assert sorted(chunk.row_errors) == [3, 4]
    assert "'heavy' in column 'mass'" in str(chunk.row_errors[3])
    assert chunk.frame["mass"].isna().tolist() == [False, False, False, True, False, True]
    assert chunk.frame["species"].iloc[-1] == "NA"


@pytest.mark.parametrize("first_row", ["A1,lost,lost", "Ann,missing,missing"])
def test_first_row_without_measurements_is_not_a_units_row(tmp_path, first_row):
    with open_source(write_file(tmp_path, join_lines("id,x,y", first_row, "A2,1,2", "A3,3,5"))) as source:
        (chunk,) = source.read_chunks(["x", "y"], ["id"], lenient=True)
    assert (len(chunk), list(chunk.row_errors)) == (3, [0])


def test_column_names_match_exactly_before_normalization(tmp_path):
    with open_source(write_file(tmp_path, "t,T,Body mass,cafe\u0301,ab,AB\n1,2,3,4,5,6\n")) as source:
        matches = [source.find_column(name) for name in ["t", "T", " body_MASS", "CAFÉ"]]
        assert matches == ["t", "T", "Body mass", "café"]
        with pytest.raises(InputError, match="Did you mean 'Body mass'"):
            source.find_column("bodymas")
        with pytest.raises(InputError, match="could be any of"):
            source.find_column("Ab")


@pytest.mark.parametrize(
    "options",
    [
        {"encoding": "nonsense"},
        {"encoding": "hex"},
        {"sep": ";;"},
        {"decimal": ";"},
        {"decimal": ",", "thousands": ","},
        {"header": -1},
        {"labels": "lower"},
        {"separator": ";"},
    ],
)
def test_error_names_the_invalid_option(options):
    with pytest.raises(InputError, match=next(iter(options))):
        ReadOptions.from_mapping(options)
