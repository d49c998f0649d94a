"""The options of analyze that choose the rule, and those that write casewise results and documents."""

import json
import zipfile
from pathlib import Path

import docx
import numpy as np
import pandas as pd
import pytest
import xlsxwriter
from numpy.testing import assert_allclose
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

import discrim
from discrim.cli import main

ANALYZE = ["analyze", "train.csv", "--label", "y"]
DOCUMENT_PATHS = {"--docx": "report.docx", "--xlsx": "report.xlsx", "--latex": "report.tex"}


@pytest.fixture(autouse=True)
def table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    values = np.random.default_rng(0).normal(size=(60, 2)) + 1.5 * (np.arange(60)[:, None] % 2)
    frame = pd.DataFrame(values, columns=["a", "b"]).assign(y=np.resize(["low", "high"], 60))
    frame.to_csv("train.csv", index=False)
    return frame


def run_for_json(capsys, *options):
    assert main([*ANALYZE, "--json", *options]) == 0
    return json.loads(capsys.readouterr().out)


def assert_is_not_replaced(capsys, option, path):
    content = Path(path).read_bytes()
    assert main([*ANALYZE, option, path]) == 2
    assert "the file exists" in capsys.readouterr().err
    assert Path(path).read_bytes() == content


def edit_archive(path, old, new):
    """Write the archive again, with `old` replaced by `new` in every member."""
    with zipfile.ZipFile(path) as archive:
        members, comment = {name: archive.read(name) for name in archive.namelist()}, archive.comment
    with zipfile.ZipFile(path, "w") as archive:
        archive.comment = comment
        for name, content in members.items():
            archive.writestr(name, content.replace(old, new))


def test_model_sets_the_verdict_and_the_saved_rule(capsys):
    result = run_for_json(capsys, "--model", "quadratic", "--save", "model")
    assert result["verdict"]["recommended"] == "quadratic"
    assert result["verdict"]["cv_error"] == pytest.approx(result["models"]["quadratic"]["cv_error"])
    assert "beaten" not in result["verdict"]["text"]
    assert isinstance(discrim.load("model"), discrim.QuadraticDiscriminant)


def test_rules_that_beat_the_chosen_model_are_named(capsys):
    values = np.random.default_rng(0).normal(size=(160, 2)) * np.resize([1, 6], 160)[:, None]
    pd.DataFrame(values, columns=["a", "b"]).assign(y=np.resize(["u", "v"], 160)).to_csv("train.csv", index=False)
    verdict = run_for_json(capsys, "--model", "linear", "--latex", "report.tex")["verdict"]
    assert verdict["recommended"] == "linear"
    assert "the quadratic rule gets" in verdict["text"].partition("clearly beaten")[2]
    assert "The quadratic rule performed significantly better" in Path("report.tex").read_text("utf-8")


def test_shrinkage_applies_to_the_gaussian_rules(capsys, table):
    result = run_for_json(capsys, "--shrinkage", "1", "--latex", "report.tex")
    assert {result["models"][name]["settings"]["shrinkage"] for name in ("linear", "regularized", "quadratic")} == {1}
    groups = table.groupby("y")
    expected = groups.mean().diff().iloc[1] / groups.var().mean()  # The diagonal rule.
    assert_allclose(result["coefficients"]["coef"], [expected])
    assert "shrinkage was fixed at 1" in Path("report.tex").read_text("utf-8")


@pytest.mark.parametrize("options", [["--shrinkage", "2"], ["--shrinkage", "much"], ["--model", "forest"]])
def test_invalid_rule_option_is_named(capsys, options):
    assert main([*ANALYZE, *options]) == 2
    assert options[0].removeprefix("--") in capsys.readouterr().err


def test_casewise_has_every_row_with_its_id(capsys, table):
    table.insert(0, "id", [f"case{index:03}" for index in range(60)])
    table.loc[4, "y"], table.loc[9, ["a", "b"]] = None, np.nan
    table.to_csv("train.csv", index=False)
    result = run_for_json(capsys, "--model", "linear", "--casewise", "cases.csv")
    cases = pd.read_csv("cases.csv")
    assert (cases["row"].tolist(), cases["id"].tolist()) == (list(range(1, 61)), table["id"].tolist())
    assert cases["note"][4] == "unlabeled"
    assert cases.loc[9, ["predicted", "p_high", "LD1"]].isna().all()
    labeled, training = cases.drop([4, 9]), table.drop([4, 9])
    assert set(labeled["note"]) == {"held out"}
    assert labeled["actual"].tolist() == training["y"].tolist()
    confusion = pd.crosstab(labeled["actual"], labeled["predicted"])
    assert confusion.to_numpy().tolist() == result["models"]["linear"]["cv_confusion"]
    peer = LinearDiscriminantAnalysis().fit(training[["a", "b"]], training["y"])
    assert cases["p_high"][4] == pytest.approx(peer.predict_proba(table.loc[[4], ["a", "b"]])[0, 0], abs=0.02)


def test_casewise_predictions_are_held_out(capsys):
    noise = pd.DataFrame(np.random.default_rng(0).normal(size=(40, 30))).add_prefix("x")
    noise.assign(y=np.resize(["u", "v"], 40)).to_csv("train.csv", index=False)
    result = run_for_json(capsys, "--model", "linear", "--shrinkage", "0", "--casewise", "cases.csv")
    assert result["models"]["linear"]["training_errors"] <= 2
    assert len(pd.read_csv("cases.csv").query("actual != predicted")) >= 12


def test_documents_are_written_and_replaced_until_edited(capsys):
    options = [*item for item in DOCUMENT_PATHS.items()]
    assert main([*ANALYZE, *options]) == main([*ANALYZE, *options, "--model", "kernel"]) == 0
    document = docx.Document("report.docx")
    assert any("You chose the kernel rule" in paragraph.text for paragraph in document.paragraphs)
    assert "You chose the kernel rule" in zipfile.Path("report.xlsx", "xl/sharedStrings.xml").read_text("utf-8")
    assert "You chose the kernel rule" in Path("report.tex").read_text("utf-8")
    document.add_paragraph("A remark")
    document.save("report.docx")
    edit_archive("report.xlsx", b"You chose", b"We chose")
    with Path("report.tex").open("a") as file:
        file.write("% A remark")
    for option, path in DOCUMENT_PATHS.items():
        assert_is_not_replaced(capsys, option, path)


@pytest.mark.parametrize("option", [*DOCUMENT_PATHS, "--casewise"])
def test_foreign_file_is_not_replaced(capsys, option):
    docx.Document().save("paper.docx")
    xlsxwriter.Workbook("data.xlsx").close()
    Path("paper.tex").write_text(r"\documentclass{article}")
    for path in ("paper.docx", "data.xlsx", "paper.tex"):
        assert_is_not_replaced(capsys, option, path)
