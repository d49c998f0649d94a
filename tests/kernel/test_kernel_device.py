"""The kernel model on a device whose arrays NumPy cannot read."""

import array_api_strict as xp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn import config_context
from sklearn.base import clone

from discrim import InputError, KernelDiscriminant
from discrim.core.kernel.feature_map import FeatureMap
from discrim.core.runtime import backend

DEVICE = xp.Device("device1")


@pytest.fixture(autouse=True)
def array_api_dispatch(monkeypatch):
    monkeypatch.setattr(backend, "DEVICE_BLOCK_SIZE", 30_000)
    with config_context(array_api_dispatch=True):
        yield


def generate_data(n, p):
    y = np.arange(n) % 3
    return np.random.default_rng(0).normal(size=(n, p)) * (1 + y[:, None] / 3) + y[:, None] / p, y


@pytest.mark.parametrize(
    ("kernel", "shape"), [("rbf", (4500, 4)), ("rbf", (60, 300)), ("poly", (4500, 4)), ("linear", (4500, 4))]
)
def test_results_match_numpy(kernel, shape):
    X, y = generate_data(*shape)
    weights, model = 1.0 + np.arange(len(y)) % 2, KernelDiscriminant(kernel=kernel, n_landmarks=20)
    host_model = clone(model).fit(X, y, weights)
    model.fit(xp.asarray(X, device=DEVICE), xp.asarray(y, device=DEVICE), xp.asarray(weights, device=DEVICE))
    for method in ["predict", "predict_proba", "discriminant_scores", "mahalanobis", "transform"]:
        actual = getattr(model, method)(xp.asarray(X, device=DEVICE))
        assert actual.device == DEVICE
        assert_allclose(np.from_dlpack(actual), getattr(host_model, method)(X), rtol=1e-6, atol=1e-6, err_msg=method)


def test_similarities_stay_on_the_device_and_coefficients_are_uploaded_once(monkeypatch):
    X, y = generate_data(20_000, 4)
    host_row_counts, uploaded_sizes = [], []
    compute_similarities, copy_to_device = FeatureMap.compute_similarities, backend.copy_to_device

    def record_host_rows(feature_map, block):
        host_row_counts.append(len(block) if isinstance(block, np.ndarray) else 0)
        return compute_similarities(feature_map, block)

    def record_upload(reference_array, values):
        uploaded_sizes.append(values.size)
        return copy_to_device(reference_array, values)

    monkeypatch.setattr(FeatureMap, "compute_similarities", record_host_rows)
    rows = xp.asarray(X, device=DEVICE)
    model = KernelDiscriminant(n_landmarks=30).fit(rows, y)
    model.predict_proba(rows)
    monkeypatch.setattr(backend, "copy_to_device", record_upload)
    model.predict_proba(rows)
    assert sum(host_row_counts) < 2000
    assert max(uploaded_sizes, default=0) < 30


def test_infinity_is_reported_with_its_row():
    X, y = generate_data(100, 4)
    model = KernelDiscriminant().fit(xp.asarray(X, device=DEVICE), y)
    X[70, 2] = np.inf
    with pytest.raises(InputError, match="infinity at row 70, column 2"):
        model.predict(xp.asarray(X, device=DEVICE))
