"""Calibration, typicality and prediction sets, checked on new rows and against refits."""

import copy
import pickle
import sqlite3

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.special import softmax
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import discrim
from discrim import KernelDiscriminant, LinearDiscriminant, QuadraticDiscriminant, RegularizedDiscriminant
from discrim.cli import main
from discrim.models.access import get_fitted_model

pytestmark = pytest.mark.filterwarnings("ignore::discrim.AssumptionWarning")


def draw_classes(n, p, shift, seed=0, k=2):
    rng, y = np.random.default_rng(seed), np.arange(n) % k
    return rng.standard_normal((n, p)) + shift * y[:, None], y


def compute_overconfidence(model, X, y):
    return model.predict_proba(X).max(axis=1).mean() - model.score(X, y)


@pytest.mark.parametrize(
    "model", [LinearDiscriminant(shrinkage=0), LinearDiscriminant(shrinkage=0.3), QuadraticDiscriminant(shrinkage=0)]
)
def test_held_out_scores_match_refits(model):
    X, y = draw_classes(90, 5, 0.4, k=3)
    scores = get_fitted_model(model.fit(X, y)).fit._measured_scores
    model = model.with_decision(priors="equal")
    refits = (copy.copy(model).fit(np.delete(X, row, 0), np.delete(y, row)) for row in np.argsort(y, kind="stable"))
    expected = [
        refit.predict_proba(X[[row]])[0] for refit, row in zip(refits, np.argsort(y, kind="stable"), strict=True)
    ]
    np.testing.assert_allclose(softmax(scores.log_likelihoods, axis=0).T, expected, atol=0.005)


@pytest.mark.parametrize("estimator", [LinearDiscriminant, QuadraticDiscriminant, RegularizedDiscriminant])
def test_wide_confidence_matches_accuracy(estimator):
    gaps = []
    for seed in range(8):
        X, y = draw_classes(860, 300, 0.17, seed)
        models = (estimator(calibration=setting).fit(X[:60], y[:60]) for setting in ("auto", False))
        gaps.append([compute_overconfidence(model, X[60:], y[60:]) for model in models])
    calibrated, textbook = np.mean(gaps, axis=0)
    assert abs(calibrated) < 0.05 < textbook - 0.05


def test_calibration_keeps_default_predictions_and_follows_bayes_rule():
    X, y = draw_classes(400, 200, 0.15, k=3)
    y = np.minimum(y, 1)
    model, textbook = (LinearDiscriminant(calibration=setting).fit(X[:60], y[:60]) for setting in ("auto", False))
    proba = model.predict_proba(X)
    np.testing.assert_array_equal(proba.argmax(axis=1), textbook.predict(X))
    reweighted = proba * [0.9, 0.1] / model.priors_
    expected = reweighted / reweighted.sum(axis=1, keepdims=True)
    np.testing.assert_allclose(model.with_decision(priors=[0.9, 0.1]).predict_proba(X), expected)
    np.testing.assert_array_equal(model.with_decision(costs=[[0, 4], [1, 0]]).predict(X), proba[:, 1] > 0.8)
    log_odds, boundary = np.log(proba[:, 1] / proba[:, 0]), model.boundary(1, 0)
    np.testing.assert_allclose(X @ model.coef_[0] + model.intercept_, log_odds)
    np.testing.assert_allclose(X @ boundary.linear + boundary.constant, log_odds)


def test_fixed_shrinkage_is_calibrated_only_on_request():
    X, y = draw_classes(40, 100, 0.1)
    settings = "auto", False, True
    auto, off, on = (
        LinearDiscriminant(shrinkage=0.5, calibration=value).fit(X, y).predict_proba(X) for value in settings
    )
    np.testing.assert_array_equal(auto, off)
    assert on.max() < off.max()
    with pytest.raises(discrim.InputError, match="calibration"):
        LinearDiscriminant(calibration="yes").fit(X, y)


def test_groups_are_held_out_together():
    rng, gaps = np.random.default_rng(0), []
    for seed in range(4):
        X, y = draw_classes(530, 100, 0.15, seed)
        groups = np.repeat(np.arange(30), 4)
        repeated = X[groups] + 0.2 * rng.standard_normal((len(groups), 100))
        models = (LinearDiscriminant().fit(repeated, y[groups], groups=value) for value in (groups, None))
        gaps.append([compute_overconfidence(model, X[30:], y[30:]) for model in models])
    grouped, ungrouped = np.mean(gaps, axis=0)
    assert abs(grouped) < 0.1 < ungrouped


@pytest.mark.parametrize(
    "wrap", [lambda model: model, lambda model: make_pipeline(StandardScaler(), model)], ids=["plain", "pipeline"]
)
def test_leave_one_out_is_not_optimistic_on_noise(wrap):
    data = (draw_classes(16, 100, 0, seed) for seed in range(8))
    assert np.mean([discrim.cross_validate(wrap(LinearDiscriminant()), *rows).error_rate for rows in data]) > 0.45


def test_chunks_weights_and_sparse_rows_give_the_same_record():
    X, y = draw_classes(60, 80, 0.2)
    weights = np.arange(60) % 3
    rows = np.repeat(np.arange(60), weights)
    stream = LinearDiscriminant()
    for chunk in np.array_split(rows[::-1], 4):
        stream.partial_fit(X[chunk], y[chunk])
    expected = LinearDiscriminant().fit(X[rows], y[rows])
    others = [
        stream,
        LinearDiscriminant().fit(X, y, sample_weight=weights),
        LinearDiscriminant().fit(sparse.csr_array(X[rows]), y[rows]),
        LinearDiscriminant().fit(da.from_array(X[rows], (25, 80)), da.from_array(y[rows], 25)),
    ]
    for model in others:
        np.testing.assert_allclose(model.predict_proba(X), expected.predict_proba(X), atol=1e-6)
        np.testing.assert_allclose(model.typicality(X), expected.typicality(X), atol=1e-6)


@pytest.mark.parametrize("chunk_count", [1, 40])
def test_sets_and_typicality_hold_in_a_rare_skewed_class(chunk_count):
    rng = np.random.default_rng(0)
    y = (np.arange(60_000) >= 59_400).astype(int)
    X, model = np.exp(rng.standard_normal((len(y), 4)) + 0.5 * y[:, None]), QuadraticDiscriminant()
    for rows in np.array_split(np.arange(len(y)), chunk_count):
        model.partial_fit(X[rows], y[rows])
    for code in (0, 1):
        new_rows = np.exp(rng.standard_normal((5000, 4)) + 0.5 * code)
        assert model.predict_sets(new_rows, 0.9)[:, code].mean() == pytest.approx(0.9, abs=0.045)
        assert (model.typicality(new_rows)[:, code] < 0.05).mean() == pytest.approx(0.05, abs=0.03)


@pytest.mark.parametrize(
    "fit",
    [
        KernelDiscriminant(n_landmarks=50).fit,
        KernelDiscriminant(n_landmarks=50, gamma=0.2, shrinkage="auto").fit,
        LinearDiscriminant(n_components=1, reduced_rank=True).fit,
        lambda X, y: LinearDiscriminant().fit_moments(LinearDiscriminant().fit(X, y).moments_),
        lambda X, y: LinearDiscriminant.from_parameters(np.outer([0, 0.7, 1.4], np.ones(4)), np.eye(4)),
    ],
    ids=["tuned kernel", "kernel", "reduced rank", "moments", "known"],
)
def test_sets_cover_new_rows(fit):
    X, y = draw_classes(6900, 4, 0.7, k=3)
    sets = fit(X[:900], y[:900]).predict_sets(X[900:], 0.8)
    assert sets[np.arange(6000), y[900:]].mean() == pytest.approx(0.8, abs=0.035)


def test_kernel_typicality_holds_on_wide_data():
    rates = []
    for seed in range(10):
        X, y = draw_classes(360, 500, 0.15, seed)
        rates.append(KernelDiscriminant().fit(X[:60], y[:60]).typicality(X[60:])[np.arange(300), y[60:]] < 0.05)
    assert np.mean(rates) == pytest.approx(0.05, abs=0.035)


def test_class_with_too_few_rows_is_never_ruled_out():
    X, y = draw_classes(16, 2, 9)
    model = LinearDiscriminant().fit(X, y)
    assert model.predict_sets(X, 0.9).all()  # With 8 rows, no rank is rarer than 1 in 9.
    assert not model.predict_sets(X, 0.8)[np.arange(16), 1 - y].any()
    with pytest.raises(discrim.InputError, match="coverage"):
        model.predict_sets(X, 90)


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_pickle_and_file_keep_the_record_without_rows(method, tmp_path):
    X, y = draw_classes(200, 5, 0.5)
    model = getattr(LinearDiscriminant(shrinkage="auto"), method)(X, y)
    new_rows = X.copy()
    X[:] = 0  # The model holds a copy.
    pickled = pickle.dumps(model)
    discrim.save(model, tmp_path / "model.discrim")
    for content in (pickled, (tmp_path / "model.discrim").read_bytes()):
        assert not any(value.tobytes() in content for value in new_rows[:, 0])
    expected = LinearDiscriminant(shrinkage="auto").fit(new_rows, y)
    for restored in (pickle.loads(pickled), discrim.load(tmp_path / "model.discrim")):
        for name in ("predict_proba", "typicality", "predict_sets"):
            np.testing.assert_allclose(getattr(restored, name)(new_rows), getattr(expected, name)(new_rows))


def test_simulated_calibration_is_reported():
    X, y = draw_classes(30, 50, 0.2)
    fitted = LinearDiscriminant().fit(X, y)
    models = fitted, LinearDiscriminant().fit_moments(fitted.moments_)
    assert [any("simulated" in finding.text for finding in model.findings_) for model in models] == [False, True]


def test_sql_gives_calibrated_probabilities():
    X, y = draw_classes(30, 40, 0.2, k=3)
    table = pd.DataFrame(X).add_prefix("x")
    model, connection = LinearDiscriminant(priors=[1, 2, 3], costs={0: 3}).fit(table, y), sqlite3.connect(":memory:")
    table.to_sql("t", connection)
    result = pd.read_sql(discrim.to_sql(model, "t"), connection)
    connection.close()
    np.testing.assert_allclose(result.filter(like="p_"), model.predict_proba(table), atol=1e-9)
    np.testing.assert_array_equal(result["predicted"], model.predict(table))


def test_predict_command_writes_sets(tmp_path):
    X, y = draw_classes(100, 2, 1.5)
    table = pd.DataFrame(X, columns=["u", "v"])
    model = LinearDiscriminant().fit(table, np.array(["a", "b"])[y])
    discrim.save(model, tmp_path / "model.discrim")
    table.to_csv(tmp_path / "new.csv", index=False)
    paths = [str(tmp_path / name) for name in ("model.discrim", "new.csv", "out.csv")]
    main(["predict", *paths[:2], "--coverage", "0.9", "--output", paths[2]])
    texts = {(True, True): "{a, b}", (True, False): "{a}", (False, True): "{b}", (False, False): "{}"}
    assert pd.read_csv(paths[2])["set"].tolist() == [texts[tuple(row)] for row in model.predict_sets(table).tolist()]


def test_analyze_calibrates_an_overconfident_classical_rule():
    X, y = draw_classes(2250, 50, 0)
    X = np.cumsum(X, axis=1)  # Shrinkage toward the diagonal cannot help.
    X[:, 25] += 1.2 * y
    table = pd.DataFrame(X).add_prefix("x").assign(label=y)
    analysis = discrim.analyze(table[:250], "label")
    assert "probabilities_calibrated" in [finding.code for finding in analysis.findings]
    assert abs(compute_overconfidence(analysis.model, table[250:], y[250:])) < 0.06


@pytest.mark.parametrize(
    "draw_weights", [lambda rng: np.full(90, 10), lambda rng: rng.exponential(size=90)], ids=["frequency", "relative"]
)
def test_sets_cover_new_rows_with_weights_on_wide_data(draw_weights):
    rng, coverages = np.random.default_rng(0), []
    for seed in range(10):
        X, y = draw_classes(690, 300, 0.1, seed, k=3)
        model = LinearDiscriminant().fit(X[:90], y[:90], sample_weight=draw_weights(rng))
        coverages.append(model.predict_sets(X[90:], 0.7)[np.arange(600), y[90:]].mean())
    assert np.mean(coverages) == pytest.approx(0.7, abs=0.06)


def test_resumed_stream_holds_out_its_new_rows():
    X, y = np.random.default_rng(0).standard_t(3, (9000, 10)), np.arange(9000) % 2
    model = pickle.loads(pickle.dumps(LinearDiscriminant(shrinkage="auto").partial_fit(X[:300], y[:300])))
    for rows, expects_simulation in ((slice(300, 310), True), (slice(310, 2000), False)):
        model.partial_fit(X[rows], y[rows])
        assert any("simulated" in finding.text for finding in model.findings_) == expects_simulation
    assert (model.typicality(X[2000:])[:, 0] < 0.01).mean() == pytest.approx(0.01, abs=0.006)


def test_loaded_quadratic_model_rejects_rows_that_need_class_covariances(tmp_path):
    X, y = draw_classes(200, 30, 0.3)
    fitted = QuadraticDiscriminant().fit(X[:20], y[:20])
    discrim.save(fitted, tmp_path / "model.discrim")
    model = discrim.load(tmp_path / "model.discrim").partial_fit(X[20:30], y[20:30])
    expected = model.predict_proba(X)
    with pytest.raises(discrim.InputError, match="only the pooled covariance"):
        model.partial_fit(X[30:], y[30:])
    np.testing.assert_array_equal(model.predict_proba(X), expected)
    resumed = pickle.loads(pickle.dumps(fitted)).partial_fit(X[20:], y[20:])
    np.testing.assert_allclose(resumed.covariance_, QuadraticDiscriminant().fit(X, y).covariance_, atol=1e-9)


def test_rare_class_in_the_last_rows_is_always_sampled():
    X = np.random.default_rng(0).standard_normal((52_000, 2))
    for row_count in range(40_000, 52_000, 1500):
        y = (np.arange(row_count) >= row_count - 400).astype(int)
        record = get_fitted_model(LinearDiscriminant().fit(X[:row_count], y)).fit.get_held_out_record()
        assert np.count_nonzero(record.codes) >= 160  # The quota of 200, less 4 standard deviations.
