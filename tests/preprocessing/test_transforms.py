"""Named and automatic transforms, against plain formulas and known distributions."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from discrim import InputError, LinearDiscriminant, load, save
from discrim.core.data.labeled_data import as_labeled_data
from discrim.models.access import get_fitted_model, set_fitted_model
from discrim.preprocessing.encoding import ColumnEncoding
from discrim.preprocessing.preprocessor import Preprocessor

y = np.arange(400) % 2
NORMAL = pd.DataFrame(np.random.default_rng(0).normal(size=(400, 4)) + 0.9 * y[:, None], columns=list("abcd"))
POSITIVE = np.exp(NORMAL)
SKEWED_SHAPES = {
    "log": lambda z: np.exp(1.5 * z),
    "shifted log": lambda z: np.exp(z) - 7,
    "reflected log": lambda z: 5 - np.exp(-z),
}


def create_preprocessor(table, transform):
    return Preprocessor(tuple(map(ColumnEncoding, table.columns))).with_transform(transform)


def fit_preprocessor(table, transform="auto", labels=y, weights=None):
    return create_preprocessor(table, transform).refit(as_labeled_data(table, labels, weights))[0]


def fit_model(table, transform):
    preprocessor, data = create_preprocessor(table, transform).refit(as_labeled_data(table, y))
    fit = get_fitted_model(LinearDiscriminant().fit(data.rows.read_dense(), y)).fit
    return set_fitted_model(LinearDiscriminant(), fit, preprocessor)


def transform_table(preprocessor, table):
    return preprocessor.transform(as_labeled_data(table, np.zeros(len(table), int)).rows).read_dense()


def test_named_transforms_are_the_textbook_formulas():
    preprocessor = create_preprocessor(POSITIVE, ["log:a", "clr:d, b", "sqrt:c"])
    geometric_mean = stats.gmean(POSITIVE[["b", "d"]], axis=1)
    expected = [NORMAL.a, np.log(POSITIVE.b / geometric_mean), POSITIVE.c**0.5, np.log(POSITIVE.d / geometric_mean)]
    assert_allclose(preprocessor.transform_table(POSITIVE).read_dense().T, expected, atol=1e-12)
    assert preprocessor.transform_names == {"a": "log", "b": "clr", "c": "sqrt", "d": "clr"}


def test_composition_gives_the_rule_on_log_ratios():
    ratios = NORMAL[["a", "b"]].sub(NORMAL.c, axis=0).assign(d=POSITIVE.d)
    expected = LinearDiscriminant().fit(ratios, y).predict_proba(ratios)
    other_totals = POSITIVE.mul(np.linspace(1, 100, 400), axis=0).assign(d=POSITIVE.d)
    assert_allclose(fit_model(POSITIVE, "clr:a,b,c").predict_proba(other_totals), expected, atol=1e-9)


def test_missing_part_makes_its_whole_composition_missing():
    result = transform_table(create_preprocessor(POSITIVE, ["clr:a,b", "clr:c,d"]), POSITIVE[:1].assign(a=np.nan))
    assert_array_equal(np.isnan(result), [[True, True, False, False]])


def test_selection_reads_every_part_of_a_composition_and_no_other_column():
    complete = create_preprocessor(POSITIVE, ["clr:a,c", "log:b"])
    selected = replace(complete, selected=(2, 3))
    expected = complete.transform_table(POSITIVE).read_dense()[:, 2:]
    assert_array_equal(selected.transform_table(POSITIVE.drop(columns="b")).read_dense(), expected)
    assert_array_equal(transform_table(selected, POSITIVE.assign(b=-1.0)), expected)


@pytest.mark.parametrize(
    ("transform", "message"),
    [
        ("exp:a", "must be none, auto"),
        ("log", "must be none, auto"),
        (3, "must be none, auto"),
        ("log:z", "names 'z'"),
        ("log:site", "categorical 'site'"),
        (["log:a", "sqrt:a"], "more than once: 'a'"),
        ("clr:a", "at least 2"),
        (["none", "auto"], "cannot be combined"),
    ],
)
def test_invalid_option_is_refused(transform, message):
    with pytest.raises(InputError, match=message):
        Preprocessor((ColumnEncoding("a"), ColumnEncoding("site", ("east", "west")))).with_transform(transform)


def test_column_name_may_contain_a_comma():
    table = POSITIVE.set_axis(["mass", "mass, g", "length, mm", "d"], axis=1)
    assert list(create_preprocessor(table, "log:mass, g,length, mm").transform_names) == ["mass, g", "length, mm"]


@pytest.mark.parametrize(("transform", "value"), [("log:b", 0), ("sqrt:b", -2), ("clr:a,b", 0)])
def test_value_outside_the_domain_is_refused(transform, value):
    invalid = POSITIVE.copy()
    invalid.loc[7, "b"] = value
    with pytest.raises(InputError, match=f"{value} in column 'b', outside the domain"):
        fit_preprocessor(invalid, transform)
    with pytest.raises(InputError, match=f"{value} in column 'b', outside the domain of .* at row 7"):
        fit_model(POSITIVE, transform).predict(invalid)


@pytest.mark.parametrize("name", SKEWED_SHAPES)
def test_automatic_transform_recovers_the_normal_values(name):
    table = SKEWED_SHAPES[name](NORMAL)
    preprocessor = fit_preprocessor(table)
    assert preprocessor.transform_names == dict.fromkeys("abcd", name)
    assert (stats.pearsonr(transform_table(preprocessor, table), NORMAL).statistic > 0.98).all()


@pytest.mark.parametrize("name", SKEWED_SHAPES)
def test_automatic_transform_is_finite_and_increasing_everywhere(name):
    magnitudes = np.geomspace(1e-3, 1e300, 300)
    grid = pd.DataFrame(dict.fromkeys("abcd", np.concatenate([-magnitudes[::-1], [0], magnitudes])))
    result = transform_table(fit_preprocessor(SKEWED_SHAPES[name](NORMAL)), grid)
    assert np.isfinite(result).all() and (np.diff(result, axis=0) > 0).all()


@pytest.mark.parametrize("name", SKEWED_SHAPES)
def test_predictions_do_not_depend_on_units(name):
    table = SKEWED_SHAPES[name](NORMAL)
    rescaled = table * [1e-120, 3.0, 1e6, 1e120]
    expected = fit_model(table, "auto").predict_proba(table)
    assert_allclose(fit_model(rescaled, "auto").predict_proba(rescaled), expected, atol=1e-9)


def test_columns_that_are_not_skewed_within_classes_are_unchanged():
    rng, rare_class = np.random.default_rng(1), np.arange(400) < 40
    table = pd.DataFrame(
        {
            "separated": rng.normal(size=400) + 20 * rare_class,
            "unequal": rng.normal(size=400) * (1 + 9 * rare_class) + 50 * rare_class,
            "outlier": np.append(1e9, rng.normal(size=399)),
            "binary": rng.random(400) < 0.1,
            "rating": rng.choice(4, 400, p=[0.7, 0.2, 0.07, 0.03]),
            "constant": 3.0,
            "empty": np.nan,
        },
        dtype=float,
    )
    assert_array_equal(transform_table(fit_preprocessor(table, labels=rare_class), table), table)


def test_wide_normal_data_are_unchanged():
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(60, 3000))).add_prefix("x")
    assert not fit_preprocessor(table, labels=y[:60]).transforms


@pytest.mark.parametrize("outlier", [-1e9, 1e9])
def test_one_outlier_does_not_change_the_choice(outlier):
    table = POSITIVE.copy()
    table.iloc[0] = outlier
    assert fit_preprocessor(table).transform_names == dict.fromkeys("abcd", "log")


def test_counts_with_zeros_become_less_skewed():
    counts = np.floor(POSITIVE)
    result = transform_table(fit_preprocessor(counts), counts)
    assert (abs(stats.skew(result[y == 1])) < stats.skew(counts[y == 1]) / 4).all()


def test_weights_equal_repeated_rows():
    table, weights = POSITIVE - 2, np.random.default_rng(0).integers(0, 4, 400)
    repeated = fit_preprocessor(table.loc[table.index.repeat(weights)], labels=y.repeat(weights))
    assert fit_preprocessor(table, weights=weights).transforms == repeated.transforms != ()


def test_missing_values_are_ignored():
    table = POSITIVE[["a"]] - 2
    incomplete = table.assign(a=table.a.where(table.index >= 100))
    assert fit_preprocessor(incomplete).transforms == fit_preprocessor(table[100:], labels=y[100:]).transforms != ()


def test_transforms_are_saved(tmp_path):
    model = fit_model(POSITIVE, ["clr:a,b", "auto"])
    save(model, tmp_path / "model")
    restored = load(tmp_path / "model")
    assert restored.encoding_.transform_names == {"a": "clr", "b": "clr", "c": "log", "d": "log"}
    assert_array_equal(restored.predict_proba(POSITIVE), model.predict_proba(POSITIVE))
