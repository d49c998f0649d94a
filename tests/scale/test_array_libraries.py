"""Every estimator against NumPy: in PyTorch, CuPy and JAX where installed, and in array-api-strict made immutable."""

import gc
import pickle
from itertools import product

import array_api_strict
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import config_context
from sklearn.base import clone

import discrim
from discrim import InputError, LinearDiscriminant, QuadraticDiscriminant, cross_validate, decode_epochs
from discrim.core.data import feature_matrix
from discrim.core.runtime import backend
from discrim.core.runtime.backend import copy_to_host

METHODS = ["predict_proba", "predict_log_proba", "decision_function", "discriminant_scores", "mahalanobis"]
METHODS += ["typicality", "ties", "predict", "predict_sets", "transform"]
GAUSSIAN_MODELS = [LinearDiscriminant(), QuadraticDiscriminant()]
MODELS = [
    *GAUSSIAN_MODELS,
    LinearDiscriminant(shrinkage="auto", costs={0: 3}, n_components=1, reduced_rank=True),
    discrim.RegularizedDiscriminant(),
    discrim.KernelDiscriminant(random_state=0),
    discrim.RobustDiscriminant(),
    discrim.MixtureDiscriminant(n_subclasses=2, covariance="pooled", random_state=0),
    discrim.SparseDiscriminant(),
]

pytestmark = pytest.mark.filterwarnings("ignore::discrim.AssumptionWarning")


@pytest.fixture(autouse=True)
def array_api_dispatch(monkeypatch):
    monkeypatch.setattr(backend, "DEVICE_BLOCK_SIZE", 600)
    with config_context(array_api_dispatch=True):
        yield


def make_strict_arrays_immutable(monkeypatch):
    """Give array-api-strict the behavior of JAX: no item assignment, and read-only host views."""
    array_type, from_dlpack = type(array_api_strict.asarray(0)), np.from_dlpack
    for name in ("__setitem__", "__iadd__", "__isub__", "__imul__", "__itruediv__"):
        monkeypatch.delattr(array_type, name)

    def export_read_only(array, **options):
        view = from_dlpack(array, **options)
        view.setflags(write=False)
        return view

    monkeypatch.setattr(np, "from_dlpack", export_read_only)


@pytest.fixture(params=["immutable", "torch", "cupy", "jax"])
def upload(request, monkeypatch):
    """The function that copies a NumPy array to a library's default accelerator, or else to its CPU."""
    if request.param == "immutable":
        make_strict_arrays_immutable(monkeypatch)
        yield lambda values: array_api_strict.asarray(values, device=array_api_strict.Device("device1"), copy=True)
    elif request.param == "jax":
        jax = pytest.importorskip("jax")
        with jax.enable_x64():
            yield jax.numpy.asarray
    elif request.param == "torch":
        torch = pytest.importorskip("torch")
        yield lambda values: torch.asarray(values, device="cuda" if torch.cuda.is_available() else "cpu", copy=True)
    else:
        yield pytest.importorskip("cupy").asarray


def generate_data(n=300, p=4, k=3):
    rng, y = np.random.default_rng(0), np.arange(n) // 2 % k
    return rng.normal(size=(n, p)) * (1 + y[:, None] % 3 / 3) + y[:, None] % 7, y


def assert_same_results(model, X, y, upload, weights=None, rows=None):
    """Compare a fit to `rows`, which default to the upload of X, with a fit to X."""
    expected, rows = clone(model).fit(X, y, weights), upload(X) if rows is None else rows
    actual = clone(model).fit(rows, upload(y), None if weights is None else upload(weights))
    for method in filter(lambda method: hasattr(model, method), METHODS):
        result = getattr(actual, method)(rows)
        assert backend.is_on_same_device(rows, result), method
        assert_allclose(copy_to_host(result), getattr(expected, method)(X), rtol=1e-7, atol=1e-8, err_msg=method)
    assert actual.score(rows, upload(y)) == np.mean(expected.predict(X) == y)
    assert_array_equal(copy_to_host(rows), X)


@pytest.mark.parametrize(("model", "k"), [*product(GAUSSIAN_MODELS, [2]), *product(MODELS, [3])], ids=repr)
def test_every_estimator_matches_numpy(model, k, upload):
    assert_same_results(model, *generate_data(k=k), upload)


@pytest.mark.parametrize("model", GAUSSIAN_MODELS, ids=repr)
@pytest.mark.parametrize(
    "transform",
    [
        lambda X, y: X + 1e4 + 100 * y[:, None],
        lambda X, y: X * 1e200,
        lambda X, y: np.c_[X, X[:, 0] + X[:, 1]],
        lambda X, y: np.c_[X, y == 1],
        lambda X, y: np.random.default_rng(0).normal(size=(len(y), 400)),
        lambda X, y: np.where(np.arange(X.size).reshape(X.shape) % 17, X, np.nan),
    ],
    ids=["offset", "huge", "redundant", "separator", "wide", "missing"],
)
def test_edge_case_data_with_weights(model, transform, upload):
    X, y = generate_data()
    assert_same_results(clone(model).set_params(missing="fill"), transform(X, y), y, upload, np.arange(len(y)) % 5.0)


@pytest.mark.parametrize("weights", [None, np.linspace(0, 2, 1400)], ids=["unweighted", "weighted"])
def test_many_classes(upload, weights):
    assert_same_results(LinearDiscriminant(), *generate_data(n=1400, k=70), upload, weights)


@pytest.mark.parametrize("model", GAUSSIAN_MODELS, ids=repr)
def test_rows_whose_scores_overflow(model, upload):
    X, y = generate_data()
    model, queries = clone(model).fit(X, y), X[:5] * [[1], [1e160], [1e307], [-1e200], [1]]
    for method in (model.predict_proba, model.mahalanobis):
        assert_allclose(copy_to_host(method(upload(queries))), method(queries))


@pytest.mark.parametrize("model", [*MODELS[:3], MODELS[5]], ids=repr)
@pytest.mark.parametrize("cv", [3, "loo"])
def test_cross_validation_matches_numpy(model, cv, upload):
    X, y = generate_data(n=24 if cv == "loo" else 300, p=2)
    actual, expected = cross_validate(model, upload(X), upload(y), cv=cv), cross_validate(model, X, y, cv=cv)
    assert_allclose(actual.proba, expected.proba, atol=1e-9)


@pytest.mark.parametrize("model", GAUSSIAN_MODELS, ids=repr)
def test_fold_moments_are_computed_on_device(model, upload, monkeypatch):
    monkeypatch.setattr(backend, "DEVICE_BLOCK_SIZE", 2**20)
    X, y = generate_data(n=60_000)
    row_counts = []

    def record_copy(matrix, selection):
        row_counts.append(len(rows := backend.copy_rows_to_host(matrix, selection)))
        return rows

    monkeypatch.setattr(feature_matrix, "copy_rows_to_host", record_copy)
    actual = cross_validate(model, upload(X), upload(y), cv=4)
    assert_allclose(actual.proba, cross_validate(model, X, y, cv=4).proba, atol=1e-9)
    assert sum(row_counts) < len(X) / 5


@pytest.mark.parametrize(("shrinkage", "scoring", "k"), [(0.1, "accuracy", 2), ("auto", "roc_auc", 3)])
@pytest.mark.parametrize("generalize", [False, True])
def test_decoding_matches_numpy(shrinkage, scoring, k, generalize, upload, monkeypatch):
    monkeypatch.setattr(backend, "DEVICE_BLOCK_SIZE", 2**20)
    X, y = generate_data(n=72, p=20, k=k)
    model, X = LinearDiscriminant(shrinkage=shrinkage), X.reshape(72, 5, 4)
    options = {"cv": 3, "scoring": scoring, "generalize": generalize, "n_permutations": 19, "random_state": 0}
    actual, expected = decode_epochs(model, upload(X), upload(y), **options), decode_epochs(model, X, y, **options)
    for name in ("scores", "statistic", "p_values", "patterns"):
        assert_allclose(getattr(actual, name), getattr(expected, name), atol=1e-9, err_msg=name)


@pytest.mark.parametrize("model", GAUSSIAN_MODELS, ids=repr)
def test_coefficients_are_uploaded_once_and_not_pickled(model, upload, monkeypatch):
    X, y = generate_data(p=10)
    model, rows, sizes, copy_to_device = clone(model).fit(X, y), upload(X), [], backend.copy_to_device

    def record_upload(reference_array, values):
        sizes.append(values.size)
        return copy_to_device(reference_array, values)

    gc.collect()
    model.predict_proba(X)
    pickled, cached_count = pickle.dumps(model), len(backend._device_copies)
    monkeypatch.setattr(backend, "copy_to_device", record_upload)
    for _ in range(2):
        model.predict_proba(rows)
    assert sum(size >= 30 for size in sizes) == 1
    assert len(pickle.dumps(model)) == len(pickled)
    del model
    gc.collect()
    assert len(backend._device_copies) == cached_count


@pytest.mark.parametrize("model", MODELS, ids=repr)
@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_half_precision_input_is_computed_in_float64(model, dtype, upload):
    X, y = generate_data()
    xp = backend.get_namespace(upload(X))
    if not hasattr(xp, dtype):
        pytest.skip(f"{xp.__name__} has no {dtype}.")
    rows = xp.astype(upload(X * 500), getattr(xp, dtype))  # Squares overflow in float16.
    assert_same_results(model, copy_to_host(xp.astype(rows, xp.float64)), y, upload, rows=rows)


@pytest.mark.parametrize("model", MODELS, ids=repr)
@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_half_precision_numpy_input(model, dtype):
    pytest.importorskip("ml_dtypes")
    X, y = generate_data()
    rows = (X * 500).astype(dtype)
    expected = clone(model).fit(rows.astype(np.float64), y).predict_proba(rows.astype(np.float64))
    assert_allclose(clone(model).fit(rows, y).predict_proba(rows), expected, atol=1e-9)


@pytest.mark.parametrize("library", ["array_api_strict", "jax"])
def test_device_without_float64_is_refused_or_computed_on_host(library):
    X, y = generate_data()
    X, module = (X + 1000).astype(np.float32), pytest.importorskip(library)
    rows = module.numpy.asarray(X) if library == "jax" else module.asarray(X, device=module.Device("no_float64"))
    model = LinearDiscriminant().fit(X, y)
    for call in (lambda: clone(model).fit(rows, y), lambda: model.predict(rows)):
        with pytest.raises(InputError, match=r"no float64 support.*jax_enable_x64"):
            call()
    assert_array_equal(cross_validate(model, rows, y, cv=3).proba, cross_validate(model, X, y, cv=3).proba)
    with config_context(array_api_dispatch=False):
        assert_array_equal(clone(model).fit(rows, y).predict_proba(rows), model.predict_proba(X))
