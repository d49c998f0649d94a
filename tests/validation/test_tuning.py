"""Tuning curves of "cv" hyperparameters match explicit refits and depend only on the data."""

import itertools

import numpy as np
import pytest
from scipy.special import softmax
from sklearn.base import clone
from sklearn.pipeline import make_pipeline
from validation.refits import compute_oas_shrinkage, make_blobs, make_edge_case, make_splits, make_weights, select_rows

from discrim import (
    InputError,
    LinearDiscriminant,
    MarkerSelector,
    QuadraticDiscriminant,
    RegularizedDiscriminant,
    cross_validate,
)
from discrim.core.covariance.parameters import GaussianHyperparameters
from discrim.core.data.folds import build_partitions
from discrim.core.data.labeled_data import as_labeled_data
from discrim.core.tuning.calibrated_loss import (
    PROBABILITY_SMOOTHING,
    build_inverse_temperatures,
    interpolate_minimum_loss,
)
from discrim.core.tuning.search import tune_covariance

LOSS_TOLERANCE = 2e-5  # Tuning computes probabilities in float32.
TUNED_MODELS = {
    "linear": LinearDiscriminant(shrinkage="cv"),
    "quadratic": QuadraticDiscriminant(shrinkage="cv"),
    "regularized": RegularizedDiscriminant(),
    "markers": MarkerSelector(),
}
parametrize_tuned_models = pytest.mark.parametrize("model", TUNED_MODELS.values(), ids=list(TUNED_MODELS))


def make_two_fold_splits(y):
    return make_splits(np.arange(len(y)) % 2)


def compute_row_losses(fitted, X, y, inverse_temperatures):
    """Return (len(inverse_temperatures), len(y)) losses."""
    proba = softmax(np.multiply.outer(inverse_temperatures, fitted.predict_log_proba(X)), axis=2)
    true_class_proba = proba[:, np.arange(len(y)), fitted.classes_.searchsorted(y)]
    return -np.log((1 - PROBABILITY_SMOOTHING) * true_class_proba + PROBABILITY_SMOOTHING / len(fitted.classes_))


def compute_refit_losses(model, X, y, weights, inverse_temperatures):
    """Return the weighted mean losses, or None if shrinkage=0 was requested but a fold needed shrinkage."""
    losses, loss_weights = [], []
    uncalibrated = {name: False for name in model.get_params() if name == "calibration"}
    for train, test in make_two_fold_splits(y):
        fitted = clone(model).set_params(**uncalibrated).fit(select_rows(X, train), y[train], weights[train])
        if model.shrinkage == 0 and fitted.shrinkage_:
            return None
        rows = test[np.isin(y[test], y[train])]
        losses.append(compute_row_losses(fitted, select_rows(X, rows), y[rows], inverse_temperatures))
        loss_weights += weights[rows].tolist()
    return np.average(np.hstack(losses), axis=1, weights=loss_weights)


def compute_refit_loss(model, X, y, weights):
    losses = compute_refit_losses(model, X, y, weights, build_inverse_temperatures(X.shape[1]))
    return np.inf if losses is None else float(interpolate_minimum_loss(losses))


def assert_curve_matches_refits(model, X, y, weights=None, step=1):
    weights = np.ones(len(y)) if weights is None else weights
    fitted = clone(model).set_params(cv=make_two_fold_splits(y)).fit(X, y, weights)
    curve = fitted.tuning_
    for index in itertools.islice(np.ndindex(curve.loss.shape), None, None, step):
        grid_point = zip(curve.settings.items(), index, strict=True)
        fixed_model = clone(model).set_params(**{name: values[i] for (name, values), i in grid_point})
        assert curve.loss[index] == pytest.approx(compute_refit_loss(fixed_model, X, y, weights), abs=LOSS_TOLERANCE)
    best_parameters = {name: curve.best[name] for name in curve.settings}
    best_model = clone(model).set_params(**best_parameters, calibration=True)
    assert compute_refit_loss(best_model, X, y, weights) == pytest.approx(curve.loss.min(), abs=LOSS_TOLERANCE)
    np.testing.assert_allclose(fitted.predict_proba(X), best_model.fit(X, y, weights).predict_proba(X))


@pytest.mark.parametrize(
    "model",
    [
        TUNED_MODELS["linear"],
        TUNED_MODELS["quadratic"],
        LinearDiscriminant(shrinkage="cv", shrinkage_target="identity"),
        RegularizedDiscriminant(pooling=0.3, shrinkage_target="identity"),
        RegularizedDiscriminant(shrinkage="auto"),
        RegularizedDiscriminant(shrinkage=None),
    ],
)
@pytest.mark.parametrize("p", [3, 40])
@pytest.mark.filterwarnings("ignore:There are few rows")
def test_curve_matches_refits(model, p):
    assert_curve_matches_refits(model, *make_blobs(n=50, p=p))


@pytest.mark.parametrize("p", [3, 40])
def test_pooling_shrinkage_grid_matches_refits(p):
    assert_curve_matches_refits(TUNED_MODELS["regularized"], *make_blobs(n=50, p=p), step=3)


@pytest.mark.parametrize("model", [TUNED_MODELS["linear"], TUNED_MODELS["quadratic"]])
@pytest.mark.parametrize("p", [3, 40])
@pytest.mark.parametrize("name", ["sparse", "redundant", "separator", "outlier value", "distant class", "singleton"])
def test_curve_matches_refits_on_edge_cases(model, p, name):
    assert_curve_matches_refits(model, *make_edge_case(name, n=50, p=p), step=6)


@pytest.mark.parametrize("weight_kind", ["zeros", "relative"])
@pytest.mark.parametrize("shape", [{"n": 60}, {"n": 1500, "p": 20}])
def test_weighted_curve_matches_refits(weight_kind, shape):
    X, y = make_blobs(**shape)
    assert_curve_matches_refits(TUNED_MODELS["regularized"], X, y, make_weights(weight_kind, y), step=23)


@pytest.mark.parametrize("p", [3, 40])
def test_reduced_rank_curve_matches_refits(p):
    (X, y), unit_weights = make_blobs(n=50, p=p), np.ones(50)
    data = as_labeled_data(X, y)
    partitions = build_partitions(make_two_fold_splits(y), data, None, tuning=True)
    settings = GaussianHyperparameters(1.0, "cv", n_components=1, reduced_rank=True)
    curve = tune_covariance(data, partitions, settings)[0]
    for shrinkage, loss in zip(curve.settings["shrinkage"], curve.loss, strict=True):
        fixed_model = LinearDiscriminant(shrinkage=shrinkage, n_components=1, reduced_rank=True)
        assert loss == pytest.approx(compute_refit_loss(fixed_model, X, y, unit_weights), abs=LOSS_TOLERANCE)


@pytest.mark.parametrize("name", ["baseline", "sparse", "distant class"])
def test_marker_curve_matches_refits(name):
    X, y = make_edge_case(name, n=40, p=25)
    curve = MarkerSelector(cv=make_two_fold_splits(y)).fit(X, y).tuning_
    inverse_temperatures = build_inverse_temperatures(25)
    losses = np.zeros((len(inverse_temperatures), len(curve.loss)))
    for train, test in make_two_fold_splits(y):
        ranked_columns = MarkerSelector(25).fit(X[train], y[train]).selected_
        shrinkage = compute_oas_shrinkage(X[train].toarray() if name == "sparse" else X[train], y[train])
        for index, n_features in enumerate(curve.settings["n_features"]):
            X_selected = X[:, ranked_columns[:n_features]]
            fold_model = LinearDiscriminant(shrinkage=shrinkage).fit(X_selected[train], y[train])
            losses[:, index] += compute_row_losses(fold_model, X_selected[test], y[test], inverse_temperatures).sum(1)
    np.testing.assert_allclose(curve.loss, interpolate_minimum_loss(losses / len(y)), atol=LOSS_TOLERANCE)


@pytest.mark.parametrize("name", ["baseline", "separator", "distant class", "outlier value"])
@pytest.mark.parametrize("p", [3, 40])
def test_loss_is_minimum_over_inverse_temperatures(name, p):
    X, y = make_edge_case(name, n=80, p=p)
    curve = LinearDiscriminant(shrinkage="cv", cv=make_two_fold_splits(y)).fit(X, y).tuning_
    dense_grid = np.geomspace(build_inverse_temperatures(X.shape[1])[-1], 1, 200)
    for shrinkage, loss in zip(curve.settings["shrinkage"][1::3], curve.loss[1::3], strict=True):
        losses = compute_refit_losses(LinearDiscriminant(shrinkage=shrinkage), X, y, np.ones(80), dense_grid)
        assert loss == pytest.approx(losses.min(), rel=0.02)


def test_copies_of_columns_do_not_increase_diagonal_rule_loss():
    """Eight copies multiply the scores by 8, which saturates the probabilities and changes no prediction."""
    y = np.arange(200) // 100
    X = np.random.default_rng(0).standard_normal((200, 4)) + 0.7 * y[:, None]
    model = LinearDiscriminant(shrinkage="cv", cv=make_two_fold_splits(y))
    original, copied = (model.fit(features, y).tuning_.loss[-1] for features in (X, np.tile(X, 8)))
    assert copied == pytest.approx(original, rel=0.02)


@pytest.mark.parametrize(
    ("marker_count", "shift", "max_error_ratio"), [(3, 1.8, 0.7), (40, 0.7, 1.15), (400, 0.3, 0.8)]
)
def test_tuned_marker_count_matches_or_beats_fixed_count(marker_count, shift, max_error_ratio):
    y, error_rates = np.arange(1060) % 2, {"cv": 0, 100: 0}
    for X in np.random.default_rng(0).standard_normal((4, len(y), 600)):
        X[:, :marker_count] += shift * y[:, None]
        for n_features in error_rates:
            model = make_pipeline(MarkerSelector(n_features), LinearDiscriminant(shrinkage=0.9)).fit(X[:60], y[:60])
            error_rates[n_features] += 1 - model.score(X[60:], y[60:])
    assert error_rates["cv"] < max_error_ratio * error_rates[100]


def test_separator_is_the_only_marker_in_wide_data():
    X, y = make_blobs(n=60, p=300)
    assert MarkerSelector().fit(np.c_[X, y], y).selected_ == [300]


def test_marker_count_with_frequency_weights_matches_repeated_rows():
    X, y = make_blobs(n=40, p=300, separation=2)
    weights = make_weights("zeros", y).astype(int)
    repeated = MarkerSelector().fit(X.repeat(weights, axis=0), y.repeat(weights))
    assert MarkerSelector().fit(X, y, weights).selected_ == repeated.selected_


@parametrize_tuned_models
@pytest.mark.parametrize("p", [4, 50])
def test_curve_is_invariant_to_feature_scale_and_offset(model, p):
    X, y = make_blobs(n=45, p=p)
    rescaled = (X - 100) * np.geomspace(1e-30, 1e30, p)
    first, second = (clone(model).fit(features, y).tuning_ for features in (X, rescaled))
    np.testing.assert_allclose(first.loss, second.loss, atol=1e-6)
    assert first.best == second.best


@parametrize_tuned_models
@pytest.mark.parametrize("p", [4, 50])
def test_frequency_weights_match_repeated_rows(model, p):
    X, y = make_blobs(n=60, p=p)
    weights = make_weights("zeros", y).astype(int)
    weighted = clone(model).fit(X, y, weights).tuning_
    repeated = clone(model).fit(X.repeat(weights, axis=0), y.repeat(weights)).tuning_
    np.testing.assert_allclose(weighted.loss, repeated.loss, atol=1e-6)


@parametrize_tuned_models
def test_curve_is_invariant_to_class_labels(model):
    X, y = make_blobs(n=45)
    first, second = (clone(model).fit(X, labels).tuning_ for labels in (y, np.array(list("cab"))[y]))
    np.testing.assert_allclose(first.loss, second.loss)


@parametrize_tuned_models
def test_zero_weight_class_does_not_affect_curve(model):
    X, y = make_blobs(n=60)
    weighted, dropped = clone(model).fit(X, y, y != 1), clone(model).fit(X[y != 1], y[y != 1])
    np.testing.assert_allclose(weighted.tuning_.loss, dropped.tuning_.loss)


def test_priors_and_costs_are_applied_after_tuning():
    (X, y), decision = make_blobs(n=60), {"priors": [0.1, 0.1, 0.8], "costs": {1: 9}}
    default_model, decision_model = RegularizedDiscriminant().fit(X, y), RegularizedDiscriminant(**decision).fit(X, y)
    np.testing.assert_array_equal(default_model.tuning_.loss, decision_model.tuning_.loss)
    np.testing.assert_array_equal(default_model.with_decision(**decision).predict(X), decision_model.predict(X))


@parametrize_tuned_models
def test_tuning_keeps_groups_together(model):
    X, y = make_blobs(n=48)
    groups = np.arange(48) % 3
    grouped_curve = clone(model).set_params(cv=3).fit(X, y, groups=groups).tuning_
    explicit_split_curve = clone(model).set_params(cv=make_splits(groups)).fit(X, y).tuning_
    np.testing.assert_allclose(grouped_curve.loss, explicit_split_curve.loss)


def test_tuned_pooling_reflects_true_covariance_structure():
    rng, y = np.random.default_rng(0), np.arange(400) % 2
    X = rng.standard_normal((400, 8)) + 0.5 * y[:, None]
    assert RegularizedDiscriminant().fit(X, y).pooling_ >= 0.75
    assert RegularizedDiscriminant().fit(X * (1 + 2 * y[:, None]), y).pooling_ <= 0.2
    assert LinearDiscriminant().fit(X, y).tuning_ is None


def test_large_fold_is_scored_on_representative_subsample():
    (X, y), model = make_blobs(n=12_000), TUNED_MODELS["linear"]
    curve = clone(model).set_params(cv=make_two_fold_splits(y)).fit(X, y).tuning_
    full_data_loss = compute_refit_loss(LinearDiscriminant(shrinkage=1), X, y, np.ones(len(y)))
    assert curve.loss[-1] == pytest.approx(full_data_loss, rel=0.05)


@parametrize_tuned_models
def test_curve_has_finite_loss_despite_overflowing_value(model):
    X, y = make_blobs(n=60)
    X[5, 0] = 1e200
    assert np.isfinite(clone(model).fit(X, y).tuning_.loss).any()


@parametrize_tuned_models
def test_insufficient_rows_error_names_class(model):
    with pytest.raises(InputError, match="class 'b' has 1"):
        clone(model).fit([[0.0], [1.0], [5.0]], ["a", "a", "b"])


def test_informative_columns_are_selected_by_name():
    X, y = make_edge_case("dataframe", n=80, p=200, k=2, separation=0)
    X.iloc[:, [7, 150]] += np.outer(y, [3, -4])
    selector = MarkerSelector().fit(X, y)
    assert selector.selected_[:2] == ["x150", "x7"]
    assert selector.transform(X).shape == (80, selector.tuning_.best["n_features"])


@pytest.mark.parametrize("p", [6, 60])
def test_marker_scores_are_correlation_adjusted_t_scores(p):
    X, y = make_blobs(n=30, p=p, k=2)
    covariance = LinearDiscriminant(shrinkage=compute_oas_shrinkage(X, y)).fit(X, y).covariance_
    standard_deviations = np.sqrt(covariance.diagonal())
    eigenvalues, eigenvectors = np.linalg.eigh(covariance / np.outer(standard_deviations, standard_deviations))
    mean_difference = X[y == 1].mean(0) - X[y == 0].mean(0)
    t_scores = mean_difference / standard_deviations / np.sqrt((1 / np.bincount(y)).sum())
    adjusted_t_scores = eigenvectors @ (t_scores @ eigenvectors / np.sqrt(eigenvalues))
    np.testing.assert_allclose(MarkerSelector(2).fit(X, y).scores_, 2 * adjusted_t_scores**2, atol=1e-9)


def test_separator_ranks_first_and_constant_column_last():
    X, y = make_blobs()
    ranked_columns = MarkerSelector(9).fit(np.c_[np.ones(36), X, y], y).selected_
    assert (ranked_columns[0], ranked_columns[-1], len(ranked_columns)) == (4, 0, 5)
    assert MarkerSelector().fit(np.c_[X, y], y).selected_ == [3]


def test_single_column_gives_one_point_curve():
    curve = MarkerSelector().fit(*make_blobs(p=1)).tuning_
    assert curve.settings["n_features"].tolist() == [1]
    assert curve.loss.shape == (1,)


@pytest.mark.parametrize(("n_features", "n_trials"), [(10, 12), ("cv", 6)])
def test_nested_marker_selection_on_noise_gives_chance_error(n_features, n_trials):
    rng, y, nested_error_rates, leaked_error_rates = np.random.default_rng(0), np.arange(50) % 2, [], []
    for X in rng.standard_normal((n_trials, 50, 150)):
        model = make_pipeline(MarkerSelector(n_features, cv=3), LinearDiscriminant())
        nested_error_rates.append(cross_validate(model, X, y, 5).error_rate)
        X_selected = MarkerSelector(10).fit_transform(X, y)
        leaked_error_rates.append(cross_validate(LinearDiscriminant(), X_selected, y, 5).error_rate)
    assert np.mean(nested_error_rates) == pytest.approx(0.5, abs=0.07)
    assert np.mean(leaked_error_rates) < 0.3
