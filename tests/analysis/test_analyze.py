"""End-to-end tests of `analyze`: the verdict, the findings and the JSON summary."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from reference_data import get_data_path
from scipy.special import ndtr

from discrim import ClassMoments, LinearDiscriminant, analyze, cross_validate
from discrim.cli.demo_data import load_demo_table, make_ring_table, make_tilted_table


def make_table(X, y):
    return pd.DataFrame(X).add_prefix("x").assign(y=y)


def make_shifted_classes(n=300, p=4, mean_difference=1.0, positive_fraction=0.5, seed=0):
    rng = np.random.default_rng(seed)
    y = (np.arange(n) < positive_fraction * n).astype(int)
    return rng.normal(size=(n, p)) + mean_difference * y[:, None], y


def get_severities(analysis):
    return {finding.code: finding.severity for finding in analysis.findings}


def get_finding_text(analysis, code):
    return next(finding.text for finding in analysis.findings if finding.code == code)


def test_iris_recommends_linear_although_box_m_rejects():
    analysis = analyze(load_demo_table("iris"), "class")
    assert analysis.verdict.recommended == "linear"
    assert isinstance(analysis.model, LinearDiscriminant)
    assert get_severities(analysis) == {"unequal_covariance": "info"}


@pytest.mark.parametrize("units", [(1, 1), (1e-6, 1e9)])
def test_ring_data_recommends_a_nonlinear_boundary(units):
    points = make_ring_table()
    points[["x1", "x2"]] *= np.array(units)
    analysis = analyze(points, "class")
    summary = analysis.to_dict()
    assert (summary["models"]["linear"]["training_errors"], summary["models"]["quadratic"]["training_errors"]) == (7, 0)
    assert analysis.verdict.recommended in ("regularized", "quadratic")
    assert analysis.verdict.cure == "boundary"
    assert get_severities(analysis) == {"unequal_covariance": "critical", "coincident_means": "warning"}
    assert analysis.covariance_price.interval[0] > 0


def test_two_class_summary_includes_fisher_direction():
    assert analyze(make_tilted_table(), "class").to_dict()["fisher"]["rotation_degrees"] == pytest.approx(
        63.7117, abs=1e-4
    )


@pytest.mark.parametrize("seed", range(3))
def test_gaussian_data_has_no_warning_and_interval_covers_bayes_error(seed):
    analysis = analyze(make_table(*make_shifted_classes(seed=seed)), "y")
    assert set(get_severities(analysis).values()) <= {"info"}
    assert analysis.verdict.recommended == "linear"
    assert analysis.verdict.cv_interval[0] < ndtr(-1) < analysis.verdict.cv_interval[1]


@pytest.mark.parametrize(("seed", "positive_fraction"), [(0, 0.5), (1, 0.5), (2, 0.05)])
def test_noise_recommends_no_model(seed, positive_fraction):
    analysis = analyze(
        make_table(*make_shifted_classes(120, mean_difference=0, positive_fraction=positive_fraction, seed=seed)), "y"
    )
    assert analysis.verdict.recommended == "none"
    assert get_severities(analysis)["no_better_than_chance"] == "critical"
    assert isinstance(analysis.model, LinearDiscriminant)


def test_checkerboard_selects_a_flexible_model():
    X = np.random.default_rng(0).uniform(0, 3, (400, 2))
    analysis = analyze(make_table(X, X.astype(int).sum(axis=1) % 2), "y")
    assert analysis.verdict.recommended in ("mixture", "kernel")


def test_model_errors_match_ten_fold_cross_validation():
    X, y = make_shifted_classes(150)
    summary = analyze(make_table(X, y), "y", priors={0: 0.8, 1: 0.2}).to_dict()
    baseline = cross_validate(LinearDiscriminant(priors=[0.8, 0.2]), X, y, cv=10)
    assert summary["models"]["linear"]["cv_error"] == pytest.approx(baseline.error_rate)
    assert summary["chance_error"] == pytest.approx(0.2)
    assert summary["decision"]["shift_log_odds"] == pytest.approx(np.log(4))


def test_verdict_reports_the_error_rate_of_a_rare_class():
    data = make_table(*make_shifted_classes(1000, mean_difference=0.6, positive_fraction=0.04))
    baseline = analyze(data, "y")
    assert baseline.verdict.recommended == "linear"
    assert "of class 1, which the overall figure hides" in baseline.verdict.text
    with_costs = analyze(data, "y", costs={1: 25})
    assert "judged by your costs" in with_costs.verdict.text
    assert with_costs.candidates.fitted["linear"].held_out.class_errors[1] < 0.4


def test_groups_prevent_leakage_between_near_duplicate_rows():
    rng = np.random.default_rng(0)
    patient = np.arange(30).repeat(6)
    data = make_table(rng.normal(size=(30, 5))[patient] + 0.05 * rng.normal(size=(180, 5)), patient % 2)
    assert analyze(data, "y", dependence="none").verdict.cv_error < 0.1
    grouped = analyze(data.assign(patient=patient), "y", groups="patient")
    assert grouped.verdict.recommended == "none"
    assert "not valid" in grouped.tables.entries["manova"].note


def test_stepwise_selection_is_repeated_in_each_fold():
    analysis = analyze(make_table(*make_shifted_classes(60, p=200, mean_difference=0)), "y", stepwise=True)
    assert analysis.candidates.fitted["linear"].training.error_rate < 0.1
    assert analysis.candidates.fitted["linear"].held_out.error_rate > 0.35
    assert analysis.to_dict()["tests_valid"] is False


def test_stepwise_model_accepts_all_input_columns():
    X, y = make_shifted_classes(p=2, mean_difference=2)
    data = make_table(np.c_[make_shifted_classes(mean_difference=0, seed=5)[0], X], y)
    model = analyze(data, "y", stepwise=True).model
    selected_columns = model.encoding_.output_names.tolist()
    assert {"x4", "x5"} <= set(selected_columns) < set(data)
    baseline = LinearDiscriminant().fit(data[selected_columns], y)
    assert_allclose(model.predict_proba(data), baseline.predict_proba(data[selected_columns]))


def test_findings_identify_label_leakage_duplicate_columns_and_outliers():
    X, y = make_shifted_classes()
    X[41, 0] = 60
    analysis = analyze(make_table(X, y).assign(leak=3.0 * y, duplicate=X[:, 1] * 2), "y")
    assert get_severities(analysis)["perfect_separator"] == get_severities(analysis)["outliers"] == "warning"
    assert "'leak'" in get_finding_text(analysis, "perfect_separator")
    assert "leaked" in analysis.verdict.text
    assert "'duplicate'" in get_finding_text(analysis, "redundant_columns")
    assert analysis.to_dict()["outlier_rows"] == [42]


def test_frequency_weights_give_the_tables_of_repeated_rows():
    data = make_table(*make_shifted_classes(60)).assign(w=np.arange(60) % 3 + 1)
    weighted = analyze(data, "y", weights="w", weight_type="frequency").to_dict()
    repeated = analyze(data.loc[data.index.repeat(data.w)], "y", ignore=["w"]).to_dict()
    assert weighted["data"]["counts"] == repeated["data"]["counts"]
    assert weighted["box_m"] == pytest.approx(repeated["box_m"])


def test_quadratic_rule_pools_the_covariance_of_categorical_columns():
    X, y = make_shifted_classes(p=2)
    is_site_b = (np.random.default_rng(1).random(300) < 0.5) & (y == 1)
    data = make_table(X * (1 + y[:, None]), y).assign(site=np.where(is_site_b, "b", "a"))
    model = analyze(data, "y").candidates.fitted["quadratic"].model
    encoded = np.c_[data[["x0", "x1"]], is_site_b]
    pooled = ClassMoments.from_data(encoded, y).within / 298
    assert model.shrinkage_ == 0
    assert_allclose(model.covariance_[:, 2], [pooled[2]] * 2, atol=1e-12)
    assert_allclose(model.typicality(data), model.typicality(data.assign(site="a")))


def test_incomplete_rows_are_classified_by_the_marginal():
    data = make_table(*make_shifted_classes())
    data.loc[::4, "x0"] = np.nan
    analysis = analyze(data, "y")
    assert analysis.to_dict()["data"]["rows_used"] == 300
    assert analysis.verdict.cv_error < 0.25
    model, incomplete = analysis.model, data[::4]
    marginal = LinearDiscriminant.from_parameters(model.means_[:, 1:], model.covariance_[1:, 1:])
    assert_allclose(model.predict_proba(incomplete), marginal.predict_proba(incomplete.to_numpy()[:, 1:-1]))


def test_large_data_is_subsampled_with_a_note(monkeypatch):
    monkeypatch.setattr("discrim.analysis.comparison.work_plan.MAX_COMPARED_ROWS", 400)
    analysis = analyze(make_table(*make_shifted_classes(2000, positive_fraction=0.2)), "y")
    assert "sample of" in analysis.candidates.notes[0]
    assert analysis.chance_error == pytest.approx(0.2)
    assert analysis.model.moments_.counts.sum() == 2000


@pytest.mark.parametrize(
    "data",
    [
        make_table(*make_shifted_classes(12, p=40)),
        make_table(make_shifted_classes(20)[0], [0] * 10 + [1] * 9 + [2]),
        make_table(np.ones((10, 2)), [0, 1] * 5),
        make_table([[2.0], [2], [5], [5]], [0, 0, 1, 1]),
        make_table(make_shifted_classes(40)[0] * 1e200, make_shifted_classes(40)[1]),
    ],
    ids=["wide", "single-row class", "constant", "four rows", "large magnitude"],
)
def test_degenerate_data_gives_strict_json_and_html(data):
    analysis = analyze(data, "y")
    summary = json.loads(json.dumps(analysis.to_dict(), allow_nan=False))
    assert (
        summary["verdict"]["cv_interval"][0] <= summary["verdict"]["cv_error"] <= summary["verdict"]["cv_interval"][1]
    )
    assert analysis.verdict.text.split(".")[0] in analysis.to_html()


def test_penguins_are_analyzed_with_default_options():
    analysis = analyze(get_data_path("penguins"), "class")
    assert (analysis.to_dict()["data"]["rows_used"], get_severities(analysis)["missing_values"]) == (344, "info")
    assert analysis.to_dict()["models"]["quadratic"]["cv_error"] < 0.02


def test_informative_feature_is_detected_under_very_unequal_costs():
    data = make_table(*make_shifted_classes(800, p=1, mean_difference=2.5, positive_fraction=0.25))
    assert analyze(data, "y", costs={1: 50}).verdict.recommended == "linear"
    weak_feature_verdict = analyze(
        make_table(*make_shifted_classes(400, p=1, mean_difference=0.8)), "y", costs={1: 1000}
    ).verdict
    assert weak_feature_verdict.recommended == "none"
    assert "do say something" in weak_feature_verdict.text


def test_prevalence_sets_the_model_priors():
    analysis = analyze(make_table(*make_shifted_classes(mean_difference=2)), "y", positive=1, prevalence=0.02)
    assert_allclose(analysis.model.priors_, [0.98, 0.02])
    assert analysis.screening.threshold == pytest.approx(0.5)


def test_verdict_reports_shifted_test_rows():
    X, y = make_shifted_classes()
    assert "But on the test rows" in analyze(make_table(X, y), "y", test=make_table(X + 2, y)).verdict.text
