"""Cross-validation results match explicit refits."""

import numpy as np
import pytest
from gaussian_rules import draw_blobs
from reference_data import SETS, load_expected, load_published, load_reference_data
from sklearn import model_selection
from validation.refits import (
    EDGE_CASES,
    assert_same_predictions,
    get_weight_type,
    make_blobs,
    make_edge_case,
    make_splits,
    make_weights,
    refit_folds,
    refit_leave_one_out,
)

from discrim import (
    KernelDiscriminant,
    LinearDiscriminant,
    QuadraticDiscriminant,
    RegularizedDiscriminant,
    cross_validate,
)

COSTS = [[0, 1, 4], [2, 0, 1], [6, 3, 0]]
BASE_MODELS = {
    "linear": LinearDiscriminant(),
    "quadratic": QuadraticDiscriminant(),
    "regularized": RegularizedDiscriminant(pooling=0.4, shrinkage="auto"),
}
CONFIGURED_MODELS = {
    "priors": LinearDiscriminant(priors=[0.1, 0.2, 0.7]),
    "zero prior": QuadraticDiscriminant(priors=[0.5, 0, 0.5]),
    "cost matrix": QuadraticDiscriminant(costs=COSTS),
    "miss costs": LinearDiscriminant(costs={1: 5}, priors=[1, 1, 1]),
    "no shrinkage": LinearDiscriminant(shrinkage=0),
    "fixed shrinkage": LinearDiscriminant(shrinkage=0.3),
    "auto": LinearDiscriminant(shrinkage="auto", shrinkage_target="identity"),
    "reduced rank": LinearDiscriminant(n_components=1, reduced_rank=True),
    "quadratic shrinkage": QuadraticDiscriminant(shrinkage=0.2),
    "half pooled": RegularizedDiscriminant(pooling=0.5, shrinkage=None),
    "fully pooled": RegularizedDiscriminant(pooling=1, shrinkage=None),
    "kernel": KernelDiscriminant(gamma=0.1, shrinkage=0.2, n_landmarks=30, random_state=0),
    "tuned": LinearDiscriminant(shrinkage="cv", cv=2),
}
WEIGHT_KINDS = [
    "frequencies",
    "zeros",
    "relative",
    "tiny",
    "one fractional weight",
    "one large weight",
    "zero-weight class",
]
# Training folds are fitted from summed moments only when n and p are at least this large.
LARGE_SHAPE = {"n": 1500, "p": 20}

parametrize_base_models = pytest.mark.parametrize("model", BASE_MODELS.values(), ids=list(BASE_MODELS))
parametrize_configured_models = pytest.mark.parametrize(
    "model", CONFIGURED_MODELS.values(), ids=list(CONFIGURED_MODELS)
)


def make_round_robin_splits(y, n_folds=3):
    return make_splits(np.arange(len(y)) % n_folds)


@pytest.mark.parametrize("name", SETS)
@pytest.mark.parametrize("rule", ["lda", "qda"])
def test_leave_one_out_matches_r(name, rule):
    r_results = load_expected(name)
    model = (LinearDiscriminant if rule == "lda" else QuadraticDiscriminant)(shrinkage=0)
    result = cross_validate(model, *load_reference_data(name))
    np.testing.assert_allclose(result.proba.sum(axis=1), 1)
    if (r_leave_one_out := r_results[f"{rule}_loo"]) is not None:  # R rejects a singular class covariance.
        np.testing.assert_allclose(result.proba[r_results["rows"]], r_leave_one_out["posterior"], atol=1e-8)
        assert result.errors == r_leave_one_out["errors"]


def test_crops_error_counts_match_published_values():
    for name, model in [("crops_lda", BASE_MODELS["linear"]), ("crops_qda", BASE_MODELS["quadratic"])]:
        assert cross_validate(model, *load_reference_data("crops")).errors == load_published(name)["printed"][1]


@parametrize_base_models
@pytest.mark.parametrize("name", EDGE_CASES)
@pytest.mark.filterwarnings("ignore::discrim.AssumptionWarning")
def test_leave_one_out_matches_refits_on_edge_cases(model, name):
    X, y = make_edge_case(name)
    assert_same_predictions(cross_validate(model, X, y), refit_leave_one_out(model, X, y, rows=range(12)), slice(12))


@parametrize_base_models
@pytest.mark.parametrize("name", EDGE_CASES)
@pytest.mark.filterwarnings("ignore::discrim.AssumptionWarning")
def test_summed_moment_folds_match_refits_on_edge_cases(model, name):
    X, y = make_edge_case(name, **LARGE_SHAPE)
    splits = make_round_robin_splits(y)
    assert_same_predictions(cross_validate(model, X, y, cv=splits), refit_folds(model, X, y, splits))


@parametrize_configured_models
@pytest.mark.filterwarnings("ignore::discrim.AssumptionWarning")
def test_leave_one_out_matches_refits_for_configured_models(model):
    X, y = make_blobs(n=24)
    assert_same_predictions(cross_validate(model, X, y), refit_leave_one_out(model, X, y))


@parametrize_configured_models
@pytest.mark.parametrize("shape", [{}, LARGE_SHAPE], ids=["small", "large"])
def test_k_fold_matches_refits_for_configured_models(model, shape):
    X, y = make_blobs(**shape)
    splits = make_round_robin_splits(y)
    assert_same_predictions(cross_validate(model, X, y, cv=splits), refit_folds(model, X, y, splits))


@parametrize_base_models
@pytest.mark.parametrize("weight_kind", WEIGHT_KINDS)
def test_weighted_leave_one_out_matches_refits(model, weight_kind):
    X, y = make_blobs()
    weights = make_weights(weight_kind, y)
    result = cross_validate(model, X, y, sample_weight=weights, weight_type=get_weight_type(weights))
    assert_same_predictions(result, refit_leave_one_out(model, X, y, weights, range(12)), slice(12))


@parametrize_base_models
@pytest.mark.parametrize("weight_kind", WEIGHT_KINDS)
def test_weighted_k_fold_matches_refits(model, weight_kind):
    X, y = make_blobs(**LARGE_SHAPE)
    weights = make_weights(weight_kind, y)
    result = cross_validate(
        model, X, y, cv=make_round_robin_splits(y), sample_weight=weights, weight_type=get_weight_type(weights)
    )
    assert_same_predictions(result, refit_folds(model, X, y, make_round_robin_splits(y), sample_weight=weights))


@pytest.mark.parametrize("weight_kind", ["zeros", "relative"])
def test_weighted_leave_one_out_matches_refits_for_tuned_model(weight_kind):
    (X, y), model = make_blobs(n=20), CONFIGURED_MODELS["tuned"]
    weights = make_weights(weight_kind, y)
    assert_same_predictions(
        cross_validate(model, X, y, sample_weight=weights, weight_type=get_weight_type(weights)),
        refit_leave_one_out(model, X, y, weights),
    )


@pytest.mark.parametrize("model", [CONFIGURED_MODELS["fixed shrinkage"], CONFIGURED_MODELS["quadratic shrinkage"]])
def test_summed_moment_leave_one_out_matches_refits(model):
    X, y = make_edge_case("outlier value", n=420, p=72, k=2)
    weights, rows = make_weights("zeros", y), [0, 1, 2, 5, 200, 419]
    result = cross_validate(model, X, y, sample_weight=weights, weight_type=get_weight_type(weights))
    assert_same_predictions(result, refit_leave_one_out(model, X, y, weights, rows), rows)


@parametrize_base_models
@pytest.mark.parametrize("name", ["baseline", "sparse", "outlier value", "separator"])
def test_leave_one_out_matches_refits_on_wide_data(model, name):
    X, y = make_edge_case(name, n=12, p=30)
    assert_same_predictions(cross_validate(model, X, y), refit_leave_one_out(model, X, y))


@parametrize_base_models
@pytest.mark.parametrize("name", ["baseline", "redundant"])
@pytest.mark.parametrize("n", [6, 7, 8, 9, 13, 17])
@pytest.mark.filterwarnings("ignore::discrim.AssumptionWarning")
def test_leave_one_out_matches_refits_near_minimum_sample_size(model, name, n):
    X, y = make_edge_case(name, n=n, k=2, separation=0.3)
    assert_same_predictions(cross_validate(model, X, y), refit_leave_one_out(model, X, y))


@parametrize_base_models
def test_zero_weight_row_is_scored_by_its_separator_value(model):
    X, y = make_edge_case("separator")
    weights = make_weights("zeros", y)
    X[weights == 0, -1] = 0.3
    assert_same_predictions(
        cross_validate(model, X, y, sample_weight=weights, weight_type=get_weight_type(weights)),
        refit_leave_one_out(model, X, y, weights),
    )


def test_leave_one_out_matches_refits_when_row_removal_makes_separator_insignificant():
    (X, y), model = make_blobs(n=11, p=7, seed=1346), LinearDiscriminant()
    X, weights = 1.0 * (X > 2), make_weights("frequencies", y)
    assert model.fit(X, y, weights).findings_[0].code == "perfect_separator"
    assert_same_predictions(
        cross_validate(model, X, y, sample_weight=weights, weight_type=get_weight_type(weights)),
        refit_leave_one_out(model, X, y, weights),
    )


def test_k_fold_matches_refits_for_tuned_kernel_model():
    (X, y), model = make_blobs(), KernelDiscriminant(cv=2, random_state=0)
    splits = make_round_robin_splits(y)
    assert_same_predictions(cross_validate(model, X, y, splits), refit_folds(model, X, y, splits))


@parametrize_base_models
def test_summed_moment_folds_match_refits_when_every_fold_is_wide(model):
    X, y = make_blobs(n=420, p=75, k=2)
    splits = make_round_robin_splits(y, 6)
    assert_same_predictions(cross_validate(model, X, y, splits), refit_folds(model, X, y, splits))


@pytest.mark.parametrize(
    "splitter",
    [
        model_selection.RepeatedStratifiedKFold(n_splits=3, n_repeats=2, random_state=0),
        model_selection.ShuffleSplit(3, test_size=0.2, random_state=0),
        model_selection.TimeSeriesSplit(3),
        model_selection.KFold(15),
        model_selection.PredefinedSplit(np.arange(LARGE_SHAPE["n"]) % 4 - 1),
    ],
    ids=lambda splitter: type(splitter).__name__,
)
def test_scikit_learn_splitters_match_refits(splitter):
    (X, y), model = make_blobs(**LARGE_SHAPE), LinearDiscriminant()
    proba, _ = refit_folds(model, X, y, splitter.split(X, y))
    np.testing.assert_allclose(cross_validate(model, X, y, splitter).proba, proba, atol=1e-8)


def test_splits_accept_duplicate_row_indices():
    (X, y), model = make_blobs(**LARGE_SHAPE), LinearDiscriminant()
    (train, test), second_split, _ = make_round_robin_splits(y)
    for first_split in [(np.r_[train, train[:99]], test), (train, np.r_[test, test[:99]])]:
        splits = [first_split, second_split]
        proba, _ = refit_folds(model, X, y, splits)
        np.testing.assert_allclose(cross_validate(model, X, y, splits).proba, proba, atol=1e-8)


def test_splits_accept_generator_of_boolean_masks():
    (X, y), model = make_blobs(), LinearDiscriminant()
    fold_ids = np.arange(len(y)) % 3
    result = cross_validate(model, X, y, ((fold_ids != fold, fold_ids == fold) for fold in range(3)))
    assert_same_predictions(result, refit_folds(model, X, y, make_round_robin_splits(y)))


@pytest.mark.parametrize("model", [*BASE_MODELS.values(), RegularizedDiscriminant(cv=2)])
@pytest.mark.parametrize("shape", [{}, LARGE_SHAPE], ids=["small", "large"])
def test_leave_one_group_out_matches_refits(model, shape):
    X, y = make_blobs(**shape)
    groups = np.array(list("dacb"))[np.arange(len(y)) % 4]
    refit_results = refit_folds(model, X, y, make_splits(groups), groups=groups)
    for cv in ["loo", 4, model_selection.LeaveOneGroupOut()]:
        assert_same_predictions(cross_validate(model, X, y, cv, groups), refit_results)


@pytest.mark.parametrize(
    "model", [*BASE_MODELS.values(), CONFIGURED_MODELS["tuned"], CONFIGURED_MODELS["reduced rank"]]
)
@pytest.mark.parametrize("shape", [{}, LARGE_SHAPE], ids=["small", "large"])
def test_class_missing_from_training_fold_is_never_predicted(model, shape):
    X, y = make_blobs(**shape)
    splits = make_splits(np.where(y == 1, 0, np.arange(len(y)) % 3))
    result = cross_validate(model, X, y, splits)
    assert_same_predictions(result, refit_folds(model, X, y, splits))
    assert result.class_errors[1] == 1


def test_single_class_training_fold_predicts_that_class():
    X, y = make_blobs(k=2)
    result = cross_validate(LinearDiscriminant(), X, y, groups=y)
    np.testing.assert_array_equal(result.proba, np.eye(2)[1 - y])


def test_integer_cv_gives_stratified_deterministic_folds():
    X, y = make_blobs(n=80)
    training_indices = []

    class RecordingDiscriminant(LinearDiscriminant):
        def fit(self, X, y):
            training_indices.append(np.flatnonzero(np.isin(first_column, X[:, 0])))
            return super().fit(X, y)

    first_column = X[:, 0]
    cross_validate(RecordingDiscriminant(), X, y, cv=5)
    assert [np.bincount(y[train]).tolist() for train in training_indices] == [[32, 16, 16]] * 5
    splits = [(train, np.delete(np.arange(80), train)) for train in training_indices]
    model = LinearDiscriminant()
    assert_same_predictions(cross_validate(model, X, y, cv=5), refit_folds(model, X, y, splits))


@pytest.mark.parametrize(
    ("name", "sizes", "weight_range"),
    [
        *[("linear", (21, size), None) for size in (20, 21, 22)],
        *[("quadratic", (30, size), None) for size in (20, 21, 22)],
        ("linear", (24, 22), (0.5, 1.5)),
    ],
)
@pytest.mark.filterwarnings("ignore::discrim.AssumptionWarning")
def test_leave_one_out_matches_refits_where_the_taper_ends(name, sizes, weight_range):
    model, (X, y) = BASE_MODELS[name], draw_blobs(p=10, sizes=sizes)
    weights = weight_range and np.linspace(*weight_range, len(y))
    result = cross_validate(model, X, y, sample_weight=weights, weight_type=weight_range and "sampling")
    assert_same_predictions(result, refit_leave_one_out(model, X, y, weights))
