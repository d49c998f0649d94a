"""Drift detection on simulated batches with known distributions."""

import json
from dataclasses import fields

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse, stats

from discrim import (
    InputError,
    KernelDiscriminant,
    LinearDiscriminant,
    QuadraticDiscriminant,
    RegularizedDiscriminant,
    drift,
)
from discrim.core.data.labeled_data import as_labeled_data
from discrim.models.access import get_fitted_model, read_features, set_fitted_model
from discrim.monitoring.binning import standardize_columns
from discrim.monitoring.drift import evaluate_batch, summarize_batch
from discrim.monitoring.profiling import build_profile_from_data
from discrim.preprocessing.encoding import ColumnEncoding
from discrim.preprocessing.preprocessor import Preprocessor

MEANS = np.eye(3, 6) * 2.1
UNIFORM_PROPORTIONS, NEW_PROPORTIONS = np.full(3, 1 / 3), np.array([0.7, 0.25, 0.05])
NOISE_GENERATORS = {
    "normal": lambda rng, shape: rng.standard_normal(shape),
    "skewed": lambda rng, shape: rng.exponential(1, shape) - 1,
    "heavy": lambda rng, shape: rng.standard_t(3, shape) / 3**0.5,
}
MODEL_FACTORIES = {
    "linear": LinearDiscriminant,
    "quadratic": QuadraticDiscriminant,
    "regularized": lambda: RegularizedDiscriminant(pooling=0.5, shrinkage=0.1),
    "kernel": lambda: KernelDiscriminant(gamma=0.1, shrinkage=0.1, n_landmarks=100),
}
parametrize_reference = pytest.mark.parametrize("has_reference", [False, True])


@pytest.fixture
def rng():
    # One unchanged batch in twenty is flagged by design, so another seed may fail a test here.
    return np.random.default_rng(2)


def draw_data(rng, n, proportions=None, means=MEANS, noise="normal", scales=1.0):
    k = len(means)
    y = np.arange(n) % k if proportions is None else rng.choice(k, n, p=proportions)
    scale = np.broadcast_to(scales, k)[y, None]
    return means[y] + scale * NOISE_GENERATORS[noise](rng, (n, means.shape[1])), y


def fit_and_test_drift(X, y, batch, has_reference=True, make_model=LinearDiscriminant):
    return drift(make_model().fit(X, y), batch, (X, y) if has_reference else None)


def count_detections(
    rng, trial_count, has_reference, n=2000, m=600, proportions=UNIFORM_PROPORTIONS, change=None, **options
):
    """Count the batches that are flagged as drifted, with new training rows for each trial."""
    count = 0
    for _ in range(trial_count):
        batch = draw_data(rng, m, proportions, **options | (change or {}))[0]
        count += fit_and_test_drift(*draw_data(rng, n, **options), batch, has_reference).drifted
    return count


def compute_max_false_positives(trial_count):
    return stats.binom.ppf(0.999, trial_count, 0.05)


@parametrize_reference
@pytest.mark.parametrize(
    "case",
    [
        {},
        {"noise": "skewed", "proportions": NEW_PROPORTIONS, "scales": [2, 1, 0.5]},
        {"noise": "heavy", "proportions": [1, 0, 0]},
        {"noise": "skewed", "proportions": NEW_PROPORTIONS, "n": 150, "m": 5000},
        {"noise": "heavy", "m": 1},
        {"noise": "skewed", "m": 8},
        {"noise": "skewed", "proportions": NEW_PROPORTIONS, "n": 60, "m": 200, "means": np.eye(3, 150) * 4},
    ],
    ids=["normal", "unequal covariances", "one class", "large batch", "one row", "few rows", "wide"],
)
def test_false_positive_rate_is_controlled(rng, case, has_reference):
    assert count_detections(rng, 40, has_reference, **case) <= compute_max_false_positives(40)


def test_rare_training_class_dominating_the_batch_is_not_drift(rng):
    options = {"noise": "skewed", "scales": [1, 1, 2]}
    flagged = [
        fit_and_test_drift(*draw_data(rng, 1000, [0.5, 0.48, 0.02], **options), batch).drifted
        for batch in (draw_data(rng, 600, [0.2, 0.2, 0.6], **options)[0] for _ in range(40))
    ]
    assert sum(flagged) <= compute_max_false_positives(40)


def test_null_p_values_are_not_conservative(rng):
    p_values = [
        fit_and_test_drift(*draw_data(rng, 2000), draw_data(rng, 600, UNIFORM_PROPORTIONS)[0]).p_value
        for _ in range(60)
    ]
    assert 0.35 < np.mean(p_values) < 0.7


@parametrize_reference
@pytest.mark.parametrize("noise", NOISE_GENERATORS)
def test_mean_shift_of_one_class_is_detected(rng, noise, has_reference):
    shifted_means = MEANS + np.array([[0.4], [0], [0]])
    assert count_detections(rng, 20, has_reference, noise=noise, change={"means": shifted_means}) >= 18


@pytest.mark.parametrize(
    "change",
    [{"means": MEANS + np.outer([0.3, 0, 0], MEANS[1] - MEANS[0])}, {"scales": [1.4, 1, 1]}],
    ids=["shift along the discriminant axis", "larger variance"],
)
def test_histograms_detect_changes_that_means_miss(rng, change):
    assert count_detections(rng, 20, True, change=change) >= 18
    assert count_detections(rng, 20, False, change=change) <= compute_max_false_positives(20)


def test_mean_check_matches_hotelling_for_known_parameters(rng):
    covariance = np.eye(6) + 0.5
    model = LinearDiscriminant.from_parameters(MEANS, covariance)
    batch = MEANS[rng.integers(3, size=5000)] + rng.multivariate_normal([0.03] * 6, covariance, 5000)
    complement_basis = np.linalg.svd(MEANS[1:] - MEANS[0])[2][2:]
    residuals = (batch - MEANS[0]) @ complement_basis.T
    statistic = 5000 * residuals.mean(axis=0) @ np.linalg.solve(np.cov(residuals.T), residuals.mean(axis=0))
    assert drift(model, batch).checks[0].p_value == pytest.approx(stats.chi2.sf(statistic, 4), 0.05)


@parametrize_reference
@pytest.mark.parametrize("make_model", MODEL_FACTORIES.values(), ids=MODEL_FACTORIES)
def test_new_proportions_and_shifted_columns_are_reported(rng, make_model, has_reference):
    X, y = draw_data(rng, 1500)
    batch = draw_data(rng, 1000, NEW_PROPORTIONS)[0]
    model, reference = make_model().fit(X, y), (X, y) if has_reference else None
    result = drift(model, batch, reference)
    assert (result.drifted, result.mix_changed, result.columns) == (False, True, [])
    assert_allclose(result.class_mix, NEW_PROPORTIONS, atol=0.06)
    assert not drift(model, draw_data(rng, 900)[0], reference).mix_changed
    result = drift(model, batch + np.array([0, 0, 0, 0.5, 0, -1]), reference)
    assert (result.drifted, result.columns) == (True, [5, 3])


@parametrize_reference
def test_shifted_column_is_identified_among_correlated_columns(rng, has_reference):
    mixing_matrix = np.eye(6) + 0.4
    (X, y), batch = draw_data(rng, 2000), draw_data(rng, 600, UNIFORM_PROPORTIONS)[0] @ mixing_matrix
    batch[:, 0] += 1
    assert fit_and_test_drift(X @ mixing_matrix, y, batch, has_reference).columns == [0]


def test_column_with_larger_variance_is_reported(rng):
    batch = draw_data(rng, 600, NEW_PROPORTIONS)[0] * [1, 1, 1, 1, 1.6, 1]
    assert fit_and_test_drift(*draw_data(rng, 2000), batch).columns == [4]


@parametrize_reference
def test_wide_data(rng, has_reference):
    means = rng.normal(0, 0.4, (3, 1500))
    (X, y), batch = draw_data(rng, 75, means=means), draw_data(rng, 200, NEW_PROPORTIONS, means)[0]
    result = fit_and_test_drift(X, y, batch, has_reference)
    assert not result.drifted
    assert_allclose(result.class_mix, NEW_PROPORTIONS, atol=0.1)
    batch[:, 700] += 3
    assert fit_and_test_drift(X, y, batch, has_reference).columns == [700]


@parametrize_reference
def test_more_classes_than_columns(rng, has_reference):
    means, proportions = 3.0 * np.arange(5)[:, None], [0.4, 0.1, 0, 0.1, 0.4]
    (X, y), batch = draw_data(rng, 2000, means=means), draw_data(rng, 1000, proportions, means)[0]
    result = fit_and_test_drift(X, y, batch, has_reference)
    assert (result.drifted, result.mix_changed) == (False, True)
    assert_allclose(result.class_mix, proportions, atol=0.06)
    assert "so few columns" in result.checks[0].reason
    assert fit_and_test_drift(X, y, batch + 9, has_reference).columns == [0]


@parametrize_reference
@pytest.mark.parametrize("name", ["quadratic", "kernel"])
def test_classes_with_equal_means(rng, name, has_reference):
    options = {"means": np.zeros((2, 3)), "scales": [1, 4]}
    (X, y), batch = draw_data(rng, 1000, **options), draw_data(rng, 1000, [0.85, 0.15], **options)[0]
    result = fit_and_test_drift(X, y, batch, has_reference, MODEL_FACTORIES[name])
    assert result.p_value > 0.001
    assert result.mix_changed
    assert_allclose(result.class_mix, [0.85, 0.15], atol=0.07)


@parametrize_reference
@pytest.mark.parametrize("make_model", MODEL_FACTORIES.values(), ids=MODEL_FACTORIES)
def test_constant_redundant_and_separating_columns(rng, make_model, has_reference):
    def add_degenerate_columns(X, y):
        return np.column_stack([X, np.full(len(X), 0.1), X[:, 3] + X[:, 4], y == 0]), y

    (X, y), batch = (
        add_degenerate_columns(*draw_data(rng, 900)),
        add_degenerate_columns(*draw_data(rng, 500, NEW_PROPORTIONS))[0],
    )
    model, reference = make_model().fit(X, y), (X, y) if has_reference else None
    assert not drift(model, batch, reference).drifted
    assert not drift(model, batch.astype(np.float32), reference).drifted
    assert drift(model, batch + np.eye(9)[6] * 0.01, reference).columns == [6]
    assert drift(model, batch + np.eye(9)[7], reference).columns == [7]


@parametrize_reference
@pytest.mark.parametrize(("scale", "origin"), [(1e-150, 0), (1e150, 0), ([1e-9, 1, 1e9] * 2, 0), (1, 1e9)])
def test_result_is_invariant_to_scale_and_origin(rng, scale, origin, has_reference):
    (X, y), batch = draw_data(rng, 600), draw_data(rng, 300, NEW_PROPORTIONS)[0] + 0.1
    expected = fit_and_test_drift(X, y, batch, has_reference)
    actual = fit_and_test_drift(X * scale + origin, y, batch * scale + origin, has_reference)
    assert actual.p_value == pytest.approx(expected.p_value, rel=1e-3)
    assert_allclose(actual.class_mix, expected.class_mix, atol=1e-5)


@parametrize_reference
@pytest.mark.parametrize("row_count", [1, 3, 50])
@pytest.mark.parametrize("shift", [100, 1e300])
def test_large_shift_is_detected_at_any_batch_size(rng, row_count, shift, has_reference):
    batch = draw_data(rng, row_count)[0] + np.eye(6)[4] * shift
    result = fit_and_test_drift(*draw_data(rng, 2000), batch, has_reference)
    assert (result.drifted, result.columns[0]) == (True, 4)


@parametrize_reference
def test_single_outlier_is_not_drift(rng, has_reference):
    (X, y), batch = draw_data(rng, 2000), draw_data(rng, 600, UNIFORM_PROPORTIONS)[0]
    batch[0] = 1e4
    assert not fit_and_test_drift(X, y, batch, has_reference).drifted


@pytest.mark.parametrize("make_model", MODEL_FACTORIES.values(), ids=MODEL_FACTORIES)
def test_weighted_data_with_zero_weight_class(rng, make_model):
    X, y = draw_data(rng, 1500)
    weights = rng.uniform(0.5, 2, 1500) * (y != 1)
    model = make_model().fit(X, y, weights)
    for profile in None, build_profile_from_data(get_fitted_model(model).fit, as_labeled_data(X, y, weights)):
        result = drift(attach_profile(model, profile), draw_data(rng, 600, [0.8, 0, 0.2])[0])
        assert not result.drifted
        assert_allclose(result.class_mix, [0.8, 0, 0.2], atol=0.06)
        assert drift(model, draw_data(rng, 600, UNIFORM_PROPORTIONS)[0]).drifted


def test_categorical_drift_reports_the_input_column(rng):
    def make_table(n, proportions):
        X, y = draw_data(rng, n)
        return pd.DataFrame({"a": X[:, 0], "site": rng.choice(list("uvw"), n, p=proportions)}), y

    preprocessor = Preprocessor((ColumnEncoding("a"), ColumnEncoding("site", tuple("uvw"))), selected=(2, 0, 1))
    frame, y = make_table(900, UNIFORM_PROPORTIONS)
    fit = get_fitted_model(LinearDiscriminant().fit(preprocessor.transform_table(frame), y)).fit
    model = set_fitted_model(LinearDiscriminant(), fit, preprocessor)
    assert not drift(model, make_table(500, UNIFORM_PROPORTIONS)[0], (frame, y)).drifted
    assert drift(model, make_table(500, NEW_PROPORTIONS)[0], (frame, y)).columns == ["site"]


@parametrize_reference
def test_merged_chunk_summaries_match_the_full_batch(rng, has_reference):
    (X, y), batch = draw_data(rng, 600), draw_data(rng, 20_000, NEW_PROPORTIONS)[0]
    model = LinearDiscriminant().fit(X, y)
    profile = build_profile_from_data(get_fitted_model(model).fit, as_labeled_data(X, y)) if has_reference else None
    a, b, c = (summarize_batch(model, profile, read_features(model, x)) for x in np.split(batch, [1, 90]))
    merged = evaluate_batch(model, profile, a + (b + c))
    expected = drift(attach_profile(model, profile), sparse.csr_array(batch))
    assert merged.rows == 20_000
    assert merged.p_value == pytest.approx(expected.p_value)
    assert_allclose(merged.class_mix, expected.class_mix)


def test_stored_profile_matches_reference_for_any_priors_and_costs(rng):
    (X, y), batch = draw_data(rng, 600), draw_data(rng, 300, NEW_PROPORTIONS)[0]
    model = LinearDiscriminant().fit(X, y)
    expected = drift(model, batch, (X, y)).to_dict()
    attach_profile(model, build_profile_from_data(get_fitted_model(model).fit, as_labeled_data(X, y)))
    assert drift(model.with_decision([0, 0.1, 0.9], {1: 7}), batch).to_dict() == expected


def test_profile_is_small_and_contains_no_training_values(rng):
    X, y = draw_data(rng, 60_000)
    X[:, 5] = X[:, 5].round()
    profile = build_profile_from_data(get_fitted_model(QuadraticDiscriminant().fit(X, y)).fit, as_labeled_data(X, y))
    arrays = [getattr(profile, field.name) for field in fields(profile)]
    assert all(array.dtype == np.float64 for array in arrays)
    assert sum(array.size for array in arrays) < 3000
    values = standardize_columns(X, profile.center, profile.scales)
    assert not np.isin(profile.column_edges, values).any()


def test_result_reports_skipped_checks(rng):
    X, y = draw_data(rng, 600)
    frame = pd.DataFrame(X, columns=list("abcdef"))
    model = LinearDiscriminant().fit(frame, np.array(["p", "q", "r"])[y])
    result = drift(model, frame.assign(e=frame.e + 1))
    skipped = [check.name for check in result.checks if check.p_value is None]
    assert skipped == ["scores", "distances", "column_histograms"]
    assert "worst first: 'e'." in result.text
    assert "could not run" in result.text
    assert "reference=(X, y)" in result.text
    saved = json.loads(json.dumps(result.to_dict(), allow_nan=False))
    assert (saved["drifted"], saved["columns"], saved["classes"]) == (True, ["e"], ["p", "q", "r"])


def test_score_checks_are_skipped_with_few_labeled_rows(rng):
    X, y = draw_data(rng, 7)
    result = drift(LinearDiscriminant().fit(X[:, :1], y), X[:, :1], (X[:, :1], y))
    assert not result.drifted
    assert "too few labelled rows" in result.text


def test_invalid_arguments_raise_input_error(rng):
    X, y = draw_data(rng, 90)
    model = LinearDiscriminant().fit(X, y)
    X_with_nan = np.where(np.arange(90)[:, None] == 7, np.nan, X)
    for arguments, message in [
        ((model, X_with_nan), "NaN .* at row 7"),
        ((model, X, (X_with_nan, y)), "NaN .* at row 7"),
        ((model, X[:0]), "0 sample"),
        ((model, X[:, :5]), "5 features"),
        ((model, X, X), "a pair"),
        ((model, X, (X, y + 1)), "Unknown class 3"),
        ((model, X, (X, y % 2)), "no rows of the class 2"),
        (("model", X), "discrim model"),
    ]:
        with pytest.raises(InputError, match=message):
            drift(*arguments)


def attach_profile(model, profile):
    return set_fitted_model(model, get_fitted_model(model).fit, drift_profile=profile)
