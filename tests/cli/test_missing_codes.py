"""A missing-value code has the same meaning in every format and every prediction interface."""

import sqlite3
from contextlib import closing

import duckdb
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from discrim import InputError, LinearDiscriminant, analyze, save, to_sql
from discrim.cli import main

PROBABILITY_COLUMNS = ["p_ill", "p_well"]


@pytest.fixture(autouse=True)
def use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def make_patient_table(code=np.nan, ward_code=np.nan):
    rng, y = np.random.default_rng(0), np.arange(60) % 2
    a = (rng.normal(size=60) + 3 * y).round(2).tolist()
    ward = rng.integers(1, 4, size=60).astype(float)
    a[:3], ward[5] = [code] * 3, ward_code
    columns = {"a": a, "b": rng.normal(size=60), "ward": ward}
    return pd.DataFrame(columns).assign(y=np.array(["ill", "well"])[y])


def fit_model(data, **options):
    return analyze(data, "y", missing="fill", categorical=["ward"], **options).model


def predict_with_every_interface(model, table):
    """Yield the probabilities of each interface. SQL must give NULL for exactly the incomplete rows."""
    yield (probabilities := model.predict_proba(table))
    save(model, "model")
    table.to_csv("rows.csv", index=False)
    assert main(["predict", "model", "rows.csv", "--output", "out.csv"]) == 0
    yield (output := pd.read_csv("out.csv"))[PROBABILITY_COLUMNS]
    sql_results = []
    with closing(sqlite3.connect(":memory:")) as database:
        table.to_sql("rows", database)
        sql_results.append(pd.read_sql(to_sql(model, "rows"), database))
    with duckdb.connect() as database:
        database.register("rows", table.astype({"a": "str"}) if table.a.dtype == object else table)
        sql_results.append(database.sql(to_sql(model, "rows")).df())
    for result in sql_results:
        assert result.predicted.isna().tolist() == output.note.notna().tolist()
        yield np.where(output[["note"]].notna(), probabilities, result[PROBABILITY_COLUMNS].astype(float))


@pytest.mark.parametrize("code", [-99.9, "unknown", np.inf, -np.inf])
def test_a_code_is_missing_like_an_empty_cell(code):
    expected, table = fit_model(make_patient_table()).predict_proba(make_patient_table()), make_patient_table(code, 999)
    table.to_csv("coded.csv", index=False)
    for actual in predict_with_every_interface(fit_model("coded.csv", na=[str(code), "999"]), table):
        assert_allclose(actual, expected, atol=1e-9)


def test_a_code_is_matched_in_float32():
    expected = fit_model(make_patient_table()).predict_proba(make_patient_table())
    table = make_patient_table(-99.9).astype({"a": np.float32})
    for actual in predict_with_every_interface(fit_model(table, na=["-99.9"]), table):
        assert_allclose(actual, expected, atol=1e-5)


def test_a_long_code_does_not_match_an_adjacent_integer():
    table = make_patient_table(1e8, 1)
    assert len(analyze(table, "y", na=["99999999"]).sample) == len(table)


def test_a_fractional_code_needs_a_point_in_a_file_with_decimal_commas():
    make_patient_table(-99.9).to_csv("comma.csv", index=False, sep=";", decimal=",")
    expected = fit_model(make_patient_table()).predict_proba(make_patient_table())
    assert_allclose(fit_model("comma.csv", na=["-99.9"]).predict_proba(make_patient_table(-99.9)), expected)
    with pytest.raises(InputError, match=r"one value or two. Write -99\.9"):
        fit_model("comma.csv", na=["-99,9"])


@pytest.mark.parametrize(("training_dtype", "prediction_dtype"), [(int, float), (float, int)])
def test_integer_and_float_categories_are_equivalent(training_dtype, prediction_dtype):
    table = make_patient_table(0.0, 1)
    model = fit_model(table.astype({"ward": training_dtype}))
    expected = model.predict_proba(table.astype({"ward": training_dtype}))
    for actual in predict_with_every_interface(model, table.astype({"ward": prediction_dtype})):
        assert_allclose(actual, expected, atol=1e-9)


def test_files_matched_by_index_must_have_equal_headers(capfd):
    table = make_patient_table(0.0)
    save(LinearDiscriminant().fit(table[["a", "b"]].to_numpy(), table.y), "model")
    table[["a", "b"]].to_csv("ab.csv", index=False)
    table[["b", "a"]].to_csv("ba.csv", index=False)
    assert main(["predict", "model", "ab.csv", "ba.csv"]) == 2
    assert "different headers" in capfd.readouterr().err


@pytest.mark.parametrize("code", [-99.9, "unknown"])
def test_column_code_applies_to_its_column_in_every_interface(code):
    coded, blank = make_patient_table(code, 9), make_patient_table()
    coded.loc[10, "b"] = blank.loc[10, "b"] = 9
    expected = fit_model(blank).predict_proba(blank)
    for probabilities in predict_with_every_interface(fit_model(coded, na=[f"a={code}", "ward=9"]), coded):
        assert_allclose(probabilities, expected, atol=1e-9)
