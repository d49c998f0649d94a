"""`predict` with many classes, and `monitor` with unusable rows."""

import json

import numpy as np
import pandas as pd
import pytest

from discrim import LinearDiscriminant
from discrim.cli import main
from discrim.io.options import ReadOptions
from discrim.streaming import model_input


@pytest.fixture
def table(tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    labels = np.arange(200) % 2
    table = pd.DataFrame(np.random.default_rng(1).normal(size=(200, 3)) + labels[:, None], columns=["a", "b", "c"])
    table.assign(kind=labels).to_csv("train.csv", index=False)
    assert main(["fit", "train.csv", "--label", "kind", "--save", "model"]) == 0
    capfd.readouterr()
    return table


def test_chunk_length_is_bounded_by_class_count(table):
    model = LinearDiscriminant.from_parameters(np.random.default_rng(0).normal(size=(2000, 3)), np.eye(3))
    pd.concat([table] * 10).to_csv("batch.csv", index=False)
    with model_input.open_source_for_model(model, "batch.csv", ReadOptions()) as source:
        lengths = [len(matrix) for matrix, _, _ in model_input.read_model_input(model, source, [], "Reading")]
    assert sum(lengths) == 2000
    assert max(lengths) * 2000 <= 2**20


def test_slices_keep_errors_and_kept_columns_aligned(table, monkeypatch, capfd):
    table.loc[[0, 6, 7, 199], "b"] = np.nan
    table.assign(tag=[f"row{index}" for index in range(200)]).to_csv("batch.csv", index=False)
    outputs = []
    for max_scores in (2**20, 14):
        monkeypatch.setattr(model_input, "MAX_CHUNK_SCORES", max_scores)
        main(["predict", "model", "batch.csv", "--keep", "tag", "--output", f"{max_scores}.csv"])
        outputs.append(pd.read_csv(f"{max_scores}.csv"))
    pd.testing.assert_frame_equal(*outputs)
    assert outputs[1].tag[outputs[1].note.notna()].tolist() == ["row0", "row6", "row7", "row199"]


@pytest.mark.parametrize("cell", ["broken", "inf"])
def test_monitor_reports_a_column_lost_in_most_rows(table, capfd, cell):
    table = table.astype(object)
    table.loc[40:, "b"], table.loc[0, "c"] = cell, "broken"
    table.to_csv("batch.csv", index=False)
    assert main(["monitor", "model", "batch.csv", "--json"]) == 3
    result = json.loads(capfd.readouterr().out)
    assert (result["drifted"], result["columns"], result["rows_left_out"]) == (True, ["b"], 161)
    assert "could not use 161 of 200 rows" in result["text"]
    assert "No drift" not in result["text"]


def test_monitor_verdict_counts_a_minority_of_unusable_rows(table, capfd):
    table.loc[190:, "b"] = np.inf
    table.to_csv("batch.csv", index=False)
    assert main(["monitor", "model", "batch.csv"]) == 0
    assert "That leaves out 10 of 200 rows." in capfd.readouterr().out
