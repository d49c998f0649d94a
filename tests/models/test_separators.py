"""Rare columns are no separators, leaked labels are, and a separator keeps sparse rows sparse."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.special import softmax

from discrim import LinearDiscriminant, QuadraticDiscriminant
from discrim.core.data.feature_matrix import SparseMatrix

pytestmark = pytest.mark.filterwarnings("ignore::discrim.AssumptionWarning")


def has_separator(model):
    return any(finding.code == "perfect_separator" for finding in model.findings_)


def draw_word_counts(rows_per_class, word_count):
    """Return counts in which the classes of 1, 2 and 3 rows each have a word of their own."""
    rng = np.random.default_rng(0)
    y = np.repeat(np.arange(40), [1, 2, 3] + [rows_per_class] * 37)
    return np.c_[y[:, None] == np.arange(3), rng.poisson(0.05, (len(y), word_count))].astype(float), y


def draw_gaussian_rows(class_sizes, column_count=2):
    y = np.repeat(np.arange(len(class_sizes)), class_sizes)
    return np.random.default_rng(0).normal(size=(len(y), column_count)), y


@pytest.mark.parametrize("estimator", [LinearDiscriminant, QuadraticDiscriminant])
@pytest.mark.parametrize("shape", [(5, 400), (20, 30)])
def test_rare_words_are_no_separators_but_the_label_is(estimator, shape):
    X, y = draw_word_counts(*shape)
    model = estimator().fit(sparse.csr_array(X), y)
    assert not has_separator(model)
    assert any("columns 0, 1, 2 (constant except in a few rows)" in finding.text for finding in model.findings_)
    leaked = sparse.csr_array(np.c_[X, y])
    assert has_separator(model.fit(leaked, y))
    assert_array_equal(model.predict(sparse.csr_array(np.c_[X, y[::-1]])), y[::-1])


def test_sum_of_words_that_occur_once_is_no_separator():
    X, y = draw_gaussian_rows([8, 50, 50])
    assert not has_separator(LinearDiscriminant().fit(np.c_[X, np.eye(len(y))[:, :8]], y))


@pytest.mark.parametrize("class_sizes", [(2, 2), (1, 3), (2, 2, 2), (100, 3)])
@pytest.mark.parametrize("column_count", [1, 300])
def test_label_is_a_separator_in_small_tables_and_small_classes(class_sizes, column_count):
    X, y = draw_gaussian_rows(class_sizes, column_count)
    assert has_separator(LinearDiscriminant().fit(np.c_[X, y], y))


def test_frequency_weights_count_as_rows():
    X, y = draw_gaussian_rows([2, 50, 50])
    assert not has_separator(LinearDiscriminant().fit(np.c_[X, y == 0], y))
    assert has_separator(LinearDiscriminant().fit(np.c_[X, y == 0], y, np.where(y == 0, 3, 1)))


@pytest.mark.parametrize("separator_count", [1, 2])
def test_other_columns_decide_within_a_level_without_densifying(separator_count, monkeypatch):
    X, y = draw_gaussian_rows([20] * 8)
    flags = np.c_[y // 4, y // 2 % 2][:, :separator_count]
    is_same_level = (flags[:, None] == flags[::20]).all(axis=2)
    expected = softmax(np.where(is_same_level, LinearDiscriminant().fit(X, y).decision_function(X), -np.inf), axis=1)
    model = LinearDiscriminant().fit(np.c_[X, flags], y)
    monkeypatch.delattr(SparseMatrix, "read_dense")  # The inherited method fails on sparse values.
    assert_allclose(model.predict_proba(sparse.csr_array(np.c_[X, flags + 0.3])), expected, atol=1e-12)


def test_level_with_zero_prior_leaves_the_other_columns_to_decide():
    X, y = draw_gaussian_rows([20] * 3)
    expected = LinearDiscriminant(priors=[0, 0.5, 0.5]).fit(X, y).predict_proba(X)
    model = LinearDiscriminant(priors=[0, 0.5, 0.5]).fit(np.c_[X, y == 0], y)
    assert_allclose(model.predict_proba(np.c_[X, y == 0]), expected, atol=1e-12)
