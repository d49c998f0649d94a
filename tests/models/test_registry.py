"""One registration makes a model from outside the package work everywhere."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn.model_selection import StratifiedKFold, cross_val_predict
from sklearn.neighbors import NearestCentroid
from toy_model import CENTROID_SPEC, CentroidDiscriminant

from discrim import analyze, cross_validate, drift, load, save
from discrim.cli import main
from discrim.models.registry import MODEL_SPECS, register_model

y = np.arange(300) % 3
X = pd.DataFrame(np.random.default_rng(0).normal(size=(300, 4)) + y[:, None]).add_prefix("x")


@pytest.fixture(autouse=True)
def registration():
    register_model(CENTROID_SPEC)
    yield
    del MODEL_SPECS["centroid"]


def test_model_fits_saves_and_loads(tmp_path):
    save(CentroidDiscriminant().fit(X, y), tmp_path / "model")
    loaded = load(tmp_path / "model")
    assert type(loaded) is CentroidDiscriminant
    assert_array_equal(loaded.predict(X), NearestCentroid().fit(X, y).predict(X))


def test_model_cross_validates():
    folds = StratifiedKFold(5)
    expected = cross_val_predict(NearestCentroid(), X, y, cv=folds)
    assert_array_equal(cross_validate(CentroidDiscriminant(), X, y, cv=folds).predictions, expected)


def test_model_is_monitored():
    model = CentroidDiscriminant().fit(X, y)
    assert not drift(model, X).drifted
    assert drift(model, X.assign(x2=X["x2"] + 3)).columns == ["x2"]


def test_commands_fit_and_monitor_the_model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    X.assign(y=y).to_csv("train.csv", index=False)
    X.assign(x2=X["x2"] + 3).to_csv("shifted.csv", index=False)
    assert main(["fit", "train.csv", "--label", "y", "--model", "centroid", "--save", "model"]) == 0
    assert [main(["monitor", "model", name]) for name in ("train.csv", "shifted.csv")] == [0, 3]


def test_analysis_compares_the_model():
    assert analyze(X.assign(y=y), "y").to_dict()["models"]["centroid"]["cv_error"] < 0.3
