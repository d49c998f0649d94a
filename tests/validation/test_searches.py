"""Cross-validation of a hyperparameter search, compared with fitting it by hand on each training set."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, RandomizedSearchCV
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import Pipeline

from discrim import InputError, LinearDiscriminant, cross_validate

rng = np.random.default_rng(0)
y, GROUPS, WEIGHTS = np.arange(72) % 2, np.arange(72) // 6, rng.uniform(0.2, 3, 72)
X = rng.normal(size=(72, 3)) + y[:, None]
GRID = {"alpha": [0.01, 1]}
# By name: the model, and the names under which its `fit` takes weights and groups.
SEARCHES = {
    "grid": (GridSearchCV(LogisticRegression(), GRID, cv=GroupKFold(2)), "sample_weight", "groups"),
    "randomized": (
        RandomizedSearchCV(LogisticRegression(), GRID, n_iter=2, cv=GroupKFold(2), random_state=0),
        "sample_weight",
        "groups",
    ),
    "discriminant": (GridSearchCV(LinearDiscriminant(), {"shrinkage": [0.1, 0.9]}, cv=KFold(2)), "sample_weight", None),
    "ungrouped_splitter": (GridSearchCV(LogisticRegression(), GRID, cv=KFold(2)), "sample_weight", None),
    "pipeline_in_search": (
        GridSearchCV(Pipeline([("rule", LogisticRegression())]), {"rule__alpha": GRID["alpha"]}, cv=GroupKFold(2)),
        "rule__sample_weight",
        "groups",
    ),
    "search_in_pipeline": (
        Pipeline([("search", GridSearchCV(LogisticRegression(), GRID, cv=GroupKFold(2)))]),
        "search__sample_weight",
        "search__groups",
    ),
}


@pytest.mark.parametrize(("model", "weight_name", "group_name"), SEARCHES.values(), ids=SEARCHES)
def test_search_receives_weights_and_groups(model, weight_name, group_name):
    folds, expected = list(GroupKFold(3).split(X, y, GROUPS)), np.empty((72, 2))
    for train, test in folds:
        arguments = {weight_name: WEIGHTS[train]} | ({group_name: GROUPS[train]} if group_name else {})
        expected[test] = clone(model).fit(X[train], y[train], **arguments).predict_proba(X[test])
    result = cross_validate(model, X, y, cv=folds, groups=GROUPS, sample_weight=WEIGHTS)
    assert_allclose(result.proba, expected, atol=1e-9)


def test_search_over_a_classifier_without_weights_raises():
    search = GridSearchCV(KNeighborsClassifier(), {"n_neighbors": [1, 3]})
    with pytest.raises(InputError, match="KNeighborsClassifier takes no sample_weight"):
        cross_validate(search, X, y, cv=3, sample_weight=WEIGHTS)


@pytest.mark.parametrize(("cv", "fold_count"), [(2, 2), (None, 5), (20, 8)])
@pytest.mark.parametrize("in_pipeline", [False, True])
def test_fold_count_of_a_search_keeps_groups_whole(cv, fold_count, in_pipeline):
    scored_groups = []

    def record_groups(model, X_test, y_test):
        scored_groups.append(GROUPS[np.isin(X[:, 0], X_test[:, 0])])
        return 0.0

    search = GridSearchCV(LogisticRegression(), {"alpha": [1]}, cv=cv, scoring=record_groups)
    model, order = Pipeline([("search", search)]) if in_pipeline else search, np.argsort(X[:, 1])
    folds = list(GroupKFold(3).split(X, y[order], GROUPS[order]))
    cross_validate(model, X[order], y[order], cv=folds, groups=GROUPS[order])
    assert len(scored_groups) == 3 * fold_count
    assert all((np.unique_counts(groups).counts == 6).all() for groups in scored_groups)
    assert search.cv == cv
