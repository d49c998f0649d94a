"""Every function that takes a model from `analyze` applies its preprocessing, inside each fold."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import KFold, cross_val_predict
from sklearn.pipeline import make_pipeline

from discrim import (
    InputError,
    LinearDiscriminant,
    StepwiseSelector,
    analyze,
    cross_validate,
    permutation_test,
    screening,
    stability,
)
from discrim.models.access import get_fitted_model, set_fitted_model

pytestmark = pytest.mark.filterwarnings("ignore::discrim.AssumptionWarning")
FOLDS = KFold(5, shuffle=True, random_state=0)
y = np.repeat([0, 1], 60)
MEASUREMENTS = pd.DataFrame(np.random.default_rng(0).normal(size=(120, 4)) + 0.4 * y[:, None]).add_prefix("x")
SITES = np.resize(["east", "west", "west"], 120)
TABLE = MEASUREMENTS.assign(site=SITES, id=np.arange(120))  # The id separates the classes.
ENCODED = MEASUREMENTS.assign(west=SITES == "west").astype(float)


def fit_linear_model(table, **options):
    return analyze(table.assign(y=y), "y", **options).candidates.fitted["linear"].model


@pytest.fixture(scope="module")
def model():
    return fit_linear_model(TABLE)


@pytest.mark.parametrize(
    "compute_result",
    [
        lambda model, X: cross_validate(model, X, y).proba,
        lambda model, X: cross_validate(model, X, y, cv=FOLDS).proba,
        lambda model, X: cross_validate(make_pipeline(model), X, y, cv=FOLDS).proba,
        lambda model, X: cross_validate(model, dd.from_pandas(X, npartitions=3), y, cv=5).log_loss,
        lambda model, X: cross_val_predict(model, X, y, cv=FOLDS, method="predict_proba"),
        lambda model, X: permutation_test(model, X, y, n_permutations=20, random_state=0).null_error_rates,
        lambda model, X: stability(model, X, y, n_resamples=5, random_state=0).coef_interval,
        lambda model, X: screening(model, X, y, positive=1).auc,
    ],
    ids=["loo", "folds", "pipeline", "dask", "clone", "permutation_test", "stability", "screening"],
)
def test_results_equal_those_on_encoded_columns(model, compute_result):
    assert_allclose(compute_result(model, TABLE), compute_result(LinearDiscriminant(), ENCODED), rtol=1e-9)


def test_selection_is_refitted_in_each_fold():
    incomplete = MEASUREMENTS.mask(np.random.default_rng(1).random(MEASUREMENTS.shape) < 0.1)
    model = fit_linear_model(incomplete, missing="fill", stepwise=True, transform="none")
    pipeline = make_pipeline(StepwiseSelector(), LinearDiscriminant(calibration=False))
    model.set_params(calibration=False)
    for X, reference in [(MEASUREMENTS, pipeline), (incomplete, model)]:
        expected = cross_val_predict(reference, X, y, cv=FOLDS, method="predict_proba")
        assert_allclose(cross_validate(model, X, y, cv=FOLDS).proba, expected, rtol=1e-9)
    with pytest.raises(InputError, match="Dask"):
        cross_validate(model, dd.from_pandas(incomplete, npartitions=2), y, cv=5)


def test_transforms_are_refitted_in_each_fold():
    skewed = np.exp(2 * MEASUREMENTS)
    for transform in ("auto", "log:x0,x1"):
        model = fit_linear_model(MEASUREMENTS, transform="none")
        set_fitted_model(model, get_fitted_model(model).fit, model.encoding_.with_transform(transform))
        expected = cross_val_predict(model, skewed, y, cv=FOLDS, method="predict_proba")
        assert_allclose(cross_validate(model, skewed, y, cv=FOLDS).proba, expected, rtol=1e-9)


def test_table_without_the_input_columns_is_refused(model):
    with pytest.raises(InputError, match=r"lacks columns.*'site'"):
        cross_validate(model, MEASUREMENTS, y)


def test_fit_on_other_columns_discards_the_preprocessing():
    refitted = fit_linear_model(TABLE).fit(MEASUREMENTS[["x0", "x1"]], y)
    assert refitted.encoding_ is None
    assert_array_equal(refitted.feature_names_in_, ["x0", "x1"])
