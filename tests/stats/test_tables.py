"""The classical tables, compared with R, published values and textbook formulas."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from reference_data import SETS, load_expected, load_published, load_reference_data
from scipy import stats
from table_builders import build_tables, make_gaussian_data

from discrim import LinearDiscriminant

SIGN_DEPENDENT_KEYS = {"raw_coef", "std_coef", "structure_within", "structure_total", "centroids"}
ALWAYS_DEFINED_TABLES = {"group_statistics", "univariate", "within_correlations", "class_spread", "casewise"}


def assert_nested_close(actual, expected_value, rtol=1e-7):
    if isinstance(expected_value, dict):
        assert list(actual) == list(expected_value)
        for key in expected_value:
            assert_nested_close(actual[key], expected_value[key], rtol)
    elif expected_value is None:
        assert actual is None
    else:
        assert_allclose(np.array(actual, float), np.array(expected_value, float), rtol, 1e-290, strict=True)


@pytest.mark.parametrize("name", SETS)
def test_statistics_match_r(name):
    reference, (frames, _, summary) = load_expected(name), build_tables(*load_reference_data(name))
    canonical = summary["canonical"]
    signs = np.sign(np.vecdot(canonical["centroids"], reference["canonical"]["centroids"], axis=0))
    for key in SIGN_DEPENDENT_KEYS:
        canonical[key] = canonical[key] * signs
    assert list(summary)[:5] == ["canonical", "manova", "univariate", "box_m", "mahalanobis_sq"]
    for key in list(summary)[:5]:
        section, expected_section = summary[key], reference[key]
        assert_nested_close(
            section,
            {name: expected_section[name] for name in section} if isinstance(section, dict) else expected_section,
        )
        assert len(section or ()) == len(expected_section or ())
    for table, key in [
        ("standardized_coefficients", "std_coef"),
        ("structure", "structure_within"),
        ("centroids", "centroids"),
    ]:
        assert_nested_close(frames[table] * signs, reference["canonical"][key])
    assert_nested_close(frames["eigenvalues"]["share"], np.ravel(reference["lda"]["proportion_of_trace"]))
    cases = frames["casewise"]
    assert (cases["actual"] != cases["predicted"]).sum() == reference["lda"]["errors"]
    for key, reference_key in ("classification", "lda"), ("leave_one_out", "lda_loo"):
        assert len(cases) - np.trace(summary[key]["confusion"]) == reference[reference_key]["errors"]
    reference_cases = cases.iloc[reference["rows"]]
    assert_nested_close(reference_cases["probability"], np.max(reference["lda"]["posterior"], axis=1))
    assert_allclose(reference_cases.filter(like="LD") * signs, reference["lda"]["scores"], atol=1e-8)


def test_iris_matches_published_values():
    frames, _, _ = build_tables(*load_reference_data("iris"))
    box, wilks = frames["box_m"].iloc[0], frames["manova"].loc["wilks"]
    statistics = {
        "iris_box_m": box[["m", "f", "df", "f_df2"]],
        "iris_box_chi2": box[["chi2", "df"]],
        "iris_eigenvalues": frames["eigenvalues"]["eigenvalue"],
        "iris_raw_coef": frames["raw_coefficients"]["LD1"].iloc[:4],
        "iris_mahalanobis_sq": frames["distances"].to_numpy()[np.triu_indices(3, 1)],
        "iris_r_square": 1 - frames["univariate"]["wilks"].iloc[1:3],
        "iris_wilks": wilks["value"],
        "iris_wilks_f": wilks[["f", "df1", "df2"]],
    }
    for identifier, actual in statistics.items():
        entry = load_published(identifier)
        assert_allclose(actual, entry["printed"], rtol=0, atol=0.5 * 10 ** -entry["decimals"])


def test_descriptive_tables_match_textbook_formulas():
    X, y = make_gaussian_data()
    frames, reasons, _ = build_tables(X, y, priors=[0.7, 0.2, 0.1])
    assert reasons == {}
    covariances = np.array([np.cov(X[y == c].T) for c in range(3)])
    means = np.array([X[y == c].mean(axis=0) for c in range(3)])
    pooled = np.tensordot([29, 39, 49], covariances, 1) / 117
    sd, group_statistics = np.sqrt(pooled.diagonal()), frames["group_statistics"]
    assert_allclose(group_statistics[["mean", "sd", "pooled_sd"]].T, [X.mean(0), X.std(0, ddof=1), sd])
    assert_allclose(group_statistics[["mean: 1", "sd: 1"]].T, [means[1], np.sqrt(covariances[1].diagonal())])
    assert_allclose(frames["within_correlations"], pooled / np.outer(sd, sd))
    expected_dispersion = [[30, 40, 50], np.trace(covariances, axis1=1, axis2=2), np.linalg.slogdet(covariances)[1]]
    assert_allclose(frames["class_spread"].T, expected_dispersion)
    slopes = np.linalg.solve(pooled, means.T)
    constants = np.log([0.7, 0.2, 0.1]) - (means.T * slopes).sum(axis=0) / 2
    assert_allclose(frames["classification_functions"], np.vstack([slopes, constants]))
    scores = np.c_[X, np.ones(len(X))] @ frames["raw_coefficients"].to_numpy()
    assert_allclose(frames["casewise"][["LD1", "LD2"]], scores)


def test_box_m_of_one_column_uses_the_bounded_f_form():
    X, y = make_gaussian_data(p=1)
    X[y == 0] *= 1.5
    box = build_tables(X, y)[2]["box_m"]
    bartlett = stats.bartlett(*(X[y == c, 0] for c in range(3)))
    assert_allclose([box["chi2"], box["f"] * 2], bartlett.statistic, rtol=1e-2)
    assert_allclose([box["p"], box["f_p"]], bartlett.pvalue, rtol=2e-2)


def test_casewise_follows_priors_and_costs():
    X, y = make_gaussian_data(p=2)
    parameters = {"priors": [0.6, 0.3, 0.1], "costs": {2: 8}}
    cases = build_tables(X, y, **parameters)[0]["casewise"]
    model = LinearDiscriminant(**parameters).fit(X, y)
    assert cases.index.tolist() == list(range(1, 121))
    assert cases["predicted"].tolist() == model.predict(X).tolist()
    assert_allclose(cases["probability"], model.predict_proba(X)[np.arange(120), model.predict(X)])


def test_casewise_p_values_follow_the_beta_distribution():
    X, y = make_gaussian_data(sizes=(6, 40, 50))
    cases = build_tables(X, y)[0]["casewise"]
    residuals = X - np.array([X[y == c].mean(axis=0) for c in range(3)])[y]
    for code, source, dof in [(0, residuals, 93), (1, residuals[y == 1], 39)]:
        class_residuals, n = residuals[y == code], np.sum(y == code)
        distances = np.vecdot(class_residuals, np.linalg.solve(source.T @ source / dof, class_residuals.T).T)
        p = stats.beta.sf(distances * n / ((n - 1) * dof), 2, (dof - 4) / 2)
        actual = cases.loc[y == code, ["mahalanobis_sq", "p_value", "distance_sq"]]
        assert_allclose(actual.T, [distances, p, stats.chi2.isf(p, 4)])
    assert (cases["df"] == 4).all()


def test_distances_are_chi_square_even_in_small_classes():
    X, y = make_gaussian_data(sizes=[32] * 40, p=20)
    cases = build_tables(X * (1 + y[:, None]), y)[0]["casewise"]
    assert stats.kstest(cases["distance_sq"], stats.chi2(20).cdf).pvalue > 0.05
    assert not cases["outlier"].any()


@pytest.mark.parametrize("size", [30, 1e12])
@pytest.mark.parametrize("weight", [1, 0, 0.01])
def test_only_the_injected_outlier_is_flagged(size, weight):
    X, y = make_gaussian_data()
    X[7, 0] += size
    cases = build_tables(X, y, np.where(np.arange(120) == 7, weight, 1))[0]["casewise"]
    assert cases.index[cases["outlier"]].tolist() == [8]
    assert np.isfinite(cases["distance_sq"]).all()


@pytest.mark.parametrize("units", [1e-200, 1e200, np.logspace(-200, 200, 4)])
def test_statistics_are_scale_invariant(units):
    X, y = make_gaussian_data()
    (frames, _, summary), (scaled, _, scaled_summary) = build_tables(X, y), build_tables(X * units, y)
    scaled_summary["canonical"]["raw_coef"] *= np.reshape(units, (-1, 1))
    assert_nested_close(scaled_summary, summary)
    pd.testing.assert_frame_equal(scaled["casewise"], frames["casewise"])


def test_integer_weights_repeat_rows_and_fractional_weights_are_scale_invariant():
    X, y = make_gaussian_data()
    counts = 1 + np.arange(120) % 3
    frames, _, summary = build_tables(X, y, counts)
    repeated, _, repeated_summary = build_tables(X.repeat(counts, axis=0), y.repeat(counts))
    assert_nested_close(summary, repeated_summary)
    assert_allclose(frames["casewise"]["p_value"].repeat(counts), repeated["casewise"]["p_value"])
    uniform, baseline = build_tables(X, y, np.full(120, 0.37)), build_tables(X, y)
    for key, frame in baseline[0].items():
        pd.testing.assert_frame_equal(uniform[0][key], frame)


def test_zero_weight_class_is_excluded():
    X, y = make_gaussian_data()
    frames, _, summary = build_tables(X, y, y != 1)
    without_class = build_tables(X[y != 1], y[y != 1])[2]
    for key in "manova", "univariate", "box_m":
        assert_nested_close(summary[key], without_class[key])
    assert summary["mahalanobis_sq"][1] == [None] * 3
    assert frames["casewise"]["p_value"].isna().tolist() == (y == 1).tolist()


def test_redundant_columns_keep_their_index_and_use_no_degrees_of_freedom():
    X, y = make_gaussian_data()
    _, reasons, summary = build_tables(np.c_[X, X[:, 0] - X[:, 1], np.full(120, 0.1)], y)
    baseline = build_tables(X, y)[2]
    assert reasons == {}
    for key in "manova", "box_m", "mahalanobis_sq":
        assert_nested_close(summary[key], baseline[key])
    assert summary["canonical"]["raw_coef"][4:] == [[0, 0], [0, 0]]
    assert summary["univariate"]["f"][5] is None
    score = X @ np.array(baseline["canonical"]["raw_coef"])[:, 0]
    correlation = np.corrcoef(score, X[:, 0] - X[:, 1])[0, 1]
    assert_nested_close([row[0] for row in summary["canonical"]["structure_total"][4:]], [correlation, None])


def test_covariance_tests_exclude_categorical_columns():
    X, y = make_gaussian_data()
    frames, _, summary = build_tables(np.c_[np.arange(120) == 3, X], y, categorical=[0])
    baseline, _, baseline_summary = build_tables(X, y)
    assert_nested_close(summary["box_m"], baseline_summary["box_m"])
    for table, column in ("class_spread", "log_determinant"), ("casewise", "p_value"):
        assert_allclose(frames[table][column], baseline[table][column])
    assert summary["manova"]["wilks"]["df1"] == 10
    frames, reasons, _ = build_tables(X > 0, y, categorical=range(4))
    assert list(reasons) == ["box_m", "normality"]
    assert frames["casewise"]["p_value"].isna().all()


@pytest.mark.parametrize("size", [1, 3, 4])
def test_singular_class_covariance_omits_only_box_m(size):
    frames, reasons, _ = build_tables(*make_gaussian_data(sizes=(size, 40, 50)))
    assert list(reasons) == ["box_m"]
    assert "class 0 is singular" in reasons["box_m"]
    assert frames["class_spread"]["log_determinant"].isna().tolist() == [True, False, False]
    assert frames["casewise"]["p_value"].isna().sum() == (size == 1)


def test_perfect_separator_omits_tables_with_infinite_values():
    X, y = make_gaussian_data()
    frames, reasons, summary = build_tables(np.c_[X, y], y)
    assert set(frames) == ALWAYS_DEFINED_TABLES | {"box_m", "normality"}
    assert "infinitely far" in reasons["manova"]
    assert [summary["univariate"][key][4] for key in ("wilks", "f", "p")] == [0, None, 0]
    assert frames["casewise"]["predicted"].tolist() == y.tolist()


@pytest.mark.parametrize("p", [40, 400])
def test_wide_data_keep_casewise_results_without_tests(p):
    X, y = make_gaussian_data(sizes=(8, 8, 8), p=p)
    frames, reasons, summary = build_tables(X, y)
    assert set(frames) == ALWAYS_DEFINED_TABLES - ({"within_correlations"} if p > 200 else set())
    assert "too few distinct rows" in reasons["wilks"]
    assert [key for key in summary if summary[key]] == ["univariate"]
    cases = frames["casewise"]
    assert cases["p_value"].isna().all()
    assert not cases["outlier"].any()
    assert_allclose(cases[["LD1", "LD2"]], LinearDiscriminant().fit_transform(X, y))


def test_pooled_moments_omit_only_tables_of_class_covariances():
    X, y = make_gaussian_data()
    frames, reasons, summary = build_tables(X, y, by_class=False)
    assert list(reasons) == ["class_spread", "box_m", "normality"]
    assert_nested_close(summary["canonical"], build_tables(X, y)[2]["canonical"])
    assert frames["casewise"]["p_value"].notna().all()


def test_equal_means_have_tests_but_no_axes():
    half = np.random.default_rng(0).integers(-9, 9, size=(20, 2))
    X, y = np.vstack([half, -half, 3 * half, -3 * half]), np.repeat(["in", "out"], 40)
    _, reasons, summary = build_tables(X, y)
    assert "coincide" in reasons["eigenvalues"]
    assert [test["p"] for test in summary["manova"].values()] == [1] * 4
    assert summary["box_m"]["p"] < 1e-6


def test_degenerate_data_give_reasons_and_no_error():
    X, y = make_gaussian_data()
    assert "constant" in build_tables(np.ones(X.shape), y)[1]["manova"]
    assert build_tables(X[:3], np.arange(3))[0] == {}
    minimal_manova = build_tables(*make_gaussian_data(sizes=(2, 2, 3)))[2]["manova"]
    assert minimal_manova["hotelling_lawley"]["p"] is None
    assert 0 < minimal_manova["wilks"]["p"] < 1
