"""The classical statistics of one data set, computed once for the tables and the JSON summary."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from discrim.core.covariance.estimation import estimate_parameters
from discrim.core.covariance.parameters import GaussianParameters
from discrim.core.moments.class_moments import ClassMoments
from discrim.core.rules.canonical import CanonicalAxes, compute_canonical_axes
from discrim.core.rules.construction import build_linear_rule
from discrim.core.rules.linear import LinearRule
from discrim.core.runtime.arrays import FloatArray, IndexArray
from discrim.core.runtime.findings import format_labels
from discrim.core.runtime.json_values import convert_to_json_value
from discrim.stats.classification import CLASSICAL_HYPERPARAMETERS
from discrim.stats.covariances import BoxTest, CovarianceWhiteners, compute_box_test
from discrim.stats.loadings import Loadings, compute_loadings
from discrim.stats.manova import FTest, SequentialTest, compute_manova, compute_sequential_tests
from discrim.stats.pairwise import PairwiseTests, compute_pairwise_tests
from discrim.stats.univariate import UnivariateTests, compute_univariate_tests

JSON_KEYS = ("canonical", "manova", "univariate", "box_m", "mahalanobis_sq", "pairwise")
MAX_PAIRWISE_CLASSES = 300
SINGULAR_COVARIANCE_NOTE = "There are too few distinct rows for this many columns, so the covariance is singular."
NO_CLASS_SCATTERS_NOTE = "A covariance for each class would not fit in memory."


class UndefinedStatisticError(Exception):
    """A statistic is undefined for these data. The message becomes the note of the missing table."""


@dataclass(frozen=True, slots=True, eq=False)
class ClassicalStatistics:
    """The methods raise `UndefinedStatisticError` if their statistic is undefined."""

    moments: ClassMoments
    parameters: GaussianParameters
    rule: LinearRule  # Shrunk on wide data.
    axes: CanonicalAxes  # The axes of `rule`.
    univariate: UnivariateTests
    covariances: CovarianceWhiteners

    @classmethod
    def from_moments(cls, moments: ClassMoments, categorical_columns: IndexArray) -> ClassicalStatistics:
        parameters = estimate_parameters(moments, CLASSICAL_HYPERPARAMETERS)
        rule = build_linear_rule(parameters)
        axes = compute_canonical_axes(rule, moments.counts / moments.weight_statistics.pooled_dof)
        covariances = CovarianceWhiteners.from_moments(moments, parameters.covariances[0], categorical_columns)
        return cls(moments, parameters, rule, axes, compute_univariate_tests(moments), covariances)

    def get_classical_rule(self) -> LinearRule:
        if self.parameters.shrinkage > 0:
            raise UndefinedStatisticError(SINGULAR_COVARIANCE_NOTE)
        if self.rule.separators is not None:
            raise UndefinedStatisticError(
                "A column, or a sum of columns, differs between classes and never within one, "
                "so the classes are infinitely far apart."
            )
        if len(self.rule.whitener.columns) == 0:
            raise UndefinedStatisticError("Every column is constant.")
        return self.rule

    def get_classical_axes(self) -> CanonicalAxes:
        self.get_classical_rule()
        if len(self.axes.eigenvalues) == 0:
            raise UndefinedStatisticError("The class means coincide, so there is no canonical axis.")
        return self.axes

    def mask_empty_classes(self, values: FloatArray) -> FloatArray:
        """Return the (k, m) `values` with NaN for every class of zero weight."""
        return np.where(self.moments.counts[:, None] > 0, values, np.nan)

    def compute_canonical_correlations(self) -> FloatArray:
        eigenvalues = self.get_classical_axes().eigenvalues
        return np.sqrt(eigenvalues / (1 + eigenvalues))

    def compute_sequential_tests(self) -> list[SequentialTest]:
        return compute_sequential_tests(self.get_classical_axes().eigenvalues, *self._get_dimensions())

    def compute_manova(self) -> dict[str, FTest]:
        return compute_manova(self.axes.eigenvalues, *self._get_dimensions())

    def compute_loadings(self) -> Loadings:
        return compute_loadings(self.get_classical_axes(), self.moments.pooled_covariance, self.univariate.wilks)

    def compute_centroids(self) -> FloatArray:
        return self.mask_empty_classes(self.get_classical_axes().centroids)

    def compute_distances(self) -> FloatArray:
        upper = np.triu(self.get_classical_rule().compute_distances(self.rule.means), 1)
        return self.mask_empty_classes(self.mask_empty_classes(upper + upper.T).T)

    def compute_pairwise_tests(self) -> PairwiseTests:
        if (k := len(self.moments.classes)) > MAX_PAIRWISE_CLASSES:
            raise UndefinedStatisticError(f"With {k:,} classes there would be {k * (k - 1) // 2:,} tests.")
        rank, _, within_dof = self._get_dimensions()
        return compute_pairwise_tests(self.compute_distances(), self.moments.counts, rank, within_dof)

    def require_class_covariances(self) -> None:
        if len(self.covariances.columns) == 0:
            raise UndefinedStatisticError("No numeric column varies within the classes.")
        if self.covariances.pooled is None:
            raise UndefinedStatisticError(SINGULAR_COVARIANCE_NOTE)
        if not self.moments.by_class:
            raise UndefinedStatisticError(NO_CLASS_SCATTERS_NOTE)

    def compute_box_test(self) -> BoxTest:
        self.require_class_covariances()
        covariances, is_present = self.covariances, self.moments.counts > 0
        assert covariances.pooled is not None
        if (is_singular := is_present & np.isnan(covariances.log_dets)).any():
            raise UndefinedStatisticError(
                f"The covariance of class {format_labels(self.moments.classes[is_singular])} is "
                "singular: it has too few rows, or a column or a sum of columns is constant in it."
            )
        dof, rank = self.moments.weight_statistics.class_dof[is_present], len(covariances.columns)
        return compute_box_test(covariances.log_dets[is_present], covariances.pooled.log_det, dof, rank)

    def to_json(self) -> dict[str, Any]:
        """Return lists and floats, with None for undefined statistics and non-finite values."""
        builders: tuple[Callable[[], Any], ...] = (
            self._summarize_axes,
            lambda: {name: asdict(test) for name, test in self.compute_manova().items()},
            lambda: asdict(self.univariate),
            lambda: asdict(self.compute_box_test()),
            self.compute_distances,
            lambda: asdict(self.compute_pairwise_tests()),
        )
        return collect_json_values(dict(zip(JSON_KEYS, builders, strict=True)))

    def _summarize_axes(self) -> dict[str, Any]:
        tests = self.compute_sequential_tests()
        summary = {"eigenvalues": self.axes.eigenvalues, "correlations": self.compute_canonical_correlations()}
        by_axis = {key: [getattr(test, key) for test in tests] for key in SequentialTest.__slots__}
        return {**summary, **by_axis, **asdict(self.compute_loadings()), "centroids": self.compute_centroids()}

    def _get_dimensions(self) -> tuple[int, int, float]:
        """Return the rank, and the between-class and within-class degrees of freedom."""
        return len(self.get_classical_rule().whitener.columns), self.univariate.df1, self.univariate.df2


def collect_json_values(builders: Mapping[str, Callable[[], Any]]) -> dict[str, Any]:
    """Return each builder's result as a JSON value, or None if its statistic is undefined."""
    summary: dict[str, Any] = dict.fromkeys(builders)
    for key, build_value in builders.items():
        with suppress(UndefinedStatisticError):
            summary[key] = convert_to_json_value(build_value())
    return summary
