"""The separators' term of a linear rule's scores, which is evaluated apart from the far smaller Gaussian term."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
lazy from scipy.spatial.distance import cdist

from discrim.core.covariance.separators import Separators
from discrim.core.runtime.arrays import BoolArray, FloatArray, IndexArray, compute_squared_norms

MAX_TABULATED_LEVELS = 2048
MAX_REFINEMENTS = 3


@dataclass(frozen=True, eq=False)
class SeparatorTerm:
    """A level is a distinct row of `separators.centroids`. The classes of one level get exactly equal scores."""

    separators: Separators
    means: FloatArray  # (k, p)

    def compute_scores(self, block: Any, is_allowed: BoolArray) -> FloatArray:
        """Return (k, m) log likelihoods minus that of a row's nearest class among those in `is_allowed`."""
        values, (levels, class_levels) = self.separators.project(block), self._levels
        candidates = self._level_classes if is_allowed.all() else self._select_class_per_level(is_allowed)
        nearest = self._estimate_nearest_classes(values, candidates)
        scores = self._compute_level_scores(values, nearest)
        for _ in range(MAX_REFINEMENTS):  # Rounding error can affect the estimate of the nearest class.
            candidate_scores = scores if len(candidates) == len(levels) else scores[class_levels[candidates]]
            if not len(rows := np.flatnonzero(candidate_scores.max(axis=0) > 0)):
                break
            nearest = candidates[candidate_scores[:, rows].argmax(axis=0)]
            scores[:, rows] = self._compute_level_scores(values[rows], nearest)
        return scores if self._has_one_level_per_class else scores.take(class_levels, axis=0)

    def compute_log_odds(self, block: Any) -> FloatArray:
        """Return the (m,) log odds of the second of two classes."""
        step = self.separators.centroids[1] - self.separators.centroids[0]
        residuals = (self.separators.project(block) - self._class_values[0]) / self.separators.standard_deviations
        return np.asarray(np.dot(residuals, step) - step @ step / 2)

    def compute_distances(self, block: Any) -> FloatArray:
        """Return (k, m) squared distances."""
        values, deviations = self.separators.project(block), self.separators.standard_deviations
        return np.array([compute_squared_norms((values - mean) / deviations) for mean in self._class_values])

    @cached_property
    def _class_values(self) -> FloatArray:
        return self.separators.project(self.means)

    @cached_property
    def _levels(self) -> tuple[FloatArray, IndexArray]:
        """The distinct centroids, and the (k,) index of every class's centroid among them."""
        levels, class_levels = np.unique(self.separators.centroids, axis=0, return_inverse=True)
        return levels, class_levels.ravel()

    @cached_property
    def _has_one_level_per_class(self) -> bool:
        return np.array_equal(self._levels[1], np.arange(len(self.means)))

    @cached_property
    def _level_classes(self) -> IndexArray:
        return self._select_class_per_level(np.ones(len(self.means), dtype=bool))

    def _select_class_per_level(self, is_allowed: BoolArray) -> IndexArray:
        allowed = np.flatnonzero(is_allowed)
        return allowed[np.unique(self._levels[1][allowed], return_index=True)[1]]

    @cached_property
    def _level_score_table(self) -> FloatArray:
        return self._compute_scores_at_levels(slice(None))

    def _compute_scores_at_levels(self, indices: IndexArray | slice) -> FloatArray:
        """Return the scores of all levels for rows that lie exactly at the levels `indices`."""
        levels = self._levels[0]
        return np.asarray(cdist(levels, levels[indices], "sqeuclidean") / -2)

    def _compute_whitened_residuals(self, values: FloatArray, classes: IndexArray) -> FloatArray:
        return np.asarray((values - self._class_values.take(classes, axis=0)) / self.separators.standard_deviations)

    def _estimate_nearest_classes(self, values: FloatArray, candidates: IndexArray) -> IndexArray:
        """Return one of `candidates`, which are sorted by level, for every row."""
        if values.shape[1] == 1:
            halves = self._class_values[candidates, 0] / 2
            return candidates.take(np.searchsorted(halves[1:] + halves[:-1], values[:, 0]))
        centroids = self.separators.centroids[candidates] - self.separators.centroids[candidates[0]]
        scores = self._compute_whitened_residuals(values, candidates[:1]) @ centroids.T
        scores -= compute_squared_norms(centroids) / 2
        return np.asarray(candidates.take(scores.argmax(axis=1)))

    def _compute_level_scores(self, values: FloatArray, reference_classes: IndexArray) -> FloatArray:
        """Return the log odds of every level against each row's class in `reference_classes`."""
        levels, class_levels = self._levels
        references = class_levels.take(reference_classes)
        if len(levels) <= MAX_TABULATED_LEVELS:
            scores = self._level_score_table.take(references, axis=1)
        else:
            scores = self._compute_scores_at_levels(references)
        if (residuals := self._compute_whitened_residuals(values, reference_classes)).any():
            products = np.dot(levels, residuals.T)
            products -= products[references, np.arange(len(references))]
            scores += products
        return scores
