"""Ill-conditioned data, compared with posteriors computed in exact arithmetic."""

import hard_cases
import numpy as np
import pytest
from gaussian_rules import assert_close, classical_rules, draw_blobs, get_finding_texts
from scipy import sparse

from discrim import LinearDiscriminant, QuadraticDiscriminant

MODELS = {"lda": LinearDiscriminant, "qda": QuadraticDiscriminant}


@pytest.mark.parametrize("name", hard_cases.CASES)
def test_hard_case(name):
    outcome = hard_cases.check(hard_cases.CASES[name](), lambda rule, priors: MODELS[rule](priors))
    assert outcome.status == "right", outcome
    assert "RuntimeWarning" not in outcome.detail


def append_sum_column(X):
    return np.c_[X, X[:, 0] + X[:, 1]]


def make_near_duplicate(X, scale):
    return np.c_[X[:, 1] + scale * X[:, 0], X[:, 1:]]


def subtract_row_means(X):
    return X - X.mean(axis=1, keepdims=True)


def convert_to_percentages(X):
    return 100 * np.exp(X / 2) / np.exp(X / 2).sum(axis=1, keepdims=True)


def shift_first_class(X, y, distance):
    return X + np.outer(y == 0, [distance, -distance / 2, 0])


# Name: (transform of the data, count of informative leading columns, tolerance).
VARIANTS = {
    "1e200": (lambda X, y: X * 1e200, 3, 1e-9),
    "1e-200": (lambda X, y: X * 1e-200, 3, 1e-9),
    "1e300": (lambda X, y: X * 1e300, 3, 1e-9),
    "1e-300": (lambda X, y: X * 1e-300, 3, 1e-9),
    "sum in extreme units": (lambda X, y: append_sum_column(X) * [1e300, 1e-300, 1, 1e-200], 3, 1e-9),
    "sum far from zero": (lambda X, y: append_sum_column(X + 1e9), 3, 1e-5),
    "copy far from zero": (lambda X, y: np.c_[X, X[:, 0] + 1e9], 3, 1e-5),
    "copies and a near duplicate": (lambda X, y: np.tile(make_near_duplicate(X, 2e-8), 2), 3, 1e-6),
    "near duplicate far from zero": (lambda X, y: make_near_duplicate(X, 1e-6) + 1e4, 3, 1e-4),
    "near duplicate at 1e-11": (lambda X, y: make_near_duplicate(X, 1e-11), 3, 1e-3),
    "low rank": (lambda X, y: np.c_[X, X @ np.cos(np.arange(45).reshape(3, 15) ** 2)], 3, 1e-9),
    "distant class": (lambda X, y: shift_first_class(X, y, 1e8), 3, 1e-6),
    "very distant class": (lambda X, y: shift_first_class(X, y, 1e12), 3, 1e-3),
    "distant class and a sum": (lambda X, y: append_sum_column(shift_first_class(X, y, 1e8)), 3, 1e-6),
    "low-variance class": (lambda X, y: X * np.where(y == 1, 1e-8, 1)[:, None], 3, 1e-9),
    "float32 sum": (lambda X, y: append_sum_column(X.astype(np.float32)), 3, 1e-5),
    "float32 percentages": (lambda X, y: convert_to_percentages(X.astype(np.float32)), 2, 1e-5),
    "float32 minus its row mean": (lambda X, y: subtract_row_means(X.astype(np.float32)), 2, 1e-5),
    "float32 near duplicate": (lambda X, y: make_near_duplicate(X, 1e-4).astype(np.float32), 3, 1e-6),
    "float32 far from zero": (lambda X, y: (X + 1e5).astype(np.float32), 3, 1e-9),
    "int64": (lambda X, y: (X * 1e18).astype(np.int64), 3, 1e-9),
}


@pytest.mark.parametrize("weighted", [False, True], ids=["unweighted", "weighted"])
@pytest.mark.parametrize("rule", MODELS)
@pytest.mark.parametrize(("transform", "informative_count", "tolerance"), VARIANTS.values(), ids=VARIANTS)
@pytest.mark.filterwarnings("ignore::discrim.AssumptionWarning")
def test_variant_is_exact_for_dense_sparse_and_streamed_input(transform, informative_count, tolerance, rule, weighted):
    X, y = draw_blobs(1, p=3)
    X = transform(X, y)
    X_new, X, y = X[:8], X[8:], y[8:]
    weights = np.arange(len(y)) % 4 if weighted else None
    expected = hard_cases.exact_log_posterior(
        X[:, :informative_count], y, X_new[:, :informative_count], rule, None, weights
    )
    streamed = MODELS[rule]()
    for rows in np.array_split(y.argsort(), 5):
        streamed.partial_fit(X[rows], y[rows], sample_weight=weights[rows] if weighted else None)
    batch_models = [MODELS[rule]().fit(rows, y, weights) for rows in (X, sparse.csr_array(X))]
    for model in *batch_models, streamed:
        assert_close(model.predict_log_proba(X_new), expected, tolerance)
        assert ("redundant_columns" in get_finding_texts(model)) == (informative_count < X.shape[1])


@classical_rules
@pytest.mark.parametrize(("unit", "origin"), [(1, 0), (1e-300, 0), (1e300, 0), (0.1, 1e9)])
@pytest.mark.parametrize("is_combination", [False, True], ids=["column", "sum"])
def test_predictions_follow_a_separator(make, unit, origin, is_combination):
    X, y = draw_blobs(p=3)

    def build_rows(labels):
        return np.c_[X, 2 * labels - is_combination * X[:, 0]] * unit + origin

    model, other_labels = make().fit(build_rows(y), y), (y + 1) % 3
    assert model.predict(build_rows(other_labels)).tolist() == other_labels.tolist()
    assert_close(model.predict_proba(build_rows(other_labels)), np.eye(3)[other_labels])
    expected_text = "a sum of columns 0, 3" if is_combination else "column 3"
    assert expected_text in get_finding_texts(model)["perfect_separator"]


@classical_rules
@pytest.mark.parametrize("is_combination", [False, True], ids=["column", "sum"])
def test_other_columns_decide_between_classes_with_equal_separator_values(make, is_combination):
    X, y = draw_blobs(p=3)
    flagged = np.c_[X, (y == 2) - is_combination * X[:, 0]]
    log_odds = [np.diff(make().fit(Z, y).predict_log_proba(Z[y < 2])[:, :2]) for Z in (flagged, X)]
    assert_close(*log_odds, 1e-6)


@classical_rules
@pytest.mark.parametrize("order", ["shuffled", "sorted", "column-major", "in chunks"])
@pytest.mark.filterwarnings("ignore::discrim.AssumptionWarning")
def test_rounding_error_over_many_rows_is_not_treated_as_signal(make, order):
    X, y = draw_blobs(p=3, sizes=(60_000, 30_000, 40))
    if order != "shuffled":
        X, y = X[y.argsort()], np.sort(y)
    X = make_near_duplicate(X, 1e-6) + 300
    weights = np.random.default_rng(0).uniform(0.1, 2, len(y))
    rounding_error_column = np.where(weights < 1 + y / 3, 0.1 + 0.2, 0.3)
    padded = np.c_[append_sum_column(X), rounding_error_column, np.full(len(y), 0.1)]
    padded = np.asfortranarray(padded) if order == "column-major" else padded
    model = make()
    for rows in np.array_split(np.arange(len(y)), 9) if order == "in chunks" else [slice(None)]:
        model.partial_fit(padded[rows], y[rows], sample_weight=weights[rows])
    well_conditioned = np.c_[X[:, 0] - X[:, 1], X[:, 1:] - 300]
    expected = make().fit(well_conditioned, y, weights).predict_log_proba(well_conditioned[::500])
    assert_close(model.predict_log_proba(padded[::500]), expected, 1e-5)
