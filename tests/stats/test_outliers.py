"""The outlier test keeps its false alarm rate on tables with rare categories and small classes."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from discrim import ClassMoments
from discrim.analysis.classical_tables import compute_classical_statistics
from discrim.core.data.labeled_data import as_labeled_data
from discrim.stats.outliers import compute_case_tests

LABELS = np.repeat([0, 1, 2], [24, 30, 60])
NUMERIC_COUNT = 13


def draw_table(seed):
    rng = np.random.default_rng(seed)
    categories = rng.choice(5, len(LABELS), p=[0.6, 0.3, 0.04, 0.03, 0.03])
    return np.c_[rng.normal(size=(len(LABELS), NUMERIC_COUNT)) + LABELS[:, None], np.eye(5)[categories, 1:]]


def run_case_tests(X, *, is_declared):
    data, categorical = as_labeled_data(X, LABELS, None), np.empty(0, np.intp)
    if is_declared:
        categorical = np.arange(NUMERIC_COUNT, X.shape[1])
        data = replace(data, rows=replace(data.rows, categorical_columns=categorical))
    moments = ClassMoments.from_labeled_data(data, by_class=True)
    statistics = compute_classical_statistics(moments, categorical)
    return compute_case_tests(data, moments, statistics.covariances, statistics.rule.whitener)


@pytest.mark.parametrize("is_declared", [True, False])
def test_indicators_leave_the_beta_distribution_of_the_numeric_columns(is_declared):
    X = draw_table(0)
    tests = run_case_tests(X, is_declared=is_declared)
    residuals = X[:24, :NUMERIC_COUNT] - X[:24, :NUMERIC_COUNT].mean(axis=0)
    distances = np.vecdot(residuals @ np.linalg.inv(np.cov(residuals.T)), residuals)
    assert_allclose(tests.mahalanobis_sq[:24], distances)
    assert_allclose(tests.p_value[:24], stats.beta(13 / 2, 10 / 2).sf(24 * distances / 23**2))


@pytest.mark.parametrize("is_declared", [True, False])
def test_false_alarms_are_rare_and_a_true_outlier_is_flagged(is_declared):
    assert sum(run_case_tests(draw_table(seed), is_declared=is_declared).outlier.any() for seed in range(100)) <= 4
    X = draw_table(0)
    X[7, 0] += 30
    assert np.flatnonzero(run_case_tests(X, is_declared=is_declared).outlier).tolist() == [7]


def test_only_row_of_a_class_to_differ_in_a_discrete_column_is_no_outlier():
    codes = np.where(LABELS == 0, 1, np.arange(len(LABELS)) % 3)
    codes[0] = 2
    assert run_case_tests(np.c_[draw_table(0)[:, :NUMERIC_COUNT], codes], is_declared=False).p_value[0] > 0.01
