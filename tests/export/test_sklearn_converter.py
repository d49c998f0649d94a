"""Pipelines that skl2onnx converts, compared with their own predictions."""

import warnings

import numpy as np
import pandas as pd
import pytest
from export_engines import generate_data, run_reference_evaluator
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import StandardScaler

from discrim import (
    InputError,
    KernelDiscriminant,
    LinearDiscriminant,
    MarkerSelector,
    QuadraticDiscriminant,
    StepwiseSelector,
    analyze,
)
from discrim.export.onnx.sklearn_converter import register_onnx_converters
from discrim.models.registry import MODEL_SPECS

with warnings.catch_warnings(action="ignore"):  # skl2onnx imports a deprecated module of scikit-learn.
    import skl2onnx

register_onnx_converters()

TOLERANCES = {np.float32: 1e-5, np.float64: 1e-7}
PIPELINES = {
    "scaler": make_pipeline(StandardScaler(), QuadraticDiscriminant(costs={"b": 5})),
    "stepwise": make_pipeline(StepwiseSelector(), LinearDiscriminant()),
    "markers": make_pipeline(MarkerSelector(3), LinearDiscriminant()),
    "transformer": make_pipeline(LinearDiscriminant(), LogisticRegression()),
    "kernel transformer": make_pipeline(KernelDiscriminant(gamma=0.1, shrinkage=0.1), QuadraticDiscriminant()),
    "union": make_pipeline(
        make_union(make_pipeline(StandardScaler(), LinearDiscriminant(n_components=1)), MarkerSelector(2)),
        QuadraticDiscriminant(),
    ),
    "columns": make_pipeline(
        make_column_transformer((LinearDiscriminant(), [0, 1, 2]), remainder="passthrough"), LinearDiscriminant()
    ),
    "search": GridSearchCV(make_pipeline(LinearDiscriminant(), QuadraticDiscriminant()), {}, cv=2),
}


def generate_labeled_rows(dtype=np.float64, classes=("a", "b", "c")):
    X, y = generate_data(p=5, k=len(classes))
    return X.astype(dtype), np.array(classes)[y]


def assert_matches_model(run_graph, model, X, **settings):
    graph = skl2onnx.to_onnx(model, X[:1], options={"zipmap": False}, **settings)
    labels, probabilities = run_graph(graph, {"X": X})
    assert labels.tolist() == model.predict(X).tolist()
    assert probabilities.dtype == X.dtype
    assert_allclose(probabilities, model.predict_proba(X), rtol=0, atol=TOLERANCES[X.dtype.type])


@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize("pipeline", PIPELINES.values(), ids=PIPELINES)
def test_pipeline_matches_predict(run_graph, pipeline, dtype):
    X, y = generate_labeled_rows(dtype)
    assert_matches_model(run_graph, pipeline.fit(X, y), X)


@pytest.mark.parametrize("name", list(MODEL_SPECS))
def test_every_model_is_registered(run_graph, name):
    X, y = generate_labeled_rows(classes=(3, 5, 8))
    assert_matches_model(run_graph, MODEL_SPECS[name].create_estimator().fit(X + 1e9, y), X + 1e9)


@pytest.mark.parametrize("opset", [13, 17, 18])
@pytest.mark.parametrize("classes", [(False, True), (1.0, 2.0)], ids=str)
def test_target_opsets_and_label_types(run_graph, opset, classes):
    X, y = generate_labeled_rows(classes=classes)
    assert_matches_model(run_graph, LinearDiscriminant().fit(X, y), X, target_opset=opset)


@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize("classes", [("a", "b", "c"), (3, 5, 8)], ids=str)
def test_zipmap_gives_probabilities_by_label(onnxruntime, dtype, classes):
    X, y = generate_labeled_rows(dtype, classes)
    model = make_pipeline(StandardScaler(), LinearDiscriminant()).fit(X, y)
    labels, probabilities = onnxruntime(skl2onnx.to_onnx(model, X[:1]), {"X": X})
    assert_array_equal(labels, model.predict(X))
    assert_allclose([[row[label] for label in classes] for row in probabilities], model.predict_proba(X), atol=1e-5)


def test_zipmap_is_the_default():
    X, y = generate_labeled_rows(np.float32)
    graph = skl2onnx.to_onnx(LinearDiscriminant().fit(X, y), X[:1]).graph
    assert [value.name for value in graph.output] == ["output_label", "output_probability"]


@pytest.mark.parametrize(
    "name", [name for name, spec in MODEL_SPECS.items() if hasattr(spec.create_estimator(), "transform")]
)
def test_transform_option_gives_canonical_scores(run_graph, name):
    X, y = generate_labeled_rows()
    model = MODEL_SPECS[name].create_estimator().fit(X + 1e9, y)
    (scores,) = run_graph(skl2onnx.to_onnx(model, X[:1], options={"transform": True}), {"X": X + 1e9})
    assert_allclose(scores, model.transform(X + 1e9), atol=1e-7)


def test_named_inputs_reach_the_preprocessor():
    X, y = generate_labeled_rows()
    table = pd.DataFrame({"mass": X[:, 0], "site": np.resize(["n", "s"], len(X)), "size": X[:, 1]})
    model = analyze(table.assign(y=y), "y").model
    inputs = {name: table[[name]].to_numpy() for name in table}
    types = [
        (name, skl2onnx.common.data_types.guess_data_type(x.astype(str) if name == "site" else x)[0][1])
        for name, x in inputs.items()
    ]
    graph = skl2onnx.convert_sklearn(model, initial_types=types, options={"zipmap": False})
    assert_allclose(run_reference_evaluator(graph, inputs)[1], model.predict_proba(table), atol=1e-9)
    with pytest.raises(InputError, match="one input for each column"):
        skl2onnx.to_onnx(model, X[:1, :3])


def test_invalid_settings_raise():
    X, y = generate_labeled_rows()
    model = QuadraticDiscriminant().fit(X, y)
    with pytest.raises(InputError, match="target_opset must be at least 13"):
        skl2onnx.to_onnx(model, X[:1], target_opset=12)
    with pytest.raises(InputError, match="no canonical scores"):
        skl2onnx.to_onnx(model, X[:1], options={"transform": True})
