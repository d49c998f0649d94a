"""All input containers give the same rule, and errors name the invalid input."""

import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from gaussian_rules import assert_close, assert_same_rule, draw_blobs, every_rule, get_finding_texts
from scipy import sparse

from discrim import DiscrimError, InputError, LinearDiscriminant

TABLES = {"pandas": pd.DataFrame, "polars": pl.DataFrame, "arrow": pa.table}
every_table = pytest.mark.parametrize("table", TABLES.values(), ids=TABLES)
METHODS = [
    *["predict", "predict_proba", "predict_log_proba", "decision_function"],
    *["discriminant_scores", "mahalanobis", "typicality", "ties"],
]


def name_columns(X):
    return dict(zip("abcde", X.T, strict=False))


@every_rule
@every_table
@pytest.mark.parametrize("size", [30, 4000])
def test_tables_equal_arrays(make, table, size):
    X, y = draw_blobs(sizes=(size,) * 3)
    columns = {"a": X[:, 0], "b": X[:, 1] > 0, "c": (X[:, 2] * 9).astype(np.int8)}
    columns["d"] = X[:, 3].astype(np.float32)
    labels = np.array(["x", "y", "z"])[y]
    X, rows = np.column_stack(list(columns.values())), table(columns)
    model, reference = make().fit(rows, table({"y": labels})["y"]), make().fit(X, labels)
    assert model.feature_names_in_.tolist() == list("abcd")
    assert model.predict(rows).tolist() == reference.predict(X).tolist()
    assert_close(model.predict_log_proba(rows), reference.predict_log_proba(X))


@every_table
@pytest.mark.parametrize("size", [30, 4000])
@pytest.mark.filterwarnings("ignore::discrim.AssumptionWarning")
def test_one_float32_column_does_not_reduce_the_precision_of_the_others(table, size):
    X, y = draw_blobs(sizes=(size,) * 3)
    X[:, 0] += 1.7e9
    X[:, 1] = X[:, 2] + 2e-8 * X[:, 1]
    X[:, 3] = X[:, 3].astype(np.float32)
    rows = table(name_columns(X) | {"d": X[:, 3].astype(np.float32)})
    model, reference = LinearDiscriminant().fit(rows, y), LinearDiscriminant().fit(X, y)
    assert_close(model.predict_log_proba(rows), reference.predict_log_proba(X), 1e-5)


@every_table
def test_findings_name_the_columns_of_a_table(table):
    X, y = draw_blobs(p=2)
    model = LinearDiscriminant().fit(table(name_columns(np.c_[X, X[:, 0], y, 0 * y])), y)
    assert "'c' (determined" in get_finding_texts(model)["redundant_columns"]
    assert "'e' (constant" in get_finding_texts(model)["redundant_columns"]
    assert "'d'" in get_finding_texts(model)["perfect_separator"]


@every_table
def test_mismatched_columns_are_rejected_at_prediction(table):
    X, y = draw_blobs()
    columns = name_columns(X)
    model = LinearDiscriminant().fit(table(columns), y)
    with pytest.raises(InputError, match="same order"):
        model.predict(table(dict(reversed(columns.items()))))
    with pytest.raises(InputError, match="other"):
        model.predict(table({"other": columns.pop("a")} | columns))


@every_table
def test_missing_values_and_text_in_a_table_are_named(table):
    y = [0, 0, 1, 1]
    with pytest.raises(InputError, match=r"row 2, column 'b'"):
        LinearDiscriminant().fit(table({"a": [1, 2, 3, 5], "b": [1, 2, None, 4]}), y)
    with pytest.raises(InputError, match=r"column 'b'"):
        LinearDiscriminant().fit(table({"a": [1, 2, 3, 5], "b": list("wxyz")}), y)
    with pytest.raises(InputError, match=r"missing label at row 1"):
        LinearDiscriminant().fit(np.eye(4), table({"y": ["a", None, "b", "b"]})["y"])


@pytest.mark.parametrize("dtype", ["category", "string", "object", "Int64", "int64[pyarrow]"])
def test_pandas_label_types(dtype):
    X, y = draw_blobs()
    labels = pd.Series(2 - y).astype(dtype)
    predictions = LinearDiscriminant().fit(pd.DataFrame(X).convert_dtypes(), labels).predict(X)
    assert predictions.astype(int).tolist() == LinearDiscriminant().fit(X, 2 - y).predict(X).tolist()


@every_rule
@pytest.mark.parametrize(
    ("sizes", "p", "density"),
    [((900, 700, 500), 120, 0.02), ((200, 150), 10, 0.3), ((12, 9, 1), 300, 0.05)],
    ids=["tall and very sparse", "tall", "wide"],
)
@pytest.mark.parametrize("offset", [0, 1e8])
@pytest.mark.parametrize("weighted", [False, True])
def test_sparse_equals_dense(make, sizes, p, density, offset, weighted):
    dense, y = draw_blobs(p=p, sizes=sizes)
    X = dense * (np.random.default_rng(0).random(dense.shape) < density)
    X[:, 0], X[:, 1], X[:, 2] = dense[:, 0] + offset, 0.1, 0
    weights = np.arange(len(y)) % 3 if weighted else None
    model, reference = make().fit(sparse.csc_matrix(X), y, weights), make().fit(X, y, weights)
    assert get_finding_texts(model).keys() == get_finding_texts(reference).keys()
    for method in "predict_log_proba", "mahalanobis", "typicality":
        actual = getattr(model, method)(sparse.coo_array(X[:20]))
        assert_close(
            actual, getattr(reference, method)(X[:20]), 1e-5 if offset else max(1e-8, 1e-12 / (model.shrinkage_ or 1))
        )


@pytest.mark.parametrize("shape", [(100_000, 200), (200, 100_000)])
@pytest.mark.filterwarnings("ignore::discrim.AssumptionWarning")
def test_sparse_input_is_never_densified(shape):
    X = sparse.random_array(shape, density=0.005, format="csr", rng=0)
    tracemalloc.start()
    LinearDiscriminant().fit(X, np.arange(shape[0]) % 2).predict(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * np.prod(shape) / 2


@every_rule
@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(("p", "size"), [(4, 20), (4, 20_000), (60, 10)])
@pytest.mark.parametrize(("value", "value_name"), [(np.nan, "NaN"), (-np.inf, "infinity")])
def test_nonfinite_value_error_names_its_row_and_column(make, container, p, size, value, value_name):
    X, y = draw_blobs(p=p, sizes=(size, size))
    X[:, 2] = 0  # A column that the rule ignores must be checked too.
    model, row = make().fit(X, y), len(X) - 3
    X[row, 2] = value
    X, pattern = container(X), f"{value_name}.* row {row}, column 2"
    for weights in None, np.arange(len(y)) != row:
        with pytest.raises(InputError, match=pattern):
            model.fit(X, y, weights)
    for method in METHODS:
        with pytest.raises(InputError, match=pattern):
            getattr(model, method)(X)


X, Y = draw_blobs()
INVALID_FITS = {
    "only one class": ({}, X, Y * 0, None),
    "95 rows.* 94": ({}, X, Y[1:], None),
    "continuous": ({}, X, X[:, 0], None),
    "mixes int and str": ({}, X, ["a", *Y[1:].tolist()], None),
    "overflow": ({}, np.sign(X) * 1.7e308, Y, None),
    "2D": ({}, X[:, 0], Y, None),
    "-1.0 at row 0": ({}, X, Y, -np.ones(95)),
    "weight is zero": ({}, X, Y, np.zeros(95)),
    "one class, 1 with any weight": ({}, X, Y, Y == 1),
    "priors.*negative": ({"priors": (1, 1, -1)}, X, Y, None),
    "priors has 2 values": ({"priors": (1, 1)}, X, Y, None),
    "Unknown class 7 in priors": ({"priors": {0: 1, 1: 1, 7: 1}}, X, Y, None),
    "omit 2": ({"priors": {0: 1, 1: 1}}, X, Y, None),
    "no probability": ({"priors": (0, 0, 0)}, X, Y, None),
    "costs.*negative": ({"costs": {0: -1}}, X, Y, None),
    "Unknown class 'b' in costs": ({"costs": {"b": 2}}, X, Y, None),
    "3 x 3": ({"costs": np.ones((2, 2))}, X, Y, None),
    "shrinkage must": ({"shrinkage": 1.5}, X, Y, None),
}


@every_rule
@pytest.mark.parametrize("pattern", INVALID_FITS)
@pytest.mark.filterwarnings("ignore::discrim.AssumptionWarning")
def test_invalid_fit_names_its_cause_and_leaves_the_model_unchanged(make, pattern):
    parameters, *data = INVALID_FITS[pattern]
    valid_data = draw_blobs(1, p=2, sizes=(10, 10))
    model = make().fit(*valid_data)
    with pytest.raises(ValueError, match=pattern) as caught:
        model.set_params(**parameters).fit(*data)
    assert isinstance(caught.value, DiscrimError)
    assert_same_rule(model, make().fit(*valid_data), valid_data[0])
