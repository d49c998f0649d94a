"""A mixture on rows with missing values: its exact marginal, and draws from its conditional distribution."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from discrim.core.linalg.scatter import FactoredScatter
from discrim.core.linalg.whitening import DenseWhitener
from discrim.core.missing.marginal import MarginalGaussians
from discrim.core.missing.rules import MarginalScorer
from discrim.core.missing.typicality import compute_marginal_typicality
from discrim.core.mixture.parameters import MixtureParameters
from discrim.core.rules.typicality import Typicality
from discrim.core.runtime.arrays import BoolArray, FloatArray


@dataclass(frozen=True, eq=False)
class MixtureScorer:
    """An `IncompleteRowScorer`."""

    parameters: MixtureParameters
    component_scorer: MarginalScorer

    @classmethod
    def from_parameters(cls, parameters: MixtureParameters) -> Self:
        whiteners = parameters.whiteners or (parameters.shared_whitener,)
        covariances, columns = [], whiteners[0].columns
        if (dependent := parameters.dependent_columns) and not np.isin(dependent.columns, columns).any():
            dependent.fill_residuals(factor := whiteners[0].unwhiten(np.eye(len(columns))))
            covariances.append(FactoredScatter.from_rows(factor))
        gaussians = MarginalGaussians.from_components(
            parameters.means, parameters.counts, whiteners, parameters.separators, covariances
        )
        return cls(parameters, MarginalScorer(parameters.rule.component_rule, gaussians))

    def compute_log_likelihoods(self, block: FloatArray, is_allowed: BoolArray) -> FloatArray:
        scores = self.component_scorer.compute_log_likelihoods(block, is_allowed[self.parameters.component_classes])
        return self.parameters.rule.sum_subclasses(scores)

    def compute_distances(self, block: FloatArray) -> FloatArray:
        return self.parameters.rule.take_class_minima(self.component_scorer.compute_distances(block))

    def compute_textbook_scores(self, block: FloatArray) -> FloatArray:
        return self.parameters.rule.sum_subclasses(self.component_scorer.compute_textbook_scores(block))

    def fill_rows(self, block: FloatArray) -> FloatArray:
        return self.component_scorer.fill_rows(block)

    def compute_typicality(self, typicality: Typicality, block: FloatArray) -> FloatArray:
        """Return the (m, k) typicalities at the nearest subclass of each class."""
        codes, gaussians = self.parameters.component_classes, self.component_scorer.gaussians
        by_subclass = Typicality(
            tuple(typicality.distributions[code] for code in codes), typicality.distance_scales[codes]
        )
        return -self.parameters.rule.take_class_minima(-compute_marginal_typicality(by_subclass, gaussians, block).T).T

    def draw_missing_values(self, block: FloatArray, code: int, noise: FloatArray, levels: FloatArray) -> FloatArray:
        """Return rows of class `code` with draws for NaN, given (m, p) Gaussian `noise` and (m,) uniform `levels`."""
        parameters, span, filled = self.parameters, self.parameters.rule.class_spans[code], np.empty(block.shape)
        marginal_scores = self._select_subclasses(span).compute_scores(block)
        scores = marginal_scores.compute_log_likelihoods(np.ones(span.stop - span.start, dtype=bool))
        scores += parameters.rule.log_mixing_weights[span, None]
        cumulative_odds = np.exp(scores - scores.max(axis=0)).cumsum(axis=0)
        subclasses = span.start + np.count_nonzero(cumulative_odds < levels * cumulative_odds[-1], axis=0)
        for index in np.unique(subclasses).tolist():
            rows, mean = subclasses == index, parameters.means[index]
            whitener = parameters.whiteners[index] if parameters.whiteners else parameters.shared_whitener
            # An unconditional draw, minus its own conditional mean, has the conditional covariance.
            draws = whitener.unwhiten(
                noise[rows][:, whitener.columns if isinstance(whitener, DenseWhitener) else slice(None)]
            )
            if dependent := parameters.dependent_columns:
                dependent.fill_residuals(draws)
            drawn = self._select_subclasses(slice(index, index + 1)).fill_rows(block[rows] - draws) + draws
            filled[rows] = np.where(np.isnan(block[rows]), drawn, block[rows])
            if dependent:  # The conditional means satisfy the relations only approximately.
                dependent.fill_residuals(residuals := filled[rows] - mean)
                filled[np.ix_(rows, dependent.columns)] = (mean + residuals)[:, dependent.columns]
        return filled

    def _select_subclasses(self, span: slice) -> MarginalGaussians:
        gaussians = self.component_scorer.gaussians
        conditioners = gaussians.conditioners[span if self.parameters.whiteners else slice(None)]
        weights = self.parameters.mixing_weights[span]
        return replace(
            gaussians, means=gaussians.means[span], weights=weights, conditioners=conditioners, separators=None
        )
