"""Projection of rows to at most two coordinates, and their scatter plot."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from discrim.core.data.conversion import as_feature_matrix
from discrim.core.data.feature_matrix import FeatureMatrix
from discrim.core.data.labeled_data import LabeledData
from discrim.core.moments.class_moments import ClassMoments
from discrim.core.rules.linear import LinearRule
from discrim.core.runtime.arrays import FloatArray, compute_column_norms, invert_or_zero
from discrim.models.access import get_fitted_model
from discrim.models.gaussian_fit import GaussianFit
from discrim.report.labels import escape_label, truncate_label
from discrim.report.plots import style
from discrim.report.plots.annotations import Annotation
from discrim.report.plots.inputs import MAX_POINTS, draw_row_indices

MIN_ROWS_PER_COLUMN = 10  # With fewer, differences between class covariances are mostly sampling error.
POWER_ITERATIONS = 12
MAX_LEGEND_CLASSES = 2 * style.MAX_LEGEND_ROWS
MAX_ANNOTATED_CLASSES, MAX_ANNOTATION_WIDTH = 60, 16


@dataclass(frozen=True, slots=True, eq=False)
class Plane:
    data: LabeledData
    points: FloatArray  # (n, n_dimensions), with 0 to 2 dimensions
    axis_labels: list[str]
    project: Callable[[FeatureMatrix], FloatArray] | None = None  # Maps other rows to these coordinates.

    @property
    def n_dimensions(self) -> int:
        return len(self.axis_labels)

    @property
    def has_class_annotations(self) -> bool:
        """Whether classes are named at their centroids, because colors repeat."""
        return self.n_dimensions == 2 and len(style.COLORS) < len(self.data.classes) <= MAX_ANNOTATED_CLASSES

    def draw_points(self, ax: Axes, total_rows: int) -> list[style.LegendEntry]:
        """Draw a subsample of `total_rows` rows and set the axis limits. One dimension gives a strip plot."""
        indices, classes = draw_row_indices(self.data, MAX_POINTS), self.data.classes
        points, codes, n = self.points[indices], self.data.codes[indices], len(indices)
        sampling_note = f"\n(showing {n:,} of {total_rows:,} rows)" if n < total_rows else ""
        if n < total_rows and np.bincount(codes).min() * total_rows > 1.5 * n * np.bincount(self.data.codes).min():
            sampling_note = f"\n({n:,} of {total_rows:,} rows, small classes favored)"
        ax.set(xlabel=self.axis_labels[0] + sampling_note, xlim=style.compute_limits(points[:, 0]))
        if self.n_dimensions == 1:
            points = np.c_[points, codes + np.random.default_rng(0).uniform(-0.3, 0.3, n)]
            style.set_category_ticks(ax.yaxis, classes.tolist(), max_width=14)
            ax.set_ylim(len(classes) - 0.4, -0.6)
        else:
            ax.set(ylabel=self.axis_labels[1], ylim=style.compute_limits(points[:, 1]))
        marker_size = float(np.clip(19 / n**0.25, 3, 7))
        entries: list[style.LegendEntry] = []
        for code, count in enumerate(np.bincount(codes)):
            if count:  # The z-order puts small classes on top.
                options: dict[str, Any] = style.get_marker_style(code, marker_size) | {
                    "alpha": 0.35 if self.has_class_annotations else 0.8,
                    "zorder": 3 - count / n,
                }
                entries.append((ax.plot(*points[codes == code].T, **options)[0], escape_label(classes[code])))
        return [] if self.has_class_annotations or len(entries) > MAX_LEGEND_CLASSES else entries

    def draw_centroids(self, ax: Axes) -> list[Annotation]:
        """Mark the weighted mean of each class. Return the annotations that replace the legend, if any."""
        annotations, weights = [], self.data.get_row_weights()
        for code in np.unique(self.data.codes).tolist():
            in_class = self.data.codes == code
            centroid = np.average(self.points[in_class], axis=0, weights=weights[in_class] / weights.max())
            x, y = centroid if self.n_dimensions == 2 else (centroid[0], code)
            options: dict[str, Any] = style.get_marker_style(code, 9) | {
                "mew": 1.1,
                "mec": style.TEXT_COLOR,
                "zorder": 3.6,
            }
            ax.plot(x, y, gid="centroid", **options)
            annotations.append(Annotation(x, y, truncate_label(self.data.classes[code], MAX_ANNOTATION_WIDTH), True))
        return annotations if self.has_class_annotations else []


def project_to_canonical_plane(model: Any, data: LabeledData, axis_indices: tuple[int, int] = (0, 1)) -> Plane:
    """Project onto two canonical axes. A linear model with fewer than two gets complementary directions."""
    ratios, fit = model.explained_variance_ratio_, get_fitted_model(model).fit
    indices = [index for index in axis_indices if index < len(ratios)]
    labels = [f"LD{index + 1} ({ratios[index]:.0%} of the separation)" for index in indices]
    directions, rule = [], fit.full_rank_rule if len(labels) < 2 and isinstance(fit, GaussianFit) else None
    if isinstance(fit, GaussianFit) and isinstance(rule, LinearRule):
        residuals = rule.whiten(data.rows.read_dense() - rule.center)
        axes = fit.canonical_axes.axes[:, : len(labels)]
        while len(labels) < min(residuals.shape[1], 2):
            residuals = residuals - residuals @ axes @ axes.T
            direction, label = _find_complementary_direction(residuals, data)
            labels.append(f"{label}, next" if label in labels else label)
            directions.append(direction - axes @ (axes.T @ direction))
            axes = direction[:, None]

    def project(rows: FeatureMatrix) -> FloatArray:
        points = np.asarray(model.transform(rows))[:, indices]
        if not (directions and isinstance(rule, LinearRule)):
            return points
        return np.hstack([points, rule.whiten(rows.read_dense() - rule.center) @ np.column_stack(directions)])

    return Plane(data, project(data.rows), labels, project)


def center_within_classes(values: FloatArray, data: LabeledData) -> FloatArray:
    """Subtract the class means and scale rows by sqrt(weight), in O(np) time, with no scatter matrix."""
    weights, centered = data.get_row_weights(), np.empty(values.shape)
    for code in np.unique(data.codes):
        in_class = data.codes == code
        shifted = values[in_class] - values[in_class][0]  # Makes a constant column exactly 0.
        centered[in_class] = shifted - weights[in_class] / weights[in_class].sum() @ shifted
    return np.asarray(centered * np.sqrt(weights / weights.max())[:, None])


def normalize_columns(values: FloatArray) -> FloatArray:
    return values * invert_or_zero(compute_column_norms(values))


def _find_complementary_direction(rows: FloatArray, data: LabeledData) -> tuple[FloatArray, str]:
    """Return the direction in which class covariances differ most, or else the first within-class principal axis."""
    n, p = rows.shape
    if p <= max(n // MIN_ROWS_PER_COLUMN, 2) and p**2 * n < 1e9:
        moments = ClassMoments.from_labeled_data(replace(data, rows=as_feature_matrix(rows)), by_class=True)
        max_weight = data.get_row_weights().max()
        pooled, differences = moments.pooled_scatter.scale(1 / n / max_weight).to_matrix(), np.zeros((p, p))
        for scatter, count in zip(moments.class_scatters, moments.weight_statistics.row_counts, strict=True):
            if count:
                difference = scatter.scale(1 / count / max_weight).to_matrix() - pooled
                differences += count * difference @ difference
        # The pooled term breaks ties in favor of directions with nonzero variance.
        direction = np.linalg.eigh(differences + 1e-6 * pooled).eigenvectors[:, -1]
        return direction * np.sign(direction[np.abs(direction).argmax()]), "where spreads differ most"
    centered = center_within_classes(rows, data)
    direction = rows[np.abs(centered).sum(axis=1).argmax()][:, None]
    for _ in range(POWER_ITERATIONS):
        direction = normalize_columns(centered.T @ (centered @ direction))
    return direction[:, 0], "other variation"
