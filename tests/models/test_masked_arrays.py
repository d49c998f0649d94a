"""A masked entry is a missing value, whatever number lies under the mask."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn.linear_model import LogisticRegression

import discrim
from discrim import InputError, KernelDiscriminant, LinearDiscriminant, QuadraticDiscriminant

y = np.arange(60) % 2
X = np.random.default_rng(0).normal(size=(60, 2)) + 2 * y[:, None]
ENTRY_POINTS = {
    "fit": lambda **arguments: LinearDiscriminant().fit(X, **arguments),
    "dask": lambda **arguments: LinearDiscriminant().fit(da.from_array(X, (20, 2)), **arguments),
    "partial_fit": lambda **arguments: LinearDiscriminant().partial_fit(X, classes=[0, 1], **arguments),
    "score": lambda **arguments: LinearDiscriminant().fit(X, y).score(X, **arguments),
    "cross_validate": lambda **arguments: discrim.cross_validate(LinearDiscriminant(), X, **arguments),
    "other_model": lambda **arguments: discrim.cross_validate(LogisticRegression(), X, cv=3, **arguments),
}


def mask_row(values):
    masked = np.ma.array(values, copy=True)
    masked[7] = np.ma.masked
    return masked


@pytest.mark.parametrize("call", ENTRY_POINTS.values(), ids=ENTRY_POINTS)
@pytest.mark.parametrize("name", ["y", "sample_weight"])
def test_masked_label_or_weight_raises(call, name):
    arguments = {"y": y, "sample_weight": np.ones(60)}
    with pytest.raises(InputError, match=f"{name} has a masked value at row 7"):
        call(**arguments | {name: mask_row(arguments[name])})


@pytest.mark.parametrize("entry_point", ["fit", "cross_validate"])
def test_masked_group_raises(entry_point):
    with pytest.raises(InputError, match="groups has a masked value at row 7"):
        ENTRY_POINTS[entry_point](y=y, groups=mask_row(np.repeat(list("abcdef"), 10)))


@pytest.mark.parametrize(
    "convert",
    [np.ma.asarray, list, lambda rows: rows.astype(int), lambda rows: rows.astype(object)],
    ids=["float", "list", "int", "object"],
)
@pytest.mark.parametrize("create_model", [LinearDiscriminant, QuadraticDiscriminant, KernelDiscriminant, None])
def test_masked_row_raises_at_prediction(create_model, convert):
    if create_model is None:
        model = discrim.analyze(pd.DataFrame(X, columns=["a", "b"]).assign(kind=y), "kind").model
        model = model.set_params(missing="error").fit(X, y)
    else:
        model = create_model().fit(X, y)
    for method in (model.predict, model.predict_proba, model.typicality, lambda rows: discrim.drift(model, rows)):
        with pytest.raises(InputError, match=r"[Rr]ow 7"):
            method(convert(mask_row(X)))


def test_masked_entries_are_missing_values_for_a_model_that_fills():
    model = discrim.analyze(pd.DataFrame(X, columns=["a", "b"]).assign(kind=y), "kind").model
    assert_array_equal(model.predict_proba(mask_row(X)), model.predict_proba(mask_row(X).filled(np.nan)))


def test_array_without_masked_entries_is_accepted():
    model = LinearDiscriminant().fit(np.ma.array(X), np.ma.array(y), np.ma.ones(60))
    assert_array_equal(model.predict(np.ma.array(X, mask=False)), LinearDiscriminant().fit(X, y).predict(X))
