"""Real data, compared with R's results and with published figures."""

import numpy as np
import pytest
from gaussian_rules import assert_close, get_finding_texts
from reference_data import SETS, load_expected, load_published, load_reference_data
from sklearn.pipeline import make_pipeline

from discrim import LinearDiscriminant, MarkerSelector, QuadraticDiscriminant, RegularizedDiscriminant


def count_errors(model, X, y):
    return int(np.sum(model.predict(X) != y))


def assert_matches_reference(model, name, reference):
    X, y = load_reference_data(name)
    model.fit(X, y)
    assert model.classes_.tolist() == load_expected(name)["classes"]
    assert_close(model.predict_proba(X)[load_expected(name)["rows"]], reference["posterior"], 1e-8)
    assert count_errors(model, X, y) == reference["errors"]


@pytest.mark.parametrize("name", SETS)
@pytest.mark.filterwarnings("ignore::discrim.AssumptionWarning")
def test_posteriors(name):
    references = load_expected(name)
    assert_matches_reference(LinearDiscriminant(shrinkage=0), name, references["lda"])
    assert_matches_reference(LinearDiscriminant(priors="equal", shrinkage=0), name, references["lda_equal_priors"])
    if references["qda"] is not None:
        assert_matches_reference(QuadraticDiscriminant(shrinkage=0), name, references["qda"])
    for reference in references["rda"]:
        model = RegularizedDiscriminant(
            pooling=reference["lambda"], shrinkage=reference["gamma"], shrinkage_target="identity"
        )
        assert_matches_reference(model, name, reference)


@pytest.mark.parametrize("name", SETS)
@pytest.mark.filterwarnings("ignore::discrim.AssumptionWarning")
def test_canonical_axes(name):
    (X, y), references = load_reference_data(name), load_expected(name)
    model, lda = LinearDiscriminant(shrinkage=0).fit(X, y), references["lda"]
    signs = np.sign(np.vecdot(model.scalings_.T, np.transpose(lda["scaling"])))
    assert_close(model.priors_, lda["priors"])
    assert_close(model.means_, lda["means"])
    assert_close(model.scalings_ * signs, lda["scaling"], 1e-8)
    assert_close(model.transform(X)[references["rows"]] * signs, lda["scores"], 1e-8)
    assert_close(model.explained_variance_ratio_, lda["proportion_of_trace"], 1e-8)
    assert_close(model.eigenvalues_, references["canonical"]["eigenvalues"], 1e-8)


@pytest.mark.parametrize("name", ["pima", "vowel"])
def test_errors_on_test_rows(name):
    train, test, references = (
        load_reference_data(name),
        load_reference_data(f"{name}_test"),
        load_expected(name)["test"],
    )
    assert count_errors(LinearDiscriminant().fit(*train), *test) == references["lda_errors"]
    assert count_errors(QuadraticDiscriminant().fit(*train), *test) == references["qda_errors"]
    for rank, count in enumerate(references["lda_errors_by_rank"], start=1):
        model = LinearDiscriminant(n_components=rank, reduced_rank=True).fit(*train)
        assert count_errors(model, *test) == count


def test_singular_class_that_r_rejects_borrows_and_is_named():
    model = QuadraticDiscriminant().fit(*load_reference_data("fgl"))
    assert model.shrinkage_ == 0
    assert "'Tabl'" in get_finding_texts(model)["shrinkage_applied"]


@pytest.mark.parametrize(("rule", "make"), [("lda", LinearDiscriminant), ("qda", QuadraticDiscriminant)])
@pytest.mark.filterwarnings("ignore::discrim.AssumptionWarning")
def test_published_vowel_and_crops_errors(rule, make):
    model = make().fit(*load_reference_data("vowel"))
    rates = [round(1 - model.score(*load_reference_data(name)), 2) for name in ("vowel", "vowel_test")]
    assert rates == load_published(f"vowel_{rule}")["printed"]
    crops = load_reference_data("crops")
    assert count_errors(make().fit(*crops), *crops) == load_published(f"crops_{rule}")["printed"][0]


def test_published_best_rank_for_vowels():
    train, test = load_reference_data("vowel"), load_reference_data("vowel_test")
    models = [LinearDiscriminant(n_components=rank, reduced_rank=True) for rank in range(1, 11)]
    counts = [count_errors(model.fit(*train), *test) for model in models]
    assert np.argmin(counts) + 1 == load_published("vowel_best_rank")["printed"]


@pytest.mark.parametrize(("threshold", "miss_cost"), [(0.5, 1), (0.2, 4)])
def test_published_default_tables(threshold, miss_cost):
    X, y = load_reference_data("default")
    X = X[["student", "balance"]]
    predictions = LinearDiscriminant(costs={"Yes": miss_cost}).fit(X, y).predict(X)
    table = [
        [np.sum((predictions == predicted) & (y == actual)) for actual in ("No", "Yes")] for predicted in ("No", "Yes")
    ]
    assert table == load_published(f"default_threshold_{threshold}")["printed"]


@pytest.fixture(scope="module")
def khan_split():
    (X, y), rows = load_reference_data("khan2001"), load_expected("khan2001")["high_dim"]
    return [(X.to_numpy()[rows[part]], y[rows[part]]) for part in ("train_rows", "test_rows")]


def test_tumor_errors_with_default_parameters(khan_split):
    model = LinearDiscriminant().fit(*khan_split[0])
    assert count_errors(model, *khan_split[1]) <= 2
    assert "shrinkage_applied" in get_finding_texts(model)


def test_tumor_errors_with_fifty_markers(khan_split):
    model = make_pipeline(MarkerSelector(50), LinearDiscriminant(shrinkage="auto"))
    assert count_errors(model.fit(*khan_split[0]), *khan_split[1]) <= 1


def test_published_diagonal_rule_for_tumors(khan_split):
    model = LinearDiscriminant(shrinkage=1).fit(*khan_split[0])
    assert count_errors(model, *khan_split[1]) == load_published("khan_diagonal_lda")["printed"]


def test_typicality_of_held_out_tumors(khan_split):
    X, y = khan_split[0]
    typicalities = []
    for row in range(len(X)):
        model = LinearDiscriminant().fit(np.delete(X, row, axis=0), np.delete(y, row))
        typicalities.append(model.typicality(X[[row]])[0, model.classes_ == y[row]])
    assert np.mean(np.less(typicalities, 0.05)) < 0.1
    assert 0.35 < np.median(typicalities) < 0.65
