"""A fitted model cannot be changed through what it returns."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_iris

from discrim import InputError, KernelDiscriminant, LinearDiscriminant, results
from discrim.models.registry import MODEL_SPECS

X, y = load_iris(return_X_y=True, as_frame=True)


@pytest.mark.parametrize("name", MODEL_SPECS)
def test_fitted_arrays_are_read_only(name):
    model = MODEL_SPECS[name].create_estimator().fit(X, y)
    values = {key: getattr(model, key) for key in dir(model) if key.endswith("_") and not key.startswith("_")}
    arrays = {key: value for key, value in values.items() if isinstance(value, np.ndarray)}
    assert {"classes_", "means_", "priors_", "costs_", "feature_names_in_"} <= arrays.keys()
    assert [key for key, array in arrays.items() if array.flags.writeable] == []


def test_with_decision_does_not_share_the_output_format():
    model = LinearDiscriminant().set_output(transform="pandas").fit(X, y)
    copy = model.with_decision("equal")
    assert isinstance(copy.transform(X), pd.DataFrame)
    assert isinstance(copy.set_output(transform="default").transform(X), np.ndarray)
    assert isinstance(model.transform(X), pd.DataFrame)


def test_negative_random_state_is_an_input_error():
    with pytest.raises(InputError, match=r"random_state.*-1"):
        KernelDiscriminant(random_state=-1).fit(X, y)


def test_result_classes_are_importable():
    assert all(isinstance(getattr(results, name), type) for name in results.__all__)
    assert isinstance(LinearDiscriminant(shrinkage="cv").fit(X, y).tuning_, results.TuningCurve)


def test_a_wide_pickle_holds_one_covariance_factor_after_prediction():
    X, y = np.random.default_rng(0).normal(size=(100, 2000)), np.arange(100) % 2
    model = LinearDiscriminant(missing="fill").fit(X, y)
    rows = np.where(np.eye(3, 2000), np.nan, X[:3])
    expected, _ = model.predict_log_proba(rows), model.predict(X)
    for _ in range(2):
        pickled = pickle.dumps(model)
        model = pickle.loads(pickled)
        assert len(pickled) < 1.3 * X.nbytes
        np.testing.assert_array_equal(model.predict_log_proba(rows), expected)
