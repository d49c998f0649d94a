"""Shrinkage, pooling, and data too small or too wide for the classical rules."""

import tracemalloc
from functools import partial

import numpy as np
import pytest
from gaussian_rules import (
    assert_close,
    assert_same_rule,
    classical_rules,
    compute_textbook_covariances,
    compute_textbook_distances,
    compute_textbook_log_proba,
    draw_blobs,
    every_rule,
    get_finding_texts,
)
from scipy import sparse

from discrim import InputError, LinearDiscriminant, QuadraticDiscriminant, RegularizedDiscriminant

SMALL_X = np.array([(0, 1), (1, 3), (2, 2), (3, 0), (4, 2), (6, 1), (1, 5), (2, 7), (4, 6)], dtype=float)
SMALL_Y = np.repeat([0, 1, 2], 3)


@pytest.mark.parametrize("p", [4, 30, 92, 95, 150])
@pytest.mark.parametrize("target", ["diagonal", "identity"])
@pytest.mark.parametrize("pooling", [0, 0.3, 1])
def test_every_shape_follows_the_formula(p, target, pooling):
    (X, y), units = draw_blobs(p=p), np.geomspace(0.3, 3, p)
    X, X_new = X * units, draw_blobs(1, p)[0] * units
    for shrinkage in 1e-4, 0.25, 1:
        parameters = {"pooling": pooling, "shrinkage": shrinkage, "shrinkage_target": target}
        model = RegularizedDiscriminant(**parameters).fit(X, y)
        covariances = compute_textbook_covariances(X, y, pooling, shrinkage, target)
        expected = compute_textbook_log_proba(X, y, X_new, pooling, shrinkage, target)
        assert_close(model.predict_log_proba(X_new), expected, 1e-7)
        assert_close(model.mahalanobis(X_new), compute_textbook_distances(X, y, X_new, covariances), 1e-7)
        assert_close(model.covariance_, covariances)


@pytest.mark.parametrize(("make", "pooling"), [(LinearDiscriminant, 1), (QuadraticDiscriminant, 0)])
@pytest.mark.parametrize("shrinkage", [None, 0, 0.3, "auto"])
@pytest.mark.parametrize("p", [4, 150])
def test_pooling_endpoints_equal_the_classical_rules(make, pooling, shrinkage, p):
    X, y = draw_blobs(p=p)
    model = make(shrinkage=shrinkage).fit(X, y)
    assert_same_rule(RegularizedDiscriminant(pooling=pooling, shrinkage=shrinkage).fit(X, y), model, X)
    model = make(shrinkage=shrinkage, calibration=False).fit(X, y)
    is_forced, borrows = p > len(X) and not shrinkage, p > len(X) and pooling == 0 and shrinkage != 0.3
    expected = compute_textbook_log_proba(X, y, X, 1 if borrows else pooling, model.shrinkage_)
    assert_close(model.predict_log_proba(X), expected, 1e-7)
    assert ("shrinkage_applied" in get_finding_texts(model)) == (is_forced or borrows)
    assert (model.shrinkage_ > 0) == (is_forced or bool(shrinkage))


@classical_rules
def test_automatic_shrinkage_decreases_with_row_count(make):
    small_model, large_model = (make(shrinkage="auto").fit(*draw_blobs(p=8, sizes=(n, n))) for n in (10, 2000))
    assert 0 < large_model.shrinkage_ < 0.2 < small_model.shrinkage_ <= 1


def test_canonical_scores_of_wide_data_have_unit_variance_under_the_shrunk_covariance():
    X, y = draw_blobs(p=150)
    model = LinearDiscriminant().fit(X, y)
    assert_close(model.scalings_.T @ model.covariance_ @ model.scalings_, np.eye(2))
    assert_close(model.transform(X), (X - X.mean(axis=0)) @ model.scalings_)


@every_rule
@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_wide_data_forms_no_square_matrix(make, container):
    X, y = draw_blobs(p=5000, sizes=(10, 10))
    tracemalloc.start()
    predictions = make().fit(container(X), y).predict(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert predictions.tolist() == y.tolist()
    assert peak < 15 * X.nbytes


@every_rule
def test_on_wide_data_only_single_columns_separate(make):
    X, y = draw_blobs(p=120)
    assert "perfect_separator" not in get_finding_texts(make().fit(X, y))
    model = make().fit(np.c_[X, y, np.ones(len(y))], y)
    assert "column 120" in get_finding_texts(model)["perfect_separator"]
    assert "column 121" in get_finding_texts(model)["redundant_columns"]
    assert model.predict(np.c_[X, 2 - y, np.ones(len(y))]).tolist() == (2 - y).tolist()


@classical_rules
def test_fit_exceeding_memory_is_rejected_with_advice(make):
    n, p = 2_100_000, 1_000_000
    with pytest.raises(InputError, match=r"needs about [\d,.]+ GB.*fewer columns"):
        make().fit(np.broadcast_to(1.0, (n, p)), np.arange(n) % 2)


@every_rule
def test_two_values_with_zero_within_class_variance(make):
    X, y = [[2], [2], [5], [5]], [0, 0, 1, 1]
    assert make().fit(X, y).predict(X).tolist() == y


@classical_rules
def test_one_two_row_class_among_singleton_classes(make):
    model = make().fit(SMALL_X[:5], [0, 1, 2, 3, 3])
    assert model.shrinkage_ > 0
    assert "shrinkage_applied" in get_finding_texts(model)
    assert model.predict(SMALL_X[:3]).tolist() == [0, 1, 2]


def test_column_constant_in_one_class_uses_the_pooled_variance():
    X = SMALL_X.copy()
    X[:3, 1] = 1
    model = QuadraticDiscriminant(shrinkage=0.3).fit(X, SMALL_Y)
    assert model.predict(X).tolist() == SMALL_Y.tolist()
    assert_close(model.covariance_, compute_textbook_covariances(X, SMALL_Y, 0, 0.3))


@pytest.mark.parametrize(
    "make", [LinearDiscriminant, QuadraticDiscriminant, partial(RegularizedDiscriminant, pooling=0.5)]
)
@pytest.mark.parametrize("shrinkage", [None, 0.01, 0.5, 1, "auto"])
def test_diagonal_shrinkage_is_invariant_to_units(make, shrinkage):
    unscaled, scaled = (
        make(shrinkage=shrinkage).fit(X, SMALL_Y).predict_proba(X) for X in (SMALL_X, SMALL_X * [1000, 1])
    )
    assert_close(scaled, unscaled)


@pytest.mark.parametrize("origin", [0, 0.1, 1e9])
@pytest.mark.filterwarnings("ignore::discrim.AssumptionWarning")
def test_collinear_means_have_one_axis(origin):
    X = np.tile(SMALL_X[:3], (3, 1)) + np.outer(SMALL_Y, [0.7, 0.3]) + origin
    model = LinearDiscriminant().fit(X, SMALL_Y)
    assert model.transform(X).shape[1] == len(model.get_feature_names_out()) == 1


@classical_rules
def test_twelve_rows_of_forty_columns(make):
    X, y = draw_blobs(p=40, sizes=(6, 6))
    model = make().fit(X, y)
    assert f"{model.shrinkage_:.3g}" in get_finding_texts(model)["shrinkage_applied"]
    assert model.predict(X).tolist() == y.tolist()


@every_rule
def test_one_row_in_every_class_is_an_error(make):
    with pytest.raises(InputError, match="one row in every class"):
        make().fit(SMALL_X, np.arange(9))
