"""Evaluation of a model as a screening test."""

import numpy as np
import pytest
from reference_data import load_published, load_reference_data
from scipy.stats import binomtest, norm
from sklearn import metrics
from sklearn.calibration import calibration_curve
from sklearn.neighbors import KNeighborsClassifier
from validation.refits import get_weight_type, make_blobs, make_splits, make_weights

from discrim import LinearDiscriminant, cross_validate, screening


def test_default_dataset_matches_published_confusion_matrix():
    X, y = load_reference_data("default")
    X, model = X[["student", "balance"]], LinearDiscriminant()
    result = screening(model, X, y, "Yes", miss_cost=4)
    assert result.threshold == pytest.approx(0.2)
    predicted_positive = model.fit(X, y).predict_proba(X)[:, 1] > result.threshold
    expected_confusion = load_published("default_threshold_0.2")["printed"]
    assert metrics.confusion_matrix(predicted_positive, y == "Yes").tolist() == expected_confusion
    # The published table is computed on the training rows, so cross-validated counts differ slightly.
    assert result.sensitivity == pytest.approx(expected_confusion[1][1] / 333, abs=0.01)
    assert result.specificity == pytest.approx(expected_confusion[0][0] / 9667, abs=0.001)


@pytest.mark.parametrize(
    ("model", "cv"), [(LinearDiscriminant(), "loo"), (KNeighborsClassifier(4), make_splits(np.arange(150) % 3))]
)
@pytest.mark.parametrize("k", [2, 3])
def test_metrics_match_scikit_learn(model, cv, k):
    X, y = make_blobs(n=150, k=k)
    proba, is_positive = cross_validate(model, X, y, cv).proba[:, 1], y == 1
    result = screening(model, X, y, 1, miss_cost=3, cv=cv)
    predicted_positive = proba > 0.25 + 1e-12
    assert result.auc == pytest.approx(metrics.roc_auc_score(is_positive, proba))
    for actual, expected in zip(
        result.roc, metrics.roc_curve(is_positive, proba, drop_intermediate=False), strict=True
    ):
        np.testing.assert_allclose(actual, expected, atol=1e-12)
    precision, recall, *_ = metrics.precision_recall_fscore_support(is_positive, predicted_positive, average=None)
    assert [result.specificity, result.sensitivity] == pytest.approx(recall)
    assert [result.npv, result.ppv] == pytest.approx(precision)
    assert result.expected_cost == pytest.approx(
        np.mean(3 * (is_positive & ~predicted_positive) + (~is_positive & predicted_positive))
    )
    wilson_interval = binomtest(int((is_positive & predicted_positive).sum()), int(is_positive.sum())).proportion_ci(
        method="wilson"
    )
    assert result.intervals["sensitivity"] == pytest.approx(tuple(wilson_interval))
    observed, predicted = calibration_curve(is_positive, proba, n_bins=10, strategy="uniform")
    np.testing.assert_allclose(result.calibration.observed, observed)
    np.testing.assert_allclose(result.calibration.predicted, predicted)


@pytest.mark.parametrize("weight_kind", ["zeros", "relative"])
def test_weighted_auc_matches_scikit_learn(weight_kind):
    (X, y), model = make_blobs(n=90), LinearDiscriminant()
    weights = make_weights(weight_kind, y)
    proba = cross_validate(model, X, y, sample_weight=weights, weight_type=get_weight_type(weights)).proba[:, 2]
    expected_auc = metrics.roc_auc_score(y == 2, proba, sample_weight=weights)
    assert screening(model, X, y, 2, sample_weight=weights, weight_type=get_weight_type(weights)).auc == pytest.approx(
        expected_auc
    )


def test_explicit_prevalence_acts_as_prior():
    X, y = make_blobs(n=200, k=2)
    result = screening(LinearDiscriminant(), X, y, 1, 0.02, miss_cost=30, false_alarm_cost=2)
    expected = cross_validate(LinearDiscriminant(priors=[0.98, 0.02], costs={0: 2, 1: 30}), X, y)
    assert [result.specificity, result.sensitivity] == pytest.approx(1 - expected.class_errors)
    assert result.expected_cost == pytest.approx(expected.expected_cost)
    true_positives, false_positives = 0.02 * result.sensitivity, 0.98 * (1 - result.specificity)
    assert result.ppv == pytest.approx(true_positives / (true_positives + false_positives))
    assert result.npv == pytest.approx((0.98 - false_positives) / (1 - true_positives - false_positives))
    assert result.midpoint == pytest.approx(y.mean())
    assert result.log_ratio_threshold == pytest.approx(np.log(0.98 * 2 / (0.02 * 30)))
    assert result.cost_flagging_nobody == pytest.approx(0.6)
    assert result.cost_flagging_everybody == pytest.approx(1.96)


@pytest.mark.parametrize("cv", ["loo", 5])
def test_model_priors_affect_only_threshold(cv):
    X, y = make_blobs(n=90, k=2)
    first, second = (screening(LinearDiscriminant(priors=priors), X, y, 0, 0.3, cv=cv) for priors in (None, [0.1, 0.9]))
    assert first.threshold != pytest.approx(second.threshold)
    for name in ["auc", "sensitivity", "specificity", "ppv", "npv"]:
        assert getattr(first, name) == pytest.approx(getattr(second, name))


@pytest.mark.parametrize("target_sensitivity", [0.01, 0.5, 0.9, 1])
def test_threshold_for_returns_highest_threshold_with_target_sensitivity(target_sensitivity):
    (X, y), model = make_blobs(n=90, k=2), LinearDiscriminant()
    proba = cross_validate(model, X, y).proba[y == 1, 1]
    threshold = screening(model, X, y, 1).threshold_for(target_sensitivity)
    assert np.mean(proba >= threshold) >= target_sensitivity > np.mean(proba > threshold + 1e-12)


def test_intervals_have_nonzero_width_at_boundary_values():
    perfect = screening(LinearDiscriminant(), *make_blobs(k=2, separation=500), 1)
    assert [perfect.auc, perfect.sensitivity, perfect.ppv, perfect.npv] == pytest.approx([1] * 4)
    assert all(0.5 < lower < 1 and upper == pytest.approx(1) for lower, upper in perfect.intervals.values())
    no_positives = screening(LinearDiscriminant(), *make_blobs(k=2, separation=0.1), 1, prevalence=1e-9)
    assert np.isnan(no_positives.ppv)
    assert no_positives.expected_cost == pytest.approx(no_positives.cost_flagging_nobody)


def test_intervals_cover_true_metrics():
    rng, y, covered = np.random.default_rng(0), np.arange(200) % 2, []
    true_recall = norm.cdf(0.75)
    true_metrics = {
        "auc": norm.cdf(1.5 / 2**0.5),
        "sensitivity": true_recall,
        "specificity": true_recall,
        "ppv": 0.1 * true_recall / (0.1 * true_recall + 0.9 * (1 - true_recall)),
        "npv": 0.9 * true_recall / (0.9 * true_recall + 0.1 * (1 - true_recall)),
    }
    for _ in range(200):
        X = (rng.standard_normal(200) + 1.5 * y)[:, None]
        intervals = screening(LinearDiscriminant(), X, y, 1, 0.1, miss_cost=9).intervals
        covered.append([intervals[key][0] <= true_metrics[key] <= intervals[key][1] for key in true_metrics])
    assert np.mean(covered, axis=0).min() >= 0.91
