"""The "auto" shrinkage, its taper in the default rule, and borrowing by the classes of the quadratic rule."""

import itertools
from unittest.mock import Mock

import numpy as np
import pytest
from gaussian_rules import (
    assert_close,
    assert_same_rule,
    classical_rules,
    compute_textbook_covariances,
    draw_blobs,
    get_finding_texts,
)
from scipy.stats import norm

from discrim import ClassMoments, LinearDiscriminant, QuadraticDiscriminant, load, save
from discrim.core.covariance import auto_shrinkage

pytestmark = pytest.mark.filterwarnings("ignore::discrim.AssumptionWarning")


def compute_log_error(X, y, shrinkage, target):
    """Evaluate the documented error estimate with explicit matrix inverses."""
    S, counts = compute_textbook_covariances(X, y, 1)[0], np.bincount(y)
    scales = np.sqrt(S.diagonal() if target == "diagonal" else np.full(len(S), S.diagonal().mean()))
    R, means = S / np.outer(scales, scales), [X[y == code].mean(axis=0) / scales for code in range(len(counts))]
    H = np.linalg.inv((1 - shrinkage) * R + shrinkage * np.eye(len(R)))
    trace, terms = np.trace(R @ H), []
    inflation = 1 / (1 - (1 - shrinkage) * trace / (len(y) - len(counts)))
    for a, b in itertools.permutations(range(len(counts)), 2):
        d = means[a] - means[b]
        z = (d @ H @ d / 2 - inflation * trace / counts[a]) / (inflation * np.sqrt(d @ H @ R @ H @ d))
        terms.append(np.log(counts[a] / len(y)) + norm.logcdf(-z))
    return np.logaddexp.reduce(terms)


@pytest.mark.parametrize("p", [4, 40, 92, 150])
@pytest.mark.parametrize("target", ["diagonal", "identity"])
def test_auto_shrinkage_minimizes_the_error_estimate(p, target):
    X, y = draw_blobs(p=p)
    X *= np.geomspace(0.5, 2, p)
    amount = LinearDiscriminant(shrinkage="auto", shrinkage_target=target).fit(X, y).shrinkage_
    minimum = min(compute_log_error(X, y, candidate, target) for candidate in np.geomspace(1e-3, 1, 25))
    assert compute_log_error(X, y, amount, target) < minimum + 1e-3


def test_closest_class_pairs_give_nearly_the_amount_of_all_pairs(monkeypatch):
    X, y = draw_blobs(p=30, sizes=(4,) * 90)
    X += np.random.default_rng(0).normal(size=(90, 30))[y]
    amount = LinearDiscriminant(shrinkage="auto").fit(X, y).shrinkage_
    monkeypatch.setattr(auto_shrinkage, "MAX_CLASS_PAIRS", 10**6)
    assert amount == pytest.approx(LinearDiscriminant(shrinkage="auto").fit(X, y).shrinkage_, rel=0.35)


@pytest.mark.parametrize(
    ("p", "dof", "fraction"), [(9, 10, 0), (10, 10, 1), (10, 20, 1), (10, 30, 0.5), (10, 38, 0.1), (10, 40, 0)]
)
def test_default_shrinkage_tapers(p, dof, fraction):
    X, y = draw_blobs(p=p, sizes=(dof // 2 + 1,) * 2)
    model = LinearDiscriminant().fit(X, y)
    assert model.shrinkage_ == pytest.approx(fraction * LinearDiscriminant(shrinkage="auto").fit(X, y).shrinkage_)
    assert ("few rows" in get_finding_texts(model).get("shrinkage_applied", "")) == (fraction > 0)
    assert LinearDiscriminant(shrinkage=0).fit(X, y).shrinkage_ == 0


def test_tapered_rule_reports_a_leak_through_a_sum_of_columns():
    X, y = draw_blobs(p=12, sizes=(15, 15))
    X = np.c_[X, y - X[:, 0]]
    model = LinearDiscriminant().fit(X, y)
    assert {"perfect_separator", "shrinkage_applied"} <= get_finding_texts(model).keys()
    assert model.score(X, y) == 1


@pytest.mark.parametrize(
    ("p", "sizes", "shrinkage", "poolings"),
    [
        (10, (60, 16, 4), None, (0, 0.5, 1)),
        (10, (21, 13, 4), None, (0, 0.8, 1)),
        (10, (60, 16, 4), 0, (0, 0, 1)),
        (4, (40, 6, 3), None, (0, 0, 1)),
    ],
)
def test_only_small_classes_borrow(p, sizes, shrinkage, poolings):
    X, y = draw_blobs(p=p, sizes=sizes)
    model = QuadraticDiscriminant(shrinkage=shrinkage).fit(X, y)
    amount = LinearDiscriminant(shrinkage=shrinkage).fit(X, y).shrinkage_
    for code, pooling in enumerate(poolings):
        assert_close(model.covariance_[code], compute_textbook_covariances(X, y, pooling, amount)[code])
    assert "1 in class 2" in get_finding_texts(model)["shrinkage_applied"]
    assert "class 0" not in get_finding_texts(model)["shrinkage_applied"]


def test_large_class_with_a_constant_column_borrows_little():
    X, y = draw_blobs(sizes=(97, 50))
    X[y == 0, 1] = 3
    covariances = QuadraticDiscriminant().fit(X, y).covariance_
    assert_close(covariances[0], compute_textbook_covariances(X, y, 4 / (4 + 96))[0])
    assert_close(covariances[1], np.cov(X[y == 1].T))


def test_auto_quadratic_rule_keeps_correlations_that_separate_the_classes():
    rng, y = np.random.default_rng(0), np.arange(2000) % 2
    X = rng.normal(size=(2000, 2)) * 0.2 + rng.normal(size=(2000, 1)) * np.c_[np.ones(2000), 2 * y - 1]
    assert QuadraticDiscriminant(shrinkage="auto").fit(X, y).score(X, y) > 0.85


@classical_rules
@pytest.mark.parametrize(("p", "sizes"), [(20, (25, 15, 4)), (150, (20, 15, 10))])
def test_streams_moments_weights_and_units_agree_with_fit(make, p, sizes):
    X, y = draw_blobs(p=p, sizes=sizes)
    model, units, weights = make().fit(X, y), np.geomspace(1e-40, 1e40, p), np.arange(len(y)) % 2 + 1
    pairs = [
        (model, make().partial_fit(X[:17], y[:17]).partial_fit(X[17:], y[17:])),
        (model, make().fit_moments(ClassMoments.from_data(X, y))),
        (model, make().fit(X, y, np.full(len(y), 0.3))),
        (make().fit(X, y, weights), make().fit(X.repeat(weights, axis=0), y.repeat(weights))),
    ]
    for expected, actual in pairs:
        assert_close(actual.covariance_, expected.covariance_)
    assert_close(make().fit(X * units, y).predict_proba(X * units), model.predict_proba(X), 1e-7)


def test_wide_quadratic_rule_is_the_linear_rule_and_resumes_from_a_file(tmp_path):
    X, y = draw_blobs(p=150)
    model = QuadraticDiscriminant().fit(X, y)
    assert_same_rule(model, LinearDiscriminant().fit(X, y), X)
    save(QuadraticDiscriminant().fit(X[:60], y[:60]), tmp_path / "model")
    assert_close(load(tmp_path / "model").partial_fit(X[60:], y[60:]).covariance_, model.covariance_)


def test_default_shrinkage_decomposes_a_singular_covariance_once(monkeypatch):
    X, y = np.random.default_rng(0).standard_normal((50, 20)), np.arange(50) % 2
    monkeypatch.setattr(np.linalg, "svd", svd := Mock(wraps=np.linalg.svd))
    assert LinearDiscriminant().fit(np.c_[X, X[:, 0]], y).shrinkage_ > 0
    assert svd.call_count == 1
