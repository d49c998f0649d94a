"""The permutation statistics match their definition, and are valid on noise."""

import numpy as np
import pytest
from decoding.simulation import make_epochs
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax
from sklearn.metrics import balanced_accuracy_score, roc_auc_score
from sklearn.model_selection import KFold, RepeatedStratifiedKFold, StratifiedKFold
from sklearn.neighbors import KNeighborsClassifier

from discrim import LinearDiscriminant, decode_epochs
from discrim.validation.decoding import clusters, epochs, significance


def score_with_total_target(X_train, y_train, X_test, shrinkage, target):
    """Return the posteriors of the linear rule whose target and OAS amount come from the total scatter."""
    (n, p), counts = X_train.shape, np.bincount(y_train)
    means, total = (
        np.array([X_train[y_train == c].mean(axis=0) for c in range(len(counts))]),
        np.cov(X_train.T) * (n - 1),
    )
    variances = total.diagonal() if target == "diagonal" else np.full(p, total.trace() / p)
    if shrinkage == "auto":
        squared_norm = (total**2 / np.outer(variances, variances)).sum()
        shrinkage = min(1, ((1 - 2 / p) * squared_norm + p**2) / ((n - 2 / p) * (squared_norm - p)))
    residuals = X_train - means[y_train]
    covariance = ((1 - shrinkage) * residuals.T @ residuals + shrinkage * np.diag(variances)) / (n - len(counts))
    coef = np.linalg.solve(covariance, means.T)
    return softmax(X_test @ coef - np.vecdot(means, coef.T) / 2 + np.log(counts), axis=1)


def evaluate_proba(proba, y, scoring):
    if scoring == "roc_auc":
        return roc_auc_score(y, proba[:, 1] if proba.shape[1] == 2 else proba, multi_class="ovr")
    return np.mean(proba.argmax(axis=1) == y) if scoring == "accuracy" else balanced_accuracy_score(y, proba.argmax(1))


@pytest.mark.parametrize("scoring", ["accuracy", "balanced_accuracy", "roc_auc"])
@pytest.mark.parametrize(
    ("p", "k", "shrinkage", "target"),
    [(8, 2, 0.3, "diagonal"), (8, 3, "auto", "identity"), (70, 2, "auto", "diagonal"), (70, 3, 0.5, "identity")],
)
def test_statistic_matches_its_definition(p, k, shrinkage, target, scoring):
    (X, y), model = (
        make_epochs(60, p, 2, k, effect=0.5),
        LinearDiscriminant(shrinkage=shrinkage, shrinkage_target=target),
    )
    expected = np.zeros((2, 2))
    for train, test in KFold(2).split(X):
        for time, test_time in np.ndindex(2, 2):
            proba = score_with_total_target(X[train, :, time], y[train], X[test, :, test_time], shrinkage, target)
            expected[time, test_time] += evaluate_proba(proba, y[test], scoring) / 2
    for generalize in (True, False):
        result = decode_epochs(model, X, y, cv=KFold(2), scoring=scoring, generalize=generalize, n_permutations=3)
        assert_allclose(result.statistic, expected if generalize else expected.diagonal())


@pytest.mark.parametrize("generalize", [False, True])
def test_effect_is_found_where_it_was_planted(generalize):
    X, y = make_epochs(90, 8, 10, effect=1.5)
    result = decode_epochs(LinearDiscriminant(), X, y, generalize=generalize, n_permutations=99, random_state=0)
    has_effect = np.arange(10) >= 5
    has_effect = np.outer(has_effect, has_effect) if generalize else has_effect
    assert (result.p_values[has_effect] == 0.01).all()
    assert (result.p_values[~has_effect] > 0.05).mean() > 0.9
    exceedances = result.null_maxima >= result.statistic[..., None] - 1e-12
    assert_allclose(result.p_values, (exceedances.sum(axis=-1) + 1) / 100)
    cluster = result.clusters[0]
    assert (cluster.p_value, cluster.end) == (0.01, 9)
    assert cluster.mask[has_effect].all()
    assert cluster.mass == pytest.approx((result.statistic - result.cluster_threshold)[cluster.mask].sum())


def test_clusters_are_runs_above_the_threshold():
    found = clusters.find_clusters(np.array([3.0, 1, 2, 4, 0]), 1.0, np.array([0.0, 2, 5]), np.arange(5) / 10)
    assert [(c.start, c.end, c.mass, c.p_value) for c in found] == [(0.2, 0.3, 4, 0.5), (0, 0, 2, 0.75)]


def test_block_sizes_do_not_change_the_test(monkeypatch):
    X, y = make_epochs(30, 4, 3)
    options = {"cv": 3, "generalize": True, "n_permutations": 150, "random_state": 0}
    expected = decode_epochs(LinearDiscriminant(), X, y, **options)
    monkeypatch.setattr(epochs, "HOST_BLOCK_SIZE", 1)
    monkeypatch.setattr(significance, "MAX_BATCH_VALUES", 180 * 100)
    actual = decode_epochs(LinearDiscriminant(), X, y, **options)
    assert_allclose(actual.null_maxima, expected.null_maxima)
    assert_array_equal(actual.p_values, expected.p_values)


def test_other_models_are_tested_by_their_own_scores():
    X, y = make_epochs(30, 3, 2, effect=3)
    result = decode_epochs(KNeighborsClassifier(3), X, y, cv=KFold(2), n_permutations=9, random_state=0)
    assert_allclose(result.statistic, result.scores)
    assert result.p_values[1] == 0.1


@pytest.mark.parametrize("design", ["stratified pairs", "repeated pairs", "subjects"])
def test_family_wise_p_values_are_uniform_on_noise(design):
    p_values, groups = [], np.arange(36) // 2 if design == "subjects" else None
    for seed in range(100):
        X, y = make_epochs(36, 3, 4, seed=seed, effect=0)
        splitter = (
            StratifiedKFold(3)
            if design == "stratified pairs"
            else RepeatedStratifiedKFold(n_splits=3, n_repeats=2, random_state=0)
        )
        cv = list(splitter.split(X, y))
        if groups is not None:
            X, y, cv = X[groups] + 0.2 * X, y[groups], 3
        options = {"groups": groups, "scoring": "balanced_accuracy", "n_permutations": 19, "random_state": seed + 1000}
        p_values.append(decode_epochs(LinearDiscriminant(shrinkage=0.1), X, y, cv=cv, **options).p_values.min())
    assert np.mean(np.array(p_values) <= 0.05) <= 0.11
    assert np.mean(p_values) == pytest.approx(0.54, abs=0.09)
