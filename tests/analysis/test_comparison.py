"""Which rules `analyze` compares, on which columns, and within how much work."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import ndtr
from sklearn.model_selection import cross_val_predict

from discrim import InputError, LinearDiscriminant, QuadraticDiscriminant, analyze
from discrim.analysis.comparison.shared_folds import SharedFolds
from discrim.analysis.comparison.work_plan import WorkPlan
from discrim.core.covariance.work_estimate import ProblemSize
from discrim.core.tuning.fold_choice import choose_settings_by_fold

STANDARD_RULES = ["linear", "regularized", "quadratic", "kernel"]


def draw_classes(n, p=5, shift=1.0, seed=0):
    y = np.arange(n) % 2
    return np.random.default_rng(seed).standard_normal((n, p)) + shift * y[:, None], y


def make_table(X, y):
    return pd.DataFrame(X).add_prefix("x").assign(y=y)


def get_finding_codes(analysis):
    return {finding.code for finding in analysis.findings}


def test_gaussian_data_get_no_transform_and_no_optional_rule():
    analysis = analyze(make_table(*draw_classes(300)), "y")
    assert list(analysis.to_dict()["models"]) == STANDARD_RULES
    assert analysis.to_dict()["transforms"] == {}


@pytest.mark.parametrize("unit", [1e-6, 1e6])
def test_log_normal_columns_get_a_linear_rule_near_the_bayes_error(unit):
    X, y = draw_classes(4400, shift=0.9)
    table = make_table(unit * np.exp(1.5 * X), y)
    analysis = analyze(table[:400], "y")
    assert (analysis.verdict.recommended, len(analysis.transforms)) == ("linear", 5)
    assert "skewed_columns" in get_finding_codes(analysis)
    assert 1 - analysis.model.score(table[400:], y[400:]) < ndtr(-0.9 * 5**0.5 / 2) + 0.02


def test_a_skewed_column_without_signal_is_not_transformed():
    X, y = draw_classes(300)
    X[:, 0] = np.random.default_rng(1).lognormal(size=300)
    assert analyze(make_table(X, y), "y").transforms == {}


def test_classical_tables_use_raw_complete_rows_unless_a_transform_is_named():
    X, y = draw_classes(200)
    table = make_table(np.exp(1.5 * X), y)
    table.loc[:19, "x1"] = np.nan
    for transform, expected in [("auto", table.x0[20:].mean()), ("log:x0", np.log(table.x0[20:]).mean())]:
        analysis = analyze(table, "y", transform=transform)
        assert analysis.to_dict()["data"]["rows_used"] == 200
        assert_allclose(analysis.tables["group_statistics"].loc["x0", "mean"], expected)


def test_a_cluster_of_outliers_gets_the_robust_rule_and_no_transform():
    X, y = draw_classes(400)
    rows = np.random.default_rng(1).choice(400, 40, replace=False)
    X[rows] = np.random.default_rng(2).normal([25, -25, 25, 25, 25], size=(40, 5))
    analysis = analyze(make_table(X, y), "y")
    assert "robust" in analysis.candidates.fitted
    assert analysis.transforms == {}
    assert "outliers" in get_finding_codes(analysis)


def test_few_informative_columns_among_many_get_the_sparse_rule():
    X, y = draw_classes(80, p=1000, shift=0)
    X[:, :3] += 2.2 * y[:, None]
    analysis = analyze(make_table(X, y), "y")
    assert analysis.verdict.recommended == "sparse"
    assert {"x0", "x1", "x2"} <= set(analysis.model.selected_)


def test_classes_with_several_modes_get_the_mixture_rule():
    rng = np.random.default_rng(0)
    modes = rng.integers(0, 4, 500)
    X = rng.standard_normal((500, 6))
    X[:, 0] += 4.5 * modes
    assert analyze(make_table(X, modes % 2), "y").verdict.recommended == "mixture"


def test_undeclared_missing_codes_do_not_change_the_boundary_shape():
    X, y = draw_classes(400)
    X[np.random.default_rng(1).random(X.shape) < 0.03] = 999
    analysis = analyze(make_table(X, y), "y")
    assert (analysis.verdict.recommended, analysis.verdict.cure) == ("linear", "measurements")
    assert "--na" in analysis.verdict.text


def test_a_curved_boundary_is_found_despite_missing_codes():
    X, y = draw_classes(400, shift=0)
    X[y == 1] *= 4
    X[::20, 0] = 999
    assert analyze(make_table(X, y), "y").verdict.cure == "boundary"


@pytest.mark.parametrize(("name", "estimator"), [("linear", LinearDiscriminant), ("quadratic", QuadraticDiscriminant)])
def test_shared_folds_equal_refits_by_em(name, estimator):
    X, y = draw_classes(200, p=3)
    X[np.random.default_rng(1).random(X.shape) < 0.05] = np.nan
    held_out = analyze(make_table(X, y), "y", transform="none").candidates.fitted[name].held_out
    test_sets = held_out.held_out.rows.reshape(10, -1)
    folds = [(np.delete(np.arange(200), rows), rows) for rows in test_sets]
    expected = cross_val_predict(estimator(missing="fill"), X, y, cv=folds, method="predict_proba")
    assert_allclose(held_out.proba, expected, atol=2e-4)  # The shared folds stop EM earlier.


def test_a_fold_does_not_choose_its_own_setting():
    losses = np.array([[9.0, 0.0], [1.0, 2.0], [1.0, 2.0]])
    assert choose_settings_by_fold(losses, np.argmin) == (1, [0, 1, 1])


def test_thinned_test_sets_estimate_the_same_error(monkeypatch):
    monkeypatch.setattr("discrim.analysis.comparison.work_plan.MAX_SCORES", 1000)
    analysis = analyze(make_table(*draw_classes(1500, p=2)), "y", casewise=True)
    assert analysis.candidates.fitted["linear"].held_out.tested.sum() == 500
    assert "at most 500 rows" in " ".join(analysis.candidates.notes)
    low, high = analysis.verdict.cv_interval
    assert low < ndtr(-(2**0.5) / 2) < high
    assert analysis.casewise["predicted"].notna().all()


def test_work_grows_with_rows_columns_and_classes_together():
    assert WorkPlan.from_size(ProblemSize(10_000, 20, 3)).describe_shortcuts(10_000) == []
    assert WorkPlan.from_size(ProblemSize(5000, 2000, 2)).fold_count < 10
    assert WorkPlan.from_size(ProblemSize(100_000, 5, 2000)).scored_row_count == 10_000
    with pytest.raises(InputError, match=r"20,000 rows, 20,000 columns and 2 classes.*discrim fit"):
        WorkPlan.from_size(ProblemSize(20_000, 20_000, 2))


def test_a_rule_that_would_take_too_long_is_omitted_or_refused(monkeypatch):
    monkeypatch.setattr("discrim.models.gaussian.MAX_COMPARISON_SECONDS", 0.0)
    table = make_table(*draw_classes(60, p=2))
    analysis = analyze(table, "y")
    assert analysis.to_dict()["models"]["quadratic"] is None
    assert "The quadratic rule was not fitted" in " ".join(analysis.candidates.notes)
    with pytest.raises(InputError, match="2 covariances of 2 columns"):
        analyze(table, "y", model="quadratic")


def test_serial_dependence_does_not_repeat_a_cross_validation(monkeypatch):
    calls, assess_model = [], SharedFolds.assess_model

    def record_call(folds, model):
        calls.append((id(folds), repr(model)))
        return assess_model(folds, model)

    monkeypatch.setattr(SharedFolds, "assess_model", record_call)
    X = np.random.default_rng(0).standard_normal((400, 3)).cumsum(axis=0)
    assert analyze(make_table(X, np.arange(400) // 20 % 2), "y").validation.scheme == "blocked"
    assert len(calls) == len(set(calls))
