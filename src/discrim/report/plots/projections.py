"""Projections of two classes onto Fisher's direction and onto the difference of their means."""

from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes

from discrim.core.data.labeled_data import LabeledData
from discrim.core.moments.class_moments import ClassMoments
from discrim.core.rules.decision import Decision
from discrim.core.runtime.arrays import FloatArray, compute_column_norms
from discrim.core.runtime.errors import InputError
from discrim.core.runtime.findings import format_labels
from discrim.report.labels import escape_label
from discrim.report.plots import style
from discrim.report.plots.inputs import subsample_for_estimation, validate_plot_data
from discrim.stats.fisher import FisherAnalysis

MAX_STRIP_POINTS = 60  # More rows are drawn as histograms.
BIN_COUNT = 40
CLASS_HEIGHT = 0.34  # The extent of one class above or below the baseline.


def plot_projections(
    fisher: FisherAnalysis, X: Any, y: Any = None, ax: Axes | None = None, *, model: Any = None
) -> Axes:
    """Plot the result of ``fisher(X, y)``: both projections, aligned at their thresholds.

    Each class has the same area. With a linear `model`, a second line marks Fisher's
    threshold as shifted by the model's priors and costs.
    """
    data = validate_plot_data(X, y, model)
    if not np.array_equal(data.classes, fisher.classes):
        expected, actual = format_labels(fisher.classes), format_labels(data.classes)
        raise InputError(f"y must have the two classes of fisher ({expected}), got {actual}.")
    ax = style.prepare_axes(ax, "Fisher's direction against the difference of means")
    moments, subsample = ClassMoments.from_labeled_data(data, by_class=False), subsample_for_estimation(data)
    mean_difference = moments.centered_means[1] - moments.centered_means[0]
    rows = subsample.rows.read_dense() - (moments.finite_means[0] + mean_difference / 2)
    projections = {"Fisher": fisher, "Difference of means": fisher.naive}
    directions = np.array([_scale_direction(item.direction, moments, mean_difference) for item in projections.values()])
    scores = directions @ rows.T
    threshold = None if model is None else _compute_shifted_threshold(model, float(mean_difference @ directions[0]))
    low, high = style.compute_limits(np.r_[scores.ravel(), threshold or 0])
    total = len(data.find_weighted_rows()) if moments.weight_statistics.fractional_row_count else moments.counts.sum()
    for index, (name, projection) in enumerate(projections.items()):
        entries = _draw_distributions(ax, scores[index], -index, subsample, low, high)
        label = f"{name}: {projection.errors:,} of {total:,.0f} on the wrong side"
        ax.text(low + 0.015 * (high - low), 0.45 - index, label, va="center", color=style.TEXT_COLOR)
        midpoint = ax.plot([0, 0], [-CLASS_HEIGHT - index, CLASS_HEIGHT - index], color=style.TEXT_COLOR, lw=1.2)[0]
    entries.append((midpoint, "midpoint"))
    if threshold is not None:
        line = style.draw_reference_line(ax, [threshold, threshold], [-CLASS_HEIGHT, CLASS_HEIGHT])
        entries.append((line, "moved by priors and costs"))
    sampling_note = f"\n(from {len(subsample):,} of {len(data):,} rows)" if len(subsample) < len(data) else ""
    ax.set_xlabel(f"within-class standard deviations from the midpoint{sampling_note}")
    ax.set(xlim=(low, high), ylim=(-1.42, 0.56), yticks=[])
    return style.add_legend(ax, entries)


def _scale_direction(direction: FloatArray, moments: ClassMoments, mean_difference: FloatArray) -> FloatArray:
    """Scale `direction` so that its scores have unit within-class variance, without overflow."""
    direction = direction / np.abs(direction).max()
    deviation = compute_column_norms(moments.pooled_scatter.project(direction[None]).T)[0]
    deviation /= np.sqrt(moments.weight_statistics.pooled_dof)
    return np.asarray(direction / max(deviation, abs(mean_difference @ direction) / 1e3))  # A separator's is 0.


def _compute_shifted_threshold(model: Any, distance: float) -> float | None:
    weighted_priors = model.priors_ * Decision(model.priors_, model.costs_).regrets[[0, 1], [1, 0]]
    if weighted_priors.min() <= 0 or np.isclose(ratio := weighted_priors[0] / weighted_priors[1], 1):
        return None
    return float(np.log(ratio) / distance)


def _draw_distributions(
    ax: Axes, scores: FloatArray, baseline: float, data: LabeledData, low: float, high: float
) -> list[style.LegendEntry]:
    """Draw the first class above `baseline` and the second class below it."""
    bin_width = (high - low) / BIN_COUNT
    edges = bin_width * np.arange(np.floor(low / bin_width), np.ceil(high / bin_width) + 1)
    masks, weights = [data.codes == code for code in (0, 1)], data.get_row_weights()
    histograms = np.array([np.histogram(scores[mask], edges, weights=weights[mask])[0] for mask in masks])
    fractions = histograms / histograms.sum(axis=1, keepdims=True)
    entries: list[style.LegendEntry] = []
    for code, height in enumerate((CLASS_HEIGHT, -CLASS_HEIGHT)):
        if len(data) <= MAX_STRIP_POINTS:
            xs = np.sort(scores[masks[code]])
            ys = baseline + height * (0.25 + 0.3 * (np.arange(len(xs)) % 3))
            artist: Artist = ax.plot(xs, ys, **style.get_marker_style(code, 6))[0]
        else:
            ys = np.r_[baseline, (baseline + height * fractions[code] / fractions.max()).repeat(2), baseline]
            artist = ax.fill(edges.repeat(2), ys, color=style.get_color(code), alpha=0.75, lw=0)[0]
        entries.append((artist, f"{escape_label(data.classes[code])} ({'above' if height > 0 else 'below'})"))
    return entries
