"""Exported models compared with `predict` and `predict_proba`, in every SQL and ONNX engine."""

import numpy as np
import pandas as pd
import pytest
from export_engines import generate_data
from numpy.testing import assert_allclose

from discrim import LinearDiscriminant, QuadraticDiscriminant, RegularizedDiscriminant, analyze
from discrim.models.access import get_fitted_model, set_fitted_model
from discrim.models.mixture.estimator import MixtureDiscriminant
from discrim.models.robust.estimator import RobustDiscriminant
from discrim.models.sparse.estimator import SparseDiscriminant
from discrim.preprocessing.encoding import ColumnEncoding, MissingValueCodes
from discrim.preprocessing.preprocessor import Preprocessor
from discrim.preprocessing.transforms import LearnedTransform, NamedTransform

MODELS = {
    "linear": LinearDiscriminant,
    "reduced": lambda **params: LinearDiscriminant(n_components=1, reduced_rank=True, **params),
    "quadratic": QuadraticDiscriminant,
    "regularized": lambda **params: RegularizedDiscriminant(pooling=0.4, shrinkage=0.2, **params),
    "pooled mixture": lambda **params: MixtureDiscriminant(n_subclasses={1: 2, 2: 3}, covariance="pooled", **params),
    "subclass mixture": lambda **params: MixtureDiscriminant(n_subclasses=2, covariance="subclass", **params),
}
parametrize_models = pytest.mark.parametrize("create_model", MODELS.values(), ids=MODELS)
parametrize_degrees = pytest.mark.parametrize("create_model", [LinearDiscriminant, QuadraticDiscriminant])


def assert_matches_model(predict_exported, model, X, atol=1e-9, invalid_rows=()):
    labels, probabilities = predict_exported(model, X)
    is_valid = ~np.isin(np.arange(len(X)), invalid_rows)
    assert [label is not None for label in labels] == is_valid.tolist()
    assert np.isnan(probabilities[~is_valid]).all()
    assert [label for label in labels if label is not None] == model.predict(X[is_valid]).tolist()
    expected = model.predict_proba(X[is_valid])
    assert_allclose(probabilities[is_valid], expected, rtol=1e-6, atol=atol)
    assert_allclose(probabilities[is_valid], expected, rtol=0, atol=1e-7)


def fit_with_preprocessor(model, preprocessor, table, y):
    fit = get_fitted_model(model.fit(preprocessor.transform_table(table), y)).fit
    return set_fitted_model(model, fit, preprocessor)


@parametrize_models
@pytest.mark.parametrize(
    "decision",
    [
        {},
        {"priors": [0.7, 0.2, 0.1]},
        {"priors": [0, 0.5, 0.5]},
        {"priors": [0, 1, 0]},
        {"costs": {1: 5}},
        {"costs": {0: 0}},
        {"costs": [[0, 1, 9], [2, 0, 1], [1, 4, 0.5]]},
        {"priors": [0.5, 0, 0.5], "costs": [[0, 0, 9], [2, 0, 1], [1, 0, 0]]},
    ],
    ids=str,
)
def test_priors_and_costs_match_predict(predict_exported, create_model, decision):
    X, y = generate_data()
    assert_matches_model(predict_exported, create_model(**decision).fit(X, y), X[:40])


@parametrize_models
@pytest.mark.parametrize("costs", [None, {1: 3}, [[0, 1, 9], [2, 0, 1], [1, 4, 0]]], ids=str)
def test_extreme_rows_do_not_overflow(predict_exported, create_model, costs):
    X, y = generate_data()
    magnitudes = np.array([30, 1e4, 1e30, 1e140, 1e160, 1e250, 1e307, 1e-300])
    extreme_rows = (X[:4, None] * magnitudes[:, None]).reshape(-1, 4)
    assert_matches_model(predict_exported, create_model(costs=costs).fit(X, y), extreme_rows)


def test_small_probabilities_keep_relative_precision(predict_exported):
    X, y = generate_data()
    assert_matches_model(predict_exported, LinearDiscriminant().fit(X, y), X[:30] * 60, atol=1e-300)


@parametrize_degrees
@pytest.mark.parametrize(
    ("units", "offset"), [(1, 1e9), (1, 1e10), (1e-150, 0), (1e150, 0), ([1e-100, 1, 1e100, 5], 0)], ids=str
)
def test_units_and_offsets(predict_exported, create_model, units, offset):
    X, y = generate_data()
    X = X * units + offset
    assert_matches_model(predict_exported, create_model().fit(X, y), X[:30])


@parametrize_models
@pytest.mark.parametrize("distance", [1e4, 1e9, 1e13])
@pytest.mark.filterwarnings("ignore::discrim.AssumptionWarning")
def test_distant_class_does_not_reduce_precision(predict_exported, create_model, distance):
    X, y = generate_data()
    X[y == 0] += distance
    assert_matches_model(predict_exported, create_model().fit(X, y), X[:30])


@parametrize_models
def test_separating_constant_and_redundant_columns(predict_exported, create_model):
    X, y = generate_data(120, 3, 4)
    X = np.column_stack([X, y > 1, np.full(120, 7.0), X[:, 0] - X[:, 1], X[:, 2] + (y == 0)])
    assert_matches_model(predict_exported, create_model().fit(X, y), X[:40], atol=1e-7)


@parametrize_degrees
def test_row_midway_between_separator_levels(predict_exported, create_model):
    X, y = generate_data(p=2)
    X = np.column_stack([X, y > 1, y > 0])
    assert_matches_model(predict_exported, create_model().fit(X, y), (X[:12] + X[1:13]) / 2)


@parametrize_degrees
@pytest.mark.parametrize("costs", [None, {"a": 2, "b": 2}, [[0, 1, 5], [1, 0, 5], [2, 2, 0]]])
def test_ties_resolve_to_first_class(predict_exported, create_model, costs):
    means = [[0.1, 0], [0.7, 0], [0.4, 9]]
    model = create_model.from_parameters(means, np.eye(2), ["b", "a", "c"]).with_decision(costs=costs)
    X = np.array([[0.4, 0.3], [0.4, -1], [0.39, 0]])
    assert model.ties(X).tolist() == [True, True, False]
    assert_matches_model(predict_exported, model, X)


@pytest.mark.parametrize(
    ("create_model", "n", "p", "k"),
    [
        (LinearDiscriminant, 40, 1200, 2),
        (QuadraticDiscriminant, 30, 60, 2),
        (QuadraticDiscriminant, 200, 40, 2),
        (LinearDiscriminant, 400, 3, 40),
    ],
)
def test_many_columns_or_classes(predict_exported, create_model, n, p, k):
    X, y = generate_data(n, p, k)
    assert_matches_model(predict_exported, create_model().fit(X, y), (X[:4] + X[1:5]) / 2)


@pytest.mark.parametrize("labels", [[False, True], [-3, 2**40], [1.0, 2.0], ["001", "größe"]], ids=str)
def test_labels_keep_their_type(predict_exported, labels):
    X, y = generate_data(k=2)
    assert_matches_model(predict_exported, LinearDiscriminant().fit(X, np.array(labels)[y]), X[:10])


@pytest.mark.parametrize("costs", [None, {1: 3}], ids=str)
@parametrize_degrees
def test_calibration_matches_predict(predict_exported, create_model, costs):
    X, y = generate_data(30, 25)
    model = create_model(shrinkage=0.01, calibration=True, costs=costs).fit(X, y)
    assert get_fitted_model(model).fit.rule.inverse_temperature < 0.9
    assert_matches_model(predict_exported, model, (X[:20] + X[1:21]) / 2)


@pytest.mark.parametrize(("unit", "center"), [(1e-9, 1 + 1e-8), (1e-60, 1e-59), (1 + 1e-8, 0)])
@parametrize_degrees
def test_single_column_constants_keep_double_precision(predict_exported, create_model, unit, center):
    X, y = generate_data(p=1)
    X = X * unit + center
    assert_matches_model(predict_exported, create_model().fit(X, y), X[:20])


@parametrize_models
@pytest.mark.parametrize("decision", [{}, {"priors": [0, 1, 0]}, {"costs": [[0, 1, 9], [0, 0, 1], [0, 4, 0]]}], ids=str)
def test_incomplete_row_is_invalid(predict_exported, create_model, decision):
    X, y = generate_data(p=2)
    model = create_model(**decision).fit(np.column_stack([X, np.ones(90)]), y)
    rows = np.array([[np.nan, 0, 1], [0, 0, 1], [0, np.nan, 1], [-np.inf, 0, 1], [0, 0, np.nan]])
    assert_matches_model(predict_exported, model, rows, invalid_rows=[0, 2, 3, 4])


@parametrize_degrees
@pytest.mark.parametrize(
    ("selected", "invalid_rows"), [(None, [0, 1, 2, 3, 4, 5]), ((3, 0, 1), [0, 1, 2, 3, 4, 5]), ((2, 3), [1, 2, 4, 5])]
)
def test_encoding_matches_predict(predict_exported, create_model, selected, invalid_rows):
    X, y = generate_data(p=2)
    rng, regions = np.random.default_rng(0), ("it's", "Nord", "nord")
    table = pd.DataFrame({"size": X[:, 0], "region": rng.choice(regions, 90), "mass": X[:, 1]})
    table["wet"] = rng.random(90) < 0.5
    columns = (
        ColumnEncoding("size"),
        ColumnEncoding("region", regions, (("Nörd", "Nord"),)),
        ColumnEncoding("mass"),
        ColumnEncoding("wet", ("False", "True")),
    )
    codes = MissingValueCodes(("999",), (999.0,), (("mass", MissingValueCodes(("0",), (0.0,))),))
    model = fit_with_preprocessor(create_model(), Preprocessor(columns, codes, selected=selected), table, y)
    table.loc[[0, 3, 6], "size"] = [np.nan, 999, 0]
    table.loc[[1, 2, 5, 7], "region"] = [None, "NORD", "999", "Nörd"]
    table.loc[4, "mass"] = 0
    assert_matches_model(predict_exported, model, table[:20], invalid_rows=invalid_rows)


@parametrize_degrees
@pytest.mark.parametrize(("selected", "invalid_rows"), [(None, [0, 1, 2, 3]), ((1, 3, 6, 8), [1, 2, 3])])
def test_transforms_match_predict(predict_exported, create_model, selected, invalid_rows):
    X, y = generate_data(p=9)
    table = pd.DataFrame(np.exp(X), columns=list("abcdefghi"))
    transforms = (
        NamedTransform("clr", ("e", "c", "d")),
        NamedTransform("log", ("a",)),
        NamedTransform("sqrt", ("b",)),
        LearnedTransform("shifted log", ("f", "g"), (0.2, 0.3), (1.5, 0.1)),
        LearnedTransform("sqrt", ("i",), (0.0,), (0.0,)),
    )
    preprocessor = Preprocessor(tuple(map(ColumnEncoding, table)), selected=selected, transforms=transforms)
    model = fit_with_preprocessor(create_model(), preprocessor, table, y)
    values = [("a", 0), ("b", -1), ("c", 0), ("e", np.nan), ("b", 0), ("g", -3), ("g", 0.3), ("i", -2), ("i", 0)]
    for row, (name, value) in enumerate(values):
        table.loc[row, name] = value
    table = table[[column.name for column in preprocessor.required_columns]]
    assert_matches_model(predict_exported, model, table[:20], invalid_rows=invalid_rows)


@pytest.mark.parametrize("covariance", ["pooled", "class"])
def test_robust_model_matches_predict(predict_exported, covariance):
    X, y = generate_data()
    X[:6] += 40
    model = RobustDiscriminant(covariance=covariance, costs={1: 3}).fit(X + 1e9, y)
    assert_matches_model(predict_exported, model, X[:30] + 1e9)


def test_calibrated_reduced_rank_mixture_matches_predict(predict_exported):
    X, y = generate_data(60, 20)
    model = MixtureDiscriminant(n_subclasses=3, n_components=2, calibration=True, priors="equal").fit(X + 1e9, y)
    assert get_fitted_model(model).fit.rule.inverse_temperature < 1
    assert_matches_model(predict_exported, model, X[:30] + 1e9)


@parametrize_degrees
def test_model_that_accepts_missing_values_does_not_fill_them(predict_exported, create_model):
    X, y = generate_data()
    X[[0, 4, 9], [0, 1, 1]] = np.nan
    assert_matches_model(predict_exported, create_model(missing="fill").fit(X, y), X[:20], invalid_rows=[0, 4, 9])


@pytest.fixture(scope="module")
def skewed_analysis():
    X, y = generate_data(300, 3)
    table = pd.DataFrame(np.exp(2 * X) * [1, 1, -1], columns=["a", "b", "c"]).assign(site=["n", "s"] * 150)
    table.loc[0, "a"], table.loc[1, "site"] = np.nan, None
    return analyze(table.assign(y=y), "y", missing="fill", model="linear").model, table


def test_model_from_analyze_matches_predict(predict_exported, skewed_analysis):
    model, table = skewed_analysis
    assert model.encoding_.transforms
    assert_matches_model(predict_exported, model, table[:30], invalid_rows=[0, 1])


@pytest.mark.parametrize("has_preprocessor", [False, True])
def test_sparse_model_needs_only_its_selected_columns(predict_exported, has_preprocessor):
    X, y = generate_data(60, 1600)
    X[:, [7, 1500]] += 1.5 * y[:, None]
    table = pd.DataFrame(X + 1e9).add_prefix("c").assign(site=np.where(y + X[:, 0] / 3 > 1.5, "s", "n"))
    model = SparseDiscriminant(max_features=6, costs={1: 3})
    if has_preprocessor:
        columns = (*map(ColumnEncoding, table.columns[:-1]), ColumnEncoding("site", ("n", "s")))
        model = fit_with_preprocessor(model, Preprocessor(columns), table, y)
    else:
        model.fit(table := table.drop(columns="site"), y)
    selected = [name.partition("=")[0] for name in model.selected_]
    rows = table[selected] if has_preprocessor else table[selected].reindex(columns=table.columns)
    labels, probabilities = predict_exported(model, rows[:10])
    assert labels == model.predict(table[:10]).tolist()
    assert_allclose(probabilities, model.predict_proba(table[:10]), atol=1e-9)
