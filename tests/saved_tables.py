"""A small test table, with helpers to save it, load it and compare the result."""

import numpy as np
import pandas as pd

from discrim.datasets.loading import load_dataset

MEASUREMENTS = ["length", "mass", "change"]


def make_plant_table(n=24):
    rng = np.random.default_rng(7)
    return pd.DataFrame(
        {
            "length": rng.uniform(10, 60, n).round(1),
            "mass": rng.integers(500, 9000, n),
            "change": rng.normal(size=n).round(2),
            "species": np.resize(["fir", "larch", "épicéa"], n),
        }
    )


def format_csv(table=None, **kwargs):
    kwargs = {"index": False, "lineterminator": "\n"} | kwargs
    return (make_plant_table() if table is None else table).to_csv(**kwargs)


def write_file(directory, content, name="plants.csv"):
    path = directory / name
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def load_table(data, label="species", *, features=None, ignore=None, missing="drop", **options):
    return load_dataset(data, label, features, ignore, None, None, missing, options)


def get_matrix(data):
    return data.rows.read_dense()


def get_labels(data):
    return data.classes[data.codes].tolist()


def get_finding(dataset, code):
    (match,) = [candidate for candidate in dataset.findings if candidate.code == code]
    return match


def assert_dataset_equals(dataset, table=None):
    table = make_plant_table() if table is None else table
    np.testing.assert_array_equal(get_matrix(dataset.data), table[MEASUREMENTS])
    assert get_labels(dataset.data) == table["species"].tolist()
    assert dataset.rows_read == len(table)
