"""Selection of a few marker columns from high-dimensional data."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from discrim.core.data.folds import build_partitions, encode_groups
from discrim.core.moments.class_moments import ClassMoments
from discrim.core.runtime.arrays import FloatArray, IndexArray
from discrim.core.runtime.parameter_validation import validate_count
from discrim.core.tuning.marker_scores import compute_marker_scores
from discrim.core.tuning.search import tune_marker_count
from discrim.models.inputs import validate_training_data
from discrim.models.selectors.base import ColumnSelector
from discrim.models.selectors.provenance import SelectionRule


class MarkerSelector(ColumnSelector):
    """Selects the columns with the largest correlation-adjusted t-scores.

    Put it in a `Pipeline` before the classifier, so that `cross_validate` repeats the selection in every fold.
    A discriminant that directly follows it also repeats the selection, for its calibration and prediction sets.

    Parameters
    ----------
    n_features : int or "cv"
        The maximum number of columns to select. "cv" tries up to 500, and stays
        near 100 unless the held-out rows favor another count.
    cv : int, splitter or index pairs
        The folds used to tune `n_features`.

    Attributes
    ----------
    scores_ : (p,) array
        The column scores. A constant column has 0, a perfect separator infinity.
    selected_ : list
        The names or indices of the selected columns, best first.
    n_features_ : int
        The number of selected columns.
    tuning_ : TuningCurve or None
    """

    def __init__(self, n_features: int | str = "cv", cv: Any = 5) -> None:
        self.n_features = n_features
        self.cv = cv

    def fit(
        self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None, groups: ArrayLike | None = None
    ) -> Self:
        """Score every column, and select the highest-scoring ones."""
        count, tuning = validate_count("n_features", self.n_features, ("cv",)), None
        data = validate_training_data(X, y, sample_weight)
        moments = ClassMoments.from_labeled_data(data, by_class=False)
        scores = compute_marker_scores(moments)
        if count == "cv":
            partitions = build_partitions(self.cv, data, encode_groups(groups, len(data)), tuning=True)
            tuning = tune_marker_count(data, partitions, moments.weight_statistics.counts)
            count = int(tuning.best["n_features"])
        self._store_selection(data.rows, _rank_columns(scores)[:count])
        self.scores_, self.n_features_, self.tuning_ = scores, len(self.selected_), tuning
        return self

    def _build_selection_rule(self) -> SelectionRule:
        count = self.n_features_
        return lambda moments: _rank_columns(compute_marker_scores(moments))[:count]


def _rank_columns(scores: FloatArray) -> IndexArray:
    return np.argsort(-scores, kind="stable")
