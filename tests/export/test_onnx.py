"""What is specific to the ONNX export: kernels, wide models, the graph's interface and the command."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pandas as pd
import pytest
from export_engines import generate_data, predict_with_onnx, run_reference_evaluator
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.exceptions import NotFittedError

from discrim import (
    InputError,
    KernelDiscriminant,
    LinearDiscriminant,
    PrivacyWarning,
    QuadraticDiscriminant,
    RegularizedDiscriminant,
    analyze,
    save,
)
from discrim.cli import main
from discrim.export.onnx.model import to_onnx


def assert_matches_model(run_graph, model, X):
    labels, probabilities = predict_with_onnx(run_graph, model, X)
    assert labels == model.predict(X).tolist()
    assert_allclose(probabilities, model.predict_proba(X), rtol=0, atol=1e-7)


@pytest.mark.parametrize("offset", [0, 1e9])
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"gamma": 0.3, "shrinkage": 0.1, "n_landmarks": 30, "costs": {1: 4}},
        {"gamma": 1e-3, "shrinkage": 1e-6},
        {"kernel": "poly", "priors": [0.5, 0, 0.5]},
        {"kernel": "poly", "degree": 4, "gamma": 0.5, "shrinkage": 0.01},
        {"kernel": "linear"},
    ],
    ids=str,
)
def test_kernel_model_matches_predict(run_graph, settings, offset):
    X, y = generate_data(150)
    X = np.column_stack([X, np.ones(150)]) + offset
    model = KernelDiscriminant(random_state=0, **settings).fit(X[:90], y[:90])
    assert_matches_model(run_graph, model, np.vstack([X, (X[:3] - offset) * 1e200]))
    X[0, 0], X[1, 4] = np.inf, np.nan
    assert predict_with_onnx(run_graph, model, X[:2])[0] == [None, None]


@pytest.mark.parametrize(
    "model",
    [LinearDiscriminant(), QuadraticDiscriminant(), RegularizedDiscriminant(pooling=0.4, shrinkage=0.2)],
    ids=lambda model: type(model).__name__,
)
@pytest.mark.parametrize(
    "convert", [np.asarray, lambda X: X + 1e9, sparse.csr_array], ids=["dense", "offset", "sparse"]
)
def test_wide_model_size_is_linear_in_column_count(run_graph, model, convert):
    X, y = generate_data(30, 5000)
    model.fit(convert(X), y)
    assert to_onnx(model).ByteSize() < 5 * X.nbytes
    rows = np.vstack([convert(X[:4]).toarray() if convert is sparse.csr_array else convert(X[:4]), X[:2] * 1e200])
    assert_matches_model(run_graph, model, np.vstack([rows, (rows[:3] + rows[1:4]) / 2]))


@pytest.mark.parametrize(
    ("classes", "dtype", "invalid_label"),
    [
        (np.array(["a", "größe"]), object, ""),
        (np.array([-1, 3], np.int8), np.int64, -(2**63)),
        (np.array([1, 2**63], np.uint64), np.uint64, 2**64 - 1),
        (np.array([1.0, 2.0]), np.float64, np.nan),
        (np.array([False, True]), np.bool_, False),
    ],
)
def test_label_type_and_invalid_label(run_graph, classes, dtype, invalid_label):
    X, y = generate_data(k=2)
    model = LinearDiscriminant().fit(X, classes[y])
    graph = to_onnx(model)
    labels, probabilities = run_graph(graph, {"X": np.vstack([X, np.full(4, np.nan)])})
    assert onnx.helper.tensor_dtype_to_np_dtype(graph.graph.output[0].type.tensor_type.elem_type) == dtype
    assert_array_equal(labels, np.array([*model.predict(X).tolist(), invalid_label], dtype))
    assert np.isnan(probabilities[-1]).all()


@pytest.mark.parametrize("row_count", [0, 1])
def test_interface_of_a_model_fitted_on_a_table(run_graph, row_count):
    X, y = generate_data(p=2)
    graph = to_onnx(QuadraticDiscriminant().fit(pd.DataFrame(X, columns=["b", "a"]), y))
    assert [value.name for value in [*graph.graph.input, *graph.graph.output]] == ["X", "label", "probabilities"]
    metadata = {entry.key: json.loads(entry.value) for entry in graph.metadata_props}
    assert metadata == {"classes": [0, 1, 2], "columns": ["b", "a"]}
    assert [x.shape for x in run_graph(graph, {"X": X[:row_count]})] == [(row_count,), (row_count, 3)]


def test_input_names_do_not_collide_with_graph_names(run_graph):
    names = ["label", "label_", "probabilities", "discrim/Concat0", "X", "größe ?"]
    X, y = generate_data(p=len(names))
    table = pd.DataFrame(X, columns=names)
    model = analyze(table.assign(y=y), "y").model
    graph = to_onnx(model)
    input_names = [value.name for value in graph.graph.input]
    assert input_names == ["label__", "label_", "probabilities_", *names[3:]]
    _, probabilities = run_graph(graph, dict(zip(input_names, np.hsplit(X, len(names)), strict=True)))
    assert_allclose(probabilities, model.predict_proba(table), atol=1e-9)


def test_invalid_models_raise(monkeypatch):
    X, y = generate_data(k=2)
    with pytest.raises(NotFittedError):
        to_onnx(LinearDiscriminant())
    with pytest.raises(InputError, match="discrim model"):
        to_onnx("model")
    with pytest.raises(InputError, match="UTF-8"):
        to_onnx(LinearDiscriminant().fit(X, np.array(["a", "\udce9"])[y]))
    monkeypatch.setattr("discrim.export.onnx.graph.MAX_CONSTANT_BYTES", 100)
    with pytest.raises(InputError, match="the limit is 100"):
        to_onnx(LinearDiscriminant().fit(X, y))


def test_only_the_onnx_export_needs_the_onnx_package(tmp_path):
    save(LinearDiscriminant().fit(*generate_data()), tmp_path / "model")
    script = (
        "import sys; sys.modules['onnx'] = None; from discrim.cli import main\n"
        "assert main(['export', 'model', '--sql', 't']) == 0\n"
        "sys.exit(main(['export', 'model', '--onnx', 'model.onnx']))"
    )
    result = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True, check=False)
    assert result.returncode == 2
    assert "pip install 'discrim[onnx]'" in result.stderr


def test_command_writes_the_model_with_overrides(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    X, y = generate_data()
    save(model := LinearDiscriminant().fit(X, y), "model")
    for options in [[], ["--costs", "1=9"]]:
        assert main(["export", "model", "--onnx", "model.onnx", *options]) == 0
    labels, _ = run_reference_evaluator(onnx.load("model.onnx"), {"X": X})
    assert_array_equal(labels, model.with_decision(costs={1: 9}).predict(X))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ([], "either --sql"),
        (["--sql", "t", "--onnx", "new"], "either --sql"),
        (["--onnx", "new", "--keep", "id"], "only to --sql"),
        (["--onnx", "model"], "already uses that file"),
        (["--onnx", "data.csv"], "is not an ONNX model"),
    ],
)
def test_command_rejects_invalid_options(tmp_path, monkeypatch, capsys, options, message):
    monkeypatch.chdir(tmp_path)
    save(LinearDiscriminant().fit(*generate_data()), "model")
    Path("data.csv").write_text("a,b\n")
    assert main(["export", "model", *options]) == 2
    assert message in capsys.readouterr().err
    assert sorted(path.name for path in tmp_path.iterdir()) == ["data.csv", "model"]


@pytest.mark.filterwarnings("always::discrim.PrivacyWarning")
def test_command_protects_a_file_with_training_rows(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    with pytest.warns(PrivacyWarning):
        save(KernelDiscriminant(gamma=1, shrinkage=0.1).fit(*generate_data()), "model")
    assert main(["export", "model", "--onnx", "model.onnx"]) == 0
    assert "training rows" in capsys.readouterr().err
    assert Path("model.onnx").stat().st_mode & 0o077 == 0
