import io
import json
import socket
import sqlite3
import subprocess
import sys
from contextlib import closing

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from reference_data import get_data_path, load_expected
from sklearn.datasets import load_iris

from discrim import InputError, LinearDiscriminant, load, save
from discrim.cli import main
from discrim.cli.options import load_with_overrides
from discrim.models.registry import MODEL_SPECS

pytestmark = pytest.mark.filterwarnings("ignore::discrim.core.runtime.errors.PrivacyWarning")
COLUMNS = ["a", "b", "c", "d"]


@pytest.fixture
def run_command(capfd, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run_main(*arguments, status=0):
        actual_status = main([str(argument) for argument in arguments])
        captured = capfd.readouterr()
        assert actual_status == status, captured.err
        return captured

    return run_main


@pytest.fixture
def iris(run_command):
    X, y = load_iris(return_X_y=True)
    table = pd.DataFrame(X, columns=COLUMNS).assign(kind=np.array(["se", "ve", "vi"])[y])
    table.to_csv("iris.csv", index=False)
    run_command("fit", "iris.csv", "--label", "kind", "--save", "model")
    return table


def parse_csv_output(captured):
    return pd.read_csv(io.StringIO(captured.out), keep_default_na=False, na_values=[""])


def test_help_loads_no_numpy():
    code = "import sys, discrim.cli as c; c.main(['--help']); sys.exit('numpy' in sys.modules)"
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert "analyze" in result.stdout


def test_demo_writes_its_report_to_the_working_directory(run_command, tmp_path):
    assert "coincident_means" in run_command("demo", "ring").out
    assert "<svg" in (tmp_path / "discrim-ring.html").read_text()


def test_json_is_strict_repeatable_and_equal_to_r(run_command):
    arguments = ("analyze", get_data_path("crabs"), "--label", "class", "--json")
    text = run_command(*arguments).out
    assert text == run_command(*arguments).out
    result, reference = json.loads(text, parse_constant=pytest.fail), load_expected("crabs")
    assert result["models"]["linear"]["training_errors"] == reference["lda"]["errors"]
    assert result["models"]["quadratic"]["training_errors"] == reference["qda"]["errors"]
    assert (result["data"]["classes"], result["chance_error"]) == (reference["classes"], 0.75)


def test_analyze_takes_priors_costs_a_test_file_and_screening(run_command):
    options = ["--priors", "No=0.9,Yes=0.1", "--costs", "Yes=10", "--positive", "Yes"]
    options += ["--prevalence", 0.02, "--test", get_data_path("pima_test"), "--save", "model"]
    result = json.loads(run_command("analyze", get_data_path("pima"), "--label", "class", "--json", *options).out)
    assert (result["decision"]["priors"], result["decision"]["costs"]) == ([0.9, 0.1], [[0, 1], [10, 0]])
    assert (result["screening"]["prevalence"], result["screening"]["miss_cost"]) == (0.02, 10)
    test = pd.read_csv(get_data_path("pima_test"))
    assert result["test"]["errors"] == (load("model").predict(test) != test["class"]).sum()


@pytest.mark.parametrize("name", MODEL_SPECS)
def test_fit_then_predict_equals_python(run_command, iris, name):
    iris[:60].to_csv("first.csv", index=False)
    iris[60:][["kind", *COLUMNS[::-1]]].to_parquet("second.parquet")
    run_command("fit", "first.csv", "second.parquet", "--label", "kind", "--save", "model", "--model", name)
    result = parse_csv_output(run_command("predict", "model", "iris.csv"))
    model = MODEL_SPECS[name].create_estimator().fit(iris[COLUMNS], iris.kind)
    assert list(result) == ["predicted", "p_se", "p_ve", "p_vi", "typicality", "note"]
    assert_array_equal(result.predicted, model.predict(iris[COLUMNS]))
    assert_allclose(result.filter(like="p_"), model.predict_proba(iris[COLUMNS]), atol=1e-8)
    assert_array_equal(result.filter(like="p_"), load("model").predict_proba(iris))


@pytest.mark.parametrize(
    ("first", "second", "classes"),
    [
        (["2", "10"], ["2", "10"], [2, 10]),
        (["1", "2"], ["1", "other"], ["1", "2", "other"]),
        (["01", "02"], ["01", "02"], ["01", "02"]),
        (["Well", "Sick"], ["well ", "Sick"], ["Sick", "Well"]),
    ],
)
def test_labels_are_normalized_across_files(run_command, first, second, classes):
    rng = np.random.default_rng(0)
    for name, labels, n in [("1.csv", first, 20), ("2.csv", second, 10)]:
        pd.DataFrame({"x": rng.normal(size=2 * n), "kind": labels * n}).to_csv(name, index=False)
    run_command("fit", "1.csv", "2.csv", "--label", "kind", "--save", "model")
    assert (load("model").classes_.tolist(), load("model").moments_.counts.sum()) == (classes, 60)


def test_penguins_go_from_file_to_predictions(run_command):
    path = get_data_path("penguins")
    run_command("fit", path, "--label", "class", "--save", "model", "--model", "quadratic")
    assert load("model").shrinkage_ == 0
    result, table = parse_csv_output(run_command("predict", "model", path, "--keep", "class")), pd.read_csv(path)
    assert result.predicted.notna().all()
    assert_array_equal(result.note.notna(), table.isna().any(axis=1))
    assert (result.predicted == result["class"]).sum() >= 330
    assert 0.02 < (result.typicality < 0.05).mean() < 0.08


def test_invalid_rows_get_a_note_and_copied_formulas_are_escaped(run_command, iris, tmp_path):
    (tmp_path / "new.csv").write_text(
        'id,D,c,b,a\n=1+1,0.2,1.4,3.5,5.1\n"x,""y",0.2,,3.5,5.1\n-7,0.2,high,3.5,5.1\n007,2.3,6,3,7\n'
    )
    result = parse_csv_output(run_command("predict", "model", "new.csv", "--keep", "id"))
    assert result.id.tolist() == ["'=1+1", 'x,"y', "-7", "007"]
    assert result.predicted.fillna("").tolist() == ["se", "se", "", "vi"]
    assert result.note[1] == "used 3 of 4 columns"
    assert "high" in result.note[2]


def test_priors_costs_ties_and_abstention(run_command, tmp_path):
    save(LinearDiscriminant.from_parameters([0, 4], 1), "model")
    (tmp_path / "new.csv").write_text("x\n0\n2\n2.1\n40\n")
    result = parse_csv_output(run_command("predict", "model", "new.csv"))
    assert (result.predicted.tolist(), result.note[1]) == ([0, 0, 1, 1], "tie")
    assert parse_csv_output(run_command("predict", "model", "new.csv", "--costs", "0=5")).predicted.tolist() == [
        0,
        0,
        0,
        1,
    ]
    assert parse_csv_output(run_command("predict", "model", "new.csv", "--priors", "0=0.2,1=0.8")).p_1[
        1
    ] == pytest.approx(0.8)
    result = parse_csv_output(run_command("predict", "model", "new.csv", "--abstain"))
    assert result.predicted.isna().tolist() == [False, True, True, True]
    assert result.note[2:].tolist() == ["withheld: doubtful", "withheld: atypical"]
    assert parse_csv_output(run_command("predict", "model", "new.csv", "--abstain", 0.55)).predicted[2] == 1


@pytest.mark.parametrize("costs", [None, "0=5", "0=0", "0,1,4;2,0,1;1,3,0"])
@pytest.mark.parametrize("priors", [None, "0.5,0,0.5"])
def test_predictions_and_ties_equal_the_estimator_under_any_costs(run_command, priors, costs):
    save(LinearDiscriminant.from_parameters([0, 4, 8], 1), "model")
    # At -1e4, all posteriors but one underflow. Rows 1e-12 from a boundary are within the tie tolerance.
    X = np.array([[-1e4], [0], [2], [2 + 1e-12], [2 + 1e-9], [2 + np.log(5) / 4], [4], [6], [1e4]])
    np.savetxt("new.csv", X, header="x", comments="")
    options = [*(["--priors", priors] if priors else []), *(["--costs", costs] if costs else [])]
    result = parse_csv_output(run_command("predict", "model", "new.csv", *options))
    model = load_with_overrides("model", priors, costs)
    assert_array_equal(result.predicted, model.predict(X))
    assert_array_equal(result.note == "tie", model.ties(X))


def test_a_failed_run_leaves_the_output_unchanged(run_command, iris, tmp_path):
    (tmp_path / "out.csv").write_text("predicted,p_a,typicality,note\n")
    iris.drop(columns="b").to_csv("short.csv", index=False)
    assert "'b'" in run_command("predict", "model", "short.csv", "--output", "out.csv", status=2).err
    run_command("predict", "model", "out.csv", "--output", "out.csv", status=2)
    assert (tmp_path / "out.csv").read_text() == "predicted,p_a,typicality,note\n"


def test_read_note_goes_to_stderr_with_json(run_command, iris):
    iris.to_csv("european.csv", index=False, sep=";", decimal=",")
    captured = run_command("analyze", "european.csv", "--label", "kind", "--json")
    assert "decimal marks" in captured.err
    assert json.loads(captured.out)["data"]["rows"] == len(iris)


def test_a_dash_for_the_output_is_standard_output(run_command, iris):
    assert len(parse_csv_output(run_command("predict", "model", "iris.csv", "--output", "-"))) == len(iris)


def test_progress_bar_is_hidden_when_rows_go_to_the_terminal(run_command, iris, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    assert "Predicting" not in run_command("predict", "model", "iris.csv").err
    assert "Predicting" in run_command("predict", "model", "iris.csv", "--output", "out.csv").err


@pytest.fixture
def coded_tables(iris):
    """Write a table whose first rows have missing-value codes. Return it, and a copy with NaN for the codes."""
    table = iris.assign(site=np.resize(["n", "s"], len(iris)))
    table.loc[0, "a"], table.loc[1, "site"] = 999, "unknown"
    table.to_csv("coded.csv", index=False)
    return table, table.replace([999, "unknown"], np.nan)


def run_exported_sql(run_command, table):
    with closing(sqlite3.connect(":memory:")) as database:
        table.to_sql("flowers", database)
        return pd.read_sql(run_command("export", "model", "--sql", "flowers").out, database)


@pytest.mark.parametrize("command", ["fit", "analyze"])
def test_a_model_stores_its_missing_value_codes(run_command, coded_tables, command):
    run_command(command, "coded.csv", "--label", "kind", "--na", "999,unknown", "--missing", "drop", "--save", "model")
    result = parse_csv_output(run_command("predict", "model", "coded.csv"))
    assert result.note[:2].tolist() == ["used 4 of 5 columns"] * 2
    assert json.loads(run_command("monitor", "model", "coded.csv", "--json").out)["incomplete_rows"] == 2
    assert np.flatnonzero(run_exported_sql(run_command, coded_tables[0]).predicted.isna()).tolist() == [0, 1]
    if command == "fit":
        with pytest.raises(InputError, match=r"a missing value.* at row 0, column 'a'"):
            load("model").predict(coded_tables[0])


def test_a_stored_code_is_like_any_missing_value(run_command, coded_tables):
    options = ["--na", "999,unknown", "--missing", "fill", "--save", "model"]
    run_command("analyze", "coded.csv", "--label", "kind", *options)
    expected_probabilities, columns = load("model").predict_proba(coded_tables[1]), ["p_se", "p_ve", "p_vi"]
    assert_allclose(load("model").predict_proba(coded_tables[0]), expected_probabilities)
    assert_allclose(
        parse_csv_output(run_command("predict", "model", "coded.csv"))[columns], expected_probabilities, atol=1e-12
    )
    sql_probabilities = run_exported_sql(run_command, coded_tables[0])[columns]
    assert sql_probabilities[:2].isna().all(axis=None)
    assert_allclose(sql_probabilities[2:], expected_probabilities[2:], atol=1e-9)


def test_tables_and_sql_are_written_in_an_ascii_locale(run_command, iris, monkeypatch):
    iris.replace("se", "érable").to_csv("iris.csv", index=False)
    for arguments, spelling in [
        (["analyze", "iris.csv", "--label", "kind", "--save", "model"], rb"\xe9rable"),
        (["export", "model", "--sql", "flowers"], "'érable'".encode()),
    ]:
        monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(written := io.BytesIO(), "ascii"))
        run_command(*arguments)
        assert spelling in written.getvalue()


def test_monitor_reports_drift_by_its_status(run_command, iris):
    assert json.loads(run_command("monitor", "model", "iris.csv", "--json").out)["drifted"] is False
    iris.assign(b=iris.b + 1).to_csv("shifted.csv", index=False)
    assert json.loads(run_command("monitor", "model", "shifted.csv", "--json", status=3).out)["columns"][0] == "b"


def test_many_rows_of_a_new_category_are_drift_and_one_is_not(run_command, iris):
    iris["site"] = np.resize(["north", "south"], len(iris))
    iris.to_csv("sites.csv", index=False)
    run_command("fit", "sites.csv", "--label", "kind", "--save", "model")
    iris.loc[0, "site"] = "east"
    iris.to_csv("one.csv", index=False, sep=";")
    messages = run_command("monitor", "model", "one.csv").err
    assert "1 row was left out for the unseen category 'east'" in messages
    assert "semicolon" in messages
    iris.loc[::5, "site"] = "east"
    iris.to_csv("many.csv", index=False)
    result = json.loads(run_command("monitor", "model", "many.csv", "--json", status=3).out)
    assert (result["columns"], result["rows"], result["rows_left_out"]) == (["site"], 120, 30)
    assert "'site'" in result["text"]


def test_true_and_false_are_numeric_only_in_a_boolean_column(run_command, iris):
    X = iris[COLUMNS].assign(tall=iris.a > 6)
    save(model := LinearDiscriminant().fit(X, iris.kind), "typed")
    cells = X.astype(object).assign(tall=np.where(X.tall, "TRUE", "FALSE"))
    cells.loc[0, "a"], cells.loc[1, "tall"] = "TRUE", None
    cells.to_csv("text.csv", index=False)
    result = parse_csv_output(run_command("predict", "typed", "text.csv"))
    assert "not a number" in result.note[0]
    assert result.note[1] == "used 4 of 5 columns"
    assert_allclose(result.filter(like="p_")[2:], model.predict_proba(X)[2:], atol=1e-12)


def test_a_weighted_test_error_is_reported_as_weighted(run_command, iris):
    iris[::2].to_csv("train.csv", index=False)
    iris[1::2].to_csv("test.csv", index=False)
    arguments = ["analyze", "train.csv", "--label", "kind", "--test", "test.csv"]
    assert "weighted by the priors" not in " ".join(run_command(*arguments).out.split())
    assert "weighted by the priors" in " ".join(run_command(*arguments, "--priors", ".8,.1,.1").out.split())


def test_several_files_give_one_table_of_predictions(run_command, iris):
    iris[:60].to_csv("first.csv", index=False)
    iris[60:].iloc[:, ::-1].rename(columns=str.upper).to_parquet("second.parquet")
    result = parse_csv_output(run_command("predict", "model", "first.csv", "second.parquet", "--keep", "kind"))
    assert_array_equal(result.kind, iris.kind)
    assert_allclose(result[["p_se", "p_ve", "p_vi"]], load("model").predict_proba(iris), atol=1e-12)


def test_a_later_file_that_lacks_a_column_is_rejected_before_any_output(run_command, iris):
    iris.drop(columns="c").to_csv("short.csv", index=False)
    captured = run_command("predict", "model", "iris.csv", "short.csv", status=2)
    assert "short.csv has no column 'c'" in captured.err
    assert not captured.out


def test_exported_sql_agrees_with_predict(run_command, iris):
    assert_array_equal(run_exported_sql(run_command, iris).predicted, load("model").predict(iris))


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["analyze", "absent.csv", "--label", "kind"], "absent.csv"),
        (["analyze", "iris.csv", "--label", "knid"], "'kind'"),
        (["analyze", "iris.csv"], "--label"),
        (["analyze", "iris.csv", "--label", "kind", "--priors", "se:1"], "--priors"),
        (["analyze", "iris.csv", "--label", "kind", "--costs", "rose=2"], "'rose'"),
        (["analyze", "iris.csv", "--label", "kind", "--prevalence", "0.1"], "positive"),
        (["analyze", "iris.csv", "--label", "kind", "--html", "no/report.html"], "no/report.html"),
        (["fit", "iris.csv", "--label", "kind", "--save", "iris.csv"], "already uses"),
        (["fit", "iris.csv", "--label", "kind", "--save", "m", "--groups", "a"], "Unknown option"),
        (["predict", "model", "iris.csv", "--output", "out.xlsx"], "plain CSV"),
        (["analyze", "-", "--label", "kind", "--test", "-"], "only once"),
        (["predict", "iris.csv", "iris.csv"], "not a discrim model"),
    ],
)
def test_bad_input_gets_one_line_and_status_2(run_command, iris, arguments, cause):
    captured = run_command(*arguments, status=2)
    assert (captured.out, captured.err.count("\n")) == ("", 1)
    assert cause in captured.err


def test_markup_and_control_characters_in_labels_are_escaped(run_command, iris):
    iris.kind = iris.kind.replace({"se": "[red]se[/]", "ve": "v\x1b[2Je"})
    iris.to_csv("markup.csv", index=False)
    text = run_command("analyze", "markup.csv", "--label", "kind").out
    assert "[red]se[/]" in text
    assert "\x1b" not in text


def test_a_missing_extra_gives_the_command_that_installs_it(run_command, iris, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with socket.create_server(("127.0.0.1", 0)) as server:
        options = ["--label", "kind", "--save", "other", "--scheduler", f"tcp://127.0.0.1:{server.getsockname()[1]}"]
        assert 'pip install ".[dask]"' in run_command("fit", "iris.csv", *options, status=2).err
