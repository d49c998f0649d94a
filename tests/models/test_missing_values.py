"""Estimators with missing="fill", against marginals from SciPy and a row-by-row EM."""

import pickle

import numpy as np
import pytest
from reference_data import TESTS_DIRECTORY
from scipy import stats
from scipy.special import softmax
from sklearn.utils import get_tags
from sklearn.utils.estimator_checks import check_estimator

import discrim
from discrim import KernelDiscriminant, LinearDiscriminant, QuadraticDiscriminant, RegularizedDiscriminant

pytestmark = pytest.mark.filterwarnings("ignore::discrim.AssumptionWarning", "ignore::discrim.PrivacyWarning")

ESTIMATORS = [LinearDiscriminant, QuadraticDiscriminant, RegularizedDiscriminant, KernelDiscriminant]
METHODS = [
    *("predict", "predict_proba", "predict_log_proba", "decision_function", "discriminant_scores"),
    *("mahalanobis", "typicality", "predict_sets", "ties"),
]


def generate_rows(row_count, column_count=5, class_count=3, seed=0):
    rng = np.random.default_rng(seed)
    y = np.arange(row_count) % class_count
    means = np.random.default_rng(99).normal(size=(class_count, column_count)) * min(1, 2 / column_count**0.5)
    return 0.6 * rng.normal(size=(row_count, column_count)) + 0.8 * rng.normal(size=(row_count, 1)) + means[y], y


def remove_values(X, fraction=0.25, seed=1):
    is_missing = np.random.default_rng(seed).random(X.shape) < fraction
    is_missing[is_missing.all(axis=1), 0] = False
    return np.where(is_missing, np.nan, X)


def compute_marginal_probabilities(means, covariances, priors, X):
    def compute_log_density(row, mean, covariance):
        observed = ~np.isnan(row)
        return stats.multivariate_normal(mean[observed], covariance[np.ix_(observed, observed)]).logpdf(row[observed])

    scores = [[compute_log_density(row, *pair) for pair in zip(means, covariances, strict=True)] for row in X]
    return softmax(scores + np.log(priors), axis=1)


def run_reference_em(X, y):
    """Return the means and the pooled covariance, with the divisor n - k."""
    means, covariance = np.zeros((y.max() + 1, X.shape[1])), np.eye(X.shape[1])
    for _ in range(40):
        completed, scatter = X.copy(), np.zeros(covariance.shape)
        for row, mean in zip(completed, means[y], strict=True):
            missing, observed = np.isnan(row), ~np.isnan(row)
            coef = np.linalg.solve(covariance[observed][:, observed], covariance[observed][:, missing]).T
            row[missing] = mean[missing] + coef @ (row - mean)[observed]
            scatter[np.ix_(missing, missing)] += (covariance[missing] - coef @ covariance[observed])[:, missing]
        means = np.array([completed[y == code].mean(axis=0) for code in range(len(means))])
        covariance = (scatter + (completed - means[y]).T @ (completed - means[y])) / (len(y) - len(means))
    return means, covariance


@pytest.mark.parametrize("estimator", [LinearDiscriminant, QuadraticDiscriminant])
@pytest.mark.parametrize(("shape", "shrinkage"), [((300, 5), 0), ((30, 40), 0.3), ((30, 150), 0.3)])
@pytest.mark.parametrize("fraction", [0.05, 0.4])
def test_probabilities_are_the_exact_marginal(estimator, shape, shrinkage, fraction):
    X, y = generate_rows(*shape)
    model = estimator(shrinkage=shrinkage, priors=[1, 2, 3], missing="fill").fit(X, y)
    test = remove_values(generate_rows(8, shape[1], seed=2)[0], fraction)
    covariances = np.broadcast_to(model.covariance_, (3, shape[1], shape[1]))
    expected = compute_marginal_probabilities(model.means_, covariances, model.priors_, test)
    np.testing.assert_allclose(model.predict_proba(test), expected, atol=1e-9)


def test_batched_patterns_equal_single_rows():
    X, y = generate_rows(3000, 12)
    model, test = QuadraticDiscriminant(missing="fill").fit(X, y), remove_values(X)
    test[:1500] = np.where(np.arange(12) < 4, np.nan, X[:1500])
    expected = np.concatenate([model.mahalanobis(row[None]) for row in test[::100]])
    np.testing.assert_allclose(model.mahalanobis(test)[::100], expected, rtol=1e-10)


@pytest.mark.parametrize("estimator", [LinearDiscriminant, QuadraticDiscriminant])
@pytest.mark.parametrize("extra_column", ["none", "sum", "constant", "label", "label_sum"])
@pytest.mark.parametrize("removed", [[0], [1, 5], [0, 1, 3]])
def test_marginal_equals_a_refit_on_the_observed_columns(estimator, extra_column, removed):
    X, y = generate_rows(300, 6)
    columns = {"none": X[:, 5], "sum": X[:, 0] + X[:, 1], "constant": 7, "label": y // 2, "label_sum": y - X[:, 0]}
    X[:, 5] = columns[extra_column]
    test = X[:20].copy()
    test[:, removed] = np.nan
    model, refit = estimator(missing="fill").fit(X, y), estimator().fit(np.delete(X, removed, axis=1), y)
    has_separator = extra_column.startswith("label") and 5 not in removed
    methods = ["predict_proba"] if has_separator else ["predict_proba", "mahalanobis", "typicality"]
    for method in [*methods, "discriminant_scores", "decision_function"] if extra_column == "none" else methods:
        expected = getattr(refit, method)(np.delete(test, removed, axis=1))
        np.testing.assert_allclose(getattr(model, method)(test), expected, rtol=1e-5, atol=1e-5, err_msg=method)


def test_reduced_rank_marginal_uses_the_projected_means():
    X, y = generate_rows(400, class_count=4)
    model = LinearDiscriminant(n_components=1, reduced_rank=True, missing="fill").fit(X, y)
    means = X.mean(axis=0) + model.transform(model.means_) @ (model.covariance_ @ model.scalings_).T
    expected = compute_marginal_probabilities(means, [model.covariance_] * 4, model.priors_, remove_values(X[:20]))
    np.testing.assert_allclose(model.predict_proba(remove_values(X[:20])), expected, atol=1e-9)


@pytest.mark.parametrize("estimator", ESTIMATORS)
@pytest.mark.parametrize("fraction", [0, 0.2])
def test_every_method_survives_saving(estimator, fraction, tmp_path):
    X, y = generate_rows(150)
    model = estimator(priors=[1, 1, 2], calibration=True, missing="fill").fit(remove_values(X, fraction), y)
    test = np.vstack([np.full(5, np.nan), remove_values(X[:30])])
    discrim.save(model, tmp_path / "model.discrim")
    for restored in (discrim.load(tmp_path / "model.discrim"), pickle.loads(pickle.dumps(model))):
        for method in METHODS + ["transform"] * hasattr(model, "transform"):
            expected = getattr(model, method)(test)
            assert np.isfinite(expected).all()
            np.testing.assert_array_equal(getattr(restored, method)(test), expected, err_msg=method)
    np.testing.assert_allclose(model.predict_proba(test)[0], [0.25, 0.25, 0.5])


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_complete_rows_are_unaffected_and_infinity_is_refused(estimator):
    X, y = generate_rows(90)
    model, strict = estimator(missing="fill").fit(X, y), estimator().fit(X, y)
    np.testing.assert_array_equal(model.predict_proba(X), strict.predict_proba(X))
    X[0, 0] = np.nan
    with pytest.raises(discrim.InputError, match="NaN"):
        strict.predict(X)
    X[5, 2] = np.inf
    for call in (lambda: model.predict(X), lambda: model.fit(X, y), lambda: discrim.cross_validate(model, X, y)):
        with pytest.raises(discrim.InputError, match="infinity at row 5"):
            call()


def test_partial_fit_and_invalid_settings_are_refused():
    X, y = generate_rows(60)
    with pytest.raises(discrim.InputError, match="several passes"):
        LinearDiscriminant(missing="fill").partial_fit(remove_values(X), y)
    with pytest.raises(discrim.InputError, match="missing must be"):
        LinearDiscriminant(missing="drop").fit(X, y)


def test_estimates_equal_a_row_by_row_em():
    X, y = generate_rows(150, 4)
    model = LinearDiscriminant(missing="fill").fit(X := remove_values(X), y)
    means, covariance = run_reference_em(X, y)
    np.testing.assert_allclose(model.means_, means, atol=3e-4)
    np.testing.assert_allclose(model.covariance_, covariance, atol=3e-4)


@pytest.mark.parametrize("estimator", [LinearDiscriminant, QuadraticDiscriminant])
def test_estimates_are_unbiased_when_values_are_missing_at_random(estimator):
    X, y = generate_rows(20_000, 3, 2)
    X[y == 1] *= 1 + (estimator is QuadraticDiscriminant) * np.array([0, -2, 0])
    expected, X = estimator().fit(X, y), X.copy()
    X[X[:, 0] > np.quantile(X[:, 0], 0.7), 1] = np.nan
    model = estimator(missing="fill").fit(X, y)
    np.testing.assert_allclose(model.means_, expected.means_, atol=0.04)
    np.testing.assert_allclose(model.covariance_, expected.covariance_, atol=0.05)


@pytest.mark.parametrize("estimator", [LinearDiscriminant, QuadraticDiscriminant])
@pytest.mark.parametrize("shape", [(120, 4), (30, 20), (30, 200)])
def test_units_and_frequencies_change_no_estimate(estimator, shape):
    X, y = generate_rows(*shape)
    X, weights, scales = remove_values(X), 1 + np.arange(len(y)) % 2, np.geomspace(1e-9, 1e9, shape[1])
    weighted = estimator(shrinkage=0.2, missing="fill").fit(X, y, weights)
    scaled = estimator(shrinkage=0.2, missing="fill").fit((X + 100) * scales, y, weights)
    np.testing.assert_allclose(scaled.predict_proba((X + 100) * scales), weighted.predict_proba(X), atol=1e-4)
    repeated = estimator(shrinkage=0.2, missing="fill").fit(X.repeat(weights, axis=0), y.repeat(weights))
    np.testing.assert_allclose(repeated.means_, weighted.means_, atol=1e-3)


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_unobserved_columns_and_pairs_give_a_sound_rule(estimator):
    (X, y), (test, test_y) = generate_rows(240, 8), generate_rows(1000, 8, seed=3)
    expected = estimator().fit(X[:, 3:], y).score(test[:, 3:], test_y)
    X[y == 0, 0] = X[:, 1] = X[3:, 2] = X[:120, 3] = X[120:, 4] = np.nan
    assert estimator(missing="fill").fit(X, y).score(test, test_y) > expected - 0.06


@pytest.mark.parametrize(
    ("estimator", "shape"),
    [(LinearDiscriminant, (600, 8)), (QuadraticDiscriminant, (900, 8)), (LinearDiscriminant, (150, 300))],
)
def test_typicality_sets_and_probabilities_hold_on_new_rows(estimator, shape):
    (X, y), (test, test_y) = generate_rows(*shape), generate_rows(600, shape[1], seed=4)
    model, test = estimator(missing="fill").fit(remove_values(X), y), remove_values(test, seed=5)
    min_rate = 0.08 if shape[0] < shape[1] else 0.12  # On wide data, the smaller folds err toward typical.
    assert min_rate < np.mean(model.typicality(test)[np.arange(600), test_y] < 0.2) < 0.28
    assert model.predict_sets(test)[np.arange(600), test_y].mean() == pytest.approx(0.9, abs=0.06)
    assert model.predict_proba(test).max(axis=1).mean() == pytest.approx(model.score(test, test_y), abs=0.07)


def test_sets_cover_rows_that_are_less_complete_than_the_training_rows():
    (X, y), (test, test_y) = generate_rows(600), generate_rows(900, seed=4)
    sets = LinearDiscriminant(missing="fill").fit(X, y).predict_sets(remove_values(test, 0.6))
    assert sets[np.arange(900), test_y].mean() >= 0.9


def test_leave_one_out_refits_em_without_each_row():
    X, y = generate_rows(40, 3, 2)
    model, X = LinearDiscriminant(priors="equal", missing="fill"), remove_values(X)
    expected = [model.fit(np.delete(X, row, 0), np.delete(y, row)).predict_proba(X[[row]])[0] for row in range(40)]
    np.testing.assert_allclose(discrim.cross_validate(model, X, y, cv="loo").proba, expected, atol=1e-9)


@pytest.mark.parametrize("estimator", [LinearDiscriminant, QuadraticDiscriminant])
def test_chunks_beyond_the_sample_agree_with_an_array(estimator, monkeypatch):
    da = pytest.importorskip("dask.array")
    monkeypatch.setattr("discrim.core.data.reservoir.MAX_ROWS", 600)
    X, y = generate_rows(6000)
    X, model = remove_values(X), estimator(missing="fill")
    chunks = da.from_array(X, chunks=(2000, 5))
    expected = estimator(missing="fill").fit(X, y)
    np.testing.assert_allclose(model.fit(chunks, y).covariance_, expected.covariance_, atol=0.01)
    np.testing.assert_allclose(model.predict_proba(chunks).compute(), expected.predict_proba(X), atol=0.03)
    expected_error = discrim.cross_validate(model, X, y, cv=2).error_rate
    assert discrim.cross_validate(model, chunks, y, cv=2).error_rate == pytest.approx(expected_error, abs=0.003)


@pytest.mark.parametrize("estimator", [LinearDiscriminant, QuadraticDiscriminant])
def test_estimator_checks_pass(estimator):
    results = check_estimator(estimator(missing="fill"), on_skip=None, on_fail=None)
    assert {result["check_name"]: result["exception"] for result in results if result["status"] == "failed"} == {}
    assert get_tags(estimator(missing="fill")).input_tags.allow_nan
    assert not get_tags(estimator()).input_tags.allow_nan


def test_typicality_holds_for_complete_rows_after_a_shrunk_fit():
    (X, y), (test, test_y) = generate_rows(300, 100), generate_rows(600, 100, seed=4)
    typicality = LinearDiscriminant(missing="fill").fit(remove_values(X, 0.2), y).typicality(test)
    assert np.mean(typicality[np.arange(600), test_y] < 0.2) == pytest.approx(0.2, abs=0.1)


def test_version_1_model_with_fill_values_accepts_missing_values():
    directory = TESTS_DIRECTORY / "persistence" / "fixtures" / "version-1"
    assert discrim.load(directory / "table_filled.discrim").missing == "fill"
    assert discrim.load(directory / "linear.discrim").missing == "error"


@pytest.mark.parametrize("estimator", [LinearDiscriminant, QuadraticDiscriminant])
def test_dependent_columns_stay_redundant(estimator):
    (X, y), (test, _) = generate_rows(900, 6), generate_rows(200, 6, seed=4)
    for rows in (X, test):
        rows[:, 4], rows[:, 5] = 3 * rows[:, 3] + 50, rows[:, 0] + rows[:, 1]
    model = estimator(missing="fill").fit(remove_values(X, 0.2), y)
    assert "redundant_columns" in [finding.code for finding in model.findings_]
    assert np.abs(model.predict_proba(test) - estimator().fit(X, y).predict_proba(test)).mean() < 0.03


@pytest.mark.parametrize("estimator", ESTIMATORS[:3])
@pytest.mark.parametrize("row_count", [150, 6000])
def test_a_column_that_one_class_never_has_gets_a_finding(estimator, row_count):
    X, y = generate_rows(row_count)
    X[np.flatnonzero(y == 1)[1:], 2] = np.nan
    assert "missing_values" not in [finding.code for finding in estimator(missing="fill").fit(X, y).findings_]
    X[y == 1, 2] = np.nan
    texts = {finding.code: finding.text for finding in estimator(missing="fill").fit(X, y).findings_}
    assert "column 2 in class 1" in texts["missing_values"]


@pytest.mark.parametrize("estimator", [LinearDiscriminant, QuadraticDiscriminant])
@pytest.mark.parametrize("is_chunked", [False, True])
def test_a_rarely_observed_column_gets_its_regression_estimate(estimator, is_chunked):
    X, y = generate_rows(60_000, 3, 2)
    is_observed = np.random.default_rng(1).random(len(X)) < np.where(X[:, 0] > 0, 0.001, 0.009)
    # For a monotone pattern, the maximum likelihood estimate is the mean of the regression's predictions.
    design = np.column_stack([np.eye(2)[y], X[:, :2]])
    if estimator is QuadraticDiscriminant:
        design = np.hstack([design * (y == 0)[:, None], design * (y == 1)[:, None]])
    predictions = design @ np.linalg.lstsq(design[is_observed], X[is_observed, 2])[0]
    expected = [predictions[y == code].mean() for code in range(2)]
    X[~is_observed, 2] = np.nan
    if is_chunked:
        array = pytest.importorskip("dask.array")
        X, y = array.from_array(X, (20_000, 3)), array.from_array(y, 20_000)
    np.testing.assert_allclose(estimator(missing="fill").fit(X, y).means_[:, 2], expected, atol=0.005)
