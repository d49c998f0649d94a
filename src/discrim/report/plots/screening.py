"""The ROC, cost and calibration curves of a screening test."""

import numpy as np
from matplotlib.axes import Axes

from discrim.analysis.screening import Screening
from discrim.report.labels import escape_label
from discrim.report.plots import style

RATE_LIMITS = (-0.03, 1.03)


def plot_roc(screening: Screening, ax: Axes | None = None) -> Axes:
    """Plot sensitivity against the false positive rate, with the threshold of minimum expected cost."""
    ax = style.prepare_axes(ax, f"ROC curve for class {escape_label(screening.positive, 24)}")
    diagonal = style.draw_reference_line(ax, [0, 1], [0, 1])
    curve = ax.plot(screening.roc.false_positive_rate, screening.roc.sensitivity, color=style.BLUE)[0]
    threshold_entry = _mark_threshold(ax, 1 - screening.specificity, screening.sensitivity)
    _set_rate_axes(ax, "false alarms (1 - specificity)", "sensitivity")
    return style.add_legend(ax, [(curve, f"area {screening.auc:.3f}"), threshold_entry, (diagonal, "chance")])


def plot_cost(screening: Screening, ax: Axes | None = None) -> Axes:
    """Plot the expected cost of each threshold against the fraction of cases that it flags."""
    ax = style.prepare_axes(ax, "Cost of each threshold")
    roc, prevalence = screening.roc, screening.prevalence
    costs = screening.cost_at(roc.false_positive_rate, roc.sensitivity)
    constant_cost = min(screening.cost_flagging_nobody, screening.cost_flagging_everybody)
    max_cost = max(min(costs.max(), 3 * constant_cost), screening.expected_cost)
    flag_rates = (1 - prevalence) * roc.false_positive_rate + prevalence * roc.sensitivity
    threshold_flag_rate = (1 - prevalence) * (1 - screening.specificity) + prevalence * screening.sensitivity
    # Limit x to where the curve is visible, which for a rare class is a small range at one end.
    visible = np.r_[flag_rates[np.convolve(costs <= max_cost, np.ones(3), "same") > 0], threshold_flag_rate]
    margin = 0.03 * np.ptp(visible)
    ax.plot(flag_rates, costs, color=style.BLUE)
    baseline = style.draw_reference_line(ax, [0, 1], [constant_cost] * 2)
    threshold_entry = _mark_threshold(ax, threshold_flag_rate, screening.expected_cost)
    ax.set(xlim=(visible.min() - margin, visible.max() + margin), ylim=(-0.04 * max_cost, 1.08 * max_cost))
    ax.set(xlabel="share of cases flagged", ylabel="expected cost a case")
    style.set_percent_ticks(ax.xaxis)
    return style.add_legend(ax, [threshold_entry, (baseline, "best fixed answer")])


def plot_calibration(screening: Screening, ax: Axes | None = None) -> Axes:
    """Plot the observed class frequency against the predicted probability. Larger markers represent more rows."""
    ax = style.prepare_axes(ax, "Calibration")
    predicted, observed, bin_fractions = screening.calibration
    diagonal = style.draw_reference_line(ax, [0, 1], [0, 1])
    ax.plot(predicted, observed, color=style.BLUE, lw=0.7, alpha=0.5)
    for x, y, fraction in zip(predicted, observed, bin_fractions, strict=True):
        marker = ax.plot(x, y, **style.get_marker_style(0, 3 + 11 * np.sqrt(fraction)))[0]
    _set_rate_axes(ax, "predicted probability", "observed share")
    return style.add_legend(ax, [(marker, "rows, in ten bins"), (diagonal, "perfect")])


def _mark_threshold(ax: Axes, x: float, y: float) -> style.LegendEntry:
    return ax.plot(x, y, "D", ms=7, color=style.VERMILION)[0], "threshold"


def _set_rate_axes(ax: Axes, xlabel: str, ylabel: str) -> None:
    ax.set(xlim=RATE_LIMITS, ylim=RATE_LIMITS, xlabel=xlabel, ylabel=ylabel)
    style.set_percent_ticks(ax.xaxis, ax.yaxis)
