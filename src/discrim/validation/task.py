"""A model and the data that it is validated on."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from sklearn.base import BaseEstimator, is_regressor

from discrim.core.covariance.estimability import require_two_classes
from discrim.core.covariance.parameters import GaussianHyperparameters
from discrim.core.data.conversion import as_feature_matrix
from discrim.core.data.duplicates import find_duplicate_groups
from discrim.core.data.feature_matrix import FeatureMatrix
from discrim.core.data.folds import encode_groups
from discrim.core.data.labeled_data import LabeledData, as_labeled_data, require_length, validate_weights
from discrim.core.data.labels import encode_labels, require_discrete
from discrim.core.rules.decision import Decision
from discrim.core.runtime.arrays import FloatArray, IndexArray
from discrim.core.runtime.errors import InputError
from discrim.models.access import accepts_missing, get_moment_hyperparameters, get_preprocessor
from discrim.models.registry import find_model_spec
from discrim.preprocessing.preprocessor import Preprocessor
from discrim.validation.assessment import Assessment, OutOfFoldPredictions
from discrim.validation.duplicate_grouping import group_duplicates
from discrim.validation.refit import build_decision
from discrim.validation.weights import resolve_weights


@dataclass(frozen=True, eq=False)
class CrossValidationTask:
    model: Any
    X: Any  # As the user gave it. Only models that are not registered read it.
    data: LabeledData  # Has no columns if the model is not registered.
    groups: IndexArray | None
    decision: Decision  # For all of `data`.
    preprocessor: Preprocessor | None = None  # Refitted in each fold, on `data`, which is then its encoded input.
    needs_calibration: bool = True  # False if only default decisions are read, which calibration does not change.

    @classmethod
    def from_inputs(
        cls, model: Any, X: Any, y: Any, groups: Any = None, weights: Any = None, weight_type: str | None = None
    ) -> CrossValidationTask:
        has_methods = not isinstance(model, type) and hasattr(model, "fit") and hasattr(model, "predict")
        if not has_methods or (isinstance(model, BaseEstimator) and is_regressor(model)):
            raise InputError(f"model must be a classifier such as LinearDiscriminant(), got {model!r}.")
        preprocessor = None
        if find_model_spec(model):
            if not isinstance(X, FeatureMatrix) and (preprocessor := get_preprocessor(model)):
                X = preprocessor.transform_table(X, for_training=True)
            data = as_labeled_data(X, y, weights)
        else:
            row_count = X.shape[0] if hasattr(X, "shape") else len(X)
            classes, codes = encode_labels(y)
            require_length(len(codes), row_count, "y")
            require_discrete(classes)
            data = LabeledData.from_labels(classes, codes, validate_weights(weights, row_count))
        data = replace(data, weights=resolve_weights(data.weights, weight_type))
        require_two_classes(data.classes, data.sum_class_weights())
        return cls(model, X, data, encode_groups(groups, len(data)), build_decision(model, data), preprocessor)

    @cached_property
    def class_weights(self) -> FloatArray:
        return self.data.sum_class_weights()

    @cached_property
    def has_learned_preprocessing(self) -> bool:
        return self.preprocessor is not None and self.preprocessor.is_learned

    @cached_property
    def moment_hyperparameters(self) -> GaussianHyperparameters | None:
        """The model's hyperparameters, if a fold's fit needs only the moments of its training rows."""
        return None if self.has_learned_preprocessing or self.needs_em else get_moment_hyperparameters(self.model)

    @cached_property
    def needs_em(self) -> bool:
        """Whether the model accepts missing values, and the rows have any."""
        return accepts_missing(self.model) and self.data.rows.has_missing_values()

    @cached_property
    def duplicate_groups(self) -> IndexArray | None:
        """See `find_duplicate_groups`. It is None for an `X` that is not numeric."""
        if self.data.rows.shape[1]:
            return find_duplicate_groups(self.data)
        try:
            rows = as_feature_matrix(self.X)
        except InputError:
            return None
        return find_duplicate_groups(replace(self.data, rows=rows))

    def with_duplicate_groups(self, cv: Any) -> CrossValidationTask:
        """Return the task with the groups of `group_duplicates`."""
        groups = group_duplicates(self.duplicate_groups, self.groups, cv)
        return self if groups is self.groups else replace(self, groups=groups)

    def assess(self, predictions: OutOfFoldPredictions) -> Assessment:
        return Assessment(self.data, self.groups, self.decision, predictions)
