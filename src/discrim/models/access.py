"""The interface through which other packages use an estimator's internals."""

from typing import Any, cast

from discrim.core.covariance.parameters import GaussianHyperparameters
from discrim.core.data.feature_matrix import FeatureMatrix
from discrim.core.data.fold_set import FoldSet
from discrim.core.data.labeled_data import LabeledData
from discrim.core.runtime.arrays import IndexArray
from discrim.core.runtime.errors import InputError
from discrim.models.base import Discriminant
from discrim.models.chunks import ChunkedData
from discrim.models.drift_profile import DriftProfile
from discrim.models.fitted_model import FittedModel, ModelFit
from discrim.models.fold_fits import FoldFits
from discrim.models.gaussian import GaussianDiscriminant
from discrim.models.registry import find_model_spec
from discrim.preprocessing.preprocessor import Preprocessor


def get_fitted_model(model: Any) -> FittedModel:
    if not isinstance(model, Discriminant):
        raise InputError(f"model must be a discrim model, got {type(model).__name__}.")
    return model._fitted


def set_fitted_model[M: Discriminant](
    model: M, fit: ModelFit, preprocessor: Preprocessor | None = None, drift_profile: DriftProfile | None = None
) -> M:
    return model._set_fitted_model(fit, preprocessor, drift_profile)


def drop_unused_columns(model: Discriminant) -> IndexArray | None:
    """Narrow a fitted model and its preprocessor to the features that it uses, and return their former indices."""
    return model._drop_unused_columns()


def get_preprocessor(model: Any) -> Preprocessor | None:
    """Return the preprocessing of a model from `analyze` or a command, or of a clone of one."""
    return model._preprocessor if isinstance(model, Discriminant) else None


def get_output_format(model: Discriminant) -> str | None:
    """Return the choice made with `set_output`."""
    return cast("str | None", vars(model).get("_sklearn_output_config", {}).get("transform"))


def get_moment_hyperparameters(model: Any) -> GaussianHyperparameters | None:
    """Return the hyperparameters of a registered model whose fit depends on the class moments alone."""
    is_moment_based = isinstance(model, GaussianDiscriminant) and find_model_spec(model) and model._uses_only_moments()
    return model._get_hyperparameters() if is_moment_based else None


def read_features(model: Discriminant, X: Any) -> FeatureMatrix:
    """Return X after the model's preprocessing, checked against the columns it was fitted on."""
    return model._read_features(X)


def accepts_missing(model: Any) -> bool:
    """Return whether `model` has missing="fill"."""
    return isinstance(model, Discriminant) and model._accepts_missing()


def fit_data(model: Discriminant, data: LabeledData, groups: IndexArray | None) -> ModelFit:
    return model._fit_any_rows(data, groups)


def fit_folds(model: Discriminant, folds: FoldSet) -> FoldFits:
    return model._fit_folds(folds)


def fit_chunks(model: Discriminant, chunks: ChunkedData, with_reservoir: bool) -> tuple[ModelFit, LabeledData | None]:
    return model._fit_any_chunks(chunks, with_reservoir)


def configure_for_comparison(model: Discriminant, data: LabeledData) -> str | None:
    return model._configure_for_comparison(data)
