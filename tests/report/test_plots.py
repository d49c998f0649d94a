"""The public plots, compared with textbook formulas and model predictions."""

import io
import re
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy import stats
from sklearn.datasets import load_iris

import discrim
from discrim import InputError, KernelDiscriminant, LinearDiscriminant, QuadraticDiscriminant
from discrim.core.data.labeled_data import as_labeled_data
from discrim.models.mixture.estimator import MixtureDiscriminant
from discrim.models.robust.estimator import RobustDiscriminant
from discrim.models.sparse.estimator import SparseDiscriminant
from discrim.report import plots
from discrim.report.labels import truncate_label
from discrim.report.plots.spectrum import is_spectrum

X, y = load_iris(return_X_y=True)
BINARY_DATA = X[50:], y[50:]


@pytest.fixture
def ax():
    """Axes that are rendered with matplotlib's SVG backend at teardown."""
    axes = Figure().subplots()
    yield axes
    axes.figure.savefig(io.BytesIO(), format="svg")


def get_legend_labels(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def get_marker_points(ax):
    return [line.get_xydata() for line in ax.lines if line.get_linestyle() == "None" and line.get_gid() is None]


def get_points_by_id(ax, gid):
    return [line.get_xydata() for line in ax.lines if line.get_gid() == gid]


def test_scores_match_transform_with_95_percent_ellipses(ax):
    model = LinearDiscriminant().fit(X, y)
    assert plots.plot_scores(model, X, y, ax) is ax
    scores = model.transform(X)
    np.testing.assert_allclose(np.vstack(get_marker_points(ax)), scores)
    deviations = get_points_by_id(ax, "ellipse")[0] - scores[:50].mean(axis=0)
    distances = np.vecdot(deviations @ np.linalg.inv(np.cov(scores[:50].T)), deviations)
    np.testing.assert_allclose(distances, stats.chi2.ppf(0.95, 2))


def test_loadings_match_structure_matrix(ax, iris_analysis):
    plots.plot_scores(iris_analysis.model, iris_analysis.sample, ax=ax, n_loadings=2)
    names = ["petal width (cm)", "sepal width (cm)"]
    origins, endpoints = np.stack(get_points_by_id(ax, "loading"), axis=1)
    assert sorted(text.get_text() for text in ax.texts) == names
    assert not origins.any()
    scales = endpoints / iris_analysis.tables["structure"].loc[names].to_numpy()
    np.testing.assert_allclose(scales, abs(scales[0, 0]))


@pytest.mark.parametrize("model_class", [LinearDiscriminant, QuadraticDiscriminant, KernelDiscriminant])
def test_regions_match_predictions(ax, model_class):
    model = model_class(costs={2: 4}).fit(X[:, :2], y)
    plots.plot_regions(model, X[:, :2], y, ax)
    inside = np.array([region.get_paths()[0].contains_points(X[:, :2]) for region in ax.collections])
    assert np.mean(inside.argmax(axis=0) == model.predict(X[:, :2])) > 0.98


@pytest.mark.parametrize("model_class", [LinearDiscriminant, QuadraticDiscriminant, KernelDiscriminant])
def test_more_columns_are_shown_in_the_canonical_plane(ax, model_class):
    plots.plot_regions(model_class().fit(X, y), X, y, ax)
    assert "canonical plane" in ax.get_title()
    np.testing.assert_allclose(np.vstack(get_marker_points(ax)), LinearDiscriminant().fit_transform(X, y))


def test_plane_finds_direction_of_unequal_variance(ax):
    codes, rows = np.arange(600) % 2, np.random.default_rng(0).normal(size=(600, 6))
    rows[codes == 1, 4] *= 6
    plots.plot_regions(QuadraticDiscriminant().fit(rows, codes), rows, codes, ax)
    narrow, wide = get_marker_points(ax)
    assert wide[:, 1].std() > 3 * narrow[:, 1].std()


@pytest.mark.parametrize("unit", [1, 1e200, 1e-200])
def test_projections_are_standardized_with_shifted_threshold(ax, unit):
    rows, codes = X[75:125], y[75:125]
    model = LinearDiscriminant(costs={2: 5}).fit(rows * unit, codes)
    plots.plot_projections(discrim.fisher(rows * unit, codes), rows * unit, codes, ax, model=model)
    pooled = (np.cov(rows[:25].T) + np.cov(rows[25:].T)) / 2
    mean_difference = rows[25:].mean(axis=0) - rows[:25].mean(axis=0)
    distance = np.sqrt(mean_difference @ np.linalg.solve(pooled, mean_difference))
    expected = (rows[:25] - rows.mean(axis=0)) @ np.linalg.solve(pooled, mean_difference) / distance
    np.testing.assert_allclose(get_marker_points(ax)[0][:, 0], np.sort(expected))
    np.testing.assert_allclose(ax.lines[-1].get_xdata(), -np.log(5) / distance)


def test_errors_show_each_interval_and_chance(ax):
    result = discrim.cross_validate(LinearDiscriminant(), X, y)
    plots.plot_errors({"_linear $": result}, ax)
    chance, interval, marker = (line.get_xdata() for line in ax.lines)
    np.testing.assert_allclose([chance[0], *interval, marker[0]], [2 / 3, *result.interval, 3 / 150])


def test_confusion_has_true_classes_on_y_axis(ax):
    plots.plot_confusion(discrim.cross_validate(LinearDiscriminant(), X, y), ax)
    cells = {text.get_position(): text.get_text() for text in ax.texts}
    assert (cells[2, 1], cells[1, 2], cells[0, 0]) == ("2", "1", "50")


def test_screening_threshold_is_on_curves():
    result = discrim.screening(LinearDiscriminant(), *BINARY_DATA, 2, prevalence=0.1, miss_cost=4)
    roc, cost, calibration = Figure().subplots(3)
    for curve, marked in [plots.plot_roc(result, roc).lines[1:], plots.plot_cost(result, cost).lines[::2]]:
        assert np.abs(curve.get_xydata() - marked.get_xydata()).sum(axis=1).min() < 1e-12
    assert cost.lines[0].get_ydata()[[0, -1]] == pytest.approx([0.4, 0.9])
    drawn = np.vstack(get_marker_points(plots.plot_calibration(result, calibration)))
    np.testing.assert_allclose(drawn.T, result.calibration[:2])


def test_gaussian_rows_follow_the_qq_line_and_an_outlier_is_named(ax):
    rows = np.random.default_rng(0).normal(size=(4000, 3))
    rows[16] = 15
    plots.plot_qq(rows, np.arange(4000) % 2, ax)
    expected, observed = get_marker_points(ax)[0].T
    assert np.median(np.abs(observed / expected - 1)) < 0.1
    assert [text.get_text() for text in ax.texts] == ["row 17"]


def test_stability_ranks_the_coefficients(ax):
    result = discrim.stability(LinearDiscriminant(), X, y, 20, 0)
    plots.plot_stability(result, list("abcd"), ax)
    assert [tick.get_text() for tick in ax.get_yticklabels()] == list("cdba")


def test_tuning_marks_minimum_loss(ax):
    model = discrim.RegularizedDiscriminant().fit(X, y)
    plots.plot_tuning(model, ax)
    assert ax.lines[-1].get_ydata()[0] == pytest.approx(model.tuning_.loss.min())


@pytest.mark.parametrize(
    ("model_class", "expected"),
    [
        (discrim.RegularizedDiscriminant, "log loss"),
        (KernelDiscriminant, "squared error"),
    ],
)
def test_tuning_axis_label_names_loss(ax, model_class, expected):
    plots.plot_tuning(model_class().fit(X, y), ax)
    assert ax.get_ylabel() == f"cross-validated {expected}"


def test_legend_labels_are_escaped(ax):
    names = np.array(["$x_1$", "_low", r"a $\b"])[y]
    plots.plot_regions(LinearDiscriminant().fit(X, names), X, names, ax)
    assert get_legend_labels(ax) == [r"\$x_1\$", "_low", r"a \$\b"]


def test_long_names_keep_both_ends():
    assert truncate_label("a" * 50 + "z", 9) == "aaaa…aaaz"
    assert truncate_label("漢" * 50, 9) == "漢漢…漢漢"


@pytest.mark.filterwarnings("ignore::discrim.AssumptionWarning")
def test_subsampling_keeps_rare_class(ax):
    rows, codes = np.random.default_rng(0).normal(size=(300_000, 3)), np.arange(300_000) < 20
    plots.plot_scores(LinearDiscriminant().fit(rows, codes), rows, codes, ax)
    common, rare = map(len, get_marker_points(ax))
    assert (common, rare) == (pytest.approx(1180, abs=5), 20)
    assert "of 300,000 rows" in ax.get_xlabel()


def test_invalid_arguments_raise(ax):
    linear = LinearDiscriminant().fit(X, y)
    with pytest.raises(InputError, match="no canonical axes"):
        plots.plot_scores(QuadraticDiscriminant().fit(X, y), X, y, ax)
    with pytest.raises(InputError, match="needs y"):
        plots.plot_regions(linear, X, ax=ax)
    with pytest.raises(InputError, match="7"):
        plots.plot_regions(linear, X, y + 5, ax)
    with pytest.raises(InputError, match="no tuning path"):
        plots.plot_tuning(linear, ax)
    with pytest.raises(InputError, match="two classes"):
        plots.plot_projections(discrim.fisher(*BINARY_DATA), X, y, ax)


def test_axes_are_created_by_default():
    plt.switch_backend("agg")
    figure = plots.plot_qq(X, y).figure
    assert plt.gcf() is figure
    plt.close(figure)


def test_docs_example_runs(tmp_path, monkeypatch):
    text = (Path(__file__).parents[2] / "docs" / "plots.md").read_text(encoding="utf-8")
    monkeypatch.chdir(tmp_path)
    exec(re.search("```python\n(.*?)```", text, re.DOTALL)[1], {})
    assert (tmp_path / "iris.png").stat().st_size > 10_000


def test_scores_show_chosen_axes_centroids_and_new_rows(ax):
    codes = np.arange(200) % 4
    rows = np.random.default_rng(0).normal(size=(200, 4)) + 3 * np.eye(4)[codes]
    model, new_rows = LinearDiscriminant().fit(rows, codes), pd.DataFrame([[40.0, 0, 0, 0]], ["case 9"])
    plots.plot_scores(model, rows, codes, ax, axes=(3, 1), new_rows=new_rows)
    centroids = [model.transform(rows[codes == code]).mean(axis=0)[[2, 0]] for code in range(4)]
    np.testing.assert_allclose(np.vstack(get_points_by_id(ax, "centroid")), centroids)
    [[point]] = get_points_by_id(ax, "new_rows")
    np.testing.assert_allclose(point, model.transform(new_rows)[0, [2, 0]])
    assert ax.viewLim.contains(*point)
    assert ax.get_xlabel().startswith("LD3")
    assert "case 9" in [text.get_text() for text in ax.texts]


def test_new_rows_use_the_completed_plane_of_two_classes(ax):
    rows, codes = BINARY_DATA
    plots.plot_scores(LinearDiscriminant().fit(rows, codes), rows, codes, ax, new_rows=rows[:3])
    np.testing.assert_allclose(get_points_by_id(ax, "new_rows")[0], get_marker_points(ax)[0][:3])


@pytest.mark.parametrize("axes", [(1, 3), (0, 1), (2, 2), (1,), (1.0, 2.0), "12"])
def test_invalid_axes_raise(ax, axes):
    with pytest.raises(InputError, match="axes must be"):
        plots.plot_scores(LinearDiscriminant().fit(X, y), X, y, ax, axes=axes)


def test_labels_of_thirty_classes_do_not_overlap():
    rng, codes = np.random.default_rng(0), np.arange(600) % 30
    rows = rng.normal(size=(600, 3)) + rng.normal(size=(30, 3))[codes] + 30 * (codes < 2)[:, None]
    names = np.array([f"CLASS {code}" for code in codes])
    figure = Figure(figsize=(9, 7), layout="constrained")
    axes = plots.plot_scores(LinearDiscriminant().fit(rows, names), rows, names, figure.subplots(), n_loadings=0)
    figure.draw_without_rendering()
    boxes = [text.get_window_extent() for text in axes.texts]
    assert {text.get_text() for text in axes.texts} == set(names)
    assert [box.count_overlaps(boxes) for box in boxes] == [1] * 30


def test_spectrum_has_standardized_coefficients_in_wavelength_order(ax, iris_analysis):
    table = pd.DataFrame(X, columns=["nm700", "nm400", "nm500.5", "nm600"])
    plots.plot_spectrum(LinearDiscriminant().fit(table, y), table, y, ax)
    expected = iris_analysis.tables["standardized_coefficients"]["LD1"].to_numpy()[[1, 2, 3, 0]]
    np.testing.assert_allclose(ax.lines[1].get_xydata(), np.c_[[400, 500.5, 600, 700], expected])
    assert ax.get_xlabel() == "wavelength (nm)"
    with pytest.raises(InputError, match="wavelengths must be given"):
        plots.plot_spectrum(LinearDiscriminant().fit(X, y), X, y, ax)


def test_numbered_columns_are_a_spectrum_only_if_neighbors_correlate():
    noise = pd.DataFrame(np.random.default_rng(0).normal(size=(60, 40))).add_prefix("x")
    assert not is_spectrum(as_labeled_data(noise, np.arange(60) % 2))
    assert is_spectrum(as_labeled_data(noise.cumsum(axis=1), np.arange(60) % 2))


@pytest.mark.filterwarnings("ignore::discrim.AssumptionWarning")
@pytest.mark.parametrize("model_class", [MixtureDiscriminant, RobustDiscriminant, SparseDiscriminant])
def test_optional_rules_have_regions_and_tuning(model_class):
    model, (regions, tuning) = model_class().fit(X, y), Figure().subplots(2)
    assert len(plots.plot_regions(model, X, y, regions).collections) == 3
    assert model.tuning_ is None or plots.plot_tuning(model, tuning).lines
