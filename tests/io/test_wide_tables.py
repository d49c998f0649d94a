"""The checks that run on all columns at once agree with the rules for a single column."""

import numpy as np
import pandas as pd
import pytest

from discrim.datasets.loading import load_dataset
from discrim.io.numbers import NumberFormat

ROW_COUNT, MEASUREMENT_COUNT = 40, 300


@pytest.mark.parametrize("decimal", [".", ","])
def test_plain_numbers_are_rounded_as_python_rounds_them(decimal):
    values = np.random.default_rng(0).normal(size=200) * np.logspace(-20, 20, 200)
    cells = [*(f"{value:.30f}" for value in values), "007", "9" * 400, "1e3", " 2.5", "+1"]
    parsed, is_invalid = NumberFormat(decimal).parse_cells([*(c.replace(".", decimal) for c in cells), "NA", "1\n2"])
    np.testing.assert_array_equal(parsed, [*map(float, cells), np.nan, np.nan])
    assert np.flatnonzero(is_invalid).tolist() == [len(cells) + 1]


@pytest.mark.parametrize("dialect", [None, {}, {"sep": "\t"}, {"sep": ";", "decimal": ","}])
def test_special_columns_are_found_among_many_measurements(tmp_path, dialect):
    rng, indices = np.random.default_rng(0), np.arange(ROW_COUNT)
    values = rng.normal(size=(ROW_COUNT, MEASUREMENT_COUNT)).round(4)
    values[:, ::2] = rng.poisson(3, values[:, ::2].shape)
    values[rng.random(values.shape) < 0.02] = np.nan
    measurements = pd.DataFrame(values).add_prefix("x")
    special_columns = pd.DataFrame(
        {
            "sequence": 3 * indices + 1,
            "counter": indices // 2,
            "plot_id": rng.permutation(1000)[:ROW_COUNT],
            "seen": pd.date_range("2020-01-01", periods=ROW_COUNT),
            "y": np.resize(["a", "b"], ROW_COUNT),
        }
    )
    data = pd.concat([measurements.iloc[:, :100], special_columns, measurements.iloc[:, 100:]], axis=1)
    if dialect is not None:
        data.to_csv(tmp_path / "wide.csv", index=False, **dialect)
        data = tmp_path / "wide.csv"
    dataset = load_dataset(data, "y", missing="fill", detect_dependence=True)
    assert dataset.preprocessor.output_names.tolist() == measurements.columns.tolist()
    assert list(dataset.time_keys) == ["seen"]
    np.testing.assert_array_equal((dataset.incomplete_data or dataset.data).rows.read_dense(), values)
