"""MixtureDiscriminant: its estimates, its choice of settings, and the behavior that it shares with other models."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.special import softmax
from scipy.stats import norm
from sklearn.base import clone
from sklearn.datasets import load_iris
from sklearn.mixture import GaussianMixture
from sklearn.utils import estimator_checks

from discrim import (
    InputError,
    LinearDiscriminant,
    MixtureDiscriminant,
    PrivacyWarning,
    QuadraticDiscriminant,
    drift,
    load,
    save,
)
from discrim.cli import main

INTERLEAVED = [[[-6], [2]], [[-2], [6]]]  # The Bayes error is 3.4%, and a linear or quadratic rule has about 40%.
SURROUNDED = [[[5, 0], [-5, 0], [0, 5]], [[0, 0]]]
GAUSSIAN = [[[0, 0]], [[2, 0]], [[0, 2]]]


def draw_modes(modes, n, p=4, seed=0):
    """Return rows with unit variance. `modes` lists the leading coordinates of each class's equally likely modes."""
    rng = np.random.default_rng(seed)
    X, y = rng.standard_normal((n, p)), np.arange(n) % len(modes)
    for code, centers in enumerate(map(np.array, modes)):
        X[y == code, : centers.shape[1]] += rng.choice(centers, np.count_nonzero(y == code))
    return X, y


def assert_valid_uncertainty(model, X, y):
    rows = np.arange(len(y))
    assert abs(model.predict_proba(X).max(axis=1).mean() - model.score(X, y)) < 0.05
    assert 0.85 < model.predict_sets(X, 0.9)[rows, y].mean() < 0.96
    assert 0.02 < (model.typicality(X)[rows, y] < 0.05).mean() < 0.08


@pytest.mark.parametrize("parameters", [{}, {"n_subclasses": 2, "covariance": "subclass"}])
def test_estimator_checks(parameters):
    results = estimator_checks.check_estimator(MixtureDiscriminant(**parameters), on_skip=None, on_fail=None)
    assert {result["check_name"]: result["exception"] for result in results if result["status"] == "failed"} == {}


def test_one_pooled_subclass_is_the_linear_rule():
    (X, y), weights = load_iris(return_X_y=True), np.arange(150) % 3
    model = MixtureDiscriminant(n_subclasses=1, covariance="pooled").fit(X, y, weights)
    expected = LinearDiscriminant().fit(X, y, weights)
    for method in "predict_proba", "transform", "mahalanobis", "discriminant_scores":
        assert_allclose(getattr(model, method)(X), getattr(expected, method)(X), rtol=1e-6, atol=1e-7)


@pytest.mark.parametrize(("n", "covariance"), [(1200, "subclass"), (1200, "pooled"), (9000, "subclass")])
def test_subclasses_agree_with_gaussian_mixture(n, covariance):
    X, y = draw_modes(INTERLEAVED, n)
    model = MixtureDiscriminant(n_subclasses=2, covariance=covariance).fit(X, y)
    for code in range(2):
        expected = GaussianMixture(2, random_state=0).fit(X[y == code])
        order = np.argsort(-expected.weights_)
        assert_allclose(model.subclass_means_[code], expected.means_[order], atol=0.01)
        assert_allclose(model.mixing_weights_[code], expected.weights_[order], atol=0.002)
        assert_array_equal(order[model.predict_subclass(X, y)[y == code]], expected.predict(X[y == code]))


def test_probabilities_approach_the_true_posteriors():
    X, y = draw_modes(INTERLEAVED, 20_000, p=1)
    grid, model = np.linspace(-8, 8, 33), MixtureDiscriminant(priors=[0.3, 0.7]).fit(X, y)
    likelihoods = norm.pdf(grid, np.array(INTERLEAVED)).sum(axis=1).T
    assert_allclose(model.predict_proba(grid[:, None]), softmax(np.log(likelihoods * [0.3, 0.7]), axis=1), atol=0.04)


@pytest.mark.parametrize(("n", "p"), [(600, 15), (600, 100), (12_000, 6)])
def test_modes_are_found_among_noise_columns(n, p):
    model, test = MixtureDiscriminant().fit(*draw_modes(INTERLEAVED, n, p)), draw_modes(INTERLEAVED, 3000, p, seed=1)
    assert model.score(*test) > 0.92
    assert_valid_uncertainty(model, *test)


def test_modes_are_found_with_more_columns_than_rows():
    modes = np.array([[1, -1], [3, -3]])[..., None] * np.random.default_rng(0).normal(0, 0.3, 300)
    model = MixtureDiscriminant().fit(*draw_modes(modes, 120, 300))
    assert model.score(*draw_modes(modes, 500, 300, seed=1)) > 0.97


def test_subclass_counts_differ_between_classes():
    X, y = draw_modes(SURROUNDED, 900)
    model = MixtureDiscriminant().fit(X, y)
    assert (model.n_subclasses_.tolist(), model.covariance_type_) == ([3, 1], "pooled")
    assert model.tuning_.best == {"covariance": "pooled", "n_subclasses": 3}
    for counts in [3, 1], {"a": 3}:
        assert MixtureDiscriminant(n_subclasses=counts).fit(X, np.array(["a", "b"])[y]).n_subclasses_.tolist() == [3, 1]


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(("scale", "rule"), [(1, LinearDiscriminant), (2, QuadraticDiscriminant)])
def test_gaussian_classes_get_one_subclass(seed, scale, rule):
    X, y = draw_modes(GAUSSIAN, 3600, 6, seed)
    X[y == 0] *= scale
    model, test = MixtureDiscriminant().fit(X[:600], y[:600]), (X[600:], y[600:])
    assert model.n_subclasses_.tolist() == [1, 1, 1]
    assert model.score(*test) > rule(calibration=False).fit(X[:600], y[:600]).score(*test) - 0.01


def test_subclass_variances_can_differ_a_thousandfold():
    X, y = draw_modes([[[0]], [[0]]], 200)
    X[y == 1, 0] *= 30
    model = MixtureDiscriminant(n_subclasses=1, covariance="subclass").fit(X, y)
    distances = model.mahalanobis(model.means_[:1] + np.array([1, 0, 0, 0]))
    # One pseudo-row of the pooled variance, 450, among 100 rows.
    assert_allclose(1 / distances[0, 0], (99 * X[y == 0, 0].var(ddof=1) + X[:, 0].var(ddof=1)) / 100, rtol=0.1)


def test_n_components_restricts_the_rule_to_its_axes():
    X, y = draw_modes(INTERLEAVED, 600)
    model = MixtureDiscriminant(n_components=1).fit(X, y)
    assert (model.transform(X).shape, model.rank_) == ((600, 1), 1)
    orthogonal = np.linalg.svd(model.scalings_).U[:, 1]
    assert_allclose(model.predict_proba(X + 3 * orthogonal), model.predict_proba(X), atol=1e-9)


@pytest.mark.parametrize(("n", "missing_rate"), [(300, 0), (6000, 0), (300, 0.1), (2000, 0.01)])
def test_result_ignores_row_order_units_and_the_form_of_weights(n, missing_rate):
    (X, y), rng = draw_modes(SURROUNDED, n), np.random.default_rng(1)
    X[rng.random(X.shape) < missing_rate] = np.nan
    weights, converted = rng.integers(3, size=n), (X + 100) * [1e-8, -1, 1e5, -3]
    rows = rng.permutation(np.arange(n).repeat(weights))
    expected = MixtureDiscriminant(missing="fill").fit(X, y, weights).predict_proba(X)
    model = MixtureDiscriminant(missing="fill").fit(converted[rows], y[rows])
    assert_allclose(model.predict_proba(converted), expected, atol=1e-7)


@pytest.mark.parametrize("covariance", ["auto", "pooled", "subclass"])
def test_degenerate_rows_and_columns_cause_no_collapse(covariance):
    X, y = draw_modes(INTERLEAVED, 2400, 5)
    X[:, 1:3], X[:, 3] = X[:, 1:3] > 0, 7
    X[:100], y[:100], y[100:102] = X[0], y[0], 2
    model = MixtureDiscriminant(covariance=covariance).fit(sparse.csr_array(X[:400]), y[:400])
    assert model.score(X[400:], y[400:]) > 0.93
    assert np.abs(model.predict_log_proba(X)).max() < 1e3


@pytest.mark.parametrize(("n", "p"), [(40, 12), (300, 4), (4000, 4), (600, 70)])
@pytest.mark.parametrize(
    "parameters", [{}, {"n_subclasses": 2, "covariance": "subclass"}, {"n_subclasses": 2, "n_components": 1}]
)
def test_redundant_columns_change_no_probability(n, p, parameters):
    X, y = draw_modes(INTERLEAVED, n, p)
    coefficients = np.column_stack([np.eye(p), np.eye(p)[0], np.zeros(p), 2 * np.eye(p)[0] - np.eye(p)[2]])
    expected = MixtureDiscriminant(**parameters).fit(X, y)
    model = MixtureDiscriminant(**parameters).fit(extended := X @ coefficients + 7, y)
    assert_allclose(model.predict_proba(extended), expected.predict_proba(X), atol=1e-7)
    assert_allclose(np.vstack(model.subclass_means_), np.vstack(expected.subclass_means_) @ coefficients + 7)


@pytest.mark.parametrize("covariance", ["pooled", "subclass"])
def test_separating_combination_keeps_the_log_odds_of_the_other_classes(tmp_path, covariance):
    X, y = load_iris(return_X_y=True)
    extended = np.column_stack([X, X[:, 0] + (y == 0)])
    expected = MixtureDiscriminant(n_subclasses=2, covariance=covariance, calibration=False)
    save(clone(expected).fit(extended, y), tmp_path / "model")
    model = load(tmp_path / "model")
    for code, means in enumerate(model.subclass_means_):
        assert_allclose(means[:, 4], means[:, 0] + (code == 0))
    log_odds = model.predict_log_proba(extended[y > 0]) @ [0, 1, -1]
    assert_allclose(log_odds, expected.fit(X, y).predict_log_proba(X[y > 0]) @ [0, 1, -1], atol=1e-6)
    assert_array_equal(model.predict(extended[y == 0]), 0)


@pytest.mark.parametrize("training_missing_rate", [0, 0.1])
def test_dependent_column_replaces_its_missing_source(training_missing_rate):
    X, y = draw_modes(INTERLEAVED, 600)
    X = np.column_stack([X, X[:, 0] + X[:, 1]])
    training = np.where(np.random.default_rng(1).random(X.shape) < training_missing_rate, np.nan, X)
    model = MixtureDiscriminant(missing="fill").fit(training, y)
    assert model.n_subclasses_.tolist() == [2, 2]
    assert_allclose(model.predict_proba(X * [np.nan, 1, 1, 1, 1]), model.predict_proba(X), atol=1e-4)


def test_repeated_binary_rows_stay_in_the_training_folds():
    X = np.random.default_rng(0).integers(2, size=(400, 2))
    model = MixtureDiscriminant().fit(X, X[:, 0] ^ X[:, 1])
    assert model.predict_proba(X)[np.arange(400), X[:, 0] ^ X[:, 1]].min() > 0.9


@pytest.mark.parametrize("rows_per_group", [15, 100])
def test_groups_are_held_out_together(rows_per_group):
    rng, groups = np.random.default_rng(0), np.arange(30).repeat(rows_per_group)
    X = 3 * rng.standard_normal((30, 4))[groups] + 0.3 * rng.standard_normal((len(groups), 4))
    assert MixtureDiscriminant().fit(X, groups % 2).predict_proba(X).max(axis=1).mean() > 0.9
    assert MixtureDiscriminant().fit(X, groups % 2, groups=groups).predict_proba(X).max(axis=1).mean() < 0.75


@pytest.mark.parametrize("p", [4, 200])
def test_saved_model_is_identical_and_holds_no_row(tmp_path, p):
    X, y = draw_modes(SURROUNDED, 120, p)
    X[0] += 40
    model = MixtureDiscriminant(n_subclasses={0: 4}).fit(X, y)
    assert np.bincount(model.predict_subclass(X, y)[y == 0]).min() > 1
    save(model, tmp_path / "model")
    for method in "predict_proba", "predict_sets", "typicality", "transform", "predict_subclass":
        assert_array_equal(getattr(load(tmp_path / "model"), method)(X), getattr(model, method)(X))


def test_class_of_one_row_gets_one_subclass_and_a_privacy_warning(tmp_path):
    X, y = draw_modes(INTERLEAVED, 200)
    y[0] = 2
    model = MixtureDiscriminant(n_subclasses=2).fit(X, y)
    assert model.n_subclasses_.tolist() == [2, 2, 1]
    assert [finding.code for finding in model.findings_] == ["subclasses_reduced"]
    with pytest.warns(PrivacyWarning):
        save(model, tmp_path / "model")


@pytest.mark.parametrize(("p", "missing_rate", "tolerance"), [(4, 0, 1e-3), (70, 0, 0.03), (4, 0.1, 0.03)])
def test_chunks_give_the_means_of_all_rows(p, missing_rate, tolerance):
    X, y = draw_modes(INTERLEAVED, 24_000, p)
    X, y = X[y.argsort()], np.sort(y)
    expected = [X[(y == 0) & (X[:, 0] * sign > -2 * sign)].mean(axis=0) for sign in (-1, 1)]
    X[np.random.default_rng(1).random(X.shape) < missing_rate] = np.nan
    model = MixtureDiscriminant(n_subclasses=2, covariance="pooled", missing="fill")
    means = model.fit(da.from_array(X, (7000, p)), y).subclass_means_[0]
    assert_allclose(means[means[:, 0].argsort()], expected, atol=tolerance)
    assert 0.035 < (model.typicality(X[:4000])[:, 0] < 0.05).mean() < 0.065


def test_missing_values_create_no_subclass():
    X, y = draw_modes(INTERLEAVED, 3600)
    X[np.random.default_rng(1).random(X.shape) < 0.2] = np.nan
    model, is_observed = MixtureDiscriminant(missing="fill").fit(X[:600], y[:600]), ~np.isnan(X[:, 0])
    assert model.n_subclasses_.tolist() == [2, 2]
    assert model.score(X[is_observed], y[is_observed]) > 0.95
    assert_allclose(model.predict_proba([[np.nan] * 4]), [[0.5, 0.5]])
    assert_array_equal(model.predict_subclass([[-6, np.nan, 0, 0]]), model.predict_subclass([[-6, 0, 0, 0]]))
    assert_valid_uncertainty(model, X[600:], y[600:])


@pytest.mark.parametrize("missing_rate", [0, 0.1])
@pytest.mark.parametrize(("outlier_count", "scale"), [(20, 40), (3, 1e6)])
def test_gross_errors_are_ignored(outlier_count, scale, missing_rate):
    (X, y), rng = draw_modes(INTERLEAVED, 400), np.random.default_rng(1)
    X[: 2 * outlier_count : 2] = scale * rng.standard_normal((outlier_count, 4))
    X[1:7:2] *= scale
    X[rng.random(X.shape) < missing_rate] = np.nan
    model = MixtureDiscriminant(missing="fill").fit(X, y)
    assert f"{outlier_count + 3} of 400 rows" in next(
        each.text for each in model.findings_ if each.code == "outliers_ignored"
    )
    assert_allclose(model.priors_, 0.5)
    assert model.score(*draw_modes(INTERLEAVED, 3000, seed=1)) > 0.95


@pytest.mark.parametrize("missing_rate", [0, 0.02])
def test_gross_errors_in_chunks_are_ignored(missing_rate):
    X, y = draw_modes(INTERLEAVED, 24_000, 2)
    X[1000:1002, 0] = 1e7
    X[np.random.default_rng(1).random(X.shape) < missing_rate] = np.nan
    model = MixtureDiscriminant(n_subclasses=2, covariance="pooled", missing="fill").fit(da.from_array(X, (9000, 2)), y)
    assert model.score(*draw_modes(INTERLEAVED, 3000, 2, seed=1)) > 0.95


def test_rare_distant_mode_is_not_ignored():
    X, y = draw_modes(INTERLEAVED, 600)
    X[:40:2, 0] = np.linspace(58, 62, 20)  # Beyond the upper mode of the other class.
    model = MixtureDiscriminant().fit(X, y)
    assert not model.findings_
    assert_array_equal(model.predict(X[:40:2]), 0)


def test_commands_fit_and_monitor(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    X, y = draw_modes(INTERLEAVED, 1000)
    table = pd.DataFrame(X[:, :3]).add_prefix("x").assign(site=np.where(X[:, 3] > 0, "north", "south"), y=y)
    table[:600].to_csv("train.csv", index=False)
    table[600:].to_csv("new.csv", index=False)
    table[600:].assign(x2=table["x2"] + 2).to_csv("shifted.csv", index=False)
    assert main(["fit", "train.csv", "--label", "y", "--model", "mixture", "--save", "model"]) == 0
    assert load("model").score(table[600:].drop(columns="y"), y[600:]) > 0.93
    assert [main(["monitor", "model", name]) for name in ("new.csv", "shifted.csv")] == [0, 3]


def test_drift_needs_no_reference_rows():
    model, (new, _) = MixtureDiscriminant().fit(*draw_modes(INTERLEAVED, 600)), draw_modes(INTERLEAVED, 400, seed=1)
    assert not drift(model, new).drifted
    assert drift(model, new + np.array([0, 0, 2, 0])).columns == [2]


@pytest.mark.parametrize(
    "parameters",
    [
        *({"n_subclasses": value} for value in (0, 1.5, "cv", [2], [2, 0], {7: 2}, 51)),
        {"covariance": "full"},
        {"n_components": 0},
        {"random_state": "seed"},
    ],
)
def test_invalid_parameter_is_named(parameters):
    with pytest.raises(InputError, match=next(iter(parameters))):
        MixtureDiscriminant(**parameters).fit(*draw_modes(INTERLEAVED, 40))
