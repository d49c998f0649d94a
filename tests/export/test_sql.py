"""What is specific to the SQL export: column types, names and limits."""

import sqlite3

import duckdb
import numpy as np
import pandas as pd
import pytest
from export_engines import SQL_ENGINES, connect_database, create_table, generate_data, quote_identifier
from numpy.testing import assert_allclose
from sklearn.exceptions import NotFittedError

from discrim import (
    InputError,
    KernelDiscriminant,
    LinearDiscriminant,
    QuadraticDiscriminant,
    to_sql,
)


@pytest.fixture(params=SQL_ENGINES)
def database(request):
    with connect_database(request.param) as connection:
        yield connection


def run_query(database, sql):
    cursor = database.execute(sql)
    return [column[0] for column in cursor.description], cursor.fetchall()


def assert_matches_model(results, model, X, atol=1e-9):
    assert [row[0] for row in results] == model.predict(X).tolist()
    assert_allclose([row[1:] for row in results], model.predict_proba(X), rtol=1e-6, atol=atol)


@pytest.mark.parametrize("sql_type", ["INTEGER", "BIGINT", "DECIMAL(18, 3)", "FLOAT"])
def test_arithmetic_uses_doubles_for_all_column_types(database, sql_type):
    X, y = generate_data()
    X = np.round(X * 100) * 2**20
    model = QuadraticDiscriminant().fit(X, y)
    create_table(database, X[:20].astype(int).tolist(), {f"x{j}": sql_type for j in range(4)})
    assert_matches_model(run_query(database, to_sql(model, "t"))[1], model, X[:20])


def test_sqlite_text_in_a_numeric_column_is_not_read_as_zero():
    model = LinearDiscriminant().fit(*generate_data(p=1))
    with connect_database("sqlite") as database:
        create_table(database, [["0"], ["1.5"], [""], ["NA"]], {"x0": "TEXT"})
        results = run_query(database, to_sql(model, "t"))[1]
    assert_matches_model(results[:2], model, [[0], [1.5]])
    assert results[2:] == [(None,) * 4] * 2


def test_special_characters_and_alias_collisions(database):
    names = ['a"b', "x'; DROP TABLE t; --", "scale", "parsed0", "source", "größe ?", "predicted"]
    X, y = generate_data(p=len(names))
    labels = np.array(["it's", 'A "b"\n', 'a "B"\n'])
    frame = pd.DataFrame(X, columns=names)
    model = LinearDiscriminant().fit(frame, labels[y])
    table, keep = 'step1" --', ["kept1", "max_score", "scale"]
    sql_types = dict.fromkeys(names, "DOUBLE") | {"kept1": "INTEGER", "max_score": "TEXT"}
    create_table(database, [[*row, i, "x"] for i, row in enumerate(X[:9].tolist())], sql_types, quote_identifier(table))
    output_names, results = run_query(database, to_sql(model, f"main.{table}", keep=keep))
    assert output_names == [*keep, "predicted", *(f"p_{label}" for label in model.classes_)]
    assert [row[:3] for row in results] == [(i, "x", X[i, 2]) for i in range(9)]
    assert_matches_model([row[3:] for row in results], model, frame[:9])


def test_dotted_table_name_is_passed_as_sequence(database):
    model = LinearDiscriminant().fit(*generate_data(p=1))
    create_table(database, [[0.5]], {"x0": "DOUBLE"}, '"a.b"')
    assert_matches_model(run_query(database, to_sql(model, ["main", "a.b"]))[1], model, [[0.5]])


def test_missing_column_raises(database):
    create_table(database, [[0.5]], {"x0": "DOUBLE"})
    with pytest.raises((sqlite3.OperationalError, duckdb.BinderException), match="x1"):
        run_query(database, to_sql(LinearDiscriminant().fit(*generate_data(p=2)), "t"))


def test_invalid_arguments_raise():
    X, y = generate_data(p=2)
    model = LinearDiscriminant().fit(X, y)
    case_collision_model = LinearDiscriminant().fit(pd.DataFrame(X, columns=["a", "A"]), y)
    for arguments, message in [
        ((KernelDiscriminant(gamma=1, shrinkage=0.1).fit(X, y), "t"), "kernel model"),
        ((LinearDiscriminant().fit(*generate_data(20, 1501)), "t"), "limit for SQL is 1,500"),
        ((QuadraticDiscriminant(shrinkage=0.5).fit(*generate_data(30, 400)), "t"), "products, and the limit"),
        ((model, "t", [f"c{j}" for j in range(2000)]), "SQLite allows 2,000"),
        ((case_collision_model, "t"), "'a' and 'A'"),
        ((model, "t", ["Predicted"]), "'Predicted' and 'predicted'"),
        ((model, "main."), "empty"),
        ((model, "t\0"), "NUL"),
        ((model, None), "table must be a name"),
        (("model", "t"), "discrim model"),
    ]:
        with pytest.raises(InputError, match=message):
            to_sql(*arguments)
    with pytest.raises(NotFittedError):
        to_sql(LinearDiscriminant(), "t")


def test_blank_string_in_a_numeric_column_is_missing(database):
    model = LinearDiscriminant().fit(*generate_data(p=1))
    create_table(database, [["0"], ["1.5"], [""], ["  "], [None]], {"x0": "TEXT"})
    results = run_query(database, to_sql(model, "t"))[1]
    assert_matches_model(results[:2], model, [[0], [1.5]])
    assert results[2:] == [(None,) * 4] * 3


@pytest.mark.filterwarnings("ignore::discrim.AssumptionWarning")
def test_nesting_depth_is_independent_of_step_count():
    X, y = generate_data(200, 2, 20)
    X[y == 0] += 1e13
    query = to_sql(LinearDiscriminant(costs={1: 3}).fit(X, y), "t")
    assert query.count("OFFSET 0") > 12
    assert np.cumsum([(character == "(") - (character == ")") for character in query]).max() < 8


@pytest.mark.parametrize("table", ["step1", "STEP_2", "steps", "source"])
def test_table_name_does_not_collide_with_steps(database, table):
    X, y = generate_data(p=1)
    model = LinearDiscriminant().fit(X, y)
    create_table(database, X[:5].tolist(), {"x0": "DOUBLE"}, table)
    database.execute(f"CREATE VIEW predictions AS {to_sql(model, table)}")
    assert_matches_model(run_query(database, "SELECT * FROM predictions")[1], model, X[:5])
