"""Copies of rows are told apart from rows that are equal by chance."""

import numpy as np
import pytest
from scipy import sparse
from sklearn.datasets import load_iris

from discrim.core.data.duplicates import find_duplicate_groups, find_repeated_rows, merge_groups
from discrim.core.data.labeled_data import as_labeled_data


def draw_table(kind, column_count, row_count, seed=0):
    rng = np.random.default_rng(seed)
    y = (rng.random(row_count) < 0.3).astype(int)
    normal = rng.normal(size=(row_count, column_count)) + y[:, None] * (seed % 3)
    correlated = 0.5 * normal + rng.normal(size=(row_count, 1))
    return {
        "continuous": normal,
        "float32": normal.astype(np.float32),
        "four decimals": normal.round(4),
        "mixed": np.c_[normal[:, :1], normal[:, 1:] > 0],
        "binary": normal > y[:, None] * (seed % 3) * 0.7,
        "correlated binary": correlated > 0,
        "sparse binary": normal > 1.5,
        "one-hot": np.eye(column_count)[normal.argmax(axis=1)],
        "likert": (correlated + 3).round().clip(1, 5),
        "rounded": normal.round(1),
        "two decimals": normal.round(2),
        "log rounded": np.log(np.exp(normal).round(1) + 1),
        "counts": rng.poisson(np.exp(correlated)) * (rng.random(normal.shape) < 0.4),
    }[kind] + 0, y


def draw_copies(pattern, y):
    rows, rng = np.arange(len(y)), np.random.default_rng(0)
    return {
        "triple": rows.repeat(3),
        "bootstrap": rng.choice(rows, len(y)),
        "oversampled": np.r_[rows, rng.choice(rows[y == 1], len(y) - 2 * y.sum())],
        "tenth": np.r_[rows, rows[::10]],
    }[pattern]


CHANCE_TABLES = [
    *((kind, p) for kind in ("binary", "correlated binary", "sparse binary", "one-hot") for p in (3, 8, 15)),
    *((kind, p) for kind in ("likert", "rounded", "two decimals", "log rounded", "counts") for p in (1, 2, 3, 6)),
    ("float32", 1),
    ("sparse binary", 30),
]
DISTINCT_TABLES = [
    *(("continuous", p) for p in (1, 2, 6, 100)),
    *[("mixed", 2), ("four decimals", 2), ("rounded", 6), ("binary", 30), ("binary", 100), ("likert", 20)],
]


@pytest.mark.parametrize(("kind", "column_count"), CHANCE_TABLES)
def test_chance_duplicates_are_not_copies(kind, column_count):
    for seed, row_count in enumerate([60, 200, 600, 10_000]):
        data = as_labeled_data(*draw_table(kind, column_count, row_count, seed))
        assert find_duplicate_groups(data) is None
        training, test = data.select_rows(slice(0, row_count // 2)), data.select_rows(slice(row_count // 2, row_count))
        assert not find_repeated_rows(training, test).any()
        assert find_repeated_rows(data, data).all()


def test_iris_has_no_copies():
    assert find_duplicate_groups(as_labeled_data(*load_iris(return_X_y=True))) is None


@pytest.mark.parametrize(("kind", "column_count"), DISTINCT_TABLES)
@pytest.mark.parametrize("pattern", ["triple", "bootstrap", "oversampled", "tenth"])
def test_copies_share_a_code(kind, column_count, pattern):
    X, y = draw_table(kind, column_count, 200)
    rows = draw_copies(pattern, y)
    groups = find_duplicate_groups(as_labeled_data(X[rows], y[rows]))
    table = np.c_[X, y][rows]
    np.testing.assert_array_equal(groups[:, None] == groups, (table[:, None] == table).all(axis=2))


def test_copies_are_found_in_large_and_sparse_tables():
    X = sparse.random_array((20_000, 3000), density=0.005, rng=0, format="csr")
    rows = np.r_[:20_000, :1000]
    groups = find_duplicate_groups(as_labeled_data(X[rows], rows % 2))
    np.testing.assert_array_equal(groups, rows)


def test_copies_without_weight_are_ignored():
    X, y = draw_table("continuous", 3, 50)
    rows = np.arange(100) % 50
    assert find_duplicate_groups(as_labeled_data(X[rows], y[rows], np.arange(100) < 50)) is None


@pytest.mark.parametrize(("kind", "column_count"), DISTINCT_TABLES)
def test_repeated_test_rows_are_marked(kind, column_count):
    X, y = draw_table(kind, column_count, 300)
    is_repeated = find_repeated_rows(as_labeled_data(X[:200], y[:200]), as_labeled_data(X[170:], y[170:]))
    assert is_repeated[:30].all()
    assert is_repeated[30:].sum() <= 3


def test_merged_groups_are_connected_components():
    assert merge_groups(np.array([0, 0, 1, 1, 5]), np.array([3, 2, 2, 1, 0])).tolist() == [0, 0, 0, 0, 1]
