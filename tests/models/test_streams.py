"""A model fitted chunk by chunk equals the model fitted on all rows."""

import pickle

import numpy as np
import pandas as pd
import pytest
from gaussian_rules import assert_close, assert_same_rule, draw_blobs, every_rule, get_finding_texts
from scipy import sparse

from discrim import ClassMoments, InputError, LinearDiscriminant, RegularizedDiscriminant

CHUNKINGS = {
    "shuffled": lambda y: np.array_split(np.arange(len(y)), 4),
    "sorted by class": lambda y: np.array_split(y.argsort(), 7),
    "first class last": lambda y: [np.flatnonzero(y == label) for label in np.unique(y)[::-1]],
    "single rows": lambda y: np.arange(len(y))[:, None],
}
TRANSFORMS = {
    "ordinary": (lambda X, y: X, 1e-10),
    "far from zero": (lambda X, y: X + 1.7e9, 1e-5),
    "ill-conditioned": (lambda X, y: np.c_[X[:, 1] + 2e-8 * X[:, 0], X[:, 1:]], 1e-6),
    "redundant": (lambda X, y: np.c_[X, X.sum(axis=1), np.full(len(y), 0.1)], 1e-9),
    "separated": (lambda X, y: np.c_[X, 0.1 + 0.3 * (y == 1)], 1e-6),
    "wide": (lambda X, y: np.c_[X, np.random.default_rng(0).normal(size=(len(y), 120))], 1e-8),
    "sparse": (lambda X, y: sparse.csr_array(X * (X > 0)), 1e-9),
}


@every_rule
@pytest.mark.parametrize("split_rows", CHUNKINGS.values(), ids=CHUNKINGS)
@pytest.mark.parametrize(("transform", "tolerance"), TRANSFORMS.values(), ids=TRANSFORMS)
@pytest.mark.filterwarnings("ignore::discrim.AssumptionWarning")
def test_chunked_fit_equals_batch_fit(make, split_rows, transform, tolerance):
    X, y = draw_blobs(sizes=(20, 15, 12))
    X, y = transform(X, y), np.array(["a", "long", "longest"])[y]
    streamed, batch_model = make(), make().fit(X, y)
    for rows in split_rows(y):
        streamed.partial_fit(X[rows], y[rows])
    assert_same_rule(streamed, batch_model, X, tolerance)
    assert get_finding_texts(streamed).keys() == get_finding_texts(batch_model).keys()


@every_rule
@pytest.mark.parametrize("later_weight", [0, 3, 0.25])
def test_weight_type_is_inferred_from_all_chunks(make, later_weight):
    X, y = draw_blobs()
    weights = np.where(np.arange(len(y)) < 50, 2, later_weight)
    model = make().partial_fit(X[50:], y[50:], sample_weight=weights[50:])
    model.partial_fit(X[:50], y[:50], sample_weight=weights[:50])
    assert_same_rule(model, make().fit(X, y, weights), X)


@every_rule
def test_stream_resumes_after_fit_prediction_or_pickling(make):
    X, y = draw_blobs()
    model = make().fit(X[:40], y[:40]).partial_fit(X[40:60], y[40:60])
    assert_same_rule(model, make().fit(X[:60], y[:60]), X)
    model = pickle.loads(pickle.dumps(model.partial_fit(X[60:70], y[60:70])))
    assert_same_rule(model.partial_fit(X[70:], y[70:]), make().fit(X, y), X)
    assert_same_rule(model.fit(X[:40], y[:40]), make().fit(X[:40], y[:40]), X)


@every_rule
def test_a_buffer_can_be_reused_between_chunks(make):
    X, y = draw_blobs()
    model, rows, labels = make(), np.empty((1, 4)), np.empty(1, dtype=int)
    for rows[0], labels[0] in zip(X, y, strict=True):
        model.partial_fit(rows, labels)
    assert_same_rule(model, make().fit(X, y), X)


@every_rule
def test_declared_class_has_probability_zero_until_it_has_rows(make):
    X, y = draw_blobs()
    model = make(priors="equal").partial_fit(X[y > 0], y[y > 0], classes=[2, 1, 0])
    subset_model = make(priors="equal").fit(X[y > 0], y[y > 0])
    assert_close(model.predict_proba(X), np.c_[np.zeros(len(y)), subset_model.predict_proba(X)])
    assert_same_rule(model.partial_fit(X[y == 0], y[y == 0]), make(priors="equal").fit(X, y), X)


def test_invalid_chunk_leaves_the_stream_unchanged():
    X, y = draw_blobs()
    X = pd.DataFrame(X, columns=list("abcd"))
    model = LinearDiscriminant().partial_fit(X, y, classes=[0, 1, 2])
    for rows, labels, pattern in [
        (X, y + 1, "Unknown class 3"),
        (X[list("abdc")], y, "same order"),
        (X.where(X < 2), y, "NaN"),
    ]:
        with pytest.raises(InputError, match=pattern):
            model.partial_fit(rows, labels)
    assert_same_rule(model, LinearDiscriminant().fit(X, y), X)


def test_a_stream_of_one_class_cannot_predict_yet():
    X, y = draw_blobs()
    model = LinearDiscriminant().partial_fit(X[y == 0], y[y == 0])
    with pytest.raises(InputError, match="one class"):
        model.predict(X)


def test_tuning_needs_the_rows():
    X, y = draw_blobs()
    with pytest.raises(InputError, match="'cv'"):
        RegularizedDiscriminant().partial_fit(X, y)
    with pytest.raises(InputError, match="'cv'"):
        LinearDiscriminant(shrinkage="cv").fit_moments(ClassMoments.from_data(X, y))


@every_rule
@pytest.mark.parametrize("p", [10, 300])
def test_repeating_a_few_rows_in_later_chunks_still_shrinks(make, p):
    X, y = draw_blobs(p=p, sizes=(3, 3, 2))
    model = make()
    for _ in range(60):
        model.partial_fit(X, y)
    assert_same_rule(model, make().fit(X, y, np.full(len(y), 60)), draw_blobs(1, p)[0], 1e-6)


def test_small_chunks_may_reuse_one_array():
    y = np.arange(1000) % 2
    X = np.random.default_rng(0).normal(size=(1000, 4)) + y[:, None]
    model, chunk = LinearDiscriminant(calibration=True), np.empty((10, 4))
    for start in range(0, 1000, 10):
        chunk[:] = X[start : start + 10]
        model.partial_fit(chunk, y[start : start + 10])
    expected = LinearDiscriminant(calibration=True).fit(X, y)
    np.testing.assert_allclose(model.predict_proba(X), expected.predict_proba(X), atol=1e-8)
    np.testing.assert_array_equal(model.predict_sets(X), expected.predict_sets(X))
