"""Drift detection when the training rows or the batch have missing values."""

from dataclasses import fields

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from discrim import InputError, LinearDiscriminant, drift
from discrim.core.data.feature_matrix import DenseMatrix
from discrim.monitoring.drift import summarize_batch

MEANS = np.eye(3, 6) * 2.1
UNIFORM_PROPORTIONS, NEW_PROPORTIONS = np.full(3, 1 / 3), np.array([0.7, 0.25, 0.05])


def draw_data(rng, row_count, missing_rates, proportions=UNIFORM_PROPORTIONS):
    """Return skewed rows, in which each class has its own rate of missing values."""
    y = rng.choice(3, row_count, p=proportions)
    X = MEANS[y] + rng.exponential(1, (row_count, 6))
    return np.where(rng.random(X.shape) < np.broadcast_to(missing_rates, 3)[y, None], np.nan, X), y


def run_drift_test(training, batch):
    return drift(LinearDiscriminant(missing="fill").fit(*training), batch, training)


@pytest.mark.parametrize(("training_rates", "batch_rates"), [(0, 0.3), (0.3, 0), (0.1, [0.4, 0, 0.1])])
def test_missing_values_cause_no_false_alarms(training_rates, batch_rates):
    rng, trial_count = np.random.default_rng(0), 25
    results = [
        run_drift_test(draw_data(rng, 900, training_rates), draw_data(rng, 600, batch_rates, NEW_PROPORTIONS)[0])
        for _ in range(trial_count)
    ]
    assert sum(result.drifted for result in results) <= stats.binom.ppf(0.999, trial_count, 0.05)
    assert_allclose(np.mean([result.class_mix for result in results], axis=0), NEW_PROPORTIONS, atol=0.04)


def test_shift_is_found_without_any_complete_row():
    rng = np.random.default_rng(0)
    batch = draw_data(rng, 600, 0.1)[0] + [0, 0, 0, 0, 0.5, 0]
    batch[np.arange(600), np.arange(600) % 6] = np.nan
    result = run_drift_test(draw_data(rng, 900, 0.1), batch)
    assert result.drifted and result.columns[0] == 4
    assert [check.name for check in result.checks if check.p_value is None] == ["means", "scores", "distances"]


def test_class_without_values_in_a_column_causes_no_alarm():
    rng = np.random.default_rng(0)
    X, y = draw_data(rng, 900, 0)
    X[y == 0, 0] = np.nan
    assert not run_drift_test((X, y), draw_data(rng, 600, 0)[0]).drifted


def test_blank_rows_are_left_out():
    rng = np.random.default_rng(0)
    training, batch = draw_data(rng, 300, 0), draw_data(rng, 100, 0)[0]
    result = run_drift_test(training, np.vstack([batch, np.full((3, 6), np.nan)]))
    assert (result.rows, result.rows_left_out, result.p_value) == (100, 3, run_drift_test(training, batch).p_value)
    with pytest.raises(InputError, match="no row with an observed value"):
        run_drift_test(training, np.full((3, 6), np.nan))


def test_summaries_of_chunks_add():
    rng = np.random.default_rng(0)
    model, batch = LinearDiscriminant().fit(*draw_data(rng, 300, 0)), draw_data(rng, 100, 0.2)[0]
    batch[:40, 2] = np.nan
    first, second, whole = (summarize_batch(model, None, DenseMatrix(rows)) for rows in (batch[:40], batch[40:], batch))
    for name in {field.name for field in fields(whole)} - {"imputed"}:
        assert_allclose(getattr(first + second, name), getattr(whole, name), atol=1e-10)
        assert_allclose(getattr((first + second).imputed, name), getattr(whole.imputed, name), atol=1e-10)


def draw_dependent_missingness(seed):
    """Return rows in which column 1, which is correlated with column 0, is missing only if column 0 is positive."""
    rng, y = np.random.default_rng(seed), np.arange(900) % 3
    X = MEANS[y] + rng.normal(size=(900, 6)) + rng.normal(size=(900, 1))
    X[(X[:, 0] > 0) & (rng.random(900) < 0.8), 1] = np.nan
    return X, y


def test_missingness_that_depends_on_another_column_is_not_drift_without_histograms():
    model, batch = (
        LinearDiscriminant(missing="fill").fit(*draw_dependent_missingness(0)),
        draw_dependent_missingness(1)[0],
    )
    assert drift(model, batch).p_value > 0.05
    assert drift(model, batch + np.eye(6)[4]).p_value < 0.001


def test_imputed_summaries_merge_with_those_of_complete_chunks():
    X, y = draw_dependent_missingness(0)
    model, X = LinearDiscriminant(missing="fill").fit(X, y), X[np.isnan(X[:, 1]).argsort()]
    first, second, whole = (summarize_batch(model, None, DenseMatrix(rows)) for rows in (X[:100], X[100:], X))
    assert first.imputed is None
    assert_allclose((first + second).imputed.mean, whole.imputed.mean, atol=1e-12)
