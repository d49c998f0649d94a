"""The standard SPSS and SAS discriminant tables, as data frames."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import chdtrc

from discrim.analysis.classical_statistics import (
    JSON_KEYS,
    NO_CLASS_SCATTERS_NOTE,
    ClassicalStatistics,
    UndefinedStatisticError,
    collect_json_values,
)
from discrim.analysis.table import Table
from discrim.core.covariance.estimability import is_estimable
from discrim.core.data.class_weights import is_fractional
from discrim.core.data.labeled_data import LabeledData
from discrim.core.moments.class_moments import ClassMoments
from discrim.core.rules.decision import Decision
from discrim.core.rules.scoring import compute_log_probabilities, map_rows, predict_classes
from discrim.core.runtime.arrays import FloatArray, IndexArray, compute_column_norms, compute_squared_norms
from discrim.core.runtime.findings import format_labels
from discrim.core.runtime.threads import split_slice
from discrim.stats.classification import ClassificationResults, predict_each_row_held_out
from discrim.stats.normality import MardiaTests, compute_mardia_tests
from discrim.stats.outliers import compute_case_tests
from discrim.stats.univariate import compute_between_factor

MAX_CORRELATION_COLUMNS = 200
MAX_BLOCK_SCORES = 2**22
NOT_ESTIMABLE_NOTE = "There are too few rows or classes to estimate the spread within classes."
TEST_TABLES = {"univariate", "box_m", "wilks", "manova", "pairwise", "normality"}
ROW_JSON_KEYS = ("classification", "leave_one_out", "normality")  # These need the rows as well as the moments.
TABLE_NOTES = {
    "group_statistics": "Each column's mean and standard deviation, over all rows and in each class.",
    "univariate": "A small Wilks' lambda and a large F mark a column whose mean differs between classes. "
    "A column that is weak alone can still help in combination.",
    "within_correlations": "Columns with a correlation near 1 or -1 repeat each other, "
    "which makes their coefficients unstable.",
    "class_spread": "The trace adds up a class's variances and the log determinant measures its volume, "
    "unless its covariance is singular. The linear rule assumes that classes agree in both.",
    "box_m": "A small p says that the classes differ in spread or shape. Almost any large sample "
    "gives one, so judge by whether the quadratic rule makes fewer errors.",
    "normality": "A small p says that a class is not Gaussian. Large samples nearly always give one, and classes "
    "with few rows for each column give unreliable ones. The error rates do not assume normality.",
    "eigenvalues": "An eigenvalue is an axis's scatter between classes over its scatter within them. "
    "Its share is the part of all the separation that the axis carries.",
    "wilks": "Each row tests its axis together with all later ones. "
    "From the first large p onward, the axes may be noise.",
    "manova": "A small p says that the class means differ. Pillai's trace suffers least from unequal "
    "covariances, and Roy's p is a lower bound.",
    "raw_coefficients": "Multiply each measurement by its coefficient and add the constant "
    "to get a row's score on an axis.",
    "standardized_coefficients": "The change in the score for one within-class standard deviation of a column, "
    "with the other columns held fixed.",
    "structure": "Each column's correlation with each axis, within classes. "
    "The largest ones say what an axis measures.",
    "centroids": "Each class's mean score on each axis, in within-class standard deviations.",
    "distances": "Squared Mahalanobis distances between the class means. "
    "Two classes under about 4 apart overlap heavily.",
    "pairwise": "A small p says that two classes differ in their means. Holm's p allows for the number of pairs.",
    "classification": "The classical linear rule on the rows it was fitted on, which is optimistic. "
    "Each row is an actual class, with its count and percentage in each predicted class.",
    "leave_one_out": "Each case is classified by the classical linear rule fitted on all the other cases. "
    "Each row is an actual class, with its count and percentage in each predicted class.",
    "classification_summary": "Kappa is 0 at chance and 1 without errors. The proportional chance criterion is "
    "the percent correct of random guesses in the class proportions. No figure is weighted by the priors.",
    "classification_functions": "Work out each class's function for a row: the largest is the most probable class. "
    "The constants include the log priors, but no costs.",
    "casewise": "The linear rule's choice for each row it was fitted on, and that choice's probability. "
    "A small p-value marks a row far from its actual class, and an outlier is one that "
    "stays under 1% after allowing for the number of rows.",
}


@dataclass(frozen=True, eq=False)
class FrameBuilder:
    """Formats `statistics` as data frames. The methods raise `UndefinedStatisticError` for an undefined table."""

    statistics: ClassicalStatistics
    data: LabeledData
    decision: Decision
    row_numbers: IndexArray
    features: pd.Index
    classes: pd.Index
    axes: pd.Index

    def build_group_statistics(self) -> pd.DataFrame:
        moments = self.statistics.moments
        n, dof = moments.counts.sum(), moments.weight_statistics.pooled_dof
        within = moments.pooled_covariance.column_norms
        total = compute_column_norms(np.vstack([within, compute_between_factor(moments)])) * np.sqrt(dof / (n - 1))
        columns = {"mean": self.statistics.rule.center, "sd": total, "pooled_sd": within}
        for label, mean, deviation in zip(self.classes, moments.means, self._compute_class_deviations(), strict=True):
            columns |= {f"mean: {label}": mean, f"sd: {label}": deviation}
        return pd.DataFrame(columns, self.features)

    def build_univariate_tests(self) -> pd.DataFrame:
        return pd.DataFrame(asdict(self.statistics.univariate), self.features)

    def build_within_correlations(self) -> pd.DataFrame:
        pooled, p = self.statistics.moments.pooled_covariance, len(self.features)
        if p > MAX_CORRELATION_COLUMNS:
            raise UndefinedStatisticError(f"With {p:,} columns the table would be too large to read.")
        is_varying = pooled.column_norms > 0
        values = np.where(np.outer(is_varying, is_varying), pooled.compute_correlation(np.arange(p)), np.nan)
        return pd.DataFrame(values, self.features, self.features.rename(None))

    def build_class_dispersion(self) -> pd.DataFrame:
        if not self.statistics.moments.by_class:
            raise UndefinedStatisticError(NO_CLASS_SCATTERS_NOTE)
        counts, log_dets = self.statistics.moments.counts, self.statistics.covariances.log_dets
        traces = compute_squared_norms(self._compute_class_deviations())
        return pd.DataFrame({"count": counts, "trace": traces, "log_determinant": log_dets}, self.classes)

    def build_box_test(self) -> pd.DataFrame:
        return pd.DataFrame([asdict(self.statistics.compute_box_test())], pd.Index(["Box's M"], name="test"))

    def build_normality_tests(self) -> pd.DataFrame:
        return pd.DataFrame(asdict(self._mardia_tests), self.classes)

    def describe_omitted_normality_tests(self) -> str:
        tests, note = self._mardia_tests, ""
        if (is_untested := np.isnan(tests.kurtosis)).any():
            note += (
                f" There is no test for {format_labels(self.classes[is_untested])}, "
                "because of too few rows for the columns or a singular covariance."
            )
        if (is_too_large := np.isnan(tests.skewness) & ~is_untested).any():
            note += f" The skewness of {format_labels(self.classes[is_too_large])} would take too long to compute."
        return note

    def build_eigenvalues(self) -> pd.DataFrame:
        values = self.statistics.get_classical_axes().eigenvalues
        columns = {
            "eigenvalue": values,
            "share": values / values.sum(),
            "cumulative_share": values.cumsum() / values.sum(),
            "canonical_correlation": self.statistics.compute_canonical_correlations(),
        }
        return pd.DataFrame(columns, self.axes.rename("axis"))

    def build_sequential_tests(self) -> pd.DataFrame:
        return pd.DataFrame(map(asdict, self.statistics.compute_sequential_tests()), self.axes.rename("from_axis"))

    def build_manova(self) -> pd.DataFrame:
        tests = self.statistics.compute_manova()
        return pd.DataFrame(map(asdict, tests.values()), pd.Index(list(tests), name="statistic"))

    def build_raw_coefficients(self) -> pd.DataFrame:
        axes = self.statistics.get_classical_axes()
        return self._append_intercepts(axes.scalings, -axes.center @ axes.scalings, self.axes)

    def build_standardized_coefficients(self) -> pd.DataFrame:
        return pd.DataFrame(self.statistics.compute_loadings().std_coef, self.features, self.axes)

    def build_structure_matrix(self) -> pd.DataFrame:
        return pd.DataFrame(self.statistics.compute_loadings().structure_within, self.features, self.axes)

    def build_centroids(self) -> pd.DataFrame:
        return pd.DataFrame(self.statistics.compute_centroids(), self.classes, self.axes)

    def build_distances(self) -> pd.DataFrame:
        return pd.DataFrame(self.statistics.compute_distances(), self.classes, self.classes.rename(None))

    def build_pairwise_tests(self) -> pd.DataFrame:
        tests, is_present = self.statistics.compute_pairwise_tests(), self.statistics.moments.counts > 0
        pairs = np.nonzero(np.triu(np.outer(is_present, is_present), 1))
        names = [f"{first} vs. {second}" for first, second in zip(*map(self.classes.take, pairs), strict=True)]
        columns = {name: value[pairs] if np.ndim(value) else value for name, value in asdict(tests).items()}
        return pd.DataFrame(columns, pd.Index(names, name="pair"), ["f", "df1", "df2", "p", "p_holm"])

    def build_original_classification(self) -> pd.DataFrame:
        return self._format_classification(self._original_results)

    def build_held_out_classification(self) -> pd.DataFrame:
        return self._format_classification(self._get_held_out_results())

    def build_classification_summary(self) -> pd.DataFrame:
        results = {"original": self._original_results, "leave-one-out": self._held_out_results}
        rows = {
            method: [result.percent_correct, result.kappa, result.proportional_chance]
            for method, result in results.items()
            if result is not None
        }
        columns = ["percent_correct", "kappa", "proportional_chance"]
        return pd.DataFrame(list(rows.values()), pd.Index(list(rows), name="method"), columns)

    def build_classification_functions(self) -> pd.DataFrame:
        rule = self.statistics.get_classical_rule()
        means = self.statistics.mask_empty_classes(rule.whiten(rule.means))
        intercepts = self.decision.log_priors - compute_squared_norms(means) / 2
        return self._append_intercepts(rule.compute_coefficients(means).T, intercepts, self.classes.rename(None))

    def build_casewise_results(self) -> pd.DataFrame:
        statistics, data, rule = self.statistics, self.data, self.statistics.rule
        predicted, probabilities = np.empty(len(data), np.intp), np.empty(len(data))
        for span in split_slice(slice(0, len(data)), MAX_BLOCK_SCORES // len(self.classes)):
            log_proba = compute_log_probabilities(rule, data.rows.select_rows(span), self.decision.log_priors)
            predicted[span] = self.decision.choose_classes(log_proba.T)
            probabilities[span] = np.exp(log_proba[np.arange(len(log_proba)), predicted[span]])
        scores = map_rows(rule, data.rows, statistics.axes.build_projection(len(self.axes)))
        canonical_distances = compute_squared_norms(scores - statistics.axes.centroids[predicted])
        is_testable = len(self.axes) > 0 and not statistics.parameters.shrinkage and rule.separators is None
        columns = {
            "actual": self.classes.array.take(data.codes),
            "predicted": self.classes.array.take(predicted),
            "probability": probabilities,
            **asdict(compute_case_tests(data, statistics.moments, statistics.covariances, rule.whitener)),
            **dict(zip(self.axes, scores.T, strict=True)),
            "canonical_distance_sq": canonical_distances,
            "canonical_p_value": chdtrc(len(self.axes), canonical_distances) if is_testable else np.nan,
        }
        return pd.DataFrame(columns, pd.Index(self.row_numbers, name="row"))

    def to_json(self) -> dict[str, Any]:
        builders: tuple[Callable[[], Any], ...] = (
            lambda: _summarize_classification(self._original_results),
            lambda: _summarize_classification(self._get_held_out_results()),
            lambda: asdict(self._mardia_tests),
        )
        return self.statistics.to_json() | collect_json_values(dict(zip(ROW_JSON_KEYS, builders, strict=True)))

    @cached_property
    def _mardia_tests(self) -> MardiaTests:
        self.statistics.require_class_covariances()
        tests = compute_mardia_tests(self.data, self.statistics.moments, self.statistics.covariances)
        if np.isnan(tests.kurtosis).all():
            raise UndefinedStatisticError("Every class has too few rows for the columns, or a singular covariance.")
        return tests

    @cached_property
    def _original_results(self) -> ClassificationResults:
        rule, indices = self.statistics.get_classical_rule(), np.arange(len(self.classes))
        return ClassificationResults.from_predictions(
            self.data, predict_classes(rule, self.data.rows, self.decision, indices)
        )

    @cached_property
    def _held_out_results(self) -> ClassificationResults | None:
        statistics = self.statistics
        statistics.get_classical_rule()
        predictions = predict_each_row_held_out(self.data, statistics.moments, statistics.parameters, self.decision)
        return None if predictions is None else ClassificationResults.from_predictions(self.data, predictions)

    def _get_held_out_results(self) -> ClassificationResults:
        if self._held_out_results is None:
            raise UndefinedStatisticError(
                "Leaving out each row would take too long for these data, or leave too few rows to fit the rule."
            )
        return self._held_out_results

    def _format_classification(self, results: ClassificationResults) -> pd.DataFrame:
        values = np.column_stack([results.confusion, results.confusion.sum(axis=1), results.row_percentages])
        counts, percentages = ([f"{measure}: {label}" for label in self.classes] for measure in ("count", "percent"))
        return pd.DataFrame(values, self.classes.rename("actual"), [*counts, "total", *percentages], copy=False)

    def _compute_class_deviations(self) -> FloatArray:
        """Return (k, p) standard deviations, with NaN for a class in which they are undefined."""
        moments, weights = self.statistics.moments, self.statistics.moments.weight_statistics
        if not moments.by_class:
            return np.full(moments.finite_means.shape, np.nan)
        scales = np.where(weights.class_dof > 0, weights.class_covariance_scales, np.nan)
        column_norms = np.array([scatter.column_norms for scatter in moments.class_scatters])
        return np.asarray(column_norms * np.sqrt(scales)[:, None])

    def _append_intercepts(self, slopes: FloatArray, intercepts: FloatArray, columns: pd.Index) -> pd.DataFrame:
        index = self.features.insert(len(self.features), "(constant)")
        return pd.DataFrame(np.vstack([slopes, intercepts]), index, columns)


def _summarize_classification(results: ClassificationResults) -> dict[str, Any]:
    confusion = results.confusion
    return asdict(results) | {"confusion": confusion if is_fractional(confusion).any() else confusion.astype(np.int64)}


# The key, title and builder of every table, in report order.
TABLE_DEFINITIONS: tuple[tuple[str, str, Callable[[FrameBuilder], pd.DataFrame]], ...] = (
    ("group_statistics", "Group statistics", FrameBuilder.build_group_statistics),
    ("univariate", "Tests of each column alone", FrameBuilder.build_univariate_tests),
    ("within_correlations", "Correlations within classes", FrameBuilder.build_within_correlations),
    ("class_spread", "Spread of each class", FrameBuilder.build_class_dispersion),
    ("box_m", "Box's test of equal covariances", FrameBuilder.build_box_test),
    ("normality", "Mardia's tests of normality", FrameBuilder.build_normality_tests),
    ("eigenvalues", "Eigenvalues and canonical correlations", FrameBuilder.build_eigenvalues),
    ("wilks", "Sequential Wilks tests", FrameBuilder.build_sequential_tests),
    ("manova", "Multivariate tests of equal means", FrameBuilder.build_manova),
    ("raw_coefficients", "Raw canonical coefficients", FrameBuilder.build_raw_coefficients),
    ("standardized_coefficients", "Standardized canonical coefficients", FrameBuilder.build_standardized_coefficients),
    ("structure", "Structure matrix", FrameBuilder.build_structure_matrix),
    ("centroids", "Class centroids", FrameBuilder.build_centroids),
    ("distances", "Squared distances between classes", FrameBuilder.build_distances),
    ("pairwise", "Pairwise tests of equal means", FrameBuilder.build_pairwise_tests),
    ("classification_functions", "Classification functions", FrameBuilder.build_classification_functions),
    ("classification", "Classification results, original", FrameBuilder.build_original_classification),
    ("leave_one_out", "Classification results, leave-one-out", FrameBuilder.build_held_out_classification),
    ("classification_summary", "Classification accuracy", FrameBuilder.build_classification_summary),
    ("casewise", "Casewise results", FrameBuilder.build_casewise_results),
)


def compute_classical_statistics(moments: ClassMoments, categorical: IndexArray) -> ClassicalStatistics:
    """Return the statistics, with tests of covariances and outliers that exclude the `categorical` columns."""
    if moments.categorical_columns is not None:  # The tests need the classes' own covariances, not partly pooled ones.
        moments = replace(moments, categorical_columns=None)
    return ClassicalStatistics.from_moments(moments, categorical)


def build_classical_tables(
    data: LabeledData, moments: ClassMoments, decision: Decision, row_numbers: IndexArray, categorical: IndexArray
) -> tuple[dict[str, Table], dict[str, Any]]:
    """Return the tables by key, and their main statistics as JSON values.

    Parameters
    ----------
    data : LabeledData
        Rows with named columns, which `moments` summarizes.
    row_numbers : (n,) array
        The index of the casewise table.
    categorical : array
        Indices of the columns that encode categories. The tests of covariances, normality and outliers omit them.
    """
    if not is_estimable(moments):
        empty = {key: Table(title, None, NOT_ESTIMABLE_NOTE, key in TEST_TABLES) for key, title, _ in TABLE_DEFINITIONS}
        return empty, dict.fromkeys(JSON_KEYS + ROW_JSON_KEYS)
    statistics = compute_classical_statistics(moments, categorical)
    features = pd.Index(data.rows.names, name="feature")
    classes = pd.Index(moments.classes.tolist(), name="class", tupleize_cols=False)
    axes = pd.Index([f"LD{axis + 1}" for axis in range(len(statistics.axes.eigenvalues))])
    builder = FrameBuilder(statistics, data, decision, row_numbers, features, classes, axes)
    tables = {}
    for key, title, build_frame in TABLE_DEFINITIONS:
        try:
            note = TABLE_NOTES[key] + (builder.describe_omitted_normality_tests() if key == "normality" else "")
            tables[key] = Table(title, build_frame(builder), note, key in TEST_TABLES)
        except UndefinedStatisticError as error:
            tables[key] = Table(title, None, str(error), key in TEST_TABLES)
    return tables, builder.to_json()
