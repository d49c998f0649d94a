"""Findings about missing values and their undeclared codes, and the records of unused rows."""

import shlex

import numpy as np
import pandas as pd
import pytest
from reference_data import REFERENCE_DIRECTORY, SETS, get_data_path
from scipy.stats import fisher_exact
from sklearn.datasets import load_digits

from discrim.cli import main
from discrim.datasets import missing_codes
from discrim.datasets.loading import load_dataset
from discrim.datasets.missing_code_detection import find_suspected_codes
from discrim.datasets.missing_counts import find_rate_differences
from discrim.io.options import ReadOptions

ROW_COUNT = 300


def make_table(seed=0):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.normal(50, 5, (ROW_COUNT, 3)).round(2), columns=["a", "b", "body mass"])
    return table.assign(y=np.resize(["p", "q", "r"], ROW_COUNT))


def get_findings(dataset, code):
    return [finding for finding in dataset.findings if finding.code == code]


def parse_na_options(text):
    return shlex.split(text.split("declare them with ")[1])


def parse_na_values(text):
    return [item.removeprefix("--na=") for item in parse_na_options(text) if item != "--na"]


def find_column_codes(*columns):
    return find_suspected_codes(np.column_stack(columns).astype(float), np.arange(len(columns)))


@pytest.mark.parametrize("missing", ["drop", "fill"])
def test_missing_values_are_counted_by_class_and_column(missing):
    table = make_table()
    table.loc[:5, "a"], table.loc[0, "b"] = np.nan, np.nan
    (finding,) = get_findings(load_dataset(table, "y", missing=missing), "missing_values")
    assert finding.severity == "info"
    assert all(text in finding.text for text in ["6 of 300", "2 of 100 in 'q'", "6 in column 'a', 1 in column 'b'"])
    table.loc[1:60:3, "b"] = np.nan
    (finding,) = get_findings(load_dataset(table, "y", missing=missing), "missing_values")
    assert finding.severity == "warning"
    assert "column 'b' is missing in 20.0% of 'q' and 0.5% of the other rows" in finding.text


def test_rate_test_matches_fishers_exact_test_and_has_few_false_alarms():
    for count in range(5, 20):
        p_value = 2 * fisher_exact([[count, 50 - count], [5, 95]], alternative="greater").pvalue
        assert bool(find_rate_differences(np.array([[count], [5]]), np.array([50, 100]))) == (p_value < 0.01)
    rng, sizes = np.random.default_rng(0), np.array([5, 30, 400, 100])
    samples = rng.binomial(sizes[:, None], np.geomspace(0.002, 0.6, 12), (300, 4, 12))
    assert sum(bool(find_rate_differences(counts, sizes)) for counts in samples) <= 6


def test_fill_drops_blank_rows_and_empty_columns():
    table = make_table()
    table.loc[1:, "a"], table.loc[0, "y"] = np.nan, None
    table.loc[4, ["b", "body mass"]] = np.nan
    dataset = load_dataset(table, "y", missing="fill")
    np.testing.assert_array_equal(dataset.data.rows.read_dense(), table[["b", "body mass"]].drop(index=[0, 4]))
    assert "1 for having no observed measurement" in get_findings(dataset, "rows_dropped")[0].text
    assert "'a' (no observed value)" in get_findings(dataset, "columns_ignored")[0].text


@pytest.mark.parametrize("codes", [[999], [-99], [-1], [9999.9], [99], [0], [98, 99], [-999, 999], [-1, 0], [-32768]])
@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_suggested_option_declares_the_codes(codes, dtype):
    table, rows = make_table(), np.arange(0, ROW_COUNT, 20)
    table.loc[rows, "body mass"] = np.resize(codes, len(rows))
    table = table.astype({"body mass": dtype})
    dataset = load_dataset(table, "y")
    assert np.argwhere(dataset.suspected_missing_mask).tolist() == [[row, 2] for row in rows]
    assert np.argwhere(dataset.select_rows(np.array([1, 20])).suspected_missing_mask).tolist() == [[1, 2]]
    (finding,) = get_findings(dataset, "suspected_missing_code")
    declared = load_dataset(table, "y", file_options={"na": parse_na_values(finding.text)})
    assert declared.suspected_missing_mask is None
    assert len(declared.data) == ROW_COUNT - len(rows)


@pytest.mark.parametrize(
    ("columns", "expected"),
    [({}, ["99"]), ({"b": np.linspace(0.5, 200, ROW_COUNT)}, ["a=99"]), ({"y": [1, 99] * 150}, ["a=99"])],
)
def test_option_names_the_column_where_a_global_code_would_match_real_values(columns, expected):
    table = make_table().assign(**columns)
    table.loc[::20, "a"] = 99
    assert parse_na_values(get_findings(load_dataset(table, "y"), "suspected_missing_code")[0].text) == expected


@pytest.mark.parametrize("name", ["mass, dry", "a=b", '"x"', 'size 5", max', "%", "1,5-AG", "[Ca]"])
@pytest.mark.parametrize("dialect", [{}, {"sep": ";", "decimal": ","}])
def test_suggested_option_can_name_any_column(tmp_path, capsys, name, dialect):
    table = make_table().rename(columns={"a": name})
    table.loc[:5, name], table["b"] = 999, 20 * table["b"]  # Column b has real values on both sides of 999.
    table.to_csv(path := tmp_path / "rows.csv", index=False, **dialect)
    (finding,) = get_findings(load_dataset(path, "y"), "suspected_missing_code")
    options = parse_na_options(finding.text)
    assert main(["fit", str(path), "--label", "y", "--save", str(tmp_path / "model"), *options]) == 0
    assert f"Values by column: 6 in column {name!r}." in capsys.readouterr().err


def test_quoted_and_plain_column_names_can_share_an_option():
    options = ReadOptions(na=['a=1,2,"b,c=d"=3,e=4', "<=5"])
    assert options.column_missing_markers == [("a", ["1", "2"]), ("b,c=d", ["3"]), ("e", ["4"])]
    assert options.global_na == ["<=5"]


def test_fit_command_finds_codes_in_a_sample_and_accepts_its_own_option(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(missing_codes, "MAX_SAMPLE_VALUES", 600)
    table = make_table()
    table.loc[::10, "a"], table.loc[1::10, "body mass"] = -99.9, 0
    table.to_csv(path := tmp_path / "table.csv", index=False)
    arguments = ["fit", str(path), str(path), "--label", "y", "--save", str(tmp_path / "model.dsc")]
    main(arguments)
    output = " ".join("".join(capsys.readouterr()).split())
    assert "in a sample of" in output
    assert "--na=-99.9 --na 'body mass=0'" in output
    main([*arguments, "--na=-99.9", "--na", "body mass=0"])
    output = " ".join("".join(capsys.readouterr()).split())
    assert "look like codes" not in output
    assert "120 of 600 labeled rows have missing values" in output


@pytest.mark.parametrize("row_count", [40, 300, 5000])
@pytest.mark.parametrize("seed", range(5))
def test_real_repeated_values_are_not_suspect(row_count, seed):
    rng = np.random.default_rng(seed)
    amounts, is_buyer = rng.lognormal(4, 1, row_count), rng.random(row_count) < 0.7
    columns = [
        *(rng.poisson(mean, row_count) for mean in (0.2, 2, 5)),
        rng.poisson(20, row_count) * is_buyer * (row_count > 40),
        *(is_buyer * rng.gamma(shape, 30, row_count) for shape in (1, 2, 3)),
        np.where(amounts < 25, 0, amounts),
        np.maximum(amounts, 9),
        *(np.minimum(amounts, limit) for limit in (99, 99.9, 999)),
        np.minimum(rng.normal(80, 12, row_count).round(), 99),
        rng.normal(size=row_count).clip(-1, 1),
        *(rng.choice(levels, row_count) for levels in ([0, 99], [-1, 1], [-1, 0, 1], [0, 1, 3, 9], range(-1, 10))),
        *np.eye(4)[rng.integers(4, size=row_count)].T,
    ]
    assert find_column_codes(*columns) == {}


def test_codes_in_ordinal_columns_joint_zeros_and_single_occurrences_are_found():
    rng = np.random.default_rng(0)
    ratings, ages, signals = rng.integers(1, 6, 200), rng.integers(18, 81, 200), rng.normal(size=(4, 200))
    ratings[:9], ages[:9], signals[:3, :30], signals[3, 50] = 9, 99, 0, 99
    assert find_column_codes(ratings, ages, *signals) == {0: [9], 1: [99], 2: [0], 3: [0], 4: [0], 5: [99]}


@pytest.mark.parametrize("name", SETS)
def test_reference_data_have_no_suspected_codes(name):
    assert load_dataset(get_data_path(name), "class").suspected_missing_mask is None


def test_pixel_counts_have_no_suspected_codes():
    assert find_column_codes(*load_digits().data.T) == {}


def test_unmeasured_skull_columns_are_found():
    if not (path := REFERENCE_DIRECTORY / "studies/howells.csv.gz").exists():
        pytest.skip(f"{path} is absent")
    (finding,) = get_findings(load_dataset(path, "Population"), "suspected_missing_code")
    values = parse_na_values(finding.text)
    assert (len(values), "GLS=0" in values, "together, in 662 rows" in finding.text) == (11, False, True)
    assert load_dataset(path, "Population", file_options={"na": values}).suspected_missing_mask is None


@pytest.mark.parametrize("missing", ["drop", "fill"])
def test_case_records_account_for_every_row(tmp_path, missing):
    table = make_table().assign(id=[f"{index:04}" for index in range(ROW_COUNT)], soil=["clay", "sand"] * 150)
    table.loc[[1, 2, 3], "y"], table.loc[[1, 2, 5], "a"], table.loc[2, "soil"] = None, np.nan, "peat"
    table.loc[[3, 7], ["a", "b", "body mass", "soil"]] = np.nan
    table.to_csv(path := tmp_path / "table.csv", index=False)
    assert load_dataset(path, "y", missing=missing).cases is None
    dataset = load_dataset(path, "y", missing=missing, with_cases=True)
    cases = dataset.cases
    assert (cases.id_column, cases.get_ids(dataset.row_numbers[:2]).tolist()) == ("id", ["0000", "0004"])
    assert cases.unlabeled_row_numbers.tolist() == [2]
    np.testing.assert_array_equal(cases.unlabeled_rows, [[np.nan, *table.loc[1, ["b", "body mass"]], 1]])
    assert cases.dropped_reasons == {
        3: "unlabeled, with the unseen category 'peat' in column 'soil'",
        4: "unlabeled, with no observed measurement",
        8: "no observed measurement",
    } | ({6: "missing value in 'a'"} if missing == "drop" else {})
    assert len(dataset.data) + 1 + len(cases.dropped_reasons) == ROW_COUNT
