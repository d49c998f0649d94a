"""Bootstrap stability of linear discriminant directions."""

import numpy as np
import pytest
from reference_data import load_expected, load_reference_data
from validation.refits import EDGE_CASES, make_blobs, make_edge_case, make_weights

from discrim import LinearDiscriminant, stability


def run_bootstrap(X, y, n_resamples=100, **arguments):
    return stability(LinearDiscriminant(), X, y, n_resamples, random_state=0, **arguments)


def test_coefficients_match_r():
    result, expected_coef = (
        run_bootstrap(*load_reference_data("iris")),
        np.array(load_expected("iris")["canonical"]["std_coef"]),
    )
    np.testing.assert_allclose(result.coef * np.sign(result.coef[0] * expected_coef[0]), expected_coef)
    assert result.angles_degrees.shape == (100, 2)
    assert (result.coef_interval[..., 0] < result.coef).all()
    assert (result.coef < result.coef_interval[..., 1]).all()


def test_stability_matches_reference_bootstrap():
    (X, y), rng = make_blobs(n=150, k=2), np.random.default_rng(1)

    def fit_direction(X):
        X_by_class = X[y == 0], X[y == 1]
        covariance = sum(np.cov(X_class.T) * (len(X_class) - 1) for X_class in X_by_class) / 148
        axis = np.linalg.solve(covariance, X_by_class[1].mean(axis=0) - X_by_class[0].mean(axis=0))
        return axis / np.sqrt(axis @ covariance @ axis), covariance

    (axis, covariance), angles, coefs = fit_direction(X), [], []
    for _ in range(600):
        X_resampled = X.copy()
        for class_mask in (y == 0, y == 1):
            X_resampled[class_mask] = rng.choice(X[class_mask], class_mask.sum())
        resampled_axis, resampled_covariance = fit_direction(X_resampled)
        angles.append(
            np.arccos(axis @ covariance @ resampled_axis / (resampled_axis @ covariance @ resampled_axis) ** 0.5)
        )
        coefs.append(resampled_axis * resampled_covariance.diagonal() ** 0.5)
    result = run_bootstrap(X, y, 600)
    assert result.angles_degrees.mean() == pytest.approx(np.degrees(angles).mean(), rel=0.1)
    np.testing.assert_allclose(result.overall_degrees, result.angles_degrees, atol=1e-4)
    expected_interval = np.quantile(coefs, [0.025, 0.975], axis=0).T
    np.testing.assert_allclose(
        result.coef_interval, expected_interval, atol=0.15 * np.ptp(expected_interval, axis=1).max()
    )


@pytest.mark.parametrize("p", [3, 60])
def test_stability_is_invariant_to_feature_scale_and_offset(p):
    X, y = make_blobs(p=p)
    first, second = run_bootstrap(X, y, 20), run_bootstrap((X + 50) * np.geomspace(1e-8, 1e8, p), y, 20)
    np.testing.assert_allclose(first.angles_degrees, second.angles_degrees, atol=1e-5)
    np.testing.assert_allclose(first.coef_interval, second.coef_interval, atol=1e-7)


def test_near_duplicate_column_widens_intervals_but_preserves_angles():
    X, y = make_blobs(n=200, k=2)
    noise = np.random.default_rng(1).standard_normal(200)
    independent, collinear = run_bootstrap(np.c_[X, noise], y), run_bootstrap(np.c_[X, X[:, 0] + noise / 1e3], y)
    assert np.ptp(collinear.coef_interval[0]) > 100 * np.ptp(independent.coef_interval[0])
    np.testing.assert_allclose(collinear.angles_degrees, independent.angles_degrees, atol=1e-3)


def test_angles_are_large_on_noise_and_small_on_strong_signal():
    noise_result, signal_result = (
        run_bootstrap(*make_blobs(n=300, p=6, k=2, separation=separation)) for separation in (0, 3)
    )
    assert np.median(noise_result.angles_degrees) > 25 > 12 > np.median(signal_result.angles_degrees)


@pytest.mark.parametrize("name", EDGE_CASES)
def test_edge_cases_give_finite_results(name):
    result = run_bootstrap(*make_edge_case(name), 10)
    assert ((result.angles_degrees >= 0) & (result.angles_degrees <= 90)).all()
    assert np.isfinite(result.coef_interval).all()


def test_only_frequency_weights_count_as_independent_rows():
    X, y = make_blobs(n=60, k=2)
    row_indices = np.arange(60).repeat(9)
    baseline_angle = run_bootstrap(X, y).angles_degrees.mean()
    grouped_angle = run_bootstrap(X[row_indices], y[row_indices], groups=row_indices).angles_degrees.mean()
    frequency_angle = run_bootstrap(X, y, sample_weight=np.full(60, 9), weight_type="frequency").angles_degrees.mean()
    relative_angle = run_bootstrap(X, y, sample_weight=np.full(60, 9.5)).angles_degrees.mean()
    assert [grouped_angle, relative_angle, 3 * frequency_angle] == pytest.approx([baseline_angle] * 3, rel=0.25)


def test_resampling_retains_rare_class_in_mixed_class_groups():
    X, _ = make_blobs()
    y = np.isin(np.arange(36), [0, 1]).astype(int)
    result = run_bootstrap(X, y, groups=np.arange(36) // 4, sample_weight=make_weights("relative", y))
    assert np.isfinite(result.angles_degrees).all()


def test_tuned_shrinkage_is_fixed_across_resamples():
    X, y = make_blobs(p=10)
    tuned = LinearDiscriminant(shrinkage="cv", n_components=1)
    fixed = LinearDiscriminant(shrinkage=tuned.fit(X, y).shrinkage_, n_components=1)
    first, second = (stability(model, X, y, 10, 0).angles_degrees for model in (tuned, fixed))
    assert first.shape == (10, 1)
    np.testing.assert_allclose(first, second)
