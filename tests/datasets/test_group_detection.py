"""Detection of subject columns, counters and dates, and the removal of test rows from training groups."""

import numpy as np
import pandas as pd
import pytest
from saved_tables import format_csv, write_file
from sklearn import datasets

from discrim.datasets.loading import load_dataset, load_test_rows
from discrim.datasets.row_selection import HoldoutTable
from discrim.io.options import ReadOptions

SUBJECTS = np.repeat(np.arange(30), 8)
FEATURES = [f"x{index}" for index in range(4)]


def make_table(subjects=SUBJECTS, correlation=0.8, labels=None):
    rng = np.random.default_rng(0)
    effects, noise = rng.normal(size=(subjects.max() + 1, 4))[subjects], rng.normal(size=(len(subjects), 4))
    values = np.sqrt(correlation) * effects + np.sqrt(1 - correlation) * noise
    return pd.DataFrame(values, columns=FEATURES).assign(y=subjects % 2 if labels is None else labels)


def load_table(table, **kwargs):
    return load_dataset(table, "y", detect_dependence=True, **kwargs)


def get_features(dataset):
    return [column.name for column in dataset.preprocessor.columns]


@pytest.fixture(params=["memory", "file"])
def store_table(request, tmp_path):
    return lambda table: table if request.param == "memory" else write_file(tmp_path, format_csv(table))


@pytest.mark.parametrize("kwargs", [{}, {"features": FEATURES}, "ignore"])
@pytest.mark.parametrize("name", ["patient_id", "animal", "nest"])
@pytest.mark.parametrize("values", [SUBJECTS + 100, [f"S{index}" for index in SUBJECTS]], ids=["integer", "text"])
def test_subject_column_becomes_the_groups(store_table, name, values, kwargs):
    table = make_table().assign(**{name: values}).sample(frac=1, random_state=0)
    dataset = load_table(store_table(table), **({"ignore": [name]} if kwargs == "ignore" else kwargs))
    assert (dataset.group_column, get_features(dataset)) == (name, FEATURES)
    np.testing.assert_array_equal(pd.factorize(dataset.groups)[0], pd.factorize(table[name])[0])
    assert [finding.code for finding in dataset.findings] == ["groups_detected"]
    assert f"{name!r} identifies 30 groups" in dataset.findings[0].text


@pytest.mark.parametrize(
    "table",
    [
        make_table(labels=np.arange(240) % 2).assign(unit=SUBJECTS),
        make_table(correlation=0).assign(unit=SUBJECTS),
        make_table(correlation=0, labels=SUBJECTS // 15).assign(unit=SUBJECTS),
        make_table(labels=SUBJECTS // 15).assign(unit=SUBJECTS % 15),
        make_table(np.arange(2400) // 2).assign(unit=[f"S{index // 2}" for index in range(2400)]),
    ],
    ids=["crossed", "alternating", "equal sizes", "restarting", "over the category limit"],
)
def test_structure_alone_is_sufficient(table):
    assert load_table(table).group_column == "unit"


def test_few_groups_need_a_name_and_structure():
    speakers = np.arange(240) // 30
    for name, correlation, expected in [("speaker", 0.4, "speaker"), ("speaker", 0, None), ("region", 0.8, None)]:
        table = make_table(speakers, correlation, np.arange(240) % 2).assign(**{name: speakers})
        assert load_table(table).group_column == expected


def test_subject_is_preferred_to_its_attributes():
    table = make_table().assign(size=SUBJECTS**2, visit_id=np.arange(240) % 8, nest=SUBJECTS)
    dataset = load_table(table)
    assert (dataset.group_column, get_features(dataset)) == ("nest", [*FEATURES, "size"])
    dataset = load_table(make_table().assign(subject=SUBJECTS, tag=[f"T{index}" for index in SUBJECTS]))
    assert (dataset.group_column, get_features(dataset)) == ("subject", FEATURES)


def test_explicit_arguments_override_detection():
    table = make_table().assign(patient=SUBJECTS, site=SUBJECTS // 10)
    assert load_dataset(table, "y").groups is None
    assert load_table(table, groups="site").group_column == "site"
    assert load_table(table, features=[*FEATURES, "patient"]).group_column is None


@pytest.mark.parametrize("copy_count", [1, 3])
@pytest.mark.parametrize("is_sorted", [False, True])
def test_measurements_and_categories_stay_features(copy_count, is_sorted):
    rng, table = np.random.default_rng(1), make_table(np.arange(400))
    table["rating"] = (3 * table[FEATURES].sum(axis=1)).round()
    table["patient_age"], table["patient"] = rng.integers(18, 80, 400), rng.integers(0, 2, 400)
    table["region"] = [f"R{index}" for index in rng.integers(0, 40, 400)]
    table["y"] = table["rating"] > 2
    table = table.sort_values("rating") if is_sorted else table
    assert load_table(pd.concat([table] * copy_count)).group_column is None


def test_rare_class_and_recoded_label_are_not_nesting():
    assert load_table(make_table(correlation=0, labels=np.arange(240) == 0).assign(unit=SUBJECTS)).groups is None
    assert load_table(make_table(labels=SUBJECTS).assign(speaker=SUBJECTS + 1)).groups is None


@pytest.mark.parametrize("load", [datasets.load_iris, datasets.load_wine, datasets.load_digits])
def test_integer_measurements_are_not_groups(load):
    values, labels = load(return_X_y=True)
    assert load_table(pd.DataFrame((10 * values).round()).add_prefix("x").assign(y=labels)).groups is None


def test_missing_identifier_is_its_own_group(store_table):
    dataset = load_table(store_table(make_table().assign(nest=np.where(np.arange(240) < 3, np.nan, SUBJECTS))))
    assert len(dataset.data) == 240
    assert np.bincount(dataset.groups)[dataset.groups[:4]].tolist() == [1, 1, 1, 5]


@pytest.mark.parametrize(
    "counter", [1001 + 2 * np.arange(240), np.arange(240)[::-1] * 10, np.arange(240) % 120, np.r_[1:121, 501:621]]
)
def test_counters_are_not_features(store_table, counter):
    table = make_table(labels=np.arange(240) // 120).assign(k=counter)
    assert get_features(load_dataset(store_table(table), "y")) == FEATURES


@pytest.mark.parametrize(
    "time_format", [None, "%Y-%m-%d", "%Y-%m-%dT%H:%M:%SZ", "%d.%m.%Y", "%m/%d/%y %I:%M %p", "%d %b %Y", "%Y%m%d"]
)
def test_time_keys_sort_the_used_rows(store_table, time_format):
    days = np.random.default_rng(0).permutation(240)
    dates = pd.Series(pd.Timestamp("2023-11-01") + pd.to_timedelta(days, "D"))
    table = make_table().assign(date=dates.dt.strftime(time_format) if time_format else dates)
    table.loc[0, "x0"] = table.loc[1, "date"] = np.nan
    dataset = load_table(store_table(table), features=FEATURES)
    assert np.isnan(dataset.time_keys["date"][0])
    keys = dataset.select_rows(np.arange(1, 239)).time_keys["date"]
    np.testing.assert_array_equal(keys.argsort(), days[2:].argsort())


def test_ambiguous_dates_have_no_time_keys():
    assert not load_table(make_table().assign(day=np.resize(["01/02/2024", "02/01/2024"], 240))).time_keys


@pytest.mark.parametrize("groups", [None, "patient"])
def test_test_rows_from_training_groups_are_left_out(store_table, groups):
    table = make_table().assign(patient=SUBJECTS)
    dataset = load_table(store_table(table[:200]), groups=groups)

    def load_test_table(test):
        return load_test_rows(HoldoutTable(store_table(test), ReadOptions(), []), dataset, dataset.preprocessor)

    data, test_groups, (finding,) = load_test_table(table[184:].astype({"patient": float}))
    np.testing.assert_allclose(data.rows.read_dense(), table[FEATURES][200:])
    np.testing.assert_array_equal(test_groups, SUBJECTS[:40])
    assert (finding.code, finding.severity) == ("test_overlap", "warning")
    assert "16 of 56" in finding.text
    assert load_test_table(table[:16])[:2] == (None, None)
    assert load_test_table(table.drop(columns="patient"))[1:] == (None, [])


def test_colliding_catalog_numbers_are_not_groups():
    assert load_table(make_table(np.arange(240)).assign(ID=np.arange(240) % 215)).groups is None
