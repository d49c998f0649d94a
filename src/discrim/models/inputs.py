"""Validation of an estimator's input, with scikit-learn's conventions and little of its overhead."""

import warnings
from contextlib import suppress
from typing import Any

import numpy as np
from sklearn import get_config
from sklearn.exceptions import DataConversionWarning
from sklearn.utils.validation import validate_data
lazy import pandas as pd
lazy from sklearn.metrics import accuracy_score

from discrim.core.data.conversion import as_feature_matrix
from discrim.core.data.feature_matrix import FeatureMatrix
from discrim.core.data.labeled_data import LabeledData, as_labeled_data, validate_weights
from discrim.core.data.labels import encode_labels, find_class_indices
from discrim.core.runtime.arrays import Array
from discrim.core.runtime.backend import copy_to_host, get_namespace, is_device_array, supports_float64
from discrim.core.runtime.errors import InputError


def validate_training_data(X: Any, y: Any, sample_weight: Any, keep_labels_on_device: bool = False) -> LabeledData:
    data = as_labeled_data(_apply_dispatch_setting(X), y, sample_weight, keep_labels_on_device)
    if len(getattr(y, "shape", ())) == 2:
        message = "A column-vector y was passed when a 1d array was expected. It was flattened."
        warnings.warn(message, DataConversionWarning, stacklevel=3)
    return data


def validate_prediction_features(estimator: Any, X: Any, n_features: int, names: Array | None) -> FeatureMatrix:
    """Return `X` as rows, if it has the columns that `estimator` was fitted on."""
    rows = as_feature_matrix(_apply_dispatch_setting(X))
    if rows is not X and rows.names is not names and not np.array_equal(rows.names, names):  # type: ignore[arg-type]
        try:
            validate_data(estimator, X, reset=False, skip_check_array=True)
        except (TypeError, ValueError) as error:
            raise InputError(str(error)) from None
    if rows.shape[1] != n_features:
        raise InputError(
            f"X has {rows.shape[1]} features, but {type(estimator).__name__} is expecting "
            f"{n_features} features as input."
        )
    return rows


def compute_accuracy(predicted: Any, classes: Array, y: Any, sample_weight: Any) -> float:
    """Return `accuracy_score`, without its sort of every label and its float32 mean on a device."""
    predicted, y, sample_weight = map(copy_to_host, (predicted, y, sample_weight))
    with suppress(InputError):  # Unknown labels and invalid input get scikit-learn's result or error.
        (labels, codes), weights = encode_labels(y), validate_weights(sample_weight, len(predicted))
        if len(codes) == len(predicted) and (weights is None or weights.any()):
            true_labels = classes[find_class_indices(labels, classes, "y")].take(codes)
            return float(np.average(predicted == true_labels, weights=weights))
    return float(accuracy_score(y, predicted, sample_weight=sample_weight))


def create_example_row(collection: Any) -> Any:
    """Return one row of zeros with the columns of a Dask array or frame."""
    names = getattr(collection, "columns", None)
    return np.zeros((1, collection.shape[1])) if names is None else pd.DataFrame(0.0, [0], names)


def get_array_library(rows: FeatureMatrix) -> str | None:
    return get_namespace(rows.values).__name__ if rows.is_on_device else None


def require_same_library(fitted_library: str, rows: FeatureMatrix, method_name: str) -> None:
    if get_config()["array_api_dispatch"] and get_array_library(rows) != fitted_library:
        raise InputError(
            f"Inputs to {method_name} must use the same namespace as those to fit: {fitted_library}, not "
            f"{get_array_library(rows) or 'numpy'}. To mix them, switch array_api_dispatch off."
        )


def _apply_dispatch_setting(X: Any) -> Any:
    """Copy a device array to the host, unless scikit-learn's array_api_dispatch is enabled."""
    if type(X) is np.ndarray or not is_device_array(X):
        return X
    if not get_config()["array_api_dispatch"]:
        return copy_to_host(X)
    if not supports_float64(X):
        raise InputError(
            f"X is on device {X.device}, which has no float64 support. In JAX, set jax_enable_x64. "
            "Otherwise move X to the CPU, or switch array_api_dispatch off to compute on the host."
        )
    return X
