"""Epochs, devices, bad input, memory, progress and plots."""

import io
import tracemalloc
from contextlib import nullcontext

import array_api_strict as xp
import mne
import numpy as np
import pytest
from decoding.simulation import make_epochs
from matplotlib.figure import Figure
from mne.decoding import SlidingEstimator
from mne.time_frequency import EpochsTFRArray
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import log_ndtr

from discrim import InputError, LinearDiscriminant, QuadraticDiscriminant, decode_epochs
from discrim.core.runtime import backend
from discrim.core.runtime.normal_distribution import compute_log_normal_cdf
from discrim.core.runtime.progress import progress_reporter
from discrim.report.plots.decoding import plot_decoding, plot_generalization
from discrim.validation.decoding import significance

DEVICE = xp.Device("device1")


def test_epochs_give_times_and_good_data_channels():
    X, y = make_epochs(30, 5, 4)
    X[:, 4] = y[:, None]
    info = mne.create_info(["Fz", "Cz", "Pz", "EOG", "STI"], 100, ["eeg"] * 3 + ["eog", "stim"])
    info["bads"] = ["Cz"]
    epochs = mne.EpochsArray(X, info, tmin=-0.01, verbose=False)
    result = decode_epochs(LinearDiscriminant(), epochs, y)
    assert result.channel_names == ["Fz", "Pz"]
    assert_allclose(result.times, [-0.01, 0, 0.01, 0.02])
    assert_array_equal(result.scores, decode_epochs(LinearDiscriminant(), X[:, [0, 2]], y).scores)
    assert "max_accuracy" in repr(result)
    untyped = mne.EpochsArray(X[:, :2], mne.create_info(["a", "b"], 100), verbose=False)
    assert decode_epochs(LinearDiscriminant(), untyped, y).channel_names == ["a", "b"]
    with pytest.raises(InputError, match="array or Epochs"):
        decode_epochs(LinearDiscriminant(), epochs.average(), y)
    with pytest.raises(InputError, match="array or Epochs, got EpochsTFRArray"):
        decode_epochs(LinearDiscriminant(), EpochsTFRArray(info, X[:, :, None], epochs.times, np.array([10.0])), y)


@pytest.mark.parametrize(
    ("model", "p", "k", "scoring", "generalize"),
    [
        (LinearDiscriminant(), 12, 2, "accuracy", False),
        (LinearDiscriminant(shrinkage=0), 5, 3, "roc_auc", True),
        (LinearDiscriminant(shrinkage="auto", shrinkage_target="identity"), 50, 3, "balanced_accuracy", True),
        (LinearDiscriminant(shrinkage=0.1), 50, 2, "roc_auc", False),
        (LinearDiscriminant(shrinkage=0.1, costs=[[0, 1, 4], [2, 0, 1], [6, 3, 0]]), 5, 3, "accuracy", False),
    ],
)
def test_device_gives_the_results_of_numpy(model, p, k, scoring, generalize, monkeypatch):
    monkeypatch.setattr(backend, "DEVICE_BLOCK_SIZE", 1000)
    X, y = make_epochs(40, p, 3, k)
    X -= X.mean(axis=1, keepdims=True)
    options = {"cv": 2, "scoring": scoring, "generalize": generalize, "n_permutations": 9, "random_state": 0}
    expected = decode_epochs(model, X, y, **options)
    monkeypatch.setattr("discrim.validation.decoding.decode.Refitter", None)  # A refit would copy X to the host.
    actual = decode_epochs(model, xp.asarray(X, device=DEVICE), xp.asarray(y, device=DEVICE), **options)
    for name in ["scores", "patterns", "statistic", "p_values", "null_maxima"]:
        assert_allclose(getattr(actual, name), getattr(expected, name), atol=1e-8)


def test_device_arrays_are_refitted_on_the_host():
    X, y = make_epochs(30, 2, 2)
    actual = decode_epochs(QuadraticDiscriminant(), xp.asarray(X, device=DEVICE), y, cv=2)
    assert_allclose(actual.scores, decode_epochs(QuadraticDiscriminant(), X, y, cv=2).scores)


def test_log_normal_cdf_on_a_device():
    z = np.r_[np.linspace(-40, 40, 801), -1e8, -1e-9]
    assert_allclose(np.from_dlpack(compute_log_normal_cdf(xp.asarray(z, device=DEVICE))), log_ndtr(z), 1e-12, 1e-300)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"X": np.zeros((30, 3))}, r"3D array .* \(30, 3\)"),
        ({"X": np.zeros((30, 3, 0))}, "non-empty"),
        ({"X": np.zeros((30, 3, 2), complex)}, "Complex"),
        ({"X": [[["a"]]]}, "numeric array"),
        ({"X": np.where(np.arange(180).reshape(30, 3, 2) == 29, np.nan, 0)}, "nan at epoch 4, channel 2, time index 1"),
        ({"y": np.arange(29) % 2}, "length of y is 29"),
        ({"y": np.zeros(30)}, "only one class"),
        ({"groups": [1, 2]}, "length of groups"),
        ({"scoring": "f1"}, "scoring must be"),
        ({"generalize": "yes"}, "generalize must be"),
        ({"n_permutations": -1}, "n_permutations must be"),
        ({"cv": 1}, "cv must be"),
        ({"cv": "loo", "scoring": "roc_auc"}, "has no AUC"),
        ({"model": LinearDiscriminant(shrinkage=2)}, "shrinkage must be"),
        ({"model": SlidingEstimator(LinearDiscriminant())}, "Pass its base_estimator"),
        ({"model": "lda"}, "model must be a classifier"),
    ],
)
def test_bad_input_names_the_cause(changes, message):
    X, y = make_epochs(30, 3, 2)
    with pytest.raises(InputError, match=message):
        decode_epochs(**{"model": LinearDiscriminant(), "X": X, "y": y} | changes)


def test_memory_is_below_the_size_of_the_null_distribution(monkeypatch):
    monkeypatch.setattr(significance, "MAX_BATCH_VALUES", 2**16)
    X, y = make_epochs(8, 2, 60)
    tracemalloc.start()
    decode_epochs(LinearDiscriminant(shrinkage=0.5), X, y, cv=2, generalize=True, n_permutations=1000)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 1000 * 60 * 60 * 8 / 2


def test_progress_reaches_its_total():
    remaining = {}

    def open_bar(description, total):
        remaining[description] = total
        return nullcontext(lambda increment: remaining.update({description: remaining[description] - increment}))

    X, y = make_epochs(30, 3, 4)
    with progress_reporter.set(open_bar):
        decode_epochs(LinearDiscriminant(), X, y, n_permutations=5)
    assert remaining == {"Decoding": 0, "Permuting": 0}


@pytest.mark.parametrize("is_terminal", [False, True])
def test_progress_bar_needs_a_terminal(is_terminal, monkeypatch):
    stream = io.StringIO()
    stream.isatty = lambda: is_terminal
    monkeypatch.setattr("sys.stderr", stream)
    monkeypatch.setenv("TERM", "xterm")
    decode_epochs(LinearDiscriminant(), *make_epochs(30, 3, 2))
    assert ("Decoding" in stream.getvalue()) == is_terminal


@pytest.mark.parametrize("n_permutations", [0, 39])
def test_plots_show_the_scores(n_permutations):
    X, y = make_epochs(60, 4, 6, effect=2)
    result = decode_epochs(LinearDiscriminant(), X, y, generalize=True, n_permutations=n_permutations, random_state=0)
    left, right = Figure(layout="constrained").subplots(1, 2)
    assert_array_equal(plot_decoding(result, left).lines[0].get_ydata(), result.scores.diagonal())
    assert len(left.get_legend().get_texts()) == (4 if n_permutations else 2)
    mesh, outline = plot_generalization(result, right).collections
    assert_array_equal(mesh.get_array(), result.scores)
    assert bool(outline.get_segments()) == bool(n_permutations)
    with pytest.raises(InputError, match="generalize=True"):
        plot_generalization(decode_epochs(LinearDiscriminant(), X, y), right)
