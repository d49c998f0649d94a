"""The mixture rule: a Gaussian rule on subclasses, whose likelihoods are summed within each class."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any, ClassVar

import numpy as np

from discrim.core.data.class_aggregation import split_rows_by_class
from discrim.core.data.feature_matrix import FeatureMatrix
from discrim.core.rules.construction import GaussianRule
from discrim.core.rules.scoring import Rule, compute_probabilities
from discrim.core.runtime.arrays import FloatArray, IndexArray

MIN_SCORE = float(np.finfo(np.float64).min)


@dataclass(frozen=True, eq=False)
class MixtureRule:
    """Scores a row by its log likelihood under every class, up to a shared constant."""

    component_rule: GaussianRule  # Its classes are the subclasses.
    component_classes: IndexArray  # (subclasses,) sorted class codes. Every class has at least one subclass.
    log_mixing_weights: FloatArray  # (subclasses,) The weights sum to 1 within each class.

    supports_device: ClassVar[bool] = False

    @property
    def degree(self) -> int:
        return self.component_rule.degree

    @property
    def center(self) -> FloatArray:
        return self.component_rule.center

    @property
    def supports_sparse(self) -> bool:
        return self.component_rule.supports_sparse

    @property
    def rows_per_block(self) -> int:
        return self.component_rule.rows_per_block

    @property
    def work_per_row(self) -> int:
        return self.component_rule.work_per_row + 20 * len(self.component_classes)

    @cached_property
    def class_spans(self) -> list[slice]:
        """The subclass indices of each class."""
        return find_class_spans(self.component_classes)

    def compute_scores(self, block: Any, bias: FloatArray) -> FloatArray:
        """Return (k, m) scores with `bias` added."""
        scores = self.component_rule.compute_scores(block, bias[self.component_classes] + self.log_mixing_weights)
        return sum_class_likelihoods(scores, self.class_spans)

    def compute_log_odds(self, block: FloatArray, bias: FloatArray) -> None:
        """Return None: there is no fast path for two classes."""

    def compute_textbook_scores(self, block: FloatArray) -> FloatArray:
        return self.sum_subclasses(self.component_rule.compute_textbook_scores(block))

    def sum_subclasses(self, log_likelihoods: FloatArray) -> FloatArray:
        """Reduce (subclasses, m) `log_likelihoods` to (k, m), under the mixing weights."""
        return sum_class_likelihoods(log_likelihoods + self.log_mixing_weights[:, None], self.class_spans)

    def compute_distances(self, block: FloatArray) -> FloatArray:
        """Return the (k, m) squared Mahalanobis distances from the nearest subclass of each class."""
        return self.take_class_minima(self.component_rule.compute_distances(block))

    def take_class_minima(self, values: FloatArray) -> FloatArray:
        """Reduce (subclasses, m) `values` to (k, m)."""
        return np.array([values[span].min(axis=0) for span in self.class_spans])

    def find_subclasses(self, component_rule: Rule, rows: FeatureMatrix, codes: IndexArray) -> IndexArray:
        """Return the index of each row's most probable subclass within the class in `codes`.

        `component_rule` is that of this rule, or its extension to missing values.
        """
        indices = np.zeros(len(rows), dtype=np.intp)
        for span, class_rows in zip(self.class_spans, split_rows_by_class(codes, len(self.class_spans)), strict=True):
            if len(class_rows) and span.stop - span.start > 1:
                bias = np.full(len(self.component_classes), -np.inf)
                bias[span] = self.log_mixing_weights[span]
                probabilities = compute_probabilities(component_rule, rows.select_rows(class_rows), bias)
                indices[class_rows] = probabilities[:, span].argmax(axis=1)
        return indices


def find_class_spans(component_classes: IndexArray) -> list[slice]:
    boundaries = component_classes.searchsorted(np.arange(component_classes[-1] + 2))
    return [slice(start, stop) for start, stop in pairwise(boundaries.tolist())]


def sum_class_likelihoods(scores: FloatArray, class_spans: list[slice]) -> FloatArray:
    """Return the (k, m) logsumexp of (subclasses, m) `scores` over each of `class_spans`."""
    class_scores = scores[[span.start for span in class_spans]]
    for class_score, span in zip(class_scores, class_spans, strict=True):
        if span.stop - span.start > 1:
            shift = np.maximum(scores[span].max(axis=0), MIN_SCORE)  # A prior of 0 makes every score -inf.
            with np.errstate(divide="ignore"):
                class_score[:] = np.log(np.exp(scores[span] - shift).sum(axis=0)) + shift
    return class_scores
