"""Fisher's two-class analysis, on samples and on populations."""

import numpy as np
import pytest
from gaussian_rules import assert_close, compute_textbook_covariances, draw_blobs
from pytest import approx
from scipy import sparse

from discrim import InputError, LinearDiscriminant, fisher, fisher_criterion, fisher_direction

POINTS = np.array([(2, 2), (3, 2), (3, 3), (4, 3), (4, 4), (5, 5)])
CORRELATED_CLASSES = np.vstack([POINTS, POINTS + np.array([2, 4])]), np.repeat([0, 1], 6)
MEANS, COVARIANCE = [(0, 0), (2, 1)], [[2, 1], [1, 1]]


def approximate_to_six_decimals(value):
    return approx(value, abs=5e-7)


def compute_angle_degrees(direction):
    return np.degrees(np.arctan2(direction[1], direction[0]))


def test_fisher_projection_of_correlated_classes():
    result = fisher(*CORRELATED_CLASSES)
    assert result.direction == approximate_to_six_decimals([-0.568182, 0.75])
    assert compute_angle_degrees(result.direction) == approx(127.1467, abs=5e-5)
    assert result.projected_means == approximate_to_six_decimals([0.386364, 2.25])
    assert result.threshold == approximate_to_six_decimals(1.318182)
    assert result.criterion == approximate_to_six_decimals(1.863636)
    assert result.margin == approximate_to_six_decimals(0.340909)
    assert result.rotation_degrees == approx(63.7117, abs=5e-5)
    assert result.errors == 0


def test_naive_projection_of_correlated_classes():
    naive = fisher(*CORRELATED_CLASSES).naive
    assert naive.direction == approximate_to_six_decimals([2, 4])
    assert compute_angle_degrees(naive.direction) == approx(63.4349, abs=5e-5)
    assert naive.projected_means == approximate_to_six_decimals([19.666667, 39.666667])
    assert naive.threshold == approximate_to_six_decimals(29.666667)
    assert naive.criterion == approximate_to_six_decimals(0.911854)
    assert naive.errors == 1
    assert naive.margin == approx(naive.threshold - naive.direction @ (5, 5))


def test_within_class_scatter_of_correlated_classes():
    within = LinearDiscriminant().fit(*CORRELATED_CLASSES).moments_.within
    assert_close(within, [[11, 11], [11, 41 / 3]])
    assert within[0, 1] / np.sqrt(within.diagonal().prod()) == approximate_to_six_decimals(0.897150)


def test_isotropic_classes_have_zero_rotation():
    cross = np.array([(1, 0), (-1, 0), (0, 1), (0, -1)])
    X = np.vstack([cross, cross + np.array([3, 1])])
    assert fisher(X, np.repeat([0, 1], 4)).rotation_degrees == approx(0, abs=1e-10)


@pytest.mark.parametrize("priors", [None, "equal", (0.95, 0.05)])
def test_direction_coefficients_and_first_axis_are_parallel(priors):
    X, y = draw_blobs(sizes=(40, 25))
    direction, model = fisher(X, y).direction, LinearDiscriminant(priors=priors).fit(X, y)
    for other in model.coef_[0], model.scalings_[:, 0]:
        assert_close(other / np.linalg.norm(other), direction / np.linalg.norm(direction))


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_fisher_matches_closed_form(container):
    X, y = draw_blobs(sizes=(40, 25))
    mean_difference = X[y == 1].mean(axis=0) - X[y == 0].mean(axis=0)
    direction = np.linalg.solve(compute_textbook_covariances(X, y, 1)[0] * (len(X) - 2), mean_difference)
    result = fisher(container(X), y)
    assert_close(result.direction, direction)
    assert result.criterion == approx(mean_difference @ direction)
    assert result.errors == np.sum((X @ direction > result.threshold) != y)


@pytest.mark.parametrize(("unit", "origin"), [(1e-200, 0), (1e200, 0), (1, 1e9)])
def test_criterion_and_errors_are_invariant_to_scale_and_offset(unit, origin):
    X, y = draw_blobs(sizes=(40, 25))
    original, transformed = fisher(X, y), fisher(X * unit + origin, y)
    for first, second in (original, transformed), (original.naive, transformed.naive):
        assert second.criterion == approx(first.criterion, rel=1e-5)
        assert second.errors == first.errors


def test_perfect_separator_gives_zero_errors_and_a_finding():
    X, y = draw_blobs(sizes=(40, 25))
    result = fisher(np.c_[X, y], y)
    assert result.errors == 0
    assert [finding.code for finding in result.findings] == ["perfect_separator"]


def test_criterion_weighted_by_priors():
    covariances, priors = [COVARIANCE, COVARIANCE], (0.4, 0.6)
    assert_close(fisher_direction(MEANS, covariances, priors), [1, 0])
    assert fisher_criterion((1, 0), MEANS, covariances, priors) == approx(0.48)
    assert fisher_criterion((1, 1), MEANS, covariances, priors) == approx(0.432)
    assert fisher_criterion((1, 0), MEANS, covariances, (0.5, 0.5)) == approx(0.5)
    assert fisher_criterion((7, 0), MEANS, COVARIANCE) == approx(2)


def test_two_covariances_are_averaged():
    means, covariances = [(0, 0), (3, 1)], [np.diag([1, 4]), np.diag([4, 1])]
    assert_close(fisher_direction(means, covariances), [1.2, 0.4])
    assert fisher_criterion((1.2, 0.4), means, covariances, (0.5, 0.5)) == approx(1)
    assert_close(fisher_direction(means, covariances, (0.25, 0.75)), [3 / 3.25, 1 / 1.75])


def test_equal_means_have_no_direction():
    assert fisher_criterion((1, 2), [(1, 1), (1, 1)], COVARIANCE) == 0
    with pytest.raises(InputError, match="coincide"):
        fisher_direction([(1, 1), (1, 1)], COVARIANCE)
    with pytest.raises(InputError, match="coincide"):
        fisher(np.vstack([POINTS, POINTS[::-1]]) / 10, CORRELATED_CLASSES[1])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fisher(*draw_blobs()), "two classes"),
        (lambda: fisher(POINTS, np.zeros(6)), "one class"),
        (lambda: fisher_direction([(0, 0), (1, 1), (2, 0)], COVARIANCE), "two means"),
        (lambda: fisher_direction(MEANS, [[1, 1], [1, 1]]), "positive definite"),
        (lambda: fisher_direction(MEANS, [[2, 1], [0, 2]]), "symmetric"),
        (lambda: fisher_direction(MEANS, [np.eye(2) * 3, -np.eye(2)]), "negative"),
        (lambda: fisher_direction(MEANS, np.eye(3)), "2 x 2"),
        (lambda: fisher_direction(MEANS, COVARIANCE, (-1, 2)), "priors.*negative"),
        (lambda: fisher_criterion((0, 0), MEANS, COVARIANCE), "zero"),
        (lambda: fisher_criterion((1, np.nan), MEANS, COVARIANCE), "NaN"),
    ],
)
def test_invalid_input_raises_input_error(call, message):
    with pytest.raises(InputError, match=message):
        call()


def test_integer_weights_repeat_rows_and_fractional_weights_are_scale_invariant():
    X, y = draw_blobs(3, sizes=(60, 50))
    weights = np.arange(len(y)) % 4
    for first, second in [
        (fisher(X, y, weights), fisher(X.repeat(weights, axis=0), y.repeat(weights))),
        (fisher(X, y, weights / 7), fisher(X, y, weights / 7000)),
    ]:
        assert first.errors == second.errors > 0
        for name in "direction", "criterion", "threshold", "margin":
            assert_close(getattr(first, name), getattr(second, name))
