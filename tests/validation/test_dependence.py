"""Copies, weight types and groups in the validation functions."""

import dask.array as da
import numpy as np
import pytest
from scipy.stats import binomtest
from sklearn.datasets import load_wine
from sklearn.model_selection import KFold
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from discrim import (
    AssumptionWarning,
    InputError,
    LinearDiscriminant,
    cross_validate,
    permutation_test,
    screening,
    stability,
)

MODEL = LinearDiscriminant()
X, Y = np.random.default_rng(0).normal(size=(80, 6)), np.arange(80) % 2
COPIES = np.tile(np.arange(80), 3)
SURVEY_WEIGHTS = np.random.default_rng(0).integers(500, 5000, 80)


@pytest.mark.parametrize("model", [MODEL, make_pipeline(StandardScaler(), KNeighborsClassifier(1))])
def test_copies_stay_in_one_fold_and_count_once(model):
    result = cross_validate(model, X[COPIES], Y[COPIES], 5)
    assert result.error_rate > 0.25  # One nearest neighbor gets about 0.04 if copies leak.
    assert result.interval == pytest.approx(tuple(binomtest(result.errors // 3, 80).proportion_ci(method="wilson")))
    assert result.class_effective_sizes == pytest.approx([40, 40])


def test_copies_match_explicit_groups():
    arguments = MODEL, X[COPIES], Y[COPIES]
    assert screening(*arguments, 1).intervals == screening(*arguments, 1, groups=COPIES).intervals
    tests = [permutation_test(*arguments, 5, 49, groups, random_state=0) for groups in (None, COPIES)]
    np.testing.assert_array_equal(tests[0].null_error_rates, tests[1].null_error_rates)
    resamples = [stability(*arguments, 10, 0, groups=groups) for groups in (None, COPIES)]
    np.testing.assert_array_equal(resamples[0].coef_interval, resamples[1].coef_interval)


@pytest.mark.parametrize("cv", ["loo", KFold(3)])
def test_fixed_folds_warn_of_copies(cv):
    with pytest.warns(AssumptionWarning, match="Pass a fold count"):
        cross_validate(MODEL, X[COPIES], Y[COPIES], cv)


def test_copies_in_different_groups_warn():
    cross_validate(MODEL, X[COPIES], Y[COPIES], "loo", COPIES // 8)
    with pytest.warns(AssumptionWarning, match="different groups"):
        cross_validate(MODEL, X[COPIES], Y[COPIES], 3, np.arange(240) // 80)


def test_copies_in_a_dask_chunk_warn():
    with pytest.warns(AssumptionWarning, match="Dask"):
        cross_validate(MODEL, da.from_array(X[COPIES], (120, 6)), Y[COPIES], 5)


@pytest.mark.parametrize(
    "validate",
    [
        lambda **arguments: cross_validate(MODEL, X, Y, **arguments).interval,
        lambda **arguments: cross_validate(MODEL, da.from_array(X, (30, 6)), Y, 5, **arguments).interval,
        lambda **arguments: screening(MODEL, X, Y, 1, **arguments).intervals["auc"],
        lambda **arguments: stability(MODEL, X, Y, 10, 0, **arguments).coef_interval,
    ],
    ids=["cross_validate", "dask", "screening", "stability"],
)
def test_whole_number_weights_need_a_type(validate):
    with pytest.raises(InputError, match=r"weight_type='frequency'.*--weight-type sampling"):
        validate(sample_weight=SURVEY_WEIGHTS)
    with pytest.raises(InputError, match="needs whole numbers"):
        validate(sample_weight=SURVEY_WEIGHTS / 7, weight_type="frequency")
    with pytest.raises(InputError, match="got 'survey'"):
        validate(weight_type="survey")
    actual = validate(sample_weight=SURVEY_WEIGHTS, weight_type="sampling")
    np.testing.assert_allclose(actual, validate(sample_weight=SURVEY_WEIGHTS / np.pi), atol=1e-8)
    validate(sample_weight=np.arange(80) % 5 > 0)


def test_arbitrary_groups_barely_widen_the_interval():
    X, y = load_wine(return_X_y=True)
    grouped, ungrouped = (cross_validate(MODEL, X, y, 10, groups) for groups in (np.arange(178) % 10, None))
    assert np.ptp(grouped.interval) < 2 * np.ptp(ungrouped.interval)


@pytest.mark.parametrize(("is_nested", "correlation", "shift"), [(True, 0.5, 0), (True, 0.2, 3), (False, 0.5, 1.5)])
@pytest.mark.filterwarnings("ignore::discrim.AssumptionWarning")
def test_grouped_interval_covers_the_error_on_new_groups(is_nested, correlation, shift):
    rng = np.random.default_rng(0)

    def draw_groups(group_count):
        groups = np.arange(group_count).repeat(10)
        y = (groups if is_nested else np.arange(len(groups))) % 2
        X = rng.normal(0, correlation**0.5, (group_count, 5))[groups]
        X += rng.normal(0, (1 - correlation) ** 0.5, X.shape) + np.outer(y, [shift, 0, 0, 0, 0])
        return X, y, groups

    (X_test, y_test, _), is_covered = draw_groups(1000), []
    for _ in range(100):
        X, y, groups = draw_groups(30)
        result = cross_validate(MODEL, X, y, 5, groups)
        assert 30 - 1e-9 <= result.class_effective_sizes.sum() <= 300
        is_covered.append(
            result.interval[0] <= 1 - LinearDiscriminant().fit(X, y).score(X_test, y_test) <= result.interval[1]
        )
    assert np.mean(is_covered) >= 0.9
