"""The kernel model's shortcuts in a cross-validation, against refits in every fold."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import log_softmax, softmax
from sklearn.base import clone
from sklearn.datasets import make_moons

from discrim import InputError, KernelDiscriminant
from discrim.core.data.fold_set import Fold, FoldSet
from discrim.core.data.folds import FoldPartition, draw_stratified_folds
from discrim.core.data.labeled_data import as_labeled_data
from discrim.models.access import configure_for_comparison, fit_folds, set_fitted_model


def build_fold_set(X, y, groups=None, weights=None, learn_transform=None, test_sets=None):
    data = as_labeled_data(X, y, weights)
    partition, folds = FoldPartition(test_sets or draw_stratified_folds(data.codes, 4, groups)), []
    for test_rows in partition.test_sets:
        rows = partition.get_training_rows(test_rows, len(data))
        folds.append(Fold(data, rows, test_rows, None if groups is None else groups[rows], learn_transform))
    return FoldSet(data, groups, [partition], folds)


def compute_probability_errors(model, X, y, folds):
    """Return the absolute differences between the shortcut's probabilities and those of refits."""
    errors = []
    for fold, log_likelihoods in zip(folds.folds, fit_folds(model, folds).log_likelihoods, strict=True):
        rows = fold.training_rows
        refit = clone(model).fit(X[rows], y[rows], folds.data.get_row_weights(rows), fold.groups)
        actual = softmax(log_likelihoods.T + np.log(refit.priors_), axis=1)
        errors.append(np.abs(actual - refit.predict_proba(X[fold.test_rows])))
    return np.concatenate(errors)


@pytest.mark.parametrize(("row_count", "group_size"), [(160, 1), (160, 4), (2400, 1)])
def test_shared_features_approximate_refits(row_count, group_size):
    X, y = make_moons(row_count, noise=0.3, random_state=0)
    groups = None if group_size == 1 else np.arange(row_count) // group_size
    folds = build_fold_set(X, y, groups, weights=1.0 + np.arange(row_count) % 3)
    assert compute_probability_errors(KernelDiscriminant(n_landmarks=60), X, y, folds).mean() < 0.04


@pytest.mark.parametrize("has_missing_values", [False, True])
def test_folds_with_their_own_columns_equal_refits(has_missing_values):
    X, y = make_moons(160, noise=0.3, random_state=0)
    if has_missing_values:
        X[::9, 0] = np.nan
    folds = build_fold_set(X, y, learn_transform=lambda training: lambda rows: rows)
    assert compute_probability_errors(KernelDiscriminant(missing="fill"), X, y, folds).max() < 1e-4


def test_test_labels_do_not_affect_their_scores():
    X, y = np.random.default_rng(0).normal(size=(120, 5)), np.arange(120) % 2
    test_sets = list(np.arange(120).reshape(4, 30))
    flipped = np.r_[1 - y[:30], y[30:]]
    first, second = (
        fit_folds(KernelDiscriminant(), build_fold_set(X, labels, test_sets=test_sets)).log_likelihoods[0]
        for labels in (y, flipped)
    )
    assert_allclose(log_softmax(first, axis=0), log_softmax(second, axis=0), atol=1e-6)


def test_class_without_training_rows_has_zero_likelihood():
    X, y = make_moons(80, noise=0.3, random_state=0)
    y[:2] = 2
    folds = build_fold_set(X, y, test_sets=list(np.arange(80).reshape(4, 20)))
    log_likelihoods = np.array(fit_folds(KernelDiscriminant(), folds).log_likelihoods)
    assert (log_likelihoods[0, 2] == -np.inf).all()
    assert np.count_nonzero(~np.isfinite(log_likelihoods)) == 20


@pytest.mark.parametrize("has_missing_values", [False, True])
def test_final_fit_equals_an_ordinary_fit(has_missing_values):
    X, y = make_moons(160, noise=0.3, random_state=0)
    if has_missing_values:
        X[::9, 0] = np.nan
    model = KernelDiscriminant(missing="fill")
    expected = clone(model).fit(X, y)
    set_fitted_model(model, fit_folds(model, build_fold_set(X, y)).fit_all_rows(), None)
    assert_allclose(model.predict_proba(X), expected.predict_proba(X), atol=1e-9)


def test_comparison_is_limited_by_its_estimated_work():
    X = np.arange(4000.0)[:, None]
    configure_for_comparison(KernelDiscriminant(), as_labeled_data(X, np.arange(4000) % 100))
    with pytest.raises(InputError, match="2,000 classes and 4,000 rows"):
        configure_for_comparison(KernelDiscriminant(), as_labeled_data(X, np.arange(4000) // 2))
