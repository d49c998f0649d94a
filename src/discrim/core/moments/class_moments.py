"""Per-class counts, means and scatters, in a record that can be added and subtracted."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Any

import numpy as np

from discrim.core.data.class_weights import ClassWeightStatistics
from discrim.core.data.feature_matrix import select_column_metadata
from discrim.core.data.labeled_data import LabeledData, as_labeled_data
from discrim.core.data.labels import find_class_indices, merge_classes
from discrim.core.linalg.scatter import FactoredScatter, GramScatter, Scatter, add_scatters, subtract_scatter
from discrim.core.moments.accumulation import compute_means_and_scatters, compute_rounding_norms
from discrim.core.runtime.arrays import Array, FloatArray, IndexArray, invert_or_zero, make_read_only
from discrim.core.runtime.errors import InputError, UnavailableError
from discrim.core.runtime.findings import format_labels
from discrim.core.runtime.threads import parallel_map


@dataclass(frozen=True, eq=False, repr=False)
class ClassMoments:
    """Sufficient statistics of labeled rows for the Gaussian rules.

    Create one with `from_data`. ``a + b`` describes both sets of rows together, and
    ``a - b`` describes `a` without the rows of `b`. The record is immutable.

    Attributes
    ----------
    classes : (k,) array
        The sorted labels. Every per-class axis is in this order.
    """

    classes: Array
    weight_statistics: ClassWeightStatistics
    reference_points: FloatArray
    mean_offsets: FloatArray
    scatter_parts: tuple[Scatter, ...]  # One per class if `by_class`, and otherwise only the pooled scatter.
    by_class: bool
    distinct_row_count: int  # An upper bound, which is exact whenever it affects a result.
    rounding_error: FloatArray | float
    feature_names: Array | None
    distinct_row_uncertainty: int = 0  # Distinct rows that a merge may have counted twice or a subtraction removed.
    categorical_columns: IndexArray | None = None  # Indices of the columns that encode categories.

    @classmethod
    def from_data(cls, X: Any, y: Any, sample_weight: Any = None, *, scatters: bool = True) -> ClassMoments:
        """Summarize labeled rows.

        Parameters
        ----------
        X : (n, p) array, table or sparse matrix
        y : (n,) labels
        sample_weight : (n,) array, optional
            Integer weights are frequencies. Other weights are relative.
        scatters : bool
            Whether to store the per-class scatters. The linear rule does not need them.
        """
        return cls.from_labeled_data(as_labeled_data(X, y, sample_weight), by_class=scatters)

    @classmethod
    def from_labeled_data(cls, data: LabeledData, by_class: bool) -> ClassMoments:
        k, p, stats = len(data.classes), data.rows.shape[1], data.compute_weight_statistics()
        result = compute_means_and_scatters(data, stats, by_class)
        scatters, distinct_count = tuple(result.scatters.values()), int(stats.row_counts.sum())
        may_be_full_rank = distinct_count - np.count_nonzero(stats.row_counts) >= p
        if may_be_full_rank and not any(isinstance(scatter, GramScatter) for scatter in scatters):
            distinct_count = data.copy_labels_to_host().count_distinct_rows(p + k) or distinct_count
        return cls(
            make_read_only(data.classes),
            stats,
            result.reference_points,
            result.mean_offsets,
            scatters,
            by_class,
            distinct_count,
            data.rows.rounding_error,
            data.rows.names,
            categorical_columns=data.rows.categorical_columns,
        )

    @property
    def counts(self) -> FloatArray:
        """(k,) observations per class. With relative weights, the effective sample sizes."""
        return make_read_only(self.weight_statistics.counts)

    @property
    def means(self) -> FloatArray:
        """(k, p) class means, which are NaN for a class with zero weight."""
        return make_read_only(np.where(self.weight_statistics.total_weights[:, None] > 0, self.finite_means, np.nan))

    @property
    def within(self) -> FloatArray:
        """(p, p) sums of squares and products about the class means."""
        return make_read_only(self.pooled_scatter.scale(self.weight_statistics.observations_per_weight).to_matrix())

    @property
    def between(self) -> FloatArray:
        """(p, p) sums of squares and products of the class means, weighted by counts."""
        weighted_means = self.centered_means * np.sqrt(self.counts)[:, None]
        return make_read_only(FactoredScatter.from_rows(weighted_means).to_matrix())

    @property
    def scatters(self) -> FloatArray:
        """(k, p, p) per-class sums of squares and products about the class mean."""
        factor = self.weight_statistics.observations_per_weight
        return make_read_only(np.array([scatter.scale(factor).to_matrix() for scatter in self.class_scatters]))

    @property
    def is_wide(self) -> bool:
        """Whether there are too few distinct rows for a covariance of full rank."""
        return self.distinct_row_count - len(self.classes) < self.n_features

    @property
    def n_features(self) -> int:
        return int(self.reference_points.shape[1])

    @property
    def class_scatters(self) -> tuple[Scatter, ...]:
        if not self.by_class:
            advice = "Compute per-class scatters with ClassMoments.from_data(X, y, scatters=True)."
            raise UnavailableError(f"These moments hold the pooled scatter alone. {advice}")
        return self.scatter_parts

    @cached_property
    def pooled_scatter(self) -> Scatter:
        return add_scatters(self.scatter_parts)

    @property
    def pooled_covariance(self) -> Scatter:
        """The unbiased pooled within-class covariance."""
        return self.pooled_scatter.scale(self.weight_statistics.pooled_covariance_scale)

    @cached_property
    def finite_means(self) -> FloatArray:
        """The class means, with the grand mean for a class with zero weight."""
        means, weights = self.reference_points + self.mean_offsets, self.weight_statistics.total_weights
        if np.count_nonzero(weights) < len(weights) and weights.any():
            means[weights == 0] = weights / weights.sum() @ means
        return means

    @property
    def centered_means(self) -> FloatArray:
        """The class means minus the grand mean."""
        references, offsets, weights = self.reference_points, self.mean_offsets, self.weight_statistics.total_weights
        largest_class = weights.argmax()
        differences = (references - references[largest_class]) + (offsets - offsets[largest_class])
        return np.asarray((differences - weights / weights.sum() @ differences) * (weights > 0)[:, None])

    def compute_rounding_norms(self, by_class: bool) -> FloatArray:
        """Return the column norms that rounding error alone would produce: (k, p) if `by_class`, else (1, p)."""
        weights = self.weight_statistics.total_weights
        return compute_rounding_norms(self.finite_means, weights, self.rounding_error, by_class)

    def __add__(self, other: ClassMoments) -> ClassMoments:
        return merge_moments([self, other]) if isinstance(other, ClassMoments) else NotImplemented

    def __radd__(self, other: int) -> ClassMoments:
        return self if other == 0 else NotImplemented  # Supports the built-in sum().

    def __sub__(self, other: ClassMoments) -> ClassMoments:
        if not isinstance(other, ClassMoments):
            return NotImplemented
        _validate_feature_names([self, other])
        by_class = self.by_class and other.by_class
        total, subset = self.with_classes(self.classes, by_class), other.with_classes(self.classes, by_class)
        stats = total.weight_statistics - subset.weight_statistics
        differences = (total.reference_points - subset.reference_points) + (total.mean_offsets - subset.mean_offsets)
        weight_ratios = (subset.weight_statistics.total_weights * invert_or_zero(stats.total_weights))[:, None]
        between_rows = differences * np.sqrt(weight_ratios * total.weight_statistics.total_weights[:, None])
        rounding_norms = total.compute_rounding_norms(by_class)

        def subtract_group(group: int) -> Scatter:
            if by_class and stats.total_weights[group] == 0:
                return FactoredScatter.from_rows(differences[:0])
            between = FactoredScatter.from_rows(between_rows[group : group + 1] if by_class else between_rows)
            removed = add_scatters([subset.scatter_parts[group], between])
            remainder = subtract_scatter(total.scatter_parts[group], removed, rounding_norms[group])
            return remainder.zero_constant_columns(rounding_norms[group])

        has_weight = (stats.total_weights > 0)[:, None]
        max_distinct = min(self.distinct_row_count, int(stats.row_counts.sum()))
        min_distinct = self.distinct_row_count - self.distinct_row_uncertainty - other.distinct_row_count
        return replace(
            total,
            weight_statistics=stats,
            reference_points=total.reference_points * has_weight,
            mean_offsets=(total.mean_offsets + differences * weight_ratios) * has_weight,
            scatter_parts=tuple(map(subtract_group, range(len(total.scatter_parts)))),
            distinct_row_count=max_distinct,
            distinct_row_uncertainty=max_distinct - min(max(min_distinct, 0), max_distinct),
        )

    def select(self, columns: IndexArray) -> ClassMoments:
        """Return the moments of `columns`, which must be in ascending order."""
        names, rounding_error, categorical_columns = select_column_metadata(
            self.feature_names, self.rounding_error, self.categorical_columns, columns
        )
        return replace(
            self,
            reference_points=self.reference_points[:, columns],
            mean_offsets=self.mean_offsets[:, columns],
            scatter_parts=tuple(scatter.select_columns(columns) for scatter in self.scatter_parts),
            rounding_error=rounding_error,
            feature_names=names,
            categorical_columns=categorical_columns,
        )

    def with_classes(self, classes: Array, by_class: bool) -> ClassMoments:
        """Return these moments reindexed by `classes`, a superset of their classes, and pooled unless `by_class`."""
        scatters = self.scatter_parts if by_class else (self.pooled_scatter,)
        if classes is self.classes or classes.tolist() == self.classes.tolist():
            return self if by_class == self.by_class else replace(self, scatter_parts=scatters, by_class=by_class)
        indices = find_class_indices(self.classes, classes, "the moments")
        references, offsets = np.zeros((2, len(classes), self.n_features))
        references[indices], offsets[indices] = self.reference_points, self.mean_offsets
        if by_class:
            scatters_by_code = dict(zip(indices.tolist(), scatters, strict=True))
            empty_scatter = FactoredScatter.from_rows(references[:0])
            scatters = tuple(scatters_by_code.get(code, empty_scatter) for code in range(len(classes)))
        return replace(
            self,
            classes=make_read_only(classes),
            weight_statistics=self.weight_statistics.expand_classes(indices, len(classes)),
            reference_points=references,
            mean_offsets=offsets,
            scatter_parts=scatters,
            by_class=by_class,
        )

    def __repr__(self) -> str:
        labels = format_labels(self.classes)
        return f"ClassMoments(n={self.counts.sum():g}, columns={self.n_features}, classes=[{labels}])"


def merge_moments(parts: Sequence[ClassMoments]) -> ClassMoments:
    """Return the moments of the rows of all `parts` together."""
    if len(parts) == 1:
        return parts[0]
    names, classes = _validate_feature_names(parts), merge_classes([part.classes for part in parts])
    by_class = all(part.by_class for part in parts)
    parts = [part.with_classes(classes, by_class) for part in parts]
    stats = ClassWeightStatistics.merge([part.weight_statistics for part in parts])
    weights = np.array([part.weight_statistics.total_weights for part in parts])  # (len(parts), k)
    part_references = np.array([part.reference_points for part in parts])
    references = part_references[weights.argmax(axis=0), np.arange(len(classes))]
    part_offsets = (part_references - references) + np.array([part.mean_offsets for part in parts])
    offsets = np.einsum("mk,mkp->kp", weights * invert_or_zero(stats.total_weights), part_offsets)
    differences = (part_offsets - offsets) * np.sqrt(weights)[:, :, None]
    is_shifted = (weights > 0) & (np.count_nonzero(weights, axis=0) > 1)
    rounding_error = reduce(np.maximum, (part.rounding_error for part in parts))
    max_distinct = sum(part.distinct_row_count for part in parts)
    uncertainty = max_distinct - max(part.distinct_row_count - part.distinct_row_uncertainty for part in parts)
    merged = ClassMoments(
        classes, stats, references, offsets, (), by_class, max_distinct, rounding_error, names, uncertainty
    )
    rounding_norms = merged.compute_rounding_norms(by_class)

    def merge_group(group: int) -> Scatter:
        between_rows = differences[is_shifted[:, group], group] if by_class else differences[is_shifted]
        terms = [part.scatter_parts[group] for part in parts]
        # Rounding error in the means must not add variance to a column that is constant in every part.
        is_constant = ~np.any([term.column_norms for term in terms], axis=0)
        terms.append(FactoredScatter.from_rows(between_rows).zero_constant_columns(rounding_norms[group] * is_constant))
        nonzero_terms = [term for term in terms if term.column_norms.any()]
        return add_scatters(nonzero_terms or terms[:1]).zero_constant_columns(rounding_norms[group])

    work = len(rounding_norms) * min(merged.n_features, max_distinct) ** 3
    scatters = tuple(parallel_map(merge_group, range(len(rounding_norms)), work))
    return replace(merged, scatter_parts=scatters, categorical_columns=parts[0].categorical_columns)


def _validate_feature_names(parts: Sequence[ClassMoments]) -> Array | None:
    """Return the feature names that `parts` have in common, and raise if their columns differ."""
    if len(column_counts := {part.n_features for part in parts}) > 1:
        raise InputError(f"Cannot combine moments of {min(column_counts)} and {max(column_counts)} columns.")
    name_arrays = [part.feature_names for part in parts if part.feature_names is not None]
    for names in name_arrays[1:]:
        if (differs := names != name_arrays[0]).any():
            expected, actual = format_labels(name_arrays[0][differs]), format_labels(names[differs])
            raise InputError(f"Cannot combine moments of different columns: {expected} versus {actual}.")
    return name_arrays[0] if name_arrays else None
