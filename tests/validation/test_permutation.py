"""Permutation p-values are uniform on noise, and the shared-solve fast path matches explicit refits."""

import numpy as np
import pytest
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import RidgeClassifier
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import RepeatedKFold, ShuffleSplit, StratifiedKFold
from sklearn.neighbors import KNeighborsClassifier
from validation.refits import EDGE_CASES, make_blobs, make_edge_case, make_splits

from discrim import InputError, LinearDiscriminant, QuadraticDiscriminant, cross_validate, permutation_test


class RefittedDiscriminant(LinearDiscriminant):
    """Disables the fast path, which is skipped for subclasses because they may override fit."""


def assert_fast_path_matches_refits(X, y, model_parameters=None, **arguments):
    actual, expected = (
        permutation_test(model_class(**model_parameters or {}), X, y, n_permutations=8, random_state=0, **arguments)
        for model_class in (LinearDiscriminant, RefittedDiscriminant)
    )
    assert actual.error_rate == pytest.approx(expected.error_rate, abs=1e-12)
    np.testing.assert_allclose(actual.null_error_rates, expected.null_error_rates, atol=1e-12)
    np.testing.assert_allclose(actual.null_statistics, expected.null_statistics, atol=1e-12)
    assert actual.p_value == expected.p_value


@pytest.mark.parametrize("name", EDGE_CASES)
def test_fast_path_matches_refits_on_edge_cases(name):
    assert_fast_path_matches_refits(*make_edge_case(name), cv=3)


@pytest.mark.parametrize(
    "model_parameters",
    [
        {"priors": [0.1, 0.2, 0.7]},
        {"priors": [0.5, 0, 0.5]},
        {"costs": {1: 5}},
        {"costs": [[0, 1, 4], [2, 0, 1], [6, 3, 0]], "priors": "equal"},
        {"n_components": 1, "reduced_rank": True},
    ],
)
def test_fast_path_matches_refits_across_model_parameters(model_parameters):
    assert_fast_path_matches_refits(*make_blobs(), model_parameters, cv=3)


@pytest.mark.parametrize(
    "arguments",
    [
        {"cv": "loo"},
        {"cv": "loo", "groups": np.arange(14) // 4},
        {"cv": RepeatedKFold(n_splits=2, n_repeats=2, random_state=0)},
        {"cv": ShuffleSplit(3, test_size=4, random_state=0)},
    ],
)
def test_fast_path_matches_refits_across_splitters(arguments):
    assert_fast_path_matches_refits(*make_blobs(n=14, p=2), **arguments)


@pytest.mark.parametrize("n", [10, 12])
def test_fast_path_matches_refits_with_few_rows_and_ties(n):
    X, y = make_blobs(n=n, p=2, k=2)
    assert_fast_path_matches_refits(X.round(), y, cv=3)
    assert_fast_path_matches_refits(np.c_[X, X].round(), y, cv=3)


@pytest.mark.parametrize("model", [LinearDiscriminant(priors="equal"), QuadraticDiscriminant()])
def test_error_rate_and_p_value_match_definitions(model):
    (X, y), splits = make_blobs(separation=0.3), make_splits(np.arange(36) % 3)
    result = permutation_test(model, X, y, splits, n_permutations=19, random_state=0)
    assert result.error_rate == pytest.approx(cross_validate(model, X, y, splits).error_rate)
    as_extreme_count = (result.null_error_rates.round(9) <= round(result.error_rate, 9)).sum()
    assert result.p_value == (as_extreme_count + 1) / 20


def test_strong_signal_gives_minimum_p_value():
    X, y = make_blobs(n=90, separation=3)
    first, second = (permutation_test(LinearDiscriminant(), X, y, random_state=1) for _ in range(2))
    assert first.p_value == 1 / 1000
    np.testing.assert_array_equal(first.null_error_rates, second.null_error_rates)


@pytest.mark.parametrize(
    ("n", "p", "cv", "group_size"),
    [
        (20, 1, 5, 1),
        (20, 1, StratifiedKFold(2), 1),
        (20, 1, make_splits(np.arange(20) // 10), 1),  # These splits are also stratified.
        (60, 8, 2, 1),
        (60, 3, 2, 3),
    ],
)
def test_p_values_are_uniform_on_noise(n, p, cv, group_size):
    rng, p_values = np.random.default_rng(0), []
    group_ids = np.arange(n) // group_size
    y, groups = group_ids % 2, group_ids if group_size > 1 else None
    for _ in range(250):
        X = rng.standard_normal((n, p))[group_ids] + 0.3 * rng.standard_normal((n, p))
        result = permutation_test(LinearDiscriminant(), X, y, cv, 39, groups, rng)
        error_differences = result.null_error_rates - result.error_rate
        # Error rates tie often, so p_value is conservative. Random tie-breaking makes it uniform.
        tie_count = (abs(error_differences) < 1e-9).sum() + 1
        p_values.append(result.p_value - rng.random() * tie_count / 40)
    assert np.abs(np.sort(p_values) - np.linspace(0, 1, 250)).max() < 0.1


@pytest.mark.parametrize("constant_within_groups", [True, False])
def test_labels_are_permuted_between_or_within_groups(constant_within_groups):
    training_labels = []

    class RecordingClassifier(DummyClassifier):
        def fit(self, X, y):
            training_labels.append(y)
            return super().fit(X, y)

    groups = np.arange(36) % 9
    y = groups % 2 if constant_within_groups else np.random.default_rng(0).integers(2, size=36)
    train = np.flatnonzero(groups < 8)
    splits = [(train, np.flatnonzero(groups == 8))]
    permutation_test(RecordingClassifier(), np.zeros((36, 1)), y, splits, 20, groups, random_state=0)
    group_label_sums = np.array([np.bincount(groups[train], labels) for labels in training_labels])
    assert len(np.unique(training_labels, axis=0)) > 10
    assert (
        np.isin(group_label_sums, [0, 4]).all()
        if constant_within_groups
        else (group_label_sums == group_label_sums[0]).all()
    )


@pytest.mark.parametrize(("n", "shrinkage"), [(48, 0), (63, 0), (63, None)])
def test_fast_path_matches_refits_where_the_taper_ends(n, shrinkage):
    assert_fast_path_matches_refits(*make_blobs(n=n, p=10, k=2), {"shrinkage": shrinkage}, cv=3)


@pytest.mark.parametrize("scoring", ["balanced_error", "roc_auc"])
@pytest.mark.parametrize("k", [2, 3])
@pytest.mark.parametrize("cv", [3, ShuffleSplit(2, test_size=18, random_state=0)])
def test_fast_path_matches_refits_across_scorings(scoring, k, cv):
    assert_fast_path_matches_refits(*make_blobs(k=k), cv=cv, scoring=scoring)


@pytest.mark.parametrize("cv", [make_splits(np.arange(36) % 3), "loo"])
@pytest.mark.parametrize(("p", "shrinkage"), [(12, None), (12, 0.5), (12, "auto"), (50, 0)])
def test_shrunk_rule_reports_its_own_error_and_tests_a_separate_statistic(p, shrinkage, cv):
    (X, y), model = make_blobs(p=p, separation=0.5), LinearDiscriminant(shrinkage=shrinkage)
    result = permutation_test(model, X, y, cv, n_permutations=99, random_state=0)
    assert result.error_rate == pytest.approx(cross_validate(model, X, y, cv).error_rate)
    assert result.p_value == ((result.null_statistics <= result.statistic + 1e-9).sum() + 1) / 100
    np.testing.assert_array_equal(result.null_error_rates, result.null_statistics)


@pytest.mark.parametrize("scoring", ["error", "roc_auc"])
@pytest.mark.parametrize(("p", "k"), [(5, 3), (50, 2), (50, 3)])
def test_fast_path_matches_refits_with_full_shrinkage(p, k, scoring):
    assert_fast_path_matches_refits(*make_blobs(p=p, k=k), {"shrinkage": 1}, cv=3, scoring=scoring)


@pytest.mark.parametrize("target", ["diagonal", "identity"])
@pytest.mark.parametrize(("p", "k"), [(20, 2), (20, 3), (200, 3)])
def test_fast_path_is_close_to_refits_with_partial_shrinkage(p, k, target):
    (X, y), parameters = make_blobs(n=90, p=p, k=k), {"shrinkage": 0.4, "shrinkage_target": target}
    actual, expected = (
        permutation_test(model_class(**parameters), X, y, 3, 5, random_state=0, scoring="roc_auc")
        for model_class in (LinearDiscriminant, RefittedDiscriminant)
    )
    assert actual.statistic == pytest.approx(expected.statistic, abs=0.003)
    np.testing.assert_allclose(actual.null_statistics, expected.null_statistics, atol=0.003)


@pytest.mark.parametrize("n", [5, 8])
def test_shrunk_rule_with_few_rows_and_ties(n):
    X, y = make_blobs(n=n, p=2, k=2)
    result = permutation_test(LinearDiscriminant(), np.c_[X, X].round(), y, 3, 20, random_state=0)
    assert np.isfinite(result.null_error_rates).all()


@pytest.mark.parametrize("k", [2, 3])
@pytest.mark.parametrize("model", [LinearDiscriminant(), KNeighborsClassifier()])
def test_auc_is_that_of_the_held_out_probabilities(model, k):
    X, y = make_blobs(n=60, k=k)
    result = cross_validate(model, X, y, 5)
    assert result.auc == pytest.approx(
        roc_auc_score(y, result.proba if k > 2 else result.proba[:, 1], multi_class="ovr")
    )
    assert np.isnan(cross_validate(RidgeClassifier(), X, y, 5).auc)


def test_scoring_is_validated():
    with pytest.raises(InputError, match="scoring must be"):
        permutation_test(LinearDiscriminant(), *make_blobs(), scoring="accuracy")
    with pytest.raises(InputError, match="predict_proba"):
        permutation_test(RidgeClassifier(), *make_blobs(), scoring="roc_auc")
