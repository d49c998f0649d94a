"""Pipelines and third-party classifiers are refitted inside each fold."""

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.impute import SimpleImputer
from sklearn.linear_model import RidgeClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from validation.refits import (
    assert_same_predictions,
    get_weight_type,
    make_blobs,
    make_edge_case,
    make_splits,
    make_weights,
    refit_folds,
)

from discrim import InputError, LinearDiscriminant, MarkerSelector, cross_validate

SPLITS = make_splits(np.arange(36) % 3)


@pytest.mark.parametrize(
    "model",
    [
        GaussianNB(),
        LinearDiscriminantAnalysis(),
        make_pipeline(StandardScaler(), "passthrough", KNeighborsClassifier(3)),
        make_pipeline(MarkerSelector(2), LinearDiscriminant(costs={1: 4})),
        make_pipeline(MarkerSelector(cv=2), make_pipeline(LinearDiscriminant(priors="equal"))),
    ],
)
@pytest.mark.parametrize("name", ["baseline", "dataframe", "singleton"])
@pytest.mark.filterwarnings("ignore:Only one sample available")
def test_cross_validation_matches_refits(model, name):
    X, y = make_edge_case(name)
    assert_same_predictions(cross_validate(model, X, y, SPLITS), refit_folds(model, X, y, SPLITS))


@pytest.mark.parametrize("weight_kind", ["zeros", "relative"])
@pytest.mark.parametrize("cv", ["loo", 4])
def test_pipeline_uses_conventions_of_final_estimator(weight_kind, cv):
    X, y = make_edge_case("singleton", n=20)
    labels, weights = np.array(list("dcba"))[y], make_weights(weight_kind, y) + (y == 3)
    model = LinearDiscriminant(costs={"a": 3, "c": 2}, n_components=3)
    estimator_result = cross_validate(model, X, labels, cv, sample_weight=weights, weight_type=get_weight_type(weights))
    pipeline_result = cross_validate(
        make_pipeline(StandardScaler(), model), X, labels, cv, None, weights, get_weight_type(weights)
    )
    assert_same_predictions(pipeline_result, (estimator_result.proba, estimator_result.predictions))


def test_pipeline_accepts_strings_and_missing_values():
    X, y = make_edge_case("dataframe")
    X["color"], X.iloc[4, 0] = ["red", "blue"] * 18, np.nan
    column_transformer = make_column_transformer((OneHotEncoder(), ["color"]), remainder=SimpleImputer())
    model = make_pipeline(column_transformer, LinearDiscriminant())
    assert_same_predictions(cross_validate(model, X, y, SPLITS), refit_folds(model, X, y, SPLITS))


def test_pipeline_accepts_lists_and_sparse_formats():
    X, y = make_edge_case("sparse")
    model = make_pipeline(MarkerSelector(2), LinearDiscriminant())
    for X_converted in [X.tocoo(), X.toarray().tolist()]:
        assert_same_predictions(cross_validate(model, X_converted, list(y), SPLITS), refit_folds(model, X, y, SPLITS))


def test_sample_weight_is_forwarded_when_supported():
    X, y = make_blobs()
    weights = make_weights("relative", y)
    result = cross_validate(GaussianNB(), X, y, SPLITS, sample_weight=weights, weight_type=get_weight_type(weights))
    assert_same_predictions(result, refit_folds(GaussianNB(), X, y, SPLITS, sample_weight=weights))


@pytest.mark.parametrize("weight_kind", ["zeros", "zero-weight class"])
def test_frequency_weights_become_repeated_rows_when_sample_weight_is_unsupported(weight_kind):
    (X, y), model = make_blobs(), KNeighborsClassifier(3)
    weights = make_weights(weight_kind, y)
    repeated_row_splits = [(np.repeat(train, weights[train].astype(int)), test) for train, test in SPLITS]
    result = cross_validate(model, X, y, SPLITS, sample_weight=weights, weight_type=get_weight_type(weights))
    assert_same_predictions(result, refit_folds(model, X, y, repeated_row_splits))
    with pytest.raises(InputError, match="KNeighborsClassifier takes no sample_weight"):
        cross_validate(model, X, y, SPLITS, sample_weight=weights / 7)


def test_errors_are_counted_without_predict_proba():
    X, y = make_blobs()
    result = cross_validate(RidgeClassifier(), X, y, SPLITS)
    misclassified = [RidgeClassifier().fit(X[train], y[train]).predict(X[test]) != y[test] for train, test in SPLITS]
    assert result.errors == np.sum(misclassified)
    assert np.isnan(result.proba).all()


def test_cross_validate_does_not_mutate_model():
    X, y = make_blobs()
    model = make_pipeline(StandardScaler(), LinearDiscriminant(shrinkage="cv"))
    original_repr = repr(clone(model))
    cross_validate(model, X, y, 2)
    cross_validate(model[-1], X, y, 2)
    assert repr(model) == original_repr
    assert not hasattr(model[-1], "classes_")
