"""Reading workbooks, Parquet, SPSS, Stata and SAS files that third-party libraries wrote."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyreadstat
import pytest
from saved_tables import (
    assert_dataset_equals,
    get_finding,
    get_labels,
    get_matrix,
    load_table,
    make_plant_table,
    write_file,
)

from discrim.core.runtime.errors import InputError
from discrim.io import typed_tables

WRITERS = {
    "xlsx": lambda table, path: table.to_excel(path, index=False),
    "parquet": lambda table, path: table.to_parquet(path),
    "sav": pyreadstat.write_sav,
    "dta": pyreadstat.write_dta,
    "xpt": pyreadstat.write_xport,
}


def write_table(directory, suffix, table):
    WRITERS[suffix](table, path := directory / f"plants.{suffix}")
    return path


@pytest.mark.parametrize("suffix", WRITERS)
def test_batched_read_returns_the_same_rows_in_every_format(tmp_path, monkeypatch, suffix):
    monkeypatch.setattr(typed_tables, "BATCH_CELLS", 1)
    monkeypatch.setattr(typed_tables, "MIN_BATCH_ROWS", 2)
    assert_dataset_equals(load_table(write_table(tmp_path, suffix, make_plant_table())))


@pytest.mark.parametrize("suffix", WRITERS)
def test_labels_are_preserved_and_date_columns_are_ignored(tmp_path, suffix):
    table = make_plant_table().assign(
        seen=pd.date_range("2024-01-01", periods=24),
        code=np.resize(["001", "NA", "01"], 24),
        level=np.resize([1.0, 2.0], 24),
    )
    path = write_table(tmp_path, suffix, table)
    assert get_labels(load_table(path, "code").data) == table["code"].tolist()
    dataset = load_table(path, "level", ignore="code")
    assert list(map(repr, dataset.data.classes.tolist())) == ["1", "2"]
    assert "'seen' (dates)" in get_finding(dataset, "columns_ignored").text


@pytest.mark.parametrize("suffix", ["xlsx", "parquet", "sav", "dta"])
def test_truncated_file_is_rejected(tmp_path, suffix):
    content = write_table(tmp_path, suffix, make_plant_table(200)).read_bytes()
    with pytest.raises(InputError, match="cannot be read"):
        load_table(write_file(tmp_path, content[: len(content) * 3 // 4], f"truncated.{suffix}"))


def test_workbook_layout_detection_and_sheet_selection(tmp_path):
    table = make_plant_table()
    totals = table.drop(columns="species").sum().to_frame().T.assign(species="Total")
    with pd.ExcelWriter(path := tmp_path / "plants.xlsx") as workbook:
        pd.DataFrame({"Read me": ["Collected in May"]}).to_excel(workbook, sheet_name="A", index=False)
        table_with_totals = pd.concat([table, totals])
        table_with_totals.to_excel(workbook, sheet_name="Field", index=False, startrow=3, startcol=2)
        workbook.sheets["Field"].write(1, 2, "North field")
        table[:12].to_excel(workbook, sheet_name="Trial", index=False)
    assert_dataset_equals(dataset := load_table(path))
    assert "'Field'" in dataset.read_note
    assert_dataset_equals(load_table(path, header=4))
    assert_dataset_equals(load_table(path, sheet="trial"), table[:12])
    assert_dataset_equals(load_table(path, sheet="3"), table[:12])
    with pytest.raises(InputError, match="Its sheets are 'A', 'Field', 'Trial'"):
        load_table(path, sheet="Plot")


@pytest.mark.parametrize("suffix", ["sav", "dta"])
def test_value_labels_name_the_classes_and_the_categories(tmp_path, suffix):
    table = pd.DataFrame(
        {"age": [31.0, 45, 90, 52, 38, 61], "sex": [1.0, 2, 2, 1, 1, 2], "group": [1.0, 2, 3, 1, 2, 3]}
    )
    value_labels = {"age": {90: "90 or over"}, "sex": {1: "man", 2: "woman"}, "group": {1: "control", 2: "treated"}}
    WRITERS[suffix](table, path := tmp_path / f"a.{suffix}", variable_value_labels=value_labels)
    dataset = load_table(path, "group")
    assert get_labels(dataset.data) == ["control", "treated", "3"] * 2
    assert dataset.preprocessor.output_names.tolist() == ["age", "sex=woman"]
    np.testing.assert_array_equal(get_matrix(dataset.data), table[["age", "sex"]] - [0, 1])


def test_spss_missing_codes_are_missing_values(tmp_path):
    table = make_plant_table()
    table.loc[4, "mass"] = -99
    pyreadstat.write_sav(table, path := tmp_path / "a.sav", missing_ranges={"mass": [-99]})
    assert 5 not in load_table(path).row_numbers


def test_parquet_index_column_is_ignored(tmp_path):
    table = make_plant_table().iloc[[3, 1, 9, 4, 8, 2]]
    assert_dataset_equals(load_table(write_table(tmp_path, "parquet", table)), table)


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas, pa.table])
def test_in_memory_tables_are_read(convert):
    assert_dataset_equals(dataset := load_table(convert(make_plant_table())))
    assert dataset.source == ""
