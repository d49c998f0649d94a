"""Edge-case data sets and a reference cross-validation that refits the model for every fold."""

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import clone

from discrim.core.rules.calibration import get_calibration
from discrim.models.access import get_fitted_model


def make_blobs(n=36, p=3, k=3, seed=0, separation=1.0):
    """Return overlapping, correlated classes of unequal size, labeled 0 to k - 1."""
    rng = np.random.default_rng(seed)
    y = rng.permutation(np.arange(n) % (k + 1) % k)
    X = rng.standard_normal((n, p)) + 0.6 * rng.standard_normal((n, 1))
    return X + rng.normal(2, separation * (3 / p) ** 0.5, (k, p))[y], y


def compute_oas_shrinkage(X, y):
    """Return equation 23 of Chen, Wiesel, Eldar and Hero (2010) for the pooled correlation matrix."""
    means = np.array([X[y == label].mean(axis=0) for label in range(y.max() + 1)])
    p, dof, squared_norm = X.shape[1], len(y) - len(means), (np.corrcoef((X - means[y]).T) ** 2).sum()
    return min(1, ((1 - 2 / p) * squared_norm + p**2) / ((dof + 1 - 2 / p) * (squared_norm - p)))


def _overwrite_row(X, value):
    X[5] = value
    return X


def _assign_new_class(y, rows):
    y[rows] = y.max() + 1
    return y


def _make_row_mask(X, row):
    return np.arange(len(X)) == row


EDGE_CASES = {
    "baseline": lambda X, y: (X, y),
    "dataframe": lambda X, y: (pd.DataFrame(X, index=np.arange(len(X))[::-1]).add_prefix("x"), y),
    "sparse": lambda X, y: (sparse.csr_array(X * (X > 1.5)), y),
    "float32": lambda X, y: (X.astype(np.float32), y),
    "extreme scales": lambda X, y: ((X + 1e4) * np.geomspace(1e-9, 1e9, X.shape[1]), y),
    "redundant": lambda X, y: (np.c_[X, X[:, 0] - 2 * X[:, 1], np.full(len(X), 0.1)], y),
    "separator": lambda X, y: (np.c_[X, 0.3 * (y == 1)], y),
    "separating linear combination": lambda X, y: (np.c_[X, X[:, 0] + (y == 1)], y),
    "varies in one row": lambda X, y: (np.c_[X, _make_row_mask(X, 5)], y),
    "separator except in one row": lambda X, y: (np.c_[X, (y == 1) + 0.5 * _make_row_mask(X, 5)], y),
    "outlier value": lambda X, y: (_overwrite_row(X, X[5] + 1e12 * (np.arange(X.shape[1]) == 0)), y),
    "outlier row": lambda X, y: (_overwrite_row(X, 1e6), y),
    "distant class": lambda X, y: (X + 1e6 * (y == 2)[:, None], y),
    "singleton": lambda X, y: (X, _assign_new_class(y, [5])),
    "two-row class": lambda X, y: (X, _assign_new_class(y, [5, 8])),
}


def make_edge_case(name, **shape):
    return EDGE_CASES[name](*make_blobs(**shape))


def make_weights(weight_kind, y):
    rng = np.random.default_rng(1)
    return {
        "frequencies": rng.integers(1, 4, len(y)).astype(float),
        "zeros": rng.integers(0, 4, len(y)).astype(float),
        "relative": rng.uniform(0.2, 3, len(y)),
        "tiny": rng.uniform(0.2, 3, len(y)) * 1e-12 * (rng.random(len(y)) > 0.1),
        "one fractional weight": np.where(_make_row_mask(y, 3), 0.5, 2.0),
        "one large weight": np.where(_make_row_mask(y, 3), 5.0, 1.0) * 1.1,
        "zero-weight class": 1.0 * (y != 1),
    }[weight_kind]


def get_weight_type(weights):
    return None if weights is None else "sampling" if (weights % 1).any() else "frequency"


def select_rows(X, rows):
    return X.iloc[rows] if hasattr(X, "iloc") else X[rows]


def make_splits(fold_ids):
    """Return one (train, test) index pair per distinct value of `fold_ids`."""
    return [(np.flatnonzero(fold_ids != fold), np.flatnonzero(fold_ids == fold)) for fold in np.unique(fold_ids)]


def _predict_all_classes(model, X, n_classes):
    proba = np.zeros((X.shape[0], n_classes))
    proba[:, model.classes_] = model.predict_proba(X)
    return proba, model.predict(X)


def refit_folds(model, X, y, splits, **per_row_arguments):
    """Return each row's mean probabilities over the folds, and its last prediction."""
    k = y.max() + 1
    proba, test_counts, predictions = np.zeros((len(y), k)), np.zeros(len(y)), np.full(len(y), -1)
    for train, test in splits:
        fit_arguments = {name: values[train] for name, values in per_row_arguments.items()}
        fitted = clone(model).fit(select_rows(X, train), y[train], **fit_arguments)
        fold_proba, predictions[test] = _predict_all_classes(fitted, select_rows(X, test), k)
        np.add.at(proba, test, fold_proba)
        np.add.at(test_counts, test, 1)
    return proba / np.where(test_counts > 0, test_counts, np.nan)[:, None], predictions


def refit_leave_one_out(model, X, y, weights=None, rows=None):
    """Refit without each of `rows` (or one unit of its frequency weight), using the priors of the full data."""
    weights = np.ones(len(y)) if weights is None else weights
    priors = np.bincount(y, weights) if model.priors is None else model.priors
    results = []
    for row in range(len(y)) if rows is None else rows:
        remaining_weights = weights.copy()
        remaining_weights[row] = 0 if (weights % 1).any() else max(remaining_weights[row] - 1, 0)
        train = np.flatnonzero(remaining_weights)
        fitted = clone(model).set_params(priors=np.asarray(priors)[np.unique(y[train])])
        fitted.fit(select_rows(X, train), y[train], sample_weight=remaining_weights[train])
        # A calibrated score has the term (b - 1) log(training proportion), for which all the rows are used.
        exponent = get_calibration(get_fitted_model(fitted).fit.rule, 0)[0] - 1
        ratios = np.bincount(y, weights)[fitted.classes_] / np.bincount(y, remaining_weights)[fitted.classes_]
        fitted = fitted.with_decision(priors=fitted.priors_ * ratios**exponent)
        results.append(_predict_all_classes(fitted, select_rows(X, [row]), y.max() + 1))
    return tuple(map(np.concatenate, zip(*results, strict=True)))


def assert_same_predictions(result, expected, rows=slice(None)):
    proba, predictions = expected
    np.testing.assert_allclose(result.proba[rows], proba, rtol=0, atol=1e-8)
    np.testing.assert_array_equal(result.predictions[rows], predictions)
