"""Options that select rows and columns give the result of editing the table."""

import numpy as np
import pandas as pd
import pyreadstat
import pytest

import discrim
from discrim import InputError
from discrim.datasets.loading import load_dataset, load_test_rows
from discrim.datasets.row_selection import HoldoutTable
from discrim.io.options import ReadOptions
from discrim.streaming.training_files import open_training_files

FEATURES = ["x0", "x1"]


@pytest.fixture
def table():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(120, 2)).round(3), columns=FEATURES)
    choices = {"site": ["north", "south", "east"], "sex": ["male", "female"], "y": ["oak", "elm"]}
    return frame.assign(**{name: rng.choice(values, 120) for name, values in choices.items()})


@pytest.fixture(params=["memory", "csv", "parquet", "xlsx"])
def store_table(request, tmp_path):
    def store(frame, name="table"):
        if request.param == "memory":
            return frame
        path = tmp_path / f"{name}.{request.param}"
        getattr(frame, f"to_{request.param.replace('xlsx', 'excel')}")(path, index=False)
        return path

    return store


def load_table(data, label="y", features=FEATURES, **options):
    return load_dataset(data, label, features, file_options=options)


def load_split(data, test=None, test_where=None, test_sheet=None, **options):
    holdout = HoldoutTable.from_arguments(data, ReadOptions(**options), test, test_where, test_sheet)
    dataset = load_dataset(data, "y", file_options=options, detect_dependence=True, holdout=holdout)
    return dataset, load_test_rows(holdout, dataset, dataset.preprocessor)[0]


def assert_rows_equal(data, expected):
    np.testing.assert_array_equal(data.rows.read_dense()[:, :2], expected[FEATURES])
    assert data.classes[data.codes].tolist() == expected.y.tolist()


@pytest.mark.parametrize("where", ["site=north,South", ["Site != east"], {"site": ["north", "south"]}])
def test_where_keeps_matching_rows_and_their_numbers(table, store_table, where):
    dataset, expected = load_table(store_table(table), where=where), table[table.site != "east"]
    assert_rows_equal(dataset.data, expected)
    assert dataset.row_numbers.tolist() == (expected.index + 1).tolist()
    assert dataset.rows_read == len(expected)


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ("site=north,suoth", "'suoth', which does not occur"),
        ("sites=north", "Did you mean 'site'"),
        ("x0>=1", "must be like COLUMN=A,B"),
        (["site=north", "site=south"], "no row that satisfies site=north and site=south"),
    ],
)
def test_invalid_condition_is_rejected(table, where, message):
    with pytest.raises(InputError, match=message):
        load_table(table, where=where)


def test_roles_and_errors_follow_the_selected_rows(table, tmp_path):
    is_north = table.site == "north"
    table = table.assign(n=range(120), extra=table.x0.mask(is_north), x1=table.x1.astype(str))
    table.loc[table.index[~is_north][0], "x1"] = "broken"
    table.to_csv(path := tmp_path / "table.csv", index=False)
    assert list(load_table(path, features=None, where="site=north").preprocessor.input_names) == [*FEATURES, "sex"]


def test_weight_array_covers_the_whole_table(table):
    dataset = load_dataset(table, "y", weights=np.arange(120) + 0.5, file_options={"where": "sex=male"})
    np.testing.assert_array_equal(dataset.data.weights, table.index[table.sex == "male"] + 0.5)


def test_test_where_holds_out_rows(table, store_table):
    dataset, test = load_split(store_table(table), test_where="site=east", where="sex=male")
    assert list(dataset.preprocessor.input_names) == FEATURES
    assert_rows_equal(dataset.data, table.query("site != 'east' and sex == 'male'"))
    assert_rows_equal(test, table.query("site == 'east' and sex == 'male'"))


def test_test_where_overrides_where_on_its_column(table):
    dataset, test = load_split(table, test_where="site=east", where="site=north")
    assert_rows_equal(dataset.data, table[table.site == "north"])
    assert_rows_equal(test, table[table.site == "east"])


def test_where_is_dropped_if_no_test_row_satisfies_it(table):
    east = table[table.site == "east"]
    assert_rows_equal(load_split(table, test=east, where="site=north")[1], east)


def test_test_sheet_is_in_the_same_workbook(table, tmp_path):
    with pd.ExcelWriter(path := tmp_path / "book.xlsx") as writer:
        table[:80].to_excel(writer, sheet_name="Train", index=False)
        table[80:].to_excel(writer, sheet_name="Test", index=False)
    dataset, test = load_split(path, test_sheet="Test")
    assert_rows_equal(dataset.data, table[:80])
    assert_rows_equal(test, table[80:])


def test_two_labels_give_combinations(table, store_table):
    table.loc[0, "sex"] = None
    dataset = load_table(store_table(table), ["y", "sex"], features=None)
    assert dataset.data.classes[dataset.data.codes].tolist() == (table.y + " / " + table.sex)[1:].tolist()
    assert list(dataset.preprocessor.input_names) == [*FEATURES, "site"]


def test_combinations_with_the_separator_stay_distinct(table):
    table = table.assign(y=["a / b", "a"] * 60, sex=["c", "b / c"] * 60)
    assert len(load_table(table, ["y", "sex"]).data.classes) == 2


def test_transposed_table(table, store_table):
    transposed = table[["y", *FEATURES]].astype(str).T.add_prefix("sample").reset_index(names="variable")
    dataset = load_table(store_table(transposed), features=None, transpose=True)
    assert list(dataset.preprocessor.input_names) == FEATURES
    assert_rows_equal(dataset.data, table)


def test_transposed_text_with_title_and_decimal_commas(table, tmp_path):
    text = table[["y", *FEATURES]].T.add_prefix("s").to_csv(sep=";").replace(".", ",")
    (path := tmp_path / "table.csv").write_text(f"Expression\n{text}")
    assert_rows_equal(load_table(path, features=None, transpose=True).data, table)


@pytest.mark.parametrize("na", [["x0=999,unknown", "site=east"], "x0=999,unknown,site=east"])
def test_missing_code_applies_to_one_column(table, tmp_path, na):
    table.loc[table.index[table.site != "east"][:2], FEATURES] = [[999, 0], [0, 999]]
    edited = table.astype({"x0": object})
    edited.loc[119, "x0"] = "unknown"
    edited.to_csv(path := tmp_path / "table.csv", index=False)
    expected = table[:119].query("x0 != 999 and site != 'east'")
    assert_rows_equal(load_table(path, features=None, na=na).data, expected)


def test_labeled_codes_match_by_code_or_label(table, tmp_path):
    table = table.assign(site=table.site.map({"north": 1, "south": 2, "east": 9}))
    labels = {"site": {1: "North", 2: "South", 9: "Refused"}}
    pyreadstat.write_sav(table, path := str(tmp_path / "table.sav"), variable_value_labels=labels)
    for options in ({"where": "site=1,South"}, {"na": "site=9"}, {"na": "site=refused"}):
        assert_rows_equal(load_table(path, features=[*FEATURES, "site"], **options).data, table[table.site != 9])


def test_numeric_overrides_inference(table, store_table):
    data = store_table(table.assign(dose_id=np.arange(120) % 7))
    assert "dose_id" in load_table(data, features=None, numeric=["dose_id"]).preprocessor.output_names
    with pytest.raises(InputError, match="both --categorical and --numeric"):
        load_table(data, numeric=["x0"], categorical=["x0"])


@pytest.mark.parametrize("row_count", [120, 6000])
@pytest.mark.parametrize("template", ["{}", "{}.5", "-{}"])
def test_mixed_identifier_is_excluded(table, tmp_path, row_count, template):
    table = table.sample(row_count, replace=True, random_state=0)
    table["ID"] = [*(template.format(index * index) for index in range(row_count - 1)), "12b"]
    table.to_csv(path := tmp_path / "table.csv", index=False)
    assert "ID" not in load_table(path, features=None).preprocessor.input_names


def test_nearly_unique_text_label_is_rejected(table):
    with pytest.raises(InputError, match=r"110 distinct values in 120 rows.*Is it the label"):
        discrim.analyze(table.assign(y=[f"name {index % 110}" for index in range(120)]), "y")


def test_condition_may_match_only_some_training_files(table, tmp_path):
    paths = [tmp_path / f"{site}.csv" for site in ("east", "north", "south")]
    for path in paths:
        table[table.site == path.stem].to_csv(path, index=False)
    with open_training_files(paths, ["y", "sex"], options=ReadOptions(where=["site=north,south"])) as files:
        expected = table[table.site != "east"]
        assert files.statistics.label_counts == (expected.y + " / " + expected.sex).value_counts().to_dict()


def test_unlabeled_rows_get_no_advice(table):
    table.loc[:5, ["y", "x0"]] = None
    (finding,) = load_table(table).findings
    assert finding.text == "6 of 120 rows (5.0%) were left out as unlabeled, with no value in column 'y'."


@pytest.mark.parametrize(("scale", "expected_type"), [(1, "frequency"), (0.7, "sampling")])
def test_weight_by_variable_is_the_default_weight(table, tmp_path, scale, expected_type):
    table = table[[*FEATURES, "y"]].assign(count=(np.arange(120) % 3 + 1.0) * scale)
    pyreadstat.write_sav(table, path := tmp_path / "table.sav")
    content = bytearray(path.read_bytes())
    content[76:80] = (4).to_bytes(4, "little")  # The header's 1-based index of the weight variable.
    path.write_bytes(content)
    dataset, unweighted = load_dataset(path, "y"), load_dataset(path, "y", ignore=["count"])
    assert list(dataset.preprocessor.input_names) == list(unweighted.preprocessor.input_names) == FEATURES
    np.testing.assert_array_equal(dataset.data.weights, table["count"])
    assert (dataset.stored_weight_type, unweighted.data.weights) == (expected_type, None)


@pytest.mark.parametrize(("dropped_columns", "reason"), [([], "no row"), (["site"], "no column 'site'")])
def test_condition_that_is_not_applied_to_the_test_rows_is_reported(table, dropped_columns, reason):
    test = table[table.site == "east"].drop(columns=dropped_columns)
    holdout = HoldoutTable(test, ReadOptions(where=["site=north", "sex=male"]), [])
    dataset = load_table(table, where=["site=north", "sex=male"])
    (finding,) = load_test_rows(holdout, dataset, dataset.preprocessor)[2]
    assert finding.code == "rows_dropped"
    assert all(phrase in finding.text for phrase in ["site=north", reason])


def test_label_that_names_a_row_suggests_transpose(table):
    with pytest.raises(InputError, match="use --transpose"):
        load_table(table.T.reset_index())


@pytest.mark.parametrize("writer", ["sav", "dta"])
def test_value_labels_match_in_a_numeric_column(table, tmp_path, writer):
    table["q"], path = np.resize([1, 2, 3, 9], 120), tmp_path / f"table.{writer}"
    labels = {"q": {1: "low", 2: "medium", 3: "high", 9: "refused"}}
    getattr(pyreadstat, f"write_{writer}")(table, path, variable_value_labels=labels)
    data = load_table(path, features=[*FEATURES, "q"], numeric="q", na="q=refused", where="q!=low").data
    assert_rows_equal(data, expected := table[table.q.isin([2, 3])])
    np.testing.assert_array_equal(data.rows.read_dense()[:, 2], expected.q)


def test_numeric_gives_the_stored_number_of_a_formatted_date(table, tmp_path):
    table["month"] = np.resize([600.0, 640.0, 611.0], 120)
    pyreadstat.write_dta(table, path := tmp_path / "table.dta", variable_format={"month": "%tm"})
    assert "month" not in load_table(path, features=None).preprocessor.input_names
    data = load_table(path, features=None, numeric="month").data
    np.testing.assert_array_equal(data.rows.read_dense()[:, -1], table.month)


def test_numeric_refuses_a_date_without_a_stored_number(table, store_table):
    table["day"] = pd.date_range("2020-01-01", periods=120)
    with pytest.raises(InputError, match="--numeric converts no dates"):
        load_table(store_table(table), features=None, numeric="day")


def test_test_sheet_needs_a_workbook(table, tmp_path):
    table.to_csv(path := tmp_path / "table.csv", index=False)
    with pytest.raises(InputError, match="needs a workbook"):
        load_split(path, test_sheet="2")


def test_stored_weights_of_a_later_file_need_an_option(table, tmp_path):
    table.insert(0, "w", np.resize([1.0, 2.0, 4.0], 120))
    paths = [tmp_path / "plain.sav", tmp_path / "weighted.sav"]
    pyreadstat.write_sav(table, paths[0])
    content = bytearray(paths[0].read_bytes())
    content[76:80] = (1).to_bytes(4, "little")  # The header's index of the WEIGHT BY variable, from 1.
    paths[1].write_bytes(content)
    with pytest.raises(InputError, match="WEIGHT BY variable 'w'"), open_training_files(paths, "y"):
        pass
    for options, expected in [({"weights": "w"}, "w"), ({"ignore": "w,site"}, None)]:
        with open_training_files(paths, "y", **options) as files:
            assert files.statistics.roles.weights == expected
