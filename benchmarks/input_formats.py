"""The linear rule on every input format, as a speed ratio to scikit-learn's best solver."""

from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
from scipy import sparse
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.pipeline import make_pipeline

from benchmarks.harness import generate_classes, measure_time, print_header, print_row
from discrim import LinearDiscriminant

SIZES = [(400_000, 30), (100_000, 12), (1000, 10)]
METHODS = ["predict", "predict_proba", "decision_function", "transform"]


def generate_inputs(n, p):
    """Yield a name, X, y and weights."""
    X, y = generate_classes(n, p, 4)
    columns = {f"x{j}": X[:, j].copy() for j in range(p)}
    text_labels = np.array(["setosa", "versicolor", "virginica", "other"])[y]
    sparse_rows = sparse.csr_array(X * (np.quantile(X, 0.95) < X))
    yield "NumPy", X, y, None
    yield "NumPy, column-major", np.asfortranarray(X), y, None
    yield "float32", X.astype(np.float32), y, None
    yield "uint8", np.clip(X * 20 + 60, 0, 255).astype(np.uint8), y, None
    yield "pandas", pd.DataFrame(columns), pd.Series(y), None
    yield "pandas, a block for each column", pd.DataFrame(columns, copy=False), pd.Series(y), None
    yield "Polars", pl.DataFrame(columns), pl.Series(y), None
    yield "Arrow", pa.table(columns), pa.array(y), None
    yield "Sparse, 5% filled", sparse_rows, y, None
    yield "Sparse, 2 classes", sparse_rows, y % 2, None
    yield "Text labels, NumPy", X, text_labels, None
    yield "Text labels, objects", X, text_labels.astype(object), None
    yield "Text labels, pandas", X, pd.Series(text_labels), None
    yield "Text labels, Polars", X, pl.Series(text_labels), None
    yield "Categorical labels", X, pd.Series(text_labels, dtype="category"), None
    yield "Weights", X, y, np.random.default_rng(0).uniform(0.5, 2, n)
    yield "2 classes", *generate_classes(n, p, 2), None
    yield "500 classes", *generate_classes(n, p, min(500, n // 4)), None
    yield "In a pipeline", X, y, None


def measure_speedups(name, X, y, weights, budget_seconds):
    """Yield a ratio for `fit` and all `METHODS`. scikit-learn ignores `weights`, and densifies sparse `X` to fit."""
    wrap_model = make_pipeline if "pipeline" in name else lambda model: model
    to_dense = X.toarray if sparse.issparse(X) else lambda: X
    model = wrap_model(LinearDiscriminant())
    lsqr_peer, eigen_peer = (wrap_model(LinearDiscriminantAnalysis(solver=solver)) for solver in ("lsqr", "eigen"))
    fit_parameters = {} if weights is None else {"sample_weight": weights}
    seconds = measure_time(lambda: model.fit(X, y, **fit_parameters), budget_seconds)
    yield measure_time(lambda: lsqr_peer.fit(to_dense(), y), budget_seconds) / seconds
    eigen_peer.fit(to_dense(), y)  # lsqr has no transform.
    peer_calls = {method: partial(getattr(lsqr_peer, method), X) for method in METHODS if method != "transform"}
    peer_calls["transform"] = lambda: eigen_peer.transform(to_dense())
    for method, peer_call in peer_calls.items():
        seconds = measure_time(partial(getattr(model, method), X), budget_seconds)
        yield measure_time(peer_call, budget_seconds) / seconds


def run():
    for n, p in SIZES:
        print_header(f"{n:,} x {p}", *(f"`{method}`" for method in ["fit", *METHODS]))
        for name, *inputs in generate_inputs(n, p):
            print_row(name, *(f"{ratio:.1f}x" for ratio in measure_speedups(name, *inputs, 0.15 if n > 1e4 else 0.03)))
        print()
