"""Metrics computed from out-of-fold predictions."""

import numpy as np
import pytest
from scipy.stats import binomtest
from sklearn import metrics
from sklearn.model_selection import RepeatedKFold
from validation.refits import get_weight_type, make_blobs, make_splits, make_weights

from discrim import AssumptionWarning, LinearDiscriminant, QuadraticDiscriminant, cross_validate

COSTS = np.array([[0, 1, 4], [2, 0, 1], [6, 3, 0]])
METRIC_NAMES = ["error_rate", "interval", "balanced_error", "chance_error", "expected_cost", "log_loss"]


def assert_same_metrics(first, second, names):
    for name in names:
        np.testing.assert_allclose(getattr(first, name), getattr(second, name), err_msg=name)


@pytest.mark.parametrize("weight_kind", [None, "zeros", "relative"])
def test_metrics_match_scikit_learn(weight_kind):
    X, y = make_blobs(n=120)
    weights = None if weight_kind is None else make_weights(weight_kind, y)
    result = cross_validate(
        LinearDiscriminant(costs=COSTS), X, y, sample_weight=weights, weight_type=get_weight_type(weights)
    )
    predictions, metric_arguments = result.predictions, {"sample_weight": weights}
    frequency_weights = None if weight_kind == "relative" else weights
    confusion = metrics.confusion_matrix(y, predictions, sample_weight=frequency_weights)
    np.testing.assert_array_equal(result.confusion, confusion)
    assert result.errors == confusion.sum() - confusion.trace()
    recalls = metrics.recall_score(y, predictions, average=None, **metric_arguments)
    assert result.class_errors == pytest.approx(1 - recalls)
    assert result.error_rate == pytest.approx(1 - metrics.accuracy_score(y, predictions, **metric_arguments))
    assert result.balanced_error == pytest.approx(1 - recalls.mean())
    assert result.log_loss == pytest.approx(metrics.log_loss(y, result.proba, **metric_arguments))
    assert result.expected_cost == pytest.approx(np.average(COSTS[y, predictions], weights=weights))
    assert result.constant_cost == pytest.approx(np.average(COSTS[y], axis=0, weights=weights).min())
    assert result.chance_error == pytest.approx(np.average(y != 0, weights=weights))


def test_explicit_priors_weight_rates_but_not_error_count():
    (X, y), priors = make_blobs(n=120), np.array([0.1, 0.2, 0.7])
    result = cross_validate(LinearDiscriminant(priors=priors), X, y)
    class_errors = 1 - metrics.recall_score(y, result.predictions, average=None)
    assert result.error_rate == pytest.approx(priors @ class_errors)
    assert result.expected_cost == pytest.approx(result.error_rate)
    assert result.chance_error == pytest.approx(0.3)
    assert result.errors == (result.predictions != y).sum()


@pytest.mark.parametrize("separation", [0.5, 50])
def test_interval_matches_wilson_interval(separation):
    result = cross_validate(LinearDiscriminant(), *make_blobs(n=90, separation=separation))
    wilson_interval = binomtest(result.errors, 90).proportion_ci(method="wilson")
    assert result.interval == pytest.approx(tuple(wilson_interval))
    assert f"{result.error_rate:.4g}" in repr(result)


def test_interval_matches_wilson_with_equal_priors_balanced_classes_and_zero_errors():
    y = np.arange(40) % 2
    X = np.random.default_rng(0).normal(100 * y)[:, None]
    result = cross_validate(LinearDiscriminant(priors="equal"), X, y)
    assert result.interval == pytest.approx(tuple(binomtest(0, 40).proportion_ci(method="wilson")))


@pytest.mark.parametrize("model", [LinearDiscriminant(), QuadraticDiscriminant(priors="equal")])
def test_frequency_weights_match_repeated_rows(model):
    X, y = make_blobs(n=60)
    weights = make_weights("zeros", y).astype(int)
    weighted = cross_validate(model, X, y, sample_weight=weights, weight_type=get_weight_type(weights))
    with pytest.warns(AssumptionWarning, match="duplicate rows"):
        repeated = cross_validate(model, X.repeat(weights, axis=0), y.repeat(weights))
    assert_same_metrics(weighted, repeated, [*METRIC_NAMES, "confusion"])


@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_metrics_are_invariant_to_relative_weight_scale(scale):
    (X, y), model = make_blobs(n=60), LinearDiscriminant()
    weights = make_weights("relative", y)
    results = [cross_validate(model, X, y, sample_weight=weights * factor) for factor in (1, scale)]
    assert_same_metrics(*results, [*METRIC_NAMES, "confusion", "proba"])


@pytest.mark.parametrize("priors", [None, "equal"])
@pytest.mark.parametrize("weight_kind", ["frequencies", "relative"])
def test_repeated_splits_do_not_narrow_interval(priors, weight_kind):
    (X, y), model = make_blobs(n=60), LinearDiscriminant(priors=priors)
    splits, weights = make_splits(np.arange(60) % 3), make_weights(weight_kind, y)
    results = [
        cross_validate(model, X, y, splits * n_repeats, sample_weight=weights, weight_type=get_weight_type(weights))
        for n_repeats in (1, 4)
    ]
    assert_same_metrics(*results, [*METRIC_NAMES, "confusion", "proba", "predictions"])


def test_error_count_is_averaged_over_repeats():
    (X, y), model = make_blobs(n=60), LinearDiscriminant()
    splits = list(RepeatedKFold(n_splits=3, n_repeats=2, random_state=0).split(X))
    repeat_errors = [cross_validate(model, X, y, repeat_splits).errors for repeat_splits in (splits[:3], splits[3:])]
    assert cross_validate(model, X, y, splits).errors == pytest.approx(np.mean(repeat_errors))


def test_interval_counts_each_group_once():
    X, y = make_blobs(n=40)
    groups = np.arange(40).repeat(5)
    result = cross_validate(LinearDiscriminant(), X[groups], y[groups], 5, groups)
    wilson_interval = binomtest(result.errors // 5, 40).proportion_ci(method="wilson")
    assert result.interval == pytest.approx(tuple(wilson_interval))


def test_untested_rows_are_excluded_from_metrics():
    X, y = make_blobs(n=60)
    result = cross_validate(LinearDiscriminant(), X, y, [(np.arange(40), np.arange(40, 60))])
    assert np.isnan(result.proba[:40]).all()
    assert result.predictions[:40].tolist() == [None] * 40
    assert result.error_rate == pytest.approx(np.mean(result.predictions[40:] != y[40:]))


@pytest.mark.parametrize("priors", [None, [0.2, 0.8]])
def test_interval_covers_true_error_rate(priors):
    rng, covered = np.random.default_rng(0), []
    true_model = LinearDiscriminant.from_parameters([[0, 0], [1.5, 0]], np.eye(2), priors=priors)
    model, bayes_error = LinearDiscriminant(priors=priors), true_model.gaussian_error()
    for _ in range(300):
        y = rng.integers(2, size=200)
        X = rng.standard_normal((200, 2)) + np.outer(y, [1.5, 0])
        lower, upper = cross_validate(model, X, y).interval
        covered.append(lower <= bayes_error <= upper)
    assert 0.91 <= np.mean(covered) <= 0.99
