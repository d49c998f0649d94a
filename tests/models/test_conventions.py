"""Weights, priors, costs and ties, and the invariances of a rule."""

import numpy as np
import pandas as pd
import pytest
from gaussian_rules import (
    assert_close,
    assert_same_rule,
    classical_rules,
    compute_textbook_covariances,
    compute_textbook_distances,
    draw_blobs,
    every_rule,
)
from scipy.special import log_softmax

from discrim import LinearDiscriminant, QuadraticDiscriminant

every_column_count = pytest.mark.parametrize("p", [1, 5, 28, 120])


@every_rule
@every_column_count
def test_rule_is_invariant_to_units_and_origins(make, p):
    (X, y), rng = draw_blobs(p, p), np.random.default_rng(p)
    transformed = (X + rng.normal(0, 1e3, p)) * 10.0 ** rng.uniform(-250, 250, p) * rng.choice([-1, 1], p)
    model, other_model = make().fit(X[9:], y[9:]), make().fit(transformed[9:], y[9:])
    assert_close(other_model.predict_log_proba(transformed), model.predict_log_proba(X), 1e-7)
    assert_close(other_model.typicality(transformed), model.typicality(X), 1e-7)


@every_rule
@every_column_count
def test_rule_is_invariant_to_row_order_and_label_names(make, p):
    X, y = draw_blobs(p, p)
    order, names = np.random.default_rng(p).permutation(len(y)), np.array(["z", "a", "m"])
    model, other_model = make().fit(X, y), make().fit(X[order], names[y][order])
    assert other_model.classes_.tolist() == ["a", "m", "z"]
    assert_close(other_model.predict_log_proba(X)[:, [2, 0, 1]], model.predict_log_proba(X))
    assert other_model.predict(X).tolist() == names[model.predict(X)].tolist()


@every_rule
@every_column_count
def test_integer_weights_equal_repeated_rows(make, p):
    X, y = draw_blobs(p, p)
    weights = np.random.default_rng(p).integers(0, 4, len(y))
    model, repeated = make().fit(X, y, weights), make().fit(X.repeat(weights, axis=0), y.repeat(weights))
    assert_same_rule(model, repeated, X, 1e-8)
    assert_close(model.shrinkage_, repeated.shrinkage_)
    assert_close(model.typicality(X), repeated.typicality(X), 0.05)


@every_rule
@pytest.mark.parametrize("p", [5, 120])
@pytest.mark.parametrize("scale", [1e-300, 1e-9, 7.3, 1e9, 1e30, 1e300])
def test_rule_is_invariant_to_the_scale_of_relative_weights(make, p, scale):
    X, y = draw_blobs(p=p)
    weights = np.random.default_rng(0).uniform(0.2, 2, len(y))
    model, scaled = make().fit(X, y, weights), make().fit(X, y, weights * scale)
    assert_same_rule(scaled, model, X)
    assert_close(scaled.typicality(X), model.typicality(X))
    assert_close(scaled.moments_.counts.sum(), weights.sum() ** 2 / (weights @ weights))


@every_rule
def test_equal_fractional_weights_match_an_unweighted_fit(make):
    X, y = draw_blobs()
    assert_same_rule(make().fit(X, y, np.full(len(y), 1 / len(y))), make().fit(X, y), X)


@every_rule
@pytest.mark.parametrize("p", [4, 120])
@pytest.mark.parametrize("costs", [None, [[0, 1, 3], [0.1, 0, 0.1], [2, 1, 0]]])
@pytest.mark.parametrize("empty_class", [0, 1])
def test_zero_weight_class_is_kept_with_probability_zero(make, p, costs, empty_class):
    X, y = draw_blobs(p=p)
    row_mask, class_mask = y != empty_class, np.arange(3) != empty_class
    model, subset_model = make(priors="equal", costs=costs), make(priors="equal").fit(X[row_mask], y[row_mask])
    model.fit(X, y, row_mask)
    assert model.classes_.tolist() == [0, 1, 2]
    assert empty_class not in model.predict(X)
    for method in "predict_proba", "typicality":
        assert not getattr(model, method)(X)[:, empty_class].any()
        assert_close(getattr(model, method)(X)[:, class_mask], getattr(subset_model, method)(X))


@every_rule
@pytest.mark.parametrize(
    "priors", [(0.2, 0.3, 0.5), [2, 3, 5], {2: 0.5, 0: 0.2, 1: 0.3}, pd.Series({2: 5, 1: 3, 0: 2})]
)
def test_priors_reweight_the_posteriors(make, priors):
    X, y = draw_blobs()
    baseline, model = make().fit(X, y), make(priors=priors).fit(X, y)
    assert_close(baseline.priors_, np.bincount(y) / len(y))
    assert_close(model.priors_, [0.2, 0.3, 0.5])
    shifted = baseline.predict_log_proba(X) + np.log(model.priors_ / baseline.priors_)
    assert_close(model.predict_log_proba(X), log_softmax(shifted, axis=1))


@every_rule
@pytest.mark.parametrize(
    ("costs", "matrix"),
    [
        ({1: 6}, [[0, 1, 1], [6, 0, 6], [1, 1, 0]]),
        (pd.Series({0: 1, 1: 6}), [[0, 1, 1], [6, 0, 6], [1, 1, 0]]),
        (pd.DataFrame({1: {1: 0, 0: 1}, 0: {1: 5, 0: 0}}), [[0, 1], [5, 0]]),
        ({0: 0}, [[0, 0, 0], [1, 0, 1], [1, 1, 0]]),
        ([[0, 1, 9], [2, 0, 1], [5, 1, 0]],) * 2,
        ([[1, 4, 4], [2, 0, 2], [9, 9, 3]],) * 2,
        ({1: 5}, [[0, 1], [5, 0]]),
        ([[1, 3], [9, 2]],) * 2,
    ],
)
def test_predictions_minimize_expected_cost(make, costs, matrix):
    X, y = draw_blobs(sizes=(150, 100, 80)[: len(matrix)])
    baseline, model = make().fit(X, y), make(costs=costs).fit(X, y)
    assert_same_rule(model, baseline, X)
    assert model.predict(X).tolist() == (baseline.predict_proba(X) @ matrix).argmin(axis=1).tolist()
    assert (model.predict(X) != baseline.predict(X)).any()


@every_rule
def test_with_decision_equals_a_refit_and_keeps_omitted_parameters(make):
    X, y = draw_blobs()
    model, refit = make(costs={0: 5}).fit(X, y), make(priors="equal", costs={0: 5}).fit(X, y)
    changed = model.with_decision(priors="equal")
    assert changed.get_params() == refit.get_params()
    assert_same_rule(changed, refit, X)
    assert changed.predict(X).tolist() == refit.predict(X).tolist()
    assert_close(changed.with_decision(costs={1: 2}).priors_, refit.priors_)
    assert_same_rule(model, make().fit(X, y), X)


@classical_rules
@pytest.mark.parametrize("costs", [None, [[0, 2, 1], [2, 0, 1], [5, 5, 0]]])
@pytest.mark.parametrize(("unit", "origin"), [(1, 0), (0.1, 0.3), (1e-7, 1e-4), (1, 1.7e9)])
def test_tie_resolves_to_the_first_class(make, costs, unit, origin):
    X = np.array([[4], [5], [6], [0], [1], [2], [40], [41], [42]]) * unit + origin
    model = make(costs=costs).fit(X, list("aaabbbccc"))
    points = np.array([[3], [2.9], [3.1]]) * unit + origin
    assert model.ties(points).tolist() == [True, False, False]
    assert model.predict(points).tolist() == list("aba")


def test_costs_move_the_tie():
    model = LinearDiscriminant.from_parameters([[0], [1]], [[1]]).with_decision(costs={0: np.e})
    assert model.ties([[0.5], [1.5]]).tolist() == [False, True]


@pytest.mark.parametrize(("make", "pooling"), [(LinearDiscriminant, 1), (QuadraticDiscriminant, 0)])
def test_distances_and_scores_match_textbook_formulas(make, pooling):
    X, y = draw_blobs()
    model, covariances = make().fit(X, y), compute_textbook_covariances(X, y, pooling)
    distances = compute_textbook_distances(X, y, X, covariances)
    assert_close(model.mahalanobis(X), distances)
    if pooling:
        offset = np.vecdot(X, np.linalg.solve(covariances[0], X.T).T)[:, None]
    else:
        offset = -np.linalg.slogdet(covariances)[1]
    assert_close(model.discriminant_scores(X), np.log(model.priors_) + (offset - distances) / 2)


@pytest.mark.parametrize("sizes", [(40, 25), (40, 25, 30)])
@pytest.mark.parametrize("rank", [None, 1])
@pytest.mark.parametrize("distance", [0, 1e4])
def test_coefficients_give_the_decision_function(sizes, rank, distance):
    X, y = draw_blobs(sizes=sizes)
    X[y == 0] += distance
    model = LinearDiscriminant(n_components=rank, reduced_rank=True).fit(X, y)
    values, log_proba = X @ model.coef_.T + model.intercept_, model.predict_log_proba(X)
    if len(sizes) == 2:
        assert_close(model.decision_function(X), values[:, 0], 1e-7)
        assert_close(values, np.diff(log_proba), 1e-7)
    else:
        # With a distant class, a row's scores are relative to its best class.
        shift = model.decision_function(X) - values
        assert np.abs(shift - (shift[:, :1] if distance else 0)).max() < 1e-6
        assert_close(log_softmax(values, axis=1), log_proba, 1e-6)


@every_rule
@pytest.mark.parametrize("p", [3, 100])
def test_the_boundary_is_the_log_odds(make, p):
    X, y = draw_blobs(p=p)
    model = make(priors=(1, 2, 7)).fit(X + 5, y)
    boundary, log_proba = model.boundary(2, 0), model.predict_log_proba(X)
    log_odds = np.vecdot(X @ boundary.quadratic, X) + X @ boundary.linear + boundary.constant
    assert_close(log_odds, log_proba[:, 2] - log_proba[:, 0])


def test_the_equation_names_its_columns():
    model = QuadraticDiscriminant().fit(pd.DataFrame({"age": [-1, 0, 1, 0, 2, 4]}), list("aaabbb"))
    equation = "log odds of 'a' over 'b' = -0.375 age^2 - 0.5 age + 1.19315"
    assert str(model.boundary("a", "b")) == equation


def test_reduced_rank_uses_only_the_leading_axes():
    X, y = draw_blobs(p=6, sizes=(30, 40, 20, 25))
    model = LinearDiscriminant(n_components=2, reduced_rank=True).fit(X, y)
    scores = model.transform(X)
    on_scores = LinearDiscriminant().fit(scores, y)
    assert_close(model.predict_log_proba(X), on_scores.predict_log_proba(scores))
    assert_close(model.gaussian_error(), on_scores.gaussian_error(), 1e-4)
    full = LinearDiscriminant(n_components=2).fit(X, y)
    assert_same_rule(full, LinearDiscriminant().fit(X, y), X)


def test_known_parameters_are_sorted_with_their_labels():
    means, covariances = [[5], [0], [2]], [[[1]], [[4]], [[9]]]
    model = QuadraticDiscriminant.from_parameters(means, covariances, list("cab"), (5, 2, 3))
    assert model.classes_.tolist() == list("abc")
    assert_close(model.means_, [[0], [2], [5]])
    assert_close(model.covariance_.ravel(), [4, 9, 1])
    assert_close(model.priors_, [0.2, 0.3, 0.5])


@every_rule
@pytest.mark.parametrize(
    ("p", "sizes", "decision"),
    [
        (3, (40, 30), {"priors": (0.8, 0.2), "costs": {1: 9}}),
        (1, (40, 30, 30, 20), {}),
        (4, (40, 30, 30), {"priors": (6, 0, 4)}),
        (4, (40, 30, 30), {"costs": [[0, 1, 9], [2, 0, 1], [5, 1, 0]]}),
    ],
)
def test_gaussian_error_agrees_with_simulation(make, p, sizes, decision):
    model, rng = make(**decision).fit(*draw_blobs(p=p, sizes=sizes)), np.random.default_rng(0)
    covariances = np.broadcast_to(model.covariance_, (len(sizes), p, p))
    error_rates = [
        np.mean(model.predict(rng.multivariate_normal(mean, covariances[class_index], 50_000)) != class_index)
        for class_index, mean in enumerate(model.means_)
    ]
    assert model.gaussian_error() == pytest.approx(model.priors_ @ error_rates, abs=0.005)


@every_rule
def test_class_with_tiny_weight_keeps_its_covariance(make):
    X, y = draw_blobs()
    small_weight_model, tiny_weight_model = (
        make("equal").fit(X, y, np.where(y, 1, weight)) for weight in (1e-20, 1e-200)
    )
    assert_same_rule(tiny_weight_model, small_weight_model, X)
