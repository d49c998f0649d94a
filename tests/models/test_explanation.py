"""`explain`, against plain formulas, brute-force Shapley values and numerical path integrals."""

from functools import partial
from itertools import permutations

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import discrim
from discrim import InputError, LinearDiscriminant, QuadraticDiscriminant
from discrim.results import Explanation

pytestmark = pytest.mark.filterwarnings("ignore::discrim.core.runtime.errors.AssumptionWarning")

create_mixture = partial(discrim.MixtureDiscriminant, n_subclasses=2, random_state=0)
create_kernel = partial(discrim.KernelDiscriminant, gamma=0.3, shrinkage=0.05)
MODELS = {
    "linear": LinearDiscriminant,
    "calibrated": partial(LinearDiscriminant, shrinkage=0.3, calibration=True),
    "quadratic": QuadraticDiscriminant,
    "regularized": partial(discrim.RegularizedDiscriminant, pooling=0.5, shrinkage=0.1),
    "robust": partial(discrim.RobustDiscriminant, covariance="class"),
    "sparse": partial(discrim.SparseDiscriminant, max_features=3),
    "pooled mixture": partial(create_mixture, covariance="pooled"),
    "reduced mixture": partial(create_mixture, covariance="pooled", n_components=2),
    "subclass mixture": partial(create_mixture, covariance="subclass"),
    "rbf kernel": create_kernel,
    "poly kernel": partial(create_kernel, kernel="poly"),
    "linear kernel": partial(discrim.KernelDiscriminant, kernel="linear", shrinkage=0.05),
}


def draw_rows(row_count=180, seed=0):
    rng, y = np.random.default_rng(seed), np.arange(row_count) % 3
    X = rng.normal(size=(row_count, 4)) * (1 + y[:, None] / 3) + rng.normal(size=(row_count, 1))
    X[:, 1] += rng.choice([-2, 2], row_count)
    return X + np.array([[0, 0, 0, 0], [2, 1, 0, 0], [0, 2, 3, 0]])[y], y


def compute_log_odds(model, rows, predicted, runner_up):
    log_proba, indices = model.predict_log_proba(rows), np.arange(rows.shape[0])
    first, second = np.searchsorted(model.classes_, [predicted, runner_up])
    return log_proba[indices, first] - log_proba[indices, second]


def assert_exact_sum(model, rows):
    result = model.explain(rows)
    assert_array_equal(result.predicted, model.predict(rows))
    assert (result.predicted != result.runner_up).all()
    expected = compute_log_odds(model, rows, result.predicted, result.runner_up)
    assert_allclose(result.baseline + result.contributions.sum(axis=1), expected, rtol=1e-12, atol=1e-11)
    return result


def integrate_numerically(model, row, start, predicted, runner_up):
    """Return integrated gradients by central differences of `predict_log_proba`."""
    nodes, weights = np.polynomial.legendre.leggauss(60)
    step, offset = np.nan_to_num(row - start), 1e-5
    points = start + np.outer((nodes + 1) / 2, step)
    evaluate = partial(compute_log_odds, model, predicted=predicted, runner_up=runner_up)
    return [weights @ (evaluate(points + h) - evaluate(points - h)) / (4 * offset) for h in offset * np.diag(step)]


@pytest.mark.parametrize("name", MODELS)
def test_contributions_are_integrated_gradients(name):
    (X, y), (rows, _) = draw_rows(), draw_rows(9, seed=1)
    model = MODELS[name](missing="fill", priors=[0.2, 0.3, 0.5]).fit(X, y)
    if "kernel" not in name:
        rows[5:, 0], rows[7:, 2] = np.nan, np.nan
    result = assert_exact_sum(model, rows)
    means = model.means_ if name == "robust" else np.array([X[y == code].mean(axis=0) for code in range(3)])
    for index, (row, *pair) in enumerate(zip(rows, result.predicted, result.runner_up, strict=True)):
        start = np.where(np.isnan(row), np.nan, means[pair].mean(axis=0))
        assert_allclose(result.contributions[index], integrate_numerically(model, row, start, *pair), atol=1e-6)
        assert_allclose(result.baseline[index], compute_log_odds(model, start[None], *pair)[0], atol=1e-9)


@pytest.mark.parametrize("covariance", ["pooled", "subclass"])
def test_mixture_with_a_nearly_binary_column(covariance):
    """The subclass posteriors jump within a millionth of the path."""
    (X, y), rng = draw_rows(600), np.random.default_rng(1)
    indicators = rng.random(len(X)) < 0.3 + 0.2 * y
    X[:, 1] = indicators + 1e-3 * rng.normal(size=len(X))
    X[:, 0] += 10 * indicators
    model, nodes = create_mixture(covariance=covariance).fit(X, y), (np.arange(50_000) + 0.5) / 50_000
    result, means = model.explain(X[:6]), np.array([X[y == code].mean(axis=0) for code in range(3)])
    for row, contributions, *pair in zip(X[:6], result.contributions, result.predicted, result.runner_up, strict=True):
        start = means[pair].mean(axis=0)
        points, step = start + np.outer(nodes, row - start), 1e-4 * (row - start) * [0, 0, 1, 0]
        changes = compute_log_odds(model, points + step, *pair) - compute_log_odds(model, points - step, *pair)
        assert_allclose(contributions[2], changes.mean() / 2e-4, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("name", MODELS)
def test_units_origins_and_missing_values(name):
    (X, y), (rows, _) = draw_rows(), draw_rows(30, seed=1)
    rows[20:, 1], rows[25:, 3], rows[29] = np.nan, np.nan, np.nan
    scales, offsets = np.array([1e-6, 1, -1e6, 3]), np.array([1e2, 1e9, 0, -1e7])
    expected = assert_exact_sum(MODELS[name](missing="fill").fit(X, y), rows)
    actual = assert_exact_sum(MODELS[name](missing="fill").fit(X * scales + offsets, y), rows * scales + offsets)
    assert_allclose(actual.contributions, expected.contributions, atol=1e-3)
    assert_allclose(actual.baseline, expected.baseline, atol=1e-3)
    assert not actual.contributions[np.isnan(rows)].any()


@pytest.mark.parametrize("name", MODELS)
def test_distant_rows_sparse_input_and_blocks(name):
    (X, y), (rows, _) = draw_rows(), draw_rows(9000, seed=1)
    rows[:3] *= [[1e3], [1e8], [1e20]]
    model = MODELS[name]().fit(X, y)
    result = assert_exact_sum(model, rows)
    assert_allclose(model.explain(sparse.csr_array(rows[-5:])).contributions, result.contributions[-5:], atol=1e-9)


@pytest.mark.parametrize("name", ["quadratic", "subclass mixture"])
def test_scores_whose_squares_overflow(name):
    X, y = draw_rows()
    model = MODELS[name]().fit(X, y)
    assert_array_equal(model.explain(X * 1e100).predicted, model.predict(X * 1e50))


def test_linear_contribution_is_coefficient_times_offset_from_midpoint():
    X, y = draw_rows()
    table, priors = pd.DataFrame(X, columns=list("abcd")), np.array([0.2, 0.3, 0.5])
    result = LinearDiscriminant(priors=priors).fit(table, y).explain(table)
    means = np.array([X[y == code].mean(axis=0) for code in range(3)])
    first, second = means[result.predicted], means[result.runner_up]
    coefficients = np.linalg.solve(np.cov((X - means[y]).T, ddof=3), (first - second).T).T
    assert isinstance(result, Explanation) and result.feature_names.tolist() == list("abcd")
    assert_allclose(result.contributions, coefficients * (X - (first + second) / 2), atol=1e-10)
    assert_allclose(result.baseline, np.log(priors[result.predicted] / priors[result.runner_up]), atol=1e-12)


def test_quadratic_contributions_are_shapley_values():
    X, y = draw_rows()
    model = QuadraticDiscriminant().fit(X, y)
    result, expected = model.explain(X), np.zeros(X.shape)
    evaluate = partial(compute_log_odds, model, predicted=result.predicted, runner_up=result.runner_up)
    for order in permutations(range(4)):
        points = (model.means_[result.predicted] + model.means_[result.runner_up]) / 2
        for column in order:
            expected[:, column] -= evaluate(points) / 24
            points[:, column] = X[:, column]
            expected[:, column] += evaluate(points) / 24
    assert_allclose(result.contributions, expected, atol=1e-10)


@pytest.mark.parametrize("costs", [None, {0: 20}, [[0, 1, 9], [5, 0, 1], [1, 30, 0]]])
def test_runner_up_has_the_second_lowest_expected_cost(costs):
    X, y = draw_rows()
    model = LinearDiscriminant(costs=costs).fit(X, y)
    result, ranking = assert_exact_sum(model, X), (model.predict_proba(X) @ model.costs_).argsort(axis=1)
    assert_array_equal(result.runner_up, ranking[:, 1])


def test_class_with_zero_prior_is_runner_up_only_if_no_other_exists():
    X, y = draw_rows()
    assert 1 not in assert_exact_sum(LinearDiscriminant(priors=[1, 0, 1]).fit(X, y), X).runner_up
    result = assert_exact_sum(LinearDiscriminant(priors=[1, 0, 0]).fit(X, y), X)
    assert np.isposinf(result.baseline).all() and np.isfinite(result.contributions).all()


@pytest.mark.parametrize("create_model", [LinearDiscriminant, QuadraticDiscriminant])
@pytest.mark.parametrize("missing_column", [None, 0, 4])
def test_separator_contributes_only_between_the_classes_that_it_separates(create_model, missing_column):
    X, y = draw_rows()
    rows = np.column_stack([X, y == 2])
    model = create_model(missing="fill").fit(rows, y)
    if missing_column is not None:
        rows[:, missing_column] = np.nan
    result = assert_exact_sum(model, rows)
    expected = create_model(missing="fill").fit(X[y < 2], y[y < 2]).explain(rows[y < 2, :4])
    if missing_column != 4:
        assert (result.contributions[y == 2, 4] > 1e10).all() and not result.contributions[y < 2, 4].any()
        if create_model is QuadraticDiscriminant:
            assert_allclose(result.contributions[y < 2, :4], expected.contributions, atol=1e-9)


@pytest.mark.parametrize("create_model", [LinearDiscriminant, QuadraticDiscriminant])
def test_redundant_column_replaces_its_missing_copy(create_model):
    X, y = draw_rows()
    rows = np.column_stack([X, 2 * X[:, 0]])
    model, expected = create_model(missing="fill").fit(rows, y), create_model().fit(X, y).explain(X)
    rows[:, 0] = np.nan
    assert_allclose(assert_exact_sum(model, rows).contributions[:, [4, 1, 2, 3]], expected.contributions, atol=1e-5)


def test_wide_incomplete_rows_match_the_marginal_formula():
    rng, y = np.random.default_rng(0), np.arange(30) % 2
    X = rng.normal(size=(30, 300)) + y[:, None] / 2
    model = LinearDiscriminant(shrinkage=0.5, missing="fill").fit(X, y)
    X[:, :10] = np.nan
    result, means = assert_exact_sum(model, X), model.means_[:, 10:]
    coefficients = np.linalg.solve(model.covariance_[10:, 10:], means[1] - means[0])
    expected = (2 * result.predicted[:, None] - 1) * coefficients * (X[:, 10:] - means.mean(axis=0))
    assert_allclose(result.contributions[:, 10:], expected, atol=1e-9)


def test_invalid_input_is_refused():
    X, y = draw_rows()
    model = LinearDiscriminant().fit(X, y)
    with pytest.raises(InputError, match="3 features"):
        model.explain(X[:, :3])
    with pytest.raises(InputError, match="NaN"):
        model.explain(X * [1, np.nan, 1, 1])
    with pytest.raises(InputError, match="Dask"):
        model.explain(pytest.importorskip("dask.array").from_array(X))
