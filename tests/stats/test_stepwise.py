"""Stepwise selection, compared with R and with a brute-force determinant implementation."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from reference_data import SETS, load_expected, load_reference_data
from scipy import sparse, stats
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import make_pipeline
from sklearn.utils import estimator_checks

from discrim import AssumptionWarning, InputError, LinearDiscriminant, StepwiseSelector

DIRECTIONS = ["forward", "backward", "both"]


def make_correlated_data(seed, n=90, p=8, k=3):
    """Return columns so strongly correlated that an early entry is often removed later."""
    rng = np.random.default_rng(seed)
    y = np.arange(n) % k
    shifts = rng.normal(size=(k, p)) * (np.arange(p) < 3)
    return (rng.normal(size=(n, p)) + shifts[y]) @ rng.normal(size=(p, p)), y


def compute_wilks_lambda(X, y, columns):
    subset = X[:, list(columns)]
    within = np.vstack([subset[y == c] - subset[y == c].mean(axis=0) for c in np.unique(y)])
    total = subset - subset.mean(axis=0)
    return np.linalg.det(within.T @ within) / np.linalg.det(total.T @ total)


def select_by_determinants(X, y, direction, f_enter=3.84, f_remove=2.71):
    """Return the selected columns, and every step's action, column, lambda, F and second df."""
    (n, p), k = X.shape, len(np.unique(y))
    selected, steps = list(range(p)) if direction == "backward" else [], []

    def compute_partial_f(column):
        others = [j for j in selected if j != column]
        df2 = n - k - len(others)
        gain = compute_wilks_lambda(X, y, others) / compute_wilks_lambda(X, y, [*others, column]) - 1
        return gain * df2 / (k - 1), df2, column

    while True:
        worst = min(map(compute_partial_f, selected), default=[np.inf])
        best = max((compute_partial_f(j) for j in range(p) if j not in selected), default=[-1])
        if direction != "forward" and len(selected) > 1 and worst[0] < f_remove:
            action, (f, df2, column) = "remove", worst
            selected.remove(column)
        elif direction != "backward" and best[0] >= f_enter:
            action, (f, df2, column) = "enter", best
            selected.append(column)
        else:
            return selected, steps
        steps.append((action, column, compute_wilks_lambda(X, y, selected), f, df2))


@pytest.mark.parametrize("name", SETS)
def test_forward_selection_matches_r(name):
    reference = load_expected(name)["stepwise"]
    selector = StepwiseSelector(p_enter=reference["niveau"], direction="forward").fit(*load_reference_data(name))
    assert selector.selected_ == reference["textbook"]["order"] == selector.steps_["feature"].tolist()
    assert_allclose(selector.steps_["wilks"], reference["textbook"]["wilks"], rtol=1e-8)
    assert_allclose(selector.steps_["f"], reference["textbook"]["f_to_enter"], rtol=1e-8)


@pytest.mark.parametrize("direction", DIRECTIONS)
def test_steps_equal_ratios_of_determinants(direction):
    removal_count = 0
    for seed in range(12):
        X, y = make_correlated_data(seed)
        selected, steps = select_by_determinants(X, y, direction)
        selector = StepwiseSelector(direction=direction).fit(X, y)
        table = selector.steps_
        assert selector.selected_ == selected
        assert table[["action", "feature"]].to_numpy().tolist() == [list(step[:2]) for step in steps]
        assert table["step"].tolist() == list(range(1, len(steps) + 1))
        f, df2 = (np.array([step[i] for step in steps]) for i in (3, 4))
        expected_statistics = np.c_[[step[2] for step in steps], f, np.full(len(f), 2), df2, stats.f.sf(f, 2, df2)]
        assert_allclose(table.iloc[:, 3:].to_numpy(float), expected_statistics, rtol=1e-6)
        removal_count += (table["action"] == "remove").sum()
    assert (removal_count > 0) == (direction != "forward")


def test_p_thresholds_override_f_thresholds():
    X, y = make_correlated_data(3)
    steps = StepwiseSelector(1e9, 1e9, p_enter=0.3, p_remove=0.3).fit(X, y).steps_
    assert len(steps) > 2
    assert ((steps["p"] <= 0.3) == (steps["action"] == "enter")).all()


@pytest.mark.parametrize("direction", DIRECTIONS)
def test_steps_are_invariant_to_scale_and_offset(direction):
    X, y = make_correlated_data(1)
    transformed = (X + 1000) * np.logspace(-200, 200, X.shape[1])
    first, second = (StepwiseSelector(direction=direction).fit(features, y) for features in (X, transformed))
    pd.testing.assert_frame_equal(first.steps_, second.steps_, rtol=1e-6)


def test_integer_weights_repeat_rows_and_fractional_weights_are_scale_invariant():
    X, y = make_correlated_data(2)
    counts = np.arange(len(y)) % 4
    repeated = StepwiseSelector().fit(X.repeat(counts, axis=0), y.repeat(counts))
    pd.testing.assert_frame_equal(StepwiseSelector().fit(X, y, counts).steps_, repeated.steps_)
    small, large = (StepwiseSelector().fit(X, y, counts * scale) for scale in (0.001, 7.3))
    pd.testing.assert_frame_equal(small.steps_, large.steps_)


@pytest.mark.parametrize("direction", DIRECTIONS)
@pytest.mark.parametrize(("dtype", "offset"), [(np.float64, 1e6), (np.float32, 1e4)])
def test_redundant_columns_never_enter(direction, dtype, offset):
    X, y = make_correlated_data(4, p=4)
    X = np.c_[X, X[:, 0] * 3, X[:, 1] - X[:, 2], np.full(len(y), 0.1)] + offset
    selector = StepwiseSelector(0, 0, direction=direction).fit(X.astype(dtype), y)
    assert len(selector.selected_) == 4
    assert np.linalg.matrix_rank(X[:, selector.support_] - offset, tol=1e-5) == 4
    assert not selector.support_[-1]


@pytest.mark.parametrize("direction", DIRECTIONS)
def test_selection_stops_after_a_separator_of_all_classes(direction):
    X, y = make_correlated_data(5, k=2)
    selector = StepwiseSelector(direction=direction).fit(np.c_[X, y * 0.3, y * 1e9], y)
    assert selector.selected_ == [8]
    assert (selector.steps_["wilks"] == 0).all()


def test_selection_continues_on_the_contrasts_that_a_separator_leaves():
    rng = np.random.default_rng(0)
    y = np.arange(150) % 3
    noise = rng.normal(size=(150, 2))
    X = np.c_[noise[:, 0] + 9 * (y == 0), noise[:, 1] + 2 * (y == 1), y == 0, y != 0]
    steps = StepwiseSelector(10).fit(X, y).steps_
    assert steps["feature"].tolist() == [2, 1]
    assert steps.loc[0, ["wilks", "f", "p"]].tolist() == [0, np.inf, 0]
    pooled = np.mean([X[y == c, 1].var(ddof=1) for c in range(3)])
    t_squared = (X[y == 1, 1].mean() - X[y == 2, 1].mean()) ** 2 / (pooled * 2 / 50)
    assert_allclose(steps.loc[1, ["f", "df1", "df2"]].tolist(), [t_squared, 1, 147])


@pytest.mark.parametrize("direction", DIRECTIONS)
def test_all_columns_of_a_separating_combination_are_selected(direction):
    rng = np.random.default_rng(0)
    y = np.arange(80) % 2
    X = rng.normal(size=(80, 4))
    X[:, 2] = X[:, 0] + 2 * y
    assert StepwiseSelector(direction=direction).fit(X, y).support_.tolist() == [1, 0, 1, 0]


def test_distant_class_does_not_prevent_column_entry():
    rng = np.random.default_rng(0)
    y = np.arange(300) % 3
    X = rng.normal(size=(300, 2)) + np.array([[0, 0], [2, -2], [1e9, 1e9]])[y]
    steps = StepwiseSelector().fit(X, y).steps_
    assert len(steps) == 2
    assert 100 < steps.loc[1, "f"] < 1000


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_wide_data_allocates_no_square_matrix(container):
    rng = np.random.default_rng(0)
    y = np.arange(40) % 2
    X = rng.normal(size=(40, 4000))
    X[:, [17, 300]] += 3 * y[:, None]
    rows = container(X)
    tracemalloc.start()
    selector = StepwiseSelector(direction="forward").fit(rows, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * 4000**2 / 8
    assert set(selector.selected_[:2]) == {17, 300}
    assert len(selector.selected_) <= 38
    assert_allclose(selector.steps_.loc[5, "wilks"], compute_wilks_lambda(X, y, selector.selected_[:6]))
    with pytest.raises(InputError, match="all 4,000 columns"):
        StepwiseSelector(direction="backward").fit(rows, y)


def test_best_column_is_forced_if_none_meets_the_threshold():
    X, y = make_correlated_data(0)
    with pytest.warns(AssumptionWarning, match="No column qualifies"):
        pipeline = make_pipeline(StepwiseSelector(1e6), LinearDiscriminant()).fit(X, y)
    f = stats.f_oneway(*(X[y == c] for c in range(3))).statistic
    assert pipeline[0].selected_ == [f.argmax()]
    assert pipeline[0].steps_["action"].tolist() == ["force"]
    assert len(StepwiseSelector(f_remove=1e6, direction="backward").fit(X, y).selected_) == 1
    with pytest.warns(AssumptionWarning, match="No column qualifies"):
        assert StepwiseSelector().fit(np.ones(X.shape), y).selected_ == [0]


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"f_enter": 2, "f_remove": 3}, "cycle"),
        ({"p_enter": 0.1, "p_remove": 0.05}, "cycle"),
        ({"p_enter": 0.5}, "p_enter=0.5 and f_remove=2.71"),
        ({"p_remove": 0.001}, "cycle"),
        ({"f_enter": -1}, "f_enter"),
        ({"f_remove": np.nan}, "f_remove"),
        ({"f_enter": "high"}, "f_enter"),
        ({"p_enter": 2}, "p_enter"),
        ({"direction": "up"}, "direction"),
    ],
)
def test_invalid_parameters_raise_input_error(parameters, message):
    with pytest.raises(InputError, match=message):
        StepwiseSelector(**parameters).fit(*make_correlated_data(0))


@pytest.mark.filterwarnings("ignore::discrim.AssumptionWarning")
def test_estimator_checks():
    results = estimator_checks.check_estimator(StepwiseSelector(), on_skip=None, on_fail=None)
    assert {r["check_name"]: r["exception"] for r in results if r["status"] == "failed"} == {}
    estimator_checks.check_dataframe_column_names_consistency("selector", StepwiseSelector())
    with pytest.raises(NotFittedError):
        _ = StepwiseSelector().steps_
