"""The exact marginal of a list of Gaussian components on the observed columns of each row."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from scipy.special import softmax

from discrim.core.covariance.parameters import GaussianParameters
from discrim.core.covariance.separators import Separators
from discrim.core.linalg.scatter import Scatter
from discrim.core.linalg.whitening import DenseWhitener, LowRankWhitener, Whitener
from discrim.core.missing.conditioning import (
    ConditionedRows,
    Conditioner,
    DenseConditioner,
    LowRankConditioner,
    MissingMask,
)
from discrim.core.rules.calibration import compute_log_proportions
from discrim.core.runtime.arrays import BoolArray, FloatArray, IndexArray, invert_or_zero
from discrim.core.runtime.threads import split_slice

MAX_BLOCK_VALUES = 2**20
MAX_DENSE_COLUMNS = 128  # Up to this width, a low-rank whitener is expanded, so that its patterns are batched.
RELATION_DEVIATION = 1e-4  # The residual of a dependent column, relative to its standard deviation.
MIN_RELATION_LOADING = 1e-3  # A dependent column is redundant if it loads less on the missing columns.
MIN_SEPARATOR_LOADING = 1e-8  # Relative. A smaller coefficient of a separating combination is rounding error.


class MarginalScores(NamedTuple):
    """Of g components and n rows. The separators' term is apart, because it can be 1e12 times the other."""

    gaussian_distances: FloatArray  # (g, n) squared
    separator_distances: FloatArray  # (g, n) squared
    log_dets: FloatArray  # (g, n)
    ranks: IndexArray  # (n,) the independent observed columns

    @property
    def distances(self) -> FloatArray:
        return np.asarray(self.gaussian_distances + self.separator_distances)

    def compute_log_likelihoods(self, is_allowed: BoolArray) -> FloatArray:
        """Return (g, n) values up to a constant in each row, most precise for the components in `is_allowed`."""
        excess = self.separator_distances - self.separator_distances[is_allowed].min(axis=0)
        return np.asarray((self.gaussian_distances + self.log_dets + excess) / -2)


@dataclass(frozen=True, eq=False)
class MarginalGaussians:
    """Gaussian components that score rows with NaN for missing values."""

    means: FloatArray  # (g, p)
    weights: FloatArray  # (g,) proportional to the probabilities of the components
    conditioners: tuple[Conditioner, ...]  # One that all components share, or one for each.
    columns: IndexArray  # The varying columns that the covariances include.
    separators: Separators | None
    dependent_columns: IndexArray  # (q,) columns that the others determine, and that a complete row does not need
    relations: FloatArray  # (q, p) their standardized regression coefficients
    deviations: FloatArray  # (p,) standard deviations, which only dependent columns need

    @classmethod
    def from_components(
        cls,
        means: FloatArray,
        weights: FloatArray,
        whiteners: Sequence[Whitener],
        separators: Separators | None = None,
        covariances: Sequence[Scatter] = (),
    ) -> Self:
        """Build the marginal from one shared whitener, or from one for each row of `means`.

        With the `covariances` of the whiteners, a column that they omit as dependent stands in for missing ones.
        """
        p, columns = means.shape[1], whiteners[0].columns
        deviations = np.max([matrix.column_norms for matrix in covariances] or [np.zeros(p)], axis=0)
        dependent = np.setdiff1d(np.flatnonzero(deviations), columns)
        relations = np.zeros((len(dependent), p))
        if len(dependent):
            matrix = covariances[0]
            products = matrix.compute_correlation(np.arange(p))[dependent] * matrix.column_norms
            relations = whiteners[0].solve(products * (matrix.column_norms / deviations.clip(1e-300))[dependent, None])
        residuals = -relations.T / RELATION_DEVIATION
        residuals[dependent, np.arange(len(dependent))] = invert_or_zero(deviations[dependent]) / RELATION_DEVIATION
        residual_log_det = 2 * float(np.log(deviations[dependent] * RELATION_DEVIATION).sum())

        def build_conditioner(whitener: Whitener) -> Conditioner:
            if isinstance(whitener, LowRankWhitener) and p > MAX_DENSE_COLUMNS:
                return LowRankConditioner(whitener)
            matrix = whitener.matrix if isinstance(whitener, DenseWhitener) else whitener.whiten(np.eye(p))
            return DenseConditioner.from_whitener(np.hstack([matrix, residuals]), whitener.log_det + residual_log_det)

        conditioners, columns = tuple(map(build_conditioner, whiteners)), np.union1d(columns, dependent)
        return cls(means, weights, conditioners, columns, separators, dependent, relations * deviations, deviations)

    @classmethod
    def from_parameters(cls, parameters: GaussianParameters) -> Self:
        whiteners = [covariance.whitener for covariance in parameters.covariances]
        matrices = [covariance.empirical for covariance in parameters.covariances]
        return cls.from_components(
            parameters.means, parameters.class_weights, whiteners, parameters.separators, matrices
        )

    def compute_scores(self, block: FloatArray) -> MarginalScores:
        parts = (scores for scores, _ in self._condition_blocks(block))
        return MarginalScores(*(np.concatenate(arrays, axis=-1) for arrays in zip(*parts, strict=True)))

    def compute_relative_scores(self, block: FloatArray, point: FloatArray) -> MarginalScores:
        """Return scores that are linear in a row: those of a mean at `point` are subtracted."""
        scores = replace(self, means=np.vstack([self.means, point]), separators=None).compute_scores(block)
        distances = scores.gaussian_distances[:-1] - scores.gaussian_distances[-1]
        return MarginalScores(
            distances, self._compute_separator_distances(block), np.zeros(distances.shape), scores.ranks
        )

    def fill_rows(self, block: FloatArray) -> FloatArray:
        """Return a copy of `block` with conditional means for NaN, averaged over the posterior of the components."""
        filled, is_missing = np.array(block), np.isnan(block)
        if not len(rows := np.flatnonzero(is_missing.any(axis=1))):
            return filled
        parts, center = [], self.means[self.weights.argmax()]
        for scores, residuals in self._condition_blocks(block[rows]):
            log_likelihoods = np.nan_to_num(scores.compute_log_likelihoods(self.weights > 0), nan=-np.inf).clip(-1e300)
            posteriors = softmax(log_likelihoods + compute_log_proportions(self.weights)[:, None], axis=0)
            offsets = np.einsum("gn,gnp->np", posteriors, np.concatenate(residuals))
            parts.append(center + (offsets + posteriors.T @ (self.means - center)))
        filled[is_missing] = np.concatenate(parts)[is_missing[rows]]
        return filled

    def multiply_precision(self, index: int, vectors: FloatArray, is_missing: BoolArray) -> FloatArray:
        """Multiply (n, p) `vectors` by the precision of their observed columns under the conditioner at `index`.

        That equals the full precision times their completion by conditional means. A missing column gets 0.
        """
        conditioner, mask = self.conditioners[index], MissingMask(self._find_unused_values(is_missing.copy()))
        (completed,) = conditioner.condition_rows(np.where(mask.values, 0, vectors)[None], mask).residuals
        return np.where(mask.values, 0, conditioner.solve(completed))

    def find_observed_separators(self, is_missing: BoolArray) -> BoolArray:
        """Return the (n, q) mask of the separators that count in each row, which must have all their columns."""
        assert self.separators is not None
        loadings = np.abs(self.separators.directions) * self.deviations[:, None]
        is_involved = loadings > MIN_SEPARATOR_LOADING * loadings.max(axis=0)
        return ~np.hstack([is_missing[:, self.separators.columns], is_missing @ is_involved])

    def _condition_blocks(self, block: FloatArray) -> Iterator[tuple[MarginalScores, list[FloatArray]]]:
        """Yield the scores of consecutive spans of rows, and their completed residuals for each covariance."""
        block_size = max(MAX_BLOCK_VALUES // (self.means.size + self.relations.size), 1)
        for span in split_slice(slice(0, len(block)), block_size):
            rows, mask = block[span], MissingMask(self._find_unused_values(np.isnan(block[span])))
            results: list[ConditionedRows] = []
            with np.errstate(all="ignore"):  # Overflow is detected in the results.
                residuals = np.where(mask.values, 0.0, rows - self.means[:, None])
                for conditioner, part in zip(
                    self.conditioners, np.split(residuals, len(self.conditioners)), strict=True
                ):
                    results.append(conditioner.condition_rows(part, mask))
                separator_distances = self._compute_separator_distances(rows)
            distances = np.concatenate([result.distances for result in results])
            log_dets = np.broadcast_to([result.log_dets for result in results], distances.shape)
            ranks = np.count_nonzero(~mask.values[:, self.columns], axis=1)
            yield MarginalScores(distances, separator_distances, log_dets, ranks), [part.residuals for part in results]

    def _find_unused_values(self, is_missing: BoolArray) -> BoolArray:
        """Extend `is_missing` by the dependent columns that the earlier observed columns of a row determine."""
        loadings = self.relations[:, None] * is_missing
        for index, column in enumerate(self.dependent_columns):
            norms = np.linalg.norm(loadings[index], axis=1)
            is_missing[:, column] |= norms < MIN_RELATION_LOADING
            direction = loadings[index] * invert_or_zero(norms * ~is_missing[:, column])[:, None]
            loadings[index + 1 :] -= np.vecdot(loadings[index + 1 :], direction)[..., None] * direction
        return is_missing

    def _compute_separator_distances(self, rows: FloatArray) -> FloatArray:
        if (separators := self.separators) is None:
            return np.zeros((len(self.means), len(rows)))
        is_missing, centroids = np.isnan(rows), separators.centroids
        is_used = self.find_observed_separators(is_missing)
        references, coordinates = centroids.argmax(axis=0), np.arange(centroids.shape[1])
        values = separators.project(np.where(is_missing, self.means[0], rows))
        values = (values - separators.project(self.means)[references, coordinates]) / separators.standard_deviations
        offsets = centroids.max(axis=0) - centroids
        return np.array([np.where(is_used, np.square(values + offset), 0).sum(axis=1) for offset in offsets])
