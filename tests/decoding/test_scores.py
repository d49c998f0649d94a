"""The scores of `decode_epochs` equal those of a loop of refits."""

import numpy as np
import pytest
from decoding.simulation import make_epochs, refit_times
from numpy.testing import assert_allclose
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.model_selection import GroupKFold, LeaveOneOut, ShuffleSplit, StratifiedKFold, TimeSeriesSplit
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC

from discrim import LinearDiscriminant, QuadraticDiscriminant, cross_validate, decode_epochs
from discrim.validation.decoding import epochs
from discrim.validation.decoding.refits import Refitter

pytestmark = pytest.mark.filterwarnings("ignore::discrim.AssumptionWarning")
SHRINKAGES = [0, None, 0.2, "auto"]


@pytest.fixture
def refitted_times(monkeypatch):
    """The time indices that went to the ordinary solver."""
    times, score_time = [], Refitter.score_time

    def record_time(self, time, *arguments, **options):
        times.append(time)
        return score_time(self, time, *arguments, **options)

    monkeypatch.setattr(Refitter, "score_time", record_time)
    return times


def assert_matches_refits(model, X, y, splits=None, scoring="accuracy", generalize=False, groups=None):
    splits = splits or list(StratifiedKFold(4).split(X, y))[:2]
    result = decode_epochs(model, X, y, cv=splits, scoring=scoring, generalize=generalize, groups=groups)
    assert_allclose(result.scores, refit_times(model, X, y, splits, scoring, generalize), rtol=0, atol=1e-8)
    assert result.patterns.shape == X.shape[1:]
    assert np.isfinite(result.patterns).all()


def apply_average_reference(X):
    return (X - X.mean(axis=1, keepdims=True)) * 1e-6


def flatten_channel_and_time(X):
    X[:, 1], X[:, :, 0] = 3.3, 0.25
    return X


RECORDINGS = {
    "average reference": apply_average_reference,
    "float32": lambda X: apply_average_reference(X).astype(np.float32),
    "mixed units": lambda X: X * np.resize([1e-6, 1e-13, 1e-11], X.shape[1])[:, None],
    "flat": flatten_channel_and_time,
    "integers": lambda X: (100 * X).astype(np.int16),
}


@pytest.mark.parametrize("shrinkage", SHRINKAGES)
@pytest.mark.parametrize("shape", [(60, 12), (32, 40)])
@pytest.mark.parametrize("recording", RECORDINGS)
def test_batch_handles_typical_recordings(recording, shape, shrinkage, refitted_times):
    X, y = make_epochs(*shape, time_count=2)
    model = LinearDiscriminant(shrinkage=shrinkage, calibration=False)
    assert_matches_refits(model, RECORDINGS[recording](X), y, generalize=True)
    assert refitted_times == []


@pytest.mark.parametrize("shrinkage", SHRINKAGES)
@pytest.mark.parametrize(("p", "k", "target"), [(4, 3, "diagonal"), (14, 4, "identity"), (70, 3, "identity")])
def test_batch_handles_several_classes_and_blocks(p, k, target, shrinkage, refitted_times, monkeypatch):
    monkeypatch.setattr(epochs, "HOST_BLOCK_SIZE", 1)
    model = LinearDiscriminant(shrinkage=shrinkage, shrinkage_target=target, calibration=False)
    assert_matches_refits(model, *make_epochs(60, p, 2, k), scoring="balanced_accuracy", generalize=True)
    assert refitted_times == []


@pytest.mark.parametrize("shape", [(120, 50), (80, 90)])
@pytest.mark.parametrize("recording", RECORDINGS)
def test_tridiagonal_path_handles_typical_recordings(recording, shape, refitted_times):
    X, y = make_epochs(*shape, time_count=2)
    assert_matches_refits(LinearDiscriminant(shrinkage="auto"), RECORDINGS[recording](X), y, scoring="roc_auc")
    assert refitted_times == []


@pytest.mark.parametrize("shrinkage", [None, "auto"])
def test_batch_handles_low_rank_meg(shrinkage, refitted_times):
    X, y = make_epochs(72, 10, 2)
    X = np.random.default_rng(0).standard_normal((204, 10)) @ X * 1e-13
    assert_matches_refits(LinearDiscriminant(shrinkage=shrinkage), X, y, scoring="roc_auc")
    assert refitted_times == []


@pytest.mark.parametrize(("shrinkage", "calibration"), [(0.2, "auto"), (None, "auto"), ("auto", "auto"), (0, True)])
@pytest.mark.parametrize(
    ("parameters", "scoring"),
    [
        ({}, "roc_auc"),
        ({"priors": "equal"}, "accuracy"),
        ({"priors": [0.5, 0, 0.5]}, "accuracy"),
        ({"costs": {1: 5}}, "balanced_accuracy"),
        ({"costs": [[0, 1, 4], [2, 0, 1], [6, 3, 0]]}, "accuracy"),
    ],
)
def test_priors_costs_and_calibration(parameters, scoring, shrinkage, calibration):
    model = LinearDiscriminant(shrinkage=shrinkage, calibration=calibration, **parameters)
    assert_matches_refits(model, *make_epochs(60, 12, 1, 3, effect=0.5), scoring=scoring)


@pytest.mark.parametrize(
    ("shrinkage", "shape"), [*((shrinkage, (60, 5)) for shrinkage in SHRINKAGES), ("auto", (96, 50))]
)
def test_only_untrusted_time_points_are_refitted(shrinkage, shape, refitted_times):
    X, y = make_epochs(*shape, 5)
    X[:, 0, 1] = y
    X[:, :, 3] *= 1e170
    assert_matches_refits(LinearDiscriminant(shrinkage=shrinkage), X, y)
    assert refitted_times == [1, 3]


def test_test_rows_outside_the_training_span_are_refitted(refitted_times):
    X, y = make_epochs(60, 5, 2)
    X[:, :, 0] -= X[:, :, 0].mean(axis=1, keepdims=True)
    assert_matches_refits(LinearDiscriminant(), X, y, generalize=True)
    assert refitted_times == [0]


@pytest.mark.parametrize("cv", [GroupKFold(3), ShuffleSplit(2, random_state=0), TimeSeriesSplit(2), LeaveOneOut()])
def test_any_splitter(cv):
    (X, y), groups = make_epochs(24, 3, 2), np.arange(24) // 4 if isinstance(cv, GroupKFold) else None
    model = LinearDiscriminant(shrinkage=0.1)
    expected = refit_times(model, X, y, list(cv.split(X, y, groups)))
    assert_allclose(decode_epochs(model, X, y, cv=cv, groups=groups).scores, expected, atol=1e-8)


def test_fold_count_gives_the_folds_of_cross_validate():
    (X, y), groups, model = make_epochs(60, 5, 2), np.arange(60) // 4, LinearDiscriminant()
    labels = np.array(["face", "house"])[y]
    expected = [1 - cross_validate(model, X[:, :, time], labels, 5, groups).error_rate for time in range(2)]
    assert_allclose(decode_epochs(model, X, labels, groups=groups).scores, expected)


def test_missing_values_are_refitted():
    X, y = make_epochs(40, 3, 2)
    X[30, 1, 1] = np.nan
    assert_matches_refits(LinearDiscriminant(missing="fill"), X, y)


def test_constant_time_point_has_an_auc_of_one_half():
    X, y = make_epochs(47, 29, 3)
    X[:, :, 1] = 0.1
    scores = decode_epochs(LinearDiscriminant(), X, y, cv=3, scoring="roc_auc", generalize=True).scores
    assert_allclose([scores[1], scores[:, 1]], 0.5)


def test_class_that_is_absent_from_a_training_set():
    X, y = make_epochs(30, 3, 2)
    y[0] = 2
    assert_matches_refits(LinearDiscriminant(), X, y, [(np.arange(10, 30), np.arange(10))])


@pytest.mark.parametrize("scoring", ["accuracy", "roc_auc"])
@pytest.mark.parametrize(
    "model",
    [
        QuadraticDiscriminant(),
        LinearDiscriminantAnalysis(),
        KNeighborsClassifier(),
        make_pipeline(StandardScaler(), LinearSVC()),
    ],
)
def test_other_models_are_refitted(model, scoring):
    assert_matches_refits(model, *make_epochs(40, 3, 2), scoring=scoring, generalize=True)


@pytest.mark.parametrize("model", [LinearDiscriminant(), LinearDiscriminantAnalysis()])
def test_patterns_are_the_covariance_times_the_weights(model):
    X, y = make_epochs(400, 6, 2)
    patterns = decode_epochs(model, X, y).patterns
    weights = LinearDiscriminantAnalysis().fit(X[:, :, 1], y).coef_[0]
    assert np.corrcoef(patterns[:, 1], np.cov(X[:, :, 1].T) @ weights)[0, 1] > 0.99
    assert_allclose(patterns[:, 1], X[y == 1, :, 1].mean(axis=0) - X[y == 0, :, 1].mean(axis=0), atol=0.1)


def test_patterns_of_several_classes_follow_the_leading_axis():
    X, y = make_epochs(400, 6, 2, k=4)
    axis = LinearDiscriminantAnalysis().fit(X[:, :, 1], y).scalings_[:, 0]
    pattern = decode_epochs(LinearDiscriminant(), X, y).patterns[:, 1]
    assert abs(np.corrcoef(pattern, np.cov(X[:, :, 1].T) @ axis)[0, 1]) > 0.999
