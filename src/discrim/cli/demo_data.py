"""The tables that `discrim demo` analyzes. The label column of each is `class`."""

import pandas as pd
from sklearn import datasets


def make_tilted_table() -> pd.DataFrame:
    """Return two correlated clusters, whose Fisher direction is far from the mean difference."""
    cluster = [(2, 2), (3, 2), (3, 3), (4, 3), (4, 4), (5, 5)]
    return _build_table(cluster, [(x + 2, y + 4) for x, y in cluster])


def make_ring_table() -> pd.DataFrame:
    """Return a ring around a cluster, which are not linearly separable."""
    diagonals = [(1, 1), (1, -1), (-1, 1), (-1, -1)]
    axes = [(1, 0), (-1, 0), (0, 1), (0, -1)]
    inner_points = [(0, 0), *diagonals, *((2 * x, 2 * y) for x, y in axes)]
    outer_points = [*((6 * x, 6 * y) for x, y in axes), *((5 * x, 5 * y) for x, y in diagonals), (7, 1)]
    return _build_table(inner_points, outer_points)


def load_demo_table(name: str) -> pd.DataFrame:
    if name in ("tilted", "ring"):
        return make_tilted_table() if name == "tilted" else make_ring_table()
    dataset = getattr(datasets, f"load_{name}")()
    table = pd.DataFrame(dataset.data, columns=[str(column) for column in dataset.feature_names])
    return table.assign(**{"class": dataset.target_names[dataset.target]})


def _build_table(*points_by_class: list[tuple[int, int]]) -> pd.DataFrame:
    rows = [(*point, code) for code, points in enumerate(points_by_class) for point in points]
    return pd.DataFrame(rows, columns=["x1", "x2", "class"])
