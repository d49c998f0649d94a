"""The engines that run exported models.

onnxruntime has no build for this Python. Set DISCRIM_ONNXRUNTIME_PYTHON to an interpreter that has it.
"""

import os
import pickle
import sqlite3
import subprocess
from contextlib import closing, contextmanager

import duckdb
import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

from discrim.export.onnx.model import to_onnx
from discrim.export.sql import to_sql

SQL_ENGINES = ["sqlite", "duckdb"]
RUNTIME_SERVER = """
import pickle, sys, numpy, onnxruntime
while sys.stdin.buffer.peek(1):
    model, inputs = pickle.load(sys.stdin.buffer)
    try:
        feeds = {name: numpy.array(values, dtype).reshape(shape) for name, (values, dtype, shape) in inputs.items()}
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        outputs = onnxruntime.InferenceSession(model, options).run(None, feeds)
        result = [(x, "O", len(x)) if type(x) is list else (x.tolist(), x.dtype.str, x.shape) for x in outputs]
    except Exception as error:
        result = str(error)
    pickle.dump(result, sys.stdout.buffer)
    sys.stdout.flush()
"""


def generate_data(n=90, p=4, k=3, seed=0):
    rng = np.random.default_rng(seed)
    y = np.arange(n) % k
    noise = rng.standard_normal((n, p)) * rng.uniform(0.7, 1.4, (k, p))[y]
    return noise + rng.normal(0, 1.5 / p**0.5, (k, p))[y], y


def connect_database(name):
    return closing(sqlite3.connect(":memory:") if name == "sqlite" else duckdb.connect())


def quote_identifier(name):
    return '"' + name.replace('"', '""') + '"'


def create_table(database, rows, columns, table="t"):
    """Create a table from `rows`. `columns` maps names to SQL types."""
    definitions = ", ".join(f"{quote_identifier(name)} {sql_type}" for name, sql_type in columns.items())
    database.execute(f"CREATE TABLE {table} ({definitions})")
    database.executemany(f"INSERT INTO {table} VALUES ({', '.join('?' * len(columns))})", rows)


def run_reference_evaluator(graph, inputs):
    onnx.checker.check_model(graph, full_check=True)
    return ReferenceEvaluator(graph).run(None, inputs)


@contextmanager
def start_onnxruntime():
    """Yield the counterpart of `run_reference_evaluator` for onnxruntime."""
    if not (python := os.environ.get("DISCRIM_ONNXRUNTIME_PYTHON")):
        pytest.skip("DISCRIM_ONNXRUNTIME_PYTHON is not set")
    with subprocess.Popen([python, "-c", RUNTIME_SERVER], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:

        def run_graph(graph, inputs):
            encoded = {name: (x.tolist(), x.dtype.str, x.shape) for name, x in inputs.items()}
            pickle.dump((graph.SerializeToString(), encoded), server.stdin)
            server.stdin.flush()
            outputs = pickle.load(server.stdout)
            assert not isinstance(outputs, str), outputs
            return [np.array(values, dtype).reshape(shape) for values, dtype, shape in outputs]

        yield run_graph


def predict_with_sql(name, model, X):
    """Return the labels and the probabilities, with None and NaN for NULL. X is an array or a pandas table."""
    if isinstance(X, np.ndarray):
        rows, columns = X.tolist(), {f"x{j}": "DOUBLE" for j in range(X.shape[1])}
    else:
        rows = X.astype(object).where(X.notna(), None).to_numpy().tolist()
        columns = {column: {"f": "DOUBLE", "b": "BOOLEAN"}.get(X[column].dtype.kind, "TEXT") for column in X}
    with connect_database(name) as database:
        create_table(database, rows, columns)
        results = database.execute(to_sql(model, "t")).fetchall()
    return [row[0] for row in results], np.array([row[1:] for row in results], float)


def predict_with_onnx(run_graph, model, X):
    """Return what `predict_with_sql` does."""
    graph = to_onnx(model)
    if model.encoding_ is None:
        inputs = {"X": np.asarray(X, float)}
    else:
        inputs = {
            value.name: X[[value.name]].to_numpy(float)
            if value.type.tensor_type.elem_type == onnx.TensorProto.DOUBLE
            else X[[value.name]].fillna("").to_numpy(str).astype(object)
            for value in graph.graph.input
        }
    labels, probabilities = run_graph(graph, inputs)
    is_invalid = np.isnan(probabilities).all(axis=1)
    assert labels.dtype == bool or not set(labels[is_invalid].tolist()) & set(model.classes_.tolist())
    return np.where(is_invalid, None, labels).tolist(), probabilities
