"""The canonical axes of a model whose rule is linear in its features."""

from typing import Any, cast

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin

from discrim.core.data.feature_matrix import FeatureMatrix
from discrim.core.rules import scoring
from discrim.core.runtime.arrays import FloatArray, make_read_only
from discrim.models.base import Discriminant
from discrim.models.fitted_model import FittedModel, SupportsCanonicalAxes


class CanonicalMixin(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Discriminant):
    """Adds `transform`. An axis on which the class means do not differ is omitted."""

    def transform(self, X: ArrayLike) -> FloatArray:
        """Return canonical scores: of unit pooled variance, and centered on the grand mean."""
        fit = self._canonical_fit
        projection = fit.build_canonical_projection(fit.hyperparameters.n_components)
        rule = self._fitted.fit.get_uncalibrated_rule()

        def project_rows(state: FittedModel, rows: FeatureMatrix) -> Any:
            if rows.allows_missing:
                rows = rows.with_values(rows.map_blocks(state.fit.get_incomplete_row_scorer().fill_rows))
            return scoring.map_rows(rule, rows, projection)

        return self._apply(X, "transform", project_rows)

    @property
    def scalings_(self) -> FloatArray:
        """The raw canonical coefficients, with a column for each axis."""
        return make_read_only(self._canonical_fit.canonical_axes.scalings[:, : self._n_features_out])

    @property
    def eigenvalues_(self) -> FloatArray:
        """The eigenvalue of inverse(W) B for each axis."""
        return make_read_only(
            self._canonical_fit.canonical_axes.eigenvalues[: self._canonical_fit.hyperparameters.n_components]
        )

    @property
    def explained_variance_ratio_(self) -> FloatArray:
        """Each axis's fraction of the sum of all the eigenvalues."""
        return make_read_only(np.asarray(self.eigenvalues_ / self._canonical_fit.canonical_axes.eigenvalues.sum()))

    @property
    def _canonical_fit(self) -> SupportsCanonicalAxes:
        return cast("SupportsCanonicalAxes", self._fitted.fit)

    @property
    def _n_features_out(self) -> int:
        return len(self.eigenvalues_)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64"]
        return tags
