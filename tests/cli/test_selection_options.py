"""The options that select rows and columns, through the commands."""

import json

import numpy as np
import pandas as pd
import pytest

from discrim import load
from discrim.cli import main


def run_command(arguments):
    return main(arguments.split())


@pytest.fixture
def table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(160, 2)), columns=["x0", "x1"])
    frame = frame.assign(y=rng.choice(["oak", "elm"], 160), sex=rng.choice(["F", "M"], 160), year=[2019, 2020] * 80)
    frame.to_csv("table.csv", index=False)
    return frame


def test_analyze_holds_out_rows_of_combined_classes(table, capsys):
    assert run_command("analyze table.csv --label y --label sex --test-where year=2020 --json") == 0
    result, training = json.loads(capsys.readouterr().out), table[table.year == 2019]
    assert result["data"]["features"] == ["x0", "x1"]
    counts = dict(zip(result["data"]["classes"], result["data"]["counts"], strict=True))
    assert counts == (training.y + " / " + training.sex).value_counts().to_dict()
    assert result["test"] is not None


def test_fit_and_predict_read_the_selected_rows(table):
    assert run_command("fit table.csv --label y --where year=2019 --ignore sex --save model") == 0
    assert np.allclose(load("model").means_, table[table.year == 2019].groupby("y")[["x0", "x1"]].mean())
    assert run_command("predict model table.csv --where year=2020 --keep x0 --output out.csv") == 0
    assert np.allclose(pd.read_csv("out.csv").x0, table.x0[table.year == 2020])
    assert run_command("predict model table.csv --where year=2021") == 2
