"""Invalid input and excessive estimated run time raise InputError with an actionable message."""

import itertools
import time

import numpy as np
import pytest
from sklearn.linear_model import LinearRegression, RidgeClassifier
from sklearn.model_selection import KFold, StratifiedKFold
from sklearn.pipeline import make_pipeline
from validation.refits import make_blobs

from discrim import (
    InputError,
    LinearDiscriminant,
    MarkerSelector,
    QuadraticDiscriminant,
    cross_validate,
    permutation_test,
    screening,
    stability,
)

X, Y = make_blobs()
ROW_INDICES = np.arange(36)
LINEAR_MODEL = LinearDiscriminant()
TUNED_MODEL = LinearDiscriminant(shrinkage="cv")
PIPELINE = make_pipeline(MarkerSelector(2), LINEAR_MODEL)


@pytest.fixture
def slow_clock(monkeypatch):
    """Advance time.perf_counter by 600 seconds per call."""
    timestamps = itertools.count(step=600)
    monkeypatch.setattr(time, "perf_counter", lambda: next(timestamps))


@pytest.mark.usefixtures("slow_clock")
@pytest.mark.parametrize("model", [TUNED_MODEL, PIPELINE, LinearDiscriminant(shrinkage=0.1)])
@pytest.mark.parametrize("groups", [None, ROW_INDICES // 2])
def test_leave_one_out_over_time_limit_is_rejected(model, groups):
    with pytest.raises(InputError, match=r"hours.*cv=10"):
        cross_validate(model, X, Y, groups=groups)
    assert cross_validate(model, X, Y, 10, groups).tested.all()


@pytest.mark.usefixtures("slow_clock")
def test_closed_form_leave_one_out_has_no_time_limit():
    assert cross_validate(LINEAR_MODEL, X, Y).tested.all()


def test_permutations_count_toward_leave_one_out_time_limit():
    with pytest.raises(InputError, match=r"hours.*cv=10"):
        permutation_test(TUNED_MODEL, X, Y, "loo", n_permutations=10**8)


@pytest.mark.parametrize("model", [LINEAR_MODEL, TUNED_MODEL, QuadraticDiscriminant(shrinkage=0.1), PIPELINE])
@pytest.mark.parametrize(
    "run_validation",
    [
        cross_validate,
        lambda *arguments: cross_validate(*arguments, cv=3),
        lambda *arguments: cross_validate(*arguments, cv=[(ROW_INDICES[:20], ROW_INDICES[20:])]),
        lambda *arguments: cross_validate(*arguments, cv=[(ROW_INDICES[10:], ROW_INDICES[:10])]),
        permutation_test,
        lambda *arguments: screening(*arguments, positive=1),
    ],
    ids=["loo", "folds", "in test rows", "in training rows", "permutations", "screening"],
)
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_non_finite_value_error_reports_index_in_full_data(model, run_validation, value):
    X_invalid = X.copy()
    X_invalid[29, 1] = value
    with pytest.raises(InputError, match="row 29, column 1"):
        run_validation(model, X_invalid, Y)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        *(({"cv": cv}, "cv must be") for cv in [1, 0, -3, 2.5, True, None, "kfold"]),
        ({"cv": []}, "no folds"),
        ({"cv": [(ROW_INDICES, ROW_INDICES[:3])]}, "tests rows that it trains on"),
        ({"cv": [(ROW_INDICES[3:], [99])]}, "Fold 0.*36 rows"),
        ({"cv": [(ROW_INDICES, ROW_INDICES[:0])]}, "none to test"),
        ({"cv": [1, 2, 3]}, "not a pair"),
        ({"cv": KFold}, "cv must be"),
        ({"cv": StratifiedKFold(30)}, "smallest class is 1"),
        ({"cv": list(KFold(2).split(X)), "groups": ROW_INDICES % 5}, "splits a group"),
        ({"groups": np.zeros(36)}, "at least two groups"),
        ({"groups": ROW_INDICES[:5]}, "length of groups is 5"),
        ({"sample_weight": -np.ones(36)}, "not negative"),
        ({"sample_weight": np.zeros(36)}, "weight is zero"),
        ({"sample_weight": ROW_INDICES > 2, "cv": [(ROW_INDICES[3:], ROW_INDICES[:3])]}, "no row that counts"),
        ({"y": np.zeros(36)}, "only one class"),
        ({"y": Y[:5]}, "length of y is 5"),
        ({"y": X[:, 0]}, "continuous"),
        ({"model": LinearDiscriminant}, "must be a classifier"),
        ({"model": LinearRegression()}, "must be a classifier"),
        ({"model": LinearDiscriminant(shrinkage=2)}, "shrinkage must be"),
        ({"model": LinearDiscriminant(priors=[1, 1])}, "priors has 2 values"),
        ({"X": X[:3], "y": ["a", "a", "b"]}, "class 'b'"),
    ],
)
def test_cross_validate_rejects_invalid_arguments(arguments, message):
    with pytest.raises(InputError, match=message):
        cross_validate(**{"model": LINEAR_MODEL, "X": X, "y": Y} | arguments)


@pytest.mark.parametrize(
    ("run_validation", "message"),
    [
        (lambda: permutation_test(LINEAR_MODEL, X, Y, n_permutations=0), "n_permutations"),
        (lambda: permutation_test(LINEAR_MODEL, X, Y, random_state="a"), "random_state.*'a'"),
        (lambda: permutation_test(LinearDiscriminant(n_components=9), X, Y), "n_components"),
        (lambda: stability(LINEAR_MODEL, X, Y, n_resamples=1), "n_resamples"),
        (lambda: stability(LINEAR_MODEL, X, Y, random_state=-1), "random_state"),
        (lambda: stability(QuadraticDiscriminant(), X, Y), "must be a LinearDiscriminant"),
        (lambda: stability(LINEAR_MODEL, [[0], [2], [0], [2]], [0, 0, 1, 1]), "means coincide"),
        (lambda: screening(LINEAR_MODEL, X, Y, "ill"), "Unknown class 'ill'"),
        (lambda: screening(LINEAR_MODEL, X, Y, [1, 2]), "one label"),
        (lambda: screening(LINEAR_MODEL, X, Y, 1, prevalence=5), "prevalence"),
        (lambda: screening(LINEAR_MODEL, X, Y, 1, miss_cost=0), "miss_cost"),
        (lambda: screening(LINEAR_MODEL, X, Y, 1, false_alarm_cost=np.nan), "false_alarm_cost"),
        (lambda: screening(RidgeClassifier(), X, Y, 1), "predict_proba"),
        (lambda: screening(LINEAR_MODEL, X, Y, 1).threshold_for(95), "sensitivity.*95"),
        (lambda: screening(LINEAR_MODEL, X, Y, 1).threshold_for("high"), "sensitivity"),
        (lambda: MarkerSelector(0).fit(X, Y), "n_features"),
        (lambda: LinearDiscriminant(shrinkage="cv", cv=1).fit(X, Y), "a count of 2"),
    ],
)
def test_other_validation_functions_reject_invalid_arguments(run_validation, message):
    with pytest.raises(InputError, match=message):
        run_validation()
