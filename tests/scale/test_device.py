"""The array API, on a device whose arrays NumPy cannot read."""

import array_api_strict as xp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import config_context
from sklearn.base import clone
from sklearn.pipeline import make_pipeline

from discrim import (
    InputError,
    KernelDiscriminant,
    LinearDiscriminant,
    QuadraticDiscriminant,
    RegularizedDiscriminant,
    StepwiseSelector,
    cross_validate,
)
from discrim.core.data import feature_matrix
from discrim.core.runtime import backend

DEVICE = xp.Device("device1")
METHODS = ["predict_proba", "predict_log_proba", "decision_function", "discriminant_scores"]
METHODS += ["mahalanobis", "typicality", "ties", "predict"]
MODELS = [
    LinearDiscriminant(),
    LinearDiscriminant(shrinkage=0.2, n_components=1, reduced_rank=True),
    QuadraticDiscriminant(),
    RegularizedDiscriminant(pooling=0.5, shrinkage=0.1),
]


@pytest.fixture(autouse=True)
def array_api_dispatch(monkeypatch):
    monkeypatch.setattr(backend, "DEVICE_BLOCK_SIZE", 5000)
    with config_context(array_api_dispatch=True):
        yield


def copy_to_device(array):
    return xp.asarray(array, device=DEVICE)


def copy_to_host(array):
    assert array.device == DEVICE
    return np.from_dlpack(array)


def generate_data(n=3000, p=6, k=3):
    rng = np.random.default_rng(0)
    y = rng.integers(k, size=n)
    return rng.normal(size=(n, p)) * (1 + y[:, None] / 3) + y[:, None], y


def assert_same_results(model, X, y, weights=None, atol=1e-9):
    host_model = clone(model).fit(X, y, weights)
    model = clone(model).fit(copy_to_device(X), copy_to_device(y), None if weights is None else copy_to_device(weights))
    for method in METHODS + ["transform"] * hasattr(model, "transform"):
        actual = copy_to_host(getattr(model, method)(copy_to_device(X)))
        assert_allclose(actual, getattr(host_model, method)(X), rtol=1e-7, atol=atol, err_msg=method)


@pytest.mark.parametrize("model", MODELS, ids=repr)
@pytest.mark.parametrize("k", [2, 3])
def test_results_match_numpy_and_stay_on_device(model, k):
    assert_same_results(model, *generate_data(k=k))


@pytest.mark.parametrize("model", MODELS[::2], ids=repr)
@pytest.mark.parametrize(
    "transform",
    [
        lambda X, y: X.astype(np.float32),
        lambda X, y: (X * 20).astype(np.int16),
        lambda X, y: X + 1e6,
        lambda X, y: X * 1e200,
        lambda X, y: np.c_[X, X[:, 0] + X[:, 1]],
        lambda X, y: np.c_[X, y == 1],
    ],
    ids=["float32", "int16", "offset", "huge", "redundant", "separator"],
)
def test_edge_case_data_with_weights(model, transform):
    X, y = generate_data()
    assert_same_results(model, transform(X, y), y, np.arange(len(y)) % 3.0, atol=1e-6)


def test_a_cost_matrix_a_kernel_and_wide_data():
    costs = [[0, 1, 5], [2, 0, 1], [1, 7, 0]]
    assert_same_results(LinearDiscriminant(costs=costs), *generate_data())
    assert_same_results(KernelDiscriminant(), *generate_data(n=100))
    assert_same_results(LinearDiscriminant(), *generate_data(n=20, p=50))


@pytest.mark.parametrize("model", MODELS[::2], ids=repr)
def test_only_bounded_subsample_is_copied_to_host(model, monkeypatch):
    X, y = generate_data(n=100_000)
    row_counts, original = [], feature_matrix.copy_rows_to_host

    def record_copy(matrix, selection):
        row_counts.append(len(rows := original(matrix, selection)))
        return rows

    monkeypatch.setattr(feature_matrix, "copy_rows_to_host", record_copy)
    model = clone(model).fit(copy_to_device(X), copy_to_device(y))
    for method in METHODS:
        getattr(model, method)(copy_to_device(X))
    assert 0 < sum(row_counts) < 5000


def test_string_labels_are_returned_as_numpy_array():
    X, y = generate_data()
    labels = np.array(["a", "b", "c"])[y]
    actual = LinearDiscriminant().fit(copy_to_device(X), labels).predict(copy_to_device(X))
    assert_array_equal(
        actual,
        np.array(["a", "b", "c"])[
            copy_to_host(LinearDiscriminant().fit(copy_to_device(X), y).predict(copy_to_device(X)))
        ],
    )


def test_missing_value_error_reports_row_and_column():
    X, y = generate_data()
    model = LinearDiscriminant().fit(copy_to_device(X), copy_to_device(y))
    X[2500, 4] = np.nan
    for call in (lambda: model.predict(copy_to_device(X)), lambda: model.fit(copy_to_device(X), copy_to_device(y))):
        with pytest.raises(InputError, match="row 2500, column 4"):
            call()


@pytest.mark.parametrize("model", MODELS[::2], ids=repr)
def test_labels_and_weights_stay_on_device(model, monkeypatch):
    X, y = generate_data(n=100_000)
    sizes, original = [], np.from_dlpack

    def record_transfer(array, **options):
        sizes.append(array.size)
        return original(array, **options)

    monkeypatch.setattr(np, "from_dlpack", record_transfer)
    clone(model).fit(copy_to_device(X), copy_to_device(y), copy_to_device(np.linspace(0, 2, len(y))))
    assert 0 < sum(sizes) < len(y) / 2


@pytest.mark.parametrize(
    "relabel",
    [
        lambda y: y == 1,
        lambda y: y * 10**17 - 1,
        lambda y: (y * 100).astype(np.uint8),
        lambda y: y.astype(np.float32) - 1,
    ],
    ids=["bool", "large", "uint8", "float32"],
)
@pytest.mark.filterwarnings("ignore::discrim.AssumptionWarning")
def test_labels_keep_their_values_and_type(relabel):
    X, y = generate_data()
    labels = relabel(y)
    model = LinearDiscriminant().fit(copy_to_device(X), copy_to_device(labels))
    assert_array_equal(model.classes_, np.unique(labels), strict=True)
    assert_allclose(model.means_, [X[labels == label].mean(axis=0) for label in model.classes_])


def test_invalid_label_and_weight_errors_report_row():
    X, y = generate_data()
    corrupted = y.astype(float)
    corrupted[7] = np.nan
    with pytest.raises(InputError, match="missing label at row 7"):
        LinearDiscriminant().fit(copy_to_device(X), copy_to_device(corrupted))
    with pytest.raises(InputError, match="sample_weight is nan at row 7"):
        LinearDiscriminant().fit(copy_to_device(X), copy_to_device(y), copy_to_device(corrupted))


@pytest.mark.parametrize(("offset", "mean_difference"), [(0, 1), (2.5, 0), (1e9, 1), (0, 1e7)])
@pytest.mark.parametrize("convert", [copy_to_device, np.asarray], ids=["labels on device", "labels on host"])
@pytest.mark.filterwarnings("ignore::discrim.AssumptionWarning")
def test_covariance_retains_precision_and_input_is_not_mutated(offset, mean_difference, convert):
    X, y = generate_data()
    noise = np.round((X - y[:, None]) * 2**20) / 2**20  # So that the shifts are exact.
    weights, shifted = 1.0 + np.arange(len(y)) % 2, noise + offset + mean_difference * y[:, None]
    rows = copy_to_device(shifted.copy())
    model = LinearDiscriminant().fit(rows, convert(y), convert(weights))
    scatter = sum(np.cov(noise[y == k].T, fweights=weights[y == k], ddof=0) * weights[y == k].sum() for k in range(3))
    assert_allclose(model.covariance_, scatter / (weights.sum() - 3), rtol=0, atol=1e-12)
    assert_array_equal(copy_to_host(rows), shifted)


def test_a_tuned_rule():
    assert_same_results(LinearDiscriminant(shrinkage="cv"), *generate_data(n=300))


def test_boolean_features_with_zero_weight_rows():
    X, y = generate_data()
    assert_same_results(LinearDiscriminant(), X > 1, y, np.arange(len(y)) % 3.0)


def test_index_pairs_on_device():
    X, y = generate_data(n=300)
    pair = np.arange(200), np.arange(200, 300)
    actual = cross_validate(LinearDiscriminant(), copy_to_device(X), y, cv=[tuple(map(copy_to_device, pair))])
    assert_allclose(actual.proba, cross_validate(LinearDiscriminant(), X, y, cv=[pair]).proba)


def test_a_pipeline_is_cross_validated():
    X, y = generate_data(n=300)
    pipeline = make_pipeline(StepwiseSelector(), LinearDiscriminant())
    actual = cross_validate(pipeline, copy_to_device(X), copy_to_device(y), cv=3)
    assert_array_equal(actual.confusion, cross_validate(pipeline, X, y, cv=3).confusion)
