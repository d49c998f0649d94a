"""Real data sets, with expected results from R and from publications.

`BUNDLED_SETS` come from scikit-learn and are always available. The other data sets and the published
figures are read from ../shared/reference, and a test that needs them is skipped if that is absent.
"""

import atexit
import json
import shutil
from functools import cache
from pathlib import Path
from tempfile import mkdtemp

import pandas as pd
import pytest
from sklearn.datasets import load_breast_cancer, load_iris, load_wine

TESTS_DIRECTORY = Path(__file__).parent
REFERENCE_DIRECTORY = TESTS_DIRECTORY.parents[1] / "shared" / "reference"
BUNDLED_SETS = {"breast_cancer": load_breast_cancer, "iris": load_iris, "wine": load_wine}
SETS = sorted([*BUNDLED_SETS, "crabs", "crops", "default", "fgl", "pima", "satellite", "sonar", "vowel"])


def get_data_path(name):
    """Return the path of a CSV file whose last column, `class`, holds the labels."""
    return _write_bundled_csv(name) if name in BUNDLED_SETS else _find_reference_file(f"data/{name}.csv*")


def load_reference_data(name):
    """Return the predictors as a DataFrame, and the labels as an array."""
    table = pd.read_csv(get_data_path(name))
    return table.drop(columns="class"), table["class"].to_numpy()


def load_expected(name):
    """Return R's results on a data set."""
    relative_path = f"expected/{name}.json"
    path = TESTS_DIRECTORY / relative_path if name in BUNDLED_SETS else _find_reference_file(relative_path)
    return json.loads(path.read_text())


def load_published(identifier):
    """Return the entry for a figure printed in a book or a manual."""
    entries = json.loads(_find_reference_file("published.json").read_text())
    return next(entry for entry in entries if entry["id"] == identifier)


def _find_reference_file(pattern):
    paths = sorted(REFERENCE_DIRECTORY.glob(pattern))
    if not paths:
        pytest.skip(f"no file matches {pattern} in {REFERENCE_DIRECTORY}")
    return paths[0]


@cache
def _write_bundled_csv(name):
    directory = Path(mkdtemp(prefix="discrim-tests-"))
    atexit.register(shutil.rmtree, directory, ignore_errors=True)
    dataset, path = BUNDLED_SETS[name](as_frame=True), directory / f"{name}.csv"
    labels = dataset.target_names[dataset.target] if name == "iris" else dataset.target  # As in R's results.
    dataset.data.assign(**{"class": labels}).to_csv(path, index=False)
    return path
