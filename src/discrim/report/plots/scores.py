"""Canonical scores, with class centroids and ellipses, column loadings and new rows."""

from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from discrim.core.data.labeled_data import LabeledData
from discrim.core.runtime.arrays import FloatArray
from discrim.core.runtime.errors import InputError
from discrim.models.access import read_features
from discrim.models.canonical_mixin import CanonicalMixin
from discrim.report.labels import truncate_label
from discrim.report.plots import style
from discrim.report.plots.annotations import Annotation, draw_annotations
from discrim.report.plots.inputs import format_column_names, subsample_for_estimation, validate_plot_data
from discrim.report.plots.plane import Plane, center_within_classes, normalize_columns, project_to_canonical_plane

ELLIPSE_RADIUS = np.sqrt(-2 * np.log(0.05))  # Contains 95% of a bivariate Gaussian.
MAX_ELLIPSE_CLASSES = 12  # More ellipses hide the points.
MIN_LOADING, LOADING_EXTENT = 0.05, 0.8  # The loadings reach this fraction of the way from the origin to the frame.
DEFAULT_LOADING_COUNT = 5
MAX_NAME_WIDTH, MAX_ANNOTATED_ROWS = 24, 20


def plot_scores(
    model: Any,
    X: Any,
    y: Any = None,
    ax: Axes | None = None,
    *,
    n_loadings: int = DEFAULT_LOADING_COUNT,
    axes: tuple[int, int] = (1, 2),
    new_rows: Any = None,
) -> Axes:
    """Plot rows on two canonical axes of a linear or kernel model, with each class's centroid and 95% ellipse.

    Parameters
    ----------
    n_loadings : int
        How many columns to draw from the origin, in proportion to their within-class correlations with the axes.
    axes : (int, int)
        The horizontal and the vertical axis, counting from 1 as in LD1.
    new_rows : array or table, optional
        Unlabeled rows, which are drawn as stars in the color of their predicted class.
    """
    if not isinstance(model, CanonicalMixin):
        raise InputError(f"model is a {type(model).__name__}, which has no canonical axes. Use a linear model.")
    data, axis_indices = validate_plot_data(X, y, model), _validate_axes(axes, len(model.eigenvalues_))
    ax = style.prepare_axes(ax, "Canonical scores")
    if len(model.eigenvalues_) == 0:
        return style.show_placeholder(ax, "The class means coincide, so there is no axis.")
    plane = project_to_canonical_plane(model, subsample_for_estimation(data), axis_indices)
    entries, annotations = plane.draw_points(ax, len(data)), plane.draw_centroids(ax)
    if plane.n_dimensions == 2 and len(data.classes) <= MAX_ELLIPSE_CLASSES:
        _draw_ellipses(ax, plane)
    if new_rows is not None:
        annotations += _draw_new_rows(ax, plane, model, new_rows, entries)
    if plane.n_dimensions == 2 and n_loadings > 0:
        names = format_column_names(data.rows.names, data.rows.shape[1], model)
        annotations += _draw_loadings(ax, plane, names, n_loadings, has_data_piling(model, data))
    draw_annotations(ax, annotations)
    return style.add_legend(ax, entries)


def has_separator(model: Any) -> bool:
    return any(finding.code == "perfect_separator" for finding in model.findings_)


def has_data_piling(model: Any, data: LabeledData) -> bool:
    """Return whether the training rows have zero within-class variance along some direction."""
    return has_separator(model) or data.rows.shape[1] > len(data) - len(data.classes)


def _draw_ellipses(ax: Axes, plane: Plane) -> None:
    angles, data = np.linspace(0, 2 * np.pi, 61), plane.data
    circle, all_points = ELLIPSE_RADIUS * np.c_[np.cos(angles), np.sin(angles)], [plane.points]
    for code in np.flatnonzero(np.bincount(data.codes) > 2).tolist():
        in_class = data.codes == code
        weights = None if data.weights is None else data.weights[in_class] / data.weights.max()
        variances, directions = np.linalg.eigh(np.cov(plane.points[in_class].T, aweights=weights))
        outline = (circle * np.sqrt(np.abs(variances))) @ directions.T
        all_points.append(outline + np.average(plane.points[in_class], axis=0, weights=weights))
        ax.plot(*all_points[-1].T, color=style.get_color(code), lw=1.2, zorder=3, gid="ellipse")
    x, y = np.vstack(all_points).T
    ax.set(xlim=style.compute_limits(x), ylim=style.compute_limits(y))


def _validate_axes(axes: Any, axis_count: int) -> tuple[int, int]:
    """Return zero-based indices. The default is valid for any model, because the plane is completed."""
    is_pair = np.shape(axes) == (2,) and all(isinstance(axis, Integral) for axis in axes) and axes[0] != axes[1]
    if not is_pair or not (tuple(axes) == (1, 2) or 1 <= min(axes) <= max(axes) <= axis_count):
        raise InputError(f"axes must be two different integers from 1 to the model's {axis_count} axes, got {axes!r}.")
    return int(axes[0]) - 1, int(axes[1]) - 1


def _draw_new_rows(
    ax: Axes, plane: Plane, model: Any, new_rows: Any, entries: list[style.LegendEntry]
) -> list[Annotation]:
    """Draw the rows, extend the limits to include them, and append their legend entry to `entries`."""
    assert plane.project is not None
    rows = read_features(model, new_rows)
    codes, points = model.classes_.searchsorted(model.predict(rows)), plane.project(rows)
    if plane.n_dimensions == 1:
        points = np.c_[points, codes]
    else:
        ax.set_ylim(_extend_limits(ax.get_ylim(), points[:, 1]))
    ax.set_xlim(_extend_limits(ax.get_xlim(), points[:, 0]))
    options: dict[str, Any] = {"ls": "", "marker": "*", "ms": 14, "mew": 0.8, "mec": style.TEXT_COLOR, "zorder": 3.8}
    for code in np.unique(codes).tolist():
        ax.plot(*points[codes == code].T, color=style.get_color(code), gid="new_rows", **options)
    entries.append((Line2D([], [], color="white", **options), "new rows"))
    if len(points) > MAX_ANNOTATED_ROWS:
        return []
    names = new_rows.index if isinstance(new_rows, pd.DataFrame) else range(len(points))
    return [
        Annotation(x, y, truncate_label(name, MAX_NAME_WIDTH), True) for (x, y), name in zip(points, names, strict=True)
    ]


def _extend_limits(limits: tuple[float, float], values: FloatArray) -> tuple[float, float]:
    low, high = style.compute_limits(np.r_[limits, values])
    return low if values.min() < limits[0] else limits[0], high if values.max() > limits[1] else limits[1]


def _draw_loadings(
    ax: Axes, plane: Plane, names: list[str], n_loadings: int, use_total_correlation: bool
) -> list[Annotation]:
    # Under data piling, within-class correlations are undefined, so all rows form one class.
    data = replace(plane.data, codes=np.zeros_like(plane.data.codes)) if use_total_correlation else plane.data
    columns = normalize_columns(center_within_classes(data.rows.read_dense(), data))
    loadings = columns.T @ normalize_columns(center_within_classes(plane.points, data))
    lengths = np.hypot(*loadings.T)
    selected = np.argsort(-lengths.round(9), kind="stable")[:n_loadings]
    if not len(selected := selected[lengths[selected] >= MIN_LOADING]):
        return []
    limits = np.array([ax.get_xlim(), ax.get_ylim()])
    margins = np.ptp(limits, axis=1) / 8  # The rows may all lie on one side of the origin.
    lows, highs = np.minimum(limits[:, 0], -margins), np.maximum(limits[:, 1], margins)
    ax.set(xlim=(lows[0], highs[0]), ylim=(lows[1], highs[1]))
    vectors = loadings[selected]
    vectors *= LOADING_EXTENT / np.maximum(vectors / lows, vectors / highs).max()
    for x, y in vectors:
        ax.plot([0, x], [0, y], lw=0.9, color=style.TEXT_COLOR, zorder=3.4, gid="loading")
    return [
        Annotation(x, y, truncate_label(names[column], MAX_NAME_WIDTH))
        for (x, y), column in zip(vectors, selected, strict=True)
    ]
