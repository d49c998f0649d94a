"""Fitting on multiple files that differ in their spellings, dtypes and empty columns."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from discrim import LinearDiscriminant, load
from discrim.cli import main


@pytest.fixture
def table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng, y = np.random.default_rng(0), np.arange(200) % 2
    return pd.DataFrame({"a": rng.normal(size=200) + y, "f": rng.random(200) < 0.3 + 0.4 * y, "y": y})


def fit_from_files(*tables, missing="fill"):
    names = [f"{index}.csv" for index in range(len(tables))]
    for name, table in zip(names, tables, strict=True):
        table.to_csv(name, index=False)
    assert main(["fit", *names, "--label", "y", "--missing", missing, "--save", "model"]) == 0
    return load("model")


def assert_fitted_to(model, rows):
    X = rows.drop(columns="y")
    expected = LinearDiscriminant().fit(X.astype(float), rows.y).predict_proba(X.astype(float))
    assert_allclose(model.predict_proba(X), expected)


@pytest.mark.parametrize("order", [1, -1])
def test_true_and_false_are_one_and_zero(table, order):
    parts = [table[:80].astype({"y": bool}), table[80:].astype({"f": float})]
    model = fit_from_files(*parts[::order])
    assert model.classes_.tolist() == [0, 1]
    assert_fitted_to(model, table)


@pytest.mark.parametrize("order", [1, -1])
def test_a_column_that_one_file_leaves_empty_is_used_in_either_order(table, order):
    complete_rows = table[80:].assign(e=np.sin(np.arange(120)))
    assert_fitted_to(
        fit_from_files(*[table[:80].assign(e=np.nan), complete_rows][::order], missing="drop"), complete_rows
    )


def test_a_first_file_without_rows_is_skipped(table):
    assert_fitted_to(fit_from_files(table[:0], table), table)


def test_a_model_accepts_the_spellings_that_it_was_trained_on(table):
    text_table = table.assign(f=np.where(table.f, np.resize(["New  York", "new york"], 200), "Bern"))
    X = table[["a", "f"]].astype(float)
    expected = LinearDiscriminant().fit(X, table.y).predict_proba(X)
    assert_allclose(fit_from_files(text_table).predict_proba(text_table), expected)
