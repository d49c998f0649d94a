"""About 5% of new members have a typicality under 0.05, for every fitting method."""

from functools import partial

import numpy as np
import pytest
from gaussian_rules import assert_close, draw_blobs
from scipy import stats

from discrim import ClassMoments, LinearDiscriminant, QuadraticDiscriminant, RegularizedDiscriminant

make_pooled = partial(RegularizedDiscriminant, pooling=0.5, shrinkage=None)
make_identity_shrunk = partial(LinearDiscriminant, shrinkage=0.3, shrinkage_target="identity")
SETTINGS = {
    "linear": (LinearDiscriminant, 50, 20),
    "quadratic": (QuadraticDiscriminant, 50, 10),
    "linear, shrunk": (partial(LinearDiscriminant, shrinkage="auto"), 50, 20),
    "linear, barely shrunk": (partial(LinearDiscriminant, shrinkage=0.01), 50, 20),
    "linear, identity": (make_identity_shrunk, 50, 20),
    "quadratic, shrunk": (partial(QuadraticDiscriminant, shrinkage=0.3), 50, 20),
    "pooled": (make_pooled, 50, 20),
    "linear, wide": (LinearDiscriminant, 40, 150),
    "linear, wide, identity": (make_identity_shrunk, 40, 150),
    "linear, wide, barely shrunk": (partial(LinearDiscriminant, shrinkage=1e-6), 40, 150),
    "quadratic, wide": (QuadraticDiscriminant, 40, 150),
    "pooled, wide": (make_pooled, 40, 150),
}


def fit_rows(model, X, y, rng):
    return model.fit(X, y)


def fit_moments(model, X, y, rng):
    return model.fit_moments(ClassMoments.from_data(X, y))


def fit_with_relative_weights(model, X, y, rng):
    return model.fit(X, y, rng.uniform(0.3, 1.7, len(y)))


def fit_with_class_weights(model, X, y, rng):
    return model.fit(X, y, np.where(y, 0.1, 1))


@pytest.mark.parametrize("fit", [fit_rows, fit_moments, fit_with_relative_weights, fit_with_class_weights])
@pytest.mark.parametrize(("make", "n", "p"), SETTINGS.values(), ids=SETTINGS)
@pytest.mark.filterwarnings("ignore::discrim.AssumptionWarning")
def test_five_percent_of_new_members_are_flagged(make, n, p, fit):
    rng, typicalities = np.random.default_rng(0), []
    y = np.arange(n + 100) % 2
    for _ in range(30 if p < n else 15):
        X = rng.normal(size=(len(y), p)) + rng.normal(size=(len(y), 3)) @ rng.normal(0, 0.4, (3, p))
        X += y[:, None]
        model = fit(make(), X[:n], y[:n], rng)
        typicalities.append(model.typicality(X[n:])[np.arange(100), y[n:]])
    assert 0.015 < np.mean(np.less(typicalities, 0.05)) < 0.1
    assert 0.38 < np.mean(typicalities) < 0.62


def test_small_sample_flags_five_percent_where_chi_square_flags_half():
    rng, y, flagged = np.random.default_rng(0), np.arange(150) % 2, []
    for _ in range(200):
        X = rng.normal(size=(150, 20)) + y[:, None]
        model, true_class_index = LinearDiscriminant(shrinkage=0).fit(X[:50], y[:50]), (np.arange(100), y[50:])
        chi_square_tails = stats.chi2.sf(model.mahalanobis(X[50:]), 20)
        flagged.append([model.typicality(X[50:])[true_class_index] < 0.05, chi_square_tails[true_class_index] < 0.05])
    typicality_rate, chi_square_rate = np.mean(flagged, axis=(0, 2))
    assert typicality_rate == pytest.approx(0.05, abs=0.01)
    assert chi_square_rate > 0.45


@pytest.mark.parametrize("weights", [(1, 2, 3), (0.3, 1, 1.7)], ids=["frequencies", "relative"])
def test_weighted_wide_moments_flag_outliers_and_few_members(weights):
    rng, y, flagged = np.random.default_rng(0), np.arange(140) % 2, []
    for _ in range(10):
        X = rng.normal(size=(140, 150)) + y[:, None]
        moments = ClassMoments.from_data(X[:40], y[:40], rng.choice(weights, 40))
        model = LinearDiscriminant().fit_moments(moments)
        flagged.append(model.typicality(X[40:])[np.arange(100), y[40:]] < 0.05)
        assert np.mean(model.typicality(X[40:] * 2) < 0.05) > 0.95
    assert np.mean(flagged) < 0.1


def test_classical_rule_uses_the_predictive_f_distribution():
    X, y = draw_blobs()
    model, counts, p = LinearDiscriminant().fit(X, y), np.bincount(y), X.shape[1]
    dof = len(X) - 3
    f_statistic = model.mahalanobis(X) * counts / (counts + 1) * (dof - p + 1) / (dof * p)
    assert_close(model.typicality(X), stats.f.sf(f_statistic, p, dof - p + 1))


def test_known_parameters_use_the_chi_square_distribution():
    model = LinearDiscriminant.from_parameters([(0, 0), (3, 0)], np.eye(2))
    assert_close(model.typicality([(1, 1)]), stats.chi2.sf([[2, 5]], 2))


@pytest.mark.parametrize(("make", "n", "p"), SETTINGS.values(), ids=SETTINGS)
def test_outlier_is_typical_of_no_class(make, n, p):
    X, y = draw_blobs(p=p, sizes=(n // 2, n // 2))
    model = make().fit(X, y)
    assert model.typicality(X[:3] * [[30], [1e100], [1e300]]).max() < 1e-3
