"""Class moments: accumulation, addition and subtraction."""

import pickle
import tracemalloc
import warnings

import numpy as np
import pandas as pd
import pytest
from gaussian_rules import assert_close, assert_same_rule, draw_blobs, every_rule, get_finding_texts
from scipy import sparse
from threadpoolctl import threadpool_limits

from discrim import AssumptionWarning, ClassMoments, InputError, LinearDiscriminant

compute_moments = ClassMoments.from_data


def assert_moments_match(moments, X, y, weights=None):
    weights = np.ones(len(y)) if weights is None else weights
    groups = [(X[y == label], weights[y == label]) for label in np.unique(y)]
    counts = np.array([row_weights.sum() for _, row_weights in groups])
    means = np.array([np.average(rows, 0, row_weights) for rows, row_weights in groups])
    scatters = np.array(
        [np.cov(rows.T, aweights=row_weights, ddof=0) * row_weights.sum() for rows, row_weights in groups]
    )
    assert moments.classes.tolist() == np.unique(y).tolist()
    assert_close(moments.counts, counts)
    assert_close(moments.means, means)
    assert_close(moments.within / len(y), scatters.sum(axis=0) / len(y))
    assert_close(moments.between, np.cov(means.T, aweights=counts, ddof=0) * counts.sum(), 1e-8)
    if moments.by_class:
        assert_close(moments.scatters / len(y), scatters / len(y))


LAYOUTS = {
    "row-major": np.asarray,
    "column-major": np.asfortranarray,
    "strided": lambda X: np.repeat(X, 2, axis=1)[:, ::2],
    "table": pd.DataFrame,
    "sparse": sparse.csr_array,
}


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
@pytest.mark.parametrize(
    ("p", "sizes"),
    [(3, (50_000, 9_000)), (20, (9_000, 3, 4_000)), (18, (300,) * 40), (30, (5, 9, 40))],
    ids=["narrow", "one rare class", "many classes", "wide classes"],
)
def test_one_pass_matches_numpy(layout, p, sizes):
    X, y = draw_blobs(p=p, sizes=sizes)
    X += 1000
    weights = np.arange(len(y)) % 3 + 1.0
    assert_moments_match(compute_moments(layout(X), y), X, y)
    assert_moments_match(compute_moments(layout(X), y, weights, scatters=False), X, y, weights)
    X, y = X[y.argsort()], np.sort(y)
    assert_moments_match(compute_moments(layout(X), y, weights), X, y, weights)
    assert_moments_match(compute_moments(layout(X), y, scatters=False), X, y)


@pytest.mark.parametrize("scatters", [False, True])
def test_results_are_identical_across_thread_counts(scatters):
    X, y = draw_blobs(p=20, sizes=(20_000, 15_000, 5_000))
    results = []
    for thread_count in 1, 2:
        with threadpool_limits(thread_count):
            results.append(compute_moments(X, y, scatters=scatters))
    assert np.array_equal(results[0].within, results[1].within)
    assert_moments_match(results[1], X, y)


def test_accumulation_neither_copies_nor_mutates_input():
    X, y = draw_blobs(p=40, sizes=(50_000, 50_000))
    X.setflags(write=False)
    tracemalloc.start()
    compute_moments(X, y)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < X.nbytes / 4


def test_moments_are_immutable():
    X, y = draw_blobs()
    moments = compute_moments(X, y)
    for name in "classes", "counts", "means", "within", "between", "scatters":
        assert not getattr(moments, name).flags.writeable
        with pytest.raises(AttributeError):
            setattr(moments, name, None)
    assert_moments_match(pickle.loads(pickle.dumps(moments)), X, y)


def test_linear_rule_stores_no_class_scatters():
    with pytest.raises(InputError, match="pooled scatter alone"):
        _ = LinearDiscriminant().fit(*draw_blobs()).moments_.scatters


@pytest.mark.parametrize("p", [4, 60, 200])
@pytest.mark.parametrize("scatters", [False, True])
@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])
def test_addition_and_subtraction_match_direct_computation(p, scatters, layout):
    X, y = draw_blobs(p=p)
    weights = np.arange(len(y)) % 3 + 1.0
    a, b, c = (
        compute_moments(layout(X[rows]), y[rows], weights[rows], scatters=scatters)
        for rows in np.split(np.arange(len(y)), [1, 30])
    )
    assert_moments_match(sum([a, b, c]), X, y, weights)
    assert_moments_match(c + (b + a), X, y, weights)
    assert_moments_match(a + b + c - b - a, X[30:], y[30:], weights[30:])


@every_rule
@pytest.mark.parametrize("p", [4, 35, 75, 300])
@pytest.mark.parametrize("weight_type", [None, "frequencies", "relative"])
@pytest.mark.filterwarnings("ignore::discrim.AssumptionWarning")
def test_subtraction_matches_refit_on_remaining_rows(make, p, weight_type):
    X, y = draw_blobs(p=p)
    frequencies = np.arange(len(y)) % 3 + 1.0
    weights = {None: np.ones(len(y)), "frequencies": frequencies, "relative": frequencies / 7}[weight_type]
    remainder = compute_moments(X, y, weights) - compute_moments(X[:25], y[:25], weights[:25])
    model, refit = (
        make(calibration=False).fit_moments(remainder),
        make(calibration=False).fit(X[25:], y[25:], weights[25:]),
    )
    assert_same_rule(model, refit, X, 1e-6)
    assert get_finding_texts(model).keys() == get_finding_texts(refit).keys()


@every_rule
@pytest.mark.parametrize("origin", [0, 0.1, 1e6])
def test_cancellation_error_is_treated_as_constant_column(make, origin):
    X, y = draw_blobs()
    X = np.c_[X, np.where(np.arange(len(y)) < 10, 1e3 * X[:, 0] ** 2, 0) + origin]
    model = make().fit_moments(compute_moments(X, y) - compute_moments(X[:10], y[:10]))
    assert_close(model.predict_log_proba(X), make().fit(X[10:, :4], y[10:]).predict_log_proba(X[:, :4]))
    assert "column 4" in get_finding_texts(model)["redundant_columns"]


@every_rule
@pytest.mark.parametrize("scenario", ["outlier", "near duplicate", "sum", "sum in the remaining rows"])
@pytest.mark.filterwarnings("ignore::discrim.AssumptionWarning")
def test_subtraction_is_accurate_or_reports_precision_loss(make, scenario):
    for magnitude in 1e2, 1e4, 1e6, 1e8, 1e12:
        X, y = draw_blobs()
        if scenario == "outlier":
            X[0] *= magnitude
        elif scenario == "near duplicate":
            X[:, 0] = X[:, 1] + X[:, 0] / min(magnitude, 1e8)
        else:
            X[:, 3] = X[:, 0] + X[:, 1] + magnitude**0.5
            X[:10, 3] += scenario != "sum"
        with warnings.catch_warnings(record=True, action="always", category=AssumptionWarning):
            model = make().fit_moments(compute_moments(X, y) - compute_moments(X[:10], y[:10]))
        if not any("subtraction" in finding.text for finding in model.findings_):
            assert_same_rule(model, make().fit(X[10:], y[10:]), X[10:], 1e-5)


@every_rule
def test_fully_subtracted_class_has_probability_zero(make):
    X, y = draw_blobs()
    model = make().fit_moments(compute_moments(X, y) - compute_moments(X[y == 0], y[y == 0]))
    expected = make().fit(X[y > 0], y[y > 0])
    assert_close(model.predict_proba(X), np.c_[np.zeros(len(y)), expected.predict_proba(X)])


def test_one_unit_of_a_frequency_can_be_subtracted():
    X, y = draw_blobs()
    weights = np.full(len(y), 3.0)
    remainder = compute_moments(X, y, weights) - compute_moments(X[:1], y[:1])
    weights[0] = 2
    assert_moments_match(remainder, X, y, weights)


def test_weight_type_is_determined_after_merging():
    X, y = draw_blobs()
    weights = np.where(np.arange(len(y)) < 50, 2, 0.5)
    integral, fractional = compute_moments(X[:50], y[:50], weights[:50]), compute_moments(X[50:], y[50:], weights[50:])
    assert_moments_match(integral + fractional, X, y, weights * weights.sum() / (weights @ weights))
    assert_moments_match(integral + fractional - fractional, X[:50], y[:50], weights[:50])


def test_incompatible_moments_are_rejected():
    X, y = draw_blobs()
    total, named = compute_moments(X, y), compute_moments(pd.DataFrame(X, columns=list("abcd")), y)
    with pytest.raises(InputError, match="3 and 4 columns"):
        total + compute_moments(X[:, :3], y)
    with pytest.raises(InputError, match="different columns"):
        named + compute_moments(pd.DataFrame(X, columns=list("abdc")), y)
    with pytest.raises(InputError, match="negative weight"):
        compute_moments(X[:20], y[:20]) - total
    with pytest.raises(InputError, match="Unknown class 3"):
        total - compute_moments(X[:20], y[:20] + 1)
    with pytest.raises(InputError, match="not among the others"):
        total - compute_moments(X[:20] * 50, y[:20])
