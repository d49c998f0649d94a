"""A fit raises AssumptionWarning on unstable data, and never on well-behaved data."""

import itertools
from functools import partial

import numpy as np
import pytest
from gaussian_rules import RULES, draw_blobs
from reference_data import BUNDLED_SETS, load_reference_data

from discrim import (
    AssumptionWarning,
    ClassMoments,
    KernelDiscriminant,
    LinearDiscriminant,
    MarkerSelector,
    RegularizedDiscriminant,
    StepwiseSelector,
)

ESTIMATORS = RULES | {
    "shrunk": partial(LinearDiscriminant, shrinkage="auto"),
    "tuned": RegularizedDiscriminant,
    "kernel": partial(KernelDiscriminant, random_state=0),
    "markers": partial(MarkerSelector, 1),
    "stepwise": StepwiseSelector,
}


def draw_separated_classes(p, sizes):
    """Return `draw_blobs` with class means at least two standard deviations apart."""
    X, y = draw_blobs(seed=p, p=p, sizes=sizes)
    for label in range(len(sizes)):
        X[y == label, 0] += 4 * label - X[y == label, 0].mean()
    return X, y


DATA_LOADERS = {name: partial(load_reference_data, name) for name in BUNDLED_SETS} | {
    "one column": partial(draw_separated_classes, 1, (30, 30)),
    "small": partial(draw_separated_classes, 2, (12, 12)),
    "imbalanced": partial(draw_separated_classes, 5, (300, 25)),
    "many classes": partial(draw_separated_classes, 3, (25,) * 8),
    "many columns": partial(draw_separated_classes, 40, (150, 150, 150)),
}


def parametrize_fits(estimators):
    """Parametrize `make` and `load_data` with every pair of an estimator and a data set."""
    cases = []
    for (name, make), (data_name, load_data) in itertools.product(estimators.items(), DATA_LOADERS.items()):
        if (name, data_name) != ("linear", "breast_cancer"):  # Its columns are nearly collinear; see below.
            cases.append(pytest.param(make, load_data, id=f"{name}-{data_name}"))
    return pytest.mark.parametrize(("make", "load_data"), cases)


@parametrize_fits(ESTIMATORS)
def test_fit_on_well_behaved_data_does_not_warn(make, load_data):
    make().fit(*load_data())


@parametrize_fits(RULES)
def test_weighted_streamed_and_moment_fits_do_not_warn(make, load_data):
    X, y = load_data()
    make().fit(X, y, np.random.default_rng(0).uniform(0.5, 1.5, len(y)))
    make().fit_moments(ClassMoments.from_data(X, y))
    make().partial_fit(X[:3], y[:3]).partial_fit(X[3:], y[3:]).predict(X)


@pytest.mark.parametrize("name", ["iris", "wine"])
def test_well_behaved_data_has_no_findings(name):
    assert LinearDiscriminant().fit(*load_reference_data(name)).findings_ == []


def draw_near_duplicate_columns():
    X, y = draw_blobs()
    return np.c_[X, X[:, 0] + 1e-3 * X[::-1, 1]], y


@pytest.mark.parametrize(
    ("data", "message"), [(draw_blobs(p=15, sizes=(15, 15)), "few rows"), (draw_near_duplicate_columns(), "0, 4")]
)
def test_unstable_rule_warns_unless_it_is_shrunk(data, message):
    with pytest.warns(AssumptionWarning) as caught:
        model = LinearDiscriminant(shrinkage=0).fit(*data)
    assert any("'unstable_direction'" in str(warning.message) and warning.filename == __file__ for warning in caught)
    assert any(message in finding.text for finding in model.findings_)
    LinearDiscriminant(shrinkage=0.1).fit(*data)


def test_nearly_collinear_radius_and_perimeter_warn():
    with pytest.warns(AssumptionWarning, match="near-duplicate columns"):
        model = LinearDiscriminant().fit(*load_reference_data("breast_cancer"))
    assert any("mean radius" in finding.text for finding in model.findings_)
