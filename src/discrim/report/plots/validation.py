"""Plots of resampling results: error rates, confusion, coefficient stability and tuning curves."""

from collections.abc import Callable, Mapping
from typing import Any, Literal

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.colors import to_rgba_array

from discrim.analysis.result_tables import compute_cost_interval
from discrim.core.data.tuning_curve import TuningCurve
from discrim.core.runtime.arrays import Array, invert_or_zero
from discrim.core.runtime.errors import InputError
from discrim.core.runtime.number_formatting import format_percent
from discrim.core.runtime.parameter_validation import validate_choice
from discrim.report.labels import format_setting
from discrim.report.plots import style
from discrim.report.plots.inputs import format_column_names
from discrim.validation.assessment import Assessment
from discrim.validation.stability import Stability

CELL_CORNERS = np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)]) / 2
MAX_CONFUSION_WIDTH = 40  # In characters.
MAX_LOSS_RATIO = 4
DIGIT_WIDTH, MIN_CELL_HEIGHT = 7.2, 13  # In points.
MAX_CLASSES_WITH_ZERO_CELLS, MAX_COEFFICIENTS, MAX_CURVES = 4, 12, 7


def plot_errors(
    results: Mapping[str, Assessment],
    ax: Axes | None = None,
    *,
    recommended: str | None = None,
    metric: Literal["error", "cost"] = "error",
) -> Axes:
    """Plot the error rate or the expected cost of each named result of `cross_validate`, with its 95% interval."""
    if not results:
        raise InputError("results is empty: plot_errors needs at least one result.")
    first, is_cost = next(iter(results.values())), validate_choice("metric", metric, ("error", "cost")) == "cost"
    ax = style.prepare_axes(ax, f"Cross-validated {metric}, with 95% intervals")
    format_value: Callable[[float], str] = "{:.3g}".format if is_cost else format_percent
    if is_cost:
        estimates = [(result.expected_cost, compute_cost_interval(result)) for result in results.values()]
        baseline, baseline_name, axis_label = first.constant_cost, "best fixed answer", "expected cost a case"
    else:
        estimates = [(result.error_rate, result.interval) for result in results.values()]
        baseline, baseline_name, axis_label = first.chance_error, "chance", "share of new cases wrong"
        style.set_percent_ticks(ax.xaxis)
    y_limits = (len(results) - 0.5, -0.7)
    entries = [(style.draw_reference_line(ax, [baseline] * 2, y_limits), f"{baseline_name}, {format_value(baseline)}")]
    x_min = min(0, *(interval[0] for _, interval in estimates))
    x_max = 1.08 * max(baseline, *(interval[1] for _, interval in estimates)) or 1
    for y, (name, (value, interval)) in enumerate(zip(results, estimates, strict=True)):
        color, marker = (style.BLUE, "D") if name == recommended else (style.GRAY, "o")
        ax.plot(interval, [y] * 2, color=color, lw=2.5, solid_capstyle="butt")
        point = ax.plot(value, y, marker, ms=7, color=color)[0]
        ax.text(max(value, x_min + 0.03 * x_max), y - 0.2, format_value(value), ha="center", color=style.TEXT_COLOR)
        if name == recommended:
            entries.insert(0, (point, "chosen"))
    style.set_category_ticks(ax.yaxis, list(results), max_ticks=len(results))
    axis_label += " (prior-weighted)" * first.decision.has_specified_priors
    ax.set(xlim=(x_min - 0.04 * x_max, x_max), ylim=y_limits, xlabel=axis_label)
    return style.add_legend(ax, entries)


def plot_confusion(result: Assessment, ax: Axes | None = None) -> Axes:
    """Plot the counts of a result of `cross_validate`, shaded by their fraction of the true class."""
    counts, names, k = result.confusion, result.classes.tolist(), len(result.classes)
    ax = style.prepare_axes(ax, "Confusion")
    true, predicted = np.nonzero(counts + (k <= MAX_CLASSES_WITH_ZERO_CELLS))
    fractions = (counts * invert_or_zero(counts.sum(axis=1).astype(float))[:, None])[true, predicted]
    colors = to_rgba_array([style.VERMILION, style.BLUE])[(true == predicted).astype(int)]
    colors[:, 3] = 0.08 * (fractions > 0) + 0.55 * fractions
    cells = np.c_[predicted, true][:, None] + 0.96 * CELL_CORNERS
    ax.add_collection(PolyCollection(list(cells), facecolors=colors, linewidths=0))
    labels = [f"{count:,.0f}" for count in counts[true, predicted]]
    width, height = style.estimate_plot_size(ax)
    if k * max(map(len, labels)) * DIGIT_WIDTH <= width and k * MIN_CELL_HEIGHT <= height:
        for x, y, label in zip(predicted, true, labels, strict=True):
            ax.text(x, y, label, ha="center", va="center", color=style.TEXT_COLOR)
    for axis in (ax.xaxis, ax.yaxis):
        style.set_category_ticks(axis, names, max_width=14, max_ticks=max(int(height / MIN_CELL_HEIGHT), 2))
    if k * min(max(len(str(name)) for name in names), 14) > MAX_CONFUSION_WIDTH:
        ax.tick_params(axis="x", labelrotation=90)
    ax.set(xlim=(-0.5, k - 0.5), ylim=(k - 0.5, -0.5), xlabel="predicted class", ylabel="true class")
    return ax


def plot_stability(stability: Stability, names: Any = None, ax: Axes | None = None) -> Axes:
    """Plot the first axis's largest standardized coefficients, with 95% bootstrap intervals."""
    p = len(stability.coef)
    if len(names := format_column_names(names, p)) != p:
        raise InputError(f"names must have one entry per column: got {len(names)} names for {p} columns.")
    angle = np.median(stability.overall_degrees)
    ax = style.prepare_axes(ax, f"Stability: resampling turns the rule by about {angle:.0f}°")
    coef = stability.coef.reshape(p, -1)[:, 0]
    selected = np.argsort(-np.abs(coef), kind="stable")[:MAX_COEFFICIENTS]
    intervals, ys = stability.coef_interval.reshape(p, -1, 2)[selected, 0], np.arange(len(selected))
    y_limits, excludes_zero = (len(selected) - 0.4, -0.6), np.sign(intervals).prod(axis=1) > 0
    style.draw_reference_line(ax, [0, 0], y_limits)
    entries: list[style.LegendEntry] = []
    groups = [(excludes_zero, style.BLUE, "D", "clear of 0"), (~excludes_zero, style.GRAY, "o", "may be 0")]
    for mask, color, marker, label in groups:
        if mask.any():
            ax.hlines(ys[mask], intervals[mask, 0], intervals[mask, 1], color=color, lw=2)
            entries.append((ax.plot(coef[selected][mask], ys[mask], marker, color=color)[0], label))
    style.set_category_ticks(ax.yaxis, [names[column] for column in selected])
    truncation_note = f"\n(the largest {len(selected)} of {p:,})" if len(selected) < p else ""
    ax.set(xlim=style.compute_limits(np.r_[0, intervals.ravel(), coef]), ylim=y_limits)
    ax.set_xlabel(f"standardized coefficient on LD1{truncation_note}")
    return style.add_legend(ax, entries)


def plot_tuning(tuned: Any, ax: Axes | None = None) -> Axes:
    """Plot the tuning curve of a model or selector that was fitted with a "cv" setting, or its `tuning_`.

    The values tried are evenly spaced. With two settings, the first has a curve for each value.
    """
    curve = getattr(tuned, "tuning_", tuned)
    if not isinstance(curve, TuningCurve):
        raise InputError(f"tuned is a {type(tuned).__name__} with no tuning path: fit a model that has a 'cv' setting.")
    *outer_settings, (name, values) = curve.settings.items()
    ax = style.prepare_axes(ax, "Tuning path")
    losses = np.where(np.isfinite(curve.loss), curve.loss, np.nan).reshape(-1, len(values))
    *best_outer, best_column = (_find_nearest_index(grid, curve.best[key]) for key, grid in curve.settings.items())
    best_row = best_outer[0] if best_outer else 0
    rows = np.linspace(0, len(losses) - 1, MAX_CURVES - 1).round().astype(int)
    entries: list[style.LegendEntry] = []
    for index, row in enumerate(np.union1d(rows, [best_row]).tolist()):
        options: dict[str, Any] = style.get_marker_style(index, 4) | {"ls": "-", "lw": 2 if row == best_row else 1}
        line = ax.plot(losses[row], **options)[0]
        entries += [(line, f"{key} {format_setting(grid[row])}") for key, grid in outer_settings]
    marker = ax.plot(best_column, losses[best_row, best_column], "o", ms=11, mfc="none", mec=style.TEXT_COLOR, mew=1.5)
    shown = losses[np.isfinite(losses)]  # Poor settings can have losses that would flatten the region of the minimum.
    ax.set_ylim(style.compute_limits(shown.clip(max=max(MAX_LOSS_RATIO * shown.min(), np.median(shown)))))
    best_settings = ", ".join(f"{key} {format_setting(curve.best[key])}" for key in curve.settings)
    style.set_category_ticks(ax.xaxis, list(map(format_setting, values)), max_ticks=7)
    ax.set(xlabel=f"{name} (the values tried, in order)", ylabel=f"cross-validated {curve.loss_name}")
    return style.add_legend(ax, [*entries, (marker[0], f"chosen: {best_settings}")])


def _find_nearest_index(grid: Array, value: Any) -> int:
    return int((grid != value if isinstance(value, str) else np.abs(grid - value)).argmin())
