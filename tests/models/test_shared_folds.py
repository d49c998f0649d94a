"""The robust, mixture and sparse models on shared folds, against a complete refit in every fold."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from discrim import InputError, MixtureDiscriminant, RobustDiscriminant, SparseDiscriminant
from discrim.core.data.fold_set import Fold, FoldSet
from discrim.core.data.folds import build_partitions
from discrim.core.data.labeled_data import as_labeled_data
from discrim.models.access import configure_for_comparison, fit_folds
from discrim.models.base import Discriminant
from discrim.models.fold_fits import compute_log_likelihoods

MODELS = [RobustDiscriminant, MixtureDiscriminant, SparseDiscriminant]


def build_folds(X, y, weights=None, groups=None, learn_transform=None):
    data = as_labeled_data(X, y, weights)
    (partition,), folds = build_partitions(10, data, groups, tuning=True), []
    for test_rows in partition.test_sets:
        rows = partition.get_training_rows(test_rows, len(data))
        folds.append(Fold(data, rows, test_rows, None if groups is None else groups[rows], learn_transform))
    return FoldSet(data, groups, [partition], folds)


def compute_error_rate(folds, fits):
    """Decide between the first two classes, with equal priors."""
    codes = np.concatenate([folds.data.codes[fold.test_rows] for fold in folds.folds])
    return np.mean(np.hstack(fits.log_likelihoods)[:2].argmax(axis=0) != codes)


def draw_classes(n, p, seed=0):
    """Column 0 shifts the classes. Column 1 gives the second class two modes."""
    rng, y = np.random.default_rng(seed), np.arange(n) % 2
    X = rng.standard_normal((n, p))
    X[:, 0] += 2 * y
    X[:, 1] += y * rng.choice([-3, 3], n)
    return X, y


def learn_centering(training):
    center = np.nanmean(training.rows.read_dense(), axis=0)
    return lambda rows: rows.with_values(3 * (rows.read_dense() - center))


@pytest.mark.parametrize("model_class", MODELS)
@pytest.mark.parametrize(("p", "case"), [(10, "plain"), (10, "incomplete"), (70, "preprocessed"), (10, "weighted")])
def test_error_matches_that_of_a_fit_to_new_rows(model_class, p, case):
    (X, y), rng, options = draw_classes(2500, p), np.random.default_rng(1), {}
    if case == "incomplete":
        X[rng.random(X.shape) < 0.05] = np.nan
    if case == "weighted":
        y[0], options = 2, {"weights": np.r_[1, rng.integers(3, size=499)], "groups": np.arange(500) // 4}
    elif case != "plain":
        options = {"learn_transform": learn_centering}
    folds, test = build_folds(X[:500], y[:500], **options), as_labeled_data(X[500:], y[500:])
    fits = fit_folds(model_class(missing="fill"), folds)
    fit, expected = fits.fit_all_rows(), model_class(missing="fill").fit(X[:500], y[:500], options.get("weights"))
    errors = [
        compute_error_rate(folds, fits),
        np.mean(compute_log_likelihoods(fit, test.rows)[:2].argmax(0) != y[500:]),
    ]
    assert_allclose(errors, 1 - expected.score(X[500:], y[500:]), atol=0.04)
    assert fit.get_held_out_record().inverse_temperature > 0.3


def test_sparse_error_is_not_optimistic_on_noise():
    y, error_rates = np.arange(60) % 2, []
    for seed in range(30):
        folds = build_folds(np.random.default_rng(seed).standard_normal((60, 120)), y)
        error_rates.append(compute_error_rate(folds, fit_folds(SparseDiscriminant(), folds)))
    assert np.mean(error_rates) > 0.475


def test_robust_folds_score_the_outliers_too():
    X, y = draw_classes(1000, 5)
    X[:100] = 50 * np.random.default_rng(1).standard_normal((100, 5))
    X[0] *= 1e200
    folds, model = build_folds(X, y), RobustDiscriminant()
    expected = compute_error_rate(folds, Discriminant._fit_folds(model, folds))
    assert compute_error_rate(folds, fit_folds(model, folds)) == pytest.approx(expected, abs=0.005)


@pytest.mark.parametrize("model_class", [MixtureDiscriminant, SparseDiscriminant])
def test_comparison_describes_its_shortcut_or_is_refused(model_class):
    X, y = draw_classes(12_000, 3)
    assert configure_for_comparison(model_class(), as_labeled_data(X[:300], y[:300])) is None
    assert "rows" in configure_for_comparison(model_class(), as_labeled_data(X, y))
    with pytest.raises(InputError, match="2,000 classes"):
        configure_for_comparison(model_class(), as_labeled_data(X, np.arange(12_000) % 2000))
