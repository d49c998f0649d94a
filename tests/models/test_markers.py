"""Ranking columns by correlation-adjusted t-scores."""

import numpy as np
import pandas as pd
import pytest
from gaussian_rules import assert_close, compute_textbook_covariances, draw_blobs
from scipy import sparse
from scipy.linalg import fractional_matrix_power
from validation.refits import compute_oas_shrinkage

from discrim import InputError, MarkerSelector


@pytest.mark.parametrize("p", [6, 120])
@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_scores_follow_their_formula_in_any_units(p, container):
    X, y = draw_blobs(p=p)
    shrinkage = compute_oas_shrinkage(X, y)
    covariance = compute_textbook_covariances(X, y, 1, shrinkage)[0]
    deviations, counts = np.sqrt(covariance.diagonal()), np.bincount(y)
    mean_differences = np.array([X[y == label].mean(axis=0) for label in range(3)]) - X.mean(axis=0)
    t_scores = mean_differences / deviations / np.sqrt(1 / counts - 1 / len(y))[:, None]
    adjusted = t_scores @ fractional_matrix_power(covariance / np.outer(deviations, deviations), -0.5)
    selector = MarkerSelector(3).fit(container(X * np.geomspace(1e-9, 1e9, p)), y)
    assert_close(selector.scores_, (adjusted**2).sum(axis=0), 1e-8)


def test_informative_columns_are_ranked_by_score_and_output_in_column_order():
    y = np.arange(40) % 2
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(40, 500))).add_prefix("g")
    X["g7"] += 3 * y
    X["g300"] += 9 * y
    selector = MarkerSelector(2).set_output(transform="pandas").fit(X, y)
    assert selector.selected_ == ["g300", "g7"]
    assert selector.transform(X).equals(X[["g7", "g300"]])


@pytest.mark.parametrize("p", [4, 120])
def test_a_separator_ranks_first_and_a_constant_last(p):
    X, y = draw_blobs(p=p)
    selector = MarkerSelector(1000).fit(np.c_[np.full(len(y), 0.1), X, y], y)
    assert (selector.selected_[0], selector.selected_[-1]) == (p + 1, 0)
    assert selector.scores_[[0, -1]].tolist() == [0, np.inf]


def test_integer_weights_equal_repeated_rows():
    X, y = draw_blobs(p=120)
    weights = np.arange(len(y)) % 3
    repeated = MarkerSelector(5).fit(X.repeat(weights, axis=0), y.repeat(weights))
    assert_close(MarkerSelector(5).fit(X, y, weights).scores_, repeated.scores_)


@pytest.mark.parametrize("n_features", [0, 2.5, "all"])
def test_n_features_must_be_a_positive_integer(n_features):
    with pytest.raises(InputError, match="n_features"):
        MarkerSelector(n_features).fit(*draw_blobs())
