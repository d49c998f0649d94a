"""Seeded Gaussian classes, and the textbook rules in plain NumPy as reference implementations."""

from functools import partial

import numpy as np
import pytest
from scipy.special import log_softmax

from discrim import LinearDiscriminant, QuadraticDiscriminant, RegularizedDiscriminant

RULES = {
    "linear": LinearDiscriminant,
    "quadratic": QuadraticDiscriminant,
    "regularized": partial(RegularizedDiscriminant, pooling=0.4, shrinkage=0.2),
}
every_rule = pytest.mark.parametrize("make", RULES.values(), ids=RULES)
classical_rules = pytest.mark.parametrize("make", [LinearDiscriminant, QuadraticDiscriminant])


def draw_blobs(seed=0, p=4, sizes=(40, 30, 25)):
    """Return shuffled rows of overlapping classes with correlated columns, and their labels."""
    rng = np.random.default_rng(seed)
    y = rng.permutation(np.repeat(np.arange(len(sizes)), sizes))
    noise = rng.normal(size=(len(y), p)) + 0.6 * rng.normal(size=(len(y), 1))
    deviations = rng.uniform(0.7, 1.4, (len(sizes), p))
    return noise * deviations[y] + rng.normal(0, 2 / p**0.5, (len(sizes), p))[y], y


def compute_textbook_covariances(X, y, pooling, shrinkage=0.0, target="diagonal"):
    groups = [X[y == label] for label in np.unique(y)]
    class_covariances = [np.atleast_2d(np.cov(rows.T)) for rows in groups]
    pooled = sum((len(rows) - 1) * S for rows, S in zip(groups, class_covariances, strict=True))
    pooled /= len(X) - len(groups)
    covariances = []
    for S in class_covariances:
        blend = (1 - pooling) * S + pooling * pooled
        variances = np.where(blend.diagonal() > 0, blend.diagonal(), pooled.diagonal())
        if target == "identity":
            variances = np.full(len(S), blend.trace() / len(S))
        covariances.append((1 - shrinkage) * blend + shrinkage * np.diag(variances))
    return np.array(covariances)


def compute_textbook_distances(X, y, X_new, covariances):
    differences = [X_new - X[y == label].mean(axis=0) for label in np.unique(y)]
    pairs = zip(differences, covariances, strict=True)
    return np.array([np.vecdot(difference, np.linalg.solve(S, difference.T).T) for difference, S in pairs]).T


def compute_textbook_log_proba(X, y, X_new, pooling, shrinkage=0.0, target="diagonal"):
    covariances = compute_textbook_covariances(X, y, pooling, shrinkage, target)
    penalties = compute_textbook_distances(X, y, X_new, covariances) + np.linalg.slogdet(covariances)[1]
    return log_softmax(np.log(np.unique_counts(y).counts) - penalties / 2, axis=1)


def assert_close(actual, expected, tolerance=1e-9):
    """Use an absolute `tolerance` below 1 and a relative one above it. A NaN never matches."""
    assert np.shape(actual) == np.shape(expected)
    np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance, equal_nan=False)


def assert_same_rule(first, second, X, tolerance=1e-9):
    assert first.classes_.tolist() == second.classes_.tolist()
    assert_close(first.predict_log_proba(X), second.predict_log_proba(X), tolerance)


def get_finding_texts(model):
    return {finding.code: finding.text for finding in model.findings_}
