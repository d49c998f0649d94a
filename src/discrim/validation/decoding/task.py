"""A model, epochs and the metric by which it decodes them."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from discrim.core.covariance.parameters import GaussianHyperparameters
from discrim.core.runtime.arrays import IndexArray
from discrim.core.runtime.errors import InputError
from discrim.core.runtime.parameter_validation import validate_choice
from discrim.models.access import accepts_missing, get_moment_hyperparameters, get_preprocessor
from discrim.models.registry import find_model_spec
from discrim.validation.decoding.epochs import EpochArray
from discrim.validation.task import CrossValidationTask

type Fold = tuple[IndexArray, IndexArray]  # The training rows and the test rows.

SCORINGS = ("accuracy", "balanced_accuracy", "roc_auc")
TIME_WRAPPERS = ("SlidingEstimator", "GeneralizingEstimator")  # Of MNE.


@dataclass(frozen=True, slots=True, eq=False)
class DecodingTask:
    epochs: EpochArray
    validation: CrossValidationTask  # Its rows are those of `EpochArray.project_times`.
    scoring: str
    generalize: bool
    linear_settings: GaussianHyperparameters | None  # None unless the model is a linear rule that can be batched.

    @classmethod
    def from_inputs(cls, model: Any, X: Any, y: Any, groups: Any, scoring: str, generalize: bool) -> DecodingTask:
        scoring = validate_choice("scoring", scoring, SCORINGS)
        generalize = validate_choice("generalize", generalize, (False, True))
        if type(model).__name__ in TIME_WRAPPERS:
            raise InputError(
                f"model must classify one time point, got {type(model).__name__}. Pass its base_estimator."
            )
        epochs = EpochArray.from_input(X)
        projection = epochs.project_times()
        epochs.require_finite(projection, accepts_nan=not find_model_spec(model) or accepts_missing(model))
        is_finite = bool(np.isfinite(projection).all())
        if get_preprocessor(model) is not None:
            raise InputError("model has the column preprocessing of a table. Pass a new estimator.")
        validation = CrossValidationTask.from_inputs(model, np.nan_to_num(projection), y, groups)
        settings, k = get_moment_hyperparameters(model) if is_finite else None, len(validation.data.classes)
        if settings is not None:  # A refit reports an invalid n_components.
            has_invalid_axes = (settings.n_components or 0) > min(epochs.shape[1], k - 1)
            settings = None if settings.needs_class_scatters or settings.reduced_rank or has_invalid_axes else settings
        return cls(epochs, validation, scoring, bool(generalize), settings)

    @property
    def class_count(self) -> int:
        return len(self.validation.data.classes)

    @property
    def test_time_count(self) -> int:
        """The number of time points at which the classifier of one time point is tested."""
        return self.epochs.shape[2] if self.generalize else 1
