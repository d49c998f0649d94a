"""Classification results, pairwise tests and Mardia's tests, against published values, refits and plain formulas."""

from importlib.metadata import version

import numpy as np
import pytest
from numpy.testing import assert_allclose
from reference_data import get_data_path, load_reference_data
from scipy import stats
from sklearn.metrics import cohen_kappa_score, confusion_matrix
from table_builders import build_tables, make_gaussian_data

from discrim import LinearDiscriminant, analyze
from discrim.analysis import classical_statistics
from discrim.stats import classification, normality
from discrim.stats.pairwise import apply_holm_adjustment


def test_iris_matches_published_output():
    analysis = analyze(get_data_path("iris"), "class")
    tables, summary = analysis.tables, analysis.to_dict()
    assert summary["version"] == version("discrim")
    # The SAS manual's DISCRIM and CANDISC examples.
    assert summary["leave_one_out"]["confusion"] == [[50, 0, 0], [0, 48, 2], [0, 1, 49]]
    assert_allclose(tables["leave_one_out"].loc["versicolor"], [0, 48, 2, 50, 0, 96, 4])
    assert_allclose(tables["classification_summary"], [[98, 0.97, 100 / 3]] * 2)
    assert_allclose(tables["pairwise"]["f"], [550.189, 1098.274, 105.313], atol=5e-4)
    assert (summary["pairwise"]["df1"], summary["pairwise"]["df2"]) == (4, 144)
    # R's MVN::mvn for setosa, and dprep::mardia, whose covariance has the divisor n - 1.
    setosa = tables["normality"].loc["setosa", ["skewness_chi2", "skewness_p", "kurtosis_z", "kurtosis_p"]]
    assert_allclose(setosa, [25.664, 0.177, 1.295, 0.195], atol=5e-4)
    assert_allclose(tables["normality"]["skewness_chi2"] * (49 / 50) ** 3, [24.15508, 23.70393, 24.72568], atol=1e-5)


@pytest.mark.filterwarnings("ignore::discrim.AssumptionWarning")
@pytest.mark.parametrize("weight_type", [None, "frequency", "sampling"])
@pytest.mark.parametrize("costs", [None, {1: 4}])
def test_leave_one_out_matches_refits(weight_type, costs):
    rng, y, priors = np.random.default_rng(1), np.repeat(range(4), [1, 12, 15, 9]), [0.1, 0.2, 0.4, 0.3]
    X = np.c_[rng.normal(size=(len(y), 3)) + y[:, None] / 2, np.arange(len(y)) == 5]  # Row 5 needs a refit.
    weights = {None: np.ones(len(y)), "frequency": 1.0 + np.arange(len(y)) % 3, "sampling": rng.uniform(1, 3, len(y))}
    weights, predictions = weights[weight_type], []
    for row in range(len(y)):
        retained = weights - (np.arange(len(y)) == row) * (weights if weight_type == "sampling" else 1)
        model = LinearDiscriminant(priors=priors, costs=costs, shrinkage=0).fit(X, y, retained)
        predictions.append(model.predict(X[[row]])[0])
    results = build_tables(X, y, weights, priors=priors, costs=costs)[2]["leave_one_out"]
    scale = weights.sum() / (weights @ weights) if weight_type == "sampling" else 1
    assert_allclose(results["confusion"], scale * confusion_matrix(y, predictions, sample_weight=weights))
    assert_allclose(results["kappa"], cohen_kappa_score(y, predictions, sample_weight=weights))
    assert_allclose(results["percent_correct"], 100 * np.average(y == predictions, weights=weights))


def test_pairwise_test_of_two_classes_is_the_manova():
    summary = build_tables(*make_gaussian_data(sizes=(10, 25)))[2]
    for key in "f", "p":
        assert_allclose(summary["pairwise"][key][0][1], summary["manova"]["wilks"][key])


def test_holm_adjustment_covers_each_pair_once():
    assert_allclose(apply_holm_adjustment(np.array([0.04, 0.01, 0.03, 0.6, 0.7])), [0.12, 0.05, 0.12, 1, 1])
    X, y = np.random.default_rng(0).normal(size=(80, 2)), np.arange(80) % 4
    table = build_tables(X + y[:, None] / 2, y, y != 3)[0]["pairwise"]
    assert table.index.tolist() == ["0 vs. 1", "0 vs. 2", "1 vs. 2"]
    assert_allclose(table["p_holm"].min(), 3 * table["p"].min())


@pytest.mark.parametrize(("row_count", "column_count"), [(30, 12), (600, 3)])
def test_mardia_statistics_match_the_definition(row_count, column_count, monkeypatch):
    monkeypatch.setattr(normality, "BLOCK_VALUES", 500)
    X, y = make_gaussian_data(sizes=(row_count, 40), p=column_count)
    centered = X[y == 0] - X[y == 0].mean(axis=0)
    products = centered @ np.linalg.solve(centered.T @ centered / row_count, centered.T)
    expected = [(products**3).mean(), (products.diagonal() ** 2).mean()]
    assert_allclose(build_tables(X + 1e3, y)[0]["normality"].loc[0, ["skewness", "kurtosis"]], expected)


def test_skewness_forms_agree(monkeypatch):
    monkeypatch.setattr(normality, "BLOCK_VALUES", 100)
    rng = np.random.default_rng(0)
    rows, proportions = rng.exponential(size=(90, 5)), rng.dirichlet(np.ones(90))
    for compute_skewness in normality.compute_skewness_from_gram, normality.compute_skewness_from_moments:
        assert_allclose(compute_skewness(rows, proportions), proportions @ (rows @ rows.T) ** 3 @ proportions)


def test_small_classes_and_costly_statistics_are_omitted(monkeypatch):
    frames = build_tables(*make_gaussian_data(sizes=(4, 5, 6)))[0]
    assert frames["normality"]["kurtosis"].isna().tolist() == [True, True, False]
    assert "too few rows" in build_tables(*make_gaussian_data(sizes=(4, 4, 4)))[1]["normality"]
    monkeypatch.setattr(normality, "MAX_SKEWNESS_WORK", 0)
    monkeypatch.setattr(classification, "MAX_DOWNDATE_WORK", 0)
    monkeypatch.setattr(classical_statistics, "MAX_PAIRWISE_CLASSES", 2)
    frames, reasons, summary = build_tables(*make_gaussian_data())
    assert list(reasons) == ["pairwise", "leave_one_out"]
    assert (summary["pairwise"], summary["leave_one_out"], summary["normality"]["skewness"]) == (None, None, [None] * 3)
    assert frames["classification_summary"].index.tolist() == ["original"]


def test_canonical_distance_is_to_the_predicted_centroid():
    X, y = load_reference_data("iris")
    model, cases = LinearDiscriminant().fit(X, y), build_tables(X, y)[0]["casewise"]
    scores = np.asarray(model.transform(X))
    centroids = np.array([scores[y == label].mean(axis=0) for label in model.predict(X)])
    distances = ((scores - centroids) ** 2).sum(axis=1)
    assert_allclose(cases["canonical_distance_sq"], distances)
    assert_allclose(cases["canonical_p_value"], stats.chi2.sf(distances, 2))
