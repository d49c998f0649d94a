"""The sparse discriminant."""

import pickle

import dask.array as da
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import MultiTaskLasso
from sklearn.model_selection import RepeatedStratifiedKFold, StratifiedKFold
from sklearn.utils import estimator_checks

from discrim import InputError, cross_validate, drift, load, save
from discrim.cli import main
from discrim.models.sparse.estimator import SparseDiscriminant

METHODS = ("predict_proba", "typicality", "predict_sets", "transform", "mahalanobis")


def draw_wide(n, p=300, k=3, seed=0, separation=2.0):
    """Column 10 c marks class c."""
    y = np.arange(n) % k
    X = np.random.default_rng(seed).normal(size=(n, p))
    X[np.arange(n), 10 * y] += separation
    return X, y


@pytest.mark.parametrize("missing", ["error", "fill"])
def test_estimator_checks(missing):
    results = estimator_checks.check_estimator(SparseDiscriminant(missing=missing), on_skip=None, on_fail=None)
    assert {result["check_name"]: result["exception"] for result in results if result["status"] == "failed"} == {}


@pytest.mark.parametrize("k", [2, 3])
def test_fixed_penalty_gives_the_group_lasso_then_the_linear_rule(k):
    X, y = draw_wide(90, 600, k)
    standardized, indicators = (X - X.mean(axis=0)) / X.std(axis=0), np.eye(k)[y]
    scores = np.linalg.svd(indicators - indicators.mean(axis=0), full_matrices=False).U[:, : k - 1] * 90**0.5
    coef = MultiTaskLasso(0.2, tol=1e-10).fit(standardized, scores).coef_
    model = SparseDiscriminant(penalty=0.2).fit(X, y)
    assert_array_equal(model.selected_, np.flatnonzero(coef.any(axis=0)))
    peer = LinearDiscriminantAnalysis().fit(standardized @ coef.T, y)
    expected = peer.decision_function(standardized @ coef.T) * (90 - k) / 90  # It divides by n.
    actual = model.decision_function(X)
    if k > 2:
        actual, expected = np.diff(actual), np.diff(expected)
    assert_allclose(actual, expected, atol=0.05)


@pytest.mark.parametrize("k", [2, 3])
def test_tuning_finds_the_markers(k):
    X, y = draw_wide(150, k=k)
    model = SparseDiscriminant(priors=np.arange(1, k + 1)).fit(X, y)
    assert len(model.selected_) < 30
    assert [model.selection_frequency_[10 * code] for code in range(k)] == [1] * k
    assert_array_equal(np.flatnonzero(model.coef_.any(axis=0)), model.selected_)
    assert_allclose((X @ model.coef_.T + model.intercept_).squeeze(), model.decision_function(X))
    residuals = (scores := model.transform(X)) - pd.DataFrame(scores).groupby(y).transform("mean").to_numpy()
    assert_allclose(residuals.T @ residuals / (150 - k), np.eye(k - 1), atol=1e-4)


@pytest.mark.parametrize("count", [1, 2, 7])
@pytest.mark.parametrize("penalty", ["cv", 0.01])
def test_max_features_is_a_limit(count, penalty):
    model = SparseDiscriminant(penalty=penalty, max_features=count).fit(*draw_wide(90))
    assert len(model.selected_) <= count and len({0, 10, 20} & set(model.selected_)) == min(count, 3)


def test_units_weights_storage_and_redundant_columns_change_nothing():
    (X, y), rng = draw_wide(90), np.random.default_rng(1)
    X[:, 5:] *= np.abs(X[:, 5:]) > 0.5
    expected = SparseDiscriminant().fit(X, y)
    rescaled = (X + 1000) * 10.0 ** rng.integers(-9, 9, 300) * rng.choice([-1, 1], 300)
    for rows in rescaled, sparse.csr_array(X), np.column_stack([X, 3 - 2 * X[:, :30], np.ones(90)]):
        model = SparseDiscriminant().fit(rows, y)
        assert_array_equal(model.selected_, expected.selected_)
        for method in METHODS:
            assert_allclose(getattr(model, method)(rows), getattr(expected, method)(X), atol=1e-6)
    weights = rng.integers(4, size=90)
    repeated = SparseDiscriminant().fit(X.repeat(weights, axis=0), y.repeat(weights))
    assert_allclose(SparseDiscriminant().fit(X, y, weights).predict_proba(X), repeated.predict_proba(X), atol=1e-6)


@pytest.mark.parametrize("missing_fraction", [0, 0.2])
@pytest.mark.parametrize("separation", [0, 1.5])
def test_held_out_claims_are_honest(separation, missing_fraction):
    results, rows = [], np.arange(1000)
    for seed in range(5):
        X, y = draw_wide(1100, 200, 2, seed, separation)
        X[np.random.default_rng(seed + 100).random(X.shape) < missing_fraction] = np.nan
        model, test, test_y = SparseDiscriminant(missing="fill").fit(X[:100], y[:100]), X[100:], y[100:]
        overconfidence = model.predict_proba(test).max(axis=1).mean() - model.score(test, test_y)
        atypical = (model.typicality(test)[rows, test_y] < 0.1).mean()
        results.append([model.predict_sets(test)[rows, test_y].mean(), atypical, overconfidence])
    assert_allclose(np.mean(results, axis=0), [0.9, 0.1, 0], atol=0.06)


def test_groups_are_held_out_together():
    rng, groups = np.random.default_rng(0), np.arange(120) // 5
    X = rng.normal(size=(24, 200))[groups] + 0.1 * rng.normal(size=(120, 200))
    assert SparseDiscriminant().fit(X, groups % 2).tuning_.loss.min() < 0.05
    assert SparseDiscriminant().fit(X, groups % 2, groups=groups).tuning_.loss.min() > 0.25


def test_saved_model_needs_only_the_selected_columns(tmp_path):
    X, y = draw_wide(90)
    table = pd.DataFrame(X).add_prefix("g")
    model = SparseDiscriminant(cv=RepeatedStratifiedKFold(n_repeats=2, random_state=0)).fit(table, y)
    save(model, tmp_path / "model")
    for content in (tmp_path / "model").read_bytes(), pickle.dumps(load(tmp_path / "model")):
        assert not any(value.tobytes() in content for value in X[:, [0, 1, 10]].ravel())
    loaded, subset = load(tmp_path / "model"), table[model.selected_[::-1]]
    assert_array_equal(loaded.selected_, model.selected_)
    assert loaded.selection_frequency_ == model.selection_frequency_
    for rows in subset, pl.from_pandas(subset), subset.reindex(columns=table.columns), subset.assign(note="text"):
        for method in METHODS:
            assert_array_equal(getattr(loaded, method)(rows), getattr(model, method)(table))
    with pytest.raises(InputError, match=r"NaN.*'g10'"):
        loaded.predict(subset.reindex(columns=table.columns).assign(g10=np.nan))
    with pytest.raises(InputError, match="g10"):
        loaded.predict(table.drop(columns="g10"))


@pytest.mark.parametrize("p", [3, 30])
def test_array_is_validated_in_full_unless_missing_values_are_accepted(p):
    X, y = draw_wide(60, p=30, k=2, separation=4)
    X, incomplete = X[:, :p], X[:, :p] + np.where(np.arange(p) == 1, np.nan, 0)
    with pytest.raises(InputError, match="NaN"):
        SparseDiscriminant(max_features=1).fit(X, y).predict(incomplete)
    model = SparseDiscriminant(max_features=1, missing="fill").fit(X, y)
    assert_array_equal(model.predict_proba(incomplete), model.predict_proba(X))


def test_missing_values_use_the_marginal_of_the_rule():
    X, y = draw_wide(150)
    y[:30] = 0
    model = SparseDiscriminant(missing="fill").fit(X, y)
    state, block = model._fitted, X[:20].copy()
    block[:, np.setdiff1d(np.arange(300), model.selected_)] = np.nan
    scores = state.fit.get_incomplete_row_scorer().compute_log_likelihoods(block, np.ones(3, bool))
    assert_allclose(np.diff(scores.T), np.diff(model.mahalanobis(X[:20])) / -2, atol=1e-6)
    block[:, model.selected_] = np.nan
    assert_allclose(model.predict_proba(block), np.tile(model.priors_, (20, 1)))
    X[::2, 0] = np.nan
    assert cross_validate(model, X, y, cv=StratifiedKFold(2)).error_rate < 0.4


@pytest.mark.parametrize("missing_fraction", [0, 0.1])
@pytest.mark.parametrize("chunk_size", [None, 9000])
def test_long_data_select_on_a_sample_and_fit_all_rows(chunk_size, missing_fraction):
    X, y = draw_wide(24_000, 21)
    X[np.random.default_rng(1).random(X.shape) < missing_fraction] = np.nan
    model = SparseDiscriminant(max_features=3, missing="fill")
    model.fit(da.from_array(X, (chunk_size, 21)) if chunk_size else X, y)
    assert model.selected_.tolist() == [0, 10, 20]
    assert_allclose(np.diff(model.coef_[:, ::10], axis=0), np.diff(2 * np.eye(3), axis=0), atol=0.12)
    assert model.predict_sets(X)[np.arange(len(y)), y].mean() == pytest.approx(0.9, abs=0.015)


@pytest.mark.parametrize("case", ["constant", "separator", "discrete", "tiny", "single_row_class"])
def test_degenerate_data_give_finite_results(case):
    X, y = draw_wide(4 if case == "tiny" else 60, 30, 2)
    if case == "constant":
        X[:] = 3
    elif case == "separator":
        X[:, 7] = y
    elif case == "discrete":
        X = (X[:, [0, 1, 10]] > 1).astype(float)
    elif case == "single_row_class":
        y[0] = 2
    model = SparseDiscriminant(missing="fill").fit(X, y)
    assert model.score(X, y) >= {"constant": 0.5, "separator": 1}.get(case, 0.75)
    X[0, 0] = np.nan
    assert not any(np.isnan(getattr(model, method)(X)).any() for method in METHODS)


def test_drift_concerns_only_the_selected_columns():
    (X, y), new = draw_wide(300), draw_wide(300, seed=1)[0]
    model = SparseDiscriminant(max_features=3).fit(X, y)
    new[:, 5] += 10
    for reference in None, (X, y):
        assert not drift(model, new, reference).drifted
        assert drift(model, new + 4 * np.eye(300)[10], reference).columns == [10]


@pytest.mark.parametrize("is_fitted_by_command", [True, False])
def test_commands_need_only_the_selected_columns(tmp_path, monkeypatch, is_fitted_by_command):
    monkeypatch.chdir(tmp_path)
    (X, y), new = draw_wide(300, 40), pd.DataFrame(draw_wide(300, 40, seed=1)[0]).add_prefix("g")
    table = pd.DataFrame(X).add_prefix("g")
    table["site"], new["site"] = np.where(X[:, 1] + y > 1, "a", "b"), np.where(new["g1"] + y > 1, "a", "b")
    table, new = table.drop(columns="g1"), new.drop(columns="g1")
    if is_fitted_by_command:
        table.assign(y=y).to_csv("train.csv", index=False)
        assert main(["fit", "train.csv", "--label", "y", "--model", "sparse", "--save", "model"]) == 0
        assert_array_equal(clone(load("model")).fit(table, y).selected_, load("model").selected_)
    else:
        save(SparseDiscriminant().fit(table.drop(columns="site"), y), "model")
    model = load("model")
    subset = new[[name for name in new if any(selected.split("=")[0] == name for selected in model.selected_)]]
    assert subset.shape[1] < 30
    subset.to_csv("new.csv", index=False)
    subset.assign(g10=subset["g10"] + 3).to_csv("shifted.csv", index=False)
    assert main(["predict", "model", "new.csv", "--output", "out.csv"]) == 0
    assert_array_equal(pd.read_csv("out.csv")["predicted"], model.predict(new))
    assert [main(["monitor", "model", name]) for name in ("new.csv", "shifted.csv")] == [0, 3]


@pytest.mark.parametrize("parameters", [{"penalty": 0}, {"penalty": "auto"}, {"max_features": 0}, {"cv": 1}])
def test_invalid_parameters_are_named(parameters):
    with pytest.raises(InputError, match=next(iter(parameters))):
        SparseDiscriminant(**parameters).fit(*draw_wide(30, 30))


@pytest.mark.parametrize("seed", range(4))
def test_held_out_claims_hold_for_rare_indicators(seed):
    X, y = 1.0 * (np.random.default_rng(seed).random((5000, 50)) < 0.011), np.arange(5000) % 2
    model, test = SparseDiscriminant().fit(X[:1000], y[:1000]), X[1000:]
    own_classes = np.arange(4000), y[1000:]
    assert (model.typicality(test)[own_classes] < 0.05).mean() < 0.09
    assert model.predict_sets(test, 0.9)[own_classes].mean() > 0.87
