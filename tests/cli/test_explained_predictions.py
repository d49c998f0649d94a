"""`predict --explain` and `--scores`, and explanations of models with preprocessing."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist

from discrim import (
    LinearDiscriminant,
    RegularizedDiscriminant,
    RobustDiscriminant,
    SparseDiscriminant,
    analyze,
    load,
    save,
)
from discrim.cli import main
from discrim.models.registry import MODEL_SPECS

pytestmark = pytest.mark.filterwarnings("ignore::discrim.core.runtime.errors.PrivacyWarning")


def draw_table(row_count=150):
    rng, y = np.random.default_rng(0), np.arange(row_count) % 3
    table = pd.DataFrame(np.exp(rng.normal(size=(row_count, 4)) + np.outer(y, [2, -1, 0, 0])), columns=list("abcd"))
    colors = np.array(["red", "green", "blue"])[np.where(rng.random(row_count) < 0.5, y, rng.choice(3, row_count))]
    return table.assign(color=colors, y=np.array(["=x", "y", "z"])[y])


@pytest.fixture(autouse=True)
def use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def fit_table(table, *options):
    table.to_csv("train.csv", index=False)
    assert main(["fit", "train.csv", "--label", "y", "--save", "model", *options]) == 0
    return load("model")


def predict_table(table, *options):
    table.to_csv("new.csv", index=False)
    assert main(["predict", "model", "new.csv", "--output", "out.csv", *options]) == 0
    return pd.read_csv("out.csv")


@pytest.mark.parametrize("name", MODEL_SPECS)
def test_added_columns_match_the_python_methods(name, capfd):
    table = draw_table()
    model = fit_table(table, "--model", name, "--transform", "log:a,b")
    table.loc[0, "color"], table.loc[1, "a"] = "unseen", np.nan
    output = predict_table(table, "--explain", "--scores")
    assert output.iloc[0].drop("note").isna().all()
    output, rows = output[1:], table[1:]
    expected = model.explain(rows)
    assert [*output.columns[-8:]] == [
        *("runner_up", "baseline"),
        *(f"contribution_{column}" for column in table.columns[:5]),
        "note",
    ]
    assert_array_equal(output.runner_up, np.where(expected.runner_up == "=x", "'=x", expected.runner_up))
    assert_allclose(output.filter(like="contribution_"), expected.contributions, atol=1e-9)
    assert_allclose(output.baseline, expected.baseline, atol=1e-9)
    log_proba = np.sort(model.predict_log_proba(rows))
    assert_allclose(expected.log_odds, log_proba[:, 2] - log_proba[:, 1], atol=1e-9)
    assert output.contribution_a[1] == 0
    assert_allclose(output.filter(like="distance_sq_"), model.mahalanobis(rows))
    if hasattr(model, "transform"):
        assert_allclose(output.filter(regex=r"^LD\d"), model.transform(rows))
    elif name == "quadratic":
        assert "LD1" not in output and "no canonical axes" in capfd.readouterr().err


@pytest.mark.parametrize(
    "model", [RobustDiscriminant(covariance="pooled"), RegularizedDiscriminant(pooling=1.0, shrinkage=0.3)], ids=repr
)
def test_pooled_covariance_gives_canonical_scores(model):
    table = draw_table()
    rows = np.log(table[list("abcd")])
    save(model.fit(rows, table.y), "model")
    output = predict_table(pd.concat([rows, rows[:1].assign(a=np.nan)]), "--scores")
    assert output.iloc[-1].filter(like="LD").notna().all()
    # Distances from the centroids on the canonical axes differ from the full distances by a constant in each row.
    centroids = predict_table(pd.DataFrame(model.means_, columns=rows.columns), "--scores")[["LD1", "LD2"]]
    differences = model.mahalanobis(rows) - cdist(output[["LD1", "LD2"]][:-1], centroids, "sqeuclidean")
    assert_allclose(np.ptp(differences, axis=1), 0, atol=1e-9)


def test_commands_do_not_import_slow_modules():
    draw_table().to_csv("train.csv", index=False)
    code = (
        "import sys; from discrim.cli import main\n"
        "assert main(['fit', 'train.csv', '--label', 'y', '--save', 'model']) == 0\n"
        "assert main(['predict', 'model', 'train.csv', '--explain', '--scores']) == 0\n"
        "assert not {'scipy.stats', 'scipy.optimize', 'sklearn.metrics', 'skl2onnx'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", code], check=True, stdout=subprocess.DEVNULL)


def test_category_contribution_is_independent_of_the_baseline_category():
    table = draw_table()
    renamed = table.assign(color=table.color.replace("blue", "white"))
    expected = fit_table(table).explain(table).contributions
    assert_allclose(fit_table(renamed).explain(renamed).contributions, expected, atol=1e-9)


@pytest.mark.parametrize("name", ["linear", "quadratic"])
def test_composition_contributions_are_independent_of_part_order_and_total(name, capfd):
    table = draw_table().drop(columns="color")
    expected = fit_table(table, "--transform", "clr:a,b,c", "--model", name).explain(table).contributions
    reordered = table[["c", "b", "a", "d", "y"]]
    model = fit_table(reordered, "--transform", "clr:a,b,c", "--model", name)
    actual = model.explain(reordered.assign(a=7 * table.a, b=7 * table.b, c=7 * table.c)).contributions
    assert_allclose(actual[:, [2, 1, 0, 3]], expected, atol=1e-8)
    assert "No information is added" not in capfd.readouterr().err


def test_composition_does_not_hide_another_redundant_column():
    model = fit_table(draw_table().assign(e=1.0), "--transform", "clr:a,b,c")
    assert "redundant_columns" in [finding.code for finding in model.findings_]


def test_unselected_columns_contribute_zero():
    table = draw_table()
    model = analyze(table, "y", stepwise=True, model="linear", transform="log:a,b").model
    used = [column.name for column in model.encoding_.required_columns]
    result = model.explain(table[used])
    assert len(used) < 5 and result.feature_names[result.contributions.any(axis=0)].tolist() == used
    save(SparseDiscriminant(max_features=1).fit(np.log(table[list("abcd")]), table.y), "model")
    contributions = predict_table(np.log(table[["a"]]), "--explain").filter(like="contribution_")
    assert contributions.any().tolist() == [True, False, False, False]


def test_withheld_row_has_scores_and_no_explanation():
    table = draw_table()
    save(LinearDiscriminant().fit(table[list("abcd")].to_numpy(), table.y), "model")
    output = predict_table(table[list("abcd")], "--explain", "--scores", "--abstain")
    is_withheld = output.predicted.isna()
    assert is_withheld.any() and output.LD1.notna().all()
    for column in ("runner_up", "baseline", "contribution_d"):
        assert_array_equal(output[column].isna(), is_withheld)


def test_kept_names_are_unique_and_output_is_replaceable():
    fit_table(table := draw_table())
    table = table.assign(baseline=1, input_baseline=2, LD1=3)
    options = ["--explain", "--scores", "--keep", "baseline,input_baseline,LD1"]
    predict_table(table, *options)
    output = predict_table(table, *options, "--coverage", "0.9")
    assert output.iloc[0, :3].to_dict() == {"input_input_baseline": 1, "input_baseline": 2, "input_LD1": 3}
    predict_table(table)
    assert "baseline" not in Path("out.csv").read_text()


@pytest.mark.parametrize("options", [[], ["--transform", "auto"], ["--model", "quadratic"]])
def test_column_that_is_empty_in_labeled_rows_is_left_out(options):
    table = draw_table().drop(columns="color")
    expected = fit_table(table, *options).predict_proba(table)
    model = fit_table(pd.concat([table[:5].assign(y=None, e=[1.0, 2, 3, 4, 5]), table]), *options)
    assert model.feature_names_in_.tolist() == list("abcd")
    assert_allclose(model.predict_proba(table), expected, atol=1e-12)
