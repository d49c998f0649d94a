"""A discriminant that follows a selector in a pipeline repeats the selection in its held-out folds."""

import gc
import weakref

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.datasets import load_iris
from sklearn.pipeline import make_pipeline

from discrim import LinearDiscriminant, MarkerSelector, StepwiseSelector, analyze, load, save
from discrim.models.registry import MODEL_SPECS

pytestmark = pytest.mark.filterwarnings("ignore::discrim.AssumptionWarning", "ignore::discrim.PrivacyWarning")


def draw_noise(seed=0, n=100, p=300):
    return np.random.default_rng(seed).standard_normal((n, p)), np.arange(n) % 3


@pytest.mark.parametrize("selector", [MarkerSelector(30), StepwiseSelector(6, 5)], ids=["marker", "stepwise"])
@pytest.mark.parametrize("output", ["default", "pandas", "polars"])
def test_noise_gives_low_confidence_and_valid_sets(selector, output):
    (X, y), (test, test_y) = draw_noise(), draw_noise(1, n=1500)
    pipeline = make_pipeline(clone(selector), LinearDiscriminant()).set_output(transform=output).fit(X, y)
    selected = pipeline[0].transform(test)
    assert pipeline.predict_proba(test).max(axis=1).mean() < 0.42
    assert pipeline[1].predict_sets(selected, 0.9)[np.arange(1500), test_y].mean() > 0.85
    assert_array_equal(pipeline.predict(test), LinearDiscriminant().fit(pipeline[0].transform(X), y).predict(selected))


@pytest.mark.parametrize("name", MODEL_SPECS)
def test_every_model_is_corrected_and_saved(tmp_path, name):
    (X, y), test = draw_noise(), draw_noise(1)[0]
    pipeline = make_pipeline(MarkerSelector(12), MODEL_SPECS[name].create_estimator()).fit(sparse.csr_array(X), y)
    save(pipeline[1], tmp_path / "model")
    assert pipeline.predict_proba(test).max(axis=1).mean() < 0.45
    assert_array_equal(
        load(tmp_path / "model").predict_proba(pipeline[0].transform(test)), pipeline.predict_proba(test)
    )


@pytest.mark.parametrize(
    ("data", "parameters"),
    [(draw_noise(), {"shrinkage": 0}), (draw_noise(), {"calibration": False}), (load_iris(return_X_y=True), {})],
)
def test_fixed_or_adequate_rule_keeps_its_probabilities(data, parameters):
    X, y = data
    pipeline = make_pipeline(MarkerSelector(3), LinearDiscriminant(**parameters)).fit(X, y)
    expected = LinearDiscriminant(**parameters).fit(selected := pipeline[0].transform(X), y).predict_proba(selected)
    assert_array_equal(pipeline.predict_proba(X), expected)


def test_fitted_pipeline_keeps_no_reference_to_its_input():
    X, y = draw_noise()
    reference, _pipeline = weakref.ref(X), make_pipeline(MarkerSelector(5), LinearDiscriminant()).fit(X, y)
    del X
    gc.collect()
    assert reference() is None


def test_robust_model_with_outliers_is_corrected():
    (X, y), (test, test_y) = draw_noise(), draw_noise(1, n=1500)
    X[:2] *= 4
    pipeline = make_pipeline(MarkerSelector(20), MODEL_SPECS["robust"].create_estimator()).fit(X, y)
    assert pipeline[1].outlier_mask_.any()
    assert pipeline[1].predict_sets(pipeline[0].transform(test))[np.arange(1500), test_y].mean() > 0.85


@pytest.mark.parametrize("name", ["kernel", "robust", "sparse"])
def test_stepwise_analysis_corrects_its_model(name):
    (X, y), (test, test_y) = draw_noise(p=80), draw_noise(1, n=1500, p=80)
    table, test = pd.DataFrame(X).add_prefix("x").assign(y=y), pd.DataFrame(test).add_prefix("x")
    model, linear = (
        analyze(table, "y", stepwise=True, model=each, transform="none").model for each in (name, "linear")
    )
    assert model.predict_proba(test).max(axis=1).mean() < linear.predict_proba(test).max(axis=1).mean() + 0.01
    assert model.predict_sets(test)[np.arange(1500), test_y].mean() > 0.87
