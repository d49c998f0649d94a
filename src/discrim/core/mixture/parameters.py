"""The estimated parameters of the subclasses, and the rules that they give."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from discrim.core.covariance.parameters import GaussianParameters
from discrim.core.covariance.separators import Separators
from discrim.core.linalg.whitening import DenseWhitener, Whitener
from discrim.core.mixture.em import MixtureBatch, invert_cholesky_factors
from discrim.core.mixture.rule import MixtureRule
from discrim.core.rules.canonical import CanonicalAxes, compute_canonical_axes
from discrim.core.rules.linear import LinearRule
from discrim.core.rules.quadratic import QuadraticRule
from discrim.core.runtime.arrays import FloatArray, IndexArray


@dataclass(frozen=True, slots=True, eq=False)
class DependentColumns:
    """The q columns that a whitener omits because, within a class, its other columns determine them."""

    columns: IndexArray
    coefficients: FloatArray  # (q, p), and 0 on the omitted columns

    @classmethod
    def from_parameters(cls, linear: GaussianParameters) -> Self | None:
        covariance, whitener = linear.covariances[0].empirical, linear.covariances[0].whitener
        varying, norms = covariance.varying_columns, covariance.column_norms
        if not (is_dependent := ~np.isin(varying, whitener.columns)).any():
            return None
        products = np.zeros((np.count_nonzero(is_dependent), len(norms)))
        products[:, varying] = covariance.compute_correlation(varying)[is_dependent] * norms[varying]
        return cls(varying[is_dependent], whitener.solve(products) * norms[varying[is_dependent], None])

    def fill_residuals(self, residuals: FloatArray) -> None:
        """Set these columns of (m, p) differences from a class mean, in place."""
        residuals[:, self.columns] = residuals @ self.coefficients.T


@dataclass(frozen=True, eq=False)
class MixtureParameters:
    component_classes: IndexArray  # (c,) sorted class codes
    counts: FloatArray  # (c,) observations. Only a class without weight has an empty subclass.
    means: FloatArray  # (c, p)
    shared_whitener: Whitener  # Of the pooled within-subclass covariance.
    whiteners: tuple[Whitener, ...]  # One for each subclass, or none if the rule uses the shared one.
    separators: Separators | None  # With a centroid for each subclass.
    rank: int | None  # The canonical axes that the rule uses, or None for all.
    dependent_columns: DependentColumns | None = None

    @classmethod
    def from_batch(cls, mixtures: MixtureBatch, linear: GaussianParameters, rank: int | None) -> Self:
        """Convert the last member of `mixtures`, whose coordinates are the columns that the `linear` rule uses."""
        classes, columns = mixtures.component_classes, linear.covariances[0].whitener.columns
        scales = linear.covariances[0].empirical.column_norms
        offsets = np.zeros((len(classes), len(scales)))
        offsets[:, columns] = mixtures.means[-1] * scales[columns]
        if dependent := DependentColumns.from_parameters(linear):
            dependent.fill_residuals(offsets)
        means = linear.means[classes] + offsets
        shared = invert_cholesky_factors(mixtures.shared_covariance[-1])
        factors = [shared] if mixtures.is_pooled else [shared, *mixtures.whiteners[-1]]
        whiteners = [DenseWhitener.from_inverse_factor(np.triu(factor.T), columns, scales) for factor in factors]
        separators = linear.separators and replace(linear.separators, centroids=linear.separators.centroids[classes])
        return cls(classes, mixtures.counts[-1], means, whiteners[0], tuple(whiteners[1:]), separators, rank, dependent)

    @classmethod
    def from_linear(cls, linear: GaussianParameters) -> Self:
        """Return the mixture with one subclass in each class."""
        whitener, classes = linear.covariances[0].whitener, np.arange(len(linear.means))
        dependent = DependentColumns.from_parameters(linear)
        return cls(classes, linear.class_weights, linear.means, whitener, (), linear.separators, None, dependent)

    def sort_subclasses(self) -> Self:
        """Order each class's subclasses by descending count, and drop those that are empty."""
        order = np.lexsort((-self.counts.astype(np.float32), self.component_classes))
        order = order[(self.counts[order] > 0) | (np.diff(self.component_classes, prepend=-1) > 0)]
        return replace(
            self,
            component_classes=self.component_classes[order],
            counts=self.counts[order],
            means=self.means[order],
            whiteners=self.whiteners and tuple(self.whiteners[index] for index in order),
            separators=self.separators and replace(self.separators, centroids=self.separators.centroids[order]),
        )

    def reveals_rows(self, row_counts: IndexArray) -> bool:
        """Return whether any of `row_counts` is too low for a mean, or a covariance of its own, to hide the rows."""
        return bool(row_counts[row_counts > 0].min() <= (2 if self.whiteners else 1))

    @property
    def covariance_form(self) -> str:
        return "subclass" if self.whiteners else "pooled"

    @cached_property
    def mixing_weights(self) -> FloatArray:
        class_counts = np.bincount(self.component_classes, self.counts)[self.component_classes]
        return np.divide(self.counts, class_counts, out=np.ones(len(self.counts)), where=class_counts > 0)

    @cached_property
    def canonical_axes(self) -> CanonicalAxes:
        dof = max(self.counts.sum() - np.count_nonzero(self.counts), 1)
        return compute_canonical_axes(self._linear_rule, self.counts / dof)

    @cached_property
    def full_rank_rule(self) -> MixtureRule:
        rule = QuadraticRule(self.means, self.whiteners, self.separators) if self.whiteners else self._linear_rule
        with np.errstate(divide="ignore"):  # Until `sort_subclasses` drops it, a subclass can be empty.
            return MixtureRule(rule, self.component_classes, np.log(self.mixing_weights))

    @cached_property
    def rule(self) -> MixtureRule:
        if self.rank is None or self.whiteners:
            return self.full_rank_rule
        reduced_rule = replace(self._linear_rule, axes=self.canonical_axes.axes[:, : self.rank])
        return replace(self.full_rank_rule, component_rule=reduced_rule)

    @cached_property
    def _linear_rule(self) -> LinearRule:
        return LinearRule(self.means, self.counts, self.shared_whitener, self.separators)
