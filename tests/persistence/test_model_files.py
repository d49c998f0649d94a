import dataclasses
import itertools
import json
import warnings
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from saved_models import METHODS, MODEL_NAMES, VERSION_1_NAMES, build_model, compute_results, make_queries, make_rows
from sklearn.model_selection import KFold

from discrim import InputError, LinearDiscriminant, PrivacyWarning, load, save
from discrim.models.access import read_features
from discrim.models.registry import MODEL_SPECS
from discrim.persistence.schema import RECORD_SCHEMAS

FIXTURES = Path(__file__).parent / "fixtures"


def save_and_load(model, directory):
    with warnings.catch_warnings(action="ignore", category=PrivacyWarning):
        save(model, directory / "model")
    return load(directory / "model")


@pytest.mark.parametrize("name", MODEL_NAMES)
def test_loaded_model_gives_identical_results(name, tmp_path):
    model, X = build_model(name), make_queries(name)
    methods = METHODS + ["transform"] * hasattr(model, "transform")
    before = {method: getattr(model, method)(X) for method in methods}
    loaded = (
        save_and_load(save_and_load(model, tmp_path), tmp_path) if name == "linear" else save_and_load(model, tmp_path)
    )
    for method in methods:
        assert_array_equal(getattr(loaded, method)(X), before[method], method, strict=True)
    assert type(loaded) is type(model)
    assert loaded.get_params() == model.get_params()
    assert loaded.findings_ == model.findings_


@pytest.mark.parametrize(
    ("version", "name"), [*((1, name) for name in VERSION_1_NAMES), *((2, name) for name in MODEL_NAMES)]
)
def test_files_of_every_version_reproduce_their_results(name, version):
    expected = json.loads((FIXTURES / f"version-{version}/{name}.json").read_text())
    actual = compute_results(model := load(FIXTURES / f"version-{version}/{name}.discrim"), name)
    if version == 1 and "filled" in name:  # Its stored results for incomplete rows come from mean imputation.
        rows = ~np.isnan(read_features(model, make_queries(name)).read_dense()).any(axis=1)
        for results, key in itertools.product([actual, expected], expected.keys() & {*METHODS, "transform"}):
            results[key] = list(itertools.compress(results[key], rows))
    for key in ("predict", "findings"):
        assert actual.pop(key) == expected.pop(key)
    for actual_drift, expected_drift in zip(actual.pop("drift"), expected.pop("drift"), strict=True):
        assert actual_drift["columns"] == expected_drift["columns"]
        for key in ("p_values", "class_mix"):  # A check that did not run is None, and so NaN.
            values = np.array([actual_drift[key], expected_drift[key]], dtype=float)
            assert_allclose(*values, rtol=1e-5, atol=1e-9)
    for key, values in expected.items():
        assert_allclose(actual[key], values, rtol=1e-8, atol=1e-12)


@pytest.mark.parametrize("name", VERSION_1_NAMES)
def test_migrated_model_can_be_saved_again(name, tmp_path):
    migrated = load(FIXTURES / f"version-1/{name}.discrim")
    queries = make_queries(name)
    assert_array_equal(save_and_load(migrated, tmp_path).predict_proba(queries), migrated.predict_proba(queries))


def test_version_2_fixtures_cover_every_model_and_record():
    documents = [zipfile.ZipFile(path).read("model.json").decode() for path in FIXTURES.glob("version-2/*.discrim")]
    assert {json.loads(document)["model"] for document in documents} == MODEL_SPECS.keys()
    schemas = [*RECORD_SCHEMAS, *(schema for spec in MODEL_SPECS.values() for schema in spec.get_record_schemas())]
    assert [schema.name for schema in schemas if not any(f'"{schema.name}"' in text for text in documents)] == []


def test_schema_lists_every_field_except_caches():
    for schema in RECORD_SCHEMAS:
        fields = {field.name: field for field in dataclasses.fields(schema.record_class) if field.init}
        omitted = fields.keys() - set(schema.attributes_by_key.values())
        assert omitted <= {"cache", "is_final", "held_out_source", "incomplete_rows"}, schema.name


@pytest.mark.parametrize("name", ["kernel", "quadratic_wide"])
def test_file_with_rows_warns_and_is_private(name, tmp_path):
    (path := tmp_path / "model").write_text("an older, public file")
    with pytest.warns(PrivacyWarning, match="holds training rows"):
        save(build_model(name), path)
    assert path.stat().st_mode & 0o777 == 0o600


def test_loaded_model_supports_partial_fit_and_new_priors(tmp_path):
    X, y = make_rows(60, 4)
    loaded = save_and_load(LinearDiscriminant().fit(X[:30], y[:30]), tmp_path).partial_fit(X[30:], y[30:])
    expected = LinearDiscriminant(priors=[1, 1, 4]).fit(X, y).predict_proba(X)
    assert_allclose(loaded.with_decision(priors=[1, 1, 4]).predict_proba(X), expected, atol=1e-12)


def test_settings_that_are_objects_are_saved_as_data(tmp_path):
    X, y = make_rows(45, 4)
    priors = pd.Series({"c": 0.5, "a": 0.3, "b": 0.2})
    model = LinearDiscriminant(priors, shrinkage="cv", cv=KFold(3)).set_output(transform="pandas").fit(X, y)
    loaded = save_and_load(model, tmp_path)
    assert_allclose(loaded.priors_, [0.3, 0.2, 0.5])
    pd.testing.assert_frame_equal(loaded.transform(X), model.transform(X))


def test_corruption_is_refused_or_harmless(tmp_path):
    model, X = build_model("quadratic"), make_queries("quadratic")
    save(model, path := tmp_path / "model")
    content, error_count = path.read_bytes(), 0
    for offset in range(0, len(content), 97):
        path.write_bytes(content[:offset] + bytes([content[offset] ^ 16]) + content[offset + 1 :])
        try:
            assert_array_equal(load(path).predict_proba(X), model.predict_proba(X))
        except InputError:
            error_count += 1
    assert error_count > len(content) / 97 / 2
    for corrupted in (content[:-40], b"", b"x,y\n1,2\n"):
        path.write_bytes(corrupted)
        with pytest.raises(InputError, match="damaged"):
            load(path)


def test_a_newer_version_is_refused(tmp_path):
    with zipfile.ZipFile(tmp_path / "model", "w") as archive:
        archive.writestr("model.json", json.dumps({"format": "discrim model", "version": 3}))
    with pytest.raises(InputError, match="version 3, which is newer"):
        load(tmp_path / "model")


def test_a_failed_save_leaves_the_old_file(tmp_path, monkeypatch):
    def raise_disk_full(*_, **__):
        raise OSError("no space left")

    (path := tmp_path / "model").write_text("old")
    monkeypatch.setattr(np, "save", raise_disk_full)
    with pytest.raises(OSError, match="no space"):
        save(build_model("linear"), path)
    assert [entry.read_text() for entry in tmp_path.iterdir()] == ["old"]
