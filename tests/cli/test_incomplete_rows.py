"""Missing values and transforms in `fit`, `predict` and `monitor`."""

import io
import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from reference_data import REFERENCE_DIRECTORY

from discrim import KernelDiscriminant, LinearDiscriminant, QuadraticDiscriminant, load, save
from discrim.cli import main

pytestmark = pytest.mark.filterwarnings("ignore::discrim.core.runtime.errors.PrivacyWarning")


def draw_table(row_count=300, seed=0):
    """Return three correlated columns, of which only `a` differs between the classes."""
    rng, y = np.random.default_rng(seed), np.arange(row_count) % 2
    values = rng.normal(size=(row_count, 3)) + 1.5 * rng.normal(size=(row_count, 1)) + np.outer(y, [3, 0, 0])
    return pd.DataFrame(values, columns=list("abc")).assign(y=y)


@pytest.fixture
def run_command(capfd, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run_on_table(command, table, *options, status=0):
        table.to_csv("table.csv", index=False)
        arguments = ["table.csv", "--label", "y", "--save", "model"] if command == "fit" else ["model", "table.csv"]
        actual_status, captured = main([command, *arguments, *options]), capfd.readouterr()
        assert actual_status == status, captured
        if command == "fit":
            return captured.out + captured.err
        return pd.read_csv(io.StringIO(captured.out)) if command == "predict" else json.loads(captured.out)

    return run_on_table


@pytest.mark.parametrize(("name", "reference"), [("linear", LinearDiscriminant), ("quadratic", QuadraticDiscriminant)])
@pytest.mark.parametrize("missing", ["fill", "drop"])
def test_incomplete_row_gets_the_rule_of_its_observed_columns(run_command, name, reference, missing):
    table, new = draw_table(), draw_table(20, seed=1)
    run_command("fit", table, "--model", name, "--missing", missing)
    output = run_command("predict", new.assign(b=np.nan), "--coverage", "0.9")
    expected = reference().fit(table[["a", "c"]], table.y).predict_proba(new[["a", "c"]])
    assert_allclose(output[["p_0", "p_1"]], expected, atol=1e-9)
    assert set(output.note) == {"used 2 of 3 columns"}
    assert output.set.notna().all() and output.typicality.notna().all()


def test_notes_count_input_columns_and_a_blank_row_gets_no_class(run_command):
    table = draw_table().assign(ward=np.resize(["east", "west", "north"], 300))
    run_command("fit", table)
    new = pd.DataFrame(
        {"a": [-1, np.nan, np.nan], "b": [0, 0, np.nan], "c": [0, 0, np.nan], "ward": None, "id": range(3)}
    )
    output = run_command("predict", new, "--abstain")
    expected_notes = ["used 3 of 4 columns", "withheld: doubtful; used 2 of 4 columns", "no value in column 'a'"]
    assert output.note.tolist() == expected_notes
    assert output.predicted.notna().tolist() == [True, False, False]
    assert output.p_0.notna().tolist() == [True, True, False]


def test_kernel_model_classifies_incomplete_rows_only_if_it_holds_conditional_means(run_command):
    table, new = draw_table(100), pd.DataFrame({"a": [-2.0, 5.0], "b": np.nan, "c": [0.0, 0.0]})
    run_command("fit", table, "--model", "kernel", "--missing", "drop")
    assert run_command("predict", new).predicted.tolist() == [0, 1]
    save(KernelDiscriminant(gamma=0.1, shrinkage=0.1).fit(table[["a", "b", "c"]], table.y), "model")
    assert set(run_command("predict", new).note) == {"no value in column 'b'"}


@pytest.mark.parametrize("row_count", [3000, 30_000], ids=["within the sample", "streamed"])
def test_fit_is_unbiased_if_values_are_missing_at_random(run_command, row_count):
    table = draw_table(row_count)
    incomplete, expected = table.assign(b=table.b.where(table.c < 0.5)), table.groupby("y").mean()
    assert f"to {row_count:,} rows" in run_command("fit", incomplete)
    assert_allclose(load("model").means_, expected, atol=0.15)
    assert f"to {incomplete.b.count():,} rows" in run_command("fit", incomplete, "--missing", "drop")
    assert (load("model").means_[:, 1] < -0.5).all()


def test_incomplete_skeletons_are_classified(run_command):
    if not (directory := REFERENCE_DIRECTORY / "studies").exists():
        pytest.skip("The reference data are absent.")
    training, test = (pd.read_csv(directory.joinpath(f"goldman_{name}.csv")) for name in ("train", "test"))
    run_command("fit", training.drop(columns="ID").rename(columns={"Sex": "y"}))
    test = test[test.isna().any(axis=1)]
    assert (run_command("predict", test).predicted != test.Sex.to_numpy()).sum() <= 29


@pytest.fixture
def sparse_table(run_command):
    rng = np.random.default_rng(0)
    table = draw_table(100).assign(ward=rng.choice(["east", "west"], 100, p=[0.9, 0.1]))
    table["sparse"] = np.where(rng.random(100) < 0.7, np.nan, rng.normal(size=100))
    run_command("fit", table)
    return table


@pytest.mark.parametrize(("column", "row_count"), [("b", 4), ("b", 100), ("ward", 4), ("ward", 100), ("sparse", 100)])
def test_lost_column_is_drift(run_command, sparse_table, column, row_count):
    result = run_command("monitor", sparse_table[:row_count].assign(**{column: np.nan}), "--json", status=3)
    assert result["columns"][0] == column
    assert f"no value in {column!r}" in result["text"]


def test_column_that_was_as_sparse_in_training_is_not_drift(run_command, sparse_table):
    result = run_command("monitor", sparse_table, "--json")
    assert "Most values of 'sparse' are missing" in result["text"]
    assert (result["rows"], result["incomplete_rows"]) == (100, sparse_table["sparse"].isna().sum())


def test_named_transform_reaches_predict_and_monitor(run_command):
    table, new = draw_table(), draw_table(200, seed=1)
    run_command("fit", table.assign(a=np.exp(table.a)), "--transform", "log:a")
    expected = LinearDiscriminant().fit(table.drop(columns="y"), table.y).predict_proba(new.drop(columns="y"))
    new["a"] = np.exp(new.a)
    assert_allclose(run_command("predict", new)[["p_0", "p_1"]], expected, atol=1e-9)
    run_command("monitor", table.assign(a=np.exp(table.a)), "--json")
    assert run_command("monitor", new.assign(a=new.a * 50), "--json", status=3)["columns"][0] == "a"


def test_value_outside_the_domain_is_named(run_command):
    table = draw_table().assign(a=lambda table: np.exp(table.a))
    invalid = table.assign(a=table.a.mask(table.index == 4, 0))
    assert "Row 5 of table.csv has the value 0 in column 'a'" in run_command(
        "fit", invalid, "--transform", "log:a", status=2
    )
    run_command("fit", table, "--transform", "log:a")
    output = run_command("predict", invalid)
    assert output.note.dropna().to_dict() == {4: "the value 0 in column 'a', outside the domain of log"}
    assert output.predicted.isna().sum() == 1


def test_automatic_transforms_are_kept_only_if_they_help(run_command):
    table = draw_table(600)
    skewed = table.assign(a=np.exp(table.a), b=np.exp(table.b).mask(table.index % 7 == 0))
    assert "transforms skewed columns (log: 'a', 'b')" in run_command("fit", skewed, "--transform", "auto")
    noise = table.assign(d=np.random.default_rng(5).lognormal(size=600))
    assert "no clear gain" in run_command("fit", noise, "--transform", "auto")
    assert not load("model").encoding_.transform_names
