"""The optional columns of a predictions file: distances, canonical scores and explanations."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from discrim.core.data.feature_matrix import DenseMatrix
from discrim.core.runtime.arrays import BoolArray, FloatArray
from discrim.models.access import get_fitted_model, set_fitted_model
from discrim.models.base import Discriminant
from discrim.models.canonical_mixin import CanonicalMixin
from discrim.models.gaussian_fit import GaussianFit
from discrim.models.linear import LinearDiscriminant
from discrim.streaming.row_prediction import Predictions


@dataclass(frozen=True, eq=False)
class RowDetails:
    model: Discriminant
    input_names: Sequence[str]
    includes_scores: bool
    includes_explanation: bool

    @cached_property
    def names(self) -> list[str]:
        """The column names. Each group has its own prefix, so they are distinct."""
        names = []
        if self.includes_scores:
            names += [f"distance_sq_{label}" for label in self.model.classes_.tolist()]
            names += [f"LD{axis + 1}" for axis in range(count_canonical_axes(self.model))]
        if self.includes_explanation:
            names += ["runner_up", "baseline", *(f"contribution_{name}" for name in self.input_names)]
        return names

    def compute_columns(self, matrix: FloatArray, predictions: Predictions) -> list[Any]:
        """Return the columns in `names`. A row whose class is withheld has scores, but no explanation."""
        columns = []
        if self.includes_scores:
            columns += self._compute_scores(matrix, ~np.isnan(predictions.probabilities[:, 0]))
        if self.includes_explanation:
            columns += self._compute_explanation(matrix, predictions.predicted)
        return columns

    @cached_property
    def _filling_model(self) -> Discriminant:
        """A copy that accepts incomplete rows, as the predict command does for any model."""
        model, state = copy.copy(self.model), get_fitted_model(self.model)
        model.missing = "fill"
        return set_fitted_model(model, state.fit, state.preprocessor)

    def _compute_scores(self, matrix: FloatArray, is_usable: BoolArray) -> list[Any]:
        class_count = len(self.model.classes_)
        values = np.full((len(matrix), class_count + count_canonical_axes(self.model)), np.nan, order="F")
        if is_usable.any():
            rows: Any = DenseMatrix(matrix[is_usable])
            values[is_usable, :class_count] = self._filling_model.mahalanobis(rows)
            if (canonical_model := _find_canonical_model(self._filling_model)) is not None:
                values[is_usable, class_count:] = np.asarray(canonical_model.transform(rows))
        return list(values.T)

    def _compute_explanation(self, matrix: FloatArray, predicted: pd.Categorical) -> list[Any]:
        codes, values = np.full(len(matrix), -1), np.full((len(matrix), 1 + len(self.input_names)), np.nan, order="F")
        if (is_predicted := predicted.codes >= 0).any():
            rows: Any = DenseMatrix(matrix[is_predicted])
            explanation = self._filling_model.explain(rows)
            codes[is_predicted] = pd.Index(self.model.classes_).get_indexer(pd.Index(explanation.runner_up))
            values[is_predicted, 0], values[is_predicted, 1:] = explanation.baseline, explanation.contributions
        return [pd.Categorical.from_codes(codes, predicted.categories), *values.T]


def count_canonical_axes(model: Discriminant) -> int:
    canonical_model = _find_canonical_model(model)
    return 0 if canonical_model is None else len(canonical_model.eigenvalues_)


def _find_canonical_model(model: Discriminant) -> CanonicalMixin | None:
    """Return a model with the same fit and a `transform` method, or None if each class has its own covariance."""
    if isinstance(model, CanonicalMixin):
        return model
    state = get_fitted_model(model)
    if isinstance(state.fit, GaussianFit) and state.fit.parameters.has_shared_covariance:
        return set_fitted_model(LinearDiscriminant(missing=model.missing), state.fit, state.preprocessor)
    return None
