"""Serial dependence is found where it exists, and sorting by a measurement is not mistaken for it."""

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter

from discrim.core.data.feature_matrix import DenseMatrix
from discrim.stats.serial_correlation import measure_serial_correlation
from discrim.validation.blocked_folds import BlockLayout


def measure(X, y):
    return measure_serial_correlation(DenseMatrix(np.asarray(X, dtype=float)), np.asarray(y), np.arange(len(y)))


def draw_table(rng, n, p):
    return pd.DataFrame(rng.normal(size=(n, p)) + rng.normal(size=(n, 1))).assign(y=rng.integers(2, size=n))


INDEPENDENT_TABLES = {
    "shuffled": lambda rng: draw_table(rng, 200, 6),
    "by class": lambda rng: draw_table(rng, 200, 6).sort_values("y"),
    "by a measurement": lambda rng: draw_table(rng, 1000, 6).sort_values(0, ascending=False),
    "by class and a measurement": lambda rng: draw_table(rng, 200, 6).sort_values(["y", 2]),
    "by two coarse measurements": lambda rng: draw_table(rng, 400, 6).round().sort_values([0, 1]),
    "by all binary columns": lambda rng: (1 * (draw_table(rng, 300, 12) > 0)).sort_values(list(range(12))),
    "by one of many columns": lambda rng: draw_table(rng, 60, 300).sort_values(1),
}


@pytest.mark.parametrize("name", INDEPENDENT_TABLES)
def test_independent_rows_are_rarely_flagged(name):
    rng = np.random.default_rng(0)
    tables = [INDEPENDENT_TABLES[name](rng) for _ in range(30)]
    assert sum(measure(table.drop(columns="y"), table["y"]) is not None for table in tables) <= 1


@pytest.mark.parametrize("has_time_column", [False, True])
def test_autoregression_gives_its_correlation_and_decay(has_time_column):
    rng = np.random.default_rng(0)
    X = lfilter([1], [1, -0.8], rng.normal(size=(4000, 8)), axis=0)
    X = np.c_[X, rng.random(4000).cumsum()] if has_time_column else X
    result = measure(X, np.arange(4000) // 50 % 2)
    assert result.correlation == pytest.approx(0.8, abs=0.05)
    assert result.decay_distance == pytest.approx(np.log(0.05) / np.log(0.8), rel=0.4)


def test_subjects_whose_rows_alternate_between_classes_are_found():
    rng, y = np.random.default_rng(0), np.arange(400) % 5
    subject_class_effects = rng.normal(size=(10, 5, 4))
    assert measure(subject_class_effects[np.arange(400) // 40, y] + rng.normal(size=(400, 4)), y) is not None


@pytest.mark.parametrize("y", [np.arange(600) // 20 % 3, np.repeat([0, 1, 2], [300, 200, 100])], ids=["runs", "sorted"])
def test_blocks_test_each_row_once_and_keep_a_buffer(y):
    partitions = BlockLayout.from_order(y, np.arange(600), buffer_size=7).build_partitions()
    assert sorted(np.concatenate([partition.test_sets[0] for partition in partitions])) == list(range(600))
    for partition in partitions:
        training_rows, (test_rows,) = partition.training_rows, partition.test_sets
        distances = np.abs(training_rows[:, None] - test_rows)
        is_sorted = (np.diff(y) >= 0).all()  # Each class is then its own sequence.
        assert distances[(y[training_rows, None] == y[test_rows]) | ~is_sorted].min() == 8
        assert (np.bincount(y[training_rows]) > 0.6 * np.bincount(y)).all()
