"""A model file that claims to hold no training rows holds none."""

import json
import warnings

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from discrim import ClassMoments, KernelDiscriminant, PrivacyWarning, RegularizedDiscriminant, analyze, load, save
from discrim.cli import main
from discrim.models.registry import MODEL_SPECS

pytestmark = pytest.mark.filterwarnings("ignore::discrim.AssumptionWarning")
MODEL_FACTORIES = {name: spec.create_estimator for name, spec in MODEL_SPECS.items()} | {
    "regularized_fixed": lambda: RegularizedDiscriminant(pooling=0.5, shrinkage=0.1),
    "kernel_linear": lambda: KernelDiscriminant(kernel="linear"),
}
# (rows of each common class, rows of the rare class, columns)
SHAPES = {"tall": (30, 12, 3), "rare": (1500, 5, 3), "single": (30, 1, 3), "wide": (8, 5, 30)}


def make_data(shape):
    common_count, rare_count, column_count = SHAPES[shape]
    rng = np.random.default_rng(0)
    y = rng.permutation(np.repeat([0, 1, 2], [common_count, common_count, rare_count]))
    return rng.normal(size=(len(y), column_count)) + y[:, None] + 5, y


def fit_in_chunks(model, X, y, chunk_count):
    for rows in np.array_split(np.arange(len(y)), min(chunk_count, len(y))):
        model.partial_fit(X[rows], y[rows])
    return model


FIT_METHODS = {
    "fit": lambda model, X, y: model.fit(X, y),
    "weighted": lambda model, X, y: model.fit(X, y, np.linspace(0.5, 2, len(y))),
    "sparse": lambda model, X, y: model.fit(sparse.csr_array(X), y),
    "dask": lambda model, X, y: model.fit(da.from_array(X, chunks=(len(y) // 7, -1)), y),
    "partial_fit_rows": lambda model, X, y: fit_in_chunks(model, X, y, 100),
    "partial_fit_chunks": lambda model, X, y: fit_in_chunks(model, X, y, 4),
    "fit_moments": lambda model, X, y: model.fit_moments(ClassMoments.from_data(X, y)),
}


def check_file(path, X, y):
    """Return the file's `holds_rows`, after checking that a false one is true to its contents."""
    with np.load(path) as archive:
        holds_rows = json.loads(archive["model.json"])["holds_rows"]
        arrays = [archive[name] for name in archive if name != "model.json"]
    if not holds_rows:
        values = np.sort(np.concatenate([array.ravel() for array in arrays if array.dtype.kind == "f"]))
        class_means = np.array([X[y == code].mean(axis=0) for code in range(3)])
        for rows in (X, X - class_means[y]):
            is_stored = values.searchsorted(rows + 1e-11) > values.searchsorted(rows - 1e-11)
            assert not is_stored.all(axis=1).any()
    return holds_rows


def save_and_check(model, path, X, y):
    with warnings.catch_warnings(record=True, action="always", category=PrivacyWarning) as caught:
        save(model, path)
    holds_rows = check_file(path, X, y)
    assert holds_rows == any(warning.category is PrivacyWarning for warning in caught)
    return holds_rows


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(
    ("name", "method"),
    [
        (name, method)
        for name, create_model in MODEL_FACTORIES.items()
        for method in FIT_METHODS
        if hasattr(create_model(), "partial_fit") or not method.startswith(("partial_fit", "fit_moments"))
    ],
)
def test_estimator_file(name, method, shape, tmp_path):
    X, y = make_data(shape)
    model = MODEL_FACTORIES[name]()
    if name == "kernel":
        model.set_params(n_landmarks=20)
    holds_rows = save_and_check(FIT_METHODS[method](model, X, y), tmp_path / "model", X, y)
    if name == "kernel" or shape == "single":
        assert holds_rows
    elif name == "linear" or shape != "wide":
        assert not holds_rows
    np.testing.assert_allclose(load(tmp_path / "model").predict_proba(X[:9]), model.predict_proba(X[:9]), rtol=1e-9)


@pytest.mark.filterwarnings("ignore::discrim.PrivacyWarning")
@pytest.mark.parametrize("name", MODEL_SPECS)
def test_fit_command_file(name, tmp_path):
    X, y = make_data("tall")
    table = pd.DataFrame(X).add_prefix("x").assign(site=np.resize(["north", "south"], len(y)), y=y)
    paths = [str(tmp_path / f"part{index}.csv") for index in range(12)]
    for index, path in enumerate(paths):
        table[index::12].to_csv(path, index=False)
    assert main(["fit", *paths, "--label", "y", "--model", name, "--save", str(tmp_path / "model")]) == 0
    assert check_file(tmp_path / "model", X, y) == (name == "kernel")


def test_analysis_files(tmp_path):
    X, y = make_data("tall")
    for name, candidate in analyze(pd.DataFrame(X).assign(y=y), "y").candidates.fitted.items():
        assert save_and_check(candidate.model, tmp_path / name, X, y) == (name == "kernel")
