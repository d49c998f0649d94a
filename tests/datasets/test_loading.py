"""Loading a table as labeled data: labels, column roles, missing values, test rows and streaming."""

import numpy as np
import pandas as pd
import pytest
from reference_data import get_data_path
from saved_tables import (
    MEASUREMENTS,
    assert_dataset_equals,
    format_csv,
    get_finding,
    get_labels,
    get_matrix,
    load_table,
    make_plant_table,
    write_file,
)

from discrim.core.runtime.errors import InputError
from discrim.datasets import chunk_encoding, table_statistics
from discrim.datasets.chunk_encoding import read_encoded_chunks
from discrim.datasets.label_normalization import match_label
from discrim.datasets.loading import load_dataset, load_test_rows
from discrim.datasets.row_selection import HoldoutTable
from discrim.io import delimited
from discrim.io.options import ReadOptions
from discrim.io.source import open_source
from discrim.preprocessing.preprocessor import Preprocessor
from discrim.streaming.training_files import open_training_files


@pytest.fixture
def write_csv(tmp_path):
    return lambda table, name="plants.csv": write_file(tmp_path, format_csv(table), name)


def make_table(**columns):
    return make_plant_table().assign(**{name: np.resize(values, 24) for name, values in columns.items()})


def make_soil_table():
    return make_table(soil=["clay", "sand", "sand", "peat"])


@pytest.mark.parametrize(
    ("spellings", "classes"),
    [
        (["NA", "None", "null"], ["NA", "None", "null"]),
        (["001", "01", "1"], ["001", "01", "1"]),
        (["10", "2", "-1"], [-1, 2, 10]),
        (["1.0", "2.0", "2"], [1, 2]),
        (["1.1", "1.10"], ["1.1", "1.10"]),
        (["true", "false"], ["false", "true"]),
        (["Yes", "No", "No", "no", "Yes", "YES"], ["No", "Yes"]),
    ],
)
def test_labels_keep_their_spelling(write_csv, spellings, classes):
    assert load_table(write_csv(make_table(species=spellings))).data.classes.tolist() == classes


def test_spellings_are_merged_in_files_only_and_reported(write_csv):
    table = make_plant_table()
    table.loc[:2, "species"] = ["FIR", "larch ", "e\u0301pice\u0301a"]
    assert_dataset_equals(dataset := load_table(write_csv(table)))
    assert "'FIR' as 'fir'" in get_finding(dataset, "labels_merged").text
    assert "FIR" in load_table(write_csv(table), labels="exact").data.classes
    assert get_labels(load_table(table).data) == table["species"].tolist()


@pytest.mark.parametrize("column", ["species", "genotype"])
@pytest.mark.parametrize("codes", [["AA", "Aa", "aa"], ["AABB", "AaBb", "aabb"]])
def test_short_codes_need_the_option(write_csv, column, codes):
    path = write_csv(make_table(**{column: [*codes, "zero"]}))
    with pytest.raises(InputError, match=rf"{column}.*--labels exact.*--labels fold"):
        load_table(path)
    for mode, count in [("exact", 4), ("fold", 2)]:
        dataset = load_table(path, labels=mode)
        assert len(dataset.preprocessor.columns[-1].categories or dataset.data.classes) == count


def test_labels_in_memory_keep_their_type():
    assert load_table(make_table(species=[True, False])).data.classes.dtype == bool
    assert load_table(make_table(species=["1", "2"])).data.classes.tolist() == ["1", "2"]


def test_a_user_supplied_label_matches_its_class():
    assert match_label("2", np.array([1, 2])) == 2
    assert match_label("FIR", np.array(["fir", "larch"], dtype=object)) == "fir"
    assert match_label("aA", np.array(["AA", "Aa"], dtype=object)) == "aA"


def test_text_becomes_categories(write_csv):
    table = make_soil_table()
    expected = pd.get_dummies(table.drop(columns="species"), drop_first=True, dtype=float)
    table.loc[1, "soil"] = "Sand "
    dataset = load_table(write_csv(table))
    assert dataset.data.rows.names.tolist() == [*MEASUREMENTS, "soil=peat", "soil=sand"]
    np.testing.assert_array_equal(get_matrix(dataset.data), expected)


@pytest.mark.parametrize("in_memory", [False, True])
@pytest.mark.parametrize(
    ("name", "values", "reason"),
    [
        ("tag", [f"P{i}" for i in range(24)], "identifiers"),
        ("plot_id", [17, 4, 9], "identifiers"),
        ("n", np.arange(1, 25), "row numbers"),
        ("seen", ["2024-01-05", "2024-02-11"], "dates"),
        ("seen", ["5/1/2024 10:30", "11/2/2024 09:00"], "dates"),
        ("seen", ["5 Jan 2024", "March 3, 2024"], "dates"),
        ("site", ["north"], "one value only"),
        ("spare", [np.nan], "empty"),
    ],
)
def test_non_feature_columns_are_excluded_and_reported(write_csv, in_memory, name, values, reason):
    table = make_table(**{name: values})
    assert_dataset_equals(dataset := load_table(table if in_memory else write_csv(table)))
    assert f"{name!r} ({reason})" in get_finding(dataset, "columns_ignored").text


def test_features_and_options_override_the_inferred_roles(write_csv):
    path = write_csv(make_table(**{"n": np.arange(24), "a,b": [3, 5, 7]}))
    assert load_table(path, features=["N,mass", "a,b"]).preprocessor.output_names.tolist() == ["n", "mass", "a,b"]
    dataset = load_table(path, ignore=["length, mass"], categorical=["a,b"])
    assert dataset.preprocessor.output_names.tolist() == ["change", "a,b=5", "a,b=7"]
    with pytest.raises(InputError, match="is the label"):
        load_table(path, features=["species"])


def test_a_column_that_starts_empty_is_inferred_from_later_rows(write_csv, monkeypatch):
    monkeypatch.setattr(delimited, "HEAD_ROWS", 6)
    table = make_plant_table()
    table.loc[:9, "mass"] = np.nan
    np.testing.assert_array_equal(get_matrix(load_table(write_csv(table)).data), table[MEASUREMENTS][10:])


@pytest.mark.parametrize("missing_marker", ["", "NA", "n/a", "#DIV/0!", "-999"])
def test_rows_with_missing_values_are_dropped_and_counted(write_csv, missing_marker):
    table = make_plant_table().astype({"mass": object})
    table.loc[2, "mass"], table.loc[6, "species"] = missing_marker, ""
    dataset = load_table(write_csv(table), na=["-999"])
    assert set(range(1, 25)) - set(dataset.row_numbers) == {3, 7}
    dropped_finding = get_finding(dataset, "rows_dropped")
    assert (dropped_finding.severity, dropped_finding.text[:12]) == ("info", "2 of 24 rows")


def test_dropping_a_fifth_of_the_rows_or_a_class_is_a_warning_that_names_the_column():
    many_missing, rare_class = make_plant_table(), make_plant_table()
    many_missing.loc[:4, "change"] = np.nan
    rare_class.loc[0, ["change", "species"]] = np.nan, "yew"
    for table, expected_text in [
        (many_missing, "5 in column 'change'"),
        (rare_class, "'yew', mostly to column 'change'"),
    ]:
        dropped_finding = get_finding(load_table(table), "rows_dropped")
        assert dropped_finding.severity == "warning"
        assert expected_text in dropped_finding.text


def test_missing_values_can_be_imputed(write_csv):
    table = make_soil_table()
    table.loc[0, "length"], table.loc[1, "soil"], table.loc[2, "species"] = np.nan, None, None
    dataset, kept = load_table(write_csv(table), missing="fill"), table.drop(index=2)
    proportions = kept["soil"].value_counts(normalize=True)[["peat", "sand"]].tolist()
    assert get_matrix(dataset.data)[0, 0] == pytest.approx(kept["length"].mean())
    assert get_matrix(dataset.data)[1, 3:] == pytest.approx(proportions)
    assert np.argwhere(np.isnan(get_matrix(dataset.incomplete_data))).tolist() == [[0, 0], [1, 3], [1, 4]]


@pytest.mark.parametrize("by_name", [False, True])
def test_weights_and_groups_follow_their_rows(write_csv, by_name):
    table = make_table(count=[1, 2, 3], plot=["b", "a"])
    table.loc[0, "length"] = np.nan
    groups, weights = ("Plot", "Count") if by_name else (table["plot"], table["count"])
    ignore = None if by_name else ["plot", "count"]
    dataset = load_dataset(write_csv(table), "species", None, ignore, groups, weights)
    assert dataset.preprocessor.output_names.tolist() == MEASUREMENTS
    assert dataset.data.weights.tolist() == table["count"][1:].tolist()
    assert dataset.groups.tolist() == (table["plot"][1:] == "b").tolist()


def test_exceeded_limits_and_invalid_labels_are_rejected(monkeypatch):
    with pytest.raises(InputError, match="a measurement, not classes"):
        load_table(make_plant_table(), "length")
    with pytest.raises(InputError, match="only one class"):
        load_table(make_table(species=["fir"]))
    with pytest.raises(InputError, match=r"Row 2 .* cannot be negative"):
        load_dataset(make_table(count=[1, -1]), "species", weights="count")
    monkeypatch.setattr(table_statistics, "MAX_CATEGORIES", 2)
    with pytest.raises(InputError, match=r"'soil'.*limit for categories"):
        load_table(make_soil_table())
    monkeypatch.setattr(table_statistics, "MAX_CLASSES", 2)
    with pytest.raises(InputError, match="limit for classes"):
        load_table(make_plant_table())


def test_test_rows_take_the_training_columns_and_classes(write_csv):
    dataset = load_table(write_csv(make_soil_table()))
    test = make_soil_table()[:5].iloc[:, ::-1].rename(columns=str.upper).drop(columns="CHANGE")
    test.loc[0, ["SPECIES", "SOIL"]] = "Fir", "SAND"
    test.loc[1, "SOIL"], test.loc[2, "MASS"] = "chalk", np.nan
    preprocessor = Preprocessor(dataset.preprocessor.columns, selected=(4, 1))
    test_data, _, findings = load_test_rows(HoldoutTable(write_csv(test), ReadOptions(), []), dataset, preprocessor)
    assert get_labels(test_data) == ["fir", "fir", "larch"]
    np.testing.assert_array_equal(get_matrix(test_data).T, [[1, 0, 0], test["MASS"][[0, 3, 4]]])
    assert "'MASS'" in findings[0].text
    assert "'chalk'" in findings[1].text
    with pytest.raises(InputError, match="Unknown class 'yew'"):
        load_test_rows(HoldoutTable(write_csv(test.assign(SPECIES="yew")), ReadOptions(), []), dataset, preprocessor)


def test_streamed_files_equal_one_loaded_table(write_csv, monkeypatch):
    table = make_soil_table().assign(species=np.resize(["1", "2"], 24), n=np.arange(24))
    table.loc[20, ["species", "soil"]] = "1.0", "Clay"
    table.loc[21, "soil"], table.loc[22, "length"] = "chalk", np.nan
    dataset = load_table(write_csv(table))
    monkeypatch.setattr(chunk_encoding, "MAX_ENCODED_VALUES", 30)
    second = table[12:].iloc[:, ::-1].rename(columns=str.upper)
    paths = [write_csv(table[:12], "a.csv"), write_csv(second, "b.csv")]
    with open_training_files(paths, "species") as files:
        chunks_by_file = files.map_files(lambda file: list(file.read_labeled_data(files.preprocessor)), "Reading")
        chunks = [*file_chunks for file_chunks in chunks_by_file]
    assert len(chunks) > 2
    assert files.preprocessor.columns == dataset.preprocessor.columns
    np.testing.assert_array_equal(np.vstack(list(map(get_matrix, chunks))), get_matrix(dataset.data))
    label_mapping = files.statistics.build_label_mapping()
    assert [label_mapping[spelling] for chunk in chunks for spelling in get_labels(chunk)] == get_labels(dataset.data)
    assert files.statistics.build_findings() == list(dataset.findings)


def test_every_new_row_is_encoded_or_has_an_error(write_csv, tmp_path):
    preprocessor = load_table(write_csv(make_soil_table())).preprocessor
    rows = ["SAND,1,007,3", "chalk,1,2,3", "clay,,2,3", "clay,1,lots,3", "peat,4,5,6"]
    path = write_file(tmp_path, "\n".join(["Soil,change,mass,length", *rows]), "new.csv")
    with open_source(path) as source:
        ((values, row_errors, chunk),) = read_encoded_chunks(source, preprocessor, keep=["mass"])
    np.testing.assert_array_equal(values[[0, 4]], [[3, 7, 1, 0, 1], [6, 5, 4, 1, 0]])
    assert np.isnan(values[[1, 3]]).all() and np.flatnonzero(np.isnan(values[2])).tolist() == [2]
    assert sorted(row_errors) == [1, 3]
    assert all(expected_text in str(row_errors[row]) for row, expected_text in [(1, "chalk"), (3, "lots")])
    assert chunk.frame["mass"].tolist() == ["007", "2", "2", "lots", "5"]


def test_penguins_need_only_the_label():
    dataset = load_table(path := get_data_path("penguins"), "class")
    assert len(dataset.data) == len(pd.read_csv(path).dropna())
    assert len(dataset.preprocessor.columns) == 7
