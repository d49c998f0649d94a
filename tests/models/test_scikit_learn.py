"""Compatibility with scikit-learn's estimator API."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from gaussian_rules import RULES, assert_close, assert_same_rule, draw_blobs, every_rule
from sklearn.datasets import load_iris
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import estimator_checks

from discrim import LinearDiscriminant, MarkerSelector, QuadraticDiscriminant

ESTIMATORS = [*(make() for make in RULES.values()), MarkerSelector(2)]


@pytest.mark.parametrize("estimator", ESTIMATORS, ids=lambda estimator: type(estimator).__name__)
@pytest.mark.filterwarnings("ignore::discrim.AssumptionWarning")
def test_estimator_checks(estimator):
    results = estimator_checks.check_estimator(estimator, on_skip=None, on_fail=None)
    failed = {result["check_name"]: result["exception"] for result in results if result["status"] == "failed"}
    assert failed == {}
    estimator_checks.check_dataframe_column_names_consistency(type(estimator).__name__, estimator)


@every_rule
def test_grid_search_over_a_pipeline(make):
    X, y = load_iris(return_X_y=True)
    pipeline = make_pipeline(StandardScaler(), MarkerSelector(3), make())
    grid = {f"{pipeline.steps[-1][0]}__shrinkage": [0.01, 1]}
    search = GridSearchCV(pipeline, grid, scoring="neg_log_loss", cv=3, error_score="raise")
    assert search.fit(X, y).score(X, y) > -0.2
    assert len(set(search.cv_results_["mean_test_score"])) == 2


@pytest.mark.parametrize(("output", "table"), [("pandas", pd.DataFrame), ("polars", pl.DataFrame)])
def test_set_output_names_the_axes(output, table):
    X, y = draw_blobs()
    rows = table(dict(zip("abcd", X.T, strict=True)))
    model = LinearDiscriminant().set_output(transform=output).fit(rows, y)
    for scores in model.transform(rows), model.with_decision("equal").transform(rows):
        assert isinstance(scores, table)
        assert list(scores.columns) == ["lineardiscriminant0", "lineardiscriminant1"]
        assert_close(scores.to_numpy(), LinearDiscriminant().fit_transform(X, y))


def test_canonical_scores_can_be_a_pipeline_step():
    X, y = draw_blobs()
    pipeline = make_pipeline(LinearDiscriminant(), QuadraticDiscriminant()).fit(X, y)
    scores = LinearDiscriminant().fit_transform(X, y)
    assert_close(pipeline.predict_proba(X), QuadraticDiscriminant().fit(scores, y).predict_proba(scores))


@every_rule
@pytest.mark.parametrize("p", [4, 150])
def test_pickled_model_gives_the_same_results(make, p):
    X, y = draw_blobs(p=p)
    model = make(costs={0: 4}).fit(X, y)
    typicality = model.typicality(X)
    restored = pickle.loads(pickle.dumps(model))
    assert_same_rule(restored, model, X)
    assert_close(restored.typicality(X), typicality)
    assert restored.predict(X).tolist() == model.predict(X).tolist()


@every_rule
@pytest.mark.parametrize("p", [4, 150])
def test_model_does_not_alias_its_input(make, p):
    X, y = draw_blobs(p=p)
    rows, labels, weights = X.copy(), y.copy(), np.ones(len(y))
    model = make().fit(rows, labels, weights)
    for array in rows, labels, weights:
        array[...] = 0
    assert_same_rule(model, make().fit(X, y), X)


def test_refit_without_feature_names_clears_them():
    X, y = draw_blobs()
    model = LinearDiscriminant().fit(pd.DataFrame(X, columns=list("abcd")), y)
    with pytest.warns(UserWarning, match="feature names"):
        model.predict(X)
    assert not hasattr(model.fit(X, y), "feature_names_in_")
