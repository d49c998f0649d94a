"""Dask collections on a real cluster of worker processes, on loopback."""

import os
import pickle

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

from discrim import (
    InputError,
    KernelDiscriminant,
    LinearDiscriminant,
    QuadraticDiscriminant,
    RegularizedDiscriminant,
    cross_validate,
)
from discrim.cli import main
from discrim.models.chunks import ChunkSummary
from discrim.models.dask_input import DaskChunks
from discrim.persistence.model_files import load

MODELS = [LinearDiscriminant(), QuadraticDiscriminant(), RegularizedDiscriminant(), KernelDiscriminant()]
CHUNK_LENGTHS = (70, 0, 1, 129, 0, 100)


@pytest.fixture(scope="module")
def client():
    loopback = {"dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(
            n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None, scheduler_kwargs=loopback
        ) as cluster,
        Client(cluster) as client,
    ):
        yield client


def generate_data(n=300, p=4):
    rng = np.random.default_rng(0)
    y = np.sort(rng.integers(3, size=n))
    return rng.normal(size=(n, p)) * (1 + y[:, None] / 3) + y[:, None] + 1e4, y


def convert_to_dask(X, y):
    return da.from_array(X, (CHUNK_LENGTHS, 2)), da.from_array(y, 50)


@pytest.mark.parametrize("model", MODELS, ids=repr)
def test_arrays_with_empty_chunks_fit_and_predict_as_in_memory(client, model):
    X, y = generate_data()
    expected, actual = clone(model).fit(X, y), clone(model).fit(*convert_to_dask(X, y))
    for method in ("predict_proba", "predict", "typicality"):
        result = getattr(actual, method)(convert_to_dask(X, y)[0])
        assert isinstance(result, da.Array)
        assert_allclose(result.compute(), getattr(expected, method)(X), atol=1e-7)


def test_frames_with_text_labels_weights_and_empty_partitions(client):
    X, y = generate_data()
    table = pd.DataFrame(X, columns=list("abcd")).assign(kind=np.array(list("zyx"))[y], w=1 + y / 2)
    frame = dd.from_pandas(table, npartitions=10)
    frame, table = (data[(data.kind != "y") | (data.a > 1e4 + 2.5)] for data in (frame, table))
    actual = QuadraticDiscriminant().fit(frame[list("abcd")], frame.kind, frame.w)
    expected = QuadraticDiscriminant().fit(table[list("abcd")], table.kind, table.w)
    assert_allclose(actual.covariance_, expected.covariance_, rtol=1e-9)
    assert_array_equal(actual.predict(frame[list("abcd")]).compute(), expected.predict(table[list("abcd")]))
    with pytest.raises(InputError, match="feature names"):
        actual.predict(frame[list("abdc")])


@pytest.mark.parametrize("labels", ["numpy", "other partitions"])
def test_labels_are_matched_to_frame_rows_by_order(labels):
    X, y = generate_data()
    frame = dd.from_pandas(pd.DataFrame(X), npartitions=4)
    y_input = y if labels == "numpy" else dd.from_pandas(pd.Series(y), npartitions=3)
    assert_allclose(LinearDiscriminant().fit(frame, y_input).coef_, LinearDiscriminant().fit(X, y).coef_)


@pytest.mark.filterwarnings("ignore::discrim.AssumptionWarning")
def test_near_duplicate_columns_retain_precision(client):
    X, y = generate_data()
    X = np.c_[X[:, 0] - 1e4, X[:, 0] - 1e4 + 1e-8 * (X[:, 1] - 1e4)]
    well_posed = np.c_[X[:, 0], X[:, 1] - X[:, 0]]
    expected = LinearDiscriminant().fit(well_posed, y).predict_proba(well_posed)
    assert_allclose(LinearDiscriminant().fit(*convert_to_dask(X, y)).predict_proba(X), expected, atol=1e-6)


@pytest.mark.parametrize("model", [*MODELS, LinearDiscriminant(priors="equal", costs={2: 4})], ids=repr)
@pytest.mark.parametrize("weights", [None, np.linspace(0, 2, 300)], ids=["unweighted", "weighted"])
def test_cross_validation_equals_that_in_memory(model, weights):
    X, y = generate_data()
    actual = cross_validate(model, *convert_to_dask(X, y), cv=3, sample_weight=weights)
    expected = cross_validate(model, X, y, cv=3, sample_weight=weights)
    assert_allclose(actual.proba.compute(), expected.proba, atol=1e-7)
    assert_array_equal(actual.predictions.compute(), expected.predictions)
    for name in ("confusion", "errors", "error_rate", "interval", "log_loss", "expected_cost"):
        assert_allclose(getattr(actual, name), getattr(expected, name), rtol=1e-6, err_msg=name)


def test_cross_validation_runs_on_a_cluster(client):
    X, y = generate_data()
    actual = cross_validate(QuadraticDiscriminant(), *convert_to_dask(X, y), cv=5)
    assert actual.errors == cross_validate(QuadraticDiscriminant(), X, y, cv=5).errors


def test_kernel_runs_second_pass_when_rows_exceed_reservoir(monkeypatch):
    monkeypatch.setattr("discrim.core.data.reservoir.MAX_ROWS", 600)
    rng = np.random.default_rng(0)
    X = rng.normal(size=(6000, 2))
    y = (np.hypot(*X.T) > 1.2).astype(int)
    model = KernelDiscriminant(n_landmarks=50).fit(da.from_array(X, 1000), y)
    assert model.score(X, y) > 0.98
    assert_allclose(model.priors_, np.bincount(y) / 6000)


def test_summary_size_is_independent_of_row_count():
    def measure_summary_bytes(n):
        X, y = da.random.default_rng(0).normal(size=(n, 5), chunks=(n // 4, 5)), np.arange(n) % 2
        return len(pickle.dumps(ChunkSummary.from_chunks(DaskChunks.from_collections(X, y, None), True, False)))

    # Each of the 4 chunks adds about 4,000 sampled rows of 64 bytes.
    assert measure_summary_bytes(400_000) < 1.1 * measure_summary_bytes(100_000) < 1_200_000


def test_invalid_input_is_identified_in_error():
    X, y = generate_data()
    with pytest.raises(InputError, match="cv=10"):
        cross_validate(LinearDiscriminant(), *convert_to_dask(X, y))
    with pytest.raises(InputError, match="300 rows"):
        LinearDiscriminant().fit(convert_to_dask(X, y)[0], y[1:])
    X[75, 1] = np.nan
    with pytest.raises(InputError, match=r"chunk 3.*row 4, column 1"):
        LinearDiscriminant().fit(*convert_to_dask(X, y))


def test_the_fit_command_uses_a_cluster(client, tmp_path):
    X, y = generate_data()
    table = pd.DataFrame(X, columns=list("abcd")).assign(kind=y)
    paths = [str(tmp_path / f"{index}.csv") for index in range(3)]
    for index, path in enumerate(paths):
        table[100 * index : 100 * index + 100].to_csv(path, index=False)
    model_path = tmp_path / "model"
    options = ["--label", "kind", "--save", str(model_path), "--scheduler", client.scheduler.address]
    assert main(["fit", *paths, *options]) == 0
    assert_allclose(load(model_path).coef_, LinearDiscriminant().fit(X, y).coef_, rtol=1e-9)


@pytest.mark.filterwarnings("ignore")
def test_worker_failure_during_fit_does_not_change_result(client, tmp_path):
    X, y = generate_data()
    marker_path = tmp_path / "killed"

    def load_block(start):
        if start == 200 and not marker_path.exists():
            marker_path.touch()
            os._exit(1)
        return X[start : start + 25]

    blocks = [da.from_delayed(dask.delayed(load_block)(start), (25, 4), float) for start in range(0, 300, 25)]
    model = QuadraticDiscriminant().fit(da.concatenate(blocks), da.from_array(y, 25))
    assert marker_path.exists()
    expected = QuadraticDiscriminant().fit(da.from_array(X, (25, 4)), da.from_array(y, 25))
    assert_array_equal(model.covariance_, expected.covariance_)


def test_score_accepts_weighted_frame_with_unknown_partition_lengths():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(300, 2)), columns=["a", "b"])
    table["y"] = np.where(table.a + rng.normal(size=300) > 0, "up", "down")
    table["w"] = rng.integers(4, size=300)
    model, frame = LinearDiscriminant().fit(table[["a", "b"]], table.y), dd.from_pandas(table, 4)
    is_correct = model.predict(table[["a", "b"]]) == table.y
    assert_allclose(model.score(frame[["a", "b"]], frame.y), is_correct.mean())
    assert_allclose(model.score(frame[["a", "b"]], frame.y, frame.w), np.average(is_correct, 0, table.w))


def test_lazy_prediction_error_reports_chunk_index():
    X = np.random.default_rng(0).normal(size=(300, 2))
    model = LinearDiscriminant().fit(X, X[:, 0] > 0)
    X[250, 1] = np.nan
    with pytest.raises(InputError, match=r"In chunk 2: .* row 50"):
        model.predict(da.from_array(X, chunks=(100, 2))).compute()
