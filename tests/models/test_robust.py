"""The robust discriminant."""

import pickle

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.stats import chi2
from sklearn.utils import estimator_checks

from discrim import InputError, LinearDiscriminant, drift, load, save
from discrim.cli import main
from discrim.models.robust.estimator import RobustDiscriminant

pytestmark = pytest.mark.filterwarnings("ignore::discrim.AssumptionWarning")


def draw_classes(n, p=5, seed=0, second_scale=1.0):
    rng, y = np.random.default_rng(seed), np.arange(n) % 2
    X = (rng.normal(size=(n, p)) + rng.normal(size=(n, 1))) * np.where(y, second_scale, 1)[:, None]
    X[:, 0] += 2.5 * y
    return X, y


def add_gross_errors(X, count):
    X = X.copy()
    X[:count] = 40 * np.random.default_rng(1).normal(size=(count, X.shape[1]))
    return X


@pytest.mark.parametrize("missing", ["error", "fill"])
def test_estimator_checks(missing):
    results = estimator_checks.check_estimator(RobustDiscriminant(missing=missing), on_skip=None, on_fail=None)
    assert {result["check_name"]: result["exception"] for result in results if result["status"] == "failed"} == {}
    estimator_checks.check_dataframe_column_names_consistency("RobustDiscriminant", RobustDiscriminant())


@pytest.mark.parametrize("covariance", ["auto", "pooled", "class"])
@pytest.mark.parametrize("kind", ["scattered", "clustered", "one_class", "huge"])
def test_outliers_are_flagged_and_ignored(covariance, kind):
    (clean, y), (test, test_y) = draw_classes(400), draw_classes(3000, seed=1)
    rows = np.arange(0, 140, 2) if kind == "one_class" else np.arange(80)
    X = clean.copy()
    X[rows] = 0.1 * X[rows] + [14, -6, 0, 0, 0]
    if kind in ("scattered", "huge"):
        X = add_gross_errors(clean, 80)
        X[rows] *= 1e200 if kind == "huge" else 1
    model = RobustDiscriminant(covariance=covariance).fit(X, y)
    assert_array_equal(np.flatnonzero(model.outlier_mask_), rows)
    assert_allclose(model.priors_, 0.5)
    assert model.score(test, test_y) > LinearDiscriminant().fit(clean, y).score(test, test_y) - 0.015
    assert np.isfinite(model.predict_proba(test)).all() and model.predict_sets(test).any()


@pytest.mark.parametrize("direction", [(1, 0, 0, 0, 0), (0.6, 0, 0.8, 0, 0)])
@pytest.mark.parametrize("rows", [np.arange(80), np.arange(0, 140, 2)], ids=["both_classes", "one_class"])
def test_nearby_cluster_does_not_move_the_means(rows, direction):
    X, y = np.random.default_rng(0).normal(size=(400, 5)), np.arange(400) % 2
    X[rows] = 0.1 * X[rows] + 1.6 * chi2.ppf(0.999, 5) ** 0.5 * np.array(direction)
    assert_allclose(RobustDiscriminant().fit(X + 2 * y[:, None], y).means_, [[0] * 5, [2] * 5], atol=0.25)


def test_clean_rows_give_the_classical_rule():
    X, y = draw_classes(2000)
    model = RobustDiscriminant().fit(X, y)
    assert model.covariance_type_ == "pooled" and not model.outlier_mask_.any()
    assert_allclose(model.predict_proba(X), LinearDiscriminant().fit(X, y).predict_proba(X), atol=0.03)


def test_unequal_covariances_are_estimated_by_class():
    X, y = draw_classes(1000, second_scale=4)
    model = RobustDiscriminant().fit(X, y)
    assert model.covariance_type_ == "class" and not model.outlier_mask_.any()
    assert_allclose(model.covariance_[1], np.cov(X[y == 1].T), rtol=0.1)


@pytest.mark.parametrize("covariance", ["pooled", "class"])
def test_tied_constant_and_duplicate_columns_make_no_outliers(covariance):
    (X, y), rng = draw_classes(600), np.random.default_rng(2)
    rating = rng.integers(5, size=600)
    tied = [rng.random(600) < 0.01 + 0.05 * y, rating, rating + (rng.random(600) < 0.15), np.ones(600), X[:, 0]]
    X = add_gross_errors(np.column_stack([X, *tied]), 30)
    model = RobustDiscriminant(covariance=covariance).fit(X, y)
    assert_array_equal(np.flatnonzero(model.outlier_mask_), np.arange(30))
    assert model.means_[1, 5] == pytest.approx(X[30:][y[30:] == 1, 5].mean(), abs=0.01)


def test_gross_error_in_a_binary_column_is_flagged():
    X, y = np.random.default_rng(0).integers(2, size=(200, 4)).astype(float), np.arange(200) % 2
    X[7, 2] = 99
    assert np.flatnonzero(RobustDiscriminant().fit(X, y).outlier_mask_).tolist() == [7]


@pytest.mark.parametrize("p", [5, 150])
def test_units_weights_and_storage_change_nothing(p):
    X, y = draw_classes(100, p)
    X, rng = add_gross_errors(X, 8), np.random.default_rng(3)
    expected = RobustDiscriminant().fit(X, y).predict_proba(X)
    rescaled = (X + 1000) * 10.0 ** rng.integers(-9, 9, p) * rng.choice([-1, 1], p)
    assert_allclose(RobustDiscriminant().fit(rescaled, y).predict_proba(rescaled), expected, atol=1e-6)
    assert_allclose(RobustDiscriminant().fit(sparse.csr_array(X), y).predict_proba(X), expected, atol=1e-6)
    weights = rng.integers(4, size=100)
    repeated = RobustDiscriminant().fit(X.repeat(weights, axis=0), y.repeat(weights))
    assert_allclose(RobustDiscriminant().fit(X, y, weights).predict_proba(X), repeated.predict_proba(X), atol=1e-6)


def test_sets_cover_heavy_tailed_rows():
    (X, y), rng = draw_classes(12_000), np.random.default_rng(4)
    X[:, 0] -= 2.5 * y
    X /= np.sqrt(rng.chisquare(2, (len(X), 1)) / 2)
    X[:, 0] += 2.5 * y
    sets = RobustDiscriminant().fit(X[:3000], y[:3000]).predict_sets(X[3000:], 0.95)
    assert sets[np.arange(9000), y[3000:]].mean() == pytest.approx(0.95, abs=0.012)


def test_typicality_is_uniform_for_valid_rows_and_small_for_outliers():
    (X, y), (test, test_y) = draw_classes(1000), draw_classes(4000, seed=1)
    model = RobustDiscriminant().fit(X := add_gross_errors(X, 100), y, groups=np.arange(1000) // 5)
    assert (model.typicality(test)[np.arange(4000), test_y] < 0.05).mean() == pytest.approx(0.05, abs=0.02)
    assert model.typicality(X[:100]).max() < 0.001


@pytest.mark.parametrize("covariance", ["pooled", "class"])
def test_saved_model_is_equal_and_holds_no_row(tmp_path, covariance):
    X, y = draw_classes(200)
    model = RobustDiscriminant(covariance=covariance, calibration=True).fit(X := add_gross_errors(X, 20), y)
    save(model, tmp_path / "model")
    for content in (tmp_path / "model").read_bytes(), pickle.dumps(load(tmp_path / "model")):
        assert not any(value.tobytes() in content for value in X.ravel())
    for restored in load(tmp_path / "model"), pickle.loads(pickle.dumps(model)):
        assert_array_equal(restored.outlier_mask_, model.outlier_mask_)
        for method in "predict_proba", "typicality", "predict_sets":
            assert_array_equal(getattr(restored, method)(X), getattr(model, method)(X))


def test_chunks_give_the_fit_of_all_rows():
    X, y = draw_classes(30_000)
    X = add_gross_errors(X, 2000)
    model, expected = RobustDiscriminant().fit(da.from_array(X, (7000, 5)), y), RobustDiscriminant().fit(X, y)
    assert_array_equal(model.outlier_mask_, np.arange(30_000) < 2000)
    assert_allclose(model.means_, expected.means_, atol=0.005)


def test_commands_fit_and_monitor(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (X, y), new = draw_classes(600), pd.DataFrame(draw_classes(400, seed=1)[0]).add_prefix("x")
    pd.DataFrame(add_gross_errors(X, 60)).add_prefix("x").assign(y=y).to_csv("train.csv", index=False)
    new.to_csv("new.csv", index=False)
    new.assign(x2=new["x2"] + 2).to_csv("shifted.csv", index=False)
    assert main(["fit", "train.csv", "--label", "y", "--model", "robust", "--save", "model"]) == 0
    assert [main(["monitor", "model", name]) for name in ("new.csv", "shifted.csv")] == [0, 3]


def test_drift_compares_with_the_inliers():
    (X, y), new = draw_classes(600), draw_classes(400, seed=1)[0]
    model = RobustDiscriminant().fit(add_gross_errors(X, 60), y)
    assert not drift(model, new).drifted
    assert drift(model, new + np.array([0, 0, 2, 0, 0])).columns == [2]


@pytest.mark.parametrize("parameters", [{"covariance": "full"}, {"support_fraction": 0.4}, {"support_fraction": "1"}])
def test_invalid_parameters_are_named(parameters):
    with pytest.raises(InputError, match=next(iter(parameters))):
        RobustDiscriminant(**parameters).fit(*draw_classes(40))


@pytest.mark.parametrize(("n", "p", "chunk_size"), [(600, 5, None), (60, 40, None), (24_000, 5, 7000)])
def test_robustness_survives_missing_values(tmp_path, n, p, chunk_size):
    (clean, y), (test, test_y), rng = draw_classes(n, p), draw_classes(3000, p, seed=1), np.random.default_rng(5)
    clean[:, 2], test[:, 2] = clean[:, 1] + 0.1 * clean[:, 2], test[:, 1] + 0.1 * test[:, 2]
    X = add_gross_errors(clean, n // 10)
    X[0] = 1e200
    X[rng.random(X.shape) < 0.15] = test[rng.random(test.shape) < 0.15] = np.nan
    model = RobustDiscriminant(missing="fill").fit(da.from_array(X, (chunk_size, p)) if chunk_size else X, y)
    assert model.outlier_mask_[: n // 10].mean() > 0.97 and not model.outlier_mask_[n // 10 :].any()
    baseline = LinearDiscriminant(missing="fill").fit(X[n // 10 :], y[n // 10 :])
    assert model.score(test, test_y) > baseline.score(test, test_y) - 0.02
    assert model.predict_sets(test)[np.arange(3000), test_y].mean() > 0.86
    save(model, tmp_path / "model")
    assert_array_equal(load(tmp_path / "model").typicality(test), model.typicality(test))


def test_class_of_two_rows_keeps_the_plausible_one():
    X, y = draw_classes(200)
    X[:2], y[:2] = [[5, 5, 5, 0, 0], [900, -800, 700, 0, 0]], 2
    model = RobustDiscriminant().fit(X, y)
    assert np.flatnonzero(model.outlier_mask_).tolist() == [1]
    assert_allclose(model.means_[2], X[0])


def test_sets_of_incomplete_rows_are_not_widened_by_outliers():
    (X, y), (test, test_y), rng = draw_classes(1000), draw_classes(4000, seed=1), np.random.default_rng(2)
    X = add_gross_errors(X, 5)
    for values in (X, test):
        values[rng.random(values.shape) < 0.2] = np.nan
    sets = RobustDiscriminant(missing="fill").fit(X, y).predict_sets(test, 0.9)
    assert 0.87 < sets[np.arange(4000), test_y].mean() < 0.93
