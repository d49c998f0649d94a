import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from reference_data import SETS, load_reference_data
from scipy.special import softmax
from sklearn.base import clone
from sklearn.datasets import load_iris, make_circles, make_moons
from sklearn.metrics.pairwise import pairwise_kernels
from sklearn.model_selection import StratifiedKFold, cross_val_predict, train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from sklearn.utils.estimator_checks import parametrize_with_checks

from discrim import InputError, KernelDiscriminant, LinearDiscriminant, cross_validate
from discrim.cli.demo_data import make_ring_table
from discrim.core.kernel.feature_map import MOMENT_JITTER

IRIS = load_iris(return_X_y=True)


def make_noisy_moons(n, seed=0):
    return make_moons(n, noise=0.25, random_state=seed)


@parametrize_with_checks([KernelDiscriminant(), KernelDiscriminant(kernel="poly", gamma=0.1, shrinkage=0.1)])
@pytest.mark.filterwarnings("ignore")
def test_estimator_checks(estimator, check):
    check(estimator)


def test_ring_data_is_classified_without_error():
    table = make_ring_table()
    X, y = table.drop(columns="class"), table["class"]
    assert_array_equal(KernelDiscriminant().fit(X, y).predict(X), y)


def test_linear_kernel_with_negligible_shrinkage_matches_lda():
    X, y = IRIS
    kernel = KernelDiscriminant(kernel="linear", shrinkage=1e-12).fit(X, y)
    linear = LinearDiscriminant().fit(X, y)
    assert_allclose(kernel.predict_proba(X), linear.predict_proba(X), atol=1e-9)
    assert_allclose(kernel.transform(X), linear.transform(X), atol=1e-8)


@pytest.mark.parametrize("kernel", ["rbf", "poly"])
def test_fixed_hyperparameters_match_the_reference_formula(kernel):
    X, y = make_noisy_moons(60)
    X_test = make_noisy_moons(20, seed=1)[0]
    scale = StandardScaler().fit(X).transform
    gram = pairwise_kernels(scale(np.r_[X, X_test]), metric=kernel, gamma=0.7)
    eigenvalues, eigenvectors = np.linalg.eigh(gram)
    features = eigenvectors * np.sqrt(eigenvalues.clip(0))
    means = np.array([features[:60][y == code].mean(axis=0) for code in (0, 1)])
    pooled = (features[:60] - means[y]).T @ (features[:60] - means[y]) / 58
    coef = np.linalg.solve(0.8 * pooled + 0.2 * pooled.trace() / 60 * np.eye(80), means.T)
    expected = softmax(features[60:] @ coef - np.diag(means @ coef) / 2, axis=1)
    model = KernelDiscriminant(kernel=kernel, gamma=0.7, shrinkage=0.2).fit(X, y)
    assert_allclose(model.predict_proba(X_test), expected, atol=1e-5)


def test_probabilities_are_invariant_to_scale_and_origin():
    X, y = make_noisy_moons(120)
    X_rescaled = X * [1e-150, -1e200] + [3e-149, 1e202]
    assert_allclose(
        KernelDiscriminant().fit(X_rescaled, y).predict_proba(X_rescaled),
        KernelDiscriminant().fit(X, y).predict_proba(X),
        atol=1e-7,
    )


def test_integer_weights_equal_repeated_rows():
    X, y = make_noisy_moons(80)
    weights = np.random.default_rng(0).integers(0, 4, 80)
    weighted = KernelDiscriminant().fit(X, y, weights)
    repeated = KernelDiscriminant().fit(X.repeat(weights, axis=0), y.repeat(weights))
    assert_allclose(weighted.predict_proba(X), repeated.predict_proba(X), atol=1e-7)


def test_probabilities_are_invariant_to_weight_scale():
    X, y = make_noisy_moons(80)
    weights = np.random.default_rng(0).uniform(0.2, 2, 80)
    first, second = (KernelDiscriminant().fit(X, y, weights * scale) for scale in (1, 1e-5))
    assert_allclose(first.predict_proba(X), second.predict_proba(X), atol=1e-7)


def test_priors_follow_bayes_rule_after_calibration():
    X, y = make_noisy_moons(100)
    model = KernelDiscriminant().fit(X, y)
    odds = model.predict_proba(X) * [0.9, 0.1]
    expected = odds / odds.sum(axis=1, keepdims=True)
    assert_allclose(model.with_decision(priors=[0.9, 0.1]).predict_proba(X), expected, atol=1e-12)
    cost_sensitive = KernelDiscriminant(costs={1: 9}).fit(X, y)
    assert_array_equal(cost_sensitive.predict(X), model.predict_proba(X)[:, 1] > 0.1)


@pytest.mark.parametrize("repeat_count", [1, 6])
def test_confidence_is_low_on_noise(repeat_count):
    rng = np.random.default_rng(1)
    X, y = rng.normal(size=(120, 5)).repeat(repeat_count, axis=0), (np.arange(120) % 2).repeat(repeat_count)
    proba = KernelDiscriminant().fit(X, y).predict_proba(rng.normal(size=(500, 5)))
    assert proba.max(axis=1).mean() < 0.62


def test_groups_prevent_leakage_from_near_duplicates():
    rng = np.random.default_rng(2)
    groups = np.arange(40).repeat(5)
    X = rng.normal(size=(40, 4))[groups] + 0.01 * rng.normal(size=(200, 4))
    model = KernelDiscriminant().fit(X, groups % 2, groups=groups)
    assert model.predict_proba(X).max(axis=1).mean() < 0.85


def test_xor_of_binary_columns_is_learned():
    X = np.random.default_rng(0).integers(0, 2, (200, 2))
    y = X[:, 0] ^ X[:, 1]
    proba = KernelDiscriminant().fit(X, y).predict_proba(X)
    assert proba[np.arange(200), y].min() > 0.95


def test_basis_applied_to_moments_matches_basis_applied_to_rows(monkeypatch):
    X, y = make_noisy_moons(5000)
    model = KernelDiscriminant(gamma=1.0, shrinkage=0.01, n_landmarks=60)
    monkeypatch.setattr("discrim.core.kernel.feature_moments.ROW_JITTER", MOMENT_JITTER)
    by_row = clone(model).fit(X, y).predict_proba(X)
    monkeypatch.setattr("discrim.core.kernel.feature_moments.MAX_ROW_MAPPING_WORK", 0)
    assert_allclose(model.fit(X, y).predict_proba(X), by_row, atol=1e-6)
    assert model.n_landmarks_ == 60


def test_accuracy_calibration_and_typicality_on_large_data():
    X, y = make_circles(12_000, noise=0.1, factor=0.7, random_state=0)
    model = KernelDiscriminant(n_landmarks=80).fit(X[:9000], y[:9000])
    X, y = X[9000:], y[9000:]
    optimal_accuracy = np.mean((np.hypot(*X.T) < 0.85) == y)
    assert model.score(X, y) > optimal_accuracy - 0.01
    assert model.predict_proba(X).max(axis=1).mean() == pytest.approx(optimal_accuracy, abs=0.02)
    assert np.mean(model.typicality(X)[np.arange(3000), y] < 0.05) == pytest.approx(0.05, abs=0.02)
    assert model.typicality([[40.0, 40.0]]).max() < 0.01


def test_cross_validation_equals_refits():
    X, y = make_noisy_moons(90)
    folds = StratifiedKFold(3)
    expected = cross_val_predict(KernelDiscriminant(), X, y, cv=folds, method="predict_proba")
    assert_allclose(cross_validate(KernelDiscriminant(), X, y, cv=folds).proba, expected, atol=1e-8)


@pytest.mark.parametrize("kernel", ["rbf", "poly", "linear"])
def test_extreme_values_are_scored_and_infinity_raises(kernel):
    model = KernelDiscriminant(kernel=kernel).fit(*IRIS)
    assert_allclose(model.predict_proba(np.full((1, 4), 1e300)).sum(), 1)
    with pytest.raises(InputError, match="infinity at row 1, column 2"):
        model.predict([[1, 1, 1, 1], [1, 1, np.inf, 1]])


@pytest.mark.parametrize("parameters", [{"gamma": 0}, {"kernel": "cosine"}, {"n_landmarks": 0}])
def test_invalid_parameter_is_named_in_the_error(parameters):
    with pytest.raises(InputError, match=next(iter(parameters))):
        KernelDiscriminant(**parameters).fit(*IRIS)


@pytest.mark.parametrize("name", sorted(set(SETS) - {"default", "satellite", "crops"}))
def test_accuracy_on_real_data_is_comparable_to_svc(name):
    X, y = load_reference_data(name)
    accuracy_differences = []
    for seed in range(4):
        X_train, X_test, y_train, y_test = train_test_split(X, y, test_size=0.3, stratify=y, random_state=seed)
        baseline = make_pipeline(StandardScaler(), SVC()).fit(X_train, y_train)
        accuracy_differences.append(
            KernelDiscriminant().fit(X_train, y_train).score(X_test, y_test) - baseline.score(X_test, y_test)
        )
    assert np.mean(accuracy_differences) > -0.04


def test_gamma_search_adds_landmarks_for_a_detailed_boundary(monkeypatch):
    X = np.random.default_rng(0).uniform(0, 3, (400, 3))
    y = np.floor(X).sum(axis=1) % 2
    actual = KernelDiscriminant().fit(X, y).gamma_
    monkeypatch.setattr("discrim.core.kernel.tuning.COARSE_FRACTION", 1)
    monkeypatch.setattr("discrim.core.kernel.tuning.MAX_COARSE_LANDMARKS", 400)
    assert actual == KernelDiscriminant().fit(X, y).gamma_
