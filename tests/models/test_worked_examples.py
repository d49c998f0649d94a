"""Textbook cases with known answers."""

import numpy as np
import pytest
from gaussian_rules import assert_close, assert_same_rule, draw_blobs, get_finding_texts
from pytest import approx

from discrim import AssumptionWarning, ClassMoments, LinearDiscriminant, QuadraticDiscriminant, fisher_criterion

INNER_CLUSTER = [(0, 0), (1, 1), (1, -1), (-1, 1), (-1, -1), (2, 0), (-2, 0), (0, 2), (0, -2)]
RING = [(6, 0), (-6, 0), (0, 6), (0, -6), (5, 5), (5, -5), (-5, 5), (-5, -5), (7, 1)]
build_linear_model = LinearDiscriminant.from_parameters


def test_ring_around_a_cluster_is_not_linearly_separable():
    X, y = np.array(INNER_CLUSTER + RING), np.repeat([0, 1], 9)
    moments = ClassMoments.from_data(X, y)
    assert_close(moments.means, [(0, 0), (7 / 9, 1 / 9)])
    traces = np.linalg.trace(moments.scatters)
    assert_close(traces, [24, 3496 / 9])
    assert traces[1] / traces[0] == approx(16.1852, abs=5e-5)
    with pytest.warns(AssumptionWarning, match="cannot be told apart"):
        linear = LinearDiscriminant().fit(X, y)
    assert "coincident_means" in get_finding_texts(linear)
    assert np.sum(linear.predict(X) != y) == 7
    assert np.sum(QuadraticDiscriminant().fit(X, y).predict(X) != y) == 0


def test_one_model_under_three_sets_of_priors():
    means, covariance = [(2, 1), (0, 0)], [[4, 1], [1, 2]]
    model = build_linear_model(means, covariance)
    assert_close(model.boundary(0, 1).linear, [3 / 7, 2 / 7])
    assert model.boundary(0, 1).constant == approx(-4 / 7)
    assert fisher_criterion((3 / 7, 2 / 7), means, covariance) == approx(8 / 7)
    assert model.predict([(2, 0), (1, 0), (0, 0)]).tolist() == [0, 1, 1]

    unequal_priors_model = model.with_decision(priors=(0.8, 0.2))
    assert_close(unequal_priors_model.boundary(0, 1).linear, [3 / 7, 2 / 7])
    assert -unequal_priors_model.boundary(0, 1).constant == approx(-0.814866, abs=5e-7)
    assert unequal_priors_model.predict([(0, 0)]).tolist() == [0]

    log_odds = -build_linear_model(means, covariance, priors=(0.6, 0.4)).decision_function([(1.5, 1)])
    assert log_odds == approx([0.762608], abs=5e-7)


def test_prediction_is_not_the_nearest_euclidean_mean():
    means, covariance = [(2, 3), (0, 0)], np.diag([1, 9])
    model = build_linear_model(means, covariance)
    assert_close(model.boundary(0, 1).linear, [2, 1 / 3])
    assert model.boundary(0, 1).constant == approx(-7.5 / 3)
    assert fisher_criterion((2, 1 / 3), means, covariance) == approx(5)
    assert model.predict([(0, 6)]).tolist() == [1]


def test_scores_of_three_classes():
    model = build_linear_model([[-1], [1], [3]], [[4]], priors=(0.2, 0.5, 0.3))
    assert_close(model.discriminant_scores([[1.2]]), [[-2.034438, -0.518147, -1.428973]], 5e-7)
    assert model.predict([[1.2]]).tolist() == [1]


@pytest.mark.filterwarnings("ignore::discrim.AssumptionWarning")
def test_pooling_from_a_sample():
    c, sqrt_three = np.sqrt(2 / 3), np.sqrt(3)
    X = [(1, c), (-1, c), (0, -2 * c), (2 + sqrt_three, 1 + c), (2 - sqrt_three, 1 + c), (2, 1 - 2 * c)]
    y = list("AAABBB")
    assert_close(QuadraticDiscriminant().fit(X, y).covariance_, [np.diag([1, 2]), np.diag([3, 2])])
    model = LinearDiscriminant().fit(X, y)
    assert_close(model.covariance_, np.diag([2, 2]))
    assert_close(model.decision_function([(1.2, 0.8)]), [0.35])


def test_the_error_of_two_gaussians():
    model = build_linear_model([(0, 0), (2, 1)], [[2, 1], [1, 1]])
    assert_close(model.mahalanobis([(0, 0)]), [[0, 2]])
    assert model.gaussian_error() == approx(0.239750, abs=5e-7)
    assert build_linear_model([[0], [13.5**0.5]], [[1]]).gaussian_error() == approx(0.033096, abs=5e-7)


def test_a_point_on_the_boundary_is_a_tie():
    means = [(6, 3), (2, 9)]
    model = build_linear_model(means, [[3, -2], [-2, 4]])
    assert str(model.boundary(0, 1)) == "log odds of 0 over 1 = 0.5 x1 - 1.25 x2 + 5.5"
    assert_close(-model.decision_function(means), [4.75, -4.75])
    assert_close(model.predict_proba([(4, 6)]), [[0.5, 0.5]])
    points = [(4, 6), (-1, 4), (4, 6.001)]
    assert model.ties(points).tolist() == [True, True, False]
    assert model.predict(points).tolist() == [0, 0, 1]


@pytest.mark.parametrize(("p", "k"), [(5, 3), (2, 6)])
def test_canonical_axes_solve_their_eigenproblem(p, k):
    X, y = draw_blobs(p=p, sizes=range(20, 20 + 5 * k, 5))
    model = LinearDiscriminant().fit(X, y)
    means = np.array([X[y == label].mean(axis=0) for label in range(k)])[y]
    W, B = (X - means).T @ (X - means), np.cov(means.T, bias=True) * len(X)
    axes = model.scalings_
    assert axes.shape == (p, min(p, k - 1))
    assert_close(B @ axes, W @ axes * model.eigenvalues_)
    assert_close(axes.T @ W @ axes / (len(X) - k), np.eye(axes.shape[1]))
    assert_close(model.transform(X), (X - X.mean(axis=0)) @ axes)
    assert (model.transform(means[y == k - 1]) > 0).all()


def test_equal_covariances_make_the_quadratic_rule_linear():
    means, covariance = [(6, 3), (2, 9), (0, 0)], [[3, -2], [-2, 4]]
    quadratic = QuadraticDiscriminant.from_parameters(means, [covariance] * 3)
    assert not quadratic.boundary(0, 1).quadratic.any()
    assert_same_rule(quadratic, build_linear_model(means, covariance), draw_blobs(p=2)[0])
