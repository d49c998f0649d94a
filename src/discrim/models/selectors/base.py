"""The base class of the column selectors."""

from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.feature_selection import SelectorMixin
from sklearn.utils.validation import check_is_fitted

from discrim.core.data.conversion import as_feature_matrix
from discrim.core.data.feature_matrix import FeatureMatrix
from discrim.core.runtime.arrays import BoolArray, IndexArray
from discrim.models.selectors.provenance import SelectionProvenance, SelectionRule, register_provenance


class ProvenanceMixin:
    """Apart from `ColumnSelector`, in which scikit-learn would wrap `fit_transform` and replace its output."""

    def fit_transform(self: Any, X: Any, y: Any = None, **fit_params: Any) -> Any:
        """Fit, and return the selected columns. A discriminant fitted to them repeats the selection in its folds."""
        output = self.fit(X, y, **fit_params).transform(X)
        if not self.support_.all():
            columns = np.flatnonzero(self.support_)
            register_provenance(
                output, SelectionProvenance(as_feature_matrix(X), columns, self._build_selection_rule())
            )
        return output


class ColumnSelector(ProvenanceMixin, SelectorMixin, BaseEstimator):
    """Selects a subset of the columns, in their original order. `selected_` lists them in selection order."""

    def _build_selection_rule(self) -> SelectionRule:
        """Return the function that repeats the fitted selection on the moments of other rows."""
        raise NotImplementedError

    def _store_selection(self, rows: FeatureMatrix, columns: IndexArray) -> None:
        self.n_features_in_ = rows.shape[1]
        self.__dict__.pop("feature_names_in_", None)
        if rows.names is not None:
            self.feature_names_in_ = rows.names
        self.selected_ = (columns if rows.names is None else rows.names[columns]).tolist()
        self.support_ = np.isin(np.arange(rows.shape[1]), columns)

    def _get_support_mask(self) -> BoolArray:
        check_is_fitted(self)
        return self.support_

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.target_tags.required = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
