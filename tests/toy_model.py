"""A nearest-centroid model with its own rule, defined outside the package."""

from dataclasses import dataclass

import numpy as np

from discrim import ClassMoments
from discrim.models.base import Discriminant
from discrim.models.chunks import ChunkSummary
from discrim.models.fitted_model import ModelFit
from discrim.models.registry import ModelSpec, RecordSchema


@dataclass(frozen=True)
class CentroidRule:
    means: np.ndarray
    degree, rows_per_block, work_per_row, supports_sparse, supports_device = 2, 1024, 1, False, False

    @property
    def center(self):
        return self.means.mean(axis=0)

    def compute_distances(self, block):
        return ((block - self.means[:, None]) ** 2).sum(axis=2)

    def compute_scores(self, block, bias):
        return bias[:, None] - self.compute_distances(block) / 2

    def compute_log_odds(self, block, bias):
        return None


@dataclass(frozen=True)
class CentroidFit(ModelFit):
    rule: CentroidRule
    classes: np.ndarray
    class_weights: np.ndarray
    deviations: np.ndarray
    n_features: int
    feature_names: np.ndarray | None
    shrinkage, findings, tuning = 0.0, (), None

    @classmethod
    def from_moments(cls, moments):
        deviations = np.sqrt(np.diag(moments.within + moments.between) / moments.counts.sum())
        rule = CentroidRule(moments.means)
        return cls(rule, moments.classes, moments.counts, deviations, moments.n_features, moments.feature_names)

    def remove_training_rows(self):
        return self, bool(1 in self.class_weights)

    def get_column_statistics(self):
        return self.rule.means, self.deviations, self.class_weights


class CentroidDiscriminant(Discriminant):
    def __init__(self, priors=None, costs=None):
        self.priors = priors
        self.costs = costs

    def _fit_model(self, data, groups):
        return CentroidFit.from_moments(ClassMoments.from_labeled_data(data, False))

    def _fit_chunks(self, chunks, with_reservoir):
        summary = ChunkSummary.from_chunks(chunks, False, True)
        return CentroidFit.from_moments(summary.moments), summary.reservoir.data


CENTROID_SPEC = ModelSpec("centroid", "toy_model:CentroidDiscriminant")
RECORD_SCHEMAS = (
    RecordSchema("centroid_rule", CentroidRule, "means"),
    RecordSchema("centroid_fit", CentroidFit, "rule classes class_weights deviations n_features feature_names"),
)
