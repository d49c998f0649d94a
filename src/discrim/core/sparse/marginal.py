"""Scores of rows with missing values under a rule on selected columns."""

from dataclasses import dataclass

import numpy as np

from discrim.core.covariance.parameters import GaussianParameters
from discrim.core.linalg.scatter import GramScatter
from discrim.core.linalg.whitening import build_shrunk_whitener
from discrim.core.missing.marginal import MarginalGaussians
from discrim.core.missing.rules import ImputingScorer, IncompleteRowScorer, MarginalScorer
from discrim.core.rules.linear import LinearRule
from discrim.core.runtime.arrays import BoolArray, FloatArray, compute_column_norms, invert_or_zero
from discrim.core.sparse.rule import ColumnSubsetRule

JITTER = 1e-10


@dataclass(frozen=True, eq=False)
class ColumnSubsetScorer:
    """Applies `scorer` to the selected columns of rows with NaN."""

    rule: ColumnSubsetRule
    scorer: IncompleteRowScorer
    blank_scores: FloatArray  # (k,) the log likelihoods that calibration turns into the priors

    def compute_log_likelihoods(self, block: FloatArray, is_allowed: BoolArray) -> FloatArray:
        scores = self.scorer.compute_log_likelihoods(selected := self.rule.select_columns(block), is_allowed)
        return np.where(np.isnan(selected).all(axis=1), self.blank_scores[:, None], scores)

    def compute_distances(self, block: FloatArray) -> FloatArray:
        return self._imputing_scorer.compute_distances(block)

    def compute_textbook_scores(self, block: FloatArray) -> FloatArray:
        return self._imputing_scorer.compute_textbook_scores(block)

    def fill_rows(self, block: FloatArray) -> FloatArray:
        return self.rule.expand_columns(self.scorer.fill_rows(self.rule.select_columns(block)))

    @property
    def _imputing_scorer(self) -> ImputingScorer:
        return ImputingScorer(self.rule, self.fill_rows)


def build_projection_scorer(rule: LinearRule, parameters: GaussianParameters) -> MarginalScorer:
    """Return the marginal of the Gaussian classes whose linear rule is the low-rank `rule`.

    The projections follow `rule`. Given them, the columns follow their regression under the total covariance
    of `parameters`, in every class alike.
    """
    (covariance,), offsets = parameters.covariances, parameters.means - rule.center
    between_factor = offsets * np.sqrt(rule.class_weights / rule.class_weights.sum())[:, None]
    scales = np.hypot(covariance.target_deviations, compute_column_norms(between_factor))
    inverse_scales, shrinkage = invert_or_zero(scales), covariance.shrinkage
    deviations, between_factor = covariance.empirical.column_norms * inverse_scales, between_factor * inverse_scales
    within = covariance.empirical.compute_correlation(np.arange(len(scales))) * np.outer(deviations, deviations)
    total = (1 - shrinkage) * within + np.diag(shrinkage * deviations**2) + between_factor.T @ between_factor
    directions = rule.whiten(np.diag(scales))
    loadings = np.linalg.solve(directions.T @ total @ directions, directions.T @ total)
    matrix = total - total @ directions @ loadings + loadings.T @ loadings
    whitener = build_shrunk_whitener(GramScatter.from_matrix((matrix + matrix.T) / 2, scales), JITTER, scales)
    means = rule.center + rule.centroids @ loadings * scales
    return MarginalScorer(rule, MarginalGaussians.from_components(means, rule.class_weights, [whitener]))
