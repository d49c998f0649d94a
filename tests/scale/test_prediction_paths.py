"""The fast paths of prediction and scoring, against the plain formulas."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import accuracy_score

from discrim import InputError, LinearDiscriminant
from discrim.core.rules import affine
from discrim.core.rules.decision import find_first_true
from discrim.models.inputs import compute_accuracy

CLASSES = np.array(["a", "b", "c"], dtype=object)


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.int16])
@pytest.mark.parametrize("row_count", [1296, 9001])  # The first is a whole number of tiles.
def test_tiled_product_matches_plain_product(dtype, row_count, monkeypatch):
    monkeypatch.setattr(affine, "has_small_matrix_kernels", lambda: False)
    rng, y = np.random.default_rng(0), np.arange(row_count) % 3
    X = (rng.normal(size=(row_count, 100)) * 50 + 5 * y[:, None]).astype(dtype)
    model = LinearDiscriminant().fit(X, y)
    assert_allclose(model.decision_function(X), X @ model.coef_.T + model.intercept_, atol=1e-10)
    X = X.astype(np.float64)
    X[700, 3] = np.nan
    with pytest.raises(InputError, match="row 700, column 3"):
        model.predict(X)


@pytest.mark.parametrize("class_count", [255, 256, 2**15 - 1, 2**15])
def test_first_true_index_at_dtype_boundaries(class_count):
    mask = np.zeros((class_count, 256), dtype=bool)
    mask[-1], mask[np.arange(200), np.arange(200)] = True, True
    assert_array_equal(find_first_true(mask), mask.argmax(axis=0))


@pytest.mark.parametrize("convert", [list, np.array, pd.Series, pd.Categorical, lambda y: np.array(y)[:, None]])
@pytest.mark.parametrize("labels", ["abcab", "bbbbc", "abzab"])
@pytest.mark.parametrize("weights", [None, [1, 0, 2.5, 3, 1]])
def test_accuracy_matches_scikit_learn(convert, labels, weights):
    predicted = CLASSES[[0, 1, 1, 0, 2]]
    expected = accuracy_score(list(labels), predicted, sample_weight=weights)
    assert compute_accuracy(predicted, CLASSES, convert(list(labels)), weights) == pytest.approx(expected)


@pytest.mark.parametrize("y", [["a"], [0, 1, 2], [0.5, 1.5, 2.5]])
def test_accuracy_rejects_mismatched_labels(y):
    with pytest.raises((TypeError, ValueError)):
        compute_accuracy(CLASSES, CLASSES, y, None)
