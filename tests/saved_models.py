"""The data and models behind the files in tests/persistence/fixtures, which every release must open.

Run as a script, this writes any missing fixture with the importable release of discrim:

    python tests/saved_models.py tests/persistence/fixtures/version-2
"""

import json
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.stats import norm

from discrim import (
    KernelDiscriminant,
    LinearDiscriminant,
    MixtureDiscriminant,
    PrivacyWarning,
    QuadraticDiscriminant,
    RegularizedDiscriminant,
    RobustDiscriminant,
    SparseDiscriminant,
    analyze,
    drift,
    load,
    save,
)
from discrim.cli import main

METHODS = ["predict", "predict_proba", "decision_function", "mahalanobis", "typicality"]
ARRAY_MODEL_NAMES = [
    "linear",
    "linear_separator",
    "linear_stated",
    "linear_stream",
    "linear_wide",
    "quadratic",
    "quadratic_stated",
    "quadratic_wide",
    "quadratic_wide_sparse",
    "regularized",
    "kernel",
    "kernel_linear",
]
TABLE_MODEL_NAMES = [
    "encoded",
    "table_small_class",
    "table_filled",
    "table_stepwise",
    "table_filled_stepwise",
    "table_quadratic",
    "table_regularized",
    "table_kernel",
]
VERSION_1_NAMES = ARRAY_MODEL_NAMES + TABLE_MODEL_NAMES
ARRAY_MODEL_NAMES += ["robust", "robust_class", "mixture", "mixture_subclass", "mixture_dependent", "sparse_wide"]
TABLE_MODEL_NAMES += ["table_filled_robust", "table_filled_mixture", "table_filled_sparse", "table_transformed"]
MODEL_NAMES = ARRAY_MODEL_NAMES + TABLE_MODEL_NAMES


def make_rows(row_count, column_count):
    """Return rows from a formula, so that they do not depend on a random generator."""
    codes = np.arange(row_count) % 3
    indices = np.arange(row_count * column_count).reshape(row_count, column_count)
    X = np.sin(indices**2 * 0.37) * (1 + codes[:, None] / 2)
    return X + codes[:, None] * np.cos(np.arange(column_count)), np.array(["a", "b", "c"])[codes]


def make_table():
    X, y = make_rows(90, 2)
    site = np.array(["north", "south", "east"])[np.arange(90) // 7 % 3]
    return pd.DataFrame(X, columns=["u", "v"]).assign(site=site, kind=y)


def make_incomplete_table():
    """Return a table with a noise column, missing-value codes and variant spellings."""
    table = make_table().assign(noise=np.cos(np.arange(90) ** 2 * 0.11))
    table.loc[[1, 20, 41], "u"] = -99
    table.loc[[2, 33], "site"] = "unknown"
    table.loc[[3, 4], "site"] = "North"
    return table


def make_skewed_table():
    X, y = make_rows(300, 3)
    X[:, :2] = norm.ppf((np.arange(600) * 0.618034 + 0.1) % 1).reshape(2, -1).T + 2 * (y == "b")[:, None]
    return pd.DataFrame(np.exp(X * [2, 2, 1]), columns=["u", "v", "noise"]).assign(kind=y)


def make_queries(name, row_count=6):
    """Return rows to predict. A model that fills missing values gets incomplete rows."""
    if name == "table_transformed":
        return make_skewed_table().drop(columns="kind")[:row_count]
    if name == "encoded":
        return make_table().drop(columns="kind")[:row_count]
    if name in TABLE_MODEL_NAMES:
        table = make_incomplete_table().drop(columns="kind")
        return (table if "filled" in name else table.drop(index=[1, 20, 41, 2, 33]))[:row_count]
    return make_rows(row_count, 30 if "wide" in name else 4)[0] + 0.25


def make_drift_batches(name):
    """Return a batch like the training rows, and one whose first column has shifted."""
    batch = make_queries(name, 60)
    if name in TABLE_MODEL_NAMES:
        return [batch, batch.assign(u=batch["u"].where(batch["u"] == -99, batch["u"] + 3))]
    return [batch, batch + 3 * (np.arange(batch.shape[1]) == 0)]


def make_small_class_table():
    """Return a table in which class "c" has two rows, so that its covariance is singular."""
    table = make_incomplete_table()
    return table[(table["kind"] != "c") | table.index.isin([5, 8])]


def fit_with_command(command, *options, make_data=make_incomplete_table):
    with tempfile.TemporaryDirectory() as directory:
        data_path, model_path = f"{directory}/data.csv", f"{directory}/model"
        make_data().to_csv(data_path, index=False)
        shared_options = ["--label", "kind", "--na", "-99", "--na", "unknown", "--save", model_path]
        with warnings.catch_warnings(action="ignore", category=PrivacyWarning):
            assert main([command, data_path, *shared_options, *options]) == 0
        return load(model_path)


def build_model(name):
    X, y = make_rows(18, 30) if "wide" in name else make_rows(45, 4)
    builders = {
        "linear": lambda: LinearDiscriminant({"a": 1, "b": 2, "c": 1}, {"c": 3}, n_components=1, reduced_rank=True).fit(
            X, y
        ),
        "linear_separator": lambda: LinearDiscriminant().fit(np.c_[X[:, :3], y == "b"], y),
        "linear_stated": lambda: LinearDiscriminant.from_parameters(X[:3], np.eye(4) + 0.3, [7, 8, 9]),
        "linear_stream": lambda: (
            LinearDiscriminant(shrinkage=0.2, shrinkage_target="identity")
            .partial_fit(X[:20], y[:20], ["a", "b", "c", "d"], np.linspace(0.5, 2, 20))
            .partial_fit(X[20:], y[20:])
        ),
        "linear_wide": lambda: LinearDiscriminant().fit(X, y),
        "quadratic": lambda: QuadraticDiscriminant().fit(X, y),
        "quadratic_stated": lambda: QuadraticDiscriminant.from_parameters(X[:2], [np.eye(4) + 0.3, 2 * np.eye(4)]),
        "quadratic_wide": lambda: QuadraticDiscriminant(shrinkage=0.3).fit(X, y),
        "quadratic_wide_sparse": lambda: QuadraticDiscriminant(shrinkage=0.3).fit(sparse.csr_array(X * (X > 0.5)), y),
        "regularized": lambda: RegularizedDiscriminant().fit(X, y),
        "kernel": lambda: KernelDiscriminant(n_landmarks=12).fit(X, y),
        "kernel_linear": lambda: KernelDiscriminant(kernel="linear", shrinkage=0.1).fit(X, y),
        "robust": lambda: RobustDiscriminant().fit(X + 50 * (np.arange(45) == 7)[:, None], y),
        "robust_class": lambda: RobustDiscriminant(covariance="class").fit(X, y),
        "mixture": lambda: MixtureDiscriminant(n_subclasses=2, n_components=2).fit(X, y),
        "mixture_subclass": lambda: MixtureDiscriminant(n_subclasses=2, covariance="subclass").fit(X, y),
        "mixture_dependent": lambda: MixtureDiscriminant(n_subclasses=2).fit(np.c_[X[:, :3], X[:, 0] + (y == "b")], y),
        "sparse_wide": lambda: SparseDiscriminant().fit(X, y),
        "table_filled_robust": lambda: fit_with_command("fit", "--model", "robust"),
        "table_filled_mixture": lambda: fit_with_command("fit", "--model", "mixture"),
        "table_filled_sparse": lambda: fit_with_command("fit", "--model", "sparse"),
        "table_transformed": lambda: fit_with_command(
            "analyze", "--transform", "auto", "--transform", "log:noise", make_data=make_skewed_table
        ),
        "encoded": lambda: analyze(make_table(), "kind").model,
        "table_filled": lambda: fit_with_command("analyze", "--missing", "fill"),
        "table_stepwise": lambda: fit_with_command("analyze", "--stepwise"),
        "table_filled_stepwise": lambda: fit_with_command(
            "analyze", "--missing", "fill", "--stepwise", "--costs", "b=4"
        ),
        "table_quadratic": lambda: fit_with_command("fit", "--model", "quadratic"),
        "table_small_class": lambda: fit_with_command("fit", "--model", "quadratic", make_data=make_small_class_table),
        "table_regularized": lambda: fit_with_command("fit", "--model", "regularized"),
        "table_kernel": lambda: fit_with_command("fit", "--model", "kernel"),
    }
    return builders[name]()


def compute_results(model, name):
    """Return what a loaded model must reproduce, as JSON values."""
    methods = METHODS + ["transform"] * hasattr(model, "transform")
    results = {method: getattr(model, method)(make_queries(name)).tolist() for method in methods}
    results["findings"] = [[finding.code, finding.text] for finding in model.findings_]
    results["shrinkage"] = model.shrinkage_
    results["drift"] = [
        {
            "p_values": [result.p_value, *(check.p_value for check in result.checks)],
            "class_mix": result.class_mix.tolist(),
            "columns": result.columns,
        }
        for result in (drift(model, batch) for batch in make_drift_batches(name))
    ]
    return results


def write_fixtures(directory):
    directory.mkdir(exist_ok=True)
    for name in MODEL_NAMES:
        model_path = directory / f"{name}.discrim"
        if not model_path.exists():
            save(build_model(name), model_path)
        if not (results_path := model_path.with_suffix(".json")).exists():
            results_path.write_text(json.dumps(compute_results(load(model_path), name)) + "\n")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    write_fixtures(Path(sys.argv[1]))
