"""Validation and subsampling of the data passed to plots."""

from typing import Any

import numpy as np

from discrim.core.data.labeled_data import LabeledData, as_labeled_data
from discrim.core.runtime.arrays import IndexArray
from discrim.core.runtime.errors import InputError
from discrim.models.access import get_fitted_model, read_features
from discrim.models.base import Discriminant
from discrim.report.labels import label_transformed_columns

MAX_POINTS = 1200
MAX_ESTIMATION_ROWS, MAX_ESTIMATION_VALUES = 20_000, 4_000_000  # For ellipses, histograms and refits.


def validate_plot_data(X: Any, y: Any, model: Any = None) -> LabeledData:
    """Return the data with the columns and classes of `model`. `X` may already be `LabeledData`."""
    if model is not None and not isinstance(model, Discriminant):
        raise InputError(f"model must be a discrim model, got {type(model).__name__}.")
    if isinstance(X, LabeledData):
        return _select_model_columns(X, model)
    if y is None:
        raise InputError("This plot needs y, the class of each row of X.")
    data = as_labeled_data(X if model is None else read_features(model, X), y)
    data.rows.require_finite()
    return data if model is None else data.with_classes(model.classes_)


def _select_model_columns(data: LabeledData, model: Any) -> LabeledData:
    """The sample of an analysis has all the columns, of which a sparse model reads only some."""
    preprocessor = None if model is None else get_fitted_model(model).preprocessor
    if preprocessor is None or data.rows.names is None or len(preprocessor.output_names) >= data.rows.shape[1]:
        return data
    used_names = set(preprocessor.output_names)
    return data.select_columns(np.flatnonzero([name in used_names for name in data.rows.names]))


def draw_row_indices(data: LabeledData, max_rows: int) -> IndexArray:
    """Return the indices of up to `max_rows` rows with positive weight, oversampling small classes."""
    return data.draw_subsample(max_rows, max(max_rows // (4 * len(data.classes)), 3))


def subsample_for_estimation(data: LabeledData) -> LabeledData:
    max_rows = min(max(MAX_ESTIMATION_VALUES // data.rows.shape[1], MAX_POINTS), MAX_ESTIMATION_ROWS)
    return data.select_rows(draw_row_indices(data, max_rows))


def format_column_names(names: Any, n_columns: int, model: Any = None) -> list[str]:
    """A column that `model` transforms is labeled as in "log(ALP)"."""
    if names is None:
        return [f"column {index}" for index in range(n_columns)]
    preprocessor = None if model is None else get_fitted_model(model).preprocessor
    labels = label_transformed_columns(preprocessor.transforms if preprocessor else ())
    return [labels.get(name, name) for name in map(str, names)]
