"""The linear rule: one shared covariance, and one mean per class."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from discrim.core.covariance.separators import Separators
from discrim.core.linalg.whitening import DenseWhitener, Whitener
from discrim.core.rules.affine import MAX_TERM_MAGNITUDE, AffineMap
from discrim.core.rules.separator_term import SeparatorTerm
from discrim.core.runtime.arrays import FloatArray, compute_squared_norms
from discrim.core.runtime.backend import get_device_constant, get_namespace

MAX_CACHED_VALUES = 2**24


@dataclass(frozen=True, eq=False)
class LinearRule:
    """Scores a row by its log likelihood under every class, up to a shared constant."""

    means: FloatArray  # (k, p)
    class_weights: FloatArray  # (k,) weights of the means in `center`
    whitener: Whitener
    separators: Separators | None = None
    axes: FloatArray | None = None  # Orthonormal columns, if the rule is restricted to a subspace.
    _relative_coefficient_cache: dict[int, tuple[FloatArray, FloatArray]] = field(default_factory=dict, init=False)

    degree: ClassVar[int] = 1

    @classmethod
    def from_separators(cls, means: FloatArray, class_weights: FloatArray, separators: Separators) -> LinearRule:
        """Return the rule that uses only `separators`, with a whitener of rank 0."""
        return cls(means, class_weights, DenseWhitener(np.zeros((means.shape[1], 0)), np.empty(0, np.intp)), separators)

    def whiten(self, differences: FloatArray) -> FloatArray:
        """Return differences of rows in coordinates where the covariance is the identity."""
        coordinates = self.whitener.whiten(differences)
        if self.separators is not None:
            coordinates = np.hstack([coordinates, self.separators.whiten(differences)])
        return coordinates if self.axes is None else coordinates @ get_device_constant(differences, self.axes)

    def compute_coefficients(self, vectors: FloatArray) -> FloatArray:
        """Return the column coefficients that give inner products with the whitened `vectors`."""
        vectors = vectors if self.axes is None else vectors @ self.axes.T
        if self.separators is None:
            return self.whitener.compute_coefficients(vectors)
        gaussian_part, separator_part = np.split(vectors, [-len(self.separators.standard_deviations)], axis=1)
        return self.whitener.compute_coefficients(gaussian_part) + self.separators.compute_coefficients(separator_part)

    def whiten_mean_differences(self, class_index: int) -> FloatArray:
        """Return the whitened differences between the class means and the mean of class `class_index`."""
        whitened = self.whitener.whiten(self.means - self.means[class_index])
        if self.separators is not None:
            whitened = np.hstack([whitened, self.separators.centroids - self.separators.centroids[class_index]])
        return whitened if self.axes is None else whitened @ self.axes

    @cached_property
    def center(self) -> FloatArray:
        return np.asarray(self.means[0] + self._class_proportions @ (self.means - self.means[0]))

    @cached_property
    def centroids(self) -> FloatArray:
        """The class means minus `center`, whitened."""
        differences = self.whiten_mean_differences(int(self.class_weights.argmax()))
        return np.asarray(differences - self._class_proportions @ differences)

    @cached_property
    def coefficients(self) -> tuple[FloatArray, FloatArray]:
        """(k, p) coefficients and (k,) intercepts, for rows minus `center`."""
        coef, intercept = self._compute_affine_terms(self.centroids)
        # Correct for the rounding error of `center`, which far from zero is large enough to break a tie.
        return coef, intercept - coef @ (self._class_proportions @ (self.means - self.center))

    def compute_relative_coefficients(self, class_index: int) -> tuple[FloatArray, FloatArray]:
        """Return `coefficients` for the log odds against class `class_index`, for rows minus its mean."""
        cache = self._relative_coefficient_cache
        terms = cache.get(class_index) or self._compute_affine_terms(self.whiten_mean_differences(class_index))
        return cache.setdefault(class_index, terms) if len(cache) * self.means.size < MAX_CACHED_VALUES else terms

    @cached_property
    def has_distant_class(self) -> bool:
        return bool(-self.coefficients[1].min() > MAX_TERM_MAGNITUDE)

    @cached_property
    def supports_sparse(self) -> bool:
        if self._terms is not None:
            return self._terms[0].supports_sparse
        return self._score_map.supports_sparse and not self.has_distant_class

    @cached_property
    def supports_device(self) -> bool:
        return isinstance(self.whitener, DenseWhitener) and self.separators is None and not self.has_distant_class

    @cached_property
    def rows_per_block(self) -> int:
        return self._score_map.rows_per_block if self._terms is None else self._terms[0].rows_per_block

    @cached_property
    def work_per_row(self) -> int:
        return self._score_map.work_per_row if self._terms is None else self._terms[0].work_per_row

    def compute_scores(self, block: Any, bias: FloatArray, out: FloatArray | None = None) -> Any:
        """Return (k, m) scores with `bias` added."""
        if self._terms is not None:
            gaussian_rule, separator_term = self._terms
            scores = gaussian_rule.compute_scores(block, bias, out)
            scores += separator_term.compute_scores(block, bias > -np.inf)
            return scores
        scores = self._score_map(block, out, bias)
        if self.has_distant_class:
            self._rescore_against_best_class(block, bias, scores)
        return scores

    def compute_log_odds(self, block: Any, bias: FloatArray) -> Any:
        """Return the second score minus the first, at half the cost of both, or None if there is no fast path."""
        if self._terms is not None:
            log_odds = self._terms[0].compute_log_odds(block, bias)
            return None if log_odds is None else log_odds + self._terms[1].compute_log_odds(block)
        if self._contrast is None:
            return None
        log_odds = block @ get_device_constant(block, self._contrast[0])
        log_odds += float(self._contrast[1] + bias[1] - bias[0])
        return log_odds

    def compute_textbook_scores(self, block: Any) -> Any:
        """Return (k, m) values of x'inverse(C)m - m'inverse(C)m / 2."""
        return self._uncentered_score_map(block)

    def compute_distances(self, block: Any) -> Any:
        """Return (k, m) squared Mahalanobis distances."""
        if self._terms is not None:
            return self._terms[0].compute_distances(block) + self._terms[1].compute_distances(block)
        if self.has_distant_class:
            return np.array([compute_squared_norms(self.whiten(block - mean)) for mean in self.means])
        whitened, xp = self.whiten(block - get_device_constant(block, self.center)), get_namespace(block)
        distances = self._distance_map(whitened)
        distances += xp.vecdot(whitened, whitened)
        return xp.clip(distances, min=0.0)

    @cached_property
    def _terms(self) -> tuple[LinearRule, SeparatorTerm] | None:
        """The rule without its separators, and their term, if the sum of the two scores is accurate."""
        if self.separators is None or self.axes is not None:
            return None
        gaussian_rule = LinearRule(self.means, self.class_weights, self.whitener)
        return None if gaussian_rule.has_distant_class else (gaussian_rule, SeparatorTerm(self.separators, self.means))

    @cached_property
    def _class_proportions(self) -> FloatArray:
        return np.asarray(self.class_weights / self.class_weights.sum())

    @cached_property
    def _uncentered_score_map(self) -> AffineMap:
        return AffineMap(*self._compute_affine_terms(self.whiten(self.means)))

    @cached_property
    def _score_map(self) -> AffineMap:
        return AffineMap.from_center(self.center, *self.coefficients)

    @cached_property
    def _distance_map(self) -> AffineMap:
        """From a whitened row to its squared distances minus its squared norm."""
        return AffineMap(-2 * self.centroids, compute_squared_norms(self.centroids))

    @cached_property
    def _contrast(self) -> tuple[FloatArray, float] | None:
        if len(self.means) > 2 or self._score_map.center is not None:
            return None
        coef, intercept = self._score_map.coef, self._score_map.intercept
        return coef[1] - coef[0], float(intercept[1] - intercept[0])

    def _compute_affine_terms(self, centroids: FloatArray) -> tuple[FloatArray, FloatArray]:
        return self.compute_coefficients(centroids), compute_squared_norms(centroids) / -2

    def _rescore_against_best_class(self, block: FloatArray, bias: FloatArray, scores: FloatArray) -> None:
        """Recompute `scores` relative to a row's best class, so that a distant class causes no cancellation."""
        reference_classes = np.full(len(block), -1)
        for _ in range(3):  # Rounding error can also affect the initial choice of the best class.
            best_classes = scores.argmax(axis=0)
            for index in np.unique(best_classes[best_classes != reference_classes]).tolist():
                rows = np.flatnonzero((best_classes == index) & (reference_classes != index))
                coef, intercept = self.compute_relative_coefficients(index)
                scores[:, rows] = coef @ (block[rows] - self.means[index]).T + (intercept + bias)[:, None]
            reference_classes = best_classes
